"""Observations as the few arrays that programs are compiled for: a stack for each shape of game.

A slot is one strategy of one game in those stacks. Outside transformations, the numbers of games
and subjects are rounded up with blanks, so that other data of about that size compile nothing.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from quantal.arrays import rows_of
from quantal.compiling import freeze
from quantal.data.observations import Observations, game_names, split_by
from quantal.data.units import Units, make_units
from quantal.games import padded
from quantal.games.form import Form, Labels, spans
from quantal.games.game import Game
from quantal.jax_internals import is_tracing
from quantal.parameters import any_traced, cast, precision

# The smallest classes of sizes, below which a program's cost hardly depends on the size.
_FEWEST_GAMES, _FEWEST_SUBJECTS, _FEWEST_CELLS = 4, 64, 8


class Stack(NamedTuple):
    """Games of one shape, along a leading axis."""

    game: Game
    covariates: Float[Array, "games effects"]
    exchange_rate: Float[Array, " games"] | None
    present: Float[Array, " games"] | None = None
    """0 for a blank, whose payoffs then count as 0."""
    selected: Float[Array, " games"] | None = None
    """0 for a tree under the strategy method."""

    @property
    def shape(self) -> tuple[int, int]:
        """The number of games, and of strategies in each."""
        return len(self.covariates), sum(self.game.sizes)


class Counts(NamedTuple):
    """What resampling changes: the totals, or how often each subject of a panel counts."""

    totals: Float[Array, " slots"]
    repeats: Float[Array, " units"] | None = None


class Sample(NamedTuple):
    stacks: tuple[Stack, ...]
    counts: Counts
    panel: Units | None = None
    """The subjects, if each keeps one type."""

    def by_stack(self, flat: Float[Array, " slots"]) -> list[Float[Array, "games strategies"]]:
        shapes = [stack.shape for stack in self.stacks]
        ends = np.cumsum(np.prod(shapes, 1)).tolist()
        return [
            flat[end - games * size : end].reshape(games, size)
            for end, (games, size) in zip(ends, shapes, strict=True)
        ]

    def points(self) -> np.ndarray:
        """Which of all the games' decision points each slot belongs to."""
        sizes = np.concatenate([np.tile(s.game.form.all_points, s.shape[0]) for s in self.stacks])
        return np.repeat(np.arange(len(sizes)), sizes)

    def only(self, row: int) -> Sample:
        """With every game but this one made a blank."""
        kept = np.arange(sum(stack.shape[0] for stack in self.stacks)) == row
        parts = np.split(kept, np.cumsum([stack.shape[0] for stack in self.stacks[:-1]], dtype=int))
        pairs, totals = list(zip(self.stacks, parts, strict=True)), self.counts.totals
        stacks = tuple(stack._replace(present=stack.present * part) for stack, part in pairs)
        slots = np.concatenate([np.repeat(part, stack.shape[1]) for stack, part in pairs])
        return self._replace(stacks=stacks, counts=self.counts._replace(totals=totals * slots))


def by_slot(arrays: Sequence[Float[Array, "games ... strategies"]]) -> Float[Array, "... slots"]:
    """Undo `Sample.by_stack`. Axes between the games and the strategies come first."""
    return jnp.concatenate([jnp.moveaxis(a, 0, -2).reshape(*a.shape[1:-1], -1) for a in arrays], -1)


class Place(NamedTuple):
    """One game, or one part of it that shares its covariates, among all the games' strategies."""

    name: str
    game: int
    offset: int
    form: Form
    labels: Labels | None

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.form.sizes

    @property
    def span(self) -> slice:
        return slice(self.offset, self.offset + sum(self.sizes))

    @property
    def spans(self) -> list[slice]:
        """Those of its decision points."""
        return spans(self.form.all_points, self.offset)


class Layout(NamedTuple):
    """What a sample's arrays mean. It stays outside compiled code, so names never recompile."""

    parts: list[Observations]
    places: tuple[Place, ...]
    slots: np.ndarray
    """Of each strategy, place by place."""
    rows: np.ndarray
    """Of each place, among the games of all stacks."""
    units: Units | None = None
    """Subjects, or else clusters. A panel's blanks are left out."""
    subjects: tuple = ()
    num_clusters: int = 0

    def into_slots(self, by_strategy: Any, count: int) -> Any:
        source = np.full(count, len(self.slots))
        source[self.slots] = np.arange(len(self.slots))
        return (jnp if any_traced(by_strategy) else np).pad(by_strategy, (0, 1))[source]


def size_class(count: int, fewest: int) -> int:
    """The next of 4, 8, 16, 24, 32, 48 and so on, which wastes at most a third from 16 on."""
    power = 1 << (max(count, fewest) - 1).bit_length()
    return power * 3 // 4 if power > 16 and max(count, fewest) <= power * 3 // 4 else power


def _covariate(part: Observations, effect: str) -> float:
    name, is_level, level = effect.partition("=")
    value = part.column(name)
    if is_level:
        return float(level in (str(value), f"{value:g}" if isinstance(value, float) else ""))
    try:
        if np.isfinite(float(value)):
            return float(value)
    except ValueError:
        pass
    raise ValueError(
        f"covariate {name!r} is {value!r}, not a number; for a category, write '{name}={value}'"
    )


def covariate_span(data: Sequence[Observations], effect: str) -> tuple[float, float]:
    """The lowest and the highest value of a numeric covariate."""
    values = [_covariate(part, effect) for _, part in split_by(data, [effect])]
    return min(values), max(values)


