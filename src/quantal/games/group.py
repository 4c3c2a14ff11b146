"""Groups whose payoffs depend on one summary of the others' numeric actions."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from quantal.games.formula import FormulaGame, Lottery, checked_params
from quantal.games.game import Game, Profile, Worth
from quantal.games.labels import number_names, one_population
from quantal.games.numeric import Actions, increasing, order_statistic, sum_of
from quantal.games.tables import TableGame
from quantal.label_resolution import Numeric
from quantal.parameters import any_traced
from quantal.user_code import snapshot_function

SUMMARIES = ("min", "max", "sum", "median", "group median")
MAX_PLAYERS, MAX_CELLS = 100_000, 20_000_000
# Steps such as 0.1 are even only to within rounding.
_EVEN = 1e-6


class GroupGame(FormulaGame, TableGame):
    """`num_players` identical players each pick one of the numbers in `actions`.

    `payoff_fn(own, others, params)` is an elementwise JAX function. `others` is the `summary` of
    the other players' actions: their `"min"`, `"max"`, `"sum"` or `"median"`, or the
    `"group median"`, which counts one's own action too. A sum needs evenly spaced actions.
    """

    actions: Float[Array, " actions"]
    num_players: int = eqx.field(static=True)
    summary: str = eqx.field(static=True)

    def __init__(
        self,
        payoff_fn: Callable[[Array, Array, Any], Array],
        actions: Any,
        num_players: int,
        summary: str,
        params: PyTree = None,
        *,
        title: str = "",
    ):
        if not callable(payoff_fn):
            raise TypeError(
                f"payoff_fn must be a function of (own, others, params), not {payoff_fn!r}"
            )
        self.formula = snapshot_function(payoff_fn)
        self.params = checked_params(params)
        self.actions, self.summary = increasing(actions, "actions"), summary
        self.num_players = operator.index(num_players)
        self._refuse_impossible()
        self.labels = one_population(*self.sizes, number_names(self.actions), title)

    def _refuse_impossible(self) -> None:
        (size,), players, summary = self.sizes, self.num_players, self.summary
        if summary not in SUMMARIES:
            raise ValueError(
                f"summary must be one of {', '.join(map(repr, SUMMARIES))}, not {summary!r}"
            )
        if not 2 <= players <= MAX_PLAYERS:
            raise ValueError(f"num_players must be from 2 to {MAX_PLAYERS:,}, not {players}")
        if summary.endswith("median") and (counted := players - (summary == "median")) % 2 == 0:
            raise ValueError(
                f"the {summary} of {counted} actions may lie between two; it needs an odd number"
            )
        terms = {"sum": size * players, "min": size, "max": size}.get(summary, size + players)
        if size * terms > MAX_CELLS:
            raise ValueError(
                f"the {summary} of {players:,} players with {size:,} actions takes over "
                f"{MAX_CELLS:,} numbers, which is the limit"
            )
        if summary == "sum" and not any_traced(self.actions) and size > 2:
            gaps = np.diff(self.actions)
            if np.any(np.ptp(gaps, -1) > _EVEN * abs(np.asarray(self.actions)).max()):
                raise ValueError("a sum needs evenly spaced actions")

    @property
    def sizes(self) -> tuple[int]:
        return (self.actions.shape[-1],)

    def check_shapes(self) -> None:
        if self.actions.ndim != 1:
            raise ValueError("actions must have one axis; for a batch of games, use jax.vmap")

    @property
    def action_values(self) -> Sequence[float]:
        is_known = not any_traced(self.actions) and self.actions.ndim == 1
        is_renamed = not isinstance(self.names.strategies[0], Numeric)
        return np.asarray(self.actions).tolist() if is_known and is_renamed else ()

    def details(self) -> Actions:
        return Actions(self.actions)

    def _worked_out(self, params: PyTree) -> Float[Array, "actions summaries"] | Lottery:
        others, count = self.actions, self.num_players - 1
        if self.summary == "sum":
            # Sums of the actions themselves, so that a formula can compare them exactly.
            highest, rest = np.divmod(
                np.arange(count * (len(others) - 1) + 1), len(others) - 1 or 1
            )
            lowest = count - 1 - highest
            others = highest * others[-1] + lowest * others[0] + others[rest]
        own, others = jnp.broadcast_arrays(self.actions[:, None], others[None])
        assert self.formula is not None

        def broadcast(values: Any) -> Array:
            table = jnp.asarray(values)
            if table.shape not in (own.shape, ()):
                raise ValueError(f"payoff_fn must be elementwise, but returns shape {table.shape}")
            return jnp.broadcast_to(table, own.shape).astype(self.dtype)

        result = self.formula(own, others, params)
        return (
            Lottery(*map(broadcast, result)) if isinstance(result, Lottery) else broadcast(result)
        )

    def map_outcomes(self, worth: Worth) -> Game:
        if self.num_players > 2:
            return super().map_outcomes(worth)
        outcomes = self._outcomes
        if not isinstance(outcomes, Lottery):
            return self._with_table(worth(outcomes, [outcomes.T]))
        # One player wins exactly when the other loses.
        won, lost, probability = outcomes
        return self._with_table(Lottery(worth(won, [lost.T]), worth(lost, [won.T]), probability))

    def tables_by_player(self, probs: Profile) -> list[tuple[Array, Profile]]:
        table, (probs_,), count = self.payoffs, probs, self.num_players - 1
        if count == 1:
            return [(table, probs)]
        if self.summary == "sum":
            return [(table, (sum_of(probs_, count),))]
        if self.summary != "group median":
            rank = {"min": 0, "max": count - 1, "median": count // 2}[self.summary]
            return [(table, (order_statistic(probs_, rank, count),))]
        # One's own action is the median unless the others' two middle ones lie to one side of it.
        middle = [order_statistic(probs_, count // 2 - side, count) for side in (1, 0)]
        same, is_lower = jnp.diagonal(table)[:, None], np.tri(len(table), dtype=bool)
        halves = jnp.where(is_lower, 0, table - same), jnp.where(is_lower, table, same)
        return [(jnp.concatenate(halves, 1), (jnp.concatenate(middle),))]
