"""How much memory and how many threads a job may use."""

from __future__ import annotations

import functools
import gc
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from numbers import Real
from pathlib import Path
from typing import TypeVar

import numpy as np

from pgm_engine.arrays import Flags
from pgm_engine.errors import Argument, Part, PGMError, TooLargeError, whole_number
from pgm_engine.interrupts import STOPS, wait_for

T = TypeVar("T")
R = TypeVar("R")

MOST_TASKS = 256
"""A larger wave of tasks would save no time."""

DEFAULT_TIME_LIMIT = 3600.0
TIME_LIMIT = ContextVar("time_limit", default=DEFAULT_TIME_LIMIT)
"""The most seconds of estimated work that exact inference on one case may start on."""

_threads: int | None = None


@functools.cache
def default_memory_limit() -> int:
    """Half of the least of physical memory, the container's limit and the address-space limit."""
    import psutil

    limits = [psutil.virtual_memory().total]
    for file in _cgroup_limit_files():
        with suppress(OSError, ValueError):
            limits.append(int(file.read_text()))
    with suppress(ImportError):
        import resource

        limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return int(min(limit for limit in limits if limit > 0)) // 2


def _cgroup_limit_files() -> Iterator[Path]:
    root = Path("/sys/fs/cgroup")
    yield root / "memory/memory.limit_in_bytes"
    yield root / "memory.max"
    with suppress(OSError):
        group = Path(Path("/proc/self/cgroup").read_text().rpartition("::/")[2].strip())
        yield from (root / folder / "memory.max" for folder in (group, *group.parents))


class _Rest(float):
    """What is left of a limit, of which `spent` bytes are taken."""

    __slots__ = ("spent",)
    spent: int


def memory_budget(memory_limit: float | None) -> float:
    """The bytes that a verb may use, given its `memory_limit` argument."""
    if memory_limit is None:
        return default_memory_limit()
    if not isinstance(memory_limit, _Rest) and not (isinstance(memory_limit, Real) and memory_limit > 0):
        raise PGMError(Argument("memory_limit"), f" must be a positive number of bytes, not {memory_limit!r}")
    return memory_limit


def require_memory(needed: float, memory_limit: float | None, job: str, *advice: Part) -> float:
    """Refuse a job that needs more bytes than the limit, or return the limit for the rest of the job."""
    limit = memory_budget(memory_limit)
    spent = limit.spent if isinstance(limit, _Rest) else 0
    if needed > limit:
        needed, limit = needed + spent, limit + spent
        message = f"{job} needs {format_bytes(needed)}, and the limit is {format_bytes(limit)}.".lstrip()
        raise TooLargeError(message + " " * any(advice), *advice, needed=needed, limit=limit)
    rest = _Rest(limit - needed)
    rest.spent = spent + int(needed)
    return rest


