"""Figures of one game's play: its tree, or its numeric actions."""

from typing import Any

import numpy as np
lazy from matplotlib.collections import LineCollection

from quantal import text
from quantal.data.observations import Observations
from quantal.games.numeric import quartiles
from quantal.games.tree import TreeGame
from quantal.games.tree_shape import CHANCE, LEAF
from quantal.plot.axes import Axes, axes_for, literal, solution_for
from quantal.text import briefly

# Labels on more leaves than this would overlap, even in a tall figure.
_MOST_LABELLED = 64
_SMALL = {"fontsize": 8, "va": "center"}


def tree(game: Any, predicted: Any = None, ax: Axes | None = None) -> Axes:
    """A tree from left to right, with each action's predicted chance and its observed share.

    `game` is a tree or its observations, and `predicted` a solution or a fit. Dashes join the
    nodes of an information set.
    """
    data, game = (game, game.game) if isinstance(game, Observations) else (None, game)
    if not isinstance(game, TreeGame):
        raise TypeError(f"game must be a TreeGame or its observations, not {briefly(game)}")
    tables, names = game.tables, game.names
    x, y = tables.depth, _heights(tables)
    size = min(2.2 * x.max() + 2, 16), min(0.4 * len(tables.leaves) + 1.6, 24)
    ax = axes_for(ax, size, title=literal(names.title))
    ax.set_axis_off()
    edges, chances = tables.label[1:], np.asarray(game.paths.chances)
    shares = np.full((2, tables.num_actions), np.nan)
    if predicted is not None:
        shares[0] = np.concatenate(solution_for(predicted, names.title).play.probs)
    if data is not None:
        shares[1] = np.concatenate(data.shares)
    ends = np.stack([x, y], 1)
    lines = np.stack([ends[tables.parent[1:]], ends[1:]], 1)
    for row, (label, colour, shift) in enumerate(
        [("predicted", "C0", -0.04), ("observed", "C3", 0.04)]
    ):
        if not np.isnan(shares[row]).all():
            widths = 5 * np.nan_to_num(np.r_[shares[row], 0 * chances])[edges]
            moved = lines + np.array([0, shift])
            ax.add_collection(LineCollection(moved, linewidths=widths, colors=colour, alpha=0.6))
            ax.plot([], [], color=colour, alpha=0.6, linewidth=3, label=label)
    ax.add_collection(LineCollection(lines, linewidths=0.5, colors="0.5"))
    for nodes in np.split(tables.members.rows, np.flatnonzero(np.diff(tables.members.groups)) + 1):
        if len(nodes) > 1:
            ax.plot(x[nodes], y[nodes], "--", color="0.3", linewidth=0.8)
    ax.plot(x[tables.mover != LEAF], y[tables.mover != LEAF], "o", color="k", markersize=4)
    if len(tables.leaves) <= _MOST_LABELLED:
        _label_tree(ax, game, ends, shares)
    ax.set(xlim=(-0.4, x.max() + 0.7), ylim=(y.max() + 0.5, -0.5))
    if ax.get_legend_handles_labels()[0]:
        ax.legend(frameon=False, loc="lower left")
    return ax


def _heights(tables: Any) -> np.ndarray:
    """Leaves stand a unit apart, and a node midway between its children."""
    sums = np.zeros(len(tables.mover))
    sums[tables.leaves] = np.arange(len(tables.leaves))
    for node in range(len(sums) - 1, -1, -1):
        sums[node] /= max(tables.width[node], 1)
        sums[tables.parent[node]] += sums[node] * (node > 0)
    return sums


def _label_tree(ax: Axes, game: TreeGame, ends: np.ndarray, shares: np.ndarray) -> None:
    tables, names, actions = game.tables, game.names, sum(game.names.strategies, ())
    box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 0.5}
    for node, label in enumerate(tables.label.tolist()[1:], 1):
        if label < len(actions):
            predicted, observed = shares[:, label]
            note = f" {predicted:.2f}" * bool(predicted >= 0) + f" ({observed:.2f})" * bool(
                observed >= 0
            )
            shown = literal(actions[label]) + note
        else:
            shown = text.number(game.paths.chances[label - len(actions)], 2)
        at = 0.45 * ends[tables.parent[node]] + 0.55 * ends[node]
        ax.text(*at, shown, ha="center", bbox=box, **_SMALL)
    for node in np.flatnonzero(tables.mover != LEAF):
        name = "chance" if tables.mover[node] == CHANCE else names.players[tables.mover[node]]
        ax.annotate(
            literal(name),
            ends[node],
            (0, 10),
            textcoords="offset points",
            ha="center",
            weight="bold",
            **_SMALL,
        )
    for node, payoffs in zip(tables.leaves, np.asarray(game.payoffs), strict=True):
        shown = ", ".join(text.number(payoff, 4) for payoff in payoffs)
        ax.annotate(shown, ends[node], (6, 0), textcoords="offset points", **_SMALL)


def actions(predicted: Any, data: Observations | None = None, ax: Axes | None = None) -> Axes:
    """The distribution of a numeric action, or with signals its mean and quartiles at each.

    `predicted` is a solution, or a fit that has the game of `data`.
    """
    solution = solution_for(predicted, "" if data is None else data.name)
    if not hasattr(solution, "mean_action"):
        raise TypeError("the game needs one population whose actions are numbers")
    values, probs = np.asarray(solution.actions), np.asarray(solution.probs)
    seen = None if data is None else data.game.from_profile(data.shares)
    if probs.ndim == 1:
        ax = axes_for(ax, xlabel="action", ylabel="share of choices")
        if seen is not None:
            width = 0.8 * np.diff(values).min(initial=np.ptp(values) or 1)
            ax.bar(values, seen, width, color="C3", alpha=0.5, label="observed")
        ax.plot(values, probs, "o-" if len(values) < 20 else "-", label="predicted")
    else:
        ax = axes_for(ax, xlabel="value", ylabel="bid")
        signals = np.array([point.name for point in solution.form.listed(solution.labels)], float)
        order = np.argsort(signals)
        low, _, high = quartiles(probs[order], values).T
        ax.fill_between(signals[order], low, high, alpha=0.2, label="predicted quartiles")
        ax.plot(signals[order], probs[order] @ values, label="predicted mean")
        if seen is not None:
            ax.plot(signals, seen @ values, "o", color="C3", label="observed mean")
    ax.legend(frameon=False)
    return ax
