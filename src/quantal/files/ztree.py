"""z-Tree's output: tab-separated text in which several tables alternate, period by period.

Each line starts with the session, the treatment's number and the table's name. A table's header
is repeated in every period, and its variables may change between treatments.
"""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from quantal.files import sheets
from quantal.files.reading import Reading
from quantal.files.sheets import Sheet
from quantal.storage import read_text

# A session is named after the date and the time at which it started, such as 300101_0900.
_FIRST_LINE = re.compile(r"\s*\d{6}_\w{4}\t\d+\t\w+\t")
_PREFIX_COLUMNS = ("session", "treatment")
# The first variable of the built-in tables, which therefore marks a header.
_FIRST_VARIABLES = ("Period", "Subject")
_DEFAULT_TABLE = "subjects"
_PREVIEW_LENGTH = 200

Rows = dict[int, list[str]]
"""The cells of each line, by its number from 1."""


def is_ztree_output(path: Path, reading: Reading) -> bool:
    return bool(_FIRST_LINE.match(read_text(path, reading.encoding, _PREVIEW_LENGTH)))


def read_ztree_table(
    path: Path, required: Sequence[str], reading: Reading
) -> tuple[list[str], Sheet]:
    """Return the header and the rows of the table that has the `required` columns.

    That is `subjects` unless only another has them. Other tables, and treatments without those
    columns, are recorded in `reading` as ignored.
    """
    blocks = _split_blocks(path, reading)
    complete = [key for key in blocks if set(required) <= set(map(reading.name_of, key[1]))]
    candidates = complete or list(blocks)
    names = [name for name, _ in candidates]
    selected_name = _DEFAULT_TABLE if _DEFAULT_TABLE in names else names[0]
    selected = [key for key in candidates if key[0] == selected_name]
    if complete:
        for name, variables in blocks:
            if name != selected_name:
                reading.ignore(path, f"table {name!r}", f"the choices are in {selected_name!r}")
            elif (name, variables) not in selected:
                reason = f"their treatment has no column for {', '.join(required)}"
                reading.ignore_rows(str(path), blocks[name, variables], reason)
    frame = pd.concat(_build_frame(key[1], blocks[key]) for key in selected).sort_index()
    header, sheet = sheets.from_frame(frame, str(path), reading)
    if complete and reading.subject_columns is None and "subject" in map(reading.name_of, header):
        # z-Tree numbers subjects from 1 in each session, and keeps the numbers across treatments.
        has_sessions = frame.iloc[:, 0].nunique() > 1
        reading.subject_columns = [header[0], "subject"] if has_sessions else ["subject"]
    return header, dataclasses.replace(sheet, cells=sheet.cells.set_axis(frame.index))


def _split_blocks(path: Path, reading: Reading) -> dict[tuple[str, tuple[str, ...]], Rows]:
    """Return the rows under each distinct pair of a table's name and a header."""
    headers: dict[tuple[str, ...], tuple[str, ...]] = {}
    blocks: dict[tuple[str, tuple[str, ...]], Rows] = {}
    for number, line in enumerate(read_text(path, reading.encoding).split("\n"), 1):
        if not line.strip():
            continue
        cells = [cell.strip() for cell in line.rstrip().split("\t")]
        if len(cells) <= len(_PREFIX_COLUMNS) + 1:
            raise ValueError(f"{path}, row {number}: expected a session, a treatment and a table")
        session, treatment, table, *values = cells
        key = session, treatment, table
        if key not in headers or values[0] in (*_FIRST_VARIABLES, headers[key][0]):
            headers[key] = tuple(values)
        elif len(values) > len(headers[key]):
            raise ValueError(f"{path}, row {number}: it has more cells than the header has names")
        else:
            padding = [""] * (len(headers[key]) - len(values))
            rows = blocks.setdefault((table, headers[key]), {})
            rows[number] = [session, treatment, *values, *padding]
    if not blocks:
        raise ValueError(f"{path} has no rows under its headers")
    return blocks


def _build_frame(header: tuple[str, ...], rows: Rows) -> pd.DataFrame:
    variables = {name.casefold() for name in header}
    prefix = [f"ztree_{name}" if name in variables else name for name in _PREFIX_COLUMNS]
    return pd.DataFrame(list(rows.values()), list(rows), [*prefix, *header], dtype=object)
