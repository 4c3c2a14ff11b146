"""The best single λ: scan each game's whole branch for peaks, then climb the best few."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from quantal import lanes
from quantal.arrays import fetched, select
from quantal.behaviour.model import Model, behaviour_of
from quantal.compiling import compiled, is_large, thaw
from quantal.data.sample import Stack, by_slot
from quantal.equilibrium import path as paths
from quantal.equilibrium.path import Path
from quantal.equilibrium.problem import begin, standardise
from quantal.equilibrium.solution import Found, Solution
from quantal.equilibrium.system import System
from quantal.equilibrium.tracer import Control, as_good_as_infinite
from quantal.estimation import likelihood, optimiser
from quantal.estimation.branch_climb import Foothold, Scalar, climb, log_probs_along, loglik_along
from quantal.estimation.optimiser import Settings
from quantal.estimation.peaks import own_peaks, pooled_peaks
from quantal.estimation.problem import Problem
from quantal.jax_internals import is_tracing
from quantal.parameters import replaced
from quantal.status import CODES, first_that_applies

# Points must be close enough together, and to the curve, for cubics to show every peak.
_CONTROL = Control(first_step=0.35, longest_step=8.0, growth=2.0, accepted_error=2e-3)
# Powers of eps. Relative to the log-likelihood: a variation that is flat; a lead that an unfinished
# climb needs; and one that an unrecorded point needs, whose place on the curve is inexact.
_FLAT, _CLEAR_LEAD, _ROUGH_LEAD = 0.75, 0.5, 0.25
# A cubic may overshoot by this share, so a peak that gave no foothold must lead by more.
_OVERSHOOT = 1e-3


class Estimate(NamedTuple):
    lam: Scalar
    """Finite even where the status says that the estimate is not."""
    loglik: Scalar
    slope: Scalar
    curvature: Scalar
    log_prob_slopes: Float[Array, " slots"]
    found: list[Found]
    steps: Int[Array, ""]
    code: Int[Array, ""]


def _largest_lam(ranges: Float[Array, " games"]) -> Scalar:
    """Where λ counts as infinite: λ × payoff range is 1e6, or more if some games are flatter."""
    ranges = jnp.where(ranges > 0, ranges, jnp.where(ranges.max() > 0, ranges.max(), 1))
    reach = as_good_as_infinite(ranges.dtype)
    return jnp.clip(reach**0.5 / ranges.min(), reach / ranges.max(), reach**1.5 / ranges.max())


class Scans(NamedTuple):
    """Each stack's recorded branches, whose notes are the log-likelihood and its slope."""

    systems: Sequence[System]
    paths: Sequence[Path]
    largest: Scalar
    """The λ at which they end."""


def _at(model: Model, lam: Scalar) -> Model:
    return replaced(model, response=replaced(model.response, lam=lam))


def _standard(problem: Problem) -> tuple[list[tuple], list[Array], Scalar]:
    """Each stack's games with their responses at the largest λ to try, the counts, and that λ."""
    largest, sample = _largest_lam(problem.ranges), problem.sample
    behaviour = behaviour_of(thaw(_at(problem.coordinates.model, largest)))

    def of_game(stack: Stack) -> tuple:
        game = likelihood.valued(None, stack)[0]
        return standardise(game, behaviour.responses(game))

    games = list(map(jax.vmap(of_game), sample.stacks))
    return games, sample.by_stack(sample.counts.totals), largest


def _record(games: list[tuple], counts: list[Array], largest: Scalar, room: int) -> Scans:
    def of_game(standard: tuple, counts: Array) -> tuple[System, Path]:
        start, rows = begin(*standard), room * paths.rows_needed(standard[0].sizes)
        return start.system, paths.record(start, _CONTROL, rows, loglik_along, counts)

    systems, recorded = zip(*map(lanes.each(of_game), games, counts, strict=True), strict=True)
    return Scans(systems, recorded, largest)


@compiled
def _scan(problem: Problem, room: int) -> tuple[Scans, Scalar]:
    scans = _record(*_standard(problem), room)
    return scans, best_left_out(scans.paths)


def scan(problem: Problem, room: int = 1) -> tuple[Scans, Scalar]:
    """The recorded branches, and the `best_left_out`. `room` multiplies the usual rows."""
    return _scan(problem, room, large=room > 1 or _takes_long(problem))


def _takes_long(problem: Problem) -> bool:
    stacks = problem.sample.stacks
    return is_large(stacks) or max(stack.shape[1] for stack in stacks) > paths.LARGE_GAME


