"""Faults that show in a column by itself: it is empty, stuck, or coded anew."""

import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linreg.base.arrays import Floats
from linreg.base.errors import listed, quoted
from linreg.schema import levels as spelling
from linreg.schema.chunk import loose
from linreg.terms.nodes import is_on_calendar
from linreg.terms.schema import Schema
from linreg.training.arrivals import Arrivals, Known, floats
from linreg.training.ledger import Ledger, LevelHistory
from linreg.training.normal import LEAST_ROWS


def lacking_targets(arrivals: Arrivals, schema: Schema) -> Iterator[str]:
    count = arrivals.counts["new"]
    if count >= LEAST_ROWS and (share := arrivals.counts["without_target"] / count) > 0.9:
        yield f"the target column {quoted(schema.target)} is empty in {share:.0%} of the new rows"


def column_problems(
    arrivals: Arrivals, old: pa.Table, known: Known, ledger: Ledger, similar: str | None
) -> Iterator[str]:
    schema, count, new = known.schema, arrivals.counts["usable"], arrivals.sample.table
    if count < 3:
        return
    if schema.time and arrivals.empty[schema.time] > 0.9 * count:
        yield f"the time column {quoted(schema.time)} is empty in the new rows"
        return
    for name, history in known.numbers.items():
        problem = _emptied(arrivals.empty[name] / count, count, history.missing)
        if not problem and schema.time and name != schema.target:
            pairs = (floats(each, column) for each in (new, old) for column in (name, schema.time))
            problem = _stuck(*pairs)
        if problem:
            yield f"column {quoted(name)} {problem}"
    rows = schema.read_typed(new).rows
    for term, codes, names in zip(schema.categories, rows.codes, rows.levels, strict=True):
        seen = ledger.categories.get(loose(term.name))
        if seen and not any(map(is_on_calendar, term.categories)):
            cells = names.take(codes)
            share = pc.equal(cells, spelling.MISSING).true_count / len(cells)
            problem = _emptied(share, count, seen.missing)
            if not problem and len(cells) >= LEAST_ROWS:
                problem = _relabelled(cells, seen, exact=similar == "keep")
            if problem:
                yield f"column {listed(term.columns)} {problem}"


def _emptied(share: float, count: int, usual: float) -> str | None:
    unlikely = share - usual > 5 * math.sqrt(usual * (1 - usual) / count)
    if count < LEAST_ROWS:
        unlikely = share == 1 and usual < 0.01
    if unlikely and (share > usual + 0.4 or (share == 1 and usual < 0.9)):
        return f"is empty in {share:.0%} of the new rows, against {usual:.0%} before"
    return None


def _stuck(values: Floats, times: Floats, old: Floats, old_times: Floats) -> str | None:
    """One value throughout, in a column that has varied in every earlier span of that length."""
    if len(times) < LEAST_ROWS or not (values == values[0]).all():
        return None
    start, span = np.nanmin(times), np.nanmax(times) - np.nanmin(times)
    earlier = (old_times < start) & ~np.isnan(old)
    # Half the length, so that most of these spans lie within one of the data's own periods.
    periods = (old_times[earlier] - start) // (span / 2) if span else old_times[earlier]
    order = np.argsort(periods, kind="stable")
    cuts = np.flatnonzero(np.diff(periods[order])) + 1
    spans = [each for each in np.split(old[earlier][order], cuts) if len(each) >= 3]
    varied = sum(each.min() < each.max() for each in spans)
    if len(spans) < 10 or varied < 0.98 * len(spans):
        return None
    if (share := np.mean(old[earlier] == values[0])) < 0.5 and share ** len(values) < 1e-6:
        return f"is {values[0]:g} in all the new rows, though it has always varied"
    return None


def _relabelled(cells: pa.Array, seen: LevelHistory, *, exact: bool) -> str | None:
    names, known = (each if exact else spelling.fold(each) for each in (cells, seen.levels))
    unseen = spelling.positions(names, known) < 0
    fresh = cells.filter(unseen).unique().to_pylist()
    # One new level throughout is a new store or month; several at once are a new coding.
    is_new_coding = len(fresh) >= max(2, min(len(known), 20) / 2)
    if is_new_coding and unseen.mean() > 0.9 + 2 * seen.novelty:
        return (
            f"has unknown levels, such as {listed(fresh[:3])}, "
            f"in {unseen.mean():.0%} of the new rows"
        )
    return None


def respellings(arrivals: Arrivals, schema: Schema, ledger: Ledger) -> Iterator[str]:
    for term, names in zip(schema.categories, arrivals.levels, strict=True):
        seen = ledger.categories.get(loose(term.name))
        if seen and len(unseen := names.filter(spelling.positions(names, seen.levels) < 0)):
            alike = spelling.positions(spelling.fold(unseen), spelling.fold(seen.levels))
            for at in np.flatnonzero(alike >= 0)[:1]:
                new, old = unseen[int(at)].as_py(), seen.levels[int(alike[at])].as_py()
                yield (
                    f"column {listed(term.columns)} has respelled levels, "
                    f"such as {quoted(new)} for {quoted(old)}"
                )
