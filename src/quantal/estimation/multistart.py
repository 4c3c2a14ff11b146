"""Richer models: many starts side by side, freeing the parameters stage by stage.

Each stage starts from the best point of the one before, so a model never ends below one that it
contains. The same climb serves fits, bootstraps, profiles and cross-validation.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from quantal.agents.charts import Vector
from quantal.arrays import fetched, rows_of, xp
from quantal.compiling import optimised
from quantal.data.sample import Counts
from quantal.estimation import expansions, optimiser
from quantal.estimation.coordinates import Coordinates
from quantal.estimation.expansions import WIDTH, Expansion
from quantal.estimation.optimiser import Ascent, Evaluation, Region
from quantal.estimation.problem import Problem
from quantal.jax_internals import is_tracing

# Later stages try each λ within about twenty times the one already found, and clear of 0.
_AROUND_LAM, _LOWEST_GUESS = 3, 0.05
# As a power of eps: a later start must beat the first, the simpler model, by more than rounding.
_TIE = 0.8
# A λ matters if the log-likelihood loses this much without it.
_MATTERS = 1e-6


class Pull(NamedTuple):
    """A steady force that draws one reported parameter towards a target, for profiles."""

    selector: Float[Array, " names"]
    scale: Float[Array, ""]
    target: Float[Array, ""]
    """For `asinh(parameter / scale)`."""
    force: Float[Array, ""]
    reach: Float[Array, ""]
    """The force eases off this near the target."""
    floor: Float[Array, ""]
    """A logarithmic barrier keeps the log-likelihood above this, unless it is minus infinity."""
    enough: Float[Array, ""]
    """The gain that is not worth another step."""


def no_pull(coordinates: Coordinates, lanes: int, enough: float = 0.0) -> Pull:
    zeros, selector = np.zeros(lanes), np.zeros((lanes, len(coordinates.rows.names)))
    return Pull(selector, zeros + 1, zeros, zeros, zeros + 1, zeros - np.inf, zeros + enough)


class Lane(NamedTuple):
    start: Vector
    projector: Float[Array, "d d"]
    counts: Counts
    pull: Pull


def _objective(
    theta: Vector, heights: tuple[Expansion, Expansion], pull: Pull, choices: Array
) -> Evaluation:
    """What is climbed. Its extra is the log-likelihood."""

    def pulled(loglik: Array, report: tuple[Array, Array]) -> Array:
        value, fenced = loglik - choices * report[1], pull.floor > -jnp.inf
        value = jnp.where(fenced, jnp.log(jnp.where(fenced, value - pull.floor, 1)), value)
        offset = jnp.arcsinh((pull.selector * report[0]).sum() / pull.scale) - pull.target
        return value - pull.force * jnp.sqrt(offset**2 + pull.reach**2)

    def after(step: Vector) -> tuple:
        return pulled(*(each.after(step) for each in heights)), None

    _, gradient, hessian = Expansion.of(after, jnp.zeros_like(theta))[0]
    # Taken directly, the value survives derivatives that overflow.
    value = pulled(*(each.value for each in heights))
    return Evaluation(theta, value, gradient, hessian, heights[0].value)


def _unevaluated(starts: Array) -> Evaluation:
    nan = xp.full_like(starts, np.nan)
    return Evaluation(starts, nan[..., 0], nan, nan[..., None] * nan[..., None, :], nan[..., 0])


def _advance(shared: tuple, own: tuple) -> optimiser.State:
    ((lower, upper), settings), (state, heights, projector, pull, choices) = shared, own
    tried = _objective(state.trial, heights, pull, choices)
    return optimiser.advance(
        state, tried, Region(lower, upper, projector, enough=pull.enough), settings
    )


@optimised
def _climb_as_one_program(problem: Problem, lanes: Lane) -> Ascent:
    coordinates, sample, _, settings = problem
    lower, upper = (jnp.asarray(coordinates.column(end)) for end in ("lower", "upper"))

    def climb_one(lane: Lane) -> Ascent:
        @jax.jit
        def evaluate(theta: Vector) -> Evaluation:
            at = expansions.evaluated(coordinates, sample, expansions.directly, theta, lane.counts)
            return _objective(
                theta, (at.loglik, at.expanded.report), lane.pull, lane.counts.totals.sum()
            )

        region = Region(lower, upper, lane.projector, enough=lane.pull.enough)
        start = _unevaluated(lane.start)
        return optimiser.maximise(
            lambda _, theta, __: evaluate(theta), sample, start, region, settings
        )

    return jax.vmap(climb_one)(lanes)


def climb(problem: Problem, lanes: Lane) -> Ascent:
    """Climb any number of lanes. Outside transformations, only those still running cost time."""
    coordinates, sample, _, settings = problem
    lanes = jax.tree.map(lambda a: a.astype(coordinates.given.dtype), lanes)
    # An optimiser of the user's may want to trace the likelihood for a line search.
    if is_tracing() or settings.optimiser is not None:
        return fetched(_climb_as_one_program(problem, lanes))
    bounds = coordinates.column("lower"), coordinates.column("upper")
    coordinates, sample = jax.device_put((coordinates, sample))
    choices = lanes.counts.totals.sum(1)
    state = jax.tree.map(np.array, optimiser.begin(_unevaluated(lanes.start), 1.0, settings))
    while len(rows := np.flatnonzero(state.running)[:WIDTH]):
        call = expansions.in_block(len(rows))
        now, lane, its_choices = rows_of((state, lanes, choices), np.resize(rows, WIDTH))
        at = expansions.evaluated(coordinates, sample, call, now.trial, lane.counts)
        own = now, (at.loglik, at.expanded.report), lane.projector, lane.pull, its_choices
        moved = call(_advance, (bounds, settings), own)
        for array, new in zip(*map(jax.tree.leaves, (state, moved)), strict=True):
            array[rows] = np.asarray(new)[: len(rows)]
    return state.ascent


def _tied(coordinates: Coordinates) -> np.ndarray:
    """The projector that averages each parameter over the roles."""
    same = np.equal.outer(*[coordinates.column("key")] * 2)
    return same / same.sum(1)


def _stage_projectors(coordinates: Coordinates) -> list[np.ndarray]:
    """Onto what each stage may change. Roles share their parameters until a last stage."""
    tied, stages = _tied(coordinates), coordinates.column("stage")
    projectors = [tied * (stages <= stage)[:, None] for stage in np.unique(stages)]
    if np.count_nonzero(tied) > len(tied):
        projectors.append(np.eye(len(tied)))
    return [each.astype(coordinates.given.dtype) for each in projectors]


def _simplest_point(coordinates: Coordinates) -> Vector:
    neutral = coordinates.column("neutral").astype(float)
    return _tied(coordinates) @ xp.where(
        np.isnan(neutral), coordinates.given, np.nan_to_num(neutral)
    )


def _starts(
    coordinates: Coordinates, stage: int, best: Array, count: int, use_given: bool
) -> Array:
    """`count` starts for each row of `best`, of which the first is that row itself."""
    rng, projectors = np.random.default_rng(stage), _stage_projectors(coordinates)
    spread = np.stack([rng.permutation(count) + 0.5 for _ in coordinates.axes], 1) / count
    (low, high), is_lam = coordinates.column("guesses").T, coordinates.column("is_lam")
    guesses = xp.broadcast_to(low + (high - low) * spread, (len(best), *spread.shape))
    if stage and is_lam.any():
        around = best[:, None, is_lam.argmax(), None] + _AROUND_LAM * (2 * spread - 1)[None]
        guesses = xp.where(is_lam[None, None], xp.maximum(around, _LOWEST_GUESS), guesses)
    if stage == len(projectors) - 1 and use_given:
        given = xp.broadcast_to(coordinates.given, guesses[:, :1].shape)
        guesses = xp.concatenate([guesses[:, 1:], given], 1)
    moves = (guesses - best[:, None]) @ projectors[stage] * (np.arange(count) > 0)[None, :, None]
    lower, upper = (coordinates.column(end)[None, None] for end in ("lower", "upper"))
    return xp.clip(best[:, None] + moves, lower, upper).reshape(len(best) * count, -1)


class Summit(NamedTuple):
    """The best point for each data set."""

    theta: Float[Array, "sets d"]
    loglik: Float[Array, " sets"]
    steps: Array
    settled: Array
    """Whether the last climb ended at a maximum or a jump, and not for want of steps."""


def search(
    problem: Problem,
    counts: Counts,
    starts: int,
    stages: slice = slice(None),
    first: Any = None,
    use_given: bool = False,
    enough: float = 0.0,
) -> Summit:
    """Maximise for each data set along the leading axis of `counts`, from `first` if given."""
    coordinates, sets = problem.coordinates, len(counts.totals)
    first = _simplest_point(coordinates) if first is None else first
    best, steps = xp.broadcast_to(first, (sets, len(coordinates.axes))), xp.zeros(sets, np.int32)
    counts = jax.tree.map(lambda a: xp.repeat(a, starts, 0), counts)
    for stage, projector in list(enumerate(_stage_projectors(coordinates)))[stages]:
        thetas = _starts(coordinates, stage, best, starts, use_given)
        projectors = np.broadcast_to(projector, (len(thetas), *projector.shape))
        ascent = climb(
            problem, Lane(thetas, projectors, counts, no_pull(coordinates, len(thetas), enough))
        )
        values = ascent.best.value.reshape(sets, starts)
        margin = np.finfo(values.dtype).eps ** _TIE * (np.arange(starts) > 0)[None]
        chosen = xp.where(xp.isfinite(values), values * (1 + margin), -np.inf).argmax(1)
        ascent = rows_of(ascent, xp.arange(sets) * starts + chosen)
        best, steps = ascent.best.theta, steps + ascent.steps
    settled = optimiser.converged(ascent) | ascent.stuck & (ascent.best.value > -np.inf)
    return Summit(best, ascent.best.value, steps, settled)


def settle(problem: Problem, thetas: Array, counts: Counts) -> Ascent:
    """Climb once more from each of `thetas`, by Newton's method and with everything free."""
    (count, size), newton = thetas.shape, dataclasses.replace(problem.settings, optimiser=None)
    free, pull = np.tile(np.eye(size), (count, 1, 1)), no_pull(problem.coordinates, count)
    return climb(problem._replace(settings=newton), Lane(thetas, free, counts, pull))


