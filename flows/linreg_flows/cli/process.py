"""The command's process: quick to start, and sure to end."""

import contextlib
import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import NoReturn

from linreg.base.parallel import stop_requested

INTERRUPTED = 130
_GRACE_SECONDS = 4

cleanups: list[Callable[[], None]] = []


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Collecting garbage during large imports finds none, and costs a second."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def stop_on_signals() -> None:
    """Ctrl-C and SIGTERM unwind the run, and end the process anyway if that takes too long."""

    def interrupt(*_: object) -> None:
        if stop_requested.is_set():
            return
        stop_requested.set()
        timer = threading.Timer(_GRACE_SECONDS, leave, [INTERRUPTED])
        timer.daemon = True
        timer.start()
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGTERM, interrupt)


def leave(status: int) -> NoReturn:
    """Skips the interpreter's shutdown, which can wait for minutes on a lost server."""
    for finish in (*cleanups, sys.stdout.flush, sys.stderr.flush):
        with contextlib.suppress(Exception):
            finish()
    os._exit(status)


def end_children() -> None:
    import psutil

    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            child.kill()


def quieten_libraries() -> None:
    """Prefect's logs still reach its UI; the terminal gets one message, not a traceback."""
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_DEBUG_LEVEL", "CRITICAL")
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
