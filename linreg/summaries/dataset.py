"""The sources of one table, and the way to run work on each: cached, and on any executor."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from linreg.base.parallel import ordered_map, threads
from linreg.base.settings import Reading
from linreg.base.storage import digest
from linreg.sources.discovery import discover
from linreg.sources.partition import Partition
from linreg.summaries.cache import Cache

T = TypeVar("T")

_LARGE_BYTES = 16 * 2**20  # a reader of such a file holds much memory of its own


@dataclass(frozen=True)
class Job(Generic[T]):
    source: Partition
    function: Callable[..., T]
    arguments: tuple[object, ...]
    key: str = ""
    # Joins the results for a source's shares, in order. Without it, the source is read whole.
    merge: Callable[[list[T]], T] | None = None

    @property
    def size(self) -> int:
        """The stored bytes of its source, or 0 if that is no file."""
        return getattr(self.source, "size", 0)

    def work(self) -> T:
        return self.function(self.source, *self.arguments)


# Does jobs, here or elsewhere, and yields their results in order.
Executor = Callable[[Sequence[Job[Any]]], Iterator[Any]]


def on_threads(jobs: Sequence[Job[T]]) -> Iterator[T]:
    """Few or large sources are taken in turn, each spreading its own batches over the cores."""
    are_small = sum(job.size for job in jobs) < len(jobs) * _LARGE_BYTES
    return (ordered_map if are_small and len(jobs) >= 4 * threads() else map)(Job.work, jobs)


class Dataset:
    def __init__(
        self,
        sources: Sequence[Partition],
        options: Reading,
        cache: Cache | None = None,
        executor: Executor = on_threads,
    ) -> None:
        self.options, self.cache, self._executor = options, cache, executor
        self.sources = cache.identify(sources) if cache else sources
        self.digests = {source.label: source.digest for source in self.sources} if cache else {}
        self.read_labels: set[str] = set()
        self.out_of_window: set[str] = set()

    @classmethod
    def open(
        cls,
        locations: Iterable[str],
        options: Reading,
        cache: Path | None = None,
        executor: Executor = on_threads,
    ) -> "Dataset":
        return cls(discover(locations, options), options, Cache(cache) if cache else None, executor)

    @property
    def label(self) -> str:
        more = len(self.sources) - 1
        return self.sources[0].label + (f" (and {more:,} more)" if more else "")

    def jobs(
        self,
        function: Callable[..., T],
        *arguments: object,
        sources: Sequence[Partition] | None = None,
        merge: Callable[[list[T]], T] | None = None,
    ) -> list[Job[T]]:
        """`function(source, *arguments)` for each source, keyed by all that its result rests on."""
        what = digest(function.__name__, arguments) if self.cache else ""
        jobs = []
        for source in self.sources if sources is None else sources:
            key = what and digest(what, source.label, source.version)
            jobs.append(Job(source, function, arguments, key, merge))
        return jobs

    def each(
        self,
        function: Callable[..., T],
        sources: Sequence[Partition],
        *arguments: object,
        merge: Callable[[list[T]], T] | None = None,
    ) -> Iterator[T]:
        """`function(source, *arguments)` for each source, for results not worth caching."""
        return self._executor([Job(source, function, arguments, merge=merge) for source in sources])

    def run(self, jobs: Sequence[Job[T]], kind: type[T]) -> Iterator[T]:
        """Each job's result, in order. Only those that are not cached read their source."""
        cache = self.cache
        stored = [(job, cache is not None and cache.has(job.key)) for job in jobs]
        fresh = self._executor([job for job, known in stored if not known])
        for job, known in stored:
            result = cache.get(job.key, kind) if cache and known else None
            if result is None:
                result = job.work() if known else next(fresh)
                self.read_labels.add(job.source.label)
                if cache:
                    cache.put(job.key, result)
            yield result
