"""Choose a model's shape from a sample of its training rows."""

from collections.abc import Mapping, Sequence
from math import inf, log

import numpy as np
from msgspec.structs import replace

from linreg.base.arrays import Codes, Floats
from linreg.base.parallel import single_threaded_blas
from linreg.search.background import JOINT_LEVELS, JOINT_SLOPES, Background, ManyLevels, ManySlopes
from linreg.search.components import SearchRows, single
from linreg.search.evidence import Posterior
from linreg.search.growth import MOST_CODES, Columns, Growth
from linreg.search.scales import errors_by_scale, in_units, standardise, worth_trying
from linreg.search.screen import column_modes, score_bends
from linreg.terms.bases import Basis
from linreg.terms.shape import Shape

FEWEST_ROWS = 3
SCREENED_SLOPES = 40
FIRST_RIDGE, FAINT_RIDGE = 10.0, 0.01
# With this many rows for each coefficient, shrinkage could gain no more than 0.5% of the error.
PLENTIFUL = 100
# Interactions come in rounds, while a round takes this share off the squared error.
ROUNDS, ROUND_GAIN = 4, 0.015
# The share of the target's variance that is only rounding.
EXACT = 1e-12
# On a small table, both scales get their interactions if their errors are within this ratio.
CHEAP_CELLS, CLOSE_SCALES = 100_000, 1.1
# On a large one, the plain scale does if it is this close behind.
CATCH_UP = 1.05
# Codes of up to this many values, such as a year's days, come before the interactions.
EARLY_CODES = 400
_ALL_SLOPES = -1


