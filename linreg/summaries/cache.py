"""A folder of results keyed by content. A damaged or outdated entry is simply a miss."""

import contextlib
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import xxhash

from linreg.base.parallel import ordered_map
from linreg.base.storage import pack, unpack, write_atomically
from linreg.reading.files import DataFile

T = TypeVar("T")

# Raise this whenever what is cached, or how a file is read, changes.
FORMAT = 2
_UNUSED_DAYS = 30
_CLOCK_TICK_NS = 2 * 10**9  # the coarsest that common file systems keep


class Cache:
    def __init__(self, folder: Path) -> None:
        self._root = folder
        self._folder = folder / f"v{FORMAT}"

    def has(self, key: str) -> bool:
        return os.access(f"{self._folder}/{key}", os.R_OK)

    def get(self, key: str, kind: type[T]) -> T | None:
        try:
            data = memoryview((self._folder / key).read_bytes())
        except OSError:
            return None
        if data[:16] != _checksum(key, data[16:]):
            return None
        self.keep(key)
        return unpack(data[16:], kind)

    def put(self, key: str, value: object) -> None:
        data = pack(value)
        self._folder.mkdir(parents=True, exist_ok=True)
        write_atomically(self._folder / key, _checksum(key, data) + data)

    def keep(self, key: str) -> None:
        with contextlib.suppress(OSError):
            os.utime(f"{self._folder}/{key}")

    def prune(self) -> None:
        oldest = time.time() - _UNUSED_DAYS * 86_400
        for entry in self._root.glob("v*/*"):
            with contextlib.suppress(OSError):
                if entry.stat().st_mtime < oldest:
                    entry.unlink()

    def content_digests(self, files: Sequence[DataFile]) -> dict[str, str]:
        """Each file's digest by label. A local file is hashed again only after it was touched."""
        key = xxhash.xxh3_128_hexdigest(f"digests {Path(files[0].path).parent}".encode())
        known = self.get(key, dict[str, str]) or {}
        settled_before = time.time_ns() - _CLOCK_TICK_NS
        stamps = [stamp(file) for file in files]
        digests = {
            file.label: known.get(str(mark), "") for file, mark in zip(files, stamps, strict=True)
        }
        unknown = [file for file in files if not digests[file.label]]
        if unknown:
            found = ordered_map(DataFile.content_digest, unknown)
            digests |= zip((file.label for file in unknown), found, strict=True)
            # A file written within the last tick could change again and keep its stamp.
            settled = {
                str(mark): digests[file.label]
                for file, mark in zip(files, stamps, strict=True)
                if mark and mark[0] < settled_before
            }
            self.put(key, settled)
        return digests


def stamp(file: DataFile) -> tuple[int, ...]:
    """Changes with any write to a local file: unlike the modified time, ctime cannot be set."""
    if not file.is_local:
        return ()
    try:
        status = os.stat(file.path)  # noqa: PTH116
    except OSError:
        return ()
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino


def _checksum(key: str, data: bytes | memoryview) -> bytes:
    return xxhash.xxh3_128_digest(data, seed=xxhash.xxh3_64_intdigest(key.encode()))
