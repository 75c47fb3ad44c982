"""The live files of a Delta table. `deltalake` replays the log, and Arrow reads the files."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.fs as pafs

from linreg.base.arrays import Mask
from linreg.base.errors import InputError, listed
from linreg.base.extras import require
from linreg.base.storage import digest
from linreg.schema.chunk import HEAD_ROWS
from linreg.sources.formats import parquet
from linreg.sources.lake_files import LakeFile, reading_log
from linreg.sources.locations import Listing

_UNDERSTOOD = {
    *("columnMapping", "deletionVectors", "timestampNtz", "typeWidening"),
    *("v2Checkpoint", "vacuumProtocolCheck", "variantType"),
}


def delta_files(place: Listing) -> list[LakeFile]:
    deltalake, label = require("deltalake", "delta", "A Delta table"), place.label(place.root)
    with reading_log(label, "a Delta Lake"):
        table = deltalake.DeltaTable(place.scheme + place.root)
        features = set(table.protocol().reader_features or ())
        mapping = table.metadata().configuration.get("delta.columnMapping.mode", "none")
        if unknown := sorted(features - _UNDERSTOOD) + ["columnMapping by id"] * (mapping == "id"):
            raise InputError(f"{label} uses Delta's {listed(unknown)}, which linreg cannot read")
        schema, columns = pa.schema(table.schema().to_arrow()), table.schema().to_json()
        stored_names = {
            each["name"]: each["metadata"]["delta.columnMapping.physicalName"]
            for each in json.loads(columns)["fields"]
            if mapping == "name"
        }
        actions = pa.table(table.get_add_actions(flatten=False))
        wanted = {"path", "size_bytes", "modification_time", "partition"}
        added = actions.select(sorted(wanted & set(actions.column_names))).to_pylist()
        masks = _masks(table) if "deletionVectors" in features else {}
    files = []
    for action in sorted(added, key=lambda each: (each["modification_time"], each["path"])):
        path = unquote(action["path"])
        path = path.partition("://")[2] if "://" in path else f"{place.root}/{path}"
        kept, values = masks.get(path.rpartition("/")[2]), action.get("partition") or {}
        read = partial(_live_rows, place.filesystem, path, schema, stored_names, values, kept)
        content = digest(repr(action), kept)
        snapshot, version = f"{label}, Delta version {table.version()}", digest(content, columns)
        size = action["size_bytes"]
        files.append(LakeFile(place.label(path), snapshot, content, version, schema, size, read))
    names = [file.label.rpartition("/")[2] for file in files]
    if sorted(name for name in names if name in masks) != sorted(masks):
        raise InputError(f"{label} has deletion vectors that cannot be matched to its files")
    return files


def _masks(table: Any) -> dict[str, Mask]:
    """Which rows are live, by file name. Any rows past a mask's end are."""
    return {
        unquote(uri.as_py()).rpartition("/")[2]: np.asarray(mask.values)
        for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors())
        for uri, mask in zip(batch["filepath"], batch["selection_vector"], strict=True)
    }


def _live_rows(
    filesystem: pafs.FileSystem,
    path: str,
    schema: pa.Schema,
    stored_names: dict[str, str],
    partition: dict[str, Any],
    kept: Mask | None,
    names: Sequence[str],
) -> Iterator[pa.RecordBatch]:
    def column(batch: pa.RecordBatch, name: str) -> pa.Array:
        kind, stored = schema.field(name).type, stored_names.get(name, name)
        if stored in batch.schema.names and not {name, stored} & partition.keys():
            return batch[stored].cast(kind)
        # A partition's value, or null in a file that is older than the column.
        return pa.repeat(pa.scalar(partition.get(stored, partition.get(name)), kind), len(batch))

    with filesystem.open_input_file(path) as stream:
        file = parquet.open_file(stream)
        wanted, held = {stored_names.get(name, name) for name in names}, file.schema_arrow.names
        start = 0
        for batch in file.iter_batches(
            8 * HEAD_ROWS, columns=[name for name in held if name in wanted] or held[:1]
        ):
            rows = pa.record_batch([column(batch, name) for name in names], list(names))
            if kept is not None:
                mask = kept[start : start + len(batch)]
                rows = rows.filter(np.pad(mask, (0, len(batch) - len(mask)), constant_values=True))
            start += len(batch)
            yield rows
