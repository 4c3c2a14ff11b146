"""How a game's actions are laid out: one flat array for each role inside, and nested for users."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np

from quantal.alignment import align_entries, align_weights, get_axis_labels
from quantal.label_resolution import LabelSet, Numbered, make_default_names
from quantal.parameters import any_traced


class Labels(NamedTuple):
    """Names for a game, its roles, and the actions in each role's flat array."""

    title: str
    players: tuple[str, ...]
    strategies: tuple[tuple[str, ...], ...]
    points: tuple[tuple[str, ...], ...] | None = None
    """Each role's information sets or signals."""
    aliases: tuple[tuple[str, ...], ...] | None = None
    """The numbers that a file gave those sets."""
    leaves: tuple[str, ...] | None = None
    recipe: tuple[tuple[str, Any], ...] | None = None
    """The `kind` and the parameters by which a file named a game of the library."""

    def get_point_labels(self, role: int) -> LabelSet:
        """Return the names and numbers of one role's information sets or signals."""
        assert self.points is not None
        names = self.points[role]
        default_numbers = names if isinstance(names, Numbered) else ()
        return LabelSet(names, self.aliases[role] if self.aliases else default_numbers)

    def get_leaf_labels(self, leaf_count: int) -> LabelSet:
        """Return the leaves' labels and numbers. A leaf without a label is named by its number."""
        numbers = make_default_names(leaf_count)
        pairs = zip(self.leaves or numbers, numbers, strict=True)
        return LabelSet(tuple(label or number for label, number in pairs), numbers)


class Point(NamedTuple):
    """A place where one role chooses. `span` is within that role's array."""

    role: int
    player: str
    name: str
    actions: tuple[str, ...]
    span: slice


class Form(NamedTuple):
    points: tuple[tuple[int, ...], ...]
    """The number of actions at each decision point of each role."""
    per_player: bool
    """Whether users see a tuple with an entry for each role."""
    told_by: Literal["", "infoset", "signal"] = ""
    """What tells a role's points apart. Sets come as a tuple, and signals as a table's rows."""
    columns: int = 0
    """Of such a table, if some actions are legal nowhere."""

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(map(sum, self.points))

    @property
    def all_points(self) -> tuple[int, ...]:
        return tuple(itertools.chain.from_iterable(self.points))

    def split(self, joined: Any) -> tuple:
        """A profile from its arrays side by side along the last axis. Any surplus is left out."""
        return tuple(joined[..., span] for span in spans(self.sizes))

    def _legal(self, sizes: tuple[int, ...]) -> np.ndarray:
        return np.arange(max(self.columns, *sizes)) < np.array(sizes)[:, None]

    def nested(self, profile: Sequence, illegal: Any = 0.0) -> Any:
        """A profile in the shape that users see."""

        def of_role(array: Any, sizes: tuple[int, ...]) -> Any:
            array = array if any_traced(array) else np.asarray(array)
            if self.told_by == "infoset":
                return tuple(array[..., span] for span in spans(sizes))
            legal = self._legal(sizes)
            table = array[..., legal.cumsum().reshape(legal.shape) - 1]
            mask = legal.reshape((1,) * (array.ndim - 1) + legal.shape)
            return table if legal.all() else _library(table).where(mask, table, illegal)

        roles = tuple(map(of_role, profile, self.points, strict=True) if self.told_by else profile)
        return roles if self.per_player else roles[0]

    def flat(self, arrays: Any, what: str = "the arrays") -> tuple:
        """Undo `nested`."""
        roles = tuple(arrays) if self.per_player else (arrays,)
        if not self.told_by:
            return roles
        if len(roles) != len(self.points):
            raise ValueError(f"{what} list {len(roles)} players, not {len(self.points)}")
        return tuple(self._flat_role(*pair, what) for pair in zip(roles, self.points, strict=True))

    def _flat_role(self, nested: Any, sizes: tuple[int, ...], what: str) -> Any:
        library = _library(nested)
        if self.told_by == "infoset":
            parts = list(map(library.asarray, nested))
            if (given := [each.shape[-1:] for each in parts]) != list(zip(sizes)):
                raise ValueError(
                    f"{what} need {list(sizes)!r:.80} actions at a player's information sets, "
                    f"but have shapes {given!r:.80}"
                )
            return library.concatenate(parts, -1) if parts else np.zeros(0)
        table, legal = library.asarray(nested), self._legal(sizes)
        if table.shape[-2:] != legal.shape:
            raise ValueError(
                f"{what} need a row for each signal and a column for each action, "
                f"{legal.shape}, but have shape {table.shape}"
            )
        if library is np and (table[..., ~legal] > 0).any():
            raise ValueError(f"{what} have an action that its signal does not allow")
        return table[(..., *legal.nonzero())]

    def aligned(self, arrays: Any, names: Labels, what: str, values: Sequence[float] = ()) -> tuple:
        """`flat` for `arrays` whose players, points or actions may carry labels.

        `values` are the numbers that one population's actions stand for, if any.
        """
        roles = [arrays]
        if self.per_player:
            roles = align_entries(arrays, LabelSet(names.players), f"{what}: player")
        if len(roles) == len(self.points):
            roles = [
                self._align_points(given, names, role, what)
                if self.told_by
                else align_weights(
                    given, LabelSet(names.strategies[role], values=values), f"{what}: strategy"
                )
                for role, given in enumerate(roles)
            ]
        return self.flat(roles if self.per_player else roles[0], what)

    def _align_points(self, given: Any, names: Labels, role: int, what: str) -> Any:
        if not get_axis_labels(given) and not isinstance(given, list | tuple):
            return given
        rows = align_entries(given, names.get_point_labels(role), f"{what}: {self.told_by}")
        if len(rows) != len(self.points[role]):
            return rows
        action_sets = [point.actions for point in self.listed(names) if point.role == role]
        if self.told_by == "signal":
            action_sets = [max(action_sets, key=len)] * len(action_sets)
        return [
            align_weights(row, LabelSet(actions), f"{what}: action")
            for row, actions in zip(rows, action_sets, strict=True)
        ]

    def numbered(self, title: str = "") -> Labels:
        """Labels that count from 1."""
        strategies = tuple(
            Numbered(name for size in sizes for name in make_default_names(size))
            for sizes in self.points
        )
        points = tuple(make_default_names(len(sizes)) for sizes in self.points)
        players = make_default_names(len(self.points))
        return Labels(title, players, strategies, points if self.told_by else None)

    def listed(self, labels: Labels | None) -> Iterator[Point]:
        labels = labels or self.numbered()
        for role, sizes in enumerate(self.points):
            names, actions = labels.points[role] if labels.points else [""], labels.strategies[role]
            for name, span in zip(names, spans(sizes), strict=True):
                yield Point(role, labels.players[role], name, type(actions)(actions[span]), span)


def spans(sizes: Sequence[int], start: int = 0) -> list[slice]:
    ends = itertools.accumulate(sizes, initial=start)
    return list(itertools.starmap(slice, itertools.pairwise(ends)))


def _library(arrays: Any) -> Any:
    return jnp if any_traced(arrays) else np
