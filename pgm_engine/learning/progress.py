"""A progress bar for EM, on a terminal."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from pgm_engine.learning.em import Run

_PATIENCE = 0.5
"""Seconds before the bar appears, so that quick fits print nothing."""


@contextmanager
def watcher(shown: bool | None, max_iter: int, starts: int) -> Iterator[Callable[[Run], None]]:
    """A function to call after each update. By default the bar shows if standard error is a terminal."""
    if not (sys.stderr and (sys.stderr.isatty() if shown is None else shown)):
        yield lambda _: None
        return
    begun, best = time.monotonic(), -float("inf")
    bar: Any = None
    with ExitStack() as stack:

        def watch(run: Run) -> None:
            nonlocal bar, best
            best = max(best, run.point.log_likelihood)
            if bar is None and time.monotonic() - begun > _PATIENCE:
                from rich.console import Console
                from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

                columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
                bar = stack.enter_context(Progress(*columns, console=Console(stderr=True), transient=True))
                bar.add_task("", total=max_iter)
            if bar is not None:
                what = f"EM from {starts} starts" if starts > 1 else "EM"
                bar.update(0, completed=run.updates, description=f"{what}: log-likelihood {best:,.2f}")

        yield watch
