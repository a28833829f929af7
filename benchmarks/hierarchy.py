"""A three-level hierarchical HMM, against hmmlearn on the same model flattened densely."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from hmmlearn.hmm import CategoricalHMM

import pgm_engine as pgm
from benchmarks.harness import Table, duration, ratio, seconds

logging.getLogger("hmmlearn").setLevel(logging.ERROR)

SYMBOLS = 30
STEPS = 1000


def phrases(count: int) -> Any:
    """A root over `count` words, each a chain of five of 40 shared sounds, each of four states.

    The root's words come in groups of ten: any may follow any other of its group, or open the next group.
    """
    rng = np.random.default_rng(0)

    def chain(bodies: list[dict[str, Any]]) -> dict[str, Any]:
        states = {}
        for k, body in enumerate(bodies):
            stay = rng.uniform(0.1, 0.5)
            onward = (
                {"exit": 1 - stay}
                if k + 1 == len(bodies)
                else {"next": {f"s{k}": stay, f"s{k + 1}": 1 - stay}}
            )
            states[f"s{k}"] = body | {"next": {f"s{k}": stay}} | onward
        return {"start": {"s0": 1}, "states": states}

    machines = {
        f"sound{k}": chain([{"emit": {"y": rng.dirichlet(np.ones(SYMBOLS))}} for _ in range(4)])
        for k in range(40)
    }
    machines |= {
        f"word{k}": chain([{"call": f"sound{rng.integers(40)}"} for _ in range(5)]) for k in range(count)
    }
    states = {}
    for k in range(count):
        following = [f"w{(k - k % 10 + j) % count}" for j in range(11)]
        states[f"w{k}"] = {
            "call": f"word{k}",
            "next": dict(zip(following, rng.dirichlet(np.ones(11)), strict=True)),
        }
    machines["phrase"] = {"start": dict.fromkeys(states, 1 / count), "states": states}
    return pgm.HierarchicalHMM("phrase", {"y": {"states": range(SYMBOLS)}}, machines)


def symbols(model: Any) -> Any:
    return pgm.sample(model, STEPS, seed=0)["y"].cat.codes.to_numpy(np.int64)


def our_times(model: Any, y: Any) -> tuple[float, float]:
    """Seconds to smooth, and for one of five EM updates."""
    smoothing = seconds(lambda: pgm.smooth(model, y)["state"])
    return smoothing, seconds(lambda: pgm.fit(model, y, max_iter=5, tol=0, restarts=1)) / 5


def run(data: Path) -> Iterator[Table]:
    model = phrases(50)
    flat, y = pgm.flatten(model), symbols(model)
    peer = CategoricalHMM(
        model.flat_size, n_features=SYMBOLS, implementation="scaling", init_params="", n_iter=1
    )
    peer.startprob_, peer.transmat_ = flat.cpds["state"].initial, flat.cpds["state"].table
    peer.emissionprob_ = flat.cpds["y"].table
    np.testing.assert_allclose(pgm.smooth(model, y)["state"], peer.predict_proba(y[:, None]), atol=1e-9)
    theirs = [
        seconds(lambda verb=verb: verb(y[:, None]), warm_up=False) for verb in (peer.predict_proba, peer.fit)
    ]
    np.testing.assert_allclose(pgm.fit(model, y, max_iter=1, tol=0).trace[0], peer.monitor_.history[0])
    table = Table(
        "hierarchy", [f"{model.flat_size:,} flat states, {STEPS:,} steps", "pgm_engine", "hmmlearn", "Ratio"]
    )
    for job, mine, other in zip(("`smooth`", "One EM update"), our_times(model, y), theirs, strict=True):
        table.add(job, duration(mine), duration(other), ratio(other / mine))
    yield table

    table = Table("hierarchy-growth", ["Flat states", "`smooth`, a step", "EM, a step and update"])
    for model in (phrases(50), phrases(500)):
        table.add(
            f"{model.flat_size:,}", *(duration(taken / STEPS) for taken in our_times(model, symbols(model)))
        )
    yield table
