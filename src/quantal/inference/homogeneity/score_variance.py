"""The variance of subjects' scores for λ, and its distribution when subjects are identical.

A choice's score for the chooser's λ is its payoff, up to a constant. Inertia makes subjects differ
within an infoset, but only types carry over to an infoset that has other actions.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float
lazy from scipy import optimize

from quantal.inference.homogeneity.inertia import ChoiceSampler, has_long_series
from quantal.inference.homogeneity.panel import ChoiceSequence, Panel, SlotCounts

NullSampler = Callable[[np.random.Generator], float]

# Play at chance says little about λ, but may hide types that cancel.
_MIN_INFOSET_WEIGHT = 0.1
# Relative to the payoffs' magnitude, a smaller standard deviation is rounding error.
_PAYOFF_TOLERANCE = 1e-9
MAJORITY = 0.5
"""The share of subjects whose choices must support a method."""


def _compute_action_scores(panel: Panel) -> Float[np.ndarray, " actions"]:
    """Standardise the payoffs at each infoset, and weight it by how far its play beats chance."""
    infoset = panel.action_infoset
    uniform = 1 / np.bincount(infoset)[infoset]

    def average(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.bincount(infoset, values * weights)[infoset]

    centred = panel.action_payoff - average(panel.action_payoff, panel.action_share)
    deviation = np.sqrt(average(centred**2, panel.action_share))
    varies = deviation > _PAYOFF_TOLERANCE * average(abs(panel.action_payoff), uniform)
    gain = -average(centred, uniform)
    uniform_deviation = np.sqrt(average((centred + gain) ** 2, uniform))
    weight = np.clip(gain / np.where(varies, uniform_deviation, 1), _MIN_INFOSET_WEIGHT, 1)
    return centred * weight / np.where(varies, deviation, np.inf)


class ScoreVariance:
    """The variance of subjects' scores, as a multiple of its value for independent choices."""

    def __init__(self, panel: Panel):
        self.panel = panel
        scores = _compute_action_scores(panel)
        self.slot_scores = scores[panel.slot_action]
        stratum = panel.entry_stratum
        self.stratum_size = np.bincount(stratum, panel.entry_size)
        self.mean_entry_size = (self.stratum_size / np.bincount(stratum))[stratum]
        slot_variances = (panel.action_share * scores**2)[panel.slot_action]
        self.entry_variance = np.bincount(panel.slot_entry, slot_variances) * self.mean_entry_size

    def compute_statistic(self, counts: SlotCounts) -> float:
        return self._compute_variance_ratio(self._compute_entry_scores(counts))

    def _compute_entry_scores(self, counts: SlotCounts) -> Float[np.ndarray, " entries"]:
        """Centre each entry's score in its stratum, and scale it to the stratum's mean size."""
        stratum = self.panel.entry_stratum
        sizes = self.panel.entry_size
        sums = np.bincount(self.panel.slot_entry, counts * self.slot_scores)
        means = np.bincount(stratum, sums) / self.stratum_size
        return (sums - sizes * means[stratum]) * np.sqrt(self.mean_entry_size / sizes)

    def _compute_variance_ratio(self, entry_scores: Float[np.ndarray, " entries"]) -> float:
        subject_scores = np.bincount(self.panel.entry_subject, entry_scores)
        return float(subject_scores @ subject_scores / (self.entry_variance.sum() or 1))

    @property
    def multi_infoset_share(self) -> float:
        """The share of subjects who choose at several infosets whose actions differ in payoff."""
        return float(np.mean(np.bincount(self.panel.entry_subject, self.entry_variance > 0) > 1))

    def build_null_samplers(self) -> dict[str, NullSampler]:
        """Return a sampler for each null model that the design supports, by its description."""
        panel = self.panel
        share = self.multi_infoset_share
        sequence = panel.subject_sequence if share >= MAJORITY else panel.sequence
        samplers = {}
        if sequence is not None and has_long_series(sequence):
            samplers["replications with fitted inertia"] = self._build_inertia_sampler(sequence)
        if share >= MAJORITY or (share > 0 and not samplers):
            samplers["shuffles of subjects within games"] = self._build_permutation_sampler()
        return samplers

    def _build_permutation_sampler(self) -> NullSampler:
        scores = self._compute_entry_scores(self.panel.counts)

        def sample(rng: np.random.Generator) -> float:
            order = np.lexsort((rng.random(len(scores)), self.panel.entry_stratum))
            return self._compute_variance_ratio(scores[order])

        return sample

    def _build_inertia_sampler(self, sequence: ChoiceSequence) -> NullSampler:
        """Fit inertia by maximum likelihood, with the same probabilities for every subject."""
        shares = self.panel.action_share[self.panel.slot_action]
        later = np.flatnonzero(sequence.has_predecessor)
        labels = self.panel.slot_label[sequence.slot]
        # Whether the previous label is legal does not depend on inertia, so other pairs drop out.
        entries = self.panel.slot_entry[sequence.slot]
        label_count = labels.max() + 1
        slot_keys = self.panel.slot_entry * label_count + self.panel.slot_label
        later = later[np.isin(entries[later] * label_count + labels[later - 1], slot_keys)]
        is_repetition = labels[later] == labels[later - 1]
        draw_probability = shares[sequence.slot[later]]

        def compute_loss(inertia: float) -> float:
            return -np.log(inertia * is_repetition + (1 - inertia) * draw_probability).sum()

        inertia = optimize.minimize_scalar(compute_loss, bounds=(0, 1)).x if len(later) else 0.0
        sampler = ChoiceSampler(self.panel, sequence, inertia)
        return lambda rng: self.compute_statistic(sampler.sample(shares, rng))
