"""Whole branches, other equilibria and the dynamic."""

import jax
import numpy as np
import pytest
from known_games import (
    COORDINATION,
    FOLDED,
    NO_CONFLICT,
    OCHS,
    STAG_HUNT,
    TEAM_AGAINST_ONE,
    TEAM_BIFURCATION,
)
from numpy.testing import assert_allclose
from scipy import special

import quantal as q


@pytest.mark.parametrize("scale", [1, 1e6])
def test_folds_are_located(scale):
    branch = q.trace(FOLDED.scaled(scale))
    assert_allclose([fold.lam * scale for fold in branch.folds()], [1.349422, 1.324187], atol=1e-6)
    assert branch.bifurcations() == []


def test_bifurcations_are_located():
    assert_allclose(
        [each.lam for each in q.trace(TEAM_AGAINST_ONE).bifurcations()],
        [TEAM_BIFURCATION],
        atol=1e-8,
    )
    assert_allclose([each.lam for each in q.trace(COORDINATION).bifurcations()], [2], atol=1e-9)


def test_every_point_is_an_equilibrium_and_the_end_is_nash():
    branch = q.trace(OCHS)
    (row, col), (a, b) = branch.probs, map(np.asarray, OCHS.payoffs)
    near = branch.lam < 100
    assert_allclose(
        row[near], special.softmax(branch.lam[:, None] * (col @ a.T), 1)[near], atol=1e-10
    )
    assert_allclose(
        col[near], special.softmax(branch.lam[:, None] * (row @ b), 1)[near], atol=1e-10
    )
    assert_allclose([x[0] for x in branch.limit], [0.5, 0.2785 / 1.3926], atol=1e-5)
    assert list(branch.to_frame()) == ["lam", "folds", "bifurcations", "1:1", "1:2", "2:1", "2:2"]


def test_one_trace_serves_a_list_of_lams():
    lams = np.array([0, 0.5, 1.33, 1.349421, 1.349423, 40, 1e7])
    solutions = q.trace(FOLDED).at(lams)
    for index, lam in enumerate(lams):
        expected = q.solve(FOLDED, q.Logit(lam))
        assert_allclose(solutions.probs[0][index], expected.probs[0], atol=1e-10)
        assert_allclose(solutions.payoffs[1][index], expected.payoffs[1], atol=1e-9)
        assert solutions.folds[index] == expected.folds


def test_branches_batch_and_keep_the_proportions_among_types():
    games = q.SymmetricGame(np.random.default_rng(0).random((20, 3, 3)))
    branches = jax.jit(jax.vmap(lambda game: q.trace(game, q.Logit(q.Types([1, 3])), 20.0).limit))(
        games
    )
    assert_allclose(
        branches,
        jax.vmap(lambda game: q.solve(game, q.Logit(q.Types([10, 30]))).probs)(games),
        atol=1e-10,
    )


def test_the_stag_hunts_separate_branch_turns_up():
    found = q.equilibria(STAG_HUNT, q.Logit(10.0))
    assert found[0].principal
    found.sort(key=lambda each: each.probs[0])
    assert_allclose(
        [each.probs[0] for each in found], [2.0611537e-9, 0.6939559872, 0.9999545402], rtol=1e-7
    )
    assert [each.stable for each in found] == [True, False, True]
    for each in found[1:]:
        assert_allclose(
            [fold.lam for fold in q.trace_through(STAG_HUNT, q.Logit(10.0), each.probs).folds()],
            [3.112974],
            atol=1e-6,
        )
    assert q.trace_through(STAG_HUNT, q.Logit(10.0), found[0].probs).lam[0] == 0


def test_side_branches_need_no_random_starts():
    sides = q.side_branches(q.trace(COORDINATION))
    assert_allclose(sorted(float(side.limit[0]) for side in sides), [0, 1], atol=1e-9)
    found = q.equilibria(COORDINATION, q.Logit(3.0), starts=0)
    assert [each.stable for each in found] == [False, True, True]
    assert_allclose(found[0].growth_rate, 3 / 2 - 1)
    assert len(q.equilibria(FOLDED, q.Logit(1.34), starts=0)) == 3


def test_the_dynamic_has_a_closed_form_when_payoff_gaps_are_constant():
    response, times = q.Logit(q.Types([1, 3, 8])), np.array([0, 0.5, 4])
    expected = 0.8944324518 + (0.2 - 0.8944324518) * np.exp(-times)
    assert_allclose(q.dynamics(NO_CONFLICT, response, [0.2, 0.8], times)[:, 0], expected, atol=1e-8)
