"""Whole processes, against the least that any NumPy program takes."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path

import numpy as np

import pgm_engine as pgm
from benchmarks.growth import banded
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


def every_command(folder: Path, scale: int) -> dict[str, str]:
    """A line for each command, on 200 nodes, 20,000 rows or 20,000 steps, times `scale`."""
    size, count = 200 * scale, 20_000 * scale
    pgm.save(pgm.from_dict(banded(size)), folder / "large.yaml")
    pgm.save(net := pgm.from_dict(banded(20)), folder / "small.yaml")
    rows = pgm.sample(net, count, seed=0)
    rows.mask(np.random.default_rng(0).random(rows.shape) < 0.1).to_csv(folder / "gaps.csv", index=False)
    rows.to_csv(folder / "whole.csv", index=False)
    for name, column in (("regimes", "return"), ("phrases", "sound")):
        pgm.save(pgm.example(name), folder / f"{name}.yaml")
        pgm.sample(pgm.example(name), count, seed=0)[[column]].to_csv(folder / f"{name}.csv", index=False)
    seen, table, series = f"-e n{size - 1}=a -e n9=b", "small.yaml gaps.csv", "regimes.yaml regimes.csv"
    return {
        "check": "large.yaml",
        "convert": "large.yaml out.bif",
        "draw": "large.yaml -o out.dot",
        "query": f"large.yaml {seen}",
        "joint": f"large.yaml n1 n50 {seen}",
        "mpe": f"large.yaml {seen}",
        "top-explanations": f"large.yaml 5 {seen}",
        "marginal-map": f"large.yaml n1 n50 {seen}",
        "explain": f"large.yaml n7 {seen}",
        "value-of-information": f"large.yaml n7 {seen}",
        "sensitivity": f"large.yaml n7 a {seen}",
        "score": f"{table} -o out.csv",
        "predict": f"{table} n7 -o out.csv",
        "impute": f"{table} -o out.csv",
        "sample": f"small.yaml {count} -o out.csv",
        "fit": f"{table} -o out.yaml",
        "learn-structure": "whole.csv -o out.yaml",
        "filter": f"{series} -o out.csv",
        "smooth": f"{series} -o out.csv",
        "viterbi": f"{series} -o out.csv",
        "forecast": f"{series} 5",
        "sample-paths": f"{series} -o out.csv",
        "parse": "phrases.yaml phrases.csv",
    }


def growth(shell: Path) -> Table:
    table, times = Table("growth-shell", ["Command", "Usual size", "Ten times that"]), defaultdict(list)
    for scale in (1, 10):
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            for name, line in every_command(Path(folder), scale).items():
                # The first run may have to compile.
                runs = [process(shell, name, *line.split(), repeat=False) for _ in range(2)]
                times[name].append(duration(min(runs)))
    for name, found in times.items():
        table.add(f"`pgm {name}`", *found)
    return table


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
    yield growth(shell)
