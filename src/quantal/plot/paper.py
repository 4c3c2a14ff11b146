"""Figures of the bias."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from quantal.agents.responses import LamResponse
from quantal.bias.homogeneous import homogeneous_lambda, lambda_limits
from quantal.bias.populations import compatible_lambda
from quantal.plot.axes import GUIDE, Axes, axes_for, literal
from quantal.status import FAILURES


def compatible_types(
    response: LamResponse,
    payoff_gap: float,
    shares: Sequence[float] = (0.5,),
    ax: Axes | None = None,
) -> Axes:
    """The paper's Figure 1: pairs of types that choose as `response`, by share of low types."""
    ax = axes_for(ax, xlabel="λ of the low type", ylabel="λ of the high type")
    lam = float(homogeneous_lambda(response, payoff_gap))
    highs = np.linspace(lam, 5 * lam, 200)
    for share in shares:
        ax.plot(
            compatible_lambda(response, payoff_gap, highs, 1 - share),
            highs,
            label=f"{share:.0%} low types",
        )
    ax.plot(lam, lam, "ko", label="one λ for all")
    ax.set(xlim=(0, 1.1 * lam), ylim=(0, 5 * lam))
    ax.legend(frameon=False)
    return ax


def bias(
    responses: LamResponse | Mapping[str, LamResponse], gaps: Any = None, ax: Axes | None = None
) -> Axes:
    """The estimated single λ against the payoff gap, with the population's mean for comparison."""
    ax = axes_for(ax, xlabel="payoff gap", ylabel="estimated single λ", xscale="log")
    named = responses if isinstance(responses, Mapping) else {type(responses).__name__: responses}
    means = {float(lambda_limits(response)[0]) for response in named.values()}
    gaps = np.geomspace(1e-2, 1e3, 120) / (max(means) or 1) if gaps is None else np.asarray(gaps)
    for name, response in named.items():
        ax.plot(gaps, homogeneous_lambda(response, gaps), label=literal(name))
    for number, mean in enumerate(means):
        ax.axhline(mean, label=None if number else "true mean", **GUIDE)
    ax.set_ylim(bottom=0)
    ax.legend(frameon=False)
    return ax


def ratios(study: Any, ax: Axes | None = None) -> Axes:
    """A study's ratios, for each number of strategies. The last bin takes all above it."""
    ax = axes_for(ax, xlabel="fitted λ / mean λ", ylabel="share of trials")
    edges = np.linspace(0, 1.5, 61)
    counts: dict[int, Any] = {}
    for index, design in enumerate(study.sweep.designs):
        for table in study.sweep.batches(["ratio", "status"], index):
            values = table["ratio"].to_numpy()[~np.isin(table["status"].to_numpy(), FAILURES)]
            found = np.histogram(np.minimum(values[~np.isnan(values)], edges[-1]), edges)[0]
            counts[design["strategies"]] = counts.get(design["strategies"], 0) + found
    for strategies, found in counts.items():
        ax.stairs(
            found / max(found.sum(), 1), edges, label=f"{strategies} strategies", linewidth=1.5
        )
    ax.axvline(1, **GUIDE)
    ax.legend(frameon=False)
    return ax
