"""CPU seconds of whole processes, against a script around Gambit and against release 0.1.

The release is taken from git, and runs on the same libraries. Each figure starts from an empty
cache, or from the one that the figure before it left.
"""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from common import ROOT, run_sections, show, unpack_release

import numpy as np
import pandas as pd

import quantal as q

GAMBIT = """
import sys
import numpy as np, pandas as pd, pygambit as gambit
from scipy import optimize

payoffs, choices = (pd.read_csv(f"{sys.argv[1]}/{name}.csv") for name in ("payoffs", "choices"))
games = []
for name, rows in payoffs.groupby("game"):
    table = rows.pivot(index="row", columns="col", values="row_payoff").to_numpy()
    counts = choices[choices.game == name].groupby("strategy")["count"].sum().to_numpy()
    # With two players, Gambit leaves the symmetric branch. Three in a ring stay on it.
    cube = np.dstack([table] * 3)
    ring = [np.moveaxis(cube, [0, 1, 2], np.roll([0, 1, 2], -p)) for p in range(3)]
    games.append((gambit.StrategicGame.from_arrays(*ring), counts))

def loss(lam):
    total = 0
    for game, counts in games:
        profile = gambit.qre.logit_solve_lambda(game, lam)[0].profile
        player = next(iter(game.players))
        total -= counts @ np.log([share for _, share in profile[player]])
    return total

print(optimize.minimize_scalar(loss, bounds=(0, 1)).x)
"""
NOTEBOOK = """
import quantal as q

data = q.read_experiment("stahl_wilson_1995")
models = [q.Logit(), q.Logit(q.Types.free(2)), q.Logit(q.Gamma()), q.LevelK()]
fits = {name: q.fit(model, data) for name, model in zip(("one", "two", "gamma", "levels"), models)}
for name, fit in fits.items():
    print(fit, q.profile(fit, data, "lam.mean" if name in ("two", "gamma") else "lam"))
print(q.homogeneity_test(fits["two"], data, 99), q.equality_test(q.Logit(), data))
print(q.compare(fits, data))
"""


def cpu_seconds(*arguments, cache, source=ROOT / "src"):
    environment = os.environ | {"PYTHONPATH": str(source), "XDG_CACHE_HOME": str(cache)}
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=environment, check=True, capture_output=True, text=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, done.stdout


def released(*arguments):
    with tempfile.TemporaryDirectory() as folder:
        source = unpack_release(folder)
        subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
        return cpu_seconds(*arguments, cache=folder, source=source)[0]


def write_experiment(data, folder):
    payoffs, choices = [], []
    for each in data:
        tables = list(map(np.asarray, each.game.as_profile(each.game.payoffs)))
        first, second = tables if each.game.per_player else (tables[0], tables[0].T)
        payoffs += [
            (each.name, f"s{i}", f"s{j}", first[i, j], second[i, j])
            for i, j in np.ndindex(first.shape)
        ]
        for role, counts in zip(("row", "col"), each.game.as_profile(each.counts), strict=False):
            choices += [(each.name, role, f"s{i}", n) for i, n in enumerate(counts.tolist())]
    columns = ["game", "row", "col", "row_payoff", "col_payoff"]
    pd.DataFrame(payoffs, columns=columns).to_csv(Path(folder, "payoffs.csv"), index=False)
    columns = ["game", "role", "strategy", "count"]
    pd.DataFrame(choices, columns=columns).to_csv(Path(folder, "choices.csv"), index=False)


def fit():
    show("quantal fit stahl_wilson_1995", "quantal, s", "Gambit's script, s", "times as long")
    with tempfile.TemporaryDirectory() as folder:
        write_experiment(q.read_experiment("stahl_wilson_1995"), folder)
        theirs, lam = min(cpu_seconds("-c", GAMBIT, folder, cache=folder) for _ in range(3))
        runs = [cpu_seconds("-m", "quantal", "fit", folder, cache=folder) for _ in range(4)]
    assert f"{float(lam):.4f}" == "0.1064" and "0.106383" in runs[0][1]
    for name, (ours, _) in (("empty cache", runs[0]), ("run again", min(runs[1:]))):
        show(name, ours, theirs, ours / theirs)


def audit():
    name, command = "rogers_palfrey_camerer_2009", ("-m", "quantal", "audit")
    show(f"quantal audit {name}", "now, s", "release with an empty cache, s", "times as fast")
    old = released(*command, name)
    with tempfile.TemporaryDirectory() as folder:
        write_experiment(q.simulate(q.Logit(q.Types([0.02, 0.4])), q.read_experiment(name)), folder)
        for case, source in (("empty cache", name), ("run again", name), ("other counts", folder)):
            new = cpu_seconds(*command, source, cache=folder)[0]
            show(case, new, old, old / new)


def library():
    show("program", "now, s", "release, s", "times as fast", "again with keep_compiled_code, s")
    for name, code in (("study", "import quantal as q; print(q.study())"), ("notebook", NOTEBOOK)):
        old, kept = released("-c", code), f"import quantal as q; q.keep_compiled_code()\n{code}"
        with tempfile.TemporaryDirectory() as folder:
            new, again = (cpu_seconds("-c", kept, cache=folder)[0] for _ in range(2))
        show(name, new, old, old / new, again)


run_sections([fit, audit, library])
