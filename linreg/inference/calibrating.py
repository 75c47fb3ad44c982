"""Learns how large a model's errors are, and where, from rows that its fit did not see."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from linreg.base.arrays import Codes, Floats, Indices, Mask
from linreg.inference.unseen_errors import UnseenErrors, as_forecasts, unseen_errors
from linreg.model.calibration import PROBABILITIES, Calibration, Doubts, ErrorTable, Profile
from linreg.model.classical import Uncertainty
from linreg.model.fitted import Model
from linreg.solvers.problem import Problem, Solution
from linreg.terms.bases import entry_blocks
from linreg.terms.design import Design
from linreg.terms.rows import Rows

_FEWEST_ROWS = 3
_FEWEST_TO_TEST = 20
_FALSE_ALARMS = 0.005  # the share of fits with classical noise that lose their classical intervals
_STRONGEST_NUMBERS = 20
_LEAST_GAIN = 3.0  # in log likelihood, for a column to change the spread
_LEAST_DOUBT = 0.02
_FLOOR_SHARE = 0.02  # of rows with the least target, for that to count as a floor
_USUAL_LEVEL, _LARGE_GROUP = 0.9, 50


def calibration_of(
    model: Model, problem: Problem, solution: Solution, sample: Callable[[], Rows]
) -> Calibration | None:
    """None where the classical intervals hold, or where too few rows can show an error."""
    known = model.uncertainty
    known = known if known and known.fits_in_a_file(model.design) else None
    if known and problem.is_perfect:
        return None
    design, moments = problem.design, problem.moments
    unseen = unseen_errors(problem, solution.point, model.estimates, sample())
    if len(unseen.errors) >= _FEWEST_ROWS and (
        design.shape.half_life or design.shape.forecast_ratio
    ):
        unseen, known = as_forecasts(unseen, design.shape), None
    if len(unseen.errors) < _FEWEST_ROWS or (
        known and _is_classical(design, known, unseen, moments.weight / moments.rows)
    ):
        return None
    # A logged target's prediction lies above the linear one, and its errors count from there.
    lift = math.log(model.response.factor) if model.response else 0.0
    return calibrate(model, unseen.rows, unseen.predictions, unseen.errors - lift, moments.rows)


def _is_classical(design: Design, known: Uncertainty, unseen: UnseenErrors, weight: float) -> bool:
    """Whether the errors show no departure from the fit's own noise. `weight` is the average."""
    from scipy.special import chdtrc, ndtri, stdtr

    rows, count = unseen.rows, len(unseen.errors)
    if count < _FEWEST_TO_TEST:
        return True
    precisions = rows.weight_column() / weight * (1 - unseen.leverage)
    studentised = unseen.errors * np.sqrt(precisions) / known.noise_scale
    tails = stdtr(known.noise_freedom, -np.abs(studentised)).clip(1e-15)
    scores = -np.sign(studentised) * ndtri(tails)  # normal, if the noise is as assumed
    scores = (scores - scores.mean()) / (scores.std() or 1)
    sizes = np.abs(scores)
    by_prediction = _bins(unseen.predictions, 5)[0]
    numbers = np.flatnonzero(design.matters[0])[:_STRONGEST_NUMBERS]
    groupings = [
        by_prediction,
        _bins(rows.weight_column(), 5)[0],
        *(_bins(rows.numbers[:, at], 5)[0] for at in numbers),
        *(rows.codes[at] for at in np.flatnonzero(design.matters[1])),
    ]
    tests = [
        (count * np.mean(scores**3) ** 2 / 6, 1),
        (count * (np.mean(scores**4) - 3) ** 2 / 24, 1),
        _between(_bins(unseen.fitted, 5)[0], scores),
        *(_between(codes, sizes) for codes in groupings),
    ]
    least = min(chdtrc(freedom, statistic) for statistic, freedom in tests if freedom)
    return bool(least * len(tests) > _FALSE_ALARMS)


