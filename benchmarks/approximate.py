"""Loopy belief propagation against pyAgrum's, the honesty of sampling's errors, and `mpe` by toulbar2."""

from __future__ import annotations

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyagrum as gum

import pgm_engine as pgm
from benchmarks.harness import Table, duration, ratio, seconds, summary, unpacked
from benchmarks.queries import draw_cases
from pgm_engine.formats.uai import read_evidence

LOOPY = ["alarm", "insurance", "hepar2", "andes", "pathfinder", "munin"]
Cases = list[tuple[Any, dict[str, str]]]


def unobserved(answers: Any, net: Any, evidence: dict[str, str]) -> np.ndarray:
    return np.concatenate([answers[name].probabilities for name in net.nodes if name not in evidence])


def loopy_row(net: Any, bn: Any) -> tuple[float, float, float, float]:
    """Our time a sweep and pyAgrum's, and then the mean absolute error of each."""
    totals, errors = np.zeros((2, 2)), []
    for evidence, _ in draw_cases(net, 2 if len(net.nodes) > 1000 else 5):
        ours = pgm.query(net, evidence=evidence, method="loopy")
        taken = seconds(lambda evidence=evidence: pgm.query(net, evidence=evidence, method="loopy"), 0.05)
        peer = gum.LoopyBeliefPropagation(bn)
        peer.setEvidence(evidence)
        totals += [[taken, ours.sweeps], [seconds(peer.makeInference, 1e-9, False), peer.nbrIterations()]]
        theirs = np.concatenate([peer.posterior(v).toarray() for v in net.nodes if v not in evidence])
        exact = unobserved(pgm.query(net, evidence=evidence), net, evidence)
        errors.append(np.abs([unobserved(ours, net, evidence) - exact, theirs - exact]).mean(axis=1))
    return *(totals[:, 0] / totals[:, 1]), *np.mean(errors, axis=0)


def loopy(data: Path) -> Table:
    header = ["Network", "A sweep", "pyAgrum's", "Ratio", "Mean error", "pyAgrum's"]
    table, ratios = Table("loopy", header), []
    for name in LOOPY:
        with unpacked(data / "networks" / f"{name}.bif.gz") as plain:
            ours, theirs, *errors = loopy_row(pgm.load(plain), gum.loadBN(str(plain)))
        ratios.append(theirs / ours)
        table.add(name, duration(ours), duration(theirs), ratio(ratios[-1]), *map("{:.5f}".format, errors))
    table.summary = summary(ratios)
    return table


def every_leaf(net: Any, count: int) -> Cases:
    rows = pgm.sample(net, count, seed=0).apply(lambda x: x.cat.rename_categories(net.states[x.name]))
    leaves = [name for name in net.nodes if not net.graph.out_degree(name)]
    return [(net, row) for row in rows[leaves].to_dict("records")]


def rare_causes(count: int) -> Cases:
    """Noisy-OR findings, all positive, each with 15 of 30 causes that have priors near 1e-5."""
    cases = []
    for rng in map(np.random.default_rng, range(count)):
        priors = 10 ** rng.uniform(-6, -4, 30)
        nodes = {f"d{k}": {"states": ["yes", "no"], "table": [p, 1 - p]} for k, p in enumerate(priors)}
        for k in range(16):
            links = {f"d{d}": {"yes": rng.uniform(0.1, 0.9)} for d in rng.permutation(30)[:15]}
            effect = {"type": "noisy_or", "states": ["yes", "no"], "parents": list(links), "causes": links}
            nodes[f"f{k}"] = effect | {"leak": 1e-4}
        cases.append((pgm.Network(nodes), {f"f{k}": "yes" for k in range(16)}))
    return cases


def coverage_row(cases: Cases) -> list[str]:
    answers, scores, sizes, start = [], [], [], time.perf_counter()
    for seed, (net, evidence) in enumerate(cases):
        try:
            answers.append((pgm.query(net, evidence=evidence, method="sampling", seed=seed), net, evidence))
        except pgm.PGMError as error:
            assert "too few samples" in str(error)
    taken = (time.perf_counter() - start) / len(cases)
    for answer, *case in answers:
        exact = unobserved(pgm.query(case[0], evidence=case[1]), *case)
        errors = np.abs(unobserved(answer, *case) - exact) / unobserved(answer.standard_errors, *case)
        scores.append(errors[(exact > 0) & (exact < 1)])
        sizes.append(answer.effective_sample_size)
    z = np.concatenate(scores)
    shares = [f"{(z <= k).mean():.1%}" for k in (2, 3)]
    counts = [str(len(cases[0][1])), f"{len(answers)} of {len(cases)}"]
    return [*counts, duration(taken), f"{np.median(sizes):,.0f}", *shares, f"{z.max():.1f}"]


def coverage(data: Path) -> Table:
    header = ["Network", "Findings", "Answered", "Time", "Effective size", "Within 2", "Within 3", "Worst"]
    table = Table("sampling", header)
    for name, count in [("andes", 10), ("munin", 3), ("barley", 5)]:
        table.add(name, *coverage_row(every_leaf(pgm.load(data / "networks" / f"{name}.bif.gz"), count)))
    table.add("rare causes", *coverage_row(rare_causes(8)))
    return table


def searches(data: Path) -> Table:
    table = Table("toulbar2", ["Instance", "Variables", "From the file to the answer", "Log-probability"])
    for path in sorted(data.glob("uai-wide/Promedas_*.uai.gz")):
        evidence, start = read_evidence(path.with_suffix(".evid")), time.perf_counter()
        best = pgm.mpe(pgm.load(path), evidence, memory_limit=2e9)
        taken = duration(time.perf_counter() - start)
        table.add(path.name.split(".")[0], len(best.assignment), taken, f"{best.log_probability:.6f}")
    return table


def run(data: Path) -> Iterator[Table]:
    yield loopy(data)
    yield coverage(data)
    yield searches(data)
