"""A test of one λ that allows each subject a bias towards each action.

A subject's score for λ is the sum of a part that its biases can explain, m, and the efficient
score S. Variance in λ raises `(S + m)² = S² + 2 S m + m²`, and variance in the biases only `m²`.
One statistic is therefore `Σ (S² + 2 S m)`. Where types lie far apart, fitted biases absorb most of
their difference and `S²` is mostly noise, so a second statistic is the correlation of S with m. The
test takes the larger of the two after standardising, and its null distribution comes from a
parametric bootstrap that refits every draw.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
lazy from scipy import optimize

from quantal.inference.homogeneity.bias_model import TINY, BiasFit, BiasModel, SlotArray
from quantal.inference.homogeneity.inertia import ChoiceSampler, estimate_inertia
from quantal.inference.homogeneity.panel import Panel

# In log-odds. Without a limit, a few errors at high stakes would dominate the variance of scores.
_MAX_LOG_ODDS = 3.0
# As a share of a subject's information about λ, less efficient information is rounding error.
_MIN_EFFICIENT_SHARE = 1e-6
# Each step of the calibration reduces its error several times.
_CALIBRATION_STEPS = 5
# The entries to simulate in one step, which estimate a variance to about 2%; and a limit on draws.
_CALIBRATION_ENTRIES = 8000
_MAX_CALIBRATION_DRAWS = 48
_INTERCEPT_STEPS = 4
# In log-odds squared. Above it, nearly every subject always chooses one action.
_MAX_BIAS_VARIANCE = 50.0
# The prior variance behind the ridge penalty is at least this, so that the penalty is finite.
_MIN_BIAS_VARIANCE = 1e-4
# Arrays of so many floats stay in the processor's cache.
_BATCH_FLOATS = 1 << 16


class NullParameters(NamedTuple):
    bias_variance: float
    """In log-odds squared."""
    overdispersion: float
    """What an entry's counts have beyond inertia, as a multiple of the multinomial variance."""
    ridge: float


def _compute_lam_direction(panel: Panel) -> Float[np.ndarray, " actions"]:
    """Return the derivative of each action's log-odds in λ, up to a factor, limited in size."""
    losses = panel.action_loss / (panel.action_loss.max() or 1)
    totals = np.bincount(panel.slot_action, panel.counts)

    def compute_loss(log_lam: float) -> float:
        log_odds = -np.exp(log_lam) * losses
        normaliser = np.log(np.bincount(panel.action_infoset, np.exp(log_odds)))
        return -totals @ (log_odds - normaliser[panel.action_infoset])

    # λ × the largest loss, from nearly uniform play to the end of the principal branch.
    lam = np.exp(optimize.minimize_scalar(compute_loss, bounds=np.log([1e-2, 1e6])).x)
    return -np.tanh(lam * losses / _MAX_LOG_ODDS)


