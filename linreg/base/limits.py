"""Stated limits. Input past them is refused before memory is spent on it."""

LINE_BYTES = 8 * 2**20
COLUMNS = 20_000
# A sheet's rectangle from A1 may be larger only if one in SHEET_SPARSITY of its cells is filled.
SHEET_CELLS = 5_000_000
SHEET_SPARSITY = 10
# What must be unpacked in one piece may be larger only within PACKING_RATIO of its stored size.
UNPACKED_BYTES = 256 * 2**20
PACKING_RATIO = 50
# Coefficients outside the largest category: they share one dense matrix.
DENSE_COEFFICIENTS = 5_000
LEVELS = 1_000_000
# The largest category's levels times the other coefficients.
LEVEL_CELLS = 50_000_000
# Levels of a category that is crossed with a number: each gets a slope.
SLOPE_LEVELS = 200
# A sparse matrix is made dense.
SPARSE_CELLS = 250_000_000
# Squares must neither overflow nor vanish.
LARGEST_VALUE = 1e140
SMALLEST_SPREAD = 1e-140
BACKTEST_PERIODS = 5_000
