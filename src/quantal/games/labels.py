"""Labels from the names that users give to players, strategies and signals."""

import collections
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from quantal.games.form import Form, Labels
from quantal.label_resolution import Numbered, Numeric, format_numbers, make_default_names
from quantal.parameters import any_traced


def make_labels(
    sizes: Sequence[int],
    strategies: Sequence[Any] | None = None,
    players: Sequence[Any] | None = None,
    title: str = "",
) -> Labels:
    """Labels for populations of these sizes, numbered from 1 where no name is given."""
    if strategies is None:
        strategies = [None] * len(sizes)
    if len(strategies) == len(sizes):
        pairs = zip(strategies, sizes, strict=True)
        strategies = [make_default_names(size) if names is None else names for names, size in pairs]
    if players is None:
        players = make_default_names(len(sizes))
    named = [len(names) for names in strategies]
    if named != list(sizes) or len(players) != len(sizes):
        raise ValueError(
            f"the labels name {len(players)} players with {named} strategies, "
            f"but the game has {len(sizes)} with {list(sizes)}"
        )
    return Labels(title, _as_names(players), tuple(map(_as_names, strategies)))


def _as_names(names: Sequence[Any]) -> tuple[str, ...]:
    return names if isinstance(names, Numbered | Numeric) else tuple(map(str, names))


def one_population(size: int, strategies: Sequence[Any] | None, title: str) -> Labels | None:
    if strategies is None and not title:
        return None
    return make_labels([size], None if strategies is None else [strategies], None, title)


def number_names(values: Any) -> tuple[str, ...] | None:
    """Numbers as labels; `None` unless they are one concrete list."""
    if any_traced(values) or np.ndim(values) != 1:
        return None
    return format_numbers(np.asarray(values))


def numeric_actions(form: Form, labels: Labels | None) -> np.ndarray | None:
    """The numbers that a user named the actions of one population by, if any."""
    if labels is None or form.per_player or isinstance(labels.strategies[0], Numbered):
        return None
    names = max((point.actions for point in form.listed(labels)), key=len)
    try:
        values = np.array(names, float)
    except ValueError:
        return None
    is_increasing = np.isfinite(values).all() and (np.diff(values) > 0).all()
    return np.pad(values, (0, max(form.columns - len(names), 0)), "edge") if is_increasing else None


def distinct(labels: list[str]) -> list[str]:
    """As Gambit does, number the labels that are empty or repeated."""
    counts, names = collections.Counter(labels), []
    numbers = {label: itertools.count(1) for label in counts if not label or counts[label] > 1}
    for label in labels:
        tries = (f"{label}_{number}" for number in numbers[label]) if label in numbers else None
        names.append(next(name for name in tries if name not in counts) if tries else label)
    return names
