"""Exact queries against pyAgrum, on every network in `networks/` (or in the data folder itself)."""

from __future__ import annotations

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyagrum as gum

import pgm_engine as pgm
from benchmarks.harness import Table, duration, ratio, seconds, summary, unpacked

TOO_LARGE_FOR_PEER = 5e7
"""Cells in pyAgrum's own junction tree beyond which it needs minutes or gigabytes."""
LEAST_NODES = 25
PEER_ENGINES = (gum.LazyPropagation, gum.ShaferShenoyInference)
Case = tuple[dict[str, str], str]


def networks(data: Path) -> Iterator[tuple[str, Path, Any, Any]]:
    """Each network that pyAgrum can read: its name, its plain file, our model and pyAgrum's."""
    folder = data / "networks" if (data / "networks").is_dir() else data
    for path in sorted(folder.glob("*.bif*"), key=lambda path: path.stat().st_size):
        with unpacked(path) as plain:
            net = pgm.load(plain)
            if len(net.nodes) >= LEAST_NODES:
                try:
                    yield plain.stem, plain, net, gum.loadBN(str(plain))
                except gum.FatalError:
                    print(f"pyAgrum cannot read {path.name}", file=sys.stderr)


def peer_cells(bn: Any) -> int:
    tree = gum.JunctionTreeGenerator().junctionTree(bn)
    return sum(
        int(np.prod([float(bn.variable(v).domainSize()) for v in tree.clique(c)])) for c in tree.nodes()
    )


