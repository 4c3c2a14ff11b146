"""A payoff matrix as typed: names at the top and left, and one or two payoffs to a cell."""

import csv
import re
from pathlib import Path

import numpy as np

from quantal.alignment import find_permutation
from quantal.files import sheets, tables, workbooks
from quantal.files.cells import count_numbers, is_one_number, payoffs_in
from quantal.files.reading import PAYOFF_COLUMNS, Reading
from quantal.files.sheets import Sheet
from quantal.games.game import Game
from quantal.games.tables import NormalFormGame, SymmetricGame
from quantal.label_resolution import LabelSet, make_default_names, normalise_label
from quantal.storage import read_text

_ENCLOSED = re.compile(r'"[^"]*"|\([^)"\n]*\)')


def _sheet(path: Path, reading: Reading) -> Sheet:
    if workbooks.is_workbook(path):
        return tables.sheet_for(path, "payoffs", PAYOFF_COLUMNS, reading)
    text = read_text(path, reading.encoding)
    plain = _ENCLOSED.sub(lambda m: "0" if re.search(r"\d", m[0]) else "", text).split("\n")
    lines = [line for line in plain if re.search(r"\d[^\d.]+\d", line)]
    # Commas come last, as they may also stand inside a cell.
    common = (s for s in reversed(sheets.SEPARATORS) if 2 * sum(s in x for x in lines) > len(lines))
    separator = next(common, " ")
    quoted = _ENCLOSED.sub(lambda m: m[0] if m[0][0] == '"' else f'"{m[0]}"', text)
    try:
        rows = sheets.records(quoted, separator)
    except csv.Error as error:
        raise ValueError(f"{path} is not a grid of payoffs ({error})") from None
    if len(rows) * max(map(len, rows), default=0) > workbooks.MAX_CELLS:
        raise ValueError(f"{path} spans more than {workbooks.MAX_CELLS:,} cells")
    return sheets.from_rows(rows, str(path), reading, separator=separator)


def _have_same_names(first: list[str], second: list[str]) -> bool:
    return sorted(map(normalise_label, first)) == sorted(map(normalise_label, second))


