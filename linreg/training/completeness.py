"""Compares a delivery's rows with the same days of earlier weeks: who reported, and when."""

import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linreg.base.arrays import Floats, Mask
from linreg.base.errors import listed, quoted
from linreg.summaries.ingest import Ingested
from linreg.summaries.split import Timeline
from linreg.training.arrivals import floats
from linreg.training.ledger import Ledger
from linreg.training.normal import LEAST_ROWS

_WEEKS = 6


def gaps(new: pa.Table, count: int, ledger: Ledger, old: pa.Table, data: Ingested) -> Iterator[str]:
    """`new` samples the `count` new rows of all files."""
    name = data.schema.time
    if not name or data.schema.column(name).kind != "date":
        return
    new, old = (each.filter(each[name].is_valid()) for each in (new, old))
    if len(new) < 2 or len(old) < 10 * LEAST_ROWS:
        return
    times, old_times = floats(new, name), floats(old, name)
    hours, old_hours = _hours(times), _hours(old_times)
    is_used = np.bincount(old_hours, minlength=24) > 0
    is_near = is_used | np.roll(is_used, 1) | np.roll(is_used, -1)  # summer time moves by one
    if np.ptp(old_times) >= 7 and (odd := ~is_near[hours]).sum() >= max(3, len(new) / 20):
        yield (
            f"column {quoted(name)} has {odd.mean():.0%} of the new rows at hours that never had "
            "any, as if its time zone had changed"
        )
        return

    timeline = Timeline.merge(list(data.timelines.values()))
    if ledger.newest is not None and (late := _hours_late(times, timeline.times[0], ledger.newest)):
        yield (
            f"column {quoted(name)} covers whole days, but {abs(late)} hours "
            f"{'later' if late > 0 else 'earlier'} than before, as if its time zone had changed"
        )
        return

    if problem := _ends_early(times, count, ledger, data):
        yield f"column {quoted(name)} {problem}"
        return

    start, length = times.min() - 1e-6, math.floor(np.ptp(times)) + 1
    starts = start - 7 * math.ceil(length / 7) * np.arange(1, _WEEKS + 1)
    earlier = timeline.times[timeline.times < start][-_WEEKS:]
    if len(earlier) > 1 and np.diff(earlier).min() > 7:  # such as a delivery a month
        starts = earlier

    def within(values: Floats, first: float) -> Mask:
        return (values >= first) & (values < first + length)

    counts = [timeline.counts[within(timeline.times, first)].sum() for first in starts]
    counts = [each for each in counts if each]
    if len(counts) < 2:
        return
    usual = float(np.median(counts))
    # As many as last time is how the data now come. A handful of rows shows nothing.
    if (
        not max(0.25 * usual, LEAST_ROWS / 2 - 1)
        < count
        < 0.75 * min(usual, ledger.last.rows or usual)
    ):
        return
    is_alike = np.any([within(old_times, first) for first in starts], axis=0)
    columns = {name: (pa.array(hours), pa.array(old_hours[is_alike]))}
    for column in sorted(data.schema.feature_columns() | set(data.schema.key)):
        if data.schema.column(column).kind == "category":
            columns[column] = (new[column], old[column].filter(is_alike))
    for column, (now, before) in columns.items():
        absent = before.filter(pc.invert(pc.is_in(before, now.unique())))
        share = len(absent) / max(len(before), 1)
        recur = len(before) >= 2 * len(before.unique())
        # On a quiet day all levels have fewer rows. Here, the absent ones account for the loss.
        if recur and share > 0.25 and share > 0.75 * (1 - count / usual):
            some = sorted(map(str, absent.unique().to_pylist()))
            what = (
                f"{len(some)} of the usual hours"
                if column == name
                else f"{len(some):,} of the usual levels, such as {listed(some[:3])}"
            )
            yield (
                f"there are {count:,} new rows, against {usual:,.0f} usually, "
                f"and column {quoted(column)} lacks {what}"
            )
            return


def _ends_early(times: Floats, count: int, ledger: Ledger, data: Ingested) -> str | None:
    """Where each file has covered about as many days, and the new one only the first of them."""
    files = [each for label, each in data.timelines.items() if label in ledger.files]
    files = sorted((each for each in files if len(each.times)), key=lambda each: each.last)
    if len(files) < _WEEKS or len(files) == len(data.timelines):  # a file that grows catches up
        return None
    spans = [_days(each.times[0], each.last) for each in files[-_WEEKS:]]
    usual = float(np.median([each.counts.sum() for each in files[-_WEEKS:]]))
    days = _days(times.min(), times.max())
    # Three of five working days are a week with holidays.
    is_short = days < 0.75 * min(spans) and min(spans) > 0.85 * max(spans)
    if is_short and 0.25 * usual < count < 0.55 * min(usual, ledger.last.rows or usual):
        return (
            f"covers {days} days in {count:,} new rows, against {np.median(spans):.0f} days "
            f"in {usual:,.0f} rows usually, as if the file had been cut short"
        )
    return None


def _days(first: float, last: float) -> int:
    return math.floor(last) - math.floor(first) + 1


def _hours_late(times: Floats, first: float, newest: float) -> int:
    """For evenly spaced readings that came in whole days: how far the new days are out of step."""
    distinct = np.unique(times)
    if len(distinct) < LEAST_ROWS or (step := float(np.median(np.diff(distinct)))) > 0.1:
        return 0
    spans = np.array([np.ptp(distinct) + step, newest + step - first])
    late = round((distinct[0] - newest - step) * 24)
    return late if (np.abs(spans - spans.round()) < step / 4).all() and 1 < abs(late) <= 14 else 0


def _hours(times: Floats) -> np.ndarray:
    return (np.round(times * 86_400) // 3600 % 24).astype(np.intp)
