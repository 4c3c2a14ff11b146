"""Games from the library, as a file or the command line names them."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from quantal.files.reading import Reading
from quantal.games.game import Game
from quantal.games.library import GAMES
from quantal.text import column_key
lazy from quantal.files import numbers, tables

ANSWERS = {"yes": True, "true": True, "1": True, "no": False, "false": False, "0": False}
_OTHER_NAMES = {"11_20": "eleven_twenty", "11–20": "eleven_twenty"}


def kind_of(name: Any) -> str:
    """`Traveler's dilemma` names `travelers_dilemma`."""
    kind = column_key(name).replace("'", "").replace("’", "")
    return _OTHER_NAMES.get(kind, kind)


def _annotations(kind: str) -> dict[str, Any]:
    if kind not in GAMES:
        raise ValueError(f"there is no game {kind!r} in the library; there are {', '.join(GAMES)}")
    return {
        name: each.annotation for name, each in inspect.signature(GAMES[kind]).parameters.items()
    }


def named_game(kind: str, params: Mapping[str, Any], title: str = "") -> Game:
    """The values may be text."""
    known, arguments = _annotations(kind := kind_of(kind)), {}
    for name, value in params.items():
        if name not in known:
            raise ValueError(f"{kind} takes {', '.join(known)}, and not {name!r}")
        arguments[name] = _converted(value, known[name], name)
    game = GAMES[kind](**arguments)
    return game.with_labels(
        game.names._replace(title=title, recipe=(("kind", kind), *arguments.items()))
    )


def _converted(value: Any, wanted: Any, name: str) -> Any:
    if wanted is str:
        return value.lower()
    try:
        if wanted is bool:
            return ANSWERS[str(value).lower()]
        if wanted is not int or float(value).is_integer():
            return int(float(value)) if wanted is int else float(value)
    except KeyError, ValueError:
        pass
    needed = {bool: "yes or no", int: "a whole number"}.get(wanted, "a number")
    raise ValueError(f"{name} must be {needed}, not {value!r}")


def read_named_games(path: Path, reading: Reading) -> dict[str, tuple[Game, float | None]]:
    """A table with a row for each game: its `kind`, any parameters, and any exchange rate."""
    table, games = tables.read_table(path, "games", ["game", "kind"], reading), {}
    table.refuse(table.labels("game").duplicated(), lambda row: f"game {row['game']!r} comes twice")
    textual = {name for kind in GAMES for name, a in _annotations(kind).items() if a in (str, bool)}
    values = {}
    for name in table.cells.columns.difference(["game", "kind"]):
        filled = table.where((table.cells[name] != "").to_numpy())
        own = filled.cells[name] if name in textual else numbers.numbers(filled, name, set())
        values[name] = dict(zip(filled.cells.index, own, strict=True))
    for row, cells in table.cells.iterrows():
        params = {name: own[row] for name, own in values.items() if row in own}
        rate = params.pop("exchange_rate", None)
        try:
            games[cells["game"]] = named_game(cells["kind"], params, cells["game"]), rate
        except ValueError as error:
            raise table.error(row, str(error)) from None
    return games
