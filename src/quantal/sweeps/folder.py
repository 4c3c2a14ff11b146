"""A sweep on disk: a manifest, and a Parquet file for each finished range of trials.

A file appears whole or not at all, and its name says which trials it holds, so the folder is its
own record of progress. pandas skips the names that start with `_` or `.`.
"""

import contextlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import filelock
import pyarrow as pa
import pyarrow.parquet as pq

from quantal.storage import UNFINISHED, write_atomically
from quantal.version import __version__

FORMAT, VERSION = "quantal.sweep", 2
MANIFEST, _LOCK = "_manifest.json", ".lock"
_PART = re.compile(r"design(\d+)-trials(\d+)-(\d+)\.parquet")
_CLUTTER = (_LOCK, ".DS_Store")
_PROGRAM = b"quantal.program"
_LIBRARIES = ("jax", "jaxlib", "numpy", "pyarrow", "equinox", "optax")


class Part(NamedTuple):
    design: int
    start: int
    stop: int

    @property
    def name(self) -> str:
        return f"design{self.design:06}-trials{self.start:010}-{self.stop:010}.parquet"


def parts_in(folder: Path) -> list[Part]:
    matches = (_PART.fullmatch(file.name) for file in folder.iterdir())
    return sorted(Part(*map(int, match.groups())) for match in matches if match)


def missing(counts: Sequence[int], parts: Iterable[Part]) -> Iterator[Part]:
    """The ranges of trials that no part holds."""
    by_design = {
        key: list(group) for key, group in itertools.groupby(sorted(parts), lambda p: p.design)
    }
    for design, count in enumerate(counts):
        position = 0
        for part in [*by_design.get(design, []), Part(design, count, count)]:
            if position < min(part.start, count):
                yield Part(design, position, min(part.start, count))
            position = max(position, part.stop)


def without_overlaps(parts: Iterable[Part]) -> Iterator[tuple[Part, int]]:
    """Each part in order, with the first of its trials that no earlier part holds."""
    reached: dict[int, int] = {}
    for part in sorted(parts, key=lambda part: (part.design, part.start, -part.stop)):
        yield part, max(part.start, reached.get(part.design, 0))
        reached[part.design] = max(part.stop, reached.get(part.design, 0))


def read_manifest(folder: Path) -> dict:
    try:
        manifest = json.loads((folder / MANIFEST).read_text("utf-8"))
    except FileNotFoundError, ValueError:
        manifest = None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise ValueError(f"{folder} is not a sweep: it has no readable {MANIFEST}")
    if manifest["version"] == 1:
        # It recorded neither its function's program nor whether it had finished.
        return manifest | {"programs": [None], "finished": [0] * len(manifest["trials"])}
    if manifest["version"] != VERSION:
        raise ValueError(
            f"{folder} has format version {manifest['version']}, from a newer quantal; "
            "upgrade to read it"
        )
    return manifest


def _refuse_other_contents(folder: Path, identity: dict) -> None:
    names = [file.name for file in folder.iterdir()] if folder.exists() else []
    known = MANIFEST in names
    for name in names:
        if not (
            name in (MANIFEST, *_CLUTTER) or _is_draft(name) or (known and _PART.fullmatch(name))
        ):
            raise ValueError(
                f"{folder} holds other files, such as {name}; give the sweep a folder of its own"
            )
    stored = read_manifest(folder) if known else identity
    for key, value in identity.items():
        if json.dumps(stored[key], sort_keys=True) != json.dumps(value, sort_keys=True):
            raise ValueError(
                f"{folder} holds another sweep, with {key} {stored[key]!r:.300}; use a new folder"
            )


def _is_draft(name: str) -> bool:
    inner = name.removeprefix(".").removesuffix(UNFINISHED)
    return name.endswith(UNFINISHED) and (inner == MANIFEST or bool(_PART.fullmatch(inner)))


@contextlib.contextmanager
def writing(folder: Path, identity: dict) -> Iterator[None]:
    """Hold the folder for the sweep with this `identity`, or refuse it untouched."""
    _refuse_other_contents(folder, identity)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        # The system releases this lock when its process dies, however it dies.
        held = filelock.FileLock(folder / _LOCK, fallback_to_soft=False).acquire(blocking=False)
    except filelock.Timeout:
        raise ValueError(
            f"another run is writing to {folder}; wait for it, or use a new folder"
        ) from None
    except OSError as error:
        cause = f"cannot lock the folder ({error.strerror}); use one on a file system that can"
        raise OSError(error.errno, cause, str(folder)) from None
    with held:
        _refuse_other_contents(folder, identity)
        yield


def libraries() -> dict[str, str]:
    return {name: metadata.version(name) for name in _LIBRARIES} | {"quantal": __version__}


def record(
    folder: Path, identity: dict, trials: list[int], programs: list[str | None], finished: bool
) -> None:
    """Add a run to the manifest. `programs` are those known to give the same results."""
    for file in folder.iterdir():
        if _is_draft(file.name):
            file.unlink()
    earlier = read_manifest(folder) if (folder / MANIFEST).exists() else {}
    manifest = {"format": FORMAT, "version": VERSION, **identity}
    for key, counts in (("trials", trials), ("finished", [n * finished for n in trials])):
        manifest[key] = list(map(max, counts, earlier.get(key, counts), strict=True))
    for key, added in (("programs", programs), ("libraries", [libraries()])):
        manifest[key] = [each for each in earlier.get(key, []) if each not in added] + added
    if manifest != earlier:
        write_atomically(folder / MANIFEST, json.dumps(manifest, indent=1).encode())


def write_part(folder: Path, part: Part, table: pa.Table, program: str | None) -> None:
    buffer = pa.BufferOutputStream()
    # Random floats do not repeat, so a dictionary would only cost time.
    repetitive = [
        field.name
        for field in table.schema
        if not pa.types.is_floating(field.type) and field.name != "trial"
    ]
    marked = table.replace_schema_metadata({_PROGRAM: program} if program else None)
    pq.write_table(marked, buffer, use_dictionary=repetitive, write_page_checksum=True)
    write_atomically(folder / part.name, memoryview(buffer.getvalue()))


class DamagedPart(ValueError):
    pass


def read_part(folder: Path, part: Part, columns: list[str] | None = None) -> pa.Table:
    path = folder / part.name
    with path.open("rb") as file:
        try:
            table = pq.ParquetFile(file, page_checksum_verification=True).read(columns, False)
            if len(table) == part.stop - part.start:
                return table
        except pa.ArrowException, OSError:
            pass
    raise DamagedPart(f"{path} is damaged; run the sweep again to redo its trials")


def program_of(table: pa.Table) -> str | None:
    return (table.schema.metadata or {}).get(_PROGRAM, b"").decode() or None


def tidy(folder: Path, whole: Iterable[Part], program: str | None) -> list[Part]:
    """Drop the damaged parts and the second copy of any trial, and list what is left."""
    kept = []
    for part, first in without_overlaps(whole):
        if part.start < first < part.stop:
            rest = read_part(folder, part).slice(first - part.start)
            write_part(folder, part._replace(start=first), rest, program)
        if first < part.stop:
            kept.append(part._replace(start=first))
    for part in set(parts_in(folder)) - set(kept):
        (folder / part.name).unlink()
    return kept
