"""Trees as users write them, and their one conversion into a shape, numbers and labels."""

import collections
import dataclasses
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from quantal.alignment import get_axis_labels, make_label_set, reorder_axes
from quantal.games.form import Labels
from quantal.games.labels import distinct
from quantal.games.points import PointGame
from quantal.games.tree_shape import CHANCE, LEAF, MAX_NODES, ImperfectRecall, Shape, tables_of
from quantal.label_resolution import LabelSet, make_default_names, parse_float
from quantal.parameters import NONNEGATIVE, any_traced, checked
from quantal.text import briefly

ROUNDING = 1e-5
"""How far from 1 the chances at a node may sum."""
MAX_PLAYERS = 100


@dataclasses.dataclass(frozen=True, eq=False)
class Move:
    """`player` picks one of the `children`, a dict from each action to a node or to payoffs.

    Moves that share a player and an `infoset` are one information set, whose actions keep the
    order of its first move. `payoffs` here are added to every leaf below.
    """

    player: Hashable
    children: Mapping[Any, Any] = dataclasses.field(repr=False)
    infoset: Hashable = None
    payoffs: Any = dataclasses.field(default=None, kw_only=True)


@dataclasses.dataclass(frozen=True, eq=False)
class Chance:
    """A draw. `children` is a dict from each name to a pair: its chance, and the node."""

    children: Mapping[Any, tuple[Any, Any]] = dataclasses.field(repr=False)
    payoffs: Any = dataclasses.field(default=None, kw_only=True)


@dataclasses.dataclass(frozen=True)
class Named:
    """An information set that a file numbers and labels."""

    number: int
    label: str = dataclasses.field(compare=False)


@dataclasses.dataclass(frozen=True, eq=False)
class Leaf:
    payoffs: Any
    label: str = ""


def _walk(
    root: Any, sets: dict[Any, dict], players: LabelSet | None = None
) -> Iterator[tuple[Any, Any, list, Any]]:
    """Each node, its set's number, its chances and its payoffs so far. `sets` gets the actions.

    Payoffs that carry labels are put in the order of `players`.
    """
    waiting, count = [(root, None)], 0
    while waiting:
        node, paid = waiting.pop()
        if (count := count + 1) > MAX_NODES:
            raise ValueError(f"the tree has over {MAX_NODES:,} nodes, which is the limit")
        node = node if isinstance(node, Move | Chance | Leaf) else Leaf(node)
        if node.payoffs is not None or isinstance(node, Leaf):
            paid = _added(paid, reorder_axes(node.payoffs, [players] if players else [], "payoffs"))
        number = 0
        chances: list = []
        children: list = []
        if not isinstance(node, Leaf) and not (
            isinstance(node.children, Mapping) and node.children
        ):
            raise TypeError(
                f"the children of a {type(node).__name__} must be a dict with an entry for each "
                f"branch, not {briefly(node.children)}"
            )
        if isinstance(node, Chance):
            chances, children = _draws(node)
        elif isinstance(node, Move):
            own = sets.setdefault(node.player, {})
            key = _Alone() if node.infoset is None else node.infoset
            number, actions = own.setdefault(key, (len(own), list(node.children)))
            if set(actions) != set(node.children):
                raise ValueError(
                    f"information set {node.infoset!r} of player {node.player!r} has the actions "
                    f"{actions} at one node, and {list(node.children)} at another"
                )
            children = [node.children[action] for action in actions]
        yield node, number, chances, paid
        waiting += [(child, paid) for child in reversed(children)]


class _Alone:
    """The key of a set of one move."""


def _added(paid: Any, payoffs: Any) -> Any:
    try:
        own = jnp.asarray(payoffs) if any_traced(payoffs) else np.asarray(payoffs, float)
    except TypeError, ValueError:
        own = np.zeros(())
    if own.ndim != 1 or (paid is not None and len(paid) != len(own)):
        raise ValueError(
            f"a node must be a Move, a Chance or a payoff for each player, not {briefly(payoffs)}"
        )
    return own if paid is None else paid + own


def _draws(node: Chance) -> tuple[list, list]:
    pairs = list(node.children.values())
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise TypeError("each branch of a Chance must be a pair: its chance, and the node")
    chances, children = map(list, zip(*pairs, strict=True))
    if any_traced(chances):
        return chances, children
    given = np.array(chances, float)
    if not NONNEGATIVE.holds(given) or abs(given.sum() - 1) > ROUNDING:
        raise ValueError(
            f"the chances of {list(node.children)!r:.80} must be at least 0 and sum to 1, "
            f"but are {given.tolist()!r:.80}"
        )
    return list(given / given.sum()), children


