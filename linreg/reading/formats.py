"""One reader per file format, chosen by the file's ending."""

import codecs
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.fs as pafs

from linreg.base.errors import InputError, quoted
from linreg.base.settings import Reading
from linreg.reading import delimited, json_lines, sheets
from linreg.reading.chunk import (
    HEAD_ROWS,
    Chunk,
    PendingChunk,
    Request,
    clean_header,
    matching,
    row_locator,
    without_views,
)
from linreg.reading.inference import is_plain_float
from linreg.reading.memory import batch_rows

Reader = Callable[[pafs.FileSystem, str, str, Request], Iterator[PendingChunk]]

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_ARCHIVES = (".xz", ".zip")


def read(filesystem: pafs.FileSystem, path: str, label: str, request: Request) -> Iterator[Any]:
    ending = _ending(path)
    if ending not in _READERS:
        with filesystem.open_input_file(path) as file:
            ending = ".parquet" if file.read(4) == b"PAR1" else ending
    return _OTHER_READERS.get(ending, _READERS.get(ending, _text))(filesystem, path, label, request)


def is_table(path: str) -> bool:
    return _ending(path) in _READERS or path.lower().endswith((*_CODECS, *_ARCHIVES))


def _ending(path: str) -> str:
    name = PurePosixPath(path.lower())
    return (name.with_suffix("") if name.suffix in (*_CODECS, *_ARCHIVES) else name).suffix


def _open_text(filesystem: pafs.FileSystem, path: str, label: str, options: Reading) -> Any:
    """The file's text as UTF-8 bytes."""
    suffix = PurePosixPath(path.lower()).suffix
    if suffix in _ARCHIVES:
        stream = pa.PythonFile(_unarchived(filesystem.open_input_file(path), suffix, label), "r")
    else:
        stream = filesystem.open_input_stream(path, compression=_CODECS.get(suffix))
    try:
        encoding = codecs.lookup(options.encoding).name
    except LookupError:
        raise InputError(f"--encoding {quoted(options.encoding)} is not known") from None
    return pa.transcoding_input_stream(stream, encoding, "utf-8")


def _unarchived(file: Any, suffix: str, label: str) -> Any:
    import lzma
    import zipfile

    if suffix == ".xz":
        return lzma.LZMAFile(file)
    try:
        archive = zipfile.ZipFile(file)
    except zipfile.BadZipFile as error:
        raise OSError(str(error)) from None
    members = [name for name in archive.namelist() if not name.startswith("__MACOSX")]
    if len(members) != 1:
        raise InputError(f"{label} must hold exactly one table; unpack it into a folder")
    return archive.open(members[0])


def _text(fs: pafs.FileSystem, path: str, label: str, request: Request) -> Iterator[PendingChunk]:
    return delimited.read(partial(_open_text, fs, path, label, request.options), label, request)


def _batches(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, label: str
) -> Iterator[PendingChunk]:
    header = clean_header(schema.names, label)
    cleaned = dict(zip(schema.names, header, strict=True))
    offset = 0
    for batch in batches:
        table = without_views(pa.table(batch)).rename_columns(
            [cleaned[name] for name in batch.schema.names]
        )
        yield partial(Chunk, table, header, label, row_locator(offset), offset == 0)
        offset += len(batch)
    if not offset:
        table = without_views(schema.empty_table()).rename_columns(header)
        yield partial(Chunk, table, header, label, str, True)


def _parquet(
    fs: pafs.FileSystem, path: str, label: str, request: Request
) -> Iterator[PendingChunk]:
    import pyarrow.parquet as pq

    with fs.open_input_file(path) as stream:
        metadata = pq.read_metadata(stream)
        schema = metadata.schema.to_arrow_schema()
        clean_header(schema.names, label)
        file = pq.ParquetFile(
            stream,
            metadata=metadata,
            read_dictionary=matching(schema.names, request.levels),
            pre_buffer=False,
            buffer_size=2**20 if len(schema) <= 256 else 2**16,
            page_checksum_verification=True,
        )
        if request.head_only:
            yield from _batches(_parquet_head(file, schema), schema, label)
        else:
            columns = request.selects(schema.names)
            batches = file.iter_batches(batch_rows(len(columns)), columns=columns)
            yield from _batches(batches, schema, label)


def _parquet_head(file: Any, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """Each column's first page can be a megabyte, so those that their type settles stay empty."""
    # Parquet keeps a category only if its levels are text; pandas notes the others.
    notes = (file.schema_arrow.pandas_metadata or {}).get("columns", [])
    declared = {each["field_name"] for each in notes if each.get("pandas_type") == "categorical"}
    names = [f.name for f in schema if f.name in declared or not is_plain_float(f)] or schema.names[
        :1
    ]
    for batch in file.iter_batches(HEAD_ROWS, columns=names):
        cells = dict(zip(batch.schema.names, batch.columns, strict=True))
        cells |= {name: cells[name].dictionary_encode() for name in declared & set(cells)}
        columns = [cells.get(field.name) or pa.nulls(len(batch), field.type) for field in schema]
        yield pa.record_batch(columns, schema.names)


def _arrow(fs: pafs.FileSystem, path: str, label: str, request: Request) -> Iterator[PendingChunk]:
    with fs.open_input_file(path) as stream:
        if stream.read_at(6, 0) == b"ARROW1":
            reader = pa.ipc.open_file(stream)
            stored = (reader.get_batch(index) for index in range(reader.num_record_batches))
        else:
            stream.seek(0)
            stored = reader = pa.ipc.open_stream(stream)
        rows = batch_rows(len(reader.schema))
        sliced = (each.slice(at, rows) for each in stored for at in range(0, len(each), rows))
        yield from _batches(sliced, reader.schema, label)


def _json_lines(
    fs: pafs.FileSystem, path: str, label: str, request: Request
) -> Iterator[PendingChunk]:
    return json_lines.read(partial(_open_text, fs, path, label, request.options), label, request)


def _excel(fs: pafs.FileSystem, path: str, label: str, request: Request) -> Iterator[PendingChunk]:
    with fs.open_input_file(path) as stream:
        text = sheets.as_csv(stream.read(), label, request)
    return delimited.read(partial(pa.BufferReader, text), label, request)


_READERS: dict[str, Reader] = {
    **dict.fromkeys((".csv", ".tsv", ".tab"), _text),
    **dict.fromkeys((".parquet", ".pq", ".parq"), _parquet),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), _arrow),
    **dict.fromkeys((".jsonl", ".ndjson"), _json_lines),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), _excel),
}
# Read when named, but in a folder such a file is more often metadata than data.
_OTHER_READERS: dict[str, Reader] = {".json": _json_lines}
