"""From the curvature at a maximum to standard errors, and to the parameters that have none."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int

from quantal.arrays import inverse_of, segment_sum, xp
from quantal.estimation.clusters import FEWEST, clusters_of, regular_inverse
from quantal.estimation.coordinates import Coordinates
from quantal.estimation.optimiser import eigen
from quantal.estimation.scores import Scores

Matrix = Float[Array, "d d"]

NOTES = (
    *("", "fixed", "on the boundary", "not identified", "beyond the search limit"),
    "too few clusters, or too alike, for an error",
)
ESTIMATED, FIXED, BOUNDARY, UNIDENTIFIED, LIMIT, FEW_CLUSTERS = range(len(NOTES))
# Shares of a parameter's gradient. Any real part along a limit of the search makes it no estimate,
# while the limit must drag it visibly, and eigenvectors leak a little into flat directions.
_AT_LIMIT, _DRAGGED, _NEGLIGIBLE = 1e-4, 0.05, 1e-3


class Directions(NamedTuple):
    """Projectors that split the coordinates by what the data say about them."""

    identified: Matrix
    flat: Matrix
    at_limit: Matrix


def classify(
    coordinates: Coordinates, theta: Array, gradient: Array, hessian: Matrix, choices: Array
) -> Directions:
    at_lower, at_upper = theta <= coordinates.column("lower"), theta >= coordinates.column("upper")
    at_limit = xp.diag(xp.logical_or(*coordinates.at_limits(theta))).astype(theta.dtype)
    inside, negligible = ~(at_lower | at_upper), np.finfo(theta.dtype).eps ** 0.5 * choices
    if len(theta) == 1:
        curved = -hessian > 0
        identified, flat = ((inside[None] & each).astype(theta.dtype) for each in (curved, ~curved))
        return Directions(identified, flat, at_limit)

    def flat_among(chosen: Array) -> Matrix:
        within = xp.diag(chosen).astype(theta.dtype)
        curvature, axes = eigen(-within @ _finite(hessian) @ within)
        return within @ (axes * ~(curvature > negligible)[None]) @ axes.T @ within

    # A bound that nothing presses against does not pin a parameter down.
    loose = inside | (abs(gradient) <= negligible) & ~at_limit.diagonal().astype(bool)
    flat_inside, flat = flat_among(inside), flat_among(loose)
    return Directions(xp.diag(inside) - flat_inside, flat, at_limit)


def _finite(matrix: Matrix) -> Matrix:
    return xp.where(xp.isfinite(matrix), matrix, 0)


def inverse_within(matrix: Matrix, projector: Matrix) -> Matrix:
    """The inverse on the projector's range, and the identity on the rest."""
    whole = projector @ matrix @ projector + (np.eye(len(matrix), dtype=matrix.dtype) - projector)
    return inverse_of(whole)


class Uncertainty(NamedTuple):
    covariance: Float[Array, "names names"]
    degrees_of_freedom: Float[Array, " names"]
    design_effects: Float[Array, " names"]
    """Each variance as a multiple of what the Hessian alone gives."""


def uncertainty(
    slopes: Float[Array, "names d"], hessian: Matrix, identified: Matrix, scores: Scores | None
) -> Uncertainty:
    """Of the reported parameters: the inverse information, or a sandwich if there are `scores`."""
    bread = identified @ inverse_within(-hessian, identified) @ identified
    contrasts, ones = slopes @ bread, xp.ones(len(slopes), slopes.dtype)
    plain = contrasts @ slopes.T
    if scores is None:
        return Uncertainty(plain, ones * np.inf, ones)
    if scores.information is None:
        filling, degrees = scores.by_unit.T @ scores.by_unit, ones * np.inf
    else:
        within = identified[None] @ _summed(scores, scores.information) @ identified[None]
        clusters = clusters_of(_summed(scores, scores.by_unit) @ identified, within)
        filling, degrees = clusters.variance, clusters.degrees_of_freedom(contrasts)
    covariance = contrasts @ filling @ contrasts.T
    return Uncertainty(covariance, degrees, xp.diagonal(covariance) / xp.diagonal(plain))


def _summed(scores: Scores, by_unit: Array) -> Array:
    return segment_sum(by_unit, scores.cluster, len(by_unit))


def overall_design_effect(scores: Scores | None) -> tuple[Any, Any]:
    """Degrees of freedom and a design effect, for the parameters that have no error of their own.

    This is Rao and Scott's mean design effect, and no less than 1.
    """
    if scores is None or scores.information is None:
        return np.inf, 1.0
    clusters = clusters_of(_summed(scores, scores.by_unit), _summed(scores, scores.information))
    modelled = scores.information.sum(0)
    if scores.of_mixture:
        units = clusters_of(scores.by_unit, scores.information)
        modelled = units.variance
    inverse, leverages = regular_inverse(modelled), clusters.leverages
    effect = xp.trace(inverse @ clusters.variance) / xp.trace(inverse @ modelled)
    degrees = xp.maximum(leverages.sum() ** 2 / (leverages**2).sum() - 1, 1)
    if scores.of_mixture:
        # The likelihood of persistent types already allows for clusters that are subjects.
        degrees = xp.where(units.informative == clusters.informative, np.inf, degrees)
    # Under an infinite λ nobody has a score, and the clusters can only be counted.
    present = (_summed(scores, xp.ones_like(leverages)) > 0).sum()
    count = xp.where(clusters.informative > 0, clusters.informative, present)
    degrees = xp.where(clusters.informative > 0, degrees, present - 1)
    return xp.where(count >= FEWEST, degrees, np.nan), xp.where(effect > 1, effect, 1)


def notes(
    coordinates: Coordinates, theta: Array, slopes: Array, hessian: Matrix, directions: Directions
) -> Int[Array, " names"]:
    size = xp.linalg.norm(slopes, axis=1)
    identified, flat, at_limit = (xp.linalg.norm(slopes @ each, axis=1) for each in directions)
    # An estimate that would move with a limit of the search, if that were raised, is none either.
    within, raised = (
        directions.identified,
        directions.at_limit * coordinates.at_limits(theta)[1][None],
    )
    curvature = _finite(hessian)
    dragged = slopes @ inverse_within(curvature, within) @ within @ curvature @ raised
    is_artefact = (at_limit > _AT_LIMIT * size) | (
        xp.linalg.norm(dragged, axis=1) > _DRAGGED * size
    )
    return xp.select(
        [
            coordinates.rows.held,
            is_artefact,
            flat > _NEGLIGIBLE * size,
            identified <= _NEGLIGIBLE * size,
        ],
        [FIXED, LIMIT, UNIDENTIFIED, BOUNDARY],
        ESTIMATED,
    ).astype(np.int32)
