"""Checks the rows that are new since the last accepted run, before anything trains on them."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from linreg.base.arrays import Floats
from linreg.base.errors import InputError, listed, number, quoted
from linreg.base.parallel import ordered_map
from linreg.model.fitted import Model
from linreg.schema.chunk import PendingChunk, loose, matching, not_among
from linreg.sources.partition import Partition
from linreg.summaries.ingest import Ingested
from linreg.summaries.scan import plain_table, usable
from linreg.summaries.split import Timeline
from linreg.summaries.summary import Sample, sample_size, smallest
from linreg.terms.rows import Rows
from linreg.terms.schema import Batch
from linreg.training.column_checks import column_problems, lacking_targets, respellings
from linreg.training.gate import Champion
from linreg.training.ledger import Ledger, Tally, Waivable

# Storm days raise the error on flight delays up to about three times.
_ERROR_RATIO = 4.0


class Finding(NamedTuple):
    file: str
    problem: str
    kind: Waivable | None = None

    def __str__(self) -> str:
        return f"{self.file}: {self.problem}"


@dataclass(frozen=True)
class _Context:
    ingested: Ingested
    originals: dict[str, str]  # labels, by digest
    rows_before: Tally
    rows_now: Tally
    keys_before: Tally
    keys_now: Tally


def check(
    ingested: Ingested, ledger: Ledger | None, champion: Champion | None, similar: str | None
) -> list[Finding]:
    traces, digests, none = ingested.traces, ingested.digests, np.zeros(0, np.uint64)
    assert traces is not None
    known = ledger.files if ledger else {}
    # Among copies, the original is the one that is known, or else has the plainest name.
    by_age = sorted(digests, key=lambda name: (known.get(name) != digests[name], len(name), name))
    originals = {digests[label]: label for label in reversed(by_age)}
    if ledger:
        suspects = [s for s in ingested.sources if known.get(s.label) != digests[s.label]]
    else:  # without a history, only a second copy of a file can be told
        suspects = [s for s in ingested.sources if originals[digests[s.label]] != s.label]
    if not suspects:
        return []
    context = _Context(
        ingested,
        originals,
        Tally(ledger.row_hashes if ledger else none),
        Tally(traces.row_hashes),
        Tally(ledger.key_hashes if ledger else none),
        Tally(traces.key_hashes),
    )

    def check_source(source: Partition) -> list[Finding]:
        sample, counts = _added_rows(source, context)
        problems = list(_repeats(source, counts, context))
        if not ledger or sample is None:
            return [Finding(source.label, problem) for problem in problems]
        batch = ingested.schema.read_typed(sample.table)
        findings = []
        if not similar:
            for each in respellings(batch, ingested, ledger):
                findings.append(Finding(source.label, each, "respelled levels"))
        if "late targets" not in ledger.waived:
            for each in lacking_targets(batch, ingested):
                findings.append(Finding(source.label, each, "late targets"))
        problems += column_problems(batch, ingested, ledger, similar)
        if champion and not problems and not findings:
            problems += _champion_error(batch, champion, ingested)
        return findings + [Finding(source.label, problem) for problem in problems]

    findings = [finding for found in ordered_map(check_source, suspects) for finding in found]
    if ledger:
        findings = [
            *_lost_columns(ingested, ledger, suspects),
            *_leap_in_time(ingested, ledger),
            *findings,
        ]
    return findings


def _lost_columns(
    ingested: Ingested, ledger: Ledger, changed: Sequence[Partition]
) -> Iterator[Finding]:
    """Features that the table no longer offers, and that would quietly drop out of the model."""
    schema = ingested.schema
    for name in matching(schema.unusable, ledger.features):
        problem = f"column {quoted(name)} was a feature, but now {schema.column(name).reason}"
        yield Finding(changed[0].label, problem)
    rewritten = [source.label for source in changed if source.label in ledger.files]
    if (
        rewritten
        and schema.only_columns
        and (gone := not_among(ledger.features, schema.only_columns))
    ):
        yield Finding(rewritten[0], f"no longer has column {listed(gone)}")


def _leap_in_time(ingested: Ingested, ledger: Ledger) -> Iterator[Finding]:
    """A mistyped year would take over the held-out rows and the window."""
    split, each = ingested.split, ingested.timelines
    if ledger.newest is None or not each or not split or split.columns[0].kind != "date":
        return
    times = Timeline.merge(list(each.values())).times
    gaps, tomorrow = np.diff(times), time.time() / 86_400 + 2
    usual = gaps[times[1:] <= ledger.newest].max(initial=1)
    unheard_of = gaps > max(ledger.newest - times[0], 366)
    to_the_future = (times[:-1] < tomorrow) & (times[1:] > tomorrow) & (gaps > 7)
    leaps = (times[1:] > ledger.newest) & (gaps > 3 * usual) & (unheard_of | to_the_future)
    for at in np.flatnonzero(leaps)[:1]:
        label = max(each, key=lambda name: each[name].last)
        yield Finding(
            label,
            f"column {quoted(split.columns[0].name)} leaps from {split.show(times[at])} "
            f"to {split.show(times[at + 1])}",
        )


def _added_rows(source: Partition, context: _Context) -> tuple[Sample | None, Counter[str]]:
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


def _repeats(source: Partition, counts: Counter[str], context: _Context) -> Iterator[str]:
    digests, key = context.ingested.digests, context.ingested.schema.key
    share = counts["repeated"] / max(counts["added"], 1)
    original = context.originals[digests[source.label]]
    if original == source.label and list(digests.values()).count(digests[original]) > 1:
        return  # its copy answers for them
    if original != source.label and share == 1:
        yield f"is a duplicate of {original}"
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
    predictions = model.predict_rows(rows)
    rmse = math.sqrt(np.average((predictions - truth.target) ** 2, weights=truth.weight_column()))
    usual = max(champion.usual_rmse, 1e-6 * math.sqrt(ingested.everything.target_variance()))
    if rmse <= usual * _ERROR_RATIO * (1 + 3 / len(rows)):
        if rmse > 1.3 * usual and _are_unrelated(predictions, truth.target, usual):
            yield (
                f"column {quoted(design.target)} no longer follows the champion's predictions "
                "in the new rows, as if a column had been sorted or shifted on its own"
            )
        return
    yield (
        f"the champion's RMSE on its new rows is {number(rmse)}, against {number(usual)} usually; "
        f"look at column {quoted(_blamed(model, rows, rmse))}"
    )


def _blamed(model: Model, rows: Rows, rmse: float) -> str:
    """The number whose values beyond its range account for the error, or else the target."""
    design, predictions = model.design, model.predict_rows(rows)
    within = np.clip(rows.numbers, design.low, design.high)
    excess, pushes = np.abs(rows.numbers - within), np.zeros(len(design.numbers))
    in_bases = {at for basis in design.shape.bases for at in basis.numbers}
    for at in np.flatnonzero((excess > 0).any(axis=0)):
        mended = rows.numbers.copy()
        mended[:, at] = within[:, at]
        moves = predictions - model.predict_rows(replace(rows, values=mended))
        pushes[at] = math.sqrt(np.mean(moves**2))
        if at in in_bases:  # a curve is level out there, so it errs without being pushed
            far = np.mean(excess[:, at] > (design.high[at] - design.low[at]) / 2)
            pushes[at] = max(pushes[at], rmse * math.sqrt(far))
    is_pushed = pushes.max(initial=0) > rmse / 4
    return design.numbers[int(pushes.argmax())].name if is_pushed else design.target


def _are_unrelated(predictions: Floats, targets: Floats, usual: float) -> bool:
    """The targets should rise one for one with predictions that vary well beyond the noise."""
    spread = float(predictions.std())
    if len(targets) < 50 or spread < usual:
        return False
    slope = np.mean((predictions - predictions.mean()) * targets) / spread**2
    error = targets.std() / spread / math.sqrt(len(targets))
    return bool(abs(slope) < 0.2 and abs(slope) + 3 * error < 0.6)
