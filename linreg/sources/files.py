"""The files of a data set, as partitions."""

import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.fs as pafs
import xxhash

from linreg.base import storage
from linreg.base.errors import InputError, cause_of, counted, listed, redact
from linreg.base.parallel import ordered_map
from linreg.base.settings import Reading
from linreg.schema.chunk import WHOLE, Chunk, PendingChunk, Request, Share, matching
from linreg.sources.formats import readers
from linreg.sources.lakes import refuse_lake_files
from linreg.sources.locations import Listing, is_marker, list_location
from linreg.sources.partition import ChangedError, Constants, Partition, with_constants

_NETWORK_FAULT = re.compile(
    r"NETWORK_CONNECTION|curl|timed? ?out|Connection|SLOW_DOWN|UNAVAILABLE|INTERNAL|status 5", re.I
)
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_CLOCK_TICK_NS = 2 * 10**9  # the coarsest that common file systems keep
_SKIPPED_SHOWN = 50


class _State(NamedTuple):
    """What can be learnt of a file's content without reading it."""

    times_and_size: tuple[int, ...] = ()
    tag: str = ""  # an object store's own digest
    size: int = 0


@dataclass(frozen=True)
class DataFile:
    filesystem: pafs.FileSystem
    path: str
    label: str  # as the user would write it, without credentials
    state: _State  # when it was found
    stamp: str | None
    constants: Constants = ()
    # Other Hive keys in its path: columns only for a model that needs them.
    spare_constants: Constants = ()
    notices: Sequence[str] = ()
    digest: str = ""
    share: Share = WHOLE

    snapshot = ""

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, pafs.LocalFileSystem)

    @property
    def size(self) -> int:
        return self.state.size

    @property
    def version(self) -> str:
        return storage.digest(self.digest, self.constants, self.spare_constants)

    def identified(self, digest: str | None) -> Self:
        if not (digest := digest or self.state.tag):
            with self._reading(self.state):
                digest = self._hash()
                self._expect(self.state)
        return replace(self, digest=digest)

    def shares(self, count: int, options: Reading) -> list[Self]:
        """Itself in so many runs of rows, if its format allows. They have no versions."""
        with self._reading(self.state):
            if count < 2 or not readers.can_share(self.filesystem, self.path, options):
                return [self]
        return [replace(self, share=Share(number, count)) for number in range(count)]

    def chunks(self, request: Request) -> Iterator[PendingChunk]:
        request = replace(request, share=self.share)
        spare = tuple(pair for pair in self.spare_constants if matching(request.anchors, pair[:1]))
        state = self._starting_state()
        with self._reading(state):
            for pending in readers.read(self.filesystem, self.path, self.label, request):
                self._expect(state)
                yield partial(self._finish, pending, state, self.constants + spare)
            self._expect(state)

    def _finish(self, pending: PendingChunk, state: _State, constants: Constants) -> Chunk:
        with self._reading(state):
            return with_constants(pending(), constants)

    def _starting_state(self) -> _State:
        """The same bytes will do, if they were only touched or are a worker's own copy."""
        if self.is_local and self.digest:
            with self._reading(self.state):
                now = _state(self.filesystem, self.path)
                if now != self.state and self._hash() == self.digest:
                    return now
        return self.state

    def _hash(self) -> str:
        hasher = xxhash.xxh3_128()
        with self.filesystem.open_input_file(self.path) as stream:
            while block := stream.read_buffer(2**20):
                hasher.update(block)
        return hasher.hexdigest()

    def _expect(self, state: _State) -> None:
        if _state(self.filesystem, self.path) != state:
            raise ChangedError.of(self.label)

    @contextmanager
    def _reading(self, state: _State) -> Iterator[None]:
        try:
            with naming_faults(self.label, self.is_local):
                yield
        except InputError:
            with naming_faults(self.label, self.is_local):
                self._expect(state)  # a file that is half rewritten only looks faulty
            raise


