"""The one loop that maximises likelihoods, and the Optax optimiser that it uses by default."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree
lazy import optax

from quantal import lanes
from quantal.arrays import select, xp
from quantal.compiling import varying_like
from quantal.parameters import cast

Vector = Float[Array, " d"]
Matrix = Float[Array, "d d"]

# An optimiser with a fixed step circles the maximum for ever, so Newton's method takes over.
_SHARE_OF_OWN_STEPS = 0.9
# The rest are powers of eps. A gain of this share of a log-likelihood is lost in its rounding.
RESOLUTION = 0.65
# A step this short moves nothing that is printed, and a curvature this weak is rounding.
_STILL, _FLAT = 0.75, 0.7


class Evaluation(NamedTuple):
    theta: Vector
    value: Float[Array, ""]
    """Minus infinity or NaN where the model cannot be evaluated."""
    gradient: Vector
    hessian: Matrix
    extras: PyTree


class Region(NamedTuple):
    """Where to search: a box, and a projector onto the directions that may change."""

    lower: Vector
    upper: Vector
    projector: Matrix
    radius: Any = 1.0
    """Of the first step."""
    enough: Any = 0.0
    """The climb ends early once less than this is left to gain."""

    def free(self, at: Evaluation) -> Matrix:
        """The projector, less the coordinates that are pressed against a bound."""
        gradient = self.projector @ at.gradient
        pressed = (at.theta <= self.lower) & (gradient <= 0) | (at.theta >= self.upper) & (
            gradient >= 0
        )
        return jnp.where(pressed[:, None] | pressed[None], 0, self.projector)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Settings:
    optimiser: Any = None
    """One of Optax's. Naming its type here would import it, which a kept program does not need."""
    max_steps: int = 150
    """Several times what Newton's method takes along a flat ridge."""
    tolerance: float = 1.1
    """On the gain that Newton's method predicts, relative to the value, as a power of eps."""
    starts: int = 8


class Ascent(NamedTuple):
    best: Evaluation
    gain: Float[Array, ""]
    """What a Newton step from `best` is predicted to add."""
    steps: Int[Array, ""]
    stuck: Bool[Array, ""]
    """Whether ever shorter steps stopped helping."""


class State(NamedTuple):
    ascent: Ascent
    trial: Vector
    optimisers: tuple[PyTree, PyTree]
    """The states of Newton's method and of the user's optimiser."""
    running: Bool[Array, ""]


class Slopes(NamedTuple):
    """A gradient and a Hessian in the Hessian's own axes."""

    axes: Matrix
    gradient: Vector
    curvature: Vector


def eigen(matrix: Matrix) -> tuple[Vector, Matrix]:
    return (matrix[0], xp.ones_like(matrix)) if len(matrix) == 1 else tuple(xp.linalg.eigh(matrix))


def _slopes(at: Evaluation, free: Matrix) -> Slopes:
    curvature, axes = eigen(-free @ at.hessian @ free)
    limits = jnp.finfo(curvature.dtype)
    floor = limits.eps**_FLAT * abs(curvature).max() + limits.tiny
    return Slopes(free @ axes, at.gradient @ free @ axes, jnp.maximum(abs(curvature), floor))


def _first_radius(params: Vector, radius: Any) -> Array:
    return xp.full_like(params[..., 0], radius / 2)


def newton(radius: Any = 1.0) -> optax.GradientTransformationExtraArgs:
    """Newton's method from the best point so far, within a radius that shrinks after a failure."""

    def update(
        _: Any,
        state: Any,
        params: Any = None,
        *,
        best: Vector,
        slopes: Slopes,
        improved: Array,
        **__: Any,
    ) -> tuple[Vector, Array]:
        shrunk = jnp.minimum(state, jnp.linalg.norm(params - best)) / 4
        state = jnp.where(improved, jnp.minimum(2 * state, 4 * radius), shrunk)
        steepness = abs(slopes.gradient).max() / state
        return best + slopes.axes @ (
            slopes.gradient / jnp.maximum(slopes.curvature, steepness)
        ) - params, state

    return optax.GradientTransformationExtraArgs(
        lambda params: _first_radius(params, radius), update
    )


def begin(start: Evaluation, radius: Any, settings: Settings) -> State:
    """Without an optimiser of the user's, `start` may have a leading axis of lanes."""
    lowest, own = xp.full_like(start.value, -np.inf), settings.optimiser
    steps, running = xp.zeros(lowest.shape, np.int32), xp.ones(lowest.shape, bool)
    # A weakly typed state would change its type in the first step.
    states = jax.tree.map(
        lambda a: a.astype(a.dtype) if eqx.is_inexact_array(a) else a,
        (_first_radius(start.theta, radius), own and own.init(start.theta)),
    )
    return State(
        Ascent(start._replace(value=lowest), -lowest, steps, ~running), start.theta, states, running
    )


