"""Charts as markup. The SVG holds only marks, and stretches; labels are HTML, and keep their size.

`templates/charts.css` gives the colours, so that charts follow the reader's theme.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from markupsafe import Markup, escape
from numpy.typing import ArrayLike

from linreg.report.formatting import shortened
from linreg.report.scales import Kind, Scale

COLOURS = 8
_SIZE = 1000
_NAME_LETTERS = 20

Series = tuple[ArrayLike, ArrayLike]


@dataclass
class Chart:
    title: str
    caption: str = ""
    x: str = ""  # what the axes measure
    y: str = ""
    key: str = ""  # what the legend tells apart
    legend: dict[str, str] = field(default_factory=dict)  # style classes, by name
    plot: Markup = field(default_factory=Markup)


def style(at: int) -> str:
    """When the colours run out, lines are dashed."""
    return f"c{at % COLOURS}" + " dash" * (at // COLOURS % 2)


class _Plot:
    def __init__(self, x: Scale, y: Scale, rows: int = 0) -> None:
        self.x, self.y, self._rows = x, y, rows
        self._marks: list[str] = []

    def _points(self, xs: ArrayLike, ys: ArrayLike) -> list[str]:
        points = _SIZE * np.column_stack([self.x.shares(xs), 1 - self.y.shares(ys)])
        points = points[np.isfinite(points).all(axis=1)].clip(0, _SIZE).round().astype(int)
        return [f"{x} {y}" for x, y in points.tolist()]

    def _add(self, classes: str, path: str) -> None:
        self._marks += [f'<path class="{classes}" d="{path}"/>'] * bool(path)

    def line(self, xs: ArrayLike, ys: ArrayLike, classes: str) -> None:
        points = self._points(xs, ys)
        self._add(classes, f"M{' '.join(points)}" if points[1:] else "")

    def dots(self, xs: ArrayLike, ys: ArrayLike, classes: str) -> None:
        """A stroke of no length stays round, however the plot is stretched."""
        self._add(classes, "".join(f"M{point}h0" for point in dict.fromkeys(self._points(xs, ys))))

    def rule(self, classes: str, *, x: ArrayLike = (), y: ArrayLike = ()) -> None:
        across, up = (
            [round(_SIZE * share) for share in shares.tolist() if 0 <= share <= 1]
            for shares in (self.x.shares(x), 1 - self.y.shares(y))
        )
        parts = [*(f"M{at} 0v{_SIZE}" for at in across), *(f"M0 {at}h{_SIZE}" for at in up)]
        self._add(classes, "".join(parts))

    def on(self, chart: Chart) -> Chart:
        marks, self._marks = self._marks, []
        xs, ys = ([value for value, _ in scale.ticks] for scale in (self.x, self.y))
        self.rule("mesh", x=xs, y=ys)
        labels = [
            f'<{tag} style="{side}:{100 * share:.3g}%">{escape(label)}</{tag}>'
            for tag, side, scale, places in (("i", "left", self.x, xs), ("b", "bottom", self.y, ys))
            for share, (_, label) in zip(scale.shares(places), scale.ticks, strict=True)
        ]
        letters = max((len(label) for _, label in self.y.ticks), default=0)
        height = f";height:{1.35 * max(self._rows, 5):.3g}rem" * bool(self._rows)
        chart.plot = Markup(
            f'<div class="plot" style="--w:{min(1.2 * letters + 2, letters + 3):.3g}ch{height}">'
            f'<svg viewBox="0 0 {_SIZE} {_SIZE}" preserveAspectRatio="none" role="img" '
            f'aria-label="{escape(chart.title)}">{"".join(self._marks + marks)}</svg>'
            f"{''.join(labels)}</div>"
        )
        return chart


def _all(series: Sequence[Series], axis: int) -> np.ndarray:
    return np.concatenate([[], *(np.asarray(each[axis], float) for each in series)])


def band(chart: Chart, xs: np.ndarray, figures: np.ndarray, kinds: tuple[Kind, Kind]) -> Chart:
    """`figures` are the line, and the band's low and high side."""
    plot = _Plot(Scale.of(xs, kinds[0], is_across=True), Scale.of(figures, kinds[1]))
    plot.rule("zero", y=[0])
    plot.line([*xs, *xs[::-1]], [*figures[1], *figures[2][::-1]], "c0 band")
    plot.line(xs, figures[0], "c0")
    return plot.on(chart)


def lines(
    chart: Chart,
    series: Mapping[str, Series],
    x: Kind | Sequence[str] = "number",
    y: Kind = "number",
    *,
    marks: ArrayLike = (),
    level: ArrayLike = (),
) -> Chart:
    """`x` may be names, which stand at 0, 1 and so on. `marks` rule the chart upright."""
    each = list(series.values())
    across = (
        Scale.of(_all(each, 0), x, is_across=True)  # type: ignore[arg-type]
        if isinstance(x, str)
        else Scale.of_names(shortened(x, 12), is_across=True)
    )
    plot = _Plot(across, Scale.of(np.append(_all(each, 1), level), y))
    plot.rule("zero", y=level)
    plot.rule("zero dash", x=marks)
    for at, (name, (xs, ys)) in enumerate(series.items()):
        plot.line(xs, ys, style(at) + " fine" * (np.size(xs) > 120))
        if (count := np.size(xs)) <= 12:  # a single point is large, so that no line can hide it
            plot.dots(xs, ys, f"c{at % COLOURS} {'dot' if count > 1 else 'blob'}")
        if name:
            chart.legend[name] = style(at)
    return plot.on(chart)


def scatter(chart: Chart, xs: np.ndarray, ys: np.ndarray, *, slope: float) -> Chart:
    plot = _Plot(Scale.of(xs, is_across=True), Scale.of(np.append(ys, slope * xs)))
    plot.dots(xs, ys, "c0 dot" if len(xs) < 200 else "c0 speck")
    ends = np.array([xs.min(), xs.max()])
    plot.line(ends, slope * ends, "c1")
    return plot.on(chart)


def dot_rows(
    chart: Chart,
    names: Sequence[str],
    series: Mapping[str, Series],
    ranges: np.ndarray | None = None,
    kind: Kind = "number",
) -> Chart:
    """A series is values, and the row of each. `ranges` are each row's low and high end."""
    values = np.append(_all(list(series.values()), 0), [] if ranges is None else ranges)
    rows = Scale.of_names(shortened(names, _NAME_LETTERS))
    plot = _Plot(Scale.of(values, kind, is_across=True), rows, len(names))
    plot.rule("zero", x=[0])
    for at, ends in enumerate(() if ranges is None else ranges.T):
        plot.line(ends, [at, at], "c0 range")
    for at, (name, (xs, ys)) in enumerate(series.items()):
        plot.dots(xs, ys, f"c{at} pin")
        if name:
            chart.legend[name] = style(at)
    return plot.on(chart)
