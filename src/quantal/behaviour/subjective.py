"""Subjective equilibrium, after Rogers, Palfrey and Camerer (2009)."""

from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from quantal.agents.densities import Continuous
from quantal.agents.responses import LamResponse
from quantal.behaviour.behaviour import Behaviour, Kind, Situation, one_lam_response
from quantal.behaviour.equilibrium import equilibrium_payoffs
from quantal.equilibrium import jumps
from quantal.equilibrium.problem import standardise
from quantal.equilibrium.solution import Found
from quantal.equilibrium.tracer import as_good_as_infinite
from quantal.games.game import Game, Profile

# As λ × payoff range, well inside the region where the response is a contraction.
_MIN_JUMP = 1e-2
# Locating a jump inverts a dense matrix with twice as many rows as there are actions.
_MAX_ACTIONS = 500


class Subjective(Behaviour):
    """Each type believes that everyone is like itself, so it plays the equilibrium of its own λ."""

    response: LamResponse = eqx.field(converter=one_lam_response)

    heeds_illegal_actions: ClassVar[bool] = True

    def locates_jumps(self, game: Game) -> bool:
        # With tastes the jumps lie on a surface, and without feedback there are none.
        has_density = isinstance(self.populations[0], Continuous) and not game.tastes
        return has_density and game.rounds_to_settle is None and sum(game.sizes) <= _MAX_ACTIONS

    def _build_system(self, game: Game) -> jumps.SystemBuilder:
        return lambda lam: standardise(game, self.responses(game, lam[None]))

    def search(self, game: Game) -> Found:
        result = super().search(game)
        if not self.locates_jumps(game):
            return result
        behaviour, game = lax.stop_gradient((self, game))
        payoff_range = game.payoff_ranges().max()
        lam_unit = 1 / jnp.where(payoff_range > 0, payoff_range, 1)
        highest_node = behaviour.response.nodes(payoff_range)[0].max()
        max_lam = jnp.minimum(highest_node, as_good_as_infinite(game.dtype) * lam_unit)
        found = jumps.find_jumps(behaviour._build_system(game), _MIN_JUMP * lam_unit, max_lam)
        return result._replace(gaps=found)  # type: ignore[arg-type]

    def compute_jump_lams(self, at: Situation) -> Float[Array, " jumps"]:
        # The jumps depend on the game and the noise alone, and not on the distribution of λ.
        return jumps.compute_jump_lams(self._build_system(at.game), at.found.gaps)  # type: ignore[arg-type]

    def believed_payoffs(self, at: Situation, kind: Kind) -> Profile:
        # A density's far tail lies past the end of the branch, and plays as at that end.
        stakes = kind[0] * lax.stop_gradient(at.game.payoff_ranges().max())
        excess = jnp.maximum(stakes / as_good_as_infinite(kind.dtype), 1)
        payoffs = equilibrium_payoffs(at.game, self.responses(at.game, kind[:1] / excess))
        return payoffs if self.populations[0] is None else tuple(u / excess for u in payoffs)
