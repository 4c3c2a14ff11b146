"""Quantal response equilibrium (McKelvey and Palfrey, 1995): everyone's beliefs are right."""

from typing import Any, ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float

from quantal.agents.distributions import weighted_nodes
from quantal.agents.responses import LamResponse, Response
from quantal.behaviour.behaviour import Behaviour, Kind, Situation
from quantal.equilibrium.problem import standardise
from quantal.equilibrium.solution import Found, moving_gaps, residual_at
from quantal.equilibrium.solve import find
from quantal.games.game import Game, Profile
from quantal.status import CODES


class Equilibrium(Behaviour):
    response: Any

    knows_of_other_tastes: ClassVar[bool] = True
    heeds_illegal_actions: ClassVar[bool] = True
    may_jump: ClassVar[bool] = False

    def search(self, game: Game) -> Found:
        return find(*standardise(game, self.responses(game)))

    def believed_payoffs(self, at: Situation, kind: Kind) -> Profile:
        own = self.responses(at.game, kind)
        return equilibrium_payoffs(at.game, self.responses(at.game), at.found, (own, kind))

    def residual(self, at: Situation) -> Float[Array, ""]:
        return residual_at(*standardise(at.game, self.responses(at.game)), at.found.gaps)

    def simplest_form(self, gap: Float[Array, ""], may_split: bool) -> Behaviour:
        def as_types(response: Response) -> Response:
            if not isinstance(response, LamResponse):
                return response
            values, weights = response.nodes(gap)
            if len(values) == 1 and may_split:
                # A second type without weight lets one λ share the tracer of two.
                values, weights = jnp.tile(values, 2), jnp.append(weights, 0)
            return response.with_lam(weighted_nodes(values, weights))

        by_role = tuple(map(as_types, self.by_role))
        return Equilibrium(by_role if isinstance(self.response, tuple) else by_role[0])


def equilibrium_payoffs(
    game: Game, responses: tuple[Response, ...], found: Found | None = None, agent: Any = None
) -> Profile:
    """The payoffs at `solve`'s equilibrium, up to a constant: differentiable, NaN on failure.

    They are those of an `agent`, given as its responses and its kind, if agents differ.
    """
    standard, joined = standardise(game, responses)
    found = found or find(standard, joined)
    gaps = standard.faced(
        joined, moving_gaps(standard, joined, found.gaps), *agent or (responses, None)
    )
    return tuple(jnp.where(found.code == CODES["ok"], each, jnp.nan) for each in gaps)
