"""The live files of an Iceberg table, read by `pyiceberg` without a catalog."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.fs as pafs

from linreg.base.errors import InputError
from linreg.base.extras import require
from linreg.base.storage import digest
from linreg.sources.lake_files import LakeFile, reading_log
from linreg.sources.locations import Listing

_METADATA = re.compile(r"v?(\d+)[^/]*\.metadata\.json")


def iceberg_files(place: Listing) -> list[LakeFile]:
    """The place is the table's folder, or one of its metadata files."""
    tables = require("pyiceberg.table", "iceberg", "An Iceberg table")
    from pyiceberg.serializers import FromInputFile

    label, io = place.label(place.root), _file_io(place.filesystem)
    with reading_log(label, "an Iceberg"):
        path = place.root if place.root.endswith(".metadata.json") else _newest_metadata(place)
        metadata = FromInputFile.table_metadata(io.new_input(place.scheme + path))
        scan = tables.DataScan(metadata, io)
        tasks, columns = list(scan.plan_files()), scan.projection()  # refuses equality deletes
        schema, layout = columns.as_arrow(), columns.model_dump_json()
    snapshot, files = f"{label}, Iceberg snapshot {metadata.current_snapshot_id}", []
    for task in sorted(tasks, key=lambda each: str(each.file.file_path)):
        uri, size = task.file.file_path, task.file.file_size_in_bytes
        content = digest(uri, size, sorted(each.file_path for each in task.delete_files))
        read = partial(_live_rows, place.filesystem, metadata, columns, task)
        name = place.label(io.parse_location(uri)[2])
        files.append(LakeFile(name, snapshot, content, digest(content, layout), schema, size, read))
    return files


def _newest_metadata(place: Listing) -> str:
    entries = place.filesystem.get_file_info(pafs.FileSelector(f"{place.root}/metadata"))
    found = ((_METADATA.fullmatch(entry.base_name), entry.path) for entry in entries)
    numbered = sorted((int(match[1]), str(path)) for match, path in found if match)
    numbers = [number for number, _ in numbered]
    # Two first files are two tables, and of two last ones only one was committed.
    if not numbers or numbers.count(numbers[0]) > 1 or numbers.count(numbers[-1]) > 1:
        raise InputError(
            f"{place.label(place.root)} is an Iceberg table whose current state only its catalog "
            "knows; give the .metadata.json file that the catalog names"
        )
    return numbered[-1][1]


def _file_io(filesystem: pafs.FileSystem) -> Any:
    """Keeps to the store that the user named, whatever the table's own properties say."""
    from pyiceberg.io.pyarrow import PyArrowFileIO

    io: Any = PyArrowFileIO()
    io.fs_by_scheme = lambda *_: filesystem
    return io


def _live_rows(
    filesystem: pafs.FileSystem, metadata: Any, columns: Any, task: Any, names: Sequence[str]
) -> Iterator[pa.RecordBatch]:
    from pyiceberg.expressions import AlwaysTrue
    from pyiceberg.io.pyarrow import ArrowScan, _read_all_delete_files

    io = _file_io(filesystem)
    scan = ArrowScan(metadata, io, columns.select(*names), AlwaysTrue())
    deletes = _read_all_delete_files(io, [task])
    # The public method holds a whole file in memory, which is why the minor version is pinned.
    return scan._record_batches_from_scan_tasks_and_deletes([task], deletes)