def advance(
    state: State, tried: Evaluation, region: Region, settings: Settings, evaluate: Any = None
) -> State:
    """Judge the trial, and propose the next. A line search needs `evaluate(theta, best)`."""
    previous, own, eps = state.ascent.best, settings.optimiser, jnp.finfo(state.trial.dtype).eps
    finite = jnp.isfinite(tried.value + tried.gradient.sum() + tried.hessian.sum())
    improved = finite & (tried.value >= previous.value - 32 * eps * abs(tried.value))
    # A start keeps its value even where its derivatives overflow.
    best = select(improved | (state.ascent.steps == 0) & (tried.value > -jnp.inf), tried, previous)
    slopes, steps = _slopes(best, region.free(best)), state.ascent.steps + 1
    gain = (slopes.gradient * (slopes.gradient / slopes.curvature)).sum() / 2
    (newton_state, own_state), owns_turn = state.optimisers, jnp.array(False)
    updates, advanced = newton(region.radius).update(
        tried.gradient,
        newton_state,
        state.trial,
        best=best.theta,
        slopes=slopes,
        improved=improved,
    )
    if own is not None:
        owns_turn = steps < _SHARE_OF_OWN_STEPS * settings.max_steps
        descent = jnp.where(finite, -region.free(tried) @ tried.gradient, 0)
        loss = _loss(lambda at: evaluate(jnp.clip(at, region.lower, region.upper), best))
        extras = _accepted(own.update, value=-tried.value, grad=descent, value_fn=loss)
        moves, own_state = own.update(descent, own_state, state.trial, **extras)
        updates, advanced = select(owns_turn, (moves, newton_state), (updates, advanced))
    trial = optax.projections.projection_box(
        optax.apply_updates(state.trial, updates), region.lower, region.upper
    )
    moving = (abs(trial - best.theta).max() > eps**_STILL) | (
        abs(trial - state.trial).max() > eps**_FLAT
    )
    # Warm-ups and accumulators stand still on purpose.
    stuck = ~moving & ~owns_turn
    worthwhile = jnp.maximum(eps**settings.tolerance * abs(best.value), region.enough)
    unfinished = jnp.isfinite(best.value) & (gain > worthwhile)
    running = unfinished & ~stuck & (steps < settings.max_steps)
    return State(Ascent(best, gain, steps, stuck), trial, (advanced, own_state), running)


def maximise(
    evaluate: Callable[[PyTree, Vector, Evaluation], Evaluation],
    inputs: PyTree,
    start: Evaluation,
    region: Region,
    settings: Settings,
    footprint: int | None = None,
) -> Ascent:
    """Climb from `start.theta`. `evaluate(inputs, theta, best)` may warm-start from `best`.

    With a `footprint`, batches run as a queue of lanes, and `evaluate` must not close over
    traced values. That is faster for many lanes, and slower to compile for a large model.
    """

    def first(given: tuple) -> State:
        return begin(given[1], given[2].radius, settings)

    def step(given: tuple, state: State) -> State:
        at = functools.partial(evaluate, given[0])
        return advance(state, at(state.trial, state.ascent.best), given[2], settings, at)

    given = inputs, start, cast(region, start.theta.dtype)
    if footprint is None:
        state = varying_like(first(given), given)
        return lax.while_loop(lambda s: s.running, functools.partial(step, given), state).ascent
    loop = lanes.Loop(
        lambda _, s: s.ascent, footprint, first, lambda s: s.running, step, passes_per_refill=1
    )
    return lanes.run(loop, given)


def _accepted(function: Callable, **options: Any) -> dict[str, Any]:
    """Those of the `options` that `function` takes."""
    taken = inspect.signature(function).parameters
    takes_all = any(each.kind is each.VAR_KEYWORD for each in taken.values())
    return {name: value for name, value in options.items() if takes_all or name in taken}


def _loss(evaluate: Callable[[Vector], Evaluation]) -> Callable[[Vector], Array]:
    """The function that Optax's line searches differentiate."""

    @jax.custom_jvp
    def loss(theta: Vector) -> Array:
        return -evaluate(theta).value

    @loss.defjvp
    def loss_jvp(primals: tuple, tangents: tuple) -> tuple:
        at = evaluate(*primals)
        return -at.value, -at.gradient @ tangents[0]

    return lambda theta: loss(theta)


def converged(ascent: Ascent) -> Bool[Array, ""]:
    """Whether what is left to gain is far below anything that could matter statistically."""
    value = ascent.best.value
    return (abs(value) < np.inf) & (
        ascent.gain <= np.finfo(value.dtype).eps ** RESOLUTION * abs(value)
    )
