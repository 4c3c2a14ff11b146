"""Implicit derivatives against the paper's formula, closed forms and differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from known_games import COORDINATION, FOLDED, NO_CONFLICT, STAHL_WILSON_1
from numpy.testing import assert_allclose
from scipy import linalg, special

import quantal as q


def test_derivative_matches_the_papers_matrix_formula():
    rng = np.random.default_rng(0)
    tables, lams = rng.random((300, 4, 4)), 50 ** rng.random(300)

    def with_slope(table, lam):
        return jax.jvp(
            lambda lam: q.solve(q.SymmetricGame(table), q.Logit(lam)).probs, (lam,), (1.0,)
        )

    probs, slopes = jax.jit(jax.vmap(with_slope))(tables, lams)
    for a, lam, x, slope in zip(tables, lams, np.asarray(probs), slopes, strict=True):
        matrix = np.eye(4) - lam * np.diag(x) @ a + lam * np.outer(x, x) @ a
        assert_allclose(
            slope, np.linalg.solve(matrix, x * (a @ x - x @ a @ x)), atol=1e-9, rtol=1e-9
        )


def test_gradient_and_hessian_in_payoffs_lams_and_weights_match_differences():
    def value(theta):
        game = q.NormalFormGame(FOLDED.payoffs[0] + theta[0] * np.eye(2), FOLDED.payoffs[1])
        solution = q.solve(game, q.Logit(q.Types(theta[1:3], theta[3:])))
        return solution.log_probs[0][0] + solution.payoffs[1][1] * solution.probs[1][0]

    theta, steps = np.array([0.1, 0.5, 1.2, 0.3, 0.7]), 1e-5 * np.eye(5)
    both = jax.jit(jax.value_and_grad(value))
    ahead, behind = ([both(theta + sign * step) for step in steps] for sign in (1, -1))
    for part, exact in enumerate([both(theta)[1], jax.jit(jax.hessian(value))(theta)]):
        differences = [(a[part] - b[part]) / 2e-5 for a, b in zip(ahead, behind, strict=True)]
        assert_allclose(exact, differences, rtol=1e-6, atol=1e-8)


def test_gradients_at_zero_lam_zero_weight_and_underflow():
    def first(values, weights):
        return q.solve(NO_CONFLICT, q.Logit(q.Types(values, weights))).log_probs[1]

    gradient = jax.jit(jax.grad(first, (0, 1)))
    by_value, by_weight = gradient(np.array([0.0, 3.0]), np.array([1.0, 0.0]))
    assert_allclose(by_value, [-0.5, 0], atol=1e-14)
    assert_allclose(by_weight, [0, 2 * special.expit(-3) - 1], atol=1e-14)
    assert_allclose(gradient(np.array([2e3, 3e3]), np.array([0.5, 0.5]))[0], [-1, 0], atol=1e-12)
    assert jax.grad(lambda lam: q.solve(COORDINATION, q.Logit(lam)).probs[0])(2.0) == 0


def test_values_captured_by_a_payoff_function_are_differentiated():
    def first(gap):
        game = q.PopulationGame(lambda x, _: jnp.array([gap, 0.0]) + 0 * x, 2)
        return q.solve(game, q.Logit(2.0)).probs[0]

    gaps = np.array([0.3, 1.0])
    assert_allclose(
        jax.vmap(jax.grad(first))(gaps), 2 * special.expit(2 * gaps) * special.expit(-2 * gaps)
    )


def test_a_failed_lane_has_nan_gradients_until_it_is_masked():
    tables = np.tile(STAHL_WILSON_1.payoffs, (3, 1, 1))
    tables[1, 0, 0] = np.nan

    def total(lam, tables, masked):
        solutions = jax.vmap(lambda a: q.solve(q.SymmetricGame(a), q.Logit(lam)))(tables)
        return jnp.where(
            solutions.ok | ~masked, solutions.probs[:, 0] - solutions.probs[:, 1], 0
        ).sum()

    gradient = jax.jit(jax.grad(total, (0, 1)))
    clean = gradient(0.1, np.tile(STAHL_WILSON_1.payoffs, (3, 1, 1)), True)
    masked, unmasked = gradient(0.1, tables, True), gradient(0.1, tables, False)
    assert_allclose(masked[0], clean[0] * 2 / 3, rtol=1e-12)
    assert np.all(masked[1][1] == 0)
    assert np.isnan(unmasked[0])
    assert np.isnan(unmasked[1][1]).all()
    assert_allclose(unmasked[1][0], clean[1][0], rtol=1e-12)
    assert np.isnan(jax.jit(jax.jacfwd(total))(0.1, tables, False))


def test_fit_is_differentiable_in_counts_and_payoffs():
    def estimate(counts, gap):
        fit = q.fit(q.Logit(), q.Observations(q.DiscreteChoice(jnp.array([gap, 0.0])), counts))
        return jnp.stack([fit.model.lam, fit.std_errors.lam, fit.loglik])

    def closed_form(counts, gap):
        loglik = counts @ jnp.log(counts / counts.sum())
        return jnp.stack(
            [jnp.log(counts[0] / counts[1]) / gap, jnp.sqrt((1 / counts).sum()) / gap, loglik]
        )

    at = (np.array([90.0, 10.0]), 2.0)
    ours, exact = (jax.jit(jax.jacrev(fn, (0, 1)))(*at) for fn in (estimate, closed_form))
    for got, expected in zip(ours, exact, strict=True):
        assert_allclose(got, expected, rtol=1e-8, atol=1e-9)


@pytest.mark.slow
def test_fit_has_second_derivatives():
    def estimate(count):
        return q.fit(q.Logit(), q.Observations(NO_CONFLICT, jnp.array([count, 10.0]))).model.lam

    assert_allclose(jax.jit(jax.hessian(estimate))(90.0), -1 / 90**2, rtol=1e-7)


def test_derivative_in_a_larger_bimatrix_game_matches_a_dense_solve():
    a, b = np.random.default_rng(1).random((2, 8, 11))
    game, lam = q.NormalFormGame(a, b), 30.0
    probs, slopes = jax.jvp(lambda lam: q.solve(game, q.Logit(lam)).probs, (lam,), (1.0,))
    spread = linalg.block_diag(*(np.diag(x) - np.outer(x, x) for x in probs))
    effect = spread @ np.block([[np.zeros((8, 8)), a], [b.T, np.zeros((11, 11))]])
    expected = np.linalg.solve(np.eye(19) - lam * effect, effect @ np.concatenate(probs))
    assert_allclose(np.concatenate(slopes), expected, atol=1e-12, rtol=1e-9)


def test_a_payoff_functions_parameters_may_be_traced():
    def share(stakes):
        game = q.PopulationGame(lambda x, p: p * (jnp.array([[3, 0], [2, 2]]) @ x), 2, stakes)
        return q.solve(game, q.Logit(1.0)).probs[0]

    assert_allclose(jax.value_and_grad(share)(1.0), [0.195846, -0.421681], atol=1e-6)
