"""Importance sampling, for networks beyond exact reach."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from pgm_engine.arrays import Floats, log
from pgm_engine.chance import cumulative, generator
from pgm_engine.cpds import Continuous
from pgm_engine.cpds.families.noisy_max import NoisyMax
from pgm_engine.data.dataset import blank_rows
from pgm_engine.data.evidence import Findings
from pgm_engine.data.labels import Vocabulary
from pgm_engine.engines.loopy.buckets import families_over
from pgm_engine.errors import Argument, ModelError, PGMError, whole_number
from pgm_engine.inference.cases.proposals import Ancestors, draw_upper_part
from pgm_engine.inference.results import Distribution, Moments, Place, Posterior, places
from pgm_engine.inference.simulation import Simulation, Term, simulation_row, weighted_moments
from pgm_engine.kernels.families import add_counts, draw_rows
from pgm_engine.lowering.factors import Factors
from pgm_engine.lowering.givens import missing_givens, refuse_missing
from pgm_engine.model import Network, Node
from pgm_engine.resources import in_waves, require_memory, tasks_within

DEFAULT_SAMPLES = 100_000
LEAST_EFFECTIVE = 100
"""With a smaller effective sample size, not even the standard errors can be trusted."""
_CHUNK_CELLS = 1 << 18
_MAX_TASKS = 16


class _Sums(NamedTuple):
    """Of the weights and their squares, by cell and last in all. The largest, exp(`scale`), is 1 here."""

    scale: float
    weights: Floats
    squares: Floats

    def plus(self, other: _Sums) -> _Sums:
        high, low = (self, other) if self.scale >= other.scale else (other, self)
        ratio = math.exp(low.scale - high.scale)
        return _Sums(high.scale, high.weights + ratio * low.weights, high.squares + ratio**2 * low.squares)


class Estimate(Posterior):
    """A `Posterior` estimated from weighted samples."""

    def __init__(
        self,
        shown: Mapping[str, Place],
        sums: _Sums,
        samples: int,
        findings: Findings,
        drawn: Mapping[str, tuple[Moments, Floats | float]] | None = None,
    ) -> None:
        """`drawn` has the moments of the numeric nodes that were drawn, and their means' errors."""
        self._drawn = drawn or {}
        total = sums.weights[-1]
        super().__init__(shown, sums.weights / total, sums.scale + math.log(total / samples), findings)
        self.samples, self._squares = samples, sums.squares / total**2
        self.effective_sample_size = 1 / self._squares.item(-1)
        """How many unweighted samples would be as good."""
        self._missed = 2 / total
        """The samples do not show what they missed, so errors allow for two more as heavy as the heaviest."""

    def __getitem__(self, name: str) -> Any:
        return self._drawn[name][0] if name in self._drawn else super().__getitem__(name)

    @cached_property
    def standard_errors(self) -> dict[str, Distribution | Floats | float]:
        """By variable: a mapping from label to that probability's standard error, or a continuous mean's."""
        errors: dict[str, Distribution | Floats | float] = {}
        for name, (cells, states, node) in self._places.items():
            p, squares = self._row[cells], self._squares[cells]
            if states is not None:
                variance = squares * (1 - p) ** 2 + np.maximum(self._squares[-1] - squares, 0) * p**2
                error = np.sqrt(variance + self._missed**2)
                given = name in self.findings.hard or name in self.findings.do
                errors[name] = Distribution(name, states, error * (not given))
            elif name in self._drawn:
                errors[name] = self._drawn[name][1]
            else:
                assert isinstance(node.cpd, Continuous)
                values = self.findings.values_of(node)
                means, variances = (x[0] for x in node.cpd.moments(values[None]))
                deviations = means - self[name].mean
                if node.domain.periodic:  # what lies across the mean direction turns it
                    deviations = (1 - variances) * np.sin(deviations) / max(1 - self[name].variance, 1e-16)
                variance = squares @ deviations**2 + self._missed**2 * (deviations**2).max(axis=0)
                error = np.sqrt(variance) * np.isnan(values)
                errors[name] = error if node.columns else error.item()
        return errors

    def __repr__(self) -> str:
        size = f"effective sample size {self.effective_sample_size:,.0f} of {self.samples:,}"
        return (
            f"Estimate(log_evidence={self.log_evidence:.4g}, {size})\n"
            + super().__repr__().partition("\n")[2]
        )


