"""Profiles of richer models: how far each parameter reaches within the confidence region.

The region is where the log-likelihood is above a floor. It may have several pieces and long arms,
so scouts first climb from all over the parameters' box. From the most promising of them, an
interior-point method (Boyd and Vandenberghe, Convex Optimization, chapter 11) walks to the region's
edge, and climbs from new starts then check that nothing at that value is higher. That serves a
function of the parameters, such as a mean, as well as one of them.
"""

import itertools
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from quantal.agents.charts import NARROWEST
from quantal.estimation import multistart
from quantal.estimation.coordinates import Coordinates
from quantal.estimation.multistart import Lane, Pull
from quantal.inference.refit import Refit

# For each coordinate: scouts that climb freely, scouts that hold it, and challengers of an end.
_FREE_SCOUTS, _HELD_SCOUTS, _CHALLENGERS = 6, 12, 8
_LOWER_FACE, _UPPER_FACE = -0.1, 1.4
_CHALLENGES = 3
# Each force leaves a walk about its inverse from the edge, in widths of the interval.
_FORCES = (3.0, 30.0, 300.0, 3e3, 3e4)
_ROUGH_GAIN, _FINE_GAIN = 1e-2, 1e-6
# Log-likelihoods this close belong to one peak.
_SAME_HEIGHT = 1e-3
_GAPS_PROBED, _PROBES_PER_GAP, _ROUNDS_PER_GAP = 3, 8, 3
# The share of the force that must press on a limit of the search, for that to be what stops it.
_PRESSING = 0.05


class _Points(NamedTuple):
    theta: np.ndarray
    loglik: np.ndarray
    reported: np.ndarray
    value: np.ndarray
    """Of what the climb maximised, as is the gradient."""
    gradient: np.ndarray

    def take(self, rows: np.ndarray) -> _Points:
        return _Points(*(each[rows] for each in self))

    def evaluated(self) -> _Points:
        return self.take(self.loglik > -np.inf)


def _joined(*points: _Points) -> _Points:
    return _Points(*map(np.concatenate, zip(*points, strict=True)))


def _climb(refit: Refit, starts: np.ndarray, pull: Pull, held: np.ndarray | None = None) -> _Points:
    free = np.ones(starts.shape) if held is None else ~held
    lanes = Lane(starts, free[:, None] * np.eye(starts.shape[1]), refit.counts(len(starts)), pull)
    best = multistart.climb(refit.problem, lanes).best
    local = multistart.describe(refit.problem, best.theta)
    loglik = np.where(np.isfinite(best.value), best.extras, -np.inf)
    return _Points(local.normalised, loglik, local.report.value[0], best.value, best.gradient)


def _scattered(box: Coordinates, shares: np.ndarray) -> np.ndarray:
    """Shares from 0 to 1 span the usual guesses, and somewhat more reach the faces of the box."""
    (low, high), lower, upper = box.column("guesses").T, box.column("lower"), box.column("upper")
    inside = np.clip(low + (high - low) * shares, lower, upper)
    return np.where(shares >= _UPPER_FACE, upper, inside).astype(box.given.dtype)


def _scouts(refit: Refit, floor: float) -> tuple[_Points, _Points]:
    """The peaks above `floor`, the fit's first, and other points on the likelihood's ridges."""
    box, rng = refit.problem.coordinates, np.random.default_rng(0)
    size = len(box.given)
    held = np.repeat(np.eye(size, dtype=bool), _HELD_SCOUTS, 0)
    held = np.vstack([np.zeros((_FREE_SCOUTS * size, size), bool), held])
    shares = rng.random(held.shape)
    shares[held] = np.tile(np.linspace(_LOWER_FACE, _UPPER_FACE, _HELD_SCOUTS), size)
    from_estimate = held.any(1, keepdims=True) & ~held & (rng.random(held.shape) < 0.5)
    starts = np.where(from_estimate, box.given, _scattered(box, shares))

    scouts = _climb(refit, starts, multistart.no_pull(box, len(starts), _FINE_GAIN), held)
    scouts = scouts.take(scouts.loglik > floor)
    starts = np.vstack([box.given, scouts.theta])
    return _climb(refit, starts, multistart.no_pull(box, len(starts), _FINE_GAIN)), scouts


class _Axis(NamedTuple):
    """One parameter, measured as `asinh(parameter / scale)`, and the floor that goes with it."""

    row: int
    scale: float
    width: float
    """About half of the interval."""
    floor: float

    def of(self, points: _Points) -> np.ndarray:
        return np.arcsinh(points.reported[:, self.row] / self.scale)


