"""Finds the header, separator and decimal mark of delimited text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, zip_longest

from linreg.base import limits
from linreg.base.errors import InputError
from linreg.schema import numbers
from linreg.schema.chunk import Header, Request, clean_header, loose
from linreg.sources.formats.blocks import count_lines

_SEPARATORS = (",", ";", "\t", "|")
_MOST_TITLE_LINES = 100
_EVIDENCE_LINES = 200
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n|$)")

csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_BYTES))


@dataclass(frozen=True)
class Dialect:
    separator: str
    header: Header
    width: int  # fields in a data line, counting empty ones at the end
    start: int  # the byte at which the data begins
    decimal: str | None


def decode(data: bytes, label: str, lines_before: int = 0) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line = lines_before + count_lines(data[: error.start]) + 1
        raise InputError(
            f"{label}, line {line} is not UTF-8 text; name its encoding, "
            "such as `encoding=cp1252` or `encoding=utf-16`"
        ) from None


def records(text: str, separator: str, *, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Each record's fields, with the number of lines read by its end."""
    spaces = " " if separator == " " else " +"  # a run of separators is not searched from each
    spaced_quote = f'[\r\n{re.escape(separator)}]{spaces}"'
    is_spaced = ' "' in text and bool(re.search(spaced_quote, "\n" + text))
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=is_spaced, strict=strict)
    return ((reader.line_num, fields) for fields in reader)


def is_blank(fields: list[str]) -> bool:
    """Holds no data: nothing but spaces and separators, or a Markdown code fence."""
    return not "".join(fields).strip() or (len(fields) == 1 and fields[0].startswith("```"))


def find_dialect(block: bytes, label: str, request: Request) -> Dialect:
    anchors = {loose(anchor) for anchor in request.anchors}
    # The first few lines settle a clean file; only the others need a longer look.
    for most in (8, _MOST_TITLE_LINES + _EVIDENCE_LINES):
        lines = [match[0] for match in islice(_LINE.finditer(block), most)]
        text = decode(b"".join(lines), label)
        spaced = [" "] if re.match(r'"[^"\n]*" "', text) else []  # as R writes by default
        separators = [each for each in (*_SEPARATORS, *spaced) if each in text]
        options = [_Candidate(text, each, anchors) for each in separators]
        best = max(options or [_Candidate(text, ",", anchors)], key=_Candidate.merit)
        is_plain = best.separator == "," and b'"' not in b"".join(lines[1:])
        if best.anchored and best.index == 0 and is_plain:
            break
    if not best.rows:
        raise InputError(f"{label} holds no table")
    end_line, names = best.rows[best.index]
    body = [fields for _, fields in best.rows[best.index + 1 :]]
    width = len(body[0]) if body else len(names)
    while not names[-1].strip() and not any("".join(row[len(names) - 1 :]).strip() for row in body):
        names = names[:-1]
    if body and width == len(names) + 1 and all(row[-1].strip() for row in body):
        is_quoted = lines[best.rows[best.index + 1][0] - 1].startswith(b'"')
        names = _with_row_names(names, body, is_quoted or best.separator != ",")
    return Dialect(
        best.separator,
        clean_header(names, label),
        max(width, len(names)),
        sum(map(len, lines[:end_line])),
        request.options.decimal or _decimal_mark(body, best.separator),
    )


class _Candidate:
    """How the head of a file reads under one separator."""

    def __init__(self, text: str, separator: str, anchors: set[str]) -> None:
        self.separator = separator
        self.rows = [row for row in records(text, separator) if not is_blank(row[1])]
        filled = [sum(map(bool, map(str.strip, fields))) for _, fields in self.rows]
        usual = Counter(filled[len(filled) // 2 :]).most_common(1)[0][0] if filled else 0
        # A title or a note may mention the target too, but it is narrower than the table.
        wide = [
            index
            for index, (count, (_, fields)) in enumerate(zip(filled, self.rows, strict=True))
            if count > usual / 2 or (len(fields) == usual and not fields[0])
        ]
        holding = [index for index in wide if anchors & set(map(loose, self.rows[index][1]))]
        self.anchored = bool(holding)
        self.index = next((index for index in holding if filled[index] >= usual), None) or 0
        if not self.index and wide:
            self.index = (holding or wide)[0]
        self.columns = len(self.rows[self.index][1]) if filled else 0

    def merit(self) -> tuple[bool, bool, int]:
        return self.anchored and self.columns > 1, self.anchored, self.columns


def _with_row_names(names: list[str], body: list[list[str]], is_plain: bool) -> list[str]:
    """R writes row names without a heading. Unless `is_plain`, 1,234 may be the extra field."""
    firsts = [row[0] for row in body]
    counting = firsts == [str(number + 1) for number in range(len(body))]
    distinct = is_plain and len(set(firsts)) == len(firsts)
    return ["", *names] if (counting or distinct) and len(body) > 2 else names


def _decimal_mark(body: list[list[str]], separator: str) -> str | None:
    """The mark of most columns. Commas that also part the fields count only if no point does."""
    marks = Counter(map(numbers.decimal_mark, zip_longest(*body, fillvalue="")))
    if marks["point"] and (separator == "," or marks["point"] > marks["comma"]):
        return "point"
    return "comma" if marks["comma"] else None
