"""The exact method of `query`: sum-product on a junction tree."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.data.evidence import Findings
from pgm_engine.errors import Argument, PGMError, TooLargeError
from pgm_engine.inference.cases.effects import posteriors
from pgm_engine.inference.cases.question import Question
from pgm_engine.inference.results import Place, Posterior, places
from pgm_engine.lowering.factors import Factors
from pgm_engine.model import Model, Network
from pgm_engine.resources import TIME_LIMIT, collector_paused

_SLOW = 5.0
"""The seconds beyond which several targets are first tried one at a time."""


def junction_tree(
    factors: Factors,
    findings: Findings,
    names: list[str] | None,
    samples: int | None,
    seed: int | None,
    memory_limit: float | None,
) -> Posterior:
    """All the posteriors from one plan, or if that is slow, from a plan for each."""
    if samples is not None:
        raise PGMError(
            "an exact query draws no samples; for an estimate, add ", Argument("method", "sampling")
        )
    model = factors.model
    shown, nodes = model.derived(_places), None
    if names is not None:
        shown = {name: shown[name] for name in names}
        nodes = [factors.index[name] for name in shown]
    try:
        log_evidence, row = _together_or_apart(factors, findings, nodes, memory_limit)
    except TooLargeError as error:
        if not factors.directed:
            raise
        advice = " For an estimate with standard errors, use ", Argument("method", "sampling"), "."
        raise TooLargeError(error, *advice) from None
    return Posterior(shown, row, log_evidence, findings)


@collector_paused()
def _places(model: Model) -> dict[str, Place]:
    factors = model.derived(Factors)
    return places(factors.vocabulary, model.nodes, factors.starts)


def _together_or_apart(
    factors: Factors, findings: Findings, nodes: list[int] | None, memory_limit: float | None
) -> tuple[float, Floats]:
    """Barren targets that are slow together may each need only a narrow part of the network."""
    if not factors.directed or (nodes is not None and len(nodes) < 2):
        return posteriors(factors, findings, nodes, memory_limit)
    token = TIME_LIMIT.set(min(TIME_LIMIT.get(), _SLOW))
    try:
        return posteriors(factors, findings, nodes, memory_limit)
    except TooLargeError:
        with suppress(TooLargeError):
            return _apart(factors, findings, nodes, memory_limit)
    finally:
        TIME_LIMIT.reset(token)
    return posteriors(factors, findings, nodes, memory_limit)


def _apart(
    factors: Factors, findings: Findings, nodes: list[int] | None, memory_limit: float | None
) -> tuple[float, Floats]:
    assert isinstance(factors.model, Network)
    pending = set(range(len(factors.nodes)) if nodes is None else nodes)
    row, log_evidence = np.zeros(factors.starts[-1]), 0.0
    for v in map(factors.index.__getitem__, reversed(factors.model.order)):
        if v in pending:
            question = Question(factors, findings, [v], memory_limit)
            log_evidence, part = question.posteriors()
            np.maximum(row, part, out=row)
            pending.difference_update(question.plan.nodes)
    return log_evidence, row
