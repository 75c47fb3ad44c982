"""Ordered, bounded work on threads, and the hooks by which a caller watches or stops it."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import chain, islice
from typing import Any, TypeVar

from linreg.base.timing import charge, cpu_seconds

T = TypeVar("T")
R = TypeVar("R")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

# Set by a caller that is shutting down: signals reach only the main thread.
stop_requested = threading.Event()
# Each is told what long work is doing.
watchers: list[Callable[[str], None]] = []

_thread = threading.local()
_blas_lock = threading.Lock()
_blas_limits: list[Any] = []


class StoppedError(RuntimeError):
    """Work ended early because its caller is shutting down."""


def checkpoint(doing: str | None = None) -> None:
    if stop_requested.is_set():
        raise StoppedError("interrupted")
    if doing:
        for watcher in watchers:
            watcher(doing)


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Keeps BLAS from competing with our threads. The limit is global, so it is counted."""
    with _blas_lock:
        _blas_limits.append(None if _blas_limits else _blas().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _blas_lock:
            if limit := _blas_limits.pop():
                limit.restore_original_limits()


def ordered_map(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map` on all cores, holding only a few items at once. Nested calls run in place."""
    remaining = iter(items)
    head = list(islice(remaining, 2))
    alone = len(head) < 2 or getattr(_thread, "in_pool", False)
    queue = chain((head.pop(0) for _ in range(len(head))), remaining)
    if alone:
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
    pool = ThreadPoolExecutor(CORES, initializer=setattr, initargs=(_thread, "in_pool", True))
    with single_threaded_blas():
        try:
            for item in queue:
                checkpoint()
                pending.append(pool.submit(timed, item))
                if len(pending) > CORES + 1:
                    yield oldest()
            while pending:
                yield oldest()
        finally:
            pool.shutdown(cancel_futures=True)
