"""Takes the fast factor where it is accurate, and goes back to the rows where it is not."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import qr

from linreg.base.arrays import EPSILON, Floats
from linreg.solvers.coordinates import Coordinates
from linreg.solvers.factor import Factor
from linreg.solvers.quadratic import Quadratic
from linreg.solvers.ridge import Ridge
from linreg.summaries.layout import FEATURES, TARGET
from linreg.summaries.stream import RowStream
from linreg.terms.row_map import absorbed_codes, blocks
from linreg.terms.rows import Rows


def tolerance(quadratic: Quadratic) -> float:
    """The relative error worth another pass over the rows. For a small table, that is any."""
    small = quadratic.rows <= 10_000 and quadratic.rows * quadratic.width <= 1_000_000
    return 1e-13 if small and not quadratic.design.shape.is_penalised else 1e-8


def factor_error(quadratic: Quadratic, factor: Factor) -> float:
    """The relative error that cross-products leave in the curvature or in the least loss."""
    point = factor.minimum[: factor.width]
    cancelled = float(point @ point) + quadratic.target_spread
    return EPSILON * max(
        float(factor.inflation.max(initial=1)),
        cancelled / max(factor.floor, 1e-300 + EPSILON * cancelled),
    )


def coefficient_error(quadratic: Quadratic, factor: Factor) -> float:
    """The largest error of a coefficient, relative to its size or else to its standard error."""
    point, inflation = factor.minimum[: factor.width], factor.inflation
    size = np.sqrt(point @ point) + np.sqrt(quadratic.target_spread)
    errors = EPSILON * size * np.sqrt(inflation * inflation.max(initial=1))
    noise = factor.floor / quadratic.rows + 1e-300
    worst = (errors / np.maximum(np.abs(point), np.sqrt(inflation * noise + 1e-300))).max(initial=0)
    offsets = quadratic.centre / quadratic.scale
    intercept = abs(quadratic.target_centre - offsets @ point)
    error = np.abs(offsets) @ errors + EPSILON * abs(quadratic.target_centre)
    return float(max(worst, error / max(intercept, np.sqrt(noise))))


def factorise(
    quadratic: Quadratic, l2: float, rows: RowStream | None, probe: Callable[[], Rows] | None
) -> Factor:
    factor = Factor.cholesky(quadratic, l2)
    if rows is None or probe is None or not quadratic.width or quadratic.links:
        return factor
    accurate = factor_error(quadratic, factor) <= 100 * tolerance(quadratic)
    if accurate and (
        factor.dense_rank == factor.width or _truly_dependent(quadratic, factor, probe())
    ):
        return factor
    return factor.with_triangle(_triangle(quadratic, factor, l2, rows), _rounding_noise(quadratic))


def _rounding_noise(quadratic: Quadratic) -> Floats:
    """What writing a column with 15 digits can change it by, in its own scale."""
    return np.minimum(1e-13 * np.hypot(1, quadratic.centre / quadratic.scale), 1e-7)


def _within_levels(quadratic: Quadratic, factor: Factor, basis: Floats) -> Coordinates:
    return Coordinates(
        quadratic, basis, factor.absorbed_means[:, FEATURES], factor.absorbed_weights, 0.0
    )


def _truly_dependent(quadratic: Quadratic, factor: Factor, probe: Rows) -> bool:
    """Cross-products cannot tell dependent columns from nearly dependent ones; any rows can."""
    moves = factor.null_space
    changes = _within_levels(quadratic, factor, moves).row_map.dense(quadratic.design, probe)
    allowed = _rounding_noise(quadratic) @ np.abs(moves) * np.sqrt(factor.inflation.max(initial=1))
    return bool((np.sqrt(np.mean(changes**2, axis=0)) <= allowed).all())


def _triangle(quadratic: Quadratic, factor: Factor, l2: float, rows: RowStream) -> Floats:
    """R of a QR factorisation of [columns, target] within absorbed levels, batch by batch."""
    design, width = quadratic.design, quadratic.width
    row_map = _within_levels(quadratic, factor, np.eye(width)).row_map

    def reduced(*parts: Floats) -> Floats:
        return np.asarray(qr(np.vstack(parts), mode="r", check_finite=False)[0][: width + 1])

    def of_batch(batch: Rows) -> tuple[Floats, float]:
        triangle = np.zeros((0, width + 1))
        for block in blocks(batch, min(width, 50)):
            means = factor.absorbed_means[absorbed_codes(design, block), TARGET]
            target = block.target - quadratic.target_centre - means
            columns = np.column_stack([row_map.dense(design, block), target])
            triangle = reduced(triangle, columns * np.sqrt(block.weight_column())[:, None])
        return triangle, float(batch.weight_column().sum())

    triangle, weight = np.zeros((0, width + 1)), 0.0
    for part, its_weight in rows.map(of_batch):
        triangle, weight = reduced(triangle, part), weight + its_weight
    triangle /= np.sqrt(weight)
    if not (ridge := Ridge.of(quadratic, l2)):
        return triangle
    levels = factor.absorbed_means * np.sqrt(ridge.diagonal[width:, None])
    return reduced(triangle, ridge.rows(width), levels)
