"""Games whose ties make the Jacobian singular, or singular to within rounding."""

import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import quantal as q

solve_all = jax.jit(jax.vmap(q.solve, (0, None)))


def table(rows):
    return np.array([[int(digit) for digit in row] for row in rows.split()], float)


@pytest.mark.parametrize(
    "rows",
    [
        "11001 00011 01110 11010 11001",
        "11100 11111 11100 01011 11001",
        "11000 11010 11001 00110 00101",
        "11100 10110 10001 01110 10101",
        "21010 02101 00022 01120 01102",
        "20120 01121 10220 12011 22001",
    ],
)
def test_the_order_of_strategies_does_not_pick_the_branch(rows):
    """Each has a bifurcation of high order, or one whose curves cross at a shallow angle."""
    payoffs, orders = table(rows), np.array([*itertools.permutations(range(5))])
    games = q.SymmetricGame(payoffs[orders[:, :, None], orders[:, None]])
    solutions = solve_all(games, q.Logit(97 / payoffs.max()))
    assert solutions.ok.all()
    assert solutions.bifurcations.min() > 0
    assert_allclose(solutions.probs, np.asarray(solutions.probs[0])[orders], atol=1e-9)


def test_straight_on_keeps_four_strategies_equally_likely():
    payoffs, lam = table("11100 11111 11100 01011 11001"), 97.0
    probs = solve_all(q.SymmetricGame(np.stack([payoffs] * 120)), q.Logit(lam)).probs[0]
    # Strategy 2 always earns 1, and each of the others misses out against two of its peers.
    share = probs[0]
    assert_allclose(probs[2:], share, rtol=1e-9)
    assert_allclose(np.log(probs[1] / share), 2 * lam * share, rtol=1e-9)


def test_chains_of_ties_are_followed_to_the_largest_lam():
    pairs = [
        ("20302 33301 30201 32232 13211", "33130 01100 13011 02112 10121"),
        ("00111 10101 11001 10010 00001", "11001 01100 01010 10111 00011"),
        ("10010 01000 00110 10110 10001", "10001 11110 01001 10010 01011"),
        ("10101 11001 11010 01010 01111", "10000 10110 01111 00111 11001"),
    ]
    tables = np.array([[table(rows) for rows in pair] for pair in pairs])
    tables = np.concatenate([tables, tables[:, :, ::-1], tables[..., ::-1]]).swapaxes(0, 1)
    lam = 1e6 / tables.max((0, 2, 3))
    solutions = jax.jit(jax.vmap(q.solve))(q.NormalFormGame(*tables), q.Logit(lam))
    assert solutions.ok.all()
    row, column = map(np.asarray, solutions.probs)
    again = special.softmax(lam[:, None] * np.einsum("nij,nj->ni", tables[0], column), 1)
    assert abs(again - row).max() <= 10 * np.finfo(float).eps * 1e6


def test_a_bifurcation_of_two_eigenvalues_is_located():
    found = q.trace(q.SymmetricGame(np.eye(3))).bifurcations()
    assert_allclose([each.lam for each in found], [3], atol=1e-9)


def test_a_nearly_singular_jacobian_far_along_the_branch():
    games = ["1320 2012 2131 0313 0320 1212", "3020 1311 1312 1113 1101 2220"]
    tables = np.array([table(rows).reshape(3, 2, 2, 2) for rows in games]).swapaxes(0, 1)
    solutions = solve_all(q.NormalFormGame(*tables), q.Logit(1e6 / 3))
    assert solutions.ok.all()
    x, y, z = map(np.asarray, solutions.probs)
    again = special.softmax(1e6 / 3 * np.einsum("nijk,nj,nk->ni", tables[0], y, z), 1)
    assert abs(again - x).max() <= 10 * np.finfo(float).eps * 1e6


def test_rounding_does_not_steer_round_a_shallow_crossing():
    tables, lams = (
        table("0010 1001 0111 1001 0101 1011").reshape(3, 2, 2, 2),
        np.arange(90, 110, 0.05),
    )
    solutions = jax.jit(jax.vmap(q.solve, (None, 0)))(q.NormalFormGame(*tables), q.Logit(lams))
    assert np.all(solutions.bifurcations == 1)
    assert_allclose(solutions.probs[0], solutions.probs[1], atol=1e-10)