def draw_cases(net: Any, count: int, same_set: bool = False) -> list[Case]:
    """Evidence on half of the leaves, with values from a sampled case, and one unobserved target."""
    rng = np.random.default_rng(0)
    leaves = [name for name in net.nodes if not net.graph.out_degree(name)]
    cases, seen = [], []
    # As text, since pyAgrum would take the cell 1 or True for a position.
    rows = pgm.sample(net, count, seed=0).apply(lambda x: x.cat.rename_categories(net.states[x.name]))
    for row in rows.to_dict("records"):
        if not (seen and same_set):
            seen = rng.choice(leaves, max(len(leaves) // 2, 1), replace=False).tolist()
        target = str(rng.choice([name for name in net.nodes if name not in seen]))
        cases.append(({name: row[name] for name in seen}, target))
    return cases


def mean_time(
    answer: Callable[[Any], Any], cases: list[Any], give_up: float = np.inf
) -> tuple[float, list[Any]]:
    """The mean time a case and the answers, after a warm-up on the first case."""
    answer(cases[0])
    answers, start = [], time.perf_counter()
    for case in cases[1:]:
        answers.append(answer(case))
        if time.perf_counter() - start > give_up * (len(cases) - 1):
            return np.inf, []
    return (time.perf_counter() - start) / len(answers), answers


def peer_answerer(bn: Any, engine: Any, threads: int, mode: str) -> Callable[[Case], Any]:
    inference, names = engine(bn), sorted(bn.names())
    inference.setNumberOfThreads(threads)

    def answer(case: Case) -> Any:
        evidence, target = case
        if mode == "target":
            inference.eraseAllTargets()
            inference.addTarget(target)
        (inference.updateEvidence if mode == "same" else inference.setEvidence)(evidence)
        inference.makeInference()
        return [inference.posterior(name).toarray() for name in ([target] if mode == "target" else names)]

    return answer


def our_answerer(net: Any, mode: str) -> Callable[[Case], Any]:
    names = sorted(net.nodes)

    def answer(case: Case) -> Any:
        evidence, target = case
        posterior = pgm.query(net, target if mode == "target" else None, evidence=evidence)
        return [posterior[name].probabilities for name in ([target] if mode == "target" else names)]

    return answer


def race(net: Any, bn: Any, mode: str) -> tuple[float, float]:
    """Our time and pyAgrum's best, on the same cases."""
    cells = peer_cells(bn)
    cases = draw_cases(
        net, 200 if cells < 1e5 else 30 if cells < 1e6 else 12 if mode == "target" else 4, mode == "same"
    )
    ours, found = mean_time(our_answerer(net, mode), cases)
    best = np.inf
    for engine in PEER_ENGINES:
        for threads in (1, 2):
            taken, answers = mean_time(peer_answerer(bn, engine, threads, mode), cases, give_up=best)
            best = min(best, taken)
            for mine, theirs in zip(found, answers, strict=False):
                # pyAgrum reads tables in single precision and does not normalise their rows.
                np.testing.assert_allclose(np.concatenate(mine), np.concatenate(theirs), atol=2e-4)
    return ours, best


def races(data: Path, key: str, mode: str) -> Table:
    table, ratios = Table(key, ["Network", "Nodes", "pgm_engine", "pyAgrum", "Ratio"]), []
    for name, _, net, bn in networks(data):
        if peer_cells(bn) < TOO_LARGE_FOR_PEER:
            ours, theirs = race(net, bn, mode)
            ratios.append(theirs / ours)
            table.add(name, len(net.nodes), duration(ours), duration(theirs), ratio(ratios[-1]))
    table.summary = summary(ratios)
    return table


def joints(data: Path) -> Table:
    """The joint posterior of two or three targets, which like the evidence are new at every call."""
    table = Table("joints", ["Network", "Targets", "pgm_engine", "pyAgrum", "Ratio"])
    for name, _, net, bn in networks(data):
        for count in (2, 3) if name in ("alarm", "pathfinder", "munin2") else ():
            ours, theirs = joint_race(net, bn, count)
            table.add(name, count, duration(ours), duration(theirs), ratio(theirs / ours))
    return table


def joint_race(net: Any, bn: Any, count: int) -> tuple[float, float]:
    rng, inference = np.random.default_rng(0), gum.LazyPropagation(bn)
    cases = [
        (evidence, rng.choice([name for name in net.nodes if name not in evidence], count, False).tolist())
        for evidence, _ in draw_cases(net, 100 if len(net.nodes) < 500 else 12)
    ]

    def peer(case: Any) -> Any:
        evidence, targets = case
        inference.eraseAllTargets()
        inference.setEvidence(evidence)
        inference.addJointTarget(set(targets))
        inference.makeInference()
        return inference.jointPosterior(set(targets)).reorganize(targets[::-1]).toarray()

    pgm.joint(asia := pgm.example("asia"), list(asia.nodes))  # loads the kernel that large joints use
    ours, found = mean_time(lambda case: pgm.joint(net, case[1], case[0]).probabilities, cases)
    best = np.inf
    for threads in (1, 2):
        inference.setNumberOfThreads(threads)
        taken, answers = mean_time(peer, cases, give_up=best)
        best = min(best, taken)
        for mine, theirs in zip(found, answers, strict=False):
            np.testing.assert_allclose(mine, theirs, atol=2e-4)
    return ours, best


def first_answers(data: Path) -> Table:
    """Read the file, plan and answer once, where pyAgrum needs more than 0.2 s for that."""
    table, ratios = Table("first-answer", ["Network", "pgm_engine", "pyAgrum", "Ratio"]), []
    for name, path, net, bn in networks(data):
        if peer_cells(bn) < TOO_LARGE_FOR_PEER:
            ours, theirs = first_answer(path, draw_cases(net, 1)[0])
            if theirs > 0.2:
                ratios.append(theirs / ours)
                table.add(name, duration(ours), duration(theirs), ratio(ratios[-1]))
    table.summary = summary(ratios)
    return table


def first_answer(path: Path, case: Case) -> tuple[float, float]:
    def peer(engine: Any, threads: int) -> float:
        return seconds(
            lambda: peer_answerer(gum.loadBN(str(path)), engine, threads, "fresh")(case), 0.01, False
        )

    theirs = min(peer(engine, threads) for engine in PEER_ENGINES for threads in (1, 2))
    return seconds(lambda: our_answerer(pgm.load(path), "fresh")(case), 0.3), theirs


def peak_memory(program: str) -> float:
    """The most megabytes that a fresh process holds while it runs a program."""
    report = "\nprint(next(line.split()[1] for line in open('/proc/self/status') if 'VmHWM' in line))"
    done = subprocess.run(
        [sys.executable, "-c", program + report], capture_output=True, text=True, check=True
    )
    return int(done.stdout.split()[-1]) * 1024 / 1e6


def run(data: Path) -> Iterator[Table]:
    yield races(data, "marginals", "fresh")
    cells = Table("cells", ["Network", "`plan(net).cells`", "pyAgrum's junction tree"])
    large = Table("large", ["Network", "All marginals", "Peak memory of the process"])
    for name, path, net, bn in networks(data):
        if peer_cells(bn) > 2e5:
            cells.add(name, f"{pgm.plan(net).cells:,}", f"{peer_cells(bn):,}")
        if peer_cells(bn) >= TOO_LARGE_FOR_PEER:
            cases = draw_cases(net, 6)
            ours, _ = mean_time(our_answerer(net, "fresh"), cases)
            program = (
                f"import pgm_engine as pgm; pgm.query(pgm.load({str(path)!r}), evidence={cases[0][0]!r})"
            )
            large.add(name, duration(ours), f"{peak_memory(program):.0f} MB")
    yield cells
    yield large
    yield races(data, "same-set", "same")
    yield races(data, "one-target", "target")
    yield joints(data)
    yield first_answers(data)
