"""Fair times for solvers that run side by side.

A solver is timed by the CPU clocks of its threads. Work that it only happens to trigger first, such
as compiling a kernel, is set aside and reported on its own.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class _Aside(threading.local):
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self.delegated = 0.0


_aside = _Aside()


def charge(seconds: float, aside: dict[str, float]) -> None:
    """Counts, for the current thread, time that another one worked for it."""
    _aside.delegated += seconds + sum(aside.values())
    for label, spent in aside.items():
        _aside.seconds[label] = _aside.seconds.get(label, 0.0) + spent


@contextmanager
def set_aside(label: str) -> Iterator[None]:
    watch = Stopwatch()
    try:
        yield
    finally:
        _aside.seconds[label] = watch.seconds() + _aside.seconds.get(label, 0.0)


class Stopwatch:
    """CPU seconds of the current thread, less what was set aside."""

    def __init__(self) -> None:
        self._start = time.thread_time() + _aside.delegated
        self._before = dict(_aside.seconds)

    def aside(self) -> dict[str, float]:
        return {key: spent - self._before.get(key, 0) for key, spent in _aside.seconds.items()}

    def seconds(self) -> float:
        return time.thread_time() + _aside.delegated - self._start - sum(self.aside().values())
