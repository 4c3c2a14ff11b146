"""From a problem to a `Fit`: the search, the status, the errors, and derivatives by the data."""

import functools
from typing import NamedTuple

import jax
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from quantal.agents.charts import Vector
from quantal.arrays import fetched, rows_of, select, xp
from quantal.behaviour.model import Model
from quantal.compiling import compiled, on_host
from quantal.data.sample import Sample
from quantal.data.units import Units
from quantal.equilibrium import implicit
from quantal.equilibrium.solution import Found, Solution
from quantal.estimation import branch_search, errors, expansions, likelihood, multistart, optimiser
from quantal.estimation.coordinates import reported, with_values
from quantal.estimation.optimiser import Settings
from quantal.estimation.problem import Options, Problem, is_valid, pose
from quantal.estimation.result import Fit, Solutions
from quantal.estimation.scores import Fitted, fitted, scores_of
from quantal.jax_internals import is_tracing
from quantal.parameters import cast
from quantal.status import Status, first_that_applies

_ESTIMATES = ("ok", "past_fold", "at_zero", "on_boundary", "at_jump")
_WITH_PREDICTIONS = (*_ESTIMATES, "infinite", "unidentified", "not_converged")


class _Maximum(NamedTuple):
    """What either search hands over."""

    theta: Vector
    loglik: Float[Array, ""]
    gradient: Vector
    hessian: Float[Array, "d d"]
    reported: Float[Array, " names"]
    slopes: Float[Array, "names d"]
    found: list[Found]
    fitted: Fitted
    steps: Int[Array, ""]
    code: Int[Array, ""]


@on_host
def estimate(
    model: Model,
    sample: Sample,
    units: Units | None,
    places: tuple[Array, Array],
    options: Options,
    settings: Settings,
) -> Fit:
    """`places` has the slots and the rows that the results are for."""
    problem = pose(model, sample, options.fixed, settings)
    still = lax.stop_gradient(problem) if is_tracing() else problem
    top = _on_whole_branches(still) if options.whole_branch else _from_many_starts(still)
    coordinates, totals = still.coordinates, still.sample.counts.totals
    directions = errors.classify(coordinates, top.theta, top.gradient, top.hessian, totals.sum())
    status, estimates, notes = _judged(still, top, directions, options.whole_branch)
    ok, failed = status.is_among(_ESTIMATES), ~status.is_among(_WITH_PREDICTIONS)

    clustered = options.cluster is not None
    scores = scores_of(top.fitted, still.sample, units, clustered)
    covariance, degrees, effects = errors.uncertainty(
        top.slopes, top.hessian, directions.identified, scores
    )
    solutions = top.fitted.solutions
    values = estimates, top.loglik, solutions.play, covariance
    values = jax.tree.map(lambda a: xp.where(failed, np.nan, a), values)
    if is_tracing():
        known = top.theta, top.found, top.hessian, directions.identified, units
        values = implicit.defined_by(_DEFINITIONS[clustered], problem, known, values, ok)
    estimates, loglik, play, covariance = values

    curved = (notes == errors.ESTIMATED) & ~status.is_among(["at_jump", "not_converged"]) & ~failed
    has_error = curved & ~xp.isnan(degrees)
    std_errors = xp.where(
        has_error, xp.sqrt(xp.where(has_error, xp.diagonal(covariance), 1)), np.nan
    )
    notes = xp.where(curved & ~has_error, errors.FEW_CLUSTERS, notes)
    degrees, effects = select(curved, (degrees, effects), errors.overall_design_effect(scores))
    inside = (top.theta > coordinates.column("lower")) & (top.theta < coordinates.column("upper"))
    (slots, rows), subjects = places, top.fitted.subjects
    codes = xp.where(failed, status.code, solutions.status.code)[rows]
    passed = rows_of((solutions.folds, solutions.bifurcations), rows)
    joined = Solution.of(rows_of(play, slots), codes, solutions.residual[rows], passed)
    posterior = None
    if units is not None and subjects is not None:
        posterior = rows_of((subjects.posterior, subjects.values), slice(len(units.cluster)))
        posterior += tuple(subjects.tastes)
    result = Fit(
        model=with_values(coordinates.model, coordinates.rows.names, estimates),
        std_errors=with_values(coordinates.model, coordinates.rows.names, std_errors),
        loglik=loglik,
        solutions=Solutions(joined, ()),
        ok=ok,
        status=status,
        estimates=estimates,
        errors=std_errors,
        covariance=xp.where(has_error[:, None] & has_error[None], covariance, np.nan),
        notes=notes.astype(np.int32),
        gradient_norm=xp.linalg.norm(xp.where(inside, top.gradient, 0)),
        steps=top.steps,
        observed=totals[slots],
        log_prob_slopes=top.fitted.slopes[slots],
        posterior=posterior,
        degrees_of_freedom=degrees,
        design_effects=effects,
        names=coordinates.rows.names,
        num_parameters=coordinates.num_parameters,
    )
    return cast(result, totals.dtype)


