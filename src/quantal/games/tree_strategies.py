"""A tree's reduced strategic form."""

import itertools
import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from quantal.games.form import Form, Labels
from quantal.games.labels import distinct
from quantal.games.tables import MAX_PAYOFFS, NormalFormGame
from quantal.games.tree_shape import Tables
from quantal.segments import firsts


def _plans(tables: Tables, sets: range, start: int) -> list[tuple[int, ...]]:
    """A player's strategies, each as its actions at the sets that it does not rule out itself."""
    plans: list[tuple[int, ...]] = [()]
    for infoset, first in zip(
        sets, start + firsts(tables.sizes[sets.start : sets.stop]), strict=True
    ):
        before, actions = tables.previous[infoset], range(first, first + tables.sizes[infoset])
        plans = [
            longer
            for plan in plans
            for longer in (
                [(*plan, a) for a in actions] if before < 0 or before in plan else [plan]
            )
        ]
        if len(plans) > NormalFormGame.most_actions:
            raise ValueError(
                f"a player has over {NormalFormGame.most_actions:,} strategies, which is the limit"
            )
    return plans


def strategic_form(
    tables: Tables, prizes: Float[Array, "leaves players"], names: Labels
) -> NormalFormGame:
    """`prizes` are the payoffs, times chance's part in reaching each leaf."""
    counts = itertools.accumulate(map(len, tables.points), initial=0)
    sets = itertools.starmap(range, itertools.pairwise(counts))
    starts = firsts(Form(tables.points, True).sizes)
    plans = [_plans(tables, own, start) for own, start in zip(sets, starts, strict=True)]
    sizes = list(map(len, plans))
    if math.prod(sizes) * len(sizes) > MAX_PAYOFFS:
        raise ValueError(f"the strategic form has over {MAX_PAYOFFS:,} payoffs, which is the limit")
    factors: list = []
    for player, own in enumerate(plans):
        # With perfect recall, a plan that makes the last move on a path makes all the others.
        last = tables.label[tables.last_move[tables.leaves, player]]
        allowed = np.array([np.isin(last, [-1, *plan]) for plan in own], prizes.dtype)
        factors += [allowed, [player + 1, 0]]
    axes = list(range(1, len(sizes) + 1))
    payoffs = [jnp.einsum(own, [0], *factors, axes, precision="highest") for own in prizes.T]
    actions = sum(names.strategies, ())
    strategies = [distinct(["-".join(actions[a] for a in plan) for plan in own]) for own in plans]
    return NormalFormGame(*payoffs, strategies=strategies, players=names.players, title=names.title)
