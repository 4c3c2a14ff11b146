"""The column by which errors and tests are clustered when the user names none."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from quantal.data.codes import codes_of
from quantal.data.observations import Observations

MIN_SESSIONS = 6
"""With fewer clusters, a test that flips their signs cannot reject at 5%."""
# One cluster alone gives no estimate of a level's variance.
_MIN_SESSIONS_PER_LEVEL = 2


def select_cluster(data: Sequence[Observations], compared: str | None = None) -> str | None:
    """Return `"session"` if the data support it, else `"subject"` if they name any, else `None`.

    Subjects in one session play each other, so they are not independent. Sessions are used if
    there are at least `MIN_SESSIONS` and no subject is in more than one.

    Args:
        data: The observations of each game.
        compared: A column whose levels a test compares. Each level then needs two sessions.

    Raises:
        ValueError: If only some games name their subjects.
    """
    has_subjects = [observations.has_column("subject") for observations in data]
    if any(has_subjects) and not all(has_subjects):
        raise ValueError(
            "only some games name their subjects; pass cluster=None and persistent=False"
        )
    fallback = "subject" if all(has_subjects) else None
    session = _encode_column(data, "session")
    if session is None or session.max() + 1 < MIN_SESSIONS:
        return fallback
    subject = _encode_column(data, "subject")
    if subject is not None and codes_of(subject, session).max() > subject.max():
        return fallback
    if compared is not None and (level := _encode_column(data, compared)) is not None:
        pair_rows = np.unique(codes_of(level, session), return_index=True)[1]
        if np.bincount(level[pair_rows]).min() < _MIN_SESSIONS_PER_LEVEL:
            return fallback
    return "session"


def _encode_column(data: Sequence[Observations], name: str) -> Int[np.ndarray, " rows"] | None:
    """Number the values of a column among the choices made; `None` if any is missing."""
    if not all(observations.has_column(name) for observations in data):
        return None
    columns = []
    for index, observations in enumerate(data):
        column = observations.by_row(name)
        column = np.full(len(column), index) if name == "game" else column
        rows = observations.listed
        columns.append(column if rows is None else column[rows.count > 0])
    values = np.concatenate(columns)
    is_missing = values == "" if values.dtype.kind == "U" else values != values
    return None if not len(values) or is_missing.any() else codes_of(values)
