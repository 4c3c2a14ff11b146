"""What a model predicts for a sample, and the likelihood of what was observed."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, PyTree

from quantal import lanes
from quantal.agents.kinds import Kinds
from quantal.agents.tastes import crossed, tastes_of
from quantal.arrays import xp
from quantal.behaviour import prediction
from quantal.behaviour.behaviour import Behaviour, Situation
from quantal.behaviour.discontinuity import detect_missed_jump
from quantal.behaviour.model import Model, behaviour_of, log_factor
from quantal.compiling import freeze, thaw
from quantal.data.sample import Sample, Stack, by_slot
from quantal.data.units import Units
from quantal.equilibrium.solution import Found, Solution
from quantal.games.game import Game
from quantal.games.wrapped import felt
from quantal.parameters import cast, replaced
from quantal.quadrature import MAX_BREAKS, log_mixture
from quantal.segments import sum_within
from quantal.status import CODES

# Many subjects go a chunk at a time, which stays in the cache but takes longer to compile.
_FLOATS_AT_ONCE, _FLOATS_PER_CHUNK = 1 << 19, 1 << 13


class Prediction(NamedTuple):
    log_probs: Float[Array, " slots"]
    by_kind: Float[Array, "kinds slots"]
    kinds: Kinds


def valued(model: Model | None, stack: Stack) -> tuple[Game, Any]:
    """One game of a stack as its players see it, and what covariates multiply λ by.

    That factor has been moved into the payoffs. Without a model, this is the game in money.
    """
    game, factor = stack.game, stack.present
    if stack.exchange_rate is not None:
        game = game.scaled(stack.exchange_rate)
    if model is not None and model.utility is not None:
        game = freeze(cast(felt(thaw(model.utility), game), stack.covariates.dtype))
    if model is not None and model.effects:
        factor = jnp.exp(log_factor(model, stack.covariates)) * (1 if factor is None else factor)
    return (game, 1) if factor is None else (game.scaled(factor), factor)


def payoff_ranges(model: Model | None, stacks: Sequence[Stack]) -> Float[Array, " games"]:
    widest = jax.vmap(lambda stack: valued(model, stack)[0].payoff_ranges().max())
    return lax.stop_gradient(jnp.concatenate(list(map(widest, stacks))))


def simplest_form(model: Model, stacks: Sequence[Stack]) -> Model:
    """One set of nodes serves every game, because a subject takes its type from game to game."""
    may_split = not (tastes_of(model.utility) or any(stack.game.looks_ahead for stack in stacks))
    behaviour = behaviour_of(thaw(model)).simplest_form(
        payoff_ranges(model, stacks).max(), may_split
    )
    return replaced(model, response=freeze(behaviour))


def search(stacks: Sequence[Stack], model: Model) -> list[Found]:
    behaviour = behaviour_of(thaw(model))
    return list(map(lanes.each(lambda stack: behaviour.search(valued(model, stack)[0])), stacks))


def all_found(found: list[Found]) -> Bool[Array, ""]:
    return (xp.concatenate([each.code for each in found]) == CODES["ok"]).all()


def frequencies(sample: Sample) -> Float[Array, " slots"]:
    """How often each strategy was chosen, counting any repeats of a panel's subjects."""
    totals, repeats = sample.counts
    if sample.panel is None or repeats is None:
        return totals
    cells = sample.panel.cells(totals) * repeats[:, None]
    return jnp.zeros_like(totals).at[sample.panel.slots].add(cells)


