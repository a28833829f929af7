"""GeNIe's XDSL. Deterministic nodes become tables, and a temporal plate a dynamic network."""

from __future__ import annotations

import re

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.cpds.causes import full_table
from pgm_engine.formats.draft import Draft, intervals, point
from pgm_engine.formats.markup import Element, Markup
from pgm_engine.formats.settings import PROPERTY
from pgm_engine.formats.variable import Kind
from pgm_engine.formats.xdsl_noisy import define_noisy, read_links
from pgm_engine.formats.xdsl_utilities import utility_weights
from pgm_engine.formats.xdsl_writer import identifier, write
from pgm_engine.model import Model
from pgm_engine.model.node import Parent

__all__ = ["read", "write"]

_TABLES = ("cpt", "deterministic", "noisymax")
_KINDS: dict[str, Kind] = {"decision": "decision", "utility": "utility", **dict.fromkeys(_TABLES, "chance")}
_STYLE = re.compile(rb"<(?:interior|outline|font) [^<>\r\n]*/>")
"""A fifth of a file's elements, which are quicker to cut out than to parse."""
_REFUSED = {"equation": "an equation node", "noisyadder": "a noisy-adder node", "demorgan": "a DeMorgan node"}


def read(content: bytes, file: str) -> Model:
    xml = Markup(_STYLE.sub(b"", content), file)
    if xml.root.tag != "smile":
        xml.refuse(xml.root.line, f"expected XDSL's <smile>, found <{xml.root.tag}>")
    nodes, draft = xml.one(xml.root, "nodes", "the file").children, Draft(xml)
    draft.dynamic = any("dynamic" in node.attributes for node in nodes)
    draft.name = xml.root.attributes.get("id")
    for properties in xml.root.all("properties"):
        draft.annotate(None, _property(properties), properties.line)
    genies = [genie for extensions in xml.root.all("extensions") for genie in extensions.all("genie")]
    by_agrum, shown = any(g.attributes.get("app", "").startswith("aGrUM") for g in genies), _shown(genies)
    for genie in genies[:1]:
        title, draft.description = genie.attributes.get("name", ""), _comment(genie)
        draft.name = title if draft.name == identifier(title) else draft.name

    weights = utility_weights(xml, {_id(node): node for node in nodes})
    nodes = [node for node in nodes if node.tag != "mau"]
    for node in nodes:
        _declare(draft, xml, node, *shown.get(_id(node), ("", "", ())))

    temporal = _temporal(xml, {_id(node) for node in nodes if "dynamic" in node.attributes})
    for node in nodes:
        name, parents = _id(node), _parents(node)
        if lagged := [parent for parent in parents if "@" in parent and Parent.parse(parent).lag]:
            xml.refuse(node.line, f"node {name!r}: {lagged[0]!r} is not a node's id")
        if node.tag == "decision" or (
            node.tag in ("cpt", "utility")
            and not node.all("probabilities", "utilities")
            and name not in temporal
        ):
            draft.define(name, parents, None, node.line)
            continue
        if node.tag == "utility":
            given = xml.one(node, "utilities", subject := f"node {name!r}")
            with np.errstate(all="ignore"):  # the model refuses what is not finite
                draft.define_utility(name, parents, weights[name] * xml.values(given, subject), given.line)
            continue
        if node.tag == "noisymax" and name not in temporal and len(draft.states[name]) > 1:
            define_noisy(draft, xml, node, parents)
            continue
        table = _table(draft, xml, node, parents)
        if by_agrum and draft.depends_on_order(table):
            conflict = "aGrUM writes XDSL with the first parent fastest, and GeNIe with the last"
            xml.refuse(
                node.line, f"node {name!r} is ambiguous: {conflict}; save it from aGrUM as BIF instead"
            )
        if later := temporal.get(name):
            parents += [Parent(parent, int(later.attributes["order"])) for parent in _parents(later)]
            draft.define(name, parents, _table(draft, xml, later, parents), later.line, initial=table)
        else:
            draft.define(name, parents, table, node.line)
    return draft.finish()