class _Grid:
    """The payoffs are the cells from row `top` down, right of any names."""

    def __init__(self, sheet: Sheet):
        for column in sheet.cells:
            sheet.refuse_broken(column)
        sheet = sheet.where((sheet.cells != "").any(axis=1).to_numpy())
        self.sheet, self.texts = sheet, sheet.cells.to_numpy(object)
        self.counts = np.frompyfunc(count_numbers, 1, 1)(self.texts).astype(int)
        if not self.counts.any():
            raise ValueError(f"{sheet.source} holds no payoffs")
        self._drop_notes()
        self.top = len(self.texts) - int(np.r_[self.counts.any(1)[::-1], False].argmin())
        doubled = self.texts[-1, self.counts[-1] > 1]
        may_be_one = sheet.separator != "," or sheet.reading.decimal
        self.has_pairs = any(not (may_be_one and is_one_number(cell, sheet)) for cell in doubled)
        self._skip_titles_with_numbers()
        self.names: list[str] | None = None
        self.heads: list[str] | None = None

    def _error(self, row: int, cause: str) -> ValueError:
        return self.sheet.error(self.sheet.cells.index[row], cause)

    def _filled(self, row: int) -> list[str]:
        return list(filter(None, self.texts[row]))

    def _drop_notes(self) -> None:
        end = len(self.texts)
        while self._is_note(end - 1):
            end -= 1
        if end == 0 or not self.counts[end - 1].any():
            raise self._error(end - 1, f"{self._filled(end - 1)[-1]!r} is not a payoff")
        self.sheet = self.sheet.without(np.arange(len(self.texts)) >= end, "a note under the grid")
        self.texts, self.counts = self.texts[:end], self.counts[:end]

    def _is_note(self, row: int) -> bool:
        if row < 0 or self.counts[row].any():
            return False
        words = self._filled(row)
        return sheets.is_prose(" ".join(words) if self.sheet.separator == " " else words[0])

    def _skip_titles_with_numbers(self) -> None:
        """A row of payoffs has two at least, if those below it have."""
        for row in range(len(self.texts) - 3, self.top - 1, -1):
            first, *rest = self._filled(row)
            if (
                not (rest and count_numbers(first))
                and self.counts[row].sum() < 2 <= self.counts[row + 1].sum()
            ):
                self.top = row + 1
                return

    def _columns(self, top: int) -> list[int]:
        return np.flatnonzero((self.texts[top:] != "").any(0)).tolist()

    def _margin(self, top: int) -> list[int]:
        """The leading columns that hold names: the rows', and before them perhaps the player's."""
        columns, margin = self._columns(top), []
        for column in columns[:2]:
            filled = self.texts[top:, column] != ""
            is_payoff = self.counts[top:, column][filled] > (1 if self.has_pairs else 0)
            is_player = column == columns[0] and len(set(self.texts[top:, column]) - {""}) == 1
            if 2 * is_payoff.sum() >= filled.sum() or column == columns[-1]:
                break
            margin.append(column)
            if not is_player or len(self.texts) - top == 1:
                break
        return margin

    def _numbers_head(self) -> bool:
        """Whether the first row with numbers is really a head, whose strategies are numbers."""
        top, below = self.top, self.top + 1
        if below == len(self.texts) or (self.counts[top] > 1).any():
            return False
        margin, filled = self._margin(below), self._filled(top)
        first = margin[-1] if margin else self._columns(below)[0]
        names, corner = self.texts[below:, first].tolist(), self.texts[top, first]
        has_corner = not count_numbers(corner) or len(filled) == len(names)
        if has_corner and _have_same_names(names, filled[-len(names) :]):
            return True
        # A corner may name the players, as `row\col`, but so may a strategy's name have a slash.
        fits = self.has_pairs or len(names) == len(filled) - 1
        names_players = fits and bool(set(corner) & set("\\/"))
        return bool(margin) and (not corner or names_players)

    def locate(self) -> list[int]:
        """Find the names, account for the rows above them, and give the columns of payoffs."""
        numbered = self._numbers_head()
        self.top += numbered
        columns = self._columns(self.top)
        # Under a head, a column that would spoil a square holds names that are numbers.
        headed = self.top > 0 and self.texts[self.top - 1, columns[1:]].all()
        spare = headed and len(columns) == len(self.texts) - self.top + 1 and not self.has_pairs
        margin = self._margin(self.top) or columns[: int(numbered or spare)]
        columns = columns[len(margin) :]
        if margin:
            self.names = self.texts[self.top :, margin[-1]].tolist()
        if len(margin) > 1:
            self.sheet.reading.ignore(
                self.sheet.source, f"column {margin[0] + 1}", "a player's name"
            )
        self.heads = self._heads(columns) if self.top else None
        self._validate_heads(margin)
        titles = self.top - (self.heads is not None)
        folded = {name.casefold() for name in self.names or ()}
        for row in range(titles):
            named = self.heads is None and folded & {text.casefold() for text in self._filled(row)}
            if named or self.counts[row].sum() > 1:
                raise self._error(
                    row, "it looks like part of a grid, but does not fit the one below"
                )
        self.sheet.without(np.arange(len(self.texts)) < titles, "a title above the grid")
        return columns

    def _validate_heads(self, margin: list[int]) -> None:
        """Raise if the header may be a first row of pairs in which every cell is mistyped."""
        if self.heads is None or not self.has_pairs or self.counts[self.top - 1].sum() > 1:
            return
        corner = self.texts[self.top - 1, margin[-1]] if margin else None
        if corner is not None and (not corner or set(corner) & set("\\/")):
            return
        # Real names that hold a number, such as "bid 1" and "bid 2", follow one pattern.
        cells = [re.split(r"[\s,;]+", head.strip("()[] ")) for head in self.heads]
        patterns = [tuple(None if count_numbers(part) else part for part in cell) for cell in cells]
        suspects = [pattern for pattern in patterns if len(pattern) == 2 and None in pattern]
        if len(set(suspects)) > 1:
            raise self._error(
                self.top - 1,
                f"{self.heads[0]!r} may be a name or a mistyped pair of payoffs, so it is "
                "ambiguous; correct it, or name the rows too and leave the corner empty",
            )

    def _heads(self, columns: list[int]) -> list[str] | None:
        row, index = self.top - 1, self.sheet.cells.index
        if self.names is None and (self.sheet.separator == " " or index[row + 1] > index[row] + 1):
            return None
        heads, filled = self.texts[row, columns].tolist(), self._filled(row)
        firsts, seconds = heads[::2], heads[1::2]
        # A head over two cells spans both players' payoffs.
        spans_two = all(firsts) and len(firsts) == len(seconds) > 1 and not self.has_pairs
        if spans_two and (firsts == seconds or not any(seconds)):
            return firsts
        if self.texts[row, columns[-1] + 1 :].any():
            return None
        # A head may leave out the corner above the rows' names.
        return heads if all(heads) else filled if len(filled) == len(columns) else None


def read_grid(path: Path, reading: Reading) -> Game:
    """One payoff to a cell makes a symmetric game, and two a bimatrix game."""
    grid = _Grid(_sheet(path, reading))
    columns, sheet = grid.locate(), grid.sheet
    rows, names, heads = sheet.cells.index[grid.top :], grid.names, grid.heads
    payoffs = payoffs_in(sheet, grid.texts[grid.top :, columns], rows)
    if heads and len(heads) < len(columns):
        payoffs = payoffs.reshape(len(rows), len(heads), -1)
    for listed, places in ((names or [], rows), (heads or [], [rows[0] - 1] * len(columns))):
        for place, name in enumerate(listed):
            if not name or name in listed[:place]:
                raise sheet.error(places[place], f"each strategy needs its own name, not {name!r}")
    if payoffs.shape[2] == 2:
        pairs = zip((names, heads), payoffs.shape, strict=False)
        strategies = [listed or make_default_names(size) for listed, size in pairs]
        return NormalFormGame(
            *np.moveaxis(payoffs, 2, 0),
            strategies=strategies,
            players=["row", "col"],
            title=path.stem,
        )
    if len(rows) != len(columns):
        raise ValueError(
            f"{sheet.source} has one payoff per cell, so it must be square, but rows {rows[0]} to "
            f"{rows[-1]} are {len(rows)} by {len(columns)}"
        )
    try:
        order = find_permutation(LabelSet(names), heads) if names and heads else slice(None)
    except ValueError as error:
        raise sheet.error(rows[0] - 1, str(error)) from None
    return SymmetricGame(payoffs[:, order, 0], strategies=names or heads, title=path.stem)