def _in_each_game(
    fn: Callable[..., PyTree],
    model: Model,
    sample: Sample,
    found: list[Found],
    seen: Array,
    *more: list,
) -> list:
    """`fn(behaviour, situation, factor, *more)` for every game, stack by stack."""
    behaviour = behaviour_of(thaw(model))

    def apply(stack: Stack, found: Found, counts: Array, *more: Array) -> PyTree:
        (game, factor), observed = valued(model, stack), None
        if behaviour.uses_frequencies:
            # A point that was never observed counts as played uniformly.
            points, uniform = game.form.all_points, jnp.concatenate(game.uniform_play())
            counts = jnp.where(sum_within(counts, points) > 0, counts, uniform)
            observed = game.split(counts / sum_within(counts, points))
        selected = 1 if stack.selected is None else stack.selected
        return fn(behaviour, Situation(game, found, observed, selected), factor, *more)

    return list(
        map(jax.vmap(apply), sample.stacks, found, sample.by_stack(seen), *more, strict=True)
    )


def _compute_jump_lams(model: Model, sample: Sample, found: list[Found]) -> Array | None:
    """Return the λs at which play jumps in any game, if the model's behaviour locates them."""

    def compute_in_game(behaviour: Behaviour, context: Situation, _: Any) -> Array | None:
        is_located = behaviour.locates_jumps(context.game)
        return behaviour.compute_jump_lams(context) if is_located else None

    if not behaviour_of(thaw(model)).may_jump:
        return None
    by_stack = _in_each_game(compute_in_game, model, sample, found, sample.counts.totals)
    located = [lams.ravel() for lams in by_stack if lams is not None]
    return jnp.concatenate(located) if located else None


def misses_jump(model: Model, sample: Sample, found: list[Found]) -> Bool[Array, ""]:
    """Return whether the derivatives of `predict` omit a jump of the play in any game."""
    if not behaviour_of(thaw(model)).may_jump:
        return jnp.array(False)
    by_stack = _in_each_game(
        lambda behaviour, context, _: detect_missed_jump(behaviour, context),
        model,
        sample,
        found,
        sample.counts.totals,
    )
    jumps = _compute_jump_lams(model, sample, found)
    has_too_many = jumps is not None and jnp.isfinite(jumps).sum() > MAX_BREAKS
    return jnp.concatenate(by_stack).any() | has_too_many


def predict(model: Model, sample: Sample, found: list[Found], seen: Any = None) -> Prediction:
    """Differentiable in the model and the sample. `seen` stands in for the `frequencies`."""
    behaviour, seen = behaviour_of(thaw(model)), frequencies(sample) if seen is None else seen
    gap = payoff_ranges(model, sample.stacks).max()
    jumps = _compute_jump_lams(model, sample, found)
    nodes = prediction.nodes_by_role(behaviour, gap, jumps)

    def at_nodes(model: Model, sample: Sample, seen: Array, nodes: list) -> Prediction:
        longest = 0 if sample.panel is None else sample.panel.longest
        kinds = crossed(Kinds.of(nodes), tastes_of(model.utility), longest)

        def of_game(behaviour: Behaviour, at: Situation, _: Any) -> list[Array]:
            return [jnp.concatenate(a, -1) for a in prediction.log_probs(behaviour, at, kinds)]

        by_stack = _in_each_game(of_game, model, sample, found, seen)
        log_probs, by_kind = map(by_slot, zip(*by_stack, strict=True))
        return Prediction(log_probs, by_kind, kinds)

    scouts = [None if each is None else each.scouts() for each in behaviour.populations]
    if sample.panel is not None and any(each is not None for each in scouts):
        # A long panel's likelihood is sharp in λ, so scouts first find where it lies.
        pairs = zip(nodes, scouts, strict=True)
        scouting = [
            row if at is None else (at, jnp.ones_like(at), jnp.zeros_like(at)) for row, at in pairs
        ]
        still = lax.stop_gradient((model, sample, seen, scouting))
        evidence = _over_tastes(at_nodes(*still), still[1], len(Kinds.of(scouting).values[0]))
        largest = max(max(stack.game.form.all_points) for stack in sample.stacks)
        for role, (at, population) in enumerate(zip(scouts, behaviour.populations, strict=True)):
            if at is not None and population is not None:
                own = jnp.where((sample.panel.role == role)[:, None], evidence[:, : len(at)], 0)
                scaled_gap = gap * behaviour.by_role[role].payoff_unit
                values, log_weights = population.panel_nodes(
                    own, scaled_gap, sample.panel.longest, largest, jumps
                )
                nodes[role] = values, jnp.ones_like(values), log_weights
    return at_nodes(model, sample, seen, nodes)


