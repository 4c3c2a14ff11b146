import equinox as eqx
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import quantal as q

PENNIES = q.NormalFormGame([[320, 40], [40, 80]], [[40, 80], [80, 40]])
GAMES = [each.game for each in q.read_experiment("stahl_wilson_1995")]


def test_the_equilibrium_is_that_of_the_whole_population():
    # From small steps in NumPy.
    model = q.Model(q.Logit(0.2), utility=q.RiskAversion(q.Types([0.2, 0.6])))
    assert_allclose(
        np.array(q.solve(PENNIES, model).probs)[:, 0], [0.76001825, 0.27343098], atol=1e-8
    )


@pytest.mark.parametrize(
    ("taste", "law"),
    [
        (q.Normal(0.5, 0.4), stats.truncnorm(-np.inf, 0.499 / 0.4, 0.5, 0.4)),
        pytest.param(q.Uniform(-0.5, 0.8), stats.uniform(-0.5, 1.3), marks=pytest.mark.slow),
    ],
)
def test_a_subject_keeps_its_draw_from_a_density(taste, law):
    payoffs, counts = np.array([9.0, 4, 1]), np.array([70, 25, 5])
    rows = {"strategy": [0, 1, 2], "count": counts, "subject": 1}
    data = q.Observations.from_choices(q.DiscreteChoice(payoffs), **rows)
    model = q.Model(q.Logit(0.5), utility=q.RiskAversion(taste))

    def likelihood(r):
        return law.pdf(r) * np.exp(
            counts @ special.log_softmax(0.5 * payoffs ** (1 - r) / (1 - r)) + 75
        )

    exact = (
        np.log(integrate.quad(likelihood, *law.ppf([1e-12, 1]), epsrel=1e-12, limit=200)[0]) - 75
    )
    assert_allclose(q.loglik(model, data), exact, atol=1e-5)
    assert_allclose(model.utility.r.mean, law.mean(), atol=1e-8)


@pytest.mark.slow
def test_a_density_of_lam_crossed_with_types_of_taste():
    payoffs, counts = np.array([9.0, 4, 1]), np.array([70, 25, 5])
    data = q.Observations.from_choices(
        q.DiscreteChoice(payoffs), [0, 1, 2], count=counts, subject=1
    )

    def likelihood(lam, r):
        logs = special.log_softmax(lam * payoffs ** (1 - r) / (1 - r))
        return stats.gamma.pdf(lam, 2, scale=0.3) * np.exp(counts @ logs + 75)

    parts = [
        integrate.quad(likelihood, 0, 3, (r,), epsrel=1e-12, limit=200)[0] for r in (-0.2, 0.5)
    ]
    model = q.Model(q.Logit(q.Gamma(2, 0.3)), utility=q.RiskAversion(q.Types([-0.2, 0.5], [1, 3])))
    assert_allclose(q.loglik(model, data), np.log(np.dot(parts, [0.25, 0.75])) - 75, atol=1e-7)


@pytest.mark.parametrize(
    "make",
    [
        lambda _: q.RiskAversion(0.6, normalised=True),
        lambda unit: q.AbsoluteRiskAversion(0.01 / unit, normalised=True),
    ],
)
def test_a_normalised_utility_is_free_of_units(make):
    in_cents = make(100)(GAMES[0].scaled(100.0)).payoffs
    assert_allclose(in_cents, 100 * make(1)(GAMES[0]).payoffs, 1e-12)
    assert_allclose([in_cents.min(), in_cents.max()], [0, 10_000], atol=1e-9)


def test_absolute_risk_aversion_and_altruism():
    x = np.array([-3.0, 0, 1e-3, 50])
    for a in (0.2, -0.1, 1e-5):
        assert_allclose(
            q.AbsoluteRiskAversion(a)(q.DiscreteChoice(x)).payoffs, -np.expm1(-a * x) / a, 1e-13
        )
    assert_allclose(
        jax.jacfwd(lambda a: q.AbsoluteRiskAversion(a)(q.DiscreteChoice(x)).payoffs)(0.0),
        -x * x / 2,
    )
    assert_allclose(q.Altruism(0.5)(q.library.centipede()).payoffs[0], [0.45, 0.3])


@pytest.mark.slow
def test_joint_types_are_recovered_sorted_and_saved(tmp_path):
    truth = q.Model(
        q.Logit(q.Types([0.4, 0.05], [1, 2])), utility=q.Altruism(q.ByType([-0.1, 0.5]))
    )
    data = q.simulate(truth, q.design(GAMES, 120, 3), seed=1)
    fit = q.fit(q.Model(q.Logit(q.Types.free(2)), utility=q.Altruism(q.ByType.free(2))), data)
    expected = [0.05, 0.4, 2 / 3, 1 / 3, 0.5 / 3, 0.5, -0.1]
    assert np.all(abs(fit.estimates - np.array(expected)) < 3.5 * fit.errors)
    subjects = fit.subjects()
    assert_allclose(subjects.altruism, subjects[["type0", "type1"]] @ fit.estimates[-2:])
    q.save_fit(fit, tmp_path / "fit.json")
    loaded = q.load_fit(tmp_path / "fit.json")
    assert loaded.subjects().equals(subjects)
    by_subject = q.loglik(loaded.model, data, by="subject")
    assert by_subject.shape == (120,)
    assert_allclose(by_subject.sum(), fit.loglik)
    with pytest.raises(ValueError, match="keeps its type across several values of 'game'"):
        q.loglik(truth, data, by="game")


@pytest.mark.slow
def test_a_design_that_cannot_separate_risk_from_lam_says_so():
    """With two payoffs, risk aversion only scales the gap between them."""
    data = q.simulate(q.Logit(q.Types([0.5, 3])), q.design(q.DiscreteChoice([2.0, 1]), 200, 30))
    model = q.Model(q.Logit(q.Types.free(2)), utility=q.RiskAversion(q.ByType.free(2)))
    assert q.fit(model, data).status == "unidentified"


def test_pointwise_values_of_independent_choices():
    choice = q.DiscreteChoice([1.0, 0])
    data = q.Observations.from_choices(choice, [0, 1, 0, 0], arm=["b", "a", "b", "a"])
    best, worst = special.log_softmax([2, 0])
    assert_allclose(q.loglik(q.Logit(2.0), data, by="arm"), [best + worst, 2 * best])


def test_your_own_utility_takes_a_distribution():
    class Doubt(eqx.Module):
        weight: float = q.parameter(0, 1)

        def __call__(self, game):
            return game.map_payoffs(lambda x: self.weight * x)

    ours = q.solve(GAMES[0], q.Model(q.Logit(1.0), utility=Doubt(q.Types([0.02, 0.3]))))
    assert_allclose(ours.probs, [0.2037873674, 0.6901022113, 0.1061104213], atol=1e-9)
    with pytest.raises(ValueError, match="at most 1"):
        Doubt(q.Types([0.5, 2]))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: q.Logit(q.Types([-1, 2])), "at least 0"),
        (lambda: q.Logit(q.Normal(1, 1)), "cannot be Normal"),
        (lambda: q.RiskAversion(q.Types([0.2, 1.5])), r"r.values must be finite and at most 0.999"),
        (lambda: q.RiskAversion(q.Gamma()), "try Normal or Uniform"),
        (
            lambda: q.solve(PENNIES, q.Model(q.Logit(1), utility=q.Altruism(q.ByType([0, 1])))),
            "as many Types",
        ),
    ],
)
def test_a_distribution_keeps_to_its_range(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
