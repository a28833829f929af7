"""Ancestral sampling with inputs, numeric parents and lags: the missing cells of some rows, parents first."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints, configuration_index, log, slices
from pgm_engine.cpds import Gaussian, Table
from pgm_engine.cpds.causes import PresentCauses
from pgm_engine.cpds.families.gaussian.estimation import as_matrices, square_root
from pgm_engine.cpds.families.noisy_max import NoisyMax
from pgm_engine.cpds.regression import Regression, without_covariates
from pgm_engine.cpds.stationary import StationaryTable
from pgm_engine.data.dataset import Dataset
from pgm_engine.errors import Argument, DataError, ModelError
from pgm_engine.inference.sizes import parameter_cells
from pgm_engine.kernels.simulation import TERM, draw_steps
from pgm_engine.lowering.covariates import values_of
from pgm_engine.lowering.givens import (
    first_missing_given,
    given_nodes,
    missing_givens,
    refuse_missing,
    with_static_inputs,
)
from pgm_engine.lowering.plain import plain
from pgm_engine.model import Model, Node
from pgm_engine.model.diagram import GivenDecision
from pgm_engine.model.network import DirectedModel
from pgm_engine.model.node import Parent

_CHUNK_CELLS = 1 << 16
_NEVER = 2**62


class Term:
    """A node's CPD in the steps from `begin` to `end`, with the parents that it has there."""

    def __init__(self, node: Node, first: bool) -> None:
        cpd = node.cpd.plain() if isinstance(node.cpd, StationaryTable) else node.cpd
        self.node = node
        self.cpd: Any = cpd.first if first else cpd
        self.begin, self.end = (0, node.lag) if first else (node.lag, 1 if node.static else _NEVER)
        self.parents = [p for p in node.discrete_parents if not (first and p.lag)]
        numeric = node.numeric_parents if isinstance(self.cpd, Regression) else ()
        self.covariates = [p for p in numeric if not (first and p.lag)]

    @classmethod
    def each(cls, node: Node) -> list[Term]:
        """Steps that are taken as given have none."""
        return [cls(node, first) for first in (True, False)[not node.lag or node.starts_given :]]

    def serves(self, steps: Ints) -> Flags:
        return (self.begin <= steps) & (steps < self.end)

    def linear_form(self) -> tuple[Floats, Floats, Floats]:
        """A table's or a Gaussian's theta (k, m, 1 + p) and origin (p,), and any covariances (k, m, m)."""
        cpd, base = self.cpd, without_covariates(self.cpd)
        if isinstance(base, Gaussian):
            intercepts, covariances = base.means, as_matrices(base.spreads)
        else:
            intercepts, covariances = log(cpd.table).reshape(-1, len(self.node.states)), np.empty((0, 1, 1))
        slopes, origin = (cpd.slopes, cpd.origin) if self.covariates else (None, np.empty(0))
        return np.dstack([intercepts] if slopes is None else [intercepts, slopes]), origin, covariances


