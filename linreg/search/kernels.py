"""Loops over sparse rows. Entry `k` of row `i` puts `value[k, i]` in column `index[k, i]`."""

import numpy as np

from linreg.base.arrays import Codes, Floats
from linreg.base.kernels import vector_kernel


@vector_kernel
def cross_products(index: Codes, value: Floats, weights: Floats, first: int, out: Floats) -> None:
    """Add the products of each entry from `first` on with those before it, and half its square."""
    columns, values = np.empty(len(index), np.uint32), np.empty(len(index))
    for row in range(len(weights)):
        used = 0
        for entry in range(len(index)):
            own = value[entry, row]
            if own == 0.0:
                continue
            columns[used], values[used] = index[entry, row], own
            if entry >= first:
                line, weighted = out[index[entry, row]], own * weights[row]
                for other in range(used):
                    line[columns[other]] += weighted * values[other]
                line[columns[used]] += 0.5 * weighted * own
            used += 1


@vector_kernel
def quadratic_forms(index: Codes, value: Floats, matrix: Floats) -> Floats:
    """`x' matrix x` for each row `x`, where the matrix is symmetric."""
    out = np.zeros(index.shape[1])
    columns, values = np.empty(len(index), np.uint32), np.empty(len(index))
    for row in range(len(out)):
        used = 0
        for entry in range(len(index)):
            own = value[entry, row]
            if own == 0.0:
                continue
            line, total = matrix[index[entry, row]], 0.0
            for other in range(used):
                total += line[columns[other]] * values[other]
            out[row] += own * (2.0 * total + own * line[index[entry, row]])
            columns[used], values[used] = index[entry, row], own
            used += 1
    return out


@vector_kernel
def combine(index: Codes, value: Floats, coefficients: Floats) -> Floats:
    """The design times the coefficients."""
    out = np.zeros(index.shape[1])
    for entry in range(len(index)):
        for row in range(len(out)):
            out[row] += value[entry, row] * coefficients[index[entry, row]]
    return out


@vector_kernel
def project(index: Codes, value: Floats, vector: Floats, size: int) -> Floats:
    """The transposed design times a vector."""
    out = np.zeros(size)
    for entry in range(len(index)):
        for row in range(len(vector)):
            out[index[entry, row]] += value[entry, row] * vector[row]
    return out
