"""Newton's method from a point near a curve of equilibria onto it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from quantal import lanes
from quantal.equilibrium.equations import footprint
from quantal.equilibrium.system import Point, System

# As powers of eps. After a step of the first size the error is rounding; one above the second,
# taken at the noise floor, is only noise.
_LAST_STEP, _NOISY_STEP = 0.7, 0.5


class Corrected(NamedTuple):
    point: Point
    tangent: Point
    """Scaled so that its product with the normal is 1."""
    determinant: Float[Array, ""]
    ok: Bool[Array, ""]
    tries_left: Int[Array, ""]


def upwards(point: Point) -> np.ndarray:
    """The normal that holds τ fixed."""
    return (np.arange(len(point)) == len(point) - 1).astype(point.dtype)


def across(system: System, point: Point, tangent: Point) -> Point:
    """The normal at right angles to the curve, scaled so that its product with `tangent` is 1."""
    scaled, scales = system.gauge(point, tangent)
    return scaled * scales / (scaled * scaled).sum()


def correct(
    system: System,
    guess: Point,
    normal: Point,
    *,
    wanted: Any = True,
    tries: int = 12,
    longest: float = 1.0,
    note: Callable[[System, PyTree, Point, Point], PyTree] = lambda *_: None,
    context: PyTree = None,
) -> tuple[Corrected, PyTree]:
    """The equilibrium in the plane through `guess` with this `normal`, and a `note` taken there.

    A step beyond `longest` is cut to that length. A lane that is not `wanted` fails at once.
    """

    def start(inputs: tuple) -> Corrected:
        guess, wanted = inputs[1], inputs[3]
        budget = jnp.where(wanted, jnp.int32(tries), jnp.int32(0))
        return Corrected(
            guess, jnp.zeros_like(guess), jnp.zeros_like(guess[0]), jnp.array(False), budget
        )

    def advance(inputs: tuple, state: Corrected) -> Corrected:
        system, normal = inputs[0], inputs[2]
        point = system.recentre(state.point)
        newton = system.newton(point, normal)
        error, eps = system.norm(point, newton.step), jnp.finfo(point.dtype).eps
        # Beside a singular point the last step is noise, and is better left untaken.
        noisy = newton.at_noise_floor & ~(error <= eps**_NOISY_STEP)
        step = jnp.where(noisy, 0, newton.step * jnp.minimum(1, longest / error))
        ok = (error <= eps**_LAST_STEP) | newton.at_noise_floor
        tries_left = jnp.where(ok | jnp.isnan(error), 0, state.tries_left - 1)
        determinant = newton.orientation * jnp.exp(newton.log_determinant)
        return Corrected(point + step, newton.tangent, determinant, ok, tries_left)

    def result(inputs: tuple, state: Corrected) -> tuple[Corrected, PyTree]:
        point = inputs[0].recentre(state.point)
        return state._replace(point=point), note(inputs[0], inputs[4], point, state.tangent)

    size = footprint(system.game, system.responses)
    loop = lanes.Loop(result, size, start, lambda state: state.tries_left > 0, advance)
    return lanes.run(loop, (system, guess, normal, jnp.asarray(wanted), context))
