"""One set of findings, put to the plan that suits it."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping
from functools import partial
from types import EllipsisType
from typing import NoReturn

import numpy as np

from pgm_engine.arrays import MISSING, Floats, Ints
from pgm_engine.cpds import Continuous
from pgm_engine.data.evidence import Findings
from pgm_engine.engines.junction.engine import Cases
from pgm_engine.engines.junction.schedule import Scope
from pgm_engine.engines.junction.search import Limits
from pgm_engine.engines.junction.slicing import WideLayout
from pgm_engine.engines.junction.support import possible_states
from pgm_engine.errors import Argument, ImpossibleEvidenceError, Setting, TooLargeError
from pgm_engine.inference.cases.conflict import impossible_evidence, ruled_out
from pgm_engine.inference.cases.negatives import folded
from pgm_engine.inference.zeros import learned_zero_advice
from pgm_engine.kernels.junction.cases import CELLS, POSTERIOR, SOFT
from pgm_engine.lowering.blocks import BlockLeaf
from pgm_engine.lowering.factors import Compiled, Factors
from pgm_engine.model import Model
from pgm_engine.resources import TIME_LIMIT, format_bytes, memory_budget, require_memory, require_time

_PLANNING_COST = 200_000
"""Rough nanoseconds a node to make a plan. One made for a single question must save more than that."""
_VAST = 2e9
"""The cells beyond which a plan is searched only for the limits and the numbers at hand."""
_WORTH_PRUNING = 1e8
"""The cells beyond which it pays to plan for the observed values, and not only for the observed variables."""
_NO_SOFT, _NONE = np.empty((1, 0)), frozenset[int]()


class Question:
    """Findings, and the nodes that the answer is about (`None` for all).

    The plan of the whole network serves if it is quick. Otherwise one is made for this question, without
    barren nodes and with observed variables sliced out. If that is too large, it is cut into slices. The
    choice never depends on earlier calls.

    The variables in `varied` are never sliced, so that a verb can weigh their states in other ways.
    Unless `fold` is off, negative findings on noisy nodes may become weights on their causes. A verb
    that reads all the messages at once asks for them to be `stored`.
    """

    def __init__(
        self,
        factors: Factors,
        findings: Findings,
        about: Collection[int] | None = None,
        memory_limit: float | None = None,
        keep: Scope = (),
        summed: frozenset[int] = frozenset(),
        varied: Scope = (),
        fold: bool = True,
        stored: bool = False,
    ) -> None:
        self._given, self._stored = findings, stored
        _, index = factors.tables, factors.index  # a model without numbers is refused first
        if fold and factors.many_causes:
            findings = folded(factors, findings, about, (*keep, *varied))
        self.factors, self.findings, self.memory_limit = factors, findings, memory_limit
        self._cut = factors.cut(findings.do) if findings.do else _NONE
        self.codes = np.full((len(index), 1), MISSING, dtype=np.int32)
        known = self._given.hard | findings.do
        if known:
            self.codes.put([index[name] for name in known], list(known.values()))
        if findings.do and findings.contradicted:
            raise ruled_out(factors, findings, findings.contradicted[:1])
        self.plan = plan = self._choose(about, keep, summed, varied)
        if plan not in factors.holding:
            factors.make_room(plan, plan.bytes, memory_budget(memory_limit))
        if plan.sliced or findings.do or factors is not plan.factors:
            self.engine = plan.engine_for(self._tables(), factors.log_divisors)
        else:
            self.engine = plan.engine
        self.cases = self._cases()

    def require(self, needed: float, job: str, advice: str = "") -> float:
        """As `require_memory`, for what a verb needs beside the plan."""
        return require_memory(self.plan.bytes + needed, self.memory_limit, job, advice)

    def arrange(self, tables: Mapping[int, Floats], if_set: float) -> list[Floats]:
        """Arrays shaped as the network's tables, cut down to the plan's. `if_set` fills an intervention's."""
        plan = self.plan
        return [
            np.full([plan.shapes.cards[v] for v in scope], if_set)
            if k in self._cut
            else self._slice(tables[k], scope)
            for k, scope in zip(plan.keys, plan.shapes.tables, strict=False)
        ]

    def chain_tables(self) -> list[Floats]:
        """The tables that follow those in the plan."""
        chains = self.plan.chains
        return list(map(self._slice, chains.tables(self.factors.noisy), chains.scopes))

    def link_gradients(self, gradient: Floats) -> dict[int, Floats]:
        """For each noisy node in the plan the derivatives by its links, from those by the packed tables."""
        plan = self.plan
        whole = [np.zeros(table.shape) for table in plan.chains.tables(self.factors.noisy)]
        parts = plan.layout.unpack(gradient)[len(plan.keys) :] if whole else []
        for table, scope, part in zip(whole, plan.chains.scopes, parts, strict=True):
            self._slice(table, scope)[...] = part
        return plan.chains.gradients(whole)

    def observed(self, states: Ints) -> Ints:
        """(n, nodes) the engine's states (n, variables), in which a sliced node has come back as state 0."""
        return np.maximum(states[:, : len(self.codes)], self.codes.T)

    def log_evidence(self) -> float:
        """log P(evidence), which is -inf if the evidence is impossible."""
        return float(self.engine.propagate(self.asking(()))[0][0])

    def posteriors(self, nodes: Iterable[int] | None = None) -> tuple[float, Floats]:
        """log P(evidence), and a row laid out by `factors.starts` that holds the given nodes' posteriors."""
        nodes = None if nodes is None else list(nodes)
        log_p, rows = self.engine.propagate(
            self.cases if nodes is None else self.asking(nodes), self.factors.starts[-1]
        )
        log_evidence, row = float(log_p[0]), rows[0]
        if log_evidence == -np.inf:
            self.refuse()
        if self.plan.sliced:
            self._widen(row, self.plan.nodes if nodes is None else nodes)
        return log_evidence, row

    def supposing(self, variable: int, states: Ints) -> Floats:
        """(states, width) a row of all posteriors for each of some possible states of a varied variable."""
        self.require(32 * len(states) * self.factors.starts[-1], f"supposing each of {len(states):,} states")
        cases = self.cases.varying([variable], states[None])
        rows = self.engine.propagate(cases, self.factors.starts[-1])[1]
        if self.plan.sliced:
            for row in rows:
                self._widen(row, self.plan.nodes)
        return rows

    def asking(self, nodes: Iterable[int]) -> Cases:
        """The case, with only the given nodes' posteriors wanted."""
        slots = self.cases.slots.copy()
        slots[:, POSTERIOR] = -1
        for v in nodes:
            slots[self.plan.positions[v], POSTERIOR] = self.factors.starts[v]
        return Cases(slots, self.codes, self.cases.soft)

    def refuse(self) -> NoReturn:
        """Raise the error for impossible evidence."""
        if self.factors.refusal:
            raise self.factors.refusal()

        def is_impossible(some: Findings) -> bool:
            return Question(self.factors, some, (), self.memory_limit).log_evidence() == -np.inf

        def is_possible(model: Model) -> bool:
            return (
                Question(model.derived(Factors), self._given, (), self.memory_limit).log_evidence() > -np.inf
            )

        error = impossible_evidence(self.factors, self._given, is_impossible)
        raise ImpossibleEvidenceError(error, learned_zero_advice(self.factors.model, is_possible))

    def _widen(self, row: Floats, nodes: Iterable[int]) -> None:
        """Move posteriors over sliced variables to the places of their observed states."""
        factors, plan = self.factors, self.plan
        for v in nodes:
            scope = factors.likelihoods[v]
            if any(u in plan.sliced for u in scope):
                place = row[factors.starts[v] : factors.starts[v + 1]]
                posterior = place[: plan.slots[plan.positions[v], CELLS]].copy()
                place[:] = 0
                observed = self._slice(place.reshape([factors.cards[u] for u in scope]), scope)
                observed[...] = posterior.reshape(observed.shape)

    def _choose(
        self, about: Collection[int] | None, keep: Scope, summed: frozenset[int], varied: Scope
    ) -> Compiled:
        factors, findings = self.factors, self.findings
        whole, noisy, cut = None, factors.noisy, self._cut
        if not (noisy and (factors.many_causes or any(v in noisy for v in cut))):
            try:
                whole = factors.whole(keep, summed)
            except TooLargeError:
                if not (factors.directed or findings.hard):  # the question's own graph would be the same
                    raise
        serves = whole is not None and self._serves(whole)
        cost = whole.layout.cost if whole and serves else math.inf
        if whole and cost < 4 * _PLANNING_COST * (len(factors.nodes) if about is None else 1):
            return whole
        seen = [factors.index[name] for name in findings.names]
        nodes = factors.ancestors(range(len(factors.nodes)) if about is None else [*about, *seen, *cut], cut)
        if not nodes:  # a plan needs some node, and any root will do
            nodes = frozenset([factors.parents.index(())])
        if whole and cost < 2 * _PLANNING_COST * len(nodes):
            return whole
        sliced = cut.union(factors.index[name] for name in findings.hard).difference(keep, varied)
        negative = frozenset(
            v for v in sliced - cut if v in noisy and self.codes[v, 0] == factors.cards[v] - 1
        )
        key, summed = (nodes, sliced, cut, keep, summed, negative), summed & (nodes | factors.helpers)
        if whole and not sliced and len(nodes) == len(factors.nodes):
            plan = whole
        else:
            plan = factors.compiled(
                key, lambda: Compiled(factors, nodes, sliced, cut, keep, summed, negative)
            )
        if whole and serves and not self._serves(plan):
            return whole
        if (sliced and not varied and plan.cells > _WORTH_PRUNING) or not self._serves(plan):
            plan = self._fitted(plan, prune=not varied)
        return whole if whole and cost <= plan.layout.cost else plan

    def _serves(self, plan: Compiled) -> bool:
        """Whether a plan that knows nothing of the limits or of the numbers will do."""
        if plan.cells > _VAST or (self._stored and isinstance(plan.layout, WideLayout)):
            return False
        layout, limit = plan.layout, memory_budget(self.memory_limit)
        if isinstance(layout, WideLayout) and not layout.suits(limit):
            return False
        return plan.bytes <= limit and layout.cost <= 1e9 * TIME_LIMIT.get()

    def _fitted(self, plan: Compiled, prune: bool) -> Compiled:
        """The plan in slices that fit, and if `prune`, without the states that zeros rule out."""
        self.plan, memory, time = plan, memory_budget(self.memory_limit), 1e9 * TIME_LIMIT.get()
        domains = possible_states(plan.shapes, self._tables()) if prune else ()
        limits = Limits(float(memory), time, self._stored)
        plan = self.factors.compiled((plan, limits, domains), partial(plan.within, limits, domains))
        advice = "Ask about fewer variables, observe more of them, or raise ", Argument("memory_limit"), "."
        job, layout = f"exact inference within {format_bytes(memory)}", plan.layout
        assert isinstance(layout, WideLayout)
        if min(layout.fixed_bytes, plan.bytes) <= memory:  # or else no time would be enough
            require_time(layout.cost, job, *advice, " To let it run, use ", Setting("time_limit"), ".")
        require_memory(plan.bytes, memory, "exact inference", *advice)
        return plan

    def _tables(self) -> list[Floats]:
        """The plan's. An intervention is an observation of a node whose table is all ones."""
        return [*self.arrange(self.factors.tables, 1.0), *self.chain_tables()]

    def _cases(self) -> Cases:
        factors, findings, plan = self.factors, self.findings, self.plan
        if not findings.soft and not findings.values:
            return Cases(plan.slots, self.codes, _NO_SOFT)
        slots, parts, start = plan.slots.copy(), [], 0
        for name, weights in soft_logs(factors, findings).items():
            scope = factors.likelihoods[factors.index[name]]
            parts.append(self._slice(weights.reshape([factors.cards[v] for v in scope]), scope).ravel())
            slots[plan.positions[factors.index[name]], SOFT] = start
            start += len(parts[-1])
        return Cases(slots, self.codes, np.concatenate(parts)[None])

    def _slice(self, array: Floats, scope: Scope) -> Floats:
        """The view of an array in which each sliced variable has only its observed state."""
        sliced, codes, weakest = self.plan.sliced, self.codes, self.plan.chains.weakest
        index = [
            slice(codes[v, 0], codes[v, 0] + 1) if v in sliced else slice(-1 if v in weakest else 0, None)
            for v in scope
        ]
        view: tuple[slice | EllipsisType, ...] = (*index, ...)
        return array[view]


def soft_logs(factors: Factors, findings: Findings) -> dict[str, Floats]:
    """The log-likelihoods of findings other than one state: over states, or over a leaf's parents."""
    logs = dict(findings.soft)
    for name, values in findings.values.items():
        cpd = factors.nodes[factors.index[name]].cpd
        assert isinstance(cpd, Continuous | BlockLeaf)
        logs[name] = cpd.log_likelihood(values[None])[0]
    return logs