def _on_whole_branches(problem: Problem) -> _Maximum:
    best, solutions = branch_search.search(problem)
    coordinates = problem.coordinates
    # The coordinate is asinh(λ / unit), and this is the derivative of λ by it.
    pace, free = xp.hypot(coordinates.lam_unit, best.lam), ~coordinates.rows.held
    return _Maximum(
        xp.arcsinh(best.lam / coordinates.lam_unit)[None],
        best.loglik,
        (best.slope * pace)[None],
        (best.curvature * pace**2)[None, None],
        xp.where(free, best.lam, reported(coordinates.model)),
        (pace * free)[:, None],
        best.found,
        Fitted(solutions, (best.log_prob_slopes * pace)[:, None]),
        best.steps,
        best.code,
    )


def _from_many_starts(problem: Problem) -> _Maximum:
    counts, starts = rows_of(problem.sample.counts, None), problem.settings.starts
    summit = multistart.search(problem, counts, starts, use_given=starts > 1)
    thetas = multistart.describe(
        problem, multistart.at_limits(problem, summit.theta, counts)
    ).in_order
    ascent = multistart.settle(problem, thetas, counts)
    evaluated = multistart.evaluate(problem, ascent.best.theta, counts)
    ascent, (local, found, _, slopes, _) = rows_of((ascent, evaluated), 0)
    best, converged = ascent.best, optimiser.converged(ascent)
    at, misses_jump = fetched(_fitted(local.model, problem.sample, found))
    code = first_that_applies(
        (~xp.isfinite(best.value), "stalled"),
        (misses_jump | ~converged & ascent.stuck, "at_jump"),
        (~converged, "not_converged"),
        (xp.concatenate([each.folds for each in found]).max() > 0, "past_fold"),
    )
    report = local.report.value[0], local.report.slopes[0]
    return _Maximum(
        best.theta,
        best.extras,
        best.gradient,
        best.hessian,
        *report,
        found,
        at._replace(slopes=slopes),
        summit.steps[0],
        code,
    )


@compiled
def _fitted(
    model: expansions.LocalModel, sample: Sample, found: list[Found]
) -> tuple[Fitted, Bool[Array, ""]]:
    """Return the model at its estimate, and whether its derivatives omit a jump."""
    origin = model.moving.origin()
    # The search has the slopes already, and without them most models have little to compile.
    at = fitted(model.after, origin, sample, found)._replace(slopes=None)
    return at, likelihood.misses_jump(model.after(origin), sample, found)


def _judged(
    problem: Problem, top: _Maximum, directions: errors.Directions, one_lam: bool
) -> tuple[Status, Array, Array]:
    """The status, and each parameter's estimate and note."""
    coordinates, estimates, code = problem.coordinates, top.reported, top.code
    notes = errors.notes(coordinates, top.theta, top.slopes, top.hessian, directions)
    if one_lam:
        for name, *marks in (
            ("infinite", np.inf, errors.LIMIT),
            ("unidentified", np.nan, errors.UNIDENTIFIED),
        ):
            applies = (Status(code) == name) & ~coordinates.rows.held
            estimates, notes = select(applies, marks, [estimates, notes])
    else:
        # The status of a climb that converged depends on where it did.
        code = first_that_applies(
            (~Status(code).is_among(["ok", "past_fold"]), code),
            (
                (coordinates.at_limits(top.theta)[1] & coordinates.column("is_lam")).any(),
                "infinite",
            ),
            ((notes == errors.UNIDENTIFIED).any(), "unidentified"),
            (((notes == errors.BOUNDARY) | (notes == errors.LIMIT)).any(), "on_boundary"),
            default=code,
        )
    status = Status(
        first_that_applies(
            (~is_valid(coordinates.model, problem.sample), "bad_input"), default=code
        )
    )
    # Beside a jump, the curvature says nothing about what is identified.
    misled = (status == "at_jump") & (notes == errors.UNIDENTIFIED)
    return status, estimates, xp.where(misled, errors.ESTIMATED, notes)


def _define(problem: Problem, known: tuple, clustered: bool) -> tuple:
    """The results as functions of the problem: the estimate is a root of the score."""
    (found_theta, found, hessian, identified, units), (coordinates, sample, *_) = known, problem

    def loglik(theta: Vector) -> Array:
        return likelihood.total(
            likelihood.predict(coordinates.decode(theta), sample, found), sample
        )

    @jax.jit
    @jax.grad
    def score(theta: Vector) -> Array:
        choices = lax.stop_gradient(sample.counts.totals.sum())
        return loglik(theta) - choices * expansions.slack(coordinates, theta)

    def equations(theta: Vector) -> Vector:
        pinned = theta - found_theta
        return identified @ (score(theta) - pinned) + pinned

    theta = implicit.root(equations, found_theta, errors.inverse_within(hessian, identified))
    at = fitted(coordinates.decode, theta, sample, found)
    slopes = jax.jacfwd(lambda theta: reported(coordinates.decode(theta)))(theta)
    scores = scores_of(at, sample, units, clustered)
    covariance = errors.uncertainty(slopes, jax.jacfwd(score)(theta), identified, scores)[0]
    return reported(coordinates.decode(theta)), loglik(theta), at.solutions.play, covariance


_DEFINITIONS = {each: functools.partial(_define, clustered=each) for each in (False, True)}
