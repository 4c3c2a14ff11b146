"""A while loop that, under any nest of `vmap`s, becomes one queue of lanes.

`jax.vmap` of `lax.while_loop` keeps every lane until the slowest ends, and works on the whole
batch at once, outside the cache. Here the maps only record their axes. The schedule is chosen
when the program is lowered, once the batch size and the device are known.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int, PyTree

from quantal.arrays import rows_of
from quantal.jax_internals import batched_primitive
from quantal.lanes.schedule import SHORT_QUEUE, Loop, run_batch


def run(loop: Loop, inputs: PyTree) -> PyTree:
    """The result of `loop` on `inputs`, which gradients do not pass through.

    The loop's functions must take every traced value from `inputs`, not from a closure.
    """
    leaves, structure = jax.tree.flatten(lax.stop_gradient(inputs))
    leaves = [lax.convert_element_type(leaf, jnp.result_type(leaf)) for leaf in leaves]
    one_lane = jax.tree.unflatten(
        structure, [jax.ShapeDtypeStruct(a.shape, a.dtype) for a in leaves]
    )
    shapes, result_structure = jax.tree.flatten(loop.output_shapes(one_lane))
    structures = structure, result_structure
    outputs = _queued(*leaves, loop=loop, structures=structures, shapes=tuple(shapes))
    return jax.tree.unflatten(result_structure, outputs)


def blockwise(fn: Callable, *args: PyTree, footprint: int, lanes_last: bool = True) -> PyTree:
    """`fn(*args)` without gradients; under `vmap`, a block of lanes at a time."""
    leaves, structure = jax.tree.flatten(args)
    examples = jax.tree.unflatten(
        structure, [jax.ShapeDtypeStruct(jnp.shape(a), jnp.result_type(a)) for a in leaves]
    )
    traced, shapes = jax.make_jaxpr(fn, return_shape=True)(*examples)

    def result(inputs: PyTree, _: None) -> PyTree:
        outputs = jax.core.eval_jaxpr(traced.jaxpr, traced.consts, *jax.tree.leaves(inputs))
        return jax.tree.unflatten(jax.tree.structure(shapes), map(jnp.asarray, outputs))

    return run(Loop(result, footprint, lanes_last=lanes_last, shapes=shapes), args)


def each(fn: Callable) -> Callable:
    """`vmap(fn)`, but one at a time where the batch is short and the device a CPU."""

    def mapped(*batch: PyTree) -> PyTree:
        count = len(jax.tree.leaves(batch)[0])
        if 1 < count < SHORT_QUEUE and jax.default_backend() == "cpu":
            return lax.map(lambda one: fn(*one), batch)
        return jax.vmap(fn)(*batch)

    return mapped


def first_few(fn: Callable, count: Int[Array, ""], batch: PyTree) -> PyTree:
    """`vmap(fn)(batch)`, of which only the first `count` results are wanted.

    A CPU takes those one at a time, so one program serves any number of them at no waste.
    """
    if jax.default_backend() != "cpu":
        return jax.vmap(fn)(batch)
    one, width = jax.jit(fn), len(jax.tree.leaves(batch)[0])
    shapes = one.eval_shape(rows_of(batch, 0))

    def add(lane: Array, results: PyTree) -> PyTree:
        take = functools.partial(lax.dynamic_index_in_dim, index=lane, keepdims=False)
        put = functools.partial(lax.dynamic_update_index_in_dim, index=lane, axis=0)
        return jax.tree.map(put, results, one(jax.tree.map(take, batch)))

    blank = jax.tree.map(lambda a: jnp.zeros((width, *a.shape), a.dtype), shapes)
    return lax.fori_loop(0, count, add, blank)


def _lowered(
    *arrays: Array, loop: Loop, structures: Any, shapes: tuple, batch: tuple[int, ...], on_cpu: bool
) -> list[Array]:
    inputs, results = map(jax.tree.unflatten, structures, (arrays, shapes), strict=True)
    return run_batch(loop, inputs, results, batch, on_cpu)


_queued = batched_primitive("lane_loop", _lowered)
