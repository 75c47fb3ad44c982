"""Finds the totals rows that spreadsheets put among a table's observations."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linreg.base.arrays import Floats, Mask
from linreg.reading import numbers
from linreg.reading.chunk import Chunk
from linreg.reading.columns import is_text, to_floats

_WORDS = r"(?i)tota|sum|gesamt|合计|总计|合計|average|avg|mean"
_TOTAL = r"(?i)\b(?:(?:sub-?)?totals?|totale|totaal|sum|summe|gesamt\w*)\b|合计|总计|合計"
_AVERAGE = r"(?i)^\s*(?:average|avg|mean)\b"
_PLAINLY_TOTAL = r"(?i)^\s*(?:grand )?totals?\s*:?\s*$"
_MOST_TRIED = 200
_END_ROWS, _NEIGHBOURS, _TAIL_BYTES = 3, 2000, 2**16
_CLEARANCE = 1.2  # a sum stands this far clear of its terms

Place = tuple[int, int]  # a chunk's number, and a row in it


def has_label(text: bytes) -> bool:
    """A quick look that may be wrong only by saying yes."""
    return bool(pc.match_substring_regex(pa.array([text]).view(pa.string()), _WORDS).true_count)


def ends_oddly(text: bytes, chunk: Chunk) -> bool:
    """Whether a file's first or last rows differ enough from their neighbours to be totals."""
    if chunk.last:
        *before, last = text[-_TAIL_BYTES:].rstrip(b' \t\r\n,;|"').splitlines() or [b""]
        if has_label(last) and not has_label(b"".join(before[: -_END_ROWS + 1])):
            return True
        sizes = np.abs(_numbers(chunk.table[-_NEIGHBOURS:], chunk.decimal))
        if _stand_out(sizes[-_END_ROWS:], sizes[:-_END_ROWS]):
            return True
    if chunk.first and not chunk.last and has_label(text[:_TAIL_BYTES]):
        sizes = np.abs(_numbers(chunk.table[:_NEIGHBOURS], chunk.decimal))
        return _stand_out(sizes[:_END_ROWS], sizes[_END_ROWS:])
    return False


def _stand_out(sizes: Floats, usual: Floats) -> bool:
    return bool((sizes > 0.99 * _CLEARANCE * np.fmax.reduce(usual, initial=0)).any())


class _Terms(NamedTuple):
    """For each column, what it takes to tell whether a value is some rows' sum or mean."""

    sums: Floats  # of the present cells' count, the non-zero ones', the values and their squares
    largest: Floats

    @classmethod
    def of(cls, values: Floats) -> "_Terms":
        filled = np.nan_to_num(values)
        with np.errstate(over="ignore"):
            parts = (~np.isnan(values), filled != 0, filled, filled**2)
            sums = np.array([part.sum(axis=0) for part in parts], np.float64)
        return cls(sums, np.abs(filled).max(axis=0, initial=0))

    def plus(self, values: Floats) -> "_Terms":
        more = _Terms.of(values)
        return _Terms(self.sums + more.sums, np.maximum(self.largest, more.largest))

    def add_up_to(self, row: Floats) -> Mask:
        """Rounded cells need not add up exactly."""
        size = np.abs(self.sums[2])
        close = np.abs(row - self.sums[2]) <= 1e-3 * size
        return np.asarray(close & (self.sums[1] >= 2) & (size > _CLEARANCE * self.largest))

    def average_to(self, row: Floats) -> Mask:
        with np.errstate(all="ignore"):
            mean, square = self.sums[2:] / self.sums[0]
            return np.asarray((self.sums[0] > 3) & ((row - mean) ** 2 < 4e-6 * (square - mean**2)))


