"""What the figures share."""

from typing import Any

import numpy as np
lazy from matplotlib import pyplot

from quantal.behaviour.model import as_model, behaviour_of
from quantal.estimation.result import Fit

try:
    from matplotlib.axes import Axes as Axes
except ImportError:
    raise ImportError("plots need matplotlib, which the 'plot' extra installs") from None

GUIDE = {"color": "0.45", "linestyle": ":", "linewidth": 1}


def axes_for(ax: Axes | None, size: tuple[float, float] = (6.4, 4.2), **labels: Any) -> Axes:
    if ax is None:
        ax = pyplot.subplots(figsize=size, layout="constrained")[1]
    ax.set(**labels)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def literal(label: str) -> str:
    """Keep matplotlib from reading a user's label as mathematics, or hiding it."""
    return (" " if label.startswith("_") else "") + label.replace("$", r"\$")


def fitted_lam(fit: Fit | None) -> float:
    return (
        np.nan
        if fit is None or fit.failed
        else float(behaviour_of(as_model(fit.model)).by_role[0].mean_lam)
    )


def solution_for(fitted: Any, title: str) -> Any:
    """A solution, or a fit's for the game of this title."""
    if not isinstance(fitted, Fit):
        return fitted
    fitted.refuse_if_failed("point to draw")
    names = [place.name for place in fitted.places]
    title = title if len(names) > 1 else names[0]
    if names.count(title) != 1:
        raise ValueError("the fit has several games; pass one of its solutions")
    return fitted.solutions[names.index(title)]
