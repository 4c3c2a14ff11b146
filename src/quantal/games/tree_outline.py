"""A tree as indented text, with the names and numbers by which data refer to it."""

from collections.abc import Sequence

import numpy as np

from quantal import text
from quantal.games.form import Point
from quantal.games.tree_shape import CHANCE, LEAF, Tables

_MOST_LINES = 120


def outline(
    tables: Tables,
    points: Sequence[Point],
    leaf_labels: Sequence[str] | None,
    chances: np.ndarray,
    payoffs: np.ndarray,
) -> str:
    edges = [action for point in points for action in point.actions]
    edges += [text.number(chance, 3) for chance in chances.tolist()]
    lines = []
    for node, mover in enumerate(tables.mover[:_MOST_LINES].tolist()):
        if mover == LEAF:
            leaf = np.searchsorted(tables.leaves, node)
            label = f" ({leaf_labels[leaf]})" if leaf_labels and leaf_labels[leaf] else ""
            what = f"leaf {leaf + 1}{label} pays {', '.join(map(text.number, payoffs[leaf]))}"
        elif mover == CHANCE:
            what = "chance"
        else:
            point = points[tables.infoset[node]]
            what = f"{point.player} at infoset {point.name}"
        way = f"{edges[tables.label[node]]}: " if node else ""
        lines.append("  " * tables.depth[node] + text.printable(way + what))
    if rest := len(tables.mover) - len(lines):
        lines.append(f"and {text.counted(rest, 'more node')}")
    return "\n".join(lines)
