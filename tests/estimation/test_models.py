"""Heterogeneous models recover their parameters, and inference says what the data can."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from known_games import NO_CONFLICT, STAG_HUNT, Trembles, volunteers_dilemma
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import quantal as q

STAHL_WILSON = q.datasets.load("stahl_wilson_1995")
GAPS = np.array([0.1, 0.3, 1.0, 3.0])
CHOICES = [q.DiscreteChoice([gap, 0.0], title=f"gap {gap}") for gap in GAPS]
LAB = q.design(CHOICES, subjects=150, rounds=10)
TWO_TYPES = q.Logit(q.Types([0.5, 5.0], [0.4, 0.6]))


@pytest.fixture(scope="module")
def mixed():
    data = q.simulate(TWO_TYPES, LAB, seed=1)
    return data, q.fit(q.Logit(q.Types.free(2)), data)


def errors_by_subject(data):
    return np.array(
        [np.bincount(d.column("subject") - 1, d.choices.strategy * d.choices.count) for d in data]
    ).T


def subject_logliks(lam, errors):
    return errors @ special.log_expit(-lam * GAPS) + (10 - errors) @ special.log_expit(lam * GAPS)


def test_persistent_types_match_a_plain_scipy_mixture(mixed):
    data, fit = mixed
    errors = errors_by_subject(data)

    def joint(low, high, share):
        return np.stack(
            [
                subject_logliks(low, errors) + np.log(share),
                subject_logliks(high, errors) + np.log(1 - share),
            ]
        )

    best = optimize.minimize(
        lambda p: -special.logsumexp(joint(*p), 0).sum(),
        [0.5, 5, 0.4],
        method="Nelder-Mead",
        tol=1e-9,
    )
    assert fit.status == "ok"
    assert_allclose(fit.estimates[:3], best.x, rtol=1e-5)
    assert_allclose([fit.loglik, q.loglik(fit.model, data)], -best.fun, rtol=1e-10)
    assert_allclose(fit.subjects().lam, best.x[:2] @ special.softmax(joint(*best.x), 0), rtol=1e-4)
    assert np.all(abs(fit.estimates[:3] - np.array([0.5, 5, 0.4])) < 3 * fit.errors[:3])


def test_so_many_subjects_that_they_go_in_chunks():
    data = q.simulate(TWO_TYPES, q.design(CHOICES, subjects=33_000, rounds=10))
    by_type = [subject_logliks(lam, errors_by_subject(data)) for lam in (0.5, 5.0)]
    by_hand = np.logaddexp(by_type[0] + np.log(0.4), by_type[1] + np.log(0.6)).sum()
    assert_allclose(q.loglik(TWO_TYPES, data), by_hand, rtol=1e-11)


def test_clustered_errors_match_the_sandwich_formula(mixed):
    data, _ = mixed
    fit, errors = q.fit(q.Logit(), data), errors_by_subject(data)
    wrong = special.expit(-float(fit.model.lam) * GAPS)
    scores, information = (10 * wrong - errors) @ GAPS, 1500 * (wrong * (1 - wrong)) @ GAPS**2
    assert_allclose(
        fit.std_errors.lam, np.sqrt(scores @ scores * 150 / 149) / information, rtol=1e-6
    )
    assert_allclose(
        q.fit(q.Logit(), data, cluster=None).std_errors.lam, information**-0.5, rtol=1e-6
    )


@pytest.mark.slow
def test_profile_and_bootstrap_intervals_agree_with_the_errors(mixed):
    data, fit = mixed
    for intervals, tolerance in ((q.profile(fit, data), 0.06), (q.bootstrap(fit, data, 300), 0.2)):
        assert_allclose((intervals.upper - intervals.lower) / 3.92, fit.errors, rtol=tolerance)
        assert np.all((intervals.lower < fit.estimates) & (fit.estimates < intervals.upper))


def test_profile_ends_are_exact_and_may_be_unbounded():
    def drop(lam, counts):
        return (
            counts @ special.log_expit([lam, -lam])
            - counts @ np.log(counts / counts.sum())
            + stats.chi2.ppf(0.95, 1) / 2
        )

    for counts in (np.array([18.0, 2.0]), np.array([11.0, 9.0]), np.array([3.0, 1e-7])):
        data = q.Observations(NO_CONFLICT, counts)
        fit = q.fit(q.Logit(), data)
        lam = float(fit.model.lam)
        lower = optimize.brentq(drop, 0, lam, counts) if drop(0, counts) < 0 else 0
        upper = optimize.brentq(drop, lam, 1e6, counts) if drop(1e6, counts) < 0 else np.inf
        assert_allclose(q.profile(fit, data)["lam"], [lower, upper], rtol=1e-3, atol=1e-9)


def test_homogeneity_is_rejected_only_when_false(mixed):
    assert q.homogeneity_test(mixed[1], mixed[0], 39).p_value == 1 / 40
    alike = q.simulate(q.Logit(2.0), LAB, seed=2)
    fit = q.fit(q.Logit(q.Types.free(2)), alike)
    assert fit.loglik >= q.fit(q.Logit(), alike).loglik - 1e-9
    assert q.homogeneity_test(fit, alike, 39).p_value > 0.05


def test_one_lam_across_games(mixed):
    assert q.equality_test(q.Logit(), mixed[0]).p_value < 1e-4
    # With equal games, the score test is Pearson's test of equal shares.
    counts = [[30, 10], [22, 18], [35, 9], [28, 11]]
    verdict = q.equality_test(q.Logit(), [q.Observations(CHOICES[2], each) for each in counts])
    assert_allclose(
        [verdict.statistic, verdict.p_value], stats.chi2_contingency(counts)[:2], rtol=1e-8
    )


def test_comparison_table(mixed):
    data, types = mixed
    single = q.fit(q.Logit(), data)
    table = q.compare({"one": single, "two": types}, data)
    # Subjects keep their types, so the saturated model has a share for each subject and game.
    assert list(table.parameters) == [1, 3, 0, len(GAPS) * types.num_subjects]
    assert table.loglik.idxmax() == "saturated"
    assert "saturated" not in q.compare({"one": single, "two": types}).index
    assert q.compare({"one": single}).parameters["saturated"] == len(GAPS)
    assert_allclose(table.loglik["uniform play"], -6000 * np.log(2))
    assert_allclose(table.aic["two"], 6 - 2 * types.loglik)
    assert table.held_out.idxmax() == "two"
    rest = [[q.Observations(d.game, d.counts * (d is not out)) for d in data] for out in data]
    lams = [float(q.fit(q.Logit(), each).model.lam) for each in rest]
    by_hand = sum(
        d.counts @ special.log_expit([lam * g, -lam * g])
        for d, lam, g in zip(data, lams, GAPS, strict=True)
    )
    assert_allclose(table.held_out["one"], by_hand, rtol=1e-8)
    assert_allclose(table.held_out_shares["one"], by_hand, rtol=1e-8)
    with pytest.raises(ValueError, match="other observations"):
        q.compare({"one": single, "other": q.fit(q.Logit(), rest[0])})


def test_a_type_that_never_errs_has_an_infinite_lam():
    data = q.simulate(q.Logit(q.Types([0.5, 1e4])), LAB)
    fit = q.fit(q.Logit(q.Types.free(2)), data)
    assert fit.status == "infinite"
    assert fit.to_frame().estimate.isna().tolist() == [False, True, False, False, True]
    assert q.bootstrap(fit, data, 20)["lam.values[1]"] == (np.inf, np.inf)
    intervals, errors = q.profile(fit, data, "lam.values[1]"), errors_by_subject(data)
    assert intervals.estimates[0] == intervals.upper[0] == np.inf

    def loss(point):
        joint = np.stack(
            [subject_logliks(lam, errors) for lam in (point[0], intervals.lower[0])], 1
        )
        return -special.logsumexp(joint, 1, np.array([[point[1], 1 - point[1]]])).sum()

    drop = fit.loglik + optimize.minimize(loss, [0.5, 0.5], method="Nelder-Mead").fun
    assert_allclose(drop, stats.chi2.ppf(0.95, 1) / 2, rtol=2e-3)


def test_a_left_out_game_under_an_infinite_lam():
    data = [q.Observations(CHOICES[2], [30, 0]), q.Observations(CHOICES[2], [20, 10])]
    assert q.compare({"one": q.fit(q.Logit(), data)}, data).held_out["one"] == -np.inf


def test_columns_and_choices_go_by_the_names_that_users_see():
    game = q.DiscreteChoice([1, 0], strategies=["Take", "Leave"])
    chosen, arm = ["Take"] * 3 + ["Leave"] + ["Take"] * 9 + ["Leave"], ["a"] * 4 + ["b"] * 10
    data = q.Observations.from_choices(game, chosen, pay_scale=arm)
    fit = q.fit(q.Model(q.Logit(), effects=["Pay Scale=b"]), data)
    assert_allclose(fit.estimates, [np.log(3), np.log(2)], rtol=1e-7)
    assert "1.0986" in repr(fit.model)
    with pytest.raises(ValueError, match="'Keep' is neither one of Take, Leave"):
        q.Observations.from_choices(game, ["Keep"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("truth", "start"),
    [
        (q.Logit(q.Gamma(2.0, 1.0)), q.Logit(q.Gamma())),
        pytest.param(
            q.Probit(q.LogNormal(0.5, 0.7)), q.Probit(q.LogNormal()), marks=pytest.mark.slow
        ),
        (q.Logit(q.Uniform(0.5, 4.0)), q.Logit(q.Uniform())),
        (Trembles(4.0, 0.2), Trembles(1.0, 0.5)),
        (
            q.Model(q.Logit(2.0), utility=q.RiskAversion(0.4)),
            q.Model(q.Logit(), utility=q.RiskAversion()),
        ),
        (q.Model(q.Logit(1.0), effects={"round": 0.1}), q.Model(q.Logit(), effects=["round"])),
    ],
    ids=["gamma", "lognormal", "uniform", "own", "risk", "covariate"],
)
def test_recovery_from_choices(truth, start):
    assert_recovered(truth, q.fit(start, q.simulate(truth, LAB, seed=3)))


def assert_recovered(truth, fit):
    assert fit.status == "ok"
    for true, estimate, error in zip(
        *map(jax.tree.leaves, (truth, fit.model, fit.std_errors)), strict=True
    ):
        assert np.all(abs(estimate - true) < 3.5 * error)
        assert np.all(error < 0.3 * abs(true))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("truth", "start"),
    [
        ((q.Logit(2.0), q.Logit(6.0)), (q.Logit(), q.Logit())),
        (q.LevelK(5.0, [0.3, 0.4, 0.3]), q.LevelK()),
        pytest.param(
            q.CognitiveHierarchy(8.0, 1.2), q.CognitiveHierarchy(), marks=pytest.mark.slow
        ),
        (
            q.Model(q.Logit(3.0), utility=q.InequityAversion(0.5, 0.25)),
            q.Model(q.Logit(), utility=q.InequityAversion()),
        ),
    ],
    ids=["roles", "level-k", "hierarchy", "inequity"],
)
def test_recovery_from_games(truth, start):
    games = [q.NormalFormGame(*tables) for tables in np.random.default_rng(0).random((8, 2, 2, 2))]
    assert_recovered(truth, q.fit(start, q.simulate(truth, q.design(games, 600, 10), seed=4)))


@pytest.mark.parametrize(
    ("first", "step"), [(-1, 1), (2021, 1), (100, 1), (1.7e9, 3600), (0, -1e-6)]
)
def test_shifting_or_rescaling_a_covariate_changes_only_its_units(first, step, tmp_path):
    data = [
        q.Observations(STAG_HUNT, counts, covariates={"year": first + step * number})
        for number, counts in enumerate([[10, 90], [22, 78], [35, 65]])
    ]
    q.save_fit(q.fit(q.Model(q.Logit(), effects=["year"]), data), tmp_path / "fit.json")
    fit = q.load_fit(tmp_path / "fit.json")
    assert fit.status == "ok"
    assert_allclose(
        [fit.estimates[1] * step, fit.errors[1] * abs(step)], [-0.33435, 0.09348], atol=1e-5
    )
    assert_allclose(fit.loglik, -149.9639, atol=1e-4)
    at_first = fit.estimates[0] * np.exp(
        fit.estimates[1] * (first - fit.model.origins.get("year", 0))
    )
    assert_allclose(q.solve(STAG_HUNT, q.Logit(at_first)).probs, fit.solutions[0].probs, rtol=1e-9)


def test_level_k_by_hand():
    table = np.asarray(STAHL_WILSON[0].game.payoffs)
    first = special.softmax(0.1 * table.mean(1))
    expected = 0.2 / 3 + 0.5 * first + 0.3 * special.softmax(0.1 * table @ first)
    assert_allclose(
        q.loglik(q.LevelK(0.1, [0.2, 0.5, 0.3]), STAHL_WILSON[0]),
        STAHL_WILSON[0].counts @ np.log(expected),
    )


def test_empirical_payoffs_make_a_plain_logit():
    def loss(lam):
        return -sum(
            d.counts @ special.log_softmax(lam * d.game.payoffs @ d.counts / 48)
            for d in STAHL_WILSON
        )

    best = optimize.minimize_scalar(loss, bounds=(0, 1), options={"xatol": 1e-10})
    fit = q.fit(q.Model(q.Logit(), empirical=True), STAHL_WILSON)
    assert_allclose([fit.model.response.lam, fit.loglik], [best.x, -best.fun], rtol=1e-6)


def test_empirical_errors_allow_for_noise_in_the_frequencies():
    # λ = log-odds / payoff gap, both at the observed share, so the delta method gives its error.
    game, share, choices = q.SymmetricGame([[0, 4], [1, 0]]), 0.7, 200
    gap, log_odds = 4 - 5 * share, special.logit(share)
    slope = (gap / (share * (1 - share)) + 5 * log_odds) / gap**2
    error = slope * np.sqrt(share * (1 - share) / choices)
    model = q.Model(q.Logit(), empirical=True)
    data = q.Observations.from_choices(game, [0] * 140 + [1] * 60, subject=np.arange(choices))
    for cluster, correction in ((None, 1), ("subject", np.sqrt(choices / (choices - 1)))):
        fit = q.fit(model, data, cluster=cluster)
        assert_allclose(fit.estimates, log_odds / gap, rtol=1e-7)
        assert_allclose(fit.errors, error * correction, rtol=1e-6)


def test_parameters_of_a_payoff_function_and_fixed_parameters():
    game = q.PopulationGame(lambda x, p: jnp.array([p["bonus"], x[0]]), 2, {"bonus": 0.0})
    model = q.Model(q.Logit(2.0), utility=q.GameParams(bonus=0.1))
    fit = q.fit(model, q.Observations(game, [70, 30]), fixed="lam")
    assert_allclose(fit.model.utility.params["bonus"], 0.7 + np.log(7 / 3) / 2, rtol=1e-7)
    assert fit.to_frame().note.tolist() == ["fixed", ""]
    with pytest.raises(ValueError, match="the parameters are lam, bonus"):
        q.fit(model, q.Observations(game, [70, 30]), fixed="beta")


@pytest.mark.slow
def test_a_representative_agent_predicts_a_new_game():
    gaps = np.geomspace(0.05, 5, 8)
    data = [q.Observations(q.DiscreteChoice([gap, 0]), 1e4 * TWO_TYPES([gap, 0])) for gap in gaps]
    agent = q.fit(q.Logit(q.Types.grid(16)), data).model
    assert_allclose(
        q.solve(NO_CONFLICT, agent).probs, q.solve(NO_CONFLICT, TWO_TYPES).probs, atol=2e-3
    )


def test_two_types_are_not_identified_by_one_total():
    fit = q.fit(q.Logit(q.Types.free(2)), q.Observations(NO_CONFLICT, [90, 10]))
    assert fit.status == "unidentified"
    assert np.isnan(fit.errors).all()
    assert "not identified" in str(fit)


def test_uniform_types_in_stahl_and_wilson():
    fit = q.fit(q.Logit(q.Uniform(low=0.0)), STAHL_WILSON, fixed="lam.low")
    assert_allclose(fit.model.lam.high, 0.3293, atol=1e-4)
    assert_allclose(fit.loglik, -552.121, atol=1e-3)


def test_two_types_in_the_volunteers_dilemma(shared):
    games = {f"n{n}": volunteers_dilemma(n) for n in (2, 3, 6, 9, 12)}
    fit = q.fit(
        q.Logit(q.Types.free(2)),
        q.read_experiment(shared / "data/goeree_holt_smith_2017", games=games),
    )
    assert_allclose(fit.loglik, -2150.002, atol=1e-3)
    assert_allclose(fit.estimates[:3], [0, 17.32, 0.434], rtol=2e-3)
    assert fit.status == "on_boundary"
    assert np.isnan(fit.errors).tolist() == [True, False, False, False, False]


def test_a_richer_fit_works_under_jit_and_grad():
    def tremble(count):
        data = q.Observations(CHOICES[2], jnp.array([count, 20.0]))
        return q.fit(Trembles(50.0, 0.5), data, fixed="lam").model.tremble

    assert_allclose(jax.jit(jax.value_and_grad(tremble))(80.0), [0.4, -40 / 100**2], rtol=1e-7)


def test_the_likelihood_can_be_sampled():
    data = q.Observations(NO_CONFLICT, [180, 20])
    sampler = pytest.importorskip("blackjax").mala(lambda lam: q.loglik(q.Logit(lam), data), 0.03)

    def step(state, key):
        state, _ = sampler.step(key, state)
        return state, state.position

    draws = jax.lax.scan(step, sampler.init(2.0), jax.random.split(jax.random.key(0), 4000))[1]
    # A flat prior on the log-odds makes the posterior of the probability Beta(180, 20).
    assert_allclose(draws.mean(), special.digamma(180) - special.digamma(20), atol=0.02)


class Powered(eqx.Module):
    lam: float = q.parameter(0)
    squash: Callable = jax.nn.softmax

    def __call__(self, payoffs):
        return self.squash(self.lam * payoffs)


def test_functions_and_integers_inside_models_and_games():
    game = q.PopulationGame(lambda x, p: jnp.zeros(2).at[p["best"]].set(1), 2, {"best": 1})
    model = q.Model(Powered(1), utility=lambda game: game.scaled(2.0))
    fit = q.fit(model, q.Observations(game, [10, 90], exchange_rate=0.25))
    assert_allclose(fit.model.response.lam, 2 * np.log(9), rtol=1e-7)
    assert_allclose(q.solve(game, fit.model.response).probs[0], 1 / 82, rtol=1e-6)
