"""Array code that is written once, and runs in JAX under a transformation and else in NumPy.

Compiling costs about 10 ms an operation, so steps that run once on a few numbers are not compiled.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from quantal.jax_internals import is_tracing

SHORT_SUM = 12
"""Up to so many terms, arithmetic written out beats a library's, and is quick to compile."""


class _Arrays:
    def __getattr__(self, name: str) -> Any:
        return getattr(jnp if is_tracing() else np, name)


xp: Any = _Arrays()


def fetched(tree: PyTree) -> PyTree:
    """The results of a compiled program, as arrays for `xp`."""
    return tree if is_tracing() else jax.tree.map(np.asarray, tree)


def rows_of(tree: PyTree, rows: Any) -> PyTree:
    return jax.tree.map(lambda array: array[rows], tree)


def select(condition: Any, chosen: PyTree, other: PyTree) -> PyTree:
    return jax.tree.map(lambda a, b: xp.where(condition, a, b), chosen, other)


def segment_sum(values: Any, segments: Any, count: int) -> Any:
    if is_tracing():
        return jax.ops.segment_sum(values, segments, count)
    sums = np.zeros((count, *values.shape[1:]), values.dtype)
    np.add.at(sums, segments, values)
    return sums


def repeated(step: Callable, times: int, state: PyTree) -> PyTree:
    if is_tracing():
        return jax.lax.fori_loop(0, times, lambda _, state: step(state), state)
    return functools.reduce(lambda state, _: step(state), range(times), state)


def inverse_of(matrix: Any) -> Any:
    """Not finite if there is none, in NumPy as in JAX."""
    try:
        return 1 / matrix if len(matrix) == 1 else xp.linalg.inv(matrix)
    except np.linalg.LinAlgError:
        return np.full_like(matrix, np.nan)


def dot(left: Any, right: Any) -> Any:
    """`jnp.dot` in full precision, which a GPU does not give float32 by default.

    A short sum is written out, as XLA cannot make one kernel of a loop that calls a library.
    """
    if len(right) > SHORT_SUM or left.size > SHORT_SUM**3:
        return jnp.dot(left, right, precision="highest")
    left = left.reshape(left.shape + (1,) * (right.ndim - 1))
    return (left * jnp.expand_dims(right, range(left.ndim - right.ndim))).sum(-right.ndim)


def identity(size: int, dtype: Any) -> Any:
    """A large one is computed, as a constant would be stored in the program."""
    return (np if size <= SHORT_SUM**2 else jnp).eye(size, dtype=dtype)
