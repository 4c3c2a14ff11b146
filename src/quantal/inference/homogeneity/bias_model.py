"""Logit with an intercept for each stratum's actions and a bias for each subject's labels.

The biases are ridge-penalised. Arrays have a last axis of data sets, which are fitted together.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
lazy from scipy import sparse

from quantal.data.codes import codes_of
from quantal.inference.homogeneity.panel import Panel

SlotArray = Float[np.ndarray, "slots sets"]
BiasArray = Float[np.ndarray, "biases sets"]

# The efficient score is insensitive to first order to errors in the biases, so few steps suffice.
_NEWTON_STEPS = 6
# Conjugate gradients are exact after one step fewer than a subject has labels.
_MAX_GRADIENT_STEPS = 8
# In log-odds. It keeps the estimate for an action that a stratum never chose finite.
_MAX_STEP = 1.5
# Added to denominators that are 0 where a subject or an action carries no information.
TINY = 1e-12


class Grouping:
    """A partition of rows, which sums over groups and broadcasts back."""

    def __init__(self, index: Int[np.ndarray, " rows"]):
        self.index = index
        self.matrix = sparse.csr_array((np.ones(len(index)), (index, np.arange(len(index)))))

    def sum(self, values: Float[np.ndarray, "rows sets"]) -> Float[np.ndarray, "groups sets"]:
        return self.matrix @ values

    def broadcast(self, values: Float[np.ndarray, "groups sets"]) -> Float[np.ndarray, "rows sets"]:
        return values.take(self.index, 0)

    def broadcast_sum(self, values: np.ndarray) -> Float[np.ndarray, "rows sets"]:
        return self.broadcast(self.sum(values))


class BiasFit(NamedTuple):
    probabilities: SlotArray
    residuals: SlotArray
    """Observed less expected counts."""
    pooled_residuals: SlotArray
    """The same without biases, where a stratum's subjects share their probabilities."""


class BiasModel:
    """The model's design matrices for one `panel`."""

    def __init__(self, panel: Panel):
        self.panel = panel
        self.sizes = panel.entry_size[panel.slot_entry, None]
        self.entries = Grouping(panel.slot_entry)
        self.subjects = Grouping(panel.slot_subject)
        stratum = panel.entry_stratum[panel.slot_entry]
        self.intercepts = Grouping(codes_of(stratum, panel.slot_action))
        self.biases = Grouping(codes_of(panel.slot_subject, panel.slot_label))
        first_slot = np.unique(self.biases.index, return_index=True)[1]
        self.bias_subjects = Grouping(panel.slot_subject[first_slot])
        # A bias that affects one choice alone is indistinguishable from that choice's noise.
        self.is_free = self.biases.sum(self.sizes) > 1
        label_counts = self.bias_subjects.sum(self.is_free.astype(float))
        self.gradient_steps = int(np.clip(label_counts.max() - 1, 1, _MAX_GRADIENT_STEPS))

    def compute_probabilities(self, log_odds: SlotArray) -> SlotArray:
        odds = np.exp(log_odds)
        return odds / self.entries.broadcast_sum(odds)

    def compute_variances(self, probabilities: SlotArray) -> SlotArray:
        """Return the variance of each slot's count, for independent choices."""
        return self.sizes * probabilities * (1 - probabilities)

    def centre(self, probabilities: SlotArray, values: SlotArray) -> SlotArray:
        """Subtract from `values` their expectation in each entry."""
        return values - self.entries.broadcast_sum(probabilities * values)

    def init_intercepts(self, counts: SlotArray) -> SlotArray:
        """Return the logarithms of the strata's shares, with half a choice added to each."""
        totals = self.intercepts.sum(counts) + 0.5
        return self.intercepts.broadcast(np.log(totals / self.intercepts.sum(self.sizes)))

    def update_intercepts(self, log_odds: SlotArray, counts: SlotArray) -> SlotArray:
        """Take one Newton step in the intercepts, with a diagonal upper bound for the Hessian."""
        probabilities = self.compute_probabilities(log_odds)
        gradient = self.intercepts.sum(counts - self.sizes * probabilities)
        curvature = 2 * self.intercepts.sum(self.compute_variances(probabilities)) + TINY
        step = (gradient / curvature).clip(-_MAX_STEP, _MAX_STEP)
        return log_odds + self.intercepts.broadcast(step)

    def solve_information(
        self, probabilities: SlotArray, right_side: BiasArray, ridge: float
    ) -> BiasArray:
        """Solve `(information + ridge × I) x = right_side` for each subject's biases.

        This is the method of conjugate gradients with a Jacobi preconditioner.
        """
        expected = self.sizes * probabilities
        diagonal = self.biases.sum(self.compute_variances(probabilities)) + ridge + TINY
        preconditioner = self.is_free / diagonal
        solution = np.zeros_like(right_side)
        direction = np.zeros_like(right_side)
        residual = right_side
        previous_norm = np.inf
        for _ in range(self.gradient_steps):
            preconditioned = preconditioner * residual
            norm = self.bias_subjects.broadcast_sum(residual * preconditioned)
            direction = preconditioned + norm / (previous_norm + TINY) * direction
            centred = self.centre(probabilities, self.biases.broadcast(direction))
            product = self.biases.sum(expected * centred) + ridge * direction
            length = norm / (self.bias_subjects.broadcast_sum(direction * product) + TINY)
            solution += length * direction
            residual = residual - length * product
            previous_norm = norm
        return solution

    def fit(self, counts: SlotArray, ridge: float) -> BiasFit:
        """Maximise the log-likelihood of `counts` less `ridge / 2` times the squared biases."""
        log_odds = self.init_intercepts(counts)
        probabilities = self.compute_probabilities(log_odds)
        pooled_residuals = counts - self.sizes * probabilities
        biases = np.zeros((len(self.is_free), counts.shape[1]))
        for _ in range(_NEWTON_STEPS):
            gradient = self.biases.sum(counts - self.sizes * probabilities) - ridge * biases
            step = self.solve_information(probabilities, gradient, ridge)
            step = step.clip(-_MAX_STEP, _MAX_STEP)
            biases += step
            log_odds = self.update_intercepts(log_odds + self.biases.broadcast(step), counts)
            probabilities = self.compute_probabilities(log_odds)
        return BiasFit(probabilities, counts - self.sizes * probabilities, pooled_residuals)

    def project_out_biases(self, probabilities: SlotArray, values: SlotArray) -> SlotArray:
        """Return the part of `values` that is uncorrelated with the score of every bias."""
        centred = self.centre(probabilities, values)
        covariances = self.biases.sum(self.sizes * probabilities * centred)
        coefficients = self.solve_information(probabilities, covariances, 0.0)
        return self.centre(probabilities, centred - self.biases.broadcast(coefficients))
