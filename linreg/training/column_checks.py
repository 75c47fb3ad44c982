"""Compares each column of new rows with its history."""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linreg.base.arrays import Floats
from linreg.base.errors import listed, quoted
from linreg.schema import levels as spelling
from linreg.schema.chunk import loose
from linreg.schema.columns import to_floats
from linreg.summaries.ingest import Ingested
from linreg.summaries.scan import usable
from linreg.summaries.summary import mean_log_size
from linreg.terms.nodes import is_on_calendar
from linreg.terms.schema import Batch
from linreg.training.ledger import (
    Ledger,
    LevelHistory,
    NumberHistory,
    log_spread,
    negative_share,
    number_names,
    with_target,
)

_LEAST_ROWS = 10
_UNIT_FACTOR = 1.4
_BLATANT_FACTOR = 10
_UNIT_DEVIATIONS = 4.5


def lacking_targets(batch: Batch, ingested: Ingested) -> Iterator[str]:
    if len(batch.rows) >= _LEAST_ROWS and (share := np.isnan(batch.rows.target).mean()) > 0.9:
        name = quoted(ingested.schema.target)
        yield f"the target column {name} is empty in {share:.0%} of the new rows"


def column_problems(
    batch: Batch, ingested: Ingested, ledger: Ledger, similar: str | None
) -> Iterator[str]:
    schema, kept = ingested.schema, np.flatnonzero(usable(batch.rows))
    if len(kept) < 3:
        return
    rows, times = batch.rows[kept], np.zeros(0)
    if schema.time:
        times = to_floats(batch.table[schema.time])[kept]
        if np.isnan(times).mean() > 0.9:
            yield f"the time column {quoted(schema.time)} is empty in the new rows"
            return
    values, history = with_target(rows), cache(partial(_sampled_history, ingested))
    for at, (name, column) in enumerate(zip(number_names(schema), values.T, strict=True)):
        if known := ledger.numbers.get(loose(name)):
            problem = (
                _emptied(np.isnan(column), known.missing)
                or _rescaled(column, known)
                or _negated(column, known)
                or _stuck(column, times, history, at)
            )
            if problem:
                yield f"column {quoted(name)} {problem}"
    for term, codes, names in zip(schema.categories, rows.codes, rows.levels, strict=True):
        seen = ledger.categories.get(loose(term.name))
        if seen and not is_on_calendar(term.categories[0]):
            cells = names.take(codes)
            problem = _emptied(pc.equal(cells, spelling.MISSING).to_numpy(False), seen.missing)
            if not problem and len(cells) >= _LEAST_ROWS:
                problem = _relabelled(cells, seen, exact=similar == "keep")
            if problem:
                yield f"column {quoted(term.name)} {problem}"


def _emptied(missing: np.ndarray, usual: float) -> str | None:
    share = float(missing.mean())
    unlikely = share - usual > 5 * math.sqrt(usual * (1 - usual) / len(missing))
    if len(missing) < _LEAST_ROWS:
        unlikely = share == 1 and usual < 0.01
    if unlikely and (share > usual + 0.4 or (share == 1 and usual < 0.9)):
        return f"is empty in {share:.0%} of the new rows, against {usual:.0%} before"
    return None


def _rescaled(values: Floats, known: NumberHistory) -> str | None:
    """A change of unit moves a column's size and its spread alike; a trend moves only its size."""
    sizes, history = np.abs(values[np.abs(values) > 0]), known.sizes[~np.isnan(known.sizes)]
    was_seldom_zero = len(history) == len(known.sizes) and known.nonzero > 0.9
    if was_seldom_zero and not len(sizes) and len(values) >= 30:
        return "is zero in all the new rows" if len(history) > 30 or known.nonzero == 1 else None
    if len(sizes) < _LEAST_ROWS or not len(history):
        return None
    size, centre = float(mean_log_size(sizes)), float(np.median(history))
    shift = size - centre
    noise = max(
        1.4826 * float(np.median(np.abs(history - centre))),
        float(np.log(sizes).std()) / math.sqrt(len(sizes)),
    )
    if abs(shift) < max(math.log(_UNIT_FACTOR), _UNIT_DEVIATIONS * noise):
        return None
    # A size that was accepted before is no alarm, so neither is a slow drift. A short history
    # shows little of how the size varies, unless it is cut finer.
    seen = np.append(history, known.short_sizes) if len(history) < 4 else history
    if np.nanmin(np.abs(seen - size)) < max(abs(shift) / 3, math.log(_UNIT_FACTOR) / 2):
        return None
    spread_shift = (float(log_spread(values[:, None])[0]) - known.spread) / shift
    # A storm makes delays larger too, but it changes their shape; a unit does not.
    signs = abs(negative_share(values) - known.negative) < 0.05 + 1 / math.sqrt(len(values))
    is_blatant = abs(shift) > math.log(_BLATANT_FACTOR)
    if not (spread_shift > 0.4 and (is_blatant or (signs and spread_shift < 1.8))):
        return None
    return f"is about {math.exp(shift):.3g} times its usual size, as if its unit had changed"


def _negated(values: Floats, known: NumberHistory) -> str | None:
    """All of one sign before and all of the other now, at the same size: not a drift past zero."""
    signed, history = values[np.abs(values) > 0], known.sizes[~np.isnan(known.sizes)]
    if len(np.unique(signed)) < _LEAST_ROWS or not len(history):
        return None
    flipped = (
        (signed < 0).all() if known.negative == 0 else (signed > 0).all() and known.negative == 1
    )
    if flipped and abs(mean_log_size(signed) - np.median(history)) < math.log(_UNIT_FACTOR):
        return "has the opposite of its usual sign in all the new rows"
    return None


def _stuck(
    values: Floats, times: Floats, history: Callable[[], tuple[Floats, Floats]], number: int
) -> str | None:
    """One value throughout, in a column that has varied in every earlier span of that length."""
    if len(times) < _LEAST_ROWS or not (values == values[0]).all():
        return None
    old_times, old = history()[0], history()[1][:, number]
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


def _sampled_history(ingested: Ingested) -> tuple[Floats, Floats]:
    batch = ingested.schema.read_typed(ingested.sample().table)
    return to_floats(batch.table[str(ingested.schema.time)]), with_target(batch.rows)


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


def respellings(batch: Batch, ingested: Ingested, ledger: Ledger) -> Iterator[str]:
    for term, names in zip(ingested.schema.categories, batch.rows.levels, strict=True):
        seen = ledger.categories.get(loose(term.name))
        if seen and len(unseen := names.filter(spelling.positions(names, seen.levels) < 0)):
            alike = spelling.positions(spelling.fold(unseen), spelling.fold(seen.levels))
            for at in np.flatnonzero(alike >= 0)[:1]:
                new, old = unseen[int(at)].as_py(), seen.levels[int(alike[at])].as_py()
                yield (
                    f"column {quoted(term.name)} has respelled levels, "
                    f"such as {quoted(new)} for {quoted(old)}"
                )
