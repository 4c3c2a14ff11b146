"""`solve` finds the principal branch's equilibrium, and fails lane by lane."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import slow_tracer
from known_games import (
    COORDINATION,
    FOLDED,
    NO_CONFLICT,
    OCHS,
    STAG_HUNT,
    STAHL_WILSON_1,
    TEAM_AGAINST_ONE,
    TEAM_BIFURCATION,
    Trembles,
    volunteers_dilemma,
)
from numpy.testing import assert_allclose
from scipy import optimize, special

import quantal as q

solve_all = jax.jit(jax.vmap(q.solve))
EPS = np.finfo(float).eps


def as_game(tables):
    return q.SymmetricGame(*tables) if len(tables) == 1 else q.NormalFormGame(*tables)


def side_by_side(probs):
    return np.concatenate(jax.tree.leaves(probs), -1)


@pytest.mark.parametrize(
    ("game", "lam", "expected"),
    [
        (NO_CONFLICT, np.log(9), [0.9, 0.1]),
        (NO_CONFLICT, q.Types([1, 3, 8]), [0.8944324518, 0.1055675482]),
        (STAHL_WILSON_1, 0.1, [0.1928160283, 0.7889865150, 0.0181974567]),
        (STAHL_WILSON_1, q.Types([0.02, 0.3]), [0.2037873674, 0.6901022113, 0.1061104213]),
    ],
)
def test_symmetric_reference_values(game, lam, expected):
    assert_allclose(q.solve(game, q.Logit(lam)).probs, expected, atol=1e-10, rtol=0)


@pytest.mark.parametrize(
    ("game", "lam", "expected", "folds"),
    [
        # From mpmath at 30 digits.
        (OCHS, 1, [0.58678403666379, 0.45180703138950], 0),
        (OCHS, 2, [0.61752194592590, 0.37198166421825], 0),
        (OCHS, 3, [0.61689685009914, 0.31401636181171], 0),
        (FOLDED, 1.34, [0.7468190216, 0.6634094181], 0),
        (FOLDED, 1.36, [0.4181408786, 0.8295804581], 2),
    ],
)
@pytest.mark.parametrize("scale", [1, 1e6, 1e-8, 1e8])
def test_bimatrix_reference_values_in_any_units(game, lam, expected, folds, scale):
    solution = q.solve(game.scaled(scale), q.Logit(lam / scale))
    assert_allclose([x[0] for x in solution.probs], expected, atol=1e-10, rtol=0)
    assert (solution.ok, solution.folds, solution.bifurcations) == (True, folds, 0)


def test_the_first_crossing_is_found_right_up_to_a_fold():
    assert q.solve(FOLDED, q.Logit(1.349421)).folds == 0
    assert q.solve(FOLDED, q.Logit(1.349423)).folds == 2


@pytest.mark.parametrize(("shape", "num_types"), [((4,), 3), ((3, 3), 1), ((2, 6), 1)])
def test_random_games_agree_with_a_small_step_tracer(shape, num_types):
    tables, lams = slow_tracer.random_games(7, 1000, shape, num_types)
    solutions = solve_all(as_game(tables), q.Logit(q.Types(lams)))
    assert_allclose(side_by_side(solutions.probs), slow_tracer.trace(tables, lams)[0], atol=1e-8)
    assert solutions.residual.max() <= 1e-10


def test_a_game_in_which_long_steps_stall():
    tables, lams = slow_tracer.random_games(1024, 4000, (10, 10), 1)
    tables, lams = [table[1402:1403] for table in tables], lams[1402:1403]
    solutions = solve_all(as_game(tables), q.Logit(q.Types(lams)))
    assert_allclose(side_by_side(solutions.probs), slow_tracer.trace(tables, lams)[0], atol=1e-8)


def test_hard_games(shared):
    for case in json.loads((shared / "reference/hard_games.json").read_text()):
        solution = q.solve(as_game(case["payoffs"]), q.Logit(q.Types(case["lams"])))
        assert_allclose(side_by_side(solution.probs), np.concatenate(case["probs"]), atol=1e-8)
        assert (solution.folds > 0) == (case["why"] == "folded")


@pytest.mark.parametrize("integers", [False, True])
def test_residual_stays_at_rounding_up_to_the_largest_lam(integers):
    rng = np.random.default_rng(1)
    tables = (
        rng.integers(0, 3, (2, 10_000, 3, 3)) / 2 if integers else rng.random((2, 10_000, 3, 3))
    )
    lams = np.where(rng.random(10_000) < 0.5, 1e6, 1e6 ** rng.random(10_000))
    solutions = solve_all(q.NormalFormGame(*tables), q.Logit(lams))
    assert solutions.ok.all()
    row, col = map(np.asarray, solutions.probs)
    again = special.softmax(lams[:, None] * np.einsum("nij,nj->ni", tables[0], col), 1)
    bound = np.maximum(1e-10, 10 * EPS * lams * tables.max((0, 2, 3)))
    assert np.all(abs(again - row).max(1) <= bound)
    assert np.all(solutions.residual <= bound)
    assert np.isfinite(side_by_side(solutions.log_probs)).all()


def test_relabelling_shifting_and_splitting_types_change_nothing():
    (tables,), lams = slow_tracer.random_games(3, 1000, (4,), 3)
    lams[:, 2] = lams[:, 1]
    order = [2, 0, 3, 1]
    plain = solve_all(q.SymmetricGame(tables), q.Logit(q.Types(lams))).probs
    moved = q.SymmetricGame(tables[:, order][:, :, order] + 100)
    split = q.Types(lams[:, [0, 0, 1]], [0.25, 0.75, 2])
    assert_allclose(solve_all(moved, q.Logit(split)).probs, plain[:, order], atol=1e-10)


def test_log_probs_are_accurate_where_probs_underflow_or_round_to_one():
    assert_allclose(q.solve(NO_CONFLICT, q.Logit(1e6)).log_probs, [0, -1e6], rtol=1e-13)
    assert_allclose(q.solve(NO_CONFLICT, q.Logit(50.0)).log_probs, [-np.exp(-50), -50], rtol=1e-13)
    assert_allclose(q.solve(STAG_HUNT, q.Logit(10.0)).probs[0], 2.0611537e-9, rtol=1e-7)


@pytest.mark.parametrize(
    ("lam", "passed"), [(1.0, 0), (TEAM_BIFURCATION, None), (1.5, 1), (1e5, 1)]
)
def test_a_bifurcation_is_crossed_straight_on(lam, passed):
    solution = q.solve(TEAM_AGAINST_ONE, q.Logit(lam))
    assert_allclose(
        [x[0] for x in solution.probs], [0.5, 0.5, special.expit(-1.5 * lam)], atol=1e-8
    )
    assert passed is None or solution.bifurcations == passed


@pytest.mark.parametrize(("lam", "passed"), [(0.0, 0), (1.9, 0), (2.0, None), (2.1, 1), (1e6, 1)])
def test_coordination_stays_uniform(lam, passed):
    solution = q.solve(COORDINATION, q.Logit(lam))
    assert_allclose(solution.probs, 0.5, atol=1e-12)
    assert passed is None or solution.bifurcations == passed


def test_trivial_games():
    assert q.solve(q.SymmetricGame([[5]]), q.Logit(3.0)).probs == 1
    assert_allclose(q.solve(q.SymmetricGame(np.ones((2, 2))), q.Logit(3.0)).probs, 0.5)
    one_sided = q.solve(q.NormalFormGame([[1, 2]], [[0, 1]]), q.Logit(3.0))
    assert_allclose(side_by_side(one_sided.probs), [1, *special.softmax([0, 3])])
    assert_allclose(
        q.solve(q.DiscreteChoice([1, 0, 3]), q.Logit(2)).probs, special.softmax([2, 0, 6])
    )


def test_each_population_may_have_its_own_response():
    solution = q.solve(OCHS, (q.Logit(0.0), q.Probit(q.Types([1, 4]))))
    assert_allclose(solution.probs[0], 0.5)
    assert_allclose(solution.probs[1], q.Probit(q.Types([1, 4]))(solution.payoffs[1]))


@pytest.mark.parametrize("players", [12, 100])
def test_many_symmetric_players(players):
    def payoffs(others):
        return [0.8, jnp.where(others[0] > 0, 1.0, 0.2)]

    def excess(p):
        return special.expit(11 * (0.8 * (1 - p) ** (players - 1) - 0.2)) - p

    expected = optimize.brentq(excess, 0, 1, xtol=1e-14)
    for game in (q.NPlayerGame(payoffs, players, 2), volunteers_dilemma(players)):
        assert_allclose(q.solve(game, q.Logit(11.0)).probs[0], expected, rtol=1e-10)


def test_a_symmetric_table_gives_the_same_answer_as_one_population():
    table = np.random.default_rng(0).random((2, 2, 2))
    table += table.swapaxes(1, 2)
    game = q.NormalFormGame(table, table.transpose(1, 0, 2), table.transpose(1, 2, 0))
    expected = q.solve(game, q.Logit(2.0)).probs[2]
    assert_allclose(q.solve(q.as_symmetric(game), q.Logit(2.0)).probs, expected, rtol=1e-12)
    with pytest.raises(ValueError, match="not symmetric"):
        q.as_symmetric(TEAM_AGAINST_ONE)


def test_a_large_game_meets_its_equations():
    a, b = np.random.default_rng(0).random((2, 40, 25))
    row, col = q.solve(q.NormalFormGame(a, b), q.Logit(100.0)).probs
    assert_allclose(row, special.softmax(100 * a @ col), atol=1e-12)
    assert_allclose(col, special.softmax(100 * row @ b), atol=1e-12)


def test_nested_maps_match_one_call_at_a_time():
    tables, lams = np.random.default_rng(2).random((30, 3, 3)), np.geomspace(1, 100, 20)
    over_lams = jax.vmap(
        lambda table, lam: q.solve(q.SymmetricGame(table), q.Logit(lam)), (None, 0)
    )
    grid = jax.jit(jax.vmap(over_lams, (0, None)))(tables, lams).probs
    for i, j in [(0, 0), (7, 19), (29, 11)]:
        assert_allclose(
            grid[i, j], q.solve(q.SymmetricGame(tables[i]), q.Logit(lams[j])).probs, atol=1e-12
        )


def test_a_bad_lane_fails_alone():
    tables, lams = np.tile(STAHL_WILSON_1.payoffs, (20, 1, 1)), np.full((20, 2), 0.1)
    weights = np.ones((20, 2))
    tables[1, 0, 0], tables[2, 1, 1], lams[3, 0], lams[4, 1] = np.nan, np.inf, -1, np.nan
    weights[5], weights[6] = 0, -1
    solutions = jax.jit(
        jax.vmap(lambda a, lam, w: q.solve(q.SymmetricGame(a), q.Logit(q.Types(lam, w))))
    )(tables, lams, weights)
    assert np.flatnonzero(solutions.status == "bad_input").tolist() == [1, 2, 3, 4, 5, 6]
    assert np.isnan(solutions.probs[1:7]).all()
    assert_allclose(solutions.probs[solutions.ok][:, 0], 0.1928160283, atol=1e-10)
    assert "check the inputs" in str(solutions.status[1])


def test_float32_input_is_solved_in_float32():
    tables, lams = slow_tracer.random_games(5, 500, (3, 3), 1, max_lam=100)
    game = q.NormalFormGame(*(table.astype(np.float32) for table in tables))
    solutions = solve_all(game, q.Logit(lams[:, 0].astype(np.float32)))
    assert solutions.probs[0].dtype == np.float32
    assert_allclose(side_by_side(solutions.probs), slow_tracer.trace(tables, lams)[0], atol=1e-4)


def test_new_values_and_labels_never_recompile(compilations):
    # A Python number is weakly typed, so it has a program of its own.
    for lam in (1.0, np.float64(1)):
        q.solve(NO_CONFLICT, q.Logit(lam))
    lams = 2, 3.0, np.float64(4), jnp.asarray(5.0)
    compilations.clear()
    for lam in lams:
        solution = q.solve(q.SymmetricGame([[1, 2], [0, 7]], strategies="ab"), q.Logit(lam))
    assert not compilations
    assert solution.labels.strategies == (("a", "b"),)


def test_the_solver_lowers_for_cuda():
    shapes = jax.eval_shape(
        lambda: (q.SymmetricGame(jnp.ones((9000, 3, 3))), q.Logit(jnp.ones(9000)))
    )
    assert (
        "stablehlo.while" in solve_all.trace(*shapes).lower(lowering_platforms=("cuda",)).as_text()
    )


def test_a_users_response_drops_in():
    same = q.Logit(q.Types([0.3, 0], [0.9, 0.1]))
    assert_allclose(
        q.solve(STAHL_WILSON_1, Trembles(0.3, 0.1)).probs,
        q.solve(STAHL_WILSON_1, same).probs,
        atol=1e-12,
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: q.SymmetricGame([[1, np.nan], [0, 1]]), "payoffs must be finite"),
        (lambda: q.SymmetricGame([[1, 2, 3], [4, 5, 6]]), "square"),
        (lambda: q.SymmetricGame([[1, 2], [3]]), "rectangular"),
        (lambda: q.NormalFormGame(np.ones((2, 2)), np.ones((2, 3))), "player 2"),
        (lambda: q.solve(OCHS, (q.Logit(1),) * 3), "3 responses for 2"),
        (lambda: q.solve(q.SymmetricGame(np.ones((5, 2, 2))), q.Logit(1)), "vmap"),
        (lambda: q.solve(NO_CONFLICT, q.Logit()), "lam has no value"),
        (lambda: q.solve(NO_CONFLICT, q.Logit(q.Gamma())), "lam has no value"),
        (lambda: q.solve(NO_CONFLICT, lambda u: u**2 / (u**2).sum()), "differences alone"),
        (lambda: q.solve(NO_CONFLICT, Trembles(1.0, 1.5)), "tremble"),
        (lambda: q.solve(q.PopulationGame(lambda x, _: x[:1], 2), q.Logit(1)), "payoff_fn"),
        (lambda: q.solve(q.DiscreteChoice(np.zeros(5000)), q.Logit(1)), "limit"),
        (lambda: q.NPlayerGame(lambda n: n, 1000, 9), "PopulationGame"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
