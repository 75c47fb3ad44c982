"""The inner loops of `GroupSums`: rows are dealt into groups, and summed in the cache."""

from typing import NamedTuple

import numpy as np

from linreg.base.arrays import Codes, Floats, Indices, pooled, read_only
from linreg.base.kernels import kernel_helper, vector_kernel
from linreg.summaries.products import add_tile, new_block
from linreg.terms.bases import Entries
from linreg.terms.rows import Rows

_RUN = 256


class Dealt(NamedTuple):
    """Rows in the order of their groups."""

    values: Floats  # rows × the target and the numbers
    counts: Indices
    origins: Codes  # each row's place in the arrays below; empty if they all are
    roots: Floats  # of the weights, or empty
    slots: Codes
    loads: Floats


def deal(rows: Rows, chosen: Indices, groups: Codes, entries: Entries, counts: Indices) -> Dealt:
    """Also fills in `counts`."""
    roots = np.zeros(0) if rows.weights is None else np.sqrt(rows.weights[chosen])
    origins = np.empty(len(chosen) if len(roots) or len(entries.slots) else 0, np.int32)
    dealt = Dealt(pooled(len(chosen), len(rows.columns) + 1), counts, origins, roots, *entries)
    _deal(rows.numbers, read_only(rows.target), chosen, groups, dealt)
    return dealt


def add_dealt(
    dealt: Dealt, indicators: Indices, dense: int, shifts: Floats, products: Floats
) -> None:
    """The first `dense` columns are 1, the values and their indicators."""
    _add_dealt(new_block((dense + 3) // 4 * 4, _RUN), dealt, indicators, dense, shifts, products)


@vector_kernel
def _deal(numbers: Floats, target: Floats, chosen: Indices, groups: Codes, dealt: Dealt) -> None:
    values, counts, origins, one = dealt.values, dealt.counts, dealt.origins, np.uint64(1)
    for at in range(len(groups)):
        counts[np.uint64(groups[at])] += 1
    places = counts.cumsum() - counts
    for at in range(len(chosen)):
        row, group = np.uint64(chosen[at]), np.uint64(groups[at])
        place = np.uint64(places[group])
        places[group] += 1
        values[place, 0] = target[row]
        for column in range(np.uint64(numbers.shape[1])):
            values[place, column + one] = numbers[row, column]
        if len(origins):
            origins[place] = at


@vector_kernel
def _add_dealt(
    block: Floats, dealt: Dealt, indicators: Indices, dense: int, shifts: Floats, products: Floats
) -> None:
    padded, stop = len(block), 0
    gram = np.empty((padded, padded))
    for group in range(len(dealt.counts)):
        first_row, stop = stop, stop + dealt.counts[group]
        gram[:] = 0.0
        for start in range(first_row, stop, _RUN):
            count = min(_RUN, stop - start)
            _fill(block, dealt.values, start, count, indicators, shifts[group])
            if len(dealt.origins):
                _weigh_and_add_entries(block, dealt, start, count, dense, products[group])
            for left in range(0, padded, 4):
                for right in range(left, padded, 4):
                    add_tile(block, left, right, count, gram)
        for first in range(np.uint64(products.shape[1])):
            for second in range(first, np.uint64(products.shape[1])):
                value = gram[first, second] if second < dense else products[group, first, second]
                products[group, first, second] = products[group, second, first] = value


@kernel_helper
def _fill(
    block: Floats, values: Floats, start: int, count: int, indicators: Indices, shifts: Floats
) -> None:
    """A group's first value is its shift."""
    first, size, one = np.uint64(start), np.uint64(count), np.uint64(1)
    for at in range(size):
        block[0, at] = 1.0
    for column in range(np.uint64(len(shifts))):
        for at in range(size):
            if shifts[column] == shifts[column]:
                break
            shifts[column] = values[first + at, column]
        shift, indicator = shifts[column], indicators[column]
        for at in range(size):
            block[column + one, at] = values[first + at, column] - shift
        if indicator >= 0:
            for at in range(size):
                value = block[column + one, at]
                block[indicator, at] = value != value
                block[column + one, at] = value if value == value else 0.0


@kernel_helper
def _weigh_and_add_entries(
    block: Floats, dealt: Dealt, start: int, count: int, dense: int, products: Floats
) -> None:
    """The products of levels and of the bases' slots, above the diagonal."""
    slots, loads, roots = dealt.slots, dealt.loads, dealt.roots
    levels = len(slots) - len(loads)
    for at in range(count):
        origin = np.uint64(dealt.origins[start + at])
        root = roots[origin] if len(roots) else 1.0
        for column in range(dense if len(roots) else 0):
            block[column, at] *= root
        for entry in range(len(slots)):
            slot = np.uint64(slots[entry, origin])
            load = root if entry < levels else root * loads[entry - levels, origin]
            for column in range(np.uint64(dense)):
                products[column, slot] += load * block[column, at]
            for other in range(min(entry + 1, levels)):
                products[slots[other, origin], slot] += load * root


@vector_kernel
def add_moved(
    products: Floats,
    shifts: Floats,
    groups: Indices,
    columns: Indices,
    indicators: Indices,
    total_shifts: Floats,
    totals: Floats,
) -> None:
    """Moves each group's products to the total's shifts, which are its own if there are none."""
    plain, size = np.uint64(products.shape[1]), np.uint64(products.shape[2])
    moved, steps, one = np.empty(size), np.zeros(size), np.uint64(1)
    gappy = np.flatnonzero(indicators >= 0)
    for at in range(len(groups)):
        group = np.uint64(groups[at])
        for number in range(np.uint64(len(indicators))):
            if total_shifts[group, number] != total_shifts[group, number]:
                total_shifts[group, number] = shifts[at, number]
            step = shifts[at, number] - total_shifts[group, number]
            steps[number + one] = step if step == step else 0.0
        for first in range(plain):
            step, row = steps[first], np.uint64(columns[first])
            for second in range(size):
                moved[second] = products[at, first, second] + step * products[at, 0, second]
            gap = indicators[first - one] if step != 0 else -1
            if gap >= 0:
                for second in range(size):  # a missing number stays at zero
                    moved[second] -= step * products[at, gap, second]
            for at_gap in range(len(gappy)):
                gapped = gappy[at_gap]
                moved[gapped + 1] -= steps[gapped + 1] * moved[indicators[gapped]]
            ones = moved[0]
            for second in range(size):
                totals[group, row, np.uint64(columns[second])] += (
                    moved[second] + steps[second] * ones
                )
