"""Totals rows: labelled rows, or those at either end, whose numbers sum up the rows beside them."""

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
from linreg.schema.chunk import WHOLE, Chunk, PendingChunk, Request
from linreg.schema.columns import is_text, to_floats

_TOTAL = r"\b(?:(?:sub-?)?totals?|totale|totaal|sum|summe|gesamt\w*)\b|合计|总计|合計"
_AVERAGE = r"(?:average|avg|mean)\b"
_STATISTIC = r"(?:median|min|minimum|max|maximum|count|std\.? ?(?:dev\w*)?)\W*$"
_PLAIN = r"\s*(?:grand )?totals?\s*:?\s*"
_LABELS = (_TOTAL, rf"^\s*{_AVERAGE}", rf"^\s*{_STATISTIC}", f"^{_PLAIN}$")
_SAYS_TOTAL, _SAYS_AVERAGE, _SAYS_STATISTIC, _SAYS_ONLY_TOTAL = range(len(_LABELS))
_CHECKABLE = [_SAYS_TOTAL, _SAYS_AVERAGE]  # the other rows can bear these out
_IN_TEXT = rf"{_TOTAL}|\b{_AVERAGE}"
_PLAIN_IN_TEXT = rf'(?m)(?:^|[,;|\t"]){_PLAIN}(?:$|[,;|\t"])'
_FOOTER_ROWS, _SCREENED_COLUMNS = 12, 24

Place = tuple[int, int]  # a chunk's number, and a row in it
Blocks = Callable[[Request], Iterator[tuple[bytes, PendingChunk]]]


class _Candidate(NamedTuple):
    place: Place
    labels: Mask  # one for each of `_LABELS`
    at_an_end: bool
    own: Floats  # for each column: the count of numbers, of non-zero ones, their sum and squares
    above: Floats  # the same, over all earlier rows


def without_totals(blocks: Blocks, request: Request) -> Iterator[PendingChunk]:
    """Drops or refuses totals. Unasked, only a file that shows signs of some is searched."""
    policy = request.options.totals
    whole = replace(request, wanted=None, head_only=False, share=WHOLE)
    search = cache(lambda most: find_totals(parse() for _, parse in islice(blocks(whole), most)))

    def checked(number: int, text: bytes, parse: PendingChunk) -> Chunk:
        chunk = parse()
        if rows := [row for at, row in dropped if at == number]:
            kept = np.setdiff1d(np.arange(len(chunk.table)), rows)
            table, left_out = chunk.table.take(kept), {**chunk.left_out, "as totals": len(rows)}
            return replace(
                chunk, table=table, left_out=left_out, locate=lambda at: chunk.locate(int(kept[at]))
            )
        is_odd = not policy and _looks_odd(text, chunk)
        if is_odd or (not policy and chunk.first and _has_label(text)):
            for at, row in search(None if is_odd else 1)[:1]:
                raise InputError(
                    f"{next(islice(blocks(whole), at, None))[1]().where(row)} looks like a totals "
                    "row, not an observation; leave such rows out with `totals=drop`, "
                    "or use them with `totals=keep`"
                )
        return chunk

    dropped = search(None) if policy == "drop" else []
    return (partial(checked, number, *block) for number, block in enumerate(blocks(request)))


def _has_label(text: bytes, label: str = _IN_TEXT) -> bool:
    cells = pa.array([text]).view(pa.string())
    return bool(pc.match_substring_regex(cells, f"(?i){label}").true_count)


def _looks_odd(text: bytes, chunk: Chunk) -> bool:
    """Whether a label or a number stands out. A few columns tell, however wide the table is."""
    lines = text[-(2**16) :].rstrip(b' \t\r\n,;|"').splitlines() if chunk.last else []
    footer, body = b"\n".join(lines[-_FOOTER_ROWS:]), b"\n".join(lines[:-_FOOTER_ROWS])
    for label in _IN_TEXT, _PLAIN_IN_TEXT:
        if _has_label(footer, label) and not _has_label(body, label):
            return True
    for is_end, end, size in (chunk.first, 0, 1), (chunk.last, -1, _FOOTER_ROWS):
        rows = chunk.table[-2000:] if end else chunk.table[:2000]
        if is_end and len(rows):
            filled = islice((c for c in rows.itercolumns() if c[end].as_py()), _SCREENED_COLUMNS)
            sizes = np.abs(_numbers(list(filled), len(rows), chunk))[:: end or 1]
            large = sizes[:size] > 1.1 * np.fmax.reduce(sizes[size:], initial=0)
            if (5 * large.sum(axis=1) > np.isfinite(sizes[:size]).sum(axis=1)).any():
                return True
    # Between the ends, a total of so many rows outweighs much of its block.
    parsed = (np.abs(c.to_numpy()) for c in chunk.table.itercolumns() if c.type == pa.float64())
    some = islice(parsed, _SCREENED_COLUMNS)
    return any(np.fmax.reduce(c, initial=0) > np.nansum(c[::16]) for c in some) and _has_label(text)


