"""Kernels are plain Python functions that Numba compiles on first use and caches on disk.

Numba is imported only then. A kernel may call any plain function of this package, which is
compiled along with it.
"""

from __future__ import annotations

import os
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FunctionType
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from pgm_engine.interrupts import aside, interruptible
from pgm_engine.resources import collector_paused
from pgm_engine.status import working

P = ParamSpec("P")
R = TypeVar("R")

# Reassociation lets sums vectorise. The flags that assume no NaN or infinity stay off.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
_FIRST_QUERY = {"annealing", "cases", "elimination", "passes", "program", "semiring"}
"""The modules whose helpers compile the quick way. That can change a kernel's speed, so time any new one."""
_INTERPRETED_WORK = 100_000
"""Inner-loop turns that Python runs in less time than Numba takes to load."""

# Constants are compiled in, wherever they stand. The files are read now, as an upgrade may replace them.
_SOURCES = [*sorted(Path(__file__).parents[1].rglob("*.py")), Path(__file__).parents[2] / "arrays.py"]
_SOURCE_DIGEST = zlib.crc32(b"".join(map(Path.read_bytes, _SOURCES)))

_lock = threading.RLock()
_registered: set[FunctionType] = set()
_allowance = -1.0

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class Kernel(Generic[P, R]):
    """A function with a compiled form. Calling it runs the compiled form, without the GIL."""

    def __init__(self, function: Callable[P, R]) -> None:
        self.python = function
        self.__doc__ = function.__doc__
        self._compiled: Callable[P, R] | None = None

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return interruptible(self._compiled or aside(self._compile), 0)(*args, **kwargs)

    def sized(self, work: float) -> Callable[P, R]:
        """The form to use for a job of about `work` inner-loop turns. See `one_off`."""
        global _allowance
        if work > _allowance or self._compiled:
            return interruptible(self._compiled or aside(self._compile), work)
        _allowance -= work
        return _interpreted(self.python)

    @property
    def loaded(self) -> bool:
        """Whether calls now take the compiled form."""
        return self._compiled is not None

    def address(self, *args: P.args, **_: P.kwargs) -> int:
        """That of its machine code for arguments of these types, or 0 if Numba is off. See `by_address`."""
        dispatcher: Any = self._compiled or aside(self._compile)
        if not hasattr(dispatcher, "overloads"):
            return 0
        types = tuple(map(dispatcher.typeof_pyval, args))
        if types not in dispatcher.overloads:
            dispatcher.compile(types)
        result = dispatcher.overloads[types]
        return int(result.library.get_pointer_to_function(result.fndesc.mangled_name))

    def _compile(self) -> Callable[P, R]:
        global _allowance
        with _lock:
            if self._compiled is None:
                _allowance = min(_allowance, _INTERPRETED_WORK / 4)
                self._compiled = _dispatcher(self.python)
            return self._compiled


def kernel(function: Callable[P, R]) -> Kernel[P, R]:
    """Mark a function as an entry point into compiled code."""
    return Kernel(function)


def borrowing(function: Callable[P, R]) -> Callable[P, R]:
    """Mark a function that allocates nothing, so that it and its helpers need not count references.

    Numba otherwise makes atomic updates whenever an array is passed on, which in a short loop cost more
    than the arithmetic.
    """
    function.options = {"_nrt": False}  # type: ignore[attr-defined]
    return function


def inlined(function: Callable[P, R]) -> Callable[P, R]:
    """As `borrowing`, for the body of a hot loop, which must not pay for a call either."""
    function.options = {"_nrt": False, "forceinline": True}  # type: ignore[attr-defined]
    return function


@contextmanager
def one_off() -> Iterator[None]:
    """Inside this block small jobs run uncompiled, which suits a process that answers once and exits."""
    global _allowance
    _allowance = _INTERPRETED_WORK
    try:
        yield
    finally:
        _allowance = -1.0


def is_one_off() -> bool:
    """Whether this is inside `one_off`, where a kernel that saves little is not worth loading."""
    return _allowance >= 0


def _interpreted(function: Callable[P, R]) -> Callable[P, R]:
    return np.errstate(all="ignore")(function)


def _dispatcher(function: Callable[P, R]) -> Callable[P, R]:
    import json

    import numba
    from numba.extending import register_jitable

    from pgm_engine.kernels.compiling.cache import Cache
    from pgm_engine.kernels.compiling.helpers import register_unoptimised

    if numba.config.DISABLE_JIT:
        return _interpreted(function)
    helpers = _helpers(function)
    for helper in helpers - _registered:
        if hasattr(helper, "register"):  # it brings a compiled form of its own
            helper.register()
        elif helper.__module__.rpartition(".")[2] in _FIRST_QUERY:
            register_unoptimised(helper, options_of(helper))
        else:
            register_jitable(**options_of(helper))(helper)
    _registered.update(helpers)

    dispatcher = numba.njit(function, nogil=True, **options_of(function))
    with suppress(RuntimeError):  # no folder that the cache could use is writable
        dispatcher._cache = Cache(
            function, json.dumps([_SOURCE_DIGEST, options_of(function)], default=sorted)
        )
    compile_signature = dispatcher.compile

    def announced(signature: object) -> object:
        with _lock, working("Compiling fast code, which is kept for next time"), collector_paused():
            return compile_signature(signature)

    dispatcher.compile = lambda signature: aside(announced, signature)
    compiled: Callable[P, R] = dispatcher
    return compiled


def options_of(function: object) -> dict[str, Any]:
    """What Numba compiles a function with."""
    return _OPTIONS | getattr(function, "options", {})


def _helpers(function: Callable[..., object]) -> set[FunctionType]:
    """The plain functions of this package that `function` calls, directly or not."""
    helpers: set[FunctionType] = set()
    callers = [function]
    while callers:
        caller = callers.pop()
        for name in caller.__code__.co_names:
            callee = caller.__globals__.get(name)
            if not isinstance(callee, FunctionType) or callee in helpers:
                continue
            if callee.__module__.startswith("pgm_engine.kernels."):
                helpers.add(callee)
                callers.append(callee)
    return helpers
