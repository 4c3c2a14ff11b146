"""Choice probabilities against closed forms, reference values and SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats as jstats
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

import quantal as q
from quantal import noise

NOISES = {
    "normal": (noise.Normal(), stats.norm),
    "gumbel": (noise.Gumbel(), stats.gumbel_r),
    "logistic": (noise.Logistic(), stats.logistic),
    "laplace": (noise.Laplace(), stats.laplace),
    "cauchy": (noise.Cauchy(), stats.cauchy),
    "own normal": (noise.Custom(jstats.norm.logpdf, jstats.norm.logcdf), stats.norm),
    "own gumbel": (
        noise.Custom(lambda x: -x - jnp.exp(-x), lambda x: -jnp.exp(-x)),
        stats.gumbel_r,
    ),
}
both = jax.jit(lambda response, payoffs: (response(payoffs), response.log_probs(payoffs)))


@pytest.mark.parametrize(
    ("name", "probs", "log_last"),
    [
        ("normal", [0.7287510153005, 0.2240983047804, 0.04715067991909], -104.23448716),
        ("own normal", [0.7287510153005, 0.2240983047804, 0.04715067991909], -104.23448716),
        ("logistic", [0.5837933017568, 0.2882033214145, 0.1280033768287], -17.6974557676),
        ("laplace", [0.6712652267257, 0.2462246824334, 0.08251009084089], -18.9439479837),
        ("cauchy", [0.5542247982569, 0.2891340211367, 0.1566411806064], -4.09448476184),
    ],
)
def test_reference_probabilities(name, probs, log_last):
    payoffs = jnp.array([2.0, 1.0, 0.0])
    direct, logs = both(q.RandomUtility(1.0, NOISES[name][0]), payoffs)
    assert_allclose(direct, probs, atol=1e-10)
    assert_allclose(np.exp(logs), probs, atol=1e-10)
    assert_allclose(
        both(q.RandomUtility(10.0, NOISES[name][0]), payoffs)[1][2], log_last, atol=2e-8
    )


def log_chance_by_scipy(law, utilities, index):
    leads = utilities[index] - np.delete(utilities, index)

    def log_integrand(draw):
        return law.logpdf(draw) + law.logcdf(draw + leads).sum()

    bounds = (-1, max(-leads.min(), 0) + 5)
    peak = optimize.minimize_scalar(lambda x: -log_integrand(x), bounds=bounds).x
    marks = np.r_[0, peak, -leads]
    edges = np.unique(np.r_[marks, np.add.outer(marks, [-300, -30, -4, 4, 30, 300]).ravel()])
    top = max(map(log_integrand, marks))
    pieces = zip(np.r_[-np.inf, edges], np.r_[edges, np.inf], strict=True)
    density = lambda x: np.exp(log_integrand(x) - top)  # noqa: E731
    return top + np.log(sum(integrate.quad(density, a, b, epsabs=1e-13)[0] for a, b in pieces))


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("size", [2, 3, 6])
@pytest.mark.parametrize("name", ["normal", "logistic", "laplace", "cauchy", "own normal"])
def test_random_payoffs_match_scipy_into_the_tails(name, size):
    ours, law = NOISES[name]
    rng = np.random.default_rng(size)
    for scale in (0.3, 4.0, 300.0):
        utilities = scale * rng.random(size)
        probs, logs = both(q.RandomUtility(1.0, ours), utilities)
        worst = utilities.argmin()
        expected = log_chance_by_scipy(law, utilities, worst)
        assert_allclose(logs[worst], expected, rtol=1e-9, atol=1e-7)
        assert_allclose(probs, np.exp(logs), atol=1e-9)


@pytest.mark.parametrize("name", ["gumbel", "own gumbel"])
@pytest.mark.parametrize("scale", [1.0, 40.0])
def test_gumbel_noise_is_logit(name, scale):
    payoffs = np.array([0.3, -1.0, 2.0, 2.0])
    probs, logs = both(q.RandomUtility(scale, NOISES[name][0]), payoffs)
    assert_allclose(probs, special.softmax(scale * payoffs), atol=1e-9)
    assert_allclose(logs, special.log_softmax(scale * payoffs), atol=1e-8)


@pytest.mark.parametrize("name", NOISES)
def test_derivatives_match_differences_even_at_ties(name):
    response = q.RandomUtility(1.5, NOISES[name][0])
    payoffs, direction = np.array([1.0, 1.0, 0.0]), np.array([1.0, -0.5, 0.2])
    gradient = jax.jit(jax.grad(lambda u: response.log_probs(u)[0] + response(u)[2]))(payoffs)
    (p1, l1), (p0, l0) = (both(response, payoffs + h * direction) for h in (1e-5, -1e-5))
    assert_allclose(gradient @ direction, (l1[0] + p1[2] - l0[0] - p0[2]) / 2e-5, rtol=1e-6)


def test_common_correlation_only_rescales_lam():
    payoffs = np.array([1.0, 0.0])
    spread = np.sqrt(2 * (1 - 0.6))
    assert_allclose(
        q.Probit(2.0, correlation=0.6)(payoffs)[0], stats.norm.cdf(2 / spread), rtol=1e-13
    )


@pytest.mark.parametrize(
    ("lam", "expected"),
    [
        (q.Uniform(0.0, 5.0), [0.13728636641, 0.0046209812037, 0.00013862943611]),
        (q.Gamma(2.0, 1.5), [0.11825637629, 0.00038704196539, 3.6500721692e-7]),
        (q.Gamma(0.5, 4.0), [0.26294343878, 0.054930451505, 0.0095627754005]),
        (q.LogNormal(0.0, 1.0), [0.24877310802, 0.0017881275062, 2.1501934643e-9]),
    ],
)
def test_reference_error_rates_of_continuous_populations(lam, expected):
    for gap, rate in zip([1.0, 30.0, 1000.0], expected, strict=True):
        probs, logs = both(q.Logit(lam), np.array([gap, 0.0]))
        assert_allclose([probs[1], np.exp(logs[1])], rate, rtol=1e-8)


def log_error_rate_by_brute_force(lam, probit, gap):
    """On a fine grid in log λ, or in the logit of the position for a uniform."""
    a, b = (float(leaf) for leaf in jax.tree.leaves(lam))
    y = np.linspace(-400, 45, 1_500_001)
    if isinstance(lam, q.Uniform):
        values, density = a + (b - a) * special.expit(y), stats.logistic.logpdf(y)
    elif isinstance(lam, q.Gamma):
        values = np.exp(y)
        density = a * (y - np.log(b)) - values / b - special.gammaln(a)
    else:
        values, density = np.exp(y), stats.norm.logpdf(y, a, b)
    errors = (
        stats.norm.logcdf(-values * gap / 2**0.5) if probit else special.log_expit(-values * gap)
    )
    return special.logsumexp(density + errors) + np.log(445 / 1_500_000)


@pytest.mark.parametrize("probit", [False, True])
@pytest.mark.parametrize(
    "lam",
    [
        q.Uniform(0.0, 50.0),
        q.Uniform(2.0, 3.0),
        q.Gamma(0.1, 10.0),
        q.Gamma(5.0, 1.0),
        q.Gamma(400.0, 0.01),
        q.LogNormal(1.0, 0.05),
        q.LogNormal(0.0, 0.5),
        q.LogNormal(-1.0, 2.0),
    ],
)
def test_continuous_populations_stay_right_at_any_gap(lam, probit):
    response = (q.Probit if probit else q.Logit)(lam)
    for gap in (0.01, 3.0, 2e3, 1e6):
        expected = log_error_rate_by_brute_force(lam, probit, gap)
        assert_allclose(both(response, np.array([gap, 0.0]))[1][1], expected, rtol=1e-9, atol=1e-6)


@pytest.mark.parametrize("kind", [q.Uniform, q.Gamma, q.LogNormal])
def test_distribution_gradients_match_differences(kind):
    error = jax.jit(lambda p: q.Logit(kind(p[0], p[1])).log_probs(jnp.array([30.0, 1.0, 0.0]))[2])
    at, steps = np.array([0.7, 1.3]), 1e-5 * np.eye(2)
    assert_allclose(
        jax.grad(error)(at), [(error(at + h) - error(at - h)) / 2e-5 for h in steps], rtol=1e-6
    )


def test_means():
    assert_allclose(q.Types([1, 3], [3, 1]).mean, 1.5)
    assert_allclose(q.Uniform(1, 4).mean, 2.5)
    assert_allclose(q.Gamma(2, 1.5).mean, stats.gamma(2, scale=1.5).mean())
    assert_allclose(q.LogNormal(0.3, 0.8).mean, stats.lognorm(0.8, scale=np.exp(0.3)).mean())


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: q.Logit(-1.0), "lam"),
        (lambda: q.Logit(np.inf), "lam"),
        (lambda: q.Types([1.0, np.nan]), "values"),
        (lambda: q.Types([1, 2], [0, 0]), "weights"),
        (lambda: q.Types([1, 2], [2, -1]), "weights"),
        (lambda: q.Types([1, 2], [1]), "weights"),
        (lambda: q.Uniform(3, 2), "low"),
        (lambda: q.Gamma(0, 1), "shape"),
        (lambda: q.LogNormal(0, -1), "sigma"),
        (lambda: q.Probit(1, correlation=1), "correlation"),
        (lambda: q.Logit()([1, 0]), "lam has no value"),
        (lambda: q.Logit([1, 2])([1, 0]), "use Types"),
    ],
)
def test_bad_parameters_are_named(make, name):
    with pytest.raises(ValueError, match=name):
        make()
