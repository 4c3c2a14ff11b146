"""Numbers as people write them. A decimal mark is settled by evidence, or refused."""

import re
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal

import numpy as np

from quantal.files.sheets import Sheet, coded
from quantal.text import quotient

_CURRENCY = r"[A-Z]{0,2}[$¢£¥€₹₩₽₪₺]"
NUMBER = re.compile(
    rf"(?P<sign>[-+−]?)(?P<before>{_CURRENCY})?\s?(?P<inner_sign>[-−]?)"
    r"(?P<digits>[.,]?[0-9][0-9.,]*(?:[eE][-+]?[0-9]+)?|[0-9]{1,3}(?:[\s'’][0-9]{3})+(?:[.,][0-9]+)?)"
    rf"(?:/(?P<below>[0-9]+))?\s?(?P<after>{_CURRENCY}|%)?"
)
PLAIN = re.compile(r"-?[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?")
"""A number as programs write it, which needs no further parsing."""
GROUPED = re.compile(r"[1-9][0-9]{0,2}([.,\s'’])[0-9]{3}(?:\1[0-9]{3})*(?:(?!\1)[.,][0-9]*)?")
"""Digits that may be in groups of three. The first group is the mark between them."""
SAMPLE = 1000
"""So many of a column's distinct texts nearly always show its notation."""
_OTHER = {".": ",", ",": "."}


def sure_marks(texts: Iterable[str]) -> set[str]:
    """The decimal marks among these numbers that cannot be anything else."""
    every = (match["digits"] for match in map(NUMBER.fullmatch, texts) if match)
    sure = (digits for digits in every if not GROUPED.fullmatch(digits))
    return {mark for digits in sure for mark in _OTHER if digits.count(mark) == 1}


def _mark(sheet: Sheet, column: str, codes: np.ndarray, texts: list[str]) -> str:
    """The user's decimal mark, else the column's, else its neighbours', else the usual one."""
    if sheet.reading.decimal:
        return sheet.reading.decimal
    used = [mark for mark in _OTHER if any(mark in text for text in texts)]
    if not used or (own := sure_marks(texts[:SAMPLE]) or sure_marks(texts)):
        return min(own) if used else "."
    nearby = {mark for where, mark in sheet.reading.decimal_marks if where == sheet.separator}
    mark = used[0]
    # Semicolons separate cells where a comma marks decimals, and there a point groups digits.
    usual = (mark == ",") == (sheet.separator == ";")
    if len(used) > 1 or _OTHER[mark] in nearby or not (usual or mark in nearby):
        sheet.refuse(
            np.array([mark in each for each in texts])[codes],
            lambda cells: f"{column} {cells[column]!r} is ambiguous; set decimal to ',' or '.'",
        )
    return mark


def _value(text: str, mark: str, may_group: bool) -> tuple[float, str]:
    """The number or NaN, and its unit."""
    if mark == "." and PLAIN.fullmatch(text):
        return float(text), ""
    match = NUMBER.fullmatch(text)
    if not match or (match["sign"] and match["inner_sign"]) or (match["before"] and match["after"]):
        return np.nan, ""
    digits, unit = match["digits"], match["before"] or match["after"] or ""
    if may_group and (grouped := GROUPED.fullmatch(digits)) and grouped[1] != mark:
        digits = digits.replace(grouped[1], "")
    if _OTHER[mark] in digits:
        return np.nan, unit
    digits = digits.replace(mark, ".")
    try:
        value = quotient(digits, match["below"]) if match["below"] else float(digits)
        value = float(Decimal(repr(value)).scaleb(-2)) if unit == "%" else value
    except ValueError:
        return np.nan, unit
    return -value if (match["sign"] + match["inner_sign"]) in ("-", "−") else value, unit


def numbers(sheet: Sheet, column: str, units: set[str] | None = None) -> np.ndarray:
    """A column's values. They may have a unit only if there is a set of `units` to add it to."""
    codes, texts = coded(sheet.labels(column))
    mark = _mark(sheet, column, codes, texts)
    parsed = [_value(text, mark, sheet.reading.decimal is not None) for text in texts]
    values = np.array([value for value, _ in parsed])
    sheet.refuse(
        ~np.isfinite(values)[codes],
        lambda cells: (
            f"{column} {cells[column]!r} is not a finite number with {mark!r} as its decimal mark"
            + "; if it groups digits, set decimal" * bool(GROUPED.search(cells[column]))
        ),
    )
    for code, (value, unit) in enumerate(parsed):
        if units is None and unit:
            sheet.refuse(codes == code, lambda c: f"{column} {c[column]!r} must be a plain number")
        # 0 is the same in any unit.
        if units is not None and value:
            units.add(unit)
            if len(units) > 1:
                sheet.refuse(codes == code, lambda c: f"{column} {c[column]!r} is in a second unit")
    return values[codes]


def build_number_parser(sheet: Sheet, column: str) -> Callable[[str], float]:
    """Return a function that parses a text as the numbers in `column` are written, or gives NaN."""
    codes, texts = coded(sheet.cells[column])
    numeric_texts = [text if NUMBER.fullmatch(text) else "" for text in texts]
    mark = _mark(sheet, column, codes, numeric_texts)
    return lambda text: _value(text, mark, sheet.reading.decimal is not None)[0]


def all_numeric(texts: Sequence[str]) -> bool:
    return all(map(NUMBER.fullmatch, texts))
