"""From a behaviour's beliefs to the play of each kind of agent, and of the whole population."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from quantal.agents.kinds import Kind, Kinds, Row, row_of
from quantal.behaviour.behaviour import Behaviour, Situation
from quantal.equilibrium.solution import Solution
from quantal.games import pooling
from quantal.games.game import Profile
from quantal.status import CODES


def nodes_by_role(behaviour: Behaviour, gap: Array, jumps: Array | None = None) -> list[Row]:
    """The rows of `Kinds`, for payoffs up to `gap` apart and play that jumps at the λs `jumps`."""
    if jumps is not None:
        response = behaviour.response
        scaled_gap = lax.stop_gradient(gap * response.payoff_unit)
        values, weights = response.lam.split_nodes(scaled_gap, jumps)
        return [(values, weights, jnp.zeros_like(weights))]
    pairs = zip(behaviour.populations, behaviour.by_role, strict=True)
    return [row_of(population, response, gap) for population, response in pairs]


def log_probs(behaviour: Behaviour, at: Situation, kinds: Kinds) -> tuple[Profile, Profile]:
    """Those of each whole population, and those of its kinds, along a leading axis."""
    game = at.game

    def choice_of(kind: Kind) -> tuple:
        own = at if behaviour.knows_of_other_tastes else at._replace(game=game.of_kind(kind))
        payoffs = behaviour.believed_payoffs(own, kind)
        if not isinstance(payoffs, tuple) or [*map(jnp.shape, payoffs)] != [*zip(game.sizes)]:
            raise ValueError(f"believed_payoffs must give a tuple of arrays of {game.sizes}")
        return behaviour.responses(game, kind), payoffs

    by_kind = pooling.play_by_kind(game, choice_of, kinds)
    whole = pooling.sharpened(game, pooling.pooled(game, by_kind, kinds, at.selected))
    return whole, jax.vmap(lambda own: pooling.sharpened(game, own))(by_kind)


def solution(behaviour: Behaviour, at: Situation, log_probs: Profile, played: Profile) -> Solution:
    """The predicted choices, and their payoffs where the log-probabilities `played` count."""
    probs = tuple(map(jnp.exp, log_probs))
    residual = lax.stop_gradient(behaviour.residual(at))
    lost = jnp.isnan(residual + jnp.concatenate(probs).sum())
    code = jnp.where((at.found.code == CODES["ok"]) & lost, CODES["stalled"], at.found.code)
    ok = code == CODES["ok"]
    play = probs, log_probs, at.game.payoffs_at(played, tuple(map(jnp.exp, played)))
    play, residual = jax.tree.map(lambda a: jnp.where(ok, a, jnp.nan), (play, residual))
    return Solution.of(play, code, residual, at.found[2:])