def sample_rows(columns: int) -> int:
    """How many training rows the search wants for this many numbers and categories."""
    if columns > 1000:
        return 1000
    return min(40_000, max(3000, 600_000 // max(columns, 1)))


@single_threaded_blas()  # on its many small matrices, threads mostly wait for each other
def search_shape(
    numbers: Floats,
    codes: Codes,
    level_counts: Sequence[int],
    target: Floats,
    weights: Floats | None = None,
    total_rows: int | None = None,
    log_target: bool | None = None,
    splines: Sequence[int] | None = None,
    *,
    scouting: bool = False,
    clocks: Sequence[int] = (),
) -> Shape:
    """Find the shape for rows that are a sample of `total_rows` training rows.

    `log_target` fixes the target's scale. With `splines`, exactly those numbers are curved, as far
    as they have three values, and no other term is penalised or left out. A search
    that is only `scouting` for bases ends with its first curves.
    `clocks` are the trend, which is never a code, and the season. They are not crossed.
    """
    if weights is None:
        weights = np.ones(len(target))
    elif not weights.all():
        used = weights > 0
        numbers, codes, target, weights = numbers[used], codes[:, used], target[used], weights[used]
    if log_target and (target <= 0).any():
        raise ValueError("The target must be positive to be fitted as a logarithm.")
    by_hand = splines is not None
    if len(target) < FEWEST_ROWS or np.ptp(target) == 0:
        return _unpenalised(numbers.shape[1], len(codes), (), bool(log_target))
    sample = SearchRows(numbers, codes, level_counts, weights)
    sample.clocks = clocks
    total_rows = max(total_rows or 0, sample.rows)
    weights = sample.weights
    linear, backgrounds = _linear_components(sample, standardise(target, weights)[0], splines)
    sloped = [each.columns[0] for each in linear.components if each.kind == "slope"]
    curvable = [number for number in sloped if len(sample.ladder(number)[0]) > 2]

    growths = {}
    for logged in worth_trying(target, weights, bool(log_target) if by_hand else log_target):
        scaled, _ = standardise(np.log(target) if logged else target, weights)
        growth = growths[logged] = Growth(sample, scaled, linear, backgrounds, total_rows)
        if splines is not None:
            growth.force_curves([number for number in curvable if number in splines])
            while growth.refine():
                pass
        elif growth.loss > EXACT:
            growth.add_curves(curvable)
            if scouting and growth.bases:
                return _freeze(growth, logged, by_hand)
            growth.add_codes(curvable, EARLY_CODES)
            growth.refine()
        growth.coarsen()

    def best_scale() -> bool:
        errors = errors_by_scale(growths, target)
        return min(errors, key=errors.__getitem__)

    if not by_hand:
        cheap = sample.rows * len(linear.gram) < CHEAP_CELLS
        # The log stands in for interactions, so the plain scale may yet catch up.
        errors = errors_by_scale(growths, target)
        best = min(errors.values())
        growths = {
            logged: growth
            for logged, growth in growths.items()
            if errors[logged] <= best * (CLOSE_SCALES if cheap else 1 if logged else CATCH_UP)
        }
        # Where rows are few, the next ones often lie far outside their range.
        limited = curvable if total_rows < PLENTIFUL * len(linear.gram) else []
        modes = _pairable_modes(sample, linear)
        rounds = ROUNDS
        if len(growths) > 1 and not cheap:  # one round settles which scale gets the others
            for growth in growths.values():
                _add_interactions(growth, modes, 1)
            logged = best_scale()
            growths, rounds = {logged: growths[logged]}, ROUNDS - 1
        for logged, growth in growths.items():
            _add_interactions(growth, modes, rounds)
            if growth.bases or (logged and log_target is None):
                growth.add_curves(curvable)
                growth.limit_slopes(limited)
            if growth.loss > EXACT:  # last, as a large code slows every later step
                growth.add_codes(curvable, MOST_CODES)
    logged = best_scale()
    headroom = in_units(growths[logged], target, logged)[1]
    return replace(_freeze(growths[logged], logged, by_hand), headroom=headroom)


def _pairable_modes(sample: SearchRows, linear: Posterior) -> dict[Columns, Floats]:
    counts = [0] * sample.number_count + list(sample.level_counts)
    return {
        each.columns: column_modes(sample, each.columns[0])
        for each in linear.components
        if each.kind in ("slope", "category") and counts[each.columns[0]] <= JOINT_LEVELS
    }


def _add_interactions(growth: Growth, modes: Mapping[Columns, Floats], rounds: int) -> None:
    for _ in range(rounds):
        before = growth.loss
        if before <= EXACT:
            return
        growth.add_products(modes)
        growth.add_surfaces()
        growth.refine()
        if growth.loss > (1 - ROUND_GAIN) * before:
            return


def _linear_components(
    sample: SearchRows, target: Floats, splines: Sequence[int] | None
) -> tuple[Posterior, dict[int, Background]]:
    """The slopes, indicators and categories that are fitted jointly, and the backgrounds."""
    backgrounds: dict[int, Background] = {}
    numbers = np.flatnonzero(sample.scales > 0).tolist()
    gappy = np.flatnonzero(sample.missing.any(axis=1) & ~sample.missing.all(axis=1)).tolist()
    if len(numbers) > JOINT_SLOPES:
        backgrounds[_ALL_SLOPES] = ManySlopes(sample.standard, sample.weights)
        residuals = target - backgrounds[_ALL_SLOPES].explain(target)[0]
        scores = np.maximum(
            (sample.standard @ (sample.weights * target)) ** 2 / sample.rows,
            score_bends(sample, residuals),
        )
        best = np.argsort(-scores, kind="stable")[:SCREENED_SLOPES]
        clear = best[scores[best] > 2 * log(len(numbers))].tolist()
        numbers = sorted({*clear, *(splines or ())} & set(numbers))
    if len(gappy) > JOINT_SLOPES:
        gappy = sorted(set(gappy) & set(numbers))
    components = [single("intercept", (), np.ones(sample.rows))]
    components += [single("slope", (number,), sample.standard[number]) for number in numbers]
    components += [single("missing", (number,), sample.missing[number] * 1.0) for number in gappy]
    room = JOINT_LEVELS
    columns = range(sample.number_count, sample.number_count + len(sample.codes))
    for each in sorted(map(sample.category, columns), key=lambda each: each.size):
        room -= each.size
        if room < 0:
            backgrounds[each.columns[0]] = ManyLevels(each.index[0], sample.weights)
        elif each.size > 1:
            components.append(each)
    free = ["intercept"] if splines is None else ["intercept", "slope", "missing", "category"]
    fit = Posterior(sample.weights, frozenset(free))
    # For collinear slopes the evidence has several peaks, and too strong a start finds a poor one.
    ridge = FIRST_RIDGE
    if sample.rows >= PLENTIFUL * len(numbers):
        ridge = FAINT_RIDGE
    elif _ALL_SLOPES not in backgrounds:
        ridge = min(ridge, ManySlopes(sample.standard, sample.weights).explain(target)[1])
    starts = {each: (ridge if each.kind == "slope" else FIRST_RIDGE, 0.0) for each in components}
    return fit.changed([], starts), backgrounds


def _unpenalised(numbers: int, categories: int, bases: tuple[Basis, ...], logged: bool) -> Shape:
    return Shape(bases, (0.0,) * numbers, (0.0,) * numbers, (0.0,) * categories, logged)


def _freeze(growth: Growth, logged: bool, by_hand: bool) -> Shape:
    sample, count = growth.sample, growth.sample.number_count
    strengths = growth.fit.strengths_by_component()
    ordered = sorted(
        (each for each in strengths if each.axes),
        key=lambda each: (len(each.columns), each.columns),
    )
    bases = tuple(
        Basis(each.axes, strengths[each][0], strengths[each][1] if each.bends.any() else 0.0)
        for each in ordered
    )
    plentiful = growth.total_rows >= PLENTIFUL * (count + sum(sample.level_counts))
    if by_hand or (not bases and (plentiful or growth.loss <= EXACT)):
        return _unpenalised(count, len(sample.codes), bases, logged)

    # A component that the sample cannot judge, such as a constant column, gets a mild ridge.
    ridges, missing = np.ones(count + len(sample.codes)), np.ones(count)
    shared = growth.background_ridges.get(_ALL_SLOPES, inf)
    ridges[:count][sample.scales > 0] = shared
    for column, ridge in growth.background_ridges.items():
        if column != _ALL_SLOPES:
            ridges[column] = ridge
    for each, (ridge, _) in strengths.items():
        if each.kind == "slope" and not each.axes:
            ridges[each.columns] = 1 / (1 / ridge + 1 / shared)
        elif each.kind == "category":
            ridges[each.columns] = ridge
        elif each.kind == "missing":
            missing[each.columns] = ridge
    ridges[:count] *= np.where(sample.scales > 0, sample.scales, 1.0) ** 2
    slopes, categories = ridges[:count].tolist(), ridges[count:].tolist()
    return Shape(bases, tuple(slopes), tuple(missing.tolist()), tuple(categories), logged)
