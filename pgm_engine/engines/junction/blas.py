"""Holding BLAS to one thread, as its own threads would cut sums by their number."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

_lock, _process_limit, _users = threading.Lock(), ExitStack(), 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Some libraries have one setting for the process, which the last out restores, and some one a thread."""
    global _users
    blas = _blas()
    with _lock:
        if not _users:
            _on_a_new_thread(lambda: _process_limit.enter_context(blas.limit(limits=1)))
        _users += 1
    try:
        with blas.limit(limits=1):
            yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _on_a_new_thread(_process_limit.close)


@functools.cache
def _blas() -> Any:
    import scipy.linalg.cython_blas  # noqa: F401 (the library that Numba calls must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def _on_a_new_thread(change: Callable[[], object]) -> None:
    """While the thread that limited OpenBLAS lives, threadpoolctl ignores changes from any other."""
    with suppress(RuntimeError):  # Python starts no thread as it shuts down
        thread = threading.Thread(target=change)
        thread.start()
        thread.join()
