"""The library's games: lotteries, parameter names and ranges."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import quantal as q

RISK_AVERSE = q.RiskAversion(0.5)


def compute_utility(money):
    return 2 * np.sign(money) * np.sqrt(abs(money))


@pytest.mark.parametrize(
    ("lam", "shared", "mean_bid"),
    [(1.0, False, 29.314662), (3.0, False, 25.570723), (1.0, True, 31.153)],
)
def test_utility_applies_to_a_contest_s_outcomes(lam, shared, mean_bid):
    game = q.library.tullock_contest(100, 2, 100, endowment=100, shared=shared)
    solution = q.solve(game, q.Model(q.Logit(lam), utility=RISK_AVERSE))
    assert_allclose(solution.mean_action, mean_bid, atol=1e-3 if shared else 1e-6)


def test_inequity_in_a_contest_compares_the_winner_with_the_loser():
    game = q.InequityAversion(envy=0.5)(q.library.tullock_contest(10, 2, 2))
    # Bids of 1 and 1: the winner gets 9, and the loser -1 less half of the difference.
    assert_allclose(game.payoffs[1, 1], (9 + (-1 - 5)) / 2)


@pytest.mark.parametrize("shared", [False, True])
def test_utility_applies_to_the_outcomes_of_a_tied_vote(shared):
    game = q.library.turnout(1, 2, cost=1, benefit=10, shared=shared)
    solution = q.solve(game, q.Model(q.Logit(0.7), utility=RISK_AVERSE))
    rival_votes = stats.binom.pmf(range(3), 2, solution.probs[1][0])
    utilities = []
    for vote in (1, 0):
        won, lost = compute_utility(10 - vote), compute_utility(-vote)
        tied = compute_utility(5 - vote) if shared else (won + lost) / 2
        lead = vote - np.arange(3)
        utilities.append(rival_votes @ np.select([lead > 0, lead < 0], [won, lost], tied))
    assert_allclose(solution.probs[0], special.softmax(0.7 * np.array(utilities)))


def test_utility_applies_to_the_leaves_behind_a_strategic_form():
    gamble = q.Chance({"win": (0.5, (16,)), "lose": (0.5, (0,))})
    game = q.TreeGame(q.Move("A", {"gamble": gamble, "safe": (9,)})).strategic_form()
    assert_allclose(game.payoffs[0], [8, 9])
    solution = q.solve(game, q.Model(q.Logit(1.0), utility=RISK_AVERSE))
    assert_allclose(solution.probs[0], special.softmax([4, 6]))


@pytest.mark.parametrize("name", ["costs", "players"])
def test_an_unknown_parameter_is_an_error(name):
    game = q.library.minimum_effort(highest=112)
    utility = q.GameParams(**{name: 6})
    model = q.Model(q.Logit(1.0), utility=utility)
    for call in (
        lambda: utility(game),
        lambda: q.solve(game, model),
        lambda: q.fit(model, q.Observations(game, [1, 2, 3])),
    ):
        with pytest.raises(ValueError, match=f"'{name}'.*base, benefit, cost"):
            call()


def test_a_parameter_may_belong_to_only_some_pooled_games():
    data = [
        q.Observations(game, [1, 2])
        for game in (q.library.volunteers_dilemma(), q.DiscreteChoice([1, 0]))
    ]
    model = q.Model(q.Logit(1.0), utility=q.GameParams(cost=0.5))
    expected = q.loglik(model, data[0]) + q.loglik(q.Logit(1.0), data[1])
    assert_allclose(q.loglik(model, data), expected)


@pytest.mark.slow
def test_a_prize_cannot_be_negative(tmp_path):
    game = q.library.tullock_contest(4, 2, 4)
    with pytest.raises(ValueError, match="prize must be finite and at least 0"):
        q.library.tullock_contest(-1)
    with pytest.raises(ValueError, match="prize must be finite and at least 0"):
        q.solve(game, q.Model(q.Logit(1.0), utility=q.GameParams(prize=-1.0)))
    # So many bids of 0 need a negative prize, or none.
    model = q.Model(q.Logit(1.0), utility=q.GameParams(prize=4.0))
    fit = q.fit(model, q.Observations(game, [900, 10, 5, 2, 1]), fixed="lam")
    assert fit.status == "on_boundary"
    assert fit.model.utility.params["prize"] == 0
    q.save_fit(fit, tmp_path / "fit.json")
    assert q.load_fit(tmp_path / "fit.json").model == fit.model


def test_a_numbered_player_who_never_moves_keeps_its_payoffs():
    punish = q.Move(3, {"punish": (7, 0, 4), "not": (10, 0, 5)})
    tree = q.TreeGame(q.Move(1, {"keep": punish, "share": (5, 5, 5)}))
    assert_allclose(q.solve(tree, q.Logit(2.0)).probs[2][0][0], special.expit(-2))
    with pytest.raises(ValueError, match="ambiguous"):
        q.TreeGame(q.Move(7, {"a": (1, 2), "b": (3, 4)}))


@pytest.mark.parametrize("tau", [0.0, 0.7, 1.5, 150.0])
def test_a_hierarchy_with_many_levels(tau):
    expected = stats.poisson.pmf(range(201), tau)
    hierarchy = q.CognitiveHierarchy(1.0, tau, top_level=200)
    assert_allclose(hierarchy.shares, expected / expected.sum(), rtol=1e-9, atol=1e-300)
    first = q.solve(q.DiscreteChoice([1.0, 0]), hierarchy).probs[0]
    assert_allclose(first, expected[0] / 2 + (1 - expected[0]) * special.expit(1))
    with pytest.raises(ValueError, match="top_level must be from 1 to 1,000"):
        q.CognitiveHierarchy(top_level=10**6)