class EfficientScoreTest:
    """The statistic and its bootstrap for one `panel`."""

    def __init__(self, panel: Panel):
        self.panel = panel
        self.model = BiasModel(panel)
        self.counts = panel.counts[:, None]
        self.direction = _compute_lam_direction(panel)[panel.slot_action, None]

    def compute_recurring_share(self) -> float:
        """Return the share of subjects who meet an action's label in more than one entry."""
        entry_counts = self.model.biases.sum(np.ones_like(self.counts))
        return float(np.mean(self.model.bias_subjects.sum(entry_counts - 1) > 0))

    def compute_separable_share(self) -> float:
        """Return the share of subjects for whom a change of λ differs from any change of biases."""
        model = self.model
        probabilities = model.compute_probabilities(np.zeros_like(self.counts))
        total = model.subjects.sum(model.centre(probabilities, self.direction) ** 2)
        efficient = model.subjects.sum(model.project_out_biases(probabilities, self.direction) ** 2)
        return float(np.mean(efficient > _MIN_EFFICIENT_SHARE * total + TINY))

    def bootstrap(
        self, replications: int, rng: np.random.Generator
    ) -> tuple[float, Float[np.ndarray, " replications"]]:
        """Return the observed statistic, and `replications` draws of it under the fitted null."""
        sequence = self.panel.sequence
        inertia = 0.0 if sequence is None else estimate_inertia(self.panel, sequence)
        sampler = ChoiceSampler(self.panel, sequence, inertia)
        null = self._calibrate(sampler, rng)
        observed = self._compute_statistics(self.model.fit(self.counts, null.ridge))
        fits = self._simulate_fits(null, sampler, replications, rng)
        statistics = np.concatenate([observed, *map(self._compute_statistics, fits)], 1)
        # The observed data are standardised with the draws, which keeps them exchangeable.
        centred = statistics - statistics.mean(1, keepdims=True)
        largest = (centred / (centred.std(1, keepdims=True) + TINY)).max(0)
        return float(largest[0]), largest[1:]

    def _compute_statistics(self, fit: BiasFit) -> Float[np.ndarray, "2 sets"]:
        """Return `Σ (S² + 2 S m)` and `Σ S m`, each scaled by the variance of S."""
        model = self.model
        efficient_direction = model.project_out_biases(fit.probabilities, self.direction)
        efficient = model.subjects.sum(efficient_direction * fit.residuals)
        explained = model.subjects.sum(self.direction * fit.pooled_residuals) - efficient
        information = model.subjects.sum(model.sizes * fit.probabilities * efficient_direction**2)
        variances = information * self._compute_dispersion(fit)
        excess = (efficient * (efficient + 2 * explained)).sum(0) / (variances.sum(0) + TINY)
        product_deviation = np.sqrt((variances * explained**2).sum(0))
        correlation = (efficient * explained).sum(0) / (product_deviation + TINY)
        return np.stack([excess, correlation])

    def _compute_dispersion(self, fit: BiasFit) -> Float[np.ndarray, " sets"]:
        """Return the squared residuals as a multiple of the variance of independent choices."""
        variances = self.model.compute_variances(fit.probabilities)
        return (fit.residuals**2).sum(0) / (variances.sum(0) + TINY)

    def _compute_moments(self, fit: BiasFit) -> Float[np.ndarray, "2 sets"]:
        """Return the size of the fitted biases, and the dispersion of the residuals."""
        # At the maximum, a bias is its summed residual divided by the ridge penalty.
        sums = self.model.biases.sum(fit.residuals) * self.model.is_free
        return np.stack([(sums**2).sum(0), self._compute_dispersion(fit)]) + TINY

    def _calibrate(self, sampler: ChoiceSampler, rng: np.random.Generator) -> NullParameters:
        """Find the null whose simulated `_compute_moments` equal the observed ones."""
        model = self.model
        probabilities = model.compute_probabilities(model.init_intercepts(self.counts))
        bias_information = 2 * model.biases.sum(model.compute_variances(probabilities))
        information = (bias_information**2).sum() / (bias_information.sum() + TINY) + TINY
        inflation = (1 + sampler.inertia) / (1 - sampler.inertia)
        draw_count = min(_MAX_CALIBRATION_DRAWS, 1 + _CALIBRATION_ENTRIES // len(model.sizes) * 2)
        has_repeats = self.panel.entry_size.max() > 1
        bias_variance = inflation / information
        overdispersion = 0.0
        for _ in range(_CALIBRATION_STEPS + 1):
            dispersion = inflation + overdispersion
            bias_variance = min(bias_variance, _MAX_BIAS_VARIANCE)
            ridge = dispersion / max(bias_variance, _MIN_BIAS_VARIANCE)
            null = NullParameters(bias_variance, overdispersion, ridge)
            observed = self._compute_moments(model.fit(self.counts, ridge))[:, 0]
            fits = self._simulate_fits(null, sampler, draw_count, rng)
            simulated = np.concatenate([self._compute_moments(fit) for fit in fits], 1).mean(1)
            bias_ratio, dispersion_ratio = observed / simulated
            total_variance = bias_ratio * (bias_variance + dispersion / information)
            if has_repeats:
                overdispersion = max(dispersion * dispersion_ratio - inflation, 0.0)
            bias_variance = max(total_variance - (inflation + overdispersion) / information, 0.0)
        return null

    def _simulate_fits(
        self, null: NullParameters, sampler: ChoiceSampler, count: int, rng: np.random.Generator
    ) -> Iterator[BiasFit]:
        batch_size = max(1, _BATCH_FLOATS // len(self.counts))
        for start in range(0, count, batch_size):
            probabilities = self._sample_probabilities(null, min(batch_size, count - start), rng)
            counts = np.stack([sampler.sample(column, rng) for column in probabilities.T], 1)
            yield self.model.fit(counts, null.ridge)

    def _sample_probabilities(
        self, null: NullParameters, count: int, rng: np.random.Generator
    ) -> SlotArray:
        """Draw normal biases, match the strata's observed totals, and add Dirichlet noise."""
        model = self.model
        biases = rng.normal(0, np.sqrt(null.bias_variance), (len(model.is_free), count))
        log_odds = model.init_intercepts(self.counts) + model.biases.broadcast(biases)
        for _ in range(_INTERCEPT_STEPS):
            log_odds = model.update_intercepts(log_odds, self.counts)
        probabilities = model.compute_probabilities(log_odds)
        if null.overdispersion == 0:
            return probabilities
        concentration = np.maximum(model.sizes / null.overdispersion - 1, 1.0)
        weights = rng.gamma(concentration * probabilities) + TINY * probabilities
        return weights / model.entries.broadcast_sum(weights)
