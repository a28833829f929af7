"""What the writers of other tools' formats share: refusals, a model in their terms, tables as text."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.cpds import Table
from pgm_engine.cpds.families.noisy_max import NoisyMax
from pgm_engine.cpds.stationary import StationaryTable
from pgm_engine.documents.nesting import check_size
from pgm_engine.errors import ModelError
from pgm_engine.formats import layout
from pgm_engine.formats.settings import write_settings
from pgm_engine.formats.spelling import Spelling
from pgm_engine.model import Model, Node
from pgm_engine.model.decisions import knowledge
from pgm_engine.model.network import DirectedModel

_ADVICE = "YAML holds every model"


class Format(NamedTuple):
    """What a format can hold."""

    title: str
    holds: tuple[str, ...]
    """Of: dynamic, gaussian, noisy, decision, utility, blank, label, description, levels, layout."""
    names: Spelling = Spelling("(?s:.+)")
    states: Spelling = names
    text: Callable[[str], str] = str
    """The nearest thing to a label or a description that it can hold."""


def directed(model: Model, form: Format) -> DirectedModel:
    """The model, if the format can hold its kind and each of its nodes."""

    def refuse(what: str) -> ModelError:
        return ModelError(f"{form.title} cannot hold {what}; {_ADVICE}")

    if not isinstance(model, DirectedModel) or (model.kind == "dynamic" and "dynamic" not in form.holds):
        raise refuse(f"a {model.kind} model")
    for name, node in model.nodes.items():
        if node.role != "chance":
            if node.role not in form.holds:
                raise refuse(f"the {node.role} {name!r}")
            continue
        held = "gaussian" in form.holds and node.cpd.type == "gaussian"
        if held and node.columns:
            raise refuse(f"the columns of node {name!r}")
        if (node.numeric_parents and not held) or isinstance(node.cpd, StationaryTable):
            raise refuse(
                f"the {'numeric parents' if node.numeric_parents else 'stationary start'} of node {name!r}"
            )
        if not (node.discrete or held):
            raise refuse(f"the {node.cpd.type} node {name!r}")
        if not node.cpd.complete_at_every_step:
            blank = not node.cpd.parameters if held else node.states and node.cpd.type == "table"
            if not (blank and "blank" in form.holds):
                raise refuse(f"node {name!r}, which is still to be learned")
    if "noisy" not in form.holds:  # refuse before any of their tables is made
        cells = 0
        for name, node in model.nodes.items():
            if isinstance(node.cpd, NoisyMax):
                cells += math.prod(node.cpd.sizes) * len(node.states)
                check_size(
                    f"{form.title} has no noisy nodes, and with {name!r} as a table the model", [cells]
                )
    return model


class Item(NamedTuple):
    """A node as a file has it."""

    node: Node
    name: str
    states: tuple[str, ...]
    parents: list[str]
    label: str
    description: str
    settings: str


class Export:
    """A model as a format can spell it. What differs goes into settings, from which `Draft` restores it."""

    def __init__(self, model: Model, form: Format) -> None:
        self.network, self.form = directed(model, form), form
        self.names = form.names.identifiers(model.nodes)
        self.states: dict[tuple[str, ...], tuple[str, ...]] = {
            labels: tuple(form.states.identifiers(labels).values()) for labels in set(model.states.values())
        } | {(): ()}
        self.name = form.text(model.name or "")
        self.description = form.text(model.description or "")
        self._cells = 0

    @cached_property
    def positions(self) -> layout.Positions:
        return layout.positions(self.network)

    def settings(self) -> str:
        """The model's own."""
        network = self.network
        kept = self._texts(
            name=(self.name, network.name), description=(self.description, network.description)
        )
        placed = [name for name, node in network.nodes.items() if node.position]
        if "layout" in self.form.holds and len(placed) < len(network.nodes):
            kept["layout"] = [layout.checksum(self.positions.values()), *map(self.names.get, placed)]
        return write_settings(None, kept)

    def item(self, node: Node, recall: bool = False, noisy: bool = False) -> Item:
        """With `recall`, a decision has an arc from all that it knows, for tools that assume no memory.

        With `noisy`, a noisy node is written as itself.
        """
        name, states = self.names[node.name], self.states[node.states]
        parents = [self.names[parent.name] for parent in node.parents]
        label, description, kept = "", "", {}
        if node.label or node.description or name != node.name or states != node.states:
            title = node.label or (node.name if name != node.name and "label" in self.form.holds else "")
            label, description = (
                self.form.text(title) or (title and name),
                self.form.text(node.description or ""),
            )
            kept = self._texts(
                name=(name, node.name), label=(label, title), description=(description, node.description)
            )
            if changed := {new: old for new, old in zip(states, node.states, strict=True) if new != old}:
                kept["original_states"] = changed
        if node.cuts and "levels" not in self.form.holds:
            kept["levels"] = levels(node)
        if node.role == "decision" and recall:
            if recalled := [self.names[v] for v in self._knowledge[node.name] if v not in node.parents]:
                kept["recalled"], parents = recalled, parents + recalled
        elif not node.has_parameters and not node.same_as and node.cpd.type != "gaussian":
            first = node.cpd.first
            kept["blank"] = [
                key for key, cpd in [("later", node.cpd), ("first", first)] if cpd and not cpd.complete
            ]
        cpd = node.cpd
        if isinstance(cpd, NoisyMax) and not noisy:  # its table has no causes or leak to keep fixed
            cpd = (
                Table(cpd.table, allowed=np.asarray(cpd.opened().table) > 0)
                if cpd.has_learned_zeros
                else Table()
            )
        settings = write_settings(node if cpd is node.cpd else replace(node, cpd=cpd), kept)
        return Item(node, name, states, parents, label, description, settings)

    def _texts(self, **pairs: tuple[str, str | None]) -> dict[str, object]:
        """The settings for texts, each given as written and as it is, that the format alters or lacks."""
        kept: dict[str, object] = {}
        for key, (written, text) in pairs.items():
            if text and key != "name" and key not in self.form.holds:
                kept[key] = text
            elif text and written != text:
                kept[f"original_{key}"] = {written: text}
        return kept

    @cached_property
    def _knowledge(self) -> dict[str, list[str]]:
        order = self.network.order
        masks = knowledge(self.network, {name: k for k, name in enumerate(order)})
        return {d: [name for k, name in enumerate(order) if mask >> k & 1] for d, mask in masks.items()}

    def numbers(self, node: Node, first: bool = False) -> Floats:
        """Its table, or its utilities. Without any, those that other tools give a new node."""
        cpd: Any = (node.cpd.first or node.cpd) if first else node.cpd
        if cpd.complete:
            return np.asarray(cpd.utility if node.role == "utility" else cpd.table)
        shape = [len(self.network.states[p.name]) for p in node.parents if not (first and p.lag)]
        self._cells += math.prod(shape) * (len(node.states) or 1)
        check_size(f"with node {node.name!r}, the model", [self._cells])
        return np.full([*shape, len(node.states)], 1 / len(node.states)) if node.states else np.zeros(shape)