def _order_players(movers: list, count: int) -> list:
    """Return `count` players: by number if the `movers` are numbers, and else by first move."""
    defaults = [f"player {index + 1}" for index in range(count)]
    if not all(str(mover).isdecimal() for mover in movers):
        return [*movers, *defaults[len(movers) :]]
    by_number = {int(str(mover)): mover for mover in movers}
    if len(movers) >= count:
        return sorted(movers, key=lambda mover: int(str(mover)))
    first = 0 if 0 in by_number else 1
    if max(by_number, default=0) >= first + count:
        raise ValueError(
            f"the leaves have {count} payoffs, so those of players {movers} are ambiguous; "
            "list every player in players="
        )
    return [by_number.get(first + index, f"player {first + index}") for index in range(count)]


def _players(movers: list, given: Sequence | None, count: int) -> list:
    if given is None:
        given = _order_players(movers, count)
    if strangers := [each for each in movers if each not in given]:
        raise ValueError(f"{strangers[0]!r} moves, but the players are {list(given)}")
    if len(set(given)) != count or len(given) != count:
        raise ValueError(f"the leaves have {count} payoffs, but the players are {list(given)}")
    if count > MAX_PLAYERS:
        raise ValueError(f"the tree has {count:,} players; the limit is {MAX_PLAYERS}")
    return list(given)


def _name_infosets(keys: list) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the names of one player's information sets, and the numbers that data may use too."""
    numbers = make_default_names(len(keys))
    if all(isinstance(key, _Alone) for key in keys):
        return numbers, numbers
    if all(isinstance(key, Named) for key in keys):
        counts = collections.Counter(key.label.strip() for key in keys)
        # A repeated number stays as a name, so that data which use it are refused as ambiguous.
        names = [
            label if label and (counts[label] == 1 or label.isdecimal()) else str(key.number)
            for key in keys
            for label in [key.label.strip()]
        ]
        return tuple(names), tuple(str(key.number) for key in keys)
    labels = [None if isinstance(key, _Alone) else str(key) for key in keys]
    names = distinct([label or number for label, number in zip(labels, numbers, strict=True)])
    # Where the user's names are numbers, such as offers, a number in data is a name.
    has_numeric_label = any(label and math.isfinite(parse_float(label)) for label in labels)
    return tuple(names), () if has_numeric_label else numbers


def flattened(root: Any, players: Sequence | None, title: str) -> tuple[Shape, Any, Any, Labels]:
    """The shape, the chances, the payoffs and the labels."""
    sets: dict[Any, dict] = {}
    walked = list(_walk(root, sets))
    leaves = [(node.label, paid) for node, _, _, paid in walked if isinstance(node, Leaf)]
    if len(counts := {len(paid) for _, paid in leaves}) > 1:
        raise ValueError(f"some leaves have {min(counts)} payoffs, and some {max(counts)}")
    players = _players(list(sets), players, counts.pop())
    if any(get_axis_labels(node.payoffs) for node, _, _, _ in walked):
        aligned = _walk(root, {}, make_label_set(players))
        leaves = [(node.label, paid) for node, _, _, paid in aligned if isinstance(node, Leaf)]
    by_player = [sets.get(player, {}) for player in players]
    strategies = tuple(
        tuple(name for _, actions in own.values() for name in distinct(list(map(str, actions))))
        for own in by_player
    )
    if (actions := sum(map(len, strategies))) > PointGame.most_actions:
        raise ValueError(
            f"the tree's information sets have {actions:,} actions in all; "
            f"the limit is {PointGame.most_actions:,}"
        )
    names, numbers = zip(*(_name_infosets(list(own)) for own in by_player), strict=True)
    ends = tuple(label.strip() for label, _ in leaves)
    labels = Labels(
        title, tuple(map(str, players)), strategies, names, numbers, ends if any(ends) else None
    )

    def encoded(node: Any, number: int) -> tuple[int, int, int]:
        if isinstance(node, Leaf):
            return LEAF, 0, 0
        mover = players.index(node.player) if isinstance(node, Move) else CHANCE
        return mover, number, len(node.children)

    shape = Shape.of([encoded(node, number) for node, number, _, _ in walked], len(players))
    try:
        tables_of(shape)
    except ImperfectRecall as error:
        player, infoset = error.args
        raise ValueError(
            f"the tree has imperfect recall: at information set {names[player][infoset]!r}, "
            f"player {labels.players[player]!r} has forgotten an earlier move or what it knew"
        ) from None
    payoffs = checked([paid for _, paid in leaves], "payoffs")
    chances = [p for _, _, own, _ in walked for p in own]
    return shape, checked(chances, "chances").astype(payoffs.dtype), payoffs, labels
