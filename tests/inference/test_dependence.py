"""Dependent choices: few clusters, long panels and subjects who repeat themselves."""

from pathlib import Path

import brute_force
import numpy as np
import pytest
from labs import by_person, draw_counts, gap, with_inertia
from numpy.testing import assert_allclose
from scipy import special, stats

import quantal as q

TWO_TYPES = q.Logit(q.Types.free(2))


def out_of(choices, good):
    good = np.asarray(good, float)
    return np.stack([good, choices - good], -1)


def test_four_subjects_get_cr2_and_t():
    data = by_person([1], out_of(20, [[12], [14], [16], [18]]))
    fit = q.fit(q.Logit(), data)
    reach = stats.t.ppf(0.975, fit.degrees_of_freedom[0]) * fit.errors[0]
    assert_allclose([fit.model.lam - reach, fit.model.lam + reach], [0.003, 2.194], atol=1e-3)
    assert "3.18 errors" in str(fit)
    lower, upper = q.bootstrap(fit, data)["lam"]
    assert lower < 0.004 and upper > 2.19
    cutoff = (reach * np.sqrt(15)) ** 2 / 2
    for end in q.profile(fit, data)["lam"]:
        assert_allclose(fit.loglik - special.log_expit([end, -end]) @ [60, 20], cutoff, rtol=1e-6)


def test_unequal_clusters_match_bell_and_mccaffreys_formulas():
    sizes, good = np.array([10, 20, 40, 160]), np.array([9, 12, 33, 110])
    fit = q.fit(q.Logit(), by_person([1], out_of(sizes[:, None], good[:, None])))
    share, leverage = good.sum() / sizes.sum(), sizes / sizes.sum()
    scores = (good - sizes * share) / np.sqrt(1 - leverage)
    assert_allclose(fit.errors, np.linalg.norm(scores) / (230 * share * (1 - share)), rtol=1e-6)
    scaled = leverage / np.sqrt(1 - leverage)
    roots = np.linalg.eigvalsh(np.diag(leverage / (1 - leverage)) - np.outer(scaled, scaled))
    assert_allclose(fit.degrees_of_freedom, roots.sum() ** 2 / (roots**2).sum(), rtol=1e-6)


def test_a_clustered_fit_saved_by_the_first_release_gets_todays_intervals():
    data = by_person([1], out_of(20, [[12], [14], [16], [18]]), age=[1, 0, 0, 1])
    saved = q.load_fit(Path(__file__).parents[1] / "stored/fits_v1/clustered.json")
    assert "80 in 1 game, by 4 subjects" in str(saved)
    fresh = q.fit(q.Model(q.Logit(), effects=["age"]), data)
    assert_allclose(saved.estimates, fresh.estimates, atol=1e-7)
    assert_allclose(*(q.profile(fit, data, "lam").upper for fit in (saved, fresh)), rtol=1e-4)


def test_too_few_clusters_give_no_number():
    one_informative = [
        q.Observations.from_choices(gap(size), [0, 1], count=[15, 5], subject=size)
        for size in (1, 0)
    ]
    for data in (one_informative, by_person([1], out_of(20, [[15]] * 4))):
        fit = q.fit(q.Logit(), data)
        assert_allclose(fit.model.lam, np.log(3))
        assert np.isnan(fit.errors[0]) and "too few clusters" in str(fit)
        for method in (q.profile, q.bootstrap):
            with pytest.raises(ValueError, match="too few"):
                method(fit, data)


def test_clusters_widen_the_profile_of_a_lam_at_zero():
    data = by_person([1], out_of(20, [[2], [5], [14], [17]]))
    clustered, plain = (q.fit(q.Logit(), data, cluster=name) for name in ("subject", None))
    assert clustered.status == "at_zero"
    assert q.profile(clustered, data).upper > 4 * q.profile(plain, data).upper


def test_equality_has_power_with_fewer_clusters_than_games():
    chances = np.tile(special.expit([0.1, 4]), (10, 6))
    counts = draw_counts(np.random.default_rng(0), chances, 20)
    assert q.equality_test(q.Logit(), by_person([1] * 12, counts)).p_value == 2 / 1024
    with pytest.raises(ValueError, match="too few clusters"):
        q.equality_test(q.Logit(), by_person([1] * 12, counts[:5]))


@pytest.mark.parametrize(
    ("choices", "gamma", "lognormal"),
    [(1000, -2322.083, -2322.507), (16_000, -36947.151, -36947.582)],
)
def test_long_panels(choices, gamma, lognormal):
    data = by_person([1], out_of(choices, choices * np.array([[0.6], [0.7], [0.8], [0.9], [0.95]])))
    assert_allclose(q.loglik(q.Logit(q.Gamma(2, 1)), data), gamma, atol=1e-3)
    assert_allclose(q.loglik(q.Logit(q.LogNormal(0, 1)), data), lognormal, atol=1e-3)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (q.Gamma(0.1, 50.0), stats.gamma(0.1, 0, 50)),
        (q.Gamma(400.0, 0.01), stats.gamma(400, 0, 0.01)),
        (q.Uniform(0.5, 4.0), stats.uniform(0.5, 3.5)),
    ],
    ids=["wide", "narrow", "uniform"],
)
def test_subjects_far_from_the_density_at_any_stakes(ours, theirs):
    gaps, counts = (0.05, 50), out_of(500, [[250, 240], [270, 499], [400, 500]])
    right = sum(brute_force.subject_loglik(theirs, gaps, each) for each in counts)
    assert_allclose(q.loglik(q.Logit(ours), by_person(gaps, counts)), right, atol=1e-6)


@pytest.mark.slow
def test_a_gamma_where_stakes_differ_a_hundredfold(shared):
    data = [
        q.Observations(d.game, d.counts, choices=d.choices, exchange_rate=0.01 ** ("low" in d.name))
        for d in q.read_experiment(shared / "data/cason_friedman_hopkins_2010")
    ]
    fit = q.fit(q.Logit(q.Gamma()), data, starts=1)
    assert fit.status == "ok"
    assert_allclose(fit.estimates[:2], [0.18395, 117.35], rtol=1e-4)
    assert_allclose(fit.loglik, -13882.1169, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "design",
    [{"name_rounds": False}, {"carry_over": True}, {"gaps": [1]}],
    ids=["several games", "inertia across games", "one game"],
)
def test_inertia_is_not_taken_for_types(design):
    rng, design = np.random.default_rng(0), {"gaps": (0.5, 1, 2), "rounds": 20} | design

    def p_value(lams):
        data = with_inertia(rng, lams=np.resize(lams, 60), inertia=0.4, **design)
        return q.homogeneity_test(q.fit(TWO_TYPES, data, starts=2), data, 39).p_value

    assert sum(p_value([1]) <= 0.05 for _ in range(20)) <= 3
    assert p_value([0.2, 3]) == 1 / 40


def test_one_game_without_rounds_cannot_tell_types_from_inertia():
    data = with_inertia(np.random.default_rng(0), [1], np.ones(60), 20, 0.4, name_rounds=False)
    verdict = q.homogeneity_test(q.fit(TWO_TYPES, data), data)
    assert np.isnan(verdict.p_value) and "cannot be told apart" in str(verdict)
