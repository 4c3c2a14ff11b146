"""Teams of identical players, each team a population, without the table of every profile."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from quantal.games.formula import FormulaGame
from quantal.games.game import Profile
from quantal.games.labels import make_labels, one_population
from quantal.games.tables import TableGame
from quantal.parameters import checked

MAX_OUTCOMES = 2_000_000


@functools.cache
def outcomes(opponents: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Every way to share the opponents among the strategies, and the log of its multiplicity."""
    count = math.comb(opponents + size - 1, size - 1)
    bars = [*itertools.combinations(range(opponents + size - 1), size - 1)]
    counts = np.diff(np.array(bars, int).reshape(count, -1), 1, 1, -1, opponents + size - 1) - 1
    log_factorials = np.array([math.lgamma(n + 1) for n in range(opponents + 1)])
    return counts, log_factorials[-1] - log_factorials[counts].sum(1)


def _others(players: Sequence[int], team: int) -> list[int]:
    return [count - (each == team) for each, count in enumerate(players)]


def tabulate(
    payoff_fn: Callable, players: Sequence[int], sizes: Sequence[int]
) -> tuple[Array, ...]:
    """Each team's payoffs: its strategies, and then an axis for the outcomes in every team."""
    tables = []
    for team, size in enumerate(sizes):
        pairs = list(zip(_others(players, team), sizes, strict=True))
        if size * math.prod(math.comb(n + j - 1, j - 1) for n, j in pairs) > MAX_OUTCOMES:
            raise ValueError(
                f"{sum(players)} players with {max(sizes)} strategies have more than "
                f"{MAX_OUTCOMES:,} payoffs; use a GroupGame, or write the expected payoffs as a "
                "PopulationGame"
            )
        counts = [outcomes(*pair)[0] for pair in pairs]
        grid = np.indices(shape := list(map(len, counts))).reshape(len(counts), -1)

        def own(others: tuple, team: int = team) -> Array:
            by_team = payoff_fn(others)
            if not isinstance(by_team, tuple | list) or len(by_team) != len(sizes):
                raise ValueError(f"payoff_fn must return a tuple with {len(sizes)} teams' payoffs")
            return jnp.asarray(by_team[team])

        table = jax.vmap(own)(tuple(each[rows] for each, rows in zip(counts, grid, strict=True)))
        if table.shape[1:] != (size,):
            raise ValueError(f"payoff_fn must return shape {(size,)}, not {table.shape[1:]}")
        tables.append(checked(table.T.reshape(size, *shape), "payoffs"))
    return tuple(tables)


class NPlayerGame(FormulaGame, TableGame):
    """`num_players` identical players from one population, or teams of them if it is a tuple.

    `payoff_fn(others)` gives each strategy's payoff when `others[j]` of the other players choose
    strategy j. For teams, `others` and the result are tuples with such an array for each team, and
    a player is paid by the entry of its own. It is a JAX function, evaluated when the game is made.
    """

    num_players: int | tuple[int, ...] = eqx.field(static=True)
    num_strategies: tuple[int, ...] = eqx.field(static=True)

    def __init__(
        self,
        payoff_fn: Callable[[Any], Any],
        num_players: int | Sequence[int],
        num_strategies: int | Sequence[int],
        *,
        strategies: Sequence | None = None,
        players: Sequence | None = None,
        title: str = "",
    ):
        self.num_players = tuple(num_players) if np.ndim(num_players) else int(num_players)  # type: ignore[arg-type]
        teams = self.seats
        if np.ndim(num_strategies) and np.shape(num_strategies) != np.shape(num_players):
            raise ValueError("num_players and num_strategies must have an entry for each team")
        self.num_strategies = tuple(np.broadcast_to(num_strategies, len(teams)).tolist())
        if min(*teams, *self.sizes, len(teams)) < 1:
            raise ValueError("num_players and num_strategies must be at least 1")
        if not self.per_player:
            self.table = tabulate(lambda others: [payoff_fn(*others)], teams, self.sizes)[0]
            self.labels = one_population(self.sizes[0], strategies, title)
            return
        self.table = tabulate(payoff_fn, teams, self.sizes)
        self.labels = None
        if strategies is not None or players is not None or title:
            self.labels = make_labels(self.sizes, strategies, players, title)

    @property
    def per_player(self) -> bool:  # type: ignore[override]
        return isinstance(self.num_players, tuple)

    @property
    def seats(self) -> tuple[int, ...]:
        return self.num_players if isinstance(self.num_players, tuple) else (self.num_players,)

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.num_strategies

    @property
    def rank(self) -> int:
        return 1 + len(self.sizes)

    @property
    def ignores_own_play(self) -> tuple[bool, ...]:
        return (False,) * len(self.sizes)

    def tables_by_player(self, probs: Profile) -> list[tuple[Array, Profile]]:
        return [
            (table, tuple(map(_chances, probs, _others(self.seats, team), strict=True)))
            for team, table in enumerate(self.as_profile(self.payoffs))
        ]


def _chances(probs: Array, opponents: int) -> Array:
    counts, log_ways = (a.astype(probs.dtype) for a in outcomes(opponents, len(probs)))
    # The floor keeps second derivatives finite where a probability underflows.
    log_probs = jnp.log(jnp.maximum(probs, jnp.finfo(probs.dtype).tiny ** 0.4))
    chances = jnp.exp(log_ways + (counts * log_probs[None]).sum(1))
    return chances / chances.sum()
