"""Standard errors, classical, robust or clustered, for the coefficients that the data identify."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from linreg.base.arrays import Codes, Floats, Indices, Mask
from linreg.inference.clusters import clustered
from linreg.inference.covariance import covered, sensitivity
from linreg.model.classical import Uncertainty
from linreg.solvers.coordinates import Coordinates
from linreg.solvers.problem import Problem, Solution
from linreg.terms.design import Design
from linreg.terms.row_map import RowMap, absorbed_codes, blocks
from linreg.terms.rows import Rows


def uncertainty_of(
    problem: Problem,
    solution: Solution,
    coefficients: Floats,
    *,
    robust: bool,
    cluster: Sequence[str] = (),
) -> Uncertainty | None:
    """None where standard errors would not be valid."""
    count, factor = problem.moments.rows, problem.factor
    freedom = count - factor.rank
    if problem.penalised or solution.status != "converged" or freedom < 1:
        return None
    if cluster and problem.rows is None:
        return None
    noise = variance = factor.floor * count / freedom
    noise_freedom: float = freedom
    if nu := solution.details.get("nu"):
        noise, noise_freedom = solution.details["sigma"] ** 2 * count / freedom, min(nu, freedom)
        variance, robust = noise * (nu + 3) / (nu + 1), False
    space = Coordinates.of("whiten", problem.quadratic, factor)
    design, is_valid, covariance = problem.design, identified(problem), None
    counts: dict[str, int] = {}
    robust = robust and problem.rows is not None and not cluster
    if cluster:
        covariance, counts, has_error = clustered(problem, space, coefficients, cluster)
        variances, is_valid = np.full(design.size, np.nan), is_valid & has_error
        # Two ways are added and their overlap taken off, which can leave less than nothing.
        variances[covered(design)] = np.where(
            covariance.diagonal() < 0, np.nan, covariance.diagonal()
        )
    else:
        spread = _Spread(problem, space)
        classical = spread.classical() / count
        variances = variance * classical
    if robust:
        sandwich, blind = _sandwich(problem, space.row_map, coefficients)
        variances = spread.under(sandwich) / count**2
        # A row of leverage 1 shows no residual, so what rests on it has no robust error.
        variances[spread.under(blind) / count**2 > 1e-8 * classical] = np.nan
        (dense, cross, diagonal), moves = sandwich, sensitivity(problem, space)
        scatter = np.block([[dense, cross[:1].T], [cross[:1], diagonal[:1, None]]])
        covariance = moves @ scatter @ moves.T / count**2
    errors = np.where(is_valid, np.sqrt(np.maximum(variances, 0)), np.nan)
    if design.linked:
        errors[design.absorbed_block] = errors[design.bias] = np.nan
    whitening = None if design.shape.log_target or design.linked else space.row_map
    return Uncertainty(
        whitening,
        count,
        freedom,
        variance,
        math.sqrt(noise),
        noise_freedom,
        errors,
        robust,
        _when_missing(problem, coefficients),
        counts,
        covariance,
    )


def covariance_of(problem: Problem, known: Uncertainty) -> Floats:
    """Of the `covered` coefficients. It is NaN for those without a standard error."""
    if (covariance := known.covariance) is None:
        moves = sensitivity(problem, Coordinates.of("whiten", problem.quadratic, problem.factor))
        covariance = known.variance / known.rows * (moves @ moves.T)
    unknown = np.isnan(known.standard_errors[covered(problem.design)])
    return np.asarray(np.where(unknown | unknown[:, None], np.nan, covariance))


def _when_missing(problem: Problem, coefficients: Floats) -> Floats:
    """What a number explains. Where training rows lacked it too, the noise already holds that."""
    moments, count = problem.moments, len(problem.design.numbers)
    gram, _ = moments.about(moments.means(), moments.incomplete)
    spreads = np.sqrt(gram.diagonal()[:count].clip(0) / moments.weight)
    spreads[problem.design.incomplete] = 0
    return np.asarray((coefficients[:count] * spreads) ** 2)


def identified(problem: Problem) -> Mask:
    """The coefficients that no other, equally good fit would change."""
    quadratic, factor, design = problem.quadratic, problem.factor, problem.design
    if factor.dense_rank == factor.width:
        return np.ones(design.size, bool)
    moves = factor.null_space / np.abs(factor.null_space).max(axis=0)
    moves[np.abs(moves) < 1e-7] = 0
    # A few random mixtures touch every coefficient that any of the moves does.
    moves = moves @ np.random.default_rng(0).normal(size=(moves.shape[1], 3))
    units = np.full(
        design.size, 1 + np.abs(quadratic.centre / quadratic.scale) @ np.abs(moves).max(axis=1)
    )
    units[quadratic.dense] = 1 / quadratic.scale
    changes = np.abs(quadratic.directions(factor.with_absorbed(moves))).max(axis=1)
    return np.asarray(changes <= 1e-8 * units)


class _Scatter(NamedTuple):
    """Sums of weighted outer products of whitened rows."""

    dense: Floats  # dense × dense
    cross: Floats  # absorbed levels × dense
    diagonal: Floats  # of the absorbed levels

    @classmethod
    def empty(cls, row_map: RowMap) -> "_Scatter":
        width, levels = row_map.matrix.shape[1], len(row_map.absorbed_scales)
        return cls(np.zeros((width, width)), np.zeros((levels, width)), np.zeros(levels))

    def add_rows(self, dense: Floats, code: Codes, scales: Floats, weights: Floats) -> None:
        """`code` is each row's absorbed level, and `scales` its coordinate there."""
        if weights.any():
            weighed = dense * weights[:, None]
            self.dense[...] += weighed.T @ dense
            np.add.at(self.cross, code, weighed * scales[:, None])
            self.diagonal[...] += np.bincount(code, weights * scales**2, len(self.diagonal))

    def add(self, other: "_Scatter") -> None:
        for mine, its in zip(self, other, strict=True):
            mine += its


