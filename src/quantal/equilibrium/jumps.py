"""The values of one λ at which `solve`'s equilibrium jumps, because the branch folds back.

Each is bracketed by bisection on the number of folds passed, and refined by Newton's method on the
extended system `F(u, λ) = 0, F_u v = 0, v₀ · v = 1` (Moore and Spence, 1980). That system is
regular at a fold, so it also gives the jump's derivatives in the game.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from quantal.agents.responses import Response
from quantal.equilibrium import implicit
from quantal.equilibrium.equations import Equations
from quantal.equilibrium.solve import find
from quantal.games.game import Game, Profile

Scalar = Float[Array, ""]
SystemBuilder = Callable[[Scalar], tuple[Game, tuple[Response, ...]]]
"""Maps λ to the standard form of a game and its responses."""

MAX_JUMPS = 3
# In log λ. The bracket's lower end is then near enough to the fold for Newton's method.
_BRACKET_WIDTH = 1e-4
_NEWTON_STEPS = 5
# In log λ. A longer correction has left the fold that was bracketed.
_MAX_CORRECTION = 1e-2


class Jumps(NamedTuple):
    """Each array has a row for each of `MAX_JUMPS`, in order of λ. Unused rows are arbitrary."""

    is_used: Bool[Array, " jumps"]
    payoff_differences: Profile
    """Of an equilibrium just below the jump, which fixes the solver's basis."""
    root: Float[Array, "jumps unknowns"]
    """The solution `(u, v, log λ)` of the extended system."""
    inverse_jacobian: Float[Array, "jumps unknowns unknowns"]
    is_complete: Bool[Array, ""]
    """Whether there are no further jumps, and every one was refined."""


class _Bracket(NamedTuple):
    log_lower: Scalar
    log_upper: Scalar
    upper_folds: Int[Array, ""]
    payoff_differences: Profile
    """At the lower end."""
    is_upper_known: Bool[Array, ""]


def find_jumps(build_system: SystemBuilder, min_lam: Scalar, max_lam: Scalar) -> Jumps:
    """Search for the jumps between `min_lam` and `max_lam`. The result has no derivatives."""
    log_max = jnp.log(jnp.maximum(max_lam, min_lam))

    def bracket_next(previous: _Bracket, _: None) -> tuple[_Bracket, _Bracket]:
        def bisect(state: _Bracket) -> _Bracket:
            middle = (state.log_lower + state.log_upper) / 2
            log_lam = jnp.where(state.is_upper_known, middle, log_max)
            result = find(*build_system(jnp.exp(log_lam)))
            below = state._replace(log_lower=log_lam, payoff_differences=result.gaps)
            above = state._replace(
                log_upper=log_lam, upper_folds=result.folds, is_upper_known=jnp.array(True)
            )
            has_jumped = result.folds > previous.upper_folds
            return jax.tree.map(lambda a, b: jnp.where(has_jumped, a, b), above, below)

        start = previous._replace(
            log_lower=previous.log_upper, log_upper=log_max, is_upper_known=jnp.array(False)
        )
        bracket = lax.while_loop(
            lambda state: state.log_upper - state.log_lower > _BRACKET_WIDTH, bisect, start
        )
        return bracket, bracket

    zeros = tuple(map(jnp.zeros_like, build_system(min_lam)[0].uniform_play()))
    first = _Bracket(log_max, jnp.log(min_lam), jnp.int32(0), zeros, jnp.array(False))
    last, brackets = lax.scan(bracket_next, first, length=MAX_JUMPS + 1)
    brackets = jax.tree.map(lambda array: array[:MAX_JUMPS], brackets)
    root, inverse = lax.map(lambda bracket: _refine(build_system, bracket), brackets)
    is_refined = abs(root[:, -1] - brackets.log_lower) <= _MAX_CORRECTION
    is_refined &= jnp.isfinite(inverse).all((1, 2))
    is_used = brackets.is_upper_known & is_refined
    return Jumps(
        is_used,
        brackets.payoff_differences,
        jnp.where(is_used[:, None], root, 0),
        jnp.where(is_used[:, None, None], inverse, 0),
        ~last.is_upper_known & (is_used == brackets.is_upper_known).all(),
    )


def _compute_residual(
    build_system: SystemBuilder, basis_point: Profile, unknowns: Array, log_lam: Scalar
) -> Array:
    return Equations.at(*build_system(jnp.exp(log_lam)), basis_point).residuals(unknowns)


def _compute_extended_residual(
    build_system: SystemBuilder, basis_point: Profile, reference: Array, point: Array
) -> Array:
    """Evaluate the extended system at `point`; its null vector is scaled by that in `reference`."""
    unknowns, null_vector = jnp.split(point[:-1], 2)
    residual, change = jax.jvp(
        lambda u: _compute_residual(build_system, basis_point, u, point[-1]),
        (unknowns,),
        (null_vector,),
    )
    reference_vector = jnp.split(reference[:-1], 2)[1]
    scale_error = reference_vector @ (null_vector - reference_vector)
    return jnp.concatenate([residual, change, scale_error[None]])


def _refine(build_system: SystemBuilder, bracket: _Bracket) -> tuple[Array, Array]:
    """Return the extended system's root near `bracket`, and the inverse of its Jacobian."""
    basis_point = bracket.payoff_differences
    equations = Equations.at(*build_system(jnp.exp(bracket.log_lower)), basis_point)
    unknowns = jnp.concatenate(equations.unknowns(basis_point))
    # The Jacobian is nearly singular, so one step of inverse iteration gives its null vector.
    generic = np.random.default_rng(0).normal(size=len(unknowns)).astype(unknowns.dtype)
    null_vector = jnp.linalg.solve(equations.jacobian(basis_point), generic)
    null_vector /= jnp.linalg.norm(null_vector)
    start = jnp.concatenate([unknowns, null_vector, bracket.log_lower[None]])

    def take_newton_step(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        point = state[0]

        def evaluate(at: Array) -> tuple[Array, Array]:
            residual = _compute_extended_residual(build_system, basis_point, point, at)
            return residual, residual

        jacobian, residual = jax.jacfwd(evaluate, has_aux=True)(point)
        inverse = jnp.linalg.inv(jacobian)
        return point - inverse @ residual, inverse

    step_count = jnp.where(bracket.is_upper_known, _NEWTON_STEPS, 0)
    blank = jnp.zeros((len(start),) * 2, start.dtype)
    return lax.fori_loop(0, step_count, take_newton_step, (start, blank))


def compute_jump_lams(build_system: SystemBuilder, jumps: Jumps) -> Float[Array, " jumps"]:
    """Return each jump's λ, differentiable in the game; infinite in an unused row."""

    def compute_lam(basis_point: Profile, root: Array, inverse: Array) -> Scalar:
        def evaluate(point: Array) -> Array:
            return _compute_extended_residual(build_system, basis_point, root, point)

        return jnp.exp(implicit.root(evaluate, root, inverse)[-1])

    lams = jax.vmap(compute_lam)(jumps.payoff_differences, jumps.root, jumps.inverse_jacobian)
    return jnp.where(jumps.is_used, lams, jnp.inf)
