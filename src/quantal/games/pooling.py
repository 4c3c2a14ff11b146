"""From the play of each kind of agent to that of its population."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from quantal.agents.kinds import Kind, Kinds
from quantal.agents.responses import rough_log_response, sharpen
from quantal.games.game import Game, Profile
from quantal.quadrature import log_mixture


def pooled(game: Game, by_kind: Profile, kinds: Kinds, selected: Any = 1) -> Profile:
    """Log-probabilities, in which a kind counts by its own chance of coming to each point.

    `selected` is 0 where everyone answers at every point, as under the strategy method.
    """

    def mixed(role: int, log_probs: Array, log_reach: Array) -> Array:
        _, weights, log_weights = (each[min(role, len(kinds.weights) - 1)] for each in kinds)
        if not game.looks_ahead:
            return log_mixture(log_probs + log_weights[:, None], weights)
        present = selected * log_reach + log_weights[:, None]
        # Reach can be so small that adding anything to its logarithm would lose digits.
        largest = jnp.where(weights[:, None] > 0, present, -jnp.inf).max(0, keepdims=True)
        present -= lax.stop_gradient(largest)
        return log_mixture(log_probs + present, weights) - log_mixture(present, weights)

    if len(by_kind[0]) == 1:
        return tuple(each[0] for each in by_kind)
    reach = jax.vmap(game.log_reach)(by_kind)
    return tuple(map(mixed, range(len(by_kind)), by_kind, reach, strict=True))


def play_by_kind(game: Game, choice_of: Callable[[Kind], tuple], kinds: Kinds) -> Profile:
    """Each kind's log-probabilities, from the responses and payoffs that `choice_of` gives it."""
    play = jax.vmap(lambda kind: game.at_points(rough_log_response, *choice_of(kind)), 1)
    return play(kinds.values)


def sharpened(game: Game, log_probs: Profile) -> Profile:
    return game.at_points(lambda _, own: sharpen(own), [None] * len(log_probs), log_probs)


def seen_in(game: Game, log_probs: Profile) -> Any:
    return game.seen(tuple(map(jnp.exp, log_probs)), log_probs)
