"""Local paths, and writes that leave the whole file or none and say where a disk was full."""

import errno
import os
import secrets
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import xxhash

from linreg.base.errors import InputError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_ABANDONED_SECONDS = 6 * 3600


def with_home(location: str) -> Path:
    """A leading ~ that names no user's home, as in ~$book.xlsx, is part of a name."""
    return Path(os.path.expanduser(location))  # noqa: PTH111


@contextmanager
def writing(place: Path | str, scratch: Path | None = None) -> Iterator[None]:
    """Names the place in the error of a full disk, which names none or only the `scratch` file."""
    try:
        yield
    except OSError as error:
        if error.errno in NO_ROOM and error.filename in (None, scratch and str(scratch)):
            raise OSError(error.errno, os.strerror(error.errno), str(place)) from None
        raise


def writing_scratch() -> AbstractContextManager[None]:
    """Around writes to a file in the system's temporary folder."""
    return writing(f"a scratch file in {tempfile.gettempdir()} (TMPDIR moves it)")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch path that takes the place of `path` only if the block succeeds."""
    if path.is_char_device() or path.is_fifo():
        with writing(path):
            yield path
        return
    path = path.resolve()
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"cannot write {path}: it must be a file in an existing, writable folder")
    scratch = _scratch(path, secrets.token_hex(6))
    try:
        with writing(path, scratch):
            if path.exists():
                scratch.touch(path.stat().st_mode)
            yield scratch
            scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def _scratch(path: Path, token: str) -> Path:
    return path.with_name(f".{xxhash.xxh32_hexdigest(os.fsencode(path.name))}-{token}.tmp")


def remove_abandoned(path: Path) -> None:
    """Removes what writers of this path left when they were killed."""
    pattern = _scratch(path.resolve(), "*")
    with suppress(OSError):
        for scratch in pattern.parent.glob(pattern.name):
            if time.time() - scratch.stat().st_mtime > _ABANDONED_SECONDS:
                scratch.unlink()


def write_atomically(path: Path, data: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(data)
