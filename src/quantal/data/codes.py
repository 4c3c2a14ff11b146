"""Numbering the distinct values of columns."""

import urllib.parse
from collections.abc import Sequence
from typing import Any

import numpy as np


def numbered(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values in order, and each row's place among them."""
    if values.dtype.kind == "i" and len(values) and 0 <= values.min() <= values.max() < len(values):
        # Counting takes linear time, which sorting does not.
        seen = np.bincount(values) > 0
        if seen[(first := values.min()) :].all():
            return np.flatnonzero(seen), np.subtract(values, first, dtype=int)
        return np.flatnonzero(seen), (np.cumsum(seen) - 1)[values]
    return np.unique(values, return_inverse=True)


def codes_of(*columns: np.ndarray) -> np.ndarray:
    """Number the distinct combinations of these columns from 0, in sorted order."""
    codes = numbered(columns[0])[1]
    for column in columns[1:]:
        inverse = codes_of(column)
        codes = codes_of(codes * (inverse.max(initial=0) + 1) + inverse)
    return codes


def groups_of(codes: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """The distinct codes, and the rows that have each."""
    order = np.argsort(codes, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
    return codes[[rows[0] for rows in groups]], groups


def joined_labels(columns: Sequence[Any]) -> np.ndarray:
    """One name for each row, such as `3/12`, and the same only where every column is."""
    columns = [np.asarray(column).astype(str) for column in columns]
    _, rows, inverse = np.unique(codes_of(*columns), return_index=True, return_inverse=True)
    parts = zip(*(column[rows].tolist() for column in columns), strict=True)
    names = ["/".join(urllib.parse.quote(part, " ") for part in each) for each in parts]
    return np.array(names)[inverse]
