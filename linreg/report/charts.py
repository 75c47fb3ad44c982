"""Charts as inline SVG. Their text stays text, so the browser draws any script."""

import io
import math
import re
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, MaxNLocator, NullLocator

from linreg.base.errors import number
from linreg.report.formatting import printable
from linreg.schema import dates

# Okabe and Ito's palette, which readers with any colour vision can tell apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#000000", "#999933")
GREY = "#8a9099"
_MARKERS = "osD^vP*X"
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "linreg",
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8eaed",
    "xtick.bottom": False,
    "ytick.left": False,
    "lines.linewidth": 1.6,
    "lines.markersize": 4,
}
_drawing = threading.Lock()  # Matplotlib's settings are global

Series = tuple[Sequence[float] | np.ndarray, Sequence[float] | np.ndarray]


@dataclass
class Chart:
    title: str
    caption: str = ""
    legend: dict[str, str] = field(default_factory=dict)  # colours, by name
    svg: Markup = field(default_factory=Markup)


@contextmanager
def drawing(chart: Chart, x: str, y: str) -> Iterator[Axes]:
    with _drawing, matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((4.8, 3.1))
        axes = figure.add_axes((0.18, 0.17, 0.76, 0.79))
        for axis, label in ((axes.xaxis, x), (axes.yaxis, y)):
            axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
            axis.set_major_formatter(lambda value, _: _tick(value))
            axis.set_label_text(printable(label if len(label) <= 34 else label[:33] + "…"))
        # Fixed places for the labels spare a costly layout pass.
        axes.xaxis.set_label_coords(0.5, -0.13)
        axes.yaxis.set_label_coords(-0.18, 0.5)
        axes.set_title("", y=1)
        yield axes
        text = io.StringIO()
        FigureCanvasSVG(figure).print_svg(
            text, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )  # type: ignore[no-untyped-call]
        svg = text.getvalue()
        chart.svg = Markup(_compact(svg[svg.index("<svg") :]))


def _compact(svg: str) -> str:
    """A report is stored every night. Text is left alone: its `<` is always escaped."""

    def rounded(tag: re.Match[str]) -> str:
        words = " ".join(tag[0].split())
        return words if "scale(" in words else re.sub(r"(\d\.\d\d)\d+", r"\1", words)

    def shared(marks: re.Match[str]) -> str:
        return f"<g{marks[1]}>{marks[0].replace(marks[1], '')}</g>"

    svg = re.sub(r">\s*\n\s*<", "><", re.sub(r"<(?:use|path) [^>]*>", rounded, svg))
    svg = re.sub(r'<use [^>]*?( style="[^"]*")/>(?:<use [^>]*?\1/>)+', shared, svg)
    return svg.replace("<use xlink:href", "<use href")


def _tick(value: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if max(size, 1e4) <= abs(value) < size * 1000:
            return f"{value / size:.5g}{suffix}"
    return f"{value + 0.0:.5g}".replace("e-0", "e-")


def _logarithmic(axes: Axes, which: str) -> None:
    axis = getattr(axes, f"{which}axis")
    getattr(axes, f"set_{which}scale")("log")
    low, high = (math.log10(each) for each in getattr(axes, f"get_{which}lim")())
    powers = range(math.ceil(low), math.floor(high) + 1)
    ticks = [10.0**power for power in powers[:: len(powers) // 5 + 1]]
    axis.set_major_locator(FixedLocator(ticks) if ticks[1:] else MaxNLocator(3))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(lambda value, _: _tick(value) if value >= 1e-3 else _power(value))


def _power(value: float) -> str:
    return f"{value:.1e}".replace(".0e", "e").replace("e-0", "e-")


def _dated(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(3, integer=True))
    axes.xaxis.set_major_formatter(lambda value, _: dates.show(value)[:10])


def band(
    chart: Chart, x: str, y: str, places: np.ndarray, figures: np.ndarray, *, x_is_date: bool
) -> Chart:
    """`figures` are the line, and the band's low and high side."""
    with drawing(chart, x, y) as axes:
        axes.fill_between(places, figures[1], figures[2], color=COLOURS[0], alpha=0.2, linewidth=0)
        axes.plot(places, figures[0], color=COLOURS[0])
        if x_is_date:
            _dated(axes)
    return chart


def ranges(chart: Chart, x: str, names: Sequence[str], figures: np.ndarray) -> Chart:
    """`figures` are a dot for each name, and its range's low and high end."""
    with drawing(chart, x, "") as axes:
        places = np.arange(len(names))
        axes.hlines(places, figures[1], figures[2], color=COLOURS[0], alpha=0.4, linewidth=5)
        axes.plot(figures[0], places, "o", color=COLOURS[0])
        axes.set_ylim(len(names) - 0.5, -0.5)
        labels = [printable(name if len(name) <= 9 else name[:8] + "…") for name in names]
        axes.set_yticks(places, labels, fontsize=8)
    return chart


def lines(
    chart: Chart,
    x: str,
    y: str,
    series: Mapping[str, Series],
    *,
    log: str = "",
    mark: float | None = None,
    x_is_date: bool = False,
) -> Chart:
    with drawing(chart, x, y) as axes:
        for at, (name, (xs, ys)) in enumerate(series.items()):
            colour = COLOURS[at % len(COLOURS)]
            marked = None if len(xs) <= 12 else [-1]
            [drawn] = axes.plot(
                xs, ys, color=colour, marker=_MARKERS[at % len(_MARKERS)], markevery=marked
            )
            if len(xs) == 1:  # a ring, so that no other line can hide it
                drawn.set(markersize=11, markerfacecolor="none", markeredgewidth=2)
            if len(series) > 1:
                chart.legend[name] = colour
        if mark is not None:
            axes.axvline(mark, color=GREY, linestyle="--")
        if x_is_date:
            _dated(axes)
        elif all(isinstance(value, int) for xs, _ in series.values() for value in xs):
            axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
        for which in log:
            _logarithmic(axes, which)
    return chart


def scatter(chart: Chart, x: str, y: str, points: Series, *, slope: float) -> Chart:
    with drawing(chart, x, y) as axes:
        size, alpha = (4, 0.7) if len(points[0]) < 200 else (2.6, 0.45)
        axes.plot(*points, "o", color=COLOURS[0], markersize=size, alpha=alpha, markeredgewidth=0)
        ends = np.array([np.min(points[0]), np.max(points[0])])
        axes.plot(ends, slope * ends, color=COLOURS[4], linewidth=1)
    return chart


def dot_rows(
    chart: Chart, x: str, rows: Mapping[str, Sequence[float]], interval: tuple[float, float]
) -> Chart:
    """A row of dots for each name; the last row also shows an interval."""
    with drawing(chart, x, "") as axes:
        axes.plot(
            interval, [len(rows) - 1] * 2, color=COLOURS[len(rows) - 1], alpha=0.4, linewidth=5
        )
        for at, values in enumerate(rows.values()):
            axes.plot(values, [at] * len(values), "o", color=COLOURS[at], markersize=7, alpha=0.8)
        axes.set_ylim(len(rows) - 0.5, -0.5)
        axes.set_yticks(range(len(rows)), list(rows))
        axes.xaxis.set_major_formatter(lambda value, _: number(value, 6))
    return chart
