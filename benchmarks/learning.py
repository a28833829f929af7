"""EM, scoring, counting and sampling against pyAgrum, from a pandas frame of text."""

from __future__ import annotations

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyagrum as gum

import pgm_engine as pgm
from benchmarks.harness import Table, duration, ratio, seconds, summary, unpacked

NETWORKS = ("alarm", "hepar2", "child", "sachs")
ROWS = 5000
PEER_ROWS = 100
"""pyAgrum's EM takes milliseconds a row, and the same for any number of rows."""
MILLION = 1_000_000


def load(data: Path, name: str) -> tuple[Any, Any]:
    """Our model and pyAgrum's. pyAgrum needs plain labels, and its EM would move zeros, so there are none."""
    with unpacked(data / "networks" / f"{name}.bif.gz") as path:
        source = pgm.load(path)
    bn, nodes = gum.BayesNet(), {}
    for v, node in source.nodes.items():
        table = 0.999 * node.cpd.table + 0.001 / len(node.states)
        labels = [f"s{k}_{''.join(filter(str.isalnum, label))}" for k, label in enumerate(node.states)]
        nodes[v] = {"states": labels, "parents": node.parents, "table": table}
        bn.add(gum.LabelizedVariable(v, v, labels))
    for v, node in nodes.items():
        for parent in reversed(node["parents"]):
            bn.addArc(parent, v)
        bn.cpt(v).fillWith(node["table"].ravel().tolist())
    return pgm.Network(nodes), bn


def peer_table(bn: Any, net: Any, name: str) -> Any:
    return bn.cpt(name).reorganize([name, *reversed(net.parents[name])]).toarray()


def gappy_text(net: Any, rows: int) -> pd.DataFrame:
    frame = pgm.sample(net, rows, seed=0).astype(str)
    return frame.mask(np.random.default_rng(0).random(frame.shape) < 0.2)


def em_times(net: Any, bn: Any, frame: pd.DataFrame) -> tuple[float, float]:
    """Seconds a row and update, from tables halfway to uniform.

    Ours includes coding the text and scoring the last update. pyAgrum's is that of its second update alone.
    """
    net, bn = (
        pgm.Network({v: dict(pgm.to_dict(net)["nodes"][v], table=blurred(net, v)) for v in net.nodes}),
        gum.BayesNet(bn),
    )
    for name, cpd in net.cpds.items():
        bn.cpt(name).fillWith(cpd.table.ravel().tolist())
    updates = 10
    ours = seconds(lambda: pgm.fit(net, frame, max_iter=updates, tol=0, restarts=1)) / (updates * len(frame))
    few = frame[:PEER_ROWS]

    def peer(threads: int, iterations: int, rows: pd.DataFrame = few) -> tuple[float, Any]:
        learner = gum.BNLearner(rows.fillna("?"), bn, ["?"])
        learner.setNumberOfThreads(threads)
        learner.useSmoothingPrior(1)
        learner.useEMWithDiffCriterion(1e-30, 0)
        learner.EMsetMaxIter(iterations)
        start = time.perf_counter()
        theirs = learner.learnParameters(bn)
        taken = time.perf_counter() - start
        assert learner.EMnbrIterations() == iterations
        return taken, theirs

    # pyAgrum also counts barren cells, so the updates are equal only on rows that have none.
    leaves = set(net.nodes).difference(*net.parents.values())
    full = few.fillna({name: net.states[name][0] for name in leaves})
    mine, theirs = pgm.fit(net, full, pgm.Dirichlet(2), max_iter=1, tol=0).model, peer(1, 1, full)[1]
    for name in net.nodes:
        np.testing.assert_allclose(mine.cpds[name].table, peer_table(theirs, net, name), atol=1e-9)
    return ours, min(peer(threads, 2)[0] - peer(threads, 1)[0] for threads in (1, 2)) / len(few)


def blurred(net: Any, name: str) -> Any:
    return (net.cpds[name].table + 1 / len(net.states[name])) / 2


def score_times(net: Any, bn: Any, frame: pd.DataFrame) -> tuple[float, float]:
    """Seconds a row. pyAgrum gets its rows as ready-made dicts, outside the timing."""
    ours = seconds(lambda: pgm.score(net, frame)) / len(frame)
    rows = [
        {name: x for name, x in row.items() if isinstance(x, str)} for row in frame[:300].to_dict("records")
    ]
    best = np.inf
    for engine in (gum.LazyPropagation, gum.ShaferShenoyInference):
        for threads in (1, 2):
            inference, found = engine(bn), []
            inference.setNumberOfThreads(threads)
            start = time.perf_counter()
            for row in rows:
                inference.setEvidence(row)
                found.append(inference.evidenceProbability())
            best = min(best, (time.perf_counter() - start) / len(rows))
            np.testing.assert_allclose(np.log(found), pgm.score(net, frame)[: len(rows)], atol=1e-8)
    return ours, best


def million_times(net: Any, bn: Any) -> Iterator[tuple[str, float, float]]:
    frame = pgm.sample(net, MILLION, seed=0).astype(str)
    mine = pgm.fit(net, frame, pgm.Dirichlet(2)).model
    start = time.perf_counter()
    learner = gum.BNLearner(frame, bn)
    learner.useSmoothingPrior(1)
    theirs = learner.learnParameters(bn.dag())
    peer = time.perf_counter() - start
    for name in net.nodes:
        np.testing.assert_allclose(mine.cpds[name].table, peer_table(theirs, net, name), atol=1e-9)
        np.testing.assert_allclose(
            frame[name].value_counts(normalize=True).max(), max(pgm.query(net)[name].values()), atol=0.003
        )
    yield "`fit`, complete rows", seconds(lambda: pgm.fit(net, frame, pgm.Dirichlet(2))), peer
    peer = seconds(lambda: gum.BNDatabaseGenerator(bn).drawSamples(MILLION), budget=1e-9, warm_up=False)
    yield "`sample`", seconds(lambda: pgm.sample(net, MILLION)), peer


def run(data: Path) -> Iterator[Table]:
    models = {name: load(data, name) for name in NETWORKS}
    for key, measure in (("em", em_times), ("score", score_times)):
        table, ratios = Table(key, ["Network", "Cells", "pgm_engine", "pyAgrum", "Ratio"]), []
        for name, (net, bn) in models.items():
            ours, theirs = measure(net, bn, gappy_text(net, ROWS))
            ratios.append(theirs / ours)
            table.add(name, f"{pgm.plan(net).cells:,}", duration(ours), duration(theirs), ratio(ratios[-1]))
        table.summary = summary(ratios)
        yield table
    table = Table("million", ["A million rows of alarm", "pgm_engine", "pyAgrum", "Ratio"])
    for job, ours, theirs in million_times(*models["alarm"]):
        table.add(job, duration(ours), duration(theirs), ratio(theirs / ours))
    yield table
