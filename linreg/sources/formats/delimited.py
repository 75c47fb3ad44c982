"""Reads CSV and its kin: through Arrow where a block is clean, line by line where it is not."""

import csv
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pacsv

from linreg.base.errors import InputError
from linreg.schema import levels, missing
from linreg.schema.chunk import WHOLE, Chunk, PendingChunk, Request, Share, matching
from linreg.sources.formats import totals
from linreg.sources.formats.blocks import BLOCK_BYTES, Block, count_lines, line_blocks
from linreg.sources.formats.dialect import Dialect, decode, find_dialect, is_blank, records
from linreg.sources.formats.notes import without_notes

_SCREENED_BYTES, _MOST_DIGITS = 2**17, 32


def read(open_stream: Callable[[], Any], label: str, request: Request) -> Iterator[PendingChunk]:
    return totals.without_totals(partial(_blocks, open_stream, label), request)


def _blocks(
    open_stream: Callable[[], Any], label: str, request: Request
) -> Iterator[tuple[bytes, PendingChunk]]:
    def blocks(share: Share) -> Iterator[Block]:
        with open_stream() as stream:
            small, numbers = request.head_only, len(request.numbers) + len(request.digits)
            for block in line_blocks(
                stream, label, small, quoted_lines=True, share=share, numbers=numbers
            ):
                yield block._replace(data=_with_doubled_quotes(block.data))

    parser = None
    for block in blocks(request.share):
        first = parser is None and not request.share.number
        if parser is None:
            dialect = find_dialect((block if first else next(blocks(WHOLE))).data, label, request)
            parser = _Parser(open_stream, label, dialect, request)
        if first:
            block = Block(block.data[dialect.start :], block.offset + dialect.start, block.last)
        data, notes = without_notes(block.data, dialect) if block.last else (block.data, 0)
        yield data, partial(parser.parse, block._replace(data=data), first, notes)


def _with_doubled_quotes(data: bytes) -> bytes:
    """Spark and MySQL escape a quote with a backslash, which shows where no field can end."""
    if b"\\" not in data or not re.search(rb'\\"(?! *[",;|\t\r\n]|$)|\\""[,;|\t\r\n]', data):
        return data
    return re.sub(rb'\\([\\"])', lambda match: match[1].replace(b'"', b'""'), data)


