"""Integrals whose terms span hundreds of orders of magnitude, and line searches."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

# Here eleven terms of a series are exact, and above it a difference loses under two digits.
_SERIES_BELOW = 0.25
# Ten nodes for every five of a lattice are about as accurate as the trapezoid rule on it.
_POINTS_PER_INTERVAL = 5
_INTERVAL_ORDER = 10
MAX_BREAKS = 12
IMPOSSIBLE = -1e30
"""The logarithm of 0. It is finite, so that a count of 0 times it is 0."""


def floored_log(chances: Array) -> Array:
    possible = chances > jnp.finfo(chances.dtype).tiny
    return jnp.where(possible, jnp.log(jnp.where(possible, chances, 1)), IMPOSSIBLE)


def log_mixture(log_terms: Float[Array, "terms ..."], weights: Float[Array, " terms"]) -> Array:
    """`log Σ w exp(log_terms)`, with a finite gradient for a weight of zero too."""
    weights = lax.expand_dims(weights, range(weights.ndim, log_terms.ndim))
    limits = jnp.finfo(log_terms.dtype)
    counted = jnp.where(weights > 0, log_terms, limits.min)
    largest = lax.stop_gradient(counted.max(0, initial=limits.min))
    # A term without weight may lie far above the rest.
    excess = jnp.minimum(log_terms - largest[None], 0.95 * math.log(limits.max))
    return largest + _log_sum(excess, weights)


@jax.custom_jvp
def _log_sum(log_terms: Array, weights: Array) -> Array:
    return jnp.log((weights * jnp.exp(log_terms)).sum(0))


@_log_sum.defjvp
def _log_sum_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # This rule and its like avoid divisions, each of which XLA compiles as a kernel of its own.
    (log_terms, weights), total = primals, _log_sum(*primals)
    changes = (jnp.exp(log_terms) * (weights * tangents[0] + tangents[1])).sum(0)
    return total, changes * jnp.exp(-total)


def exp_remainder(x: Array) -> Array:
    """`(exp(x) − 1 − x) / x²`. It is smooth at 0, and unlike `expm1` it vectorises."""
    is_small = abs(x) < _SERIES_BELOW
    small, large = jnp.where(is_small, x, 0), jnp.where(is_small, 1, x)
    series = jnp.ones_like(small)
    for power in range(13, 2, -1):
        series = 1 + small * series * (1 / power)
    return jnp.where(is_small, series / 2, (jnp.exp(large) - 1 - large) * (1 / large) ** 2)


def split_gauss_legendre(
    lattice: Float[Array, " points"], breaks: Float[Array, " breaks"]
) -> tuple[Float[Array, " nodes"], Float[Array, " nodes"]]:
    """Return nodes and log-weights over an increasing `lattice`, for a piecewise smooth integrand.

    Every few lattice points bound one Gauss-Legendre interval, and the nearest bound moves to each
    finite value of `breaks`. The interval below a break has a quadratic change of variable, since
    an equilibrium approaches a fold like a square root. At most `MAX_BREAKS` are certain to count.
    """
    interval_count = max(len(lattice) // _POINTS_PER_INTERVAL, 2 * MAX_BREAKS)
    bounds = lattice[np.linspace(0, len(lattice) - 1, interval_count + 1).round().astype(int)]
    breaks = jnp.sort(breaks)[:MAX_BREAKS]
    is_used = jnp.isfinite(breaks)
    rank = np.arange(len(breaks))
    nearest = jnp.searchsorted((bounds[1:] + bounds[:-1]) / 2, lax.stop_gradient(breaks))
    # Breaks that are nearest to one bound take successive bounds, all of them interior.
    index = lax.cummax(jnp.maximum(nearest, 1) - rank) + rank
    index = jnp.minimum(index, interval_count - is_used.sum() + rank)
    index = jnp.where(is_used, index, len(bounds))
    bounds = bounds.at[index].set(jnp.where(is_used, breaks, 0), mode="drop")
    ends_at_break = jnp.zeros(len(bounds), bool).at[index].set(True, mode="drop")[1:, None]
    nodes, weights = (row[None] for row in gauss_legendre(_INTERVAL_ORDER, lattice.dtype))
    positions = jnp.where(ends_at_break, 1 - (1 - nodes) ** 2, nodes)
    weights = jnp.where(ends_at_break, 2 * (1 - nodes) * weights, weights)
    widths = jnp.diff(bounds)[:, None]
    return (bounds[:-1, None] + widths * positions).ravel(), floored_log(widths * weights).ravel()


def gauss_legendre(order: int, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights on (0, 1)."""
    nodes, weights = np.polynomial.legendre.leggauss(order)
    return ((nodes + 1) / 2).astype(dtype), (weights / 2).astype(dtype)


def bisect(is_past: Callable[[Array], Array], start: Array, end: Array, steps: int) -> Array:
    """Where `is_past` turns true."""

    def halve(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        point = (bracket[0] + bracket[1]) / 2
        past = is_past(point)
        return jnp.where(past, bracket[0], point), jnp.where(past, point, bracket[1])

    return lax.fori_loop(0, steps, halve, (start, end))[1]


def find_peaks(
    heights: Callable[[Float[Array, "points curves"]], Float[Array, "points curves"]],
    lower: Float[Array, " curves"],
    upper: Float[Array, " curves"],
    rounds: int,
) -> Float[Array, " curves"]:
    """Where each of several unimodal curves peaks. A round narrows the bracket eightfold."""
    fractions = np.linspace(0, 1, 17, dtype=lower.dtype)[:, None]

    def narrow(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        centre, reach = bracket
        points = centre[None] + reach[None] * (2 * fractions - 1)
        values = heights(points)
        best = jnp.where(jnp.isnan(values), -jnp.inf, values).argmax(0)
        return centre + reach * (best.astype(centre.dtype) / 8 - 1), reach / 8

    bracket = lax.stop_gradient(((lower + upper) / 2, (upper - lower) / 2))
    return lax.stop_gradient(lax.fori_loop(0, rounds, narrow, bracket)[0])
