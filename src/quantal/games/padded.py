"""Small games of several shapes as one stack, which compiles once and not once for each shape.

Every game becomes one of two populations, filled up with strategies that nobody can choose.
That is exact for logit, whose odds between two strategies ignore the others.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from quantal.agents.responses import logit_among
from quantal.arrays import xp
from quantal.games.game import Game, Profile
from quantal.games.tables import DiscreteChoice, NormalFormGame, SymmetricGame, TableGame

# Past these, running padded games costs more than compiling their own shape.
_MAX_GAMES = 32
_MAX_STRATEGIES = 6


class PaddedGame(TableGame):
    """The first population meets itself, the second population, or both."""

    payoffs: tuple[Float[Array, "first first+second"], Float[Array, "second first"]]
    real: tuple[Bool[Array, " first"], Bool[Array, " second"]]

    per_player: ClassVar[bool] = True

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(real.shape[-1] for real in self.real)

    @property
    def ignores_own_play(self) -> tuple[bool, ...]:
        return False, True

    def tables_by_player(self, probs: Profile) -> list[tuple[Array, Profile]]:
        return [(self.payoffs[0], (jnp.concatenate(probs),)), (self.payoffs[1], probs[:1])]

    def uniform_play(self) -> Profile:
        return tuple(real / real.sum(dtype=self.dtype) for real in self.real)

    def masked(self, by_role: Sequence[Any]) -> tuple:
        pairs = zip(by_role, self.real, strict=False)
        return tuple(logit_among(logit.lam, real) for logit, real in pairs)


def is_worth_padding(games: Game, count: int) -> bool:
    known = type(games) in (SymmetricGame, DiscreteChoice, NormalFormGame) and len(games.sizes) < 3
    one_player = games.per_player and len(games.sizes) == 1
    return known and not one_player and count <= _MAX_GAMES and max(games.sizes) <= _MAX_STRATEGIES


def common_sizes(stacks: Sequence[Game]) -> tuple[int, int]:
    first, second = np.max([(*games.sizes, 1)[:2] for games in stacks], 0).tolist()
    return first, second


def padded(games: Any, sizes: tuple[int, int]) -> PaddedGame:
    """A stack of games, each population filled up to these sizes."""
    own_sizes, tables = (
        (*games.sizes, 1)[:2],
        list(map(xp.asarray, games.as_profile(games.payoffs))),
    )
    count = len(tables[0])
    # A filler is paid as the last real strategy is, so the best payoff and the range stay put.
    rows = [
        np.minimum(np.arange(size), own - 1) for size, own in zip(sizes, own_sizes, strict=True)
    ]

    def block(table: Any, own: int, other: int) -> Any:
        if table is None:
            return xp.zeros((count, sizes[own], sizes[other]), tables[0].dtype)
        return table.reshape(count, own_sizes[own], own_sizes[other])[:, rows[own]][
            ..., rows[other]
        ]

    meets_itself = isinstance(games, SymmetricGame)
    first = [
        block(tables[0] if meets_itself == (other == 0) else None, 0, other) for other in (0, 1)
    ]
    second = block(tables[1].swapaxes(1, 2) if games.per_player else None, 1, 0)
    real: Any = tuple(np.tile(each == np.arange(len(each)), (count, 1)) for each in rows)
    return PaddedGame((xp.concatenate(first, 2), second), real)
