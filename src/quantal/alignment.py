"""Arguments that carry labels (a Series, a DataFrame or a dict) are aligned by those labels."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from quantal.label_resolution import LabelMatcher, LabelSet, Numbered, resolve_labels

AxisLabels = list[Hashable] | None


def get_axis_labels(value: Any) -> list[AxisLabels]:
    """Return the labels of each axis of `value`. pandas's default index counts as `None`."""
    if isinstance(value, Mapping):
        return [[_to_python(key) for key in value]]
    if not hasattr(value, "to_numpy") or not hasattr(value, "axes"):
        return []
    return [None if _is_default_index(axis) else axis.tolist() for axis in value.axes]


def _to_python(key: Hashable) -> Hashable:
    return key.item() if isinstance(key, np.generic) else key


def _is_default_index(axis: Any) -> bool:
    return type(axis).__name__ == "RangeIndex" and list(axis) == list(range(len(axis)))


def _is_labelled(value: Any) -> bool:
    """Return whether `value` has labels, or is a nested list of values that do."""
    if isinstance(value, list | tuple):
        return bool(value) and _is_labelled(value[0])
    return bool(get_axis_labels(value))


def _split_rows(value: Any) -> tuple[AxisLabels, list]:
    """Return the labels of the first axis of `value`, and its entries along that axis."""
    if isinstance(value, Mapping):
        return get_axis_labels(value)[0], list(value.values())
    if not (labels := get_axis_labels(value)):
        return None, list(value)
    if value.index.nlevels > 1:
        keys = value.index.unique(0).tolist()
        return keys, [value.xs(key) for key in keys]
    return labels[0], [row for _, row in value.iterrows()] if value.ndim > 1 else value.tolist()


def _resolve_axis(value: Any, given: AxisLabels, labels: LabelSet, name: str) -> np.ndarray | None:
    """Return the index of each of the `given` labels of `value`, or `None` if it has none."""
    if given is None:
        if get_axis_labels(value) and not isinstance(labels.names, Numbered):
            _validate_default_index(labels, name)
        return None
    indices = resolve_labels(given, labels, name)
    if len(set(indices.tolist())) < len(indices):
        repeated = labels.names[np.bincount(indices).argmax()]
        raise ValueError(f"{name} {repeated!r} is given twice")
    return indices


def _validate_default_index(labels: LabelSet, name: str) -> None:
    """pandas numbers rows from 0, which is ambiguous if those are the labels in another order."""
    positions = [str(position) for position in range(len(labels.names))]
    if list(labels.names) != positions and sorted(labels.names) == sorted(positions):
        raise ValueError(
            f"{name} may be a label or a position counted from 0, so it is ambiguous; "
            "give labels as text, or pass .to_numpy() for positions"
        )


def align_entries(value: Any, labels: LabelSet, name: str) -> list:
    """Return the entries along the first axis of `value`, in the order of `labels`."""
    given, entries = _split_rows(value)
    if (indices := _resolve_axis(value, given, labels, name)) is None:
        return entries
    if missing := sorted(set(range(len(labels.names))) - set(indices.tolist())):
        raise ValueError(f"{name} {labels.names[missing[0]]!r} is missing")
    return [entries[row] for row in np.argsort(indices)]


def align_weights(value: Any, labels: LabelSet, name: str) -> Any:
    """Return `value` with its last axis in the order of `labels`, and 0 for a label it lacks."""
    if not (axes := get_axis_labels(value)):
        return [align_weights(row, labels, name) for row in value] if _is_labelled(value) else value
    if (indices := _resolve_axis(value, axes[-1], labels, name)) is None:
        return value
    array = np.asarray(list(value.values()) if isinstance(value, Mapping) else value)
    aligned = np.zeros((*array.shape[:-1], len(labels.names)), array.dtype)
    aligned[..., indices] = array
    return aligned


def find_permutation(expected: LabelSet, given: Sequence[Hashable], prefix: str = "") -> list[int]:
    """Return the order that sorts the `given` labels as `expected`.

    Labels that are unrelated to `expected` keep their order, since `expected` then renames them.
    Error messages start with `prefix`.
    """
    identity = list(range(len(given)))
    if list(map(str, given)) == list(expected.names):
        return identity
    matcher = LabelMatcher(expected)
    matches = [matcher.match_label(label) for label in given]
    is_complete = all(len(found) == 1 for found in matches)
    if not is_complete and expected.numbers and all(str(label).isdecimal() for label in given):
        matches = [[index] for index in resolve_labels(given, expected, f"{prefix}label").tolist()]
    if sorted(matches) == [[index] for index in identity]:
        return np.argsort([found[0] for found in matches]).tolist()
    if all(found in ([], [index]) for index, found in enumerate(matches)):
        return identity
    if unknown := [label for label, found in zip(given, matches, strict=True) if not found]:
        raise ValueError(
            f"{prefix}{str(unknown[0])!r} is not one of {', '.join(expected.names):.200}, "
            "and the other names stand in another order"
        )
    raise ValueError(f"{prefix}a label is repeated, so the order is ambiguous; pass .to_numpy()")


def reorder_axes(value: Any, axes: Sequence[LabelSet | None], name: str) -> Any:
    """Return the table `value` with each labelled axis in the order of its entry in `axes`."""
    if not axes or not _is_labelled(value):
        return value
    given, entries = _split_rows(value)
    expected = axes[0]
    if given is not None and expected is not None and len(given) == len(expected.names):
        entries = [entries[row] for row in find_permutation(expected, given, f"in {name}, ")]
    return [reorder_axes(entry, axes[1:], name) for entry in entries]


def find_axis_names(value: Any, rank: int) -> list[AxisLabels]:
    """Return the labels of the first `rank` axes of `value`, which may nest labelled values."""
    names: list[AxisLabels] = []
    while len(names) < rank and _is_labelled(value):
        given, entries = _split_rows(value)
        names.append(given)
        value = entries[0] if entries else None
    return names + [None] * (rank - len(names))


def make_label_set(names: Sequence[Hashable] | None) -> LabelSet | None:
    return None if names is None else LabelSet(tuple(map(str, names)))


def align_rows(value: Any, reference: Any, name: str) -> Any:
    """Return `value` with its rows in the order of those of `reference`.

    If `reference` is a Series, they must share their row labels. Otherwise the labels of `value`
    are matched with the entries of `reference`, as in `Types([1, 5], {5: 0.7, 1: 0.3})`.
    """
    if not (axes := get_axis_labels(value)):
        return value
    if hasattr(reference, "axes") and not isinstance(value, Mapping):
        if value.index.equals(reference.index):
            return value
        is_same = len(value) == len(reference) and reference.index.isin(value.index).all()
        if is_same and value.index.is_unique:
            return value.loc[reference.index]
        raise ValueError(f"{name} has other row labels than the values that it goes with")
    keys = get_axis_labels(reference)[0] if isinstance(reference, Mapping) else reference
    if axes[0] is None or len(axes) > 1 or np.ndim(keys) != 1:
        return value
    labels = LabelSet(tuple(map(str, np.asarray(keys).tolist())))
    if len(set(labels.names)) < len(labels.names):
        return value
    matcher = LabelMatcher(labels)
    if len(axes[0]) < len(labels.names) and all(map(matcher.match_label, axes[0])):
        return align_weights(value, labels, name)
    return reorder_axes(value, [labels], name)
