"""New choices for the rows of an experiment, given each kind's chances. Written once, in `xp`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from quantal.arrays import xp
from quantal.data.choices import Choices
from quantal.data.observations import Observations
from quantal.jax_internals import is_tracing
from quantal.parameters import any_traced
from quantal.segments import firsts

# Up to so many options, comparing with each is faster than a search.
_FEW = 6


class Dice:
    """NumPy's generator or, under a transformation, JAX's."""

    def __init__(self, seed: Any):
        is_key = isinstance(seed, jax.Array) and (
            seed.ndim or not jnp.issubdtype(seed.dtype, jnp.integer)
        )
        if is_tracing():
            self.key = seed if is_key else jax.random.key(seed)
        # Who meets whom decides the rows, so it cannot be traced.
        seed = 0 if is_tracing() else np.asarray(jax.random.key_data(seed)) if is_key else seed
        self.rng = np.random.default_rng(np.asarray(seed) if isinstance(seed, jax.Array) else seed)

    def _next_key(self) -> jax.Array:
        self.key, key = jax.random.split(self.key)
        return key

    def among(self, chances: Any, rows: Any) -> Any:
        """A column for each of these rows of the table."""
        count, width = len(rows), chances.shape[1]
        levels = (
            jax.random.uniform(self._next_key(), (count,))
            if is_tracing()
            else self.rng.random(count)
        )
        cumulative = xp.cumsum(chances, 1, dtype=levels.dtype)
        cumulative = cumulative / cumulative[:, -1:]
        if width <= _FEW:
            return sum((levels >= each[rows] for each in cumulative.T[:-1]), np.zeros(count, int))
        # Every row ends at 1, so one search serves them all.
        cumulative = (cumulative + np.arange(len(chances))[:, None]).ravel()
        return xp.minimum(
            xp.searchsorted(cumulative, levels + rows, "right") - rows * width, width - 1
        )

    def multinomial(self, counts: np.ndarray, chances: Any) -> Any:
        chances = chances.astype(float)
        chances = chances / chances.sum(1, keepdims=True)
        if is_tracing():
            return jax.random.multinomial(self._next_key(), np.rint(counts), chances)
        return self.rng.multinomial(np.rint(counts).astype(int), chances)


class Drawn(NamedTuple):
    """So many choices of an action for a row. If every row made one choice, `row` is `None`."""

    row: Any
    action: Any
    count: Any


def turns(part: Observations) -> Choices:
    """The rows to redraw: one for each choice, or in a tree for each seat in a play."""
    rows, game = part.choices, part.game
    if any_traced(part.drawn) or (rows is None and any_traced(part.counts)):
        raise TypeError("the numbers of choices in like must be known, and not traced")
    if rows is None or not rows.columns:
        starts = firsts(game.form.all_points)
        totals = np.concatenate(part.profile if rows is None else rows.totals(game.sizes))
        planned = rows is not None and rows.planned
        rows = Choices.at(game.sizes, starts, np.add.reduceat(totals, starts), {}, planned)
    if part.is_played_out:
        rows = rows.take(game.details().are_first_moves(rows.positions(game.sizes)))
    return rows


def number_of_plays(part: Observations, counts: Any) -> Any:
    """Of a tree with these flat counts. If chance says who starts, no role is in every play."""
    paths, actions = part.game.details(), np.arange(len(counts))
    most = xp.stack(
        [own.sum() for own in part.game.split(counts * paths.are_first_moves(actions))]
    ).max()
    if part.listed is not None and part.listed.planned:
        return most
    return xp.maximum(most, (counts * paths.are_openings(actions)).sum())


def _cells(dice: Dice, table: Any, rows: Any, counts: np.ndarray) -> Drawn:
    """So many draws from each of these rows of the table."""
    if np.all(counts == 1):
        return Drawn(None, dice.among(table, rows), counts)
    row, column = np.indices((len(counts), table.shape[1])).reshape(2, -1)
    return Drawn(row, column, dice.multinomial(counts, table[rows]).ravel())


def redrawn(dice: Dice, part: Observations, rows: Choices, table: Any, kinds: Any) -> Drawn:
    """Every row's choices anew, at the same decision point."""
    sizes = part.game.form.all_points
    point = np.repeat(np.arange(len(sizes)), sizes)[rows.positions(part.game.sizes)]
    # The legal actions come last, as the last one takes what rounding leaves.
    actions = np.cumsum(sizes)[:, None] + np.arange(-max(sizes), 0)
    legal, actions = actions >= firsts(sizes)[:, None], np.maximum(actions, firsts(sizes)[:, None])
    by_point = (table[:, actions] * legal[None]).reshape(-1, max(sizes))
    row, column, count = _cells(dice, by_point, kinds * len(sizes) + point, rows.count)
    return Drawn(row, xp.asarray(actions)[point if row is None else point[row], column], count)


