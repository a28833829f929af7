"""Structure search and arc strengths against pyAgrum, PyBNesian and bnlearn, and on wide tables."""

from __future__ import annotations

import multiprocessing
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyagrum as gum
import pybnesian

import pgm_engine as pgm
from benchmarks.gaussian import linear, read_network
from benchmarks.harness import Table, duration, peak_resident, ratio, seconds, summary, unpacked
from pgm_engine.resources import format_bytes

PLAIN: dict[str, Any] = {"tabu": 0, "restarts": 1}
RESAMPLES = 100
_CLIMB = """
rows <- read.csv(commandArgs(TRUE), colClasses = "numeric", check.names = FALSE)
cat(-2 * bnlearn::score(bnlearn::hc(rows), rows))
"""
_BOOTSTRAP = """
library(bnlearn)
rows <- read.csv(commandArgs(TRUE), colClasses = "factor")
cat(system.time(boot.strength(rows, R = 20, algorithm = "hc"))[["elapsed"]] / 20)
"""


def agrum_search(path: Path, tabu: bool, threads: int) -> Any:
    learner = gum.BNLearner(str(path))
    learner.setNumberOfThreads(threads)
    learner.useScoreBIC()
    learner.useNoPrior()
    (learner.useLocalSearchWithTabuList if tabu else learner.useGreedyHillClimbing)()
    dag = learner.learnDAG()
    return {
        learner.nameFromId(v): {"parents": [learner.nameFromId(p) for p in dag.parents(v)]}
        for v in dag.nodes()
    }


def alarm(data: Path) -> Table:
    table = Table(
        "structure", ["Search on 19,961 rows of alarm", "BIC", "Time", "pyAgrum's hill climbing over it"]
    )
    with unpacked(data / "tables" / "bnlearn_alarm.csv.gz") as path:
        rows = {}
        for name, tabu in (("pyAgrum, hill climbing", False), ("pyAgrum, tabu", True)):
            taken = min(seconds(partial(agrum_search, path, tabu, threads)) for threads in (1, 2))
            rows[name] = pgm.fit(pgm.Network(agrum_search(path, tabu, 1)), path).bic, taken
        for name, options in (("hill climbing", {"tabu": 0, "restarts": 1}), ("default search", {})):
            learn = partial(pgm.learn_structure, path, **options)
            rows[f"pgm_engine, {name}"] = learn().bic, seconds(learn)
    for name, (bic, taken) in rows.items():
        table.add(name, f"{bic:,.0f}", duration(taken), ratio(rows["pyAgrum, hill climbing"][1] / taken))
    table.summary = "Lower BIC is better. Times include reading the file, and ours fitting the tables."
    return table


def in_r(script: str, rows: pd.DataFrame) -> float | None:
    """The number that a script prints, given the rows' file."""
    if not shutil.which("Rscript"):
        print("Rscript is not on the PATH, so bnlearn is left out", file=sys.stderr)
        return None
    with tempfile.TemporaryDirectory() as folder:
        rows.to_csv(Path(folder, "rows.csv"), index=False)
        Path(folder, "run.R").write_text(script, encoding="utf-8")
        return float(subprocess.check_output(["Rscript", "run.R", "rows.csv"], cwd=folder))


def with_hubs(count: int, discrete: bool = False) -> pgm.Network:
    """A random network of 1.5 arcs to a node. Nodes with many children get more, and the arcs are strong."""
    rng, children, nodes = np.random.default_rng(0), np.zeros(count), {}
    loadings = np.zeros((count, count))  # of each Gaussian on all the noises, to keep its variance at 1
    for v in range(count):
        chances = (children[:v] + 0.5) / (children[:v] + 0.5).sum()
        parents = np.unique(rng.choice(v, rng.poisson(1.5), p=chances) if v else []).astype(int)
        children[parents] += 1
        names = [f"v{p}" for p in parents]
        if discrete:
            table = rng.dirichlet([0.5] * 3, [3] * len(names))
            nodes[f"v{v}"] = {"states": ["a", "b", "c"], "parents": names, "table": table}
            continue
        slopes, noise = rng.uniform(0.3, 1, len(names)) * rng.choice([-1, 1], len(names)), rng.uniform(0.1, 1)
        loadings[v] = slopes @ loadings[parents]
        loadings[v, v] = noise
        loadings[v] /= (scale := np.linalg.norm(loadings[v]))
        nodes[f"v{v}"] = linear(0, (noise / scale) ** 2, dict(zip(names, slopes / scale, strict=True)))
    return pgm.Network(nodes)


