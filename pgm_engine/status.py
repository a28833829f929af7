"""Saying on a terminal what a long wait is for."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def working(message: str) -> Iterator[Callable[[str], None]]:
    """On a terminal, say what is going on if the block takes more than a moment.

    It gives a function to call with a newer message.
    """
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda _: None
        return
    shown: list[bool] = []

    def show() -> None:
        shown.append(True)
        print(f"\r\x1b[K{message}...", end="", file=sys.stderr, flush=True)

    def update(newer: str) -> None:
        nonlocal message
        message = newer
        if shown:
            show()

    timer = threading.Timer(0.8, show)
    timer.start()
    try:
        yield update
    finally:
        timer.cancel()
        timer.join()
        if shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
