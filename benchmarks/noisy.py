"""Diagnosis in generated two-layer noisy-OR networks, against pyAgrum's all marginals on munin."""

from __future__ import annotations

import gc
import statistics
import time
from collections.abc import Iterator
from decimal import Decimal, localcontext
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pyagrum as gum

import pgm_engine as pgm
from benchmarks.harness import Table, duration, ratio, unpacked
from benchmarks.queries import PEER_ENGINES, draw_cases, mean_time, peer_answerer

DISEASES, FINDINGS, POSITIVE, NEGATIVE = 600, 4000, 12, 200
GENERATORS = [(10, 0.5), (5, 0.5), (20, 0.5), (50, 0.5), (10, 1.2), (50, 1.2)]
"""The mean number of causes of a finding, and the exponent of the diseases' popularity."""
STATES = ["yes", "no"]


def two_layers(causes: int, exponent: float, rng: np.random.Generator) -> dict[str, Any]:
    """A finding has a log-normal number of causes, and picks the kth disease in proportion to k^-exponent."""
    priors = 10 ** rng.uniform(-5, -1.7, DISEASES)
    nodes: dict[str, Any] = {f"d{k}": {"states": STATES, "table": [p, 1 - p]} for k, p in enumerate(priors)}
    popularity = np.arange(1.0, DISEASES + 1) ** -exponent
    for k, count in enumerate(rng.lognormal(np.log(causes) - 0.5, 1, FINDINGS).round().clip(1, DISEASES)):
        parents = [f"d{d}" for d in rng.choice(DISEASES, int(count), False, popularity / popularity.sum())]
        strengths = rng.choice([0.025, 0.2, 0.5, 0.8, 0.985], len(parents)).tolist()
        nodes[f"f{k}"] = {
            "type": "noisy_or",
            "states": STATES,
            "parents": parents,
            "causes": {name: {"yes": p} for name, p in zip(parents, strengths, strict=True)},
            "leak": 10 ** rng.uniform(-4, -2),
        }
    return nodes


def draw_case(nodes: dict[str, Any], rng: np.random.Generator) -> dict[str, str]:
    """As in a patient, a finding is positive in proportion to its number of causes."""
    sizes = np.array([len(nodes[f"f{k}"]["parents"]) for k in range(FINDINGS)])
    positive = rng.choice(FINDINGS, POSITIVE, False, sizes / sizes.sum())
    negative = rng.choice(np.setdiff1d(np.arange(FINDINGS), positive), NEGATIVE, False)
    return {f"f{k}": "yes" for k in positive} | {f"f{k}": "no" for k in negative}


def quickscore(nodes: dict[str, Any], evidence: dict[str, str]) -> list[float]:
    """Each disease's posterior by Heckerman's alternating sum, which needs these 80 digits."""
    with localcontext(prec=80):
        priors = [nodes[f"d{k}"]["table"] for k in range(DISEASES)]
        present, absent = (np.array([Decimal(row[k]) for row in priors]) for k in (0, 1))

        def suppose_negative(name: str, weights: Any, scale: Decimal) -> tuple[Any, Decimal]:
            weights = weights.copy()
            for cause, link in nodes[name]["causes"].items():
                weights[int(cause[1:])] *= 1 - Decimal(link["yes"])
            return weights, scale * (1 - Decimal(nodes[name]["leak"]))

        def terms(positive: list[str], weights: Any, scale: Decimal) -> Any:
            if not positive:
                totals = weights + absent
                return np.append(weights / totals, 1) * (scale * totals.prod())
            name, *rest = positive
            return terms(rest, weights, scale) - terms(rest, *suppose_negative(name, weights, scale))

        start = present, Decimal(1)
        for name in (name for name, state in evidence.items() if state == "no"):
            start = suppose_negative(name, *start)
        sums = terms([name for name, state in evidence.items() if state == "yes"], *start)
        return [float(x / sums[-1]) for x in sums[:-1]]


def peer_time(data: Path) -> float:
    """The faster of pyAgrum's engines, with evidence on half of munin's leaves."""
    with unpacked(next((data / "networks").glob("munin.bif*"))) as path:
        cases, bn = draw_cases(pgm.load(path), 4), gum.loadBN(str(path))
    best = np.inf
    for engine, threads in product(PEER_ENGINES, (1, 2)):
        best = min(best, mean_time(peer_answerer(bn, engine, threads, "all"), cases, give_up=best)[0])
    return best


def run(data: Path) -> Iterator[Table]:
    header = ["Causes a finding", "Popularity", "Causes of the positives", "Ours", "Faster", "Relative error"]
    table, peer, diseases = Table("noisy-or", header), peer_time(data), [f"d{k}" for k in range(DISEASES)]
    for causes, exponent in GENERATORS:
        rng, times = np.random.default_rng(0), []
        nodes = two_layers(causes, exponent, rng)
        evidence, checked = draw_case(nodes, rng), pgm.Network(nodes)
        for _ in range(4):
            fresh = pgm.Network(checked.nodes)
            gc.collect()  # or the query pays for the garbage of building the model
            start = time.perf_counter()
            posterior = pgm.query(fresh, diseases, evidence)
            answers = np.array([posterior[name]["yes"] for name in diseases])
            times.append(time.perf_counter() - start)
        ours, error = statistics.median(times[1:]), np.abs(answers / quickscore(nodes, evidence) - 1).max()
        arcs = sum(len(nodes[name]["parents"]) for name, state in evidence.items() if state == "yes")
        table.add(causes, exponent, arcs, duration(ours), ratio(peer / ours), f"{error:.0e}")
    table.summary = f"pyAgrum takes {duration(peer)} for all marginals on munin."
    yield table
