"""From a place on recorded branches to the nearest peak of the likelihood, without leaving them."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from quantal.agents.responses import log_response
from quantal.arrays import select
from quantal.equilibrium.corrector import across, correct, upwards
from quantal.equilibrium.equations import footprint
from quantal.equilibrium.path import Path
from quantal.equilibrium.system import Point, System
from quantal.estimation import optimiser
from quantal.estimation.likelihood import weighted
from quantal.estimation.optimiser import Evaluation, Region, Settings

Scalar = Float[Array, ""]
# A longer one may have crossed to another curve.
_LONGEST_CORRECTION = 0.1
# How much of a step goes into λ, against an equal share for every coordinate.
_BESIDE_A_FOLD = 0.5
# As a fraction of λ.
_STEP_IN_LAM = 0.3
# As a power of eps: near the cube root, where a central difference is most accurate.
_SPACING = 0.27


def log_probs_along(system: System, point: Point, tangent: Point) -> tuple[Array, Array]:
    def at(point: Point) -> Array:
        return jnp.concatenate(
            list(map(log_response, system.responses, system.payoffs_at(point), strict=True))
        )

    return jax.jvp(at, (point,), (tangent,))


def loglik_along(system: System, counts: Array, point: Point, tangent: Point) -> Float[Array, " 2"]:
    """The log-likelihood and its slope along the tangent."""
    return jnp.stack(
        [weighted(counts, each).sum() for each in log_probs_along(system, point, tangent)]
    )


class Foothold(NamedTuple):
    point: Point
    tangent: Point
    sign: Scalar
    """Of the determinant, or 0 on a branch with bifurcations, where it may change."""


class _Climber(NamedTuple):
    """Every game's foothold, for a coordinate s along the pooled curve."""

    footholds: list[Foothold]
    t: Scalar
    t_slope: Scalar


def climb(
    systems: Sequence[System],
    scans: Sequence[Path],
    counts: Sequence[Array],
    starts: list[Array],
    t: Scalar,
    exists: Array,
    lone: Array,
    settings: Settings,
) -> tuple[optimiser.Ascent, list[Array]]:
    """The peak, and the folds and bifurcations that each game has passed there.

    Pooled games climb in λ. But a lone game, or one beside a fold, leads: the climb goes along its
    arc, which a fold cannot upset, and the others follow its λ.
    """

    def place(system: System, scan: Path, position: Array) -> tuple:
        point, chord = scan.at(position)
        point = system.recentre(point)
        length = system.norm(point, chord)
        rise = abs(system.gauge(point, chord)[0][-1]) / length * len(point) ** 0.5
        return point, chord / length, length, jnp.nan_to_num(rise, nan=jnp.inf)

    points, tangents, lengths, rises = zip(
        *map(jax.vmap(place), systems, scans, starts, strict=True), strict=True
    )
    flattest = jnp.concatenate(rises).argmin()
    alone = len(rises) == 1 and len(rises[0]) == 1
    led = lone | (jnp.concatenate(rises).min() < _BESIDE_A_FOLD)
    firsts = np.cumsum([0, *map(len, rises)])
    leads = [led & (jnp.arange(*ends) == flattest) for ends in itertools.pairwise(firsts)]
    t = jnp.where(led, _of_leader(leads, systems, points), t)
    pace = jnp.where(led, _of_leader(leads, systems, tangents), t)

    def set_out(system: System, scan: Path, point: Point, tangent: Point, leads: Array) -> tuple:
        sign = (scan.passed[scan.used - 1, 1] == 0).astype(t.dtype)
        along_arc = Foothold(point, tangent, sign), across(system, point, tangent)
        if alone:
            return along_arc
        rising = upwards(point) * system.unit
        in_lam = Foothold(point.at[-1].set(t * system.unit), rising * pace, sign)
        return select(leads, along_arc, (in_lam, upwards(point) / system.unit))

    by_stack = map(jax.vmap(set_out), systems, scans, points, tangents, leads, strict=True)
    footholds, normals = map(list, zip(*by_stack, strict=True))
    length = jnp.where(led, jnp.concatenate(lengths)[flattest], _STEP_IN_LAM)
    reach = jnp.maximum(1.5 * length, jnp.where(lone, 1e-3, 1))
    lower = jnp.where(led, -reach, -1 + 1e-9)
    upper = jnp.where(led, reach, jnp.minimum(1 / t - 1, 30))
    spacing = jnp.finfo(t.dtype).eps ** _SPACING * jnp.clip(length, 1e-2, 1)
    zero = jnp.zeros(1, t.dtype)
    start = Evaluation(zero, zero[0], zero, zero[None], _Climber(footholds, t, pace))
    size = max(footprint(jax.tree.map(lambda a: a[0], s.game), s.responses) for s in systems)
    ascent = optimiser.maximise(
        functools.partial(_evaluate, alone=alone),
        (systems, counts, normals, leads, spacing, exists),
        start,
        Region(lower[None], upper[None], jnp.ones((1, 1), t.dtype), jnp.maximum(length / 2, 1e-3)),
        settings,
        footprint=size * int(firsts[-1]),
    )

    def passed(scan: Path, position: Array, foothold: Foothold, leads: Array) -> Array:
        folds, bifurcations = scan.passed[position.astype(jnp.int32)]
        turned = leads & ((foothold.tangent[-1] < 0) != (folds % 2 == 1))
        return jnp.stack([folds + turned, bifurcations])

    # The end of a leader's reach is no maximum.
    gain = jnp.where(led & (abs(ascent.best.theta[0]) >= reach), jnp.inf, ascent.gain)
    reached = ascent.best.extras.footholds
    return ascent._replace(gain=gain), list(
        map(jax.vmap(passed), scans, starts, reached, leads, strict=True)
    )


