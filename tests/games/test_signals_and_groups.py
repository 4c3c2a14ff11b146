import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import quantal as q

VALUES, BIDS = np.array([0, 2, 4, 6, 8, 11.0]), np.arange(7.0)
rng = np.random.default_rng(14)


@pytest.mark.parametrize(
    ("game", "lam", "expected"),
    [
        (q.library.minimum_effort(players=6), q.Types([0.02, 0.18]), 140.47742756),
        (q.library.tullock_contest(), 0.2, 18.31804728),
        (
            q.Auction(VALUES, BIDS, 2),
            q.Types([0.5, 3.5]),
            [0.95010537, 1.42239164, 2.08867958, 2.81285199, 3.48167247, 4.25097416],
        ),
        (
            q.Auction(VALUES, BIDS, 4, "all pay"),
            2.0,
            [0.15651182, 0.29999157, 0.61259938, 1.33385219, 2.85631954, 5.27077227],
        ),
    ],
)
def test_mean_actions_from_small_steps_in_numpy(game, lam, expected):
    assert_allclose(q.solve(game, q.Logit(lam)).mean_action, expected, atol=2e-8)


def test_unequal_teams():
    def votes(others):
        lead, vote = others[0][0] - others[1][0], jnp.array([1, 0])
        return tuple((1 + jnp.sign(vote + side * lead)) / 2 - 0.1 * vote for side in (1, -1))

    game = q.NPlayerGame(votes, num_players=(3, 6), num_strategies=(2, 2))
    turnouts = np.array(q.solve(game, q.Logit(10.0)).probs)[:, 0]
    assert_allclose(turnouts, [0.54968325, 0.58434021], atol=1e-8)
    jax.tree.map(assert_allclose, q.library.turnout().payoffs, game.payoffs)
    assert np.bincount(q.design(game, 18)[0].choices.role).tolist() == [6, 12]


@pytest.mark.parametrize(
    ("summary", "players"),
    [("min", 4), ("max", 4), ("sum", 4), ("median", 4), ("group median", 5), ("group median", 3)],
)
def test_a_summary_against_every_profile(summary, players):
    actions, probs = np.array([-1, 0.5, 2, 3.5]), rng.dirichlet(np.ones(4))
    game = q.GroupGame(lambda a, b, k: jnp.sin(k * a + b) + a * b, actions, players, summary, 2.0)
    expected = np.zeros(4)
    for own, *others in itertools.product(range(4), repeat=players):
        seen = actions[[*others, *[own] * (summary == "group median")]]
        value = getattr(np, summary.split()[-1])(seen)
        expected[own] += probs[others].prod() * (
            np.sin(2 * actions[own] + value) + actions[own] * value
        )
    assert_allclose(jax.jit(type(game).expected_payoffs)(game, (probs,))[0], expected, atol=1e-13)


@pytest.mark.parametrize("rule", ["first price", "second price", "all pay"])
def test_an_auction_against_every_profile(rule):
    values, bids, prior = np.array([1, 2.5, 4]), np.arange(4.0), np.array([0.2, 0.5, 0.3])
    game = q.RiskAversion(0.3)(q.Auction(values, bids, 3, rule, prior=prior, overbid=False))
    probs = rng.random((3, 4)) * (bids <= values[:, None])
    probs /= probs.sum(1, keepdims=True)
    expected = np.zeros((3, 4))
    for own, *others in itertools.product(range(4), repeat=3):
        wins = (own >= max(others)) / (1 + others.count(own))
        won = values - (max(others) if rule == "second price" else own)
        lost = -own * (rule == "all pay")
        worth = [np.sign(x) * abs(x) ** 0.7 / 0.7 for x in (won, lost)]
        expected[:, own] += (prior @ probs)[others].prod() * (
            wins * worth[0] + (1 - wins) * worth[1]
        )
    ours = jax.jit(type(game).expected_payoffs)(game, game.as_profile(probs))
    assert_allclose(ours[0], expected[probs > 0], atol=1e-13)


