"""Empirical payoffs (Bajari and Hortaçsu, 2005): people respond to the observed frequencies."""

from typing import Any, ClassVar

from quantal.behaviour.behaviour import Behaviour, Kind, Situation
from quantal.games.game import Profile


class Empirical(Behaviour):
    response: Any

    uses_frequencies: ClassVar[bool] = True
    heeds_illegal_actions: ClassVar[bool] = True
    may_jump: ClassVar[bool] = False

    def believed_payoffs(self, at: Situation, kind: Kind) -> Profile:
        if at.observed is None:
            raise ValueError("a model with empirical payoffs predicts nothing without data")
        return at.game.payoff_gaps(at.observed)
