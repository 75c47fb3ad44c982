"""A model's life: which version serves and why, every run's decision, and what has drifted."""

import contextlib
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import pairwise

import msgspec
import numpy as np

from linreg.base.errors import number
from linreg.model.fitted import Model
from linreg.report import charts, columns
from linreg.report.charts import Chart, Series
from linreg.report.formatting import shortened
from linreg.report.rendering import render
from linreg.report.scales import Kind
from linreg.training.live import INTERVAL
from linreg.training.staleness import Night
from linreg.training.succession import Event

_HISTORY_MARK = "<!--history-->"
_STAMP = re.compile(r"<body>(?:<!--serving-->.*?<!--/serving-->)?", re.DOTALL)
_EFFECTS, _LEVELS, _POINTS, _NAME_LETTERS = 6, 5, 9, 60
_RUNS_LISTED = 750
_DAY = 86_400


class Outline(msgspec.Struct, array_like=True):
    """A main effect, in few enough figures to be kept with every run."""

    term: str
    kind: str
    share: float  # its column's importance
    values: list[float | str]  # levels, or places along the column; dates are days since 1970
    effects: list[float]


class Outlines(msgspec.Struct):
    scale: str = ""
    effects: list[Outline] = []

    @classmethod
    def of(cls, model: Model) -> "Outlines":
        shares, found = model.importance, []
        effects = sorted(model.explanation.effects.items(), key=lambda e: -shares[e[1].column])
        names = shortened([term for term, _ in effects[:_EFFECTS]], _NAME_LETTERS)
        for name, (term, effect) in zip(names, effects, strict=False):
            values: Sequence[float | str]
            if effect.kind == "levels":
                weights = columns.level_shares(model.design, term, effect)
                kept = np.argsort(-weights, kind="stable")[: 2 * _LEVELS]
                values = shortened([columns.shown(effect.values[at]) for at in kept], 30)
            else:
                places = columns.places_of(effect)
                kept = np.unique(np.linspace(0, len(places) - 1, _POINTS).round().astype(int))
                values = [float(f"{place:.10g}") for place in places[kept]]
            sizes = [float(f"{effect.effect[at]:.6g}") for at in kept]
            kind = effect.kind + " of dates" * isinstance(effect.values[0], str) * (
                effect.kind != "levels"
            )
            found.append(
                Outline(name, kind, round(float(shares[effect.column]), 4), list(values), sizes)
            )
        return cls(columns.target_scale(model.design), found)

    def to_text(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def from_text(cls, text: str) -> "Outlines":
        with contextlib.suppress(msgspec.DecodeError):  # the first release kept none
            return msgspec.json.decode(text, type=cls)
        return cls()


@dataclass(frozen=True)
class PastRun:
    time: float  # in seconds since 1970
    decision: str
    reason: str = ""
    version: str = ""
    test_rmse: float = math.nan
    baseline_rmse: float = math.nan
    seasonal_rmse: float = math.nan
    coefficients: dict[str, float] = field(default_factory=dict)  # the strongest first
    outlines: Outlines = field(default_factory=Outlines)

    @property
    def started(self) -> str:
        return _when(self.time)


@dataclass(frozen=True)
class Serving:
    """Which version serves at one moment, and the audit trail up to it."""

    name: str
    champion: int | None
    is_held: bool
    events: Sequence[Event]
    time: float

    @property
    def as_of(self) -> str:
        return _when(self.time)

    @property
    def headline(self) -> str:
        return f"Version {self.champion} serves" if self.champion else "No version serves"

    @property
    def why(self) -> str:
        own = [e for e in self.events if e.version == self.champion and e.action != "kept"]
        if own:
            return f"On {_event_time(own[-1])}, {_told(own[-1])}"
        return "Its trail was deleted." if self.champion else "None has been promoted."


@dataclass(frozen=True)
class Life:
    serving: Serving
    runs: Sequence[PastRun]  # oldest first, as are the nights
    nights: Sequence[Night]
    stale: str | None
    test_rmse: float | None  # the champion's


def _when(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"


def _seconds(event: Event) -> float:
    return datetime.fromisoformat(event.time).timestamp()


def _event_time(event: Event) -> str:
    return _when(_seconds(event))


def _told(event: Event) -> str:
    version, before = f"version {event.version}", f"version {event.previous}"
    instead = f" in place of {before}" * bool(event.previous)
    what = {
        "promoted": f"training promoted {version}{instead}.",
        "promote": f"{event.by} promoted {version} by hand{instead}.",
        "rollback": f"{event.by} rolled back from {before} to {version}.",
        "moved": f"someone chose {version}{instead}.",
    }.get(event.action, f"{version} was {event.action}.")
    if event.reason and event.action in ("promote", "rollback"):
        return f"{what} Reason: {event.reason}{'.' * (event.reason[-1] not in '.!?')}"
    return f"{what} {event.reason}".strip()


def stamped(page: str, serving: Serving, version: int | None) -> str:
    """A run's page, under a banner that says which version serves. `version` is the run's own."""
    banner = render("serving", serving=serving, version=version)
    return _STAMP.sub(lambda _: f"<body><!--serving-->{banner}<!--/serving-->", page, count=1)


def with_history(page: str, life: Life) -> str:
    """A run's page, followed by the model's error and effects across runs."""
    return page.replace(_HISTORY_MARK, render("across_runs", **_contents(life)), 1)


def history_page(life: Life) -> str:
    return render("history", **_contents(life))


def _contents(life: Life) -> dict[str, object]:
    timeline = _Timeline(life)
    numbered = list(enumerate(life.runs, 1))[-_RUNS_LISTED:]
    return {
        "life": life,
        "serving": life.serving,
        "counts": Counter(run.decision for run in life.runs),
        "runs": numbered,
        "errors": list(timeline.errors()),
        "drift": list(timeline.drift()),
        "moves": list(_moves(life.serving.events))[::-1][:_RUNS_LISTED],
    }


def _moves(events: Sequence[Event]) -> Iterator[tuple[str, str, str]]:
    """Every change of champion that was not training's own choice, with the hold that it set."""
    changes = [event for event in events if event.action != "kept"]
    for event, following in pairwise([*changes, None]):
        if event and event.action != "promoted":
            hold = f"until {_event_time(following)}" if following else "still held"
            told = _told(event)
            yield _event_time(event), hold if event.holds else "no", told


class _Timeline:
    """Charts along time or, while the runs span under three days, along their numbers."""

    def __init__(self, life: Life) -> None:
        self._life, self._times = life, np.array([run.time for run in life.runs])
        self._is_dated = len(life.runs) > 1 and np.ptp(self._times) > 3 * _DAY
        by_hand = (e for e in life.serving.events if e.action in ("rollback", "promote", "moved"))
        self._marks = self._places([_seconds(event) for event in by_hand], between=True)
        self._scored = [run for run in life.runs if math.isfinite(run.test_rmse)]

    def _places(self, times: Sequence[float], *, between: bool = False) -> np.ndarray:
        if self._is_dated:
            return np.asarray(np.array(times) / _DAY)
        return np.asarray(self._times.searchsorted(np.array(times) + 0.002) + 0.5 * between)

    def _chart(
        self,
        chart: Chart,
        series: dict[str, Series],
        y: Kind = "number",
        level: Sequence[float] = (),
    ) -> Chart:
        chart.x, x = ("", "date") if self._is_dated else ("run", "count")
        known = {name: each for name, each in series.items() if np.isfinite(each[1]).any()}
        return charts.lines(chart, known, x, y, marks=self._marks, level=level)

    def _of_runs(self, figure: Callable[[PastRun], float]) -> Series:
        return self._places([run.time for run in self._scored]), list(map(figure, self._scored))

    def errors(self) -> Iterator[Chart]:
        if self._scored[1:]:
            series = {
                "model": self._of_runs(lambda run: run.test_rmse),
                "predicting the mean": self._of_runs(lambda run: run.baseline_rmse),
                "repeating the last season": self._of_runs(lambda run: run.seasonal_rmse),
            }
            chart = Chart("Held-out error", "Of each run's new model.", y="RMSE")
            yield self._chart(chart, series, level=[0])
        if not (nights := [night for night in self._life.nights if not night.is_blocked]):
            return
        places, errors = (
            self._places([each.time for each in nights]),
            [each.error for each in nights],
        )
        caption = (
            "Of the version that served, on each delivery's new rows. Blocked ones are left out."
        )
        series = {
            "RMSE": (places, [each.rmse for each in errors]),
            "bias": (places, [each.bias for each in errors]),
        }
        yield self._chart(Chart("Live error", caption, y="error"), series, level=[0])
        held = 100 * np.array([each.coverage for each in errors], float)
        if np.isfinite(held).any():
            caption = f"The share of new rows inside their {INTERVAL:.0%} interval."
            chart = Chart("Live coverage", caption, y="rows inside")
            yield self._chart(chart, {"": (places, held)}, "percent", [100 * INTERVAL])

    def drift(self) -> Iterator[Chart]:
        """Of the latest model's leading effects; or of its coefficients, for older runs."""
        if not self._scored[1:]:
            return
        latest = self._scored[-1]
        if sum(run.outlines.scale == latest.outlines.scale != "" for run in self._scored) < 2:
            for term in list(latest.coefficients)[:_EFFECTS]:
                values = self._of_runs(lambda run, term=term: run.coefficients.get(term, math.nan))  # type: ignore[misc]
                yield self._chart(Chart(term, y="coefficient"), {"": values})
            return
        places = self._places([run.time for run in self._scored])
        for now in latest.outlines.effects:
            earlier = [_same(now, run.outlines, latest.outlines.scale) for run in self._scored]
            measure, figures = _followed(now, earlier)
            chart = Chart(now.term, y=f"{measure} on {latest.outlines.scale}")
            yield self._chart(chart, {name: (places, each) for name, each in figures.items()})


def _same(now: Outline, then: Outlines, scale: str) -> Outline | None:
    alike = (each for each in then.effects if each.term == now.term and then.scale == scale)
    return next((each for each in alike if (each.kind == "levels") == (now.kind == "levels")), None)


def _followed(now: Outline, runs: Sequence[Outline | None]) -> tuple[str, dict[str, list[float]]]:
    """What is measured, and its figure in each run: at the values that the latest model has."""

    def effect_at(run: Outline | None, value: float | str) -> float:
        if run is None:
            return math.nan
        if isinstance(value, str):
            return dict(zip(run.values, run.effects, strict=True)).get(value, math.nan)
        return float(np.interp(value, np.array(run.values, float), run.effects))

    def slope(run: Outline | None) -> float:
        if run is None or len(run.values) < 2:
            return math.nan
        steps, widths = np.diff(run.effects), np.diff(np.array(run.values, float))
        if run.kind.startswith("line"):  # it may be level at its ends
            steps, widths = (each[[np.abs(steps).argmax()]] for each in (steps, widths))
        return float(steps.sum() / (widths.sum() or np.nan))

    if now.kind == "line" or now.kind.endswith("dates"):
        unit = "unit" if now.kind == "line" else "day"
        return f"effect of one {unit}", {"": list(map(slope, runs))}
    values = now.values[:_LEVELS] if now.kind == "levels" else now.values[1::3] or now.values
    return "effect", {
        value if isinstance(value, str) else f"at {number(value, 3)}": [
            effect_at(run, value) for run in runs
        ]
        for value in values
    }
