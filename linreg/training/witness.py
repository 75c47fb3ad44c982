"""Tells a fault from a real change, with the champion as the witness.

When a feature moves and the champion still predicts the target, the world changed. When the rows
are predicted better with the move undone, the data did. So each suspicion is tried as a repair.
"""

import math
from collections.abc import Iterator, Mapping
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linreg.base.arrays import Floats
from linreg.base.errors import listed, number, quoted
from linreg.schema.columns import LOCAL_TIME
from linreg.training.arrivals import Known, as_model_sees, floats, is_familiar, on_its_scale
from linreg.training.ledger import NumberHistory
from linreg.training.misplaced import misplaced
from linreg.training.normal import LEAST_ROWS, Spread

_BULK = np.array([10, 25, 50, 75, 90])
_UNIT_FACTOR = 1.4
_BLATANT_FACTOR = 8.0  # no real level moves this far overnight
_MOST_ROWS, _MOST_SWAPS = 4000, 100


class Repair(NamedTuple):
    problem: str
    columns: Mapping[str, pa.Array]
    is_unheard_of: bool = False  # so the target has to bear the change out


def contradiction(new: pa.Table, old: pa.Table, known: Known) -> str | None:
    """What is wrong with a sample of new rows. `old` is a sample of accepted ones."""
    new, name = new[:_MOST_ROWS], known.schema.target
    for column, history in known.numbers.items():
        factor = _unit_factor(floats(new, column), history.spread) if column != name else None
        if factor and abs(math.log(abs(factor))) > math.log(_BLATANT_FACTOR):
            return _resized(column, factor)
    model, usual = known.model, known.errors
    rows = as_model_sees(model, new) if model and usual else None
    familiar = np.flatnonzero(is_familiar(model, rows)) if model and rows else np.zeros(0, int)
    if not (model and usual and rows and len(familiar) >= 3):
        unproven = (each.problem for each in _moves(new, old, known) if each.is_unheard_of)
        # Rows of a new level may well be unlike the others.
        return None if rows else next(unproven, None) or _rescaled_target(new, None, known)
    new, predictions = new.take(familiar), model.predict_rows(rows[familiar])
    target = floats(new, name)
    error = float(np.abs(target - predictions).mean())

    def error_after(columns: Mapping[str, pa.Array]) -> float:
        cells = {each: columns.get(each, new[each]) for each in new.column_names}
        repaired = as_model_sees(model, pa.table(cells))
        return float(np.abs(target - model.predict_rows(repaired)).mean()) if repaired else math.inf

    is_missed = error > usual.mean_size * (1.2 + 3 / math.sqrt(len(new)))
    moves = list(_moves(new, old, known))
    repairs = [*moves, *_swaps(new, old, known), *(_shifts(new, known) if is_missed else ())]
    tried = [
        (error_after(each.columns), each) for each in repairs if is_missed or each.is_unheard_of
    ]
    tried.sort(key=lambda pair: pair[0])
    for after, repair in tried[:1]:
        if is_missed and after < 0.6 * error and after - usual.mean_size < 0.3 * (error - after):
            return (
                f"{repair.problem}, and the target did not follow: the champion's mean error is "
                f"{number(error)}, against {number(usual.mean_size)} usually"
            )
    all_undone = {name: cells for each in moves for name, cells in each.columns.items()}
    for after, repair in tried:
        # One value for the whole night can be borne out by luck, so it needs more proof.
        values = min(len(new[each].unique()) for each in repair.columns)
        proof = max(0.05, 0.4 / values)
        if repair.is_unheard_of and error > (1 - proof) * max(after, error_after(all_undone)):
            return f"{repair.problem}, and the target did not follow"
    if problem := _rescaled_target(new, predictions, known):
        return problem
    if known.scaled_errors:
        target, predictions = on_its_scale(model, target), on_its_scale(model, predictions)
    times = floats(new, known.schema.time) if known.schema.time else None
    problem = misplaced(target, predictions, times, known.scaled_errors or usual)
    return problem and f"column {quoted(name)} {problem}"


def _resized(column: str, factor: float) -> str:
    return f"column {quoted(column)} is about {factor:.3g} times its usual size"


def _unit_factor(values: Floats, usual: Spread | None) -> float | None:
    """The factor that takes the whole usual distribution to these values, if it is far from 1."""
    values = values[~np.isnan(values)]
    if usual is None or len(values) < LEAST_ROWS:
        return None
    now, before = np.percentile(values, _BULK), usual.at(_BULK)
    if len(np.unique(now)) < 4 or len(np.unique(before)) < 4:
        return None
    if now[-1] * before[0] < 0 < before[0] * before[-1] and now[0] * now[-1] > 0:
        now = now[::-1]  # all of the other sign
    factor = math.copysign(np.abs(now).sum() / np.abs(before).sum(), now @ before)
    width = before[-1] - before[0]
    fits = np.abs(now / factor - before).mean() < 0.2 * width < 0.3 * np.ptp(now / factor)
    # Any quiet or cold day is both lower and narrower than the whole, so a fall must be larger.
    is_far = not 1 / _UNIT_FACTOR**2.5 < factor < _UNIT_FACTOR
    is_beyond = np.mean((values < usual.at(1)) | (values > usual.at(99))) > 0.1
    return factor if fits and is_far and (is_beyond or 0 < factor < 0.2) else None


