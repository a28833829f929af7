"""GeNIe's XDSL. Deterministic and noisy-MAX nodes become tables, and a temporal plate a dynamic network."""

from __future__ import annotations

import re
from collections.abc import Sequence
from html import escape

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.formats.draft import ONLY_CHANCE, Draft
from pgm_engine.formats.export import Spelling, check_spelling, directed, row_texts
from pgm_engine.formats.markup import DECLARATION, TEXT, Element, Markup
from pgm_engine.formats.settings import PROPERTY, write_settings
from pgm_engine.model import Model, Node
from pgm_engine.model.network import DirectedModel
from pgm_engine.model.node import PREVIOUS

_STYLE = '<interior color="e5f6f7" /><outline color="000080" /><font color="000000" name="Arial" size="8" />'
_TABLES = ("cpt", "deterministic", "noisymax")
# GeNIe counts every character beyond ASCII as a letter.
_LETTER = r"(?:[A-Za-z]|[^\0-\x7f\s\ufffd-\uffff])"
_NAMES = Spelling(
    rf"{_LETTER}(?:{_LETTER}|[0-9_])*", "starts with a letter, and has only letters, digits and '_'"
)
_LABELS = Spelling(rf"(?:{_LETTER}|[0-9_])+", "has only letters, digits and '_'")


def read(content: bytes, file: str) -> Model:
    xml = Markup(content, file)
    if xml.root.tag != "smile":
        xml.refuse(xml.root.line, f"expected XDSL's <smile>, found <{xml.root.tag}>")
    nodes, draft = xml.one(xml.root, "nodes", "the file").children, Draft(xml)
    draft.dynamic = any("dynamic" in node.attributes for node in nodes)
    draft.name = xml.root.attributes.get("id")
    for properties in xml.root.all("properties"):
        draft.annotate(None, _property(properties), properties.line)
    titles = _titles(xml.root)
    if "" in titles and draft.name == _identifier(titles[""]):
        draft.name = titles[""]

    for node in nodes:
        name, place = _id(node), node.attributes.get("dynamic")
        if node.tag not in _TABLES:
            xml.refuse(node.line, f"node {name!r} is a <{node.tag}> node; {ONLY_CHANCE}")
        if place not in (None, "plate"):
            xml.refuse(node.line, f"node {name!r}: dynamic={place!r} cannot be read, only dynamic='plate'")
        states = [_id(state) for state in node.all("state")]
        draft.declare(name, states, node.line, titles.get(name, ""), static=draft.dynamic and not place)
        draft.annotate(name, _property(node), node.line)

    temporal = _temporal(xml, {_id(node) for node in nodes if "dynamic" in node.attributes})
    for node in nodes:
        name, parents = _id(node), _parents(node)
        if lagged := [parent for parent in parents if parent.endswith(PREVIOUS)]:
            xml.refuse(node.line, f"node {name!r}: {lagged[0]!r} is not a node's id")
        table = _table(draft, xml, node, parents)
        if later := temporal.get(name):
            parents += [parent + PREVIOUS for parent in _parents(later)]
            draft.define(name, parents, _table(draft, xml, later, parents), later.line, initial=table)
        else:
            draft.define(name, parents, table, node.line)
    return draft.finish()


def _id(element: Element) -> str:
    return element.attributes.get("id", "")


def _parents(node: Element) -> list[str]:
    return [name for parents in node.all("parents") for name in parents.text.split()]


def _property(element: Element) -> str:
    return next((child.text for child in element.all("property") if _id(child) == PROPERTY), "")


def _titles(root: Element) -> dict[str, str]:
    """The display names of the nodes, and under the empty id that of the network."""
    groups = [genie for extensions in root.all("extensions") for genie in extensions.all("genie")]
    titles = {"": groups[0].attributes.get("name", "")} if groups else {}
    for group in groups:
        groups += group.all("submodel")
        titles |= {_id(node): name.text for node in group.all("node") for name in node.all("name")}
    return titles


def _temporal(xml: Markup, plate: set[str]) -> dict[str, Element]:
    """The tables for the steps after the first."""
    found: dict[str, Element] = {}
    for table in (table for section in xml.root.all("dynamic") for table in section.children):
        name, order = _id(table), table.attributes.get("order")
        if order != "1":
            xml.refuse(
                table.line, f"node {name!r}: temporal arcs of order {order} cannot be read, only of order 1"
            )
        if name not in plate or name in found or table.tag not in _TABLES or not _parents(table):
            expected = "one temporal table, with parents, for a node of the plate"
            xml.refuse(table.line, f"expected {expected}, found <{table.tag}> for {name!r}")
        found[name] = table
    return found


