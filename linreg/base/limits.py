"""Stated limits. Input past them is refused before memory is spent on it."""

LINE_BYTES = 8 * 2**20
COLUMNS = 20_000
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
