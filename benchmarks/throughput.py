"""Batched solves and fits a second on the default device, which is how GPU figures are taken."""

from common import cold_and_warm, show

import jax
import numpy as np

import quantal as q

rng = np.random.default_rng(0)
scale = 1 if jax.default_backend() == "gpu" else 40
print(jax.devices()[0].device_kind, "JAX", jax.__version__)
show("task", "batch", "millions a second", "compiling, s")
for size, count in [(2, 4_000_000), (3, 4_000_000), (5, 1_000_000), (10, 200_000), (30, 8000)]:
    count //= scale
    game = q.NormalFormGame(*rng.random((2, count, size, size)))
    response = q.Logit(np.full(count, 10.0))
    solve_all = jax.jit(jax.vmap(q.solve))
    cold, warm = cold_and_warm(solve_all, game, response, repeats=3)
    show(f"solve {size}×{size}", count, count / warm / 1e6, cold - warm)
    if size == 3:
        data = jax.tree.map(
            lambda a, n=count // 10: a[:n], q.Observations(game, solve_all(game, response).probs)
        )
        cold, warm = cold_and_warm(jax.jit(jax.vmap(q.fit)), q.Logit(), data, repeats=2)
        show("fit 3×3", count // 10, count / 10 / warm / 1e6, cold - warm)
