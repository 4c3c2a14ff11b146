"""The equations of a branch, in coordinates that do not depend on the payoffs' units.

A point is `(v, τ)`. For each population, `v` holds its payoffs times t times the slope of its
response, so that one unit of `v` is about one unit of log-odds. τ is t times the largest such
range of `v`. Each population's `v` is kept with its largest entry at 0, since the likely
strategies are the ones that need the precision. Steps leave that entry alone, so a
population of J strategies adds J − 1 unknowns.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from quantal.agents.responses import Response, logit_slope
from quantal.arrays import identity
from quantal.equilibrium.equations import Equations
from quantal.equilibrium.linalg import solve_by_population, solve_through
from quantal.games.game import Game, Profile
from quantal.segments import max_within, sum_within

Point = Float[Array, " coordinates"]

# Beyond this size, a coordinate is measured by its relative change.
_LINEAR_RANGE = 4.0


class Newton(NamedTuple):
    """What one factorisation says about the curve near a point."""

    step: Point
    tangent: Point
    orientation: Float[Array, ""]
    log_determinant: Float[Array, ""]
    at_noise_floor: Bool[Array, ""]


class System(NamedTuple):
    game: Game
    responses: tuple[Response, ...]
    slopes: Float[Array, " populations"]
    unit: Float[Array, ""]
    """τ at t = 1."""
    noise: Float[Array, ""]
    """The rounding error in the equations, for each unit of τ."""

    def payoffs_at(self, point: Point) -> Profile:
        """The payoffs, times t and up to a constant, to which the populations respond."""
        return tuple(
            v * (1 / slope) for v, slope in zip(self.game.split(point), self.slopes, strict=True)
        )

    def point_at(self, payoffs: Profile, t: Array) -> Point:
        scaled = [u * slope for u, slope in zip(payoffs, self.slopes, strict=True)]
        return self.recentre(jnp.concatenate([*scaled, (t * self.unit)[None]]))

    def recentre(self, point: Point) -> Point:
        pairs = zip(self.game.split(point), self.game.points, strict=True)
        parts = [v - max_within(v, sizes) for v, sizes in pairs]
        return jnp.concatenate([*parts, point[-1:]])

    def first_tangent(self) -> Point:
        """The branch's direction at uniform play, scaled to 1 in τ."""
        payoffs = self.game.first_gaps()
        return self.point_at(payoffs, jnp.ones_like(self.unit)) / self.unit

    def gauge(self, point: Point, vector: Point) -> tuple[Point, Point]:
        """`vector` scaled for measuring near `point`, and the scale of each coordinate.

        Large coordinates count by their relative change. Otherwise a fold at a large τ would
        be a hairpin, far tighter than anything else on the curve.
        """
        scales = 1 / (1 + abs(point) * (1 / _LINEAR_RANGE))
        parts = self.game.split(vector), self.game.split(scales * scales), self.game.points
        pieces = [
            part - sum_within(weights * part, sizes) / sum_within(weights, sizes)
            for part, weights, sizes in zip(*parts, strict=True)
        ]
        return scales * jnp.concatenate([*pieces, vector[-1:]]), scales

    def norm(self, point: Point, vector: Point) -> Float[Array, ""]:
        scaled, _ = self.gauge(point, vector)
        return jnp.sqrt((scaled * scaled).sum())

    def newton(self, point: Point, border: Point, blur: Array | None = None) -> Newton:
        """Linearise at a recentred `point`, with `border @ step = 0` and `border @ tangent = 1`.

        A positive `blur` is for a Jacobian that is singular to within rounding. An equation that
        holds to within rounding then counts as solved, and the Jacobian is perturbed by about
        `blur × τ`, which keeps the step out of directions that are weaker than that.
        """
        tau, vs = point[-1], self.game.split(point)
        equations = Equations.at(self.game, self.responses, vs)
        gaps, effects, through, steepening = equations.linearised(
            vs, [1 / slope for slope in self.slopes], tau / self.unit
        )
        rows, shortfalls = [], []
        by_population = gaps, equations.unknowns(vs), self.slopes / self.unit
        for p, (gap, own, rate) in enumerate(zip(*by_population, strict=True)):
            blocks, drift = [-tau * rate * effect for effect in effects[p]], rate * gap
            shortfall = tau * drift - own
            if blur is not None:
                blocks = [_blurred(block, blur * tau, (p, q)) for q, block in enumerate(blocks)]
                shortfall = jnp.where(
                    (blur > 0) & (abs(shortfall) <= tau * self.noise), 0, shortfall
                )
            # It is mostly rounding at the end, so its users must all see the same rounding.
            shortfalls.append(lax.optimization_barrier(shortfall))
            if through is None:
                itself = identity(len(own), point.dtype)
                blocks[p] = itself if self.game.ignores_own_play[p] else blocks[p] + itself
            # The equations are divided by 1 + τ, which keeps errors in the point out of the
            # tangent.
            columns = [-(drift + own) * (1 / (1 + tau)), shortfalls[-1], jnp.zeros_like(own)]
            if steepening is not None:
                columns[0] -= rate * steepening
            rows.append(jnp.concatenate([*blocks, *(c[:, None] for c in columns)], axis=1))
        parts = equations.unknowns(self.game.split(border))
        last = jnp.concatenate([*parts, border[-1:], np.array([0, 1], point.dtype)])
        solution, sign, log_determinant = (
            solve_by_population(rows, last[None], self.game.ignores_own_play)
            if through is None
            else solve_through(rows[0], through, last[None])
        )
        both = jnp.concatenate([*equations.expand(solution[:-1]), solution[-1:]])
        step, tangent = both[:, 0], both[:, 1]
        at_noise_floor = abs(jnp.concatenate(shortfalls)).max(initial=0) <= tau * self.noise
        return Newton(step, tangent, sign, log_determinant, at_noise_floor)


def _blurred(block: Array, size: Array, seed: tuple[int, ...]) -> Array:
    """`block` plus a fixed matrix of rank two that shares none of a game's structure."""
    rng = np.random.default_rng(seed)
    for _ in range(2):
        left, right = (rng.uniform(-1, 1, n).astype(block.dtype) for n in block.shape)
        block = block + (size * left)[:, None] * right[None]
    return block


def make_system(game: Game, responses: tuple[Response, ...]) -> System:
    ranges = game.payoff_ranges()
    # A floor of 1 on slope × range keeps the coordinates defined at λ = 0.
    floors = 1 / jnp.where(ranges > jnp.finfo(ranges.dtype).tiny ** 0.9, ranges, 1)
    slopes = jnp.maximum(logit_slopes(game, responses), floors)
    unit = jnp.maximum((slopes * ranges).max(), 1)
    # Differences of payoffs carry the rounding of their levels.
    levels = game.payoff_levels()
    noise = 4 * jnp.finfo(unit.dtype).eps * jnp.maximum((slopes * levels).max() / unit, 1)
    return System(game, responses, slopes, unit, noise)


def logit_slopes(game: Game, responses: Sequence[Response]) -> Float[Array, " populations"]:
    pairs = zip(responses, game.points, strict=True)
    return jnp.stack([logit_slope(response, sizes, game.dtype) for response, sizes in pairs])
