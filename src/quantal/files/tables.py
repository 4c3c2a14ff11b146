"""A table under a header: which rows and columns of a sheet belong to it, and why not the rest."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from quantal.files import sheets, workbooks, ztree
from quantal.files.numbers import NUMBER, SAMPLE, all_numeric, sure_marks
from quantal.files.reading import Reading
from quantal.files.sheets import HEAD_ROWS, Sheet, coded
from quantal.text import column_key


class MissingColumn(ValueError):
    def __init__(self, missing: int, message: str):
        super().__init__(message)
        self.missing = missing


def _header_in(rows: Iterable, required: Sequence[str], reading: Reading) -> tuple[int, int, int]:
    """For the likeliest header: the columns that it lacks, its row, and minus its length."""
    return min(
        (
            (len(set(required) - set(map(reading.name_of, row))), number, -len(row))
            for number, row in enumerate(itertools.islice(rows, HEAD_ROWS))
        ),
        default=(len(required), 0, 0),
    )


def _header_of(sheet: Sheet, required: Sequence[str]) -> tuple[int, int, int]:
    return _header_in(sheet.cells.head(HEAD_ROWS).to_numpy(), required, sheet.reading)


def sheet_for(path: Path, role: str, required: Sequence[str], reading: Reading) -> Sheet:
    """A workbook's sheet called `role`, or else the one that best has the `required` columns."""
    book = sheets.from_workbook(path, reading)
    lacking = {title: _header_of(sheet, required)[0] for title, sheet in book.items()}
    named = [title for title in book if column_key(title) == role]
    if not named and list(lacking.values()).count(0) > 1:
        raise ValueError(f"{path} has several sheets that could hold the {role}; name one {role!r}")
    chosen = (
        named[0] if named else min(book, key=lambda t: (lacking[t], column_key(t) == "choices"))
    )
    reading.offer(sheet.source for sheet in book.values())
    reading.use(book[chosen].source)
    return book[chosen]


def read_table(source: Any, role: str, required: Sequence[str], reading: Reading) -> Sheet:
    """The table under the first row that names every `required` column, with our names for them.

    `source` is a DataFrame or a file, and `role` says what the table holds.
    """
    if isinstance(source, pd.DataFrame):
        return _table(*sheets.from_frame(source, f"the {role} table", reading), required)
    reading.use(path := Path(source))
    if path.suffix.lower() in sheets.FRAMES:
        return _table(*sheets.read_frame(path, reading), required)
    is_workbook = workbooks.is_workbook(path)
    if not is_workbook and ztree.is_ztree_output(path, reading):
        return _table(*ztree.read_ztree_table(path, required, reading), required)
    if is_workbook:
        sheet = sheet_for(path, role, required, reading)
    else:
        sheet = sheets.from_text(path, reading, lambda rows: _header_in(rows, required, reading))
    row = _header_of(sheet, required)[1]
    headings = sheet.cells.iloc[row].tolist() if len(sheet.cells) else []
    return _table(headings, sheet.where(slice(row + 1, None)), required, sheet.where(slice(row)))


def _table(
    headings: list[str], body: Sheet, required: Sequence[str], above: Sheet | None = None
) -> Sheet:
    reading = body.reading
    names = list(map(reading.name_of, headings))
    if absent := [column for column in required if column not in names]:
        theirs = {ours: theirs for theirs, ours in reading.renames.items()}.get(
            absent[0], absent[0]
        )
        raise MissingColumn(
            len(absent),
            f"{body.source} has no column {theirs!r}; its header reads "
            f"{', '.join(filter(None, headings))!r:.200}. "
            f"If it goes by another name, map it with columns, as {absent[0]}=NAME",
        )
    reading.names_seen.update(filter(None, map(column_key, headings)))
    named = [column for column, name in enumerate(names) if name]
    body = _rows(body.where((body.cells != "").any(axis=1).to_numpy()), headings, named, above)
    kept = _columns(body, headings, names)
    cells = body.cells[list(kept)].set_axis(list(kept.values()), axis=1)
    for _, column in cells.items():
        texts = list(filter(None, coded(column)[1][:SAMPLE]))
        if all_numeric(texts):
            reading.decimal_marks |= {(body.separator, mark) for mark in sure_marks(texts)}
    merged = frozenset((row, kept.get(column)) for row, column in body.merged)
    return dataclasses.replace(body, cells=cells, merged=merged)


