"""Blocks too large to fit jointly: a category with many levels, or hundreds of slopes.

Each has one prior variance, and predicts every row from the other rows. The search fits its
components to what those predictions leave.
"""

from typing import Protocol

import numpy as np

from linreg.base.arrays import Codes, Floats

# Larger blocks than these are backgrounds.
JOINT_SLOPES, JOINT_LEVELS = 150, 300
_RIDGES = np.logspace(-6, 7, 53)


class Background(Protocol):
    def explain(self, residuals: Floats) -> tuple[Floats, float]:
        """Leave-one-out predictions of the residuals, and the best ridge strength."""


class ManyLevels:
    def __init__(self, codes: Codes, weights: Floats) -> None:
        self.codes, self.weights = np.unique(codes, return_inverse=True)[1], weights
        self.totals = np.bincount(self.codes, weights).astype(np.float64)

    def explain(self, residuals: Floats) -> tuple[Floats, float]:
        weighted = self.weights * residuals
        sums = np.bincount(self.codes, weighted).astype(np.float64)
        ridge = _best_ridge(self.totals, sums**2, float(weighted @ residuals), len(residuals))
        others = self.totals[self.codes] - self.weights
        return (sums[self.codes] - weighted) / (others + ridge), ridge


class ManySlopes:
    def __init__(self, standard: Floats, weights: Floats) -> None:
        self.roots = np.sqrt(weights)
        design = standard.T * self.roots[:, None]
        tall = design.shape[0] > design.shape[1]
        values, vectors = np.linalg.eigh(design.T @ design if tall else design @ design.T)
        kept = values > 1e-12 * values[-1]
        self.values, vectors = values[kept], vectors[:, kept]
        self.vectors = design @ (vectors / np.sqrt(self.values)) if tall else vectors

    def explain(self, residuals: Floats) -> tuple[Floats, float]:
        rows = len(residuals)
        scaled = self.roots * residuals
        scaled -= self.roots * (self.roots @ scaled) / rows
        parts = scaled @ self.vectors
        # Collinear columns are far from sharing one variance, so errors choose, not evidence.
        kept = self.values[:, None] / (self.values[:, None] + _RIDGES)
        leverage = self.vectors**2 @ kept + self.roots[:, None] ** 2 / rows
        errors = scaled[:, None] - self.vectors @ (kept * parts[:, None])
        errors /= np.maximum(1 - leverage, 1e-12)
        best = int(np.argmin((errors**2).sum(axis=0)))
        return (scaled - errors[:, best]) / self.roots, float(_RIDGES[best])


def _best_ridge(sizes: Floats, squared_sums: Floats, total: float, rows: int) -> float:
    """The ridge of most evidence for orthogonal columns. Of equally good ones, the strongest."""
    losses = np.array(
        [
            (rows - 1) * np.log(max(total - (squared_sums / (sizes + ridge)).sum(), 1e-14 * rows))
            + np.log1p(sizes / ridge).sum()
            for ridge in _RIDGES
        ]
    )
    return float(_RIDGES[losses <= losses.min() + 0.01][-1])
