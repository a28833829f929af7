"""The largest product of some potentials, found and proved by toulbar2.

It runs in a process of its own, as it has global state, prints, takes over signals and knows no memory limit.
"""

from __future__ import annotations

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from pgm_engine.arrays import Ints
from pgm_engine.engines.potentials import Potential
from pgm_engine.errors import Argument, TooLargeError
from pgm_engine.interrupts import STOPS
from pgm_engine.resources import format_bytes, memory_budget

UNIT = 1e-9
"""toulbar2 adds whole numbers, so each potential's logarithms are rounded to this."""
CELL_BYTES = 100
_MOST_COST = 10**17
"""Below toulbar2's own bound on a sum of costs."""
_LIBRARY_BYTES = 40e6
"""What the process holds before it reads a problem."""

# A search that a signal or its timer ends returns its best so far, or nothing, just as a finished one does.
_PROGRAM = """
import json, sys, pytoulbar2
problem, answer, seconds = sys.argv[1:]
solver = pytoulbar2.CFN()
try:
    solver.Read(problem)
    found = solver.Solve(timeLimit=int(seconds))
    proved = not solver.Option.limited and (not found or solver.GetDDualBound() >= solver.GetUB())
except solver.Contradiction:
    found, proved = None, True
with open(answer, "w") as file:
    json.dump([found and found[0], proved], file)
"""


def is_installed() -> bool:
    return importlib.util.find_spec("pytoulbar2") is not None


def maximise(
    cards: Sequence[int], potentials: Sequence[Potential], memory_limit: float | None, seconds: int
) -> dict[int, int] | None:
    """The best code of each variable in a scope, or None if the product is 0 everywhere.

    Without a proof within the memory limit and `seconds` of processor time, it raises `TooLargeError`.
    """
    if any(logs.max() == -np.inf for _, logs in potentials):
        return None
    if not potentials:
        return {}
    cap = _MOST_COST // len(potentials)
    costs = [_costs(potential, cap) for potential in potentials]
    numbers = {v: k for k, v in enumerate(sorted({v for scope, _ in potentials for v in scope}))}
    scopes = [[numbers[v] for v in scope] for scope, _ in potentials]
    with tempfile.TemporaryDirectory() as folder:
        _write(Path(folder, "problem.wcsp"), [cards[v] for v in numbers], scopes, costs)
        codes = _solve(Path(folder), memory_budget(memory_limit), seconds)
    if codes is None:
        return None
    # Capping only lowers costs, so a best answer that met no cap is also best without them.
    if any(own[tuple(codes[k] for k in scope)] == cap for scope, own in zip(scopes, costs, strict=True)):
        raise TooLargeError(
            f"toulbar2 cannot prove an explanation best, as it needs a weight below exp(-{cap * UNIT:.3g}) "
            "of its table's largest."
        )
    return dict(zip(numbers, codes, strict=True))


def _costs(potential: Potential, cap: int) -> Ints:
    """How far each logarithm is below the largest, in units and at most `cap`. A zero's is -1."""
    gaps = potential.logs.max() - potential.logs
    costs = np.rint(np.minimum(gaps, 2 * cap * UNIT) / UNIT).astype(np.int64)
    return np.where(gaps == np.inf, -1, np.minimum(costs, cap))


def _write(path: Path, cards: list[int], scopes: list[list[int]], costs: list[Ints]) -> None:
    """In the WCSP format: each table's commonest cost, and then its other cells. `top` forbids a cell."""
    top = 1 + sum(int(own.max()) for own in costs)
    with path.open("w") as file:
        print("problem", len(cards), max(cards), len(scopes), top, file=file)
        print(*cards, file=file)
        for scope, own in zip(scopes, costs, strict=True):
            own = np.where(own < 0, top, own)
            values, counts = np.unique(own, return_counts=True)
            usual = values[counts.argmax()]
            cells = np.nonzero(own != usual)
            print(len(scope), *scope, usual, len(cells[0]), file=file)
            for start in range(0, len(cells[0]), 4096):
                some = tuple(axis[start : start + 4096] for axis in cells)
                rows = np.column_stack([*some, own[some]]).tolist()
                file.writelines(" ".join(map(str, row)) + "\n" for row in rows)


def _solve(folder: Path, limit: float, seconds: int) -> list[int] | None:
    import psutil

    answer, log = folder / "answer.json", folder / "log.txt"
    command = [sys.executable, "-c", _PROGRAM, "problem.wcsp", answer.name, str(seconds)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    late = TooLargeError(f"toulbar2 proved no explanation best in {seconds} seconds.")
    with log.open("wb") as output:
        child = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd=folder, env=environment
        )
    try:
        while child.poll() is None:
            if any(STOPS.get()):
                raise KeyboardInterrupt
            with suppress(psutil.NoSuchProcess):
                process = psutil.Process(child.pid)
                if sum(process.cpu_times()[:2]) > seconds:
                    raise late
                if process.memory_info().rss > limit + _LIBRARY_BYTES:
                    passed = f"toulbar2's search outgrew the {format_bytes(limit)} left of "
                    raise TooLargeError(passed, Argument("memory_limit"), ".")
            time.sleep(0.01)
    finally:
        child.kill()
        child.wait()
    if child.returncode or not answer.exists():
        last = log.read_text(errors="replace").strip().rpartition("\n")[2]
        raise TooLargeError(f"toulbar2 failed with status {child.returncode}: {last}")
    codes, proved = json.loads(answer.read_text())
    if not proved:
        raise late
    return None if codes is None else list(codes)
