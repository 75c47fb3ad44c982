"""The coordinates in which gradient steps are taken. They depend on the features alone."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from linreg.base.arrays import Floats, strips
from linreg.solvers.factor import Factor
from linreg.solvers.quadratic import Quadratic
from linreg.solvers.ridge import Ridge
from linreg.summaries.layout import FEATURES
from linreg.terms.row_map import RowMap


@dataclass(frozen=True)
class Coordinates:
    """θ stands for the point with d = basis · θ_dense and a = scales · θ_absorbed − means · d."""

    quadratic: Quadratic
    basis: Floats
    means: Floats
    scales: Floats
    target_origin: float

    @classmethod
    def of(cls, kind: str, quadratic: Quadratic, factor: Factor) -> "Coordinates":
        weights = factor.absorbed_weights
        scales = 1 / np.sqrt(np.where(weights > 0, weights, np.inf))
        means, origin = factor.absorbed_means[:, FEATURES], quadratic.target_centre
        if kind == "whiten":
            return cls(quadratic, factor.whitening, means, scales, origin)
        if kind == "standardize":
            return cls(quadratic, np.eye(quadratic.width), np.zeros(means.shape), scales, origin)
        uncentring = np.outer(quadratic.constant, -quadratic.centre / quadratic.scale)
        return cls(quadratic, np.diag(quadratic.scale), uncentring, np.sign(scales), 0.0)

    @property
    def width(self) -> int:
        return int(self.basis.shape[1])

    def start(self) -> Floats:
        return np.zeros(self.width + len(self.scales))

    def point(self, theta: Floats) -> Floats:
        dense = self.basis @ theta[: self.width]
        levels = self.scales * theta[self.width :] - self.means @ dense
        offset = self.target_origin - self.quadratic.target_centre
        return np.concatenate([dense, levels + offset * self.quadratic.constant])

    def pull(self, gradient: Floats) -> Floats:
        """A gradient with respect to the point, as one with respect to θ."""
        dense, absorbed = gradient[: len(self.basis)], gradient[len(self.basis) :]
        dense = (dense - absorbed @ self.means) @ self.basis
        return np.concatenate([dense, self.scales * absorbed])

    def whitened(self, factor: Factor, point: Floats) -> Floats:
        """The gradient in θ, for whitening coordinates. No scales whiten linked levels."""
        gradient = factor.gradient(point)
        pulled = self.pull(gradient)
        if factor.links:
            pulled[self.width :] = factor.level_step(gradient[factor.width :]) / self.scales
        return pulled

    def curvature(self, factor: Factor | Ridge) -> float:
        """A bound on the largest curvature of the loss or of its penalty, by power iteration."""
        direction = np.random.default_rng(0).normal(size=len(self.start()))
        at_start, length = self.pull(factor.gradient(self.point(self.start()))), 1.0
        reach = 1 + float(np.abs(at_start).max())
        for _ in range(50):
            direction *= reach / max(float(np.linalg.norm(direction)), 1e-300)
            direction = self.pull(factor.gradient(self.point(direction))) - at_start
            length = float(np.linalg.norm(direction)) / reach
        return 1.1 * length or 1.0

    @cached_property
    def row_map(self) -> RowMap:
        quadratic, design, dense = self.quadratic, self.quadratic.design, self.quadratic.dense
        weights = np.zeros((design.size, self.width))
        for rows in strips(*self.basis.shape):
            weights[dense[rows]] = self.basis[rows] / quadratic.scale[rows, None]
        origin = np.append(design.fills, np.zeros(design.size - len(design.fills)))
        weights[design.bias] += (origin[dense] - quadratic.centre) / quadratic.scale @ self.basis
        weights[design.absorbed_block] -= self.means @ self.basis
        return RowMap(weights, self.scales)
