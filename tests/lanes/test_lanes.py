"""However lanes are scheduled and laid out, each gets what it would get alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import quantal as q
from quantal import lanes
from quantal.lanes.layout import map_lanes_last


def collatz_by_hand(number):
    path = [number]
    while path[-1] > 1:
        path.append(3 * path[-1] + 1 if path[-1] % 2 else path[-1] // 2)
    return path[:-1]


def collatz(number, offset):
    def advance(_, state):
        value, steps = state
        return (jnp.where(value % 2, 3 * value + 1, value // 2), steps + 1), (steps, [value])

    loop = lanes.Loop(
        lambda inputs, state: state[1] + inputs[1],
        footprint=1,
        start=lambda inputs: (inputs[0], 0 * inputs[0]),
        running=lambda state: state[0] > 1,
        advance=advance,
        log_length=5,
    )
    return lanes.run(loop, (number, offset))


@pytest.mark.parametrize("count", [0, 1, 7, 100, 1000], ids="{} lanes".format)
def test_loops_of_unequal_length_in_a_nest_of_maps(count):
    numbers, offsets = np.arange(count) + 2, np.array([0, 1000])
    steps, (log,) = jax.jit(jax.vmap(jax.vmap(collatz, (0, None)), (None, 0)))(numbers, offsets)
    paths = list(map(collatz_by_hand, numbers.tolist()))
    assert_array_equal(steps, np.array(list(map(len, paths)))[None] + offsets[:, None])
    assert_array_equal(log[1], np.reshape([[*path, 0, 0, 0, 0][:5] for path in paths], (-1, 5)))


def test_lanes_last_agrees_with_vmap():
    def fn(table, shared):
        mixed = jnp.einsum("ij,j->i", table, shared) + table.T.max(0) * table[1:].sum()
        return jnp.concatenate([jnp.sort(mixed), table.reshape(-1)[::4]]), shared * 2

    tables, shared = np.random.default_rng(0).normal(size=(9, 3, 3)), np.arange(3.0)
    ours = map_lanes_last(fn, 9, (np.moveaxis(tables, 0, -1), shared), (True, False))
    jax.tree.map(assert_allclose, ours, jax.vmap(fn, (0, None), -1)(tables, shared))


def test_only_the_first_few_are_wanted():
    squares = jax.jit(lambda count: lanes.first_few(jnp.square, count, jnp.arange(5.0)))
    assert_array_equal(squares(3)[:3], [0, 1, 4])


@pytest.mark.parametrize(("size", "count"), [(2, 300), (14, 300), (13, 1000)])
def test_the_optimised_code_that_users_run(size, count):
    """The other tests compile without optimising, which rounds differently."""
    games = q.NormalFormGame(*np.random.default_rng(size).random((2, count, size, size)))
    options = {"xla_backend_optimization_level": 3} if jax.default_backend() == "cpu" else None
    solve_all = jax.jit(jax.vmap(q.solve, (0, None)), compiler_options=options)
    solutions = solve_all(games, q.Logit(12.0))
    row, column = map(np.asarray, solutions.probs)
    for probs, payoffs in (
        (row, np.einsum("gij,gj->gi", games.payoffs[0], column)),
        (column, np.einsum("gij,gi->gj", games.payoffs[1], row)),
    ):
        assert_allclose(probs, jax.nn.softmax(12 * payoffs), atol=1e-12)
    alone = q.solve(jax.tree.map(lambda a: a[7], games), q.Logit(12.0))
    assert_allclose(row[7], alone.probs[0], atol=1e-10)
