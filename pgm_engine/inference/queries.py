"""Exact questions about one case: marginals, a joint, and the best explanation."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.data.evidence import Findings, Given, read_findings
from pgm_engine.errors import DataError, TooLargeError
from pgm_engine.inference.factors import Factors
from pgm_engine.inference.question import Question
from pgm_engine.inference.results import Explanation, Joint, Place, Posterior, places
from pgm_engine.model import Model, Network
from pgm_engine.model.base import require_model

Targets = str | Iterable[str]


def query(
    model: Model,
    targets: Targets | None = None,
    evidence: Given = None,
    *,
    likelihood: Given = None,
    do: Given = None,
    memory_limit: float | None = None,
) -> Posterior:
    """The posterior of each target (by default, of every variable), and log P(evidence).

    `evidence` maps a name to a label, to a list or set of labels ("one of these"), or for a continuous
    node to its value. `likelihood` maps a name to a weight for each state (virtual evidence), and `do`
    maps a name to the label that an intervention gives it.

    >>> import pgm_engine as pgm
    >>> pgm.query(pgm.example("asia"), "lung", evidence={"xray": "yes"})["lung"]
    {'yes': 0.4887, 'no': 0.5113}
    """
    factors = require_model(model).derived(Factors)
    findings = read_findings(factors.vocabulary, evidence, likelihood, do)
    shown, nodes = model.derived(_places), None
    if targets is not None:
        shown = {name: shown[name] for name in read_targets(factors, targets)}
        nodes = [factors.index[name] for name in shown]
    try:
        log_evidence, row = Question(factors, findings, nodes, memory_limit).posteriors(nodes)
    except TooLargeError:
        if len(shown) < 2 or not isinstance(model, Network):
            raise
        upwards = [factors.index[name] for name in reversed(model.order) if name in shown]
        log_evidence, row = _one_by_one(factors, findings, upwards, memory_limit)
    return Posterior(shown, row, log_evidence, findings)


def joint(
    model: Model,
    targets: Targets,
    evidence: Given = None,
    *,
    likelihood: Given = None,
    do: Given = None,
    memory_limit: float | None = None,
) -> Joint:
    """The joint posterior of discrete variables, which need not share a clique.

    >>> import pgm_engine as pgm
    >>> round(pgm.joint(pgm.example("sprinkler"), ["rain", "sprinkler"])["yes", "on"], 4)
    0.09
    """
    factors = require_model(model).derived(Factors)
    findings = read_findings(factors.vocabulary, evidence, likelihood, do)
    names = discrete_targets(factors, targets)
    keep = tuple(factors.index[name] for name in names)
    question = Question(factors, findings, keep, memory_limit, keep=keep)
    log_evidence, flat = question.engine.joint(question.cases)
    if log_evidence == -np.inf:
        question.refuse()
    states = {name: model.states[name] for name in names}
    return Joint(states, flat.reshape([len(labels) for labels in states.values()]), log_evidence)


def mpe(
    model: Model,
    evidence: Given = None,
    *,
    likelihood: Given = None,
    do: Given = None,
    memory_limit: float | None = None,
) -> Explanation:
    """The most probable explanation: the best joint value of all discrete variables.

    Continuous nodes that are not observed are summed out.

    >>> import pgm_engine as pgm
    >>> pgm.mpe(pgm.example("sprinkler"), evidence={"grass": "wet"}).assignment
    {'cloudy': 'yes', 'sprinkler': 'off', 'rain': 'yes', 'grass': 'wet'}
    """
    factors = require_model(model).derived(Factors)
    question = Question(
        factors, read_findings(factors.vocabulary, evidence, likelihood, do), None, memory_limit
    )
    log_p, states = question.engine.maximise(question.cases)
    if log_p[0] == -np.inf:
        question.refuse()
    codes = np.maximum(states[0], question.codes[:, 0]).tolist()  # a sliced variable comes back as state 0
    labels = {
        node.name: node.states[code] for node, code in zip(factors.nodes, codes, strict=True) if node.states
    }
    return Explanation(labels, float(log_p[0]))


def read_targets(factors: Factors, targets: Any) -> list[str]:
    """The targets' names as the model spells them."""
    if hasattr(targets, "items"):
        raise DataError("the second argument is the targets; pass findings as evidence={...}")
    return factors.vocabulary.targets(targets)


def discrete_targets(factors: Factors, targets: Any) -> list[str]:
    """As `read_targets`, for one or more distinct discrete variables."""
    names = read_targets(factors, targets)
    for k, name in enumerate(names):
        if name in names[:k]:
            raise DataError(f"the target {name!r} is given twice")
        if name not in factors.vocabulary.states:
            raise DataError(f"the target {name!r} is continuous, and this takes discrete ones")
    if not names:
        raise DataError("name at least one target")
    return names


def _places(model: Model) -> dict[str, Place]:
    factors = model.derived(Factors)
    return places(factors.vocabulary, model.nodes, factors.starts)


def _one_by_one(
    factors: Factors, findings: Findings, upwards: list[int], memory_limit: float | None
) -> tuple[float, Floats]:
    """Targets that are too wide together may each need only a narrow part of the network."""
    row, answered, log_evidence = np.zeros(factors.starts[-1]), set[int](), 0.0
    for target in upwards:
        if target not in answered:
            question = Question(factors, findings, [target], memory_limit)
            log_evidence, part = question.posteriors()
            np.maximum(row, part, out=row)
            answered.update(question.plan.nodes)
    return log_evidence, row
