"""One case's numeric parents: those that are known go into their children's CPDs, and others into blocks."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from pgm_engine.cpds import Gaussian, Table
from pgm_engine.cpds.regression import Regression, without_covariates
from pgm_engine.data.evidence import Findings
from pgm_engine.errors import DataError, ImpossibleEvidenceError
from pgm_engine.inference.cases.conflict import impossible_evidence
from pgm_engine.inference.cases.question import Question
from pgm_engine.lowering.blocks import Block, BlockLeaf, exact_mixture, find_blocks, is_exact, is_gaussian
from pgm_engine.lowering.factors import Factors
from pgm_engine.lowering.givens import given_nodes, refuse_missing
from pgm_engine.model import Network, Node

_INERT = Gaussian(0.0, 1.0)


def given_inputs(
    factors: Factors,
    findings: Findings,
    asked: Iterable[str] | None,
    memory_limit: float | None = None,
    tied: Collection[str] = (),
) -> tuple[Factors, Findings]:
    """A network without numeric parents that has the same answers about the `asked` nodes (None for all).

    An input's finding becomes an intervention, which likewise sets a value and says nothing about its causes.
    A block's findings become one, on its last member. The Gaussians in `tied` are put in one block.
    """
    model = factors.model
    if not model.derived(given_nodes) and not tied:
        return factors, findings
    model.require_parameters()
    nodes, findings = model.nodes, shown_findings(factors, findings)
    ties: list[Collection[str]] = [tied] if tied else []
    known = {
        *findings.do,
        *findings.set_values,
        *(v for v, x in findings.values.items() if not np.isnan(x).any()),
    }
    relevant = dict.fromkeys([*findings.names, *(nodes if asked is None else asked)], "")
    for name in (pending := list(relevant)):
        if name in findings.do or name in findings.set_values:
            continue
        ties += [[name]] * is_exact(nodes[name])
        for parent in nodes[name].parents:
            if parent not in known and (
                parent in nodes[name].numeric_parents or nodes[parent].role == "input"
            ):
                if not (is_gaussian(nodes[parent]) and is_gaussian(nodes[name])):
                    refuse_missing(nodes[parent], name)
                ties.append((parent.name, name))
            if parent not in relevant:
                relevant[parent] = name
                pending.append(parent)
    for name in relevant.keys() - known:
        if nodes[name].role == "input":
            refuse_missing(nodes[name], "")

    def fixed(node: Node) -> Node:
        cpd = node.cpd
        if node.role == "input":  # any distribution will do, as its value is set wherever it matters
            ones = np.ones(len(node.states or node.columns) or ())
            form = "diagonal" if node.columns else "scalar"
            cpd = Table(ones / ones.size) if node.discrete else Gaussian(ones, ones, form=form)
        elif is_exact(node):  # it is set, or does not matter
            cpd = without_covariates(cpd)
        elif not isinstance(cpd, Regression):
            return node
        elif known.issuperset(node.numeric_parents):
            cpd = cpd.at(np.hstack([findings.values_of(nodes[parent]) for parent in node.numeric_parents]))
        else:
            cpd = cpd.base
        return replace(
            node, cpd=cpd, parents=node.discrete_parents, numeric_parents=(), role="chance", same_as=None
        )

    if not ties:
        return factors.with_nodes([fixed(node) for node in factors.nodes]), findings
    assert isinstance(model, Network)
    blocks = find_blocks(model, ties, findings.hard | findings.do, findings.values)
    outline = factors.compiled(
        ("blocks", blocks, memory_limit), partial(_with_blocks, model, blocks, memory_limit)
    )
    lowered = outline.with_nodes([fixed(node) for node in outline.nodes])
    lowered.refusal = partial(_refusal, factors, findings, memory_limit)
    return lowered, _gathered(lowered, findings, factors, memory_limit)


def block_leaves(factors: Factors) -> list[BlockLeaf]:
    """Those of a network that `given_inputs` has made."""
    cpds: list[object] = [node.cpd for node in factors.nodes]
    return [cpd for cpd in cpds if isinstance(cpd, BlockLeaf)]


def _with_blocks(model: Network, blocks: tuple[Block, ...], memory_limit: float | None) -> Factors:
    """Every node keeps its number. A block's leaf has its last member's, and the others lose their arcs."""
    nodes, cpds = dict(model.nodes), dict(model.cpds)
    for block in blocks:
        memory_limit = block.require(memory_limit)
        block.lower(cpds)
        nodes |= {name: Node(name, cpd=_INERT) for name in block.members}
        nodes[block.name] = replace(block.nodes(nodes[block.name], nodes)[0], cpd=cpds[block.name])
    return Factors(Network.unchecked(nodes, model.order))


def _gathered(lowered: Factors, findings: Findings, source: Factors, memory_limit: float | None) -> Findings:
    """With each block's values in the place of its members'."""
    blocks = [leaf.block for leaf in block_leaves(lowered)]
    owners, codes = {name: block for block in blocks for name in block.members}, findings.hard | findings.do
    values = {name: own for name, own in findings.values.items() if name not in owners}
    for block in blocks:
        parts = [findings.values_of(source.vocabulary.nodes[name]) for name in block.names]
        values[block.name] = np.concatenate([*parts, [codes.get(name, -1) for name in block.switches]])
    if exact := exact_mixture(owners, findings.values):
        own, v = values.pop(exact), lowered.index[exact]
        question = Question(lowered, replace(findings, values=values), [v], memory_limit)
        row = question.posteriors([v])[1] if question.log_evidence() > -np.inf else np.empty(0)
        values[exact] = np.append(own, row[lowered.starts[v] : lowered.starts[v + 1]] > 0)
    return replace(findings, values=values)


def _refusal(factors: Factors, findings: Findings, memory_limit: float | None) -> ImpossibleEvidenceError:
    def is_impossible(some: Findings) -> bool:
        try:
            question = Question(*given_inputs(factors, some, (), memory_limit), (), memory_limit)
        except DataError:  # a numeric parent that cannot be spared
            return False
        return question.log_evidence() == -np.inf

    return impossible_evidence(factors, findings, is_impossible)


def shown_findings(factors: Factors, findings: Findings) -> Findings:
    """With those of the inputs as interventions."""
    findings = Findings(*(dict(getattr(findings, part)) for part in Findings.__slots__))
    for node in factors.model.derived(given_nodes):
        name = node.name
        if node.role != "input":
            continue
        if name in findings.soft:
            raise DataError(
                f"the input {name!r} takes one state, as it has no probabilities to weigh", column=name
            )
        if name in findings.hard and name not in findings.do:
            findings.do[name] = findings.hard.pop(name)
        elif name in findings.values and not np.isnan(values := findings.values.pop(name)).any():
            findings.set_values[name] = values
    return findings
