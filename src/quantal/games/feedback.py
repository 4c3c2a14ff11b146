"""The standard forms of games with many decision points, or whose agents face different payoffs.

Each is a map from the payoffs that people respond to, through what their play lets others see, to
the payoffs that this implies. An equilibrium is a fixed point of that map.
"""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PyTree

from quantal.agents.kinds import Kind, Kinds, distribution_of, responses_of, row_of
from quantal.agents.responses import Logit, Response, logit_slope, rough_log_response
from quantal.agents.tastes import crossed
from quantal.games import pooling
from quantal.games.form import Form
from quantal.games.game import Game, Profile
from quantal.games.joined import JoinedGame, JoinedResponse
from quantal.parameters import replaced
from quantal.quadrature import floored_log


class Feedback(JoinedGame):
    """For agents who all face the same payoffs, which are the unknowns."""

    game: Game

    is_linear: ClassVar[bool] = True
    """Whether `gaps_at` ignores t."""

    @property
    def roles(self) -> Form:
        return self.game.form

    def uniform_play(self) -> Profile:
        return self.from_roles(self.game.uniform_play())

    def sees(self, response: Any, payoffs: Array) -> PyTree:
        play = response(payoffs), response.apply(rough_log_response, payoffs)
        return self.game.seen(*(self.to_roles((each.astype(payoffs.dtype),)) for each in play))

    def gaps_at(self, seen: PyTree, t: Any) -> Array:
        """What there is to respond to with every λ scaled by t, divided by t."""
        return jnp.concatenate(self.game.payoffs_facing(seen))

    def _seen_at(self, probs: Profile) -> PyTree:
        probs = self.to_roles(probs)
        return self.game.seen(probs, tuple(map(floored_log, probs)))

    def payoff_gaps(self, probs: Profile) -> Profile:
        return (self.less_first(self.gaps_at(self._seen_at(probs), 1.0)),)

    def expected_payoffs(self, probs: Profile) -> Profile:
        return self.from_roles(self.game.expected_payoffs(self.to_roles(probs)))

    def payoffs_at(self, log_probs: Profile, probs: Profile) -> Profile:
        return self.from_roles(self.game.payoffs_at(*map(self.to_roles, (log_probs, probs))))

    def payoff_ranges(self) -> Float[Array, " 1"]:
        return self.game.payoff_ranges().max(keepdims=True)

    def payoff_levels(self) -> Float[Array, " 1"]:
        return self.game.payoff_levels().max(keepdims=True)

    def scaled(self, factor: Array) -> Game:
        return replaced(self, game=self.game.scaled(factor))

    @property
    def rounds_to_settle(self) -> int | None:
        return self.game.rounds_to_settle

    @property
    def cells(self) -> int:
        return self.game.cells


class Pooled(Feedback):
    """For kinds of agent who face different payoffs. The unknowns are the pooled log-odds.

    Each kind's play follows from those, so the system is no larger than for one kind.
    """

    responses: tuple[Response, ...]

    is_linear: ClassVar[bool] = False

    def kinds(self, gap: Array) -> Kinds:
        rows = [row_of(distribution_of(each), each, gap) for each in self.responses]
        return crossed(Kinds.of(rows), self.game.tastes)

    def _facing(self, seen: PyTree, responses: Sequence[Response], kind: Kind) -> Profile:
        return self.game.of_kind(kind).payoffs_facing(seen, responses)

    def faced(self, joined: tuple, gaps: Profile, responses: Sequence, kind: Any) -> Profile:
        return self._facing(self.sees(*joined, *gaps), responses, kind)

    def gaps_at(self, seen: PyTree, t: Any) -> Array:
        t = jnp.maximum(t, jnp.finfo(self.dtype).tiny ** 0.25)
        return self._log_probs(seen, t) / t

    def _log_probs(self, seen: PyTree, t: Any) -> Array:
        now = self.scaled(t)
        assert isinstance(now, Pooled)

        def choice_of(kind: Kind) -> tuple:
            responses = responses_of(self.responses, kind)
            return responses, now._facing(seen, responses, kind)

        kinds = self.kinds(now.game.payoff_ranges().max())
        by_kind = pooling.play_by_kind(self.game, choice_of, kinds)
        return jnp.concatenate(pooling.pooled(self.game, by_kind, kinds))

    def first_gaps(self) -> Profile:
        seen, zero = self._seen_at(self.uniform_play()), jnp.zeros((), self.dtype)
        change = jax.jvp(lambda t: self._log_probs(seen, t), (zero,), (zero + 1,))[1]
        return (self.less_first(change),)

    def _steepness(self) -> Float[Array, " roles"]:
        pairs = zip(self.responses, self.game.points, strict=True)
        slopes = [logit_slope(each, (max(sizes, default=1),), self.dtype) for each, sizes in pairs]
        return lax.stop_gradient(jnp.stack(slopes))

    def payoff_ranges(self) -> Float[Array, " 1"]:
        return (self._steepness() * self.game.payoff_ranges()).max(keepdims=True)

    def payoff_levels(self) -> Float[Array, " 1"]:
        # Log-probabilities carry rounding even where nothing is at stake.
        return 1 + (self._steepness() * self.game.payoff_levels()).max(keepdims=True)

    rounds_to_settle = None

    @property
    def cells(self) -> int:
        populations = filter(None, map(distribution_of, self.responses))
        kinds = max((each.num_nodes for each in populations), default=1)
        kinds *= math.prod(each.num_nodes for each in self.game.tastes)
        return kinds * max(self.game.cells, sum(self.sizes) ** 2)


def feedback_form(game: Game, responses: tuple, may_share: bool = True) -> tuple[Game, tuple]:
    """The standard form. `may_share` is false if not even agents of one λ face the same payoffs."""
    is_mixed = any((each := distribution_of(r)) and each.num_nodes > 1 for r in responses)
    if may_share and not (game.looks_ahead and is_mixed):
        return Feedback(game), (JoinedResponse(responses, game.points),)
    unit = replaced(Logit(), lam=jnp.ones((), game.dtype))
    odds = JoinedResponse([unit] * len(responses), game.points)
    mean_lam = getattr(responses[0], "mean_lam", 1.0)
    return Pooled(game, responses), (replaced(odds, mean_lam=mean_lam),)