@np.errstate(all="ignore")
def find_totals(chunks: Iterable[Chunk]) -> list[Place]:
    rows: list[_Candidate] = []
    whole, trust_labels, plain = np.zeros((4, 1)), True, 0
    for number, chunk in enumerate(chunks):
        values = _numbers(chunk.table.columns, len(chunk.table), chunk)
        labels, filled, at = _labels(chunk.table), np.nan_to_num(values), np.arange(len(values))
        plain += labels[:, _SAYS_ONLY_TOTAL].sum()
        own = np.stack([~np.isnan(values), filled != 0, filled, filled**2], axis=1)
        last = at[filled.any(axis=1) & ~labels.any(axis=1)].max(initial=0)
        ends = ((at == 0) & chunk.first) | ((at >= max(last, len(at) - _FOOTER_ROWS)) & chunk.last)
        chosen = at[ends | (labels[:, _CHECKABLE].any(axis=1) & trust_labels)]
        above, whole = whole + own.cumsum(axis=0)[chosen] - own[chosen], whole + own.sum(axis=0)
        places = [(number, row) for row in chosen.tolist()]
        rows += map(_Candidate, places, labels[chosen], ends[chosen], own[chosen], above)
        # Among many labelled rows a few sums are chance, and the label is an ordinary word.
        if trust_labels and (tried := sum(any(row.labels[_CHECKABLE]) for row in rows[:200])) > 10:
            end = rows[200].above if len(rows) > 200 else whole
            trust_labels = 2 * len(_borne_out(rows[:200], end, True)) > int(tried)
        rows = rows if trust_labels else [row for row in rows if row.at_an_end]
    found = _borne_out(rows, whole, trust_labels)
    footer = [row for row in rows if row.at_an_end and row.place != (0, 0)]
    # A filter leaves a total that adds up no longer. Only a repeated label can be a level.
    found |= {row.place for row in footer if row.labels[_SAYS_ONLY_TOTAL] and plain == 1}
    if any(row.place in found for row in footer):
        found |= {row.place for row in footer if row.labels[[_SAYS_AVERAGE, _SAYS_STATISTIC]].any()}
    return sorted(found) if whole[0].max() >= 4 else []


def _borne_out(rows: list[_Candidate], whole: Floats, by_section: bool) -> set[Place]:
    """Walks down, then up. A total sums all rows passed, or those since the last label or total."""
    found: set[Place] = set()
    downwards = [(row, row.above) for row in rows]
    for walk in downwards, [(row, whole - row.above - row.own) for row in rows[::-1]]:
        totals = labelled = last_total = last_row = np.zeros_like(whole)
        for row, passed in walk:
            spans = [passed - totals, passed - labelled]
            if by_section and row.labels[_CHECKABLE].any():
                spans += [passed - last_total, passed - last_row]
            last_row = passed + row.own
            if row.place in found or any(_sums_up(row, span, bool(found)) for span in spans):
                found.add(row.place)
                totals, last_total = totals + row.own, last_row
            labelled = labelled + row.own * (row.place in found or row.labels.any())
    return found


def _sums_up(row: _Candidate, span: Floats, follows_a_total: bool) -> bool:
    (present, _, values, _), (count, nonzero, total, squares) = row.own, span
    is_sum = (np.abs(values - total) <= 1e-3 * np.abs(total)) & (values != 0)  # cells are rounded
    is_clear = np.abs(total**2 - squares) > 0.2 * squares  # no single row makes up the sum
    is_mean = (count > 3) & ((values * count - total) ** 2 < 4e-6 * (squares * count - total**2))
    if row.labels[_SAYS_AVERAGE]:  # one column is near its mean by chance
        return bool(is_mean @ present >= np.clip(present.sum(), 1, 2))
    if row.labels[_SAYS_TOTAL]:
        return bool((is_sum & (is_clear | (follows_a_total and count.max() == 1))).any())
    voting = (present > 0) & (nonzero > 3) & ~is_mean
    return bool(2 * (is_sum & is_clear & voting).sum() > voting.sum())


def _labels(table: pa.Table) -> Mask:
    hits = np.zeros((len(table), len(_LABELS)), bool)
    for cells in (each.cast(pa.string()) for each in table.columns if is_text(each.type)):
        for hit, label in zip(hits.T, _LABELS, strict=True):
            hit |= pc.match_substring_regex(cells, f"(?i){label}").fill_null(False).to_numpy()
    return hits


def _numbers(columns: list[pa.ChunkedArray], count: int, chunk: Chunk) -> Floats:
    """Rows × the columns, with NaN wherever there is no finite number."""
    values = np.full((len(columns), count), np.nan)
    for run, cells in zip(values, (each.combine_chunks() for each in columns), strict=True):
        some = (str(cell or "") for cell in (*cells[1:3].to_pylist(), *cells[-2:].to_pylist()))
        if not is_text(cells.type):
            run[:] = to_floats(cells)
        elif units := [unit for unit in map(numbers.unit_of, some) if unit is not None]:
            text = cells.cast(pa.string())
            run[:] = to_floats(numbers.parse(text, chunk.decimal or "point", max(units))[0])
    return np.where(np.isinf(values), np.nan, values).T
