"""The paper's results, against its own numbers and mpmath."""

import jax
import mpmath as mp
import numpy as np
import pytest
from jax.scipy import stats as jstats
from numpy.testing import assert_allclose

import quantal as q
from quantal import noise

THREE = q.Types([1, 3, 8])
NO_CONFLICT = q.Logit(np.log(9))
NOISES = [noise.Gumbel(), noise.Normal(), noise.Logistic(), noise.Laplace(), noise.Cauchy()]
every_noise = pytest.mark.parametrize("draws", NOISES, ids=lambda each: type(each).__name__)


@pytest.mark.parametrize(
    ("response", "gaps", "expected"),
    [
        (
            q.Logit(THREE),
            [0, 1e-12, 0.001, 1, 50, 1000, np.inf],
            [
                4,
                4,
                3.9999903333778331,
                2.1368383694545386,
                1.0219722457733622,
                1.0010986122886681,
                1,
            ],
        ),
        (
            q.Probit(THREE),
            [0.001, 1, 50, 1000, np.inf],
            [3.999990333357042, 1.93545958423399, 1.000877803743921, 1.000002197217769, 1],
        ),
        (
            q.RandomUtility(THREE, noise.Cauchy()),
            [0.002, 2, 100, 2000, np.inf],
            [
                3.999961334710607,
                2.2976502090881254,
                2.0572734362837193,
                2.0571431836431037,
                72 / 35,
            ],
        ),
    ],
)
def test_reference_values_for_either_sign(response, gaps, expected):
    for sign in (1, -1):
        assert_allclose(q.homogeneous_lambda(response, sign * np.array(gaps)), expected, rtol=1e-12)


ERROR_RATES = {
    noise.Gumbel: lambda z: 1 / (1 + mp.exp(z)),
    noise.Normal: lambda z: mp.ncdf(-z / mp.sqrt(2)),
    noise.Logistic: lambda z: (z * mp.exp(z) - mp.exp(z) + 1) / (mp.exp(z) - 1) ** 2,
    noise.Laplace: lambda z: mp.exp(-z) * (2 + z) / 4,
    noise.Cauchy: lambda z: mp.acot(z / 2) / mp.pi,
}


@every_noise
def test_value_and_gradient_match_mpmath_over_eighteen_decades(draws):
    error = ERROR_RATES[type(draws)]

    def exact(gap, start):
        mixed = mp.log(sum(error(lam * gap) for lam in (1, 3, 8)) / 3)
        return mp.findroot(
            lambda lam: (mp.log(error(lam * gap)) - mixed) / gap / (1 + gap),
            (start, start * (1 + 1e-9)),
        )

    gaps = np.r_[0, np.geomspace(1e-12, 1e6, 19)]
    both = jax.vmap(
        jax.value_and_grad(lambda gap: q.homogeneous_lambda(q.RandomUtility(THREE, draws), gap))
    )
    values, slopes = map(np.asarray, both(gaps))
    assert_allclose([values[0], slopes[0]], [4, 0], atol=1e-12)
    with mp.workdps(100):
        for gap, value, slope in zip(map(mp.mpf, gaps[1:]), values[1:], slopes[1:], strict=True):
            truth, step = exact(gap, mp.mpf(value)), gap * mp.mpf("1e-15")
            assert_allclose(value, float(truth), rtol=1e-11)
            assert_allclose(
                slope, float((exact(gap + step, truth) - truth) / step), rtol=1e-6, atol=1e-13
            )


def test_gradient_at_a_gap_of_zero_is_the_means():
    gradient = jax.grad(lambda v, w: q.homogeneous_lambda(q.Logit(q.Types(v, w)), 0.0), (0, 1))
    by_value, by_weight = gradient(np.array([1.0, 5.0]), np.array([0.25, 0.75]))
    assert_allclose([by_value, by_weight], [[0.25, 0.75], [-3, 1]], rtol=1e-12)


@pytest.mark.slow
def test_continuous_populations_and_own_noise():
    rates = [0.24877310802, 0.0017881275062, 2.1501934643e-9]
    expected = [
        4.4816890703 ** (1 / 3),
        *(np.log(1 / r - 1) / gap for r, gap in zip(rates, [1, 30, 1000], strict=True)),
    ]
    assert_allclose(
        q.homogeneous_lambda(q.Logit(q.LogNormal(0, 1)), [1e-12, 1, 30, 1000]), expected, rtol=1e-7
    )
    own = q.RandomUtility(THREE, noise.Custom(jstats.norm.logpdf, jstats.norm.logcdf))
    gaps = np.array([1e-12, 1e-3, 1, 50, 1e6, np.inf])
    assert_allclose(
        q.homogeneous_lambda(own, gaps), q.homogeneous_lambda(q.Probit(THREE), gaps), rtol=1e-7
    )
    assert q.homogeneous_lambda(q.Logit(0.0), 1.0) == 0


