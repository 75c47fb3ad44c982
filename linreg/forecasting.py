"""Fits a shape for the future: how its trend goes on, and how fast old rows are forgotten.

A search judges a term by rows that lie between those it saw. Here later rows judge.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from linreg.base.arrays import Floats
from linreg.base.parallel import checkpoint
from linreg.solvers.factor import Factor
from linreg.solvers.quadratic import Quadratic
from linreg.summaries.errors import squared_error
from linreg.summaries.learning import learn_design
from linreg.summaries.moments import Moments
from linreg.summaries.summary import Cell, Slice
from linreg.terms.bases import Axis, Basis, Curve, Line
from linreg.terms.rows import Rows
from linreg.terms.schema import Schema, decay
from linreg.terms.shape import LEFT_OUT, Shape

_ORIGINS = 8
_HORIZON_DAYS, _REPLAYED_DAYS, _AHEAD_DAYS = 28, 730, 400
_HALF_LIVES = (0.5, 1, 2, 4, 13, 26, 52)  # in horizons
_FIRMNESSES = (0.1, 1, 10, 100, 1e3, 1e5)  # of the trend's curves, against what the search found
_FAR_SHARE = 0.1  # how much the error on all later rows counts, beside that within the horizon
_LEAST_GAIN = 0.01  # of the squared error, for each step away from the plainest policy
_FEWEST_ROWS, _SEASONAL_DAYS = 30, 500


class _Policy(NamedTuple):
    half_life: float | None
    firmness: float = 10
    has_slope: bool = False


def look_ahead(schema: Schema, shape: Shape, rows: Rows, times: Floats, newest: float) -> Shape:
    """`rows` are a sample of the training rows, and `newest` is the last time of any row."""
    first, last = float(times.min()), float(times.max())
    is_date = schema.column(str(schema.time)).kind == "date"
    if schema.trend is not None:
        ahead = min(newest - first, _AHEAD_DAYS) if is_date else (newest - first) / 2
        shape = _extended(shape, schema.trend, newest + ahead)
    if len(rows) < _FEWEST_ROWS or len(distinct := np.unique(times)) < _ORIGINS:
        return shape
    span, step = last - first, float(np.median(np.diff(distinct)))
    horizon = max(min(span / 16, _HORIZON_DAYS if is_date else math.inf), step)
    replayed = min(span / 2, max(_REPLAYED_DAYS, _ORIGINS * horizon) if is_date else math.inf)
    origins = np.linspace(last - replayed + step, last - horizon + step, _ORIGINS)
    origins = np.unique(distinct[distinct.searchsorted(origins).clip(1, len(distinct) - 1)])
    errors = _replayer(schema, shape, rows, times, origins, horizon)

    def loss(policy: _Policy) -> float:
        near, far, _ = errors(policy)
        steps = (policy.half_life is not None) + policy.has_slope + (policy.firmness < 10)
        return math.log(near) + _FAR_SHARE * math.log(far) + _LEAST_GAIN * steps

    best = _Policy(shape.half_life)
    choices: dict[str, Sequence[object]] = {}
    if schema.trend is not None:
        choices["has_slope"] = (False, True)
        choices["firmness"] = _FIRMNESSES
    if schema.half_life == "auto":
        lives = [float(f"{each * horizon:.3g}") for each in _HALF_LIVES if each * horizon < span]
        choices["half_life"] = [None, *lives[::-1]]
    for name in [*choices, *list(choices)[:2]]:
        best = min((best._replace(**{name: each}) for each in choices[name]), key=loss)  # type: ignore[arg-type]
    near, _, fitted = errors(best)
    return replace(_under(best, shape, schema.trend), forecast_ratio=math.sqrt(near / fitted))


def clocks(schema: Schema) -> list[int]:
    """The trend and then the season, as far as they were added."""
    names = [term.name for term in schema.numbers]
    wanted = (schema.time, f"day_of_year({schema.time})")
    return [names.index(name) for name in wanted if name in schema.added]


def idle_numbers(schema: Schema, moments: Moments) -> list[int]:
    """The season, while the rows are too few years to tell it from the trend."""
    if (trend := schema.trend) is None or moments.high[trend] - moments.low[trend] > _SEASONAL_DAYS:
        return []
    return clocks(schema)[1:]


def trend_end(shape: Shape, trend: int | None) -> float:
    """The time after which the trend's curves can no longer follow the rows."""
    axes = (axis for basis in shape.bases for axis in basis.axes)
    ends = (axis.knots[-1] for axis in axes if isinstance(axis, Curve) and axis.number == trend)
    return min(ends, default=math.inf)


