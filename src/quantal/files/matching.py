"""The cells of a table's column, resolved to indices with errors that name the row."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Int

from quantal.files.numbers import GROUPED, NUMBER, build_number_parser
from quantal.files.sheets import Sheet, loosely_coded
from quantal.label_resolution import LabelSet, Notation, Numeric, UnresolvedLabel, resolve_groups

RowIndices = Int[np.ndarray, " rows"]


class TableResolver:
    """Resolves any rows of `table`, and encodes each of its columns only once."""

    def __init__(self, table: Sheet):
        self.table = table
        self._encode_column = functools.cache(lambda column: loosely_coded(table.cells[column]))

    def resolve_all(self, column: str, labels: LabelSet, context: str) -> RowIndices:
        """Return the index in `labels` of every cell of `column`."""
        return self.resolve(column, [(np.arange(len(self.table.cells)), labels)], context)[0]

    def resolve(
        self, column: str, groups: Sequence[tuple[RowIndices, LabelSet]], context: str
    ) -> list[RowIndices]:
        """Return, for each group of rows, the index of each row's cell in that group's labels.

        Args:
            column: The name of the column to resolve.
            groups: Row indices into the table, each with the labels that those rows refer to.
            context: Where the labels come from, for errors, such as `"in game 'hunt'"`.
        """
        table = self.table
        codes, texts = self._encode_column(column)
        encoded = [np.unique(codes[rows], return_inverse=True) for rows, _ in groups]
        labelled = [
            (_restore_stored_values(table, [texts[code] for code in distinct], labels), labels)
            for (distinct, _), (_, labels) in zip(encoded, groups, strict=True)
        ]
        try:
            indices = resolve_groups(labelled, self._build_notation(column, groups))
        except UnresolvedLabel as error:
            rows = groups[error.group_index][0]
            table.where(rows).labels(column)
            position = labelled[error.group_index][0].index(str(error.value))
            row = rows[np.argmax(encoded[error.group_index][1] == position)]
            cause = f"{error} ({context})"
            if table.reading.decimal is None and GROUPED.fullmatch(str(error.value)):
                cause += "; if it groups digits, set decimal"
            raise table.error(table.cells.index[row], cause) from None
        return [found[inverse] for found, (_, inverse) in zip(indices, encoded, strict=True)]

    def _build_notation(
        self, column: str, groups: Sequence[tuple[RowIndices, LabelSet]]
    ) -> Notation:
        @functools.cache
        def get_parser() -> Callable[[str], float]:
            rows = np.sort(np.concatenate([rows for rows, _ in groups]))
            return build_number_parser(self.table.where(rows), column)

        def parse_number(text: str) -> float:
            # Building the parser reads the rows, which only a decimal mark or a unit calls for.
            if text.isascii() and text.isdecimal():
                return float(text)
            return get_parser()(text) if NUMBER.fullmatch(text) else math.nan

        heading, scheme = self.table.reading.label_schemes.get(column, (column, None))
        remedy = "write the label exactly as the game has it"
        if any(labels.numbers for _, labels in groups):
            remedy = (
                f"rename the column to {heading}_label or {heading}_number, or map it with "
                f"columns, as {heading}_label=NAME"
            )
        return Notation(column, parse_number, scheme, remedy)


def _restore_stored_values(table: Sheet, texts: list[str], labels: LabelSet) -> list[str]:
    """For numeric actions, replace Stata's value labels with the numbers behind them."""
    if not isinstance(labels.names, Numeric) and not len(labels.values):
        return texts
    names = set(labels.names)
    return [text if text in names else table.stored_values.get(text, text) for text in texts]
