"""The one resolver from what a user wrote to an index, for files and for values in memory.

A column of values may be read by label, by number (from 1, or as an `.efg` file numbers its
information sets) or, in memory, by position from 0. A reading counts if it resolves every value.
If two readings give different indices, the column is ambiguous and is refused.
"""

import math
import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Int

Scheme = Literal["label", "number", "position"]
Indices = Int[np.ndarray, " values"]

# A value that was stored as float32, or printed to six digits, is this close to its label.
RELATIVE_TOLERANCE = 2e-6
# Relative to the largest label, a smaller difference is rounding error, as in 0.1 + 0.2 - 0.3.
_ROUNDING_TOLERANCE = 1e-12
_CANONICAL_NUMBER = re.compile(r"0|[1-9][0-9]*")


class Numbered(tuple):
    """Default names, which count from 1."""

    __slots__ = ()


class Numeric(tuple):
    """The names of numbers, such as bids. A number in data is a value, and never a position."""

    __slots__ = ()


class Renumbered(tuple):
    """Numbers that may differ from those in the file that a game came from."""

    __slots__ = ()


def make_default_names(count: int) -> Numbered:
    return Numbered(map(str, range(1, count + 1)))


def format_numbers(values: Iterable[float]) -> Numeric:
    """Return names for `values` without their rounding error, so that 0.1 + 0.2 is `0.3`."""
    # Through `str`, a float32 keeps its shortest decimal form.
    numbers = [float(str(value)) for value in values]
    negligible = _ROUNDING_TOLERANCE * max(map(abs, numbers), default=0)
    return Numeric(f"{number:.12g}" if abs(number) > negligible else "0" for number in numbers)


def normalise_label(label: str) -> str:
    """Return a form in which letter case and the encoding of accents make no difference."""
    return unicodedata.normalize("NFC", label).casefold()


def parse_float(text: str) -> float:
    """Return the number that `text` is in Python's notation, or NaN."""
    try:
        return float(text)
    except ValueError:
        return math.nan


class LabelSet(NamedTuple):
    """Everything by which data may refer to the entries of one axis."""

    names: Sequence[str]
    numbers: Sequence[str] = ()
    """Each entry's number, if data may give that in place of its name."""
    values: Sequence[float] = ()
    """The number that each entry stands for, if its name is not that number."""
    synonyms: Mapping[str, int] = frozendict()
    """Further names, in normalised form, which count where no entry has them."""


class Notation(NamedTuple):
    """How a column of values is written, and how errors refer to it."""

    column: str
    parse_number: Callable[[str], float] = parse_float
    scheme: Scheme | None = None
    """The reading that the user has selected, if any."""
    file_remedy: str = ""
    """How to select a reading in a file. It is empty for values in memory."""


class UnresolvedLabel(ValueError):
    """`value`, in the group at `group_index`, has no index or has several."""

    def __init__(self, message: str, value: Hashable, group_index: int):
        super().__init__(message)
        self.value = value
        self.group_index = group_index


