"""Any source as a rectangle of text, before anything in it has a meaning."""

import csv
import dataclasses
import io
import itertools
import re
import struct
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa

from quantal.files import stata, workbooks
from quantal.files.reading import Reading
from quantal.storage import read_text, refuse_if_huge

SEPARATORS = ",;\t|"
FRAMES = (".dta", ".parquet")
HEAD_ROWS = 50
"""How far down a header may lie."""
_SPARE_COLUMNS = 4


@dataclasses.dataclass(frozen=True)
class Sheet:
    """Cells as stripped text. The index holds each row's number, as a spreadsheet would show it."""

    cells: pd.DataFrame
    source: str
    reading: Reading
    separator: str = ""
    merged: frozenset[tuple[int, Any]] = frozenset()
    """The row and column of each cell that has its text from a merged cell above."""
    notes: Sheet | None = None
    """The rows that were taken for notes under a table."""
    stored_values: Mapping[str, str] = frozendict()
    """The number behind each of a Stata file's value labels."""

    def error(self, row: Any, cause: str) -> ValueError:
        return ValueError(f"{self.source}, row {row}: {cause}")

    def refuse(self, bad: Any, describe: Callable[[Any], str]) -> None:
        """Raise for the first of the rows marked `bad`. `describe` gets its cells."""
        bad = np.asarray(bad)
        if bad.any():
            first = bad.argmax()
            raise self.error(self.cells.index[first], describe(self.cells.iloc[first]))

    def with_cells(self, cells: pd.DataFrame) -> Sheet:
        return dataclasses.replace(self, cells=cells)

    def where(self, rows: Any) -> Sheet:
        return self.with_cells(self.cells.iloc[rows])

    def without(self, rows: Any, reason: str) -> Sheet:
        """The sheet less the marked rows, which go into the account."""
        rows = np.asarray(rows, bool)
        self.reading.ignore_rows(self.source, self.cells.index[rows], reason)
        return self.where(~rows) if rows.any() else self

    def labels(self, column: Any) -> pd.Series:
        self.refuse(self.cells[column] == "", lambda _: f"{column} is empty")
        self.refuse_broken(column)
        return self.cells[column]

    def refuse_broken(self, column: Any) -> None:
        self.refuse(
            matching(self.cells[column], workbooks.BROKEN),
            lambda cells: workbooks.describe_broken(cells[column]),
        )


