"""A chart for each main effect, and for each interaction."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from linreg.base.arrays import Floats, Indices
from linreg.base.errors import number
from linreg.model import interactions
from linreg.model.explanation import Effect
from linreg.model.fitted import Model
from linreg.model.interactions import JointEffects, Values
from linreg.report import charts, columns
from linreg.report.charts import Chart, Series
from linreg.report.formatting import shortened
from linreg.report.scales import Kind
from linreg.schema import dates
from linreg.terms.design import Design
from linreg.terms.nodes import Call

MOST_EFFECTS, MOST_PAIRS, NAME_LETTERS = 60, 24, 60
_ROWS, _LINES, _POINTS = 12, 5, 25
_CYCLES = ("month(", "weekday(", "hour(")


def measure(design: Design) -> tuple[str, Kind]:
    """The label and the kind of an axis of effects."""
    return f"effect on {design.target}", "percent" if design.shape.log_target else "number"


def _as_shown(design: Design, effects: Floats) -> Floats:
    return 100 * np.expm1(effects.clip(max=50)) if design.shape.log_target else effects


def _in_cycle_order(term: str, names: list[str]) -> list[int] | None:
    """For months, weekdays and hours, which read best in their own order."""
    if not term.startswith(_CYCLES) or ":" in term:
        return None
    return sorted(range(len(names)), key=lambda at: (len(names[at]), names[at]))


def of_effects(model: Model, effects: Mapping[str, Effect]) -> list[Chart]:
    """The most important column first."""
    ranks = {name: at for at, name in enumerate(model.importance)}
    terms = sorted(effects, key=lambda term: ranks[effects[term].column])[:MOST_EFFECTS]
    drawn = []
    for term, title in zip(terms, shortened(terms, NAME_LETTERS), strict=True):
        draw = _of_levels if effects[term].kind == "levels" else _of_number
        drawn.append(replace(draw(model.design, term, effects[term]), title=title))
    return drawn


def _figures(design: Design, effect: Effect) -> Floats:
    return _as_shown(design, np.array([effect.effect, effect.low, effect.high], float))


def _of_number(design: Design, term: str, effect: Effect) -> Chart:
    (label, kind), figures = measure(design), _figures(design, effect)
    places, caption = columns.places_of(effect), columns.direction(design, term, effect)[0]
    if effect.values[-1] is None and abs(figures[0, -1]) > 0.02 * np.ptp(figures[0]):
        caption += f"; if missing, {number(figures[0, -1], 3)}{'%' * (kind == 'percent')}"
    across: Kind = "date" if isinstance(effect.values[0], str) else "number"
    chart = Chart(term, caption, term, label)
    return charts.band(chart, places, figures[:, : len(places)], (across, kind))


def _of_levels(design: Design, term: str, effect: Effect) -> Chart:
    (label, kind), figures = measure(design), _figures(design, effect)
    names = list(map(columns.shown, effect.values))
    count = len(names) + effect.levels_left_out
    caption, order = columns.direction(design, term, effect)[0], _in_cycle_order(term, names)
    if order is None:
        order = np.argsort(-figures[0], kind="stable").tolist()
        if count > _ROWS:
            solid = columns.solid_levels(design, term, effect)
            order = np.delete(solid, np.s_[_ROWS // 2 : -_ROWS // 2]).tolist()
            caption += f"; the highest and lowest of {count:,} levels, less the rarest"
    if not columns.is_shaped(design):
        named = (each.level for each in columns.references(design) if each.category == term)
        caption += "".join(f"; the reference level is {shortened([each], 30)[0]}" for each in named)
    return charts.dot_rows(
        Chart(term, caption, label),
        [names[at] for at in order],
        {"": (figures[0, order], range(len(order)))},
        figures[1:, order],
        kind,
    )


class _Grid(NamedTuple):
    """Some values of a variable, each with a row that has it."""

    rows: Indices
    names: list[str]


def of_interactions(model: Model, table: interactions.Table) -> list[Chart]:
    """`table` is a sample of the training rows, which says what values go together."""
    if not (pairs := interactions.pairs(model)[:MOST_PAIRS]):
        return []
    joint, drawn = JointEffects(model, table), []
    for pair in pairs:
        # The variable with more to show runs along the chart.
        sides = sorted((interactions.values_of(each, table) for each in pair), key=_detail)
        if all(np.isfinite(each.numbers).any() for each in sides):
            drawn.append(_of_pair(model.design, joint, sides[1], sides[0]))
    return drawn


def _detail(values: Values) -> tuple[bool, int]:
    count = len(np.unique(values.numbers))
    return values.levels is None and count > _LINES, count


def _is_date(design: Design, values: Values) -> bool:
    is_dated = any(each.name == values.column and each.kind == "date" for each in design.columns)
    return is_dated and not isinstance(values.variable, Call)


def _grid(design: Design, values: Values, most: int, shares: Floats) -> _Grid:
    """The commonest levels; or all values of a number that has few, or else these quantiles."""
    present = np.flatnonzero(np.isfinite(values.numbers))
    found, first, counts = np.unique(values.numbers[present], return_index=True, return_counts=True)
    if values.levels is not None:
        names = [columns.shown(values.levels[int(code)]) for code in found]
        cycle = _in_cycle_order(values.variable.name, names)
        if cycle and most > _LINES:
            chosen = np.array(cycle)
        elif cycle:
            chosen = np.array(cycle)[:: (len(cycle) - 1) // 7 + 1]
        else:
            chosen = np.argsort(-counts, kind="stable")[:most]
        return _Grid(present[first[chosen]], [names[at] for at in chosen])
    chosen = np.arange(len(found))
    if len(found) > most:
        chosen = np.unique(np.cumsum(counts).searchsorted(shares * len(present)))
    show = dates.show if _is_date(design, values) else columns.shown
    return _Grid(present[first[chosen]], list(map(show, found[chosen].tolist())))


def _of_pair(design: Design, joint: JointEffects, along: Values, by: Values) -> Chart:
    (label, kind), name, other = measure(design), along.variable.name, by.variable.name
    points = _grid(
        design, along, _ROWS if along.levels else _POINTS, np.linspace(0.01, 0.99, _POINTS)
    )
    lines = _grid(design, by, _LINES, np.array([0.1, 0.5, 0.9]))
    effects = _as_shown(design, joint((along, points.rows), (by, lines.rows))).T
    effects[~np.array(list(_seen_together(along, points, by, lines)))] = np.nan
    names, (name, other) = shortened(lines.names, 30), shortened([name, other], NAME_LETTERS)
    count = len(np.unique(by.numbers))
    caption = f"{len(names)} of {count:,} levels" * (by.levels is not None and count > len(names))
    chart, places = Chart(f"{name} with {other}", caption, key=other), np.arange(len(points.rows))
    series: dict[str, Series]
    if along.levels and _in_cycle_order(name, points.names) is None:
        chart.x = label
        series = {key: (row, places) for key, row in zip(names, effects, strict=True)}
        return charts.dot_rows(chart, points.names, series, kind=kind)
    chart.x, chart.y = name, label
    xs = places if along.levels else along.numbers[points.rows]
    series = {key: (xs, row) for key, row in zip(names, effects, strict=True)}
    across: Kind = "date" if _is_date(design, along) else "number"
    return charts.lines(chart, series, points.names if along.levels else across, kind, level=[0])


def _seen_together(along: Values, points: _Grid, by: Values, lines: _Grid) -> Iterator[np.ndarray]:
    """For each line, the points within reach of rows like it. Elsewhere the model only guesses."""
    places = along.numbers[points.rows]
    for value in by.numbers[lines.rows]:
        distances = np.abs(by.numbers - value)
        reach = 0 if by.levels else np.nanquantile(distances, 0.2)
        seen = np.sort(along.numbers[(distances <= reach) & np.isfinite(along.numbers)])
        if along.levels or not seen.size:
            yield np.isin(places, seen)
        else:  # with the point on either side, so that a narrow range is still a line
            low, high = seen[[len(seen) // 200, -1 - len(seen) // 200]]
            first, last = places.searchsorted(low, "right") - 1, places.searchsorted(high)
            yield (first <= np.arange(len(places))) & (np.arange(len(places)) <= last)
