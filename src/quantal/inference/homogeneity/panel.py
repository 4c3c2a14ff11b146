"""Subjects' choices as the flat arrays that the homogeneity tests use.

An *infoset* is one information set of one game; a matrix game has one for each role. A *stratum*
is an infoset within one cluster. An *entry* is one subject in one stratum, and a *slot* is one
action of one entry. Actions that no subject chose are omitted.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from quantal.data.codes import codes_of
from quantal.data.observations import Observations
from quantal.games.game import Profile

SlotCounts = Float[np.ndarray, " slots"]


class ChoiceSequence(NamedTuple):
    """Single choices, sorted by series and then by round."""

    slot: Int[np.ndarray, " choices"]
    has_predecessor: Bool[np.ndarray, " choices"]
    """False for the first choice of each series."""

    @property
    def series_index(self) -> Int[np.ndarray, " choices"]:
        return np.cumsum(~self.has_predecessor) - 1


@dataclasses.dataclass(frozen=True)
class Panel:
    """Entries are sorted by stratum and then by subject, and slots by entry."""

    entry_subject: Int[np.ndarray, " entries"]
    entry_stratum: Int[np.ndarray, " entries"]
    slot_entry: Int[np.ndarray, " slots"]
    slot_action: Int[np.ndarray, " slots"]
    counts: SlotCounts
    action_infoset: Int[np.ndarray, " actions"]
    action_label: Int[np.ndarray, " actions"]
    """Equal for actions that have the same name, in any game."""
    action_payoff: Float[np.ndarray, " actions"]
    subject_sequence: ChoiceSequence | None
    """One series for each subject; `None` unless the rounds order all of a subject's choices."""
    entry_sequence: ChoiceSequence | None
    """One series for each entry; `None` unless the rounds order the choices within entries."""

    @property
    def sequence(self) -> ChoiceSequence | None:
        """The longest series that the rounds order."""
        return self.subject_sequence or self.entry_sequence

    @functools.cached_property
    def entry_size(self) -> Float[np.ndarray, " entries"]:
        """The number of choices in each entry."""
        return np.bincount(self.slot_entry, self.counts)

    @functools.cached_property
    def entry_start(self) -> Int[np.ndarray, " entries"]:
        """The index of each entry's first slot."""
        return np.flatnonzero(np.diff(self.slot_entry, prepend=-1))

    @functools.cached_property
    def slot_subject(self) -> Int[np.ndarray, " slots"]:
        return self.entry_subject[self.slot_entry]

    @functools.cached_property
    def slot_label(self) -> Int[np.ndarray, " slots"]:
        return self.action_label[self.slot_action]

    @functools.cached_property
    def action_share(self) -> Float[np.ndarray, " actions"]:
        """Each action's share of all choices at its infoset."""
        totals = np.bincount(self.slot_action, self.counts)
        return totals / np.bincount(self.action_infoset, totals)[self.action_infoset]

    @functools.cached_property
    def action_loss(self) -> Float[np.ndarray, " actions"]:
        """The highest payoff at each action's infoset, less the action's own."""
        highest = np.full(self.action_infoset[-1] + 1, -np.inf)
        np.maximum.at(highest, self.action_infoset, self.action_payoff)
        return highest[self.action_infoset] - self.action_payoff


def build_panel(
    data: Sequence[Observations], payoffs: Sequence[Profile], cluster: str | None
) -> Panel | None:
    """Convert the games that name their subjects into a `Panel`.

    Args:
        data: The observations of each game.
        payoffs: The expected payoffs in each game of `data`, in one unit.
        cluster: A column. If its values group several subjects, they are compared within groups.

    Returns:
        The panel, or `None` if no subject makes more than one choice.
    """
    has_subjects = [game.choices is not None and game.has_column("subject") for game in data]
    if not any(has_subjects):
        return None
    payoffs = [profile for profile, is_kept in zip(payoffs, has_subjects, strict=True) if is_kept]
    data = [game for game, is_kept in zip(data, has_subjects, strict=True) if is_kept]
    action, count = _concatenate_choices(data)
    is_made = count > 0
    count = count[is_made]

    def encode_column(name: str) -> Int[np.ndarray, " rows"]:
        return codes_of(np.concatenate([game.by_row(name) for game in data])[is_made])

    if not len(count) or np.bincount(subject := encode_column("subject"), count).max() <= 1:
        return None
    chosen_actions, action = np.unique(action[is_made], return_inverse=True)
    infoset_sizes = [size for game in data for size in game.game.form.all_points]
    all_infosets = np.repeat(np.arange(len(infoset_sizes)), infoset_sizes)
    action_infoset = codes_of(all_infosets[chosen_actions])
    infoset = action_infoset[action]

    cluster_index = encode_column(cluster or "subject")
    groups_subjects = codes_of(cluster_index, subject).max() > cluster_index.max()
    stratum = codes_of(infoset, cluster_index) if groups_subjects else infoset
    entry = codes_of(stratum, subject)
    entry_row = np.unique(entry, return_index=True)[1]

    entry_width = np.bincount(action_infoset)[infoset[entry_row]]
    first_action = np.searchsorted(action_infoset, infoset[entry_row])
    slot_offset = np.cumsum(entry_width) - entry_width - first_action
    slot_entry = np.repeat(np.arange(len(entry_row)), entry_width)
    slot = slot_offset[entry] + action

    rounds = _parse_rounds(data) if np.all(count == 1) else None
    labels = [name for game in data for names in game.game.names.strategies for name in names]
    flat_payoffs = np.concatenate([array for profile in payoffs for array in profile], dtype=float)
    return Panel(
        entry_subject=subject[entry_row],
        entry_stratum=stratum[entry_row],
        slot_entry=slot_entry,
        slot_action=np.arange(len(slot_entry)) - slot_offset[slot_entry],
        counts=np.bincount(slot, count, len(slot_entry)),
        action_infoset=action_infoset,
        action_label=codes_of(np.array([label.casefold() for label in labels])[chosen_actions]),
        action_payoff=flat_payoffs[chosen_actions],
        subject_sequence=None if rounds is None else _sort_choices(slot, subject, rounds[is_made]),
        entry_sequence=None if rounds is None else _sort_choices(slot, entry, rounds[is_made]),
    )


def _concatenate_choices(
    data: Sequence[Observations],
) -> tuple[Int[np.ndarray, " rows"], Float[np.ndarray, " rows"]]:
    """Return each row's action, as an index into the actions of all games, and its count."""
    actions = []
    counts = []
    offset = 0
    for observations in data:
        choices = observations.choices
        assert choices is not None
        actions.append(offset + choices.positions(observations.game.sizes))
        counts.append(choices.count)
        offset += sum(observations.game.sizes)
    return np.concatenate(actions), np.concatenate(counts)


def _parse_rounds(data: Sequence[Observations]) -> Float[np.ndarray, " rows"] | None:
    """Return the `round` column, or `None` if it is absent or is not numeric."""
    try:
        return np.concatenate([game.by_row("round").astype(float) for game in data])
    except ValueError:
        return None


def _sort_choices(
    slot: Int[np.ndarray, " rows"],
    series: Int[np.ndarray, " rows"],
    rounds: Float[np.ndarray, " rows"],
) -> ChoiceSequence | None:
    """Sort the rows by `series` and `rounds`; return `None` if a series repeats a round."""
    order = np.lexsort((rounds, series))
    has_predecessor = np.diff(series[order], prepend=-1) == 0
    if np.any(has_predecessor[1:] & (np.diff(rounds[order]) == 0)):
        return None
    return ChoiceSequence(slot[order], has_predecessor)