class LabelMatcher:
    """Finds the entries of `labels` that one value matches."""

    def __init__(self, labels: LabelSet, parse_number: Callable[[str], float] = parse_float):
        self.labels = labels
        self.parse_number = parse_number
        self._tables: dict[Callable, dict[str, list[int]]] = {}
        self._label_values: np.ndarray | None = None

    def match_label(self, value: Hashable) -> list[int]:
        """Match by exact text, or else in any letter case, or else by numeric value."""
        if isinstance(value, float | int) and not isinstance(value, bool):
            return self._match_value(value)
        text = str(value)
        if not isinstance(self.labels.names, Numeric):
            for normalise in (str, normalise_label):
                if matches := self._get_table(normalise).get(normalise(text)):
                    return matches
            if (index := self.labels.synonyms.get(normalise_label(text))) is not None:
                return [index]
        return self._match_value(value if isinstance(value, bool) else self.parse_number(text))

    def _get_table(self, normalise: Callable[[str], str]) -> dict[str, list[int]]:
        if normalise not in self._tables:
            table = self._tables[normalise] = {}
            for index, name in enumerate(self.labels.names):
                table.setdefault(normalise(name), []).append(index)
        return self._tables[normalise]

    def _match_value(self, number: float) -> list[int]:
        if not math.isfinite(number):
            return []
        if self._label_values is None:
            self._label_values = self._parse_labels()
        values = self._label_values
        distances = abs(values - number)
        if not (matches := np.flatnonzero(distances == 0)).size:
            tolerance = _ROUNDING_TOLERANCE * np.nanmax(abs(values), initial=0)
            # Whole numbers are exact, so 1,000,001 is not 1,000,000.
            is_exact = (values % 1 == 0) & (number % 1 == 0)
            tolerance += np.where(is_exact, 0, RELATIVE_TOLERANCE * abs(values))
            matches = np.flatnonzero(distances <= tolerance)
        return matches.tolist()

    def _parse_labels(self) -> np.ndarray:
        names = self.labels.names
        if len(self.labels.values):
            values = np.array(self.labels.values, float)
        elif isinstance(names, Numeric):
            values = np.array(names, float)
        else:
            # A label may come from a table in the data's notation, or from a Gambit file.
            values = np.array([self.parse_number(name) for name in names], float)
            values = np.where(np.isnan(values), list(map(parse_float, names)), values)
        return np.where(np.isfinite(values), values, np.nan)


def _is_number(value: Hashable) -> bool:
    return isinstance(value, float | int)


