"""A model's life: which version serves and why, every run's decision, and what has drifted."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from linreg.report import charts
from linreg.report.charts import Chart, Series
from linreg.report.formatting import moment
from linreg.report.outlines import MOST_EFFECTS, Outlines, counterpart, followed
from linreg.report.rendering import render
from linreg.report.scales import Kind
from linreg.training.live import INTERVAL
from linreg.training.staleness import Night
from linreg.training.succession import Event

_HISTORY_MARK = "<!--history-->"
_STAMP = re.compile(r"<body>(?:<!--serving-->.*?<!--/serving-->)?", re.DOTALL)
_RUNS_LISTED = 750
_DAY = 86_400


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
        return moment(self.time)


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
        return moment(self.time)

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


def _event_time(event: Event) -> str:
    return moment(event.timestamp)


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
        self._marks = self._places([event.timestamp for event in by_hand], between=True)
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
        places = self._places([each.time for each in nights])
        errors = [each.error for each in nights]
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
            for term in list(latest.coefficients)[:MOST_EFFECTS]:
                values = self._of_runs(lambda run, term=term: run.coefficients.get(term, math.nan))  # type: ignore[misc]
                yield self._chart(Chart(term, y="coefficient"), {"": values})
            return
        places = self._places([run.time for run in self._scored])
        for now in latest.outlines.effects:
            earlier = [
                counterpart(now, run.outlines, latest.outlines.scale) for run in self._scored
            ]
            measure, figures = followed(now, earlier)
            chart = Chart(now.term, y=f"{measure} on {latest.outlines.scale}")
            yield self._chart(chart, {name: (places, each) for name, each in figures.items()})
