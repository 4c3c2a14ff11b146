"""The logit dynamic, `dx/dt = Q(λπ(x)) − x`, for any response.

If every type revises at the same rate, the types' play averages to this same equation, so it
covers populations whose members differ.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.experimental.ode import odeint
from jaxtyping import Array, Float

from quantal.compiling import compiled, optimised
from quantal.equilibrium.equations import Equations
from quantal.equilibrium.problem import one_per_population, standardise
from quantal.games.game import Game, Profile
from quantal.parameters import NONNEGATIVE, WEIGHTS, any_traced, cast, checked
from quantal.segments import max_within, runs


def as_states(game: Game, probs: Any, name: str) -> Profile:
    profile = tuple(
        checked(each, name, WEIGHTS if np.size(each) else NONNEGATIVE)
        for each in game.aligned(probs, name)
    )
    if [each.shape[-1] for each in profile] != list(game.sizes):
        raise ValueError(f"{name} must have {list(game.sizes)} probabilities for its populations")
    return tuple(
        each / runs(sizes).spread(runs(sizes).sum(each.T)).T
        for each, sizes in zip(profile, game.points, strict=True)
    )


def dynamics(game: Game, response: Any, start: Any, times: Any) -> Any:
    """Play at each of `times`, which increase from 0 or later, starting from `start` at time 0."""
    times = jnp.atleast_1d(checked(times, "times", NONNEGATIVE))
    if not any_traced(times) and np.any(np.diff(times) <= 0):
        raise ValueError("times must increase")
    responses, start = one_per_population(game, response), as_states(game, start, "start")
    return game.from_profile(_dynamics(game.with_labels(None), responses, start, times))


@optimised
def _dynamics(game: Game, responses: tuple, start: Any, times: Array) -> Any:
    game, responses = standardise(game, responses)

    def velocity(probs: Profile, _: Array, game: Game, responses: tuple) -> Profile:
        return tuple(
            r(u) - x for r, u, x in zip(responses, game.payoff_gaps(probs), probs, strict=True)
        )

    start, times = cast((game.from_roles(start), times), game.dtype)
    # odeint cannot take a step of length 0, so the clock starts a hair before it.
    times = jnp.concatenate([jnp.full(1, -1e-30, times.dtype), times])
    tolerance = float(jnp.finfo(times.dtype).eps) ** 0.7
    path = odeint(
        velocity, start, times, game, responses, rtol=tolerance, atol=tolerance, mxstep=1_000_000
    )
    return game.to_roles(tuple(each[1:] for each in path))


def growth_rate(game: Game, response: Any, probs: Any) -> Float[Array, ""]:
    """How fast the dynamic leaves the equilibrium `probs`; negative if it is stable."""
    responses = one_per_population(game, response)
    probs = tuple(checked(each, "probs") for each in game.aligned(probs, "probs"))
    return _growth_rate(game.with_labels(None), responses, probs)


@compiled
def _growth_rate(game: Game, responses: tuple, probs: Any) -> Array:
    game, responses = standardise(game, responses)
    pairs = zip(
        game.payoff_gaps(cast(game.from_roles(probs), game.dtype)), game.points, strict=True
    )
    gaps = tuple(u - max_within(u, sizes) for u, sizes in pairs)
    jacobian = Equations.at(game, responses, gaps).jacobian(gaps)
    return -jnp.linalg.eigvals(jacobian).real.min() if jacobian.size else jnp.array(-1.0)