class Simulation:
    """Keeps the cells that `data` has, and draws others. Only its `open_rows` (rows,) are drawn."""

    def __init__(self, model: DirectedModel, data: Dataset, open_rows: Flags | None = None) -> None:
        model.require_parameters()
        self.model, self.data, self.steps = model, with_static_inputs(model, data), data.steps()
        self.open_rows = np.ones(len(data), dtype=bool) if open_rows is None else open_rows
        nodes = model.nodes.values()
        self.codes = {n.name: self.data.column(n.name).astype(np.int32) for n in nodes if n.discrete}
        self.values = {n.name: values_of(n, self.data).copy() for n in nodes if not n.discrete}

    def run(self, rng: np.random.Generator, names: Collection[str] | None = None) -> Dataset:
        """The data with some nodes filled in, by default all. Their parents must be known or among them."""
        gaps = self._lacking_givens()
        for group in self.model.derived(_cycles):
            nodes = [self.model.nodes[name] for name in group if names is None or name in names]
            missing = {n.name: self._missing(n) for n in nodes if n.role == "chance"}
            nodes = [node for node in nodes if node.name in missing and missing[node.name].any()]
            self._require_givens(gaps, missing)
            terms = [term for node in nodes for term in Term.each(node)]
            if not any(parent.name in missing for node in nodes for parent in node.parents):
                for term in terms:
                    self._draw(term, np.flatnonzero(missing[term.node.name] & term.serves(self.steps)), rng)
            elif all(isinstance(without_covariates(node.cpd), Table | Gaussian) for node in nodes):
                self._draw_linear(terms, rng)
            else:
                self._draw_by_step(terms, missing, rng)
            for node in (node for node in nodes if node.static):
                self.codes[node.name] = self.codes[node.name][np.arange(len(self.steps)) - self.steps]
        return replace(self.data.with_columns(self.codes), values=self.values)

    def cases(self, term: Term, rows: Ints) -> tuple[Ints, Floats]:
        """At some rows, the discrete parents' configurations (cases,) and the covariates (cases, p)."""
        axes = ((self.codes[p.name][rows - p.lag], len(self.model.states[p.name])) for p in term.parents)
        z = [self.values[p.name][rows - p.lag] for p in term.covariates]
        return configuration_index(len(rows), axes), np.hstack([np.empty((len(rows), 0)), *z])

    def log_probabilities(self, node: Node, rows: Ints) -> Floats:
        """(rows, states) of a noisy node, given its parents."""
        cpd = node.cpd
        assert isinstance(cpd, NoisyMax)
        codes = (self.codes[parent][rows] for parent in node.parents)
        return PresentCauses(len(rows), codes, cpd.sizes, cpd.acts).log_probabilities(cpd.links)

    def _missing(self, node: Node) -> Flags:
        gaps = self.codes[node.name] < 0 if node.discrete else np.isnan(self.values[node.name]).any(axis=1)
        return np.asarray(gaps & self.open_rows)

    def _lacking_givens(self) -> dict[str, Flags]:
        """(rows,) the gaps that are not drawn: in inputs, in given first steps, and outside the open rows."""
        gaps = missing_givens(self.model, self.data)
        for node in (node for node in map(self.model.nodes.__getitem__, gaps) if node.role == "chance"):
            gaps[node.name] &= ~self.open_rows | (self.steps < node.lag * node.starts_given)
        return {name: rows for name, rows in gaps.items() if rows.any()}

    def _require_givens(self, gaps: Mapping[str, Flags], missing: Mapping[str, Flags]) -> None:
        """Refuse one of the `gaps` on which a `missing` cell depends, and say how to give it."""
        if not (fault := first_missing_given(self.model, gaps, missing, self.steps)):
            return
        node, where = self.model.nodes[fault.name], self.data.where(fault.row)
        if node.role == "chance" and self.open_rows[fault.row]:
            first = f"first {node.lag} steps" if node.lag > 1 else "first step"
            raise DataError(
                f"{where}: {node.name!r} has no 'initial', so its {first} must be given. Give the node an "
                f"'initial', or give {node.name!r} a column in ",
                Argument("inputs"),
                column=node.name,
            )
        if (has_column := self.data.has(node.name)) or node.role == "chance":
            refuse_missing(node, fault.child, where, fault.lag, has_column)
        if isinstance(node, GivenDecision):
            refuse_missing(node, fault.child)
        need = f"{fault.child!r} depends on the input {node.name!r}, so give it a column in "
        raise DataError(need, Argument("inputs"), column=node.name)

    def _draw(self, term: Term, rows: Ints, rng: np.random.Generator) -> None:
        name, cpd = term.node.name, term.cpd
        noisy = isinstance(cpd, NoisyMax)
        size = max(_CHUNK_CELLS // (parameter_cells(term.node) + noisy * len(term.parents) // 4), 256)
        for part in (rows[start : start + size] for start in range(0, len(rows), size)):
            if noisy:
                table = Table(np.exp(self.log_probabilities(term.node, part)))
                self.codes[name][part] = table.sample(np.arange(len(part)), rng)
                continue
            index, z = self.cases(term, part)
            own, index = (cpd.given(z, index), np.arange(len(part))) if term.covariates else (cpd, index)
            if term.node.discrete:
                self.codes[name][part] = own.sample(index, rng)
            else:
                self.values[name][part] = own.sample(self.values[name][part], index, rng)
                self._require_bounded(term.node, part)

    def _draw_by_step(
        self, terms: list[Term], missing: Mapping[str, Flags], rng: np.random.Generator
    ) -> None:
        """Each step is drawn in all the sequences at once."""
        order, counts = np.argsort(self.steps, kind="stable"), np.bincount(self.steps)
        for step, (stop, count) in enumerate(zip(np.cumsum(counts), counts, strict=True)):
            rows = order[stop - count : stop]
            for term in (term for term in terms if term.begin <= step < term.end):
                self._draw(term, rows[missing[term.node.name][rows]], rng)

    def _draw_linear(self, terms: list[Term], rng: np.random.Generator) -> None:
        own, nodes = {term.node.name: term.node for term in terms}, self.model.nodes
        names = dict.fromkeys([*own, *(p.name for node in own.values() for p in node.parents)])
        sizes = [len(nodes[name].data_columns) for name in names]
        spans = dict(zip(names, slices(sizes), strict=True))
        cells, noise = np.empty((2, len(self.steps), sum(sizes)))
        for name, span in spans.items():
            codes = self.codes.get(name)
            cells[:, span] = (
                self.values[name] if codes is None else np.where(codes < 0, np.nan, codes)[:, None]
            )
            if name in own:
                noise[:, span] = (rng.standard_normal if codes is None else rng.random)(cells[:, span].shape)
        program = _program(self.model, terms, spans)
        draw_steps.sized(20 * cells.size)(*program, self.steps, self.open_rows, noise, cells)
        for name, node in own.items():
            if node.discrete:
                self.codes[name][:] = np.nan_to_num(cells[:, spans[name].start], nan=-1)
            else:
                self.values[name][:] = cells[:, spans[name]]
                self._require_bounded(node, np.flatnonzero(self.open_rows))

    def _require_bounded(self, node: Node, rows: Ints) -> None:
        most = 1e18 if node.domain.whole else 1e150
        if node.numeric_parents and not (sound := np.abs(self.values[node.name][rows]) < most).all():
            where = self.data.where(int(rows[sound.all(axis=1).argmin()]))
            cause = "is explosive" if node.lagged else "has a coefficient or a parent that is too large"
            raise ModelError(
                f"{where}: a draw of {node.name!r} passed {most:g} in size, so the model {cause}"
            )


def needs_simulation(model: Model) -> bool:
    """Whether it is more than `Sampler` can draw from."""
    noisy = any(isinstance(node.cpd, NoisyMax) for node in model.nodes.values())
    return bool(noisy or model.derived(given_nodes) or model.derived(plain).rewrites)


def lacks_parent(model: Model, error: DataError) -> bool:
    """Whether a refusal is for want of a value that could be drawn, as an input's cannot."""
    node = model.nodes.get(error.column or "")
    return node is not None and node.role == "chance"


def simulation_row(model: Model) -> int:
    """The bytes of a row while it is drawn."""
    return 96 + 56 * sum(len(node.data_columns) for node in model.nodes.values())


def weighted_moments(node: Node, values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """(..., columns) the mean and variance of draws (draws, ..., columns), whose `weights` add up to 1."""
    if node.domain.periodic:
        resultant = (weights * np.exp(1j * values)).sum(axis=0)
        return np.angle(resultant), np.maximum(1 - np.abs(resultant), 0)
    mean = values[0] + (weights * (values - values[0])).sum(axis=0)
    return mean, (weights * (values - mean) ** 2).sum(axis=0)


def _cycles(model: DirectedModel) -> list[list[str]]:
    """The strongly connected components of the arcs of every lag, parents first."""
    if not model.sequential:
        return [[name] for name in model.order]
    groups: dict[frozenset[str], list[str]] = {}
    for name in model.order:  # two nodes on one cycle have the same ancestors
        groups.setdefault(frozenset(model.ancestors([name])), []).append(name)
    return [groups[key] for key in sorted(groups, key=len)]


def _program(model: Model, terms: list[Term], spans: Mapping[str, slice]) -> tuple[Ints, Ints, Floats]:
    """The first three arguments of `draw_steps`."""

    def listed(parents: list[Parent]) -> list[tuple[int, int, int]]:
        return [
            (column, p.lag, len(model.states[p.name]))
            for p in parents
            for column in range(spans[p.name].start, spans[p.name].stop)
        ]

    offset = sum(len(listed(term.parents + term.covariates)) for term in terms)
    rows, members, origins, numbers = [], list[tuple[int, int, int]](), [], []
    for term in terms:
        theta, origin, covariances = term.linear_form()
        edges = np.cumsum([len(members), len(term.parents), len(origin)])
        root = -1 if term.node.discrete else offset + theta.size
        rows.append((spans[term.node.name].start, theta.shape[1], term.begin, term.end, *edges, offset, root))
        members += listed(term.parents + term.covariates)
        origins += [np.zeros(len(term.parents)), origin]
        numbers += [theta.ravel(), _lower_roots(covariances).ravel()]
        offset += theta.size + covariances.size
    return np.array(rows, dtype=TERM), np.array(members, dtype=np.int64), np.concatenate(origins + numbers)


def _lower_roots(covariances: Floats) -> Floats:
    """Cholesky's factors, also of singular matrices."""
    try:
        return np.asarray(np.linalg.cholesky(covariances))
    except np.linalg.LinAlgError:
        return np.asarray(np.linalg.qr(square_root(covariances).mT).R.mT)
