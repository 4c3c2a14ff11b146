"""A curve of equilibria kept as a list of points, with cubics between them."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from quantal import lanes
from quantal.arrays import select
from quantal.equilibrium import tracer
from quantal.equilibrium.equations import can_unroll, footprint
from quantal.equilibrium.problem import Start
from quantal.equilibrium.system import Point, System

# Points closer than this are dropped, except in a turn: most are tiny steps over a bifurcation.
_CLOSEST = 0.02
_CLOSEST_IN_A_TURN = 1e-5
_SHARPEST = 0.05
# More strategies than this seldom make a branch longer, and each row grows with them.
_MOST_STRATEGIES_WITH_ROOM = 256
LARGE_GAME = 40
"""The strategies from which a branch may take longer to follow than to compile well."""
MORE_ROOM = 32
"""The multiple of the usual rows that holds as many folds as the tracer follows."""


class Path(NamedTuple):
    """The first `used` rows of each array are the curve's points.

    If the rows `ran_out`, the last is where the tracer ended, and no segment leads to it.
    """

    points: Float[Array, "rows coordinates"]
    tangents: Float[Array, "rows coordinates"]
    lengths: Float[Array, "rows 2"]
    """Of the segment that ends at this row, as measured at its start and at its end."""
    passed: Float[Array, "rows 2"]
    """Folds and bifurcations."""
    notes: Float[Array, "rows notes"]
    used: Int[Array, ""]
    code: Int[Array, ""]
    ran_out: Bool[Array, ""]
    best_left_out: Float[Array, ""]
    """The highest first note among the points that found no room."""

    @property
    def has_segment(self) -> Bool[Array, " rows-1"]:
        return jnp.arange(1, len(self.points)) < self.used - self.ran_out

    def cubics(self, values: Float[Array, " rows"], slopes: Float[Array, " rows"]) -> "Cubic":
        """Every segment's cubic for a quantity with these values and slopes along the tangents."""
        out, into = self.lengths[1:, 0], self.lengths[1:, 1]
        return Cubic.through(values[:-1], values[1:], slopes[:-1] * out, slopes[1:] * into)

    def at(self, position: Float[Array, ""]) -> tuple[Point, Point]:
        """The point at a fractional row number, and its derivative by that number."""
        row = jnp.clip(position.astype(jnp.int32), 0, jnp.maximum(self.used - 2, 0))
        out, into = self.lengths[row + 1]
        ends = self.points[row], self.points[row + 1]
        cubic = Cubic.through(*ends, self.tangents[row] * out, self.tangents[row + 1] * into)
        return cubic.value(position - row), cubic.slope(position - row)


class Cubic(NamedTuple):
    constant: Array
    linear: Array
    square: Array
    cube: Array

    @staticmethod
    def through(start: Array, end: Array, leaving: Array, arriving: Array) -> "Cubic":
        rise = end - start
        return Cubic(
            start, leaving, 3 * rise - 2 * leaving - arriving, leaving + arriving - 2 * rise
        )

    def value(self, x: Array | float) -> Array:
        return self.constant + x * (self.linear + x * (self.square + x * self.cube))

    def slope(self, x: Array) -> Array:
        return self.linear + x * (2 * self.square + 3 * x * self.cube)

    def peak(self) -> Array:
        """Where the local maximum is; NaN if there is none."""
        size = abs(self.linear) + abs(self.square) + abs(self.cube)
        linear, square, cube = (coefficient / size for coefficient in self[1:])
        root = jnp.sqrt(square * square - 3 * linear * cube)
        return jnp.where(square <= 0, linear / (root - square), -(square + root) / (3 * cube))


class _Recorder(NamedTuple):
    walker: tracer.Walker
    slot: Int[Array, ""]
    kept: Point
    kept_events: Int[Array, ""]
    closed: Bool[Array, ""]
    ran_out: Bool[Array, ""]
    best_left_out: Float[Array, ""]


def rows_needed(sizes: tuple[int, ...]) -> int:
    return 128 + 16 * min(sum(sizes), _MOST_STRATEGIES_WITH_ROOM)


def record(
    start: Start,
    control: tracer.Control,
    rows: int,
    note: Callable[[System, PyTree, Point, Point], Array],
    context: PyTree = None,
    stop_when_full: bool = False,
) -> Path:
    """Trace to t = 1. `note(system, context, point, tangent)` adds numbers to each row."""

    def begin(inputs: tuple[Start, PyTree]) -> _Recorder:
        system, anchor, code = inputs[0]
        walker = tracer.set_out(anchor, system.unit, code, control)
        no, nothing = jnp.array(False), jnp.full_like(system.unit, -jnp.inf)
        return _Recorder(walker, jnp.int32(0), anchor.point, jnp.int32(-1), no, no, nothing)

    def advance(inputs: tuple[Start, PyTree], state: _Recorder) -> tuple:
        # A pass writes the point that it starts from, so the last pass only writes.
        system, walker = inputs[0].system, state.walker
        point = system.recentre(walker.anchor.point)
        tangent = walker.anchor.tangent
        tally = walker.tally
        chord = point - state.kept
        lengths = jnp.stack([system.norm(state.kept, chord), system.norm(point, chord)])
        passed = jnp.stack([tally.folds, tally.bifurcations])
        # Searches read every row's notes but few points, so the two are stored apart.
        wide = jnp.concatenate([point, tangent])
        narrow = [lengths, passed.astype(point.dtype), note(system, inputs[1], point, tangent)]
        closed = ~tracer.is_running(walker)
        after = tracer.advance(system, walker, system.unit, control)
        turned = system.norm(point, chord - lengths[1] * tangent) > _SHARPEST * lengths[1]
        turned &= lengths[1] > _CLOSEST_IN_A_TURN
        worth_keeping = (lengths[1] >= _CLOSEST) | turned | (passed.sum() != state.kept_events)
        wanted = (after.tally.steps > tally.steps) & worth_keeping & ~closed
        keep = wanted & (state.slot < rows - 1)
        ran_out = state.ran_out | wanted & ~keep
        best = jnp.where(ran_out, jnp.maximum(state.best_left_out, narrow[2][0]), -jnp.inf)
        kept, events = select(
            keep, (point, passed.sum(dtype=jnp.int32)), (state.kept, state.kept_events)
        )
        after = after._replace(code=jnp.where(closed, walker.code, after.code))
        written = state.slot, [wide, jnp.concatenate(narrow)]
        return _Recorder(after, state.slot + keep, kept, events, closed, ran_out, best), written

    game = start.system.game
    loop = lanes.Loop(
        result=lambda _, state: (
            state.slot + 1,
            state.walker.code,
            state.ran_out,
            state.best_left_out,
        ),
        footprint=footprint(game, start.system.responses),
        can_unroll=can_unroll(game),
        start=begin,
        running=lambda state: ~(state.closed | state.ran_out & stop_when_full),
        advance=advance,
        log_length=rows,
    )
    summary, (wide, narrow) = lanes.run(loop, (start, context))
    points, tangents = jnp.split(wide, 2, axis=1)
    lengths, passed, notes = jnp.split(narrow, [2, 4], axis=1)
    return Path(points, tangents, lengths, passed, notes, *summary)
