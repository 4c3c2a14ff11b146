"""Profile-likelihood intervals."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from quantal.data.observations import as_list
from quantal.estimation import errors
from quantal.estimation.result import NEARLY_NORMAL, Fit
from quantal.inference import profile_branch, profile_walk
from quantal.inference.intervals import LEVEL, Intervals, critical_values, index_of
from quantal.inference.refit import refuse_frequencies, set_up_again
from quantal.parameters import checked


def profile(
    fit: Fit, data: Any, parameters: Iterable[str] | str | None = None, level: float = 0.95
) -> Intervals:
    """Profile-likelihood intervals, for every free parameter unless some are named.

    Each end is the outermost value that the likelihood ratio does not reject, and `gaps` lists any
    rejected stretch between. Equilibria follow the fit's own rule. For a clustered fit the cut-off
    comes from t, and for any sandwich it is scaled by the design effect.
    """
    checked(level, "level", LEVEL)
    refuse_frequencies(as_list(data))
    refit = set_up_again(fit, data, "interval")
    fit = refit.fit
    if parameters is None:
        pairs = zip(fit.names, fit.notes, strict=True)
        parameters = [name for name, note in pairs if note != errors.FIXED]
    names = (parameters,) if isinstance(parameters, str) else tuple(parameters)
    rows = [index_of(fit.names, name) for name in names]
    # A mixture's likelihood allows for its subjects, and a small sample's sandwich is too noisy
    # to show that it allows too much.
    assert fit.design_effects is not None
    distrusted = fit.options.persistent & (fit.degrees_of_freedom < NEARLY_NORMAL)
    effects = np.maximum(fit.design_effects, distrusted)
    drops = critical_values(fit, rows, level) ** 2 / 2 * effects[rows]
    estimates = refit.estimates()[rows]
    if fit.options.whole_branch:
        pieces = [profile_branch.confidence_set(refit, drops[0])] * len(rows)
    else:
        pieces = profile_walk.confidence_sets(refit, rows, drops)
    lower, upper = np.array([(ends[0], ends[-1]) for ends in pieces]).T
    gaps = {
        name: list(zip(ends[1:-1:2], ends[2::2], strict=True))
        for name, ends in zip(names, pieces, strict=True)
        if len(ends) > 2
    }
    return Intervals(names, estimates, lower, upper, level, gaps=gaps)