class _Kinds:
    """What each column of a table holds, to tell whether a stray text would belong there."""

    def __init__(self, cells: pd.DataFrame):
        self.cells = cells
        self.known: dict[int, tuple[set[str], bool]] = {}

    def fits(self, text: str, column: int) -> bool:
        if not text or column not in self.cells:
            return False
        if column not in self.known:
            texts = coded(self.cells[column])[1]
            self.known[column] = set(map(str.casefold, texts)), any(map(NUMBER.fullmatch, texts))
        seen, numeric = self.known[column]
        return text.casefold() in seen or (numeric and bool(NUMBER.fullmatch(text)))


def _rows(body: Sheet, headings: list[str], named: list[int], above: Sheet | None) -> Sheet:
    """Set aside titles, repeated headers and notes, none of which may look like data."""
    repeats = [(body.cells[column] == headings[column]).to_numpy() for column in named]
    body = body.without(np.all(repeats, 0), "the header again")
    if body.cells.empty:
        raise ValueError(f"{body.source} has no rows under its header")
    kinds = _Kinds(body.cells[named])
    if above is not None:
        above.refuse(
            [all(kinds.fits(row[at], at) for at in named) for row in above.cells.to_numpy()],
            lambda _: "it looks like a row of data, but stands above the header",
        )
        above.without((above.cells != "").any(axis=1), "a title above the header")
    if body.separator:
        _refuse_stray_quotes(body, named[-1], kinds)
    end = len(body.cells)
    while end > max(1, len(body.cells) - HEAD_ROWS) and _is_note(body.cells.iloc[:end], named):
        end -= 1
    rest = body.without(np.arange(len(body.cells)) >= end, "a note under the table")
    return dataclasses.replace(rest, notes=body.where(slice(end, None)))


def _is_note(cells: pd.DataFrame, named: list[int]) -> bool:
    """Whether the last row starts with prose, leaves columns empty, and is unlike those above."""
    row = cells.iloc[-1]
    if not sheets.is_prose(row[0] or row[named[0]]) or all(row[named]):
        return False
    kinds = _Kinds(cells.iloc[:-1][named])
    return not any(kinds.fits(row[column], column) for column in named)


def _refuse_stray_quotes(body: Sheet, last: int, kinds: _Kinds) -> None:
    """A cell may span lines, but two stray quotes also make one, and swallow the rows between."""

    def holds_a_row(text: str, own: int) -> bool:
        first, *rest = (line.split(body.separator) for line in text.split("\n"))
        lines = [enumerate(line) for line in rest if len(line) > own]
        lines += [enumerate(first, own)] * (own + len(first) > last)
        cells = itertools.chain.from_iterable(lines)
        return any(column != own and kinds.fits(text.strip(), column) for column, text in cells)

    for own, column in body.cells.items():
        for text in column.cat.categories:
            if "\n" in text and holds_a_row(text, own) and (column == text).any():
                cause = f"a stray quote swallows a row of data: {text!r:.80}"
                raise body.error((column == text).idxmax(), cause)


def _columns(body: Sheet, headings: list[str], names: list[str]) -> dict[int, str]:
    """The name of each column that belongs to the table, by its place."""
    reading = body.reading
    kept: dict[int, str] = {}
    renamed = [
        name
        for text, name in zip(headings, names, strict=True)
        if column_key(text) in reading.renames
    ]
    for column, (heading, name) in enumerate(zip(headings, names, strict=True)):
        filled = body.cells[column] != ""
        if name in renamed and column_key(heading) not in reading.renames:
            reading.ignore(body.source, f"column {heading!r}", "columns gives its name to another")
        elif name in kept.values():
            raise ValueError(f"{body.source} has two columns called {name!r}")
        elif name:
            kept[column] = name
        elif kept:
            body.refuse(
                filled,
                lambda c, at=column: f"it has more cells than the header has names: {c[at]!r:.40}",
            )
        elif filled.any():
            reading.ignore(body.source, f"column {column + 1}", "labels of rows, under no heading")
    return kept
