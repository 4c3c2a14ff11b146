"""The single λ: published estimates, awkward outcomes, and the global maximum."""

import brute_force
import jax
import numpy as np
import optax
import pytest
from known_games import (
    COORDINATION,
    FOLDED,
    NO_CONFLICT,
    TEAM_AGAINST_ONE,
    TEAM_BIFURCATION,
    volunteers_dilemma,
)
from numpy.testing import assert_allclose
from scipy import special

import quantal as q

STAHL_WILSON = q.datasets.load("stahl_wilson_1995")
ON_THE_BEND = q.Observations(FOLDED, ([654, 346], [716, 284]))
fit_all = jax.jit(jax.vmap(q.fit, (None, 0)))


def assert_digits(value, printed):
    """Equal to the digits shown, give or take one in the last."""
    assert abs(float(value) - float(printed)) <= 1.5 * 10.0 ** -len(printed.partition(".")[2])


@pytest.mark.parametrize(
    ("name", "lam", "loglik", "error"),
    [
        ("ochs_1995", "1.845610", "-174.764532", "0.771"),
        ("stahl_wilson_1995", "0.106383", "-556.327285", "0.01091"),
        ("rogers_palfrey_camerer_2009", "0.100096", "-1206.964243", "0.00671"),
        ("selten_chmura_2008", "1.246812", "-49854.03685", "0.0253"),
        ("cason_friedman_hopkins_2010", "0.091308", "-15473.28285", "0.00635"),
        ("goeree_holt_smith_2017", "11.01967", "-2391.594015", "1.150"),
    ],
)
def test_published_experiments(name, lam, loglik, error, request):
    if name in q.datasets.sources():
        data = q.read_experiment(name)
    else:
        games = (
            {f"n{n}": volunteers_dilemma(n) for n in (2, 3, 6, 9, 12)}
            if name.startswith("goeree")
            else None
        )
        data = q.read_experiment(request.getfixturevalue("shared") / "data" / name, games=games)
    fit = q.fit(q.Logit(), data, cluster=None)
    assert fit.status == "ok"
    for value, printed in ((fit.model.lam, lam), (fit.loglik, loglik), (fit.std_errors.lam, error)):
        assert_digits(value, printed)
    pairs = zip(
        jax.tree.leaves([each.counts for each in data]),
        jax.tree.leaves([s.log_probs for s in fit.solutions]),
        strict=True,
    )
    assert_allclose(sum(counts @ logs for counts, logs in pairs), fit.loglik, rtol=1e-12)


@pytest.mark.parametrize("counts", [(192.6, 21.4), (0.5001, 0.4999), (1, 1e-30), (9e14, 1e14)])
def test_no_conflict_has_a_closed_form(counts):
    fit = q.fit(q.Logit(), q.Observations(NO_CONFLICT, counts))
    assert_allclose(fit.model.lam, np.log(counts[0] / counts[1]), rtol=1e-9)
    assert_allclose(fit.std_errors.lam, np.sqrt(1 / counts[0] + 1 / counts[1]), rtol=1e-6)


@pytest.mark.parametrize(
    ("game", "lam", "loglik"),
    [(1, "0.10898", "-24.85994"), (4, "0.06224", "-48.04990"), (8, "0.77423", "-51.97233")],
)
def test_the_higher_of_two_peaks(game, lam, loglik):
    fit = q.fit(q.Logit(), STAHL_WILSON[game - 1])
    assert_digits(fit.model.lam, lam)
    assert_digits(fit.loglik, loglik)


