"""Game trees, at McKelvey and Palfrey's (1998) agent equilibrium."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from quantal.agents.responses import Response
from quantal.alignment import reorder_axes
from quantal.games import tree_nodes, tree_values
from quantal.games.form import Form
from quantal.games.formula import FormulaGame
from quantal.games.game import Game, Profile, Worth, felt_by_each
from quantal.games.joined import JoinedResponse
from quantal.games.points import PointGame
from quantal.games.tables import NormalFormGame
from quantal.games.tree_outline import outline
from quantal.games.tree_paths import Paths
from quantal.games.tree_shape import Tables
from quantal.games.tree_strategies import strategic_form
from quantal.games.tree_values import Outlook
from quantal.label_resolution import LabelSet
from quantal.parameters import NONNEGATIVE, any_traced, checked, replaced
from quantal.segments import runs
from quantal.text import Printable

# Each further own move costs a kind of agent one more sweep of the tree.
_MOST_MOVES_OF_A_KIND = 250


class TreeGame(Printable, PointGame, FormulaGame):
    """A tree of `Move`s, `Chance`s and leaves, with perfect recall. A leaf lists the payoffs.

    Players stand in the order of `players`, or else of their first moves, or of their numbers.
    `payoffs` has a row for each leaf, depth first.
    """

    paths: Paths

    per_player: ClassVar[bool] = True

    def __init__(self, root: Any, *, players: Sequence | None = None, title: str = ""):
        shape, chances, payoffs, self.labels = tree_nodes.flattened(root, players, title)
        self.table = checked(payoffs, "payoffs")
        self.paths = Paths(shape, checked(chances, "chances", NONNEGATIVE))

    def with_payoffs(self, payoffs: Any) -> TreeGame:
        """The same tree with other `payoffs`. Under `vmap`, this makes a batch."""
        payoffs = checked(reorder_axes(payoffs, self.get_payoff_axes(), "payoffs"), "payoffs")
        if payoffs.shape[-2:] != (wanted := (len(self.tables.leaves), len(self.points))):
            raise ValueError(
                f"payoffs must have shape {wanted}, for leaves and players, not {payoffs.shape}"
            )
        return self._with_table(payoffs)

    def get_payoff_axes(self) -> list[LabelSet]:
        return [self.names.get_leaf_labels(len(self.tables.leaves)), LabelSet(self.names.players)]

    def strategic_form(self) -> NormalFormGame:
        """The reduced strategic form. Its quantal response equilibrium is not the tree's."""
        self.check_shapes()
        certain = tuple(jnp.zeros(size, self.dtype) for size in self.sizes)
        prizes = self.paths.outcomes(certain)[:, None] * self.payoffs
        table = strategic_form(self.tables, prizes, self.names)
        return StrategicForm(table, self) if self.tables.draws else table

    def __str__(self) -> str:
        if any_traced(self) or self.payoffs.ndim > 2 or self.paths.chances.ndim > 1:
            return repr(self)
        points = list(self.form.listed(self.labels))
        numbers = map(np.asarray, (self.paths.chances, self.payoffs))
        return outline(self.tables, points, self.names.leaves, *numbers)

    @property
    def tables(self) -> Tables:
        return self.paths.tables

    @property
    def points(self) -> tuple[tuple[int, ...], ...]:
        return self.tables.points

    @property
    def form(self) -> Form:
        return Form(self.points, True, "infoset")

    @property
    def dtype(self) -> Any:
        return jnp.result_type(float, *jax.tree.leaves((self.table, self.params, self.factor)))

    def check_shapes(self) -> None:
        if self.payoffs.ndim != 2 or self.paths.chances.ndim != 1:
            raise ValueError(
                f"payoffs must have 2 axes, but have shape {self.payoffs.shape}; "
                "for a batch of games, use jax.vmap"
            )

    def details(self) -> Paths:
        return self.paths

    def map_outcomes(self, worth: Worth) -> Game:
        return self._with_table(jnp.stack(felt_by_each(list(self.payoffs.T), worth), 1))

    def seen(self, probs: Profile, log_probs: Profile) -> tuple[Array, Array]:
        return jnp.concatenate(probs), jnp.concatenate(log_probs)

    def payoffs_facing(self, seen: tuple, responses: Sequence[Response] | None = None) -> Profile:
        tables = self.tables
        outlook = Outlook.of(tables, self.paths.edges(seen[1:]), self.payoffs)
        if responses is None:
            return self.split(outlook.values(tables, seen[0]))
        if tables.own_depth >= _MOST_MOVES_OF_A_KIND:
            raise ValueError(
                f"a player moves up to {tables.own_depth + 1:,} times; with kinds of agent, the "
                f"limit is {_MOST_MOVES_OF_A_KIND}"
            )
        return self.split(outlook.values_ahead(tables, JoinedResponse(responses, self.points)))

    @property
    def looks_ahead(self) -> bool:
        return self.tables.own_depth > 0

    def log_reach(self, log_probs: Profile) -> Profile:
        by_set = self.tables.own_paths.sum(jnp.concatenate(log_probs))
        return self.split(runs(self.tables.sizes).spread(by_set))

    def visits(self, log_probs: Profile) -> Profile:
        reach = tree_values.node_reach(self.tables, self.paths.edges(log_probs))
        return self.split(runs(self.tables.sizes).spread(self.tables.members.sum(reach)))

    def payoff_ranges(self) -> Float[Array, " players"]:
        return jnp.where(np.array(self.sizes) > 0, jnp.ptp(self.payoffs, 0), 0)

    def payoff_levels(self) -> Float[Array, " players"]:
        return jnp.where(np.array(self.sizes) > 0, abs(self.payoffs).max(0), 0)

    @property
    def rounds_to_settle(self) -> int | None:
        # With nothing hidden, each round settles one more level from the leaves up.
        return None if self.tables.hidden.sizes else int(self.tables.depth.max())

    @property
    def cells(self) -> int:
        tables = self.tables
        return len(tables.moves.prizes) * (tables.num_actions - len(tables.sizes))


class StrategicForm(NormalFormGame):
    """The strategic form of a `tree` with chance, whose preferences apply to the tree's leaves."""

    tree: TreeGame = eqx.field(repr=False)

    def __init__(self, table: NormalFormGame, tree: TreeGame):
        self.payoffs = table.payoffs
        self.labels = table.labels
        self.tree = tree.with_labels(None)

    def _with_tree(self, tree: Any) -> Game:
        return tree.strategic_form().with_labels(self.labels)

    def map_payoffs(self, fn: Callable[[Array], Array]) -> Game:
        return self._with_tree(self.tree.map_payoffs(fn))

    def map_outcomes(self, worth: Worth) -> Game:
        return self._with_tree(self.tree.map_outcomes(worth))

    def get_payoff_axes(self) -> list[LabelSet]:
        return self.tree.get_payoff_axes()

    def scaled(self, factor: Array) -> Game:
        payoffs = tuple(table * factor for table in self.payoffs)
        return replaced(self, payoffs=payoffs, tree=self.tree.scaled(factor))

    def standard_form(self, responses: tuple) -> tuple[Game, tuple]:
        return NormalFormGame(*self.payoffs).standard_form(responses)
