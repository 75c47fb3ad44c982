"""Compares each column of new rows with its history."""

import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from linreg.base.arrays import Floats
from linreg.base.errors import listed, quoted
from linreg.evaluation.ledger import (
    Ledger,
    LevelHistory,
    NumberHistory,
    log_spread,
    negative_share,
    number_names,
    with_target,
)
from linreg.features.schema import Batch
from linreg.reading import levels as spelling
from linreg.reading.chunk import loose
from linreg.summaries.ingest import Ingested
from linreg.summaries.scan import usable
from linreg.summaries.summary import mean_log_size

_LEAST_ROWS = 10
_UNIT_FACTOR = 1.4
_BLATANT_FACTOR = 10
_UNIT_DEVIATIONS = 4.5


def column_problems(
    batch: Batch, ingested: Ingested, ledger: Ledger, similar: str | None
) -> Iterator[str]:
    schema, rows = ingested.schema, batch.rows
    if len(rows) >= _LEAST_ROWS and np.isnan(rows.target).mean() > 0.9:
        yield (
            f"the target column {quoted(schema.target)} is empty in "
            f"{np.isnan(rows.target).mean():.0%} of the new rows"
        )
    rows = rows[np.flatnonzero(usable(rows))]
    if len(rows) < _LEAST_ROWS:
        return
    values = with_target(rows)
    for name, column in zip(number_names(schema), values.T, strict=True):
        if known := ledger.numbers.get(loose(name)):
            problem = _emptied(np.isnan(column), known.missing) or _rescaled(column, known)
            if problem:
                yield f"column {quoted(name)} {problem}"
    for term, codes, names in zip(schema.categories, rows.codes, rows.levels, strict=True):
        if (seen := ledger.categories.get(loose(term.name))) and not term.categories[0].function:
            cells = names.take(codes)
            problem = _emptied(
                spelling.positions(cells, pa.array([spelling.MISSING])) == 0, seen.missing
            )
            if problem := problem or _relabelled(cells, seen, exact=similar == "keep"):
                yield f"column {quoted(term.name)} {problem}"


def _emptied(missing: np.ndarray, usual: float) -> str | None:
    share = float(missing.mean())
    unlikely = share - usual > 5 * math.sqrt(usual * (1 - usual) / len(missing))
    if unlikely and (share > usual + 0.4 or (share == 1 and usual < 0.9)):
        return f"is empty in {share:.0%} of the new rows, against {usual:.0%} before"
    return None


def _rescaled(values: Floats, known: NumberHistory) -> str | None:
    """A change of unit moves a column's size and its spread alike; a trend moves only its size."""
    sizes, history = np.abs(values[np.abs(values) > 0]), known.sizes[~np.isnan(known.sizes)]
    if (
        not len(sizes)
        and len(history) == len(known.sizes)
        and known.nonzero > 0.9
        and len(values) >= 30
    ):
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
    # A size that was accepted before is no alarm, so neither is a slow drift.
    if np.abs(history - size).min() < max(abs(shift) / 3, math.log(_UNIT_FACTOR) / 2):
        return None
    spread_shift = (float(log_spread(values[:, None])[0]) - known.spread) / shift
    # A storm makes delays larger too, but it changes their shape; a unit does not.
    signs = abs(negative_share(values) - known.negative) < 0.05 + 1 / math.sqrt(len(values))
    if not (
        spread_shift > 0.4
        and (abs(shift) > math.log(_BLATANT_FACTOR) or (signs and spread_shift < 1.8))
    ):
        return None
    return f"is about {math.exp(shift):.3g} times its usual size, as if its unit had changed"


def _relabelled(cells: pa.Array, seen: LevelHistory, *, exact: bool) -> str | None:
    names, known = (each if exact else spelling.fold(each) for each in (cells, seen.levels))
    unseen = spelling.positions(names, known) < 0
    fresh = cells.filter(unseen).unique().to_pylist()
    # One new level throughout is a new store or month; several at once are a new coding.
    if (
        len(fresh) >= 2
        and len(fresh) * 2 >= min(len(known), 20)
        and unseen.mean() > 0.9 + 2 * seen.novelty
    ):
        return (
            f"has unknown levels, such as {listed(fresh[:3])}, "
            f"in {unseen.mean():.0%} of the new rows"
        )
    return None


def respellings(batch: Batch, ingested: Ingested, ledger: Ledger) -> Iterator[str]:
    for term, names in zip(ingested.schema.categories, batch.rows.levels, strict=True):
        if seen := ledger.categories.get(loose(term.name)):
            unseen = names.filter(spelling.positions(names, seen.levels) < 0)
            alike = (
                spelling.positions(spelling.fold(unseen), spelling.fold(seen.levels))
                if len(unseen)
                else np.zeros(0)
            )
            for at in np.flatnonzero(alike >= 0)[:1]:
                new, old = unseen[int(at)].as_py(), seen.levels[int(alike[at])].as_py()
                yield (
                    f"column {quoted(term.name)} has respelled levels, "
                    f"such as {quoted(new)} for {quoted(old)}"
                )
