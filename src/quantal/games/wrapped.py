"""Games that stand for another, as it looks to a population of a certain make-up."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from quantal.agents.distributions import Distribution
from quantal.agents.kinds import Kind, Kinds
from quantal.agents.tastes import tastes_of, with_tastes
from quantal.compiling import freeze, thaw
from quantal.games import pooling
from quantal.games.feedback import feedback_form
from quantal.games.game import Game, Profile
from quantal.games.points import PointGame
from quantal.parameters import cast, replaced


def _forwarded(name: str, to: str = "game") -> Any:
    return property(lambda self: getattr(getattr(self, to), name))


class _Wrapped(PointGame):
    game: Game

    # All of this is as in the game itself.
    points, form, seats, looks_ahead, cells, most_actions = map(
        _forwarded, ("points", "form", "seats", "looks_ahead", "cells", "most_actions")
    )
    at_points, uniform_play, log_reach, visits, details, check_shapes = map(
        _forwarded, ("at_points", "uniform_play", "log_reach", "visits", "details", "check_shapes")
    )


class PartlyFixed(_Wrapped):
    """`fixed` has the log-probabilities of some kinds. The last of the `shares` is free."""

    fixed: Profile
    shares: Float[Array, " kinds"]

    payoffs_facing, payoff_ranges, payoff_levels = map(
        _forwarded, ("payoffs_facing", "payoff_ranges", "payoff_levels")
    )

    def seen(self, probs: Profile, log_probs: Profile) -> PyTree:
        pairs = zip(self.fixed, log_probs, strict=True)
        by_kind = tuple(jnp.concatenate([rest, free[None]]) for rest, free in pairs)
        whole = pooling.pooled(self.game, by_kind, Kinds.weighted(self.shares))
        return pooling.seen_in(self.game, whole)

    def standard_form(self, responses: tuple) -> tuple[Game, tuple]:
        inner = replaced(self, game=self.game.tabulated(self.dtype))
        return feedback_form(inner, responses, may_share=not self.looks_ahead)

    def scaled(self, factor: Array) -> Game:
        return replaced(self, game=self.game.scaled(factor))


class Tasted(_Wrapped):
    """A game among people whose `utility` has distributions. Payoffs are shown at their means."""

    utility: PyTree
    factor: Any = None

    seen = _forwarded("seen")
    payoffs_facing, payoffs_at, payoff_ranges, payoff_levels = (
        _forwarded(name, "_typical")
        for name in ("payoffs_facing", "payoffs_at", "payoff_ranges", "payoff_levels")
    )

    @property
    def tastes(self) -> list[Distribution]:
        return tastes_of(self.utility)

    def of_kind(self, kind: Kind) -> Game:
        game = freeze(cast(with_tastes(thaw(self.utility), kind)(self.game), kind.dtype))
        return game if self.factor is None else game.scaled(self.factor)

    @property
    def _typical(self) -> Game:
        return self.of_kind(jnp.stack([each.mean for each in self.tastes]))

    def standard_form(self, responses: tuple) -> tuple[Game, tuple]:
        return feedback_form(self, responses, may_share=False)

    def scaled(self, factor: Array) -> Game:
        return replaced(self, factor=factor if self.factor is None else self.factor * factor)


def felt(utility: Callable[[Game], Game], game: Game) -> Game:
    """The game that people with these preferences act on."""
    if not tastes_of(utility):
        return utility(game)
    return Tasted(game.with_labels(None), freeze(utility), labels=game.labels)