@contextmanager
def collector_paused() -> Iterator[None]:
    """For work that makes many lasting objects, where the search for cycles would take up to a third."""
    running = gc.isenabled()
    try:
        if running:  # or else another thread, which paused it, may have resumed it just now
            gc.disable()
        yield
    finally:
        if running:
            gc.enable()


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Inside this block, refuse exact inference on a case only if it would take longer than `seconds`.

    The time is estimated from the plan, for one core, and a job that has started is never cut short.

    Args:
        seconds: The limit, which is an hour outside any block. With `math.inf`, every job runs.

    Returns:
        A context manager.

    Raises:
        PGMError: `seconds` is not a positive number.

    >>> import pgm_engine as pgm
    >>> with pgm.time_limit(24 * 3600):
    ...     pgm.query(pgm.example("asia"), "smoke")["smoke"]
    {'yes': 0.5, 'no': 0.5}
    """
    if not (isinstance(seconds, Real) and seconds > 0):
        raise PGMError(Argument("time_limit"), f" must be a positive number of seconds, not {seconds!r}")
    token = TIME_LIMIT.set(seconds)
    try:
        yield
    finally:
        TIME_LIMIT.reset(token)


def require_time(nanoseconds: float, job: str, *advice: Part) -> None:
    """Refuse a job whose estimated time is over the limit."""
    if nanoseconds > (limit := 1e9 * TIME_LIMIT.get()):
        needed = f"{job} would take about {format_time(nanoseconds)} on one core"
        raise TooLargeError(f"{needed}, and the limit is {format_time(limit)}. ", *advice)


def format_bytes(count: float) -> str:
    """A size in decimal units, such as `1.5 GB`."""
    power = int(math.log10(max(count, 1)) - math.log10(0.9995)) // 3  # 999.9 kB rounds to 1 MB
    if power > 5:
        return f"about 1e{round(math.log10(count))} bytes"
    return f"{count / 1000**power:.3g} {('bytes', 'kB', 'MB', 'GB', 'TB', 'PB')[power]}"


def format_time(nanoseconds: float) -> str:
    """A rough duration, such as `1.5 us`."""
    for unit, seconds in (("years", 31_557_600), ("days", 86_400), ("h", 3600), ("min", 60)):
        if nanoseconds >= (1e9 if unit == "h" else 2e9) * seconds:
            return f"{float(f'{nanoseconds / 1e9 / seconds:.2g}'):g} {unit}"
    power = min(int(math.log10(max(nanoseconds, 1))) // 3, 3)
    return f"{float(f'{nanoseconds / 1000**power:.2g}'):g} {('ns', 'us', 'ms', 's')[power]}"


def set_threads(count: int | None) -> None:
    """Set the number of threads that one call may use. Results do not depend on it.

    Args:
        count: The number. `None` restores the default: the environment's `PGM_THREADS` or `OMP_NUM_THREADS`,
            or else every core that the process's affinity and its container's quota allow.

    Raises:
        PGMError: `count` is not a whole number, 1 or more.
    """
    global _threads
    _threads = None if count is None else whole_number(count, "the thread count", 1)


def thread_count() -> int:
    """The number of threads that one call may use."""
    if _threads is not None:
        return _threads
    if text := os.environ.get("PGM_THREADS"):
        if not text.isdecimal() or int(text) < 1:
            raise PGMError(f"PGM_THREADS must be a whole number, 1 or more, not {text!r}")
        return int(text)
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(outermost) if outermost.isdecimal() and int(outermost) else _cores()


@functools.cache
def _cores() -> int:
    try:
        from joblib import cpu_count  # slow to import, so only a job with work to share asks
    except RuntimeError:  # the main thread has ended, and Python lets no pool be set up
        return 1
    return int(cpu_count())


@functools.lru_cache(maxsize=1)
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Keyed by process as well, because a forked child inherits the pool but not its threads."""
    return ThreadPoolExecutor(threads, thread_name_prefix="pgm_engine")


def parallel_map(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`function` of each item, in order, on up to `thread_count()` threads. Calls may nest."""
    items = list(items)
    threads = thread_count() if len(items) > 1 else 1
    if threads == 1:
        return [function(item) for item in items]
    pending = list(enumerate(items))[::-1]
    results: dict[int, R] = {}
    failures: dict[int, Exception] = {}
    stop = np.zeros(1, dtype=bool)

    def drain() -> None:
        while not (failures or stop):
            try:
                index, item = pending.pop()
            except IndexError:
                return
            try:
                results[index] = function(item)
            except Exception as error:
                failures[index] = error

    seconds = TIME_LIMIT.get()

    def assist(stops: tuple[Flags, ...]) -> None:
        STOPS.set(stops)
        TIME_LIMIT.set(seconds)
        drain()

    # The caller works too, and waits only for helpers that started, so nesting cannot deadlock.
    helpers = []
    try:
        with suppress(RuntimeError):  # once the main thread has ended, pools take no work
            for _ in range(min(threads, len(items)) - 1):
                helpers.append(_pool(threads - 1, os.getpid()).submit(assist, (*STOPS.get(), stop)))
        drain()
        for helper in helpers:
            if not helper.cancel():
                wait_for(helper)
    finally:
        stop[0] = True
    if failures:
        raise failures[min(failures)]
    return [results.pop(index) for index in range(len(items))]


def in_waves(function: Callable[[T], R], items: Sequence[T], most: int) -> Iterator[R]:
    """As `parallel_map`, with at most `most` items at work or waiting to be read, to bound their memory."""
    for start in range(0, len(items), most):
        yield from parallel_map(function, items[start : start + most])


def tasks_within(spare: float, each: float) -> int:
    """How many tasks of `each` bytes to make a wave of, with `spare` bytes beside the first."""
    return 1 + int(min(spare / max(each, 1), MOST_TASKS - 1))
