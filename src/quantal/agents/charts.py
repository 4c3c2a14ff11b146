"""Parameters as coordinates in a box, each of a size near 1, which is how a search sees them.

Boundaries such as λ = 0 or a weight of 0 are faces of the box, so an optimiser can reach them.
A coordinate is the `asinh` of its parameter: linear near 0, and logarithmic far from it.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import lax
from jaxtyping import Array, Float

from quantal.arrays import xp
from quantal.parameters import Domain

Vector = Float[Array, " d"]

NARROWEST = 1e-9
"""Stands for 0 where a parameter must stay above it."""
# For λ × the widest payoff range, where branches end; and for any other parameter, about 4e10.
_LARGEST_LAM, _LARGEST = math.asinh(1e6), 25
# Play goes from nearly uniform to nearly best responses between these.
_USUAL_LAMS = 0.4, 7.0
_USUAL_SIZE = 0.7
# A taste's standard deviation is usually about this, and from 0.05 to 0.55; it may reach 1,000.
_TASTE_WIDTH, _USUAL_TASTES, _WIDEST_TASTE = 0.3, (0.03, 1.5), 16.0
# Above 1, so that a weight of 1 is not pressed against a face.
_LARGEST_WEIGHT = 2.0


class Coordinate(NamedTuple):
    key: str
    """The same for one parameter of every role."""
    lower: float
    upper: float
    guesses: tuple[float, float] = (0.0, 1.0)
    limits: tuple[bool, bool] = (False, False)
    """Whether each bound only limits the search, and is no value of the parameter."""
    is_lam: bool = False
    stage: int = 0
    """Coordinates are freed stage by stage, so that each stage contains the one before."""
    neutral: float | None = None
    """The value that gives the simpler model; `None` for the given one."""


class Chart(NamedTuple):
    """Some coordinates, their `given` values, and how to `decode` them into one or more arrays."""

    coordinates: list[Coordinate]
    given: Vector
    decode: Callable[[Vector], Sequence[Array]]
    weights: slice | None = None
    """The coordinates of which only the proportions matter."""
    ordering: Callable[[Vector], Array] | None = None
    """The permutation of the coordinates that sorts interchangeable types."""
    follows_types: bool = False
    """Whether it has a coordinate for each of λ's types, and so is sorted with them."""


def lam_coordinate(key: str, lower: float = 0.0) -> Coordinate:
    return Coordinate(key, lower, _LARGEST_LAM, _USUAL_LAMS, (False, True), is_lam=True)


def array_chart(name: str, array: Array, free: np.ndarray, domain: Domain, unit: Any) -> Chart:
    """For the `free` entries of one array. `unit` is the size of a typical value."""
    flat, keys = array.ravel(), [f"{name}[{entry}]" for entry in free]
    values = flat[free]

    def placed(values: Array) -> list[Array]:
        whole = values if len(free) == flat.size else xp.asarray(flat).at[free].set(values)
        return [whole.reshape(array.shape)]

    if domain.kind == "weights":
        left = 1 - (flat.sum() - values.sum()) / flat.sum()
        coordinates = [Coordinate(key, 0.0, _LARGEST_WEIGHT) for key in keys]
        given = values / values.sum()
        return Chart(coordinates, given, lambda t: placed(left * t / t.sum()), slice(None))
    if domain.kind == "log_lam":
        coordinates = [lam_coordinate(key, NARROWEST) for key in keys]
        given = xp.arcsinh(xp.exp(values) / unit)
        return Chart(coordinates, given, lambda t: placed(xp.log(unit * xp.sinh(t))))

    def decode(theta: Vector) -> list[Array]:
        exact = unit * xp.sinh(theta)
        # This undoes rounding past a bound, without losing the derivative there.
        return placed(exact + lax.stop_gradient(xp.clip(exact, *domain[:2]) - exact))

    return Chart([_coordinate(key, domain) for key in keys], xp.arcsinh(values / unit), decode)


def spread_chart(centre: Array, width: Array, domain: Domain, unit: Any, decode: Callable) -> Chart:
    """For a taste's density. Its second coordinate is about linear in the variance, from 0."""
    middle = array_chart("centre", centre, np.zeros(1, int), domain, unit)
    spread = Coordinate("spread", NARROWEST, _WIDEST_TASTE, _USUAL_TASTES, (False, True), stage=1)
    return Chart(
        [*middle.coordinates, spread._replace(neutral=NARROWEST)],
        xp.append(middle.given, xp.log1p((width / unit / _TASTE_WIDTH) ** 2)),
        lambda t: decode(*middle.decode(t[:1]), unit * _TASTE_WIDTH * xp.sqrt(xp.expm1(t[1]))),
    )


def _coordinate(key: str, domain: Domain) -> Coordinate:
    margin = NARROWEST * domain.strict
    if domain.kind == "lam":
        return lam_coordinate(key, margin)
    lower = max(math.asinh(domain.lower) + margin, -_LARGEST)
    upper = min(math.asinh(domain.upper) - margin, _LARGEST)
    guesses = lower, min(upper, lower + 2)
    if lower < 0 < upper:
        guesses = max(lower, -_USUAL_SIZE), min(upper, _USUAL_SIZE)
    limits = domain.lower == -math.inf or domain.strict, domain.upper == math.inf or domain.strict
    return Coordinate(key, lower, upper, guesses, limits)
