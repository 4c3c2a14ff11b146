"""What an experiment can be expected to say about a model, differentiably in both."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from quantal.arrays import segment_sum, xp
from quantal.behaviour.model import Model, behaviour_of
from quantal.compiling import compiled
from quantal.data.draws import number_of_plays
from quantal.data.observations import Observations
from quantal.data.resizing import compacted, num_subjects, resized
from quantal.data.sample import Layout, Sample, by_slot
from quantal.estimation import likelihood
from quantal.estimation.coordinates import Coordinates, reported
from quantal.estimation.problem import Options, arrange, pose, settings_for
from quantal.estimation.simulate import simulate
from quantal.parameters import refuse_missing


class Information(NamedTuple):
    """Fisher's, in the search's coordinates, and how the reported parameters move with those."""

    matrix: Float[Array, "d d"]
    slopes: Float[Array, "names d"]
    values: Float[Array, " names"]


class Schedule(NamedTuple):
    """The experiment as it is simulated, and the share of that which will really be run."""

    like: list[Observations]
    share: float
    options: Options


def schedule(model: Model, like: list[Observations], options: Options, draws: int) -> Schedule:
    refuse_missing(model)
    if behaviour_of(model).uses_frequencies:
        raise ValueError("a model with empirical payoffs predicts nothing without data")
    if not options.persistent:
        return Schedule(like, 1.0, options)
    kept = ["subject", *(effect.partition("=")[0] for effect in model.effects)]
    with jax.ensure_compile_time_eval():
        real = num_subjects(like)
        # Whole copies of the experiment keep its roles and arms in proportion.
        count = real * -(-draws // real) if real < 2 * draws else draws
        compact = [compacted(each, [*kept, "treatment"]) for each in like]
        return Schedule(resized(compact, count), real / count, options)


def information(model: Model, plan: Schedule, seed: Any) -> tuple[Information, Coordinates]:
    like, share, options = plan
    data = simulate(model, like, seed) if options.persistent else like
    bare, sample, layout = arrange(model, data, options)
    box = pose(bare, sample, options.fixed, settings_for(model)).coordinates
    return _information(box, sample, plays_by_row(sample, layout), share), box


def plays_by_row(sample: Sample, layout: Layout) -> Float[Array, " games"]:
    """For each tree in which play decides who chooses where, its plays; otherwise 0."""
    plays = [
        number_of_plays(part, xp.concatenate(part.profile)) if part.is_played_out else 0.0
        for part in layout.parts
    ]
    rows = sum(stack.shape[0] for stack in sample.stacks)
    return segment_sum(xp.asarray(plays, sample.counts.totals.dtype), layout.rows, rows)


def expected_counts(sample: Sample, plays: Array, log_probs: Array) -> Float[Array, " slots"]:
    points = sample.points()
    made = segment_sum(sample.counts.totals, points, points[-1] + 1)[points]

    def of_game(game: Any, plays: Array, made: Array, log_probs: Array) -> Array:
        return jnp.where(
            plays > 0, plays * jnp.concatenate(game.visits(game.split(log_probs))), made
        )

    games = [stack.game for stack in sample.stacks]
    by_stack = jnp.split(
        plays, np.cumsum([stack.shape[0] for stack in sample.stacks[:-1]], dtype=int)
    )
    parts = games, by_stack, sample.by_stack(made), sample.by_stack(log_probs)
    return by_slot(list(map(jax.vmap(of_game), *parts, strict=True))) * jnp.exp(log_probs)


def predicted(model: Model, sample: Sample, found: Sequence | None = None) -> likelihood.Prediction:
    found = found or likelihood.search(
        sample.stacks, likelihood.simplest_form(model, sample.stacks)
    )
    return likelihood.predict(model, sample, list(found))


@compiled
def _information(box: Coordinates, sample: Sample, plays: Array, share: Any) -> Information:
    found = likelihood.search(sample.stacks, likelihood.simplest_form(box.model, sample.stacks))

    def terms(theta: Array) -> tuple[Array, Array]:
        at = predicted(box.decode(theta), sample, found)
        logs = at.log_probs if sample.panel is None else likelihood.by_subject(at, sample)
        return logs, logs

    scores, logs = jax.jacfwd(terms, has_aux=True)(box.given)
    scores = jnp.where(likelihood.misses_jump(box.model, sample, found), jnp.nan, scores)
    if sample.counts.repeats is None:
        weights = expected_counts(sample, plays, logs)
    else:
        # Each is 1, with the derivative of the chance of drawing that subject's choices.
        weights = sample.counts.repeats * jnp.exp(logs - lax.stop_gradient(logs))
        weights *= share * sample.counts.repeats.sum() / weights.sum()
    scores = jnp.where(weights[:, None] == 0, 0, scores)
    sets = box.weight_sets(box.given)
    matrix = jnp.einsum("n,ni,nj->ij", weights, scores, scores) + weights.sum() * sets.T @ sets
    slopes = jax.jacfwd(lambda theta: reported(box.decode(theta)))(box.given)
    return Information(matrix, slopes, reported(box.model))
