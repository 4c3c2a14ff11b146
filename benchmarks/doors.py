"""Every public function in a new process: first call, warm call and peak memory."""

import tempfile

from common import process, run_sections, show

SET_UP = """
import time
import jax, numpy as np, quantal as q
rng = np.random.default_rng(0)
def bimatrix(*shape): return q.NormalFormGame(*rng.random((2, *shape)))
def games(n): return [q.SymmetricGame(a) for a in rng.random((n, 3, 3))]
def panel(n, subjects, rounds): return q.simulate(types, q.design(games(n), subjects, rounds))
def batched(fn): return jax.jit(jax.vmap(fn, (0, None)))
game, even = bimatrix(3, 3), q.SymmetricGame(np.eye(3))
types, two = q.Logit(q.Types([1, 3, 8])), q.Logit(q.Types.free(2))
data = q.datasets.load("stahl_wilson_1995")
{before}
def call():
    result = {call}
    jax.block_until_ready(result); return time.perf_counter()
ends = [time.perf_counter(), call(), call(), call()]
print(ends[1] - ends[0], np.diff(ends)[1:].min())
"""
FIT = "fit = q.fit(two, data)"
LARGE_NFG = "g = bimatrix(1000, 1000); q.write_nfg(g, 'g.nfg')"
ROWS = (
    "import pandas as pd; g = dict(g=even); "
    "pd.DataFrame(dict(strategy=rng.integers(1, 4, {n}), subject=rng.integers(0, 10**4, {n})))"
    ".to_csv('c.csv', index=False)"
)
# What is set up first, and the call that is timed.
CALLS = [
    ("", "q.solve(game, q.Logit(10.0))"),
    ("large = bimatrix(300, 300)", "q.solve(large, q.Logit(100.0))"),
    ("eight = q.NormalFormGame(*rng.random((8,) + (2,) * 8))", "q.solve(eight, q.Logit(100.0))"),
    ("hundred = q.NPlayerGame(lambda n: 1 / (1 + n), 100, 3)", "q.solve(hundred, types)"),
    ("", "q.solve(game, q.RandomUtility(q.Gamma(2, 5), q.noise.Cauchy()))"),
    ("gradient = jax.jit(jax.grad(lambda r: q.solve(game, r).probs[0][0]))", "gradient(types)"),
    (
        "million = bimatrix(10**6, 3, 3); solves = batched(q.solve)",
        "solves(million, q.Logit(10.0))",
    ),
    ("", "q.trace(game).folds()"),
    ("large = bimatrix(30, 30)", "q.trace(large).at(np.arange(100.0))"),
    ("branch = q.trace(even)", "q.side_branches(branch)"),
    ("", "q.trace_through(even, q.Logit(10.0), [0.98, 0.01, 0.01])"),
    ("", "q.equilibria(game, q.Logit(30.0))"),
    ("", "q.dynamics(game, types, np.ones((2, 3)), np.arange(100))"),
    ("", "q.growth_rate(even, types, np.ones(3) / 3)"),
    ("g = q.NormalFormGame(*np.ones((6,) + (4,) * 6))", "q.as_symmetric(g)"),
    ("", "q.homogeneous_lambda(types, np.geomspace(1e-3, 1e3, 1000))"),
    ("", "q.lambda_limits(types)"),
    ("", "q.lambda_bounds(types, np.geomspace(1e-3, 1e3, 1000), 10)"),
    ("", "q.compatible_lambda(q.Logit(2.0), 1, np.linspace(0, 9, 1000))"),
    ("", "q.misleading_population(q.Logit(2.0), 1, 100)"),
    ("", "q.error_rate_range(q.Logit(2.0), 1, 0.01)"),
    ("", "q.measure_bias(game, types)"),
    ("", "q.loglik(types, data)"),
    ("", "q.fit(q.Logit(), data)"),
    ("", "q.fit(two, data)"),
    ("", "q.fit(q.Logit(q.Gamma()), data)"),
    ("million = panel(10, 10_000, 10)", "q.fit(two, million)"),
    ("", "q.simulate(types, q.design(games(10), 100, 10))"),
    (FIT, "q.profile(fit, data)"),
    (FIT, "q.bootstrap(fit, data, 199)"),
    (FIT, "q.homogeneity_test(fit, data, 99)"),
    (FIT, "q.compare({'two': fit}, data)"),
    ("", "q.equality_test(q.Logit(), data)"),
    ("", "q.write_report(q.audit(data, models=['two types']), 'audit.html')"),
    ("tree = q.library.centipede(6)", "q.solve(tree, types)"),
    ("", "q.fit(q.Logit(), q.read_experiment('mckelvey_palfrey_1992'))"),
    ("", "q.precision(types, data)"),
    ("", "q.power(types, q.design(games(6), 40, 2))"),
    (FIT, "q.best_games(fit, data)"),
    (FIT, "q.table({'two': fit}).to_latex()"),
    (FIT, "(q.save_fit(fit, 'fit.json'), q.load_fit('fit.json'))"),
    (LARGE_NFG, "q.write_nfg(g, 'g.nfg')"),
    (LARGE_NFG, "q.read_nfg('g.nfg')"),
    ("np.savetxt('g.csv', rng.random((300, 300)), delimiter=',')", "q.read_game('g.csv')"),
    (ROWS.format(n=10**6), "q.read_experiment('c.csv', games=g)"),
    ("", "q.sweep(lambda key: dict(x=jax.random.normal(key)), trials=10**6).summary()"),
    ("", "q.study()"),
    ("s = q.study(out='s').sweep", "q.summarise_study(q.open_sweep('s'))"),
    ("s = q.study(3, strategies=2).sweep", "q.draw_trial(s.key(0), **s.designs[0])"),
    ("branch = q.trace(game)", "q.plot.branch(branch).figure.savefig('branch.png')"),
]
GROWTH = {
    "games": (
        "many = [q.Observations(g, [5, 9, 7]) for g in games({n})]",
        "q.fit(q.Logit(), many)",
        500,
    ),
    "types": ("r = q.Logit(q.Types(rng.random({n}) * 20))", "q.solve(game, r)", 10_000),
    "subjects, 100 rows each": ("many = panel(10, {n}, 10)", "q.fit(two, many)", 1000),
    "rows, read and fitted": (
        ROWS,
        "q.fit(q.Logit(), q.read_experiment('c.csv', games=g))",
        500_000,
    ),
}


def measure(before, call):
    with tempfile.TemporaryDirectory() as folder:
        code = f"import os; os.chdir({folder!r})" + SET_UP.format(before=before, call=call)
        _, memory, output = process("-c", code)
    return *map(float, output.split()), memory


def functions():
    show("call", "first, s", "warm, ms", "peak MB")
    for before, call in CALLS:
        first, warm, memory = measure(before, call)
        show(f"`{call}`", first, 1e3 * warm, memory)


def growth():
    show("ten times the", "from", "first call ×", "warm call ×", "peak memory ×")
    for name, (before, call, count) in GROWTH.items():
        small, large = (measure(before.format(n=n), call) for n in (count, 10 * count))
        show(name, count, *(b / a for a, b in zip(small, large, strict=True)))


run_sections([functions, growth])
