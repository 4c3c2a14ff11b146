"""Intervals on small and weakly identified data, against brute force and known values."""

import brute_force
import numpy as np
import pytest
from labs import by_person, draw_counts, gap, totals
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import quantal as q

GAPS = (0.5, 1, 2)
TWO_TYPES = q.Logit(q.Types.free(2))
DROP = stats.chi2.ppf(0.95, 1) / 2


@pytest.mark.parametrize(
    ("counts", "lowest"),
    [([[40, 10], [41, 9], [42, 8]], 1.599), ([[37, 13], [36, 14], [40, 10]], 0.873)],
)
def test_the_mean_of_two_types_has_no_upper_end(counts, lowest):
    data = totals(GAPS, counts)
    intervals = q.profile(q.fit(TWO_TYPES, data), data, "lam.mean")
    assert_allclose(intervals["lam.mean"], [lowest, np.inf], atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_what_must_hold_for_any_two_types(seed):
    rng = np.random.default_rng(seed)
    gaps = np.sort(10 ** rng.uniform(-1, 1, 3))
    chances = special.expit(np.outer(rng.choice([0, 0.5, 3], 2), gaps)).mean(0)
    counts = draw_counts(rng, chances, rng.integers(30, 101, 3))
    data, search = totals(gaps, counts), brute_force.TwoTypes(gaps, counts)
    fit = q.fit(TWO_TYPES, data)
    assert fit.loglik >= max(search.top(), q.fit(q.Logit(), data).loglik) - 1e-6
    narrow, usual = (q.profile(fit, data, level=level) for level in (0.8, 0.95))
    assert np.all((narrow.lower <= narrow.estimates) & (narrow.estimates <= narrow.upper))
    assert np.all((usual.lower <= narrow.lower) & (narrow.upper <= usual.upper))
    for name in ("lam.values[0]", "lam.values[1]", "lam.weights[0]", "lam.mean"):
        kept = search.values(name)[search.heights > fit.loglik - DROP]
        assert usual[name][0] <= kept.min() and kept.max() <= usual[name][1]
        for end in set(usual[name]) - {0, 1, np.inf}:
            assert_allclose(fit.loglik - search.profile(name, end), DROP, atol=5e-3)


def test_relabelling_reordering_splitting_rows_and_units_change_nothing():
    rng = np.random.default_rng(0)
    counts = draw_counts(rng, special.expit(np.outer(rng.choice([0.3, 4], 16), GAPS)), 6)
    changed = []
    for size, each in zip(GAPS[::-1], counts.swapaxes(0, 1)[::-1], strict=True):
        subject, strategy = np.divmod(
            rng.permutation(np.repeat(range(32), each.ravel().astype(int))), 2
        )
        game = q.DiscreteChoice([7, 7 + 100 * size])
        changed.append(
            q.Observations.from_choices(game, 1 - strategy, subject=[f"s{n}" for n in subject])
        )
    results = []
    for data, unit in ((by_person(GAPS, counts), 1), (changed, 100)):
        fit, units = q.fit(TWO_TYPES, data), np.array([unit, unit, 1, 1, unit])
        intervals = q.profile(fit, data)
        results.append([fit.estimates, fit.errors, intervals.lower, intervals.upper] * units[None])
    assert np.isfinite(results).all()
    assert_allclose(*results, rtol=1e-3)


@pytest.mark.parametrize(
    ("table", "counts", "profiled", "resampled"),
    [
        ([[9, 5, 6], [10, 7, 5], [1, 8, 9]], [32, 20, 149], (1.159, 1.335), (1.16, 1.33)),
        ([[8, 2, 2], [10, 2, 4], [2, 3, 3]], [23, 137, 41], (2.827, 2.845), (2.827, 2.845)),
        ([[3, 5, 3], [4, 4, 10], [1, 4, 9]], [26, 138, 37], (2.025, 2.818), (2.00, 2.88)),
    ],
)
def test_intervals_follow_the_fit_past_a_fold(table, counts, profiled, resampled):
    data = q.Observations(q.SymmetricGame(table), counts)
    fit = q.fit(q.Logit(), data)
    assert_allclose(q.profile(fit, data)["lam"], profiled, atol=1e-3)
    assert_allclose(q.bootstrap(fit, data)["lam"], resampled, atol=0.2 * np.ptp(resampled))


@pytest.mark.parametrize("whole_branch", [True, False])
def test_a_gap_between_two_peaks_is_reported(whole_branch):
    """Stahl and Wilson's fourth game."""
    data = q.datasets.load("stahl_wilson_1995")[3]
    fit = q.fit(q.Logit(), data, whole_branch=whole_branch)
    lams, logs = brute_force.symmetric_branch(data.game.payoffs, 50, 0.001)
    heights = logs @ np.asarray(data.counts)
    (valley,) = np.flatnonzero(np.diff(np.sign(np.diff(heights))) > 0) + 1
    floor = (heights[valley] + min(heights[:valley].max(), heights[valley:].max())) / 2
    intervals = q.profile(fit, data, level=stats.chi2.cdf(2 * (heights.max() - floor), 1))
    crossings = lams[np.flatnonzero(np.diff(heights > floor))]
    assert_allclose([intervals.lower[0], *intervals.gaps["lam"][0]], crossings[:3], rtol=5e-3)
    assert "gap from" in str(intervals)


def test_an_infinite_lam_has_a_lower_end_and_a_flat_one_none():
    data = q.Observations(gap(1), [30, 0])
    lowest = optimize.brentq(lambda lam: 30 * special.log_expit(lam) + DROP, 0, 10)
    assert_allclose(q.profile(q.fit(q.Logit(), data), data)["lam"], [lowest, np.inf], rtol=1e-6)
    data = q.Observations(gap(0), [30, 10])
    assert q.profile(q.fit(q.Logit(), data), data)["lam"] == (0, np.inf)


def test_ends_that_only_the_search_limits_are_bounds():
    data = totals(GAPS, [[31, 19], [37, 13], [44, 6]])
    intervals = q.profile(q.fit(q.Logit(q.Gamma()), data), data)
    assert (intervals["lam.shape"][1], intervals["lam.scale"][0]) == (np.inf, 0)
    assert 0.5 < intervals["lam.mean"][0] < 1


def test_a_mean_that_only_a_search_limit_holds_back_is_no_estimate():
    fit = q.fit(q.Logit(q.LogNormal()), totals(GAPS, [[40, 10], [41, 9], [42, 8]]))
    assert fit.to_frame().estimate.isna().all() and np.isnan(fit.errors).all()


def test_failed_fits_and_frequencies_give_no_interval():
    data = totals(GAPS, [[40, 10], [41, 9], [42, 8]])
    failed = q.fit(TWO_TYPES, data, max_steps=1)
    assert "not\\_converged" in failed.to_latex()
    assert failed.to_frame().note.str.contains("failed").all()
    assert np.isnan(q.compare({"short": failed}).aic["short"])
    shares = totals(GAPS, [[0.74, 0.26], [0.72, 0.28], [0.8, 0.2]])
    for method in (q.profile, q.bootstrap, q.homogeneity_test):
        with pytest.raises(ValueError, match="not_converged"):
            method(failed, data)
        with pytest.raises(ValueError, match="sample size"):
            method(q.fit(TWO_TYPES, shares), shares)
    fractional = totals(GAPS, [[37.5, 12.5], [36.2, 13.8], [40, 10]])
    assert 0 < q.homogeneity_test(q.fit(TWO_TYPES, fractional), fractional, 19).p_value <= 1
