"""HMMs against hmmlearn and dynamax, from a NumPy array to the labelled result."""

from __future__ import annotations

import logging
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from dynamax.hidden_markov_model import hmm_posterior_mode, hmm_smoother
from hmmlearn.hmm import CategoricalHMM, GaussianHMM

import pgm_engine as pgm
from benchmarks.harness import Table, duration, ratio, seconds, summary

jax.config.update("jax_enable_x64", True)
logging.getLogger("hmmlearn").setLevel(logging.ERROR)

SYMBOLS = 20
UPDATES = 3


class Case(NamedTuple):
    states: int
    steps: int
    sequences: int = 1
    columns: int = 0
    """Of a Gaussian with a full covariance, or 0 for symbols."""

    def __str__(self) -> str:
        return f"{self.states} x {self.steps:,} x {self.sequences:,}" + ", Gaussian" * bool(self.columns)


CASES = [
    Case(2, 1_000_000),
    Case(4, 500_000),
    Case(16, 100_000),
    Case(64, 20_000),
    Case(256, 2000),
    Case(8, 40, 2000),
    Case(8, 100_000, columns=3),
]


class Problem:
    """A random HMM, data drawn from it, and the same in each peer's terms."""

    def __init__(self, case: Case) -> None:
        rng, k, d = np.random.default_rng(case.states), case.states, case.columns
        self.case, self.lengths = case, [case.steps] * case.sequences
        self.start, self.moves = (
            rng.dirichlet(np.ones(k)),
            0.5 * np.eye(k) + 0.5 * rng.dirichlet(np.ones(k), k),
        )
        roots = rng.normal(size=(k, d, d))
        gaussian = {"mean": 2 * rng.normal(size=(k, d)), "covariance": roots @ roots.mT / 3 + np.eye(d)}
        self.emission: Any = gaussian if d else rng.dirichlet(np.ones(SYMBOLS), k)
        self.model = pgm.hmm(self.start, self.moves, self.emission)
        drawn = pgm.sample(self.model, case.steps, sequences=case.sequences, seed=0)
        self.y = np.ascontiguousarray(drawn.iloc[:, 2:]) if d else drawn["y"].cat.codes.to_numpy(np.int64)

    def hmmlearn(self) -> Any:
        options = {"implementation": "scaling", "init_params": "", "n_iter": UPDATES, "tol": -np.inf}
        if self.case.columns:
            peer = GaussianHMM(self.case.states, "full", covars_prior=0, **options)
            peer.means_, peer.covars_ = self.emission["mean"], self.emission["covariance"]
        else:
            peer = CategoricalHMM(self.case.states, n_features=SYMBOLS, **options)
            peer.emissionprob_ = self.emission
        peer.startprob_, peer.transmat_ = self.start, self.moves
        return peer

    def dynamax(self, verb: Callable[..., Any]) -> Callable[[], Any]:
        def one(start: Any, moves: Any, emission: Any, y: Any) -> Any:
            if self.case.columns:
                density = jax.vmap(jax.scipy.stats.multivariate_normal.logpdf, (None, 0, 0), 1)
                return verb(start, moves, density(y, emission["mean"], emission["covariance"]))
            return verb(start, moves, jax.numpy.log(emission).T[y])

        many = self.case.sequences > 1
        compiled = jax.jit(jax.vmap(one, (None, None, None, 0)) if many else one)
        y = self.y.reshape(self.case.sequences, self.case.steps) if many else self.y
        return lambda: np.asarray(compiled(self.start, self.moves, self.emission, y))

    def path_weight(self, path: Any) -> float:
        """Paths can tie, so they are compared by their probability."""
        data = {"state": np.ravel(path), "y": self.y}
        return float(pgm.score(self.model, data, lengths=self.lengths).sum())


def decoding(p: Problem, verb: str) -> list[float]:
    """Seconds for us, hmmlearn and dynamax."""
    peer, rows = p.hmmlearn(), p.y.reshape(len(p.y), -1)
    if verb == "smooth":
        calls = [
            lambda: pgm.smooth(p.model, p.y, lengths=p.lengths)["state"],
            lambda: peer.predict_proba(rows, p.lengths),
            p.dynamax(lambda *given: hmm_smoother(*given).smoothed_probs),
        ]
        for call in calls[1:]:
            np.testing.assert_allclose(calls[0](), call().reshape(len(rows), -1), atol=1e-8)
    else:
        calls = [
            lambda: pgm.viterbi(p.model, p.y, lengths=p.lengths).states["state"],
            lambda: peer.predict(rows, p.lengths),
            p.dynamax(hmm_posterior_mode),
        ]
        ours = p.path_weight(calls[0]().cat.codes)
        np.testing.assert_allclose([p.path_weight(call()) for call in calls[1:]], ours, rtol=1e-10)
    return [seconds(call, 0.25) for call in calls]


def baum_welch(p: Problem) -> list[float]:
    """Seconds an update. Ours includes one more E-step, which scores the last update."""
    fitted: list[Any] = [None, None]

    def ours() -> None:
        fitted[0] = pgm.fit(p.model, p.y, lengths=p.lengths, max_iter=UPDATES, tol=0, restarts=1).model

    def theirs() -> None:
        fitted[1] = p.hmmlearn().fit(p.y.reshape(len(p.y), -1), p.lengths)

    times = [seconds(ours, 0.25) / UPDATES, seconds(theirs, 0.25, warm_up=False) / UPDATES]
    np.testing.assert_allclose(fitted[0].cpds["state"].table, fitted[1].transmat_, atol=1e-7)
    return times


def memory() -> Table:
    table = Table("sequence-memory", ["4 states, 10,000,000 steps", "Peak allocation", "Size of the result"])
    p = Problem(Case(4, 10_000_000))

    def online() -> None:
        running = pgm.OnlineFilter(p.model)
        for symbol in p.y[:20_000].tolist():
            running.update({"y": symbol})

    jobs = {"`smooth`": lambda: pgm.smooth(p.model, p.y)["state"], "`score`": lambda: pgm.score(p.model, p.y)}
    for name, job in (jobs | {"`OnlineFilter`, the first 20,000": online}).items():
        job()
        tracemalloc.start()
        result = job()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        table.add(name, f"{peak / 1e6:.2f} MB", f"{np.asarray(result).nbytes / 1e6:.0f} MB")
    return table


def run(data: Path) -> Iterator[Table]:
    problems = [Problem(case) for case in CASES]
    for key in ("smooth", "viterbi", "baum-welch"):
        peers = ["hmmlearn"] if key == "baum-welch" else ["hmmlearn", "dynamax"]
        table, ratios = Table(key, ["States x steps x sequences", "pgm_engine", *peers, "Ratio"]), []
        for p in problems:
            times = baum_welch(p) if key == "baum-welch" else decoding(p, key)
            ratios.append(min(times[1:]) / times[0])
            table.add(p.case, *map(duration, times), ratio(ratios[-1]))
        table.summary = summary(ratios)
        yield table
    yield memory()
