"""Gambit's files of game trees."""

import itertools
import os
import re
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from quantal.files.gambit_text import Reader, decimal, label, quoted
from quantal.files.nfg import parse_nfg
from quantal.games.form import Labels, spans
from quantal.games.game import Game
from quantal.games.labels import distinct
from quantal.games.tree import TreeGame
from quantal.games.tree_nodes import Chance, Leaf, Move, Named
from quantal.games.tree_shape import CHANCE, LEAF, MAX_NODES
from quantal.label_resolution import parse_float
from quantal.storage import read_text, write_atomically

_WHOLE = r"\d{1,18}"
_NODE = re.compile(r'\s*[cpt]\s*"', re.IGNORECASE)
# Any chance that was typed as a fraction is written as that fraction.
_LARGEST_DENOMINATOR = 10**9


class _Parser:
    def __init__(self, text: str, source: str):
        self.reader = reader = Reader(text, source)
        if reader.peek().upper() == "NFG":
            raise ValueError(f"{source} is a strategic form, which read_nfg and read_game read")
        for pattern, wanted in (("EFG", "'EFG'"), ("2", "version 2"), ("[RD]", "'R' or 'D'")):
            reader.take(pattern, wanted)
        self.title, self.players = reader.string(), distinct(reader.braced(reader.string))
        if reader.peek().startswith('"'):
            reader.string()
        self.defined: dict[tuple, tuple] = {}

    def _definition(self, key: tuple, what: str, contents: Any) -> tuple:
        """A label and what the braces after it hold, which only the first mention must give."""
        reader, known = self.reader, self.defined.get(key)
        name = reader.string() if reader.peek().startswith('"') else None
        listed = reader.braced(contents) if reader.peek() == "{" else None
        if known is None and listed is None:
            raise reader.error(f"{what} is used before it is defined")
        has_other_label = known is not None and name is not None and name != known[0]
        has_other_contents = known and listed is not None and _flat(listed) != _flat(known[1])
        if has_other_label or has_other_contents:
            raise reader.error(f"{what} does not match its first definition")
        return self.defined.setdefault(key, (name or "", listed))

    def _numbers(self) -> list[float]:
        token = self.reader.take(r'[^{}"]+', "a number")
        return [self.reader.number(each) for each in token.split(",") if each]

    def _outcome(self) -> tuple[str, Any]:
        if not (number := int(self.reader.take(_WHOLE, "an outcome's number"))):
            return "", None
        name, listed = self._definition(("outcome", number), f"outcome {number}", self._numbers)
        if len(payoffs := _flat(listed)) != len(self.players):
            raise self.reader.error(f"an outcome needs {len(self.players)} payoffs")
        return name, payoffs

    def node(self) -> tuple[Any, list]:
        """The next node, without its children, and for each one its name and any chance."""
        reader = self.reader
        kind, name = reader.take("[cpt]", "a node: c, p or t").lower(), reader.string()
        if kind == "t":
            outcome, payoffs = self._outcome()
            return Leaf(payoffs or [0] * len(self.players), name or outcome), []
        player = 0 if kind == "c" else int(reader.take(_WHOLE, "a player's number"))
        if kind == "p" and not 1 <= player <= len(self.players):
            raise reader.error(f"there is no player {player}; the file lists {len(self.players)}")
        number = int(reader.take(_WHOLE, "an information set's number"))
        name, listed = self._definition(
            (player, number),
            f"information set {number} of {f'player {player}' if player else 'chance'}",
            lambda: [reader.string(), *(self._numbers() if kind == "c" else [None])],
        )
        if not listed or any(len(each) != 2 for each in listed):
            raise reader.error("a node needs at least one action, and chance a number for each")
        actions, chances = zip(*listed, strict=True)
        branches = list(zip(distinct([each.strip() for each in actions]), chances, strict=True))
        payoffs = self._outcome()[1]
        if kind == "c":
            return Chance({}, payoffs=payoffs), branches
        return Move(self.players[player - 1], {}, Named(number, name), payoffs=payoffs), branches


def _flat(lists: list) -> list:
    return [item for each in lists for item in each]


