"""The contract between file formats and everything above them."""

import difflib
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa

from linreg.base import limits
from linreg.base.arrays import Floats
from linreg.base.errors import InputError, listed, quoted
from linreg.base.settings import Reading

UNNAMED = "Unnamed: "
HEAD_ROWS = 2048
# The type of an oversized column in a head, where its cells are left out.
OVERSIZED = pa.opaque(pa.null(), "oversized", "linreg")


class Share(NamedTuple):
    """One of several runs of a file's rows, which together hold each row once."""

    number: int = 0
    of: int = 1

    def ends(self, total: int) -> tuple[int, int]:
        return total * self.number // self.of, total * (self.number + 1) // self.of


WHOLE = Share()


@dataclass(frozen=True)
class Request:
    """What a reader needs to know. Names are matched loosely; the type hints may be ignored."""

    anchors: tuple[str, ...]  # the header is the first line that holds one of these
    options: Reading = field(default_factory=Reading)
    wanted: frozenset[str] | None = None  # None reads every column
    numbers: frozenset[str] = frozenset()
    digits: frozenset[str] = frozenset()  # numbers too, unless a cell is zero-padded
    levels: frozenset[str] = frozenset()
    decimal: str | None = None  # the data set's mark, for a file that shows none
    head_only: bool = False  # only the first chunk is used, and only to learn the columns' types
    empty_rows: bool = False  # whether a row of empty cells, between others, is a row
    is_copied: bool = False  # each batch is held several times over, so smaller ones are better
    share: Share = WHOLE  # only for a file that `readers.can_share`

    def selects(self, header: Sequence[str]) -> list[str]:
        if self.wanted is None or self.wanted.issuperset(header):
            return list(header)
        return matching(header, self.wanted) or list(header[:1])


@dataclass(frozen=True)
class Chunk:
    """Some rows of one source, as the format gave them."""

    table: pa.Table
    header: Sequence[str]  # every column, also those that were not read
    origin: str
    locate: Callable[[int], str]  # "line 32", for a row of this chunk
    first: bool
    last: bool = False  # True only where the reader knows it
    decimal: str | None = None  # the mark that the file shows, or that the user gave
    separator: str = ""  # between the fields of a text file
    left_out: Mapping[str, int] = field(default_factory=dict)  # lines that are no rows, by reason
    is_typed: bool = False  # read before, so that units and zones are already dealt with
    # Columns of a frame that are not in `table`: they take longer to convert than a row to predict.
    floats: Mapping[str, Floats] = field(default_factory=dict)

    def where(self, row: int) -> str:
        return f"{self.origin}, {self.locate(row)}"

    def find(self, name: str) -> pa.Array | None:
        match = find_name(name, self.header)
        if match is None:
            return None
        if match in self.floats:
            return pa.array(self.floats[match])
        column = self.table.column(match)
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


# Parsing is deferred, so that it can run on another thread than the one that reads the bytes.
PendingChunk = Callable[[], Chunk]


def row_locator(offset: int) -> Callable[[int], str]:
    return lambda row: f"row {offset + row + 1}"


@lru_cache(maxsize=4 * limits.COLUMNS)
def loose(name: str) -> str:
    """A column name without the differences that people do not mean."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


class Header(tuple[str, ...]):
    """Column names with an index for look-ups."""

    def __init__(self, names: Iterable[str]) -> None:
        self.spellings: dict[str, list[str]] = {}
        for name in self:
            self.spellings.setdefault(loose(name), []).append(name)


def find_name(name: str, header: Sequence[str]) -> str | None:
    """The column that a name means: itself, or the only one that is spelled nearly so."""
    indexed = header if isinstance(header, Header) else Header(header)
    alike = indexed.spellings.get(loose(name), [])
    if name.strip() in alike:
        return name.strip()
    return alike[0] if len(alike) == 1 else None


def matching(header: Sequence[str], names: Iterable[str]) -> list[str]:
    wanted = {loose(name) for name in names}
    return [name for name in header if loose(name) in wanted]


def not_among(names: Iterable[str], header: Iterable[str]) -> list[str]:
    known = {loose(name) for name in header}
    return [name for name in names if loose(name) not in known]


def no_such_column(name: str, header: Sequence[str], origin: str) -> InputError:
    close = difflib.get_close_matches(name, header, n=1)
    hint = f"did you mean {quoted(close[0])}?" if close else f"it has {listed(header, 20)}"
    return InputError(f"{origin} has no column {quoted(name)}; {hint}")


def clean_header(names: Iterable[str], origin: str) -> Header:
    cleaned = [name.strip() or f"{UNNAMED}{index}" for index, name in enumerate(names)]
    if len(cleaned) > limits.COLUMNS:
        raise InputError(
            f"{origin} has {len(cleaned):,} columns, past the limit of {limits.COLUMNS:,} "
            f"from {quoted(cleaned[limits.COLUMNS])} on; save only the columns that you need"
        )
    if repeated := [name for name, count in Counter(cleaned).items() if count > 1]:
        raise InputError(
            f"{origin}: the header repeats column {listed(repeated)}; give each its own name"
        )
    return Header(cleaned)
