"""Drawing data from a model, in NumPy or, under a transformation, in JAX."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from quantal.arrays import fetched, rows_of, xp
from quantal.behaviour.model import Model, as_model, behaviour_of
from quantal.compiling import compiled
from quantal.data.choices import Choices
from quantal.data.codes import codes_of
from quantal.data.draws import Dice, Drawn, dense_rows, played_out, redrawn, turns
from quantal.data.observations import Observations, as_list
from quantal.data.sample import Layout, Sample
from quantal.data.units import blank_panel
from quantal.estimation import expansions, likelihood
from quantal.estimation.problem import Options, arrange, resolve_options
from quantal.games.game import Profile
from quantal.jax_internals import is_tracing
from quantal.parameters import refuse_missing, replaced


def simulate(
    model: Any, like: Any, seed: Any = 0, *, persistent: bool | None = None
) -> list[Observations]:
    """New choices from `model`, for the games, subjects and numbers of choices in `like`.

    `like` is real data or a `design`. Fractional numbers of choices are rounded. A subject draws
    its type once, unless `persistent` is false. Signals stay as they were, and a tree is played
    from its root by subjects who are matched at random.

    With a JAX key for `seed` it works under `jit` and `vmap`, where the counts are NaN if an
    equilibrium is not found. One key gives other draws there than outside.
    """
    return sampler(model, as_list(like), persistent)(seed)


class Chances(NamedTuple):
    log_probs: Float[Array, "kinds strategies"]
    """Without a panel, the whole population is the one kind."""
    shares: Float[Array, "roles kinds"]


_simplest_form = compiled(likelihood.simplest_form)


@compiled
def _predict(model: Model, sample: Sample, found: list) -> Chances:
    predicted = likelihood.predict(model, sample, found, sample.counts.totals)
    log_probs = predicted.log_probs[None] if sample.panel is None else predicted.by_kind
    return Chances(log_probs, predicted.kinds.shares)


def chances(model: Model, sample: Sample, layout: Layout) -> Chances:
    """For every strategy of the layout's places; NaN in a game whose equilibrium is not found."""
    simplest = rows_of(fetched(_simplest_form(model, sample.stacks)), None)
    searched = functools.partial(expansions.searched, sample)
    found = rows_of(expansions.in_blocks(searched, simplest), 0)
    log_probs, shares = fetched(_predict(model, sample, found))
    return Chances(log_probs[:, layout.slots], shares)


@compiled
def _predict_payoffs(model: Model, sample: Sample) -> Float[Array, " slots"]:
    found = likelihood.search(sample.stacks, likelihood.simplest_form(model, sample.stacks))
    log_probs = likelihood.predict(model, sample, found).log_probs
    return likelihood.solutions(model, sample, found, log_probs).play.payoffs


def predict_payoffs(model: Model, like: list[Observations]) -> list[Profile]:
    """Return each game's expected payoffs under `model`, in the unit that λ is per.

    A game whose covariates vary has an equilibrium for each value, and gets their mean.
    """
    bare, sample, layout = arrange(model, like, Options((), None, False))
    payoffs = np.asarray(_predict_payoffs(bare, sample))[layout.slots]
    by_game: list[list[np.ndarray]] = [[] for _ in like]
    for part in layout.places:
        by_game[part.game].append(payoffs[part.span])
    return [
        observations.game.split(np.mean(parts, 0))
        for observations, parts in zip(like, by_game, strict=True)
    ]


@compiled
def _leaf_factors(paths: Any, log_probs: Array) -> Float[Array, "kinds players leaves"]:
    return jax.vmap(paths.leaf_factors)(log_probs)


def sampler(
    model: Any, like: list[Observations], persistent: bool | None
) -> Callable[[Any], list[Observations]]:
    """Solve once, and return a function that draws the data for a seed."""
    refuse_missing(model := as_model(model))
    options = resolve_options(model, like, (), None, persistent)
    bare, sample, layout = arrange(model, like, options._replace(persistent=False))
    parts, rows, owners, roles = layout.parts, list(map(turns, layout.parts)), None, None
    if options.persistent:
        owner, roles = _owners(parts, rows, len(behaviour_of(model).by_role) > 1)
        owners = np.split(owner, np.cumsum([len(each.role) for each in rows])[:-1])
        counts = np.concatenate([each.count for each in rows])
        sample = sample._replace(panel=blank_panel(owner, counts, sample.counts.totals.dtype))
    log_probs, shares = chances(bare, sample, layout)
    if is_tracing():
        log_probs, shares = lax.stop_gradient((log_probs, shares))
    elif np.isnan(log_probs).any():
        raise ValueError("the model's equilibrium was not found in every game; solve shows why")
    tables = [
        fetched(_leaf_factors(part.game.details(), log_probs[:, place.span]))
        if part.is_played_out
        else xp.exp(log_probs[:, place.span])
        for part, place in zip(parts, layout.places, strict=True)
    ]

    def draw(seed: Any) -> list[Observations]:
        dice = Dice(seed)
        pieces: list[list] = [[] for _ in like]
        kinds: Any = None if roles is None else dice.among(shares, roles)
        for number, (part, own, table) in enumerate(zip(parts, rows, tables, strict=True)):
            its_kinds = np.zeros(len(own.role), int) if owners is None else kinds[owners[number]]
            drawn = (played_out if part.is_played_out else redrawn)(
                dice, part, own, table, its_kinds
            )
            pieces[layout.places[number].game].append(_as_rows(part, own, drawn, table))
        return [each.with_choices(*_joined(own)) for each, own in zip(like, pieces, strict=True)]

    return draw


def _owners(parts: list[Observations], rows: list[Choices], per_role: bool) -> tuple[Any, Any]:
    """Who draws a type for each row, and the role for which each of them does."""
    role = np.concatenate([each.role for each in rows]) * per_role
    subjects = [
        replaced(part, listed=own, drawn=None).by_row("subject")
        for part, own in zip(parts, rows, strict=True)
    ]
    owner = codes_of(np.concatenate(subjects), *[role] * per_role)
    roles = np.zeros(owner.max() + 1, int)
    roles[owner] = role
    return owner, roles


def _as_rows(part: Observations, rows: Choices, drawn: Drawn, table: Any) -> tuple[Choices, Any]:
    """The choices made. Under a transformation, every choice that was open, and their counts."""
    sizes = part.game.sizes
    if is_tracing():
        listed, shifts = dense_rows(part, rows)
        places = jnp.asarray(shifts)[slice(None) if drawn.row is None else drawn.row] + drawn.action
        counts = jax.ops.segment_sum(drawn.count.astype(table.dtype), places, len(listed.role))
        return listed, counts + 0 * table.sum()
    if drawn.row is None:
        strategy = drawn.action - np.cumsum([0, *sizes])[rows.role]
        return dataclasses.replace(rows, strategy=strategy, planned=False), None
    row, action, count = (each[drawn.count > 0] for each in drawn)
    return Choices.at(sizes, action, count.astype(float), rows.take(row).columns), None


def _joined(pieces: list[tuple[Choices, Any]]) -> tuple[Choices, Any]:
    if len(pieces) == 1:
        return pieces[0]
    rows, counts = zip(*pieces, strict=True)
    role, strategy, count = (
        np.concatenate([getattr(each, name) for each in rows])
        for name in ("role", "strategy", "count")
    )
    columns = {
        name: np.concatenate([each.columns[name] for each in rows]) for name in rows[0].columns
    }
    return Choices(role, strategy, count, columns), None if counts[0] is None else jnp.concatenate(
        counts
    )
