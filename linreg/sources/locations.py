"""Lists the files that a path, folder, glob or URL names."""

import os
import re
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pyarrow.fs as pafs

from linreg.base.errors import InputError, listed, redact
from linreg.base.files import with_home
from linreg.base.parallel import ordered_map
from linreg.sources.formats import readers

_GLOB = re.compile(r"[*?\[]")
# Files and folders that are never searched for tables, except Hive keys such as _day=1.
_SET_ASIDE = re.compile(
    r"(^|/)([.~]|_(?![^/]*=))|(^|/)mlruns(/|$)"
    r"|(\.(tmp|temp|part|partial|crc|bak|crdownload)|~|_\$folder\$)(/|$)",
    re.I,
)
# Those of them that programs leave for themselves, and that are not worth a word.
_MARKER = re.compile(
    r"(^|/)(\.|~\$|(mlruns|_temporary|__MACOSX|__pycache__)/|_[^/.=]*$)|(\.crc|_\$folder\$)$"
)
_MAYBE_TEXT = ("", ".txt", ".dat", ".json")


@dataclass(frozen=True)
class Listing:
    filesystem: pafs.FileSystem
    root: str  # the last folder that the location spells out
    scheme: str
    working_folder: str  # what labels leave out
    everything: tuple[str, ...] = ()  # all files that were seen below the root
    tables: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()  # without markers

    def label(self, path: str) -> str:
        return self.scheme + path.removeprefix(self.working_folder)


def is_marker(relative_path: str) -> bool:
    return _MARKER.search(relative_path) is not None


def resolve(location: str) -> Listing:
    """With the whole location as its root, and nothing listed."""
    if "://" in location:
        filesystem, path = pafs.FileSystem.from_uri(location)
        scheme, working_folder = location.partition("://")[0] + "://", ""
    else:
        filesystem, path = pafs.LocalFileSystem(), os.path.normpath(with_home(location))
        scheme, working_folder = "", "" if Path(path).is_absolute() else f"{Path.cwd()}/"
        path = os.path.normpath(Path(path).absolute())
    return Listing(filesystem, path.rstrip("/"), scheme, working_folder)


def list_location(location: str) -> Listing:
    place = resolve(location)
    filesystem, path, working_folder = place.filesystem, place.root, place.working_folder
    kind = filesystem.get_file_info(path).type
    at = partial(Listing, filesystem, scheme=place.scheme, working_folder=working_folder)
    if kind == pafs.FileType.File:
        return at(path.rpartition("/")[0], tables=(path,))
    if kind == pafs.FileType.Unknown:
        raise InputError(f"{location} is a pipe or device; save the table to a file first")
    if kind == pafs.FileType.Directory:
        listing = _search(at(path), None)
    elif wildcard := _GLOB.search(path, len(working_folder) * path.startswith(working_folder)):
        root = path[: wildcard.start()].rpartition("/")[0]
        listing = _search(at(root), path[len(root) + 1 :])
    else:
        listing = at(path)
    if not listing.tables:
        problem = "holds no table" if kind == pafs.FileType.Directory else "matches no file"
        others = listed(each[len(listing.root) + 1 :] for each in listing.skipped)
        raise InputError(f"{redact(location)} {problem}" + (others and f"; skipped {others}"))
    return listing


def _search(listing: Listing, pattern: str | None) -> Listing:
    """A file that the pattern matches is read as if named; a folder is searched for tables."""
    entries = listing.filesystem.get_file_info(pafs.FileSelector(listing.root, True, True))
    everything = sorted(entry.path for entry in entries if entry.is_file)
    start = len(listing.root) + 1
    named, in_folders = ([], everything) if pattern is None else _match(everything, start, pattern)

    def visible(paths: list[str]) -> list[str]:
        return [path for path in paths if not _SET_ASIDE.search(path[start:])]

    tables = {*visible(named), *_tables_among(listing.filesystem, visible(in_folders))}
    skipped = [p for p in named + in_folders if p not in tables and not is_marker(p[start:])]
    return replace(
        listing, everything=tuple(everything), tables=tuple(sorted(tables)), skipped=tuple(skipped)
    )


def _match(paths: list[str], start: int, pattern: str) -> tuple[list[str], list[str]]:
    from fsspec.utils import glob_translate

    matches, depth = re.compile(glob_translate(pattern)).match, pattern.count("/") + 1
    files, in_folders = [], []
    for path in paths:
        if matches(path[start:]):
            files.append(path)
        elif matches("/".join(path[start:].split("/")[:depth])):
            in_folders.append(path)
    return files, in_folders


def _tables_among(filesystem: pafs.FileSystem, paths: list[str]) -> list[str]:
    """Leaves out the notes and the like that lie beside tables."""
    others = [path for path in paths if not readers.has_table_ending(path)]
    signed = ordered_map(partial(readers.signed_ending, filesystem), others)
    unknown = {path for path, ending in zip(others, signed, strict=True) if ending is None}
    tables = [path for path in paths if path not in unknown]
    return tables or [path for path in paths if Path(path).suffix in _MAYBE_TEXT]
