"""Warm calls beside strataq, sgamesolver and plain SciPy, all on one core."""

import contextlib
import importlib.util
import io
import tempfile
from pathlib import Path

from common import cold_and_warm, each, one_core, run_sections, show

one_core()

import jax
import numpy as np
import pandas as pd
import plain_scipy as plain

import quantal as q

rng = np.random.default_rng(2028)


def versus(job, ours, theirs, difference=lambda a, b: abs(np.asarray(a) - b).max(), repeats=3):
    (cold, warm), other = cold_and_warm(ours, repeats=repeats), cold_and_warm(theirs, repeats=1)[1]
    gap = float(difference(ours(), theirs())) if difference else ""
    show(job, cold, 1e3 * warm, 1e3 * other, other / warm, gap)


def heading():
    show("job", "first, s", "warm, ms", "peer, ms", "ratio", "difference")


def by_strataq(tables, lam):
    import strataq

    return np.hstack(strataq.logit_qre(strataq.DenseTensorGame(tuple(tables)), lam).sigma)


def by_sgamesolver(tables, lam):
    import sgamesolver

    np.NaN = np.nan  # sgamesolver 1.0.2 predates NumPy 2.
    with contextlib.redirect_stdout(io.StringIO()):
        path = sgamesolver.homotopy.QRE(sgamesolver.SGame.one_shot_game(tables))
        path.solver_setup()
        path.solver.t_target = lam
        return path.y_to_sigma_V_t(path.solver.start()["y"])[0].ravel()


def packages():
    show("games", "peer", "peer, µs", "ratio to a call", "ratio to a batch", "elsewhere")
    for size, lam in [(3, 10.0), (3, 50.0), (10, 10.0)]:
        tables, response = rng.random((2000, 2, size, size)), q.Logit(lam)
        batch = q.NormalFormGame(*tables.swapaxes(0, 1))
        solve_all = jax.jit(jax.vmap(q.solve, (0, None)))
        batched = cold_and_warm(solve_all, batch, response)[1] / len(tables)
        right, sample = np.hstack(solve_all(batch, response).probs)[:100], tables[:100]
        single = each(lambda t, r=response: q.solve(q.NormalFormGame(*t), r).ok.item(), sample)
        for name, peer in (("strataq", by_strataq), ("sgamesolver", by_sgamesolver)):
            if importlib.util.find_spec(name):
                found = np.array([peer(t, lam) for t in sample])
                theirs = each(lambda t, peer=peer, lam=lam: peer(t, lam), sample, 1)
                elsewhere = f"{np.mean(~(abs(found - right).max(1) < 1e-4)):.0%}"
                ratios = theirs / single, theirs / batched
                show(f"{size}×{size}, λ = {lam:g}", name, 1e6 * theirs, *ratios, elsewhere)


def equilibrium():
    heading()
    table, lams, thirds = rng.random((3, 3)), np.array([1.0, 3.0, 8.0]), np.full(3, 1 / 3)
    game, many = q.SymmetricGame(table), 10 * rng.random(1000)
    for name, ours, theirs in [
        ("three types", q.Logit(q.Types(lams)), plain.logit(lams, thirds)),
        ("1,000 types", q.Logit(q.Types(many)), plain.logit(many, np.full(1000, 1e-3))),
        ("gamma", q.Logit(q.Gamma(2.0, 2.0)), plain.gamma_logit(2.0, 2.0)),
        ("probit", q.Probit(4.0), plain.probit(4.0)),
        ("Cauchy", q.RandomUtility(4.0, q.noise.Cauchy()), plain.cauchy(4.0)),
    ]:
        versus(
            f"solve, {name}",
            lambda ours=ours: q.solve(game, ours).probs,
            lambda theirs=theirs: plain.solve(table, theirs),
        )
    times = np.arange(100.0)
    versus(
        "dynamics",
        lambda: q.dynamics(game, q.Logit(q.Types(lams)), thirds, times),
        lambda: plain.dynamics(table, plain.logit(lams, thirds), thirds, times),
    )
    table += np.eye(3)
    versus(
        "equilibria",
        lambda: q.equilibria(q.SymmetricGame(table), q.Logit(10.0)),
        lambda: plain.equilibria(table, plain.logit([10.0], np.ones(1))),
        lambda ours, theirs: len(ours) - len(theirs),
    )


def bias():
    heading()
    lams = np.array([1.0, 3.0, 8.0])
    for count in (1, 100_000):
        gaps = np.geomspace(1e-2, 1e2, count)
        for kind, peer in [
            (q.Logit, plain.homogeneous_lambda),
            (q.Probit, plain.homogeneous_probit_lambda),
        ]:
            response = kind(q.Types(lams))
            versus(
                f"homogeneous_lambda, {kind.__name__}, {count:,} gaps",
                lambda r=response, gaps=gaps: q.homogeneous_lambda(r, gaps),
                lambda peer=peer, gaps=gaps: peer(lams, gaps),
            )


def estimation():
    heading()
    data = q.datasets.load("stahl_wilson_1995")
    tables, counts = np.array([d.game.payoffs for d in data]), np.array([d.counts for d in data])
    types, theta = q.Logit(q.Types([0.05, 0.3])), np.log([0.05, 0.3, 1])
    versus(
        "loglik",
        lambda: q.loglik(types, data),
        lambda: plain.loglik(plain.two_types(theta), tables, counts),
    )
    for name, model, family, start in [
        ("two types", q.Logit(q.Types.free(2)), plain.two_types, theta),
        ("gamma", q.Logit(q.Gamma()), plain.gamma, np.log([2, 0.1])),
    ]:
        starts = start + 0.5 * rng.normal(size=(8, len(start)))
        versus(
            f"fit, {name}",
            lambda model=model: q.fit(model, data).loglik,
            lambda family=family, starts=starts: plain.fit(family, starts, tables, counts)[0],
            lambda ours, theirs: ours - theirs,
        )
    fit, estimate = q.fit(types, data), plain.fit(plain.two_types, [theta], tables, counts)[1]
    versus(
        "bootstrap, 32 times",
        lambda: q.bootstrap(fit, data, 32).draws,
        lambda: plain.bootstrap(plain.two_types, estimate, tables, counts, 32),
        None,
    )


def rows():
    heading()
    tables, lams = rng.random((10, 3, 3)), np.array([1.0, 3.0, 8.0])
    games = {f"g{number}": q.SymmetricGame(table) for number, table in enumerate(tables)}
    design = q.design(list(games.values()), 10_000, 10)
    versus(
        "simulate, a million choices",
        lambda: len(q.simulate(q.Logit(q.Types(lams)), design)),
        lambda: plain.simulate(tables, lams, 10_000, 10),
        None,
    )
    columns = {"game": list(games), "strategy": [1, 2, 3], "subject": 10_000, "round": 10}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "choices.csv"
        frame = pd.DataFrame({name: rng.choice(each, 10**6) for name, each in columns.items()})
        frame.to_csv(path, index=False)
        versus(
            "read_experiment, a million rows",
            lambda: len(q.read_experiment(path, games=games)),
            lambda: pd.read_csv(path).groupby(["game", "subject", "strategy"]).size().size,
            None,
        )


run_sections([packages, equilibrium, bias, estimation, rows])
