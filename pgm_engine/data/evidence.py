"""The evidence of one query."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from math import isfinite
from typing import Any

import numpy as np

from pgm_engine.arrays import MISSING, Floats, log
from pgm_engine.data.labels import Matcher, Vocabulary, is_missing, to_number
from pgm_engine.errors import DataError, listing
from pgm_engine.model import Node

Given = Mapping[str, Any] | None


@dataclass(slots=True)
class Findings:
    """Coded evidence, by variable name."""

    hard: dict[str, int] = field(default_factory=dict)
    soft: dict[str, Floats] = field(default_factory=dict)
    """(states,) log-weights, from sets of labels and from likelihoods."""
    values: dict[str, Floats] = field(default_factory=dict)
    """(columns,) of continuous nodes, with NaN where one is not seen."""
    do: dict[str, int] = field(default_factory=dict)
    set_values: dict[str, Floats] = field(default_factory=dict)
    """Interventions on continuous nodes."""

    @property
    def names(self) -> list[str]:
        """The variables that have a finding, interventions aside."""
        return list(dict.fromkeys([*self.hard, *self.soft, *self.values]))

    @property
    def contradicted(self) -> list[str]:
        """The variables that are observed in one state and set to another."""
        return [name for name, code in self.do.items() if self.hard.get(name, code) != code]

    def values_of(self, node: Node) -> Floats:
        """(columns,) what a continuous node is set to or seen as, with NaN where it is neither."""
        known = self.set_values.get(node.name, self.values.get(node.name))
        return np.full(len(node.data_columns), np.nan) if known is None else known

    def describe(self, vocabulary: Vocabulary, most: int = 12) -> str:
        nodes = vocabulary.nodes
        parts = [f"do({name}={nodes[name].states[code]})" for name, code in self.do.items()]
        parts += [f"{name}={nodes[name].states[code]}" for name, code in self.hard.items()]
        parts += [f"{name}={','.join(f'{x:g}' for x in value)}" for name, value in self.values.items()]
        for name, weights in self.soft.items():
            allowed = [label for label, w in zip(nodes[name].states, weights, strict=True) if w > -np.inf]
            parts.append(f"{name} in {{{', '.join(allowed)}}}")
        return ", ".join(parts[:most]) + (f" and {len(parts) - most} more" if len(parts) > most else "")


def read_findings(
    vocabulary: Vocabulary, evidence: Given, likelihood: Given = None, do: Given = None
) -> Findings:
    """Check and code the three kinds of evidence. A missing value is no finding."""
    findings = Findings()
    states, reals, hard, values = vocabulary.states, vocabulary.reals, findings.hard, findings.values
    unusual = []
    for name, value in _items(evidence, "evidence"):
        if isinstance(value, float) and name in reals and isfinite(value):
            values[name] = np.array((value,))
            continue
        try:
            hard[name] = states[name].exact[value]
        except (KeyError, TypeError):
            unusual.append((name, value))
    for name, value in _named(vocabulary, unusual, {**hard, **values}) if unusual else ():
        if name not in states:
            findings.values[name] = _numbers(vocabulary, name, value)
            if np.isnan(findings.values[name]).all():
                del findings.values[name]
        elif hasattr(value, "keys") and not hasattr(value, "iloc"):
            raise DataError(f"evidence on {name!r} is a label or a list of them; weights are a likelihood")
        elif isinstance(value, list | tuple | Set | range) or np.ndim(value):
            findings.soft[name] = np.full(len(states[name].labels), -np.inf)
            findings.soft[name][[_state(vocabulary, name, label) for label in value]] = 0
        elif (code := states[name].code(value, name)) != MISSING:
            hard[name] = code
    if likelihood is not None:
        for name, weights in _named(vocabulary, _items(likelihood, "likelihood"), ()):
            findings.soft[name] = findings.soft.get(name, 0) + log(_weights(vocabulary, name, weights))
    if do is not None:
        for name, value in _named(vocabulary, _items(do, "do"), ()):
            if name in states:
                findings.do[name] = _state(vocabulary, name, value)
            elif name in findings.values or np.isnan(numbers := _numbers(vocabulary, name, value)).any():
                raise DataError(f"an intervention sets all of {name!r}, which then takes no evidence")
            else:
                findings.set_values[name] = numbers
    return findings


def _items(given: Any, what: str) -> Any:
    if given is None:
        return ()
    try:
        return given.items()
    except AttributeError:
        raise DataError(
            f"{what} is a mapping from variable names, such as {{'rain': ...}}, not {given!r}"
        ) from None


def _named(vocabulary: Vocabulary, items: Any, taken: Any) -> list[tuple[str, Any]]:
    """The items under the model's own names. A vector's columns may be given one by one."""
    named: dict[str, Any] = {}
    by_column: dict[str, dict[str, Any]] = {}
    for key, value in items:
        owner = None
        if key not in vocabulary.nodes:
            owner = next((node.name for node in vocabulary.nodes.values() if key in node.columns), None)
        name = owner or vocabulary.names.name(key)
        if name in taken or (name in named and not (owner and name in by_column)):
            raise DataError(f"{name!r} is given twice")
        named[name] = value
        if owner:
            named[name] = by_column[name] = by_column.get(name, {}) | {key: value}
    return list(named.items())


def _state(vocabulary: Vocabulary, name: str, label: Any) -> int:
    code = vocabulary.states[name].code(label, name)
    if code == MISSING:
        raise DataError(f"{name!r} has no state {label!r}. Valid: {listing(vocabulary.nodes[name].states)}")
    return code


def _numbers(vocabulary: Vocabulary, name: str, value: Any) -> Floats:
    node = vocabulary.nodes[name]
    columns = node.data_columns
    if hasattr(value, "keys") and list(value.keys()) != list(range(len(columns))):
        names = Matcher(columns)
        by_column = {names.name(key, "column"): number for key, number in value.items()}
        value = [by_column.get(column) for column in columns]
    elif not isinstance(value, list | tuple) and not np.ndim(value):
        value = [value] * (len(columns) if is_missing(value) else 1)
    if len(value) != len(columns):
        raise DataError(f"{name!r} takes one number for each of {listing(columns)}, not {value!r}")
    return np.array([to_number(x, c, node.domain) for x, c in zip(value, columns, strict=True)])


def _weights(vocabulary: Vocabulary, name: str, given: Any) -> Floats:
    labels = vocabulary.nodes[name].states
    if not labels:
        raise DataError(f"a likelihood weighs states, and {name!r} is continuous")
    if hasattr(given, "keys"):
        if (states := vocabulary.states[name]).cuts:  # a key of 0 or 1 would hardly mean a measurement
            given = {states.name(label, f"state of {name!r}:"): weight for label, weight in given.items()}
        by_code = {_state(vocabulary, name, label): weight for label, weight in given.items()}
        given = [by_code.get(code, 0) for code in range(len(labels))]
    try:
        weights = np.array(given, dtype=np.float64)
    except (TypeError, ValueError):
        weights = np.empty(0)
    if weights.shape != (len(labels),) or not (np.isfinite(weights) & (weights >= 0)).all():
        raise DataError(
            f"the likelihood of {name!r} is one finite weight, 0 or more, for each of {listing(labels)}; "
            f"found {given!r}"
        )
    return weights
