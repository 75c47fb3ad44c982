"""Measures a workbook's sheets before they are loaded, as loading fills their whole rectangle.

The old .xls format needs no measuring: it ends at 65,536 rows of 256 columns.
"""

import html
import io
import re
import struct
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple
from xml.etree import ElementTree

from linreg.base import limits
from linreg.base.errors import InputError, quoted
from linreg.sources.unpacking import is_excessive

# Cells that only carry a format are empty, and do not count.
_FILLED_COLUMN = re.compile(rb' r="([A-Z]+)[0-9]+"[^>/]*>(?!</c>)')
_LAST_FILLED_ROW = re.compile(rb'.* r="[A-Z]+([0-9]+)"[^>/]*>(?!</c>)', re.S)
_PAST_COLUMN_Z = re.compile(rb' r="[A-Z][A-Z]')
_SHARED, _SHARED_TEXT = "xl/sharedStrings.xml", re.compile(rb't="s"[^>]*>\s*<v>([0-9]+)')
_BINARY_DIMENSIONS = re.compile(rb"\x94\x01\x10(.{16})", re.S)
_BYTES_PER_BINARY_CELL = 14


class Extent(NamedTuple):
    sheet: str
    rows: int
    columns: int
    stored_cells: int
    copied_bytes: int = 0  # of text that is stored once and loaded for each cell


def refuse_huge_sheets(data: bytes, label: str, chosen: str | None) -> None:
    if not data.startswith(b"PK"):
        return
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        _refuse_packed(sum(member.file_size for member in archive.infolist()), len(data), label)
        extents = list(_extents(archive, chosen))
    except (zipfile.BadZipFile, zlib.error, ElementTree.ParseError, KeyError) as error:
        raise OSError(str(error)) from None
    _refuse_packed(sum(extent.copied_bytes for extent in extents), len(data), label)
    for sheet, rows, columns, stored_cells, _ in extents:
        if rows * columns > max(limits.SHEET_CELLS, limits.SHEET_SPARSITY * stored_cells):
            raise InputError(
                f"{label}: sheet {quoted(sheet)} reaches to row {rows:,} and column {columns:,}, "
                f"past the limit of {limits.SHEET_CELLS:,} cells for a sheet that is mostly "
                "empty; delete the stray cells (Ctrl+End finds them), or save the table as CSV"
            )


def _refuse_packed(unpacked: int, stored: int, label: str) -> None:
    if is_excessive(unpacked, stored):
        raise InputError(
            f"{label} unpacks to {unpacked >> 20:,} MiB, past the limit of "
            f"{limits.PACKING_RATIO} times its size; save the sheet as CSV"
        )


def _extents(archive: zipfile.ZipFile, chosen: str | None) -> Iterator[Extent]:
    members = archive.namelist()
    if "content.xml" in members:  # all its sheets are loaded, whichever is chosen
        yield from map(_open_document, archive.read("content.xml").split(b"<table:table ")[1:])
    elif "xl/workbook.xml" in members:
        shared = archive.read(_SHARED) if _SHARED in members else b""
        lengths = list(map(len, shared.split(b"</si>")))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        targets = {link.get("Id"): link.get("Target", "") for link in links}
        book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        for sheet in book.iterfind(".//{*}sheet"):
            facts = {key.rpartition("}")[2]: value for key, value in sheet.items()}
            if chosen in (None, facts["name"]):
                member = "xl/" + targets[facts["id"]].lstrip("/").removeprefix("xl/")
                text = archive.read(member) if member in members else b""
                yield _xml(facts["name"], text, lengths)
    else:
        for member in members:
            if re.fullmatch(r"xl/worksheets/\w+\.bin", member):
                yield _binary(archive, member)


def _xml(name: str, text: bytes, shared_lengths: list[int]) -> Extent:
    last = _LAST_FILLED_ROW.match(text)
    rows, copied = int(last[1]) if last else 0, 0
    if max(shared_lengths, default=0) > limits.LONG_VALUE_BYTES:
        uses = Counter(map(int, _SHARED_TEXT.findall(text)))
        copied = sum(uses[index] * length for index, length in enumerate(shared_lengths))
    if rows * 26 <= limits.SHEET_CELLS and not _PAST_COLUMN_Z.search(text):
        return Extent(name, rows, 26, 0, copied)  # small enough without a count
    letters = _FILLED_COLUMN.findall(text)
    numbers = (reduce(lambda n, letter: 26 * n + letter - 64, each, 0) for each in set(letters))
    return Extent(name, rows, max(numbers, default=0), len(letters), copied)


def _binary(archive: zipfile.ZipFile, member: str) -> Extent:
    with archive.open(member) as stream:
        found = _BINARY_DIMENSIONS.search(stream.read(4096))
    _, bottom, _, right = struct.unpack("<4I", found[1] if found else bytes(16))
    cells = archive.getinfo(member).file_size // _BYTES_PER_BINARY_CELL
    return Extent(member, bottom + 1, right + 1, cells)


def _open_document(text: bytes) -> Extent:
    def repeats(kind: bytes, part: bytes) -> int:
        return sum(int(n) - 1 for n in re.findall(b'number-%b-repeated="([0-9]+)"' % kind, part))

    row = rows = columns = 0
    for part in re.split(rb"<table:table-row\b", text)[1:]:
        row += 1 + repeats(b"rows", part)
        if (last := part.rfind(b"office:value-type")) >= 0:
            filled = part[: part.find(b">", last)]
            cells = filled.count(b"<table:table-cell") + filled.count(b"<table:covered-table-cell")
            rows, columns = row, max(columns, cells + repeats(b"columns", filled))
    name = re.search(rb'table:name="([^"]*)"', text)
    sheet = html.unescape(name[1].decode(errors="replace")) if name else ""
    return Extent(sheet, rows, columns, text.count(b"office:value-type"))
