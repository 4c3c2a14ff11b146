"""The options and the account of one reading of a user's files.

Every row, column, sheet and file that holds anything is used, or is entered here with the reason
why it is not, or is an error.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from quantal.label_resolution import Scheme
from quantal.text import column_key, slip_for

POINT_COLUMNS = {"infoset": "information set", "signal": "private signal"}
"""Such a column is renamed in the choices of games that have a use for it."""
CHOICE_COLUMNS = ("game", "role", "strategy", "count", "exchange_rate", *POINT_COLUMNS.values())
PAYOFF_COLUMNS = ("row", "col", "row_payoff", "col_payoff")
_MEANINGFUL = (*CHOICE_COLUMNS, "row_payoff", "col_payoff", "subject")


class Ignored(NamedTuple):
    source: str
    part: str
    reason: str


class Reading:
    def __init__(self, columns: Mapping[str, Any] | None, decimal: str | None, encoding: str):
        if decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {decimal!r}")
        self.decimal, self.encoding = decimal, encoding
        columns = {column_key(ours): theirs for ours, theirs in (columns or {}).items()}
        for ours, theirs in columns.items():
            if meant := slip_for(ours, _MEANINGFUL):
                raise ValueError(f"columns names {ours!r}; did you mean {meant!r}?")
            if isinstance(theirs, list | tuple) and (ours != "subject" or not theirs):
                raise ValueError(f"columns must give one name for {ours!r}, not {theirs!r}")
        self.subject_columns: list[str] | None = None
        """Those that together identify a subject, if the user listed them."""
        if isinstance(columns.get("subject"), list | tuple):
            self.subject_columns = list(map(column_key, columns.pop("subject")))
        self.renames = {column_key(theirs): ours for ours, theirs in columns.items()}
        if len(self.renames) < len(columns):
            raise ValueError(f"columns gives one of your columns two meanings: {columns}")
        self.names_seen: set[str] = set()
        self.decimal_marks: set[tuple[str, str]] = set()
        """Each separator met, with each decimal mark that was unmistakable beside it."""
        self.label_schemes: dict[str, tuple[str, Scheme | None]] = {}
        """For a column of labels, its heading less any suffix, and the reading thus selected."""
        self._sources: dict[Path | str, bool] = {}
        """Each file and sheet met, and whether it was read."""
        self._ignored: list[Ignored] = []

    def offer(self, sources: Iterable[Path | str]) -> None:
        self._sources = dict.fromkeys(sources, False) | self._sources

    def use(self, source: Path | str) -> None:
        self._sources[source] = True

    @property
    def files(self) -> list[Path]:
        return [each for each, used in self._sources.items() if used and isinstance(each, Path)]

    def account(self) -> list[Ignored]:
        unread = [str(each) for each, used in self._sources.items() if not used]
        return self._ignored + [Ignored(each, "", "no table is read from it") for each in unread]

    def name_of(self, heading: Any) -> str:
        return self.renames.get(column_key(heading), column_key(heading))

    def ignore(self, source: Any, part: str, reason: str) -> None:
        if (entry := Ignored(str(source), part, reason)) not in self._ignored:
            self._ignored.append(entry)

    def ignore_rows(self, source: str, rows: Iterable[int], reason: str) -> None:
        if rows := list(rows):
            listed = ", ".join(map(str, rows[:10])) + f" and {len(rows) - 10:,} more" * (
                len(rows) > 10
            )
            self.ignore(source, f"row{'s' * (len(rows) > 1)} {listed}", reason)

    def refuse_unmatched(self, excused: Iterable[str] = ()) -> None:
        """`excused` are our names for columns of a table that was not read."""
        for theirs, ours in self.renames.items():
            if theirs not in self.names_seen and ours not in excused:
                raise ValueError(
                    f"columns maps {ours!r} to {theirs!r}, but no table has such a column"
                    + f"; there are {', '.join(sorted(self.names_seen)):.300}"
                    * bool(self.names_seen)
                )