def _with_solutions(problem: Problem, best: Estimate) -> tuple[Estimate, Solution]:
    model = _at(problem.coordinates.model, best.lam)
    log_probs = likelihood.predict(model, problem.sample, best.found).log_probs
    return best, likelihood.solutions(model, problem.sample, best.found, log_probs)


@compiled
def _search_scans(problem: Problem, scans: Scans) -> tuple[Estimate, Solution]:
    counts = problem.sample.by_stack(problem.sample.counts.totals)
    return _with_solutions(problem, best_on(scans, counts, problem.settings))


def search(problem: Problem) -> tuple[Estimate, Solution]:
    if not is_tracing():
        # As a program of its own, the scan also serves profiles and bootstraps.
        for room in (1, paths.MORE_ROOM):
            large = room > 1 or _takes_long(problem)
            best, solutions = fetched(_search_scans(problem, scan(problem, room)[0], large=large))
            if best.code != CODES["too_many_steps"]:
                break
        return best, solutions

    def both(games: list[tuple], counts: list[Array], largest: Scalar) -> Estimate:
        return best_on(_record(games, counts, largest, 1), counts, problem.settings)

    # A batch of fits goes a block at a time, since each holds its whole branches.
    shapes = [
        (*stack.shape, paths.rows_needed(stack.game.sizes)) for stack in problem.sample.stacks
    ]
    size = sum(games * rows * (2 * strategies + 8) for games, strategies, rows in shapes)
    best = lanes.blockwise(both, *_standard(problem), footprint=size, lanes_last=False)
    return _with_solutions(problem, best)


def rescored(scans: Scans, counts: Sequence[Array]) -> Scans:
    """The same branches, with the likelihood of other counts as far as they were recorded."""

    def of_game(system: System, scan: Path, counts: Array) -> Path:
        notes = jax.vmap(loglik_along, (None, None, 0, 0))(
            system, counts, scan.points, scan.tangents
        )
        return scan._replace(notes=notes, best_left_out=jnp.full_like(notes[0, 0], -jnp.inf))

    again = map(jax.vmap(of_game), scans.systems, scans.paths, counts, strict=True)
    return scans._replace(paths=list(again))


def best_on(scanned: Scans, counts: Sequence[Array], settings: Settings) -> Estimate:
    systems, scans, largest = scanned
    alone = len(counts) == 1 and len(counts[0]) == 1
    played = [each.sum(1) > 0 for each in counts]
    lone = jnp.array(True) if alone else jnp.concatenate(played).sum() == 1
    if alone:
        positions, heights = own_peaks(jax.tree.map(lambda a: a[0], scans[0]))
        starts = [positions[:, None]]
        level = jnp.zeros_like(positions)
    else:
        starts, level, heights = pooled_peaks(systems, scans, played)

    def from_start(starts: list[Array], level: Array, exists: Array) -> tuple:
        return climb(systems, scans, counts, starts, level, exists, lone, settings)

    peaks = jax.vmap(from_start)(starts, level, heights > -jnp.inf)
    unclimbed = jnp.where(peaks[0].best.value > -jnp.inf, -jnp.inf, heights).max()
    chosen = jnp.where(peaks[0].best.extras.t > 0, peaks[0].best.value, -jnp.inf).argmax()
    ascent, passed = jax.tree.map(lambda a: a[chosen], peaks)
    return _decide(largest, systems, scans, ascent, passed, unclimbed, lone)


def best_left_out(scans: Sequence[Path]) -> Scalar:
    """At least the log-likelihood wherever a branch was traced but had no room to be recorded."""

    def best(scan: Path) -> Array:
        return jnp.where(jnp.arange(len(scan.notes)) < scan.used, scan.notes[:, 0], -jnp.inf).max()

    left_out = jnp.concatenate([scan.best_left_out for scan in scans])
    own = jnp.maximum(jnp.concatenate(list(map(jax.vmap(best), scans))), left_out)
    return own.sum() + (left_out - own).max()


