"""Running a range of one design's trials, on whichever process or device is asked to."""

import collections
import dataclasses
import functools
import hashlib
import json
import threading
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa

from quantal import cache
from quantal.compiling import BATCHED
from quantal.equilibrium.solution import Solution
from quantal.status import MESSAGES, Status

_COMPILING = threading.Lock()
_MAX_COLUMNS = 10_000


def _design_key(seed: int, design: Mapping[str, Any]) -> np.ndarray:
    digest = hashlib.sha256(json.dumps([seed, dict(design)], sort_keys=True).encode()).digest()
    return np.frombuffer(digest[:8], "<u4").astype(np.uint32)


def _key(design_key: Any, trial: Any) -> jax.Array:
    return jax.random.fold_in(jax.random.wrap_key_data(design_key, impl="threefry2x32"), trial)


def trial_key(seed: int, design: Mapping[str, Any], trial: int) -> jax.Array:
    """The random key of one trial. `fn(trial_key(...), **design)` rebuilds that trial alone."""
    return _key(_design_key(seed, design), trial)


@dataclasses.dataclass(frozen=True)
class Job:
    """What every block of a sweep shares. Jobs with one `token` share their compiled code.

    A sweep gets a new token, as the values that its function captured may have changed, unless
    the function promises otherwise with a `sweep_token` of its own.
    """

    token: str
    fn: Callable = dataclasses.field(compare=False)
    seed: int
    width: int


def split_design(job: Job, design: Mapping[str, Any]) -> tuple[tuple, dict[str, float]]:
    """What is compiled in, and the numbers that are traced."""
    also = getattr(job.fn, "sweep_traces", ())
    numbers = {name: v for name, v in design.items() if isinstance(v, float) or name in also}
    return tuple((k, type(v), v) for k, v in design.items() if k not in numbers), numbers


def traced(job: Job, static: tuple, numbers: tuple[str, ...], device: Any = None) -> Any:
    def block(design_key: jax.Array, first: jax.Array, values: jax.Array) -> Any:
        design = {name: value for name, _, value in static} | dict(
            zip(numbers, values, strict=True)
        )
        trials = first + jnp.arange(job.width, dtype=jnp.uint32)
        return jax.vmap(lambda trial: job.fn(_key(design_key, trial), **design))(trials)

    example = (np.zeros(2, np.uint32), np.uint32(0), np.zeros(len(numbers)))
    return jax.jit(block).trace(*jax.device_put(example, device))


@functools.lru_cache(maxsize=64)
def _compile(job: Job, static: tuple, numbers: tuple[str, ...], device: Any) -> Callable:
    def make() -> jax.stages.Compiled:
        options = BATCHED if jax.default_backend() == "cpu" else None
        return traced(job, static, numbers, device).lower().compile(options)

    # Only a function with a token of its own promises to stay as it is.
    is_kept = cache.is_on() and hasattr(job.fn, "sweep_token")
    description = job.fn, job.width, static, numbers, jax.config.jax_enable_x64
    compiled = cache.kept(description, make) if is_kept else make()
    return lambda *args: compiled(*jax.device_put(args, device))


def run_trials(
    job: Job, index: int, design: Mapping[str, Any], start: int, stop: int, turn: int = 0
) -> pa.Table:
    """One row for each trial from `start` up to `stop`. `turn` picks the device."""
    static, numbers = split_design(job, design)
    devices = jax.local_devices()
    with _COMPILING:
        block = _compile(job, static, tuple(numbers), devices[turn % len(devices)])
    key, values = _design_key(job.seed, design), np.array(list(numbers.values()), float)
    results = [
        jax.device_get(block(key, np.uint32(first), values))
        for first in range(start, stop, job.width)
    ]
    count = stop - start
    outputs = _columns(jax.tree.map(lambda *pieces: np.concatenate(pieces)[:count], *results))
    if "status" not in outputs:
        floats = [
            np.isnan(a)
            for a in outputs.values()
            if isinstance(a, np.ndarray) and a.dtype.kind == "f"
        ]
        outputs["status"] = _categories(
            np.any([np.zeros(count, bool), *floats], axis=0), ["ok", "nan"]
        )
    given = {"trial": np.arange(start, stop), "design": np.full(count, index, np.int32)}
    given |= {
        name: _categories(np.zeros(count), [v]) if isinstance(v, str) else np.full(count, v)
        for name, v in design.items()
    }
    if clash := given.keys() & outputs.keys():
        raise ValueError(
            f"the function returns {min(clash)!r}, which is already a column of the sweep"
        )
    return pa.table(given | outputs)


def _categories(codes: np.ndarray, names: list[str]) -> pa.Array:
    return pa.DictionaryArray.from_arrays(codes.astype(np.int8), names)


def _as_users_see(node: Any) -> Any:
    if not isinstance(node, Solution):
        return node
    return collections.OrderedDict((name, getattr(node, name)) for name in Solution.SHOWN)


def _columns(results: Any) -> dict[str, Any]:
    """A column for each number: `probs_0`, `probs_1` and so on for an array."""
    columns: dict[str, Any] = {}
    results = jax.tree.map(_as_users_see, results, is_leaf=lambda node: isinstance(node, Solution))
    for path, leaf in jax.tree.leaves_with_path(
        results, is_leaf=lambda node: isinstance(node, Status)
    ):
        name = jax.tree_util.keystr(path, simple=True, separator="_") or "value"
        array = np.asarray(leaf)
        if len(columns) + array[0].size > _MAX_COLUMNS:
            raise ValueError(
                f"a trial returns more than {_MAX_COLUMNS:,} numbers; summarise them in the "
                "function"
            )
        for position in np.ndindex(array.shape[1:]):
            column, label = array[(slice(None), *position)], "_".join([name, *map(str, position)])
            if label in columns:
                raise ValueError(
                    f"two of the function's results make a column {label!r}; rename one"
                )
            columns[label] = (
                _categories(column, list(MESSAGES)) if isinstance(leaf, Status) else column
            )
    return columns
