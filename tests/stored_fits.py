"""The models and data of the fits in `stored/fits_v2`, which release 0.2 wrote.

As a script, it saves them with the installed release in the directory that it is given.
"""

import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jax.scipy.stats import norm
from known_games import OCHS, STAHL_WILSON_1, Trembles

import quantal as q

SUBJECT_COUNT = 24
SESSION_COUNT = 6
ROUND_COUNT = 8


class Case(NamedTuple):
    model: Any
    build_data: Any
    options: Any = frozendict()


class Naive(q.Behaviour):
    response: q.Logit

    def believed_payoffs(self, at, kind):
        return at.game.expected_payoffs(at.game.uniform_play())


def doubled(game):
    return game.scaled(2.0)


USER_CODE = [Trembles, Naive, doubled, norm.logpdf, norm.logcdf]


def build_panel():
    """Return two decision problems, in which even subjects choose the better action more often."""
    subject, period = np.divmod(np.arange(SUBJECT_COUNT * ROUND_COUNT), ROUND_COUNT)
    return [
        q.Observations.from_choices(
            q.DiscreteChoice([gap, 0.0], strategies=["safe", "risqué"], title=f"gap {gap}"),
            np.where((7 * subject + 3 * period) % 11 < error_counts[subject % 2], "risqué", "safe"),
            subject=subject,
            session=subject % SESSION_COUNT,
            round=period,
            arm=np.where(subject % 3, "treated", "control"),
        )
        for gap, error_counts in ((0.5, np.array([2, 5])), (2.0, np.array([1, 4])))
    ]


def build_totals():
    return [
        q.Observations(STAHL_WILSON_1, [7, 40, 1]),
        q.Observations(q.SymmetricGame([[75, 40, 45], [70, 15, 100], [70, 60, 0]]), [30, 12, 6]),
    ]


def build_roles():
    return q.Observations(OCHS, ([69, 59], [43, 85]))


def build_tree():
    return q.Observations(q.library.centipede(4), ([[20, 261], [68, 37]], [[100, 161], [27, 10]]))


def build_auction():
    auction = q.Auction([1.0, 2.0], [0.0, 1.0, 2.0], overbid=False)
    return q.Observations(auction, [[30, 10, 0], [14, 22, 4]])


def build_group(counts=(19, 15, 10, 6)):
    return q.Observations(q.library.minimum_effort(lowest=1, highest=4), counts)


def build_unanimous():
    return q.Observations(q.DiscreteChoice([1.0, 0.0]), [20, 0])


CASES = {
    "one_lam": Case(q.Logit(), build_totals),
    "first_crossing": Case(q.Logit(), build_totals, {"whole_branch": False}),
    "infinite": Case(q.Logit(), build_unanimous),
    "clustered": Case(q.Logit(), build_panel, {"cluster": "session"}),
    "roles": Case((q.Logit(), q.Logit()), build_roles),
    "empirical": Case(q.Model(q.Logit(), empirical=True), build_roles),
    "probit": Case(q.Probit(), build_panel),
    "cauchy": Case(q.RandomUtility(noise=q.noise.Cauchy()), build_panel),
    "custom_noise": Case(
        q.RandomUtility(noise=q.noise.Custom(norm.logpdf, norm.logcdf)), build_panel
    ),
    "types": Case(q.Logit(q.Types.free(2)), build_panel),
    "grid": Case(q.Logit(q.Types.grid(4)), build_panel),
    "gamma": Case(q.Logit(q.Gamma()), build_panel),
    "lognormal": Case(q.Logit(q.LogNormal()), build_panel),
    "uniform": Case(q.Logit(q.Uniform(low=0.0)), build_panel, {"fixed": "lam.low"}),
    "effects": Case(q.Model(q.Logit(), effects=["round", "arm=treated"]), build_panel),
    "level_k": Case(q.LevelK(), build_totals),
    "hierarchy": Case(q.CognitiveHierarchy(), build_totals),
    "subjective": Case(q.Subjective(q.Logit(q.Types.free(2))), build_totals),
    "truncated": Case(q.Truncated(q.Logit(q.Types.free(2))), build_totals),
    "risk": Case(q.Model(q.Logit(), utility=q.RiskAversion(normalised=True)), build_totals),
    "absolute_risk": Case(q.Model(q.Logit(), utility=q.AbsoluteRiskAversion()), build_totals),
    "inequity": Case(q.Model(q.Logit(), utility=q.InequityAversion()), build_totals),
    "altruism": Case(q.Model(q.Logit(), utility=q.Altruism()), build_totals),
    "tastes": Case(q.Model(q.Logit(), utility=q.RiskAversion(q.Normal())), build_panel),
    "tastes_by_type": Case(
        q.Model(q.Logit(q.Types.free(2)), utility=q.RiskAversion(q.ByType.free(2))), build_panel
    ),
    "game_params": Case(q.Model(q.Logit(), utility=q.GameParams(cost=0.3)), build_group),
    # Release 0.2 did not bound a library game's parameters, and estimated this cost at -0.05.
    "negative_cost": Case(
        q.Model(q.Logit(), utility=q.GameParams(cost=0.3)), lambda: build_group((6, 10, 15, 19))
    ),
    "tree": Case(q.Logit(), build_tree),
    "auction": Case(q.Logit(), build_auction),
    "own_response": Case(q.Model(Trembles(1.0, 0.1), utility=doubled), build_panel),
    "own_behaviour": Case(Naive(q.Logit()), build_totals),
}

if __name__ == "__main__":
    for name, case in CASES.items():
        fit = q.fit(case.model, case.build_data(), **case.options)
        q.save_fit(fit, Path(sys.argv[1], f"{name}.json"))
