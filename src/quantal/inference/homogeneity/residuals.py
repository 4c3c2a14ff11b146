"""A test that subjects differ in λ alone: the deviance of each subject at its own best λ ≥ 0."""

import math

import jax
import numpy as np
from jaxtyping import Array, Float
lazy from scipy import sparse, special

from quantal.compiling import compiled
from quantal.inference.homogeneity.inertia import ChoiceSampler, estimate_inertia
from quantal.inference.homogeneity.panel import Panel, SlotCounts
from quantal.noise import Noise
from quantal.segments import firsts

# λ × the largest loss at which play is nearly uniform, and λ × the smallest at which it is pure.
_MIN_LOG_ODDS = 0.05
_MAX_LOG_ODDS = 20.0
# Losses under this share of the largest count as ties, which no λ on the grid resolves.
_MIN_RELATIVE_LOSS = 1e-6
# Grid points for each unit of log λ: a floor, and the factor on √choices that keeps the deviance
# caused by the spacing under 0.1 for each subject.
_MIN_GRID_DENSITY = 6.0
_GRID_DENSITY_PER_ROOT_CHOICE = 0.6
_EM_STEPS = 100
# Keeps the product of a count of 0 and the log-probability of an impossible action finite.
_MIN_LOG_PROBABILITY = -700.0


@compiled
def _compute_log_probabilities(
    noise: Noise, utilities: Float[Array, "rows actions"]
) -> Float[Array, "rows actions"]:
    return jax.vmap(noise.log_probs)(utilities)


def _tabulate_response(panel: Panel, noise: Noise) -> Float[np.ndarray, "actions lams"]:
    """Return each action's log-probability on a grid of λ that starts at 0."""
    losses = panel.action_loss / (panel.action_loss.max() or 1)
    smallest_loss = losses[losses > _MIN_RELATIVE_LOSS].min(initial=1)
    log_range = math.log(_MAX_LOG_ODDS / smallest_loss / _MIN_LOG_ODDS)
    longest_panel = np.bincount(panel.entry_subject, panel.entry_size).max()
    density = max(_MIN_GRID_DENSITY, _GRID_DENSITY_PER_ROOT_CHOICE * math.sqrt(longest_panel))
    # A power of two lets similar data share the compiled program.
    lam_count = 1 << math.ceil(math.log2(density * log_range))
    lams = np.r_[0, _MIN_LOG_ODDS * np.exp(np.linspace(0, log_range, lam_count - 1))]
    widths = np.bincount(panel.action_infoset)
    table = np.zeros((len(losses), lam_count))
    for width in np.unique(widths[widths > 1]):
        actions = firsts(tuple(widths))[widths == width, None] + np.arange(width)
        utilities = -losses[actions][:, None] * lams[:, None]
        log_probabilities = _compute_log_probabilities(noise, utilities.reshape(-1, width))
        table[actions] = np.reshape(log_probabilities, utilities.shape).swapaxes(1, 2)
    return table.clip(_MIN_LOG_PROBABILITY)


class OwnLambdaModel:
    """Each subject responds with `noise` to the panel's payoffs, at a λ of its own."""

    def __init__(self, panel: Panel, noise: Noise):
        self.panel = panel
        self.log_probabilities = _tabulate_response(panel, noise)

    def compute_logliks(self, counts: SlotCounts) -> Float[np.ndarray, "subjects lams"]:
        indices = self.panel.slot_subject, self.panel.slot_action
        return sparse.csr_array((counts, indices)) @ self.log_probabilities

    def compute_deviance(self, counts: SlotCounts) -> float:
        shares = counts / self.panel.entry_size[self.panel.slot_entry]
        saturated = special.xlogy(counts, shares).sum()
        return float(2 * (saturated - self.compute_logliks(counts).max(1).sum()))

    def estimate_posterior(self, dispersion: float) -> Float[np.ndarray, "subjects lams"]:
        """Return each subject's posterior under the nonparametric estimate of λ's distribution.

        Args:
            dispersion: The factor by which dependence inflates the variance of a count.
        """
        likelihoods = special.softmax(self.compute_logliks(self.panel.counts) / dispersion, 1)
        weights = np.ones(likelihoods.shape[1])
        for _ in range(_EM_STEPS):
            weights = weights * (1 / (likelihoods @ weights) @ likelihoods) / len(likelihoods)
        return likelihoods * weights / (likelihoods @ weights)[:, None]


def simulate_deviance(
    panel: Panel, noise: Noise, replications: int, rng: np.random.Generator
) -> tuple[float, Float[np.ndarray, " replications"]] | None:
    """Return the observed deviance and its draws under types with inertia.

    The result is `None` if subjects repeat an infoset in an unknown order, as inertia is then not
    identified.
    """
    sequence = panel.sequence
    if sequence is None and panel.entry_size.max() > 1:
        return None
    inertia = 0.0 if sequence is None else estimate_inertia(panel, sequence)
    sampler = ChoiceSampler(panel, sequence, inertia)
    model = OwnLambdaModel(panel, noise)
    cumulative = model.estimate_posterior((1 + inertia) / (1 - inertia)).cumsum(1)
    draws = np.zeros(replications)
    for replication in range(replications):
        lam_index = (cumulative[:, :-1] < rng.random((len(cumulative), 1))).sum(1)
        odds = np.exp(model.log_probabilities[panel.slot_action, lam_index[panel.slot_subject]])
        probabilities = odds / np.bincount(panel.slot_entry, odds)[panel.slot_entry]
        draws[replication] = model.compute_deviance(sampler.sample(probabilities, rng))
    return model.compute_deviance(panel.counts), draws