def _walk(refit: Refit, axis: _Axis, starts: _Points, targets: np.ndarray) -> _Points:
    """From each start, as near to its target as the region allows."""
    points = starts
    # Under a gentle force, a start far out on an arm would slide back to the peak.
    least = np.where(starts.loglik < refit.fit.loglik - _SAME_HEIGHT, _FORCES[1], 0)
    for force in _FORCES:
        enough = _FINE_GAIN if force == _FORCES[-1] else _ROUGH_GAIN
        forces, reach = np.maximum(force, least), 1 / _FORCES[2]
        pull = _pull(refit, axis, targets, forces, reach, axis.floor, enough)
        points = _climb(refit, points.theta, pull)
    return points


def _pull(
    refit: Refit,
    axis: _Axis,
    targets: np.ndarray,
    force: float | np.ndarray,
    reach: float,
    floor: float,
    enough: float,
) -> Pull:
    """`force` and `reach` are in widths of the interval."""
    selector = np.tile(
        np.eye(len(refit.problem.coordinates.rows.names))[axis.row], (len(targets), 1)
    )
    numbers = axis.scale, targets, force / axis.width, reach * axis.width, floor, enough
    return Pull(selector, *np.broadcast_arrays(*numbers))


def _best_near(refit: Refit, axis: _Axis, end: _Points, seed: int) -> _Points:
    """The best points inside the region that are held near an end's value."""
    box, rng, size = (
        refit.problem.coordinates,
        np.random.default_rng(seed),
        len(refit.problem.coordinates.given),
    )
    shares = rng.uniform(_LOWER_FACE, 1, (_CHALLENGERS * min(max(size - 1, 1), 4) - 1, size))
    # Lower values are the likelier to be off the likelihood's plateaus.
    shares = np.where(box.column("is_lam"), shares * rng.random(shares.shape) ** 0.5, shares)
    keeps = rng.random(shares.shape) < 1 / 3
    starts = np.vstack([end.theta, np.where(keeps, end.theta, _scattered(box, shares))])
    targets = np.repeat(axis.of(end), len(starts))
    pull = _pull(refit, axis, targets, _FORCES[1], 1 / _FORCES[0], -np.inf, _SAME_HEIGHT / 10)
    held = _climb(refit, starts, pull)
    held = held.take(held.loglik > axis.floor)
    return held.take(np.argsort(-held.value)[:2])


def _is_unbounded(refit: Refit, axis: _Axis, end: _Points, side: int) -> bool:
    """Whether only a limit of the search, and not the data, stopped a walk at this point."""
    box, value = refit.problem.coordinates, end.reported[axis.row]
    lower = box.column("lower")
    narrowest, (below, above) = lower == lower.dtype.type(NARROWEST), box.at_limits(end.theta)
    at_limit = np.stack([below & ~narrowest, above], 1)
    pressure = end.gradient[:, None] * [-1, 1] / (_FORCES[-1] / axis.width)
    if np.any(at_limit & (pressure > _PRESSING)):
        return True
    # A spread or a mean stops just short of 0, and so do parameters that are powers of them.
    slopes = multistart.describe(refit.problem, end.theta[None]).report.slopes[0][0, axis.row]
    size = 1 if box.rows.domains[axis.row].kind == "log_lam" else abs(value)
    return bool(np.any(narrowest & (end.theta <= lower) & (-side * slopes * lower > size / 4)))


def _ends(refit: Refit, axis: _Axis, top: _Points, inside: _Points) -> tuple[list[float], _Points]:
    """The lowest and the highest value in the region, and the points that the walks reached."""
    order = np.argsort(axis.of(inside))
    ranks = (np.array([0, 0.1, 0.4]) * len(order)).astype(int)
    starts = _joined(top, inside.take(order[ranks]), top, inside.take(order[::-1][ranks]))
    sides = np.repeat([-1, 1], len(ranks) + 1)
    beyond = abs(axis.of(inside)).max() + np.log(np.finfo(top.theta.dtype).max) / 2
    walked = _walk(refit, axis, starts, sides * beyond)
    ends = [
        _challenged(refit, axis, inside, walked.take(sides == side).evaluated(), side, beyond)
        for side in (-1, 1)
    ]
    return ends, walked.evaluated()


