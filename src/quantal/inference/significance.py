"""The outcome of a test."""

import dataclasses
import math

import numpy as np

from quantal import text

# Statistics this close, relatively or absolutely, are tied.
_TIE = 1e-6


@dataclasses.dataclass(frozen=True)
class TestResult(text.Printable):
    """The outcome of a test. `draws` are the statistics under the null, if any were drawn.

    Where the data allow no test, `p_value` is NaN and `method` says why. A `caveat` names an
    alternative explanation that the design cannot exclude, and also ends `method`.
    """

    hypothesis: str
    method: str
    statistic: float
    p_value: float
    draws: np.ndarray | None = None
    caveat: str = ""

    def __str__(self) -> str:
        if math.isnan(self.p_value):
            return f"{self.hypothesis}: no p-value, as {self.method}"
        p_value = text.number(self.p_value, 3)
        return f"{self.hypothesis}: p = {p_value} (statistic {self.statistic:.2f}, {self.method})"


def simulated_p_value(observed: float, draws: np.ndarray) -> float:
    """The data count as one more draw, and a tie or a failed draw counts against rejecting."""
    smaller = draws < observed - _TIE * max(1, abs(observed))
    return float((1 + np.sum(~smaller)) / (1 + len(draws)))