def test_limits_under_heavy_tails_are_harmonic_means():
    for lam, harmonic in [
        (q.Gamma(3, 2), 4),
        (q.Gamma(0.5, 2), 0),
        (q.LogNormal(0, 1), np.exp(-0.5)),
        (q.Uniform(1, 3), 2 / np.log(3)),
    ]:
        assert_allclose(
            q.lambda_limits(q.RandomUtility(lam, noise.Cauchy()))[1], harmonic, rtol=1e-9
        )


@every_noise
def test_theorem_1_and_proposition_2_on_random_populations(draws):
    rng = np.random.default_rng(0)
    lams, gaps = np.exp(rng.normal(size=(400, 3))), 10 ** rng.uniform(-2, 2, 400)

    def examine(lams, gap):
        response = q.RandomUtility(q.Types(lams), draws)
        return (
            q.homogeneous_lambda(response, gap),
            *q.lambda_bounds(response, gap, 3),
            q.lambda_limits(response)[1],
        )

    single, lower, upper, limit = jax.jit(jax.vmap(examine))(lams, gaps)
    assert np.all((lams.min(1) < single) & (single < lams.mean(1)))
    assert np.all((lams.min(1) * (1 - 1e-12) <= limit) & (limit <= np.exp(np.log(lams).mean(1))))
    assert np.all((lower <= lams.min(1) * (1 + 1e-10)) & (lams.max(1) <= upper))
    assert (lower > 0).sum() > 50
    assert np.isfinite(upper).sum() > 50


def test_no_conflict_in_the_paper():
    assert_allclose(q.lambda_bounds(NO_CONFLICT, 1, 2), [np.log(4), np.inf], rtol=1e-12)
    assert_allclose(q.lambda_bounds(NO_CONFLICT, 1, 10), [0, np.inf])
    assert_allclose(q.lambda_bounds(q.Logit(np.log(1.5)), 1, 2), [0, np.log(0.7 / 0.3)], rtol=1e-12)
    low = q.compatible_lambda(NO_CONFLICT, 1, 200 * np.log(10))
    assert_allclose(low, np.log(4), rtol=1e-12)
    pair = q.Logit(q.Types([low, 200 * np.log(10)]))
    assert_allclose(
        q.homogeneous_lambda(pair, [1, 0.01]), [np.log(9), 108.1524355988306], rtol=1e-12
    )
    assert_allclose(
        q.compatible_lambda(NO_CONFLICT, 1, [1.0, 0.0], [0.5, 0.1]),
        [np.nan, np.log(17)],
        rtol=1e-12,
    )


def test_error_rates_that_a_new_game_can_show():
    found = q.error_rate_range(NO_CONFLICT, 1, 0.01)
    assert_allclose([found.lowest, found.highest], [0.1, 1 / (1 + 9**0.01)], rtol=1e-12)
    for population, rate in [
        (found.lowest_population, found.lowest),
        (found.highest_population, found.highest),
    ]:
        assert_allclose(
            [q.Logit(population)([gap, 0])[1] for gap in (1, 0.01)], [0.1, rate], rtol=1e-12
        )
    steeper = q.error_rate_range(NO_CONFLICT, 1, 2)
    assert_allclose([steeper.lowest, steeper.highest], [1 / 82, 0.1], rtol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(
    "draws",
    [
        NOISES[0],
        pytest.param(NOISES[1], marks=pytest.mark.slow),
        pytest.param(NOISES[4], marks=pytest.mark.slow),
    ],
    ids=lambda each: type(each).__name__,
)
def test_theorem_2_by_solving_and_fitting(draws):
    for lam, other in [
        (2.0, 1000.0),
        (2.0, 0.001),
        (2.0, 2.1),
        (2.0, 2.0),
        (8.0, 0.5),
        (0.01, 5.0),
    ]:
        found = q.misleading_population(q.RandomUtility(lam, draws), 1.0, other)
        fitted = [
            q.measure_bias(game, found.response).lam for game in (found.observed_game, found.game)
        ]
        assert_allclose(fitted, [lam, other], rtol=1e-7)


@pytest.mark.parametrize(
    ("payoffs", "lams", "expected"),
    [
        ([1, 0, 0], [0.1, 0.7], 0.406452005230),
        pytest.param([1] + [0] * 9, [0.5, 2.5], 1.643386802732, marks=pytest.mark.slow),
    ],
)
def test_fixed_payoffs_can_bias_upwards(payoffs, lams, expected):
    bias = q.measure_bias(q.DiscreteChoice(payoffs), q.Logit(q.Types(lams)))
    assert_allclose(bias.lam, expected, atol=2e-12, rtol=0)
    assert_allclose(bias.ratio, expected / np.mean(lams))
    assert bias.ratio > 1