def _challenged(
    refit: Refit, axis: _Axis, inside: _Points, arrived: _Points, side: int, beyond: float
) -> float:
    """One end, once walks from the best points near it get no further."""
    domain, last = refit.problem.coordinates.rows.domains[axis.row], -np.inf
    bound = domain.lower if side < 0 else domain.upper
    for challenge in range(_CHALLENGES + 1):
        if any(
            _is_unbounded(refit, axis, arrived.take(row), side) for row in range(len(arrived.theta))
        ):
            return bound
        reached = _joined(arrived, inside)
        end = reached.take([np.argmax(side * axis.of(reached))])
        value, distance = float(end.reported[0, axis.row]), side * axis.of(end)[0]
        if value == bound or distance - last < axis.width / _FORCES[3] or challenge == _CHALLENGES:
            break
        last, best = distance, _best_near(refit, axis, end, challenge)
        if len(best.theta):
            further = _walk(refit, axis, best, np.full(len(best.theta), side * beyond))
            arrived = _joined(arrived, further.evaluated())
    return value


def _gaps(refit: Refit, axis: _Axis, peaks: _Points, inside: _Points) -> list[float]:
    """The ends of the gaps. Each piece of the region has a peak, so gaps lie between peaks."""
    peaks = peaks.take(np.argsort(axis.of(peaks)))
    places = axis.of(peaks)
    apart, known = np.diff(places), _joined(peaks, inside)
    # Points of one height lie on one flat ridge.
    apart[abs(np.diff(peaks.loglik)) < 10 * _FINE_GAIN] = 0
    pairs = [row for row in np.argsort(-apart)[:_GAPS_PROBED] if apart[row] > axis.width / 10]
    targets = np.ravel(
        [np.linspace(*places[row : row + 2], _PROBES_PER_GAP + 2)[1:-1] for row in pairs]
    )
    gaps: list[list[float]] = []
    for _ in range(_ROUNDS_PER_GAP):
        if not len(targets):
            break
        known = known.take(np.argsort(axis.of(known)))
        after = np.searchsorted(axis.of(known), targets)
        starts = _joined(known.take(after - 1), known.take(after))
        known = _joined(known, _walk(refit, axis, starts, np.tile(targets, 2)).evaluated())
        known = known.take(np.argsort(axis.of(known)))
        places = axis.of(known)
        missed = abs(places - targets[:, None]).min(1) > axis.width / _FORCES[1]
        after = np.unique(np.searchsorted(places, targets[missed]))
        gaps = [known.reported[row - 1 : row + 1, axis.row].tolist() for row in after]
        # A walk may have leapt the gap. None gains by that if its target is on its own side.
        targets = np.linspace(places[after - 1], places[after], 4)[1:-1].ravel()
    return list(itertools.chain.from_iterable(gaps))


def _axis(refit: Refit, row: int, estimates: np.ndarray, floor: float, drop: float) -> _Axis:
    fit, size = refit.fit, abs(float(estimates[row]))
    is_lam = refit.problem.coordinates.rows.domains[row].kind == "lam"
    scale = float(refit.problem.coordinates.lam_unit) / 10 if is_lam else 0.1
    reach = float(fit.errors[row]) * np.sqrt(2 * drop / np.asarray(fit.design_effects)[row])
    if not reach > 0:
        return _Axis(row, scale, 1.0, floor)
    scale = min(reach, scale)
    return _Axis(row, scale, min(1, reach / np.hypot(size, scale)), floor)


def confidence_sets(refit: Refit, rows: Sequence[int], drops: np.ndarray) -> list[list[float]]:
    """For each of these parameters, the ends of each stretch within its drop."""
    height = float(refit.fit.loglik)
    peaks, scouts = _scouts(refit, height - np.nanmax(drops))
    if peaks.loglik.max() > height + _SAME_HEIGHT:
        warnings.warn(
            f"the profile found a log-likelihood of {peaks.loglik.max():.4f}, above the fit's "
            f"{height:.4f}; fit again with more starts",
            stacklevel=3,
        )
    estimates, sets = refit.estimates(), []
    for row, drop in zip(rows, drops, strict=True):
        if np.isnan(drop):
            sets.append([np.nan, np.nan])
            continue
        axis = _axis(refit, row, estimates, height - drop, drop)
        high, others = (
            each.take(each.loglik > axis.floor + _FINE_GAIN) for each in (peaks, scouts)
        )
        if not len(high.theta):
            raise ValueError("the fit's own maximum was not found again, so it has no profile")
        inside = _joined(high, others)
        (lowest, highest), walked = _ends(refit, axis, high.take([0]), inside)
        gaps = _gaps(refit, axis, high, _joined(inside, walked))
        sets.append([min(lowest, estimates[row]), *gaps, max(highest, estimates[row])])
    return sets
