"""Large jobs on one thread and on more, up to every core. The answers must be the same, bit for bit."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

import pgm_engine as pgm
from benchmarks.growth import Job, banded
from benchmarks.harness import Table, duration, ratio, seconds
from pgm_engine.resources import thread_count

THREE_UPDATES = {"max_iter": 3, "tol": 0, "restarts": 1}


def on_rows(rng: np.random.Generator) -> dict[str, Job]:
    net = pgm.from_dict(banded(30))
    whole = pgm.sample(net, 1_000_000, seed=0)
    rows, given = whole.mask(rng.random(whole.shape) < 0.2), {"n29": "a", "n14": "b"}
    numbers = pd.DataFrame(rng.normal(size=(2000, 200)).cumsum(axis=1)).add_prefix("x")
    return {
        "`score`, a million rows": lambda: pgm.score(net, rows),
        "`predict_proba`, a million rows": lambda: pgm.predict_proba(net, rows, "n7"),
        "`fit`, a million rows": lambda: pgm.fit(net, rows, **THREE_UPDATES).trace,
        "`sample`, a million rows": lambda: pgm.sample(net, 1_000_000, evidence=given, seed=0)["n7"],
        "`query`, a million samples": lambda: (
            pgm.query(net, "n7", given, method="sampling", samples=1_000_000, seed=0).log_evidence
        ),
        "`learn_structure`, 200,000 rows": lambda: pgm.learn_structure(whole[:200_000]).bic,
        "`learn_structure`, 200 numeric columns": lambda: pgm.learn_structure(numbers).bic,
        "`arc_strength`, 5,000 rows": lambda: pgm.arc_strength(whole[:5000], seed=0)["strength"],
    }


def on_sequences(rng: np.random.Generator) -> dict[str, Job]:
    start, moves, emissions = (rng.dirichlet(np.ones(32), rows) for rows in (None, 32, 32))
    hmm = pgm.hmm(start, moves, emissions)
    symbols, many = rng.integers(32, size=1_000_000), {"lengths": [100] * 10_000}
    system = pgm.state_space(
        0.9 * np.eye(8), rng.normal(size=(4, 8)), np.eye(8), np.eye(4), np.zeros(8), np.eye(8)
    )
    series = np.where(rng.random((200_000, 4)) < 0.1, np.nan, rng.normal(size=(200_000, 4)))
    return {
        "`smooth`, one sequence": lambda: pgm.smooth(hmm, symbols)["state"],
        "`smooth`, 10,000 sequences": lambda: pgm.smooth(hmm, symbols, **many)["state"],
        "`fit`, 10,000 sequences": lambda: pgm.fit(hmm, symbols, **many, **THREE_UPDATES).trace,
        "Kalman `smooth`, 2,000 series": lambda: pgm.smooth(system, series, lengths=[100] * 2000)["state"],
    }


def on_a_grid(rng: np.random.Generator, side: int = 22) -> dict[str, Job]:
    names = np.array([f"v{k}" for k in range(side**2)]).reshape(side, side)
    pairs = [pair for line in [*names.tolist(), *names.T.tolist()] for pair in pairwise(line)]
    grid = pgm.MarkovNetwork(
        {name: {"states": ["a", "b"]} for name in names.ravel().tolist()},
        [{"scope": list(pair), "table": np.exp(rng.normal(size=(2, 2)))} for pair in pairs],
    )
    return {f"`query`, a {side} x {side} grid": lambda: pgm.query(grid, memory_limit=4e9).log_evidence}


def run(data: Path) -> Iterator[Table]:
    counts = sorted({min(count, thread_count()) for count in (2, 4, 8, thread_count())})
    table = Table("threads", ["Job", "One thread", *(f"Gain on {count}" for count in counts)])
    for jobs in (on_rows, on_sequences, on_a_grid):
        for name, job in jobs(np.random.default_rng(0)).items():
            answers, times = [], []
            for count in (1, *counts):
                pgm.set_threads(count)
                answers.append(pd.DataFrame(np.atleast_1d(job())))
                times.append(seconds(job, 1, warm_up=False))
            assert all(answer.equals(answers[0]) for answer in answers), name
            table.add(name, duration(times[0]), *(ratio(times[0] / taken) for taken in times[1:]))
    pgm.set_threads(None)
    yield table
