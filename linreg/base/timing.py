"""Fair times for solvers that run side by side: the CPU clocks of the threads that work for one."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_account = threading.local()


def cpu_seconds() -> float:
    return time.thread_time() + getattr(_account, "seconds", 0.0)


def charge(seconds: float) -> None:
    """Counts, for the current thread, time that another one worked for it."""
    _account.seconds = getattr(_account, "seconds", 0.0) + seconds


@contextmanager
def uncounted() -> Iterator[None]:
    """For shared work that a solver only happens to trigger first, such as compiling."""
    start = cpu_seconds()
    try:
        yield
    finally:
        charge(start - cpu_seconds())
