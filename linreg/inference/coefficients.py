"""A model's coefficients with their inference, as one table."""

from itertools import compress

import numpy as np
import pyarrow as pa

from linreg.base.arrays import Floats, Mask
from linreg.model.fitted import Model
from linreg.solvers.problem import Problem
from linreg.terms.bases import Line
from linreg.terms.design import Design


def standardising_factors(problem: Problem) -> Floats:
    """Each column's standard deviation over the target's."""
    design, moments = problem.design, problem.moments
    count = len(design.numbers)
    gram, _ = moments.about(moments.means(), moments.incomplete)
    shares = np.concatenate(
        [moments.missing_weights()[design.incomplete] / moments.weight, [0], design.shares]
    )
    variances = np.append(gram.diagonal()[:count] / moments.weight, shares * (1 - shares))
    variances = np.append(variances, np.full(design.size - len(variances), np.nan))
    for basis, block in design.bases():
        if isinstance(line := basis.axes[0], Line) and not basis.axes[1:]:
            variances[block] = variances[line.number] / line.scale**2
    return np.asarray(np.sqrt(np.maximum(variances, 0) / (moments.target_variance() or np.nan)))


def coefficient_table(model: Model, problem: Problem, level: float = 0.95) -> pa.Table:
    """NaN marks a figure that would not be valid."""
    from scipy.special import stdtr, stdtrit

    design, known = model.design, model.uncertainty
    reported = design.reported
    estimates = model.estimates[reported]
    errors = known.standard_errors[reported] if known else np.full(len(reported), np.nan)
    freedom = known.error_freedom if known else np.nan
    is_perfect = problem.factor.floor < 2 * problem.resolution  # t would measure rounding
    ratios = estimates / np.where((errors > 0) & (not is_perfect), errors, np.nan)
    margins = stdtrit(freedom, (1 + level) / 2) * errors
    factors = np.where(reported == design.bias, np.nan, standardising_factors(problem)[reported])
    return pa.table(
        {
            "term": pa.array([design.names[at] for at in reported], pa.string()),
            "coefficient": estimates,
            "standard_error": errors,
            "t": ratios,
            "p": 2 * stdtr(freedom, -np.abs(ratios)),
            "low": estimates - margins,
            "high": estimates + margins,
            "standardised": estimates * factors,
            "standardised_margin": margins * factors,
        }
    )


def readable(design: Design) -> Mask:
    """Which reported coefficients mean something alone, as those of a curve or a pair do not."""
    alone = np.ones(design.size, bool)
    for basis, block in design.bases():
        alone[block] = not basis.tension or basis.size(design.level_counts) == 1
    return np.asarray(alone[design.reported])


def readable_coefficients(model: Model) -> dict[str, float]:
    return dict(compress(model.coefficients.items(), readable(model.design)))


def strongest(table: pa.Table, count: int) -> pa.Table:
    """The rows of the largest standardised coefficients, largest first."""
    sizes = np.nan_to_num(np.abs(table["standardised"].to_numpy()), nan=-1)
    return table.take(np.argsort(-sizes, kind="stable")[:count])
