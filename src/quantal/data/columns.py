"""Columns of choices in memory, as `Observations.from_choices` takes them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from quantal.alignment import align_rows, get_axis_labels
from quantal.data.choices import COUNT_LIKE_NAMES, Choices, resolve_strategies
from quantal.data.codes import codes_of, joined_labels, numbered
from quantal.games.game import Game
from quantal.label_resolution import LabelSet, Notation, resolve_groups
from quantal.parameters import NONNEGATIVE
from quantal.text import column_key, slip_for

_COMPLETE_COLUMNS = ("strategy", "role", "count", "subject", "infoset")
_ARGUMENT_NAMES = ("role", "count", "exchange_rate")
# A row with one of these columns is a single choice.
_DESIGN_COLUMNS = ("subject", "round", "session")


def build_choices(
    game: Game, strategy: Any, role: Any, count: Any, columns: Mapping[str, Any]
) -> Choices:
    """Align the columns, and resolve their labels in `game`. `role` and `count` may be `None`."""
    for name in columns:
        if meant := slip_for(name, _ARGUMENT_NAMES) or slip_for(column_key(name), ["subject"]):
            raise ValueError(f"there is no argument {name!r}; did you mean {meant!r}?")
    optional = {"role": role, "count": count}
    given = {name: values for name, values in optional.items() if values is not None}
    arrays = _align_columns(strategy, given | dict(columns))

    def resolve(name: str, groups: Sequence[tuple[np.ndarray, LabelSet]]) -> list[np.ndarray]:
        if name not in arrays:
            raise ValueError(f"give {name}=, to say where each choice was made")
        encoded = [numbered(arrays[name][rows]) for rows, _ in groups]
        distinct = [
            (values.tolist(), labels)
            for (values, _), (_, labels) in zip(encoded, groups, strict=True)
        ]
        indices = resolve_groups(distinct, Notation(name))
        return [found[inverse] for found, (_, inverse) in zip(indices, encoded, strict=True)]

    row_count = len(arrays["strategy"])
    roles = np.zeros(row_count, int)
    if role is not None:
        (roles,) = resolve("role", [(np.arange(row_count), LabelSet(game.names.players))])
    strategies = resolve_strategies(game, roles, resolve)
    counts = arrays.get("count", np.ones(row_count)).astype(float)
    if not NONNEGATIVE.holds(counts):
        raise ValueError(f"count must be {NONNEGATIVE.describe()}")
    covariates = {name: arrays[name] for name in columns if name != game.form.told_by}
    choices = Choices(roles, strategies, counts, covariates)
    if count is None:
        _validate_single_choices(choices)
    return choices


def _align_columns(strategy: Any, columns: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Return `strategy` and the other columns as arrays of one length, in one order of rows."""
    arrays = {"strategy": np.atleast_1d(_to_array(strategy, "strategy"))}
    shape = arrays["strategy"].shape
    index_source = strategy if hasattr(strategy, "axes") else None
    for name, values in columns.items():
        if name == "count" and index_source is None:
            # Counts beside a plain list of strategies may be keyed by strategy.
            values = align_rows(values, strategy, name)
        elif index_source is not None:
            values = align_rows(values, index_source, name)
        if index_source is None and hasattr(values, "axes"):
            index_source = values
        if column_key(name) == "subject" and len(get_axis_labels(values)) == 2:
            values = joined_labels([_to_array(column, name) for _, column in values.items()])
        array = _to_array(values, name)
        if array.ndim and array.shape != shape:
            raise ValueError(f"{name} has {len(array)} rows, but strategy has {shape[0]}")
        arrays[name] = np.broadcast_to(array, shape)
    return arrays


def _validate_single_choices(choices: Choices) -> None:
    """Raise if the rows look like totals whose counts are in a column of another name."""
    suspects = [name for name in choices.columns if column_key(name) in COUNT_LIKE_NAMES]
    row_count = len(choices.role)
    is_bare = not any(column_key(name) in _DESIGN_COLUMNS for name in choices.columns)
    if (
        is_bare
        and row_count > 1
        and codes_of(choices.role, choices.strategy).max() + 1 == row_count
    ):
        suspects += [
            name
            for name, values in choices.columns.items()
            if values.dtype.kind in "iuf" and 0 <= values.min() < values.max()
        ]
    if suspects:
        raise ValueError(
            f"the rows look like totals, perhaps in {suspects[0]!r}; pass that column as count=, "
            "or add count=1 if each row is one choice"
        )


def _to_array(values: Any, name: str) -> np.ndarray:
    """Return numbers or text. A missing value is NaN or empty text, if the column allows any."""
    array = np.asarray(values)
    if array.dtype == object or (array.dtype.kind == "U" and not isinstance(values, np.ndarray)):
        # NumPy would turn a NaN among names into the name "nan".
        array = np.asarray(values, object)
        is_missing = np.reshape(list(map(_is_missing, array.flat)), array.shape).astype(bool)
        array = np.array(np.where(is_missing, "", array).tolist())
    is_missing = array == "" if array.dtype.kind == "U" else array != array
    if column_key(name) in _COMPLETE_COLUMNS and is_missing.any():
        raise ValueError(
            f"{name} is missing in row {np.argmax(is_missing) + 1}; pandas takes names such as NA "
            "for missing unless it reads with keep_default_na=False"
        )
    return array


def _is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ in ("NAType", "NaTType") or value != value