def _declare(
    draft: Draft, xml: Markup, node: Element, label: str, comment: str, centre: tuple[float, ...]
) -> None:
    name, place = _id(node), node.attributes.get("dynamic")
    if node.tag not in _KINDS:
        what = _REFUSED.get(node.tag, "a node of an unknown type")
        xml.refuse(node.line, f"node {name!r} is {what}, <{node.tag}>, which cannot be read")
    if place not in (None, "plate"):
        xml.refuse(node.line, f"node {name!r}: dynamic={place!r} cannot be read, only dynamic='plate'")
    states, levels = [_id(state) for state in node.all("state")], []
    for ends in node.all("intervals"):
        levels = xml.values(ends, f"node {name!r}").tolist()
        states = states if any(states) else intervals(ends.text.split())
    kind, static = _KINDS[node.tag], draft.dynamic and not place
    draft.declare(
        name, None if kind == "utility" else states, node.line, label, comment, centre, levels, kind, static
    )
    draft.annotate(name, _property(node), node.line)


def _id(element: Element) -> str:
    return element.attributes.get("id", "")


def _parents(node: Element) -> list[str]:
    return node.words("parents")


def _property(element: Element) -> str:
    return next((child.text for child in element.all("property") if _id(child) == PROPERTY), "")


def _comment(element: Element) -> str:
    return "".join([comment.text for comment in element.all("comment")]).replace("\\n", "\n")


def _shown(genies: list[Element]) -> dict[str, tuple[str, str, tuple[float, ...]]]:
    """Each node's display name, comment and centre. One in a submodel's own canvas gets no centre."""
    groups, shown = list(genies), dict[str, tuple[str, str, tuple[float, ...]]]()
    for group in groups:
        groups += group.all("submodel")
        for node in group.all("node"):
            texts = {child.tag: child.content for child in node.children}
            corners = texts.get("position", "").split() if group.tag == "genie" else []
            low, high = point(corners[:2]), point(corners[2:])
            centre = ((low[0] + high[0]) // 2, (low[1] + high[1]) // 2) if low and high else ()
            shown[_id(node)] = texts.get("name", ""), _comment(node) if "comment" in texts else "", centre
    return shown


def _temporal(xml: Markup, plate: set[str]) -> dict[str, Element]:
    """Each node's table for the steps from its order on. The ordinary table serves those before."""
    elements: dict[str, Element] = {}
    for table in (table for section in xml.root.all("dynamic") for table in section.children):
        name, order = _id(table), table.attributes.get("order", "")
        if not re.fullmatch("[1-9][0-9]{0,8}", order):
            xml.refuse(table.line, f"node {name!r}: a temporal order is a whole number from 1, not {order!r}")
        if name in elements and (other := elements[name].attributes["order"]) != order:
            fault = "cannot be read, as the file does not say in which order they index its table"
            xml.refuse(table.line, f"node {name!r}: temporal arcs of both order {other} and {order} {fault}")
        if name not in plate or name in elements or table.tag not in _TABLES or not _parents(table):
            expected = "one temporal table, with parents, for a node of the plate"
            xml.refuse(table.line, f"expected {expected}, found <{table.tag}> for {name!r}")
        elements[name] = table
    return elements


def _table(draft: Draft, xml: Markup, node: Element, parents: list[str]) -> Floats:
    name, subject = _id(node), f"node {_id(node)!r}"
    if node.tag == "deterministic":
        results = xml.one(node, "resultingstates", subject)
        return draft.function(name, parents, results.text.split(), results.line)
    if node.tag == "cpt":
        given = xml.one(node, "probabilities", subject)
        return draft.parsed(name, parents, given.content, given.line, lambda: xml.values(given, subject))
    draft.axes(name, parents, node.line)  # beside a temporal table a noisy node is a table too, if that fits
    return draft.table(name, parents, full_table(*read_links(draft, xml, node, parents)), node.line)