def _state(filesystem: pafs.FileSystem, path: str) -> _State:
    try:
        if isinstance(filesystem, pafs.LocalFileSystem):
            status = os.stat(path)  # noqa: PTH116
            # Unlike the modified time, ctime cannot be set.
            marks = status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino
            return _State(marks, size=status.st_size)
        with filesystem.open_input_file(path) as stream:
            metadata, size = stream.metadata(), stream.size()
    except FileNotFoundError:
        return _State()
    if tag := metadata.get("ETag") or metadata.get("etag"):
        return _State(tag=tag.decode(), size=size)
    entry = filesystem.get_file_info(path)
    return _State((entry.mtime_ns or 0, size), size=size)


@contextmanager
def naming_faults(label: str, is_local: bool) -> Iterator[None]:
    try:
        yield
    except ChangedError:
        raise
    except (OSError, pa.ArrowException) as error:
        cause = cause_of(error)
        if not is_local and _NETWORK_FAULT.search(cause):
            raise ConnectionError(f"cannot reach {label}: {cause}") from None
        hint = (
            "; is it truncated or corrupt?" if is_local and not hasattr(error, "filename") else ""
        )
        raise InputError(f"cannot read {label}: {cause}{hint}") from None


def find_files(locations: Iterable[str]) -> list[Partition]:
    """The files that the locations name, each once, in a stable order."""
    locations, cleared = list(locations), set[tuple[str, str]]()
    found: dict[str, DataFile] = {}
    skipped: dict[str, str] = {}
    # A shell's wildcard also brings markers such as _SUCCESS.
    for location in [each for each in locations if not _is_local_marker(each)] or locations:
        with naming_faults(redact(location), "://" not in location):
            listing = list_location(location)
            refuse_lake_files(listing, cleared)
            for file in _files(listing):
                found.setdefault(file.path, file)
        for path in listing.skipped:
            skipped[path] = listing.label(path) if locations[1:] else path[len(listing.root) + 1 :]
    if not found:
        raise InputError("no data was given")
    first, *others = _with_telling_keys(list(found.values()))
    if unread := [label for path, label in skipped.items() if path not in found]:
        notice = (
            f"Skipped {counted(len(unread), 'file')} that did not look like a finished table: "
            f"{listed(map(_tail, unread), _SKIPPED_SHOWN)}; name a file to read it."
        )
        first = replace(first, notices=(notice,))
    return [first, *others]


def _tail(label: str) -> str:
    """Messages cut long names short, but a path's end is what tells it."""
    return label if len(label) <= 60 else "..." + label[-57:]


def _is_local_marker(location: str) -> bool:
    path = Path(location)
    # A spreadsheet's lock file has the ending of the workbook that is open.
    may_be_table = readers.has_table_ending(location) and not path.name.startswith("~$")
    return is_marker(path.name) and not may_be_table and path.is_file()


def _files(listing: Listing) -> Iterator[DataFile]:
    is_local = isinstance(listing.filesystem, pafs.LocalFileSystem)
    # A file written within the last tick could change again and keep its times.
    settled_before = time.time_ns() - _CLOCK_TICK_NS
    look = partial(_state, listing.filesystem)
    states = map(look, listing.tables) if is_local else ordered_map(look, listing.tables)
    above = _hive_keys(f"{listing.root}/")
    for path, state in zip(listing.tables, states, strict=True):
        marks = state.times_and_size
        stamp = str(marks) if is_local and marks and marks[0] < settled_before else None
        below = _hive_keys(path[len(listing.root) :])
        yield DataFile(listing.filesystem, path, listing.label(path), state, stamp, below, above)


def _hive_keys(path: str) -> Constants:
    folders = [part.partition("=") for part in path.split("/")[:-1] if "=" in part]
    return tuple(
        (unquote(key), "" if value == _HIVE_NULL else unquote(value))
        for key, _, value in folders
        if key
    )


def _with_telling_keys(files: list[DataFile]) -> list[DataFile]:
    """A key in the locations themselves is a column if all files have it, and it varies."""
    keys = [dict(file.spare_constants + file.constants) for file in files]
    telling = [
        name
        for name in keys[0]
        if all(name in each for each in keys) and len({each[name] for each in keys}) > 1
    ]
    return [
        replace(file, constants=tuple((name, own[name]) for name in telling) + file.constants)
        for file, own in zip(files, keys, strict=True)
    ]
