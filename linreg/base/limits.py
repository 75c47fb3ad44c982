"""Stated limits. Input past them is refused before memory is spent on it."""

LINE_BYTES = 8 * 2**20
COLUMNS = 20_000
# A sheet's rectangle from A1 may be larger only if one in SHEET_SPARSITY of its cells is filled.
SHEET_CELLS = 5_000_000
SHEET_SPARSITY = 10
# A workbook, a compressed Arrow batch, or a typed file's values of more than LONG_VALUE_BYTES
# may unpack to more than UNPACKED_BYTES only within PACKING_RATIO times their stored size.
UNPACKED_BYTES = 128 * 2**20
PACKING_RATIO = 50
LONG_VALUE_BYTES = 1024
# The same for compressed text, which is streamed and so costs only time.
TEXT_PACKING_RATIO = 500
JSON_DEPTH = 200
# A JSON Lines file's different keys, times its records in any 8 MiB.
JSON_CELLS = 30_000_000
# Coefficients outside the largest category and those linked to it: they share one dense matrix.
DENSE_COEFFICIENTS = 5_000
# The report cross-validates up to so many of them: each fold costs a summary and a factor.
REFITTED_COEFFICIENTS = 1_000
LEVELS = 1_000_000
# The largest category's levels times the other coefficients.
LEVEL_CELLS = 50_000_000
# The levels of `by`, times the square of the coefficients of each.
GROUP_CELLS = 12_000_000
# A sparse matrix is made dense.
SPARSE_CELLS = 250_000_000
# Squares must neither overflow nor vanish.
LARGEST_VALUE = 1e140
SMALLEST_SPREAD = 1e-140
BACKTEST_PERIODS = 5_000


def is_linked(levels: int, largest: int) -> bool:
    """Whether a category beside the largest has too many levels to be held densely."""
    return levels > 1_000 or levels * largest > 10_000_000
