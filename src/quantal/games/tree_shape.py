"""A tree without its numbers, and the tables of indices through which its values are computed.

Nodes come depth first. A move is an edge that a player chooses, and several moves share an action
if their nodes share an information set. Nothing here recurses, however deep the tree.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from quantal.segments import Segments, firsts

CHANCE, LEAF = -1, -2
MAX_NODES = 200_000
# The edges on all the paths that the tables list. Only a tree both deep and hidden has so many.
_MAX_PATH_EDGES = 20_000_000


class Shape(NamedTuple):
    """Bytes remember their hash, so that a call finds its compiled program at once."""

    encoded: bytes
    num_players: int

    @staticmethod
    def of(nodes: Sequence[tuple[int, int, int]], num_players: int) -> Shape:
        """Each node has its mover, its set among that mover's, and its number of children."""
        return Shape(np.array(nodes, np.int32).tobytes(), num_players)


class ImperfectRecall(ValueError):
    def __init__(self, player: int, infoset: int):
        super().__init__(player, infoset)


@functools.lru_cache(64)
def tables_of(shape: Shape) -> Tables:
    return Tables(shape)


class Tables:
    """An edge's `label` is its place among all the actions, followed by all of chance's edges."""

    def __init__(self, shape: Shape):
        nodes = np.frombuffer(shape.encoded, np.int32).reshape(-1, 3).astype(int)
        self.mover, own_set, self.width = nodes.T
        self.leaves, self.choosers = (
            np.flatnonzero(self.width == 0),
            np.flatnonzero(self.mover >= 0),
        )
        counts = np.zeros(shape.num_players, int)
        np.maximum.at(counts, self.mover[self.choosers], own_set[self.choosers] + 1)
        self.infoset = np.where(
            self.mover >= 0, firsts(tuple(counts))[np.maximum(self.mover, 0)] + own_set, -1
        )
        sizes = np.zeros(counts.sum(), int)
        sizes[self.infoset[self.choosers]] = self.width[self.choosers]
        self.points = tuple(tuple(a.tolist()) for a in np.split(sizes, np.cumsum(counts)[:-1]))
        self.sizes, self.num_actions = tuple(sizes.tolist()), int(sizes.sum())
        self.members = Segments.of(self.choosers, self.infoset[self.choosers], len(sizes))
        self.draws = tuple(self.width[self.mover == CHANCE].tolist())
        self.first_label = np.zeros(len(nodes), int)
        self.first_label[self.choosers] = firsts(self.sizes)[self.infoset[self.choosers]]
        self.first_label[self.mover == CHANCE] = self.num_actions + firsts(self.draws)
        self._link(shape.num_players)

    def _link(self, num_players: int) -> None:
        """Each node's parent, and for each player the node that its last move led to, or 0."""
        count, movers, widths = len(self.mover), self.mover.tolist(), self.width.tolist()
        self.parent, self.depth, branch = np.zeros((3, count), int)
        self.last_move = np.zeros((count, num_players), np.int32)
        waiting = [(0, number) for number in reversed(range(widths[0]))]
        for node in range(1, count):
            parent, branch[node] = waiting.pop()
            self.parent[node], self.depth[node] = parent, self.depth[parent] + 1
            self.last_move[node] = self.last_move[parent]
            if movers[parent] >= 0:
                self.last_move[node, movers[parent]] = node
            waiting += [(node, number) for number in reversed(range(widths[node]))]
        self.label = np.where(np.arange(count) > 0, self.first_label[self.parent] + branch, -1)
        # If all of a set's nodes follow one own action, they follow one own history.
        recalled = self.label[self.last_move[self.choosers, self.mover[self.choosers]]]
        sets = self.infoset[self.choosers]
        self.previous = np.zeros(len(self.sizes), int)
        self.previous[sets] = recalled
        if len(forgetful := self.choosers[self.previous[sets] != recalled]):
            player = int(self.mover[forgetful[0]])
            before = sum(map(len, self.points[:player]))
            raise ImperfectRecall(player, int(self.infoset[forgetful[0]]) - before)

    def _paths(self, ends: np.ndarray, tops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nodes from each of `ends` up to, but not at, its top, and which end each is for."""
        if (self.depth[ends] - self.depth[tops]).sum() > _MAX_PATH_EDGES:
            raise ValueError(
                f"the paths between players' moves have over {_MAX_PATH_EDGES:,} edges in all, "
                "which is the limit"
            )
        rows, nodes, owners = np.arange(len(ends)), [ends[:0]], [ends[:0]]
        while len(rows := rows[going := ends != tops[rows]]):
            nodes.append(ends := ends[going])
            owners.append(rows)
            ends = self.parent[ends]
        return np.concatenate(nodes), np.concatenate(owners)

    @functools.cached_property
    def hidden(self) -> Hidden:
        lengths = np.bincount(self.members.groups)
        nodes = self.members.rows[lengths[self.members.groups] > 1]
        sets = self.infoset[nodes]
        passed, owners = self._paths(nodes, 0 * nodes)
        # A move on the way to all of a set's nodes says nothing, and would only cost digits.
        _, which, times = np.unique(
            sets[owners] * len(self.mover) + passed, return_inverse=True, return_counts=True
        )
        mover = self.mover[self.parent[passed]]
        telling = (times[which] < lengths[sets[owners]]) & (mover != self.mover[nodes[owners]])
        telling |= mover == CHANCE
        evidence = Segments.of(self.label[passed[telling]], owners[telling], len(nodes))
        places = np.full(len(self.mover), len(nodes))
        places[nodes] = np.arange(len(nodes))
        return Hidden(evidence, tuple(lengths[lengths > 1].tolist()), places)

    @functools.cached_property
    def moves(self) -> Moves:
        ends = np.flatnonzero((self.label >= 0) & (self.label < self.num_actions))
        ends = ends[np.argsort(self.label[ends], stable=True)]
        number = np.full(len(self.mover), len(ends))
        number[ends] = np.arange(len(ends))
        origins = self.parent[ends]

        def since_last(nodes: np.ndarray, players: np.ndarray) -> tuple[np.ndarray, Segments]:
            last = self.last_move[nodes, players]
            passed, owners = self._paths(nodes, np.where(last > 0, last, nodes))
            return number[last], Segments.of(self.label[passed], owners, len(nodes))

        leaf, player = np.nonzero(self.last_move[self.leaves])
        paid, to_leaves = since_last(self.leaves[leaf], player)
        earlier, to_moves = since_last(origins, self.mover[origins])
        return Moves(
            self.label[ends],
            self.hidden.places[origins],
            leaf * len(self.points) + player,
            to_leaves,
            Segments.of(np.arange(len(paid)), paid, len(ends)),
            to_moves,
            earlier,
        )

    @functools.cached_property
    def ways(self) -> Segments:
        """The actions that lead to each leaf, from the root down."""
        passed, owners = (each[::-1] for each in self._paths(self.leaves, 0 * self.leaves))
        chosen = self.label[passed] < self.num_actions
        return Segments.of(self.label[passed[chosen]], owners[chosen], len(self.leaves))

    @functools.cached_property
    def own_depth(self) -> int:
        """The most moves that a player makes after its first."""
        depths, sets = [0] * len(self.sizes), np.repeat(np.arange(len(self.sizes)), self.sizes)
        for infoset, action in enumerate(self.previous.tolist()):
            depths[infoset] = 0 if action < 0 else depths[sets[action]] + 1
        return max(depths, default=0)

    @functools.cached_property
    def own_paths(self) -> Segments:
        """The player's own actions that lead to each set."""
        sets = np.repeat(np.arange(len(self.sizes)), self.sizes)
        rows, last = np.arange(len(self.sizes)), self.previous
        actions, owners = [last[:0]], [rows[:0]]
        for _ in range(self.own_depth):
            rows, last = rows[last >= 0], last[last >= 0]
            actions.append(last)
            owners.append(rows)
            last = self.previous[sets[last]]
        return Segments.of(np.concatenate(actions), np.concatenate(owners), len(self.sizes))


class Hidden(NamedTuple):
    """The nodes that share a set with others, set by set."""

    evidence: Segments
    """The labels of the edges that make each more or less likely."""
    sizes: tuple[int, ...]
    places: np.ndarray
    """Each node's place among them, which is past the end for a node that is alone."""


class Moves(NamedTuple):
    """Moves come action by action. A prize is a leaf's payoff to a player who moved on the way."""

    actions: np.ndarray
    origins: np.ndarray
    """As `Hidden.places`."""
    prizes: np.ndarray
    """Their places in the flattened payoffs."""
    to_prizes: Segments
    """The labels of the edges since the player's last move."""
    prizes_by_move: Segments
    to_moves: Segments
    earlier: np.ndarray
    """The same player's last move, or the number of moves."""


def ancestors(parents: np.ndarray, depth: int) -> np.ndarray:
    """Rows that lead 1, 2, 4 and more steps up, as far as `depth`. The top is `len(parents)`."""
    rows = [np.append(parents, len(parents))]
    while len(rows) < depth.bit_length():
        rows.append(rows[-1][rows[-1]])
    return np.array(rows, np.int32)[: depth.bit_length(), :-1]
