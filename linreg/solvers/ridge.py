"""The quadratic penalty pointᵀ P point. Each block of coefficients has a strength of its own."""

from typing import NamedTuple

import numpy as np

from linreg.base.arrays import Floats
from linreg.solvers.quadratic import Quadratic


class Ridge(NamedTuple):
    diagonal: Floats  # for each coordinate of a point
    blocks: list[tuple[slice, Floats]]  # and for those of each basis

    @classmethod
    def of(cls, quadratic: Quadratic, l2: float) -> "Ridge":
        """`l2` is for all terms alike, and adds to each one's own."""
        return cls(l2 * quadratic.penalty_scales**2 + quadratic.ridges, quadratic.smoothing)

    def __bool__(self) -> bool:
        return bool(self.blocks or self.diagonal.any())

    def gradient(self, point: Floats) -> Floats:
        gradient = self.diagonal * point
        for block, matrix in self.blocks:
            gradient[block] += matrix @ point[block]
        return gradient

    def added_to(self, gram: Floats, *, in_place: bool = False) -> Floats:
        """Products of the dense coordinates and the target, with the penalty on the former."""
        result = gram if in_place else gram.copy()
        result.flat[: -1 : len(gram) + 1] += self.diagonal[: len(gram) - 1]
        for block, matrix in self.blocks:
            result[block, block] += matrix
        return result

    def rows(self, width: int) -> Floats:
        """Made-up rows of dense coordinates and target whose products are `added_to`'s."""
        roots = np.eye(width, width + 1) * np.sqrt(self.diagonal[:width, None])
        for block, matrix in self.blocks:
            roots[block, block] = np.linalg.cholesky(matrix + np.diag(self.diagonal[block])).T
        return roots
