"""Finds the totals rows that spreadsheets put among a table's observations."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linreg.base.arrays import Floats, Mask
from linreg.base.errors import InputError
from linreg.base.settings import Reading
from linreg.reading import numbers
from linreg.reading.chunk import Chunk
from linreg.reading.columns import is_text, to_floats

_TOTAL = r"(?i)\b(?:(?:sub-?)?totals?|totale|totaal|sum|summe|gesamt\w*)\b|合计|总计|合計"
_AVERAGE = r"(?i)^\s*(?:average|avg|mean)\b"
_PLAINLY_TOTAL = r"(?i)^\s*(?:grand )?totals?\s*:?\s*$"
_MOST_TRIED = 200


def without_totals(chunk: Chunk, options: Reading) -> Chunk:
    if not (chunk.hand_made and chunk.last) or options.totals == "keep" or len(chunk.table) < 4:
        return chunk
    # Sums can be checked only in a file of spreadsheet size, which comes as one chunk.
    totals = _aggregates(chunk) if chunk.first else np.zeros(len(chunk.table), bool)
    if _labelled(chunk.table[-1:], _PLAINLY_TOTAL)[0]:
        totals[-1] |= _labelled(chunk.table, _PLAINLY_TOTAL).sum() == 1
    if not totals.any():
        return chunk
    if options.totals == "drop":
        return chunk.keep(~totals)
    raise InputError(
        f"{chunk.where(int(totals.argmax()))} looks like a totals row, not an observation; "
        "leave such rows out with --totals drop, or use them with --totals keep"
    )


def _labelled(table: pa.Table, pattern: str) -> Mask:
    texts = [each.cast(pa.string()) for each in table.columns if is_text(each.type)]
    cells = pa.chunked_array([piece for column in texts for piece in column.chunks], pa.string())
    hits = pc.fill_null(pc.match_substring_regex(cells.combine_chunks(), pattern), False)
    return np.asarray(hits.to_numpy(zero_copy_only=False).reshape(-1, len(table)).any(axis=0))


def _aggregates(chunk: Chunk) -> Mask:
    """Rows labelled as a total or an average whose numbers bear that out; or a bare last sum."""
    labelled = _labelled(chunk.table, f"{_TOTAL}|{_AVERAGE}")
    if not labelled.any():
        votes = 0
        for values in _numeric_columns(chunk):
            if np.count_nonzero(values[:-1]) > 3:  # fewer terms add up by chance
                votes += 1 if _is_sum(values[-1], values[:-1]) else -1
            if votes < -3:
                break
        labelled[-1] = votes > 0
        return labelled
    rows, columns = np.flatnonzero(labelled), list(_numeric_columns(chunk))
    averages, bounds = _labelled(chunk.table, _AVERAGE), [-1, *rows, len(labelled)]
    borne_out = np.zeros(len(labelled), bool)
    for at, row in enumerate(rows[:_MOST_TRIED]):
        sections = (slice(bounds[at] + 1, row), slice(row + 1, bounds[at + 2]), ~labelled)
        test = _is_mean if averages[row] else _is_sum
        borne_out[row] = any(test(each[row], each[part]) for each in columns for part in sections)
    # Among many labelled rows, a few sums are chance; most of them are a pattern.
    if len(rows) > 10:
        borne_out[rows] = 2 * borne_out.sum() > min(len(rows), _MOST_TRIED)
    return borne_out


def _numeric_columns(chunk: Chunk) -> Iterator[Floats]:
    for column in chunk.table.columns:
        cells = column.combine_chunks()
        if is_text(cells.type):
            cells = cells.cast(pa.string())
            some = [cell or "" for cell in (*cells[1:3].to_pylist(), *cells[-2:].to_pylist())]
            if not any(numbers.is_number(cell.strip("$€£ ")) for cell in some):
                continue
            cells, _ = numbers.parse(cells, chunk.decimal, "$")
        values = to_floats(cells)
        yield np.where(np.isfinite(values), values, 0)


def _is_sum(value: float, terms: Floats) -> bool:
    """Rounded cells need not add up exactly, but a sum stands clear of its terms."""
    total = terms.sum()
    close = abs(value - total) <= 1e-3 * abs(total)
    return bool(close and np.count_nonzero(terms) >= 2 and abs(total) > 1.2 * np.abs(terms).max())


def _is_mean(value: float, terms: Floats) -> bool:
    return bool(
        len(terms) > 3 and value not in terms and abs(value - terms.mean()) < 2e-3 * terms.std()
    )
