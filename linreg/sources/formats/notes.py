"""Finds the notes that stand below a table, such as its source or a count of its rows."""

import re

from linreg.sources.formats.dialect import Dialect, is_blank, records

_TAIL_BYTES, _MOST_LINES = 4096, 40
_MARKED = re.compile(r"\s*([#*(†]|\d+ rows? )|.*[^\W\d]:( |$)")


def without_notes(data: bytes, dialect: Dialect) -> tuple[bytes, int]:
    """A file's last block without its notes, and how many lines those had."""
    lines = data[-_TAIL_BYTES:].splitlines(keepends=True)[len(data) > _TAIL_BYTES :][-_MOST_LINES:]
    width, start, notes = len(dialect.header), len(lines), 0
    below: list[list[str]] = []
    for at in reversed(range(len(lines) if width > 1 else 0)):
        fields = _fields(lines[at], dialect)
        if lines[at].count(b'"') % 2 or not _is_narrow(fields, width):
            break
        if is_blank(fields):
            continue
        below.append(fields)
        # A file cut off within its last row must not pass for one with a note.
        is_set_apart = at > 0 and is_blank(_fields(lines[at - 1], dialect))
        is_sentence = len(fields[0].split()) >= 4 and lines[at].endswith((b"\n", b"\r"))
        is_prose = re.search(r"[^\W\d]{3}", fields[0]) is not None
        if is_prose and (is_set_apart or is_sentence or _MARKED.match(fields[0])):
            start, notes = at, len(below)
    return (data[: -sum(map(len, lines[start:]))] if notes else data), notes


def _fields(line: bytes, dialect: Dialect) -> list[str]:
    return next(records(line.decode(errors="replace"), dialect.separator), (0, []))[1]


def _is_narrow(fields: list[str], width: int) -> bool:
    return len(fields) < width or is_blank(["", *fields[1:]]) or fields[0].rstrip().endswith(":")
