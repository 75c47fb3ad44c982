"""A triangular factor of the quadratic form, with the absorbed levels eliminated exactly.

With d a point's dense part and a its absorbed levels, twice the smooth objective is

    ‖R d − z‖² + Σ weight · (a + M d − m)² + floor.

With several large categories, the middle term also has the products that their links weigh.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import lapack, qr

from linreg.base.arrays import Floats, Indices
from linreg.solvers.links import Links
from linreg.solvers.quadratic import Quadratic
from linreg.solvers.ridge import Ridge
from linreg.summaries.layout import FEATURES, TARGET

# Cross-products cannot tell a smaller squared pivot from rounding.
_PIVOT_TOLERANCE = 1e-11


@dataclass(frozen=True)
class Factor:
    upper: Floats  # rank × dense coordinates, triangular in the order of `pivots`
    pivots: Indices
    projected: Floats  # z
    floor: float
    absorbed_means: Floats  # [M, m]
    absorbed_weights: Floats
    links: Links | None
    absorbed_ridges: Floats

    @classmethod
    def cholesky(cls, quadratic: Quadratic, l2: float = 0.0) -> "Factor":
        width, ridge = quadratic.width, Ridge.of(quadratic, l2)
        weights = quadratic.shares + ridge.diagonal[width:]
        cross, links = quadratic.cross, quadratic.links
        if links:
            means = links.solve(weights, cross)
            # In this form, an error in the means enters only by its square.
            explained = means.T @ (2 * cross - weights[:, None] * means - links.times(means))
            explained = (explained + explained.T) / 2
        else:
            means = cross / np.maximum(weights, 1e-300)[:, None]
            explained = cross.T @ means
        schur = ridge.added_to(np.subtract(quadratic.gram, explained, out=explained), in_place=True)
        upper, pivots = np.zeros((0, width)), np.arange(width)
        if width and schur.diagonal()[FEATURES].max() > _PIVOT_TOLERANCE:
            square = schur[FEATURES, FEATURES].T
            lower, order, rank, _ = lapack.dpstrf(square, tol=_PIVOT_TOLERANCE, lower=1)
            upper, pivots = lower.T[:rank], order.astype(np.intp) - 1
            upper[np.arange(rank)[:, None] > np.arange(width)] = 0
        rank = len(upper)
        projected = _solve(upper[:, :rank], schur[pivots[:rank], TARGET], transposed=True)
        floor = max(float(schur[TARGET, TARGET] - projected @ projected), 0.0)
        return cls(upper, pivots, projected, floor, means, weights, links, ridge.diagonal[width:])

    def with_triangle(self, triangle: Floats, noise: Floats) -> "Factor":
        """The same factor from a QR of the rows.

        `noise` is what rounding alone can put in a column.
        """
        width = len(noise)
        rotation, upper, pivots = qr(triangle[:, :width] / noise, mode="economic", pivoting=True)
        rank = int((np.abs(upper.diagonal()) > 1).sum())
        projected = rotation[:, :rank].T @ triangle[:, TARGET]
        rest = triangle[:, TARGET] - rotation[:, :rank] @ projected
        upper, floor = upper[:rank] * noise[pivots], float(rest @ rest)
        return replace(self, upper=upper, pivots=pivots, projected=projected, floor=floor)

    @property
    def width(self) -> int:
        return len(self.pivots)

    @property
    def dense_rank(self) -> int:
        return len(self.upper)

    @cached_property
    def rank(self) -> int:
        return self.dense_rank + int(np.count_nonzero(self.absorbed_weights)) - self.redundant

    @cached_property
    def redundant(self) -> int:
        """How many absorbed levels the others make up for."""
        ridges = self.absorbed_ridges
        return self.links.redundant(self.absorbed_weights - ridges, ridges) if self.links else 0

    def _weighed(self, levels: Floats) -> Floats:
        own = self.absorbed_weights * levels
        return own + self.links.times(levels) if self.links else own

    def level_step(self, gradient: Floats) -> Floats:
        """The move of the absorbed levels alone that has this gradient."""
        weights = self.absorbed_weights
        if self.links:
            return self.links.solve(weights, gradient[:, None])[:, 0]
        return np.asarray(gradient / np.where(weights > 0, weights, np.inf))

    @cached_property
    def _row_space(self) -> tuple[Floats, Floats]:
        basis, triangle = qr(self.upper.T, mode="economic")
        return basis, triangle

    def back(self, whitened: Floats) -> Floats:
        """The shortest d with R d = whitened."""
        result = np.zeros((self.width, *whitened.shape[1:]))
        if self.dense_rank == self.width:
            result[self.pivots] = _solve(self.upper, whitened)
        elif self.dense_rank:
            basis, triangle = self._row_space
            result[self.pivots] = basis @ _solve(triangle, whitened, transposed=True)
        return result

    @cached_property
    def whitening(self) -> Floats:
        """Maps coordinates in which the curvature is the identity to dense ones."""
        if not 0 < self.dense_rank == self.width:
            return self.back(np.eye(self.dense_rank))
        inverse: Floats = lapack.dtrtri(self.upper.T, lower=1)[0].T  # a third of a solve's work
        return inverse[self.pivots.argsort()]

    @cached_property
    def inflation(self) -> Floats:
        """Each dense coordinate's variance inflation factor."""
        return np.asarray(np.einsum("ij,ij->i", self.whitening, self.whitening))

    @cached_property
    def null_space(self) -> Floats:
        """A column for each dependent coordinate: a move of d that changes no fitted value."""
        rank = self.dense_rank
        moves = np.zeros((self.width, self.width - rank))
        moves[self.pivots[:rank]] = -_solve(self.upper[:, :rank], self.upper[:, rank:])
        moves[self.pivots[rank:], np.arange(self.width - rank)] = 1
        return moves

    def with_absorbed(self, moves: Floats) -> Floats:
        """Moves of d, with the moves of the absorbed levels that offset them."""
        return np.concatenate([moves, -self.absorbed_means[:, FEATURES] @ moves])

    @cached_property
    def minimum(self) -> Floats:
        point = self.with_absorbed(self.back(self.projected))
        point[self.width :] += self.absorbed_means[:, TARGET]
        return point

    def _residuals(self, point: Floats) -> tuple[Floats, Floats]:
        dense, means = point[: self.width], self.absorbed_means
        return (
            self.upper @ dense[self.pivots] - self.projected,
            point[self.width :] + means[:, FEATURES] @ dense - means[:, TARGET],
        )

    def decrement(self, point: Floats) -> float:
        """Half the squared length of the whitened gradient: how far the loss can still fall."""
        dense, absorbed = self._residuals(point)
        return float(dense @ dense + abs(absorbed @ self._weighed(absorbed))) / 2

    def gradient(self, point: Floats) -> Floats:
        dense, absorbed = self._residuals(point)
        absorbed = self._weighed(absorbed)
        gradient = absorbed @ self.absorbed_means[:, FEATURES]
        gradient[self.pivots] += dense @ self.upper
        return np.concatenate([gradient, absorbed])

    def newton_step(self, gradient: Floats) -> Floats:
        """The move that a gradient calls for, by two triangular solves."""
        rank, absorbed = self.dense_rank, gradient[self.width :]
        dense = gradient[: self.width] - absorbed @ self.absorbed_means[:, FEATURES]
        whitened = _solve(self.upper[:, :rank], dense[self.pivots[:rank]], transposed=True)
        step = self.with_absorbed(self.back(whitened))
        step[self.width :] += self.level_step(absorbed)
        return -step


def _solve(upper: Floats, values: Floats, *, transposed: bool = False) -> Floats:
    if not values.size:
        return values
    # Transposed, it is in LAPACK's order and needs no copy.
    solution: Floats = lapack.dtrtrs(upper.T, values, lower=1, trans=int(not transposed))[0]
    return solution
