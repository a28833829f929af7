"""XDSL's <noisymax>. Each parent's rows come in the order of `strengths`, and the leak's row is last."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pgm_engine.arrays import Floats, slices
from pgm_engine.cpds import CPD
from pgm_engine.cpds.families.noisy_max import NoisyMax, absent_first
from pgm_engine.formats.draft import Draft
from pgm_engine.formats.export import Printer
from pgm_engine.formats.markup import Element, Markup

_TWO_STATES = "pgm_engine_noisy_max"
"""The property of a noisy-MAX node that would otherwise be read as a noisy-OR."""


def read_links(draft: Draft, xml: Markup, node: Element, parents: Sequence[str]) -> tuple[Floats, list[int]]:
    """The rows as `NoisyMax.links` has them, and each parent's number of states."""
    name = node.attributes["id"]
    subject, width = f"node {name!r}", len(draft.states[name])
    sizes = [len(draft.states[parent]) for parent in draft.check_parents(name, parents, node.line)]
    given, strengths = xml.one(node, "parameters", subject), node.words("strengths")
    numbers = xml.values(given, subject)
    if numbers.size != (needed := (sum(sizes) + 1) * width):
        xml.refuse(given.line, f"{subject} has {numbers.size} noisy-MAX parameters, and needs {needed}")
    rows = draft.rows(numbers.reshape(-1, width), given.line, lambda i: f"{subject}: noisy-MAX row {i + 1}")
    order: list[int] = []
    for size, span in zip(sizes, slices(sizes), strict=True):
        row_of = {word: i for i, word in enumerate(strengths[span], span.start)}
        if len(strengths) != sum(sizes) or row_of.keys() != set(map(str, range(size))):
            xml.refuse(node.line, f"{subject}: <strengths> must list each state of each parent once")
        order += [row_of[str(state)] for state in range(size)]
    return rows[[*order, -1]], sizes


def define_noisy(draft: Draft, xml: Markup, node: Element, parents: Sequence[str]) -> None:
    (links, sizes), axes = read_links(draft, xml, node, parents), map(draft.axis, parents)
    causes = {
        str(axis.name): dict(zip(axis.labels, links[span], strict=True))
        for axis, span in zip(axes, slices(sizes), strict=True)
    }
    marked = any(item.attributes.get("id") == _TWO_STATES for item in node.all("property"))
    states = draft.states[node.attributes["id"]]
    family = "noisy_max" if marked or len(states) > 2 or absent_first(states) else "noisy_or"
    fields = {"type": family, "causes": causes, "leak": links[-1]}
    draft.define_fields(node.attributes["id"], parents, fields, node.line)


def noisy_lines(cpd: CPD, printer: Printer) -> list[str]:
    """What follows <parents>, or nothing if the CPD must be written as a table.

    GeNIe needs each parent to have a state that causes nothing, and takes the last in `strengths` for it.
    """
    if not isinstance(cpd, NoisyMax):
        return []
    acts, strengths, rows = cpd.links[:, :-1].sum(axis=1) > 0, list[int](), list[int]()
    for span in slices(cpd.sizes):
        if acts[span].all():
            return []
        strengths += (order := np.argsort(~acts[span], kind="stable")).tolist()
        rows += (order + span.start).tolist()
    lines = [
        f"      <strengths>{' '.join(map(str, strengths))}</strengths>",
        f"      <parameters>{' '.join(printer.rows(cpd.links[[*rows, -1]]))}</parameters>",
    ]
    marked = cpd.type == "noisy_max" and len(cpd.states) == 2
    return lines + [f'      <property id="{_TWO_STATES}">true</property>'] * marked
