"""Predictor-corrector steps along a curve of equilibria.

One pass factors the Jacobian once. Accepting, refusing and landing are all selects, so that
lanes at different stages share the same code. The method is Allgower and Georg's (Introduction to
Numerical Continuation Methods, 1990), which Turocy (2005) applied to logit equilibria.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import optimization_barrier as once
from jaxtyping import Array, Bool, Float, Int

from quantal.arrays import select
from quantal.equilibrium.corrector import upwards
from quantal.equilibrium.system import Point, System
from quantal.status import CODES, first_that_applies

Scalar = Float[Array, ""]
Count = Int[Array, ""]
Flag = Bool[Array, ""]

RUNNING = -1
_UNDECIDED, _ACCEPTED, _REFUSED, _OVERSHOT = np.arange(4, dtype=np.int32)
_REFUSALS_BEFORE_POLISH = 3
# By then a step has shrunk far below rounding.
_MAX_REFUSALS = 60
# Beside a singular point Newton's method gains only a bit a pass.
_MAX_CORRECTIONS = 50
_LEAPS_BEFORE_BLIND = 3
# The τ from which long steps begin to miss a tight turn, about once in 10,000 games of 10×10.
_CROWDED = 16
# In log-odds below the best: such a strategy's chance is under 1e-43.
_HOPELESS = 100
# A step aims at this share of its limits. A refused one shrinks as they suggest, down to the
# second share; by the third if they do not explain it, or after so many refusals.
_SAFETY, _HARDEST_CUT, _PLAIN_CUT, _REFUSALS_BEFORE_PLAIN_CUTS = 0.8, 0.2, 0.4, 8
# Lengths, as powers of eps. Two curves cannot be told apart within about the square root of it, so
# steps stop short of that. A leap starts well outside, and its crossing ends a little farther out.
_SHORTEST_STEP, _FIRST_LEAP, _CLEAR_OF_CROSSING = 0.4, 0.22, 0.2
# Values of τ, likewise: from where rounding, amplified by τ³, can force a leap; and from where
# it is suspected once half the refusals are spent.
_LATE, _LATE_IF_STUCK = -1 / 6, -0.1
# A correction of rounding alone that is this share of its step can steer round a corner.
_SHAKY = 3e-4
# Newton's method must halve its error to go on, and converge quadratically to stop early.
_CONTRACTION, _QUADRATIC = 0.5, 0.15
# A leap counts as straight within this angle, in radians, or from this length.
_STRAIGHT, _LONG_LEAP = 0.1, 0.01
# Sizes of the blur, as powers of eps, as no one size suits every game. The last stands for none.
_BLURS = 0.57, 0.7, 0.83, 0.25, 3
# A branch without folds takes under a hundred passes, and one with bifurcations some thousands.
_BASE_PASSES, _PASSES_PER_COORDINATE = 5000, 500
# Each fold earns passes: the finest control needs about 70. Folds can multiply without end as a
# game grows, so only so many count.
_PASSES_PER_FOLD = 100
_FOLDS_THAT_EARN = 1500


class Control(NamedTuple):
    """How far one step may go, in the units of `System.norm`."""

    first_step: float = 0.7
    longest_step: float = 16.0
    growth: float = 3.0
    first_correction: Scalar | float = 0.3
    turn: Scalar | float = 0.25
    log_determinant_change: float = 0.4
    accepted_error: Scalar | float = 0.03
    boldness: float = 1.0
    """By this factor steps may be longer early on, before folds and other curves crowd in."""

    def at(self, tau: Any, folds: Any) -> Control:
        if self.boldness == 1:
            return self
        factor = jnp.where((tau < _CROWDED) & (folds == 0), self.boldness, jnp.ones_like(tau))
        return self._replace(
            first_correction=self.first_correction * factor,
            turn=self.turn * factor,
            accepted_error=self.accepted_error * factor**2,
        )


class Anchor(NamedTuple):
    """The last accepted point of the curve."""

    point: Point
    tangent: Point
    bend: Point
    orientation: Scalar
    log_determinant: Scalar


class Attempt(NamedTuple):
    """The step being tried."""

    trial: Point
    length: Scalar
    landing: Flag
    corrections: Count
    last_error: Scalar


class Tally(NamedTuple):
    refusals: Count
    """Since the last step forward."""
    crossing: Flag
    """Whether the steps are still as tiny as the last bifurcation made them."""
    late_leaps: Count
    """Leaps at a τ so large that rounding, and not a bifurcation, may have forced them."""
    folds: Count
    bifurcations: Count
    steps: Count
    passes: Count


class Walker(NamedTuple):
    anchor: Anchor
    heading: Point
    """The tangent from before the steps became tiny, and the tangents noisy."""
    attempt: Attempt
    leaping: Flag
    tally: Tally
    code: Count


class Verdict(NamedTuple):
    """What one pass found at the trial point."""

    reached: Anchor
    error: Scalar
    only_rounding: Flag
    strain: Scalar
    """The largest share of a limit that the step used."""
    outcome: Count


def as_good_as_infinite(dtype: Any) -> float:
    """The λ × payoff range at which branches end. Beyond it, rounding decides too many ties."""
    return 1e6 if dtype == np.float64 else 1e3


def uniform_play(system: System) -> Anchor:
    """The start of the principal branch, where the Jacobian is the identity."""
    direction = system.first_tangent()
    origin = jnp.zeros_like(direction)
    size = system.norm(origin, direction)
    return Anchor(origin, direction / size, origin, jnp.ones_like(size), jnp.log(size))


def set_out(anchor: Anchor, end: Scalar, code: Count, control: Control) -> Walker:
    """A walker heading for τ = `end`, unless `code` already tells of a failure."""
    attempt = _predict(anchor, jnp.full_like(end, control.first_step * control.boldness), end)
    zero, no = jnp.int32(0), jnp.array(False)
    code = jnp.where(code == CODES["ok"], jnp.int32(RUNNING), code)
    return Walker(
        anchor, anchor.tangent, attempt, no, Tally(zero, no, zero, zero, zero, zero, zero), code
    )


def is_running(walker: Walker) -> Flag:
    return walker.code == RUNNING


def advance(system: System, walker: Walker, end: Scalar, control: Control) -> Walker:
    """One pass: correct the trial, then accept it, refuse it or leave it for another pass."""
    attempt, tally = walker.attempt, walker.tally
    eps = float(jnp.finfo(end.dtype).eps)
    polishing = (tally.refusals == _REFUSALS_BEFORE_POLISH) & ~walker.leaping
    limits = control.at(walker.anchor.point[-1], tally.folds)
    verdict = _judge(system, walker, polishing, end, limits)
    accepted, refused = verdict.outcome == _ACCEPTED, verdict.outcome == _REFUSED
    settled, overshot = accepted | refused, verdict.outcome == _OVERSHOT
    anchor = select(accepted, verdict.reached, walker.anchor)
    moved = accepted & ~polishing
    refusals = jnp.where(moved, 0, tally.refusals + settled)

    room = _SAFETY / verdict.strain
    grown = jnp.minimum(room, jnp.where(tally.refusals > 0, 1.0, control.growth))
    explained = (room < _SAFETY) & (refusals < _REFUSALS_BEFORE_PLAIN_CUTS)
    shrunk = jnp.where(explained, jnp.maximum(room, _HARDEST_CUT), _PLAIN_CUT)
    length = attempt.length * jnp.where(polishing, 1, jnp.where(accepted, grown, shrunk))

    # Steps this short only happen beside a singular point. Leap it, and go straight on.
    shortest = eps**_SHORTEST_STEP
    late = anchor.point[-1] > jnp.where(
        refusals > _MAX_REFUSALS // 2, eps**_LATE_IF_STUCK, eps**_LATE
    )
    late_leaps = tally.late_leaps + (settled & walker.leaping & late)
    # In a degenerate game, a chain of ties can amplify rounding by τ³ and drown the
    # determinant. From there on, every step is a leap and is judged by its residual.
    blind = late_leaps >= _LEAPS_BEFORE_BLIND
    missed = walker.leaping & refused
    first_leap = eps**_FIRST_LEAP
    # Where curves cross at a shallow angle, rounding can steer longer steps round the corner.
    shaky = accepted & verdict.only_rounding & (verdict.error > _SHAKY * attempt.length)
    singular = length < jnp.where(shaky, first_leap / 10, shortest)
    leaping = jnp.where(settled, singular & ~walker.leaping | missed | blind, walker.leaping)
    leaping = once(leaping)
    wider = jnp.where(attempt.landing | (attempt.length > 1), first_leap, attempt.length * 3)
    length = jnp.where(walker.leaping, attempt.length, length)
    length = jnp.where(leaping, jnp.where(walker.leaping, wider, first_leap), length)
    length = jnp.where(blind & accepted, jnp.minimum(attempt.length * 10, 1), length)

    heading = jnp.where(accepted & (attempt.length >= first_leap), anchor.tangent, walker.heading)
    anchor = anchor._replace(
        tangent=jnp.where(leaping, heading, anchor.tangent), bend=jnp.where(leaping, 0, anchor.bend)
    )

    # An inexact point near a tight turn would refuse every step from it, however short.
    polish = (refusals == _REFUSALS_BEFORE_POLISH) & ~leaping
    fresh = _predict(anchor, once(jnp.minimum(length, control.longest_step)), end)
    fresh = fresh._replace(
        trial=jnp.where(polish, anchor.point, fresh.trial),
        landing=fresh.landing & ~polish,
    )
    again = Attempt(
        verdict.reached.point,
        attempt.length,
        attempt.landing | overshot,
        jnp.where(overshot, 0, attempt.corrections + 1),
        verdict.error,
    )

    landed, leapt = accepted & attempt.landing, moved & walker.leaping
    reversed_ = (anchor.tangent[-1] > 0) != (walker.anchor.tangent[-1] > 0)
    tally = Tally(
        refusals,
        leapt | tally.crossing & (attempt.length < eps**_CLEAR_OF_CROSSING),
        late_leaps,
        tally.folds + (reversed_ & ~landed),
        tally.bifurcations + (leapt & ~tally.crossing & ~blind),
        tally.steps + moved,
        tally.passes + 1,
    )
    earned = jnp.where(tally.folds <= _FOLDS_THAT_EARN, _PASSES_PER_FOLD * tally.folds, 0)
    code = first_that_applies(
        (landed, "ok"),
        (refusals > _MAX_REFUSALS, "stalled"),
        (
            tally.passes >= _BASE_PASSES + _PASSES_PER_COORDINATE * len(anchor.point) + earned,
            "too_many_steps",
        ),
        default=RUNNING,
    )
    return Walker(anchor, heading, select(settled, fresh, again), leaping, tally, code)


def _predict(anchor: Anchor, length: Scalar, end: Scalar) -> Attempt:
    """The next trial, which lands on τ = `end` if the tangent gets there within `length`.

    Before a fold the curve lies below its tangent, so no crossing of `end` is stepped over.
    """
    point, tangent, bend = anchor[:3]
    left = end - point[-1]
    landing = left <= 1.1 * length * tangent[-1]
    length = jnp.where(landing, left / tangent[-1], length)
    sag = 0.5 * length * length
    along = jnp.where(landing, length - sag * bend[-1] / tangent[-1], length)
    trial = point + once(along) * tangent + once(sag) * bend
    return Attempt(trial, length, landing, jnp.int32(0), jnp.zeros_like(length))


def _judge(
    system: System, walker: Walker, polishing: Flag, end: Scalar, control: Control
) -> Verdict:
    anchor, attempt, leaping = walker.anchor, walker.attempt, walker.leaping
    eps = float(jnp.finfo(end.dtype).eps)
    trial = system.recentre(attempt.trial)
    tau, start = trial[-1], anchor.point[-1]
    scaled, scales = system.gauge(trial, anchor.tangent)
    stretch = jnp.sqrt((scaled * scaled).sum())
    blind = walker.tally.late_leaps >= _LEAPS_BEFORE_BLIND
    newton = system.newton(
        trial, jnp.where(blind, upwards(trial), scaled * scales), once(blind * _blur(walker, eps))
    )
    # A blind tangent is noise. So far out, hopeless strategies fall with τ and the rest stay put.
    asymptote = jnp.where(abs(trial) >= jnp.minimum(tau, _HOPELESS), trial, 0)
    direction = jnp.where(blind, asymptote, newton.tangent)
    tangent_size = system.norm(trial, direction)
    tangent = direction * (1 / tangent_size)
    log_determinant = newton.log_determinant + jnp.log(tangent_size / scales[-1])
    slide = jnp.where(attempt.landing, (end - tau - newton.step[-1]) / tangent[-1], 0)
    step = newton.step + slide * tangent
    error = system.norm(trial, step)

    turn = jnp.sqrt(abs(2 - 2 / (tangent_size * stretch)))
    change = log_determinant - anchor.log_determinant
    # Far along a branch the determinant grows like a power of τ, which signals nothing.
    natural = jnp.where((change > 0) == (tau > start), len(trial) * abs(tau - start) / (1 + tau), 0)
    strain = jnp.maximum(
        turn / control.turn, abs(change) / (control.log_determinant_change + natural)
    )
    slopes = anchor.tangent[-1], tangent[-1] * stretch
    hides_folds = _may_hide_folds(*slopes, (tau + step[-1] - start) / attempt.length)
    smooth = (strain <= 1) & (newton.orientation == anchor.orientation) & ~hides_folds

    first = attempt.corrections == 0
    contracts = error <= jnp.where(
        first, control.first_correction, _CONTRACTION * attempt.last_error
    )
    reach = jnp.where(blind, _HOPELESS, jnp.where(attempt.landing, 1, attempt.length))
    patient = (error <= reach) & (attempt.corrections < _MAX_CORRECTIONS)
    exact = error <= 4 * eps**0.5
    on_curve = newton.at_noise_floor & (~attempt.landing | (abs(end - tau) <= 4 * eps * end))
    close = error <= jnp.minimum(control.accepted_error, 0.1 * attempt.length)
    # Newton's method also creeps towards the place where a curve has just folded away.
    close &= first | (error <= _QUADRATIC * attempt.last_error)
    converged = exact | on_curve | (close & ~(attempt.landing | leaping | polishing))
    # Beside a singular point the tangent is noise, so a leap widens until it comes out straight.
    straight = (
        ~converged | (turn <= _STRAIGHT) | attempt.landing | blind | (attempt.length > _LONG_LEAP)
    )
    allowed = jnp.where(leaping, straight, smooth | polishing)
    sound = (jnp.where(leaping, patient, contracts) | exact | on_curve) & allowed & (tau >= 0)
    corrected = trial + jnp.where(once(on_curve & ~exact), 0, step)
    overshot = ~attempt.landing & (corrected[-1] >= end)
    outcome = jnp.where(sound, jnp.where(overshot, _OVERSHOT, converged * _ACCEPTED), _REFUSED)

    curvature = jnp.where(polishing | leaping, 0, 1 / (stretch * attempt.length))
    bend = (tangent - anchor.tangent * (1 / stretch)) * curvature
    first_error = jnp.where(first, error, attempt.last_error)
    return Verdict(
        Anchor(corrected, tangent, bend, newton.orientation, log_determinant),
        error,
        newton.at_noise_floor,
        once(jnp.maximum(strain, jnp.sqrt(first_error / control.first_correction))),
        once(outcome),
    )


def _blur(walker: Walker, eps: float) -> Scalar:
    """Blind corrections take turns, four at a time, with and without a blur.

    Sharp ones resolve weak directions and amplify noise, which blurred ones then clean up. Each
    refusal changes which come first, or how strong the blur is.
    """
    corrections, refusals = walker.attempt.corrections, walker.tally.refusals
    sizes = eps ** np.array(_BLURS, walker.attempt.length.dtype)
    is_blurred = (corrections + 4 * refusals) & 4 > 0
    return jax.lax.select_n(jnp.where(is_blurred, (refusals >> 1) & 3, 4), *sizes)


def _may_hide_folds(before: Scalar, after: Scalar, mean: Scalar) -> Flag:
    """Whether τ's slope, taken as a parabola over the step, dips near zero between its ends."""
    bulge = 6 * mean - 3 * (before + after)
    at = jnp.clip(0.5 + 0.5 * (after - before) / bulge, 0, 1)
    lowest = (before + at * (after - before + bulge * (1 - at))) * jnp.sign(before)
    return (before * after > 0) & (lowest < 0.5 * jnp.minimum(abs(before), abs(after)))
