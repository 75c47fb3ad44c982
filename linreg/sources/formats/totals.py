"""Finds the totals rows that spreadsheets put among a table's observations."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linreg.base.arrays import Floats, Mask
from linreg.base.errors import InputError
from linreg.schema import numbers
from linreg.schema.chunk import Chunk, PendingChunk, Request
from linreg.schema.columns import is_text, to_floats

_WORDS = r"(?i)tota|sum|gesamt|合计|总计|合計|average|avg|mean"
_TOTAL = r"(?i)\b(?:(?:sub-?)?totals?|totale|totaal|sum|summe|gesamt\w*)\b|合计|总计|合計"
_AVERAGE = r"(?i)^\s*(?:average|avg|mean)\b"
_STATISTIC = r"(?i)^\s*(?:median|min|minimum|max|maximum|count|std\.? ?(?:dev\w*)?)\W*$"
_PLAINLY_TOTAL = r"(?i)^\s*(?:grand )?totals?\s*:?\s*$"
_ENOUGH_TRIED = 200
_FOOTER_ROWS, _NEIGHBOURS, _TAIL_BYTES = 12, 2000, 2**16
_CLEARANCE = 1.2  # a sum stands this far clear of its terms

Place = tuple[int, int]  # a chunk's number, and a row in it
Blocks = Callable[[Request], Iterator[tuple[bytes, PendingChunk]]]


def without_totals(blocks: Blocks, request: Request) -> Iterator[PendingChunk]:
    """The file's rows, less its totals. Only a file that may have some is searched for them."""
    policy = request.options.totals

    def whole_chunks(most: int | None = None) -> Iterator[PendingChunk]:
        everything = replace(request, wanted=None, head_only=False)
        return (parse for _, parse in islice(blocks(everything), most))

    @cache
    def search(most: int | None = None) -> list[Place]:
        return find_totals(parse() for parse in whole_chunks(most))

    def refusing_totals(text: bytes, parse: PendingChunk) -> Chunk:
        chunk = parse()
        found = search() if looks_odd(text, chunk) else []
        if not found and chunk.first and has_label(text):
            found = search() if chunk.last else search(1)
        for number, row in found[:1]:
            where = next(islice(whole_chunks(), number, None))().where(row)
            raise InputError(
                f"{where} looks like a totals row, not an observation; "
                "leave such rows out with `totals=drop`, or use them with `totals=keep`"
            )
        return chunk

    dropped = search() if policy == "drop" else []
    for number, (text, parse) in enumerate(blocks(request)):
        if rows := [row for at, row in dropped if at == number]:
            yield partial(_without, rows, parse)
        else:
            yield parse if policy else partial(refusing_totals, text, parse)


def _without(rows: list[int], parse: PendingChunk) -> Chunk:
    chunk = parse()
    kept = np.setdiff1d(np.arange(len(chunk.table)), rows)
    return replace(
        chunk,
        table=chunk.table.take(kept),
        locate=lambda row: chunk.locate(int(kept[row])),
        left_out={**chunk.left_out, "as totals": len(rows)},
    )


def has_label(text: bytes) -> bool:
    """A quick look that may be wrong only by saying yes."""
    return bool(pc.match_substring_regex(pa.array([text]).view(pa.string()), _WORDS).true_count)


def looks_odd(text: bytes, chunk: Chunk) -> bool:
    """Whether some rows differ enough from their neighbours to be totals of the whole file."""
    table = chunk.table
    if chunk.last:
        lines = text[-_TAIL_BYTES:].rstrip(b' \t\r\n,;|"').splitlines()
        footer, before = b"".join(lines[-_FOOTER_ROWS:]), b"".join(lines[:-_FOOTER_ROWS])
        if has_label(footer) and not has_label(before):
            return True
        sizes = np.abs(_numbers(table[-_NEIGHBOURS:], chunk.decimal))
        if _stand_out(sizes[-_FOOTER_ROWS:], sizes[:-_FOOTER_ROWS]):
            return True
    if chunk.first:
        sizes = np.abs(_numbers(table[:_NEIGHBOURS], chunk.decimal))
        return _stand_out(sizes[:1], sizes[1:])
    # Between the ends, a total of so many rows outweighs much of its block.
    parsed = (np.abs(each.to_numpy()) for each in table.columns if each.type == pa.float64())
    towers = any(np.fmax.reduce(each, initial=0) > np.nansum(each[::16]) for each in parsed)
    return towers and has_label(text)


