"""Hugin's NET language, which SamIam, UnBBayes, bnlearn and aGrUM write too."""

from __future__ import annotations

import math
import re
from collections import Counter
from functools import partial
from typing import Any

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.errors import ModelError
from pgm_engine.formats.draft import Draft, intervals
from pgm_engine.formats.hugin_classes import Block, Library, Potential, Scope
from pgm_engine.formats.hugin_expressions import Values, evaluate, state_values
from pgm_engine.formats.hugin_normal import read_rows
from pgm_engine.formats.hugin_temporal import initial_gaussian, initial_table
from pgm_engine.formats.hugin_writer import NO_END, write
from pgm_engine.formats.settings import PROPERTY
from pgm_engine.formats.tokens import Fields
from pgm_engine.formats.variable import Kind
from pgm_engine.model import Model
from pgm_engine.model.node import Parent

__all__ = ["read", "write"]

_KINDS: dict[str, Kind] = {"decision": "decision", "utility": "utility"}
# Early aGrUM labels each row in a comment, and there the first parent varies fastest, against Hugin's rule.
_FIRST_FASTEST = re.compile(
    rb"potential \( [^\s|]++ \| ([^\s)]++)   [^\s)][^)\n]{0,999}+\) \{\s++data =[^%;{]*+% \1="
)


def read(content: bytes, file: str) -> Model:
    library = Library(content, file)
    main, draft, doubtful = library.main, Draft(library.main.tokens), False
    if header := main.fields:
        draft.name, draft.description = header.text("name") or main.name, header.text("HR_Desc")
        draft.annotate(None, header.text(PROPERTY), 0)
        doubtful = header.text("software").startswith("aGrUM") and bool(_FIRST_FASTEST.search(content))
    reader = _Reader(draft, list(library.scopes(main, "", {})), doubtful)
    # In a plain network y runs up, except as UnBBayes writes it.
    if not main.name and not (header and "UnBBayes_Color_Probabilistic_Description" in header):
        draft.turn_over()
    for potential in reader.potentials:
        if not isinstance(potential.name, Parent):
            reader.define(potential)
    return draft.finish()


class _Reader:
    """Declares the nodes of a flattened network, and then defines them one potential at a time."""

    def __init__(self, draft: Draft, scopes: list[Scope], doubtful: bool) -> None:
        self.draft, self.doubtful = draft, doubtful
        self.declarations: dict[str, Fields] = {}
        for scope in scopes:
            draft.source, draft.dynamic = scope.of.tokens, draft.dynamic or bool(scope.of.clones)
            for block in scope.of.nodes:
                if block.title not in scope.bound:
                    _declare(draft, scope.prefix, block)
                    self.declarations[scope.prefix + block.title] = block.fields
        for scope in scopes:
            self._check_inputs(scope)
        self.potentials = [potential for scope in scopes for potential in scope.potentials()]
        self.children = Counter([parent for potential in self.potentials for parent in potential.parents])
        self.starts: dict[str, Any] = {}
        """The numbers of the temporal clones that have them."""
        for potential in self.potentials if draft.dynamic else ():
            if isinstance(clone := potential.name, Parent):
                numbers = self._numbers(potential, clone.name)
                if potential.parents or self.children[clone] > 1:
                    fault = "has a parent or several children, so step 0 cannot be given node by node"
                    draft.source.refuse(potential.block.at, f"the temporal clone of {clone.name!r} {fault}")
                self.starts |= {} if numbers is None else {clone: numbers}

    def _check_inputs(self, scope: Scope) -> None:
        for block in scope.of.nodes if scope.bound else ():
            if block.title in scope.bound:
                name = Parent.parse(scope.flat(block.title)).name
                if (states := self.draft.states.get(name)) != tuple(_states(block.fields)):
                    why = "is no node" if states is None else "has other states"
                    fault = f"is bound to {name!r}, which {why}"
                    scope.of.tokens.refuse(block.at, f"the input {scope.prefix + block.title!r} {fault}")

    def define(self, potential: Potential) -> None:
        draft, (_, block, name, parents, _) = self.draft, potential
        numbers, at = self._numbers(potential, name), block.at
        clones = [parent for parent in parents if isinstance(parent, Parent)] if draft.dynamic else []
        started = bool(clones) and all(clone in self.starts for clone in clones)
        if numbers is None:
            draft.define(name, parents, None, at)
        elif draft.kinds[name] == "utility":
            draft.define_utility(name, parents, numbers, at)
        elif isinstance(numbers, dict):
            if any(draft.states[clone.name] for clone in clones):
                fault = "is continuous and has a discrete temporal clone as a parent, which cannot be read"
                draft.source.refuse(at, f"node {name!r} {fault}")
            initial = {"initial": initial_gaussian(numbers, self.starts)} if started else {}
            draft.define_fields(name, parents, numbers | initial, at)
        elif self.doubtful and draft.depends_on_order(numbers):
            conflict = "the file's comments and Hugin's rule put the rows in different orders"
            draft.source.refuse(at, f"node {name!r}: {conflict}; save it again with a newer aGrUM")
        elif clones and not started:
            draft.define_fields(name, parents, {"table": numbers}, at)
        elif clones:
            draft.check_rows()
            draft.define(name, parents, numbers, at, initial_table(numbers, parents, self.starts))
        else:
            draft.define(name, parents, numbers, at)

    def _numbers(self, potential: Potential, name: str) -> Any:
        """A table, utilities or a Gaussian's fields, or None if there are none."""
        draft, (scope, (_, _, fields, at), _, parents, _) = self.draft, potential
        draft.source, kind, subject = scope.of.tokens, draft.kinds.get(name), f"node {name!r}"
        given = "data" in fields
        if kind == "decision" or not (given or "model_data" in fields):
            return None  # a decision's data is only a policy to start from
        if kind == "chance" and not draft.states[name]:
            return _gaussian(draft, name, potential, potential.name in self.children)
        if not given:
            numbers = self._modelled(potential, name)
            return numbers if kind == "utility" else draft.table(name, parents, numbers, at, weights=True)
        if kind == "utility":
            return fields.numbers("data", subject)
        parse = partial(fields.rows, "data", subject, len(draft.states.get(name, ())))
        return draft.parsed(name, parents, fields.value("data"), fields.at("data"), parse, weights=True)

    def _modelled(self, potential: Potential, name: str) -> Floats:
        """The weights or utilities of a potential that has `model_data` alone."""
        draft, fields = self.draft, potential.block.fields
        *axes, states = draft.axes(name, potential.parents, potential.block.at)
        shape = [len(labels) for labels in (*axes, states) if labels]
        if not fields.words("model_data"):  # as Hugin writes a table that was left at its default
            return np.full(shape, float(bool(states)))
        parents: dict[str, Values | None] = {}
        for spelt, parent, labels in zip(potential.spelt, potential.parents, axes, strict=True):
            values = state_values(self.declarations[Parent.parse(parent, draft.dynamic).name], labels)
            parents[spelt] = values if len(values) == len(labels) else None
        own = state_values(self.declarations[name], states) if states else None
        try:
            return evaluate(fields, parents, shape, own)
        except ModelError as error:
            advice = "have Hugin generate the table and save it as 'data'"
            fault = f"node {name!r}: its 'model_data' expression cannot be read, as {error}; {advice}"
            draft.source.refuse(fields.at("model_data"), fault)


