"""Saying on a terminal what a long wait is for."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def working(message: str) -> Iterator[None]:
    """On a terminal, say what is going on if the block takes more than a moment."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield
        return
    shown = []

    def show() -> None:
        shown.append(True)
        print(f"\r\x1b[K{message}...", end="", file=sys.stderr, flush=True)

    timer = threading.Timer(0.8, show)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        if shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
