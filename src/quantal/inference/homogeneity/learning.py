"""A test for learning: dependence on earlier choices than the last.

Under any types, biases and inertia, a subject's choices at one infoset are a first-order Markov
chain. All sequences with the same first choice and transition counts are then equally likely, so
permuting them gives an exact null distribution (Besag and Mondal, 2013, Biometrics 69).
"""

import numpy as np
from jaxtyping import Float, Int

from quantal.data.codes import codes_of
from quantal.inference.homogeneity.panel import Panel

# Inertia explains lag 1. Learning rules with the usual rates of decay affect these lags most.
LAGS = range(2, 6)
# Longer series are split, which keeps the test exact and bounds the length of the Python loop.
_MAX_SERIES_LENGTH = 128
# Shorter series have no other order with the same transitions.
_MIN_SERIES_LENGTH = 4


class LagAgreement:
    """How often subjects' choices agree at `LAGS`, beyond agreement with other subjects."""

    def __init__(self, panel: Panel, slot: Int[np.ndarray, " choices"], series: np.ndarray):
        step = np.arange(len(slot)) - np.searchsorted(series, series)
        self.action = panel.slot_action[slot]
        self.period = step
        self.step = step % _MAX_SERIES_LENGTH
        self.action_count = len(panel.action_label)
        infoset = panel.action_infoset[self.action]
        cohort = codes_of(infoset, step)
        self.cohort_size = np.bincount(cohort)[cohort]
        self.rows_by_step = [np.flatnonzero(self.step == t) for t in range(self.step.max() + 1)]
        # A state is one action within one series. Its exits are the choices that follow it.
        self.state = codes_of(np.cumsum(self.step == 0), self.action)
        self.state_action = np.zeros(self.state.max() + 1, int)
        self.state_action[self.state] = self.action
        exits = np.flatnonzero(self.step > 0)
        exits = exits[np.argsort(self.state[exits - 1], stable=True)]
        self.exit_source = self.state[exits - 1]
        self.exit_target = self.state[exits]
        self.first_exit = np.searchsorted(self.exit_source, np.arange(len(self.state_action)))

    def compute_statistic(self, action: Int[np.ndarray, " choices"]) -> float:
        """Sum the agreement over `LAGS`. A trend that all subjects share contributes nothing."""
        keys = self.period * self.action_count + action
        distinct_keys, key_counts = np.unique(keys, return_counts=True)
        total = 0.0
        for lag in LAGS:
            rows = np.flatnonzero(self.step >= lag)
            earlier_keys = keys[rows] - lag * self.action_count
            index = np.searchsorted(distinct_keys, earlier_keys)
            matches = key_counts[index] * (distinct_keys[index] == earlier_keys)
            total += np.sum(action[rows] == action[rows - lag])
            total -= np.sum(matches / self.cohort_size[rows - lag])
        return total

    def permute_actions(self, rng: np.random.Generator) -> Int[np.ndarray, " choices"]:
        """Return the actions in a random order that keeps each series' transition counts."""
        # Any order of a state's exits is a complete path, provided that its last exit stays last.
        is_last = np.diff(self.exit_source, append=-1) != 0
        ranks = np.where(is_last, 0.75, rng.random(len(is_last)) / 2)
        targets = self.exit_target[np.argsort(self.exit_source + ranks)]
        next_exit = self.first_exit.copy()
        state = self.state.copy()
        for rows in self.rows_by_step[1:]:
            previous = state[rows - 1]
            state[rows] = targets[next_exit[previous]]
            next_exit[previous] += 1
        return self.state_action[state]


def simulate_lag_agreement(
    panel: Panel, replications: int, rng: np.random.Generator
) -> tuple[float, Float[np.ndarray, " replications"]] | None:
    """Return the observed agreement and its null draws, or `None` if no series is long enough."""
    if panel.entry_sequence is None or panel.entry_size.max() < _MIN_SERIES_LENGTH:
        return None
    agreement = LagAgreement(panel, panel.entry_sequence.slot, panel.entry_sequence.series_index)
    draws = [
        agreement.compute_statistic(agreement.permute_actions(rng)) for _ in range(replications)
    ]
    return agreement.compute_statistic(agreement.action), np.array(draws)
