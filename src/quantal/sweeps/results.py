"""A sweep's results, in memory or on disk, read a part at a time."""

import collections
import dataclasses
import itertools
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
import pyarrow as pa

from quantal.sweeps import folder as folders
from quantal.sweeps.blocks import trial_key
from quantal.sweeps.folder import Part


@dataclasses.dataclass
class Moments:
    """A running count, mean and sum of squared deviations."""

    count: int = 0
    mean: float = np.nan
    squares: float = 0.0

    def add(self, values: np.ndarray) -> None:
        if len(values):
            mean, total = values.mean(dtype=float), self.count + len(values)
            shift = mean - self.mean if self.count else 0.0
            self.squares += ((values - mean) ** 2).sum() + shift**2 * self.count * len(
                values
            ) / total
            self.mean, self.count = mean - shift * self.count / total, total

    @property
    def std_error(self) -> float:
        return (self.squares / (self.count - 1) / self.count) ** 0.5 if self.count > 1 else np.nan


@dataclasses.dataclass(frozen=True)
class Sweep:
    """One row for each trial, with its `trial` number, `design` number, parameters and `status`."""

    designs: list[dict[str, Any]]
    trials: list[int]
    seed: int
    folder: Path | None
    parts: dict[Part, Any] = dataclasses.field(repr=False)

    def batches(
        self, columns: Sequence[str] | None = None, design: int | None = None
    ) -> Iterator[pa.Table]:
        """The rows in order, a part at a time, so that memory does not grow with the sweep."""
        names = None if columns is None else list(columns)
        parts = (part for part in self.parts if design in (None, part.design))
        for part, first in folders.without_overlaps(parts):
            if first < (stop := min(part.stop, self.trials[part.design])):
                table = self.parts[part]
                table = folders.read_part(self.folder, part, names) if self.folder else table
                table = table if names is None else table.select(names)
                yield table.replace_schema_metadata().slice(first - part.start, stop - first)

    def to_frame(self, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """Every row at once."""
        return pa.concat_tables(self.batches(columns), promote_options="default").to_pandas()

    def summary(self) -> pd.DataFrame:
        """For each design: the count of each status, and each result's mean and its standard error.

        Means leave out values that are not finite; `NAME_count` says how many are left. A
        parameter that shares its name with one of these columns becomes `NAME_parameter`.
        """
        rows, seen = [], set[str]()
        for index, design in enumerate(self.designs):
            statuses: collections.Counter = collections.Counter()
            moments: dict[str, Moments] = collections.defaultdict(Moments)
            for table in self.batches(design=index):
                statuses.update(count_statuses(table))
                for name in table.column_names:
                    if name not in (
                        "trial",
                        "design",
                        "status",
                        *design,
                    ) and not pa.types.is_dictionary(table[name].type):
                        values = table[name].to_numpy().astype(float)
                        moments[name].add(values[np.isfinite(values)])
            row: dict[str, float] = {
                "trials": statuses.total(),
                **{f"status_{name}": n for name, n in statuses.items()},
            }
            for name, each in moments.items():
                row |= {
                    f"{name}_mean": each.mean,
                    f"{name}_se": each.std_error,
                    f"{name}_count": each.count,
                }
            rows.append(row)
            seen |= statuses.keys()
        frame, parameters = pd.DataFrame(rows), pd.DataFrame(self.designs)
        frame = frame.fillna({f"status_{name}": 0 for name in seen})
        for name in set(parameters) & set(frame):
            free = (name + "_parameter" * n for n in itertools.count(1))
            new = next(each for each in free if each not in frame and each not in parameters)
            parameters = parameters.rename(columns={name: new})
        return pd.concat([parameters, frame], axis=1)

    def key(self, trial: int, design: int = 0) -> jax.Array:
        """A trial's random key: `fn(sweep.key(trial, d), **sweep.designs[d])` rebuilds it."""
        return trial_key(self.seed, self.designs[design], trial)


def count_statuses(table: pa.Table) -> dict[str, int]:
    return {
        str(each["values"]): each["counts"] for each in table["status"].value_counts().to_pylist()
    }


def open_sweep(folder: str | os.PathLike) -> Sweep:
    """The trials that a folder holds so far. It warns if the sweep is unfinished."""
    path = Path(folder)
    manifest, parts = folders.read_manifest(path), folders.parts_in(path)
    for part in parts:
        if folders.program_of(folders.read_part(path, part, [])) not in manifest["programs"]:
            raise ValueError(f"{path / part.name} comes from another sweep or function; remove it")
    if lost := next(folders.missing(manifest["finished"], parts), None):
        raise ValueError(
            f"{path} has lost trials {lost.start} to {lost.stop - 1} of design {lost.design}; "
            "run the sweep again to redo them"
        )
    if left := sum(part.stop - part.start for part in folders.missing(manifest["trials"], parts)):
        warnings.warn(
            f"{path} is unfinished: {left:,} of its {sum(manifest['trials']):,} trials are missing",
            stacklevel=2,
        )
    return Sweep(
        manifest["designs"], manifest["trials"], manifest["seed"], path, dict.fromkeys(parts)
    )
