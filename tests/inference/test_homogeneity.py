"""The homogeneity test does not take learning or a bias for a difference in λ."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from panel_designs import simulate_biased_subjects, simulate_ewa_learners, simulate_volunteers

import quantal as q

TWO_TYPES = q.Logit(q.Types.free(2))
BINARY_PAYOFFS = [[0.5, 0], [1, 0], [2, 0]]
TERNARY_PAYOFFS = np.random.default_rng(0).uniform(0, 2, (4, 3))
SUBJECT_COUNT = 60


def run_test(data, replications=39):
    return q.homogeneity_test(q.fit(TWO_TYPES, data, starts=2), data, replications)


def simulate(seed, payoffs, lams=1.0, bias=0.0, **options):
    rng = np.random.default_rng(seed)
    biases = rng.normal(0, bias, (SUBJECT_COUNT, len(payoffs[0])))
    return simulate_biased_subjects(rng, payoffs, np.resize(lams, SUBJECT_COUNT), biases, **options)


@pytest.mark.parametrize("seed", range(2))
def test_identical_learners_are_refused(seed):
    result = run_test(simulate_ewa_learners(np.random.default_rng(seed)))
    assert np.isnan(result.p_value)
    assert "learning" in result.method


@pytest.mark.slow
def test_varied_costs_are_refused_and_varied_lams_are_not():
    rng = np.random.default_rng(0)
    result = run_test(simulate_volunteers(rng))
    assert np.isnan(result.p_value)
    assert "differences that are not in lam" in result.method
    result = run_test(simulate_volunteers(rng, lams=(2, 17), cost_mean=0.2, cost_deviation=0))
    assert result.p_value == 1 / 40
    assert "cannot separate" in result.caveat


@pytest.mark.slow
@pytest.mark.parametrize(
    ("payoffs", "options"),
    [
        (BINARY_PAYOFFS, {"bias": 0.3}),
        (BINARY_PAYOFFS, {"bias": 2.0, "inertia": 0.4, "rounds": "unnamed"}),
        (TERNARY_PAYOFFS, {"bias": 1.0, "inertia": 0.4, "round_count": 8, "rounds": "continue"}),
    ],
    ids=["small", "large", "three actions"],
)
def test_biases_across_games_keep_the_level(payoffs, options):
    p_values = np.array(
        [run_test(simulate(seed, payoffs, **options)).p_value for seed in range(20)]
    )
    # At a level of 5%, four or more rejections in 20 have a probability of 1.6%.
    assert np.sum(p_values <= 0.05) <= 3
    assert np.isnan(p_values).sum() <= 2
    types = run_test(simulate(0, payoffs, [0.2, 3], **options | {"bias": 0.3}))
    assert types.p_value == 1 / 40
    assert not types.caveat


@pytest.mark.parametrize(
    ("gaps", "round_count"), [((0.3, 1, 3), 10), ((0.1, 1, 10), 20)], ids=["moderate", "wide"]
)
def test_distant_types_are_not_absorbed_by_biases(gaps, round_count):
    payoffs = [[gap, 0] for gap in gaps]
    panels = [simulate(seed, payoffs, [0.3, 5], round_count=round_count) for seed in range(8)]
    assert sum(run_test(data).p_value <= 0.05 for data in panels) >= 7


def test_a_bias_follows_its_action_s_label():
    data = simulate(0, BINARY_PAYOFFS, bias=1.5)
    choices = data[1].choices
    reordered = q.DiscreteChoice([0, 1.0], strategies=["2", "1"])
    labels = np.array(["1", "2"])[choices.strategy]
    swapped = [data[0], q.Observations.from_choices(reordered, labels, **choices.columns), data[2]]
    # The statistic is standardised by the draws, which differ when the actions are reordered.
    actual, expected = (run_test(panel, 3999).statistic for panel in (swapped, data))
    assert_allclose(actual, expected, atol=0.05)


def test_one_game_or_equal_payoffs_cannot_separate_lam_from_a_bias():
    for payoffs in ([[1, 0]], [[1, 0]] * 3):
        result = run_test(simulate(1, payoffs, [0.3, 3]))
        assert result.p_value == 1 / 40
        assert "cannot separate a difference in lam from a bias" in str(result)


@pytest.mark.parametrize("subject_count", [2, 5])
def test_tiny_and_degenerate_panels_give_a_p_value_or_a_cause(subject_count):
    rng = np.random.default_rng(0)
    for lam in (0.0, 1.0, 100.0):
        lams = np.full(subject_count, lam)
        data = simulate_biased_subjects(rng, BINARY_PAYOFFS, lams, 0.0, round_count=4)
        assert not run_test(data).p_value <= 0.05