def played_out(dice: Dice, part: Observations, seats: Choices, factors: Any, kinds: Any) -> Drawn:
    """Plays of a tree, each among a seat of every role. `factors` are each kind's in the leaves."""
    game = part.game
    with jax.ensure_compile_time_eval():
        plays = round(float(number_of_plays(part, np.concatenate(seats.totals(game.sizes)))))
    roles = np.repeat(np.arange(len(game.sizes)), game.sizes)
    if not plays:
        return Drawn(*np.zeros((3, 0), int))
    seated, counts = _seated(dice.rng, seats, len(game.sizes), plays)
    # The moves of a role without seats go unrecorded, and are those of anyone in the room.
    sitting = kinds[
        np.where(seated < 0, dice.rng.integers(len(seats.role), size=seated.shape), seated)
    ]
    group = np.arange(len(counts))
    if not is_tracing():
        sitting, group = np.unique(sitting, axis=1, return_inverse=True)
    by_group = xp.stack([factors[own, role] for role, own in enumerate(sitting)]).prod(0)
    play, leaf, count = _cells(dice, by_group, group, counts)
    play, actions = (
        np.arange(len(leaf)) if play is None else play,
        xp.asarray(game.details().ways())[leaf],
    )
    seat = xp.asarray(seated)[xp.asarray(roles)[actions], play[:, None]]
    is_move = (actions >= 0) & (seat >= 0)
    return Drawn(
        *(a.ravel() for a in (seat * is_move, actions * is_move, count[:, None] * is_move))
    )


def _seated(rng: Any, seats: Choices, roles: int, plays: int) -> tuple[np.ndarray, np.ndarray]:
    """Each role's seat in each play, or −1, and how often that play is repeated."""
    order = np.lexsort((rng.random(len(seats.role)), seats.columns.get("round", 0 * seats.role)))
    counts = np.ones(plays) if seats.columns else np.full(1, plays)
    if seats.columns:
        order = np.repeat(order, np.rint(seats.count).clip(seats.count > 0).astype(int)[order])
    seated = np.full((roles, len(counts)), -1)
    for role in np.unique(seats.role[order]):
        # Real data have no row for a player whose turn never came, so its seats are stretched.
        own = order[seats.role[order] == role]
        seated[role] = own[np.arange(len(counts)) * len(own) // len(counts)]
    return seated, counts


def dense_rows(part: Observations, rows: Choices) -> tuple[Choices, np.ndarray]:
    """A row for each action that is open to each of `rows`, and how to find it from its action."""
    form, sizes = part.game.form, part.game.sizes
    menus = sizes if part.is_played_out else form.all_points
    menu = np.repeat(np.arange(len(menus)), menus)[rows.positions(sizes)]
    widths = np.take(menus, menu)
    shifts = np.cumsum(widths) - widths - firsts(menus)[menu]
    owner = np.repeat(np.arange(len(menu)), widths)
    actions, own = np.arange(len(owner)) - shifts[owner], rows.take(owner)
    most = own.count / np.repeat(form.all_points, form.all_points)[actions]
    return Choices.at(sizes, actions, most, own.columns), shifts
