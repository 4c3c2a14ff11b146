"""Beliefs, reach and the values of actions in a tree, in programs of one size for any tree."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.lax import optimization_barrier as once
from jaxtyping import Array, Float

from quantal.games.tree_shape import Tables, ancestors
from quantal.quadrature import IMPOSSIBLE
from quantal.segments import Segments, max_within, sum_within, take

# Up to so many steps are written out, where XLA can fuse them with their neighbours.
_UNROLLED = 2

Edges = Float[Array, " labels"]
"""The log-chances of all the actions, and then of chance's edges."""


def beliefs(tables: Tables, edges: Edges) -> Array:
    """At the nodes of `tables.hidden`, followed by a 1. A set that chance never reaches is even."""
    evidence, sizes, _ = tables.hidden
    if not sizes:
        return jnp.ones(1, edges.dtype)
    log_reach = once(jnp.maximum(evidence.sum(edges), IMPOSSIBLE / 2))
    odds = once(jnp.exp(log_reach - lax.stop_gradient(max_within(log_reach, sizes))))
    return jnp.append(odds * (1 / sum_within(odds, sizes)), 1)


def node_reach(tables: Tables, edges: Edges) -> Float[Array, " nodes"]:
    """Each round doubles the length of path that every node has summed."""

    def doubled(sums: Array, above: Array) -> tuple[Array, None]:
        return sums + jnp.append(sums, 0)[above], None

    parents = np.where(tables.depth > 0, tables.parent, len(tables.parent))
    own = jnp.concatenate([jnp.zeros(1, edges.dtype), take(edges, tables.label[1:])])
    return jnp.exp(lax.scan(doubled, own, ancestors(parents, int(tables.depth.max())))[0])


class Outlook(NamedTuple):
    """What the others' play and chance leave each move with, whatever its player does later."""

    belief: Float[Array, " moves"]
    prize: Float[Array, " moves"]
    """The payoff to expect from the plays in which its player never moves again."""
    arrival: Float[Array, " moves"]
    """The chance of coming to its node, once the player's earlier move is made."""

    @staticmethod
    def of(tables: Tables, edges: Edges, payoffs: Float[Array, "leaves players"]) -> Outlook:
        # Without barriers, XLA would work out each step again for every gather that reads it.
        moves, edges = tables.moves, once(edges)
        prizes = jnp.exp(moves.to_prizes.sum(edges)) * take(payoffs.ravel(), moves.prizes)
        belief = take(once(beliefs(tables, edges)), moves.origins)
        arrival = jnp.exp(moves.to_moves.sum(edges))
        return once(Outlook(belief, moves.prizes_by_move.sum(once(prizes)), arrival))

    def _by_action(self, tables: Tables, values: Array) -> Array:
        actions = tables.moves.actions
        by_action = Segments(np.arange(len(actions)), actions, tables.num_actions)
        return once(by_action.sum(once(self.belief * values)))

    def values(self, tables: Tables, own: Float[Array, " actions"]) -> Array:
        """Of each action, to a player who goes on by the chances `own`.

        A round passes values up by 1, 2, 4 or more of the player's moves.
        """

        def doubled(state: tuple[Array, Array], above: Array) -> tuple[tuple, None]:
            values, onward = state
            further = jnp.append(onward, 0)[above]
            return (values + _passed_up(onward * values, above), onward * further), None

        state = self.prize, self.arrival * take(own, tables.moves.actions)
        steps = ancestors(tables.moves.earlier, tables.own_depth)
        return self._by_action(tables, _scanned(doubled, state, steps)[0])

    def values_ahead(self, tables: Tables, choose: Callable[[Array], Array]) -> Array:
        """The same for a player whose later chances are what it will `choose` at their values."""
        moves = tables.moves

        def look_further(values: Array, _: Array) -> tuple[Array, None]:
            onward = self.arrival * take(choose(self._by_action(tables, values)), moves.actions)
            return self.prize + _passed_up(onward * values, moves.earlier), None

        steps = np.zeros(tables.own_depth, np.int32)
        return self._by_action(tables, _scanned(look_further, self.prize, steps))


def _passed_up(values: Array, above: Array) -> Array:
    if isinstance(above, np.ndarray):
        rows = np.flatnonzero(above < len(above))
        return Segments.of(rows, above[rows], len(above)).sum(once(values))
    return jax.ops.segment_sum(values, above, len(above))


def _scanned[State](step: Callable, state: State, rows: np.ndarray) -> State:
    if len(rows) > _UNROLLED:
        return lax.scan(step, state, rows)[0]
    for row in rows:
        state = step(state, row)[0]
    return state
