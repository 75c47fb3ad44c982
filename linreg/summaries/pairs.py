"""Products of the slots that meet in a row. Most pairs of levels never do, so they are listed."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from msgspec import Struct

from linreg.base.arrays import Codes, Floats, Indices
from linreg.base.kernels import kernel
from linreg.terms.bases import Entries

_NO_SLOTS, _NO_WEIGHTS = np.zeros(0, np.intp), np.zeros(0)
_SMALL_BLOCK, _RUN = 400, 512
_WORTH_SCIPY = 100_000


class Pairs(Struct, array_like=True):
    """Sums of weight × load × load for two different slots, numbered across all blocks."""

    first: Indices
    second: Indices
    weights: Floats

    @classmethod
    def of(
        cls, entries: Entries, blocks: Codes, starts: Indices, weights: Floats | None
    ) -> "Pairs":
        """`blocks` gives each entry's block, and `starts` each block's first slot."""
        slots, loads = entries
        if not len(slots):
            return cls.join([])
        plain, sizes = len(slots) - len(loads), np.diff(starts)
        # A basis has several entries, so those of small blocks are all multiplied in one table.
        is_small = (sizes <= _SMALL_BLOCK) & (len(loads) > 0)
        is_near = is_small[blocks].tolist()
        parts = (
            [_of_small_blocks(entries, blocks, sizes, is_small, weights)] if any(is_near) else []
        )
        for a, b in combinations(range(len(slots)), 2) if not all(is_near) else ():
            if not (is_near[a] and is_near[b]):
                products = weights
                for load in (loads[at - plain] for at in (a, b) if at >= plain):
                    products = load if products is None else products * load
                met = cls.tally(slots[a], slots[b], products, (sizes[blocks[a]], sizes[blocks[b]]))
                first, second = met.first + starts[blocks[a]], met.second + starts[blocks[b]]
                parts.append(cls(first, second, met.weights))
        return cls.join(parts)

    @classmethod
    def tally(
        cls,
        first: Indices | Codes,
        second: Indices | Codes,
        weights: Floats | None,
        shape: tuple[int, int],
    ) -> "Pairs":
        if shape[0] * shape[1] < 8 * len(first) + 4096:
            table = np.zeros(shape)
            _add_pairs(first, second, _NO_WEIGHTS if weights is None else weights, table)
            keys = np.flatnonzero(table != 0)
            totals = table.take(keys)
        elif len(first) > _WORTH_SCIPY:  # it sorts by counting
            from scipy.sparse import csr_array

            weights = np.ones(len(first)) if weights is None else weights
            met = csr_array((weights, (first.astype(np.int32), second.astype(np.int32))), shape)
            firsts = np.repeat(np.arange(shape[0]), np.diff(met.indptr))
            return cls(firsts, met.indices.astype(np.intp), met.data)
        else:
            keys, inverse = np.unique(
                first.astype(np.intp) * shape[1] + second, return_inverse=True
            )
            totals = np.bincount(inverse, weights).astype(np.float64)
        firsts = keys // shape[1]
        return cls(firsts, keys - firsts * shape[1], totals)

    @classmethod
    def join(cls, parts: Sequence["Pairs"]) -> "Pairs":
        if not parts:
            return cls(_NO_SLOTS, _NO_SLOTS, _NO_WEIGHTS)
        if len(parts) == 1:
            return parts[0]
        columns = zip(*((part.first, part.second, part.weights) for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))


def _of_small_blocks(
    entries: Entries, blocks: Codes, sizes: Indices, is_small: np.ndarray, weights: Floats | None
) -> Pairs:
    kept = np.flatnonzero(np.repeat(is_small, sizes))
    firsts = (np.cumsum(sizes * is_small) - sizes)[blocks]
    table, near = np.zeros((len(kept), len(kept))), np.flatnonzero(is_small[blocks])
    _add_all_pairs(*entries, near, firsts, _NO_WEIGHTS if weights is None else weights, table)
    first, second = np.nonzero(table)
    return Pairs(kept[first], kept[second], table[first, second])


@kernel
def _add_pairs(
    first: Indices | Codes, second: Indices | Codes, weights: Floats, table: Floats
) -> None:
    for at in range(len(first)):
        table[np.uint32(first[at]), np.uint32(second[at])] += weights[at] if len(weights) else 1.0


@kernel
def _add_all_pairs(
    slots: Codes, loads: Floats, near: Indices, firsts: Indices, weights: Floats, table: Floats
) -> None:
    """A row's slots all differ, so none of its additions waits for another."""
    plain, count = len(slots) - len(loads), slots.shape[1]
    places, values = np.empty((_RUN, len(near)), np.uint32), np.ones((_RUN, len(near)))
    for start in range(0, count, _RUN):
        length = min(_RUN, count - start)
        for at in range(len(near)):
            entry = near[at]
            for row in range(length):
                places[row, at] = slots[entry, start + row] + firsts[entry]
            if entry >= plain:
                for row in range(length):
                    values[row, at] = loads[entry - plain, start + row]
        for row in range(length):
            weight = weights[start + row] if len(weights) else 1.0
            for at in range(1, len(near)):
                line, weighted = places[row, at], weight * values[row, at]
                for other in range(at):
                    table[line, places[row, other]] += weighted * values[row, other]