class _Group:
    """The distinct values that refer to one `LabelSet`, and their matches under each scheme."""

    def __init__(self, index: int, values: Sequence[Hashable], labels: LabelSet, style: Notation):
        self.index = index
        self.values = values
        self.labels = labels
        self.notation = style
        self.has_numbers = any(map(_is_number, values))
        matcher = LabelMatcher(labels, style.parse_number)
        by_label = [matcher.match_label(value) for value in values]
        self.matches: dict[Scheme, list[list[int]]] = {"label": by_label}
        if labels.numbers:
            self.matches["number"] = self._match_numbers(by_label)
        if self.has_numbers and not isinstance(labels.names, Numeric):
            self.matches["position"] = self._match_positions(by_label)
            if isinstance(labels.names, Numbered) and not labels.numbers:
                # The user gave no labels, so a number in memory can only be a position.
                del self.matches["label"]
        if style.scheme is not None:
            self.matches = {style.scheme: self.matches.get(style.scheme, by_label)}
        self.readings = {scheme: found for scheme, found in self.matches.items() if all(found)}

    def _match_numbers(self, by_label: list[list[int]]) -> list[list[int]]:
        indices = {float(number): index for index, number in enumerate(self.labels.numbers)}
        names = set(self.labels.names)
        matches = []
        for value, label_matches in zip(self.values, by_label, strict=True):
            number = value if _is_number(value) else self.notation.parse_number(str(value))
            # A label such as "01" is not a way of writing the number 1.
            is_padded_label = value in names and not _CANONICAL_NUMBER.fullmatch(str(value))
            if number != number or is_padded_label:
                matches.append(label_matches)
            else:
                matches.append([indices[number]] if number in indices else [])  # type: ignore[index]
        return matches

    def _match_positions(self, by_label: list[list[int]]) -> list[list[int]]:
        positions = range(len(self.labels.names))
        return [
            ([positions.index(value)] if value in positions else []) if _is_number(value) else found  # type: ignore[arg-type]
            for value, found in zip(self.values, by_label, strict=True)
        ]

    def select_reading(self, uses_positions: bool | None) -> Indices:
        """Return the indices. `uses_positions` is what the whole column shows, if anything."""
        readings = self.readings
        if uses_positions is not None:
            consistent = {
                scheme: found
                for scheme, found in readings.items()
                if (scheme == "position") == uses_positions
            }
            readings = consistent or readings
        if not readings:
            raise self._build_unknown_error()
        if not self.notation.file_remedy and not self.has_numbers and "label" in readings:
            # In memory, text is how a user selects labels.
            readings = {"label": readings["label"]}
        for row, value in enumerate(self.values):
            self._validate_unique(value, {scheme: found[row] for scheme, found in readings.items()})
        return np.array([found[0] for found in next(iter(readings.values()))], int)

    def _validate_unique(self, value: Hashable, matches: dict[Scheme, list[int]]) -> None:
        remedy = self.notation.file_remedy
        (first_scheme, first), *others = matches.items()
        if len(first) > 1:
            names = ", ".join(repr(self.labels.names[index]) for index in first)
            cause = f"matches several labels ({names:.200})"
            remedy = remedy or "make the labels distinct, or give values in order without labels"
        elif conflicts := [scheme for scheme, found in others if found != first]:
            second = "position counted from 0" if conflicts[0] == "position" else conflicts[0]
            cause = f"may be a {first_scheme} or a {second}"
            example = self.labels.names[first[0]]
            remedy = remedy or f"give labels as text, such as {example!r}"
        elif self._may_be_renumbered(first[0], first_scheme):
            cause = "may be its number in an .efg file or in pygambit, which renumbers them"
            remedy = f"read the game from its .efg file, or {remedy}"
        else:
            return
        message = f"{self.notation.column} {value!r} {cause}, so it is ambiguous; {remedy}"
        raise UnresolvedLabel(message, value, self.index)

    def _may_be_renumbered(self, index: int, scheme: Scheme) -> bool:
        numbers = self.labels.numbers
        is_unconfirmed = bool(self.notation.file_remedy) and self.notation.scheme is None
        if not isinstance(numbers, Renumbered) or not is_unconfirmed:
            return False
        return scheme == "number" or self.labels.names[index] == numbers[index]

    def _build_unknown_error(self) -> UnresolvedLabel:
        by_value = list(zip(*self.matches.values(), strict=True))
        unknown = [row for row, matches in enumerate(by_value) if not any(matches)]
        row = unknown[0] if unknown else next(r for r, m in enumerate(by_value) if not m[0])
        names = f"{', '.join(filter(None, self.labels.names)):.300}"
        cause = f"is not one of {names}"
        if not self.notation.file_remedy and not isinstance(self.labels.names, Numeric):
            last = len(self.labels.names) - 1
            cause = f"is neither one of {names} nor a whole number from 0 to {last}"
        if not unknown:
            cause += ", and the other values rule out its other reading"
        value = self.values[row]
        return UnresolvedLabel(f"{self.notation.column} {value!r} {cause}", value, self.index)


def resolve_groups(
    groups: Sequence[tuple[Sequence[Hashable], LabelSet]], notation: Notation
) -> list[Indices]:
    """Resolve one column whose rows refer to several label sets, such as each player's actions.

    Args:
        groups: The distinct values that refer to each label set, as Python numbers or text.
        notation: How the column is written.

    Returns:
        For each group, the index of each of its values.

    Raises:
        UnresolvedLabel: If a value matches nothing, or is ambiguous.
    """
    matched = [_Group(index, *group, notation) for index, group in enumerate(groups)]
    # A column counts from 0 throughout or nowhere, so one group can settle that for the others.
    evidence = {
        "position" in group.readings
        for group in matched
        if "position" in group.matches and group.readings and len(group.matches) > 1
        if list(group.readings) == ["position"] or "position" not in group.readings
    }
    uses_positions = evidence.pop() if len(evidence) == 1 else None
    return [group.select_reading(uses_positions) for group in matched]


def resolve_labels(values: Sequence[Hashable], labels: LabelSet, column: str) -> Indices:
    """Return the index in `labels` of each of these values in memory; `column` is for errors."""
    return resolve_groups([(values, labels)], Notation(column))[0]
