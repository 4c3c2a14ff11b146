"""Keeping compiled programs between runs.

JAX's own cache saves compiling, but traces a function again to find its key, and does not check
what it reads. Here the key is what tracing depends on, and each entry carries a checksum.
"""

import contextlib
import functools
import hashlib
import importlib.metadata
import io
import os
import pickle
import stat
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any
lazy from compression import zstd

import equinox as eqx
import jax
import jax.extend.backend
import jaxlib
import numpy as np
lazy import platformdirs

from quantal import jax_internals
from quantal.storage import write_atomically

_MOST_BYTES = 1 << 30
_SUFFIX = ".program"
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_KNOWN_CODE = ("builtins", "equinox", "jax", "jaxlib", "numpy", "quantal")


class _Loaded(dict):
    cache_clear = dict.clear
    __hash__ = object.__hash__  # type: ignore[assignment]


_folder: Path | None = None
_loaded = _Loaded()
# So that `jax.clear_caches` frees these programs with JAX's own.
jax.extend.backend.register_backend_cache(_loaded, "quantal's programs")


def keep_compiled_code() -> None:
    """Keep quantal's compiled programs between runs, as the command line does.

    They go in your user cache folder, or in `JAX_COMPILATION_CACHE_DIR`, up to 1 GiB. Programs that
    hold a function or class of your own are not kept, since that code may change. Loading a program
    runs its code, so a directory that another user can write to is not used, by quantal or by JAX.
    """
    global _folder
    configured = jax.config.values["jax_compilation_cache_dir"]
    # A URL names a directory only to JAX.
    if configured == "" or "://" in (configured or ""):
        return
    if configured and not _prepare_private_directory(Path(configured)):
        warnings.warn(
            f"the compilation cache {configured} is not used, because it is not a directory that "
            "only this user can write to",
            stacklevel=2,
        )
        jax.config.update("jax_enable_compilation_cache", False)
        jax_internals.reset_cache_of_jax()
        configured = None
    directory = Path(configured or platformdirs.user_cache_path("quantal"))
    # A stored program is tied to its device.
    is_usable = jax.device_count() == 1 and _prepare_private_directory(directory)
    _folder = directory if is_usable else None


def _is_private(status: os.stat_result) -> bool:
    """Return whether only this user can write to a file. Windows does not report that here."""
    if not hasattr(os, "geteuid"):
        return False
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _prepare_private_directory(directory: Path) -> bool:
    """Create `directory` if necessary, and return whether only this user can write to it."""
    try:
        directory.mkdir(0o700, parents=True, exist_ok=True)
        return _is_private(directory.stat()) or _is_in_windows_profile(directory)
    except OSError:
        return False


def _is_in_windows_profile(path: Path) -> bool:
    """By default, Windows lets no other user write within a user's profile."""
    return os.name == "nt" and path.resolve().is_relative_to(Path.home())


def _read_private_file(path: Path) -> bytes:
    """Return the contents of `path`, or nothing if another user could have written them."""
    with path.open("rb") as file:
        # The open file is checked, so that it cannot be replaced after the check.
        is_trusted = _is_private(os.fstat(file.fileno())) or _is_in_windows_profile(path)
        return file.read() if is_trusted else b""


def is_on() -> bool:
    return _folder is not None


def kept(description: Any, make: Callable[[], jax.stages.Compiled]) -> jax.stages.Compiled:
    """The program that `make` compiles, which `description` and our own code must determine."""
    if (program := _loaded.get(description)) is None:
        program = _loaded[description] = _stored(description, make)
    return program


def _stored(description: Any, make: Callable[[], jax.stages.Compiled]) -> jax.stages.Compiled:
    if _folder is None or (described := _described(description)) is None:
        return make()
    key = hashlib.sha256(_surroundings() + described).hexdigest()
    entry = _folder / (key + _SUFFIX)
    # Whatever keeps an entry from loading, compiling is the remedy.
    with contextlib.suppress(Exception):
        stored = _read_private_file(entry)
        checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if checksum == _checksum(key, content):
            with contextlib.suppress(OSError):
                entry.touch()
            return jax_internals.load_program(pickle.loads(zstd.decompress(content)))
    with jax_internals.past_the_cache_of_jax():
        program = make()
    # JAX raises ValueError or NotImplementedError for a program that it cannot serialise.
    with contextlib.suppress(OSError, ValueError, NotImplementedError, jax.errors.JaxRuntimeError):
        content = zstd.compress(pickle.dumps(jax_internals.dump_program(program)))
        entry.unlink(missing_ok=True)
        write_atomically(entry, _checksum(key, content) + content, new_file_mode=0o600)
        _drop_least_recent(_folder)
    return program


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def _drop_least_recent(folder: Path) -> None:
    entries, total = {path: path.stat() for path in folder.glob(f"*{_SUFFIX}")}, 0
    for path in sorted(entries, key=lambda path: -entries[path].st_mtime_ns):
        if (total := total + entries[path].st_size) > _MOST_BYTES:
            path.unlink(missing_ok=True)


@functools.cache
def _installation() -> bytes:
    digest = hashlib.sha256(jax_internals.machine())
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(source.read_bytes())
    libraries = [each.__version__ for each in (jax, jaxlib, eqx, np)]
    # Importing Optax takes longer than most cached commands do.
    libraries.append(importlib.metadata.version("optax"))
    return digest.digest() + repr([sys.version, libraries, os.process_cpu_count()]).encode()


def _surroundings() -> bytes:
    settings = {name: v for name, v in jax.config.values.items() if "cache" not in name}
    return _installation() + repr([sorted(settings.items()), os.getenv("XLA_FLAGS")]).encode()


class _Describer(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        named = value if hasattr(value, "__qualname__") else type(value)
        if named.__module__.partition(".")[0] not in _KNOWN_CODE:
            raise pickle.PicklingError(f"the name of {named} does not say what it computes")
        return NotImplemented


def _described(value: Any) -> bytes | None:
    """`None` if the value holds code that is not ours."""
    describer = _Describer(file := io.BytesIO())
    # Without a memo, equal values give equal bytes.
    describer.fast = True
    try:
        describer.dump(value)
    except pickle.PicklingError, TypeError, AttributeError, ValueError:
        return None
    return file.getvalue()
