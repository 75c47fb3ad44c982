"""Fits a shape for the future: how its trend goes on, and how fast old rows are forgotten.

A search judges a term by rows that lie between those it saw. Here later rows judge.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from linreg.base.arrays import Floats
from linreg.base.parallel import checkpoint
from linreg.inference.unseen_errors import error_size
from linreg.solvers.factor import Factor
from linreg.solvers.quadratic import Quadratic
from linreg.summaries.errors import squared_error
from linreg.summaries.learning import learn_design
from linreg.summaries.moments import Moments
from linreg.summaries.summary import Cell, Slice
from linreg.terms.bases import Axis, Basis, Curve, Line
from linreg.terms.design import Design
from linreg.terms.rows import Rows
from linreg.terms.schema import Schema, decay
from linreg.terms.shape import LEFT_OUT, Shape

_ORIGINS, _HORIZONS_SEEN = 8, 3
_HORIZON_DAYS, _REPLAYED_DAYS, _AHEAD_DAYS = 28, 730, 400
_HALF_LIVES = (0.5, 1, 2, 4, 13, 26, 52)  # in horizons
_FIRMNESSES = (0.1, 1, 10, 100, 1e3, 1e5)  # of the trend's curves, against what the search found
_FAR_SHARE = 0.25  # how much the error on all later rows counts, beside that within the horizon
_LEAST_GAIN = 0.02  # of the squared error, for each step away from the plainest policy
_BY_CHANCE, _HOLIDAY_RIDGE = 0.05, 0.1
_FEWEST_ROWS, _SEASONAL_DAYS, _WEEK = 30, 500, 7


class _Policy(NamedTuple):
    half_life: float | None
    firmness: float = 10
    has_slope: bool = False


def look_ahead(schema: Schema, shape: Shape, rows: Rows, times: Floats, newest: float) -> Shape:
    """`rows` are a sample of the training rows, and `newest` is the last time of any row."""
    first, last = float(times.min()), float(times.max())
    is_date = schema.column(str(schema.time)).kind == "date"
    can_replay = len(distinct := np.unique(times)) >= _ORIGINS and len(rows) >= _FEWEST_ROWS
    if schema.trend is not None:
        ahead = min(newest - first, _AHEAD_DAYS) if is_date else (newest - first) / 2
        shape = _extended(shape, schema.trend, newest + ahead)
        shape = _pruned(schema, shape, rows, (*schema.key, *[schema.time] * can_replay))
    if not can_replay:
        return shape
    span, step = last - first, float(np.median(np.diff(distinct)))
    horizon = max(min(span / 16, _HORIZON_DAYS if is_date else math.inf), step)
    replayed = min(span / 2, max(_REPLAYED_DAYS, _ORIGINS * horizon) if is_date else math.inf)
    origins = np.linspace(last - replayed + step, last - horizon + step, _ORIGINS)
    origins = np.unique(distinct[distinct.searchsorted(origins).clip(1, len(distinct) - 1)])
    replay = _Replay(schema, shape, rows, times, np.column_stack([origins, origins + horizon]))

    @cache
    def loss(policy: _Policy) -> float:
        near, far = replay.errors(policy)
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
    return replace(_under(best, shape, schema.trend), forecast_ratio=replay.forecast_ratio(best))


def clocks(schema: Schema) -> list[int]:
    """The trend and then the season, as far as they were added."""
    names = [term.name for term in schema.numbers]
    wanted = (schema.time, f"day_of_year({schema.time})")
    return [names.index(name) for name in wanted if name in schema.added]


def idle_terms(schema: Schema, moments: Moments, times: Floats) -> list[int]:
    """The added terms that these rows cannot bear out. `times` are those of a sample."""
    if (trend := schema.trend) is None:
        return []
    idle = []
    if moments.high[trend] - moments.low[trend] <= _SEASONAL_DAYS:
        idle += ["day_of_year"]  # it cannot be told from the trend
    steps = np.diff(np.unique(np.floor(times[np.isfinite(times)])))
    if steps.size and np.median(steps) > _WEEK:
        idle += ["weekday", "holiday", "day_off"]  # the date only labels a period, such as a month
    names = {f"{name}({schema.time})" for name in idle}.intersection(schema.added)
    return [at for at, term in enumerate(schema.terms) if term.name in names]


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


def _pruned(schema: Schema, shape: Shape, rows: Rows, kept: Sequence[str | None]) -> Shape:
    """Without the terms of time that explain no more than chance would."""
    from scipy.special import chdtri

    moments = Moments.of(shape.on_its_scale(rows), None, shape.bases)
    count, sizes = len(schema.numbers), [1] * len(schema.numbers) + list(map(len, moments.levels))

    def shaped(ridges: list[float]) -> Shape:
        slopes, categories = tuple(ridges[:count]), tuple(ridges[count:])
        return replace(shape, slope_ridges=slopes, category_ridges=categories)

    def loss(ridges: list[float]) -> float:
        design = learn_design(replace(schema, shape=shaped(ridges)), moments)
        least = 1e-10 * moments.target_variance() + 1e-300
        return Factor.cholesky(Quadratic.of(design, moments)).floor + least

    ridges = [*shape.slope_ridges, *shape.category_ridges]
    crossed = {at for b in shape.bases for at in (*b.numbers, *(count + c for c in b.categories))}
    before = loss(ridges)
    for at, term in reversed(list(enumerate(schema.terms))):
        if term.name not in schema.added or term.name in kept:
            continue
        if term.name == f"holiday({schema.time})":  # its levels are rare, and add up to day_off
            ridges[at] = ridges[at] or _HOLIDAY_RIDGE
        if at not in crossed and ridges[at] < LEFT_OUT:
            after = loss(without := [*ridges[:at], LEFT_OUT, *ridges[at + 1 :]])
            if len(rows) * math.log(after / before) < chdtri(max(sizes[at] - 1, 1), _BY_CHANCE):
                ridges, before = without, after
    return shaped(ridges)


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


class _Replay:
    """At each origin, a policy fits the earlier rows and forecasts the later ones."""

    def __init__(
        self, schema: Schema, shape: Shape, rows: Rows, times: Floats, spans: Floats
    ) -> None:
        """`spans` has each origin, and the end of its horizon."""
        self._schema, self._shape, self._spans = schema, shape, spans
        self._rows, self._times = shape.on_its_scale(rows), times
        self._near = [self._between(*span).moments() for span in spans]
        self._far = [self._between(start, math.inf).moments() for start, _ in spans]
        self._forms = lru_cache(maxsize=2)(self._loosest_forms)

    def errors(self, policy: _Policy) -> Floats:
        """Mean squares within the horizon, and on all later rows."""
        checkpoint("Replaying forecasts")
        found = [
            [squared_error(*model, each) for each in later]
            for model, *later in zip(self._models(policy), self._near, self._far, strict=True)
        ]
        return np.asarray(np.mean(found, axis=0) + 1e-12 * self._far[0].target_variance() + 1e-300)

    def forecast_ratio(self, policy: _Policy) -> float:
        """How much larger the errors of forecasts are than those of the fitted rows."""
        fitted, forecast, times = [], [], self._times
        for (design, estimates), (start, end) in zip(
            self._models(policy), self._spans, strict=True
        ):
            misses = self._rows.target - design.apply(design.align(self._rows), estimates)
            earlier = times < start
            fitted.append((misses[earlier], decay(times[earlier], start, policy.half_life)))
            # The policy was chosen for its errors within the horizon, so those alone would flatter.
            forecast.append(misses[~earlier & (times < start + _HORIZONS_SEEN * (end - start))])
        usual = error_size(*np.hstack(fitted))
        return error_size(np.concatenate(forecast)) / usual if usual else 1.0

    def _models(self, policy: _Policy) -> Iterator[tuple[Design, Floats]]:
        for form in self._forms(policy.half_life):
            point = Factor.cholesky(_penalised(form, policy, self._schema.trend)).minimum
            yield form.design, form.coefficients(point)

    def _loosest_forms(self, half_life: float | None) -> list[Quadratic]:
        """Other policies with this half-life differ from them only by their penalties."""
        shape = _under(_Policy(half_life, 1, True), self._shape, self._schema.trend)
        schema, edges = replace(self._schema, shape=shape), [-math.inf, *self._spans[:, 0]]
        pieces = (self._between(*ends, half_life) for ends in pairwise(edges))
        seen = (each.moments() for each in accumulate(pieces, lambda a, b: Slice.merge([a, b])))
        return [Quadratic.of(learn_design(schema, each), each) for each in seen]

    def _between(self, start: float, end: float, half_life: float | None = None) -> Slice:
        chosen = np.flatnonzero((self._times >= start) & (self._times < end))
        last = float(self._times[chosen].max())
        weighed = self._rows.reweighted(decay(self._times, last, half_life))
        cells = {Cell(): Moments.of(weighed, chosen, self._shape.bases)}
        return Slice(start, last, cells, half_life=half_life)


def _penalised(form: Quadratic, policy: _Policy, trend: int | None) -> Quadratic:
    ridges, bases = form.ridges.copy(), (each for each in form.design.shape.bases if each.tension)
    if not policy.has_slope:
        ridges[np.flatnonzero(form.dense == trend)] = 1e12
    smoothing = [
        (block, matrix * (policy.firmness if trend in basis.numbers else 1))
        for (block, matrix), basis in zip(form.smoothing, bases, strict=True)
    ]
    return dataclasses.replace(form, ridges=ridges, smoothing=smoothing)