def calibrate(
    model: Model, rows: Rows, predictions: Floats, errors: Floats, total: int
) -> Calibration:
    """`total` counts all training rows. Each row's spread is learnt from the other rows."""
    design, estimates = model.design, model.estimates
    typical = max(math.sqrt(np.mean(_capped(np.abs(errors)) ** 2)), 1e-150)
    of_numbers, of_categories = _effect_variances(design, estimates / typical, rows)
    unseen_doubt = np.where(design.matters[1], of_categories + _LEAST_DOUBT, 0)
    doubts = Doubts(total, unseen_doubt, of_numbers + _LEAST_DOUBT, 1 + 3 * of_numbers)
    variance = 1 + doubts.of_levels(design, rows, left_out=1)
    for at in np.flatnonzero(design.matters[0] & np.isnan(rows.numbers).any(axis=0)).tolist():
        # What the column explains counts as one row beside those that lack it.
        missing, squares = np.isnan(rows.numbers[:, at]), _capped((errors / typical) ** 2)
        usual = np.mean((squares / variance)[~missing]) if not missing.all() else 1
        excess = np.sum(squares[missing] / max(usual, 0.01) - variance[missing]) + of_numbers[at]
        doubts.missing[at] = max(excess / (missing.sum() + 1), _LEAST_DOUBT)
        variance += missing * doubts.missing[at]
    scaled, count = errors / typical / np.sqrt(variance), len(errors)

    by_prediction = Profile(np.zeros(1), np.ones(1))
    if found := _profile(predictions, scaled, min(count // 50, 20), least_gain=0):
        by_prediction, scaled = found
    by_prediction.factors *= typical
    by_level, by_number = {}, {}
    for at in np.flatnonzero(design.matters[1]).tolist():
        groups = _group_sizes(rows.codes[at], design.level_counts[at], scaled)
        if groups.gain > _LEAST_GAIN:
            by_level[at], scaled = groups.factors, scaled / groups.without_own
    strongest = np.argsort(-of_numbers, kind="stable")[:_STRONGEST_NUMBERS]
    for at in strongest[design.matters[0][strongest]].tolist():
        if found := _profile(rows.numbers[:, at], scaled, min(count // 100, 10), _LEAST_GAIN):
            by_number[at], scaled = found

    floor, at_floor = _floor(design, rows.target)
    table = _error_table(predictions, scaled, at_floor)
    for _ in range(3):  # a group's errors may differ in shape, and not only in mean size
        needs, before = _needed_stretch(table, predictions, scaled), scaled
        for at in np.flatnonzero(design.matters[1]).tolist():
            stretch = _stretch(rows.codes[at], design.level_counts[at], needs)
            if (stretch != 1).any():
                by_level[at] = by_level.get(at, 1.0) * stretch
                scaled, needs = scaled / stretch[rows.codes[at]], needs / stretch[rows.codes[at]]
        if scaled is before:
            break
        table = _error_table(predictions, scaled, at_floor)
    return Calibration(doubts, by_prediction, by_number, by_level, table, floor)


def _floor(design: Design, target: Floats) -> tuple[float | None, Mask]:
    """The least target in its own units, if it is common, as zero often is; and its rows."""
    least = float(target.min())
    at_floor = target == least
    if at_floor.sum() < max(_FLOOR_SHARE * len(target), 10):
        return None, np.zeros(len(target), bool)
    if design.shape.log_target:  # rounding must not lift the floor above those rows
        least = math.exp(least - 1e-14 * abs(least)) - design.shape.log_offset
    return least, at_floor


def _needed_stretch(table: ErrorTable, predictions: Floats, errors: Floats) -> Floats:
    """How many times as wide each row's usual interval would have to be, to just hold it."""
    down, up = table.reach(predictions, _USUAL_LEVEL)
    return np.asarray(np.abs(errors) / np.where(errors < 0, -down, up).clip(1e-9))


def _stretch(codes: Codes, groups: int, needs: Floats) -> Floats:
    """A factor for each large group whose usual intervals clearly hold too often or too seldom."""
    counts, held = np.bincount(codes, minlength=groups), np.bincount(codes, needs <= 1, groups)
    share, factors = float(np.mean(needs <= 1)), np.ones(groups)
    is_off = (held - share * counts) ** 2 > 6 * share * (1 - share) * counts
    for group in np.flatnonzero(is_off & (counts >= _LARGE_GROUP)):
        wanted = np.clip(np.quantile(needs[codes == group], share), 0.5, 2)
        factors[group] = wanted ** (counts[group] / (counts[group] + _LARGE_GROUP))
    return factors


def _effect_variances(design: Design, estimates: Floats, rows: Rows) -> tuple[Floats, Floats]:
    """How much the terms of each number, and those of each category, vary over the rows."""
    count, plain = len(design.numbers), len(design.categories)
    of_numbers = np.var(design.matrix(rows)[:, :count] * estimates[:count], axis=0)
    of_categories = np.zeros(plain)
    for at in range(plain):
        effects, shares = estimates[design.block(at)], design.shares_of(at)
        of_categories[at] = shares @ (effects - shares @ effects) ** 2
    if bases := design.shape.bases:
        slots, loads = design.entries(rows)
        parts = design.slot_table(estimates)[slots[plain:]] * loads
        owners = entry_blocks(bases, 0)
        for at, basis in enumerate(bases):
            variance = parts[owners == at].sum(axis=0).var()
            of_numbers[basis.numbers] += variance
            of_categories[basis.categories] += variance
    return of_numbers, of_categories


class _GroupSizes(NamedTuple):
    factors: Floats  # each group's mean size over that of all rows, shrunk towards 1
    without_own: Floats  # for each row, its group's factor had it been left out
    gain: float  # in the log likelihood of rows that are left out


def _group_sizes(codes: Codes | Indices, groups: int, errors: Floats) -> _GroupSizes:
    sizes = _capped(np.abs(errors)) + 1e-9
    sizes /= sizes.mean()
    counts, sums = np.bincount(codes, minlength=groups), np.bincount(codes, sizes, groups)
    best = _GroupSizes(np.ones(groups), np.ones(len(sizes)), 0.0)
    others, their_sum = counts[codes] - 1, sums[codes] - sizes
    for prior in (4, 16, 64, 256):  # in rows
        without_own = (their_sum + prior) / (others + prior)
        gain = float(np.sum(sizes - sizes / without_own - np.log(without_own)))
        if (gain := gain / max(sizes.var(), 0.5)) > best.gain:
            best = _GroupSizes((sums + prior) / (counts + prior), without_own, gain)
    return best


def _profile(
    values: Floats, errors: Floats, count: int, least_gain: float
) -> tuple[Profile, Floats] | None:
    """How the errors' size follows the values, if it does, and the errors with that taken out."""
    present = ~np.isnan(values)
    if present.sum() < _FEWEST_TO_TEST:
        return None
    codes, knots = _bins(values[present], max(count, 2))
    groups = _group_sizes(codes, len(knots), errors[present])
    if groups.gain <= least_gain:
        return None
    profile = Profile(knots, groups.factors)
    spread = profile(values)
    spread[present] *= groups.without_own / groups.factors[codes]
    return profile, errors / spread


def _bins(values: Floats, count: int) -> tuple[Indices, Floats]:
    """At most `count` bins of about equal size, and their medians. Missing values come last."""
    ordered = np.sort(values)
    cuts = np.unique(ordered[np.arange(1, count) * len(values) // count])
    cuts = cuts[~(cuts <= ordered[0])]
    ends = np.concatenate([[0], ordered.searchsorted(cuts), [len(values)]])
    return cuts.searchsorted(values, side="right"), ordered[(ends[:-1] + ends[1:]) // 2]


def _between(codes: Codes | Indices, values: Floats) -> tuple[float, int]:
    """The χ² of the differences between the means of large groups, and its degrees of freedom."""
    counts, sums = np.bincount(codes), np.bincount(codes, values - values.mean())
    large = counts >= 10
    statistic = np.sum(sums[large] ** 2 / counts[large]) / (values.var() or 1)
    return float(statistic), int(large.sum() - large.all())


def _capped(sizes: Floats) -> Floats:
    """So that a few wild rows decide nothing."""
    return np.asarray(np.minimum(sizes, np.quantile(sizes, 0.99) or np.inf))


def _error_table(predictions: Floats, errors: Floats, at_floor: Mask) -> ErrorTable:
    """Quantiles for bins of the predictions. Where a bin's tail has few rows, all bins' count."""
    codes, knots = _bins(predictions, min(max(len(errors) // 200, 1), 20))
    pooled, table = _quantiles(errors), []
    for at in range(len(knots)):
        own, count = _quantiles(errors[codes == at]), np.sum(codes == at)
        in_tail = count * np.minimum(PROBABILITIES, 1 - PROBABILITIES)
        blend = own + (pooled - own) * 3 / (in_tail + 3)
        # The blend may move a quantile only as far as the bin's own rows leave it in doubt.
        doubt = np.sqrt(in_tail) / count / 2
        low, high = (np.interp(PROBABILITIES + by, PROBABILITIES, own) for by in (-doubt, doubt))
        table.append(np.sort(np.where(in_tail < 5, blend, blend.clip(low, high))))
    return ErrorTable(knots, np.array(table), np.bincount(codes, at_floor) / np.bincount(codes))


def _quantiles(errors: Floats) -> Floats:
    """A new error falls in each gap between n known ones, or beyond, with chance 1 / (n + 1)."""
    ordered, count = np.sort(errors), len(errors)
    places = PROBABILITIES * (count + 1)
    quantiles = np.interp(places, np.arange(1, count + 1), ordered)
    # Beyond the extremes the tails are exponential, at the rate that the outermost errors show.
    outer = min(max(count // 20, 5), count - 1)
    if outer:
        low, high = ordered[: outer + 1], ordered[-outer - 1 :]
        quantiles += np.mean(low[-1] - low[:-1]) * np.log(places.clip(max=1))
        quantiles -= np.mean(high[1:] - high[0]) * np.log(places[::-1].clip(max=1))
    return np.asarray(quantiles)
