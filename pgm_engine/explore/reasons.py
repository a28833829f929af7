"""The side panel's slower answers: why a target stands where it does, and what to observe next."""

from __future__ import annotations

from itertools import islice

from pgm_engine.errors import DataError, ModelError
from pgm_engine.explore.answers import finite, numbers
from pgm_engine.explore.case import Case
from pgm_engine.explore.version import Json, node_of
from pgm_engine.inference.cases.influence import explain
from pgm_engine.inference.cases.information import value_of_information
from pgm_engine.inference.cases.queries import query
from pgm_engine.inference.results import Distribution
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
    if case.strategy and case.strategy.decision:
        before = target if target in case.strategy.policies else None
        values = value_of_information(case.network, before, **case.given)
    else:
        name = _open_target(case, target).name
        if not case.network.nodes[name].discrete:
            raise DataError(f"observations are ranked for a target with states, and {name!r} is a number")
        open_ = [n for n in case.network.nodes.values() if n.role == "chance" and not n.hidden]
        try:
            values = value_of_information(case.model, name, candidates=[n.name for n in open_], **case.given)
        except ModelError:  # linked Gaussians cannot be weighed
            discrete = [n.name for n in open_ if n.discrete]
            values = value_of_information(case.model, name, candidates=discrete, **case.given)
    return {"unit": values.name, "values": [[name, finite(x)] for name, x in values.items()]}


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
    """A query for each finding. One that the others cannot do without has no figure."""
    if node.columns:
        raise DataError(f"findings are weighed for a target with one value, and {node.name!r} has several")
    now = query(case.model, node.name, **case.given)[node.name]
    if isinstance(now, Distribution) and state is None:
        state = now.most_probable

    def without(*names: str) -> float | None:
        dropped = {key for name in names for key in (name, *case.network.nodes[name].columns)}
        kept = {key: x for key, x in case.given["evidence"].items() if key not in dropped}
        try:
            answer = query(case.model, node.name, **case.given | {"evidence": kept})[node.name]
        except DataError:
            return None
        return finite(answer[state] if node.discrete else answer.mean)

    names = [name for name in case.findings.names if case.network.nodes[name].role == "chance"]
    value = now[state] if node.discrete else numbers(now)["mean"][0]
    others = {name: without(name) for name in names}
    moved = {name: 0 if x is None or value is None else abs(value - x) for name, x in others.items()}
    effects = [
        {"name": name, "without": others[name], "conflict": None}
        for name in sorted(names, key=lambda name: -moved[name])
    ]
    return {"state": state, "value": value, "prior": without(*names), "conflict": None, "effects": effects}
