"""Truncated equilibrium, after Rogers, Palfrey and Camerer (2009)."""

from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from quantal.agents.distributions import Types
from quantal.agents.responses import LamResponse, rough_log_response
from quantal.behaviour.behaviour import Behaviour, Kind, Situation, one_lam_response
from quantal.behaviour.equilibrium import equilibrium_payoffs
from quantal.games.game import Profile
from quantal.games.wrapped import PartlyFixed


class Truncated(Behaviour):
    """Each type knows only of the types up to its own λ, and how they play.

    It takes finite `Types`, solved from the lowest up. Types with equal λs count as one.
    """

    response: LamResponse = eqx.field(converter=one_lam_response)

    heeds_illegal_actions: ClassVar[bool] = True

    def __check_init__(self) -> None:
        if not isinstance(self.populations[0], Types | None):
            raise TypeError("Truncated needs finitely many types, such as Logit(Types.free(2))")

    def believed_payoffs(self, at: Situation, kind: Kind) -> Profile:
        lams, weights = self.response.nodes(jnp.ones_like(kind[0]))
        ascending = jnp.sort(lams)

        def add_type(play: Profile, lam: Array) -> tuple[Profile, Profile]:
            lower, own = jnp.where(lams < lam, weights, 0), jnp.where(lams == lam, weights, 0).sum()
            # A type without weight and with nobody below it still believes in its own kind.
            own = jnp.where(lower.sum() > 0, own, 1)
            game = PartlyFixed(at.game, play, jnp.append(lower, own) / (lower.sum() + own))
            responses = self.responses(at.game, lam[None])
            payoffs = equilibrium_payoffs(game, responses)
            pairs = zip(game.at_points(rough_log_response, responses, payoffs), play, strict=True)
            is_own = (lams == lam)[:, None]
            return tuple(jnp.where(is_own, new[None], x) for new, x in pairs), payoffs

        unsolved = tuple(jnp.zeros((len(lams), size), lams.dtype) for size in at.game.sizes)
        by_type = lax.scan(add_type, unsolved, ascending)[1]
        return tuple(payoffs[jnp.argmax(ascending == kind[0])] for payoffs in by_type)