def test_zero_infinite_and_flat_are_said_plainly():
    zero, infinite = (q.fit(q.Logit(), STAHL_WILSON[game - 1]) for game in (6, 11))
    assert (zero.status.name, zero.model.lam, zero.ok) == ("at_zero", 0, True)
    assert_digits(zero.loglik, "-52.73339")
    assert (infinite.status.name, infinite.model.lam, infinite.ok) == ("infinite", np.inf, False)
    assert np.isnan([zero.std_errors.lam, infinite.std_errors.lam]).all()
    assert q.fit(q.Logit(), q.Observations(NO_CONFLICT, [7, 0])).status == "infinite"
    for game, counts in [
        (COORDINATION, [9, 1]),
        (q.SymmetricGame([[0, 0, 3], [0, 3, 0], [2, 0, 1]]), [5, 8, 7]),
        (q.SymmetricGame([[0, 0, 3], [1, 2, 0], [2, 1, 0]]), [1, 15, 4]),
        (q.SymmetricGame(np.ones((2, 2))), [3, 1]),
        (NO_CONFLICT, [0, 0]),
        (q.SymmetricGame([[1]]), [4]),
    ]:
        flat = q.fit(q.Logit(), q.Observations(game, counts))
        assert flat.status == "unidentified"
        assert np.isnan(flat.model.lam)


@pytest.mark.parametrize("scale", [1, 1e6])
def test_the_backward_stretch_is_searched(scale):
    data = q.Observations(FOLDED.scaled(scale), ON_THE_BEND.counts)
    fit = q.fit(q.Logit(), data)
    assert_digits(fit.model.lam * scale, "1.333294")
    assert_digits(fit.loglik, "-1241.627178")
    assert (fit.status.name, fit.solutions[0].folds) == ("past_fold", 1)
    dominant = q.NormalFormGame([[1, 2], [3, 4]], [[4, 3], [2, 1]]).scaled(scale)
    assert_digits(
        q.fit(q.Logit(), q.Observations(dominant, ([3, 5], [4, 4]))).model.lam * scale, "0.202310"
    )


@pytest.mark.slow
def test_each_pooled_game_gives_its_best_point():
    other = q.NormalFormGame([[1, 1], [0, 0]], [[0, 0], [0, 0]])
    at_estimate = 100 * special.softmax([1.333294, 0])
    fit = q.fit(q.Logit(), [q.Observations(other, (at_estimate, [0, 0])), ON_THE_BEND])
    assert_digits(fit.model.lam, "1.333294")
    assert [int(each.folds) for each in fit.solutions] == [0, 1]


@pytest.mark.slow
def test_under_solves_rule_the_best_is_the_fold_itself():
    fit = q.fit(q.Logit(), ON_THE_BEND, whole_branch=False)
    fold = q.trace(FOLDED).folds()[0]
    at_fold = sum(n @ np.log(x) for n, x in zip(ON_THE_BEND.counts, fold.probs, strict=True))
    assert fit.status == "at_jump"
    assert_allclose(fit.loglik, at_fold, atol=0.01)
    assert fit.loglik > -1258.30


@pytest.mark.parametrize("lam", [TEAM_BIFURCATION, 3.0])
def test_frequencies_at_and_beyond_a_bifurcation(lam):
    counts = ([0.5, 0.5], [0.5, 0.5], special.softmax([0, 1.5 * lam]))
    assert_allclose(
        q.fit(q.Logit(), q.Observations(TEAM_AGAINST_ONE, counts)).model.lam, lam, rtol=1e-7
    )


@pytest.mark.slow
@pytest.mark.parametrize("integers", [False, True])
def test_no_lam_on_a_fine_grid_beats_the_fit(integers):
    rng = np.random.default_rng(4)
    tables = rng.integers(0, 3, (2, 500, 3, 3)) if integers else rng.random((2, 500, 3, 3))
    counts = rng.multinomial(30, rng.dirichlet(np.ones(3), (2, 500)))
    data = q.Observations(q.NormalFormGame(*tables), counts)
    fits = fit_all(q.Logit(), data)
    assert set(fits.status.name) <= {"ok", "past_fold", "at_zero", "infinite", "unidentified"}

    @jax.jit
    def on_grid(data):
        return jax.vmap(
            lambda each: jax.vmap(lambda lam: q.loglik(q.Logit(lam), each))(
                np.geomspace(0.01, 1e3, 100)
            )
        )(data)

    assert np.all(fits.loglik >= on_grid(data).max(1) - 1e-9)


