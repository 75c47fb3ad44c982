"""Ordered, bounded work on threads, and the hooks by which a caller watches or stops it."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import chain, islice
from typing import Any, NamedTuple, TypeVar

from linreg.base.timing import charge, cpu_seconds

T = TypeVar("T")
R = TypeVar("R")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Supervisor(NamedTuple):
    """The caller of long work. It follows that work onto other threads, and no further."""

    stop: threading.Event | None = None  # signals reach only the main thread
    tell: Callable[[str], None] | None = None  # hears what the work is doing
    threads: int = CORES  # how many the work may keep busy


_supervisor = ContextVar("supervisor", default=Supervisor())  # noqa: B039  (it is immutable)


class StoppedError(RuntimeError):
    """Work ended early because its caller is shutting down."""


@contextmanager
def supervised(**changes: Any) -> Iterator[None]:
    """Sets fields of the `Supervisor` for the work in this block."""
    token = _supervisor.set(_supervisor.get()._replace(**changes))
    try:
        yield
    finally:
        _supervisor.reset(token)


def threads() -> int:
    return _supervisor.get().threads


def is_stopping() -> bool:
    return bool((stop := _supervisor.get().stop) and stop.is_set())


def checkpoint(doing: str | None = None) -> None:
    if is_stopping():
        raise StoppedError("interrupted")
    if doing and (tell := _supervisor.get().tell):
        tell(doing)


@cache
def _blas(has_scipy: bool) -> Any:
    """The BLAS libraries that are loaded. SciPy brings its own, and is imported late."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Keeps BLAS from competing with our threads. Only the call that set the limit lifts it."""
    loaded = _blas("scipy.linalg" in sys.modules)
    limited = [(blas, threads) for blas in loaded if (threads := blas.num_threads or 1) > 1]
    for blas, _ in limited:
        blas.set_num_threads(1)
    try:
        yield
    finally:
        for blas, threads in limited:
            blas.set_num_threads(threads)


def ordered_map(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map` on threads, holding only a few items at once. Nested calls run in place."""
    remaining = iter(items)
    head = list(islice(remaining, 2))
    queue = chain((head.pop(0) for _ in range(len(head))), remaining)
    if len(head) < 2 or threads() == 1:
        for item in queue:
            checkpoint()
            yield function(item)
        return

    def timed(item: T) -> tuple[R, float]:
        start = cpu_seconds()
        return function(item), cpu_seconds() - start

    def oldest() -> R:
        result, seconds = pending.popleft().result()
        charge(seconds)
        return result

    pending: deque[Future[tuple[R, float]]] = deque()
    inherited = _supervisor.get()._replace(threads=1)
    pool = ThreadPoolExecutor(threads(), initializer=_supervisor.set, initargs=(inherited,))
    with single_threaded_blas():
        try:
            for item in queue:
                checkpoint()
                pending.append(pool.submit(timed, item))
                if len(pending) > threads() + 1:
                    yield oldest()
            while pending:
                yield oldest()
        finally:
            pool.shutdown(cancel_futures=True)
