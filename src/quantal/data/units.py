"""Who made each choice: subjects, or clusters where subjects keep no type."""

import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from quantal.data.codes import codes_of, numbered
from quantal.data.observations import Observations
from quantal.parameters import any_traced

_SHORTEST_PANEL = 32


class SplitSubject(ValueError):
    pass


class Units(eqx.Module):
    """A row for each unit, with a cell for every strategy that was open to it, chosen or not."""

    slots: Int[Array, "units cells"]
    shares: Float[Array, "units cells"]
    """Of each strategy's total, so that the cells follow when totals change or have gradients."""
    role: Int[Array, " units"]
    cluster: Int[Array, " units"]
    longest: int = eqx.field(static=True)
    """At least as many choices as any subject makes, or 0 if the units are only clusters."""

    def cells(self, totals: Float[Array, " slots"]) -> Float[Array, "units cells"]:
        return self.shares * totals[self.slots]


def make_units(
    parts: Sequence[tuple[int, Observations]],
    slots: np.ndarray,
    cluster: str | None,
    by_subject: bool,
    by_role: bool,
) -> tuple[Units, np.ndarray]:
    """The units, and each one's subject. `slots` places the strategies of all the `parts`."""
    rows = [_rows(part) for _, part in parts]
    roles, places, counts, most = zip(*rows, strict=True)
    role, local, most = map(np.concatenate, (roles, places, most))
    part_of = np.repeat(np.arange(len(parts)), [len(each[0]) for each in rows])
    position = local + np.cumsum([0, *(sum(part.game.sizes) for _, part in parts)])[part_of]

    def column(name: str) -> np.ndarray:
        if name == "game":
            return np.array([game for game, _ in parts])[part_of]
        values = np.concatenate([part.by_row(name) for _, part in parts])
        if np.any(values == "") if values.dtype.kind == "U" else np.any(values != values):
            raise ValueError(f"column {name!r} is empty in some rows")
        return values

    clusters = codes_of(column(cluster)) if cluster else np.zeros(len(role), int)
    subjects = column("subject") if by_subject else clusters
    unit = codes_of(subjects, role) if by_role else codes_of(subjects)
    first_row = np.full(unit.max() + 1, len(unit))
    np.minimum.at(first_row, unit, np.arange(len(unit)))
    if np.any(clusters != clusters[first_row][unit]):
        raise SplitSubject(
            f"a subject appears under several values of {cluster!r}, so it cannot be the cluster"
        )

    # A block is one unit's cells at one decision point.
    sizes = np.concatenate([part.game.form.all_points for _, part in parts])
    starts = np.cumsum(sizes) - sizes
    blocks, block_of = numbered(unit * len(sizes) + np.searchsorted(starts, position, "right") - 1)
    owner, population = np.divmod(blocks, len(sizes))
    widths = sizes[population]
    before = np.cumsum(widths) - widths
    first_cell = before - before[np.searchsorted(owner, owner)]
    within = np.arange(widths.sum()) - np.repeat(before, widths)
    positions = np.zeros((len(first_row), (first_cell + widths).max()), np.int32)
    positions[np.repeat(owner, widths), np.repeat(first_cell, widths) + within] = (
        np.repeat(starts[population], widths) + within
    )
    cell = first_cell[block_of] + position - starts[population][block_of]
    count = (jnp if any_traced(counts) else np).concatenate(counts)
    totals = _sums(count, position, sizes.sum())
    shares = count / (totals + (totals == 0))[position]
    shares = _sums(shares, unit * positions.shape[1] + cell, positions.size).reshape(
        positions.shape
    )
    longest = _longest(unit, most)
    units = Units(
        slots[positions],
        shares,
        role[first_row] * by_role,
        clusters[first_row],
        longest * by_subject,
    )
    return units, subjects[first_row]


def _longest(unit: np.ndarray, count: np.ndarray) -> int:
    # A power of two lets panels of about one length share their compiled code.
    return 1 << math.ceil(math.log2(max(np.bincount(unit, count).max(), _SHORTEST_PANEL)))


def blank_panel(unit: np.ndarray, count: np.ndarray, dtype: Any) -> Units:
    """One subject who has chosen nothing yet, in a panel as long as these rows make."""
    none = np.zeros(1, np.int32)
    return Units(none[None], none[None].astype(dtype), none, none, _longest(unit, count))


def _sums(values: Any, places: np.ndarray, count: int) -> Any:
    if any_traced(values):
        return jax.ops.segment_sum(values, places, count)
    return np.bincount(places, values, count)


def _rows(part: Observations) -> tuple[np.ndarray, np.ndarray, Any, np.ndarray]:
    """Role, position, count and largest count of each row. Totals have a row for each strategy."""
    sizes, rows = part.game.sizes, part.choices
    if rows is not None and part.listed is not None:
        return rows.role, rows.positions(sizes), rows.count, part.listed.count
    ones = np.ones(sum(sizes))
    return np.repeat(np.arange(len(sizes)), sizes), np.arange(sum(sizes)), ones, ones