def _decide(
    largest: Scalar,
    systems: Sequence[System],
    scans: Sequence[Path],
    ascent: optimiser.Ascent,
    passed: list[Array],
    unclimbed: Scalar,
    lone: Array,
) -> Estimate:
    """Choose among the peak, λ = 0 and λ = ∞. `unclimbed` is the best that gave no foothold."""

    def ends(scan: Path) -> tuple[Array, Array]:
        seen = jnp.where(
            jnp.arange(len(scan.notes)) < scan.used, scan.notes[:, 0], scan.notes[0, 0]
        )
        # Rounding can stop a degenerate game's branch, but only where λ is as good as infinite.
        far = scan.points[scan.used - 1, -1] > jnp.finfo(seen.dtype).eps ** -0.25
        endless = scan.ran_out & (scan.code == CODES["too_many_steps"])
        # Beside a bifurcation a point is only good to eight digits, which would hide flatness.
        crossed = jnp.diff(scan.passed[:, 1]) > 0
        noisy = jnp.pad(crossed, (1, 0)) | jnp.pad(crossed, (0, 1))
        variation = jnp.where(noisy, 0, abs(seen - seen[0])).max()
        summary = jnp.stack([seen[0], seen[scan.used - 1], variation])
        return summary, jnp.where(far & ~endless, CODES["ok"], scan.code)

    summaries, codes = map(jnp.concatenate, zip(*map(jax.vmap(ends), scans), strict=True))
    at_zero, at_infinity, variation = summaries.sum(0)
    # A branch with too many folds to follow counts as far as it goes, but has no limit.
    cut_short = (codes == CODES["too_many_steps"]).any()
    codes = jnp.where(codes == CODES["too_many_steps"], CODES["ok"], codes)
    peak, eps = ascent.best, jnp.finfo(at_zero.dtype).eps
    noise = 64 * eps * abs(jnp.maximum(at_zero, at_infinity))
    is_peak = (
        peak.extras.t * jnp.concatenate([each.unit for each in systems]).max() > eps**_FLAT
    ) & (peak.extras.t < 1)
    is_peak &= jnp.where(
        optimiser.converged(ascent),
        (peak.value >= at_zero - noise) & (peak.value > at_infinity + noise),
        peak.value > jnp.maximum(at_zero, at_infinity) + eps**_CLEAR_LEAD * abs(at_zero),
    )
    flat = variation <= eps**_FLAT * abs(at_zero)
    is_peak &= ~flat
    is_infinite = (
        ~is_peak & ~flat & (at_infinity > at_zero + eps**optimiser.RESOLUTION * abs(at_zero))
    )

    def locate(system: System, scan: Path, foothold: Foothold, passed: Array) -> tuple:
        point, tangent, _ = foothold
        last = scan.used - 1
        first = system.recentre(scan.tangents[0])
        at_start = 0 * first, first * (system.unit / first[-1])
        slopes = log_probs_along(system, *select(is_peak, (point, tangent), at_start))[1]
        point = jnp.where(is_peak, point, jnp.where(is_infinite, scan.points[last], first))
        passed = jnp.where(is_peak, passed, is_infinite * scan.passed[last]).astype(jnp.int32)
        gaps = system.payoffs_at(point * (system.unit / point[-1]))
        return Found(gaps, jnp.int32(CODES["ok"]), passed[0], passed[1]), slopes

    found, slopes = zip(
        *map(jax.vmap(locate), systems, scans, peak.extras.footholds, passed, strict=True),
        strict=True,
    )
    loglik = jnp.where(is_peak, peak.value, jnp.where(is_infinite, at_infinity, at_zero))
    code = first_that_applies(
        (codes.max() != CODES["ok"], jnp.where(codes == CODES["ok"], len(CODES), codes).min()),
        (cut_short & is_infinite, "too_many_steps"),
        (best_left_out(scans) > loglik + eps**_ROUGH_LEAD * abs(at_zero), "too_many_steps"),
        (flat, "unidentified"),
        (unclimbed > loglik + _OVERSHOOT * abs(at_zero), "not_converged"),
        (is_infinite, "infinite"),
        (~is_peak, "at_zero"),
        (~optimiser.converged(ascent) & ascent.stuck & ~lone, "at_jump"),
        (~optimiser.converged(ascent), "not_converged"),
        (jnp.concatenate([each.folds for each in found]).max() > 0, "past_fold"),
    )
    pace = jnp.where(is_peak, 1 / peak.extras.t_slope, ~is_infinite) / largest
    return Estimate(
        largest * jnp.where(is_peak, peak.extras.t, is_infinite),
        loglik,
        jnp.where(is_peak, peak.gradient[0] * pace, 0),
        jnp.where(is_peak, peak.hessian[0, 0] * pace**2, 0),
        by_slot(slopes) * pace,
        list(found),
        ascent.steps,
        code,
    )
