"""A whole curve of equilibria, with its folds and bifurcations."""

import dataclasses
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int
lazy import pandas as pd

from quantal.agents.responses import LamResponse, Logit, Response
from quantal.arrays import select
from quantal.compiling import compiled
from quantal.equilibrium import path as paths
from quantal.equilibrium.corrector import across, correct, upwards
from quantal.equilibrium.equations import respond
from quantal.equilibrium.path import Path
from quantal.equilibrium.problem import (
    Start,
    begin,
    one_per_population,
    refuse_invalid,
    standardise,
)
from quantal.equilibrium.solution import Found, Solution, make_solution
from quantal.equilibrium.solve import find
from quantal.equilibrium.system import Point, System, logit_slopes
from quantal.equilibrium.tracer import Control, as_good_as_infinite
from quantal.games.form import Form, Labels
from quantal.games.game import Game, Profile
from quantal.games.numeric import NumericPlay
from quantal.jax_internals import is_tracing
from quantal.parameters import NONNEGATIVE, POSITIVE, any_traced, checked
from quantal.quadrature import bisect
from quantal.status import CODES, Status

# Points close enough together to plot, and on the curve to about twelve digits.
CONTROL = Control(first_step=0.1, longest_step=4.0, growth=1.5, turn=0.1, accepted_error=1e-6)


class Landmark(NamedTuple):
    """A fold or a bifurcation."""

    lam: float
    probs: Any


class Branch(eqx.Module, NumericPlay):
    """A curve of equilibria, along which every λ of the response is scaled together.

    `lam` is the first population's mean λ at each point, or the scale itself for a response of
    your own. `probs` has a row for each point. Under `jit` or `vmap` the arrays have a fixed
    length, with NaN after the first `count` rows; a curve too long for them skips to its end. A
    curve that could not be followed to `max_lam` keeps its points so far, and is not `ok`.
    """

    lam: Float[Array, " points"]
    profile: Profile
    count: Int[Array, ""]
    ok: Bool[Array, ""]
    status: Status
    max_lam: Float[Array, ""]
    problem: tuple[Game, tuple[Response, ...]]
    system: System
    path: Path
    details: Any = None
    form: Form = eqx.field(static=True, default=Form((), False))
    labels: Labels | None = eqx.field(static=True, default=None)

    @property
    def probs(self) -> Any:
        return self.form.nested(self.profile)

    @property
    def limit(self) -> Any:
        """The last point. By default it stands in for the Nash equilibrium that is the limit."""
        ends = [jnp.where(self.ok, each[self.count - 1], jnp.nan) for each in self.profile]
        return self.form.nested(ends)

    def at(self, lams: Any) -> Solution:
        """The equilibria where the curve first reaches each λ, batched along a leading axis."""
        lams = jnp.atleast_1d(checked(lams, "lams", NONNEGATIVE))
        solutions = _first_crossings(self.problem, self.system, self.path, self.max_lam, lams)
        details = jax.tree.map(lambda a: jnp.broadcast_to(a, (len(lams), *a.shape)), self.details)
        return dataclasses.replace(solutions, details=details, form=self.form, labels=self.labels)

    def folds(self) -> list[Landmark]:
        """Where λ turns around, in the order passed."""
        return self._landmarks(0)

    def bifurcations(self) -> list[Landmark]:
        """Where another curve crosses this one."""
        return self._landmarks(1)

    def landmark_points(self, kind: int) -> list[tuple[Point, Point]]:
        passed = np.asarray(self.path.passed)[: int(self.count - self.path.ran_out), kind]
        return [
            _locate(self.system, self.path, np.float64(row), kind)
            for row in np.flatnonzero(np.diff(passed))
        ]

    def _landmarks(self, kind: int) -> list[Landmark]:
        return [
            Landmark(
                float(point[-1] / self.system.unit * self.max_lam),
                self.form.nested(self.system.game.to_roles(probs_at(self.system, point))),
            )
            for point, _ in self.landmark_points(kind)
        ]

    def to_frame(self) -> pd.DataFrame:
        """One row for each point: λ, the folds and bifurcations so far, and every probability."""
        count, form = int(self.count), self.form
        names = [
            ":".join(
                [*[point.player] * form.per_player, *[point.name] * bool(form.told_by), action]
            )
            for point in form.listed(self.labels)
            for action in point.actions
        ]
        passed = np.asarray(self.path.passed, int)[:count]
        head = pd.DataFrame(
            {"lam": self.lam[:count], "folds": passed[:, 0], "bifurcations": passed[:, 1]}
        )
        return pd.concat(
            [head, pd.DataFrame(np.hstack(self.profile)[:count], columns=names)],
            axis=1,
        )


def trace(game: Game, response: Any = None, max_lam: Any = None) -> Branch:
    """The principal branch from λ = 0 to `max_lam`, by default to λ × payoff range = 1e6.

    `response` gives the noise and the proportions among types; the default is plain logit.
    """
    return finished(followed(*_set_up(*branch_problem(game, response, max_lam))), game)


def branch_problem(game: Game, response: Any, max_lam: Any) -> tuple:
    responses = one_per_population(game, Logit() if response is None else response)
    responses = tuple(
        r.with_lam(1.0) if isinstance(r, LamResponse) and r.lam is None else r for r in responses
    )
    refuse_invalid(responses, game)
    limit = None if max_lam is None else checked(max_lam, "max_lam", POSITIVE)
    return game.with_labels(None), responses, limit


def finished(branch: Branch, game: Any) -> Branch:
    """With the form and labels of a game or a branch, and without padding where JAX allows."""
    details = game.details if isinstance(game, Branch) else game.details()
    branch = dataclasses.replace(branch, details=details, form=game.form, labels=game.labels)
    if any_traced(branch.count):
        return branch
    lam, profile = jax.tree.map(
        lambda a: np.asarray(a)[: int(branch.count)], (branch.lam, branch.profile)
    )
    return dataclasses.replace(branch, lam=lam, profile=profile)


