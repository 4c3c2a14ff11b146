"""Games whose answers are known from mpmath, SciPy and pygambit 16.7.0."""

import equinox as eqx
import jax
import numpy as np

import quantal as q

NO_CONFLICT = q.SymmetricGame([[4, 2], [3, 1]])
STAHL_WILSON_1 = q.SymmetricGame([[25, 30, 100], [40, 45, 65], [31, 0, 40]])
OCHS = q.NormalFormGame([[1.1141, 0], [0, 0.2785]], [[0, 1.1141], [1.1141, 0]])
FOLDED = q.NormalFormGame([[6, 6], [7.32, 1]], [[7, 7], [6, 4]])
COORDINATION = q.SymmetricGame([[1, 0], [0, 1]])
STAG_HUNT = q.SymmetricGame([[3, 0], [2, 2]])

_TEAM = np.where(np.eye(2, dtype=bool)[:, :, None], np.array([4.0, 0.0]), np.array([1.0, 2.0]))
TEAM_AGAINST_ONE = q.NormalFormGame(_TEAM, _TEAM, -_TEAM)
TEAM_BIFURCATION = 1.38531298


def volunteer_payoffs(probs, params):
    nobody = probs[1] ** (params["players"] - 1)
    return [0.8, 1.0 - 0.8 * nobody]


def volunteers_dilemma(players):
    return q.PopulationGame(
        volunteer_payoffs, 2, {"players": float(players)}, strategies=["volunteer", "abstain"]
    )


class Trembles(eqx.Module):
    lam: float
    tremble: float = q.parameter(0, 1)

    def __call__(self, payoffs):
        return (1 - self.tremble) * jax.nn.softmax(self.lam * payoffs) + self.tremble / len(payoffs)
