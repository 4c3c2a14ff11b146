"""Confidence intervals, as the profile and the bootstrap return them."""

import dataclasses
from collections.abc import Sequence

import numpy as np
lazy import pandas as pd
lazy from scipy import special

from quantal import text
from quantal.estimation.clusters import FEWEST
from quantal.estimation.result import Fit
from quantal.parameters import Domain

LEVEL = Domain(0.0, 1.0, strict=True)


@dataclasses.dataclass(frozen=True)
class Intervals(text.Printable):
    """An interval for each parameter in `names`. An infinite end means that the data set none."""

    names: tuple[str, ...]
    estimates: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    level: float
    draws: np.ndarray | None = None
    """The bootstrap's estimates, with NaN in the row of a replication that failed."""
    gaps: dict[str, list[tuple[float, float]]] = dataclasses.field(default_factory=dict)
    """The stretches inside a parameter's profile interval that the data reject."""

    def __getitem__(self, name: str) -> tuple[float, float]:
        index = index_of(self.names, name)
        return float(self.lower[index]), float(self.upper[index])

    def _note(self, name: str) -> str:
        if np.isnan(self[name]).all():
            return "too few clusters, or too alike, for an interval"
        gaps = self.gaps.get(name, ())
        return "; ".join(f"gap from {text.number(a)} to {text.number(b)}" for a, b in gaps)

    def to_frame(self) -> pd.DataFrame:
        """A row for each parameter, and a `note` column if any has a gap or no interval."""
        columns = {"estimate": self.estimates, "lower": self.lower, "upper": self.upper}
        if any(notes := list(map(self._note, self.names))):
            columns["note"] = notes
        return pd.DataFrame(columns, list(self.names))

    def __str__(self) -> str:
        rows = zip(
            self.names,
            self.estimates,
            self.lower,
            self.upper,
            map(self._note, self.names),
            strict=True,
        )
        lines = [
            f"{100 * self.level:g}% intervals",
            text.table(("parameter", "estimate", "lower", "upper", ""), rows),
        ]
        if self.draws is not None and (failed := int(np.isnan(self.draws).any(1).sum())):
            lines.append(f"{text.counted(failed, 'replication')} failed")
        return "\n".join(lines)


def index_of(names: tuple[str, ...], name: str) -> int:
    if name not in names:
        raise ValueError(f"there is no parameter {name!r}; there are {', '.join(names)}")
    return names.index(name)


def critical_values(fit: Fit, rows: Sequence[int], level: float) -> np.ndarray:
    """The t quantile of each of these parameters; NaN for one with too few clusters."""
    degrees = np.asarray(fit.degrees_of_freedom, float)[rows]
    if np.isnan(degrees).all():
        raise ValueError(
            f"the clusters are too few, or too alike, for an interval: it takes {FEWEST} that bear "
            "on the parameter; fit with cluster=None only if the choices are independent"
        )
    return special.stdtrit(degrees, (1 + level) / 2)
