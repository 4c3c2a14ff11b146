"""Reading text, and writing files that are either whole or absent."""

import contextlib
import os
import stat
from pathlib import Path

MAX_FILE_BYTES = 1 << 30
UNFINISHED = ".unfinished"


def refuse_if_huge(path: Path) -> None:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MB")


def read_text(path: Path, encoding: str, length: int = -1) -> str:
    """The whole text, or its first `length` characters."""
    refuse_if_huge(path)
    try:
        with path.open(encoding=encoding) as file:
            return file.read(length)
    except UnicodeError:
        raise ValueError(
            f"{path} is not {encoding.removesuffix('-sig')} text; save it as UTF-8, "
            "or give its encoding, such as cp1252 or utf-16"
        ) from None


def write_atomically(path: Path, content: bytes | memoryview, new_file_mode: int = 0o666) -> None:
    """After a crash or a full disk, `path` is as it was before, or complete.

    A link is followed, and a file that is replaced keeps its mode and, if it may, its owner.
    """
    try:
        old = path.stat() if path.exists() else None
        if old and not stat.S_ISREG(old.st_mode):
            # A pipe or a device cannot be replaced, only written to.
            path.write_bytes(content)
        else:
            _replace(path.resolve(), content, old, new_file_mode)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def _replace(
    target: Path, content: bytes | memoryview, old: os.stat_result | None, new_file_mode: int
) -> None:
    draft = target.with_name(f".{target.name}{UNFINISHED}")
    mode = stat.S_IMODE(old.st_mode) if old else new_file_mode
    draft.unlink(missing_ok=True)
    try:
        # The draft is never more open than the file that it replaces.
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if old:
            with contextlib.suppress(PermissionError, AttributeError):
                os.chown(draft, old.st_uid, old.st_gid)
            draft.chmod(mode)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
