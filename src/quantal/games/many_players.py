"""A normal form's tables, evaluated for all of its players at once."""

import math
from collections.abc import Callable, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from quantal.arrays import dot
from quantal.games.form import Form
from quantal.games.game import Game, Profile, Subtract
from quantal.games.joined import JoinedGame
from quantal.parameters import replaced
from quantal.segments import firsts

Half = Float[Array, "players own_profiles other_profiles"]


class ManyPlayers(JoinedGame):
    """The players stand in two halves, so that most of an average is one matrix product."""

    payoffs: tuple[Half, Half]
    point_sizes: tuple[int, ...] = eqx.field(static=True)

    def __init__(self, tables: Sequence[Array]):
        self.point_sizes, half = tables[0].shape, len(tables) // 2
        stacked = jnp.stack(tables).reshape(len(tables), math.prod(self.point_sizes[:half]), -1)
        self.payoffs = stacked[:half], stacked[half:].swapaxes(1, 2)

    @property
    def roles(self) -> Form:
        return Form(tuple(zip(self.point_sizes)), True)

    def _halves(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each player's action in each profile of its half, and its stride among those profiles."""
        starts, halves = firsts(self.point_sizes), []
        for players in np.split(np.arange(len(starts)), [len(self.payoffs[0])]):
            sizes = np.take(self.point_sizes, players)
            actions = np.indices(sizes).reshape(len(sizes), -1) + starts[players, None]
            halves.append((actions, sizes.prod() // sizes.cumprod()[:, None]))
        return halves

    def _averaged(self, tables: Sequence[Half], probs: Array) -> Profile:
        terms, actions = [], [actions for actions, _ in self._halves()]
        for table, own, other in zip(tables, actions, reversed(actions), strict=True):
            itself = np.eye(len(own), dtype=bool)[:, :, None]
            # The derivative of `jnp.prod` takes twice as long.
            weights = math.prod(jnp.where(itself, 1, probs[own][:, None]))
            terms.append(weights * dot(table, math.prod(probs[other])))
        # Each action sums its own terms. Without the barrier, XLA computes them again for each.
        owners = np.equal.outer(np.arange(len(probs)), np.concatenate(actions, None))
        joined = lax.optimization_barrier(jnp.concatenate([each.ravel() for each in terms]))
        return (lax.optimization_barrier(dot(owners.astype(joined.dtype), joined)),)

    def _less(self, steps: Array) -> list[Half]:
        """Each payoff, less what its player would get by moving this many actions back."""
        return [
            table
            - jax.vmap(lambda a, rows: a[rows])(
                table, np.arange(own.shape[1])[None] - steps[own] * strides
            )
            for table, (own, strides) in zip(self.payoffs, self._halves(), strict=True)
        ]

    def expected_payoffs(self, probs: Profile) -> Profile:
        return self._averaged(self.payoffs, probs[0])

    def payoff_differences(self, probs: Profile, subtract: Sequence[Subtract]) -> Profile:
        return self._averaged(self._less(subtract[0](jnp.arange(*self.sizes))), probs[0])

    def payoff_ranges(self) -> Float[Array, " 1"]:
        own = np.concatenate([np.arange(size) for size in self.point_sizes])

        def widest(steps: Array) -> Array:
            return jnp.maximum(*(abs(each).max() for each in self._less(jnp.minimum(own, steps))))

        return lax.map(widest, np.arange(max(self.point_sizes))).max(keepdims=True)

    def map_payoffs(self, fn: Callable[[Array], Array]) -> Game:
        return replaced(self, payoffs=tuple(map(fn, self.payoffs)))