def make_sample(
    data: Sequence[Observations], origins: Mapping[str, float], may_pad: bool
) -> tuple[Sample, Layout]:
    """`origins` has each effect, in order, with the value from which its covariate is measured."""
    columns = list(dict.fromkeys(effect.partition("=")[0] for effect in origins))
    indexed, names = split_by(data, columns), game_names(data)
    parts, places, offset = [part for _, part in indexed], [], 0
    for index, part in indexed:
        game, detail = part.game, [f"{c}={part.column(c)}" for c in columns if c != "game"]
        game.check_shapes()
        if any(np.ndim(counts) != 1 for counts in part.profile):
            raise ValueError("counts must have one axis; for a batch of data sets, use jax.vmap")
        name = ", ".join([names[index], *detail])
        places.append(Place(name, index, offset, game.form, game.labels))
        offset += sum(game.sizes)
    covariates = np.array([[_covariate(p, e) - zero for e, zero in origins.items()] for p in parts])
    for effect, column in zip(origins, covariates.T, strict=True):
        if "=" in effect and not column.any():
            raise ValueError(f"no observation has {effect}")

    groups = _stacked(parts, covariates)
    # Under a transformation the fit is one of many, and running counts for more than compiling.
    if not is_tracing():
        groups = [(_with_blanks(stack), members) for stack, members in _merged(groups, may_pad)]
    slots, rows = np.zeros(offset, np.int32), np.zeros(len(parts), np.int32)
    first_slot = first_row = 0
    for stack, members in groups:
        starts, (games, size) = np.cumsum([0, *stack.game.sizes]), stack.shape
        for row, member in enumerate(members):
            pairs = zip(starts + first_slot + row * size, places[member].sizes, strict=False)
            slots[places[member].span] = np.concatenate([a + np.arange(n) for a, n in pairs])
        rows[members] = first_row + np.arange(len(members))
        first_slot, first_row = first_slot + games * size, first_row + games
    layout, stacks = Layout(parts, tuple(places), slots, rows), tuple(s for s, _ in groups)
    counts = [each for part in parts for each in part.profile]
    totals = layout.into_slots((jnp if any_traced(counts) else np).concatenate(counts), first_slot)
    return cast(Sample(stacks, Counts(totals)), precision([s.game for s in stacks], totals)), layout


def _stacked(parts: list[Observations], covariates: np.ndarray) -> list[tuple[Stack, list[int]]]:
    """A stack for each kind and shape of game, and the parts that it holds."""
    games = [freeze(part.game.with_labels(None)) for part in parts]
    alike: dict[tuple, list[int]] = {}
    for member, game in enumerate(games):
        leaves, structure = jax.tree.flatten(game)
        alike.setdefault((structure, *map(np.shape, leaves)), []).append(member)

    def stack(*leaves: Any) -> Any:
        return (jnp if any_traced(leaves) else np).stack(leaves)

    groups = []
    for members in alike.values():
        rates = [parts[member].exchange_rate for member in members]
        needless = is_tracing() and all(rate is None for rate in rates)
        in_money = None if needless else stack(*(1.0 if rate is None else rate for rate in rates))
        game = jax.tree.map(stack, *(games[member] for member in members))
        is_selected = np.array([not parts[member].strategy_method for member in members], float)
        selected = None if is_selected.all() or not game.looks_ahead else is_selected
        groups.append((Stack(game, covariates[members], in_money, None, selected), members))
    return groups


def _merged(groups: list[tuple[Stack, list[int]]], may_pad: bool) -> list[tuple[Stack, list[int]]]:
    """With the stacks of a few small games padded into one, which comes last."""
    worth = [may_pad and padded.is_worth_padding(s.game, s.shape[0]) for s, _ in groups]
    if sum(worth) < 2:
        return groups
    small, kept = ([g for g, w in zip(groups, worth, strict=True) if w == is_] for is_ in (1, 0))
    sizes = padded.common_sizes([stack.game for stack, _ in small])
    widened = [stack._replace(game=padded.padded(stack.game, sizes)) for stack, _ in small]
    merged = jax.tree.map(lambda *arrays: np.concatenate(arrays), *widened)
    return [*kept, (merged, [member for _, members in small for member in members])]


def _with_blanks(stack: Stack) -> Stack:
    count = stack.shape[0]
    rows = np.arange(count if count == 1 else size_class(count, _FEWEST_GAMES))
    return rows_of(stack, np.minimum(rows, count - 1))._replace(present=(rows < count) * 1.0)


def with_units(
    sample: Sample, layout: Layout, cluster: str | None, by_subject: bool, by_role: bool
) -> tuple[Sample, Layout]:
    """With the clusters, and with the subjects as a panel if `by_subject`."""
    parts = [(place.game, part) for place, part in zip(layout.places, layout.parts, strict=True)]
    units, subjects = make_units(parts, layout.slots, cluster, by_subject, by_subject and by_role)
    layout = layout._replace(num_clusters=int(units.cluster.max()) + 1 if cluster else 0)
    units = cast(units, sample.counts.totals.dtype)
    if not by_subject:
        return sample, layout._replace(units=units)
    count, cells = shape = units.slots.shape
    if not is_tracing():
        shape = size_class(count, _FEWEST_SUBJECTS), size_class(cells, _FEWEST_CELLS)

    def grown(a: Any) -> Any:
        return (
            a
            if a.shape == shape[: a.ndim]
            else np.pad(a, [(0, n - m) for n, m in zip(shape, a.shape, strict=False)])
        )

    counts = Counts(sample.counts.totals, grown(np.ones(count, units.shares.dtype)))
    layout = layout._replace(units=units, subjects=tuple(subjects.tolist()))
    return Sample(sample.stacks, counts, jax.tree.map(grown, units)), layout
