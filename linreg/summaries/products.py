"""The inner loops of a summary: rows are shifted into a cache-sized block, and multiplied there.

A block holds a column of the `Layout` in each of its rows, times the root of the weight. The loops
stand apart, with unsigned indices, because only so do they vectorise.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from linreg.base.arrays import Codes, Floats, Indices, pooled, read_only
from linreg.base.kernels import INTERPRETED_CELLS, kernel, kernel_helper, vector_kernel
from linreg.terms.bases import Entries
from linreg.terms.rows import Rows

_NARROW = 64  # up to this many columns, BLAS spends more on packing a block than on its product
_NARROW_ROWS, _WIDE_ROWS = 512, 2048
_CACHED_COLUMNS = 256


class Products(NamedTuple):
    low: Floats
    high: Floats
    gram: Floats
    level_sums: Floats


class _Source(NamedTuple):
    cells: Floats  # the numbers; see `_flat`
    offsets: Indices
    step: int
    target: Floats
    chosen: Indices  # ascending
    roots: Floats  # of the chosen rows' weights, or empty
    slots: Codes  # the entries of the chosen rows
    loads: Floats
    starts: Indices  # each entry's first row in the level sums, and then their count
    shift: Floats
    indicators: Indices  # for each number, its indicator's column, or -1


def cross_products(
    rows: Rows,
    chosen: Indices,
    shift: Floats,
    incomplete: Indices,
    entries: Entries,
    starts: Indices,
    weights: Floats | None,
) -> Products | None:
    """None if a number is missing that is not among `incomplete`."""
    size, indicators = len(shift) + len(incomplete) + 1, np.full(len(shift), -1)
    indicators[incomplete] = np.arange(len(shift) - 1, size - 2)
    roots = np.zeros(0) if weights is None else np.sqrt(weights)
    source = _Source(
        *_flat(rows.numbers),
        read_only(rows.target),
        chosen,
        roots,
        *entries,
        starts,
        shift,
        indicators,
    )
    low, gram = np.full(len(shift), np.inf), np.zeros((size, size))
    found = Products(low, -low, gram, np.zeros((starts[-1], size)))
    if size <= _NARROW and len(chosen) * size > INTERPRETED_CELLS:
        block = new_block((size + 3) // 4 * 4, _NARROW_ROWS)
        return found if _sum_narrow(block, source, found) else None
    step = math.ceil(len(chosen) / math.ceil(len(chosen) / _WIDE_ROWS / (1 + (size > 400))))
    block = new_block(size, step)
    for start in range(0, len(chosen), step):
        count = min(step, len(chosen) - start)
        if not _fill_wide(block, start, count, source, found):
            return None
        block[:, count:] = 0
        if start:  # unlike @, `dot` frees the GIL for a small result too
            gram += np.dot(block, block.T)
        else:
            np.dot(block, block.T, out=gram)
    return found


def _flat(matrix: Floats) -> tuple[Floats, Indices, int]:
    """The matrix's own memory, in which a number stands at its column's offset + step · row.

    One compiled loop then reads a matrix of any order.
    """
    step, across = (stride // 8 for stride in matrix.strides)
    offsets = np.arange(matrix.shape[1]) * across
    length = offsets[-1] + step * (len(matrix) - 1) + 1 if matrix.size else 0
    is_whole = matrix.flags.forc and matrix.size == length
    cells = matrix.ravel("K") if is_whole else as_strided(matrix, (length,), (8,))
    cells.flags.writeable = False
    return cells, offsets, step


def new_block(columns: int, rows: int) -> Floats:
    """Columns start on cache lines, an odd number of them apart so that none evicts another."""
    block = pooled(columns, (math.ceil(rows / 8) | 1) * 8)
    block[:] = 0
    return block


@kernel_helper
def _fill(block: Floats, start: int, count: int, source: _Source, found: Products) -> bool:
    """Also widens the bounds and adds to the level sums. False at an unforeseen missing value."""
    width, size, chosen = len(source.offsets), len(found.gram), source.chosen[start:][:count]
    if width and source.step > np.ptp(source.offsets):
        _gather_rows(block, source.cells, source.offsets, source.step, chosen)
    else:
        for column in range(width):
            _gather(block[column], source.cells[source.offsets[column] :], source.step, chosen)
    _gather(block[size - 1], source.target, 1, chosen)
    block[width : size - 2, :count], block[size - 2, :count] = 0.0, 1.0
    for column in range(width + 1):
        run = block[column if column < width else size - 1][:count]
        indicator = source.indicators[column]
        if _count_outside(run, found.low[column], found.high[column]):
            found.low[column], found.high[column], missing = _bounds(
                run, found.low[column], found.high[column]
            )
            if missing and indicator < 0:
                return False
            if missing:
                _mark_missing(run, block[indicator], source.shift[column])
        _subtract(run, source.shift[column])
    if len(source.roots):
        for column in range(size):
            _multiply(block[column], source.roots[start:][:count])
    if len(source.slots):
        _add_by_level(block, start, count, source, found.level_sums)
    return True


_fill_wide = kernel(_fill)


@vector_kernel
def _sum_narrow(block: Floats, source: _Source, found: Products) -> bool:
    size, padded = len(found.gram), len(block)
    gram = np.zeros((padded, padded))
    for start in range(0, len(source.chosen), _NARROW_ROWS):
        count = min(_NARROW_ROWS, len(source.chosen) - start)
        if not _fill(block, start, count, source, found):
            return False
        for first in range(0, padded, 4):
            for second in range(0, first + 1, 4):
                add_tile(block, first, second, count, gram)
    for first in range(size):
        for second in range(first + 1):
            found.gram[first, second] = found.gram[second, first] = gram[first, second]
    return True


@kernel_helper
def _gather(run: Floats, cells: Floats, step: int, chosen: Indices) -> None:
    if step == 1 and chosen[-1] - chosen[0] == len(chosen) - 1:
        cells = cells[chosen[0] :]
        for at in range(len(chosen)):
            run[at] = cells[at]
    else:
        for at in range(len(chosen)):
            run[at] = cells[np.uint64(step * chosen[at])]


@kernel_helper
def _gather_rows(
    block: Floats, cells: Floats, offsets: Indices, step: int, chosen: Indices
) -> None:
    # A row of many columns would leave the cache before the next fills the same lines of the block.
    together = len(chosen) // 8 * 8 if len(offsets) > _CACHED_COLUMNS else 0
    for first in range(0, together, 8):
        for column in range(len(offsets)):
            for each in range(8):
                row = np.uint64(first + each)
                block[column, row] = cells[np.uint64(step * chosen[row] + offsets[column])]
    for at in range(np.uint64(together), np.uint64(len(chosen))):
        for column in range(len(offsets)):
            block[column, at] = cells[np.uint64(step * chosen[at] + offsets[column])]


@kernel_helper
def _count_outside(run: Floats, low: float, high: float) -> int:
    """NaN counts too. Most runs have none, and a count vectorises where a minimum does not."""
    inside = 0
    for at in range(len(run)):
        inside += (run[at] >= low) & (run[at] <= high)
    return len(run) - inside


@kernel_helper
def _bounds(run: Floats, low: float, high: float) -> tuple[float, float, int]:
    missing = 0
    for at in range(len(run)):
        value = run[at]
        low, high = value if value < low else low, value if value > high else high
        missing += value != value
    return low, high, missing


@kernel_helper
def _mark_missing(run: Floats, indicator: Floats, fill: float) -> None:
    for at in range(len(run)):
        indicator[at] = run[at] != run[at]
        run[at] = run[at] if run[at] == run[at] else fill


@kernel_helper
def _subtract(run: Floats, shift: float) -> None:
    for at in range(len(run)):
        run[at] -= shift


@kernel_helper
def _multiply(run: Floats, factors: Floats) -> None:
    for at in range(len(factors)):
        run[at] *= factors[at]


@kernel_helper
def _add_by_level(block: Floats, start: int, count: int, source: _Source, sums: Floats) -> None:
    size, plain = sums.shape[1], len(source.slots) - len(source.loads)
    weighted = np.empty((128, size))
    for first in range(0, count, len(weighted)):
        roots = block[size - 2, first:count][: len(weighted)]
        for column in range(size):
            run = block[column, first:]
            for at in range(len(roots)):
                weighted[at, column] = roots[at] * run[at]
        for entry in range(len(source.slots)):
            slots, its_sums = source.slots[entry, start + first :], sums[source.starts[entry] :]
            for at in range(len(roots)):
                slot = np.uint64(slots[at])
                load = 1.0 if entry < plain else source.loads[entry - plain, start + first + at]
                for column in range(size):
                    its_sums[slot, column] += load * weighted[at, column]


@kernel_helper
def add_tile(block: Floats, first: int, second: int, count: int, gram: Floats) -> None:
    """Four columns times four, spelled out so that the sixteen sums stay in registers."""
    a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = c0 = c1 = c2 = c3 = d0 = d1 = d2 = d3 = 0.0
    i, j = max(first, 0), max(second, 0)  # so that no index needs a test for its sign
    for at in range(count):
        a, b, c, d = block[i, at], block[i + 1, at], block[i + 2, at], block[i + 3, at]
        w, x, y, z = block[j, at], block[j + 1, at], block[j + 2, at], block[j + 3, at]
        a0, a1, a2, a3 = a0 + a * w, a1 + a * x, a2 + a * y, a3 + a * z
        b0, b1, b2, b3 = b0 + b * w, b1 + b * x, b2 + b * y, b3 + b * z
        c0, c1, c2, c3 = c0 + c * w, c1 + c * x, c2 + c * y, c3 + c * z
        d0, d1, d2, d3 = d0 + d * w, d1 + d * x, d2 + d * y, d3 + d * z
    sums = (a0, a1, a2, a3, b0, b1, b2, b3, c0, c1, c2, c3, d0, d1, d2, d3)
    for cell in range(16):
        gram[i + cell // 4, j + cell % 4] += sums[cell]
