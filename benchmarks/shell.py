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

import pgm_engine as pgm
from benchmarks.decisions import maintenance
from benchmarks.growth import banded, chain, gaussian_node, noisy_node, table_node, weather, with_gaps
from benchmarks.harness import Table, duration, ratio, seconds

MODELS = Path(__file__).parent.parent / "models"
SERIES = {
    "regimes": ["return"],
    "phrases": ["sound"],
    "tracking": ["east", "north"],
    "demand": ["temperature", "demand"],
}
SIZES = {"Small": (20, 200, 2), "Usual size": (200, 20_000, 2), "Ten times that": (2000, 200_000, 1)}
"""Nodes, rows or steps, and runs. Of two runs, the first may have to compile."""


def process(*command: object, cache: str | None = None, repeat: bool = True) -> float:
    environment = os.environ | ({"NUMBA_CACHE_DIR": cache} if cache else {})
    words = [str(word) for word in command]
    return seconds(
        lambda: subprocess.run(words, env=environment, check=True, capture_output=True),
        repeat or 1e-9,
        repeat,
    )


def write_inputs(size: int, count: int) -> None:
    """In the current folder: models of `size` nodes, and tables of `count` rows or steps."""
    nodes = {"large": table_node, "gaussian": gaussian_node, "noisy": noisy_node}
    models = {name: pgm.from_dict(banded(size, node)) for name, node in nodes.items()}
    models |= {
        "small": pgm.from_dict(banded(20)),
        "diagram": maintenance(size // 4),
        "chain": chain(size // 10),
    }
    rows = pgm.sample(models["small"], count, seed=0)
    tables = {"whole": rows, "gaps": with_gaps(rows, 0.1), "narrow": rows.iloc[:, :10]}
    for name, columns in SERIES.items():
        models[name], inputs = pgm.example(name), weather(count) if name == "demand" else None
        tables[name] = pgm.sample(models[name], count, inputs=inputs, seed=0)[columns]
    for name, model in models.items():
        pgm.save(model, f"{name}.yaml")
    for name, table in tables.items():
        table.to_csv(f"{name}.csv", index=False)


def every_command(size: int, count: int) -> dict[str, str]:
    """The words that each row's title leaves out. A remark follows the title's comma."""
    seen, table, series = f"-e n{size - 1}=a -e n9=b", "small.yaml gaps.csv", "regimes.yaml regimes.csv"
    return {
        "check": "large.yaml",
        "show": "large.yaml",
        "convert": "large.yaml out.bif",
        "draw": "large.yaml -o out.dot",
        "query": f"large.yaml {seen}",
        "query --method loopy": f"large.yaml {seen}",
        "query --method sampling": f"large.yaml {seen} --samples 10000",
        "query, Gaussian network": f"gaussian.yaml -e n{size - 1}=1 -e n9=0",
        "query, noisy-MAX": f"noisy.yaml {seen}",
        "joint": f"large.yaml n1 n{size // 4} {seen}",
        "mpe": f"large.yaml {seen}",
        "top-explanations": f"large.yaml 5 {seen}",
        "marginal-map": f"large.yaml n1 n{size // 4} {seen}",
        "explain": f"large.yaml n7 {seen}",
        "value-of-information": f"large.yaml n7 {seen}",
        "sensitivity": f"large.yaml n7 a {seen}",
        "decide": "diagram.yaml",
        "score": f"{table} -o out.csv",
        "predict": f"{table} n7 -o out.csv",
        "impute": f"{table} -o out.csv",
        "sample": f"small.yaml {count} -o out.csv",
        "fit": f"{table} -o out.yaml",
        "fit --summary": f"{series} -o out.yaml",
        "fit --bootstrap 10": "small.yaml whole.csv -o out.yaml",
        "effect --resamples 10": "small.yaml n3 n9 whole.csv",
        "learn-structure": "whole.csv -o out.yaml",
        "arc-strength --resamples 10": "narrow.csv -o out.csv --model out.yaml",
        "filter": f"{series} -o out.csv",
        "smooth": f"{series} -o out.csv",
        "smooth, Kalman model": "tracking.yaml tracking.csv -o out.csv",
        "smooth, regression with lags": "demand.yaml demand.csv -o out.csv",
        "viterbi": f"{series} -o out.csv",
        "viterbi --top 5": f"{series} -o out.csv",
        "residuals": f"{series} -o out.csv",
        "forecast": f"{series} 5",
        "sample-paths": f"{series} -o out.csv",
        "compare-states": f"{series} 1 2",
        "stationary-distribution": "chain.yaml",
        "parse": "phrases.yaml phrases.csv",
    }


def growth(shell: Path) -> Table:
    table, times = Table("growth-shell", ["Command", *SIZES]), defaultdict(list)
    for size, count, runs in SIZES.values():
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            write_inputs(size, count)
            for title, rest in every_command(size, count).items():
                command, comma, remark = title.partition(",")
                taken = min(process(shell, *f"{command} {rest}".split(), repeat=False) for _ in range(runs))
                times[f"`pgm {command}`{comma}{remark}"].append(duration(taken))
    for title, row in times.items():
        table.add(title, *row)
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