def drawn(net: pgm.Network, count: int) -> tuple[pd.DataFrame, float]:
    """Rows whose columns' order tells nothing of the graph, and the true graph's BIC."""
    rows = pgm.sample(net, count, seed=0).sample(frac=1, axis=1, random_state=0)
    return rows, pgm.fit(net, rows, fresh=True).bic


def gaussian(data: Path) -> Iterator[Table]:
    speed = Table("climbing", ["Hill climbing on 5,000 rows", "pgm_engine", "PyBNesian", "Ratio"])
    reach = Table(
        "search", ["BIC above the true graph's", "bnlearn", "PyBNesian", "Our climb", "Default", "Its time"]
    )
    nets = {path.stem: pgm.Network(read_network(path)) for path in sorted(data.glob("gaussian/*.json"))}
    ratios = []
    for name, net in (nets | {f"{n} nodes with hubs": with_hubs(n) for n in (64, 107)}).items():
        rows, truth = drawn(net, 5000)
        peer = partial(pybnesian.hc, rows, pybnesian.GaussianNetworkType(), score="bic", operators=["arcs"])
        plain, default = partial(pgm.learn_structure, rows, **PLAIN), partial(pgm.learn_structure, rows)
        if name in nets:
            ours, theirs = seconds(plain), seconds(peer)
            ratios.append(theirs / ours)
            speed.add(name, duration(ours), duration(theirs), ratio(theirs / ours))
        found = peer()
        graph = pgm.Network({v: {"type": "gaussian", "parents": found.parents(v)} for v in rows})
        scores = in_r(_CLIMB, rows), pgm.fit(graph, rows).bic, plain().bic, default().bic
        reach.add(
            name, *("" if x is None else f"{x - truth:,.0f}" for x in scores), duration(seconds(default))
        )
    speed.summary = summary(ratios)
    yield from (speed, reach)


def strength(data: Path) -> Table:
    table = Table("strength", ["Each resample of alarm", "pgm_engine", "bnlearn", "Ratio"])
    rows = pd.read_csv(data / "tables" / "bnlearn_alarm.csv.gz", dtype="category")
    theirs = in_r(_BOOTSTRAP, rows)
    for name, options in (("default", {}), ("hill climbing", PLAIN)):
        ours = seconds(partial(pgm.arc_strength, rows, RESAMPLES, **options)) / RESAMPLES
        table.add(name, duration(ours), *((duration(theirs), ratio(theirs / ours)) if theirs else ("", "")))
    return table


def wide_search(count: int, discrete: bool) -> tuple[str, str, str]:
    rows, truth = drawn(with_hubs(count, discrete), 10_000)
    pgm.learn_structure(rows.iloc[:, :5])  # loads the kernels
    start = time.perf_counter()
    bic = pgm.learn_structure(rows).bic
    return duration(time.perf_counter() - start), format_bytes(peak_resident()), f"{bic - truth:,.0f}"


def wide() -> Table:
    header = ["Default search on 10,000 rows", "Time", "Peak memory", "BIC above the true graph's"]
    table = Table("wide search", header, summary="The memory is the whole process's, with the rows.")
    for name, count, discrete in (("measurements", 1000, False), ("categories", 500, True)):
        with multiprocessing.get_context("spawn").Pool(1) as fresh:
            table.add(f"{count:,} {name}", *fresh.apply(wide_search, (count, discrete)))
    return table


def run(data: Path) -> Iterator[Table]:
    yield alarm(data)
    yield from gaussian(data)
    yield strength(data)
    yield wide()
