"""An equilibrium as users see it, and as a differentiable function of the game and responses."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from quantal import lanes, text
from quantal.agents.responses import Response, log_response
from quantal.arrays import dot, identity
from quantal.equilibrium import implicit
from quantal.equilibrium.equations import Equations, footprint, respond
from quantal.equilibrium.linalg import MAX_UNROLLED, solve_by_population, solve_with_determinant
from quantal.games.form import Form, Labels
from quantal.games.game import Game, Profile
from quantal.games.numeric import Actions, NumericPlay, quartiles
from quantal.parameters import any_traced, replaced
from quantal.status import CODES, Status

_COLUMNS = "probability", "payoff"
_MOST_NUMERIC_ROWS = 25


class Play(NamedTuple):
    probs: Any
    log_probs: Any
    payoffs: Any


class Solution(eqx.Module, text.Printable, NumericPlay):
    """An equilibrium.

    `probs`, `log_probs` and `payoffs` have one entry per strategy, in a tuple with one array per
    player if the players have roles. In a tree each player has a tuple with an array for each
    information set, and with signals a row for each. They are NaN unless `ok`, and `status` then
    says why. `residual` is `max|x − Q(λπ(x))|`. `folds` and `bifurcations` count those passed.
    """

    play: Play
    """As profiles, so that a program's results do not grow with the decision points."""
    ok: Bool[Array, ""]
    status: Status
    residual: Float[Array, ""]
    folds: Int[Array, ""]
    bifurcations: Int[Array, ""]
    details: Any = None
    form: Form | None = eqx.field(static=True, default=None)
    labels: Labels | None = eqx.field(static=True, default=None)

    __getattribute__ = Game.__getattribute__

    SHOWN: ClassVar = (*Play._fields, "ok", "status", "residual", "folds", "bifurcations")

    @staticmethod
    def of(play: Sequence, code: Array, residual: Array, passed: Sequence[Array]) -> Solution:
        return Solution(
            Play(*play), code == CODES["ok"], Status(code), residual, passed[0], passed[1]
        )

    def with_play(self, fn: Callable) -> Solution:
        return replaced(self, play=Play(*map(fn, self.play)))

    def in_game(self, game: Game) -> Solution:
        """Ready for users, once it has the labels."""
        return replaced(self, form=game.form, details=game.details())

    def _nested(self, name: str, illegal: float) -> Any:
        flat = getattr(self.play, name)
        if self.form is None:
            return flat
        if not self.form.told_by or any_traced(flat):
            return self.form.nested(flat, illegal)
        # Users index these in loops over thousands of information sets.
        if (key := f"_{name}") not in vars(self):
            vars(self)[key] = self.form.nested(flat, illegal)
        return vars(self)[key]

    probs = property(lambda self: self._nested("probs", 0.0))
    log_probs = property(lambda self: self._nested("log_probs", -np.inf))
    payoffs = property(lambda self: self._nested("payoffs", np.nan))

    def _paths(self) -> Any:
        if not hasattr(self.details, "beliefs"):
            raise AttributeError("only a tree's solution, from solve, has beliefs and outcomes")
        return self.details

    @property
    def beliefs(self) -> tuple:
        """In a tree, the chance of each node of each information set, given that set."""
        return self._paths().beliefs(self.play.log_probs)

    @property
    def outcomes(self) -> Float[Array, " leaves"]:
        """In a tree, the chance of each leaf."""
        return self._paths().outcomes(self.play.log_probs)

    def rows(self) -> list[tuple]:
        """Player, point if a player has several, strategy, probability and payoff."""
        assert self.form is not None
        probs, _, payoffs = jax.tree.map(np.asarray, self.play)
        return [
            (point.player, *[point.name] * bool(self.form.told_by), *entry)
            for point in self.form.listed(self.labels)
            for entry in zip(
                point.actions,
                probs[point.role][point.span].tolist(),
                payoffs[point.role][point.span].tolist(),
                strict=True,
            )
        ]

    def _table(self) -> str:
        assert self.form is not None
        rows, told_by = self.rows(), self.form.told_by
        whole = text.table(("player", *filter(None, [told_by]), "strategy", *_COLUMNS), rows)
        if not isinstance(self.details, Actions):
            return whole
        probs, actions = np.atleast_2d(self.probs), np.asarray(self.actions)
        summary = text.table(
            (*filter(None, [told_by]), "mean action", "lower quartile", "median", "upper quartile"),
            [
                (*[point.name] * bool(told_by), mean, *own)
                for point, mean, own in zip(
                    self.form.listed(self.labels),
                    probs @ actions,
                    quartiles(probs, actions),
                    strict=True,
                )
            ],
        )
        return summary if len(rows) > _MOST_NUMERIC_ROWS else f"{whole}\n\n{summary}"

    def __str__(self) -> str:
        if any_traced(self) or np.ndim(self.ok):
            return repr(self)
        if not self.ok:
            return str(self.status)
        folds = text.counted(int(self.folds), "fold")
        passed = f"{folds} and {text.counted(int(self.bifurcations), 'bifurcation')} passed"
        return f"{self._table()}\n\nresidual {text.number(self.residual, 2)}; {passed}"


