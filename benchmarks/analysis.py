"""The analysis verbs against plain queries and pyAgrum."""

from __future__ import annotations

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyagrum as gum
from scipy.stats import entropy

import pgm_engine as pgm
from benchmarks.harness import Table, duration, ratio, unpacked
from benchmarks.queries import Case, draw_cases, mean_time

NETWORKS = {"hepar2": (200, 20, 70), "andes": (30, 3, 20), "munin": (5, 1, 6)}
"""Cases to time, cases for pyAgrum, and the candidates in each that stand for all in its loop."""


def check_sensitivity(net: Any, case: Case) -> None:
    """The derivative of the entry that matters most, against a finite difference."""
    evidence, target = case
    found = pgm.sensitivity(net, target, evidence=evidence)
    for entry, derivative, *_ in found.top(1):
        row = tuple(net.states[parent].index(label) for parent, label in entry.given.items())
        table, step = net.cpds[entry.node].table.copy(), 1e-6 * entry.value * (1 - entry.value)
        table[row] *= 1 - step / (1 - entry.value)
        table[row][net.states[entry.node].index(entry.state)] = entry.value + step
        after = pgm.query(net.with_node(entry.node, table=table), target, evidence)[target][found.state]
        np.testing.assert_allclose((after - found.probability) / step, derivative, rtol=1e-3, atol=1e-6)


def check_explanations(net: Any, case: Case) -> None:
    found = pgm.top_explanations(net, 10, case[0])
    stated = [best.log_probability for best in found]
    assert len({tuple(best.assignment.values()) for best in found}) == 10
    np.testing.assert_allclose(stated, sorted(pgm.score(net, [best.assignment for best in found]))[::-1])
    np.testing.assert_allclose(stated[0], pgm.mpe(net, case[0]).log_probability)


def own_times(net: Any, cases: list[Case]) -> dict[str, float]:
    verbs = {
        "query": lambda case: pgm.query(net, evidence=case[0]),
        "sensitivity": lambda case: pgm.sensitivity(net, case[1], evidence=case[0]),
        "explain": lambda case: pgm.explain(net, case[1], evidence=case[0]),
        "mpe": lambda case: pgm.mpe(net, case[0]),
        "top": lambda case: pgm.top_explanations(net, 10, case[0]),
        "information": lambda case: pgm.value_of_information(net, case[1], case[0]),
    }
    pgm.explain(pgm.example("asia"), "lung", evidence={"either": "no"})  # loads the kernel for logarithms
    check_sensitivity(net, cases[0])
    check_explanations(net, cases[0])
    return {name: mean_time(verb, cases)[0] for name, verb in verbs.items()}


def by_joint(inference: Any, target: str, candidate: str) -> Any:
    inference.eraseAllJointTargets()
    inference.addJointTarget({target, candidate})
    return inference.jointPosterior({target, candidate}).toarray()


def by_states(inference: Any, target: str, candidate: str) -> Any:
    inference.addTarget(candidate)
    rows = []
    for state, p in enumerate(inference.posterior(candidate).toarray()):
        if p > 0:
            (inference.chgEvidence if rows else inference.addEvidence)(candidate, state)
            rows.append(p * inference.posterior(target).toarray())
    inference.eraseEvidence(candidate)
    inference.eraseTarget(candidate)
    return np.array(rows)


def peer_loop(net: Any, bn: Any, cases: list[Case], sampled: int) -> float:
    """pyAgrum's best time for a case, over two ways to get each candidate's joint with the target."""
    rng, best = np.random.default_rng(0), np.inf
    ours = [pgm.value_of_information(net, target, evidence) for evidence, target in cases]
    chosen = [rng.permutation(list(found.index))[:sampled].tolist() for found in ours]
    for threads, pair_of in [(1, by_joint), (1, by_states), (2, by_joint), (2, by_states)]:
        total = 0.0
        for (evidence, target), found, candidates in zip(cases, ours, chosen, strict=True):
            inference = gum.LazyPropagation(bn)
            inference.setNumberOfThreads(threads)
            inference.setEvidence(evidence)
            inference.addTarget(target)
            start = time.perf_counter()
            pairs = [pair_of(inference, target, candidate) for candidate in candidates]
            total += (time.perf_counter() - start) * len(found) / len(candidates)
            for candidate, pair in zip(candidates, pairs, strict=True):
                apart = np.outer(pair.sum(axis=1), pair.sum(axis=0))
                bits = entropy(pair.ravel(), apart.ravel(), base=2)
                np.testing.assert_allclose(found[candidate], bits, atol=2e-4)
        best = min(best, total / len(cases))
    return best


def run(data: Path) -> Iterator[Table]:
    why = Table("sensitivity", ["Network", "All marginals", "`sensitivity`", "In queries", "`explain`"])
    top = Table("explanations", ["Network", "`mpe`", "Top 10", "In `mpe`s"])
    information = Table("information", ["Network", "`value_of_information`", "pyAgrum's loop", "Ratio"])
    for name, (count, peer_count, sampled) in NETWORKS.items():
        with unpacked(data / "networks" / f"{name}.bif.gz") as path:
            net, bn = pgm.load(path), gum.loadBN(str(path))
        cases = draw_cases(net, count + 1)
        times = own_times(net, cases)
        shown = {verb: duration(taken) for verb, taken in times.items()}
        why.add(
            name,
            shown["query"],
            shown["sensitivity"],
            ratio(times["sensitivity"] / times["query"]),
            shown["explain"],
        )
        top.add(name, shown["mpe"], shown["top"], ratio(times["top"] / times["mpe"]))
        theirs = peer_loop(net, bn, cases[1 : 1 + peer_count], sampled)
        information.add(name, shown["information"], duration(theirs), ratio(theirs / times["information"]))
    information.summary = "On andes and munin, pyAgrum's time is scaled up from a sample of the candidates."
    yield from (why, top, information)