@dataclass(frozen=True)
class _Parser:
    open_stream: Callable[[], Any]
    label: str
    dialect: Dialect
    request: Request

    def parse(self, block: Block, first: bool, notes: int) -> Chunk:
        table = self._parse_clean(block.data)
        if table is None:
            table = self._parse_untidy(block)

        def locate(row: int) -> str:
            line, _ = next(islice(self._records(block), row, None))
            return f"line {self._lines_before(block) + line}"

        dialect, left_out = self.dialect, {"as notes below the table": notes}
        where = (self.label, locate, first, block.last)
        return Chunk(table, dialect.header, *where, dialect.decimal, dialect.separator, left_out)

    def _parse_clean(self, data: bytes) -> pa.Table | None:
        has_quotes = b'"' in data
        if has_quotes and (data.count(b'"') % 2 or f'{self.dialect.separator} "'.encode() in data):
            return None
        header = self.dialect.header
        as_text = dict.fromkeys(header, pa.string())
        typed = as_text | dict.fromkeys(matching(header, self.request.levels), levels.CODED)
        typed |= dict.fromkeys(matching(header, self.request.numbers), pa.float64())
        if self.request.digits and not _has_padded_digits(data, self.dialect.separator):
            typed |= dict.fromkeys(matching(header, self.request.digits), pa.int64())
        for types in (typed, as_text) if typed != as_text else (as_text,):
            try:
                table = self._arrow(data, types, has_quotes)
            except pa.ArrowInvalid:
                continue
            if table is None or self._has_blank_rows(table, data):
                return None
            # Values that span lines get the strict parser: two stray quotes would look like one.
            return None if has_quotes and len(table) < data.count(b"\n") else table
        return None

    def _arrow(self, data: bytes, types: dict[str, Any], has_quotes: bool) -> pa.Table | None:
        dialect = self.dialect
        spare = [f" {index}" for index in range(len(dialect.header), dialect.width)]
        table = pacsv.read_csv(
            pa.BufferReader(data),
            pacsv.ReadOptions(
                column_names=[*dialect.header, *spare], use_threads=False, block_size=len(data) + 1
            ),
            pacsv.ParseOptions(delimiter=dialect.separator, newlines_in_values=has_quotes),
            pacsv.ConvertOptions(
                column_types=types,
                include_columns=self.request.selects(dialect.header) + spare,
                null_values=[*missing.COMMON_MARKS, *self.request.options.missing],
                decimal_point="," if (dialect.decimal or self.request.decimal) == "comma" else ".",
            ),
        )
        if any(table[name].null_count < len(table) for name in spare):
            return None
        floats = [(f.name, pa.float64()) if f.type == pa.int64() else f for f in table.schema]
        return table.cast(pa.schema(floats), safe=False).drop_columns(spare)

    def _has_blank_rows(self, table: pa.Table, data: bytes) -> bool:
        # The search through the bytes is slow, and needless once any column has no empty cell.
        for column in sorted(table.columns, key=lambda each: not pa.types.is_floating(each.type)):
            if pa.types.is_floating(column.type):
                if not column.null_count:
                    return False
            elif not pc.any(pc.equal(pc.utf8_trim(column.cast(pa.string()), " `"), "")).as_py():
                return False
        if self.dialect.width == 1:  # "" is how a lone missing value is written
            return re.search(rb"[\r\n][ \t]+[\r\n]|```", b"\n%b\n" % data) is not None
        filler = re.escape(self.dialect.separator).encode()
        return re.search(rb'[\r\n][ \t"' + filler + rb"]+[\r\n]", b"\n%b\n" % data) is not None

    def _parse_untidy(self, block: Block) -> pa.Table:
        header = self.dialect.header
        rows = []
        for line, fields in self._records(block):
            if len(fields) < len(header) or "".join(fields[len(header) :]).strip():
                cause = (
                    "the file may be cut off, or the line is a note that does not belong"
                    if len(fields) < len(header)
                    else "a value that holds the separator needs quotes"
                )
                raise InputError(
                    f"{self.label}, line {self._lines_before(block) + line} has {len(fields)} "
                    f"field(s) where the header has {len(header)}; {cause}"
                )
            rows.append(fields)
        wanted = set(self.request.selects(header))
        places = {name: index for index, name in enumerate(header) if name in wanted}
        columns = [pa.array([row[at] for row in rows], pa.string()) for at in places.values()]
        return pa.table(columns, list(places))

    def _records(self, block: Block) -> Iterator[tuple[int, list[str]]]:
        """The block's data records, each with the line on which it starts."""
        try:
            text = block.data.decode()
        except UnicodeDecodeError:
            text = decode(block.data, self.label, self._lines_before(block))
        start = 1
        # An unclosed quote would swallow the rows after it; only strict parsing notices.
        strict = '"' in text and any(line.count('"') % 2 for line in text.splitlines())
        empty: list[tuple[int, list[str]]] = []
        try:
            for end, fields in records(text, self.dialect.separator, strict=strict):
                if not is_blank(fields):
                    yield from (*empty, (start, fields))
                    empty = []
                elif self.request.empty_rows and len(fields) >= max(self.dialect.width, 2):
                    empty.append((start, fields))
                start = end + 1
            yield from [] if block.last else empty
        except csv.Error:
            line = self._lines_before(block) + start
            raise InputError(
                f"{self.label}, line {line} opens a quote and does not close it"
            ) from None

    def _lines_before(self, block: Block) -> int:
        """Counted only for a message, so that clean files never pay for it."""
        lines, remaining, previous = 0, block.offset, b""
        with self.open_stream() as stream:
            while remaining and (data := stream.read(min(remaining, BLOCK_BYTES))):
                lines += count_lines(data) - (previous == b"\r" and data[:1] == b"\n")
                remaining, previous = remaining - len(data), data[-1:]
        return lines


def _has_padded_digits(data: bytes, separator: str) -> bool:
    """Whether some field may be like 007, which parsing it as a number would hide."""

    def is_edge(characters: np.ndarray) -> np.ndarray:
        return np.asarray((characters <= ord('"')) | (characters == ord(separator)))

    def is_digit(characters: np.ndarray) -> np.ndarray:
        return np.asarray(characters - np.uint8(ord("0")) < 10)

    for start in range(0, len(data), _SCREENED_BYTES):
        # Pieces fit in the cache, and overlap by more than a field of digits that is a number.
        piece = data[max(start - 1, 0) : start + _SCREENED_BYTES + _MOST_DIGITS]
        text = np.frombuffer(b"".join((b"" if start else b"\n", piece, b"\n")), np.uint8)
        ends = (
            np.flatnonzero(is_edge(text[:-2]) & (text[1:-1] == ord("0")) & is_digit(text[2:])) + 3
        )
        ends = ends[ends < _SCREENED_BYTES + 4]
        for _ in range(_MOST_DIGITS):
            if not len(ends):
                break
            if is_edge(text[ends]).any():
                return True
            ends = ends[is_digit(text[ends])] + 1
        if len(ends):
            return True
    return False
