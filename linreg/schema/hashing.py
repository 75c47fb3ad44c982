"""A hash of each row's values that is the same in any format, column order or batch.

Stored models rely on it to tell which rows they trained on, so it must never change.
"""

from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from linreg.base.arrays import Codes, Floats, Hashes
from linreg.base.kernels import kernel, kernel_helper
from linreg.schema.chunk import loose
from linreg.schema.columns import to_floats

_U = np.uint64
_ODD_A, _ODD_B = _U(0xBF58476D1CE4E5B9), _U(0x94D049BB133111EB)  # SplitMix64's multipliers
_MAGNITUDE, _INFINITY = _U(2**63 - 1), _U(0x7FF << 52)


def row_hashes(table: Mapping[str, pa.Array], names: Iterable[str], count: int) -> Hashes:
    sums = np.zeros(count, np.uint64)
    for name in names:
        salt = _U(xxhash.xxh3_64_intdigest(loose(name).encode()))
        _add_column(_as_floats(table[name]).view(np.uint64), salt, sums)
    return scramble(sums, 1)


def scramble(hashes: Hashes, stream: int) -> Hashes:
    """Hashes that are independent of those given, and of those of any other stream."""
    mixed = hashes + _U(stream * 0x9E3779B97F4A7C15 % 2**64)
    mixed = (mixed ^ (mixed >> _U(30))) * _ODD_A
    mixed = (mixed ^ (mixed >> _U(27))) * _ODD_B
    return np.asarray(mixed ^ (mixed >> _U(31)))


def _as_floats(cells: pa.Array) -> Floats:
    if pa.types.is_dictionary(cells.type):
        return np.asarray(_as_floats(cells.dictionary).take(cells.indices.to_numpy()))
    if not pa.types.is_string(cells.type):
        return to_floats(cells)
    _, offsets, characters = cells.buffers()
    bounds = np.frombuffer(offsets, np.int32)[cells.offset : cells.offset + len(cells) + 1]
    values = np.empty(len(cells))
    _text_values(np.frombuffer(characters or b"", np.uint8), bounds, values)
    return values


@kernel_helper
def _stir(value: np.uint64) -> np.uint64:
    value = (value ^ (value >> np.uint64(32))) * _ODD_A
    return value ^ (value >> np.uint64(29))


@kernel
def _add_column(bits: Hashes, salt: np.uint64, sums: Hashes) -> None:
    """A missing cell adds nothing, so a new column leaves the hashes of older rows alone."""
    zero = np.uint64(0)
    for row in range(len(bits)):
        magnitude = bits[row] & _MAGNITUDE
        value = bits[row] if magnitude else zero  # -0.0 is 0.0
        sums[row] += _stir(_stir(value ^ salt)) if magnitude <= _INFINITY else zero


@kernel
def _text_values(characters: NDArray[np.uint8], bounds: Codes, values: Floats) -> None:
    """A number for each text. Whole numbers stand for themselves, as when read as numbers."""
    for row in range(len(values)):
        start, end = bounds[row], bounds[row + 1]
        state, whole, digits_only = np.uint64(end - start), 0.0, end - start < 16
        for at in range(start, end):
            state = _stir(state + np.uint64(characters[at]))
            digits_only = digits_only and 48 <= characters[at] <= 57
            whole = whole * 10 + (float(characters[at]) - 48)
        if start == end:
            values[row] = np.nan
        else:
            values[row] = whole if digits_only else float(state >> np.uint64(12)) + 0.5
