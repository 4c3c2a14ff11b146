"""The equilibrium conditions, `u = π(Q(u))`, for the tracer and for the derivative rule alike."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from quantal import lanes
from quantal.agents.responses import Response, evaluations
from quantal.arrays import dot, identity
from quantal.equilibrium.basis import Basis, basis_at
from quantal.equilibrium.linalg import MAX_UNROLLED, MAX_UNROLLED_IN_LANES
from quantal.games.feedback import Feedback
from quantal.games.game import Game, Profile

# A Jacobian is taken in parts whose arrays have at most about this many floats.
_FLOATS_AT_ONCE = 1 << 23


class Linearised(NamedTuple):
    """The payoffs that follow from responding to some payoffs, for each unit of t."""

    gaps: list[Array]
    effects: list[tuple[Array, ...]]
    """Their Jacobian's blocks: by the unknowns, or else by what `through` leads to."""
    through: Float[Array, "seen unknowns"] | None = None
    """The Jacobian of what others see of the play, if that is far fewer numbers."""
    steepening: Array | None = None
    """By how much the derivative in t of `t × gaps` exceeds `gaps`, unless it never does."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Equations:
    game: Game
    responses: tuple[Response, ...]
    bases: list[Basis]

    @staticmethod
    def at(game: Game, responses: tuple[Response, ...], gaps: Profile) -> Equations:
        kind: type[Equations] = _FeedbackEquations if isinstance(game, Feedback) else Equations
        return kind(game, responses, list(map(basis_at, gaps, game.points, strict=True)))

    def unknowns(self, profile: Profile) -> list[Array]:
        return [basis.others(each) for basis, each in zip(self.bases, profile, strict=True)]

    def split(self, rows: Array) -> list[Array]:
        return jnp.split(rows, np.cumsum(_num_unknowns(self.game)[:-1], dtype=int))

    def expand(self, unknowns: Array) -> Profile:
        pairs = zip(self.bases, self.split(unknowns), strict=True)
        return tuple(basis.expand(each) for basis, each in pairs)

    def _gaps(self, probs: Profile) -> Profile:
        return self.game.payoff_differences(probs, [basis.less_best for basis in self.bases])

    def implied(self, payoffs: Profile) -> Profile:
        """The payoffs, less those of the basis, when everyone responds to these."""
        return self._gaps(respond(self.responses, payoffs))

    def residuals(self, unknowns: Array) -> Array:
        return unknowns - jnp.concatenate(self.unknowns(self.implied(self.expand(unknowns))))

    def linearised(self, scaled: Profile, units: Sequence[Any], t: Any) -> Linearised:
        """At the payoffs `scaled × units`.

        Responses and payoffs are differentiated apart, one population at a time, which skips
        the zeros between populations.
        """
        subtract = [lambda a, basis=basis: basis.others(basis.less_best(a)) for basis in self.bases]
        if (tables := self.game.linear_tables(subtract)) is not None:
            return self._by_rows(lax.optimization_barrier(tables), scaled, units)
        probs, changes = zip(
            *map(_linearised, self.responses, units, scaled, self.bases, strict=True), strict=True
        )

        def effects(population: int, change: Array) -> list[Array]:
            def gaps(own: Array) -> list[Array]:
                profile = (*probs[:population], own, *probs[population + 1 :])
                return self.unknowns(self._gaps(profile))

            return jax.vmap(lambda c: jax.jvp(gaps, (probs[population],), (c,))[1], 1, 1)(change)

        columns = map(effects, range(len(probs)), changes, strict=True)
        return Linearised(self.unknowns(self._gaps(probs)), list(zip(*columns, strict=True)))

    def _by_rows(self, tables: dict, scaled: Profile, units: Sequence[Any]) -> Linearised:
        """Pulling each row of a table back through the response takes no product of matrices."""
        counts = [len(v) - 1 for v in scaled]
        effects = [[np.zeros((rows, n), scaled[0].dtype) for n in counts] for rows in counts]
        gaps = {}
        for (p, q), table in tables.items():

            def play(v: Array, q: int = q) -> Array:
                return self.responses[q](v * units[q]).astype(v.dtype)

            probs, pull = lax.optimization_barrier(jax.vjp(play, scaled[q]))
            gaps[p] = dot(table, probs)
            effects[p][q] = self.bases[q].others(jax.vmap(pull, 0, 1)(table)[0]).T
        return Linearised([gaps[p] for p in range(len(counts))], list(map(tuple, effects)))

    def jacobian_factors(self, gaps: Profile) -> tuple[Array, Array | None]:
        """The Jacobian of the `residuals` is the identity less their product."""
        at = self.linearised(gaps, [1] * len(gaps), jnp.ones((), gaps[0].dtype))
        return jnp.block(list(map(list, at.effects))), at.through

    def jacobian(self, gaps: Profile) -> Array:
        effects, through = self.jacobian_factors(gaps)
        slopes = effects if through is None else dot(effects, through)
        return identity(len(slopes), slopes.dtype) - slopes


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _FeedbackEquations(Equations):
    game: Feedback

    def implied(self, payoffs: Profile) -> Profile:
        seen = self.game.sees(self.responses[0], payoffs[0])
        return (self.bases[0].less_best(self.game.gaps_at(seen, 1.0)),)

    def linearised(self, scaled: Profile, units: Sequence[Any], t: Any) -> Linearised:
        game, (basis,), (response,) = self.game, self.bases, self.responses
        (count,), size = _num_unknowns(game), footprint(game, self.responses)

        def sees(v: Array) -> Any:
            return game.sees(response, v * units[0])

        def gaps_at(seen: Any, t: Array) -> Array:
            return basis.others(basis.less_best(game.gaps_at(seen, t)))

        seen, see_change = jax.linearize(sees, *scaled)
        seen, through = lax.optimization_barrier(seen), None
        gaps, change = jax.linearize(lambda seen: gaps_at(seen, t), seen)
        flat, unflatten = ravel_pytree(seen)
        along = functools.partial(_each_direction, dtype=flat.dtype, size=size)
        if 2 * len(flat) > count:
            effects = along(lambda row: change(see_change(basis.expand(row))), count)
        else:
            pull = jax.linear_transpose(see_change, *scaled)
            through = along(lambda row: basis.others(pull(unflatten(row))[0]), len(flat)).T
            effects = along(lambda row: change(unflatten(row)), len(flat))
        if game.is_linear:
            return Linearised([gaps], [(effects,)], through)
        steepening = jax.jvp(lambda t: gaps_at(seen, t), (t,), (t,))[1]
        return Linearised([gaps], [(effects,)], through, steepening)


def _each_direction(change: Callable, count: int, dtype: Any, size: int) -> Array:
    """A column for each unit vector. All of them together make arrays of `size` floats."""
    parts = -(-size // _FLOATS_AT_ONCE)
    width = -(-count // parts)

    def columns(first: Any) -> Array:
        units = (jnp.arange(count)[:, None] == first + jnp.arange(width)[None]).astype(dtype)
        return lanes.map_lanes_last(change, width, (units,), (True,))

    if parts == 1:
        return columns(0)
    blocks = lax.map(columns, width * np.arange(parts))
    return jnp.moveaxis(blocks, 0, 1).reshape(blocks.shape[1], -1)[:, :count]


def respond(responses: Sequence[Response], payoffs: Profile) -> Profile:
    return tuple(r(u).astype(u.dtype) for r, u in zip(responses, payoffs, strict=True))


def _linearised(response: Response, unit: Any, v: Array, basis: Basis) -> tuple[Array, Array]:
    """Probabilities, and their derivative by each unknown, one to a column."""

    def change(direction: Array) -> tuple[Array, Array]:
        return jax.jvp(lambda v: response(v * unit).astype(v.dtype), (v,), (direction,))

    directions = basis.others(np.eye(len(v), dtype=v.dtype))
    return lax.optimization_barrier(jax.vmap(change, 0, (None, 1))(directions))


def _num_unknowns(game: Game) -> list[int]:
    return [sum(sizes) - len(sizes) for sizes in game.points]


def can_unroll(game: Game) -> bool:
    """For `lanes.Loop`, by the size of the system that `solve_by_population` leaves."""
    counts = _num_unknowns(game)
    left = sum(counts) + 1 - max(np.multiply(counts, game.ignores_own_play))
    return bool(MAX_UNROLLED <= left <= MAX_UNROLLED_IN_LANES)


def footprint(game: Game, responses: Sequence[Response]) -> int:
    """Roughly the most floats that one evaluation of the Jacobian holds in one array."""
    sizes = game.sizes
    nodes = max(evaluations(response, max(sizes)) for response in responses)
    return max((sum(sizes) + 1) ** 2, nodes * max(sizes) ** 2, game.cells)
