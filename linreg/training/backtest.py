"""Replays retraining policies over history, from one summary per period."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from linreg.base.arrays import Floats
from linreg.base.errors import InputError
from linreg.base.parallel import checkpoint, single_threaded_blas
from linreg.base.settings import Names, Objective, Replay, days, each_name
from linreg.features import refuse_unloggable, shape_of
from linreg.forecasting import trend_end
from linreg.summaries.layout import TARGET
from linreg.summaries.learning import learn_design
from linreg.summaries.moments import Moments
from linreg.terms.schema import Schema
from linreg.terms.shape import LEFT_OUT, Shape
from linreg.training.frozen import GROWTH
from linreg.training.least_squares import LeastSquares
from linreg.training.periods import MONTH_DAYS, Periods, months_in
from linreg.training.replay_errors import EarlierRows, Scorer

_LINEAR = "linear shape"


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
    options: dict[str, dict[str, str]]  # for each policy, what makes `train` follow it

    def rmse(self, policy: str) -> float:
        return math.sqrt(np.average(self.squared_errors[policy], weights=self.weights))

    @property
    def best(self) -> str:
        return min(self.squared_errors, key=self.rmse)

    def shares_won(self) -> dict[str, float]:
        """Policies that tie in a period share it."""
        errors = np.array(list(self.squared_errors.values()))
        wins = errors <= errors.min(axis=0) * (1 + 1e-9)
        shares = (wins / wins.sum(axis=0)).mean(axis=1)
        return dict(zip(self.squared_errors, shares.tolist(), strict=True))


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
    half_lives = _half_lives(periods, settings.half_lives)
    scorer, count = Scorer(periods), len(moments)

    def score(
        policies: dict[str, Iterator[_Turn]], shape: Shape, shaped: Sequence[Moments], end: int
    ) -> None:
        schema = replace(periods.schema, shape=shape)
        earlier = EarlierRows(periods, end - 1) if shape.log_target else None
        with single_threaded_blas():
            for name, turns in policies.items():
                for turn in turns:
                    checkpoint("replaying")
                    design = learn_design(schema, turn.seen, similar)
                    model = LeastSquares.of(design, turn.seen, l1, l2)
                    if earlier:
                        model = earlier.complete(model, turn.seen, turn.span)
                    scorer.add(name, model, turn.scored, shaped)

    for shape, scored in _stages(periods, first, similar, auto=auto):
        # The model that is never retrained keeps the first shape to the end.
        is_first = scored.start == first
        shaped = periods.shaped(shape, count if is_first else scored.stop)
        start = Moments.merge(shaped[: scored.start])
        growing = accumulate(shaped[scored.start : scored.stop - 1], _joined, initial=start)
        policies = {"expanding": _each_period(growing, np.zeros(count, int), scored)}
        for name, reach in windows.items():
            policies[f"sliding {name}"] = _each_period(
                _sliding(shaped, reach, scored), reach, scored
            )
        found_life = {"auto": shape.half_life} if periods.schema.half_life == "auto" else {}
        for name, life in (half_lives | found_life).items():
            policies[f"half-life {name}"] = _fading(periods, shaped, life or math.inf, scored)
        if is_first:
            policies["never"] = iter([_Turn(start, range(first), range(first, count))])
        score(policies, shape, shaped, scored.stop)
    if auto and not periods.schema.shape.needs_own_summary:
        expanding = _fading(periods, moments, math.inf, range(first, count))
        score({_LINEAR: expanding}, _as_written(periods.schema), moments, count)
    errors = {name: each[first:] for name, each in scorer.squared_errors().items()}
    weights = np.array([each.weight for each in moments[first:]])
    return Backtest(
        periods.schema,
        periods.starts[first:],
        weights,
        errors,
        [*periods.notices, *_shortfalls(periods, windows)],
        {name: _options(periods, name) for name in errors},
    )


def _options(periods: Periods, policy: str) -> dict[str, str]:
    kind, _, span = policy.partition(" ")
    if span.endswith(" periods"):
        span = periods.span_of(int(span.split()[0]))
    if kind == "half-life":
        return {"half_life": span}
    own = {"sliding": {"window": span}, "linear": {"shape": "linear"}}.get(kind, {})
    return own | ({"half_life": "none"} if periods.schema.half_life else {})


def _as_written(schema: Schema) -> Shape:
    """No shape, and so none of the terms that were added for time."""
    numbers, categories = (
        tuple(LEFT_OUT if term.name in schema.added else 0.0 for term in terms)
        for terms in (schema.numbers, schema.categories)
    )
    return Shape((), numbers, numbers, categories)


def _fading(
    periods: Periods, moments: Sequence[Moments], half_life: float, scored: range
) -> Iterator[_Turn]:
    """All earlier periods, each weighed by the age of its start."""
    starts, seen = periods.starts, moments[0]
    for now in range(1, scored.stop):
        if now in scored:
            oldest = int(starts.searchsorted(starts[now - 1] - 2 * half_life))
            yield _Turn(seen, range(oldest, now), range(now, now + 1))
        seen = _joined(seen.halved((starts[now] - starts[now - 1]) / half_life), moments[now])


def _usual_spans(periods: Periods) -> list[str]:
    count = len(periods.starts)
    if periods.length == 1 and count > 60:
        return [f"{size}d" for size in (30, 90) if size < count / 2]
    sizes = sorted({max(count // 8, 2), max(count // 3, 2)})
    return [periods.span_of(size) if periods.length else str(size) for size in sizes]


def _half_lives(periods: Periods, asked: Names) -> dict[str, float]:
    found, given = {}, periods.schema.half_life
    if isinstance(given, float):
        found[f"{given:g}{'d' * bool(periods.length)}"] = given
    for name in each_name(asked) or ([] if found else _usual_spans(periods)):
        if name.isdigit() and int(name):
            span = periods.span_of(int(name))
            found[span] = days(span) if periods.length else float(span)
        elif periods.length is None:
            raise InputError("without dates, give `half_lives` as numbers of periods")
        else:
            found[name] = days(name)
    return found


def _stages(
    periods: Periods, first: int, similar: str | None, *, auto: bool
) -> Iterator[tuple[Shape, range]]:
    """Each shape, found on earlier rows alone, and the periods that it serves."""
    rows, count = np.cumsum([each.rows for each in periods.moments]), len(periods.moments)
    lowest = np.array([each.low[TARGET] for each in periods.moments])
    trend = periods.schema.trend
    while first < count:
        shape, ends = shape_of(periods.before(first), similar, auto=auto), [count]
        if shape.searched_rows:
            ends.append(1 + int(np.searchsorted(rows, GROWTH * rows[first - 1])))
        ends.append(max(first + 1, int(periods.starts.searchsorted(trend_end(shape, trend)))))
        if shape.log_target:
            ends.extend(1 + np.flatnonzero(lowest + shape.log_offset <= 0)[:1])
        yield shape, range(first, first := min(ends))


def _each_period(seen: Iterator[Moments], reach: np.ndarray, scored: range) -> Iterator[_Turn]:
    for moments, now in zip(seen, scored, strict=True):
        yield _Turn(moments, range(reach[now], now), range(now, now + 1))


def _joined(older: Moments, newer: Moments) -> Moments:
    return Moments.merge([older, newer])


def _windows(periods: Periods, asked: Names) -> dict[str, np.ndarray]:
    """For each window, the earliest period that each period's model may see."""
    count, length = len(periods.starts), periods.length
    windows = {}
    for name in each_name(asked) or _usual_spans(periods):
        if name.isdigit() and int(name):
            windows[f"{name} periods"] = np.arange(count) - int(name)
        elif length is None:
            raise InputError("without dates, give `windows` as numbers of periods")
        else:
            # Calendar months run up to three days over their mean length.
            reach = (
                MONTH_DAYS * months + 3 * (length > 28)
                if (months := months_in(name))
                else days(name)
            )
            if reach < length:  # no model sees less than one period
                name = periods.span_of(1)
            windows[name] = np.searchsorted(periods.starts, periods.starts - reach - 1e-6)
    return {
        name: np.clip(reach, 0, np.maximum(np.arange(count) - 1, 0))
        for name, reach in windows.items()
    }


def _shortfalls(periods: Periods, windows: Iterable[str]) -> Iterator[str]:
    """Of the windows that are not as long as their names say."""
    for name in windows:
        if periods.length and not (name.endswith("periods") or months_in(name)):
            count = math.floor(days(name) / periods.length + 1e-6)
            if days(name) - count * periods.length > 1e-5:
                seen = periods.span_of(count)
                yield f"A window holds whole periods, so sliding {name} sees {seen}."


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