def lam_of(responses: tuple[Response, ...]) -> Any:
    mean = getattr(responses[0], "mean_lam", 1.0)
    return jnp.where(mean > 0, mean, 1)


def set_up(game: Game, responses: tuple[Response, ...], max_lam: Any) -> tuple[tuple, Start, Array]:
    """The standard problem, and the start of a system whose t = 1 is `max_lam`."""
    game, responses = standardise(game, responses)
    if max_lam is None:
        steepness = (logit_slopes(game, responses) * game.payoff_ranges()).max()
        max_lam = (
            as_good_as_infinite(game.dtype)
            * lam_of(responses)
            / jnp.where(steepness > 0, steepness, 1)
        )
    max_lam = jnp.asarray(max_lam, game.dtype)
    return (game, responses), begin(game.scaled(max_lam / lam_of(responses)), responses), max_lam


@compiled
def probs_at(system: System, point: Point) -> Profile:
    return respond(system.responses, system.payoffs_at(point))


def followed(problem: tuple, start: Start, max_lam: Array) -> Branch:
    """The curve from `start`, traced again with more room if it is long and JAX allows."""
    can_retry = not is_tracing()
    branch = _follow(problem, start, max_lam, 1, can_retry)
    if can_retry and branch.path.ran_out:
        return _follow(problem, start, max_lam, paths.MORE_ROOM, False, large=True)
    return branch


@compiled
def _follow(
    problem: tuple, start: Start, max_lam: Array, room: int, stop_when_full: bool
) -> Branch:
    def play(system: System, _: None, point: Point, __: Point) -> Array:
        return jnp.concatenate(probs_at(system, point))

    system = start.system
    rows = 2 * room * paths.rows_needed(system.game.sizes)
    path = paths.record(start, CONTROL, rows, play, stop_when_full=stop_when_full)
    real = jnp.arange(rows) < path.used
    probs = system.game.split(jnp.where(real[:, None], path.notes, jnp.nan))
    lam = jnp.where(real, path.points[:, -1] / system.unit * max_lam, jnp.nan)
    ok = path.code == CODES["ok"]
    path = path._replace(notes=path.notes[:, :0])
    return Branch(
        lam,
        system.game.to_roles(probs),
        path.used,
        ok,
        Status(path.code),
        max_lam,
        problem,
        system,
        path,
    )


_set_up = compiled(set_up)


@compiled
def _locate(system: System, path: Path, row: Array, kind: int) -> tuple[Point, Point]:
    """The point and tangent, within a segment, at which λ turns or the determinant vanishes."""

    def on_curve(position: Array, offset: Any = 0.0) -> Any:
        point, chord = path.at(position)
        point = system.recentre(point + offset * chord / system.norm(point, chord))
        return correct(system, point, across(system, point, chord))[0]

    def is_past(position: Array) -> Array:
        if not kind:
            return (on_curve(position).tangent[-1] > 0) != (path.at(row)[1][-1] > 0)
        # Where an even number of eigenvalues cross together, the determinant keeps its sign.
        offsets = jnp.finfo(path.points.dtype).eps ** 0.33 * np.array([-1, 1], np.int8)
        before, after = abs(jax.vmap(on_curve, (None, 0))(position, offsets).determinant)
        return after > before

    position = bisect(is_past, row, row + (1 - 1e-12), 42)
    return on_curve(position).point, path.at(position)[1]


def crossing(system: System, path: Path, row: Array, start: Array, end: Array, tau: Array) -> Any:
    """The equilibrium at `tau`, which the curve passes between two fractions of a segment."""
    rising = path.at(row + start)[0][-1] < tau
    position = bisect(lambda x: (path.at(x)[0][-1] >= tau) == rising, row + start, row + end, 30)
    guess = path.at(position)[0].at[-1].set(tau)
    return correct(system, guess, upwards(guess))[0]


@compiled
def _first_crossings(
    problem: tuple, system: System, path: Path, max_lam: Array, lams: Array
) -> Solution:
    game, responses = problem
    cubics = path.cubics(path.points[:, -1], path.tangents[:, -1])
    top = jnp.where((cubics.peak() > 0) & (cubics.peak() < 1), cubics.peak(), 1)
    heights = jnp.where(path.has_segment, cubics.value(top), -jnp.inf)
    turning = path.has_segment & (jnp.diff(path.passed.sum(1)) > 0)

    def solve_at(lam: Array) -> Solution:
        tau, scaled = lam / max_lam * system.unit, game.scaled(lam / lam_of(responses))
        row = (heights >= tau).argmax()
        still = lax.stop_gradient(
            (system, path, row.astype(tau.dtype), jnp.zeros_like(tau), top[row], tau)
        )
        settled = crossing(*still)
        passed = path.passed[row].astype(jnp.int32)
        found = Found(system.payoffs_at(settled.point), jnp.int32(CODES["ok"]), *passed)
        # Beside a fold the cubics cannot tell which side is reached first, so trace afresh.
        doubtful = (
            ~settled.ok
            | (heights.max() < tau)
            | (turning & (abs(heights - tau) < 1e-3 * tau)).any()
        )
        found = select(doubtful, find(scaled, responses, wanted=doubtful), found)
        solution = make_solution(scaled, responses, found)
        probs, log_probs, _ = map(game.from_roles, solution.play)
        payoffs = game.to_roles(game.payoffs_at(log_probs, probs))
        return dataclasses.replace(solution, play=solution.play._replace(payoffs=payoffs))

    return jax.vmap(solve_at)(lams.astype(max_lam.dtype))