def _extended(shape: Shape, trend: int, end: float) -> Shape:
    """With knots up to `end`. Where no rows are yet, the penalty on steps keeps a curve level."""

    def longer(axis: Axis) -> Axis:
        if isinstance(axis, Line) and axis.number == trend:
            return replace(axis, high=end)
        if not isinstance(axis, Curve) or axis.number != trend:
            return axis
        last, count = axis.knots[-1], len(axis.knots)
        more = min(math.ceil((end - last) / (last - axis.knots[0]) * (count - 1)), 2 * count)
        return Curve(trend, (*axis.knots, *np.linspace(last, end, more + 1)[1:].tolist()))

    bases = []
    for basis in shape.bases:
        axes = tuple(map(longer, basis.axes))
        before, after = (
            [len(axis.knots) - 1 for axis in each if isinstance(axis, Curve)]
            for each in (basis.axes, axes)
        )
        if trend not in basis.numbers or not basis.tension:
            bases.append(basis)
        elif before or axes[1:]:  # a limited slope gives way to the plain one
            # A penalty on bends would carry the last wiggle on into the future.
            bases.append(Basis(axes, basis.tension * math.prod(before) / math.prod(after)))
    return replace(shape, bases=tuple(bases))


def _under(policy: _Policy, shape: Shape, trend: int | None) -> Shape:
    shape = replace(shape, half_life=policy.half_life)
    if trend is None:
        return shape
    ridges = list(shape.slope_ridges)
    ridges[trend] = 0.0 if policy.has_slope else LEFT_OUT
    bases = tuple(
        replace(each, tension=each.tension * policy.firmness) if trend in each.numbers else each
        for each in shape.bases
    )
    return replace(shape, bases=bases, slope_ridges=tuple(ridges))


def _replayer(
    schema: Schema, shape: Shape, rows: Rows, times: Floats, origins: Floats, horizon: float
) -> Callable[[_Policy], tuple[float, float, float]]:
    """For a policy, its squared errors within the horizon, on all later rows, and where it fits."""
    rows = shape.on_its_scale(rows)

    def between(start: float, end: float, half_life: float | None = None) -> Slice:
        chosen = np.flatnonzero((times >= start) & (times < end))
        last = float(times[chosen].max())
        weighed = rows.reweighted(decay(np.minimum(times, last), last, half_life))
        cells = {Cell(): Moments.of(weighed, chosen, shape.bases)}
        return Slice(start, last, cells, half_life=half_life)

    @cache
    def seen(half_life: float | None) -> list[Moments]:
        pieces = (between(*ends, half_life) for ends in pairwise([-math.inf, *origins]))
        return [each.moments() for each in accumulate(pieces, lambda a, b: Slice.merge([a, b]))]

    near = [between(origin, origin + horizon).moments() for origin in origins]
    far = [between(origin, math.inf).moments() for origin in origins]
    least = 1e-12 * far[0].target_variance() + 1e-300

    @lru_cache(maxsize=2)
    def forms(half_life: float | None) -> list[Quadratic]:
        """With the slope. Other policies differ from it only by their penalties."""
        loosest = replace(schema, shape=_under(_Policy(half_life, 1, True), shape, schema.trend))
        return [Quadratic.of(learn_design(loosest, each), each) for each in seen(half_life)]

    @cache
    def errors(policy: _Policy) -> tuple[float, float, float]:
        checkpoint("Replaying forecasts")
        found, life = [], policy.half_life
        for form, *scored in zip(forms(life), near, far, seen(life), strict=True):
            point = Factor.cholesky(_penalised(form, policy, schema.trend)).minimum
            found.append([squared_error(form.design, form.coefficients(point), x) for x in scored])
        near_error, far_error, fitted = np.mean(found, axis=0) + least
        return float(near_error), float(far_error), float(fitted)

    return errors


def _penalised(form: Quadratic, policy: _Policy, trend: int | None) -> Quadratic:
    ridges, bases = form.ridges.copy(), (each for each in form.design.shape.bases if each.tension)
    if not policy.has_slope:
        ridges[np.flatnonzero(form.dense == trend)] = 1e12
    smoothing = [
        (block, matrix * (policy.firmness if trend in basis.numbers else 1))
        for (block, matrix), basis in zip(form.smoothing, bases, strict=True)
    ]
    return dataclasses.replace(form, ridges=ridges, smoothing=smoothing)
