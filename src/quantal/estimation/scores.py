"""A model at its estimate: its play, and what each choice or subject adds to the gradient."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from quantal.agents.charts import Vector
from quantal.arrays import segment_sum, xp
from quantal.behaviour.model import Model, behaviour_of
from quantal.compiling import thaw
from quantal.data.sample import Sample
from quantal.data.units import Units
from quantal.equilibrium.solution import Found, Solution
from quantal.estimation import likelihood
from quantal.estimation.likelihood import Prediction


class Subjects(NamedTuple):
    scores: Float[Array, "subjects d"]
    information: Float[Array, "subjects d d"]
    posterior: Float[Array, "subjects kinds"]
    values: Float[Array, "subjects kinds"]
    tastes: Float[Array, "tastes kinds"]


class Fitted(NamedTuple):
    """None of this depends on the clusters, so other clusters compile nothing."""

    solutions: Solution
    slopes: Float[Array, "slots d"] | Any
    """Of the log-probabilities."""
    through_frequencies: Float[Array, "slots d"] | None = None
    """What one more choice adds to the gradient by moving the empirical payoffs."""
    subjects: Subjects | None = None


def fitted(
    model_at: Callable[[Vector], Model], theta: Vector, sample: Sample, found: list[Found]
) -> Fitted:
    def predict(theta: Vector, seen: Array | None = None) -> Prediction:
        return likelihood.predict(model_at(theta), sample, found, seen)

    slopes, predicted = jax.jacfwd(lambda theta: (predict(theta),) * 2, has_aux=True)(theta)
    model = model_at(theta)
    result = Fitted(
        likelihood.solutions(model, sample, found, predicted.log_probs), slopes.log_probs
    )
    if behaviour_of(thaw(model)).uses_frequencies:
        mixed = jax.jacfwd(jax.grad(lambda *at: likelihood.total(predict(*at), sample), 1))
        result = result._replace(through_frequencies=mixed(theta, likelihood.frequencies(sample)))
    return (
        result
        if sample.panel is None
        else result._replace(subjects=_subjects(predicted, slopes, sample))
    )


def _subjects(predicted: Prediction, slopes: Prediction, sample: Sample) -> Subjects:
    """The information is Fisher's, as if each subject's type could be seen."""
    assert sample.panel is not None

    def along(direction: Prediction) -> Array:
        return jax.jvp(lambda at: likelihood.by_subject(at, sample), (predicted,), (direction,))[1]

    kinds, role, shares = predicted.kinds, sample.panel.role, predicted.kinds.shares
    of_shares = slopes.kinds.weights / jnp.where(shares > 0, kinds.weights, 1)[..., None]
    of_shares += slopes.kinds.log_weights
    by_role = jnp.einsum("rk,rki,rkj->rij", shares, of_shares, of_shares)
    chose = (sample.panel.cells(sample.counts.totals).sum(1) > 0)[:, None, None]
    in_choices = _information(sample, sample.panel, shares, predicted.by_kind, slopes.by_kind)
    evidence, weights = likelihood.evidence(predicted, sample)
    return Subjects(
        jax.vmap(along, -1, 1)(slopes),
        in_choices + by_role[role] * chose,
        jax.nn.softmax(evidence + jnp.log(weights), 1),
        kinds.values[role],
        kinds.values[len(kinds.weights) :],
    )


def _information(
    sample: Sample,
    units: Units,
    shares: Float[Array, "roles kinds"],
    log_probs: Float[Array, "kinds slots"],
    slopes: Float[Array, "kinds slots d"],
) -> Float[Array, "units d d"]:
    chances, points = xp.exp(log_probs), sample.points()
    slopes = xp.where(chances[..., None] > 0, slopes, 0)
    by_slot = xp.einsum("rk,ks,ksi,ksj->srij", shares, chances, slopes, slopes)
    by_point = segment_sum(by_slot, points, points[-1] + 1)[points]
    of_cells = by_point[units.slots, units.role[:, None]]
    return xp.einsum("uc,ucij->uij", units.cells(sample.counts.totals), of_cells)


class Scores(NamedTuple):
    """What each subject, cluster or choice adds to the gradient, and the information to expect."""

    by_unit: Float[Array, "units d"]
    information: Float[Array, "units d d"] | None = None
    """`None` for independent choices, whose scores are then weighted for their counts."""
    cluster: Int[Array, " units"] | None = None
    of_mixture: bool = False


def scores_of(at: Fitted, sample: Sample, units: Units | None, clustered: bool) -> Scores | None:
    """`None` where the Hessian gives the gradient's variance."""
    totals, moved = sample.counts.totals, at.through_frequencies
    if not clustered and moved is None:
        return None
    moved = xp.zeros_like(at.slopes) if moved is None else moved
    slopes = xp.where((totals > 0)[:, None] | xp.isfinite(at.slopes), at.slopes, 0)
    if units is None:
        # The square root of a count of 0 has no derivative.
        roots = xp.sqrt(xp.maximum(totals, np.finfo(totals.dtype).tiny))
        return Scores((slopes + moved) * roots[:, None])
    count, cells = len(units.cluster), units.cells(totals)
    if at.subjects is None:
        everyone, log_probs = xp.ones((1, 1), totals.dtype), at.solutions.play.log_probs
        by_unit = xp.einsum("uc,ucd->ud", cells, (slopes + moved)[units.slots])
        information = _information(sample, units, everyone, log_probs[None], slopes[None])
    else:
        by_unit = at.subjects.scores[:count] + xp.einsum("uc,ucd->ud", cells, moved[units.slots])
        information = at.subjects.information[:count]
    cluster = units.cluster if clustered else np.arange(count)
    return Scores(by_unit, information, cluster, at.subjects is not None)