def test_pooled_fits_are_global_too():
    rng = np.random.default_rng(5)
    counts = rng.multinomial(30, rng.dirichlet(np.full(3, 3.0), (12, 40)))
    on_grid = jax.jit(jax.vmap(lambda lam, data: q.loglik(q.Logit(lam), data), (0, None)))
    for trial in range(40):
        data = [
            q.Observations(each.game, n[trial] + each.counts * (trial % 3))
            for each, n in zip(STAHL_WILSON, counts, strict=True)
        ]
        fit = q.fit(q.Logit(), data)
        assert fit.ok
        assert fit.loglik >= on_grid(np.geomspace(1e-4, 30, 200), data).max() - 1e-9


def test_a_bad_lane_fails_alone():
    counts = np.array([[9, 1], [-1, 1], [np.nan, 1], [3, 1]])
    fits = jax.jit(jax.vmap(lambda n: q.fit(q.Logit(), q.Observations(NO_CONFLICT, n))))(counts)
    assert fits.status.name.tolist() == ["ok", "bad_input", "bad_input", "ok"]
    assert_allclose(fits.model.lam, [np.log(9), np.nan, np.nan, np.log(3)])
    assert_allclose(fits.solutions[0].probs[3], [0.75, 0.25])


@pytest.mark.parametrize(
    "optimiser",
    [optax.noisy_sgd(0.01, key=0), optax.lbfgs(), optax.rprop(0.05), optax.lion(0.01)],
    ids=["with a key", "with a line search", "still at first", "of fixed step"],
)
def test_any_optax_optimiser_can_finish(optimiser):
    fit = q.fit(q.Logit(), q.Observations(NO_CONFLICT, [9, 1]), optimiser=optimiser)
    assert fit.ok
    assert_allclose(fit.model.lam, np.log(9), rtol=1e-7)


def test_exchange_rates_and_correlation_rescale_lam():
    data = q.Observations(NO_CONFLICT, [9, 1], exchange_rate=0.01)
    fit = q.fit(q.Probit(correlation=0.75), data)
    assert_allclose(fit.model.lam, 100 * special.ndtri(0.9) * np.sqrt(2 * 0.25), rtol=1e-9)
    assert fit.model.correlation == 0.75


def test_float32():
    data = q.Observations(q.SymmetricGame(np.float32([[4, 2], [3, 1]])), np.float32([9, 1]))
    fit = q.fit(q.Logit(), data)
    assert (fit.ok, fit.model.lam.dtype) == (True, np.float32)
    assert_allclose(fit.model.lam, np.log(9), rtol=1e-4)


def test_new_data_never_recompile(compilations):
    q.fit(q.Logit(), STAHL_WILSON[0])
    compilations.clear()
    assert q.fit(q.Logit(), STAHL_WILSON[1]).ok
    assert not compilations


@pytest.mark.parametrize("counts", [[1, -1], [1, np.nan], [1, 2, 3]])
def test_bad_counts_are_named(counts):
    with pytest.raises(ValueError, match="counts"):
        q.Observations(NO_CONFLICT, counts)


@pytest.mark.slow
def test_a_peak_in_a_tight_turn_stays_on_the_principal_branch():
    """Straight on from each turn, across a narrow gap, another curve fits better."""
    lone = [[20.8685, 13.2756, 5.8869], [4.8124, 23.3626, 20.9635], [17.6659, 6.7279, 10.8731]]
    pair = [
        [[28.8677, 5.3387, 15.6323], [15.3157, 11.6416, 14.4517], [10.6238, 7.9626, 22.1541]],
        [[14.7537, 16.7038, 16.8899], [22.4477, 29.86, 10.9285], [10.139, 20.7184, 24.3637]],
    ]
    for tables, counts in [
        ([lone], [[0.0646289, 0.9103364, 0.0250347]]),
        (pair, [[0.9992995, 0.0006288, 7.16e-05], [0.0007742, 0.9942303, 0.0049955]]),
    ]:
        data = list(map(q.Observations, map(q.SymmetricGame, tables), counts, strict=True))
        fit, lams = q.fit(q.Logit(), data), np.linspace(0.24, 0.28, 4001)
        solve_at = jax.jit(jax.vmap(q.solve, (None, 0)))
        logliks = sum(solve_at(d.game, q.Logit(lams)).log_probs @ d.counts for d in data)
        assert fit.status == "ok"
        assert_allclose(fit.model.lam, lams[logliks.argmax()], atol=2e-5)
        assert logliks.max() <= fit.loglik <= logliks.max() + 1e-5


