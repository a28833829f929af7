"""The posteriors of many unobserved noisy effects, whose chains together would be too wide.

To suppose that an effect is no stronger than some state only weighs each of its causes. So that probability
is a ratio of two probabilities of evidence, from one plan.
"""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

import numpy as np

from pgm_engine.arrays import Floats, log, slices
from pgm_engine.cpds.causes import no_stronger
from pgm_engine.data.evidence import Findings
from pgm_engine.engines.junction.engine import Cases
from pgm_engine.errors import TooLargeError
from pgm_engine.inference.cases.question import Question
from pgm_engine.kernels.junction.cases import SOFT
from pgm_engine.lowering.factors import Factors

_FEW = 3
"""So many more chains cost less than a run for each."""
_MANY, _SPARSE = 100, 8
"""So many runs cost more than planning the whole network, which is tried if a cause has so few effects."""
_LEAST = 1e-5
"""A smaller difference of two ratios may have fewer than nine digits."""


def posteriors(
    factors: Factors, findings: Findings, nodes: Collection[int] | None, memory_limit: float | None
) -> tuple[float, Floats]:
    """As `Question.posteriors`, however many unobserved effects are among the nodes (None for all)."""
    if not (factors.many_causes and (effects := _many_effects(factors, findings, nodes))):
        return Question(factors, findings, nodes, memory_limit).posteriors(nodes)
    others = sorted(set(range(len(factors.nodes)) if nodes is None else nodes).difference(effects))
    question = Question(factors, weighing(factors, findings, effects), others, memory_limit)
    log_evidence, row = question.posteriors(others)
    for v in effects:
        row[factors.starts[v] : factors.starts[v + 1]] = _effect_posterior(question, v, log_evidence)
    return log_evidence, row


def _many_effects(factors: Factors, findings: Findings, nodes: Collection[int] | None) -> list[int]:
    """Those among the nodes that are childless and have no finding, unless one plan suits them all."""
    given = {factors.index[name] for name in (*findings.names, *findings.do)}
    effects = (
        (factors.noisy.keys() if nodes is None else factors.noisy.keys() & nodes)
        - given
        - factors.with_children
    )
    if len(effects) <= _FEW or (len(effects) > _MANY and _is_narrow(factors)):
        return []
    return sorted(effects)


def _is_narrow(factors: Factors) -> bool:
    causes = [u for v in factors.noisy for u in factors.parents[v]]
    with suppress(TooLargeError):
        return len(causes) <= _SPARSE * len(set(causes)) and not factors.whole().is_wide
    return False


def _effect_posterior(question: Question, v: int, log_evidence: float) -> Floats:
    """(states,) of an effect whose causes all have soft evidence."""
    cpd = question.factors.noisy[v]
    tails = log(no_stronger(cpd.links))
    posterior = -np.diff([1, *_expected(question, v, tails.T[1:], log_evidence), 0])
    for state in np.flatnonzero(posterior[:-1] < _LEAST):
        # A sum with no differences: cause i is the first to give this state, and none gives a stronger one.
        owners = np.repeat(np.arange(len(cpd.sizes) + 1), [*cpd.sizes, 1])
        firsts = np.unique(owners[cpd.links[:, state] > 0])[:, None]
        sides = [tails[:, state + 1], log(cpd.links[:, state])]
        logs = np.select([owners < firsts, owners == firsts], sides, tails[:, state])
        posterior[state] = _expected(question, v, logs, log_evidence).sum()
    return posterior


def _expected(question: Question, v: int, logs: Floats, log_evidence: float) -> Floats:
    """(n,) the posterior means of products, with a factor for each of an effect's parents and for its leak.

    `logs` (n, rows of the links) has the factors' logarithms.
    """
    factors, plan, case = question.factors, question.plan, question.cases
    question.require(24 * len(logs) * (len(case.codes) + case.soft.size), "the posterior of an effect")
    soft, parents = case.soft.repeat(len(logs), axis=0), factors.parents[v]
    for u, rows in zip(parents, slices(factors.noisy[v].sizes), strict=True):
        own = logs[:, rows][:, question.codes[u]] if u in plan.sliced else logs[:, rows]
        start = case.slots.item(plan.positions[u], SOFT)
        soft[:, start : start + own.shape[1]] += own
    copies = Cases(question.asking(()).slots, case.codes.repeat(len(logs), axis=1), soft)
    return np.exp(question.engine.propagate(copies)[0] + logs[:, -1] - log_evidence)


def weighing(factors: Factors, findings: Findings, effects: Collection[int]) -> Findings:
    """The same findings, with even weights on the effects' causes, so that a plan has room for others."""
    causes = sorted({u for v in effects for u in factors.parents[v]})
    even = {factors.nodes[u].name: np.zeros(factors.cards[u]) for u in causes}
    return replace(findings, soft=even | findings.soft)