def _of_leader(leads: list[Array], systems: Sequence[System], vectors: Sequence[Array]) -> Array:
    """The last coordinate of the leading game's vectors, in units of t."""

    def of_game(leads: Array, system: System, vectors: Array) -> Array:
        return jnp.where(leads, vectors[..., -1] / system.unit, 0)

    by_stack = map(jax.vmap(of_game), leads, systems, vectors, strict=True)
    return jnp.concatenate(list(by_stack)).sum(0)


def _evaluate(inputs: tuple, theta: Array, best: Evaluation, alone: bool) -> Evaluation:
    """The slope is exact. Its central difference gives the curvature to about eight digits."""
    systems, counts, normals, leads, spacing, exists = inputs
    lasts, led = best.extras.footholds, jnp.concatenate(leads).any()
    # Beside a fold a game moves fast with λ, and both neighbours must stay on this side of it.
    speeds = [jax.vmap(System.norm)(s, *last[:2]) for s, last in zip(systems, lasts, strict=True)]
    spacing *= jnp.minimum(1, (30 / jnp.concatenate(speeds).max()) ** 2)
    moves = theta[0] - best.theta[0] + spacing * np.array([0, -1, 1], theta.dtype)
    guesses = [f.point[:, None] + moves[None, :, None] * f.tangent[:, None] for f in lasts]

    def settle(system: System, counts: Array, normal: Array, guesses: Array) -> tuple:
        def from_guess(guess: Point) -> Any:
            return correct(system, guess, normal, wanted=exists, note=loglik_along, context=counts)

        return jax.vmap(from_guess)(guesses)

    def settle_all(guesses: list[Array]) -> list:
        return list(map(jax.vmap(settle), systems, counts, normals, guesses, strict=True))

    def follow(carry: tuple) -> tuple:
        passes, guesses, _ = carry
        settled = settle_all(guesses)
        t = _of_leader(leads, systems, [found.point for found, _ in settled])
        moved = [
            found.point.at[..., -1].set(t[None] * system.unit[:, None])
            for system, (found, _) in zip(systems, settled, strict=True)
        ]
        return passes + 1, moved, settled

    if alone:
        settled = settle_all(guesses)
    else:
        # The leader's λ is only known once it has settled, so the others then settle again.
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(settle_all, guesses))
        settled = lax.while_loop(lambda c: c[0] < 1 + led, follow, (0, guesses, blank))[2]
    t_slopes = _of_leader(leads, systems, [found.tangent for found, _ in settled])
    t_slopes = jnp.where(led, t_slopes, best.extras.t_slope)

    def judge(
        system: System, settled: tuple, guesses: Array, last: Foothold, leads: Array
    ) -> tuple:
        found, notes = settled
        paces = jnp.where(leads, 1, t_slopes)
        point, sign = found.point[0], jnp.sign(found.determinant[0])
        # Across a narrow gap lies another curve, on which the determinant has the other sign.
        near = system.norm(point, point - guesses[0]) <= _LONGEST_CORRECTION
        stayed = (sign * last.sign >= 0) & near | (best.value == -jnp.inf)
        foothold = Foothold(point, found.tangent[0] * paces[0], sign * abs(last.sign))
        return foothold, notes[:, 0], notes[:, 1] * paces, found.ok.all() & stayed

    footholds, *by_stack = zip(
        *map(jax.vmap(judge), systems, settled, guesses, lasts, leads, strict=True), strict=True
    )
    values, slopes, fine = map(jnp.concatenate, by_stack)
    value, slopes = values[:, 0].sum(), slopes.sum(0)
    climber = _Climber(list(footholds), footholds[0].point[0, -1] / systems[0].unit[0], t_slopes[0])
    curvature, between = (slopes[2] - slopes[1]) / (2 * spacing), slopes[1:].mean()
    # Right on a bifurcation, the two neighbours know the slope better than the point itself.
    slope = jnp.where(
        abs(slopes[0] - between) > 1e-3 * spacing * abs(curvature), between, slopes[0]
    )
    return Evaluation(
        theta, jnp.where(fine.all(), value, -jnp.inf), slope[None], curvature[None, None], climber
    )
