"""Finds the notes that stand below a table, such as its source or a count of its rows."""

import re
from functools import cache

from linreg.sources.formats.dialect import Dialect, is_blank, records

_TAIL_BYTES, _MOST_LINES = 4096, 40
_MARKED = re.compile(r"\s*([#*(†]|\d+ rows? )|.*[^\W\d]:( |$)")


def without_notes(data: bytes, dialect: Dialect) -> tuple[bytes, int]:
    """A file's last block without its notes, and how many lines those had."""
    lines = data[-_TAIL_BYTES:].splitlines(keepends=True)[len(data) > _TAIL_BYTES :][-_MOST_LINES:]
    width, start, notes = len(dialect.header), len(lines), 0
    rows = (_fields(line, dialect) for line in lines)
    # Where rows begin with such text too, one whose other cells are empty is still a row.
    is_usual = cache(lambda: any(_is_remark(r[0]) for r in rows if not _is_narrow(r, width)))
    below = 0
    for at in reversed(range(len(lines) if width > 1 else 0)):
        fields = _fields(lines[at], dialect)
        if lines[at].count(b'"') % 2 or not _is_narrow(fields, width):
            break
        if is_blank(fields):
            continue
        below += 1
        # A file cut off within its last row must not pass for one with a note.
        is_set_apart = at > 0 and is_blank(_fields(lines[at - 1], dialect))
        is_whole = lines[at].endswith((b"\n", b"\r")) or _MARKED.match(fields[0])
        is_remark = is_whole and _is_remark(fields[0]) and not (len(fields) >= width and is_usual())
        if re.search(r"[^\W\d]{3}", fields[0]) and (is_set_apart or is_remark):
            start, notes = at, below
    return (data[: -sum(map(len, lines[start:]))] if notes else data), notes


def _is_remark(cell: str) -> bool:
    return len(cell.split()) >= 4 or _MARKED.match(cell) is not None


def _fields(line: bytes, dialect: Dialect) -> list[str]:
    return next(records(line.decode(errors="replace"), dialect.separator), (0, []))[1]


def _is_narrow(fields: list[str], width: int) -> bool:
    return len(fields) < width or is_blank(["", *fields[1:]]) or fields[0].rstrip().endswith(":")
