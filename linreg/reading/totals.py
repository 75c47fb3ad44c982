"""Finds the totals row that spreadsheets put under a table."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linreg.base.arrays import Mask
from linreg.base.errors import InputError
from linreg.base.settings import Reading
from linreg.reading import numbers
from linreg.reading.chunk import Chunk
from linreg.reading.columns import is_text, to_floats

_LABEL = (
    r"(?i)^\s*(?:(?:grand |sub-?|\S.* )?totals?|sum|summe|gesamt\w*|totale?|totaal|average|mean"
    r"|合计|总计|合計)\s*:?\s*$"
)
_SEARCHED_ROWS = 3  # totals may be followed by a line of averages or the like


def without_totals(chunk: Chunk, options: Reading) -> Chunk:
    if not (chunk.hand_made and chunk.last) or options.totals == "keep" or len(chunk.table) < 4:
        return chunk
    totals = _labelled(chunk)
    if not totals.any() and chunk.first:
        totals[-1] = _last_row_sums_the_others(chunk)
    if not totals.any():
        return chunk
    if options.totals == "drop":
        return chunk.keep(~totals)
    raise InputError(
        f"{chunk.where(int(np.flatnonzero(totals)[-1]))} looks like a totals row, not an "
        "observation; leave it out with --totals drop, or use it with --totals keep"
    )


def _labelled(chunk: Chunk) -> Mask:
    """Rows with a label such as Total, if the table ends in one and few rows have it."""
    found = np.zeros(len(chunk.table), bool)
    texts = [column for column in chunk.table.columns if is_text(column.type)]
    tails = [cell or "" for column in texts for cell in column[-_SEARCHED_ROWS:].to_pylist()]
    hits = pc.match_substring_regex(pa.array(tails, pa.string()), _LABEL).to_pylist()
    for index, column in enumerate(texts):
        if any(hits[index * _SEARCHED_ROWS : (index + 1) * _SEARCHED_ROWS]):
            cells = column.cast(pa.string())
            labelled = pc.fill_null(pc.match_substring_regex(cells, _LABEL), False).to_numpy()
            # "mean" in every third row is a level of that column; a summary's label is rare.
            last = cells[int(np.flatnonzero(labelled)[-1])]
            if pc.sum(pc.equal(cells, last)).as_py() == 1:
                found |= labelled
    return found


def _last_row_sums_the_others(chunk: Chunk) -> bool:
    agreeing = disagreeing = 0
    for column in chunk.table.columns:
        cells = column.combine_chunks()
        if is_text(cells.type):
            last = cells[-1].as_py() or ""
            if not numbers.is_number(last):
                continue
            cells, _ = numbers.parse(cells.cast(pa.string()), chunk.decimal, "")
        values = to_floats(cells)
        above = values[:-1][np.isfinite(values[:-1])]
        if np.isfinite(values[-1]) and np.count_nonzero(above) >= 3:
            # Rounded cells need not add up exactly, but a sum stands well clear of its terms.
            total = above.sum()
            same = abs(values[-1] - total) <= 1e-3 * abs(total)
            if same and abs(total) > 1.5 * np.abs(above).max():
                agreeing += 1
            elif not same:
                disagreeing += 1
            if disagreeing > agreeing + 3:
                return False
    return agreeing > disagreeing
