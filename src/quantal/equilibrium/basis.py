"""The unknowns of the equilibrium conditions: each strategy's payoff against the best one's.

Measured from an unplayed strategy, exact ties between played ones would drown in rounding. The
best strategy needs no unknown, so the last strategy takes its slot.
"""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from quantal.segments import max_within, sum_within, take


class Basis(eqx.Module):
    """For one decision point. Everything is a select, which vectorises over lanes."""

    best: Array

    def _is_best(self, array: Array) -> Array:
        return lax.broadcasted_iota(self.best.dtype, array.shape, 0) == self.best

    def _of_best(self, array: Array) -> Array:
        return jnp.where(self._is_best(array), array, 0).sum(0, keepdims=True)

    def less_best(self, array: Array) -> Array:
        return array - self._of_best(array)

    def others(self, array: Array) -> Array:
        return jnp.where(self._is_best(array[:-1]), array[-1:], array[:-1])

    def expand(self, unknowns: Array) -> Array:
        """Undo `others`, with zero for the best strategy."""
        kept = jnp.where(self._is_best(unknowns), 0, unknowns)
        return jnp.concatenate([kept, self._of_best(unknowns)])


class _JoinedBasis(Basis):
    """For many decision points. `best` marks one action of each."""

    sizes: tuple[int, ...] = eqx.field(static=True)

    def _slots(self) -> tuple[np.ndarray, np.ndarray]:
        """The actions that have a slot, and the last action at the point of each."""
        last = np.repeat(np.cumsum(self.sizes) - 1, self.sizes)
        kept = np.flatnonzero(np.arange(len(last)) < last)
        return kept, last[kept]

    def _of_best(self, array: Array) -> Array:
        return sum_within(_where(self.best, array, 0), self.sizes)

    def others(self, array: Array) -> Array:
        kept, last = self._slots()
        return _where(take(self.best, kept), take(array, last), take(array, kept))

    def expand(self, unknowns: Array) -> Array:
        kept = self._slots()[0]
        if not len(kept):
            return jnp.zeros((len(self.best), *unknowns.shape[1:]), unknowns.dtype)
        slots = np.maximum(np.searchsorted(kept, np.arange(len(self.best)), "right") - 1, 0)
        has_slot = np.isin(np.arange(len(self.best)), kept)
        own = _where(has_slot, take(unknowns, slots), 0)
        return _where(self.best, 0, _where(has_slot, own, self._of_best(own)))


def _where(rows: Array, chosen: Array | int, other: Array | int) -> Array:
    rank = max(jnp.ndim(chosen), jnp.ndim(other))
    return jnp.where(rows.reshape(-1, *[1] * (rank - 1)), chosen, other)


def basis_at(gaps: Array, sizes: tuple[int, ...]) -> Basis:
    """The basis for payoffs whose largest is 0 at each decision point."""
    actions = lax.iota(gaps.dtype, len(gaps))
    best = max_within(jnp.where(gaps == 0, actions, 0), sizes)
    if len(sizes) == 1:
        return Basis(lax.optimization_barrier(best))
    return _JoinedBasis(lax.optimization_barrier(best == actions), sizes)
