"""Choices with inertia: each repeats its predecessor with one probability, or is drawn anew."""

import numpy as np
from jaxtyping import Float
lazy from scipy import optimize, sparse

from quantal.inference.homogeneity.panel import ChoiceSequence, Panel, SlotCounts

SlotProbabilities = Float[np.ndarray, " slots"]

# With two choices in a series, a repetition cannot be distinguished from a type.
MIN_SERIES_LENGTH = 3
# At 1, every series is constant and the estimating equation is 0 / 0.
_MAX_INERTIA = 0.99
# Keeps rounding in a cumulative sum from selecting a slot of the adjacent entry.
_UNIFORM_MARGIN = 1e-8


def has_long_series(sequence: ChoiceSequence) -> bool:
    """Return whether any series is long enough to identify inertia."""
    return bool(np.bincount(sequence.series_index).max() >= MIN_SERIES_LENGTH)


def estimate_inertia(panel: Panel, sequence: ChoiceSequence) -> float:
    """Estimate the probability of repetition, allowing each series its own choice probabilities.

    The mean squared difference of two residuals k rounds apart is proportional to
    `1 - inertia**k`, and a constant of the series cancels from it. This equates its ratio between
    adjacent pairs and all pairs to the observed ratio.
    """
    if not has_long_series(sequence):
        return 0.0
    series = sequence.series_index
    lengths = np.bincount(series)
    adjacent, pairwise = _sum_squared_differences(panel, sequence)
    if not pairwise.sum() > 0:
        return 0.0
    weights = np.bincount(lengths, 2 * pairwise / lengths)
    distinct_lengths = np.flatnonzero(weights[2:]) + 2

    def compute_residual(inertia: float) -> float:
        n = distinct_lengths
        mean_power = 2 * inertia * (n - (1 - inertia**n) / (1 - inertia)) / (1 - inertia)
        mean_power /= n * (n - 1)
        return weights[n] @ ((1 - inertia) / (1 - mean_power)) - adjacent

    if compute_residual(0.0) <= 0:
        return 0.0
    if compute_residual(_MAX_INERTIA) >= 0:
        return _MAX_INERTIA
    return optimize.brentq(compute_residual, 0.0, _MAX_INERTIA)


def _sum_squared_differences(
    panel: Panel, sequence: ChoiceSequence
) -> tuple[float, Float[np.ndarray, " series"]]:
    """Sum the squared differences of residuals over adjacent pairs, and over each series' pairs.

    A residual is the indicator vector of the chosen label, less the infoset's shares.
    """
    choice_count = len(sequence.slot)
    label_count = panel.action_label.max() + 1
    rows = np.arange(choice_count)
    shares = sparse.csr_array((panel.action_share, (panel.action_infoset, panel.action_label)))
    chosen = sparse.csr_array(
        (np.ones(choice_count), (rows, panel.slot_label[sequence.slot])),
        shape=(choice_count, label_count),
    )
    residuals = chosen - shares[panel.action_infoset[panel.slot_action[sequence.slot]]]
    later = np.flatnonzero(sequence.has_predecessor)
    adjacent = ((residuals[later] - residuals[later - 1]) ** 2).sum()
    by_series = sparse.csr_array((np.ones(choice_count), (sequence.series_index, rows)))
    squares = by_series @ (residuals**2).sum(1)
    pairwise = by_series.sum(1) * squares - ((by_series @ residuals) ** 2).sum(1)
    return float(adjacent), pairwise.clip(0)


class ChoiceSampler:
    """Draws new counts for a panel's slots, with the observed number of choices in each entry.

    Args:
        panel: The design.
        sequence: The order of the choices, or `None` to draw them independently.
        inertia: The probability that a choice repeats the label of its predecessor.
    """

    def __init__(self, panel: Panel, sequence: ChoiceSequence | None, inertia: float):
        self.panel = panel
        self.sequence = sequence if inertia > 0 else None
        self.inertia = inertia
        self.slot_column = np.arange(len(panel.counts)) - panel.entry_start[panel.slot_entry]
        self.label_count = panel.action_label.max() + 1
        keys = panel.slot_entry * self.label_count + panel.slot_label
        self.sorted_keys, self.key_slot = np.unique(keys, return_index=True)

    def sample(self, probabilities: SlotProbabilities, rng: np.random.Generator) -> SlotCounts:
        """Return counts whose new draws have these `probabilities`, which sum to 1 by entry."""
        if self.sequence is None:
            return self._sample_multinomial(probabilities, rng)
        return self._sample_sequence(self.sequence, probabilities, rng)

    def _sample_multinomial(
        self, probabilities: SlotProbabilities, rng: np.random.Generator
    ) -> SlotCounts:
        sizes = self.panel.entry_size
        whole_sizes = np.rint(sizes).clip(1).astype(int)
        # NumPy assigns any rounding error to the last column, so the padding comes first.
        cells = self.panel.slot_entry, -1 - self.slot_column
        table = np.zeros((len(sizes), self.slot_column.max() + 1))
        table[cells] = probabilities
        counts = rng.multinomial(whole_sizes, table)
        return counts[cells] * (sizes / whole_sizes)[self.panel.slot_entry]

    def _sample_sequence(
        self, sequence: ChoiceSequence, probabilities: SlotProbabilities, rng: np.random.Generator
    ) -> SlotCounts:
        entry = self.panel.slot_entry[sequence.slot]
        cumulative = np.cumsum(probabilities)
        lower = (cumulative - probabilities)[self.panel.entry_start]
        levels = rng.uniform(_UNIFORM_MARGIN, 1 - _UNIFORM_MARGIN, len(entry))
        drawn = np.searchsorted(cumulative, lower[entry] + levels)
        repeats = sequence.has_predecessor & (rng.random(len(entry)) < self.inertia)
        source = np.maximum.accumulate(np.where(repeats, 0, np.arange(len(entry))))
        slot = drawn[source]
        # A repetition at another infoset needs an action of that label, and is otherwise redrawn.
        crossing = np.flatnonzero(entry[source] != entry)
        keys = entry[crossing] * self.label_count + self.panel.slot_label[slot[crossing]]
        index = np.searchsorted(self.sorted_keys, keys).clip(max=len(self.sorted_keys) - 1)
        is_legal = self.sorted_keys[index] == keys
        slot[crossing] = np.where(is_legal, self.key_slot[index], drawn[crossing])
        return np.bincount(slot, minlength=len(probabilities)).astype(float)