def solutions(model: Model, sample: Sample, found: list[Found], log_probs: Array) -> Solution:
    """Every game's at once: play by slot, and the rest by game."""

    def of_game(behaviour: Behaviour, at: Situation, factor: Any, *both: Array) -> Solution:
        play = (solution := prediction.solution(behaviour, at, *map(at.game.split, both))).play
        payoffs = tuple(each / jnp.where(factor > 0, factor, 1) for each in play.payoffs)
        return replaced(solution, play=play._replace(payoffs=payoffs)).with_play(jnp.concatenate)

    played = log_probs
    if any(stack.selected is not None for stack in sample.stacks):
        # Answers at sets that a kind never comes to pay nobody.
        stacks = tuple(stack._replace(selected=None) for stack in sample.stacks)
        played = predict(model, sample._replace(stacks=stacks), found).log_probs
    extras = frequencies(sample), sample.by_stack(log_probs), sample.by_stack(played)
    by_stack = _in_each_game(of_game, model, sample, found, *extras)
    return jax.tree.map(lambda *arrays: jnp.concatenate([a.ravel() for a in arrays]), *by_stack)


def weighted(counts: Array, log_probs: Array) -> Array:
    """`counts × log_probs`, where an impossible choice that nobody made costs nothing."""
    return counts * jnp.where((counts == 0) & (log_probs == -jnp.inf), 0, log_probs)


def _by_subject_and_kind(table: Float[Array, "kinds slots"], sample: Sample) -> Array:
    assert sample.panel is not None
    columns, cells = table.T, (sample.panel.slots, sample.panel.cells(sample.counts.totals))

    @jax.checkpoint
    def of_subject(cells: tuple[Array, Array]) -> Array:
        return weighted(cells[1][:, None], columns[cells[0]]).sum(0)

    if len(table) * cells[0].size <= _FLOATS_AT_ONCE:
        return jax.vmap(of_subject)(cells)
    chunk = max(1, _FLOATS_PER_CHUNK // len(table) // cells[0].shape[1])
    return lax.map(of_subject, cells, batch_size=chunk)


def evidence(predicted: Prediction, sample: Sample) -> tuple[Array, Array]:
    """Each subject's posterior of each kind, but for a constant, as a logarithm and a factor."""
    assert sample.panel is not None
    _, weights, log_weights = (each[sample.panel.role] for each in predicted.kinds)
    return _by_subject_and_kind(predicted.by_kind, sample) + log_weights, weights


def _over_tastes(predicted: Prediction, sample: Sample, lams: int) -> Float[Array, "subjects lams"]:
    logs, weights = (a.reshape(len(a), lams, -1) for a in evidence(predicted, sample))
    return logs[..., 0] if logs.shape[-1] == 1 else log_mixture(logs.T, weights.T).T


def by_subject(predicted: Prediction, sample: Sample) -> Float[Array, " subjects"]:
    return jax.vmap(log_mixture)(*evidence(predicted, sample))


def total(predicted: Prediction, sample: Sample) -> Float[Array, ""]:
    totals, repeats = sample.counts
    if sample.panel is None:
        return weighted(totals, predicted.log_probs).sum()
    return (repeats * by_subject(predicted, sample)).sum()


def by_unit(predicted: Prediction, sample: Sample, units: Units) -> Float[Array, " units"]:
    if sample.panel is not None:
        return by_subject(predicted, sample)[: len(units.cluster)]
    return weighted(units.cells(sample.counts.totals), predicted.log_probs[units.slots]).sum(1)
