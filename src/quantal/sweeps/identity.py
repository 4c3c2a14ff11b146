"""Whether stored trials come from the function that is about to add to them."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pyarrow as pa

from quantal.sweeps.blocks import Job, split_design, traced

# A residual is below this, and has few significant bits, as it is all that a subtraction left.
_LARGEST_RESIDUAL = 1e-9


def fingerprint(job: Job, designs: Sequence[Mapping[str, Any]]) -> str | None:
    """A hash of the seed, the designs, and the function's program with its constants.

    It is `None` for a function that calls back into Python, whose program does not show it all.
    """
    digest = hashlib.sha256(json.dumps([job.seed, designs], sort_keys=True).encode())
    # Neither the size of a block, the device nor the order of names may matter.
    kinds = (split_design(job, dict(sorted(design.items()))) for design in designs)
    for static, numbers in dict.fromkeys((static, tuple(numbers)) for static, numbers in kinds):
        program = traced(dataclasses.replace(job, width=1), static, numbers)
        text = program.lower(lowering_platforms=("cpu",)).as_text()
        if re.search(r"custom_call @\w*python\w*callback", text):
            return None
        digest.update(_anonymous(text).encode())
        for constant in program.jaxpr.consts:
            is_key = jax.dtypes.issubdtype(constant.dtype, jax.dtypes.prng_key)
            digest.update(
                np.asarray(jax.random.key_data(constant) if is_key else constant).tobytes()
            )
    return digest.hexdigest()


def _anonymous(text: str) -> str:
    """With numbers for the names of the program's own functions."""
    numbers = {
        name: f"@{n}" for n, name in enumerate(re.findall(r"func\.func \w+ (@[^\s(]+)", text))
    }
    return re.sub(r"@[^\s(]+", lambda match: numbers.get(match[0], match[0]), text)


def agree(stored: pa.Table, fresh: pa.Table) -> bool:
    """Whether two runs of the same trials differ by no more than rounding, in every row."""
    return stored.column_names == fresh.column_names and all(
        _columns_agree(old.to_numpy(), new.to_numpy())
        for old, new in zip(stored.columns, fresh.columns, strict=True)
    )


def _columns_agree(old: np.ndarray, new: np.ndarray) -> bool:
    if old.dtype != new.dtype or old.dtype.kind != "f":
        return old.dtype == new.dtype and np.array_equal(old, new)
    both, eps = np.stack([old, new]), np.finfo(old.dtype).eps
    typical = np.median(np.r_[0, abs(old[np.isfinite(old)])])
    close = np.isclose(old, new, eps**0.45, 64 * eps * typical, equal_nan=True)
    small = np.where(abs(both) < _LARGEST_RESIDUAL, both, np.nan)
    leftover = (np.frexp(small)[0] * 2**24 % 1 == 0).all(0) & (old.dtype == np.float64)
    return bool(np.all(close | leftover))
