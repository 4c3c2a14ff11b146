"""A normal form whose players are alike, as one population."""

from typing import Any

import equinox as eqx
import jax
import numpy as np

from quantal.alignment import find_permutation
from quantal.games.tables import NormalFormGame, SymmetricGame
from quantal.games.teams import NPlayerGame, outcomes
from quantal.label_resolution import LabelSet
from quantal.parameters import checked


def as_symmetric(game: NormalFormGame) -> SymmetricGame | NPlayerGame:
    """The game as one population, with strategies matched by name. Unequal payoffs are an error."""
    tables, names = [np.asarray(table) for table in game.payoffs], game.names
    players = len(tables)
    if len(set(game.sizes)) > 1:
        raise ValueError(
            f"the game is not symmetric: its players have {list(game.sizes)} strategies"
        )
    try:
        expected = LabelSet(names.strategies[0])
        orders = [find_permutation(expected, given) for given in names.strategies]
    except ValueError as error:
        raise ValueError(f"the game is not symmetric: {error}") from None
    for axis, order in enumerate(orders):
        tables = [table[(*[slice(None)] * axis, order)] for table in tables]
    first = tables[0]
    views = [(p, np.moveaxis(table, p, 0)) for p, table in enumerate(tables)]
    for player, view in views + [(0, first.swapaxes(1, other)) for other in range(2, players)]:
        unequal = np.argwhere(abs(view - first) > 1e-12 * abs(first).max())
        if len(unequal):
            cell = tuple(unequal[0])
            own, *others = (names.strategies[0][index] for index in cell)
            raise ValueError(
                f"the game is not symmetric: {own} against {', '.join(others)} pays "
                f"{first[cell]:g} "
                f"to player {names.players[0]} and {view[cell]:g} to player {names.players[player]}"
            )
    options: dict[str, Any] = {"strategies": names.strategies[0], "title": names.title}
    if players == 2:
        return SymmetricGame(first, **options)
    # Only the shape is traced, so that reading a file compiles nothing.
    blank = jax.eval_shape(lambda: NPlayerGame(lambda x: x, players, len(first), **options))
    others = [np.repeat(range(len(first)), each) for each in outcomes(players - 1, len(first))[0]]
    table = first[(slice(None), *np.transpose(others))].reshape(len(first), -1)
    return eqx.tree_at(lambda game: game.table, blank, checked(table, "payoffs"))
