"""Numba kernels that release the GIL and are cached on disk, where there is a place for it.

Loading numba takes half a second, longer than the interpreter needs for a tiny table. So a
short-lived process can let the same functions run uncompiled for a small allowance of work.
"""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from linreg.base.timing import uncounted

P = ParamSpec("P")
R = TypeVar("R")
Function = TypeVar("Function", bound=Callable[..., Any])

INTERPRETED_CELLS = 40_000
_compiling = threading.Lock()
_unregistered_helpers: list[Callable[..., Any]] = []


class Kernel(Generic[P, R]):
    """A compiled function whose first argument is an array that measures the work."""

    _allowance = 0

    def __init__(self, function: Callable[P, R], *, reorder: bool = False) -> None:
        self._function = function
        self._reorder = reorder
        self._dispatcher: Any = None
        self._compiled: set[tuple[Any, ...]] = set()

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        # Reordered sums round differently when compiled, and results must repeat exactly.
        if Kernel._allowance > 0 and not self._reorder:
            Kernel._allowance -= np.size(args[0])  # type: ignore[arg-type]
            if Kernel._allowance > 0:
                with np.errstate(all="ignore"):
                    return self._function(*args, **kwargs)
        signature = _kinds(args)
        if signature not in self._compiled:
            self._compile(args)
            self._compiled.add(signature)
        result: R = self._dispatcher(*args)
        return result

    def _compile(self, args: tuple[Any, ...]) -> None:
        with _compiling, uncounted():
            import numba
            from numba.extending import register_jitable

            Kernel._allowance = 0
            while _unregistered_helpers:
                register_jitable(_unregistered_helpers.pop())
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


def _kinds(values: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(
        (each.dtype, each.flags.num)
        if isinstance(each, np.ndarray)
        else _kinds(each)
        if isinstance(each, tuple)
        else type(each)
        for each in values
    )


def interpret_small_work() -> None:
    Kernel._allowance = INTERPRETED_CELLS


def kernel(function: Callable[P, R]) -> Kernel[P, R]:
    """A kernel with strict IEEE arithmetic."""
    return Kernel(function)


def vector_kernel(function: Callable[P, R]) -> Kernel[P, R]:
    """A kernel whose sums may be reordered, so that they vectorise. It is always compiled."""
    return Kernel(function, reorder=True)


def kernel_helper(function: Function) -> Function:
    """Lets kernels call a plain function."""
    _unregistered_helpers.append(function)
    return function
