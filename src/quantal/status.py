"""Why a solve or a fit ended as it did."""

from collections.abc import Iterable
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Array, Int

from quantal.arrays import xp
from quantal.parameters import any_traced

MESSAGES = {
    "ok": "converged",
    "bad_input": "a payoff, count or parameter is NaN, infinite or out of range; check the inputs",
    "bad_response": (
        "the response must depend on payoff differences alone, and give uniform play "
        "when they are zero; for a ratio rule, take logit on log payoffs"
    ),
    "stalled": (
        "the branch could not be followed; check that the payoffs and the response are "
        "smooth and finite, or try a smaller lam or float64"
    ),
    "too_many_steps": "the branch is too long to follow to its end; try a smaller lam or float64",
    "past_fold": (
        "converged past a fold of the branch, where solve may return another equilibrium; "
        "use fit.solutions"
    ),
    "at_zero": "uniform play fits best, so lam is 0 and has no standard error",
    "infinite": "the likelihood rises all the way, so a lam is infinite; pool more games",
    "unidentified": "the likelihood is flat, so the data do not identify every parameter",
    "on_boundary": "converged with a parameter on its boundary, which has no standard error",
    "at_jump": (
        "the equilibrium jumps at a fold, at the best fit or within its distribution of types, so "
        "there are no standard errors"
    ),
    "not_converged": "the optimiser stopped short of a maximum; try more steps or starting values",
}
CODES = {name: code for code, name in enumerate(MESSAGES)}
FAILURES = ("bad_input", "bad_response", "stalled", "too_many_steps", "not_converged")


class Status(eqx.Module):
    """An outcome for each lane. Compare it with a name: `sol.status == "stalled"`."""

    code: Int[Array, "*lanes"]

    @property
    def name(self) -> Any:
        """The outcome's name, or an array of names for a batch."""
        return self._look_up(list(MESSAGES))

    @property
    def message(self) -> Any:
        """What happened and what to try."""
        return self._look_up(list(MESSAGES.values()))

    def _look_up(self, texts: list[str]) -> Any:
        return np.array(texts, object)[np.asarray(self.code)]

    def __eq__(self, other: object) -> Any:
        if isinstance(other, str):
            if other not in CODES:
                raise ValueError(f"{other!r} is not a status; the statuses are {', '.join(CODES)}")
            other = CODES[other]
        return self.code == (other.code if isinstance(other, Status) else other)

    def __ne__(self, other: object) -> Any:
        return xp.logical_not(self == other)

    def is_among(self, names: Iterable[str]) -> Any:
        return xp.stack([self == name for name in names]).any(0)

    def __getitem__(self, index: Any) -> "Status":
        return Status(self.code[index])

    def __len__(self) -> int:
        return len(self.code)

    def __iter__(self) -> Any:
        return map(Status, self.code)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.code, dtype)

    def __int__(self) -> int:
        return int(self.code)

    def __repr__(self) -> str:
        if not isinstance(self.code, np.ndarray | np.generic | Array) or any_traced(self.code):
            return f"Status({self.code})"
        if self.code.ndim == 0:
            return f"{self.name}: {self.message}"
        names, counts = np.unique(self.name, return_counts=True)
        return "\n".join(
            f"{n} × {name}: {MESSAGES[name]}" for name, n in zip(names, counts, strict=True)
        )


def first_that_applies(*cases: tuple[Any, Any], default: Any = "ok") -> Int[Array, ""]:
    """The code of the first `(condition, status)` that holds. A status is a name or a code."""
    code = CODES[default] if isinstance(default, str) else default
    for condition, status in reversed(cases):
        code = xp.where(condition, CODES[status] if isinstance(status, str) else status, code)
    return xp.asarray(code, np.int32)
