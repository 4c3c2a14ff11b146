"""Gambit's strategic-form files."""

import math
import os
import re
from pathlib import Path
from typing import Any, Literal

import numpy as np

from quantal.files.gambit_text import STRING, Reader, decimal, label, quoted
from quantal.games.game import Game
from quantal.games.labels import distinct
from quantal.games.tables import MAX_PAYOFFS, NormalFormGame, SymmetricGame
from quantal.label_resolution import make_default_names
from quantal.storage import read_text, write_atomically

MAX_PLAYERS = 24
_OUTCOME = re.compile(rf'\s*\{{\s*{STRING}([^{{}}"]*)\}}')


def parse_nfg(text: str, source: str = "the game") -> NormalFormGame:
    reader = Reader(text, source)
    if reader.peek().upper() == "EFG":
        raise ValueError(f"{source} is a game tree, which read_efg and read_game read")
    for pattern, wanted in (("NFG", "'NFG'"), ("1", "version 1"), ("[RD]", "'R' or 'D'")):
        reader.take(pattern, wanted)
    title, players = reader.string(), reader.braced(reader.string)
    listed = reader.braced(
        lambda: (
            reader.braced(reader.string)
            if reader.peek() == "{"
            else int(reader.take(r"\d{1,18}", "a number of strategies"))
        )
    )
    sizes = [each if isinstance(each, int) else len(each) for each in listed]
    if len(sizes) != len(players) or not sizes or 0 in sizes:
        raise reader.error(
            f"{len(players)} players need as many sets of strategies, none empty, not {sizes[:30]}"
        )
    if len(sizes) > MAX_PLAYERS or math.prod(sizes) * len(sizes) > MAX_PAYOFFS:
        raise reader.error(
            f"the game is past the limit of {MAX_PAYOFFS:,} payoffs and {MAX_PLAYERS} players"
        )
    if reader.peek().startswith('"'):
        reader.string()
    cells = math.prod(sizes)
    if reader.peek() == "{":
        payoffs = _outcome_body(reader, cells, len(players))
    else:
        payoffs = reader.numbers(text[reader.position :], cells * len(players), "payoffs")
    tables = payoffs.reshape(*reversed(sizes), len(players)).T
    strategies = [make_default_names(n) if isinstance(n, int) else distinct(n) for n in listed]
    return NormalFormGame(*tables, strategies=strategies, players=distinct(players), title=title)


def _outcome_body(reader: Reader, cells: int, players: int) -> np.ndarray:
    reader.take("{", "'{'")
    position, outcomes = reader.position, []
    while match := _OUTCOME.match(reader.text, position):
        if len(match[1].replace(",", " ").split()) != players:
            raise reader.error(f"an outcome needs {players} payoffs", match.start(1))
        outcomes.append(match[1])
        position = match.end()
    values = reader.numbers(" ".join(outcomes), len(outcomes) * players, "payoffs")
    reader.position = position
    reader.take("}", "an outcome or '}'")
    chosen = reader.numbers(reader.text[reader.position :], cells, "outcome numbers")
    bad = (chosen < 0) | (chosen > len(outcomes)) | (chosen % 1 != 0)
    if bad.any():
        raise reader.error(
            f"there is no outcome {chosen[bad][0]:g}; the file lists {len(outcomes)}"
        )
    return np.concatenate([np.zeros(players), values]).reshape(-1, players)[chosen.astype(int)]


def read_nfg(path: str | os.PathLike, encoding: str = "utf-8-sig") -> NormalFormGame:
    """The game in a Gambit `.nfg` file, in its payoff or its outcome form, with its labels."""
    return parse_nfg(read_text(Path(path), encoding), str(path))


def write_nfg(
    game: Game, path: str | os.PathLike, form: Literal["payoff", "outcome"] = "payoff"
) -> None:
    """Write a `NormalFormGame` or a `SymmetricGame`, exactly and with its labels."""
    write_atomically(Path(path), nfg_text(game, form).encode())


def nfg_text(game: Game, form: str = "payoff") -> str:
    if form not in ("payoff", "outcome"):
        raise ValueError(f"form must be 'payoff' or 'outcome', not {form!r}")
    if isinstance(game, SymmetricGame):
        game = NormalFormGame(
            game.payoffs,
            game.payoffs.T,
            strategies=game.names.strategies * 2,
            title=game.names.title,
        )
    if not isinstance(game, NormalFormGame):
        raise TypeError(
            f"only a NormalFormGame or a SymmetricGame can be written, not {type(game).__name__}"
        )
    game.check_shapes()
    names, cells = game.names, np.stack(game.payoffs).T.reshape(-1, len(game.sizes))

    def braced(labels: Any) -> str:
        return "{ " + " ".join(map(label, labels)) + " }"

    lines = [
        f"NFG 1 R {quoted(names.title)} {braced(names.players)}",
        "{ " + "\n".join(map(braced, names.strategies)) + "\n}",
        '""',
        "",
    ]
    if form == "payoff":
        lines += [" ".join(map(decimal, cell)) for cell in cells.tolist()]
    else:
        outcomes, chosen = np.unique(cells, axis=0, return_inverse=True)
        lines += [
            "{",
            *('{ "" ' + ", ".join(map(decimal, each)) + " }" for each in outcomes.tolist()),
            "}",
        ]
        lines.append(" ".join(map(str, chosen.ravel() + 1)))
    return "\n".join(lines) + "\n"