def parents_first(network: DirectedModel) -> Sequence[str]:
    """Each node after its parents, as some tools need. The declared order is kept where it already is so."""
    rank = {name: i for i, name in enumerate(network.nodes)}
    in_order = all(rank.get(p, -1) < rank[name] for name, parents in network.parents.items() for p in parents)
    return list(rank) if in_order else network.order


def levels(node: Node) -> list[float]:
    """The n + 1 ends of the intervals of a node with cuts."""
    low, high = node.bounds or (-math.inf, math.inf)
    return [low, *node.cuts, high]


class Printer(dict[bytes, str]):
    """Prints tables in the fewest digits that read back exactly. A row that repeats is printed once."""

    def __init__(self, separator: str = " ") -> None:
        self.separator, self._tables = separator, dict[tuple[tuple[int, ...], bytes], str]()

    def table(self, table: Floats, join: Callable[[list[str], tuple[int, ...]], str]) -> str:
        """The text that `join` makes of the rows and the parents' sizes. A table may repeat too."""
        if (text := self._tables.get(key := (table.shape, table.tobytes()))) is None:
            text = self._tables[key] = join(self.rows(table), table.shape[:-1])
        return text

    def rows(self, table: Floats) -> list[str]:
        """The text of each row of a table (..., states), row-major."""
        width = table.shape[-1] if table.ndim else 1
        return list(map(self.__getitem__, table.ravel().view(f"V{table.itemsize * width}").tolist()))

    def __missing__(self, row: bytes) -> str:
        return self.setdefault(row, self.separator.join(map(repr, memoryview(row).cast("d"))))
