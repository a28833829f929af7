"""Each verb at a usual size and at ten times that, on generated models and data."""

from __future__ import annotations

import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import pgm_engine as pgm
from benchmarks.decisions import maintenance
from benchmarks.gaussian import linear
from benchmarks.harness import Table, duration, seconds

Job = Callable[[], Any]


def table_node(rng: np.random.Generator, parents: list[str]) -> dict[str, Any]:
    return {"states": ["a", "b", "c"], "table": rng.dirichlet([1, 1, 1], [3] * len(parents))}


def noisy_node(rng: np.random.Generator, parents: list[str]) -> dict[str, Any]:
    causes = {parent: dict(zip("ab", rng.dirichlet([1, 1, 1], 2), strict=True)) for parent in parents}
    return {"type": "noisy_max", "states": ["a", "b", "c"], "causes": causes, "leak": [0.1, 0.1, 0.8]}


def gaussian_node(rng: np.random.Generator, parents: list[str]) -> dict[str, Any]:
    return linear(rng.normal(), 1, {parent: rng.uniform(-0.7, 0.7) for parent in parents})


def banded(size: int, node: Callable[..., dict[str, Any]] = table_node) -> dict[str, Any]:
    """A document in which each node has two parents among the five before it."""
    rng, nodes = np.random.default_rng(0), {}
    for v in range(size):
        parents = [f"n{p}" for p in rng.permutation(np.arange(max(v - 5, 0), v))[:2]]
        nodes[f"n{v}"] = node(rng, parents) | {"parents": parents}
    return {"nodes": nodes}


def with_gaps(rows: pd.DataFrame, share: float) -> pd.DataFrame:
    return rows.mask(np.random.default_rng(0).random(rows.shape) < share)


def weather(steps: int) -> pd.DataFrame:
    """The input of the example `demand`."""
    return pd.DataFrame({"temperature": np.random.default_rng(0).normal(20, 5, steps)})


