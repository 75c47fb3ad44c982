"""Tells lake tables from plain files: only their logs say which of their rows count."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress

import pyarrow.fs as pafs

from linreg.base.errors import InputError
from linreg.sources.locations import Listing

_KINDS = {"_delta_log": "a Delta Lake", ".hoodie": "a Hudi", "metadata": "an Iceberg"}
_LOG_FILE = re.compile(
    r"/(_delta_log|\.hoodie|metadata(?=/v?\d[^/]*\.metadata\.json(\.gz)?$))/",
)


def log_of(place: Listing) -> str:
    """The name of the log, if the place is a table's own folder or Iceberg's metadata file."""
    if place.root.endswith(".metadata.json"):
        return "metadata"
    is_folder = place.filesystem.get_file_info(place.root).type == pafs.FileType.Directory
    return _log_in(place.filesystem, place.root) if is_folder else ""


def refuse_lake_files(listing: Listing, cleared: set[tuple[str, str]]) -> None:
    """`cleared` notes the folders above which earlier calls have looked."""
    for folder, log in _logs(listing.everything).items():
        if any(path.startswith(f"{folder}/") for path in listing.tables):
            raise _refusal(listing.label(folder), log)
    folder = listing.root
    if (listing.scheme, folder) in cleared:
        return
    cleared.add((listing.scheme, folder))
    if isinstance(listing.filesystem, pafs.LocalFileSystem):
        folder = os.path.realpath(folder or "/")
    while folder:
        if log := _log_in(listing.filesystem, folder):
            raise _refusal(listing.label(folder), log)
        folder = folder.rpartition("/")[0]


def _logs(paths: Iterable[str]) -> dict[str, str]:
    """The name of each log, by its table's folder."""
    return {
        found.string[: found.start()]: found[1] for found in map(_LOG_FILE.search, paths) if found
    }


def _log_in(filesystem: pafs.FileSystem, folder: str) -> str:
    for log in _KINDS:
        with suppress(OSError):  # the user may have no right to look above the data
            entries = filesystem.get_file_info(pafs.FileSelector(f"{folder}/{log}", True))
            if _logs(entry.path for entry in entries):
                return log
    return ""


def _refusal(label: str, log: str) -> InputError:
    advice = (
        "leave its files as they are, export its current rows to Parquet in another folder "
        "with the tool that writes it, and give that folder"
        if log == ".hoodie"
        else "give the table's own folder to read its current rows"
    )
    return InputError(
        f"{label} is {_KINDS[log]} table, whose files also hold deleted and outdated rows; {advice}"
    )
