"""Equilibria off the principal branch. Finding none more is no proof that there are none."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from quantal.compiling import compiled, optimised
from quantal.equilibrium import branch as branches
from quantal.equilibrium.branch import Branch
from quantal.equilibrium.corrector import Corrected, across, correct, upwards
from quantal.equilibrium.dynamics import as_states, growth_rate
from quantal.equilibrium.problem import Start, begin, one_per_population, standardise
from quantal.equilibrium.solution import Found, Solution, make_solution
from quantal.equilibrium.solve import principal_equilibrium
from quantal.equilibrium.system import Point, System
from quantal.equilibrium.tracer import Anchor
from quantal.games.game import Game, Profile
from quantal.status import CODES, first_that_applies

# In log-odds: clear of a bifurcation's rounding, and near enough that curves are still straight.
_NUDGE = 0.03
# Enough directions for the several curves that leave a symmetric game's bifurcation.
_NUDGES_PER_BIFURCATION = 16
# Beside a fold, Newton's method places an equilibrium only to about eight digits.
_SAME = 1e-6
# Damped steps of at most 1 in log-odds may have far to go from a random start.
_TRIES_FROM_AFAR = 200


class Equilibrium(NamedTuple):
    """It is `stable` under the logit dynamic if its `growth_rate` is negative."""

    solution: Solution
    principal: bool
    stable: bool
    growth_rate: float

    @property
    def probs(self) -> Any:
        return self.solution.probs


@compiled
def _anchor(system: System, settled: Corrected, direction: Any = 1) -> Start:
    size = system.norm(settled.point, settled.tangent)
    scale = system.gauge(settled.point, settled.tangent)[1][-1]
    determinant = direction * settled.determinant * size / scale
    tangent = direction * settled.tangent / size
    anchor = Anchor(
        settled.point,
        tangent,
        jnp.zeros_like(tangent),
        jnp.sign(determinant),
        jnp.log(abs(determinant)),
    )
    return Start(system, anchor, first_that_applies((~settled.ok, "stalled")))


def _follow(setting: tuple, settled: Corrected, direction: float) -> Branch:
    problem, system, max_lam = setting
    return branches.followed(problem, _anchor(system, settled, direction), max_lam)


@compiled
def _nudged(system: System, point: Point, tangent: Point, directions: Array) -> Corrected:
    """Points of the curves that cross here: only they meet a plane beside the tangent."""

    def nudge(direction: Point) -> Corrected:
        direction -= (across(system, point, tangent) @ direction) * tangent
        direction /= system.norm(point, direction)
        return correct(
            system,
            point + _NUDGE * direction,
            across(system, point, direction),
            tries=40,
            longest=3 * _NUDGE,
        )[0]

    return jax.vmap(nudge)(directions)


def _distinct(rows: np.ndarray, tolerance: float) -> list[int]:
    """The first of each group of rows that lie together. Rows with NaN are left out."""
    kept, left = [], np.flatnonzero(~np.isnan(rows).any(-1))
    while len(left):
        kept.append(int(left[0]))
        left = left[abs(rows[left] - rows[left[0]]).max(1) > tolerance]
    return kept


def _flat(tree: Any) -> np.ndarray:
    return np.concatenate(jax.tree.leaves(tree))


def _unstack(tree: Any, rows: Any) -> list:
    tree = jax.device_get(tree)
    return [jax.tree.map(lambda a, row=row: a[row], tree) for row in rows]


def side_branches(branch: Branch) -> list[Branch]:
    """The curves that leave `branch` at its bifurcations, each traced away from it."""
    rng, system, found = np.random.default_rng(0), branch.system, []
    setting = branch.problem, system, branch.max_lam
    for point, tangent in branch.landmark_points(1):
        directions = rng.normal(size=(_NUDGES_PER_BIFURCATION // 2, len(point))).astype(point.dtype)
        nudged = _nudged(system, point, tangent, np.vstack([directions, -directions]))
        origin = _flat(branches.probs_at(system, point))
        along = _flat(branches.probs_at(system, point + 1e-4 * tangent))

        def heading(settled: Corrected, origin: np.ndarray = origin) -> np.ndarray:
            move = _flat(branches.probs_at(system, settled.point)) - origin
            return move / (np.linalg.norm(move) + 1e-300)

        own = (along - origin) / (np.linalg.norm(along - origin) + 1e-300)
        near = [
            settled
            for settled in _unstack(nudged, np.flatnonzero(nudged.ok))
            if system.norm(point, settled.point - point) < 20 * _NUDGE
            and np.linalg.norm(heading(settled)) > 0.5
            and abs(heading(settled) @ own) < 0.99
        ]
        headings = np.reshape([heading(settled) for settled in near], (len(near), len(own)))
        found += [_follow(setting, near[row], 1.0) for row in _distinct(headings, 0.2)]
    return [branches.finished(each, branch) for each in found]


def _settle(system: System, probs: Profile, t: Array) -> Corrected:
    """Damped Newton from a guess at the probabilities, at a fixed λ."""
    # Log-probabilities are the payoffs that a logit would need to play the guess.
    guess = jnp.append(jnp.log(jnp.maximum(jnp.concatenate(probs), 1e-30)), t * system.unit)
    return correct(system, guess, upwards(guess), tries=_TRIES_FROM_AFAR)[0]


@compiled
def _settle_on_branch(
    game: Game, responses: tuple, max_lam: Any, probs: Profile
) -> tuple[tuple, Corrected]:
    problem, start, max_lam = branches.set_up(game, responses, max_lam)
    settled = _settle(start.system, probs, branches.lam_of(responses) / max_lam)
    return (problem, start.system, max_lam), settled


@compiled
def _turn_around(system: System, point: Point, tangent: Point) -> Corrected:
    return correct(system, point, across(system, point, tangent))[0]


def trace_through(game: Game, response: Any, probs: Any, max_lam: Any = None) -> Branch:
    """The whole curve through the equilibrium of `response` that lies near `probs`."""
    setting, settled = _settle_on_branch(
        *branches.branch_problem(game, response, max_lam), as_states(game, probs, "probs")
    )
    if not settled.ok:
        raise ValueError("no equilibrium was found near probs; take them from equilibria()")
    outward = _follow(setting, settled, 1.0)
    last = int(outward.count) - 1
    end = _turn_around(outward.system, outward.path.points[last], outward.path.tangents[last])
    backward = _follow(setting, end, -1.0)
    # A curve that runs down to λ = 0 is the principal branch.
    reaches_zero = (
        min(np.nanmin(each.lam) for each in (outward, backward))
        < 1e-5 * outward.max_lam / outward.system.unit
    )
    return (
        branches.trace(game, response, max_lam)
        if reaches_zero
        else branches.finished(backward, game)
    )


@optimised
def _polish(game: Game, responses: tuple, guesses: Array) -> Solution:
    original, (game, responses) = game, standardise(game, responses)
    system = begin(game, responses).system

    def polish(probs: Profile) -> Solution:
        by_odds = _settle(system, probs, jnp.ones_like(system.unit))
        guess = system.point_at(game.payoff_gaps(probs), jnp.ones_like(system.unit))
        by_payoffs = correct(system, guess, upwards(guess), tries=_TRIES_FROM_AFAR)[0]
        return jax.vmap(finish)(jax.tree.map(lambda *a: jnp.stack(a), by_payoffs, by_odds))

    def finish(settled: Corrected) -> Solution:
        code = jnp.where(settled.ok, CODES["ok"], CODES["stalled"]).astype(jnp.int32)
        found = Found(system.payoffs_at(settled.point), code, jnp.int32(0), jnp.int32(0))
        return make_solution(game, responses, found).in_game(original)

    return jax.tree.map(
        lambda a: a.reshape(2 * len(a), *a.shape[2:]), jax.vmap(polish)(game.split(guesses))
    )


def _crossings(branch: Branch, lam: float) -> list[np.ndarray]:
    """Probabilities near each point at which the curve passes this λ."""
    count = int(branch.count)
    positions = np.linspace(0, count - 1, 32 * len(branch.path.points)).astype(
        branch.path.points.dtype
    )
    taus, probs = map(np.asarray, _sample(branch.system, branch.path, positions))
    above = taus / float(branch.system.unit) * float(branch.max_lam) >= lam
    rows = np.flatnonzero(above[1:] != above[:-1])
    return [*probs[rows], *probs[rows + 1]]


@compiled
def _sample(system: System, path: Any, positions: Array) -> tuple[Array, Array]:
    points = jax.vmap(lambda position: system.recentre(path.at(position)[0]))(positions)
    return points[:, -1], jnp.concatenate(
        jax.vmap(lambda point: branches.probs_at(system, point))(points), 1
    )


def equilibria(game: Game, response: Any, starts: Any = 256, seed: int = 0) -> list[Equilibrium]:
    """Every equilibrium that a search finds, the principal one first. It may miss some.

    The search takes each crossing of the principal branch and its side branches, and runs Newton's
    method from `starts`: a number of random points, or probabilities, with a leading axis for many.
    """
    bare, responses, _ = branches.branch_problem(game, response, None)
    principal = principal_equilibrium(bare, one_per_population(game, response))
    main, lam = branches.trace(game, response), float(branches.lam_of(responses))
    guesses = [x for curve in (main, *side_branches(main)) for x in _crossings(curve, lam)]
    if isinstance(starts, int):
        rng = np.random.default_rng(seed)
        guesses += list(
            np.hstack([rng.dirichlet(np.full(n, 0.5), starts) for n in game.form.all_points])
        )
    else:
        guesses += list(np.hstack([np.atleast_2d(x) for x in as_states(game, starts, "starts")]))
    found = [principal] if principal.ok else []
    if guesses:
        # A power of two keeps the number of compilations down.
        padded = np.resize(
            np.stack(guesses), (1 << max(9, (len(guesses) - 1).bit_length()), sum(game.sizes))
        )
        polished = _polish(bare, responses, padded.astype(main.max_lam.dtype))
        probs = np.vstack([_flat(principal.play.probs), np.hstack(polished.play.probs)])
        found += _unstack(polished, [row - 1 for row in _distinct(probs, _SAME) if row])
    results = []
    for solution in found:
        rate = float(growth_rate(game, response, solution.probs))
        results.append(
            Equilibrium(
                dataclasses.replace(solution, labels=game.labels),
                solution is principal,
                rate < 0,
                rate,
            )
        )
    return results