def _moves(new: pa.Table, old: pa.Table, known: Known) -> Iterator[Repair]:
    """Each feature that has moved, put back where it usually is."""
    for name, history in known.numbers.items():
        values, usual = floats(new, name), history.spread
        if name == known.schema.target or usual is None or np.isnan(values).all():
            continue
        low, median, high = np.nanpercentile(values, [10, 50, 90])
        least, most = usual.at(np.array([1, 99]))
        # What was accepted last night is how the column now comes, unless the target objects.
        last = known.last.medians.get(name, math.inf)
        is_sudden = abs(median - last) > abs(median - usual.median) / 2
        if factor := _unit_factor(values, usual):
            if (days := _daily_medians(old, name, known.schema.time)) is not None:
                lowest, middle, highest = np.percentile(days, [5, 50, 95])
                is_sudden &= not lowest <= middle + (median - middle) / 2 <= highest
            yield Repair(_resized(name, factor), {name: _cells(values / factor)}, is_sudden)
        elif max(least - median, median - most) > (most - least) / 4:
            shrink = min(1, float(usual.at(90) - usual.at(10)) / (high - low or 1))
            problem = (
                f"column {quoted(name)} is around {number(median)}, "
                f"where {number(float(usual.at(5)))} to {number(float(usual.at(95)))} is usual"
            )
            undone = _cells(usual.median + (values - median) * shrink)
            days = _daily_medians(old, name, known.schema.time)
            is_a_leap = _is_a_leap(median, history, usual) or (
                days is not None
                and not history.low <= median <= history.high
                and math.inf > abs(median - last) > 2 * np.abs(np.diff(days)).max()
            )
            yield Repair(problem, {name: undone}, is_sudden and is_a_leap)


def _is_a_leap(value: float, history: NumberHistory, usual: Spread) -> bool:
    """Further past all accepted values than a record would be, given the length of the tail."""
    tail = history.high - usual.at(90) if value > usual.median else usual.at(10) - history.low
    margin = max((history.high - history.low) / 2, 3 * float(tail))
    is_measure = len(np.unique(usual.quantiles)) > len(usual.quantiles) / 2
    return is_measure and not history.low - margin <= value <= history.high + margin


def _daily_medians(old: pa.Table, name: str, time: str | None) -> Floats | None:
    """The rows of a day move together, so days tell how far a whole delivery can stray."""
    if time is None:
        return None
    cells = {"day": np.floor(floats(old, time)), "value": floats(old, name)}
    table = pa.table({key: _cells(each) for key, each in cells.items()}).drop_null()
    days = table.group_by("day").aggregate([("value", "approximate_median")]).sort_by("day")
    medians = floats(days, "value_approximate_median")
    return medians if np.count_nonzero(np.diff(medians)) >= 3 * LEAST_ROWS else None


def _cells(values: Floats) -> pa.Array:
    return pa.array(values, from_pandas=True)


def _swaps(new: pa.Table, old: pa.Table, known: Known) -> Iterator[Repair]:
    """Pairs of columns that would each be more like their past if they changed places."""
    names = [name for name in known.numbers if name != known.schema.target]
    for first, second in islice(combinations(names, 2), _MOST_SWAPS):
        before, now = (floats(each, first) - floats(each, second) for each in (old, new))
        before, now = (each[np.abs(each) > 0] for each in (before, now))
        order, order_now = (np.sign(each).sum() / max(len(each), 1) for each in (before, now))
        is_varied = len(np.unique(now)) >= 5 * LEAST_ROWS
        would_fit = all(
            _is_among(floats(new, one), known.numbers[other])
            for one, other in ((first, second), (second, first))
        )
        if would_fit and (is_varied or order * order_now < 0):
            # One was nearly always the greater, and now the other is.
            is_unheard_of = (
                len(np.unique(before)) >= 2 * LEAST_ROWS
                and abs(order) > (0.85 if is_varied else 0.99)
                and order * order_now < -0.75
            )
            swapped = {first: new[second], second: new[first]}
            problem = f"columns {listed([first, second])} look swapped"
            yield Repair(problem, swapped, bool(is_unheard_of))


def _is_among(values: Floats, history: NumberHistory) -> bool:
    return bool(history.has_reached(values, 1.5).sum() > np.isfinite(values).sum() / 2)


def _shifts(new: pa.Table, known: Known) -> Iterator[Repair]:
    """The time in other zones. One hour is left alone, as summer time moves clocks by that."""
    name = known.schema.time
    if not (name and known.model and name in known.model.design.required):
        return
    clocks = [each for each in (name, name + LOCAL_TIME) if each in new.column_names]
    if known.schema.column(name).kind != "date" or not (floats(new, name) % 1).any():
        return
    for hours in (*range(-12, -1), *range(2, 13)):
        step = pa.scalar(hours * 3600, pa.duration("s"))
        yield Repair(
            f"column {quoted(name)} looks {abs(hours)} hours {'late' if hours > 0 else 'early'}, "
            "as if its time zone had changed",
            {each: pc.subtract(new[each], step) for each in clocks},
        )


def _rescaled_target(new: pa.Table, predictions: Floats | None, known: Known) -> str | None:
    """A target that moves alone is a holiday, unless it moves further than any holiday does."""
    name = known.schema.target
    target, usual = floats(new, name), known.numbers[name].spread
    if usual is None or len(target) < LEAST_ROWS or not usual.at(np.array([25, 75])).all():
        return None
    percents = np.arange(15.0, 86, 5)

    def size(values: Floats) -> float:
        return float(np.abs(np.percentile(values, percents)).mean())

    factors = [size(target) / float(np.abs(usual.at(percents)).mean())]
    if predictions is not None and known.errors:
        factors.append(size(target) / max(size(predictions), known.errors.mean_size))
    if max(factors) < 1 / _BLATANT_FACTOR or min(factors) > _BLATANT_FACTOR / 2:
        return f"{_resized(name, factors[-1])}, and no feature accounts for that"
    return None