def _declare(draft: Draft, prefix: str, block: Block) -> None:
    kind, name, fields, at = block
    name, states, label = prefix + name, _states(fields), fields.text("label")
    if kind == "continuous" and states:
        draft.source.refuse(at, f"{name!r} is a continuous node, and so has no states")
    levels = []
    if "state_values" in fields and fields.text("subtype") == "interval":
        ends = fields.tokens.numbers(fields.text("state_values"), fields.at("state_values"), f"node {name!r}")
        levels = np.where(ends <= -NO_END, -np.inf, ends).tolist()
    draft.declare(
        name,
        None if kind in ("continuous", "utility") else states,
        at,
        prefix + label if label else "",
        fields.text("HR_Desc"),
        () if prefix else fields.words("position"),  # an instance's nodes have places only in their class
        levels,
        _KINDS.get(kind, "chance"),
    )
    if not prefix:
        draft.annotate(name, fields.text(PROPERTY), at)


def _states(fields: Fields) -> list[str]:
    """Only a labelled node must have labels."""
    states = fields.words("states")
    if any(states):
        return states
    if values := fields.words("state_values"):
        return intervals(values) if fields.text("subtype") == "interval" else values
    return ["false", "true"] if fields.text("subtype") == "boolean" else list(map(str, range(len(states))))


def _gaussian(draft: Draft, name: str, potential: Potential, has_children: bool) -> dict[str, Any] | None:
    scope, block, _, parents, spelt = potential
    fields, (*axes, _) = block.fields, draft.axes(name, parents, block.at)
    if "data" not in fields:
        draft.source.refuse(block.at, f"node {name!r} is continuous, and its 'model_data' cannot be read")
    numeric = [parent for parent, labels in zip(spelt, axes, strict=True) if not labels]
    shape = [len(labels) for labels in axes if labels]
    rows = read_rows(fields.tokens, name, numeric, fields.value("data"), fields.at("data"))
    if len(rows) != math.prod(shape):
        fault = f"has {len(rows)} normals, and needs {math.prod(shape)}"
        draft.source.refuse(fields.at("data"), f"node {name!r} {fault}")
    if not (rows.any() or numeric or has_children):  # Hugin's normal(0, 0), which nobody has filled in
        return None
    variance, mean, *slopes = rows.T.reshape(-1, *shape)
    coefficients = {draft.axis(scope.flat(v)).name: slope for v, slope in zip(numeric, slopes, strict=True)}
    return {"mean": mean, "variance": variance, "coefficients": coefficients or None}
