"""Densities of types over an equilibrium that jumps at a fold."""

import brute_force
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import quantal as q

TABLE = np.array([[7.0, 7, 0], [2, 8, 8], [1, 6, 8]])
GAME = q.SymmetricGame(TABLE)
MU = -0.508
SIGMA = 0.7


@pytest.fixture(scope="module")
def integrate_branch():
    """Integrate `solve`'s rule over a distribution, along an independent small-step tracer."""
    lams, log_odds = brute_force.symmetric_branch(TABLE, 200, 0.001)
    first_reach = np.maximum.accumulate(lams)
    probabilities = special.softmax(log_odds, 1)

    def integrate(distribution, scale=1.0):
        masses = np.diff(distribution.cdf(np.r_[first_reach / scale, np.inf]))
        means = np.r_[(probabilities[1:] + probabilities[:-1]) / 2, probabilities[-1:]]
        return masses @ means

    return integrate


def build_lognormal(mu):
    return stats.lognorm(SIGMA, scale=np.exp(mu))


@pytest.mark.slow
def test_probabilities_and_derivatives_include_the_jump(integrate_branch):
    def compute_probabilities(mu, scale):
        model = q.Subjective(q.Logit(q.LogNormal(mu, SIGMA)))
        probabilities = q.solve(GAME.scaled(scale), model).probs
        return probabilities, probabilities

    differentiate = jax.jacfwd(compute_probabilities, (0, 1), has_aux=True)
    (by_mu, by_scale), probabilities = differentiate(MU, 1.0)
    assert_allclose(probabilities, integrate_branch(build_lognormal(MU)), atol=1e-6)
    above, below = (integrate_branch(build_lognormal(MU + step)) for step in (1e-4, -1e-4))
    assert_allclose(by_mu, (above - below) / 2e-4, atol=1e-5)
    assert_allclose(by_mu[0], 0.407, atol=2e-3)
    # Scaling the payoffs moves the jump, and is the same as scaling every λ.
    assert_allclose(by_scale, by_mu, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(q.Gamma(2.0, 0.4), stats.gamma(2, 0, 0.4)), (q.Uniform(0.1, 1.0), stats.uniform(0.1, 0.9))],
    ids=["gamma", "uniform"],
)
def test_every_density_is_split_at_the_jump(ours, theirs, integrate_branch):
    expected = integrate_branch(theirs)
    model = q.Subjective(q.Logit(ours))
    assert_allclose(q.solve(GAME, model).probs, expected, atol=1e-6)
    # Two games, and subjects who keep their types, share one set of nodes.
    data = [
        q.Observations.from_choices(GAME, ["1"], subject=[1]),
        q.Observations.from_choices(GAME.scaled(1.01), ["2"], subject=[2]),
    ]
    expected = np.log([expected[0], integrate_branch(theirs, 1.01)[1]])
    assert_allclose(q.loglik(model, data, by="subject"), expected, atol=1e-5)


@pytest.mark.slow
def test_the_standard_error_includes_the_jump(integrate_branch):
    data = q.Observations(GAME, 500 * integrate_branch(build_lognormal(MU)))
    model = q.Subjective(q.Logit(q.LogNormal(-0.4, SIGMA)))
    fit = q.fit(model, data, fixed="lam.sigma", starts=2)
    assert fit.status == "ok"
    assert_allclose(fit.estimates[0], MU, atol=1e-4)
    assert_allclose(fit.errors[0], 0.053, atol=1e-3)


class OwnEquilibrium(q.Behaviour):
    response: q.Logit

    def believed_payoffs(self, at, kind):
        return (q.solve(at.game, self.responses(at.game, kind)).payoffs,)


@pytest.mark.slow
def test_a_jump_that_is_not_located_gives_no_derivative(integrate_branch):
    def compute_first_probability(mu, game):
        return q.solve(game, OwnEquilibrium(q.Logit(q.LogNormal(mu, SIGMA)))).probs[0]

    differentiate = jax.grad(compute_first_probability)
    assert jnp.isnan(differentiate(MU, GAME))
    assert jnp.isfinite(differentiate(MU, q.SymmetricGame(-TABLE)))
    data = q.Observations(GAME, 500 * integrate_branch(build_lognormal(MU)))
    fit = q.fit(OwnEquilibrium(q.Logit(q.LogNormal(MU, SIGMA))), data, fixed="lam.sigma", starts=2)
    assert np.isnan(fit.errors).all()
    assert "jumps at a fold" in str(fit)
