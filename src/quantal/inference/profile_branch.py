"""The profile of a single λ over whole branches: each game gives its best point at that λ."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from quantal.compiling import compiled, is_large
from quantal.equilibrium.corrector import correct, upwards
from quantal.equilibrium.path import MORE_ROOM, Path
from quantal.equilibrium.system import System
from quantal.estimation import branch_search, peaks
from quantal.estimation.branch_climb import loglik_along
from quantal.estimation.branch_search import Scans
from quantal.inference.refit import Refit

# Pieces of each segment: enough to find the tip of a fold to about five digits.
_PIECES = 16
_POINTS_AT_ONCE, _FIRST_GRID, _CUTS, _ROUNDS = 128, 384, 16, 8
# A correction longer than this has crossed to another stretch of the curve.
_LONGEST_CORRECTION = 0.05


def scanned(refit: Refit, floor: float) -> Scans:
    """The branches, recorded wherever the log-likelihood may be above `floor`."""
    scans, left_out = branch_search.scan(refit.problem)
    return branch_search.scan(refit.problem, MORE_ROOM)[0] if float(left_out) > floor else scans


@compiled
def _logliks(
    counts: list[Array], scans: Scans, grid: Float[Array, " points"]
) -> Float[Array, " points"]:
    """At each fraction of the largest λ."""

    def of_game(system: System, scan: Path, counts: Array) -> Array:
        def exact(t: Array, position: Array, rough: Array) -> Array:
            guess = system.recentre(scan.at(position)[0].at[-1].set(t * system.unit))
            found, notes = correct(system, guess, upwards(guess), note=loglik_along, context=counts)
            near = system.norm(guess, found.point - guess) <= _LONGEST_CORRECTION
            return jnp.where(found.ok & near & (rough > -jnp.inf), notes[0], rough)

        rough, index = peaks.best_at(*peaks.subdivided(system, scan, _PIECES), grid)
        return jax.vmap(exact)(grid, index / _PIECES, rough)

    by_stack = map(jax.vmap(of_game), scans.systems, scans.paths, counts, strict=True)
    return jnp.concatenate(list(by_stack)).sum(0)


def confidence_set(refit: Refit, drop: float) -> list[float]:
    """The ends of each stretch of λ whose log-likelihood is within `drop` of the best."""
    floor = float(refit.fit.loglik) - drop
    scans = scanned(refit, floor)
    largest, sample = np.asarray(scans.largest), refit.problem.sample
    counts = sample.by_stack(sample.counts.totals)

    def margins(grid: np.ndarray) -> np.ndarray:
        padded = np.resize(grid, (-(-len(grid) // _POINTS_AT_ONCE), _POINTS_AT_ONCE))
        found = [
            _logliks(counts, scans, each.astype(largest.dtype), large=is_large(sample))
            for each in padded
        ]
        return np.concatenate(found)[: len(grid)] - floor

    visited = [
        points[: used - ran_out, -1] / unit
        for system, scan in jax.device_get(list(zip(scans.systems, scans.paths, strict=True)))
        for points, used, ran_out, unit in zip(
            scan.points, scan.used, scan.ran_out, system.unit, strict=True
        )
    ]
    farthest = min(t.max() for t in visited) * (1 - np.finfo(largest.dtype).eps ** 0.5)
    grid = np.quantile(np.concatenate(visited), np.linspace(0, 1, _FIRST_GRID))
    grid = np.r_[0, grid, np.nan_to_num(refit.fit.estimates / largest, posinf=1)]
    grid, inside = _refined(margins, np.unique(grid.clip(0, farthest)))
    changes = np.flatnonzero(np.diff(np.r_[False, inside, False]))
    lams = np.r_[grid[:-1] * largest, np.inf if inside[-2] else grid[-1] * largest]
    return lams[changes - np.arange(len(changes)) % 2].tolist()


def _refined(margins: Callable, grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A grid made fine where the margin crosses 0 or may peak above it, and where it is above."""
    values = margins(grid)
    for _ in range(_ROUNDS):
        inside, sides = values >= 0, np.stack([values[:-2], values[2:]])
        with np.errstate(invalid="ignore"):
            hopeful = (values[1:-1] > sides.max(0)) & (2 * values[1:-1] > sides.min(0))
        hopeful = np.pad(hopeful, 1) & ~inside
        cells = np.flatnonzero((inside[1:] != inside[:-1]) | hopeful[1:] | hopeful[:-1])
        if not len(cells):
            break
        added = np.linspace(grid[cells], grid[cells + 1], _CUTS + 1)[1:-1].ravel()
        grid, order = np.unique(np.r_[grid, added], return_index=True)
        values = np.r_[values, margins(added)][order]
    return grid, values >= 0
