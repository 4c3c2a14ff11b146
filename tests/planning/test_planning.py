import json

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import quantal as q
from quantal.data.resizing import resized
from quantal_cli import main

CHOICE = q.DiscreteChoice([1.0, 0])
GAMES = [each.game for each in q.read_experiment("stahl_wilson_1995")]


def logit_error(lam, gap, choices):
    return 1 / (gap * np.sqrt(choices * special.expit(lam * gap) * special.expit(-lam * gap)))


def test_precision_for_totals_and_its_derivative():
    def error(gap):
        data = q.Observations(q.DiscreteChoice(gap * np.array([1, 0])), [30, 20])
        return q.precision(q.Logit(2.0), data)["lam"]

    value, slope = jax.value_and_grad(error)(0.7)
    assert_allclose(value, logit_error(2, 0.7, 50))
    assert_allclose(slope, np.diff(logit_error(2, 0.7 + np.array([-1e-6, 1e-6]), 50)) / 2e-6, 1e-6)


def test_precision_for_subjects_against_every_history():
    theta, rounds, hits = np.array([0.5, 3.0, 0.4]), 12, np.arange(13)

    def logs(theta):
        by_type = stats.binom.pmf(hits[:, None], rounds, special.expit(theta[:2]))
        return np.log(by_type @ [theta[2], 1 - theta[2]])

    scores = np.array([(logs(theta + h) - logs(theta - h)) / 2e-6 for h in 1e-6 * np.eye(3)])
    exact = np.sqrt(np.diag(np.linalg.inv(100 * (scores * np.exp(logs(theta))) @ scores.T)))
    model, like = q.Logit(q.Types(theta[:2], [0.4, 0.6])), q.design(CHOICE, 100, rounds)
    assert_allclose(q.precision(model, like).errors[:3], exact, 0.05)
    # One frequency cannot give three parameters.
    assert np.isinf(q.precision(model, like, persistent=False).errors).all()


@pytest.mark.slow
def test_precision_counts_a_tree_s_sets_as_often_as_they_are_reached():
    tree, truth = q.library.centipede(), q.Logit(1.5)
    (data,) = q.simulate(truth, q.design(tree, 400_000))
    fit = q.fit(q.Logit(), q.Observations(tree, data.counts))
    assert_allclose(q.precision(truth, q.design(tree, 400_000))["lam"], fit.std_errors.lam, 0.02)


@pytest.mark.slow
def test_precision_with_a_rare_type_does_not_depend_on_the_seed():
    model = q.Logit(q.Types([0.5, 5], [0.9, 0.1]))
    like = q.design(q.library.centipede(), 100, 10)
    errors = np.array([q.precision(model, like, seed=seed).errors for seed in range(3)])
    traced = jax.jit(lambda model: q.precision(model, like).errors)(model)
    assert_allclose([*errors, traced], [errors.mean(0)] * 4, rtol=0.02)


