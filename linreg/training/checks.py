"""Checks the rows that are new since the last accepted run, before anything trains on them."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from linreg.base.errors import as_in_data, listed, number, quoted
from linreg.schema.chunk import loose, matching, not_among
from linreg.schema.missing import placeholder
from linreg.sources.partition import Partition
from linreg.summaries.ingest import Ingested
from linreg.summaries.placeholders import refuse_in_target
from linreg.summaries.split import Timeline
from linreg.summaries.summary import Sample
from linreg.training.arrivals import (
    Arrivals,
    Known,
    as_model_sees,
    floats,
    on_its_scale,
    read_arrivals,
)
from linreg.training.column_checks import column_problems, lacking_targets, respellings
from linreg.training.completeness import gaps
from linreg.training.gate import Champion
from linreg.training.ledger import Delivery, Ledger, NumberHistory, Tally, Waivable, number_names
from linreg.training.live import ErrorSums, LiveError
from linreg.training.normal import LEAST_ROWS, UsualErrors
from linreg.training.witness import contradiction

_RECENT_TIMES = 60  # and as many days, so that one bad night is a small part of them


class Finding(NamedTuple):
    file: str
    problem: str
    kind: Waivable | None = None

    def __str__(self) -> str:
        return f"{self.file}: {self.problem}"


class Inspection(NamedTuple):
    findings: list[Finding]
    live: LiveError | None = None
    delivery: Delivery | None = None


def inspect(
    ingested: Ingested, ledger: Ledger | None, champion: Champion | None, similar: str | None
) -> Inspection:
    digests, files = ingested.digests, ledger.files if ledger else {}
    # Among copies, the original is the one that is known, or else has the plainest name.
    by_age = sorted(digests, key=lambda name: (files.get(name) != digests[name], len(name), name))
    originals = {digests[label]: label for label in reversed(by_age)}
    if ledger:
        suspects = [s for s in ingested.sources if files.get(s.label) != digests[s.label]]
    else:  # without a history, only a second copy of a file can be told
        refuse_in_target(
            ingested.dataset.label, ingested.schema.target, ingested.target_placeholders
        )
        suspects = [s for s in ingested.sources if originals[digests[s.label]] != s.label]
    if not suspects:
        return Inspection([])

    known, old = _recall(ingested, ledger, champion)
    findings: list[Finding] = []
    sample, errors, arrived = None, None, 0
    passes = ingested.dataset.each(
        read_arrivals, suspects, known, merge=partial(reduce, Arrivals.join)
    )
    for source, new in zip(suspects, passes, strict=True):
        label = source.label
        repeats = _repeats(label, originals[digests[label]], new.counts, ingested, known)
        found = [Finding(label, problem) for problem in repeats]
        if ledger:
            found += _faults(label, new, old, known, ledger, similar)
        findings += found
        arrived += new.counts["new"]
        sample = Sample.merge([sample, new.sample]) if sample else new.sample
        errors = (
            ErrorSums.merge([errors, new.errors]) if errors and new.errors else errors or new.errors
        )
    if not (ledger and sample):
        return Inspection(findings)
    findings = [
        *_lost_columns(ingested, ledger, suspects),
        *_leap_in_time(ingested, ledger),
        *findings,
    ]
    if not findings:
        lacking = gaps(sample.table, arrived, ledger, old, ingested)
        findings = [Finding(suspects[-1].label, problem) for problem in lacking]
    values = {name: floats(sample.table, name) for name in known.numbers}
    medians = {
        name: float(np.nanmedian(each)) for name, each in values.items() if np.isfinite(each).any()
    }
    live = errors.told(known.model) if errors and known.model else None
    return Inspection(findings, live, Delivery(arrived, medians))


def _recall(
    ingested: Ingested, ledger: Ledger | None, champion: Champion | None
) -> tuple[Known, pa.Table]:
    """What is normal, and a sample of the accepted rows that the table still has."""
    schema, traces, none = ingested.schema, ingested.traces, np.zeros(0, np.uint64)
    assert traces is not None
    before = Tally(ledger.row_hashes if ledger else none)
    sample = Sample.join([side.sample for side in ingested.sides if side.sample])
    old = sample.table.filter(before.count(sample.hashes) > 0)
    keys = Tally(ledger.key_hashes if ledger else none), Tally(traces.key_hashes)
    ends = ledger.target_ends if ledger else np.zeros(0)
    known = Known(
        schema,
        before,
        Tally(traces.row_hashes),
        *keys,
        ends,
        {},
        ledger.last if ledger else Delivery(),
    )
    if not ledger:
        return known, old
    numbers = {}
    for name in number_names(schema):
        stored = ledger.numbers.get(loose(name))
        if stored and (stored.spread or not len(old)):
            numbers[name] = stored
        elif len(old) or name == schema.target:
            numbers[name] = NumberHistory.of(old[name])
    known = replace(
        known, numbers=numbers, placeholders=[*map(float, ingested.target_placeholders)]
    )
    if not champion or loose(champion.model.design.target) != loose(schema.target):
        return known, old
    model, spread = champion.model, numbers[schema.target].spread
    rounding = 1e-6 * (spread.above if spread else 1)
    recent = _recent(old, schema.time)
    if len(recent) >= 3 * LEAST_ROWS and (rows := as_model_sees(model, recent)):
        target, predictions = floats(recent, schema.target), model.predict_rows(rows)
        errors = UsualErrors.of(target - predictions, rounding)
        if model.response:
            ratios = on_its_scale(model, target) - on_its_scale(model, predictions)
            known = replace(known, scaled_errors=UsualErrors.of(ratios, 1e-6))
    else:  # the accepted rows are gone; an outlier among them must not have raised the bar
        most = float(spread.at(90) - spread.at(10)) if spread else np.inf
        errors = UsualErrors.gaussian(max(min(champion.usual_rmse, most), rounding))
    return replace(known, model=model, errors=errors), old


def _recent(old: pa.Table, name: str | None) -> pa.Table:
    """A champion with a half-life is not meant to fit the distant past."""
    if not name or len(distinct := np.unique(times := floats(old, name))) < 2:
        return old
    start = min(np.nanmedian(times), distinct[-_RECENT_TIMES:][0], np.nanmax(times) - _RECENT_TIMES)
    return old.filter(times >= start)


def _faults(
    label: str, new: Arrivals, old: pa.Table, known: Known, ledger: Ledger, similar: str | None
) -> list[Finding]:
    schema, findings = known.schema, []
    if not similar:
        findings += [
            Finding(label, each, "respelled levels") for each in respellings(new, schema, ledger)
        ]
    if "late targets" not in ledger.waived:
        findings += [Finding(label, each, "late targets") for each in lacking_targets(new, schema)]
    problems = list(column_problems(new, old, known, ledger, similar))
    strays, count = new.counts["strays"], new.counts["usable"]
    # Where many rows are off, the column says more than the lines do.
    if not problems and count and not 0 < strays <= 3:
        problems = list(filter(None, [contradiction(new.sample.ordered(), old, known)]))
    if strays and not problems:
        problems = [_strays(new, known)]
    return findings + [Finding(label, problem) for problem in problems]


def _strays(new: Arrivals, known: Known) -> str:
    (first, *others), more = new.strays, new.counts["strays"] - 1
    told = f"{first.place}: column {quoted(first.column)} holds {as_in_data(first.value)}"
    if usual := known.numbers[first.column].spread:
        told += f", where {number(float(usual.at(1)))} to {number(float(usual.at(99)))} is usual"
    if first.column == known.schema.target and not np.isnan(first.prediction):
        told += f" and the champion predicts {number(first.prediction)}"
    if more:
        places = ", ".join(each.place for each in others)
        told += f"; likewise {places}" + (
            f" and {more - len(others):,} more" * (more > len(others))
        )
    if first.value in known.placeholders or (first.value < 0 and placeholder(first.value)):
        told += f"; if that means missing, say `missing={as_in_data(first.value)}`"
    return told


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
    steps, tomorrow = np.diff(times), time.time() / 86_400 + 2
    usual = steps[times[1:] <= ledger.newest].max(initial=1)
    unheard_of = steps > max(ledger.newest - times[0], 366)
    to_the_future = (times[:-1] < tomorrow) & (times[1:] > tomorrow) & (steps > 7)
    leaps = (times[1:] > ledger.newest) & (steps > 3 * usual) & (unheard_of | to_the_future)
    for at in np.flatnonzero(leaps)[:1]:
        label = max(each, key=lambda name: each[name].last)
        yield Finding(
            label,
            f"column {quoted(split.columns[0].name)} leaps from {split.show(times[at])} "
            f"to {split.show(times[at + 1])}",
        )


def _repeats(
    label: str, original: str, counts: Counter[str], ingested: Ingested, known: Known
) -> Iterator[str]:
    digests, key = ingested.digests, ingested.schema.key
    share = counts["repeated"] / max(counts["added"], 1)
    if original == label and list(digests.values()).count(digests[original]) > 1:
        return  # its copy answers for them
    if original != label and share == 1:
        yield f"is a duplicate of {original}"
    elif counts["repeated"] >= 5 and share > 0.2 + 2 * known.rows_before.repeated_share():
        yield f"{share:.0%} of its new rows are duplicates of other rows"
    elif counts["repeated_keys"]:
        share, usual = (
            counts["repeated_keys"] / counts["keys"],
            known.keys_before.repeated_share(),
        )
        if not usual or (counts["repeated_keys"] >= 5 and share > 0.2 + 2 * usual):
            yield f"{share:.1%} of its new rows have a duplicate key in column {listed(key)}"