def parse_efg(text: str, source: str = "the game") -> TreeGame:
    parser, top = _Parser(text, source), Move(None, {})
    waiting: list[tuple] = [(top, "root", None)]
    for _ in range(MAX_NODES):
        if not waiting:
            break
        parent, name, chance = waiting.pop()
        node, branches = parser.node()
        parent.children[name] = node if chance is None else (chance, node)
        waiting += [(node, *branch) for branch in reversed(branches)]
    if waiting:
        raise parser.reader.error(f"the tree has over {MAX_NODES:,} nodes, which is the limit")
    # Gambit ignores whatever follows the tree. A further node, though, shows a miscounted branch.
    if _NODE.match(text, parser.reader.position):
        parser.reader.take("(?!)", "the end, as the tree is complete")
    try:
        return TreeGame(top.children["root"], players=parser.players, title=parser.title)
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None


def read_efg(path: str | os.PathLike, encoding: str = "utf-8-sig") -> TreeGame:
    """The tree in a Gambit `.efg` file, with its labels."""
    return parse_efg(read_text(Path(path), encoding), str(path))


def read_gambit(path: Path, encoding: str) -> Game:
    """Either of Gambit's formats, as the file's first word says."""
    text = read_text(path, encoding)
    is_tree = re.match(r"\s*EFG", text, re.IGNORECASE) or (
        path.suffix.lower() == ".efg" and not re.match(r"\s*NFG", text, re.IGNORECASE)
    )
    return (parse_efg if is_tree else parse_nfg)(text, str(path))


def _exact(chances: list[float]) -> list[str]:
    """Gambit wants a sum of exactly 1, so the largest takes what the others leave."""

    def simplest(chance: float) -> Fraction:
        near = Fraction(chance).limit_denominator(_LARGEST_DENOMINATOR)
        return near if np.isclose(float(near), chance, 1e-15, 0) else Fraction(repr(chance))

    fractions = list(map(simplest, chances))
    fractions[np.argmax(chances)] += 1 - sum(fractions)
    return list(map(str, fractions))


def _number_infosets(names: Labels, role: int) -> Sequence[str]:
    """Return numbers for a player's sets such that no label is the number of another set."""
    labels = names.get_point_labels(role)
    if labels.numbers:
        return labels.numbers
    taken = set(map(parse_float, labels.names))
    unused = (number for number in itertools.count(1) if number not in taken)
    return [
        name if re.fullmatch(r"0|[1-9][0-9]{0,8}", name) else str(next(unused))
        for name in distinct(list(labels.names))
    ]


def efg_text(tree: TreeGame) -> str:
    if not isinstance(tree, TreeGame):
        raise TypeError(f"only a TreeGame can be written as .efg, not {type(tree).__name__}")
    tree.check_shapes()
    names, tables = tree.names, tree.tables
    points = list(tree.form.listed(names))
    numbers = _flat([_number_infosets(names, role) for role in range(len(names.players))])
    chances = np.asarray(tree.paths.chances).tolist()
    draws = enumerate((chances[span] for span in spans(tables.draws)), 1)
    ends = names.leaves or [""] * len(tables.leaves)
    leaves = enumerate(zip(ends, np.asarray(tree.payoffs).tolist(), strict=True), 1)
    lines = [f"EFG 2 R {quoted(names.title)} {{ {' '.join(map(label, names.players))} }}", '""', ""]
    for mover, infoset in zip(tables.mover.tolist(), tables.infoset.tolist(), strict=True):
        if mover == LEAF:
            number, (name, payoffs) = next(leaves)
            lines.append(f't "" {number} {label(name)} {{ {", ".join(map(decimal, payoffs))} }}')
        elif mover == CHANCE:
            number, own = next(draws)
            branches = " ".join(f'"{n}" {chance}' for n, chance in enumerate(_exact(own), 1))
            lines.append(f'c "" {number} "" {{ {branches} }} 0')
        else:
            point, number = points[infoset], numbers[infoset]
            name, actions = label(point.name * (point.name != number)), map(label, point.actions)
            lines.append(f'p "" {mover + 1} {number} {name} {{ {" ".join(actions)} }} 0')
    return "\n".join(lines) + "\n"


def write_efg(tree: TreeGame, path: str | os.PathLike) -> None:
    """Write a tree exactly, with its labels. Payoffs on inner nodes are added to the leaves."""
    write_atomically(Path(path), efg_text(tree).encode())
