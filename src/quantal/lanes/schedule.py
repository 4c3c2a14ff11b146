"""How a batch of loops shares a device: a block of lanes, refilled as they finish."""

import dataclasses
import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int, PyTree

from quantal.jax_internals import as_one_kernel
from quantal.lanes.layout import map_lanes_last

# A CPU otherwise takes lanes one at a time, in a loop that XLA makes one kernel of. Side by side
# they are faster only if there are many, and each is so small that a block stays in the cache.
# Larger lanes take seconds longer to compile that way, which only a long queue repays.
SHORT_QUEUE, _SMALL_LANE, _LONG_QUEUE, _MEDIUM_LANE = 33, 256, 256, 530
# Likewise for lanes that `can_unroll`.
_QUEUE_TO_UNROLL, _LARGE_LANE = 1000, 2048
# Up to here, calling a pass's hundred kernels one by one takes longer than their arithmetic.
_KERNEL_FLOATS = 1024
# Wider blocks stop gaining, and with a power of two rows would evict each other from the cache.
_CPU_WIDTH = 120
# Enough to fill a GPU, in about a gigabyte.
_MEMORY_FLOATS = 1 << 24

unrolling = jax.make_user_context(False)
"""Whether the pass being traced runs side by side so often that longer code pays for itself."""


@dataclasses.dataclass(frozen=True, eq=False)
class Loop:
    """One lane's work: `state = start(inputs)`, `advance` it while `running`, take the `result`.

    With a `log_length`, `advance` returns `(state, (slot, rows))`. Each row is written to its own
    log at that slot, or dropped if the slot is past the end, and the loop returns `(result, logs)`.
    `footprint` is the size of the largest array that one lane makes.
    """

    result: Callable[[PyTree, PyTree], PyTree]
    footprint: int
    start: Callable[[PyTree], PyTree] = lambda inputs: None
    running: Callable[[PyTree], Bool[Array, ""]] = lambda state: jnp.array(False)
    advance: Callable[[PyTree, PyTree], PyTree] | None = None
    passes_per_refill: int = 4
    log_length: int = 0
    lanes_last: bool = True
    """False if the arrays are long anyway: then plain `vmap`, or on a CPU no map at all."""
    can_unroll: bool = False
    """Whether `advance` has arithmetic that is far faster side by side, once `unrolling`."""
    shapes: PyTree = None
    """Those of the result, if they are known already."""

    def output_shapes(self, inputs: PyTree) -> PyTree:
        if self.shapes is not None:
            return self.shapes
        state = jax.eval_shape(self.start, inputs)
        result = jax.eval_shape(self.result, inputs, state)
        if not self.log_length or self.advance is None:
            return result
        _, (_, rows) = jax.eval_shape(self.advance, inputs, state)
        return result, [jax.ShapeDtypeStruct((self.log_length, *a.shape), a.dtype) for a in rows]


def _unrolls(loop: Loop, count: int) -> bool:
    return loop.can_unroll and count >= _QUEUE_TO_UNROLL and loop.footprint <= _LARGE_LANE


