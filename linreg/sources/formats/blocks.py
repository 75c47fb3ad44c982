"""Cuts a stream of text into blocks of whole records, which can be parsed side by side."""

import codecs
import lzma
import sys
import zipfile
import zlib
from collections.abc import Iterator
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple

from linreg.base import limits
from linreg.base.errors import InputError
from linreg.schema.chunk import WHOLE, Share
from linreg.sources.formats.signatures import refuse_binary

BLOCK_BYTES = 8 * 2**20
HEAD_BYTES = 2**20


class Block(NamedTuple):
    data: bytes
    offset: int
    last: bool


def count_lines(data: bytes) -> int:
    return data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n")


def line_blocks(
    stream: Any,
    label: str,
    small: bool,
    *,
    quoted_lines: bool,
    share: Share = WHOLE,
    numbers: int = 0,
) -> Iterator[Block]:
    """A block's summary grows with the square of its `numbers`, so wide tables get long blocks."""
    size = HEAD_BYTES if small else BLOCK_BYTES
    offset, stop = 0, sys.maxsize
    if share != WHOLE:
        offset, stop = (_next_line(stream, at, label) for at in share.ends(stream.size()))
        stream.seek(offset)
    is_final = share.number + 1 == share.of
    cuts = _cut(stream, label, size, quoted_lines, stop - offset)
    joined = 1 if small else min(1 + numbers // 800, 6)
    pieces = iter(lambda: b"".join(islice(cuts, joined)), b"")
    for data, following in pairwise(chain([next(pieces, b"")], pieces, [b""])):
        text = data if offset else data.removeprefix(codecs.BOM_UTF8)
        if not offset and not text.strip():
            raise InputError(f"{label} is empty")
        yield Block(text, offset + len(data) - len(text), last=is_final and not following)
        offset += len(data)


def _next_line(stream: Any, at: int, label: str) -> int:
    """It may start within a quoted value. The share that ends there then fails to parse."""
    if at in (0, stream.size()):
        return at
    stream.seek(at)
    data = _read(stream, HEAD_BYTES, label)
    if not (end := (data.find(b"\n") + 1) or (data.find(b"\r") + 1)):
        raise InputError(f"{label} has lines too long to be shared out")
    return at + end


def _cut(stream: Any, label: str, size: int, quoted_lines: bool, left: int) -> Iterator[bytes]:
    rest, is_start = b"", True
    # Starting small spares the many small files of a folder a large buffer each.
    wanted = min(size, HEAD_BYTES)
    while fresh := _read(stream, min(wanted, left), label):
        left -= len(fresh)
        if is_start:
            refuse_binary(fresh, label)
            is_start = False
        if len(fresh) < wanted:
            rest += fresh
            continue
        wanted = size
        # Blank lines at the very end stay with the last record, so that it is seen to be last.
        end = _line_start(fresh, len(fresh) - min(4096, len(fresh) // 2))
        first_end = fresh.find(b"\n" if b"\n" in fresh else b"\r") if end else len(fresh)
        if len(rest) + first_end > limits.LINE_BYTES:
            raise InputError(
                f"{label} has a line longer than the limit of {limits.LINE_BYTES >> 20} MiB; "
                "leave out the column with the long text, or save the table as Parquet"
            )
        if not end:
            rest += fresh
            continue
        data, rest = b"".join((rest, memoryview(fresh)[:end])), fresh[end:]
        if quoted_lines and (closed := _outside_quotes(data)) < len(data):
            data, rest = data[:closed], data[closed:] + rest
        yield data
    if rest:
        yield rest


def _read(stream: Any, size: int, label: str) -> bytes:
    try:
        return bytes(stream.read(size))
    except UnicodeError as error:
        raise InputError(f"{label} is not in the given `encoding`: {error}") from None
    except (EOFError, lzma.LZMAError, zlib.error, zipfile.BadZipFile) as error:
        raise OSError(str(error)) from None


def _line_start(data: bytes, before: int) -> int:
    return (data.rfind(b"\n", 0, before) + 1) or (data.rfind(b"\r", 0, before) + 1)


def _outside_quotes(data: bytes) -> int:
    """The last line end that is not within a quoted value."""
    if b'"' not in data:
        return len(data)
    end, quotes = len(data), data.count(b'"')
    while quotes % 2:
        start = _line_start(data, data.rfind(b'"', 0, end))
        if not start or len(data) - start > limits.LINE_BYTES // 2:
            return len(data)  # a stray quote, as in 5" pipe, opens nothing
        quotes -= data.count(b'"', start, end)
        end = start
    return end
