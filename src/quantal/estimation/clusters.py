"""The variance of a score that is summed over clusters, however few and unequal they are.

This is Bell and McCaffrey's CR2 (2002, Survey Methodology 28), with Satterthwaite's degrees of
freedom. Each cluster pulls the estimate towards itself, so its score is too small, and is scaled
up by its leverage: its share of the information that the design leads one to expect.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float

from quantal.arrays import inverse_of, repeated, xp

Matrix = Float[Array, "d d"]

FEWEST = 4
"""Clusters that say something about the parameters, for errors to keep their level."""
# Enough to correct a leverage of 0.999. One of 1 cannot be corrected, and is detected by that.
_ROOT_ITERATIONS = 14
_SHARE_CORRECTED = 0.99
_NEGLIGIBLE_LEVERAGE = 1e-6


class Clusters(NamedTuple):
    """Unused rows are zero."""

    scores: Float[Array, "clusters d"]
    """Less the part that estimating the parameters absorbs."""
    information: Float[Array, "clusters d d"]
    inverse: Matrix
    """Of the information of all."""
    corrections: Float[Array, "clusters d d"]

    @property
    def variance(self) -> Matrix:
        corrected = xp.einsum("gij,gj->gi", self.corrections, self.scores)
        return corrected.T @ corrected

    def degrees_of_freedom(self, contrasts: Float[Array, "names d"]) -> Float[Array, " names"]:
        """For the variance of each row's product with the score; NaN if the clusters give none."""
        contrasts = contrasts / abs(contrasts).max(1, keepdims=True)
        weights = xp.einsum("gij,ni->ngj", self.corrections, contrasts)
        shared = xp.einsum("gij,ngj->ngi", self.information, weights)
        own = (weights * shared).sum(2)
        absorbed = (shared @ self.inverse * shared).sum(2)
        overlap = self.inverse[None] @ (shared.mT @ shared)
        mean = (own - absorbed).sum(1)
        square = (own * (own - 2 * absorbed)).sum(1) + (overlap * overlap.mT).sum((1, 2))
        wanted, seen = (
            (contrasts @ a * contrasts).sum(1) for a in (self.information.sum(0), self.variance)
        )
        # Clusters that happen to agree exactly would claim an error of 0.
        varies = seen > np.finfo(own.dtype).eps ** 0.8 * wanted
        usable = (mean > _SHARE_CORRECTED * wanted) & varies & (self.informative >= FEWEST)
        return xp.where(usable, mean**2 / square, np.nan)

    @property
    def leverages(self) -> Float[Array, " clusters"]:
        return xp.einsum("gij,ji->g", self.information, self.inverse)

    @property
    def informative(self) -> Array:
        return (self.leverages > _NEGLIGIBLE_LEVERAGE).sum()


def clusters_of(
    scores: Float[Array, "clusters d"], information: Float[Array, "clusters d d"]
) -> Clusters:
    inverse = regular_inverse(information.sum(0))
    shares = information @ inverse[None]
    identity = np.eye(len(inverse), dtype=inverse.dtype)[None]
    centred = scores - xp.einsum("gij,j->gi", shares, scores.sum(0))
    return Clusters(centred, information, inverse, _inverse_root(identity - shares))


def regular_inverse(matrix: Matrix) -> Matrix:
    """A ridge stands in for the directions in which there is no information, and so no score."""
    limits, diagonal = np.finfo(matrix.dtype), xp.diagonal(matrix)
    ridge = limits.eps**0.6 * diagonal + limits.eps * diagonal.sum() + limits.tiny**0.5
    return inverse_of(matrix + xp.diag(ridge))


def _inverse_root(matrices: Float[Array, "clusters d d"]) -> Array:
    """By the Newton-Schulz iteration, which has derivatives even where eigenvalues are equal."""
    identity = np.eye(matrices.shape[-1], dtype=matrices.dtype)[None]

    def improve(pair: tuple[Array, Array]) -> tuple[Array, Array]:
        root, inverse = pair
        step = (3 * identity - inverse @ root) / 2
        return root @ step, step @ inverse

    return repeated(improve, _ROOT_ITERATIONS, (matrices, 0 * matrices + identity))[1]
