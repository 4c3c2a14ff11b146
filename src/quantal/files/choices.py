"""What a table of choices says before it meets its games: totals, counts, subjects and the rest."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from quantal.data.choices import COUNT_LIKE_NAMES
from quantal.data.codes import codes_of, joined_labels
from quantal.files import workbooks
from quantal.files.numbers import all_numeric, numbers
from quantal.files.reading import CHOICE_COLUMNS, POINT_COLUMNS
from quantal.files.sheets import Sheet, coded, matching

_PLACE = ("game", "role", *POINT_COLUMNS.values())
_TOTAL = re.compile(r"(.*\s)?(sub-?)?(totals?|sum|all)\b.*", re.IGNORECASE)
_WHOLE = re.compile(r"0|-?[1-9]\d{0,17}")
_SESSION = re.compile(r"session([._]?(id|code|number|no))?")


def _key(table: Sheet, names: Collection[str]) -> np.ndarray:
    """One number for each combination of those of these columns that there are."""
    columns = [table.cells[name].cat.codes.to_numpy() for name in names if name in table.cells]
    return codes_of(*columns) if columns else np.zeros(len(table.cells), int)


def _own_columns(table: Sheet) -> list[str]:
    """Those that the user added."""
    return [name for name in table.cells if name not in (*CHOICE_COLUMNS, "subject", "round")]


def _repeats(*keys: np.ndarray) -> bool:
    return codes_of(*keys).max() + 1 < len(keys[0])


def without_totals(table: Sheet, strategies: Collection[str]) -> Sheet:
    """A total says that it is one, names no strategy, and adds up."""
    cells = table.cells
    if "count" not in cells:
        return table
    codes, texts = coded(cells["strategy"])
    known = {name.casefold() for name in strategies}
    nameless = np.flatnonzero(np.array([text.casefold() not in known for text in texts])[codes])
    marked = np.zeros(len(cells), bool)
    for name in cells:
        marked[nameless] |= matching(cells[name].iloc[nameless], _TOTAL)
    if not marked.any():
        return table
    counts, labels = numbers(table, "count"), cells.drop(columns=["count", "strategy"])
    seen = {name: set(coded(labels[name][~marked])[1]) - {""} for name in labels}
    sums: dict[tuple, pd.Series] = {}
    since = np.cumsum(np.r_[0, counts * ~marked])
    totals = np.flatnonzero(marked)
    for last, row, texts in zip(
        np.r_[-1, totals], totals, labels.iloc[totals].to_numpy(), strict=False
    ):
        group = {name: text for name, text in zip(labels, texts, strict=True) if text in seen[name]}
        if (names := tuple(group)) not in sums:
            key = _key(table, names)
            sums[names] = np.bincount(key, counts * ~marked)[key]
        # It may sum the rows that share its labels, or those since the last total.
        if not np.isclose(
            counts[row], [sums[names][row], since[row] - since[last + 1]], 1e-9
        ).any():
            cause = f"the total {cells['count'].iloc[row]} is not the sum, {sums[names][row]:g}"
            raise table.error(cells.index[row], cause)
    return table.without(marked, "a total that adds up")


def counts_of(table: Sheet) -> np.ndarray:
    if "count" not in table.cells:
        if cause := _why_not_single_choices(table):
            raise ValueError(
                f"{table.source} has no column 'count', {cause}. Map yours with columns, as "
                "count=NAME, or add a column of ones if each row is one choice"
            )
        return np.ones(len(table.cells))
    merged = [row for row, column in table.merged if column == "count"]
    table.refuse(table.cells.index.isin(merged), lambda _: "one count is merged across rows")
    counts = numbers(table, "count")
    table.refuse(counts < 0, lambda cells: f"count {cells['count']} is negative")
    return counts


def _why_not_single_choices(table: Sheet) -> str | None:
    """Rows look like totals if each group of them lists a strategy at most once."""
    cells, others = table.cells, _own_columns(table)
    numeric = [name for name in others if _holds_numbers(cells[name])]
    if named := [name for name in others if name in COUNT_LIKE_NAMES]:
        return f"but it has {named[0]!r}"
    cause = (
        "and its rows look like totals"
        + f", perhaps in {' or '.join(map(repr, numeric))}" * bool(numeric)
    )
    is_bare = "subject" not in cells and "round" not in cells
    if is_bare and len(cells) <= 2 * (_key(table, [*_PLACE, "strategy"]).max() + 1):
        return cause
    if not numeric:
        return None
    groups, strategy = _key(table, [*_PLACE, "subject", "round"]), _key(table, ["strategy"])
    splits = [0 * groups, np.arange(len(cells)) // (strategy.max() + 1)]
    splits += [_key(table, [name]) for name in others if [name] != numeric]
    splits += [_key(table, set(others) - set(numeric))]
    for group in (codes_of(groups, split) for split in splits):
        if 1.5 * (group.max() + 1) <= len(cells) and not _repeats(group, strategy):
            return cause
    return None


def _holds_numbers(column: pd.Series) -> bool:
    texts = list(filter(None, coded(column)[1]))
    return bool(texts) and all_numeric(texts)


def other_columns(table: Sheet) -> dict[str, np.ndarray]:
    """The subject, covariates and clusters."""
    listed = table.reading.subject_columns
    columns = {name: _column(table, name) for name in table.cells if name not in CHOICE_COLUMNS}
    if listed is not None:
        names = [table.reading.name_of(name) for name in listed]
        if absent := [name for name in names if name not in table.cells]:
            raise ValueError(f"{table.source} has no column {absent[0]!r} to identify subjects by")
        parts = [table.labels(name) for name in names]
        columns["subject"] = columns[names[0]] if len(names) == 1 else joined_labels(parts)
    elif "subject" in columns:
        table.labels("subject")
        _refuse_reused_names(table)
    return columns


def _column(table: Sheet, name: str) -> np.ndarray:
    """Whole numbers where that loses nothing, and otherwise text, with `01` apart from `1`."""
    codes, texts = coded(table.cells[name])
    if all(map(_WHOLE.fullmatch, texts)):
        return np.array(texts, np.int64)[codes]
    if name != "subject" and all_numeric(texts) and re.search("[.,]", "".join(texts)):
        try:
            values = numbers(table, name, set())
        except ValueError as error:
            if "is ambiguous" in str(error):
                raise
        else:
            # Names such as 1.1 and 1.10 must stay apart.
            if len(np.unique(values)) == len(texts):
                return values
    return np.array(["" if workbooks.BROKEN.fullmatch(text) else text for text in texts])[codes]


def _refuse_reused_names(table: Sheet) -> None:
    """Numbers often start again in each session, and then several people share one."""
    cells, others = table.cells, _own_columns(table)
    if not others:
        return
    subject = _key(table, ["subject"])
    suspects = [name for name in others if _SESSION.fullmatch(name)]
    moment = _key(table, ["subject", *_PLACE, "round", *["strategy"] * ("count" in cells)])
    if "round" in cells and _repeats(moment):
        # Nobody plays one round twice, so a coarse column that tells the two apart is suspect.
        keys = {name: _key(table, [name]) for name in others}
        resolving = [name for name in others if not _repeats(moment, keys[name])]
        suspects += [name for name in resolving if 2 * keys[name].max() < len(cells)]
    for name in suspects:
        key = _key(table, [name])
        table.refuse(
            key != key[np.unique(subject, return_index=True)[1]][subject],
            lambda cells, name=name: (
                f"subject {cells['subject']!r} has more than one {name!r}. If these are different "
                f"people, give columns={{'subject': [{name!r}, 'subject']}}, or --columns "
                f"subject={name},subject. If one came back, list the subject's column alone: "
                "['subject'], or subject=subject,"
            ),
        )
