"""quantal beside pygambit, both on one core, in float64. Name sections to run only those."""

import contextlib
import itertools
import multiprocessing
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from common import FASTER, cold_and_warm, each, one_core, run_sections, seconds, show

one_core()

import jax
import numpy as np
import pygambit as gambit
from scipy import optimize, special

import quantal as q

rng = np.random.default_rng(2027)


def random_tables(count, shape):
    return rng.random((len(shape), count, *shape))


def gambit_games(tables, count):
    return [gambit.StrategicGame.from_arrays(*tables[:, index]) for index in range(count)]


def median_seconds(fn, items):
    """Gambit never returns on a few games, so a child times it, and gets 5 s for each."""
    times, context = [], multiprocessing.get_context("fork")

    def work(pipe, first):
        for item in items[first:]:
            signal.alarm(5)
            pipe.send(seconds(fn, item))

    while len(times) < len(items):
        ours, theirs = context.Pipe(duplex=False)
        child = context.Process(target=work, args=(theirs, len(times)))
        child.start()
        theirs.close()
        with contextlib.suppress(EOFError):
            while True:
                times.append(ours.recv())
        child.join()
        times += [np.inf] * bool(child.exitcode)
    if unfinished := times.count(np.inf):
        print(f"  Gambit did not finish {unfinished} of {len(times)}")
    return np.median(times)


def compare_solves(name, tables, lams, sample):
    games = gambit_games(tables, sample)
    theirs = each(
        lambda i: gambit.qre.logit_solve_lambda(games[i], float(lams[i]), **FASTER), range(sample)
    )
    cold, warm = cold_and_warm(jax.jit(jax.vmap(q.solve)), q.NormalFormGame(*tables), q.Logit(lams))
    show(name, 1e6 * warm / len(lams), 1e6 * theirs, theirs * len(lams) / warm, cold - warm)


def solve():
    show("games", "quantal, µs", "Gambit, µs", "ratio", "compiling, s")
    for size, count, sample in [
        (2, 100_000, 500),
        (3, 50_000, 300),
        (5, 20_000, 100),
        (10, 3000, 30),
        (30, 300, 5),
        (100, 30, 1),
    ]:
        compare_solves(
            f"{size}×{size}", random_tables(count, (size, size)), np.full(count, 10.0), sample
        )


def other_games():
    show("games", "quantal, µs", "Gambit, µs", "ratio", "compiling, s")
    for shape in [(2, 50), (2, 2, 2), (3, 3, 3), (2, 2, 2, 2), (3, 3, 3, 3)]:
        compare_solves(
            "×".join(map(str, shape)), random_tables(3000, shape), np.full(3000, 10.0), 20
        )
    tables, tens = random_tables(20_000, (3, 3)), np.full(20_000, 10.0)
    compare_solves("3×3, λ = 10,000", tables, 1000 * tens, 100)
    compare_solves("3×3, integers to 500, λ = 0.1", np.floor(500 * tables), tens / 100, 100)
    compare_solves(
        "3×3, λ = 1 but 1e6 in one lane of 100",
        tables,
        np.where(np.arange(20_000) % 100 == 99, 1e6, 1.0),
        100,
    )


def observed(tables):
    solutions = jax.jit(jax.vmap(q.solve, (0, None)))(q.NormalFormGame(*tables), q.Logit(10.0))
    return [rng.multinomial(100, np.asarray(x) * (1 - 1e-12)) for x in solutions.probs]


def gambit_data(tables, counts, sample):
    games = gambit_games(tables, sample)
    return [
        game.mixed_strategy_profile(data=[n[i].tolist() for n in counts])
        for i, game in enumerate(games)
    ]


def fit():
    """Gambit's median, as a few of its fits take a hundred times the rest."""
    show("games", "quantal, µs", "Gambit's median, µs", "ratio", "compiling, s")
    for size, count, sample in [(2, 20_000, 100), (3, 10_000, 100), (5, 4000, 40), (10, 1000, 10)]:
        tables = random_tables(count, (size, size))
        counts = observed(tables)
        theirs = median_seconds(gambit.qre.logit_estimate, gambit_data(tables, counts, sample))
        data = q.Observations(q.NormalFormGame(*tables), counts)
        cold, warm = cold_and_warm(jax.jit(jax.vmap(q.fit)), q.Logit(), data, repeats=3)
        show(f"{size}×{size}", 1e6 * warm / count, 1e6 * theirs, theirs * count / warm, cold - warm)


