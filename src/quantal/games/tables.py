"""Games whose payoffs are tables."""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from quantal.alignment import find_axis_names, get_axis_labels, make_label_set, reorder_axes
from quantal.arrays import dot
from quantal.games.game import Game, Profile, Subtract, Worth, felt_by_each
from quantal.games.joined import JoinedResponse
from quantal.games.labels import make_labels, one_population
from quantal.games.many_players import ManyPlayers
from quantal.parameters import checked, replaced

MAX_PAYOFFS = 50_000_000
# Up to here, code written out for each pair of players runs fastest, and is no longer.
_MOST_SEPARATE_PLAYERS = 4


def _require_rank(table: Array, rank: int, name: str) -> None:
    if table.ndim < rank or 0 in table.shape[-rank:]:
        raise ValueError(f"{name} must have {rank} non-empty axes, but has shape {table.shape}")


class TableGame(Game):
    """A game whose expected payoffs are tables of numbers, averaged over what others do."""

    payoffs: eqx.AbstractVar[Any]

    @abc.abstractmethod
    def tables_by_player(self, probs: Profile) -> list[tuple[Array, Profile]]:
        """Each population's table, its own strategies first, and weights for every other axis."""

    def expected_payoffs(self, probs: Profile) -> Profile:
        return self.payoff_differences(probs, [lambda table: table] * len(probs))

    def payoff_differences(self, probs: Profile, subtract: Sequence[Subtract]) -> Profile:
        # Subtracting cell by cell makes ties cancel exactly, so that a strategy played once in
        # 1e20 times still tips the balance.
        return tuple(
            functools.reduce(dot, reversed(weights), its_subtract(table))
            for its_subtract, (table, weights) in zip(
                subtract, self.tables_by_player(probs), strict=True
            )
        )

    def payoff_ranges(self) -> Float[Array, " populations"]:
        return jnp.stack(
            [jnp.ptp(table, 0).max() for table, _ in self.tables_by_player(self.uniform_play())]
        )

    def map_payoffs(self, fn: Callable[[Array], Array]) -> Game:
        return replaced(self, payoffs=jax.tree.map(fn, self.payoffs))

    def check_shapes(self) -> None:
        for table in jax.tree.leaves(self.payoffs):
            if table.ndim != self.rank:
                raise ValueError(
                    f"payoffs must have {self.rank} axes, but have shape {table.shape}; "
                    "for a batch of games, use jax.vmap"
                )

    @property
    def rank(self) -> int:
        return 2


class SymmetricGame(TableGame):
    """One population, matched in pairs: `payoffs[i, j]` is what strategy i earns against j."""

    payoffs: Float[Array, "strategies strategies"]

    def __init__(self, payoffs: Any, *, strategies: Sequence | None = None, title: str = ""):
        if strategies is None:
            strategies = next(filter(None, find_axis_names(payoffs, 2)), None)
        axes = [make_label_set(strategies)] * 2
        self.payoffs = checked(reorder_axes(payoffs, axes, "payoffs"), "payoffs")
        _require_rank(self.payoffs, 2, "payoffs")
        if self.payoffs.shape[-1] != self.payoffs.shape[-2]:
            raise ValueError(f"payoffs must be square, but have shape {self.payoffs.shape}")
        self.labels = one_population(*self.sizes, strategies, title)

    @property
    def sizes(self) -> tuple[int]:
        return (self.payoffs.shape[-1],)

    def tables_by_player(self, probs: Profile) -> list[tuple[Array, Profile]]:
        return [(self.payoffs, probs)]

    def map_outcomes(self, worth: Worth) -> Game:
        return replaced(self, payoffs=worth(self.payoffs, [self.payoffs.T]))

    def linear_tables(self, subtract: Sequence[Subtract]) -> dict:
        return {(0, 0): subtract[0](self.payoffs)}


class DiscreteChoice(TableGame):
    """A choice among options whose `payoffs` do not depend on what others do."""

    payoffs: Float[Array, " strategies"]

    def __init__(self, payoffs: Any, *, strategies: Sequence | None = None, title: str = ""):
        labels = get_axis_labels(payoffs) or [None]
        strategies = labels[-1] if strategies is None else strategies
        axes = [*[None] * (len(labels) - 1), make_label_set(strategies)]
        self.payoffs = checked(reorder_axes(payoffs, axes, "payoffs"), "payoffs")
        _require_rank(self.payoffs, 1, "payoffs")
        self.labels = one_population(*self.sizes, strategies, title)

    @property
    def sizes(self) -> tuple[int]:
        return (self.payoffs.shape[-1],)

    @property
    def rank(self) -> int:
        return 1

    def tables_by_player(self, probs: Profile) -> list[tuple[Array, Profile]]:
        return [(self.payoffs, ())]

    @property
    def rounds_to_settle(self) -> int:
        return 1


class NormalFormGame(TableGame):
    """One population per player, and one payoff array each, indexed by every player's strategy."""

    payoffs: tuple[Float[Array, "..."], ...]

    per_player: ClassVar[bool] = True

    def __init__(
        self,
        *payoffs: ArrayLike | list,
        strategies: Sequence | None = None,
        players: Sequence | None = None,
        title: str = "",
    ):
        if not payoffs:
            raise ValueError("payoffs are missing: give one array for each player")
        names = [f"payoffs of player {player + 1}" for player in range(len(payoffs))]
        if strategies is None:
            by_table = (find_axis_names(table, len(payoffs)) for table in payoffs)
            strategies = next(filter(any, by_table), None)
        axes = [] if strategies is None else list(map(make_label_set, strategies))
        self.payoffs = tuple(
            checked(reorder_axes(table, axes, name), name)
            for table, name in zip(payoffs, names, strict=True)
        )
        for table, name in zip(self.payoffs, names, strict=True):
            _require_rank(table, len(payoffs), name)
            if table.shape[-len(payoffs) :] != self.sizes:
                raise ValueError(
                    f"{name} have shape {table.shape}, but player 1's have {self.payoffs[0].shape}"
                )
        unlabelled = strategies is None and players is None and not title
        self.labels = None if unlabelled else make_labels(self.sizes, strategies, players, title)

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.payoffs[0].shape[-len(self.payoffs) :]

    @property
    def rank(self) -> int:
        return len(self.payoffs)

    def tables_by_player(self, probs: Profile) -> list[tuple[Array, Profile]]:
        return [
            (jnp.moveaxis(table, player, 0), probs[:player] + probs[player + 1 :])
            for player, table in enumerate(self.payoffs)
        ]

    def map_outcomes(self, worth: Worth) -> Game:
        return replaced(self, payoffs=felt_by_each(self.payoffs, worth))

    def linear_tables(self, subtract: Sequence[Subtract]) -> dict | None:
        if len(self.payoffs) != 2:
            return None
        return {(0, 1): subtract[0](self.payoffs[0]), (1, 0): subtract[1](self.payoffs[1].T)}

    def standard_form(self, responses: tuple) -> tuple[Game, tuple]:
        if len(self.payoffs) <= _MOST_SEPARATE_PLAYERS:
            return self, responses
        return ManyPlayers(self.payoffs), (JoinedResponse(responses, self.points),)
