"""Turns paths, folders, globs and URLs into the files of a data set."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.fs as pafs
import xxhash

from linreg.base.errors import InputError, redact
from linreg.reading import formats
from linreg.reading.chunk import Chunk, Header, PendingChunk, Request, find_name

_GLOB = re.compile(r"[*?\[]")
_SKIPPED = re.compile(r"^([._~]|mlruns$)|(\.(tmp|temp|part|partial|crc|bak|crdownload)|~)$", re.I)
_NETWORK_FAULT = re.compile(
    r"NETWORK_CONNECTION|curl|timed? ?out|Connection|SLOW_DOWN|UNAVAILABLE|INTERNAL|status 5", re.I
)
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class DataFile:
    filesystem: pafs.FileSystem
    path: str
    label: str  # as the user would write it, without credentials
    partition: tuple[tuple[str, str], ...] = ()
    passed_over: tuple[str, ...] = ()  # files in its folder that might have been tables

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, pafs.LocalFileSystem)

    def chunks(self, request: Request) -> Iterator[PendingChunk]:
        with _naming_faults(self.label, self.is_local):
            for pending in formats.read(self.filesystem, self.path, self.label, request):
                yield partial(self._finish, pending)

    def _finish(self, pending: PendingChunk) -> Chunk:
        with _naming_faults(self.label, self.is_local):
            chunk = pending()
        for key, value in self.partition:
            if find_name(key, chunk.header) is None:
                cells = pa.repeat("" if value == _HIVE_NULL else value, len(chunk.table))
                table = chunk.table.append_column(key, cells)
                chunk = replace(chunk, table=table, header=Header([*chunk.header, key]))
        return chunk

    def content_digest(self) -> str:
        """Changes whenever the bytes do. Object stores keep such a tag, which saves the read."""
        with (
            _naming_faults(self.label, self.is_local),
            self.filesystem.open_input_file(self.path) as stream,
        ):
            metadata = stream.metadata()
            if tag := metadata.get("ETag") or metadata.get("etag"):
                return str(tag.decode())
            hasher = xxhash.xxh3_128()
            while block := stream.read_buffer(2**20):
                hasher.update(block)
            return hasher.hexdigest()


@contextmanager
def _naming_faults(label: str, is_local: bool) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        cause = redact(str(error)).strip().partition("\n")[0]
        if not is_local and _NETWORK_FAULT.search(cause):
            raise ConnectionError(f"cannot reach {label}: {cause}") from None
        hint = (
            "; is it truncated or corrupt?" if is_local and not hasattr(error, "filename") else ""
        )
        raise InputError(f"cannot read {label}: {cause}{hint}") from None


def discover(locations: Iterable[str]) -> list[DataFile]:
    """The files that the locations name, each once, in a stable order."""
    found: dict[str, DataFile] = {}
    for location in locations:
        with _naming_faults(redact(location), "://" not in location):
            for file in _expand(location):
                found.setdefault(file.path, file)
    if not found:
        raise InputError("no data was given")
    return list(found.values())


def _expand(location: str) -> list[DataFile]:
    if "://" in location:
        filesystem, path = pafs.FileSystem.from_uri(location)
        prefix, shown_from = location.partition("://")[0] + "://", ""
    else:
        filesystem, path = pafs.LocalFileSystem(), os.path.normpath(Path(location).expanduser())
        prefix, shown_from = "", "" if Path(path).is_absolute() else f"{Path.cwd()}/"
        path = os.path.normpath(Path(path).absolute())
    path = path.rstrip("/")
    kind = filesystem.get_file_info(path).type
    others: tuple[str, ...] = ()
    if kind == pafs.FileType.File:
        root, paths = path.rpartition("/")[0], [path]
    elif kind == pafs.FileType.Directory:
        visible = _visible_files(filesystem, path)
        root, paths = path, _tables_among(visible)
        others = tuple(
            sorted({each[len(root) + 1 :] for each in set(_maybe_tables(visible)) - set(paths)})
        )
    elif kind == pafs.FileType.Unknown:
        raise InputError(f"{location} is a pipe or device; save the table to a file first")
    else:
        root, paths = _glob(filesystem, path, len(shown_from) if path.startswith(shown_from) else 0)
    if not paths:
        problem = "holds no table" if kind == pafs.FileType.Directory else "matches no file"
        raise InputError(f"{redact(location)} {problem}")
    return [
        DataFile(
            filesystem,
            each,
            prefix + each.removeprefix(shown_from),
            _partition(each[len(root) :]),
            others,
        )
        for each in sorted(paths)
    ]


def _glob(filesystem: pafs.FileSystem, pattern: str, literal: int) -> tuple[str, list[str]]:
    wildcard = _GLOB.search(pattern, literal)
    if wildcard is None:
        return pattern, []
    from fsspec.utils import glob_translate

    root = pattern[: wildcard.start()].rpartition("/")[0]
    tail = pattern[len(root) + 1 :]
    matches, depth = re.compile(glob_translate(tail)).match, tail.count("/") + 1
    files, inside_folders = [], []
    for path in _visible_files(filesystem, root):
        relative = path[len(root) + 1 :]
        if matches(relative):
            files.append(path)
        elif matches("/".join(relative.split("/")[:depth])):
            inside_folders.append(path)
    return root, files + _tables_among(inside_folders)


def _visible_files(filesystem: pafs.FileSystem, root: str) -> list[str]:
    entries = filesystem.get_file_info(pafs.FileSelector(root, True, recursive=True))
    return [
        entry.path
        for entry in entries
        if entry.is_file
        and not any(
            _SKIPPED.search(part) and not (part.startswith("_") and "=" in part)
            for part in entry.path[len(root) + 1 :].split("/")
        )
    ]


def _tables_among(paths: list[str]) -> list[str]:
    """Leaves out the notes and the like that lie beside tables."""
    return [path for path in paths if formats.is_table(path)] or _maybe_tables(paths)


def _maybe_tables(paths: list[str]) -> list[str]:
    endings = ("", ".txt", ".dat", ".json")
    return [path for path in paths if os.path.splitext(path)[1] in endings]  # noqa: PTH122


def _partition(relative_path: str) -> tuple[tuple[str, str], ...]:
    folders = [part.partition("=") for part in relative_path.split("/")[:-1]]
    return tuple((unquote(key), unquote(value)) for key, mark, value in folders if key and mark)
