"""The equilibrium where the principal branch first reaches the given λ."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from quantal import lanes
from quantal.agents.responses import Response
from quantal.compiling import optimised
from quantal.equilibrium import tracer
from quantal.equilibrium.equations import Equations, can_unroll, footprint
from quantal.equilibrium.problem import begin, standardise
from quantal.equilibrium.solution import Found, Solution, make_solution
from quantal.equilibrium.system import System
from quantal.games.game import Game
from quantal.segments import max_within
from quantal.status import CODES

_CONTROL = tracer.Control(boldness=1.85)


@optimised
def principal_equilibrium(game: Game, responses: tuple[Response, ...]) -> Solution:
    standard = standardise(game, responses)
    return make_solution(*standard, find(*standard)).in_game(game)


def find(game: Game, responses: tuple[Response, ...], wanted: Any = True) -> Found:
    """Trace a standardised problem to t = 1. A lane that is not `wanted` fails at once."""
    start = begin(game, responses)
    start = start._replace(code=jnp.where(wanted, start.code, CODES["stalled"]))
    if game.rounds_to_settle is not None:
        return _settled(game, responses, start.code)
    loop = lanes.Loop(
        start=lambda at: tracer.set_out(at.anchor, at.system.unit, at.code, _CONTROL),
        running=tracer.is_running,
        advance=lambda at, walker: tracer.advance(at.system, walker, at.system.unit, _CONTROL),
        result=lambda at, walker: found_by(at.system, walker),
        can_unroll=can_unroll(game),
        footprint=footprint(game, responses),
    )
    return lanes.run(loop, start)


def _settled(game: Game, responses: tuple[Response, ...], code: Array) -> Found:
    """Where no play feeds back, the branch has one point at each λ, and repetition finds it."""
    rounds, no = game.rounds_to_settle or 0, jnp.int32(0)

    def respond_again(inputs: tuple, state: tuple) -> tuple:
        (game, responses), gaps = inputs, state[0]
        pairs = zip(Equations.at(game, responses, gaps).implied(gaps), game.points, strict=True)
        return tuple(u - max_within(u, sizes) for u, sizes in pairs), state[1] + 1

    loop = lanes.Loop(
        start=lambda inputs: (tuple(map(jnp.zeros_like, inputs[0].uniform_play())), jnp.int32(0)),
        running=lambda state: state[1] < rounds,
        advance=respond_again,
        result=lambda _, state: state[0],
        footprint=footprint(game, responses),
        passes_per_refill=rounds,
    )
    return Found(lanes.run(loop, (game, responses)), code, no, no)


def found_by(system: System, walker: tracer.Walker) -> Found:
    gaps = system.payoffs_at(system.recentre(walker.anchor.point))
    return Found(gaps, walker.code, walker.tally.folds, walker.tally.bifurcations)