def _block_width(loop: Loop, count: int, on_cpu: bool) -> int:
    """As many lanes as stay in a CPU's cache, or as fill a GPU."""
    if not on_cpu:
        return min(count, 1 << max(0, (_MEMORY_FLOATS // loop.footprint).bit_length() - 1))
    largest = _SMALL_LANE if count < _LONG_QUEUE else _MEDIUM_LANE
    is_alone = count < SHORT_QUEUE or loop.footprint > largest or not loop.lanes_last
    return min(count, 1 if is_alone and not _unrolls(loop, count) else _CPU_WIDTH)


class _Block:
    """The inputs of the lanes being worked on, and the loop's functions mapped over them."""

    def __init__(
        self, loop: Loop, inputs: PyTree, batch: tuple[int, ...], lanes: Int[Array, " lanes"]
    ):
        self.width, depth = len(lanes), len(batch)
        self.lanes_last = loop.lanes_last and self.width > 1
        self.has_lanes = jax.tree.map(lambda a: math.prod(a.shape[:depth]) > 1, inputs)

        def load(array: Array, has_lanes: bool) -> Array:
            shape, size = array.shape[depth:], math.prod(array.shape[depth:])
            if not has_lanes:
                return array.reshape(shape)
            row = lanes
            if array.shape[:depth] != batch:
                position = jnp.unravel_index(lanes, batch)
                row = jnp.ravel_multi_index(position, array.shape[:depth], mode="clip")
            if not self.lanes_last:
                return (
                    array.reshape(math.prod(array.shape[:depth]), *shape).at[row].get(mode="clip")
                )
            # Gather number by number: XLA would turn a transpose into a change of layout,
            # and carry that layout, lanes first, through the whole loop.
            index = row[None] * size + jnp.arange(size)[:, None]
            return array.reshape(-1).at[index].get(mode="clip").reshape(*shape, self.width)

        self.inputs = jax.tree.map(load, inputs, self.has_lanes)

    def map(self, fn: Callable, *states: PyTree) -> PyTree:
        args = (self.inputs, *states)
        has_lanes = (self.has_lanes, *jax.tree.map(lambda _: True, states))
        if self.lanes_last:
            return map_lanes_last(fn, self.width, args, has_lanes)
        if self.width > 1:
            axes = jax.tree.map(lambda mapped: 0 if mapped else None, has_lanes)
            return jax.vmap(fn, axes, axis_size=self.width)(*args)
        args = jax.tree.map(lambda a, mapped: a[0] if mapped else a, args, has_lanes)
        return jax.tree.map(lambda a: a[None], fn(*args))

    def by_lane(self, array: Array) -> Array:
        return jnp.moveaxis(array, -1, 0) if self.lanes_last else array


def run_batch(
    loop: Loop, inputs: PyTree, shapes: PyTree, batch: tuple[int, ...], on_cpu: bool
) -> list[Array]:
    """Run every lane. Each input has the batch's axes in front, of length 1 where shared."""
    count = math.prod(batch)
    blank = jax.tree.map(lambda a: jnp.zeros((count, *a.shape), a.dtype), shapes)
    outputs, log = blank if loop.log_length else (blank, None)
    outputs = jax.tree.leaves(outputs)
    width = _block_width(loop, count, on_cpu)
    refills = 1 < width < count

    def running(block: _Block, state: PyTree) -> Bool[Array, " lanes"]:
        return block.map(lambda _, its_state: loop.running(its_state), state)

    def work(block: _Block, lanes: Array, state: PyTree, log: list | None) -> tuple:
        """Advance the block until it is time to refill it."""
        advance = loop.advance
        if advance is None:
            return state, log

        def one_pass(carry: tuple) -> tuple:
            state, log, passes = carry
            with unrolling(on_cpu and _unrolls(loop, count)):
                live, moved = running(block, state), block.map(advance, state)
            if log is not None:
                moved, (slot, rows) = moved
                place, pairs = (jnp.where(live, lanes, count), slot), zip(log, rows, strict=True)
                log = [a.at[place].set(block.by_lane(row), mode="drop") for a, row in pairs]
            return (_select(live, moved, state) if width > 1 else moved), log, passes + 1

        def unfinished(carry: tuple) -> Array:
            return carry[2] < loop.passes_per_refill if refills else running(block, carry[0]).any()

        passes: Callable = functools.partial(lax.while_loop, unfinished, one_pass)
        if on_cpu and loop.footprint <= _KERNEL_FLOATS:
            passes = as_one_kernel(passes)
        return passes((state, log, 0))[:2]

    def results(block: _Block, state: PyTree) -> list[Array]:
        return list(map(block.by_lane, jax.tree.leaves(block.map(loop.result, state))))

    def whole_block(first: Array | int, carry: tuple) -> tuple:
        lanes = first + jnp.arange(width)
        block = _Block(loop, inputs, batch, lanes)
        state, log = work(block, lanes, block.map(loop.start), carry[1])
        pairs = zip(carry[0], results(block, state), strict=True)
        return [lax.dynamic_update_slice_in_dim(a, new, first, 0) for a, new in pairs], log

    def refill_and_work(carry: tuple) -> tuple:
        outputs, log, lanes, state, free, issued = carry
        lanes = jnp.where(free, issued + jnp.cumsum(free) - 1, lanes)
        block = _Block(loop, inputs, batch, lanes)
        state, log = work(block, lanes, _select(free, block.map(loop.start), state), log)
        done = ~running(block, state) | (lanes >= count)
        rows = jnp.where(done, lanes, count)
        pairs = zip(outputs, results(block, state), strict=True)
        outputs = [a.at[rows].set(new, mode="drop") for a, new in pairs]
        return outputs, log, lanes, state, done, issued + free.sum()

    if refills and loop.advance is not None:
        lanes = jnp.arange(width)
        state = jax.eval_shape(lambda: _Block(loop, inputs, batch, lanes).map(loop.start))
        state = jax.tree.map(jnp.zeros_like, state)
        outputs, log, *_ = lax.while_loop(
            lambda carry: (carry[5] < count) | ~carry[4].all(),
            refill_and_work,
            (outputs, log, lanes, state, jnp.ones(width, bool), 0),
        )
    elif width < count:
        # The last block overlaps the one before it, so that all have one shape.
        outputs, log = lax.fori_loop(
            0,
            -(-count // width),
            lambda i, carry: whole_block(jnp.minimum(i * width, count - width), carry),
            (outputs, log),
        )
    elif count:
        outputs, log = whole_block(0, (outputs, log))
    return [a.reshape((*batch, *a.shape[1:])) for a in jax.tree.leaves((outputs, log))]


def _select(mask: Bool[Array, " lanes"], new: PyTree, old: PyTree) -> PyTree:
    return jax.tree.map(lambda a, b: lax.select(jnp.broadcast_to(mask, a.shape), a, b), new, old)
