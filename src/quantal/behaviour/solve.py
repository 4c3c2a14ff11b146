"""`solve`: how a game is played."""

import dataclasses
from typing import Any

import jax
from jax import lax

from quantal.agents.kinds import Kinds
from quantal.agents.responses import Logit
from quantal.agents.tastes import crossed
from quantal.behaviour import prediction
from quantal.behaviour.behaviour import Behaviour, Situation
from quantal.behaviour.discontinuity import detect_missed_jump, invalidate_derivatives
from quantal.behaviour.model import Model
from quantal.compiling import freeze, optimised, thaw
from quantal.equilibrium import implicit
from quantal.equilibrium.problem import one_per_population, refuse_invalid
from quantal.equilibrium.solution import Found, Solution
from quantal.equilibrium.solve import principal_equilibrium
from quantal.games.game import Game
from quantal.games.preferences import bind_utility
from quantal.games.wrapped import felt
from quantal.parameters import cast, precision, refuse_missing, replaced


def solve(game: Game, response: Any) -> Solution:
    """The equilibrium of `game` on the principal branch.

    `response` is one response for everyone, or a tuple with one for each population. Every λ is
    scaled by t, and the curve of equilibria is followed from uniform play at t = 0 to where it
    first reaches t = 1. A behaviour such as `Subjective` or `LevelK` gives its own prediction,
    and a `Model` adds its preferences.

    The result is differentiable in every array of the game and the response, and
    `jax.jit(jax.vmap(solve))` is the fast way to solve many.
    """
    if isinstance(response, Model):
        if response.effects or response.empirical:
            raise ValueError(
                "a model with effects or empirical payoffs predicts nothing without data"
            )
        refuse_missing(response)
        one_per_population(game, Logit())
        if response.utility is not None:
            game = felt(bind_utility(response.utility, [game]), game)
        response = response.response
    is_behaviour = isinstance(response, Behaviour)
    responses = one_per_population(game, response.response if is_behaviour else response)
    refuse_invalid(responses, game)
    if is_behaviour:
        solution = _predicted(game.with_labels(None), response)
    else:
        solution = principal_equilibrium(game.with_labels(None), responses)
    return solution if game.labels is None else dataclasses.replace(solution, labels=game.labels)


@optimised
def _predicted(game: Game, behaviour: Behaviour) -> Solution:
    game.check_shapes()
    refuse_missing(behaviour)
    dtype = precision(game, behaviour)
    inputs = freeze((cast(game, dtype).tabulated(dtype), cast(behaviour, dtype)))
    found = thaw(inputs[1]).search(inputs[0])
    solution = _solution(lax.stop_gradient(inputs), found)
    play = implicit.defined_by(_play, inputs, found, solution.play, solution.ok)
    return replaced(solution, play=play).in_game(game)


def _solution(inputs: tuple[Game, Behaviour], found: Found) -> Solution:
    game, behaviour = inputs[0], thaw(inputs[1])
    at = Situation(game, found, None)
    jumps = behaviour.compute_jump_lams(at) if behaviour.locates_jumps(game) else None
    kinds = Kinds.of(prediction.nodes_by_role(behaviour, game.payoff_ranges().max(), jumps))
    log_probs = prediction.log_probs(behaviour, at, crossed(kinds, game.tastes))[0]
    return prediction.solution(behaviour, at, log_probs, log_probs)


def _play(inputs: tuple[Game, Behaviour], found: Found) -> tuple:
    misses_jump = detect_missed_jump(thaw(inputs[1]), Situation(inputs[0], found, None))
    play = _solution(inputs, found).play
    return jax.tree.map(lambda array: invalidate_derivatives(array, misses_jump), play)
