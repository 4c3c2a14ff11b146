"""Figures of a branch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from quantal.data.observations import Observations
from quantal.equilibrium.branch import Branch
from quantal.estimation.result import Fit
from quantal.games.numeric import quartiles
from quantal.plot.axes import GUIDE, Axes, axes_for, fitted_lam, literal, solution_for
from quantal.text import briefly

_TRIANGLE = np.array([[0.5, 3**0.5 / 2], [0.0, 0.0], [1.0, 0.0]])
_LONGEST_LEGEND = 12


def _curves(curve: Branch) -> tuple[np.ndarray, list[np.ndarray], Any]:
    if not isinstance(curve, Branch):
        raise TypeError(f"curve must be a branch, from trace(game), not {briefly(curve)}")
    count = int(curve.count)
    probs = [np.asarray(each)[:count] for each in curve.profile]
    return (
        np.asarray(curve.lam)[:count],
        probs,
        curve.labels or curve.form.numbered(),
    )


def branch(
    curve: Branch, data: Observations | None = None, fit: Fit | None = None, ax: Axes | None = None
) -> Axes:
    """Each probability against λ, or the mean of many numeric actions, at each signal if any.

    What was observed stands as dots at the fitted λ, or else as lines. If `data` have an exchange
    rate, `curve` is taken to be that of `data.game`, and λ is shown per unit of money.
    """
    (lam, probs, labels), lam_fitted = _curves(curve), fitted_lam(fit)
    if data is not None and data.exchange_rate is not None:
        lam = lam / float(data.exchange_rate)
    points, lines = list(curve.form.listed(labels)), np.hstack(probs)
    seen = np.full(lines.shape[1], np.nan) if data is None else np.concatenate(data.shares)
    if hasattr(curve, "mean_action") and len(seen) > _LONGEST_LEGEND:
        ax = axes_for(ax, xlabel="λ", ylabel="mean action")
        lines = np.reshape(curve.mean_action, (len(curve.lam), -1))[: len(lam)]
        seen = np.atleast_1d(curve.form.nested([seen]) @ curve.actions)
        names = [(0, f"{curve.form.told_by} {point.name}".strip() or "mean") for point in points]
        if len(points) == 1:
            low, _, high = quartiles(probs[0], curve.actions).T
            ax.fill_between(lam, low, high, alpha=0.2, label="quartiles")
    else:
        ax = axes_for(ax, xlabel="λ", ylabel="probability", ylim=(-0.02, 1.02))
        names = [
            (
                point.role,
                ": ".join(filter(None, [point.player * (len(probs) > 1), point.name, name])),
            )
            for point in points
            for name in point.actions
        ]
    for (role, name), values, observed in zip(names, lines.T, seen, strict=True):
        label = literal(name) if len(names) <= _LONGEST_LEGEND else None
        (line,) = ax.plot(lam, values, "-" if role % 2 == 0 else "--", label=label)
        if np.isfinite(observed) and np.isfinite(lam_fitted):
            ax.plot(lam_fitted, observed, "o", color=line.get_color())
        elif np.isfinite(observed):
            ax.axhline(observed, **GUIDE | {"color": line.get_color()})
    if np.isfinite(lam_fitted):
        ax.axvline(lam_fitted, label="fitted λ", **GUIDE)
    flat = np.hstack(probs)
    moving = lam[(abs(flat - flat[0]).max(1) > 0.01) & (abs(flat - flat[-1]).max(1) > 0.002)]
    ends = np.r_[moving, lam_fitted][np.r_[moving, lam_fitted] > 0] if len(moving) else lam[lam > 0]
    ax.set(
        xscale="log",
        xlim=(ends.min() / 2, min(lam.max(), 2 * ends[np.isfinite(ends)].max())),
    )
    if ax.get_legend_handles_labels()[0]:
        ax.legend(frameon=False)
    return ax


def path(
    curve: Branch, data: Observations | None = None, fitted: Any = None, ax: Axes | None = None
) -> Axes:
    """The curve in the simplex (three strategies) or the unit square (2×2), with data on top.

    `fitted` is a solution, or a fit that has a game of this title.
    """
    _, probs, labels = _curves(curve)
    sizes = [each.shape[1] for each in probs]
    if curve.form.points not in (((3,),), ((2,), (2,))):
        raise ValueError(f"a path needs one population of 3 strategies or two of 2, not {sizes}")

    def project(profile: Sequence[Any]) -> np.ndarray:
        return (
            (np.asarray(profile[0]) @ _TRIANGLE).T
            if sizes == [3]
            else np.stack([np.asarray(x)[..., 0] for x in profile])
        )

    ax = axes_for(ax, aspect="equal")
    if sizes == [3]:
        ax.fill(*_TRIANGLE.T, fill=False, edgecolor="0.45")
        for corner, name, shift in zip(_TRIANGLE, labels.strategies[0], (8, -12, -12), strict=True):
            ax.annotate(literal(name), corner, (0, shift), textcoords="offset points", ha="center")
        ax.set_axis_off()
    else:
        x, y = (
            literal(f"{player}: P({names[0]})") for player, names in zip(*labels[1:3], strict=True)
        )
        ax.set(xlabel=x, ylabel=y, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    ax.plot(*project(probs), label="equilibria")
    ax.plot(*project([each[-1] for each in probs]), "k*", label="end" if curve.ok else "stopped")
    if data is not None:
        ax.plot(*project(data.shares), "o", color="C3", label="observed")
    if fitted is not None:
        ax.plot(
            *project(solution_for(fitted, labels.title).play.probs), "D", color="C1", label="fitted"
        )
    ax.legend(frameon=False)
    return ax
