"""Property: payoffs in points with an exchange rate give the same results as payoffs in money."""

import jax
import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import quantal as q
from quantal.parameters import replaced

TYPES = q.Logit(q.Types([0.5, 4.0]))
TWO_TYPES = q.Logit(q.Types.free(2))
WITH_EFFECTS = q.Model(TYPES, effects={"round": 0.1})
RISK_AVERSE = q.Model(q.Logit(2.0), utility=q.RiskAversion(0.4))
EXCHANGE_RATES = (0.01, 0.25)

GAME_BUILDERS = {
    "table": lambda rng: q.SymmetricGame(3 * rng.random((2, 2))),
    "tree": lambda rng: q.library.centipede(2, 1 + rng.random(), 0.5),
    "auction": lambda rng: q.Auction([1, 2 + rng.random()], [0, 1]),
    "group": lambda rng: q.library.tullock_contest(2 + rng.random(), 2, 2, endowment=2),
}


def list_estimates(fit):
    return fit.estimates, fit.errors, fit.loglik, [each.play.payoffs for each in fit.solutions]


def list_intervals(intervals):
    return intervals.lower, intervals.upper


def list_audit_numbers(data):
    audit = q.audit(data, models=["two types"], replications=19)
    frames = [*audit.tables().values(), audit.play()]
    p_values = [test.p_value for test in audit.tests]
    return [frame.select_dtypes("number").to_numpy() for frame in frames], p_values


def locate_fitted_lam(data):
    """Return the plotted probability of the first action at the plotted estimate of λ."""
    first = data[0]
    axes = q.plot.branch(q.trace(first.game), first, q.fit(q.Logit(), data), Figure().subplots())
    lams, probabilities = axes.lines[0].get_data()
    return np.interp(axes.lines[1].get_xdata(), lams, probabilities)


FUNCTIONS = {
    "loglik": lambda data: [q.loglik(model, data) for model in (TYPES, RISK_AVERSE)],
    "simulate": lambda data: [each.profile for each in q.simulate(TYPES, data)],
    "fit": lambda data: list_estimates(q.fit(q.Logit(), data)),
    "fit with a utility": lambda data: list_estimates(q.fit(RISK_AVERSE, data)),
    "empirical payoffs": lambda data: q.fit(q.Model(q.Logit(), empirical=True), data).estimates,
    "profile": lambda data: list_intervals(q.profile(q.fit(q.Logit(), data), data)),
    "bootstrap": lambda data: list_intervals(q.bootstrap(q.fit(q.Logit(), data), data, 32)),
    "equality_test": lambda data: q.equality_test(q.Logit(), data).statistic,
    "homogeneity_test": lambda data: q.homogeneity_test(q.fit(TWO_TYPES, data), data, 19).statistic,
    "precision": lambda data: q.precision(RISK_AVERSE, data).errors,
    "power": lambda data: q.power(TYPES, data, replications=10, level=0.2).rate,
    "power with effects": lambda data: q.power(WITH_EFFECTS, data, replications=10, level=0.2).rate,
    "best_games": lambda data: q.best_games(q.Logit(1.0), data, "lam", steps=1, starts=1).before,
    "audit": list_audit_numbers,
    "plot.branch": locate_fitted_lam,
}
QUICK_FUNCTIONS = ("loglik", "simulate", "fit", "power")
CASES = [
    pytest.param(
        game_type,
        name,
        marks=[] if game_type == "table" and name in QUICK_FUNCTIONS else pytest.mark.slow,
    )
    for game_type in GAME_BUILDERS
    for name in FUNCTIONS
    # The conversion is the game's own, so a few functions show it for each other type of game.
    if game_type == "table" or name in ("loglik", "simulate", "power")
]


@pytest.mark.parametrize(("game_type", "function_name"), CASES)
def test_points_with_an_exchange_rate_equal_money(game_type, function_name):
    rng = np.random.default_rng(0)
    games = [GAME_BUILDERS[game_type](rng) for _ in EXCHANGE_RATES]
    in_money = q.simulate(TYPES, q.design(games, 24, 4), seed=1)
    in_points = [
        replaced(each, game=each.game.scaled(1 / rate), exchange_rate=np.float64(rate))
        for each, rate in zip(in_money, EXCHANGE_RATES, strict=True)
    ]
    actual, expected = map(FUNCTIONS[function_name], (in_points, in_money))
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-4, atol=1e-7), actual, expected)