def by_nodes(size: int) -> dict[str, Job]:
    document = banded(size)
    net, last = pgm.from_dict(document), f"n{size - 1}"
    seen = {f"n{v}": "a" for v in range(0, size - 1, size // 50)}
    gaussian, noisy = (pgm.from_dict(banded(size, node)) for node in (gaussian_node, noisy_node))
    diagram = maintenance(size // 4)
    return {
        "`from_dict` and a first `query`": lambda: pgm.query(pgm.from_dict(document), evidence=seen),
        "`query`": lambda: pgm.query(net, evidence=seen),
        "`query`, loopy": lambda: pgm.query(net, evidence=seen, method="loopy"),
        "`query`, 2,000 samples": lambda: pgm.query(net, last, seen, method="sampling", samples=2000, seed=0),
        "`query`, Gaussian network": lambda: pgm.query(gaussian, evidence=dict.fromkeys(seen, 1.0)),
        "`query`, noisy-MAX": lambda: pgm.query(noisy, evidence=seen),
        "`joint`": lambda: pgm.joint(net, ["n1", last], seen),
        "`mpe`": lambda: pgm.mpe(net, seen),
        "`top_explanations`": lambda: pgm.top_explanations(net, 10, seen),
        "`marginal_map`": lambda: pgm.marginal_map(net, ["n1", last], seen),
        "`explain`": lambda: pgm.explain(net, last, evidence=seen),
        "`sensitivity`": lambda: pgm.sensitivity(net, last, "a", seen),
        "`value_of_information`": lambda: pgm.value_of_information(net, last, seen),
        "`decide`": lambda: pgm.decide(diagram),
        "`effect`": lambda: pgm.effect(net, f"n{size // 2}", last),
        "`draw`, to DOT": lambda: pgm.draw(net).to_string(),
    }


def by_rows(size: int) -> dict[str, Job]:
    net = pgm.from_dict(banded(30))
    whole = pgm.sample(net, size, seed=0)
    rows, narrow, fitted = with_gaps(whole, 0.2), whole.iloc[:, :10], pgm.fit(net, whole)
    gaussian, noisy = (pgm.from_dict(banded(10, node)) for node in (gaussian_node, noisy_node))
    numbers, grades = (with_gaps(pgm.sample(model, size, seed=0), 0.2) for model in (gaussian, noisy))
    strengths = pgm.arc_strength(narrow, 10)
    return {
        "`score`": lambda: pgm.score(net, rows),
        "`predict_proba`": lambda: pgm.predict_proba(net, rows, "n7"),
        "`impute`": lambda: pgm.impute(net, rows),
        "`sample`, given evidence": lambda: pgm.sample(net, size, evidence={"n29": "a"}),
        "`fit`, 3 updates": lambda: pgm.fit(net, rows, max_iter=3, tol=0),
        "`Fit.summary`": fitted.summary,
        "`Fit.bootstrap`, 10 refits": lambda: fitted.bootstrap(10),
        "`effect`, 10 refits": lambda: pgm.effect(net, "n3", "n9", whole, resamples=10),
        "`learn_structure`": lambda: pgm.learn_structure(whole),
        "`arc_strength`, 10 resamples": lambda: pgm.arc_strength(narrow, 10),
        "`averaged_network`": lambda: pgm.averaged_network(strengths, narrow),
        "`impute`, Gaussian network": lambda: pgm.impute(gaussian, numbers),
        "`fit`, Gaussian network": lambda: pgm.fit(gaussian, numbers, max_iter=3, tol=0),
        "`fit`, noisy-MAX": lambda: pgm.fit(noisy, grades, max_iter=3, tol=0),
    }


def on_sequences(steps: int, sequences: int) -> dict[str, Job]:
    model, babble = pgm.example("machine_wear"), pgm.example("phrases")
    data = pgm.sample(model, steps, sequences=sequences, seed=0)[["vibration", "particles", "heat"]]
    sounds = pgm.sample(babble, steps, sequences=sequences, seed=0)[["sound"]]
    cuts, rows = {"lengths": [steps] * sequences}, steps * sequences
    kalman, lagged, regimes = map(pgm.example, ("tracking", "demand", "regimes"))
    fixes = pgm.sample(kalman, steps, sequences=sequences, seed=0)[["east", "north"]]
    loads = pgm.sample(lagged, inputs=weather(rows), seed=0, **cuts)[["temperature", "demand"]]
    returns = pgm.sample(regimes, steps, sequences=sequences, seed=0)[["return"]]
    brief = {"max_iter": 3, "tol": 0, **cuts}
    one_sequence = {"`top_paths`, 5": lambda: pgm.top_paths(model, data, 5)} if sequences == 1 else {}
    return {
        "`score`": lambda: pgm.score(model, data, **cuts),
        "`filter`": lambda: pgm.filter(model, data, **cuts)["wear"],
        "`smooth`": lambda: pgm.smooth(model, data, **cuts)["wear"],
        "`smooth`, junction tree": lambda: pgm.smooth(model, data, engine="junction_tree", **cuts)["wear"],
        "`viterbi`": lambda: pgm.viterbi(model, data, **cuts),
        **one_sequence,
        "`residuals`": lambda: pgm.residuals(model, data, **cuts),
        "`forecast`": lambda: pgm.forecast(model, data, 5, **cuts)["wear"],
        "`sample_paths`": lambda: pgm.sample_paths(model, data, **cuts),
        "`sample`": lambda: pgm.sample(model, steps, sequences=sequences),
        "`fit`, 3 updates": lambda: pgm.fit(model, data, **brief),
        "`fit` and `summary`": lambda: pgm.fit(regimes, returns, **cuts).summary(),
        "`compare_states`, 3 updates": lambda: pgm.compare_states(regimes, returns, [2, 3], **brief),
        "`parse`": lambda: pgm.parse(babble, sounds, **cuts).states,
        "`smooth`, Kalman model": lambda: pgm.smooth(kalman, fixes, **cuts)["position"],
        "`fit`, Kalman model": lambda: pgm.fit(kalman, fixes, **brief),
        "`smooth`, regression with lags": lambda: pgm.smooth(lagged, loads, **cuts)["regime"],
        "`fit`, regression with lags": lambda: pgm.fit(lagged, loads, **brief),
        "`sample`, regression with lags": lambda: pgm.sample(lagged, inputs=loads[["temperature"]], **cuts),
    }


def chain(size: int) -> pgm.DynamicNetwork:
    rng = np.random.default_rng(0)
    return pgm.hmm(np.full(size, 1 / size), rng.dirichlet(np.ones(size), size), rng.dirichlet([1, 1], size))


def by_states(size: int) -> dict[str, Job]:
    model = chain(size)
    return {"`stationary_distribution`": lambda: pgm.stationary_distribution(model)}


SCALES: dict[str, tuple[int, Callable[[int], dict[str, Job]]]] = {
    "nodes": (500, by_nodes),
    "rows": (20_000, by_rows),
    "steps": (10_000, lambda size: on_sequences(size, 1)),
    "sequences": (1000, lambda size: on_sequences(20, size)),
    "states": (100, by_states),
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