def test_sessions_and_treatments():
    low, high = q.design({"low": CHOICE, "high": [GAMES[0]]}, 24, 2, sessions=4)
    assert set(low.column("session")) == {1, 3} and set(high.column("treatment")) == {"high"}
    assert not set(low.column("subject")) & set(high.column("subject"))
    (both,) = q.design(q.library.centipede(), 12, treatments=["a", "b"])
    for size in (8, 40):
        (again,) = resized([both], size)
        cells = pd.crosstab(again.choices.role, again.column("treatment"))
        assert np.all(cells == size // 4) and len(set(again.column("subject"))) == size
    with pytest.raises(ValueError, match="every treatment needs a session"):
        q.design(CHOICE, 10, sessions=1, treatments="ab")


def test_power_and_the_subjects_needed_match_a_closed_form():
    def p_value(data):
        return stats.binomtest(int(data[0].counts[0]), int(data[0].counts.sum())).pvalue

    result = q.power(q.Logit(0.4), q.design(CHOICE, 60), p_value, target=0.8, replications=400)
    rejected = [k for k in range(61) if stats.binomtest(k, 60).pvalue <= 0.05]
    assert (
        result.interval[0]
        < stats.binom.pmf(rejected, 60, special.expit(0.4)).sum()
        < result.interval[1]
    )
    # The normal approximation gives 199, and the exact test needs a few more.
    assert 185 < result.needed < 235


@pytest.mark.slow
def test_the_power_of_the_homogeneity_test_is_its_level_without_types():
    like = q.design(GAMES[:6], 30, 2)
    assert q.power(q.Logit(0.1), like, replications=100, level=0.1).interval[0] < 0.1
    assert q.power(q.Logit(q.Types([0.02, 0.3])), like, replications=30).rate > 0.9


@pytest.mark.slow
def test_power_for_totals_a_parameter_and_equality():
    totals = q.read_experiment("stahl_wilson_1995")
    assert q.power(q.Logit(0.1), totals, replications=100).rate < 0.12
    assert q.power(q.Logit(0.1), totals, "equality", replications=100).rate < 0.12
    low, high = q.power(q.Logit(1.0), q.Observations(CHOICE, [200, 200]), "lam", null=0.75).interval
    assert low < special.ndtr(0.25 / logit_error(1, 1, 400) - 1.96) < high


def test_the_best_gap_for_one_lam():
    """Information about log λ peaks where λ × gap is 2.4."""
    like = q.Observations(q.DiscreteChoice([100.0, 7]), [10, 10])
    plan = q.best_games([q.Logit(0.1)] * 40, like, "lam", step=1, keep=[[False, True]], starts=1)
    assert plan[0].game.payoffs.tolist() == [31, 7]
    assert_allclose(plan.after, logit_error(0.1, 24, 20), 1e-3)
    assert_allclose(plan.gain, (logit_error(0.1, 93, 20) / logit_error(0.1, 24, 20)) ** 2, 1e-2)


@pytest.mark.slow
def test_tuning_keeps_symmetry_and_tells_models_apart():
    table = np.array(GAMES[0].payoffs)
    like = q.Observations(q.NormalFormGame(table, table.T), [[20, 0, 0]] * 2)
    plan = q.best_games(
        q.LevelK(0.1, [1, 2, 2]), like, against=q.Logit(), step=5, steps=100, starts=1
    )
    first, second = plan[0].game.payoffs
    assert np.array_equal(first, second.T) and not np.any(first % 5)
    assert plan.gain > 2


@pytest.mark.slow
def test_a_library_game_s_parameter_is_tuned():
    like = q.design(q.library.volunteers_dilemma(cost=0.4), 50)
    plan = q.best_games(q.Logit(3.0), like, "lam", {"cost": (0.05, 2)}, 0.05, steps=200)
    assert plan[0].game.params["cost"] > 0.6 and plan.gain > 10


@pytest.mark.slow
def test_a_planned_folder_is_fitted_once_it_is_filled_in(tmp_path, capsys):
    pilot, out = str(tmp_path / "pilot.json"), tmp_path / "plan"
    assert main(["fit", "ochs_1995", "--save", pilot]) == 0
    options = ["--subjects", "400", "--rounds", "5", "--steps", "100", "--step", "0.1"]
    assert main(["plan", "ochs_1995", pilot, "--out", str(out), *options]) == 0
    assert main(["plan", "ochs_1995", pilot, "--out", str(out)]) == 2
    blanks, game = pd.read_csv(out / "choices.csv"), q.read_game(out)
    (made,) = q.simulate(q.Logit(1.8), q.design(game, 400, 5))
    names = np.array(game.names.strategies)[made.choices.role, made.choices.strategy]
    blanks.assign(strategy=names).to_csv(out / "choices.csv", index=False)
    capsys.readouterr()
    assert main(["fit", str(out), "--json"]) == 0
    fit = json.loads(capsys.readouterr().out)
    assert abs(fit["parameters"]["lam"] - 1.8) < 3 * fit["std_errors"]["lam"] < 0.5
