"""The side panel's slower answers: why a target stands where it does, and what to observe next."""

from __future__ import annotations

import math
from collections.abc import Iterable
from itertools import islice

from pgm_engine.errors import DataError, ModelError
from pgm_engine.explore.answers import finite, posteriors
from pgm_engine.explore.case import Case
from pgm_engine.explore.version import Json, node_of
from pgm_engine.inference.cases.influence import explain
from pgm_engine.inference.cases.information import value_of_information
from pgm_engine.inference.cases.queries import query
from pgm_engine.model import Node

_MOST_RULES = 40


def why(case: Case, target: str | None = None, state: str | None = None) -> Json:
    """The target with all the findings, and without each. For a number these are its means."""
    node = _open_target(case, target)
    if node.discrete:
        try:
            found = explain(case.model, node.name, state, **case.given)
        except ModelError:  # findings on linked numbers act only together
            return _by_withdrawing(case, node, state)
        effects = [
            {"name": name, "without": finite(effect.without), "conflict": finite(effect.conflict)}
            for name, effect in found.items()
            if name in case.findings.names
        ]
        return {
            "state": found.state,
            "value": found.probability,
            "prior": found.prior,
            "conflict": finite(found.conflict),
            "effects": effects,
        }
    return _by_withdrawing(case, node, None)


def next_observations(case: Case, target: str | None = None) -> Json:
    """By their worth to the open decisions if there are any, and otherwise by their bits on the target."""
    only_discrete = False
    if case.strategy and case.strategy.decision:
        before = target if target in case.strategy.policies else None
        values = value_of_information(case.network, before, **case.given)
    else:
        name = _open_target(case, target).name
        if not case.network.nodes[name].discrete:
            raise DataError("observations are ranked only for a target that has states")
        nodes = case.network.nodes
        answered = posteriors(case, [v for v, node in nodes.items() if node.role == "chance"])
        candidates = [v for v, x in answered.items() if "needs" not in x and not nodes[v].hidden]
        try:
            values = value_of_information(case.model, name, candidates=candidates, **case.given)
        except ModelError:  # linked Gaussians cannot be weighed
            only_discrete = True
            discrete = [v for v in candidates if nodes[v].discrete]
            values = value_of_information(case.model, name, candidates=discrete, **case.given)
    pairs = [[name, finite(x)] for name, x in values.items()]
    return {"unit": values.name, "values": pairs, "only_discrete": only_discrete}


def policies(case: Case) -> Json:
    """The first rules of each open decision's best policy."""
    return {
        "policies": [
            {
                "decision": policy.decision,
                "parents": policy.parents,
                "rules": [[*labels, option] for labels, option in islice(policy.items(), _MOST_RULES)],
                "count": len(policy),
            }
            for policy in (case.strategy.policies.values() if case.strategy else ())
        ]
    }


def _open_target(case: Case, target: str | None) -> Node:
    node, findings = node_of(case.network, target), case.findings
    if node.role in ("utility", "input"):
        raise DataError(f"{node.name!r} has no probabilities, as its role is {node.role}")
    if node.name in {*findings.hard, *findings.values, *findings.do, *findings.set_values}:
        raise DataError(f"{node.name!r} is itself given. Withdraw that to see what the other findings say")
    return node


def _by_withdrawing(case: Case, node: Node, state: str | None) -> Json:
    """As `explain`, by two queries for each finding. One that the others cannot do without has no figures."""
    if node.columns:
        raise DataError("findings are weighed only for a target that has one value")
    nodes = case.network.nodes
    names = [name for name in case.findings.names if nodes[name].role == "chance"]
    if node.discrete and state is None:
        state = query(case.model, node.name, **case.given)[node.name].most_probable

    def without(withdrawn: Iterable[str]) -> tuple[float, float]:
        """The target's probability or mean, and the log-probability of the findings that are left."""
        dropped = {key for name in withdrawn for key in (name, *nodes[name].columns)}
        kept = {key: x for key, x in case.given["evidence"].items() if key not in dropped}
        try:
            posterior = query(
                case.model, node.name, kept, do=case.given["do"], memory_limit=case.memory_limit
            )
        except DataError:
            if not dropped:
                raise
            return math.nan, math.nan
        answer = posterior[node.name]
        return float(answer[state] if node.discrete else answer.mean), posterior.log_evidence

    (value, log_all), (prior, log_none) = without(()), without(names)
    alone = {name: without(set(names) - {name})[1] - log_none for name in names}
    effects = [
        {"name": name, "without": finite(x), "conflict": finite(alone[name] + log_rest - log_all)}
        for name, (x, log_rest) in ((name, without([name])) for name in names)
    ]
    return {
        "state": state,
        "value": finite(value),
        "prior": finite(prior),
        "conflict": finite(sum(alone.values()) - (log_all - log_none)),
        "effects": effects,
    }