def single_calls():
    show("one warm call, no jit", "quantal, µs", "Gambit, µs", "ratio")
    for size in (2, 3, 10):
        tables, response = random_tables(60, (size, size)), q.Logit(10.0)
        ours = each(
            lambda g, r=response: q.solve(g, r).ok.item(),
            [q.NormalFormGame(*t) for t in tables.swapaxes(0, 1)],
            5,
        )
        theirs = each(
            lambda game: gambit.qre.logit_solve_lambda(game, 10.0, **FASTER),
            gambit_games(tables, 60),
        )
        show(f"solve {size}×{size}", 1e6 * ours, 1e6 * theirs, theirs / ours)
    tables = random_tables(60, (3, 3))
    counts = observed(tables)
    data = [
        q.Observations(q.NormalFormGame(*tables[:, i]), [n[i] for n in counts]) for i in range(60)
    ]
    ours = each(lambda one: q.fit(q.Logit(), one).ok.item(), data, 3)
    theirs = median_seconds(gambit.qre.logit_estimate, gambit_data(tables, counts, 60))
    show("fit 3×3", 1e6 * ours, 1e6 * theirs, theirs / ours)


def gradients():
    show("games", "value and gradient / value")
    for size, count in [(2, 50_000), (3, 50_000), (5, 10_000), (10, 2000), (100, 20)]:
        game, lams = q.NormalFormGame(*random_tables(count, (size, size))), np.full(count, 10.0)

        def value(lam, game):
            return q.solve(game, q.Logit(lam)).log_probs[0][0]

        plain, both = (
            cold_and_warm(jax.jit(jax.vmap(fn)), lams, game)[1]
            for fn in (value, jax.value_and_grad(value))
        )
        show(f"{size}×{size}", both / plain)


def probit():
    game, lams = q.NormalFormGame(*random_tables(5000, (3, 3))), np.full(5000, 10.0)
    logit, probit = (
        cold_and_warm(jax.jit(jax.vmap(q.solve)), game, kind(lams))[1]
        for kind in (q.Logit, q.Probit)
    )
    show("3×3 probit / logit", probit / logit)


def branches():
    tables = random_tables(1000, (3, 3))
    ours = cold_and_warm(jax.jit(jax.vmap(q.trace)), q.NormalFormGame(*tables))[1] / 1000
    theirs = median_seconds(gambit.qre.logit_solve_branch, gambit_games(tables, 60))
    show("whole 3×3 branches, µs; Gambit's median; ratio", 1e6 * ours, 1e6 * theirs, theirs / ours)


def nfg():
    """Gambit gets a minute."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "large.nfg"
        q.write_nfg(q.NormalFormGame(*rng.integers(0, 1000, (2, 1000, 1000))), path)
        command = [sys.executable, "-c", f"import pygambit; pygambit.read_nfg({str(path)!r})"]
        try:
            theirs = seconds(lambda: subprocess.run(command, timeout=60, check=True).returncode)
        except subprocess.TimeoutExpired:
            theirs = "over 60"
        show("reading a million cells, s; Gambit", seconds(q.read_nfg, path), theirs)


def plain_trial(trial):
    table, lams = trial

    def excess(x):
        return special.softmax(np.outer(lams, table @ x), 1).mean(0) - x

    probs = optimize.root(excess, np.full(len(table), 1 / len(table))).x
    game = gambit.StrategicGame.from_arrays(table, table.T)
    gambit.qre.logit_estimate(game.mixed_strategy_profile(data=[abs(probs).tolist()] * 2))


def study():
    results, trials = q.study().sweep, []
    for (index, design), trial in itertools.product(enumerate(results.designs), range(40)):
        game, truth = q.draw_trial(results.key(trial, index), **design)
        trials.append((np.asarray(game.payoffs), np.asarray(truth.lam.values)))
    ours = cold_and_warm(lambda: q.study().summary.size, repeats=2)[1] / 8013
    theirs = median_seconds(plain_trial, trials)
    show(
        "default study, µs a trial; SciPy and Gambit's median; ratio",
        1e6 * ours,
        1e6 * theirs,
        theirs / ours,
    )


run_sections([solve, fit, other_games, single_calls, gradients, probit, branches, nfg, study])
