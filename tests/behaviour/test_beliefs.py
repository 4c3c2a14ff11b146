"""Theories in which people are wrong about others, against plain NumPy and reference values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from known_games import STAHL_WILSON_1
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

import quantal as q

TABLE = np.asarray(STAHL_WILSON_1.payoffs)
GAMES = [q.SymmetricGame(table) for table in np.random.default_rng(3).random((4, 2, 2))]


def settled(lam, table, fixed=0.0, share=1.0):
    """Small steps in λ, for a `share` that responds to itself and to `fixed` play."""
    x = np.full(len(table), 1 / len(table))
    for step in np.linspace(0, lam, 40):
        x = optimize.root(
            lambda x, step=step: x - special.softmax(step * table @ (fixed + share * x)),
            x,
            tol=1e-13,
        ).x
    return x


def truncated_by_hand(lams, weights, table):
    below, known = 0.0, 0.0
    for lam in sorted(set(lams)):
        weight = sum(w for each, w in zip(lams, weights, strict=True) if each == lam)
        known += weight
        below = below + weight * settled(lam, table, below / known, weight / known)
    return below


@pytest.mark.parametrize(
    ("theory", "expected"),
    [
        (q.Subjective, [0.19103681, 0.69319846, 0.11576473]),
        (q.Truncated, [0.21521120, 0.66901163, 0.11577717]),
    ],
)
def test_reference_values_and_derivatives(theory, expected):
    @jax.jit
    def probs(lams):
        return q.solve(STAHL_WILSON_1, theory(q.Logit(q.Types(lams)))).probs

    lams = np.array([0.02, 0.3])
    assert_allclose([probs(lams), probs(lams[::-1])], [expected] * 2, atol=1e-8)
    differences = [(probs(lams + step) - probs(lams - step)) / 2e-6 for step in 1e-6 * np.eye(2)]
    assert_allclose(jax.jacrev(probs)(lams).T, differences, rtol=1e-6, atol=1e-8)


def test_truncated_types_in_any_order_and_with_ties():
    weights = [0.1, 0.2, 0.3, 0.4]
    for lams in ([0.3, 0.0, 0.1, 0.05], [0.1, 0.02, 0.1, 0.3], [0.1] * 4):
        solution = q.solve(STAHL_WILSON_1, q.Truncated(q.Logit(q.Types(lams, weights))))
        assert_allclose(solution.probs, truncated_by_hand(lams, weights, TABLE), atol=1e-10)
    unweighted = q.Truncated(q.Logit(q.Types([0.01, 0.02, 0.1, 0.5], [0, 0, 1, 0])))
    assert_allclose(q.solve(STAHL_WILSON_1, unweighted).probs, settled(0.1, TABLE), atol=1e-10)


@pytest.mark.slow
def test_subjective_types_with_a_density():
    def integrand(lam):
        return stats.gamma.pdf(lam, 2, scale=0.05) * settled(lam, TABLE)

    expected = integrate.quad_vec(integrand, 0, 1.5, epsabs=1e-8)[0]
    solution = q.solve(STAHL_WILSON_1, q.Subjective(q.Logit(q.Gamma(2, 0.05))))
    assert_allclose(solution.probs, expected, atol=1e-7)
    assert q.solve(STAHL_WILSON_1, q.Subjective(q.Logit(q.LogNormal(0, 4)))).ok


def test_what_has_no_meaning_is_refused():
    with pytest.raises(TypeError, match="finitely many types"):
        q.Truncated(q.Logit(q.Gamma()))
    with pytest.raises(TypeError, match="one Logit"):
        q.Subjective((q.Logit(), q.Logit()))
    with pytest.raises(ValueError, match="has no value"):
        q.solve(STAHL_WILSON_1, q.Subjective(q.Logit(q.Types.free(2))))


def test_a_failed_lane_adds_nothing_to_a_shared_gradient():
    def total(lam, tables):
        model = q.Subjective(q.Logit(q.Types(jnp.stack([lam, 2 * lam]))))
        solutions = jax.vmap(lambda table: q.solve(q.SymmetricGame(table), model))(tables)
        return jnp.where(solutions.ok, solutions.probs[:, 0], 0).sum()

    slope = jax.jit(jax.grad(total))
    assert_allclose(
        slope(0.1, np.stack([TABLE, TABLE * np.nan])) * 2, slope(0.1, np.stack([TABLE] * 2))
    )


class Naive(q.Behaviour):
    response: q.Logit

    def believed_payoffs(self, at, kind):
        return at.game.expected_payoffs(at.game.uniform_play())


@pytest.mark.parametrize(
    "theory",
    [
        pytest.param(q.Subjective, marks=pytest.mark.slow),
        pytest.param(q.Truncated, marks=pytest.mark.slow),
        Naive,
    ],
)
def test_a_behaviour_gets_everything(theory, tmp_path):
    truth = np.array([1.0, 12.0, 0.4, 0.6, 7.6])
    data = q.simulate(theory(q.Logit(q.Types(truth[:2], truth[2:4]))), q.design(GAMES, 120, 20))
    q.save_fit(q.fit(theory(q.Logit(q.Types.free(2))), data), tmp_path / "fit.json")
    fit = q.load_fit(tmp_path / "fit.json", own=[Naive])
    assert fit.status == "ok" and type(fit.model) is theory
    assert fit.names[0] == "lam.values[0]" and len(fit.subjects()) == 120
    assert np.all(abs(fit.estimates - truth) < 3.5 * fit.errors)
    assert_allclose(fit.solutions[2].probs, q.solve(GAMES[2], fit.model).probs, rtol=1e-9)
    for intervals in (q.profile(fit, data, "lam.mean"), q.bootstrap(fit, data, 60)):
        assert_allclose(np.ptp(intervals["lam.mean"]) / 3.92, fit.errors[4], rtol=0.3)