def _table(draft: Draft, xml: Markup, node: Element, parents: list[str]) -> Floats:
    name, subject = _id(node), f"node {_id(node)!r}"
    if node.tag == "deterministic":
        results = xml.one(node, "resultingstates", subject)
        return draft.function(name, parents, results.text.split(), results.line)
    element = xml.one(node, "probabilities" if node.tag == "cpt" else "parameters", subject)
    numbers = xml.values(element, subject)
    if node.tag == "noisymax":
        *sizes, width = map(len, draft.axes(name, parents, node.line))
        if numbers.size != (needed := (sum(sizes) + 1) * width):
            xml.refuse(element.line, f"{subject} has {numbers.size} noisy-MAX parameters, and needs {needed}")
        rows = draft.rows(
            numbers.reshape(-1, width), element.line, lambda i: f"{subject}: noisy-MAX row {i + 1}"
        )
        numbers = noisy_max(_causes(xml, node, rows, sizes), leak=rows[-1])
    return draft.table(name, parents, numbers, element.line)


def _causes(xml: Markup, node: Element, rows: Floats, sizes: Sequence[int]) -> list[Floats]:
    """Each parent's rows, in the order of its states. The file has them in the order of `strengths`."""
    strengths = [word for element in node.all("strengths") for word in element.text.split()]
    causes, start = [], 0
    for size in sizes:
        row_of = {word: i for i, word in enumerate(strengths[start : start + size], start)}
        if len(strengths) != sum(sizes) or row_of.keys() != set(map(str, range(size))):
            xml.refuse(node.line, f"node {_id(node)!r}: <strengths> must list each state of each parent once")
        causes.append(rows[[row_of[str(state)] for state in range(size)]])
        start += size
    return causes


def noisy_max(causes: Sequence[Floats], leak: Floats) -> Floats:
    """The table (*parents, states) of the lowest state that any of several independent causes gives.

    `causes` has an array (parent's states, states) for each parent. Nothing is subtracted, so a rare
    effect keeps its digits.
    """

    def at_least(rows: Floats) -> Floats:
        return np.cumsum(rows[..., ::-1], axis=-1)[..., ::-1]

    table = leak
    for cause in causes:
        before = table[..., None, :]
        table = before * at_least(cause)
        table[..., :-1] += at_least(before)[..., 1:] * cause[:, :-1]
    return table


def write(model: Model) -> str:
    network = directed(model, "XDSL", dynamic=True)
    check_spelling(network, "XDSL", _NAMES, _LABELS, TEXT)
    lines = [f'<smile version="1.0" id="{_identifier(model.name or "")}">']
    lines += [line for text in _settings(model) for line in ("  <properties>", text, "  </properties>")]
    ordinary, temporal = [], []
    for name in _parents_first(network):
        node, cpd = network.nodes[name], network.cpds[name]
        now = [parent for parent in node.parents if not parent.endswith(PREVIOUS)]
        plate = ' dynamic="plate"' if network.kind == "dynamic" and not node.static else ""
        states = [f'      <state id="{label}" />' for label in node.states]
        ordinary += _cpt(f'id="{name}"{plate}', states, now, cpd.initial, _settings(node))
        if before := [parent for parent in node.parents if parent.endswith(PREVIOUS)]:
            table = cpd.table.transpose(*map(node.parents.index, now + before), -1)
            temporal += _cpt(
                f'id="{name}" order="1"', [], [p.removesuffix(PREVIOUS) for p in before], table, []
            )
    lines += ["  <nodes>", *ordinary, "  </nodes>"]
    if network.kind == "dynamic":
        lines += ['  <dynamic numslices="10">', *temporal, "  </dynamic>"]
    lines += [
        "  <extensions>",
        f'    <genie version="1.0" app="pgm_engine" name="{_attribute(model.name or "")}">',
    ]
    for i, name in enumerate(network.nodes):  # GeNIe wants a position for each node, so they go on a grid
        x, y = 40 + 160 * (i % 8), 40 + 100 * (i // 8)
        position = f"<position>{x} {y} {x + 120} {y + 50}</position>"
        lines.append(f'      <node id="{name}"><name>{name}</name>{_STYLE}{position}</node>')
    return DECLARATION + "\n".join([*lines, "    </genie>", "  </extensions>", "</smile>\n"])


def _parents_first(network: DirectedModel) -> Sequence[str]:
    """GeNIe needs each node after its parents. The declared order is kept where it already is so."""
    rank = {name: i for i, name in enumerate(network.nodes)}
    in_order = all(rank.get(p, -1) < rank[name] for name, parents in network.parents.items() for p in parents)
    return list(rank) if in_order else network.order


def _cpt(attributes: str, states: list[str], parents: list[str], table: Floats, more: list[str]) -> list[str]:
    listed = [f"      <parents>{' '.join(parents)}</parents>"] if parents else []
    numbers = f"      <probabilities>{' '.join(row_texts(table))}</probabilities>"
    return [f"    <cpt {attributes}>", *states, *listed, numbers, *more, "    </cpt>"]


def _identifier(name: str) -> str:
    """The nearest thing to a model's name that can be its id. The name itself is the display name."""
    plain = re.sub(r"\W", "_", name, flags=re.ASCII)
    return plain if plain[:1].isalpha() else f"Network{plain}"


def _attribute(text: str) -> str:
    return escape(text).replace("\n", "&#10;").replace("\t", "&#9;")


def _settings(item: Node | Model) -> list[str]:
    text = escape(write_settings(item), quote=False)
    return [f'      <property id="{PROPERTY}">{text}</property>'] if text else []
