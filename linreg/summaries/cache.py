"""A folder of results keyed by content. A damaged or outdated entry is simply a miss."""

import contextlib
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import xxhash

from linreg.base.files import write_atomically
from linreg.base.parallel import ordered_map
from linreg.base.storage import pack, unpack
from linreg.sources.partition import Partition

T = TypeVar("T")

# Raise this whenever what is cached, or how a file is read, changes.
FORMAT = 4
_UNUSED_DAYS = 30


class Cache:
    def __init__(self, folder: Path) -> None:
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

    def supersede(self, series: str, key: str, value: object) -> None:
        """Puts the newest entry of a series, and deletes the one before it."""
        pointer = f"{series}-newest"
        if (before := self.get(pointer, str)) not in (None, key):
            (self._folder / str(before)).unlink(missing_ok=True)
        self.put(key, value)
        self.put(pointer, key)

    def keep(self, key: str) -> None:
        with contextlib.suppress(OSError):
            os.utime(f"{self._folder}/{key}")

    def prune(self) -> None:
        oldest = time.time() - _UNUSED_DAYS * 86_400
        for entry in self._folder.parent.glob("v*/*"):
            with contextlib.suppress(OSError):
                if entry.stat().st_mtime < oldest:
                    entry.unlink()

    def identify(self, partitions: Sequence[Partition]) -> list[Partition]:
        """With their versions known. Only those with a new stamp are read for that."""
        folder = partitions[0].label.rpartition("/")[0]
        key = xxhash.xxh3_128_hexdigest(f"digests {folder}".encode())
        known = self.get(key, dict[str, str]) or {}
        unknown = [each for each in partitions if each.stamp not in known]
        fresh = iter(list(ordered_map(lambda each: each.identified(None), unknown)))
        identified = [
            each.identified(known[each.stamp]) if each.stamp in known else next(fresh)
            for each in partitions
        ]
        if any(each.stamp for each in unknown):
            self.put(key, {each.stamp: each.digest for each in identified if each.stamp})
        return identified


def _checksum(key: str, data: bytes | memoryview) -> bytes:
    return xxhash.xxh3_128_digest(data, seed=xxhash.xxh3_64_intdigest(key.encode()))
