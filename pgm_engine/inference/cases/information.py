"""Which observation would say most about a target."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np

from pgm_engine.arrays import Floats, Ints, log
from pgm_engine.cpds import CPD, Continuous
from pgm_engine.cpds.quadrature import quadrature
from pgm_engine.data.evidence import Findings, Given, read_findings
from pgm_engine.errors import DataError, ModelError, listing
from pgm_engine.inference.cases.decisions.information import gains
from pgm_engine.inference.cases.effects import posteriors
from pgm_engine.inference.cases.inputs import block_leaves, given_inputs
from pgm_engine.inference.cases.question import Question
from pgm_engine.inference.cases.targets import Targets, one_target
from pgm_engine.lowering.factors import Factors
from pgm_engine.model import Model
from pgm_engine.model.diagram import chance_network, with_role

if TYPE_CHECKING:
    import pandas as pd

_NOISE = 1e-14
"""Bits that rounding alone can produce."""
_CHUNK_CELLS = 1 << 14
_DRAWS = 1 << 18


def value_of_information(
    model: Model,
    target: str | None = None,
    evidence: Given = None,
    *,
    candidates: Targets | None = None,
    costs: Mapping[str, float] | None = None,
    likelihood: Given = None,
    do: Given = None,
    memory_limit: float | None = None,
) -> pd.Series:
    """The bits that observing each variable would give about the target, or its worth to a decision.

    The bits are their mutual information given the evidence. In an influence diagram the value is the rise
    in the best expected utility.

    Args:
        model: A Bayesian or Markov network.
        target: The name of a discrete variable. In an influence diagram, the decision before which a
            candidate would be seen; by default, it is seen before them all.
        evidence: {name: a label, a list of labels ("one of these"), or a continuous node's value}.
        candidates: The variables to rank; by default those with a cost, or else all. Observed ones are left
            out.
        costs: {name: what it costs to observe}, each above 0.
        likelihood: {name: a weight for each state}, which is virtual evidence.
        do: {name: the value that an intervention gives it}.
        memory_limit: The most bytes to use; by default, half of the machine's memory.

    Returns:
        A series of bits, or of bits for each unit of cost, largest first. In an influence diagram, of
        utility, or of utility less cost.

    Raises:
        ModelError: The model is of another kind, or lacks parameters.
        DataError: A name or a value does not fit the model.
        ImpossibleEvidenceError: The evidence has probability zero.
        TooLargeError: The job cannot fit in `memory_limit`, or would pass the `time_limit`.

    >>> import pgm_engine as pgm
    >>> pgm.value_of_information(pgm.example("asia"), "lung", candidates=["dysp", "xray"]).round(3).to_dict()
    {'xray': 0.185, 'dysp': 0.025}
    """
    import pandas as pd

    nodes, values = ranked_information(
        model, target, evidence, candidates, costs, likelihood, do, memory_limit
    )
    names = chance_network(model).derived(_names)
    return pd.Series(values, names.take(nodes), name=unit_of(model, costs is not None), copy=False)


def unit_of(model: Model, priced: bool) -> str:
    if model.derived(_has_decisions):
        return "utility less cost" if priced else "utility"
    return "bits per cost" if priced else "bits"


def _has_decisions(model: Model) -> bool:
    return bool(with_role(model, "decision"))


def ranked_information(
    model: Model,
    target: str | None,
    evidence: Given,
    candidates: Targets | None,
    costs: Mapping[str, float] | None,
    likelihood: Given,
    do: Given,
    memory_limit: float | None,
) -> tuple[Ints, Floats]:
    """What `value_of_information` finds, as the candidates' numbers in the `chance_network`, and values."""
    factors = chance_network(model, target, candidates).derived(Factors)
    prices = None if costs is None else _prices(factors, costs)
    listed = prices if candidates is None else factors.vocabulary.targets(candidates)
    if deciding := model.derived(_has_decisions):
        decision = None if target is None else one_target(factors, target)
        rises = gains(model, decision, listed, evidence, likelihood, do, memory_limit)
        names, values = list(rises), np.array(list(rises.values()))
    else:
        name = one_target(factors, () if target is None else target)
        findings = read_findings(factors.vocabulary, evidence, likelihood, do)
        names, values = _bits(factors, name, listed, findings, memory_limit)
    if prices is not None:
        if unpriced := [other for other in names if other not in prices]:
            raise DataError(f"the candidate {unpriced[0]!r} has no cost")
        paid = [prices[other] for other in names]
        values = values - paid if deciding else values / paid
    order = (-values).argsort(kind="stable")
    return np.array([factors.index[other] for other in names], dtype=np.intp)[order], values[order]


def _bits(
    factors: Factors, name: str, listed: Iterable[str] | None, findings: Findings, memory_limit: float | None
) -> tuple[list[str], Floats]:
    """The candidates that are not observed, and their mutual information with the target `name`."""
    index = factors.index
    known = {name, *findings.hard, *findings.do, *findings.values, *findings.set_values}
    names = [other for other in (index if listed is None else dict.fromkeys(listed)) if other not in known]
    nodes, v = [index[other] for other in names], index[name]
    factors, findings = given_inputs(factors, findings, [name, *names], memory_limit)
    solved, starts = {u for leaf in block_leaves(factors) for u in leaf.block.members}, factors.starts
    if linked := [other for other in names if other in solved]:
        raise ModelError(
            f"value_of_information cannot weigh {listing(linked, 6)}, as unseen Gaussians join them. "
            "Give the others as the candidates"
        )

    about = None if listed is None else [v, *nodes]
    question = Question(factors, findings, [v] if factors.many_causes else about, memory_limit, varied=(v,))
    posterior = question.posteriors([v])[1][starts[v] : starts[v + 1]]
    possible = posterior.nonzero()[0]
    weights = posterior[possible]
    if factors.many_causes:  # no one plan holds all the effects
        supposed = (replace(findings, hard=findings.hard | {name: int(state)}) for state in possible)
        rows = np.array([posteriors(factors, own, about, memory_limit)[1] for own in supposed])
    else:
        rows = question.supposing(v, possible)
    bits = np.add.reduceat(_information(weights, rows), starts[:-1])
    if factors.directed:
        for u in set(nodes).difference(factors.scopes):
            leaf, parents = factors.nodes[u], rows[:, starts[u] : starts[u + 1]]
            bits[u] = _continuous(leaf.cpd, weights, parents)
    values = bits[nodes]
    values[values < _NOISE] = 0
    return names, values


def _information(weights: Floats, rows: Floats) -> Floats:
    """Each outcome's part of the mutual information, from P(t) and P(outcome | t) (t, outcomes)."""
    tiny = np.finfo(np.float64).tiny
    ratios = (rows + tiny) / (weights @ rows + tiny)
    return np.asarray(weights @ (rows * np.log2(ratios)))


def _continuous(cpd: CPD, weights: Floats, parents: Floats) -> float:
    """The bits in a continuous leaf, given the posterior of its parents (t, configurations) for each t."""
    assert isinstance(cpd, Continuous)
    live = parents.any(axis=0)
    cpd = cpd.take(cpd.levels().ndim, np.flatnonzero(live))
    if cpd.location_and_scale()[0].shape[1] > 1:
        return _by_drawing(cpd, weights, parents[:, live])
    points, widths = quadrature(cpd)
    total, chunk = 0.0, max(_CHUNK_CELLS // live.size, 1)
    beyond = np.ones((live.sum(), 1))
    for first in range(0, len(points), chunk):
        part = slice(first, first + chunk)
        masses = np.exp(cpd.log_likelihood(points[part, None]).T + log(widths[part]))
        total += _information(weights, parents[:, live] @ masses).sum()
        beyond -= masses.sum(axis=1, keepdims=True)
    # Mass that lies nearer to an end of the domain than floats can tell is one more outcome.
    return float(total + _information(weights, parents[:, live] @ (beyond * (beyond > 1e-6))).sum())


def _by_drawing(cpd: Continuous, weights: Floats, parents: Floats) -> float:
    """As `_continuous`, for a vector, which no grid can cover. Each live configuration gets equal draws."""
    from scipy.special import softmax

    count, columns = cpd.location_and_scale()[0].shape
    rng, total, each = np.random.default_rng(0), 0.0, -(-_DRAWS // count)
    sources = np.tile(np.arange(count), each)
    for part in np.array_split(sources, -(-len(sources) * max(count, columns) // _CHUNK_CELLS)):
        points = cpd.sample(np.full((len(part), columns), np.nan), part, rng)
        masses = softmax(cpd.log_likelihood(points), axis=1).T / each
        total += _information(weights, parents @ masses).sum()
    return total


def _prices(factors: Factors, costs: Mapping[str, float]) -> dict[str, float]:
    if not hasattr(costs, "items"):
        raise DataError(f"costs is a mapping from variable names to numbers, not {costs!r}")
    for name, cost in costs.items():
        if not isinstance(cost, Real) or not 0 < float(cost) < math.inf:
            raise DataError(f"the cost of {name!r} must be a number above 0, not {cost!r}")
    return {factors.vocabulary.names.name(name): float(cost) for name, cost in costs.items()}


def _names(model: Model) -> pd.Index:
    import pandas as pd

    return pd.Index(list(model.nodes), dtype=object)
