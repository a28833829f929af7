"""Each verb at a usual size and at ten times that, on generated models and data."""

from __future__ import annotations

import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import pgm_engine as pgm
from benchmarks.harness import Table, duration, seconds

Job = Callable[[], Any]


def banded(size: int) -> dict[str, Any]:
    """A document of nodes with three states, each with two parents among the five before it."""
    rng, nodes = np.random.default_rng(0), {}
    for v in range(size):
        parents = [f"n{p}" for p in rng.permutation(np.arange(max(v - 5, 0), v))[:2]]
        nodes[f"n{v}"] = {
            "states": ["a", "b", "c"],
            "parents": parents,
            "table": rng.dirichlet([1, 1, 1], [3] * len(parents)),
        }
    return {"nodes": nodes}


def by_nodes(size: int) -> dict[str, Job]:
    document = banded(size)
    net, last = pgm.from_dict(document), f"n{size - 1}"
    seen = {f"n{v}": "a" for v in range(0, size - 1, size // 50)}
    return {
        "`from_dict` and a first `query`": lambda: pgm.query(pgm.from_dict(document), evidence=seen),
        "`query`": lambda: pgm.query(net, evidence=seen),
        "`joint`": lambda: pgm.joint(net, ["n1", last], seen),
        "`mpe`": lambda: pgm.mpe(net, seen),
        "`top_explanations`": lambda: pgm.top_explanations(net, 10, seen),
        "`marginal_map`": lambda: pgm.marginal_map(net, ["n1", last], seen),
        "`explain`": lambda: pgm.explain(net, last, evidence=seen),
        "`sensitivity`": lambda: pgm.sensitivity(net, last, "a", seen),
        "`value_of_information`": lambda: pgm.value_of_information(net, last, seen),
        "`draw`, to DOT": lambda: pgm.draw(net).to_string(),
    }


def by_rows(size: int) -> dict[str, Job]:
    net = pgm.from_dict(banded(30))
    whole = pgm.sample(net, size, seed=0)
    rows = whole.mask(np.random.default_rng(0).random(whole.shape) < 0.2)
    return {
        "`score`": lambda: pgm.score(net, rows),
        "`predict_proba`": lambda: pgm.predict_proba(net, rows, "n7"),
        "`impute`": lambda: pgm.impute(net, rows),
        "`sample`, given evidence": lambda: pgm.sample(net, size, evidence={"n29": "a"}),
        "`fit`, 3 updates": lambda: pgm.fit(net, rows, max_iter=3, tol=0),
        "`learn_structure`": lambda: pgm.learn_structure(whole),
    }


def on_sequences(steps: int, sequences: int) -> dict[str, Job]:
    model, babble = pgm.example("machine_wear"), pgm.example("phrases")
    data = pgm.sample(model, steps, sequences=sequences, seed=0)[["vibration", "particles", "heat"]]
    sounds = pgm.sample(babble, steps, sequences=sequences, seed=0)[["sound"]]
    cuts = {"lengths": [steps] * sequences}
    return {
        "`score`": lambda: pgm.score(model, data, **cuts),
        "`filter`": lambda: pgm.filter(model, data, **cuts)["wear"],
        "`smooth`": lambda: pgm.smooth(model, data, **cuts)["wear"],
        "`smooth`, junction tree": lambda: pgm.smooth(model, data, engine="junction_tree", **cuts)["wear"],
        "`viterbi`": lambda: pgm.viterbi(model, data, **cuts),
        "`forecast`": lambda: pgm.forecast(model, data, 5, **cuts)["wear"],
        "`sample_paths`": lambda: pgm.sample_paths(model, data, **cuts),
        "`sample`": lambda: pgm.sample(model, steps, sequences=sequences),
        "`fit`, 3 updates": lambda: pgm.fit(model, data, max_iter=3, tol=0, **cuts),
        "`parse`": lambda: pgm.parse(babble, sounds, **cuts).states,
    }


SCALES: dict[str, tuple[int, Callable[[int], dict[str, Job]]]] = {
    "nodes": (500, by_nodes),
    "rows": (20_000, by_rows),
    "steps": (10_000, lambda size: on_sequences(size, 1)),
    "sequences": (1000, lambda size: on_sequences(20, size)),
}


def measure(job: Job) -> tuple[float, float]:
    """Seconds, and the peak of newly allocated bytes."""
    taken = seconds(job, 0.05)
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return taken, peak


def grow(unit: str) -> Table:
    size, jobs = SCALES[unit]
    table = Table(
        f"growth-{unit}", ["Verb", f"{size:,} {unit}", f"{10 * size:,} {unit}", "Time grows", "Memory grows"]
    )
    usual, larger = jobs(size), jobs(10 * size)
    for name in usual:
        (before, small), (after, large) = measure(usual[name]), measure(larger[name])
        table.add(name, duration(before), duration(after), f"{after / before:.1f}x", f"{large / small:.1f}x")
    return table


def run(data: Path) -> Iterator[Table]:
    return map(grow, SCALES)