def evaluate(problem: Problem, thetas: Array, counts: Counts) -> expansions.Evaluated:
    return expansions.in_blocks(
        lambda call, lane: expansions.evaluated(*problem[:2], call, *lane), (thetas, counts)
    )


def at_limits(problem: Problem, thetas: Array, counts: Counts) -> Array:
    """Each row of `thetas`, with any λ that matters and may as well be infinite at its limit.

    The likelihood can flatten so fast that a climb stops, at no λ in particular, long before.
    """
    lams = np.eye(thetas.shape[1], dtype=bool)[problem.coordinates.column("is_lam")]
    lower, upper = (problem.coordinates.column(end) for end in ("lower", "upper"))
    moved = [xp.where(lams[None], end[None, None], thetas[:, None]) for end in (lower, upper)]
    tried = xp.concatenate([thetas[:, None], *moved], 1)
    counts = jax.tree.map(lambda a: xp.repeat(a, tried.shape[1], 0), counts)
    values = evaluate(problem, tried.reshape(-1, thetas.shape[1]), counts).loglik.value
    here, at_lower, at_upper = xp.split(values.reshape(len(thetas), -1), [1, 1 + len(lams)], 1)
    least = here - np.finfo(thetas.dtype).eps ** optimiser.RESOLUTION * abs(here)
    runs_off = (at_upper >= least) & (at_lower < least - _MATTERS)
    return xp.where((runs_off[:, :, None] & lams[None]).any(1), upper[None], thetas)


def describe(problem: Problem, thetas: Array) -> expansions.Expanded:
    return expansions.in_blocks(functools.partial(expansions.expanded, *problem[:2]), thetas)


def estimates(problem: Problem, thetas: Array) -> Float[Array, "lanes names"]:
    """The reported parameters, infinite beyond the search limit."""
    values, slopes, _ = describe(problem, thetas).report
    beyond = problem.coordinates.at_limits(thetas)[1]
    return np.where((slopes[0] * beyond[:, None] > 0).any(2), np.inf, values[0])
