"""Where play leads in a tree, and back from leaves to the moves that were made."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from quantal.compiling import compiled
from quantal.games import tree_nodes, tree_values
from quantal.games.form import Form
from quantal.games.game import Profile
from quantal.games.tree_shape import Shape, Tables, tables_of
from quantal.games.tree_values import Edges
from quantal.parameters import NONNEGATIVE, field
from quantal.quadrature import floored_log
from quantal.segments import runs, take


class Paths(eqx.Module):
    """A tree's shape and chances, which say where any play leads."""

    shape: Shape = eqx.field(static=True, repr=False)
    chances: Float[Array, " draws"] = field(NONNEGATIVE)

    @property
    def tables(self) -> Tables:
        return tables_of(self.shape)

    def edges(self, log_probs: Profile) -> Edges:
        return jnp.concatenate([*log_probs, floored_log(self.chances).astype(log_probs[0].dtype)])

    def beliefs(self, log_probs: Profile) -> tuple:
        lengths = iter(np.bincount(self.tables.members.groups).tolist())
        points = tuple(tuple(next(lengths) for _ in sizes) for sizes in self.tables.points)
        form = Form(points, True, "infoset")
        return form.nested(form.split(_mapped(_beliefs, self, log_probs)))

    def outcomes(self, log_probs: Profile) -> Float[Array, " leaves"]:
        return _mapped(_outcomes, self, log_probs)

    def moves_to(self, leaves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every move on the way to these leaves: which of them it leads to, and its action."""
        table = self.ways()[leaves]
        which, step = np.nonzero(table >= 0)
        return which, table[which, step]

    def ways(self) -> np.ndarray:
        """The actions that lead to each leaf, filled up with −1."""
        actions, leaves, count = self.tables.ways
        step = np.arange(len(leaves)) - np.searchsorted(leaves, leaves)
        table = np.full((count, step.max(initial=0) + 1), -1, np.int32)
        table[leaves, step] = actions
        return table

    def leaf_factors(self, log_probs: Float[Array, " actions"]) -> Float[Array, "players leaves"]:
        """Each player's part in the chance of each leaf. The first's includes chance's own."""
        tables = self.tables
        own = runs(tables.sizes).spread(tables.own_paths.sum(log_probs)) + log_probs
        last = tables.label[tables.last_move[tables.leaves]].T
        factors = take(jnp.append(jnp.exp(own), 1), np.where(last < 0, len(own), last))
        return factors.at[0].multiply(_outcomes(self, (0 * log_probs,)))

    def are_first_moves(self, actions: np.ndarray) -> np.ndarray:
        return np.repeat(self.tables.previous < 0, self.tables.sizes)[actions]

    def are_openings(self, actions: np.ndarray) -> np.ndarray:
        """Whether nobody ever moves before these."""
        tables, (nodes, sets, _) = self.tables, self.tables.members
        follows = np.bincount(sets, tables.last_move[nodes].any(1)) > 0
        return np.repeat(~follows, tables.sizes)[actions]

    def is_consistent(self) -> Bool[Array, " nodes"]:
        sums = runs(self.tables.draws).sum(jnp.asarray(self.chances))
        return abs(sums - 1) <= tree_nodes.ROUNDING


def _beliefs(paths: Paths, log_probs: Profile) -> Array:
    tables = paths.tables
    hidden = tree_values.beliefs(tables, paths.edges(log_probs))
    return take(hidden, tables.hidden.places[tables.members.rows])


def _outcomes(paths: Paths, log_probs: Profile) -> Array:
    return take(tree_values.node_reach(paths.tables, paths.edges(log_probs)), paths.tables.leaves)


@compiled
def _mapped(fn: Any, paths: Paths, log_probs: Profile) -> Array:
    """Over any leading axes, for a batch of solutions."""
    signature = ",".join(["(c)", *(f"(a{role})" for role in range(len(log_probs)))]) + "->(n)"
    return jnp.vectorize(
        lambda chances, *own: fn(Paths(paths.shape, chances), own), signature=signature
    )(paths.chances, *log_probs)
