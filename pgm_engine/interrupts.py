"""Answering Ctrl-C while compiled code runs.

Python takes a signal only on the main thread, and only between its own instructions. So a long call runs
on another thread while the caller waits. If the wait is interrupted, the caller leaves at once, and raises
a flag that stops the work it has abandoned.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import ParamSpec, TypeVar

import numpy as np

from pgm_engine.arrays import Flags, Ints

P = ParamSpec("P")
R = TypeVar("R")

_LONG_WORK = 1e8
"""Inner-loop turns that take a second at their slowest, and at their quickest hide the cost of a thread."""

STOPS: ContextVar[tuple[Flags, ...]] = ContextVar("stops", default=())
"""A flag (1,) for each caller that waits for this thread, directly or not."""

STOP_KEY = (ctypes.c_void_p * 2)()
"""A `Py_tss_t`: the thread-local slot in which a kernel finds its flag's address, without the GIL."""
ctypes.pythonapi.PyThread_tss_create(STOP_KEY)


def interruptible(function: Callable[P, R], work: float) -> Callable[P, R]:
    """The way to call a compiled function, or one of NumPy's, for about `work` inner-loop turns."""
    if any(STOPS.get()):
        raise KeyboardInterrupt
    return function if work < _LONG_WORK else partial(aside, function)


def stable_order(keys: Ints) -> Ints:
    """A stable `argsort`, which at its longest is NumPy's slowest call."""
    return interruptible(np.argsort, 20 * len(keys))(keys, kind="stable")


def aside(function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """Call a function on a thread of its own, which cannot delay Ctrl-C or the program's exit."""
    stop, future = np.zeros(1, dtype=bool), Future[R]()

    def run() -> None:
        ctypes.pythonapi.PyThread_tss_set(STOP_KEY, ctypes.c_void_p(stop.ctypes.data))
        try:
            future.set_result(function(*args, **kwargs))
        except BaseException as error:
            future.set_exception(error)

    try:
        threading.Thread(target=run, daemon=True).start()
        return wait_for(future)
    finally:
        stop[0] = True


def wait_for(future: Future[R]) -> R:
    """Its result. The wait is in short stretches, as not every system lets a signal end one."""
    while not future.done():
        if any(STOPS.get()):
            raise KeyboardInterrupt
        with suppress(TimeoutError):
            future.exception(0.05)
    return future.result()
