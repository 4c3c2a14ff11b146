"""Excel's cells as they show, with what pandas would pass over: errors, formulas and merges."""

import itertools
import re
import zipfile
from decimal import Decimal
from pathlib import Path
from typing import Any

lazy import openpyxl
lazy import xlrd

SUFFIXES = (".xlsx", ".xlsm", ".xls")
MAX_CELLS = 50_000_000
_XLS_SIGNATURE = bytes.fromhex("d0cf11e0")
_UNCALCULATED = "#FORMULA "
BROKEN = re.compile(
    rf"#(REF!|N/A|DIV/0!|VALUE!|NAME\?|NUM!|NULL!|SPILL!|CALC!)|{_UNCALCULATED}.*", re.DOTALL
)

Cells = tuple[list[list], frozenset[tuple[int, int]]]


def describe_broken(text: str) -> str:
    if text.startswith(_UNCALCULATED):
        formula = text.removeprefix(_UNCALCULATED)
        return f"the formula {formula} has no stored value; open the workbook and save it"
    return f"a cell holds the error {text}"


def is_workbook(path: Path) -> bool:
    """Return whether `path` is an Excel file. z-Tree gives the suffix `.xls` to plain text."""
    if path.suffix.lower() != ".xls":
        return path.suffix.lower() in SUFFIXES
    with path.open("rb") as file:
        return file.read(len(_XLS_SIGNATURE)) == _XLS_SIGNATURE


def read(path: Path, decimal: str) -> dict[str, Cells]:
    """Each sheet's rows, and the cells that take their value from a merged cell above."""
    try:
        return (_read_old if path.suffix.lower() == ".xls" else _read_new)(path, decimal)
    except ImportError as error:
        raise ValueError(
            f"reading {path} needs {error.name}, which the 'excel' extra installs"
        ) from None
    except (zipfile.BadZipFile, LookupError, SyntaxError) as error:
        raise ValueError(f"{path} is not an Excel workbook ({error})") from None


def _shown(value: Any, number_format: str, decimal: str) -> Any:
    """A share must keep its sign, or it could pass for a count."""
    if type(value) in (int, float) and number_format.endswith("%"):
        return f"{Decimal(repr(value)).scaleb(2):f}%".replace(".", decimal)
    return value


def _filled_down(rows: list[list], merges: Any) -> Cells:
    """`merges` are (top, bottom, left), counting from 0, with `bottom` just past the end."""
    filled = set()
    for top, bottom, left in merges:
        for row in range(top + 1, min(bottom, len(rows))):
            rows[row][left] = rows[top][left]
            filled.add((row + 1, left))
    return rows, frozenset(filled)


def _read_new(path: Path, decimal: str) -> dict[str, Cells]:
    book, sheets = openpyxl.load_workbook(path), {}
    values = None
    for sheet in book.worksheets:
        if sheet.max_row * sheet.max_column > MAX_CELLS:
            raise ValueError(f"{path} (sheet {sheet.title}) spans more than {MAX_CELLS:,} cells")
        rows = [[_shown(c.value, c.number_format, decimal) for c in row] for row in sheet.rows]
        for cell in itertools.chain.from_iterable(sheet.rows):
            if cell.data_type == "f":
                values = values or openpyxl.load_workbook(path, data_only=True)
                stored = values[sheet.title][cell.coordinate]
                # A formula whose value is empty text has no value either, but it has a type.
                missing = stored.value is None and stored.data_type == "n"
                rows[cell.row - 1][cell.column - 1] = (
                    f"{_UNCALCULATED}{getattr(cell.value, 'text', cell.value)}"
                    if missing
                    else _shown(stored.value, cell.number_format, decimal)
                )
        merges = [(m.min_row - 1, m.max_row, m.min_col - 1) for m in sheet.merged_cells.ranges]
        sheets[sheet.title] = _filled_down(rows, merges)
    return sheets


def _read_old(path: Path, decimal: str) -> dict[str, Cells]:
    try:
        book = xlrd.open_workbook(path, formatting_info=True)
    except (xlrd.XLRDError, xlrd.compdoc.CompDocError) as error:
        raise zipfile.BadZipFile(error) from None

    def shown(cell: Any) -> Any:
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[cell.value]
        if cell.ctype == xlrd.XL_CELL_DATE:
            return xlrd.xldate_as_datetime(cell.value, book.datemode)
        if cell.ctype == xlrd.XL_CELL_BOOLEAN:
            return bool(cell.value)
        number_format = book.format_map[book.xf_list[cell.xf_index].format_key].format_str
        return _shown(cell.value, number_format or "", decimal)

    return {
        sheet.name: _filled_down(
            [list(map(shown, row)) for row in sheet.get_rows()],
            [merge[:3] for merge in sheet.merged_cells],
        )
        for sheet in book.sheets()
    }
