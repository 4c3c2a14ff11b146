"""Where the likelihood peaks along recorded branches, whose notes are its value and slope."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from quantal.arrays import select
from quantal.equilibrium.path import Path
from quantal.equilibrium.system import System

# Straight lines between so many points of a cubic show its peak.
_SUBDIVISIONS = 4
_GRID_POINTS = 384
# More games add no detail that so many points could show, and sorting them would take long.
_GAMES_THAT_SET_THE_GRID = 64
# As shares of the best λ: far enough to be off its fold, and near enough to be on its hill.
_BESIDE = 0.003, 0.3


def own_peaks(scan: Path) -> tuple[Float[Array, " 2"], Float[Array, " 2"]]:
    """The two highest peaks of one game: positions along its path, and heights or -inf."""
    cubics = scan.cubics(scan.notes[:, 0], scan.notes[:, 1])
    where = cubics.peak()
    heights = jnp.where(
        scan.has_segment & (where >= 0) & (where <= 1 + 1e-9), cubics.value(where), -jnp.inf
    )
    # Cubics can overshoot, so a change of sign in the slope always gets one of the two places.
    certain = (scan.notes[:-1, 1] > 0) & (scan.notes[1:, 1] <= 0) & (heights > -jnp.inf)
    first = jnp.where(certain | ~certain.any(), heights, -jnp.inf).argmax()
    others = jnp.where(jnp.arange(len(heights)) == first, -jnp.inf, heights)
    rows, tops = jnp.stack([first, others.argmax()]), jnp.stack([heights[first], others.max()])
    return jnp.where(tops > -jnp.inf, rows + jnp.minimum(where[rows], 1 - 1e-6), 0), tops


def subdivided(
    system: System, scan: Path, pieces: int = _SUBDIVISIONS
) -> tuple[Array, Array, Array]:
    """t and the log-likelihood at several points of every segment, and how many are real."""
    fractions = np.arange(1, pieces + 1) / pieces
    curves = (scan.points[:, -1], scan.tangents[:, -1]), (scan.notes[:, 0], scan.notes[:, 1])
    tau, loglik = (
        jnp.concatenate(
            [
                values[:1],
                jnp.stack(
                    [scan.cubics(values, slopes).value(x) for x in fractions.tolist()], 1
                ).ravel(),
            ]
        )
        for values, slopes in curves
    )
    return tau / system.unit, loglik, (scan.used - scan.ran_out - 1) * pieces + 1


def best_at(t: Array, loglik: Array, count: Array, grid: Array) -> tuple[Array, Array]:
    """One game's best log-likelihood at each t of the grid, and the index that gives it."""
    index = jnp.arange(len(t))
    moves = jnp.where(index[1:] < count, jnp.diff(t), 1)
    travelled = jnp.concatenate([t[:1], jnp.cumsum(abs(moves))])
    turns = jnp.concatenate([(moves[1:] >= 0) != (moves[:-1] >= 0), jnp.array([True])]) | (
        index[1:] >= count - 1
    )

    def add_stretch(carry: tuple) -> tuple:
        first, best, position = carry
        last = jnp.where(turns & (index[1:] > first), index[1:], len(t)).min()
        inside = (grid >= jnp.minimum(t[first], t[last])) & (grid <= jnp.maximum(t[first], t[last]))
        here = jnp.interp(travelled[first] + abs(grid - t[first]), travelled, index.astype(t.dtype))
        row = jnp.minimum(here.astype(index.dtype), last - 1)
        value = loglik[row] + (here - row) * (loglik[row + 1] - loglik[row])
        return last, *select(inside & (value > best), (value, here), (best, position))

    initial = (index[0], jnp.full_like(grid, -jnp.inf), jnp.zeros_like(grid))
    _, best, position = lax.while_loop(lambda carry: carry[0] < count - 1, add_stretch, initial)
    return best, position


def pooled_peaks(
    systems: Sequence[System], scans: Sequence[Path], played: Sequence[Array]
) -> tuple[list[Array], Array, Array]:
    """Four places to climb the sum over games from: each game's positions, t, and the heights."""
    curves = list(map(jax.vmap(subdivided), systems, scans, strict=True))
    # The grid is dense where the tracer took short steps, and holds each game's own best point.
    visited, own = [], []
    for curve, matters in zip(curves, played, strict=True):
        stride = -(-len(matters) // _GAMES_THAT_SET_THE_GRID)
        t, loglik, count = (a[::stride] for a in curve)
        # A game without choices has no say, unless none of those that set the grid has any.
        count *= matters[::stride] | (
            ~matters[::stride].any() & (matters.any() | (len(curves) == 1))
        )
        real = jnp.arange(t.shape[1])[None] < count[:, None]
        visited.append(jnp.where(real, t, jnp.inf).ravel())
        own.append(
            jnp.take_along_axis(t, jnp.where(real, loglik, -jnp.inf).argmax(1, keepdims=True), 1)[
                :, 0
            ]
        )
    ordered = jnp.sort(jnp.concatenate(visited))
    ranks = np.linspace(0, 1, _GRID_POINTS) * (jnp.isfinite(ordered).sum() - 1)
    grid = jnp.sort(jnp.concatenate([ordered[ranks.astype(jnp.int32)], *own]))
    profiles = [jax.vmap(best_at, (0, 0, 0, None))(*curve, grid) for curve in curves]
    summed = jnp.concatenate([best for best, _ in profiles]).sum(0)
    following = summed[jnp.minimum(jnp.searchsorted(grid, grid, "right"), len(grid) - 1)]
    preceding = jnp.concatenate([summed[:1], summed[:-1]])
    # A peak may hide between 0 and the first point after it.
    first = (grid > 0) & (jnp.concatenate([grid[:1], grid[:-1]]) == 0)
    is_peak = ((summed > preceding) | first) & (summed >= following) & (grid < 1)
    heights, rows = lax.top_k(jnp.where(is_peak, summed, -jnp.inf), 3)
    # A peak on the brink of a fold gives no foothold, so one more climb starts beside the best.
    apart = (abs(grid / grid[rows[0]] - 1) > _BESIDE[0]) & (grid > 0) & (grid < 1) & is_peak.any()
    beside = jnp.where(apart & (abs(grid / grid[rows[0]] - 1) < _BESIDE[1]), summed, -jnp.inf)
    rows, heights = jnp.append(rows, beside.argmax()), jnp.append(heights, beside.max())
    return [position[:, rows].T / _SUBDIVISIONS for _, position in profiles], grid[rows], heights
