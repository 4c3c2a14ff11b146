"""Batches beside release 0.1, which git unpacks, on one core and the same libraries."""

import os
import sys
import tempfile

from common import ROOT, cold_and_warm, one_core, process, seconds, show, unpack_release

JOBS = [
    *(f"solve {size}" for size in (2, 3, 5, 10, 30)),
    *(f"fit {size}" for size in (2, 3, 5, 10)),
    *("types 3", "gamma 3", "probit 3", "study 3"),
]


def microseconds(job, size):
    one_core()
    import jax
    import numpy as np

    import quantal as q

    rng, solve_all = np.random.default_rng(16), jax.jit(jax.vmap(q.solve, (0, None)))
    if job == "study":
        runs = [seconds(lambda: q.study(60_000, strategies=size, progress=False)) for _ in range(3)]
        return 1e6 * min(runs) / 60_000
    count = 300_000 // size**2 // {"solve": 1, "types": 1, "probit": 5}.get(job, 15)
    game = q.NormalFormGame(*rng.random((2, count, size, size)))
    others = {
        "types": q.Logit(q.Types([2, 8, 20])),
        "gamma": q.Logit(q.Gamma(2, 5)),
        "probit": q.Probit(10),
    }
    fn, arguments = solve_all, (game, others.get(job, q.Logit(10.0)))
    if job == "fit":
        counts = [rng.multinomial(100, np.asarray(x) * (1 - 1e-12)) for x in fn(*arguments).probs]
        fn, arguments = (
            jax.jit(jax.vmap(q.fit, (None, 0))),
            (q.Logit(), q.Observations(game, counts)),
        )
    return 1e6 * cold_and_warm(fn, *arguments)[1] / count


def compare():
    with tempfile.TemporaryDirectory() as folder:
        sources = unpack_release(folder), ROOT / "src"
        show("job", "release 0.1, µs", "now, µs", "ratio")
        for job in JOBS:
            times = []
            for source in sources:
                os.environ["PYTHONPATH"] = str(source)
                times.append(float(process(__file__, *job.split())[2]))
            show(job, *times, times[0] / times[1])


print(microseconds(sys.argv[1], int(sys.argv[2]))) if sys.argv[1:] else compare()
