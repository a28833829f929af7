"""Whole processes, against the least that any NumPy program takes."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pgm_engine as pgm
from benchmarks.harness import Table, duration, ratio, seconds

MODELS = Path(__file__).parent.parent / "models"


def process(*command: object, cache: str | None = None, repeat: bool = True) -> float:
    environment = os.environ | ({"NUMBA_CACHE_DIR": cache} if cache else {})
    words = [str(word) for word in command]
    return seconds(
        lambda: subprocess.run(words, env=environment, check=True, capture_output=True),
        repeat or 1e-9,
        repeat,
    )


def run(data: Path) -> Iterator[Table]:
    shell, munin = Path(sys.executable).with_name("pgm"), data / "networks" / "munin.bif.gz"
    name, labels = list(pgm.load(munin).states.items())[-1]
    table = Table("shell", ["Process", "Nothing compiled yet", "Afterwards", "Over importing NumPy"])
    floor = process(sys.executable, "-c", "import numpy")
    table.add('`python -c "import numpy"`', "", duration(floor), "")
    with tempfile.TemporaryDirectory() as folder:
        rows, rolls = Path(folder, "rows.csv"), Path(folder, "rolls.csv")
        pgm.sample(pgm.example("asia"), 1000, seed=0).to_csv(rows, index=False)
        pgm.sample(pgm.example("casino"), 300, seed=0)[["roll"]].to_csv(rolls, index=False)
        commands = {
            "`pgm query` on asia": ["query", MODELS / "asia.yaml"],
            "`pgm query` on munin, with a finding": ["query", munin, "-e", f"{name}={labels[0]}"],
            "`pgm fit` of asia to 1,000 rows": ["fit", MODELS / "asia.yaml", rows],
            "`pgm smooth` of 300 steps": ["smooth", MODELS / "casino.yaml", rolls],
        }
        for k, (title, words) in enumerate(commands.items()):
            cache = str(Path(folder, f"cache{k}"))
            first, later = (
                process(shell, *words, cache=cache, repeat=False),
                process(shell, *words, cache=cache),
            )
            table.add(title, duration(first), duration(later), ratio(later / floor))
    yield table
