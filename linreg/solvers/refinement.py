"""Iterative refinement, with residuals and their products taken in double-double arithmetic."""

from functools import partial

import numpy as np

from linreg.base.arrays import EPSILON, Codes, Floats
from linreg.base.kernels import kernel, kernel_helper
from linreg.solvers.factor import Factor
from linreg.solvers.quadratic import Quadratic
from linreg.summaries.stream import RowStream
from linreg.terms.design import Design
from linreg.terms.rows import Rows

_MOST_PASSES = 4


def refine(
    quadratic: Quadratic, factor: Factor, rows: RowStream, error: float
) -> tuple[Floats, int]:
    """The coefficients to the accuracy that the input allows, and the passes that it took."""
    design = quadratic.design
    coefficients = quadratic.coefficients(factor.minimum)
    centre = np.zeros(design.size)
    centre[quadratic.dense] = quadratic.centre
    contraction = 100 * EPSILON * float(factor.inflation.max(initial=1))
    passes = 0
    while passes < _MOST_PASSES and error > EPSILON:
        high, low, weight = np.zeros(design.size), np.zeros(design.size), 0.0
        for its_high, its_low, its_weight in rows.map(
            partial(_products, design, coefficients, centre)
        ):
            high, carry = _two_sum(high, its_high)
            low, weight = low + carry + its_low, weight + its_weight
        sums = (high + low) / weight
        sums[design.bias + 1 :] -= centre[design.bias + 1 :] * sums[design.bias]
        absorbed = sums[design.absorbed_block]
        step = factor.newton_step(np.append(sums[quadratic.dense] / quadratic.scale, absorbed))
        coefficients = coefficients + quadratic.directions(step)
        passes, error = passes + 1, error * contraction
    return coefficients, passes


def _products(
    design: Design, coefficients: Floats, centre: Floats, rows: Rows
) -> tuple[Floats, Floats, float]:
    high, low, weights = np.zeros(design.size), np.zeros(design.size), rows.weight_column()
    slots, loads = design.entries(rows)
    slots += np.int32(design.offsets[0])
    matrix, target = np.ascontiguousarray(design.matrix(rows)), rows.target.copy()
    _accumulate(matrix, slots, loads, target, weights.copy(), coefficients, centre, high, low)
    return high, low, float(weights.sum())


@kernel_helper
def _two_sum(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """The rounded sum and its exact error (Knuth)."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


@kernel_helper
def _two_product(a: Floats | float, b: Floats) -> tuple[Floats, Floats]:
    """The rounded product and its exact error (Dekker)."""
    spread_a, spread_b = 134217729.0 * a, 134217729.0 * b
    a_high, b_high = spread_a - (spread_a - a), spread_b - (spread_b - b)
    a_low, b_low, product = a - a_high, b - b_high, a * b
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low


@kernel
def _accumulate(
    matrix: Floats,
    slots: Codes,
    loads: Floats,
    target: Floats,
    weights: Floats,
    coefficients: Floats,
    centre: Floats,
    high: Floats,
    low: Floats,
) -> None:
    """Adds Σ weight · (ŷ − y) · (x − centre) to high + low. Levels are left uncentred."""
    plain = len(slots) - len(loads)
    for row in range(len(matrix)):
        residual, rest = -target[row], 0 * target[row]
        for column in range(matrix.shape[1]):
            product, lost = _two_product(matrix[row, column], coefficients[column])
            residual, carry = _two_sum(residual, product)
            rest += lost + carry
        for entry in range(len(slots)):
            load = 1.0 if entry < plain else loads[entry - plain, row]
            product, lost = _two_product(load, coefficients[slots[entry, row]])
            residual, carry = _two_sum(residual, product)
            rest += lost + carry
        residual, rest = _two_sum(residual, rest)
        residual, lost = _two_product(residual, weights[row])
        rest = lost + rest * weights[row]
        for column in range(matrix.shape[1]):
            value, value_rest = _two_sum(matrix[row, column], -centre[column])
            product, lost = _two_product(value, residual)
            high[column], carry = _two_sum(high[column], product)
            low[column] += carry + lost + value * rest + value_rest * residual
        for entry in range(len(slots)):
            slot, load = slots[entry, row], 1.0 if entry < plain else loads[entry - plain, row]
            product, lost = _two_product(load, residual)
            high[slot], carry = _two_sum(high[slot], product)
            low[slot] += carry + lost + load * rest
