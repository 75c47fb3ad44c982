"""The command's process: quick to start, and sure to end."""

import contextlib
import gc
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import NoReturn

INTERRUPTED = 130
_GRACE_SECONDS = 4


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Collecting garbage during large imports finds none, and costs a second."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


class Process:
    def __init__(self) -> None:
        self.stop = threading.Event()
        self.cleanups: list[Callable[[], None]] = []

    def interrupt(self, *_: object) -> None:
        """Unwinds the run on a signal, and ends the process anyway if that takes too long."""
        if self.stop.is_set():
            return
        self.stop.set()
        threading.Timer(_GRACE_SECONDS, self.leave, [INTERRUPTED]).start()
        raise KeyboardInterrupt

    def leave(self, status: int) -> NoReturn:
        """Skips the interpreter's shutdown, which can wait for minutes on a lost server."""
        for finish in (*self.cleanups, sys.stdout.flush, sys.stderr.flush):
            with contextlib.suppress(Exception):
                finish()
        os._exit(status)


def end_children() -> None:
    """But for the shared server, which ends by itself when its last user does."""
    import psutil

    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if "linreg_flows.servers.prefect_main" not in child.cmdline():
                child.kill()


def spare_memory() -> None:
    """Before Arrow is loaded. Its allocator would keep freed batches for a second, or 100 MB."""
    os.environ.setdefault("MIMALLOC_PURGE_DELAY", "10")  # ms; with none, each batch faults anew


def quieten_libraries() -> None:
    """Prefect's logs still reach its UI; the terminal gets one message, not a traceback."""
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_DEBUG_LEVEL", "CRITICAL")
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