def importance_sampling(
    factors: Factors,
    findings: Findings,
    names: list[str] | None,
    samples: int | None,
    seed: int | None,
    memory_limit: float | None,
) -> Estimate:
    """Draw the findings' ancestors from a proposal that heeds them, and the rest from their tables."""
    model, index = factors.model, factors.index
    if not isinstance(model, Network):
        raise ModelError(
            "sampling draws parents before children, and a Markov network has no such order; use ",
            Argument("method", "loopy"),
        )
    samples = DEFAULT_SAMPLES if samples is None else whole_number(samples, "samples", LEAST_EFFECTIVE)
    rng, names = generator(seed), list(model.nodes if names is None else dict.fromkeys(names))
    ancestors = Ancestors(factors, findings, memory_limit)
    barren = [
        v for v in map(index.__getitem__, model.order) if v in factors.scopes and v not in ancestors.nodes
    ]

    below = families_over(factors.cards, [factors.scopes[v] for v in barren])
    counted = families_over(factors.cards, [*(factors.likelihoods[index[name]] for name in names), ()])
    chunk = max(_CHUNK_CELLS // len(factors.nodes), 256)
    each = min(chunk, samples) * (20 * len(factors.nodes) + 128) + 80 * int(counted.starts[-1])
    most = tasks_within(require_memory(each + 16 * int(below.starts[-1]), ancestors.spare, "sampling"), each)
    tables = np.concatenate([*(cumulative(factors.tables[v]).ravel() for v in barren), np.empty(0)])

    def draw(count: int, own: np.random.Generator) -> _Sums:
        codes, log_weights = ancestors.draw(count, own)
        uniforms = own.random((count, len(barren)))
        draw_rows.sized(10 * uniforms.size)(
            below, tables, (-1, 0), np.ones(count, dtype=bool), uniforms, codes
        )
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
    _require_effective(sums, samples)
    return Estimate(places(factors.vocabulary, names, counted.starts.tolist()), sums, samples, findings)


def weigh_simulations(
    model: Network,
    findings: Findings,
    names: list[str] | None,
    samples: int | None,
    seed: int | None,
    memory_limit: float | None,
) -> Estimate:
    """`importance_sampling` with noisy nodes, or where a numeric parent is unobserved and is drawn too."""
    samples = DEFAULT_SAMPLES if samples is None else whole_number(samples, "samples", LEAST_EFFECTIVE)
    names, nodes = list(model.nodes if names is None else dict.fromkeys(names)), model.nodes
    cut = [*findings.do, *findings.set_values]
    kept = model.ancestors([*names, *findings.names, *cut])  # the others would only take up memory
    model = Network.unchecked(
        {v: nodes[v] for v in nodes if v in kept}, (v for v in model.order if v in kept)
    )
    spare = require_memory(samples * simulation_row(model) + 64 * _CHUNK_CELLS, memory_limit, "sampling")
    needed = model.ancestors([*names, *findings.names], cut)
    data = blank_rows(samples).with_constants(
        findings.hard | findings.do, findings.values | findings.set_values
    )
    for name in missing_givens(model, data):
        if name in needed and nodes[name].role == "input":
            refuse_missing(nodes[name], "")
    rng, simulation = generator(seed), Simulation(model, data)
    log_weights, weighed = draw_upper_part(model, findings, simulation.codes, samples, rng, spare)
    simulation.run(rng, needed)
    for name in (v for v in findings.soft if v not in weighed):
        log_weights += findings.soft[name][simulation.codes[name]]
    for name in (*findings.hard, *findings.values):
        if name not in weighed and name not in cut and nodes[name].role == "chance":
            log_weights += _log_likelihoods(simulation, nodes[name], findings)
    scale = float(log_weights.max(initial=-1e300))
    weights, sizes = np.exp(log_weights - scale), [len(nodes[name].states) for name in names]

    def counted(w: Floats) -> Floats:
        parts = (
            np.bincount(simulation.codes[v], w, size) for v, size in zip(names, sizes, strict=True) if size
        )
        return np.concatenate([*parts, [w.sum()]])

    sums, drawn = _Sums(scale, counted(weights), counted(weights**2)), {}
    _require_effective(sums, samples)
    shares = weights[:, None] / weights.sum()
    for node in (nodes[name] for name in names if not nodes[name].discrete):
        values = simulation.values[node.name]
        mean, variance = weighted_moments(node, values, shares)
        deviations = values - mean
        if node.domain.periodic:
            deviations = np.sin(deviations) / np.maximum(1 - variance, 1e-16)
        error = np.linalg.norm(shares * deviations, axis=0)
        own: list[Any] = [x if node.columns else x.item() for x in (mean, variance, error)]
        drawn[node.name] = Moments(node.name, own[0], own[1], node.columns, node.domain.periodic), own[2]
    shown = places(model.derived(Vocabulary), names, np.cumsum([0, *sizes]).tolist())
    return Estimate(shown, sums, samples, findings, drawn)


def _log_likelihoods(simulation: Simulation, node: Node, findings: Findings) -> Floats:
    """(samples,) of a node's finding, given each draw of its parents."""
    term, out = Term(node, first=False), np.empty(len(simulation.steps))
    size = max(_CHUNK_CELLS // (term.cpd.levels().size * max(len(node.states), len(node.data_columns))), 1)
    for start in range(0, len(out), size):
        rows = np.arange(start, min(start + size, len(out)))
        if isinstance(node.cpd, NoisyMax):
            out[rows] = simulation.log_probabilities(node, rows)[:, findings.hard[node.name]]
            continue
        index, z = simulation.cases(term, rows)
        if not node.discrete:
            values = np.hstack([np.tile(findings.values[node.name], (len(rows), 1)), z])
            out[rows] = term.cpd.log_likelihood(values)[rows - start, index]
        elif term.covariates:
            out[rows] = log(term.cpd.given(z, index).table[:, findings.hard[node.name]])
        else:
            out[rows] = log(term.cpd.table[..., findings.hard[node.name]].ravel()[index])
    return out


def _require_effective(sums: _Sums, samples: int) -> None:
    effective = sums.weights[-1] ** 2 / sums.squares[-1] if sums.weights[-1] else 0.0
    if effective < LEAST_EFFECTIVE * (1 - 1e-9):
        cause = "too unlikely" if effective else "impossible, or too unlikely"
        raise PGMError(
            f"too few samples carry weight: the effective sample size is {effective:.1f} of {samples:,}, and "
            f"an answer needs {LEAST_EFFECTIVE}. The evidence is {cause} for so few; raise samples, or give "
            "fewer findings"
        )