class _Row(NamedTuple):
    values: Floats
    is_labelled: bool
    is_average: bool

    def sums_up(self, terms: _Terms) -> bool:
        summed, present = terms.add_up_to(self.values), ~np.isnan(self.values)
        if self.is_average:  # one column is near its mean by chance
            return bool(terms.average_to(self.values).sum() >= np.clip(present.sum(), 1, 2))
        if self.is_labelled:
            return bool(summed.any())
        voting = present & (terms.sums[1] > 3) & ~terms.average_to(self.values)
        return bool(2 * (summed & voting).sum() > voting.sum())


def find_totals(chunks: Iterable[Chunk]) -> list[Place]:
    """Rows labelled as a total or an average whose numbers bear that out, and a last sum."""
    places: list[Place] = []
    tried: list[_Row] = []
    rows = plainly_total = 0
    for number, chunk in enumerate(chunks):
        table, values = chunk.table, _numbers(chunk.table, chunk.decimal)
        if not number:
            nothing = unlabelled = _Terms.of(values[:0])
            sections, before_last = [nothing], [nothing, nothing]
        averages = _labelled(table, _AVERAGE)
        labelled = averages | _labelled(table, _TOTAL)
        marked, start = np.flatnonzero(labelled).tolist(), 0
        for row in marked[: _MOST_TRIED - len(tried)]:
            tried.append(_Row(values[row].copy(), True, averages[row]))
            sections[-1:], start = [sections[-1].plus(values[start:row]), nothing], row + 1
        sections[-1] = sections[-1].plus(values[start:])
        unlabelled = unlabelled.plus(values[~labelled])
        body = slice(-1 if chunk.last else None)
        before_last = [
            before_last[0].plus(values[body]),
            before_last[1].plus(values[body][~labelled[body]]),
        ]
        places += [(number, row) for row in marked]
        rows += len(table)
        plainly_total += int(_labelled(table, _PLAINLY_TOTAL).sum()) if marked else 0
    if rows < 4:
        return []
    borne_out = [
        any(map(row.sums_up, (*sections[at : at + 2], unlabelled))) for at, row in enumerate(tried)
    ]
    if len(places) > 10:  # among many labelled rows, a few sums are chance; most are a pattern
        borne_out = [2 * sum(borne_out) > len(tried)] * len(places)
    found = {place for place, is_total in zip(places, borne_out, strict=True) if is_total}
    if chunk.last and len(table):
        last = _Row(values[-1], labelled[-1], averages[-1])
        is_plain = plainly_total == 1 and _labelled(table[-1:], _PLAINLY_TOTAL)[0]
        if is_plain or any(map(last.sums_up, before_last)):
            found.add((number, len(table) - 1))
    return sorted(found)


def _labelled(table: pa.Table, pattern: str) -> Mask:
    hits = np.zeros(len(table), bool)
    for column in table.columns:
        if is_text(column.type):
            hits |= pc.fill_null(pc.match_substring_regex(_text(column), pattern), False).to_numpy(
                zero_copy_only=False
            )
    return hits


def _text(column: pa.ChunkedArray) -> pa.Array:
    return column.cast(pa.string()).combine_chunks()


def _numbers(table: pa.Table, decimal: str | None) -> Floats:
    """Rows × columns, with NaN wherever there is no finite number."""
    values = np.full((table.num_columns, len(table)), np.nan)
    for at, cells in _numeric_columns(table, decimal):
        values[at] = to_floats(cells)
    values[np.isinf(values)] = np.nan
    return values.T


def _numeric_columns(table: pa.Table, decimal: str | None) -> Iterator[tuple[int, pa.Array]]:
    for at, column in enumerate(table.columns):
        if not is_text(column.type):
            yield at, column.combine_chunks()
            continue
        some = [cell or "" for cell in (*column[1:3].to_pylist(), *column[-2:].to_pylist())]
        if any(numbers.is_number(cell.strip("$€£ ")) for cell in some):
            unit = next((each for each in "$€£" if each in "".join(some)), "")
            yield at, numbers.parse(_text(column), decimal, unit)[0]
