"""Timing and reporting, shared by the suites.

A suite is a module with `run(data: Path)`, which yields `Table`s. `data` is a folder of public files.
"""

from __future__ import annotations

import gzip
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy  # noqa: F401 (its BLAS must be loaded to be found)
from threadpoolctl import threadpool_info


@dataclass
class Table:
    """One table of figures. `key` names its place in docs/performance.md."""

    key: str
    header: list[str]
    rows: list[list[str]] = field(default_factory=list)
    summary: str = ""
    after_writing: Callable[[], None] = lambda: None
    """Redraws a picture of the same figures."""

    def add(self, *cells: object) -> None:
        self.rows.append([str(cell) for cell in cells])

    def markdown(self) -> str:
        rule = ["---", *["---:"] * (len(self.header) - 1)]
        lines = ["| " + " | ".join(row) + " |" for row in [self.header, rule, *self.rows]]
        return "\n".join([*lines, "", self.summary]).strip()


def seconds(call: Callable[[], Any], budget: float = 0.5, warm_up: bool = True) -> float:
    """The median time of a call, repeated for about `budget` seconds."""
    if warm_up:
        call()
    times, total = list[float](), 0.0
    # Three runs, so that one pause of the garbage collector cannot be the median.
    while total < budget or (warm_up and len(times) < 3):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
        total += times[-1]
    return statistics.median(times)


def duration(time_taken: float) -> str:
    for unit, scale in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9)):
        if time_taken >= scale * 0.9995 or unit == "ns":
            return f"{time_taken / scale:.3g} {unit}"
    raise AssertionError


def ratio(value: float) -> str:
    return f"{value:,.0f}x" if value >= 20 else f"{value:.1f}x"


def summary(ratios: Iterable[float]) -> str:
    ratios = list(ratios)
    return f"Geometric mean {ratio(statistics.geometric_mean(ratios))}, lowest {ratio(min(ratios))}."


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """A plain copy of a `.gz` file, for peers that cannot read one."""
    if path.suffix != ".gz":
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder, path.stem)
        plain.write_bytes(gzip.decompress(path.read_bytes()))
        yield plain


def peak_resident() -> int:
    """Of this process alone: `ru_maxrss` would start from that of the process that launched it."""
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def blas_threads() -> int:
    return min(
        (found["num_threads"] for found in threadpool_info() if found["user_api"] == "blas"), default=1
    )
