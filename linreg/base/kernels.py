"""Numba kernels that release the GIL and are cached on disk, where there is a place for it.

Loading numba takes half a second, longer than the interpreter needs for a tiny table. So until
something has loaded it, each kernel does its first few cells uncompiled, with the same result.
A logged model may run where there is no numba, and then does them all so.
"""

import sys
import threading
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from linreg.base.timing import uncounted

P = ParamSpec("P")
R = TypeVar("R")
Function = TypeVar("Function", bound=Callable[..., Any])

INTERPRETED_CELLS = 40_000
_compiling = threading.Lock()


class Kernel(Generic[P, R]):
    """A compiled function whose first argument is an array that measures the work."""

    def __init__(self, function: Callable[P, R], *, reorder: bool = False) -> None:
        self._function, self._reorder = function, reorder
        self._cells = 0
        self._dispatcher: Any = None
        self._compiled: set[tuple[Any, ...]] = set()

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        # Reordered sums round differently when compiled, and results must repeat exactly.
        if not sys.modules.get("numba") and not self._reorder:
            self._cells += np.size(args[0])  # type: ignore[arg-type]
            if self._cells < INTERPRETED_CELLS or not find_spec("numba"):
                with np.errstate(all="ignore"):
                    return self._function(*args, **kwargs)
        signature = _kind(args)
        if signature not in self._compiled:
            self._compile(args)
            self._compiled.add(signature)
        result: R = self._dispatcher(*args)
        return result

    def _compile(self, args: tuple[Any, ...]) -> None:
        with _compiling, uncounted():
            import numba

            _register_helpers(self._function.__module__)
            jit = partial(
                numba.njit,
                self._function,
                nogil=True,
                error_model="numpy",
                fastmath={"reassoc", "contract"} if self._reorder else False,
            )
            types = tuple(numba.typeof(arg) for arg in args)
            try:
                self._dispatcher = self._dispatcher or jit(cache=True)
                self._dispatcher.compile(types)
            except (RuntimeError, OSError):  # numba found no folder to cache in, or a full one
                self._dispatcher = jit(cache=False)
                self._dispatcher.compile(types)


@cache
def _register_helpers(module: str) -> None:
    from numba.extending import register_jitable

    for each in list(vars(sys.modules[module]).values()):
        if getattr(each, "is_kernel_helper", False):
            register_jitable(each)


def _kind(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.dtype, value.flags.num
    return tuple(map(_kind, value)) if isinstance(value, tuple) else type(value)


def kernel(function: Callable[P, R]) -> Kernel[P, R]:
    """A kernel with strict IEEE arithmetic."""
    return Kernel(function)


def vector_kernel(function: Callable[P, R]) -> Kernel[P, R]:
    """A kernel whose sums may be reordered, so that they vectorise. It is always compiled."""
    return Kernel(function, reorder=True)


def kernel_helper(function: Function) -> Function:
    """Lets kernels of the same module call a plain function."""
    vars(function)["is_kernel_helper"] = True
    return function
