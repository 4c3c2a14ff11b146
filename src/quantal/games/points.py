"""Games in which a role chooses at many decision points: trees, and games with private signals."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from quantal.agents.responses import Response
from quantal.games.feedback import feedback_form
from quantal.games.game import Game, Profile
from quantal.games.joined import JoinedResponse
from quantal.quadrature import floored_log


class PointGame(Game):
    """A subclass gives its `points` and `form`, and the whole payoffs `payoffs_facing` any play."""

    most_actions: ClassVar[int] = 12_000

    @property
    @abc.abstractmethod
    def points(self) -> tuple[tuple[int, ...], ...]: ...

    @abc.abstractmethod
    def payoffs_facing(
        self, seen: PyTree, responses: Sequence[Response] | None = None
    ) -> Profile: ...

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(map(sum, self.points))

    def payoffs_at(self, log_probs: Profile, probs: Profile) -> Profile:
        return self.payoffs_facing(self.seen(probs, log_probs))

    def expected_payoffs(self, probs: Profile) -> Profile:
        return self.payoffs_at(tuple(map(floored_log, probs)), probs)

    def payoff_gaps(self, probs: Profile) -> Profile:
        return self.expected_payoffs(probs)

    def payoff_levels(self) -> Float[Array, " roles"]:
        payoffs = self.expected_payoffs(self.uniform_play())
        return jnp.stack([abs(each).max(initial=0) for each in payoffs])

    def at_points(self, fn: Callable, responses: Sequence[Any], profile: Profile) -> Profile:
        joined = jnp.concatenate(profile)
        return self.split(JoinedResponse(responses, self.points).apply(fn, joined))

    def standard_form(self, responses: tuple) -> tuple[Game, tuple]:
        return feedback_form(self.tabulated(self.dtype), responses)
