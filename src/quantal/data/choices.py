"""Choices row by row, and where each stands among a game's actions."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from quantal.data.codes import groups_of
from quantal.games.game import Game
from quantal.label_resolution import LabelSet
from quantal.segments import firsts

COUNT_LIKE_NAMES = ("counts", "freq", "frequency", "total", "n")
"""Columns that probably hold counts, if there is none named `count`."""


@dataclasses.dataclass(frozen=True, eq=False)
class Choices:
    """The rows behind a game's totals: who chose what, how often, and anything else recorded."""

    role: np.ndarray
    strategy: np.ndarray
    count: np.ndarray
    columns: Mapping[str, np.ndarray]
    planned: bool = False
    """Whether they are a design's, whose strategies only say where a choice is to be made."""

    @staticmethod
    def at(sizes: Sequence[int], positions: np.ndarray, *rest: Any) -> Choices:
        """Undo `positions`."""
        role = np.repeat(np.arange(len(sizes)), sizes)[positions]
        return Choices(role, positions - np.cumsum([0, *sizes])[role], *rest)

    def take(self, rows: np.ndarray) -> "Choices":
        columns = {name: values[rows] for name, values in self.columns.items()}
        own = self.role[rows], self.strategy[rows], self.count[rows]
        return Choices(*own, columns, self.planned)

    def positions(self, sizes: Sequence[int]) -> np.ndarray:
        """Each row's place when the populations' strategies stand side by side."""
        return np.cumsum([0, *sizes])[self.role] + self.strategy

    def totals(self, sizes: Sequence[int]) -> list[np.ndarray]:
        flat = np.bincount(self.positions(sizes), self.count, sum(sizes)).astype(float)
        return np.split(flat, np.cumsum(sizes)[:-1])

    def __repr__(self) -> str:
        return f"Choices({len(self.count)} rows, columns={list(self.columns)})"


ColumnResolver = Callable[[str, Sequence[tuple[np.ndarray, LabelSet]]], list[np.ndarray]]
"""Maps a column's name, and groups of rows with their labels, to each group's indices."""


def resolve_strategies(game: Game, role: np.ndarray, resolve: ColumnResolver) -> np.ndarray:
    """Return each row's index among the actions of its `role`.

    `resolve` is called for the column `"strategy"` and, if a role has several decision points,
    for the column `"infoset"` or `"signal"`.
    """
    names = game.names
    points = list(game.form.listed(names))
    first_point = firsts(tuple(map(len, game.points)))
    point = first_point[role]
    point_groups = []
    for player in np.unique(role).tolist():
        if not game.points[player]:
            raise ValueError(f"player {names.players[player]!r} never moves")
        if len(game.points[player]) > 1:
            point_groups.append((np.flatnonzero(role == player), names.get_point_labels(player)))
    if point_groups:
        resolved = resolve(game.form.told_by, point_groups)
        for (rows, _), indices in zip(point_groups, resolved, strict=True):
            point[rows] += indices

    strategy = np.array([each.span.start for each in points], int)[point]
    if not len(role):
        return strategy
    point_by_actions = {each.actions: index for index, each in enumerate(points)}
    action_set = np.array([point_by_actions[each.actions] for each in points])[point]
    action_groups = [
        (rows, LabelSet(points[index].actions, values=game.action_values))
        for index, rows in zip(*groups_of(action_set), strict=True)
    ]
    for (rows, _), indices in zip(action_groups, resolve("strategy", action_groups), strict=True):
        strategy[rows] += indices
    return strategy
