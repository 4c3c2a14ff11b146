"""Each kind of game against each feature. Most of the table is marked `slow`."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from known_trees import signalling
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import special, stats

import quantal as q
from quantal.games.form import spans

rng = np.random.default_rng(3)
KINDS = {
    "tree": q.library.centipede(4, large=0.8, small=0.5, growth=1.4),
    "beliefs": signalling(),
    "bayesian": q.BayesianGame(*3 * rng.random((2, 2, 2, 3, 2)), prior=rng.random((2, 2))),
    "auction": q.Auction([1, 2, 3, 5], range(4), 3, "second price", overbid=False),
    "group": q.library.median_effort(0.3, 5, 1, 4, benefit=0.4),
    "teams": q.library.turnout(2, 3, 0.3, 4),
}
TYPES = q.Logit(q.Types([0.6, 4.0], [0.4, 0.6]))


def for_each_kind(quick=None):
    marks = {name: [] if name == quick else pytest.mark.slow for name in KINDS}
    cases = [pytest.param(game, id=name, marks=marks[name]) for name, game in KINDS.items()]
    return pytest.mark.parametrize("game", cases)


@pytest.fixture(autouse=True)
def release_compiled_code():
    yield
    jax.clear_caches()


def flat(solution):
    return jnp.concatenate(solution.play.probs, -1)


def assert_logit(game, solution, lam):
    probs = np.asarray(flat(solution))
    payoffs = np.concatenate(game.expected_payoffs(game.split(probs)))
    for span in spans(game.form.all_points):
        assert_allclose(probs[span], special.softmax(lam * payoffs[span]), atol=1e-9)


@for_each_kind("beliefs")
def test_branches_and_other_equilibria(game):
    branch, solution = q.trace(game), q.solve(game, q.Logit(3.0))
    assert branch.ok
    assert_logit(game, solution, 3.0)
    assert_allclose(flat(branch.at([3.0]))[0], flat(solution), atol=1e-9)
    assert jax.tree.structure(branch.limit) == jax.tree.structure(solution.probs)
    assert branch.to_frame().shape[1] == 3 + sum(game.sizes)
    q.plot.branch(branch, q.Observations(game, solution.probs), ax=Figure().subplots())
    found = q.equilibria(game, q.Logit(3.0), starts=8)
    assert found[0].principal
    for each in found:
        assert_logit(game, each.solution, 3.0)


@for_each_kind()
def test_a_mixed_branch_and_its_dynamic(game):
    solution = q.solve(game, TYPES)
    assert_allclose(flat(q.trace(game, TYPES).at([TYPES.mean_lam]))[0], flat(solution), atol=1e-9)
    later = q.dynamics(game, TYPES, solution.probs, [1.0])
    assert_allclose(np.hstack(game.as_profile(later))[0], flat(solution), atol=1e-8)


@for_each_kind()
def test_every_response_and_distribution(game):
    def solved(response):
        return flat(q.solve(game, response))

    logit = solved(q.Logit(2.0))
    assert_allclose(solved(lambda payoffs: jax.nn.softmax(2 * payoffs)), logit, atol=1e-10)
    assert_allclose(solved(q.Logit(q.Types([2.0, 2.0]))), logit, atol=1e-10)
    nodes, weights = special.roots_genlaguerre(90, 3)
    gamma = solved(q.Logit(q.Types(0.3 * nodes, weights)))
    assert_allclose(solved(q.Logit(q.Gamma(4, 0.3))), gamma, atol=1e-6)
    probit = q.solve(game, q.Probit(2.0))
    probs, payoffs = flat(probit), np.concatenate(probit.play.payoffs)
    for span in spans(game.form.all_points):
        if span.stop - span.start == 2:
            gap = payoffs[span][0] - payoffs[span][1]
            assert_allclose(probs[span][0], stats.norm.cdf(2 * gap / 2**0.5), atol=1e-9)
    assert probit.residual < 1e-10
    for theory in (q.Subjective, q.Truncated):
        assert_allclose(solved(theory(q.Logit(q.Types([2.0, 2.0])))), logit, atol=1e-10)
    assert_allclose(solved(q.LevelK(2.0, [1, 0])), np.concatenate(game.uniform_play()))


@for_each_kind("auction")
def test_derivatives_in_every_number_and_batches(game):
    leaves, structure = jax.tree.flatten((game, TYPES))
    weights = np.random.default_rng(0).random(sum(game.sizes))
    moves = [1e-6 * np.random.default_rng(1).random(leaf.shape) for leaf in leaves]

    def measure(leaves):
        return flat(q.solve(*jax.tree.unflatten(structure, leaves))) @ weights

    batch = [jnp.stack([a - move, a, a + move]) for a, move in zip(leaves, moves, strict=True)]
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(measure)))(batch)
    change = sum(np.sum(a[1] * move) for a, move in zip(slopes, moves, strict=True))
    assert_allclose(change, (values[2] - values[0]) / 2, 1e-5)


@for_each_kind()
def test_subjects_are_fitted_and_saved(game, tmp_path):
    data = q.simulate(TYPES, q.design(game, 300, 24), seed=2)
    fit = q.fit(q.Logit(q.Types.free(2)), data)
    assert fit.ok
    truth = [*TYPES.lam.values, *TYPES.lam.weights, TYPES.mean_lam]
    assert np.all(abs(fit.estimates - np.array(truth)) < 3.5 * fit.errors)
    assert_allclose(flat(fit.solutions[0]), flat(q.solve(game, fit.model)), atol=1e-9)
    assert q.homogeneity_test(fit, data, 99).p_value == 0.01
    q.save_fit(fit, tmp_path / "fit.json")
    loaded = q.load_fit(tmp_path / "fit.json")
    assert str(loaded) == str(fit)
    jax.tree.map(assert_allclose, loaded.solutions[0].probs, fit.solutions[0].probs)
    assert (
        json.loads((tmp_path / "fit.json").read_text())["games"][0]["told_by"] == game.form.told_by
    )


@for_each_kind()
def test_preferences_and_empirical_payoffs(game):
    truth = q.Model(q.Logit(2.0), utility=q.RiskAversion(0.3))
    data = q.simulate(truth, q.design([game, game.scaled(4.0)], 4000), seed=3)
    fit = q.fit(q.Model(q.Logit(), utility=q.RiskAversion()), data)
    assert np.all(abs(fit.estimates - np.array([2.0, 0.3])) < 3.5 * fit.errors)
    exact = q.Observations(game, jax.tree.map(lambda x: 100 * x, q.solve(game, q.Logit(2.0)).probs))
    assert_allclose(q.fit(q.Model(q.Logit(), empirical=True), exact).estimates, 2, 1e-6)


@for_each_kind()
def test_one_lam_its_intervals_and_its_bias(game):
    (data,) = q.simulate(q.Logit(1.5), q.design(game, 3000), seed=4)
    totals = q.Observations(game, data.counts)
    fit = q.fit(q.Logit(), totals)
    wald = fit.model.lam + 1.96 * fit.std_errors.lam * np.array([-1, 1])
    assert abs(fit.model.lam - 1.5) < 3.5 * fit.std_errors.lam
    assert_allclose(q.profile(fit, totals)["lam"], wald, atol=0.5 * fit.std_errors.lam)
    assert_allclose(q.bootstrap(fit, totals, 400)["lam"], wald, atol=0.7 * fit.std_errors.lam)
    (crowd,) = q.simulate(TYPES, q.design(game, 600_000), seed=5, persistent=False)
    pooled = q.fit(q.Logit(), q.Observations(game, crowd.counts))
    assert abs(q.measure_bias(game, TYPES).lam - pooled.model.lam) < 4 * pooled.std_errors.lam


@for_each_kind()
def test_the_audit(game, tmp_path):
    data = q.simulate(TYPES, q.design([game, game.scaled(0.4)], 120, 10), seed=6)
    audit = q.audit(data, models=["two types", "cognitive hierarchy"], replications=39)
    assert audit.comparison.aic.drop(["saturated"]).idxmin() == "two types"
    assert audit.means.lower["two types"] < TYPES.mean_lam < audit.means.upper["two types"]
    q.write_report(audit, tmp_path / "audit.html")


@pytest.mark.slow
def test_a_library_game_has_a_parameter_to_estimate():
    games = [q.library.centipede(6, growth=1.3), q.library.centipede(4, 2.0, 0.5, 1.3)]
    data = q.simulate(q.Logit(2.0), q.design(games, 4000), seed=7)
    fit = q.fit(q.Model(q.Logit(), utility=q.GameParams(growth=2.0)), data)
    assert fit.names == ("lam", "growth")
    assert np.all(abs(fit.estimates - np.array([2.0, 1.3])) < 3.5 * fit.errors)
