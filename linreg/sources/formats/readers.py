"""One reader per file format, chosen by the file's first bytes or else its ending."""

import encodings
import lzma
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.fs as pafs

from linreg.base.errors import InputError, quoted
from linreg.base.settings import Reading
from linreg.schema.chunk import PendingChunk, Request
from linreg.sources.formats import arrow_files, delimited, json_lines, parquet, sheets, signatures
from linreg.sources.formats.endings import (
    ARCHIVES,
    ARROW,
    CODECS,
    JSON_LINES,
    PARQUET,
    SHEETS,
    TABBED,
)
from linreg.sources.unpacking import BoundedStream

Reader = Callable[[pafs.FileSystem, str, str, Request], Iterator[PendingChunk]]
_Format = Callable[[Any, str, Request], Iterator[PendingChunk]]

_PACKED = (*CODECS, *ARCHIVES)


def read(
    filesystem: pafs.FileSystem, path: str, label: str, request: Request
) -> Iterator[PendingChunk]:
    return _reader(filesystem, path)(filesystem, path, label, request)


def can_share(filesystem: pafs.FileSystem, path: str, options: Reading) -> bool:
    """Whether reading can start in the middle of the file."""
    reader = _reader(filesystem, path)
    is_packed = path.lower().endswith(_PACKED)
    is_utf8 = encodings.normalize_encoding(options.encoding).lower() in ("utf_8", "utf8")
    is_plain = is_utf8 and not is_packed and options.totals != "drop"  # totals need all rows
    return reader is _READERS[".parquet"] or (reader is _READERS[".csv"] and is_plain)


def _reader(filesystem: pafs.FileSystem, path: str) -> Reader:
    ending = signed_ending(filesystem, path) or _ending(path)
    # A .json file is read when named, but in a folder it is more often metadata than data.
    return _READERS.get(ending) or _READERS[".jsonl" if ending == ".json" else ".csv"]


def signed_ending(filesystem: pafs.FileSystem, path: str) -> str | None:
    """The ending that a typed file should have, whatever it is called."""
    with filesystem.open_input_file(path) as file:
        return signatures.table_ending(file.read(16))


def has_table_ending(path: str) -> bool:
    return path.lower().endswith((*_READERS, *_PACKED))


def _ending(path: str) -> str:
    name = PurePosixPath(path.lower())
    return (name.with_suffix("") if name.suffix in _PACKED else name).suffix


def _open_text(filesystem: pafs.FileSystem, path: str, label: str, options: Reading) -> Any:
    """The file's text as UTF-8 bytes."""
    suffix = PurePosixPath(path.lower()).suffix
    if suffix in ARCHIVES:
        stream = pa.PythonFile(_unarchived(filesystem.open_input_file(path), suffix, label), "r")
    elif suffix in CODECS:
        stream = filesystem.open_input_stream(path, compression=CODECS[suffix])
    else:
        stream = filesystem.open_input_file(path)
    try:
        "a".encode(options.encoding)  # unlike a look-up, this refuses codecs such as hex
    except LookupError:
        raise InputError(f"`encoding` {quoted(options.encoding)} is not known") from None
    text = pa.transcoding_input_stream(stream, options.encoding, "utf-8")
    if suffix in _PACKED:
        return closing(BoundedStream(text, filesystem.get_file_info(path).size, label))
    return text


def _unarchived(file: Any, suffix: str, label: str) -> Any:
    if suffix == ".xz":
        return lzma.LZMAFile(file)
    try:
        archive = zipfile.ZipFile(file)
    except zipfile.BadZipFile as error:
        raise OSError(str(error)) from None
    files = (each.filename for each in archive.infolist() if not each.is_dir())
    members = [name for name in files if not name.startswith("__MACOSX")]
    if len(members) != 1:
        raise InputError(f"{label} must hold exactly one table; unpack it into a folder")
    try:
        return archive.open(members[0])
    except zipfile.BadZipFile as error:
        raise OSError(str(error)) from None
    except RuntimeError:  # which `NotImplementedError` is too
        raise InputError(
            f"{label} is encrypted, or packed in a way that linreg cannot undo; unpack it first"
        ) from None


def _text(
    reader: _Format, fs: pafs.FileSystem, path: str, label: str, request: Request
) -> Iterator[PendingChunk]:
    return reader(partial(_open_text, fs, path, label, request.options), label, request)


def _typed(
    reader: _Format, fs: pafs.FileSystem, path: str, label: str, request: Request
) -> Iterator[PendingChunk]:
    with fs.open_input_file(path) as stream:
        yield from reader(stream, label, request)


def _excel(fs: pafs.FileSystem, path: str, label: str, request: Request) -> Iterator[PendingChunk]:
    with fs.open_input_file(path) as stream:
        text = sheets.as_csv(stream.read(), label, request)
    return delimited.read(partial(pa.BufferReader, text), label, request)


_READERS: dict[str, Reader] = {
    **dict.fromkeys((".csv", *TABBED), partial(_text, delimited.read)),
    **dict.fromkeys(PARQUET, partial(_typed, parquet.read)),
    **dict.fromkeys((*ARROW, ".arrows"), partial(_typed, arrow_files.read_arrow)),
    ".orc": partial(_typed, arrow_files.read_orc),
    **dict.fromkeys(JSON_LINES, partial(_text, json_lines.read)),
    **dict.fromkeys(SHEETS, _excel),
}