def test_nobody_overbids():
    solution = q.solve(q.Auction(VALUES, BIDS, 3, overbid=False), q.Logit(2.0))
    legal = VALUES[:, None] >= BIDS
    assert np.array_equal(solution.probs > 0, legal)
    assert np.array_equal(solution.log_probs == -np.inf, ~legal)
    best = special.softmax(np.where(legal, 2 * solution.payoffs, -np.inf), 1)
    assert_allclose(solution.probs, best, atol=1e-12)


def test_a_bayesian_game_is_its_tree():
    tables, prior = rng.random((2, 2, 3, 3, 2)), rng.dirichlet(np.ones(6)).reshape(2, 3)

    def after(s, t):
        replies = [q.Move(2, dict(enumerate(tables[:, s, t, a].T)), t) for a in range(3)]
        return q.Move(1, dict(enumerate(replies)), s)

    tree = q.TreeGame(q.Chance({st: (prior[st], after(*st)) for st in np.ndindex(2, 3)}))
    ours, theirs = (
        q.solve(game, q.Logit(9.0)) for game in (q.BayesianGame(*tables, prior=prior), tree)
    )
    for player in range(2):
        assert_allclose(ours.probs[player], theirs.probs[player], atol=1e-12)
        assert_allclose(ours.payoffs[player], theirs.payoffs[player], atol=1e-12)


def test_numbers_in_data_are_values_and_never_positions():
    game = q.Auction([1, 2, 3], [1, 2, 3])
    data = q.Observations.from_choices(game, [1, 1, 2], signal=[1, 2, 2])
    assert data.counts.tolist() == [[1, 0, 0], [1, 1, 0], [0, 0, 0]]
    frame = pd.DataFrame([[0, 0], [1, 1], [0, 1]], index=[3, 2, 1], columns=[2, 1])
    assert_allclose(q.Observations(game, frame).counts, data.counts)
    with pytest.raises(ValueError, match="give signal="):
        q.Observations.from_choices(game, [1])


def test_the_library_has_the_published_tables(shared):
    for ours in q.read_experiment("arad_rubinstein_2012"):
        theirs = q.read_game(shared / "data/arad_rubinstein_2012", ours.name)
        assert_allclose(ours.game.payoffs, theirs.payoffs[0])
    for ours in q.read_experiment("mckelvey_palfrey_1992"):
        theirs = q.read_game(shared / f"data/mckelvey_palfrey_1992/{ours.name}.efg")
        assert_allclose(ours.game.payoffs, theirs.payoffs)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "lam", "loglik", "error"),
    [
        ("mckelvey_palfrey_1992", 0.653633, -999.188944, 0.0297),
        ("arad_rubinstein_2012", 0.316096, -454.439980, 0.0281),
        ("goeree_holt_2001", 0.036493, -719.778950, 0.00215),
    ],
)
def test_bundled_experiments_against_gambit(name, lam, loglik, error):
    fit = q.fit(q.Logit(), q.read_experiment(name))
    assert_allclose([fit.model.lam, fit.loglik], [lam, loglik], atol=1e-6)
    assert_allclose(fit.std_errors.lam, error, 2e-3)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: q.GroupGame(min, [1, 2, 4], 3, "sum"), "evenly spaced"),
        (lambda: q.GroupGame(min, [2, 1], 3, "min"), "must increase"),
        (lambda: q.GroupGame(min, [1, 2], 3, "median"), "odd number"),
        (lambda: q.GroupGame(min, range(3000), 50_000, "sum"), "limit"),
        (lambda: q.Auction([1, 2], [1, 2], 1), "num_bidders"),
        (lambda: q.Auction([1, 2], [1, 2], 2, "dutch"), "rule must be"),
        (lambda: q.Auction([0, 2], [1, 2], overbid=False), "no bid to make"),
        (lambda: q.Auction(range(200), range(200)), "limit"),
        (lambda: q.BayesianGame(np.ones((2, 2)), np.ones((2, 2))), "an axis for each"),
        (lambda: q.InequityAversion(1, 1)(q.Auction([1], [1])), "every player's table"),
        (
            lambda: q.Observations(q.Auction([1, 2], [1, 2], overbid=False), np.ones((2, 2))),
            "does not allow",
        ),
    ],
)
def test_what_makes_no_sense_is_refused(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
