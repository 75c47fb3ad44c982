"""Linear algebra on a stack of small matrices, one for each group."""

import numpy as np

from linreg.base.arrays import Floats, Indices
from linreg.base.kernels import vector_kernel

# Cross-products cannot tell a smaller share of a column's square from rounding.
_PIVOT_TOLERANCE = 1e-11


def times(matrices: Floats, vectors: Floats) -> Floats:
    return np.asarray(np.einsum("gij,gj->gi", matrices, vectors))


def inner(left: Floats, right: Floats) -> Floats:
    return np.asarray(np.einsum("gi,gi->g", left, right))


def diagonals(matrices: Floats) -> Floats:
    return matrices.diagonal(axis1=1, axis2=2)


def solved(whitening: Floats, vectors: Floats) -> Floats:
    return times(whitening, times(whitening.transpose(0, 2, 1), vectors))


def whiten(gram: Floats, ridges: Floats, order: Indices) -> Floats:
    """W with Wᵀ(gram + ridges)W = 1, over the columns in `order`.

    A column that depends on earlier ones is left out: its row and column of W are zero.
    """
    whitening = np.zeros(gram.shape)
    _whiten(gram, np.broadcast_to(ridges, gram.shape[:2]).copy(), order, whitening)
    return whitening


@vector_kernel
def _whiten(gram: Floats, ridges: Floats, order: Indices, whitening: Floats) -> None:
    """Gram–Schmidt, which gives the inverse of the Cholesky factor row by row."""
    size = len(order)
    inverse, column = np.zeros((size, size)), np.zeros(size)
    for group in range(len(gram)):
        for new in range(size):
            own = order[new]
            rest = whole = gram[group, own, own] + ridges[group, own]
            for at in range(new):
                column[at], inverse[new, at] = gram[group, own, order[at]], 0.0
            for old in range(new):
                along = 0.0
                for at in range(old + 1):
                    along += inverse[old, at] * column[at]
                for at in range(old + 1):
                    inverse[new, at] -= along * inverse[old, at]
                rest -= along * along
            inverse[new, new] = 1.0
            scale = 1 / np.sqrt(rest) if rest > _PIVOT_TOLERANCE * whole > 0 else 0.0
            for at in range(new + 1):
                inverse[new, at] *= scale
                whitening[group, order[at], own] = inverse[new, at]
