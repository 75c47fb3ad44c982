"""The inner loops of a summary: rows are shifted into a cache-sized block, and multiplied there.

A block holds a column in each of its rows: [numbers, indicators of `gaps`, one, target], all times
the root of the weight. The loops stand apart, with unsigned indices, because only so do they
vectorise.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from linreg.base.arrays import Codes, Floats, Indices, pooled
from linreg.base.kernels import INTERPRETED_CELLS, kernel, kernel_helper, vector_kernel
from linreg.terms.rows import Rows

_NARROW = 64  # up to this many columns, BLAS spends more on packing a block than on its product
_NARROW_ROWS, _WIDE_ROWS = 512, 2048


class Products(NamedTuple):
    low: Floats
    high: Floats
    gram: Floats
    level_sums: Floats


class _Source(NamedTuple):
    cells: Floats  # the numbers; see `_flat`
    down: int
    across: int
    target: Floats
    chosen: Indices  # ascending
    roots: Floats  # of the chosen rows' weights, or empty
    codes: Codes  # of the chosen rows
    starts: Indices  # each category's first row in the level sums
    shift: Floats
    indicators: Indices  # for each number, its indicator's column, or -1


def cross_products(
    rows: Rows,
    chosen: Indices,
    shift: Floats,
    gaps: Indices,
    codes: Codes,
    starts: Indices,
    weights: Floats | None,
) -> Products | None:
    """None if a number is missing that is not among `gaps`."""
    size, indicators = len(shift) + len(gaps) + 1, np.full(len(shift), -1)
    indicators[gaps] = np.arange(len(shift) - 1, size - 2)
    roots = np.zeros(0) if weights is None else np.sqrt(weights)
    target = np.ascontiguousarray(rows.target).view()
    target.flags.writeable = False  # as Arrow's are, so that the loops compile once
    source = _Source(
        *_flat(rows.numbers),
        target,
        chosen,
        roots,
        codes,
        starts,
        shift,
        indicators,
    )
    low, gram = np.full(len(shift), np.inf), np.zeros((size, size))
    found = Products(low, -low, gram, np.zeros((starts[-1], size)))
    if size <= _NARROW and len(chosen) * size > INTERPRETED_CELLS:
        block = _block((size + 3) // 4 * 4, _NARROW_ROWS)
        return found if _sum_narrow(block, source, found) else None
    step = math.ceil(len(chosen) / math.ceil(len(chosen) / _WIDE_ROWS / (1 + (size > 400))))
    block = _block(size, step)
    for start in range(0, len(chosen), step):
        count = min(step, len(chosen) - start)
        if not _fill_wide(block, start, count, source, found):
            return None
        block[:, count:] = 0
        gram += np.dot(block, block.T)  # unlike @, it frees the GIL for a small result too
    return found


def _flat(matrix: Floats) -> tuple[Floats, int, int]:
    """The matrix's memory from its first cell to its last, and the steps down and across in it.

    One compiled loop then reads a matrix of any order.
    """
    down, across = (stride // 8 for stride in matrix.strides)
    last = (matrix.shape[0] - 1) * down + (matrix.shape[1] - 1) * across if matrix.size else -1
    return as_strided(matrix, (last + 1,), (8,), writeable=False), down, across


def _block(columns: int, rows: int) -> Floats:
    """Columns start on cache lines, an odd number of them apart so that none evicts another."""
    block = pooled(columns, (math.ceil(rows / 8) | 1) * 8)
    block[:] = 0
    return block


@kernel_helper
def _fill(block: Floats, start: int, count: int, source: _Source, found: Products) -> bool:
    """Also widens the bounds and adds to the level sums. False at an unforeseen gap."""
    width, size, chosen = len(source.shift) - 1, len(found.gram), source.chosen[start:][:count]
    if width and source.down > source.across * (width - 1):
        _gather_rows(block[:width], source.cells, source.down, source.across, chosen)
    else:
        for column in range(width):
            _gather(block[column], source.cells[column * source.across :], source.down, chosen)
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
                _mark_gaps(run, block[indicator], source.shift[column])
        _subtract(run, source.shift[column])
    if len(source.roots):
        for column in range(size):
            _multiply(block[column], source.roots[start:][:count])
    if len(source.codes):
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
                _add_tile(block[first:], block[second:], count, gram[first:, second:])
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
def _gather_rows(block: Floats, cells: Floats, down: int, across: int, chosen: Indices) -> None:
    for at in range(len(chosen)):
        for column in range(len(block)):
            block[column, at] = cells[np.uint64(down * chosen[at] + across * column)]


@kernel_helper
def _count_outside(run: Floats, low: float, high: float) -> int:
    """Gaps count too. Most runs have none, and a count vectorises where a minimum does not."""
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
def _mark_gaps(run: Floats, indicator: Floats, fill: float) -> None:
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
    size = sums.shape[1]
    weighted = np.empty((128, size))
    for first in range(0, count, len(weighted)):
        roots = block[size - 2, first:count][: len(weighted)]
        for column in range(size):
            run = block[column, first:]
            for at in range(len(roots)):
                weighted[at, column] = roots[at] * run[at]
        for category in range(len(source.codes)):
            codes, its_sums = (
                source.codes[category, start + first :],
                sums[source.starts[category] :],
            )
            for at in range(len(roots)):
                level = np.uint64(codes[at])
                for column in range(size):
                    its_sums[level, column] += weighted[at, column]


@kernel_helper
def _add_tile(left: Floats, right: Floats, count: int, tile: Floats) -> None:
    """Four columns times four, spelled out so that the sixteen sums stay in registers."""
    a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = c0 = c1 = c2 = c3 = d0 = d1 = d2 = d3 = 0.0
    for at in range(count):
        a, b, c, d = left[0, at], left[1, at], left[2, at], left[3, at]
        w, x, y, z = right[0, at], right[1, at], right[2, at], right[3, at]
        a0, a1, a2, a3 = a0 + a * w, a1 + a * x, a2 + a * y, a3 + a * z
        b0, b1, b2, b3 = b0 + b * w, b1 + b * x, b2 + b * y, b3 + b * z
        c0, c1, c2, c3 = c0 + c * w, c1 + c * x, c2 + c * y, c3 + c * z
        d0, d1, d2, d3 = d0 + d * w, d1 + d * x, d2 + d * y, d3 + d * z
    sums = (a0, a1, a2, a3, b0, b1, b2, b3, c0, c1, c2, c3, d0, d1, d2, d3)
    for cell in range(16):
        tile[cell // 4, cell % 4] += sums[cell]
