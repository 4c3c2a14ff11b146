"""Games from a file of any kind, or from a table with one row for each cell."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from quantal.files import efg, gambit_text, sheets, workbooks
from quantal.files.grids import read_grid
from quantal.files.numbers import numbers
from quantal.files.reading import PAYOFF_COLUMNS, Reading
from quantal.files.sheets import Sheet, coded
from quantal.files.tables import MissingColumn, read_table
from quantal.games.game import Game
from quantal.games.tables import NormalFormGame


class Priced(NamedTuple):
    game: Game
    exchange_rate: float | None = None


class _Axis(NamedTuple):
    """One player's strategies in the table rows of one game."""

    indices: np.ndarray
    """Each table row's index in `names`."""
    names: list[str]


def read_games(source: Any, reading: Reading) -> dict[str, Priced]:
    """By name. A game that its source does not name is called after its file."""
    if isinstance(source, pd.DataFrame):
        return _games_in(read_table(source, "payoffs", PAYOFF_COLUMNS, reading), "")
    reading.use(path := Path(source))
    is_text = path.suffix.lower() not in (*workbooks.SUFFIXES, *sheets.FRAMES)
    if is_text and gambit_text.is_gambits(path, reading.encoding):
        return {path.stem: Priced(efg.read_gambit(path, reading.encoding))}
    try:
        table = read_table(path, "payoffs", PAYOFF_COLUMNS, reading)
    except MissingColumn as error:
        # A grid's header names none of the columns, or only `row` in its corner.
        if error.missing < len(PAYOFF_COLUMNS) - 1 or path.suffix.lower() in sheets.FRAMES:
            raise
        return {path.stem: Priced(read_grid(path, reading))}
    return _games_in(table, path.stem)


def rows_by_game(table: Sheet, default: str) -> dict[str, np.ndarray]:
    """In the order in which the table first names the games."""
    if "game" not in table.cells:
        return {default: np.arange(len(table.cells))}
    codes, names = coded(table.labels("game"))
    rows = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return dict(zip(names, rows, strict=True))


def exchange_rates(table: Sheet) -> np.ndarray | None:
    return numbers(table, "exchange_rate", set()) if "exchange_rate" in table.cells else None


def get_game_rate(
    table: Sheet, rows: np.ndarray, rates: np.ndarray, expected: float | None = None
) -> float:
    """Return the one value of `rates` in a game's `rows` of `table`, which must be `expected`."""
    rate = float(rates[rows[0]]) if expected is None else expected
    is_invalid = (rates[rows] != rate) | (rates[rows] <= 0)
    if is_invalid.any():
        raise table.error(
            table.cells.index[rows[is_invalid.argmax()]],
            "exchange_rate must be positive, and the same throughout a game in both tables",
        )
    return rate


def _games_in(table: Sheet, default_name: str) -> dict[str, Priced]:
    for name in table.cells:
        if name not in (*PAYOFF_COLUMNS, "game", "exchange_rate"):
            table.reading.ignore(table.source, f"column {name!r}", "it has no meaning in payoffs")
    units: set[str] = set()
    payoffs = np.stack([numbers(table, name, units) for name in ("row_payoff", "col_payoff")])
    rates = exchange_rates(table)
    game_rows = rows_by_game(table, default_name)
    row_codes, row_texts = coded(table.labels("row"))
    col_codes, col_texts = coded(table.labels("col"))
    games = {}
    for name, rows in game_rows.items():
        row_axis = _encode_axis(row_codes[rows], row_texts)
        col_axis = _encode_axis(col_codes[rows], col_texts)
        _validate_cells(table, rows, name, row_axis, col_axis)
        tables = np.empty((2, len(row_axis.names), len(col_axis.names)))
        tables[:, row_axis.indices, col_axis.indices] = payoffs[:, rows]
        game = NormalFormGame(
            *tables, strategies=[row_axis.names, col_axis.names], players=["row", "col"], title=name
        )
        games[name] = Priced(game, None if rates is None else get_game_rate(table, rows, rates))
    return games


def _encode_axis(codes: np.ndarray, texts: list[str]) -> _Axis:
    """Number one game's strategies, given as `codes` into `texts`, in order of appearance."""
    indices, distinct_codes = pd.factorize(codes)
    return _Axis(indices, [texts[code] for code in distinct_codes])


def _validate_cells(table: Sheet, rows: np.ndarray, name: str, row: _Axis, col: _Axis) -> None:
    """Raise unless the `rows` of `table` give each cell of the game `name` exactly once."""
    cells = row.indices * len(col.names) + col.indices
    if len(set(cells.tolist())) < len(rows):
        repeat = pd.Index(cells).duplicated().argmax()
        cell = f"({row.names[row.indices[repeat]]}, {col.names[col.indices[repeat]]})"
        cause = f"game {name!r} already has a cell {cell}"
        raise table.error(table.cells.index[rows[repeat]], cause)
    if len(rows) < len(row.names) * len(col.names):
        incomplete_row = np.argmin(np.bincount(row.indices))
        is_in_row = row.indices == incomplete_row
        missing_col = np.setdiff1d(np.arange(len(col.names)), col.indices[is_in_row])[0]
        cause = f"game {name!r} has no cell ({row.names[incomplete_row]}, {col.names[missing_col]})"
        raise table.error(table.cells.index[rows[is_in_row][0]], cause)
