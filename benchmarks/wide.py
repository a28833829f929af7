"""Wide models, from the file to all marginals, against release 0.1.0 and cotengra; and dense products.

It runs every instance in `uai-wide/` that has a `.MAR` file. Each run has a process of its own, which first
answers a smaller model, so that no import or compilation is timed.
"""

from __future__ import annotations

import itertools
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import pgm_engine as pgm
from pgm_engine.formats.uai import read_evidence

RELEASE = "be0ce42"
MEMORY, PATIENCE = 2e9, 60
"""The bytes and the seconds that a run may take. One with no answer counts as those seconds."""
ROOT = Path(__file__).parent.parent


def clique(states: int, variables: int, spread: float = 1.0) -> Any:
    rng, names = np.random.default_rng(0), [f"v{k}" for k in range(variables)]
    factors = [
        {"scope": list(pair), "table": np.exp(rng.normal(0, spread, (states, states)))}
        for pair in itertools.combinations(names, 2)
    ]
    return pgm.MarkovNetwork({name: {"states": list(range(states))} for name in names}, factors)


def marginals(path: Path, evidence: dict[str, str]) -> float:
    return pgm.query(pgm.load(path), evidence=evidence, memory_limit=MEMORY).log_evidence


def contraction(path: Path, evidence: dict[str, str]) -> float:
    """log Z alone, by cotengra's greedy tree after its annealing, sliced to the same memory."""
    import cotengra

    model, inputs, arrays = pgm.load(path), [], []
    symbols = {name: cotengra.get_symbol(v) for v, name in enumerate(model.nodes)}
    for scope, table in model.factors:
        fixed = {v: int(evidence.get(v, 0)) for v in scope if v in evidence or len(model.states[v]) == 1}
        inputs.append([symbols[v] for v in scope if v not in fixed])
        arrays.append(np.asarray(table[tuple(fixed.get(v, slice(None)) for v in scope)]))
    sizes = {symbols[name]: len(states) for name, states in model.states.items()}
    tree = cotengra.array_contract_tree(inputs, (), sizes, optimize="greedy").simulated_anneal(
        numiter=10, seed=0
    )
    if tree.max_size() > MEMORY / 32:
        tree = tree.slice(target_size=MEMORY // 32, seed=0)
    mantissa, exponent = tree.contract(arrays, strip_exponent=True)
    return math.log(mantissa) + exponent * math.log(10)


def child(peer: str, path: Path) -> None:
    """Print the seconds, the peak bytes and log Z."""
    import signal

    if peer == "cotengra":
        import cotengra  # noqa: F401
    else:
        pgm.query(clique(2, 4, 400)), pgm.query(clique(4, 10)), pgm.query(clique(200, 3))
    evidence = read_evidence(path.with_name(path.name.removesuffix(".gz") + ".evid"))
    signal.alarm(PATIENCE)
    start = time.perf_counter()
    log_z = (contraction if peer == "cotengra" else marginals)(path, evidence)
    taken = time.perf_counter() - start
    from harness import peak_resident  # as a script, this file has its own folder on the path

    print(json.dumps([taken, peak_resident(), log_z]))


def timed(peer: str, path: Path, package: Path = ROOT) -> tuple[float, float] | None:
    """The seconds and the peak bytes, or None without an answer."""
    line, environment = (
        [sys.executable, __file__, peer, path],
        os.environ | {"PYTHONPATH": str(package)},
    )
    done = subprocess.run(line, env=environment, capture_output=True, text=True)
    if done.returncode < 0 or "TooLargeError" in done.stderr or "MemoryError" in done.stderr:
        return None
    assert not done.returncode, done.stderr
    taken, peak, log_z = json.loads(done.stdout)
    published = path.with_name(path.name.removesuffix(".gz") + ".PR").read_text().split()[-1]
    np.testing.assert_allclose(log_z / math.log(10), float(published), rtol=1e-4)
    return taken, peak


def instances(data: Path) -> Any:
    from benchmarks.harness import Table, duration, ratio, summary

    header = ["Instance", "pgm_engine", "Peak memory", "0.1.0", "Ratio", "cotengra, log Z", "Ratio"]
    table, gains, leads = Table("wide", header), [], []
    with tempfile.TemporaryDirectory() as release:
        archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=True)
        subprocess.run(["tar", "-x", "-C", release], input=archive.stdout, check=True)
        for answer in sorted((data / "uai-wide").glob("*.MAR")):
            path = next(p for p in (answer.with_suffix(""), answer.with_suffix(".gz")) if p.exists())
            ours, old, peer = timed("pgm", path), timed("pgm", path, Path(release)), timed("cotengra", path)
            assert ours, f"no answer for {path.name}"
            gains.append((old[0] if old else PATIENCE) / ours[0])
            leads += [peer[0] / ours[0]] if peer else []
            table.add(
                path.name.partition(".")[0],
                duration(ours[0]),
                f"{ours[1] / 1e6:.0f} MB",
                duration(old[0]) if old else "no answer",
                ratio(gains[-1]),
                *((duration(peer[0]), ratio(leads[-1])) if peer else ("no answer", "")),
            )
    table.summary = f"Against 0.1.0: {summary(gains)} Against cotengra: {summary(leads)}"
    return table


def dense_products() -> Any:
    """P(evidence) on a triangle of n states is one product of two n by n matrices, and a little more."""
    from benchmarks.harness import Table, seconds

    table = Table("dense", ["States", "pgm_engine, multiply-adds a second", "`numpy.matmul`", "Share"])
    for states in (1000, 2000, 3000):
        net = clique(states, 3)
        matrix = net.factors[0].table
        ours = states**3 / seconds(lambda: pgm.query(net, []))  # noqa: B023
        theirs = states**3 / seconds(lambda: matrix @ matrix)  # noqa: B023
        table.add(f"{states:,}", f"{ours:.1e}", f"{theirs:.1e}", f"{ours / theirs:.0%}")
    return table


def run(data: Path) -> Iterator[Any]:
    yield dense_products()
    yield instances(data)


if __name__ == "__main__":
    child(sys.argv[1], Path(sys.argv[2]))
