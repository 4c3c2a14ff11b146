"""The bias in any game: solve for the true population, then fit one λ to its play."""

import dataclasses
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from quantal.agents.responses import LamResponse
from quantal.behaviour.behaviour import Behaviour
from quantal.behaviour.solve import solve
from quantal.compiling import compiled
from quantal.data.observations import Observations
from quantal.equilibrium.solution import Solution
from quantal.estimation.fit import fit
from quantal.estimation.result import Fit
from quantal.games.game import Game
from quantal.text import briefly


class Bias(eqx.Module):
    """The true `solution`, the `fit` of one λ to it, that `lam`, and its `ratio` to the `mean`."""

    solution: Solution
    fit: Fit
    lam: Float[Array, ""]
    mean: Float[Array, ""]
    ratio: Float[Array, ""]


def measure_bias(game: Game, response: LamResponse | Behaviour) -> Bias:
    """What an analyst who assumes one λ would find, with unlimited data from this population."""
    if not isinstance(_response_of(response), LamResponse):
        raise TypeError(
            f"response must be one Logit, Probit or RandomUtility, not {briefly(response)}"
        )
    bias = _measure_bias(game.with_labels(None), response)
    return dataclasses.replace(
        bias, solution=dataclasses.replace(bias.solution, labels=game.labels)
    )


def _response_of(response: Any) -> Any:
    return response.response if isinstance(response, Behaviour) else response


@compiled
def _measure_bias(game: Game, response: LamResponse | Behaviour) -> Bias:
    solution = solve(game, response)
    # Each point counts as often as play comes to it.
    probs, log_probs, _ = solution.play
    counts = zip(probs, game.visits(log_probs), game.seats, strict=True)
    scale = len(game.seats) / sum(game.seats)
    data = Observations(
        game, game.from_profile([x * n * (seats * scale) for x, n, seats in counts])
    )
    fitted = fit(_response_of(response).with_lam(None), data)
    lam = jnp.where(fitted.status == "not_converged", jnp.nan, fitted.model.lam)
    mean = _response_of(response).mean_lam
    return Bias(solution, fitted, lam, mean, lam / mean)
