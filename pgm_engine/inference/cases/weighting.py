"""Likelihood weighting (Fung and Chang, 1989; Shachter and Peot, 1989), for networks beyond exact reach."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from pgm_engine.arrays import Floats, log
from pgm_engine.chance import generator
from pgm_engine.cpds import Continuous
from pgm_engine.data.evidence import Findings
from pgm_engine.engines.junction.schedule import Scope
from pgm_engine.errors import ImpossibleEvidenceError, ModelError, PGMError, whole_number
from pgm_engine.inference.ancestral import Sampler
from pgm_engine.inference.cases.conflict import contradicted_family, ruled_out
from pgm_engine.inference.cases.question import soft_logs
from pgm_engine.inference.results import Distribution, Place, Posterior, places
from pgm_engine.inference.zeros import learned_zero_advice
from pgm_engine.kernels.families import Families, add_counts, add_scores, families
from pgm_engine.lowering.factors import Factors
from pgm_engine.model import Network
from pgm_engine.resources import in_waves, require_memory, tasks_within

DEFAULT_SAMPLES = 100_000
LEAST_EFFECTIVE = 100
"""With a smaller effective sample size, not even the standard errors can be trusted."""
_CHUNK_CELLS = 1 << 18
_MAX_TASKS = 16


class _Sums(NamedTuple):
    """Of the weights and of their squares, by cell and last in all. Weights are divided by exp(`scale`)."""

    scale: float
    weights: Floats
    squares: Floats

    def plus(self, other: _Sums) -> _Sums:
        high, low = (self, other) if self.scale >= other.scale else (other, self)
        ratio = math.exp(low.scale - high.scale)
        return _Sums(high.scale, high.weights + ratio * low.weights, high.squares + ratio**2 * low.squares)


class Estimate(Posterior):
    """A `Posterior` estimated from weighted samples."""

    def __init__(self, shown: Mapping[str, Place], sums: _Sums, samples: int, findings: Findings) -> None:
        total = sums.weights[-1]
        super().__init__(shown, sums.weights / total, sums.scale + math.log(total / samples), findings)
        self.samples, self._squares = samples, sums.squares / total**2
        self.effective_sample_size = 1 / self._squares.item(-1)
        """How many unweighted samples would be as good."""

    @cached_property
    def standard_errors(self) -> dict[str, Distribution | Floats | float]:
        """By variable: a mapping from label to that probability's standard error, or a continuous mean's."""
        errors: dict[str, Distribution | Floats | float] = {}
        for name, (cells, states, node) in self._places.items():
            p, squares = self._row[cells], self._squares[cells]
            if states is not None:
                variance = squares * (1 - p) ** 2 + np.maximum(self._squares[-1] - squares, 0) * p**2
                # A state that no sample reached is rare, which is not to say impossible.
                error = np.maximum(np.sqrt(variance), self._squares[-1])
                given = name in self.findings.hard or name in self.findings.do
                errors[name] = Distribution(name, states, error * (not given))
            else:
                assert isinstance(node.cpd, Continuous)
                values = self.findings.values_of(node)
                means, variances = (x[0] for x in node.cpd.moments(values[None]))
                deviations = means - self[name].mean
                if node.domain.periodic:  # what lies across the mean direction turns it
                    deviations = (1 - variances) * np.sin(deviations) / max(1 - self[name].variance, 1e-16)
                error = np.sqrt(squares @ deviations**2) * np.isnan(values)
                errors[name] = error if node.columns else error.item()
        return errors

    def __repr__(self) -> str:
        size = f"effective sample size {self.effective_sample_size:,.0f} of {self.samples:,}"
        return (
            f"Estimate(log_evidence={self.log_evidence:.4g}, {size})\n"
            + super().__repr__().partition("\n")[2]
        )


def likelihood_weighting(
    factors: Factors,
    findings: Findings,
    names: list[str] | None,
    samples: int | None,
    seed: int | None,
    memory_limit: float | None,
) -> Estimate:
    """Draw the unobserved nodes from their tables, and weigh each draw by the likelihood of the findings."""
    model, index = factors.model, factors.index
    if not isinstance(model, Network):
        raise ModelError("sampling draws parents before children, and a Markov network has no such order")
    samples = DEFAULT_SAMPLES if samples is None else whole_number(samples, "samples", LEAST_EFFECTIVE)
    sampler = Sampler(model, findings.hard | findings.do, memory_limit)
    rng, names = generator(seed), list(model.nodes if names is None else dict.fromkeys(names))
    if contradicted := contradicted_family(factors, findings):
        advice = learned_zero_advice(model, lambda m: not contradicted_family(m.derived(Factors), findings))
        raise ImpossibleEvidenceError(ruled_out(factors, findings, contradicted), advice)

    def over(scopes: Iterable[Scope]) -> Families:
        return families(
            [(sampler.columns[factors.nodes[v].name], factors.cards[v], 0) for v in s] for s in scopes
        )

    observed = [index[name] for name in findings.hard if name not in findings.do]
    soft = soft_logs(factors, findings)
    weighed = over(
        [*(factors.scopes[v] for v in observed), *(factors.likelihoods[index[name]] for name in soft)]
    )
    logs = np.concatenate([*(log(factors.tables[v]).ravel() for v in observed), *soft.values(), np.empty(0)])
    counted = over([*(factors.likelihoods[index[name]] for name in names), ()])
    chunk = max(_CHUNK_CELLS // len(factors.nodes), 256)
    each = min(chunk, samples) * (12 * len(factors.nodes) + 32) + 80 * int(counted.starts[-1])
    most = tasks_within(require_memory(each + logs.nbytes, sampler.spare, "sampling"), each)

    def draw(count: int, own: np.random.Generator) -> _Sums:
        codes, log_weights = sampler.draw(np.ones(count, dtype=bool), own), np.zeros(count)
        add_scores(weighed, codes, logs, log_weights)
        sums = _Sums(float(log_weights.max(initial=-1e300)), *np.zeros((2, counted.starts[-1])))
        weights = np.exp(log_weights - sums.scale)
        add_counts(counted, codes, weights, sums.weights)
        add_counts(counted, codes, weights**2, sums.squares)
        return sums

    def work(task: tuple[int, np.random.Generator]) -> _Sums:
        firsts = range(task[0] * chunk, samples, tasks * chunk)
        return reduce(_Sums.plus, (draw(min(chunk, samples - first), task[1]) for first in firsts))

    tasks = min(-(-samples // chunk), _MAX_TASKS)
    sums = reduce(_Sums.plus, in_waves(work, list(enumerate(rng.spawn(tasks))), most))
    effective = sums.weights[-1] ** 2 / sums.squares[-1] if sums.weights[-1] else 0.0
    if effective < LEAST_EFFECTIVE * (1 - 1e-9):
        cause = "too unlikely" if effective else "impossible, or too unlikely"
        raise PGMError(
            f"too few samples carry weight: the effective sample size is {effective:.1f} of {samples:,}, and "
            f"an answer needs {LEAST_EFFECTIVE}. The evidence is {cause} for so few; raise samples, or give "
            "fewer findings"
        )
    return Estimate(places(factors.vocabulary, names, counted.starts.tolist()), sums, samples, findings)