class Found(NamedTuple):
    """Where a search for an equilibrium ended."""

    gaps: Profile
    """The payoffs that the populations respond to, less the largest."""
    code: Int[Array, ""]
    folds: Int[Array, ""]
    bifurcations: Int[Array, ""]


def play_at(game: Game, responses: tuple[Response, ...], gaps: Profile) -> Play:
    probs = respond(responses, gaps)
    pairs = zip(responses, gaps, strict=True)
    log_probs = tuple(log_response(response, u).astype(u.dtype) for response, u in pairs)
    return Play(probs, log_probs, game.payoffs_at(log_probs, probs))


def moving_gaps(game: Game, responses: tuple[Response, ...], gaps: Profile) -> Profile:
    """An equilibrium's `gaps`, differentiable in the game and the responses."""
    return implicit.defined_by(_root, (game, responses), gaps, gaps, None)


def _root(inputs: tuple[Game, tuple[Response, ...]], gaps: Profile) -> Profile:
    (game, responses), equations = inputs, Equations.at(*inputs, gaps)
    unknowns = jnp.concatenate(equations.unknowns(gaps))
    if unknowns.size == 0:
        return gaps
    inverse = lanes.blockwise(
        _inverse_jacobian, equations, gaps, footprint=footprint(game, responses)
    )
    return equations.expand(implicit.root(equations.residuals, unknowns, inverse))


def _inverse_jacobian(equations: Equations, gaps: Profile) -> Any:
    game, (effects, through) = equations.game, equations.jacobian_factors(gaps)
    itself = identity(effects.shape[1], effects.dtype)
    if through is not None:
        # Woodbury's identity.
        augmented = jnp.concatenate([itself - dot(through, effects), through], axis=1)
        return effects, solve_with_determinant(augmented)[0]
    augmented = jnp.concatenate([itself - effects, itself], axis=1)
    # Eliminating the largest player first costs some conditioning, and saves most of the work.
    if len(effects) <= MAX_UNROLLED or sum(size > 1 for size in game.sizes) == 1:
        return solve_with_determinant(augmented)[0]
    return solve_by_population(equations.split(augmented), augmented[:0], game.ignores_own_play)[0]


def _play(inputs: tuple[Game, tuple[Response, ...]], gaps: Profile) -> Play:
    return play_at(*inputs, _root(inputs, gaps))


def residual_at(game: Game, responses: tuple[Response, ...], gaps: Profile) -> Array:
    again = respond(responses, Equations.at(game, responses, gaps).implied(gaps))
    return abs(jnp.concatenate(again) - jnp.concatenate(respond(responses, gaps))).max()


def _evaluate(
    game: Game, responses: tuple[Response, ...], found: Found
) -> tuple[Play, Array, Array]:
    """The play, its residual and the final status."""
    play = play_at(game, responses, found.gaps)
    residual = residual_at(game, responses, found.gaps)
    code = jnp.where(
        (found.code == CODES["ok"]) & jnp.isnan(residual), CODES["stalled"], found.code
    )
    play, residual = jax.tree.map(
        lambda a: jnp.where(code == CODES["ok"], a, jnp.nan), (play, residual)
    )
    return play, residual, code


def make_solution(game: Game, responses: tuple[Response, ...], found: Found) -> Solution:
    """The solution at a point that a search found, with implicit derivatives."""
    play, residual, code = lanes.blockwise(
        _evaluate, game, responses, found, footprint=footprint(game, responses)
    )
    ok = code == CODES["ok"]
    play = implicit.defined_by(_play, (game, responses), found.gaps, play, ok)
    return Solution.of(play, code, residual, found[2:]).with_play(game.to_roles)
