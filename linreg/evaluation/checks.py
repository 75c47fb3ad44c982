"""Checks the rows that are new since the last accepted run, before anything trains on them."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from linreg.base.errors import InputError, listed, number, quoted
from linreg.base.parallel import ordered_map
from linreg.evaluation.column_checks import column_problems, respellings
from linreg.evaluation.gate import Champion
from linreg.evaluation.ledger import (
    Ledger,
    Tally,
)
from linreg.features.schema import Batch
from linreg.reading.chunk import PendingChunk, Source, loose
from linreg.summaries.ingest import Ingested
from linreg.summaries.scan import plain_table, usable
from linreg.summaries.summary import Sample, sample_size, smallest

# Storm days raise the error on flight delays up to about three times.
_ERROR_RATIO = 4.0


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
        respelled = [] if similar else list(respellings(batch, ingested, ledger))
        problems += column_problems(batch, ingested, ledger, similar)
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
