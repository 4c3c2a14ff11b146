"""Figures of fits and audits."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from quantal.agents.distributions import Distribution
from quantal.behaviour.model import as_model, behaviour_of
from quantal.estimation.result import Fit
from quantal.plot.axes import GUIDE, Axes, axes_for, fitted_lam, literal

# Nodes enough for steps to look like a curve, and a λ that is off any axis.
_FINE, _FAR = 4000, 1e30


def predictions(fits: Fit | Mapping[str, Fit], ax: Axes | None = None) -> Axes:
    """Observed against predicted shares, for every strategy of every game."""
    ax = axes_for(ax, xlabel="predicted share", ylabel="observed share", aspect="equal")
    for name, fit in (fits if isinstance(fits, Mapping) else {"fit": fits}).items():
        frame = fit.predictions()
        label = literal(name) + " (failed)" * fit.failed
        ax.plot(frame.predicted, frame.observed, "o", markersize=4, alpha=0.7, label=label)
    ax.plot([0, 1], [0, 1], **GUIDE)
    ax.legend(frameon=False)
    return ax


def shares(predicted: Any, observed: Any, counts: Any, ax: Axes | None = None) -> Axes:
    """One model's predicted shares against those observed, with larger dots for larger counts."""
    ax = axes_for(ax, xlabel="predicted share", ylabel="observed share", aspect="equal")
    sizes = 6 + 40 * np.asarray(counts) / (np.max(counts) or 1)
    ax.scatter(predicted, observed, sizes, alpha=0.6, linewidths=0)
    ax.plot([0, 1], [0, 1], **GUIDE)
    return ax


def distribution(
    fits: Fit | Mapping[str, Fit],
    single: Fit | None = None,
    ax: Axes | None = None,
    unit: str = "payoff unit",
) -> Axes:
    """The share of people up to each λ in fitted populations, with dots at their means."""
    ax = axes_for(
        ax, xlabel=literal(f"λ, per {unit}"), ylabel="share of people with at most this λ"
    )
    marks = [fitted_lam(single)]
    for name, fit in (fits if isinstance(fits, Mapping) else {"fit": fits}).items():
        fit.refuse_if_failed("distribution to draw")
        lam = behaviour_of(as_model(fit.model)).by_role[0].lam
        values, weights = map(
            np.asarray,
            lam.nodes(np.ones(()), _FINE) if isinstance(lam, Distribution) else ([lam], [1]),
        )
        order, mean = np.argsort(values), values @ weights
        xs, ys = np.r_[0, values[order], np.inf], np.r_[0, weights[order].cumsum(), 1]
        (line,) = ax.step(xs.clip(_FAR**-1, _FAR), ys, where="post", label=literal(name))
        ax.plot(mean, ys[np.searchsorted(xs, mean, "right") - 1], "o", color=line.get_color())
        marks += [mean] * (fit.status.name != "infinite")
    if np.isfinite(marks[0]):
        ax.axvline(marks[0], label="one λ for all", **GUIDE)
    known = [mark for mark in marks if 0 < mark < np.inf] or [1]
    ax.set(xscale="log", xlim=(min(known) / 30, max(known) * 10), ylim=(0, 1.03))
    ax.legend(frameon=False)
    return ax


def games(audit: Any, ax: Axes | None = None) -> Axes:
    """Each game's own λ with its 95% margin, beside the pooled estimate."""
    ax, table = axes_for(ax, xlabel=literal(f"λ, per {audit.unit}")), audit.by_game
    rows = np.arange(len(table))
    ax.errorbar(
        table.lam.where(np.isfinite(table.lam)),
        rows,
        xerr=table.margin_95.fillna(0),
        fmt="o",
        markersize=4,
    )
    notes = ["" if status == "ok" else f" ({status.replace('_', ' ')})" for status in table.status]
    ax.set_yticks(
        rows, [literal(name + note) for name, note in zip(table.game, notes, strict=True)]
    )
    pooled = fitted_lam(next(iter(audit.fits.values())))
    if np.isfinite(pooled):
        ax.axvline(pooled, label="pooled", **GUIDE)
        ax.legend(frameon=False)
    ax.set(xlim=(0, None), ylim=(len(rows) - 0.5, -0.5))
    return ax
