"""Gathers the summaries of many files, reading only those that the cache does not cover."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np
import xxhash
from msgspec.structs import replace

from linreg.base.parallel import ordered_map
from linreg.base.storage import digest
from linreg.schema.chunk import PendingChunk
from linreg.schema.columns import to_floats, typed
from linreg.sources.partition import Partition
from linreg.summaries.dataset import Dataset, Job
from linreg.summaries.scan import Plan, scan
from linreg.summaries.split import Split, Timeline
from linreg.summaries.summary import HASHES_KEPT, Summary
from linreg.terms.schema import Schema

_FILES_PER_ROLLUP = 24
_FEW_DAYS = 3


def scans(
    dataset: Dataset, plan: Plan, sources: Sequence[Partition] | None = None
) -> list[Job[Summary]]:
    return dataset.jobs(scan, plan, sources=sources, merge=partial(Summary.merge, edges=plan.edges))


def merged(
    dataset: Dataset,
    jobs: Sequence[Job[Summary]],
    edges: Sequence[float],
    spans: Sequence[tuple[float, float]] = (),
) -> Summary:
    """The merged results. Runs of files are cached merged too, so a warm run loads few entries.

    `spans` are the files' time ranges, which say which edges a run's entry depends on.
    """
    cache = dataset.cache
    runs = list(_runs(jobs))
    keys = []
    for run in runs:
        first = min((spans[at][0] for at in run), default=0) if spans else -math.inf
        last = max((spans[at][1] for at in run), default=0) if spans else math.inf
        keys.append(digest([jobs[at].key for at in run], [e for e in edges if first < e <= last]))
    stored = [bool(cache and cache.has(key)) for key in keys]
    absent = [jobs[at] for run, known in zip(runs, stored, strict=True) if not known for at in run]
    fresh = dataset.run(absent, Summary)

    def of_run(run: range, key: str, known: bool) -> Summary:
        own = [jobs[at] for at in run]
        part = cache.get(key, Summary) if cache and known else None
        if part is None:
            members = dataset.run(own, Summary) if known else islice(fresh, len(run))
            part = _merged_as_they_come(members, edges)
            if cache and len(run) > 1:
                cache.supersede(own[0].key, key, part)
        elif cache:
            for job in own:
                cache.keep(job.key)
        return part

    return _merged_as_they_come(map(of_run, runs, keys, stored), edges)


def _merged_as_they_come(parts: Iterable[Summary], edges: Sequence[float]) -> Summary:
    """A merge of many is quicker than many merges, but large files' summaries must not pile up."""
    held: list[Summary] = []
    for part in parts:
        held.append(part)
        hashes = sum(len(each.traces.row_hashes) for each in held[1:] if each.traces)
        if len(held) > 2 * _FILES_PER_ROLLUP or hashes >= HASHES_KEPT:
            held = [Summary.merge(held, edges)]
    return Summary.merge(held, edges)


def _runs(jobs: Sequence[Job[Summary]]) -> Iterator[range]:
    """Cuts where a file's name says so, so that adding or deleting a file changes one run."""
    start = 0
    for at, job in enumerate(jobs, 1):
        chosen = xxhash.xxh3_64_intdigest(job.source.label.encode()) % _FILES_PER_ROLLUP == 0
        if chosen or at == len(jobs) or at - start >= _FILES_PER_ROLLUP * 2:
            yield range(start, at)
            start = at


def timelines(dataset: Dataset, schema: Schema) -> list[Timeline]:
    assert schema.time is not None
    columns = schema.column(schema.time), schema.column(schema.target)
    narrow = Schema(columns, schema.target, (), options=schema.options)
    return list(dataset.run(dataset.jobs(read_timeline, narrow, merge=Timeline.merge), Timeline))


def read_timeline(source: Partition, schema: Schema) -> Timeline:
    def count(pending: PendingChunk) -> Timeline:
        chunk = pending()
        times, target = (to_floats(typed(chunk, column)) for column in schema.columns)
        return Timeline.of(times[np.isfinite(times) & ~np.isnan(target)])

    return Timeline.merge(list(ordered_map(count, source.chunks(schema.request(schema.columns)))))


def merged_by_time(
    dataset: Dataset,
    plan: Plan,
    each: Sequence[Timeline],
    edges: Sequence[float],
    start: float | None = None,
) -> Summary:
    """Cuts each file only at the edges inside it, so that moving the others keeps its summary."""
    assert plan.schema.time is not None
    time = plan.schema.column(plan.schema.time)
    plan = replace(plan, split=Split((time,), by_time=True, cutoff=0))
    by_edges: dict[tuple[float, ...], list[Partition]] = {}
    spans = {}
    for source, timeline in zip(dataset.sources, each, strict=True):
        first, last = float(timeline.times.min(initial=math.inf)), timeline.last
        if start is not None and first <= last < start:
            dataset.out_of_window.add(source.label)
            continue
        inside = {edge for edge in edges if first < edge <= last}
        if time.kind == "date" and 0 < last - first <= _FEW_DAYS:  # ready for tomorrow's cutoff
            inside |= set(map(float, range(math.floor(first) + 1, math.floor(last) + 1)))
        by_edges.setdefault(tuple(sorted(inside)), []).append(source)
        spans[source.label] = (first, last)
    jobs = {
        job.source.label: job
        for its_edges, sources in by_edges.items()
        for job in scans(dataset, replace(plan, edges=its_edges), sources)
    }
    return merged(dataset, [jobs[label] for label in spans], edges, list(spans.values()))
