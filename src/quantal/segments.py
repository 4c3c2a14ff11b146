"""Sums and maxima over groups of an array's rows that are known before the program is compiled.

XLA's scatters are slow, so groups of about one length are gathered into a table instead.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

# A table may be this many times as large as its groups.
_MOST_PADDING = 4
# Up to here, a table's columns are combined one by one, which needs no kernel of its own.
_FEW_COLUMNS = 4


def take(values: Any, rows: np.ndarray) -> Array:
    """`values[rows]`, as a slice where that will do."""
    values, flat = jnp.asarray(values), rows.ravel()
    first = int(flat[0]) if len(flat) else 0
    if np.array_equal(flat, first + np.arange(len(flat))):
        return values[first : first + len(flat)].reshape(*rows.shape, *values.shape[1:])
    return values.at[rows.astype(np.int32)].get(
        mode="promise_in_bounds", wrap_negative_indices=False
    )


class Segments(NamedTuple):
    """Row `rows[i]` belongs to group `groups[i]`, of `size` in all. The groups come in order."""

    rows: np.ndarray
    groups: np.ndarray
    size: int

    @staticmethod
    def of(rows: Any, groups: Any, count: int) -> Segments:
        order = np.argsort(groups := np.asarray(groups, int), stable=True)
        return Segments(np.asarray(rows, int)[order], groups[order], count)

    def sum(self, values: Array) -> Array:
        return self._reduce(values, jnp.add, jnp.sum, jax.ops.segment_sum, 0)

    def max(self, values: Array) -> Array:
        return self._reduce(values, jnp.maximum, jnp.max, jax.ops.segment_max, -np.inf)

    def spread(self, by_group: Array) -> Array:
        """Each group's value, for each of its members."""
        return take(by_group, self.groups)

    def _reduce(
        self, values: Array, pair: Callable, whole: Callable, scatter: Callable, blank: float
    ) -> Array:
        if not len(self.rows):
            return jnp.full((self.size, *values.shape[1:]), blank, values.dtype)
        lengths = np.bincount(self.groups, minlength=self.size)
        width = lengths.max()
        if width > _FEW_COLUMNS and width * self.size > _MOST_PADDING * len(self.rows):
            return scatter(take(values, self.rows), self.groups, self.size, True)
        real = np.arange(width) < lengths[:, None]
        table = self.rows[np.maximum(real.cumsum().reshape(real.shape) - 1, 0)]

        def cells(rows: np.ndarray, real: np.ndarray) -> Array:
            taken = take(values, rows)
            mask = real.reshape(real.shape + (1,) * (values.ndim - 1))
            return taken if real.all() else jnp.where(mask, taken, blank)

        if width <= _FEW_COLUMNS:
            return functools.reduce(pair, map(cells, table.T, real.T, strict=True))
        return whole(cells(table, real), 1)


@functools.lru_cache(256)
def runs(sizes: tuple[int, ...]) -> Segments:
    """Groups of these sizes that lie side by side."""
    return Segments(np.arange(sum(sizes)), np.repeat(np.arange(len(sizes)), sizes), len(sizes))


def sum_within(values: Array, sizes: tuple[int, ...]) -> Array:
    """The sum of each run of rows, shaped to broadcast against them."""
    if len(sizes) == 1:
        return values.sum(0, keepdims=values.ndim > 1)
    return runs(sizes).spread(runs(sizes).sum(values))


def max_within(values: Array, sizes: tuple[int, ...]) -> Array:
    return values.max() if len(sizes) == 1 else runs(sizes).spread(runs(sizes).max(values))


def firsts(sizes: tuple[int, ...]) -> np.ndarray:
    """Where each run begins."""
    return np.cumsum(sizes, dtype=int) - np.array(sizes, int)
