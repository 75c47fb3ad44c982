"""Checks the rows that are new since the last accepted run, before anything trains on them."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from linreg.base.arrays import Floats
from linreg.base.errors import InputError, listed, number, quoted
from linreg.base.parallel import ordered_map
from linreg.evaluation.gate import Champion
from linreg.evaluation.ledger import (
    Ledger,
    LevelHistory,
    NumberHistory,
    Tally,
    log_spread,
    negative_share,
    number_names,
    with_target,
)
from linreg.features.schema import Batch
from linreg.reading import levels as spelling
from linreg.reading.chunk import PendingChunk, Source, loose
from linreg.summaries.ingest import Ingested
from linreg.summaries.scan import plain_table, usable
from linreg.summaries.summary import Sample, mean_log_size, sample_size, smallest

_LEAST_ROWS = 10
# Storm days raise the error on flight delays up to about three times.
_ERROR_RATIO = 4.0
_UNIT_FACTOR = 1.4
_BLATANT_FACTOR = 10
_UNIT_DEVIATIONS = 4.5


class Finding(NamedTuple):
    file: str
    problem: str
    is_respelling: bool = False

    def __str__(self) -> str:
        return f"{self.file}: {self.problem}"


@dataclass(frozen=True)
class _Context:
    ingested: Ingested
    rows_before: Tally
    rows_now: Tally
    keys_before: Tally
    keys_now: Tally


def check(
    ingested: Ingested, ledger: Ledger | None, champion: Champion | None, similar: str | None
) -> list[Finding]:
    traces, digests, none = ingested.traces, ingested.digests, np.zeros(0, np.uint64)
    assert traces is not None
    if ledger:
        suspects = [s for s in ingested.sources if ledger.files.get(s.label) != digests[s.label]]
    else:  # without a history, only a second copy of a file can be told
        first = {digests[source.label]: source for source in reversed(ingested.sources)}
        suspects = [s for s in ingested.sources if first[digests[s.label]] is not s]
    if not suspects:
        return []
    context = _Context(
        ingested,
        Tally(ledger.row_hashes if ledger else none),
        Tally(traces.row_hashes),
        Tally(ledger.key_hashes if ledger else none),
        Tally(traces.key_hashes),
    )

    def check_source(source: Source) -> list[Finding]:
        sample, counts = _added_rows(source, context)
        problems = list(_repeats(source, counts, context))
        if not ledger or sample is None:
            return [Finding(source.label, problem) for problem in problems]
        batch = ingested.schema.read_typed(sample.table)
        respelled = [] if similar else list(_respellings(batch, ingested, ledger))
        problems += _column_problems(batch, ingested, ledger, similar)
        if champion and not problems and not respelled:
            problems += _champion_error(batch, champion, ingested)
        findings = [Finding(source.label, problem, is_respelling=True) for problem in respelled]
        return findings + [Finding(source.label, problem) for problem in problems]

    return [finding for found in ordered_map(check_source, suspects) for finding in found]


def _added_rows(source: Source, context: _Context) -> tuple[Sample | None, Counter[str]]:
    schema = context.ingested.schema
    columns = schema.needed(whole=True)

    def look(pending: PendingChunk) -> tuple[Sample, Sample, Counter[str]]:
        batch = schema.read(pending(), columns)
        hashes, keys = schema.hashes(batch)
        visible = np.flatnonzero(
            hashes < min(context.rows_before.horizon, context.rows_now.horizon)
        )
        now = context.rows_now.count(hashes[visible])
        is_added = now > context.rows_before.count(hashes[visible])
        counts = Counter(
            visible=len(visible),
            added=int(is_added.sum()),
            repeated=int((is_added & (now > 1)).sum()),
        )
        if schema.key:
            keys = keys[keys < min(context.keys_before.horizon, context.keys_now.horizon)]
            now = context.keys_now.count(keys)
            grown = now[now > context.keys_before.count(keys)]
            counts.update(keys=len(grown), repeated_keys=int((grown > 1).sum()))
        size = sample_size(len(columns))
        added, some = visible[is_added][:size], smallest(hashes, size)
        return (
            Sample(hashes[added], plain_table(batch, added)),
            Sample(hashes[some], plain_table(batch, some)),
            counts,
        )

    parts = ordered_map(look, source.chunks(schema.request(columns)))
    added, everything, counts = next(parts)
    for more_added, more, more_counts in parts:
        added, everything = Sample.merge([added, more_added]), Sample.merge([everything, more])
        counts += more_counts
    # In a large data set only some rows can be recognised. If all of those are new, so is the rest.
    sample = everything if counts["added"] == counts["visible"] else added
    return sample if len(sample.hashes) else None, counts


def _repeats(source: Source, counts: Counter[str], context: _Context) -> Iterator[str]:
    digests, key = context.ingested.digests, context.ingested.schema.key
    share = counts["repeated"] / max(counts["added"], 1)
    twins = [
        label
        for label, digest in digests.items()
        if digest == digests[source.label] and label != source.label
    ]
    if twins and share == 1:
        yield f"is a duplicate of {twins[0]}"
    elif counts["repeated"] >= 5 and share > 0.2 + 2 * context.rows_before.repeated_share():
        yield f"{share:.0%} of its new rows are duplicates of other rows"
    elif counts["repeated_keys"]:
        share, usual = (
            counts["repeated_keys"] / counts["keys"],
            context.keys_before.repeated_share(),
        )
        if not usual or (counts["repeated_keys"] >= 5 and share > 0.2 + 2 * usual):
            yield f"{share:.1%} of its new rows have a duplicate key in column {listed(key)}"


def _column_problems(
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


def _respellings(batch: Batch, ingested: Ingested, ledger: Ledger) -> Iterator[str]:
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


def _champion_error(batch: Batch, champion: Champion, ingested: Ingested) -> Iterator[str]:
    model, kept = champion.model, np.flatnonzero(usable(batch.rows))
    design = model.design
    if loose(design.target) != loose(ingested.schema.target):
        return
    try:
        rows = design.read(batch.chunk)[kept]
    except InputError:  # the features changed; the gate deals with that
        return
    # The champion cannot know what a new level does, so such rows say nothing about the data.
    known = np.flatnonzero((rows.codes >= 0).all(axis=0))
    rows, truth = rows[known], batch.rows[kept[known]]
    if not len(rows):
        return
    rmse = math.sqrt(
        np.average(
            (design.apply(rows, model.weights) - truth.target) ** 2, weights=truth.weight_column()
        )
    )
    usual = max(champion.usual_rmse, 1e-6 * math.sqrt(ingested.everything.target_variance()))
    if rmse <= usual * _ERROR_RATIO * (1 + 3 / len(rows)):
        return
    outside = np.fmax(np.fmax(rows.numbers - design.high, design.low - rows.numbers), 0)
    pushes = np.sqrt(np.mean(outside**2, axis=0)) * np.abs(model.weights[: len(design.numbers)])
    blamed = (
        design.numbers[int(pushes.argmax())].name
        if pushes.max(initial=0) > rmse / 4
        else design.target
    )
    yield (
        f"the champion's RMSE on its new rows is {number(rmse)}, against {number(usual)} usually; "
        f"look at column {quoted(blamed)}"
    )
