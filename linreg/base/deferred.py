"""A value that is computed when it is first needed."""

import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Deferred(Generic[T]):
    """Once computed, or pickled, it lets go of all that the computation needed."""

    def __init__(self, value: T, compute: Callable[[], T] | None = None) -> None:
        self._value, self._compute, self._lock = value, compute, threading.Lock()

    def get(self) -> T:
        with self._lock:
            if self._compute:
                self._value, self._compute = self._compute(), None
        return self._value

    def __reduce__(self) -> tuple[Any, ...]:
        return Deferred, (self.get(),)