class _Spread:
    """How each coefficient depends on the whitened coordinates."""

    def __init__(self, problem: Problem, space: Coordinates) -> None:
        self.dense = problem.quadratic.directions(problem.factor.with_absorbed(space.basis))
        self.scales = np.append(space.scales, 0)
        self.plus, self.minus = _absorbed_terms(problem.design)

    def classical(self) -> Floats:
        absorbed = self.scales[self.plus] ** 2 + self.scales[self.minus] ** 2
        return np.asarray(np.einsum("ij,ij->i", self.dense, self.dense) + absorbed)

    def under(self, scatter: _Scatter) -> Floats:
        dense, cross, diagonal = scatter
        cross = np.vstack([cross, np.zeros(cross.shape[1])]) * self.scales[:, None]
        diagonal = np.append(diagonal, 0) * self.scales**2
        mixed = self.dense @ dense + 2 * (cross[self.plus] - cross[self.minus])
        absorbed = diagonal[self.plus] + diagonal[self.minus]
        return np.asarray(np.einsum("ij,ij->i", mixed, self.dense) + absorbed)


def _absorbed_terms(design: Design) -> tuple[Indices, Indices]:
    """For each coefficient, the absorbed level that it adds and the one it subtracts, or -1."""
    plus, minus = np.full(design.size, -1), np.full(design.size, -1)
    if design.intercept:
        plus[design.bias] = 0
    if design.absorbed is not None:
        block = design.block(design.absorbed)
        plus[block] = np.arange(block.stop - block.start)
        minus[block] = 0 if design.intercept else -1
    elif design.unreferenced is not None:
        plus[design.block(design.unreferenced)] = 0
    return plus, minus


def _sandwich(problem: Problem, row_map: RowMap, coefficients: Floats) -> tuple[_Scatter, _Scatter]:
    """The scatter under HC3 weights, and that of the rows of leverage 1."""
    assert problem.rows is not None
    parts = problem.rows.map(partial(_scatters, problem, row_map, coefficients))
    sandwich, blind = next(parts)
    for its_sandwich, its_blind in parts:
        sandwich.add(its_sandwich)
        blind.add(its_blind)
    return sandwich, blind


def _scatters(
    problem: Problem, row_map: RowMap, coefficients: Floats, batch: Rows
) -> tuple[_Scatter, _Scatter]:
    design, count = problem.design, problem.moments.rows
    sandwich, blind = _Scatter.empty(row_map), _Scatter.empty(row_map)
    for rows in blocks(batch, row_map.matrix.shape[1]):
        dense, code = row_map.dense(design, rows), absorbed_codes(design, rows)
        weights = rows.weight_column() * (count / problem.moments.weight)
        room = 1 - row_map.pull(design, rows, weights / count, dense)
        residuals, is_blind = design.apply(rows, coefficients) - rows.target, room < 1e-8
        inflated = np.where(is_blind, 0, weights * residuals / np.maximum(room, 1e-8)) ** 2
        scales = row_map.absorbed_scales[code]
        sandwich.add_rows(dense, code, scales, inflated)
        blind.add_rows(dense, code, scales, weights * is_blind)
    return sandwich, blind
