"""The numbers in the picture."""

from __future__ import annotations

import math

import numpy as np

from pgm_engine.drawing.style import circular_spread, mean_and_deviation
from pgm_engine.errors import DataError
from pgm_engine.explore.case import Case
from pgm_engine.explore.version import Json, node_of
from pgm_engine.inference.cases.queries import joint, query
from pgm_engine.inference.results import Distribution, Moments


def answers(case: Case, targets: list[str] | None = None) -> Json:
    """Each target's posterior or expected utility, the findings as they were understood, and the options."""
    network, findings, strategy = case.network, case.findings, case.strategy
    nodes = [node_of(network, name) for name in (network.nodes if targets is None else targets)]
    asked = [node.name for node in nodes if node.role != "utility"]
    utilities = [node.name for node in nodes if node.role == "utility"]
    return {
        "posteriors": posteriors(case, asked) | {v: {"utility": _expected(case, v)} for v in utilities},
        "observed": findings.hard | dict.fromkeys(findings.values),
        "intervened": findings.do | dict.fromkeys(findings.set_values),
        "strategy": strategy
        and {
            "expected_utility": strategy.expected_utility,
            "decision": strategy.decision,
            "options": list(strategy.options.values()),
        },
    }


def _numbers(answer: Distribution | Moments) -> Json:
    if isinstance(answer, Distribution):
        return {"probabilities": answer.probabilities.tolist()}
    variances = np.ravel(circular_spread(answer.variance) if answer.circular else answer.variance)
    means = np.ravel(answer.mean).tolist()
    return {
        "mean": list(map(finite, means)),
        "deviation": list(map(finite, np.sqrt(variances.clip(0)).tolist())),
        "text": list(map(mean_and_deviation, means, variances)),
    }


def finite(x: float) -> float | None:
    """JSON has no infinity and no NaN."""
    return x if math.isfinite(x) else None


def posteriors(case: Case, names: list[str]) -> Json:
    """A target that depends on a missing input says so, and halving the list finds those that do not."""
    everything = len(names) == len(case.network.nodes)
    try:
        posterior = query(case.model, None if everything else names, **case.given)
    except DataError as error:
        if not names or error.column is None:
            raise
        if len(names) > 1:
            return posteriors(case, names[: len(names) // 2]) | posteriors(case, names[len(names) // 2 :])
        posteriors(case, [])  # if the findings themselves need it, nothing can be said
        return {names[0]: {"needs": error.column}}
    return {name: _numbers(posterior[name]) for name in names}


def _expected(case: Case, name: str) -> float:
    node = case.network.nodes[name]
    weights = joint(case.model, list(node.parents), **case.given).probabilities if node.parents else 1
    return float(np.sum(weights * node.cpd.parameters["utility"]))
