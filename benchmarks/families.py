"""One EM update of an HMM with each family of numbers, beside the Gaussian's."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np

import pgm_engine as pgm
from benchmarks.harness import Table, duration, seconds

STEPS, UPDATES = 100_000, 20
EMISSIONS = {
    "gaussian": {"mean": [0, 2, 4, 6], "variance": 1},
    "gamma": {"mean": [1, 3, 9, 27], "shape": 3},
    "student_t": {"mean": [0, 2, 4, 6], "scale": 1, "dof": 5},
    "von_mises": {"mean": [-2.5, -1, 0.5, 2], "concentration": 4},
    "beta": {"mean": [0.1, 0.35, 0.6, 0.9], "concentration": 15},
    "negative_binomial": {"mean": [1, 5, 20, 60], "shape": 4},
    "binomial": {"trials": 30, "probability": [0.1, 0.3, 0.6, 0.9]},
}


def update_seconds(family: str) -> float:
    """From the truth with other transitions. The fit must end at least as likely as the truth."""
    emission, start = {"type": family, **EMISSIONS[family]}, np.full(4, 0.25)
    truth, rough = (pgm.hmm(start, stay * np.eye(4) + (1 - stay) / 4, emission) for stay in (0.9, 0.5))
    series = pgm.sample(truth, STEPS, seed=0)["y"].to_numpy()
    assert pgm.fit(rough, series, max_iter=UPDATES, tol=0).log_likelihood > pgm.score(truth, series).sum()
    return seconds(lambda: pgm.fit(rough, series, max_iter=UPDATES, tol=0), budget=1.5) / UPDATES


def run(data: Path) -> Iterator[Table]:
    table = Table("families", ["Family", "One update", "Times the Gaussian's"])
    times = {family: update_seconds(family) for family in EMISSIONS}
    for family, taken in times.items():
        table.add(f"`{family}`", duration(taken), f"{taken / times['gaussian']:.1f}")
    yield table
