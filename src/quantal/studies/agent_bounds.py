"""Proposition 2 on real data: what a role's errors in a two-way choice imply about each agent."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Array
from scipy import special

from quantal.agents.responses import LamResponse
from quantal.arrays import fetched
from quantal.bias.homogeneous import lam_for_error_rate, lambda_bounds
from quantal.compiling import compiled
from quantal.data.codes import codes_of
from quantal.data.observations import Observations, game_names
from quantal.games.game import Game, Profile

_TAIL = 0.025
_COLUMNS = ["game", "player", "payoff_gap", "error_rate", "agents", "lower", "upper"]


def agent_bounds(
    response: LamResponse, data: Sequence[Observations], num_agents: int | None
) -> tuple[pd.DataFrame, bool]:
    """A row for each role with two strategies, and whether any lacked a number of agents.

    Payoffs are those of the observed play. Each bound takes the end of the error rate's 95%
    interval that makes it weaker.
    """
    rows, lacking = [], False
    for name, each in zip(game_names(data), data, strict=True):
        game, counts = each.game, [np.asarray(n) for n in each.profile]
        # The proposition is about agents who all make one choice, and are not selected for it.
        if min(n.sum() for n in counts) == 0 or 2 not in game.sizes or game.form.told_by:
            continue
        for role, payoffs in enumerate(fetched(_payoffs(game.with_labels(None), counts))):
            if len(payoffs) != 2:
                continue
            rate, size, subjects = _error_rate(each, role, int(np.argmin(payoffs)))
            if not (agents := num_agents or subjects):
                lacking = True
                continue
            money = 1 if each.exchange_rate is None else each.exchange_rate
            gap = abs(float((payoffs[0] - payoffs[1]) * money))
            bounds = _bounds(response, gap, rate * size, (1 - rate) * size, agents)
            rows.append((name, game.names.players[role], gap, rate, agents, *bounds))
    return pd.DataFrame(rows, columns=_COLUMNS), lacking


@compiled
def _payoffs(game: Game, counts: Sequence[Array]) -> Profile:
    return game.expected_payoffs(tuple(n / n.sum() for n in counts))


def _error_rate(each: Observations, role: int, worse: int) -> tuple[float, float, int]:
    """The rate, the independent choices that it is worth, and the subjects, if any are named."""
    if each.choices is None or not each.has_column("subject"):
        counts = np.asarray(each.profile[role])
        return float(counts[worse] / counts.sum()), float(counts.sum()), 0
    rows = (each.choices.role == role) & (each.choices.count > 0)
    subject, count = codes_of(each.by_row("subject")[rows]), each.choices.count[rows]
    sizes = np.bincount(subject, count)
    rates = np.bincount(subject, count * (each.choices.strategy[rows] == worse)) / sizes
    rate, size = rates.mean(), len(sizes) ** 2 / (1 / sizes).sum()
    # Subjects who repeat themselves are worth fewer choices, and differ more.
    if len(rates) > 1 and rates.std() > 0:
        size = min(size, rate * (1 - rate) * len(rates) / rates.var(ddof=1))
    return float(rate), float(size), len(sizes)


def _bounds(
    response: LamResponse, gap: float, errors: float, others: float, agents: int
) -> tuple[float, float]:
    # Clopper and Pearson's interval.
    fewest = special.betaincinv(errors, others + 1, _TAIL) if errors else 0
    most = special.betaincinv(errors + 1, others, 1 - _TAIL) if others else 1
    # No λ explains errors more often than not.
    if gap == 0 or fewest > 0.5:
        return np.nan, np.nan

    def at(rate: float) -> tuple:
        return lambda_bounds(
            response.with_lam(lam_for_error_rate(response, gap, rate)), gap, agents
        )

    return float(at(most)[0] if most < 0.5 else 0), float(at(fewest)[1] if fewest else np.inf)
