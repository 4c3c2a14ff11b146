"""Stata files, whose columns are numbers that may have value labels."""

from pathlib import Path

import pandas as pd

from quantal.files.reading import Reading

# Columns that name an action or a signal, which may be meant as the label or as the number.
_ACTION_COLUMNS = ("strategy", "action", "signal")
_QUANTITY_COLUMNS = ("count", "exchange_rate", "round", "row_payoff", "col_payoff")
# Two values with one label are still two people, or two sessions.
_IDENTIFIER_COLUMNS = ("subject", "session")


def read_stata(path: Path, reading: Reading) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return the table with its value labels, and the number behind each label of an action.

    A covariate keeps its numbers if only some of its values have labels, as on a rating scale.
    """
    with pd.read_stata(path, iterator=True, convert_categoricals=False) as reader:
        frame = reader.read()
        value_labels = reader.value_labels()
        # pandas has no public accessor for which set of labels belongs to which column.
        label_set_names = dict(zip(frame.columns, reader._lbllist, strict=True))
    identifiers = (*_IDENTIFIER_COLUMNS, *map(reading.name_of, reading.subject_columns or ()))
    numbers_by_label: dict[str, set[str]] = {}
    for heading, label_set_name in label_set_names.items():
        name = reading.name_of(heading)
        if label_set_name not in value_labels or name in _QUANTITY_COLUMNS:
            continue
        values = frame[heading].dropna().unique().tolist()
        known = value_labels[label_set_name]
        labels = {value: known[value].strip() for value in values if value in known}
        if name in _ACTION_COLUMNS:
            for value, label in labels.items():
                numbers_by_label.setdefault(label, set()).add(str(int(value)))
        elif len(labels) < len(values) or (
            name in identifiers and len(set(labels.values())) < len(labels)
        ):
            continue
        frame[heading] = frame[heading].astype(object).replace(labels)
    stored_values = {
        label: min(numbers) for label, numbers in numbers_by_label.items() if len(numbers) == 1
    }
    return frame, stored_values
