"""Deals jobs out to other processes: large files in shares, and small ones in bundles."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

from linreg.base.errors import InputError
from linreg.base.settings import Reading
from linreg.schema.chunk import WHOLE
from linreg.sources.files import DataFile
from linreg.summaries.dataset import Job, on_threads

# A Prefect task on Dask costs as much as reading ten small files.
_FILES_PER_TASK = 32
LEAST_SHARE_BYTES = 8 * 2**20

# Starts labelled, picklable work elsewhere, and gives what waits for its result.
Submit = Callable[[str, Callable[[], list[Any]]], Callable[[], list[Any]]]


def on_workers(
    submit: Submit, slots: int, options: Reading, jobs: Sequence[Job[Any]]
) -> Iterator[Any]:
    """Given its first arguments, an `Executor`. `slots` is how many tasks can run at once."""
    fair = max(sum(job.size for job in jobs) / slots, LEAST_SHARE_BYTES)
    parts = [_shares(job, min(math.ceil(job.size / fair), slots), options) for job in jobs]
    bundles = _bundles(list(chain(*parts)), slots, fair)
    waiting = [submit(_label(bundle), partial(_work, bundle)) for bundle in bundles]
    results = chain.from_iterable(waiting.pop(0)() for _ in range(len(waiting)))
    for job, shares in zip(jobs, parts, strict=True):
        own = list(islice(results, len(shares)))
        if any(each is None for each in own):
            yield from submit(_label([job]), partial(_work, [job]))()
        else:
            yield job.merge(own) if job.merge and own[1:] else own[0]


def _shares(job: Job[Any], count: int, options: Reading) -> list[Job[Any]]:
    if not (job.merge and isinstance(job.source, DataFile) and count > 1):
        return [job]
    shares = job.source.shares(count, options)
    return [replace(job, source=share) for share in shares]


def _is_share(job: Job[Any]) -> bool:
    return isinstance(job.source, DataFile) and job.source.share != WHOLE


def _bundles(jobs: Sequence[Job[Any]], slots: int, fair: float) -> list[list[Job[Any]]]:
    most = min(_FILES_PER_TASK, len(jobs) // (2 * slots) + 1)
    bundles: list[list[Job[Any]]] = []
    for job in jobs:
        joined = [*bundles[-1], job] if bundles else []
        is_small = len(joined) <= most and sum(each.size for each in joined) <= fair
        if joined and is_small and not any(map(_is_share, joined)):
            bundles[-1] = joined
        else:
            bundles.append([job])
    return bundles


def _label(bundle: Sequence[Job[Any]]) -> str:
    source = bundle[0].source
    name = source.label.rpartition("/")[2]
    if isinstance(source, DataFile) and source.share != WHOLE:
        return f"{name}, share {source.share.number + 1} of {source.share.of}"
    return name + f" and {len(bundle) - 1} more" * (len(bundle) > 1)


def _work(bundle: Sequence[Job[Any]]) -> list[Any]:
    """A share gives None for a fault: it may only be cut within a value, so the file must tell."""
    try:
        return list(on_threads(bundle))
    except InputError:
        if _is_share(bundle[0]):
            return [None]
        raise
