"""A request's arguments, checked against the model."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pgm_engine.data.evidence import Findings, read_findings
from pgm_engine.data.labels import Vocabulary
from pgm_engine.errors import DataError, PGMError, unknown, whole_number
from pgm_engine.explore.version import Json, Static, Version
from pgm_engine.inference.cases.decisions.strategy import Strategy
from pgm_engine.inference.cases.decisions.verbs import decide
from pgm_engine.model import Model
from pgm_engine.model.diagram import chance_network, with_role

_SHAPES: dict[str, tuple[type, tuple[type, ...], str]] = {
    "evidence": (dict, (str, int, float, bool), "an object with a label or a number for each name"),
    "do": (dict, (str, int, float, bool), "an object with a label or a number for each name"),
    "targets": (list, (str,), "a list of names"),
    "target": (str, (), "a name"),
    "state": (str, (), "a label"),
    "around": (str, (), "a name"),
    "size": (int, (), "a whole number"),
    "steps": (int, (), "a whole number"),
}
"""Each argument's type, those of its items, and the same in words."""


class UnfitError(DataError):
    """Findings that the model does not take, with the reason for each."""

    reasons: Mapping[str, str] = {}


def read_arguments(body: bytes) -> Json:
    """A request's JSON object, without its nulls."""
    try:
        given = json.loads(body or b"{}")
    except (ValueError, RecursionError):
        given = None
    if not isinstance(given, dict):
        raise PGMError("the request must be a JSON object")
    arguments = {key: value for key, value in given.items() if value is not None}
    for key, value in arguments.items():
        if key not in _SHAPES:
            raise PGMError(unknown("argument", key, _SHAPES))
        kind, kinds, wording = _SHAPES[key]
        items: Iterable[object] = value.values() if isinstance(value, dict) else value if kinds else ()
        if type(value) is not kind or not all(isinstance(item, kinds) for item in items):
            raise PGMError(f"{key} must be {wording}")
        if kind is int:
            whole_number(value, key, 1)
    return arguments


@dataclass
class Case:
    """The findings of one request, on one version of the model."""

    version: Version
    memory_limit: float | None
    evidence: Json
    do: Json
    steps: int

    @property
    def network(self) -> Static:
        return self.version.network(self.steps)

    @cached_property
    def findings(self) -> Findings:
        """Coded. If some do not fit, the error names them all, so that the page can set them aside."""
        vocabulary = chance_network(self.network).derived(Vocabulary)
        known = {*vocabulary.nodes, *(c for node in vocabulary.nodes.values() for c in node.columns)}
        reasons = {}
        for name, value in [*self.evidence.items(), *self.do.items()]:
            try:
                if name not in known:
                    raise DataError(unknown("variable", name, vocabulary.nodes, 6))
                if not read_findings(vocabulary, {name: str(value)}).names:
                    raise DataError(f"{value!r} is no value of {name!r}")
            except DataError as error:
                reasons[name] = str(error)
        if reasons:
            raise UnfitError(next(iter(reasons.values())), reasons=reasons)
        return read_findings(vocabulary, self.evidence, do=self.do)

    @cached_property
    def given(self) -> dict[str, Any]:
        """The verbs' arguments. A decision that has been taken says nothing of its causes, so it is set."""
        hard, nodes = self.findings.hard, self.network.nodes
        taken = {name: self.evidence[name] for name in hard if nodes[name].role == "decision"}
        seen = {name: value for name, value in self.evidence.items() if name not in taken}
        assumed = {name: x for name, x in self.version.assumed(self.steps).items() if name not in self.do}
        return {
            "evidence": assumed | seen,
            "do": (self.do | taken) or None,
            "memory_limit": self.memory_limit,
        }

    @cached_property
    def strategy(self) -> Strategy | None:
        """The best one, if this is an influence diagram."""
        return decide(self.network, **self.given) if with_role(self.network, "utility") else None

    @property
    def model(self) -> Model:
        """What to query: the network, with the best policies in the place of any decisions."""
        return self.strategy.model if self.strategy else self.network