def _stand_out(sizes: Floats, usual: Floats) -> bool:
    """In a fair share of a row's cells: among many columns, some always do by chance."""
    large = (sizes > 0.99 * _CLEARANCE * np.fmax.reduce(usual, initial=0)).sum(axis=1)
    return bool((5 * large > (~np.isnan(sizes)).sum(axis=1)).any())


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

    def plus(self, more: "_Terms | Floats") -> "_Terms":
        more = more if isinstance(more, _Terms) else _Terms.of(more)
        return _Terms(self.sums + more.sums, np.maximum(self.largest, more.largest))

    def come_to(self, row: Floats) -> Mask:
        """Rounded cells need not add up exactly."""
        return np.asarray((np.abs(row - self.sums[2]) <= 1e-3 * np.abs(self.sums[2])) & (row != 0))

    def add_up_to(self, row: Floats) -> Mask:
        is_clear = (self.sums[1] >= 2) & (np.abs(self.sums[2]) > _CLEARANCE * self.largest)
        return np.asarray(self.come_to(row) & is_clear)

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
    """Labelled rows whose numbers bear the label out, and sums of the file at either end of it."""
    search: _Search | None = None
    for number, chunk in enumerate(chunks):
        search = search or _Search(chunk.table.num_columns)
        search.add(number, chunk)
    return sorted({*search.labelled_totals(), *search.at_the_ends()}) if search else []


class _Search:
    """Keeps the labelled rows, and the sums of the sections between them."""

    def __init__(self, columns: int) -> None:
        self._nothing = nothing = _Terms.of(np.zeros((0, columns)))
        self._labelled: dict[Place, _Row] = {}
        self._sections = [nothing]
        self._everything = self._unlabelled = self._after_first = nothing
        self._first: _Row | None = None
        self._footer: set[Place] = set()
        self._rows = self._plainly_total = 0
        self._is_hopeless = False  # the labels have proved to be ordinary words here

    def add(self, number: int, chunk: Chunk) -> None:
        table, values = chunk.table, _numbers(chunk.table, chunk.decimal)
        averages, statistics = _labelled(table, _AVERAGE), _labelled(table, _STATISTIC)
        labelled = averages | _labelled(table, _TOTAL)
        plainly_total, ordinary = _labelled(table, _PLAINLY_TOTAL), ~labelled & ~statistics
        self._rows += len(table)
        self._plainly_total += int(plainly_total.sum())

        def row_at(at: int) -> _Row:
            return _Row(values[at].copy(), labelled[at], averages[at])

        start = 0
        for at in np.flatnonzero(labelled).tolist():
            if len(self._labelled) == _ENOUGH_TRIED and not self._is_hopeless:
                self._is_hopeless = not self.labelled_totals()
            if self._is_hopeless:
                break
            self._labelled[number, at] = row_at(at)
            self._sections[-1:] = [self._sections[-1].plus(values[start:at]), self._nothing]
            start = at + 1
        self._sections[-1] = self._sections[-1].plus(values[start:])
        if chunk.first and len(table):
            self._first = row_at(0)
        self._after_first = self._after_first.plus(values[int(chunk.first) :])
        footer = range(max(len(table) - _FOOTER_ROWS, 0) if chunk.last else len(table), len(table))
        self._count(values[: footer.start], ordinary[: footer.start])
        # A footer starts at or after the last row that could be an observation.
        observed = ordinary & ~np.isnan(values).all(axis=1)
        last = max((at for at in footer if observed[at]), default=footer.start)
        for at in footer:
            is_plain = self._plainly_total == 1 and plainly_total[at]
            sums_up = any(map(row_at(at).sums_up, (self._everything, self._unlabelled)))
            if (at >= last and (is_plain or sums_up)) or (labelled[at] and sums_up):
                self._footer.add((number, at))
            self._count(values[at : at + 1], ordinary[at : at + 1])
        if self._footer:
            self._footer |= {
                (number, at) for at in footer if at > last and (averages | statistics)[at]
            }

    def _count(self, values: Floats, ordinary: Mask) -> None:
        self._everything = self._everything.plus(values)
        self._unlabelled = self._unlabelled.plus(values[ordinary])

    def at_the_ends(self) -> set[Place]:
        on_top = self._first is not None and self._first.sums_up(self._after_first)
        return self._footer | ({(0, 0)} if on_top else set()) if self._rows >= 4 else set()

    def labelled_totals(self) -> list[Place]:
        rows, sections = list(self._labelled.values()), self._sections
        borne_out = [
            self._rows >= 4 and any(map(row.sums_up, (*sections[at : at + 2], self._unlabelled)))
            for at, row in enumerate(rows)
        ]
        if len(rows) > 10:  # among many labelled rows, a few sums are chance; most are a pattern
            is_pattern = 2 * sum(borne_out) > len(rows)
            borne_out = [
                is_pattern and (sure or self._may_be_total(rows, at))
                for at, sure in enumerate(borne_out)
            ]
        return [
            place for place, is_total in zip(self._labelled, borne_out, strict=True) if is_total
        ]

    def _may_be_total(self, rows: list[_Row], at: int) -> bool:
        """Of one row, of other totals, or of a section with a shop named Total in it."""
        row, sections = rows[at], self._sections[at : at + 2]
        if at:
            sections.append(
                sections[0].plus(self._sections[at - 1]).plus(rows[at - 1].values[None])
            )
        is_large = bool((np.abs(row.values) > self._unlabelled.largest).any())
        return (
            row.is_average or is_large or any(each.come_to(row.values).any() for each in sections)
        )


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
        if units := [unit for unit in map(numbers.unit_of, some) if unit is not None]:
            yield at, numbers.parse(_text(column), decimal or "point", max(units))[0]
