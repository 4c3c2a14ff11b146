"""What a grid's cells hold: one payoff or two, whatever separates them."""

import math
import re

import numpy as np
import pandas as pd

from quantal.files.numbers import GROUPED, NUMBER, PLAIN, numbers
from quantal.files.sheets import Sheet

_DIVIDER = re.compile(r"[,;\s]")
_BARE_COMMA = re.compile(r"[-−]?\d+,\d+")


def _parts(cell: str) -> list[str]:
    """The payoffs in one cell: `3`, `3,1`, `(3; 1)` or `3 1`."""
    # Brackets around one number mean that it is negative, so they stay, and it is refused.
    inner = cell.strip("()[] ")
    if not _DIVIDER.search(inner):
        return [cell]
    inner = re.sub(r"(?<=\d)\s(?=[^\w\s.+−-](?:[\s,;]|$))", "", inner)
    return re.split(r"\s*;\s*|\s*,\s+|\s+" if re.search(r"[;\s]", inner) else ",", inner)


def count_numbers(cell: str) -> int:
    """How many numbers a cell seems to hold; 0 if it holds anything else."""
    if PLAIN.fullmatch(cell):
        return 1
    parts = _parts(cell)
    return len(parts) if all(NUMBER.fullmatch(part.strip("()")) for part in parts) else 0


def is_one_number(cell: str, sheet: Sheet) -> bool:
    """Whether a cell that could be a pair is one number, with a decimal comma or in groups."""
    match, decimal = NUMBER.fullmatch(cell), sheet.reading.decimal
    if not match:
        return False
    if decimal and (grouped := GROUPED.fullmatch(match["digits"])) and grouped[1] != decimal:
        return True
    return " " not in match["digits"] and decimal != "."


def _doubt(cells: list[str], sheet: Sheet, square: bool) -> str | None:
    """Why it is not clear how many payoffs the cells hold, if it is not."""
    bare = [cell.lstrip("-−") for cell in cells]
    ratios = [
        tuple(map(int, cell.split("/")))
        for cell in bare
        if re.fullmatch(r"\d{1,18}/\d{1,18}", cell)
    ]
    if len(ratios) == len(cells) > 1 and len({below for _, below in ratios}) > 1:
        for cell, (above, below) in zip(cells, ratios, strict=True):
            if below < 2 or math.gcd(above, below) > 1:
                return (
                    f"{cell!r} may be a fraction or two payoffs; write a decimal, or a pair as 3 1"
                )
    if sheet.reading.decimal is not None:
        return None
    groups = [re.split(r"[,\s]", cell) for cell in bare if GROUPED.fullmatch(cell)]
    padded = any(parts[-1].startswith("0") for parts in groups if len(parts) > 1)
    lopsided = len(groups) == len(cells) and all(
        len(parts[0]) < 3 < 2 * len(parts) for parts in groups
    )
    commas = sheet.separator not in ("", ",") and all(map(_BARE_COMMA.fullmatch, cells))
    if (square and (lopsided or commas)) or (padded and sheet.separator != ";"):
        return f"{cells[0]!r} may be one payoff or two; set decimal to ',' or '.'"
    return None


def payoffs_in(sheet: Sheet, texts: np.ndarray, rows: pd.Index) -> np.ndarray:
    """Indexed by row, column and payoff within the cell."""
    cells, square = texts.ravel().tolist(), len(texts) == texts.shape[1]
    split = list(map(_parts, cells))
    if any(len(parts) > 1 or "/" in parts[0] for parts in split):
        if doubt := _doubt(cells, sheet, square):
            raise sheet.error(rows[0], doubt)
        doubled = [cell for cell, parts in zip(cells, split, strict=True) if len(parts) > 1]
        # Beside a bare 2, 3,5 is a decimal. But 3,0 is a pair, or the 2 would be 2,0.
        mixed = len(doubled) < len(cells) and not any(cell.endswith(",0") for cell in doubled)
        settled = sheet.reading.decimal or (mixed and sheet.separator not in ("", ","))
        if settled and all(is_one_number(cell, sheet) for cell in doubled):
            split = [[cell] for cell in cells]
    counts, where = np.array(list(map(len, split))), np.repeat(rows, texts.shape[1])
    # A cell that is not all numbers stays whole, for the error to show.
    pieces = [
        parts if len(parts) == 1 or count_numbers(cell) else [cell] * len(parts)
        for cell, parts in zip(cells, split, strict=True)
    ]
    flat = sheet.with_cells(
        pd.DataFrame({"payoff": [x for parts in pieces for x in parts]}, np.repeat(where, counts))
    )
    values = numbers(flat, "payoff", set())
    sheet.with_cells(pd.DataFrame({"cell": cells}, where)).refuse(
        (counts != counts[0]) | (counts > 2),
        lambda cells: (
            f"every cell must hold one payoff, or every cell two, but one is {cells['cell']!r}; "
            "if commas mark decimals or spaces group digits, set decimal"
        ),
    )
    return values.reshape(*texts.shape, -1)
