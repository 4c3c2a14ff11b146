"""A study's shares, means and medians, in memory that does not grow with its trials."""

import collections
import dataclasses
import math
from typing import Any

import numpy as np
import pandas as pd

from quantal import text
from quantal.sweeps.results import Moments, Sweep, count_statuses

FINITE = ("ok", "past_fold", "at_zero")
_Z = 1.959963984540054
_LOG_RATIO_REACH, _BINS = 16.0, 1 << 20


@dataclasses.dataclass
class _Tally:
    """Everything that the summary needs, in memory that does not grow with the trials."""

    statuses: collections.Counter = dataclasses.field(default_factory=collections.Counter)
    moments: Moments = dataclasses.field(default_factory=Moments)
    below: int = 0
    histogram: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(_BINS, np.int64))

    def add(self, table: Any) -> None:
        self.statuses.update(count_statuses(table))
        status, ratios = table["status"].to_numpy(), table["ratio"].to_numpy()
        finite = ratios[np.isin(status, FINITE)]
        self.moments.add(finite)
        self.below += int((finite < 1 - 1e-9).sum())
        with np.errstate(divide="ignore"):
            position = (
                np.log(np.r_[finite, ratios[status == "infinite"]]) / _LOG_RATIO_REACH + 1
            ) / 2
        np.add.at(self.histogram, (position * _BINS).clip(0, _BINS - 1).astype(int), 1)

    def _ratio_at(self, rank: float) -> float:
        index = np.searchsorted(np.cumsum(self.histogram), min(max(rank, 1), self.histogram.sum()))
        return {0: 0.0, _BINS - 1: math.inf}.get(
            int(index), math.exp((2 * (index + 0.5) / _BINS - 1) * _LOG_RATIO_REACH)
        )

    def row(self) -> dict[str, Any]:
        ranked, trials = int(self.histogram.sum()), self.statuses.total()
        counts = {
            "trials": trials,
            "finite": self.moments.count,
            "infinite": self.statuses["infinite"],
        }
        counts |= {
            "unidentified": self.statuses["unidentified"],
            "failed": trials - ranked - self.statuses["unidentified"],
        }
        estimates = dict.fromkeys(("share_below", "mean_ratio", "median_ratio"), (math.nan,) * 3)
        if ranked:
            # Wilson's interval for the share, and order statistics for the median.
            centre = (self.below + _Z**2 / 2) / (ranked + _Z**2)
            reach = (
                _Z
                * math.sqrt(self.below * (1 - self.below / ranked) + _Z**2 / 4)
                / (ranked + _Z**2)
            )
            mean = self.moments.mean
            error = _Z * self.moments.std_error
            ranks = _Z * math.sqrt(ranked) / 2
            median = (self._ratio_at((ranked + 1) // 2) + self._ratio_at(ranked // 2 + 1)) / 2
            estimates = {
                "share_below": (self.below / ranked, centre - reach, centre + reach),
                "mean_ratio": (mean, mean - error, mean + error),
                "median_ratio": (
                    median,
                    self._ratio_at(ranked / 2 - ranks),
                    self._ratio_at(ranked / 2 + ranks + 1),
                ),
            }
        suffixes = ("", "_lower", "_upper")
        return counts | {
            name + end: x
            for name, three in estimates.items()
            for end, x in zip(suffixes, three, strict=True)
        }


@dataclasses.dataclass(frozen=True)
class Study(text.Printable):
    """`summary` has a row for each design and a last one for all; `sweep` has every trial.

    An infinite estimate counts as above the mean in the share and the median, and is left out of
    the mean ratio. Intervals are at 95%.
    """

    summary: pd.DataFrame
    sweep: Sweep

    def __str__(self) -> str:
        counts = ["trials", "infinite", "unidentified", "failed"]
        varied = list(self.summary.columns[: list(self.summary).index("trials")])
        rows = [
            [str(row[name]) for name in varied + counts]
            + [
                f"{row[n]:.3f} ({row[n + '_lower']:.3f}, {row[n + '_upper']:.3f})"
                for n in ("share_below", "mean_ratio", "median_ratio")
            ]
            for row in self.summary.to_dict("records")
        ]
        return text.table(
            [*varied, *counts, "share below the mean", "mean ratio", "median ratio"], rows
        )


def summarise_study(results: Sweep) -> Study:
    """The summary of a study's trials, such as those of `open_sweep(folder)`."""
    varied = [
        name
        for name in results.designs[0]
        if name == "strategies" or len({d[name] for d in results.designs}) > 1
    ]
    everything, rows = _Tally(), []
    for index, design in enumerate(results.designs):
        tally = _Tally()
        for table in results.batches(["ratio", "status"], index):
            tally.add(table)
            everything.add(table)
        rows.append({name: design[name] for name in varied} | tally.row())
    return Study(pd.DataFrame([*rows, dict.fromkeys(varied, "all") | everything.row()]), results)
