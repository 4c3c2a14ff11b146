"""`sweep`: many trials of a JAX function, over a grid of designs."""

import concurrent.futures as futures
import contextlib
import functools
import itertools
import math
import operator
import os
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pyarrow as pa
from tqdm import tqdm

from quantal.sweeps import folder as folders
from quantal.sweeps.blocks import Job, run_trials
from quantal.sweeps.folder import Part
from quantal.sweeps.identity import agree, fingerprint
from quantal.sweeps.results import Sweep
from quantal.sweeps.workers import as_finished, workers_of
from quantal.text import briefly

MAX_TRIALS = 4_000_000_000
MAX_DESIGNS = 100_000
MAX_TRIALS_IN_MEMORY = 20_000_000
_CPU_WIDTH, _GPU_WIDTH = 4096, 1 << 18
_BLOCKS_PER_PART = 4


def sweep(
    fn: Callable,
    designs: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    trials: int | Sequence[int] = 1000,
    *,
    seed: int = 0,
    out: str | os.PathLike | None = None,
    client: Any = None,
    block_size: int | None = None,
    progress: bool | None = None,
) -> Sweep:
    """Run `fn(key, **design)` for `trials` random keys in each design, on every core or GPU.

    `designs` is a dict of lists, which stands for their grid, or a list of dicts. Floats reach
    `fn` as traced values. Integers, strings and booleans stay Python values, so they may set
    shapes, and each combination compiles once. `fn` returns a dict of numbers or arrays, with a
    `Status` under `"status"` if it has one.

    With `out`, rows stream to that folder, and the same call resumes or extends it. `client` is a
    `distributed.Client` or a scheduler's address. `block_size` is the number of trials in one
    `vmap`. A progress bar shows on a terminal, unless `progress` says otherwise.
    """
    listed, seed = _list_designs(designs), operator.index(seed)
    counts = [
        operator.index(n)
        for n in (trials if isinstance(trials, Sequence) else [trials] * len(listed))
    ]
    if len(counts) != len(listed) or min(counts) < 0 or not 0 < max(counts) <= MAX_TRIALS:
        raise ValueError(
            f"trials must be from 1 to {MAX_TRIALS:,}, as one number or one for each design"
        )
    if out is None and sum(counts) > MAX_TRIALS_IN_MEMORY:
        raise ValueError(
            f"more than {MAX_TRIALS_IN_MEMORY:,} trials need a folder to stream to: give out"
        )
    if block_size is not None and block_size < 1:
        raise ValueError(f"block_size must be at least 1, but is {block_size}")
    folder, identity = None if out is None else Path(out), {"seed": seed, "designs": listed}

    with contextlib.ExitStack() as stack:
        if folder:
            stack.enter_context(folders.writing(folder, identity))
        executor, workers = stack.enter_context(workers_of(client))
        widest = _CPU_WIDTH if jax.default_backend() == "cpu" else _GPU_WIDTH
        job = Job(
            getattr(fn, "sweep_token", None) or uuid.uuid4().hex,
            fn,
            seed,
            block_size or math.ceil(max(counts) / math.ceil(max(counts) / widest)),
        )
        turns = itertools.count()

        def submit(part: Part) -> futures.Future:
            return executor.submit(
                run_trials,
                job,
                part.design,
                listed[part.design],
                part.start,
                part.stop,
                next(turns),
            )

        done: dict[Part, pa.Table | None] = {}
        if folder:
            program = fingerprint(job, listed)
            whole, programs = _verified(folder, program, submit, workers)
            name = getattr(fn, "__qualname__", type(fn).__name__)
            record = functools.partial(
                folders.record, folder, {"function": name, **identity}, counts, programs
            )
            done = dict.fromkeys(folders.tidy(folder, whole, program))
        size = job.width * min(_BLOCKS_PER_PART, max(1, sum(counts) // (4 * workers * job.width)))
        stored = sum(max(0, min(part.stop, counts[part.design]) - part.start) for part in done)
        bar = stack.enter_context(
            tqdm(
                total=sum(counts),
                initial=stored,
                unit=" trials",
                unit_scale=True,
                disable=None if progress is None else not progress,
            )
        )
        wanted = (
            Part(design, start, min(start + size, stop))
            for design, first, stop in list(folders.missing(counts, done))
            for start in range(first, stop, size)
        )
        for number, (part, table) in enumerate(as_finished(wanted, submit, workers)):
            if folder and number == 0:
                record(finished=False)
            if folder:
                folders.write_part(folder, part, table, program)
            done[part] = None if folder else table
            bar.update(part.stop - part.start)
        if folder:
            record(finished=True)
    return Sweep(listed, counts, seed, folder, done)


def _list_designs(designs: Any) -> list[dict[str, Any]]:
    if designs is None or isinstance(designs, Mapping):
        axes = {
            name: list(values) if np.ndim(values) else [values]
            for name, values in (designs or {}).items()
        }
        designs = (
            dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())
        )
    listed = [
        {name: _plain(name, value) for name, value in design.items()}
        for design in itertools.islice(designs, MAX_DESIGNS + 1)
    ]
    if not 0 < len(listed) <= MAX_DESIGNS:
        raise ValueError(f"designs must list from 1 to {MAX_DESIGNS:,} designs")
    if any(design.keys() != listed[0].keys() for design in listed):
        raise ValueError("every design must give the same parameters")
    for name in listed[0]:
        kinds = {type(design[name]) for design in listed}
        if name in ("trial", "design", "status"):
            raise ValueError(
                f"a design cannot have a parameter {name!r}, which is a column of the sweep"
            )
        if kinds == {int, float}:
            listed = [design | {name: float(design[name])} for design in listed]
        elif len(kinds) > 1:
            raise ValueError(
                f"the values of {name!r} must all be numbers, all text or all booleans"
            )
    return listed


def _plain(name: str, value: Any) -> Any:
    value = value.item() if getattr(value, "shape", None) == () else value
    if not isinstance(value, int | float | str) or value != value:
        raise ValueError(
            f"{name!r} must be a number, text or a boolean in every design, not {briefly(value)}"
        )
    return value


def _verified(
    folder: Path, program: str | None, submit: Callable, workers: int
) -> tuple[list[Part], list[str | None]]:
    """The undamaged parts, once they are known to be this function's, and the programs behind them.

    With the same libraries, another program is another function. New libraries may change the
    program of the same function, so then every stored trial is run again and compared.
    """
    marks = {}
    for part in folders.parts_in(folder):
        with contextlib.suppress(folders.DamagedPart):
            marks[part] = folders.program_of(folders.read_part(folder, part))
    if not marks:
        return [], [program]
    manifest = folders.read_manifest(folder)
    other = ValueError(f"{folder} holds the results of another function; use a new folder")
    known = manifest["programs"] if program and program in manifest["programs"] else []
    comparable = program and manifest["programs"][-1]
    if comparable and not known and manifest["libraries"][-1] == folders.libraries():
        raise other
    doubtful = (part for part, mark in marks.items() if mark not in known)
    for part, fresh in as_finished(doubtful, submit, workers):
        if not agree(folders.read_part(folder, part), fresh):
            other.add_note(f"The trials in {part.name} now give other results.")
            raise other
    return list(marks), [*sorted(set(marks.values()) - {program}, key=str), program]