def test_a_pooled_peak_on_the_brink_of_a_fold():
    tables = [
        [[0.4875, 26.8072, 14.9125], [13.799, 20.6574, 1.5469], [27.8888, 3.5041, 2.9578]],
        [[10.9463, 12.2605, 22.5162], [3.7381, 16.2874, 23.8477], [25.6334, 6.9915, 20.4176]],
    ]
    counts = [[0.3225573, 0.0360601, 0.6413826], [0.0933902, 0.8743007, 0.0323091]]
    data = list(map(q.Observations, map(q.SymmetricGame, tables), counts, strict=True))
    fit, fold = q.fit(q.Logit(), data), q.trace(data[1].game).folds()[1]
    at_fold = q.loglik(q.Logit(fold.lam), data[0]) + data[1].counts @ np.log(fold.probs)
    assert fit.status == "past_fold"
    assert fold.lam < fit.model.lam < 1.03 * fold.lam
    assert at_fold < fit.loglik < at_fold + 0.03


@pytest.mark.parametrize(
    ("tables", "counts"),
    [
        (
            [
                [
                    [19.604563, 3.059961, 8.712828],
                    [15.166496, 10.612915, 5.518767],
                    [8.737268, 27.317002, 4.352695],
                ],
                [
                    [11.910769, 5.93994, 26.369377],
                    [13.86855, 13.3233, 27.337317],
                    [27.05395, 14.058257, 10.649069],
                ],
            ],
            [[42.0, 13.0, 5.0], [2.0, 49.0, 9.0]],
        ),
        (
            [
                [
                    [28.237357, 8.326218, 2.189883],
                    [21.916325, 5.452881, 25.004113],
                    [28.800389, 11.118091, 3.838235],
                ],
                [
                    [21.031138, 2.548141, 4.886315],
                    [2.611451, 21.698489, 4.686404],
                    [10.928429, 17.632397, 9.730989],
                ],
            ],
            [[0.108247, 0.644576, 0.247177], [0.103957, 0.102731, 0.793312]],
        ),
    ],
)
def test_a_pooled_peak_at_the_tip_of_a_fold(tables, counts):
    fit = q.fit(
        q.Logit(), list(map(q.Observations, map(q.SymmetricGame, tables), counts, strict=True))
    )
    curves = [brute_force.symmetric_branch(table, 1, 0.0005) for table in tables]
    steady = int(np.all(np.diff(curves[1][0]) > 0))
    (lams, logs), (other_lams, other_logs) = curves[1 - steady], curves[steady]
    heights = logs @ counts[1 - steady] + np.interp(lams, other_lams, other_logs @ counts[steady])
    assert fit.ok and fit.errors[0] > 0
    assert_allclose([fit.model.lam, fit.loglik], [lams[heights.argmax()], heights.max()], atol=1e-5)


def test_a_likelihood_that_creeps_up_to_the_limit_is_infinite():
    tables = [[[0, 2, 0], [0, 2, 0], [1, 0, 0]], [[2, 1, 2], [0, 0, 0], [1, 2, 1]]]
    data = q.Observations(q.NormalFormGame(*tables), [[8, 12, 10], [22, 2, 6]])
    assert q.fit(q.Logit(), data).model.lam == np.inf
