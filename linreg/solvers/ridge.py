"""The quadratic penalty pointᵀ P point. Each block of coefficients has a strength of its own."""

from typing import NamedTuple

from linreg.base.arrays import Floats
from linreg.solvers.quadratic import Quadratic


class Ridge(NamedTuple):
    diagonal: Floats  # for each coordinate of a point

    @classmethod
    def of(cls, quadratic: Quadratic, l2: float) -> "Ridge":
        """`l2` is for all terms alike, and adds to each one's own."""
        strengths = l2 + quadratic.ridges / quadratic.rows
        return cls(strengths * quadratic.penalty_scales**2)

    def __bool__(self) -> bool:
        return bool(self.diagonal.any())

    def gradient(self, point: Floats) -> Floats:
        return self.diagonal * point

    def added_to(self, gram: Floats) -> Floats:
        """Products of the dense coordinates and the target, with the penalty on the former."""
        result = gram.copy()
        result.ravel()[: -1 : len(gram) + 1] += self.diagonal[: len(gram) - 1]
        return result