def coded(cells: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each cell's place among the distinct texts, and those texts in the order first seen."""
    codes, texts = pd.factorize(cells)
    return codes, texts.tolist()


def loosely_coded(cells: pd.Series) -> tuple[np.ndarray, list[str]]:
    """The same at no cost, but in any order, and perhaps with texts that no cell has."""
    if cells.dtype != "category" or len(cells.cat.categories) > len(cells):
        return coded(cells)
    return cells.cat.codes.to_numpy(), cells.cat.categories.tolist()


def matching(cells: pd.Series, pattern: re.Pattern) -> np.ndarray:
    codes, texts = loosely_coded(cells)
    matches = np.array([bool(pattern.fullmatch(text)) for text in texts], bool)
    return matches[codes] if matches.any() else np.zeros(len(codes), bool)


def is_prose(text: str) -> bool:
    """Whether a text reads as a note, and not as a name."""
    return len(text.split()) > 2 or text.startswith(("*", "#", "(")) or ":" in text


def _as_text(frame: pd.DataFrame, reading: Reading) -> pd.DataFrame:
    def text(value: Any) -> str:
        if not isinstance(value, float | np.floating):
            shown = normalize("NFC", str(value))
            # The edges of a cell that may have swallowed rows are evidence.
            return shown if "\n" in shown and set(SEPARATORS) & set(shown) else shown.strip()
        # A number that was never text must not be read by the rules for text.
        return (
            str(int(value))
            if value.is_integer()
            else str(value).replace(".", reading.decimal or ".")
        )

    columns = []
    for _, column in frame.items():
        is_coded = isinstance(column.dtype, pd.CategoricalDtype)
        codes, distinct = (
            (column.cat.codes.to_numpy(), column.cat.categories)
            if is_coded
            else pd.factorize(column)
        )
        # A missing cell has the code -1, and so picks the empty text.
        merged, texts = pd.factorize(np.array([*map(text, np.asarray(distinct)), ""], object))
        columns.append(
            pd.Categorical.from_codes(
                merged.astype(np.min_scalar_type(-len(merged)))[codes],
                pd.Index(texts, object),
                validate=False,
            )
        )
    return pd.DataFrame(dict(enumerate(columns)), pd.RangeIndex(1, len(frame) + 1))


def from_rows(rows: list, source: str, reading: Reading, **options: Any) -> Sheet:
    frame = pd.DataFrame(list(itertools.zip_longest(*rows)), dtype=object).T
    return Sheet(_as_text(frame, reading), source, reading, **options)


def from_frame(frame: pd.DataFrame, source: str, reading: Reading) -> tuple[list[str], Sheet]:
    """The header and the rows. An index that has a name is a column like the others."""
    if named := [name for name in frame.index.names if name is not None and name not in frame]:
        frame = frame.reset_index(named)
    return list(map(str, frame.columns)), Sheet(_as_text(frame, reading), source, reading)


def read_frame(path: Path, reading: Reading) -> tuple[list[str], Sheet]:
    """Return the header and the rows of a Stata or Parquet file."""
    refuse_if_huge(path)
    try:
        if path.suffix.lower() == ".dta":
            frame, stored_values = stata.read_stata(path, reading)
        else:
            frame, stored_values = pd.read_parquet(path), {}
    except (ValueError, LookupError, EOFError, struct.error, pa.ArrowException) as error:
        raise ValueError(f"{path} cannot be read as a {path.suffix} file ({error})") from None
    header, sheet = from_frame(frame, str(path), reading)
    return header, dataclasses.replace(sheet, stored_values=stored_values)


def from_workbook(path: Path, reading: Reading) -> dict[str, Sheet]:
    """The sheets that hold anything, by title."""
    refuse_if_huge(path)
    sheets = {
        title: from_rows(rows, f"{path} (sheet {title})", reading, merged=merged)
        for title, (rows, merged) in workbooks.read(path, reading.decimal or ".").items()
    }
    sheets = {title: sheet for title, sheet in sheets.items() if (sheet.cells != "").any(axis=None)}
    if not sheets:
        raise ValueError(f"{path} is empty")
    return sheets


def records(text: str, separator: str, count: int | None = None) -> list[list[str]]:
    """The first rows of a text, as far as they can be split."""
    rows = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    found: list[list[str]] = []
    try:
        found.extend(itertools.islice(rows, count))
    except csv.Error:
        if count is None:
            raise
    return found


def _longest_row(data: bytes, separator: str) -> int:
    """In cells, where none is quoted."""
    others = bytes(set(range(256)) - {ord(separator), ord("\n")})
    marks = np.frombuffer(b"\n" + data.translate(None, others) + b"\n", np.uint8)
    return int(np.diff(np.flatnonzero(marks == ord("\n"))).max())


def from_text(path: Path, reading: Reading, rank: Callable[[list[list[str]]], Any]) -> Sheet:
    """Split by the separator under which the first rows have the lowest `rank`."""
    text = read_text(path, reading.encoding)
    head = text[: csv.field_size_limit() * 8]
    heads = {separator: records(head, separator, HEAD_ROWS) for separator in SEPARATORS}
    separator = min(heads, key=lambda each: rank(heads[each]))
    width, data = max(map(len, heads[separator]), default=0) + _SPARE_COLUMNS, text.encode()
    if '"' not in text:
        # An empty column takes as long to read as a full one.
        width = min(width, _longest_row(data, separator))
    try:
        frame = pd.read_csv(
            io.BytesIO(data),
            sep=separator,
            header=None,
            names=range(width),
            dtype="category",
            na_filter=False,
            skip_blank_lines=False,
            index_col=False,
            skipinitialspace=True,
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        # pandas counts rows from 0, and lines from 1.
        if match := re.search(r"starting at row (\d+)", str(error)):
            raise ValueError(f"{path}, row {int(match[1]) + 1}: a quote is never closed") from None
        raise ValueError(f"{path}: {str(error).strip()}") from None
    return Sheet(_as_text(frame, reading), str(path), reading, separator)
