"""Replays retraining policies over history, from one summary per period."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from linreg.base import limits
from linreg.base.arrays import Floats
from linreg.base.errors import InputError, quoted
from linreg.base.parallel import checkpoint, single_threaded_blas
from linreg.base.settings import Names, Objective, Replay, Roles, days, each_name
from linreg.features import refuse_unloggable, shape_of
from linreg.summaries.dataset import Dataset
from linreg.summaries.errors import squared_error
from linreg.summaries.gathering import merged_by_time, timelines
from linreg.summaries.ingest import with_schema
from linreg.summaries.layout import TARGET
from linreg.summaries.learning import learn_design
from linreg.summaries.moments import Moments
from linreg.summaries.notices import notices_of, similar_levels
from linreg.summaries.scan import Plan
from linreg.summaries.split import Timeline
from linreg.summaries.summary import Summary
from linreg.terms.design import Design
from linreg.terms.schema import Schema
from linreg.terms.shape import Shape
from linreg.training import logged_replay
from linreg.training.diagnostics import refit
from linreg.training.frozen import GROWTH
from linreg.training.periods import Periods

_MONTH_DAYS = 30.44

_Train = Callable[[Moments], tuple[Design, Floats]]


class _Turn(NamedTuple):
    """One model of a policy."""

    seen: Moments
    span: range  # the periods that it trains on
    scored: range


@dataclass(frozen=True)
class Backtest:
    schema: Schema
    starts: Floats  # of the scored periods
    weights: Floats
    squared_errors: dict[str, Floats]  # each policy's, for each period
    notices: list[str]

    def rmse(self, policy: str) -> float:
        return math.sqrt(np.average(self.squared_errors[policy], weights=self.weights))

    @property
    def best(self) -> str:
        return min(self.squared_errors, key=self.rmse)


def read_periods(dataset: Dataset, roles: Roles, period: str | None) -> Periods:
    if roles.time is None:
        raise InputError("a backtest needs `time`")

    def summarise(schema: Schema) -> tuple[Summary, tuple[list[Timeline], Floats, float | None]]:
        each = timelines(dataset, schema)
        edges, length = _edges(schema, Timeline.merge(each), period)
        return merged_by_time(dataset, Plan(schema), each, edges.tolist()), (each, edges, length)

    schema, (summary, (each, edges, length)) = with_schema(dataset, roles, summarise)
    moments = [piece.moments() for piece in summary.slices]
    starts = edges[np.searchsorted(edges, [piece.first for piece in summary.slices], "right") - 1]
    notices = notices_of(dataset, schema, summary) + similar_levels(
        schema, Moments.merge(moments), roles.similar_levels
    )
    return Periods(dataset, schema, each, starts, moments, length, notices)


def _edges(schema: Schema, timeline: Timeline, period: str | None) -> tuple[Floats, float | None]:
    assert schema.time is not None
    if len(timeline.times) < 3:
        raise InputError(f"column {quoted(schema.time)} has too few distinct times to replay")
    if schema.column(schema.time).kind != "date":
        if period:
            raise InputError(
                f"`period` needs dates, but column {quoted(schema.time)} holds numbers"
            )
        return timeline.times[:: len(timeline.times) // 400 + 1], None
    span = timeline.last - timeline.times[0]
    months = _months(period or "")
    length = _MONTH_DAYS * months or (days(period) if period else _suitable_period(span))
    if span / length > limits.BACKTEST_PERIODS:
        raise InputError(
            f"that makes more than the limit of {limits.BACKTEST_PERIODS:,} periods; "
            "lengthen `period`"
        )
    if months:
        ends = (np.datetime64(math.floor(each), "D") for each in (timeline.times[0], timeline.last))
        start, end = (each.astype("M8[M]") for each in ends)
        starts = np.arange(start, end + months + 1, months).astype("M8[D]").astype(float)
        return starts, length
    first = math.floor(timeline.times[0])
    # Slightly early, so that rounding cannot put a row on the hour into the hour before.
    early = 0 if float(length).is_integer() else 1e-9
    return first + length * np.arange((timeline.last - first) // length + 2) - early, length


def _months(span: str) -> int:
    match = re.fullmatch(r"(\d{1,3}) ?mo", span.strip().lower())
    return int(match[1]) if match else 0


def _suitable_period(span: float) -> float:
    """Hours for a few days, days for a few years, and then weeks."""
    if span < 7:
        return 1 / 24
    return 1 if span < 1100 else 7 * math.ceil(span / 7700)


def replay(
    periods: Periods,
    settings: Replay,
    objective: Objective,
    similar: str | None,
    *,
    auto: bool = False,
) -> Backtest:
    """Before each period, every policy retrains on what it may see; that period then scores it."""
    l1, l2 = objective.l1, objective.l2
    if l1 == "auto" or l2 == "auto" or objective.noise != "normal":
        raise InputError(
            "a backtest replays least squares with fixed penalties, not auto or student-t"
        )
    moments = periods.moments
    enough = 5 * (len(periods.schema.numbers) + len(periods.schema.categories) + 1)
    first = max(
        len(moments) // 12, 1 + int(np.searchsorted(np.cumsum([m.rows for m in moments]), enough))
    )
    if first >= len(moments):
        raise InputError(
            f"too few rows to replay: the first model needs {enough}, and a period must follow"
        )

    refuse_unloggable(periods.before(len(moments)), periods.schema.shape)
    windows = _windows(periods, settings.windows)
    errors: dict[str, list[float]] = defaultdict(list)
    for shape, scored in _stages(periods, first, similar, auto=auto):
        learn = partial(learn_design, replace(periods.schema, shape=shape), similar_levels=similar)
        # The model that is never retrained keeps the first shape to the end.
        is_first = scored.start == first
        shaped = periods.shaped(shape, len(moments) if is_first else scored.stop)
        start = Moments.merge(shaped[: scored.start])
        growing = accumulate(shaped[scored.start : scored.stop - 1], _joined, initial=start)
        policies = {"expanding": _each_period(growing, np.zeros(len(moments), int), scored)}
        for name, reach in windows.items():
            policies[f"sliding {name}"] = _each_period(
                _sliding(shaped, reach, scored), reach, scored
            )
        if is_first:
            policies["never"] = iter([_Turn(start, range(first), range(first, len(moments)))])

        def train(
            seen: Moments, learn: Callable[[Moments], Design] = learn
        ) -> tuple[Design, Floats]:
            checkpoint("replaying")
            design = learn(seen)
            return design, refit(design, seen, l1, l2)

        with single_threaded_blas():
            if shape.log_target:
                found = _scored_on_rows(policies.values(), train, periods, scored.stop)
            else:
                found = [_scored_on_moments(turns, train, shaped) for turns in policies.values()]
        for name, each in zip(policies, found, strict=True):
            errors[name].extend(each)
    weights = np.array([each.weight for each in moments[first:]])
    by_policy = {name: np.array(each) for name, each in errors.items()}
    return Backtest(periods.schema, periods.starts[first:], weights, by_policy, periods.notices)


def _stages(
    periods: Periods, first: int, similar: str | None, *, auto: bool
) -> Iterator[tuple[Shape, range]]:
    """Each shape, found on earlier rows alone, and the periods that it serves."""
    rows, count = np.cumsum([each.rows for each in periods.moments]), len(periods.moments)
    lowest = np.array([each.low[TARGET] for each in periods.moments])
    while first < count:
        shape, ends = shape_of(periods.before(first), similar, auto=auto), [count]
        if shape.searched_rows:
            ends.append(1 + int(np.searchsorted(rows, GROWTH * rows[first - 1])))
        if shape.log_target:
            ends.extend(1 + np.flatnonzero(lowest + shape.log_offset <= 0)[:1])
        yield shape, range(first, first := min(ends))


def _each_period(seen: Iterator[Moments], reach: np.ndarray, scored: range) -> Iterator[_Turn]:
    for moments, now in zip(seen, scored, strict=True):
        yield _Turn(moments, range(reach[now], now), range(now, now + 1))


def _scored_on_moments(turns: Iterator[_Turn], train: _Train, shaped: Sequence[Moments]) -> Floats:
    errors: list[float] = []
    for turn in turns:
        model = train(turn.seen)
        errors += (squared_error(*model, shaped[now]) for now in turn.scored)
    return np.array(errors)


def _scored_on_rows(
    policies: Iterable[Iterator[_Turn]], train: _Train, periods: Periods, end: int
) -> list[Floats]:
    earlier, models = logged_replay.EarlierRows(periods, end - 1), []
    for turns in policies:
        by_period: dict[int, logged_replay.Logged] = {}
        for turn in turns:
            model = earlier.complete(*train(turn.seen), turn.seen, turn.span)
            by_period |= dict.fromkeys(turn.scored, model)
        models.append(by_period)
    return logged_replay.squared_errors(periods, models)


def _joined(older: Moments, newer: Moments) -> Moments:
    return Moments.merge([older, newer])


def _windows(periods: Periods, asked: Names) -> dict[str, np.ndarray]:
    """For each window, the earliest period that each period's model may see."""
    count, length = len(periods.starts), periods.length
    names = each_name(asked)
    if not names and length == 1:
        names = [f"{size}d" for size in (30, 90) if size < count / 2]
    windows = {}
    for name in names or [str(size) for size in {max(count // 8, 2), max(count // 3, 2)}]:
        if name.isdigit() and int(name):
            windows[f"{name} periods"] = np.arange(count) - int(name)
        elif length is None:
            raise InputError("without dates, give `windows` as numbers of periods")
        else:
            # Calendar months run up to three days over their mean length.
            reach = (
                _MONTH_DAYS * months + 3 * (length > 28)
                if (months := _months(name))
                else days(name)
            )
            windows[name] = np.searchsorted(periods.starts, periods.starts - reach - 1e-6)
    return {
        name: np.clip(reach, 0, np.maximum(np.arange(count) - 1, 0))
        for name, reach in windows.items()
    }


def _sliding(moments: Sequence[Moments], reach: np.ndarray, scored: range) -> Iterator[Moments]:
    """Each window as the merge of an older part and a newer one. Subtracting would lose digits."""
    older: dict[int, Moments] = {}  # from each period up to the last rebuild
    newer: list[Moments] = []
    for now in scored:
        if reach[now] in older:
            newer = [Moments.merge([*newer, moments[now - 1]])]
        else:
            backwards = range(now - 1, reach[now] - 1, -1)
            merges = accumulate((moments[at] for at in backwards), _joined)
            older, newer = dict(zip(backwards, merges, strict=True)), []
        yield Moments.merge([older[reach[now]], *newer])
