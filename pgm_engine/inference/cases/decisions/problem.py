"""An influence diagram with one case's findings: a plan, and the numbers for it."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from types import EllipsisType
from typing import NoReturn

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.data.evidence import Findings, Given, read_findings
from pgm_engine.engines.junction.expectations import Evaluated, Inputs
from pgm_engine.engines.junction.schedule import Scope
from pgm_engine.errors import DataError, ModelError, Verb, wrong_kind
from pgm_engine.inference.cases.decisions.induction import Induction, Situation
from pgm_engine.inference.cases.inputs import given_inputs, shown_findings
from pgm_engine.inference.cases.question import Question, soft_logs
from pgm_engine.lowering.factors import Factors
from pgm_engine.lowering.givens import given_nodes
from pgm_engine.model import Model, Network
from pgm_engine.model.diagram import GivenDecision, chance_network, open_ancestors, with_role
from pgm_engine.resources import memory_budget

_MOST_UTILITY = 1e308


def read_case(model: Model, evidence: Given, likelihood: Given, do: Given) -> tuple[Network, Findings]:
    """The checked diagram, and its findings."""
    network = chance_network(model, evidence, likelihood, do)
    findings = read_findings(model.derived(_checked).vocabulary, evidence, likelihood, do)
    assert isinstance(model, Network)
    if findings.names:
        caused = open_ancestors(model, open_decisions(model, findings), {*findings.do, *findings.set_values})
        for name in (name for name in findings.names if name in caused):
            raise DataError(
                f"{name!r} comes after the decision {caused[name]!r}, which is still open, so it cannot have "
                f"been observed. Give the choice of {caused[name]!r} as evidence too",
                column=name,
            )
    for name in findings.soft.keys() & network.nodes.keys():
        if model.nodes[name].role == "decision":
            raise DataError(f"the decision {name!r} is either open, or has been taken with one option")
    return model, findings


def _checked(model: Model) -> Factors:
    if not isinstance(model, Network):
        raise wrong_kind("decide", "a Bayesian network with decisions and utilities", model.kind)
    if not (utilities := with_role(model, "utility")):
        raise ModelError("the model has no utility node, so ", Verb("decide"), " has nothing to maximise")
    model.require_parameters()
    if sum(float(np.abs(model.cpds[name].utility).max()) for name in utilities) > _MOST_UTILITY:
        raise ModelError(f"the utilities can add up to more than {_MOST_UTILITY}; give them in a larger unit")
    return chance_network(model).derived(Factors)


def open_decisions(model: Model, findings: Findings) -> list[str]:
    return [v for v in with_role(model, "decision") if v not in findings.hard and v not in findings.do]


class Problem:
    """`told` are further arcs of information, each from a variable to a decision.

    Attributes:
        codes: The state of each variable that is observed or set.
        tables: The numbers of the plan's tables, in those states.
        likelihoods: Each one's scope and logarithms, likewise.
    """

    def __init__(
        self,
        model: Network,
        findings: Findings,
        memory_limit: float | None,
        told: tuple[tuple[str, str], ...] = (),
    ) -> None:
        self.model, self.findings, self.memory_limit = model, findings, memory_limit
        undecided, utilities = open_decisions(model, findings), with_role(model, "utility")
        factors = model.derived(_checked)
        if all(isinstance(node, GivenDecision) for node in factors.model.derived(given_nodes)):
            # There is nothing to lower, and a copy of the network would take a tenth of a first call.
            lowered = shown_findings(factors, findings)
        else:
            asked = [p for name in (*with_role(model, "decision"), *utilities) for p in model.parents[name]]
            # No finding depends on an open decision, so any option serves to lower them.
            closed = replace(findings, do=findings.do | dict.fromkeys(undecided, 0))
            factors, lowered = given_inputs(factors, closed, [*asked, *(v for v, _ in told)], memory_limit)
        self.factors, do = factors, {name: code for name, code in lowered.do.items() if name not in undecided}
        if lowered.contradicted:
            self._refuse()
        self.codes = {factors.index[name]: code for name, code in (lowered.hard | do).items()}
        logs = soft_logs(factors, lowered)
        negative = (factors.nodes[v].name for v in factors.noisy if self.codes.get(v) == factors.cards[v] - 1)
        situation = Situation(frozenset(lowered.hard), frozenset(do), frozenset(negative), tuple(logs), told)
        self.plan = factors.compiled(
            (situation, memory_budget(memory_limit)),
            partial(Induction, model, factors, situation, memory_limit),
        )
        tables = [factors.tables[v] for v, _ in self.plan.tables if v not in factors.noisy]
        tables += self.plan.chains.tables(factors.noisy)
        self.tables = [self._slice(x, scope) for x, (_, scope) in zip(tables, self.plan.tables, strict=True)]
        self.likelihoods = []
        for name, weights in logs.items():
            scope = factors.likelihoods[factors.index[name]]
            weights = weights.reshape([factors.cards[v] for v in scope])
            self.likelihoods.append((scope, self._slice(weights, scope)))
        self._inputs = Inputs(
            self.tables,
            [weights for _, weights in self.likelihoods],
            [
                self._slice(model.cpds[name].utility, tuple(factors.index[p] for p in model.parents[name]))
                for name in utilities
            ],
        )

    def solve(self) -> tuple[float, Evaluated]:
        """The best expected utility, and all that was worked out on the way."""
        evaluated = self.plan.program.run(self._inputs)
        best = evaluated.scalar(self.plan.best)
        if best is None:
            self._refuse()
        return best, evaluated

    def _refuse(self) -> NoReturn:
        """Raise the error for impossible evidence."""
        lowered = given_inputs(self.model.derived(_checked), self.findings, (), self.memory_limit)
        Question(*lowered, (), self.memory_limit).refuse()

    def _slice(self, array: Floats, scope: Scope) -> Floats:
        """An array over a scope, without the axes of the variables whose state is known."""
        weakest = self.plan.chains.weakest
        view: tuple[int | slice | EllipsisType, ...]
        view = (*(self.codes.get(v, -1 if v in weakest else slice(None)) for v in scope), ...)
        return array[view]
