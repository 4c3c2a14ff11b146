"""The schedule that a GPU uses, run on the CPU, gives the results of the CPU's own."""

import jax
import numpy as np
import pytest
from known_trees import signalling
from numpy.testing import assert_allclose

import quantal as q
from quantal import cache
from quantal.lanes import loop, schedule

rng = np.random.default_rng(0)
SMALL_GAMES = q.NormalFormGame(*rng.random((2, 50, 3, 3)))
LARGE_GAMES = q.NormalFormGame(*rng.random((2, 5, 14, 14)))
TREE = signalling()
TREE_PAYOFFS = rng.random((20, *TREE.payoffs.shape))
TYPES = q.Logit(q.Types([1.0, 8.0]))
COUNTS = tuple(rng.integers(1, 30, (2, 50, 3)))


def solve_batch(games, response):
    return jax.jit(jax.vmap(lambda game: q.solve(game, response).probs))(games)


def solve_trees():
    return jax.jit(jax.vmap(lambda a: q.solve(TREE.with_payoffs(a), TYPES).probs))(TREE_PAYOFFS)


def fit_batch():
    return jax.jit(jax.vmap(q.fit))(q.Logit(), q.Observations(SMALL_GAMES, COUNTS)).loglik


def fit_two_types():
    data = q.read_experiment("stahl_wilson_1995")[:6]
    return q.fit(q.Logit(q.Types.free(2)), data, starts=2).loglik


JOBS = [
    pytest.param(lambda: solve_batch(SMALL_GAMES, TYPES), id="small tables"),
    pytest.param(lambda: solve_batch(LARGE_GAMES, q.Logit(9.0)), id="large tables"),
    pytest.param(solve_trees, id="trees"),
    pytest.param(fit_batch, id="one lam"),
    pytest.param(fit_two_types, id="two types"),
]


@pytest.mark.slow
@pytest.mark.parametrize("run_job", JOBS)
def test_both_schedules_agree(run_job, monkeypatch):
    expected = run_job()
    block_widths = []

    def run_as_on_gpu(job, inputs, shapes, batch, _):
        block_widths.append(schedule._block_width(job, int(np.prod(batch)), False))
        return schedule.run_batch(job, inputs, shapes, batch, False)

    monkeypatch.setattr(loop, "run_batch", run_as_on_gpu)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    # Little memory makes blocks narrower than the batch, so that they are refilled.
    monkeypatch.setattr(schedule, "_MEMORY_FLOATS", 1 << 12)
    monkeypatch.setattr(cache, "_folder", None)
    jax.clear_caches()
    try:
        actual = run_job()
    finally:
        jax.clear_caches()
    assert max(block_widths) > 1
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-7), actual, expected)
