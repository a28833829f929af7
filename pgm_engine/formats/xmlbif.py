"""XMLBIF. Version 0.3 is read and written; 0.2 is read where the order of its tables is certain."""

from __future__ import annotations

import re
from html import escape

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.formats.draft import ROW_TOLERANCE, Draft
from pgm_engine.formats.export import Export, Format, Printer
from pgm_engine.formats.markup import DECLARATION, Element, Markup, plain_text
from pgm_engine.formats.settings import PROPERTY
from pgm_engine.formats.spelling import Spelling
from pgm_engine.formats.variable import Kind
from pgm_engine.model import Model

_KINDS: dict[str, Kind] = {
    **dict.fromkeys(["nature", "chance", "discrete"], "chance"),
    "decision": "decision",
    "utility": "utility",
}
_WORD = r"[^\0-\x1f\s\ufeff\ufffd-\uffff]+"
_NAMES = Spelling(f"{_WORD}(?: {_WORD})*")  # pyAgrum makes any other white space into one space
_FORMAT = Format(
    "XMLBIF",
    ("decision", "utility", "blank", "label", "layout"),
    _NAMES,
    _NAMES,
    # pgmpy allows a property just one equals sign.
    lambda text: plain_text(text).replace("=", "\N{FULLWIDTH EQUALS SIGN}"),
)
_AGRUM_INTERVALS = re.compile(r"[^\[]*+\[([-+.\de]++(?:,[-+.\de]++){2,}+)\]")


def read(content: bytes, file: str) -> Model:
    xml = Markup(content, file)
    if xml.root.tag != "bif":
        advice = "; a GeNIe file needs the extension .xdsl" if xml.root.tag == "smile" else ""
        xml.refuse(xml.root.line, f"expected XMLBIF's <BIF>, found <{xml.root.tag}>{advice}")
    xml.only(xml.root, ("network", "property"), "the file")
    network, draft = xml.one(xml.root, "network", "the file"), Draft(xml)
    xml.only(network, ("name", "property", "variable", "definition", "probability"), "the network")
    draft.name = "".join(name.text for name in network.all("name"))
    draft.annotate(None, _properties(network).get(PROPERTY, ""), network.line)
    for variable in network.all("variable"):
        _declare(draft, xml, variable)
    by_javabayes = bool(network.all("probability")) and b"Produced by JavaBayes" in content
    for definition in network.all("definition", "probability"):
        _define(draft, xml, definition, by_javabayes)
    return draft.finish()


def _properties(element: Element) -> dict[str, str]:
    pairs = (child.text.partition("=") for child in element.all("property"))
    return {key.strip(): value.strip() for key, _, value in pairs}


def _declare(draft: Draft, xml: Markup, variable: Element) -> None:
    name, properties = xml.one(variable, "name", "a variable").text, _properties(variable)
    kind: Kind = "chance"
    words = [value for key, value in variable.attributes.items() if key.lower() == "type"]
    for word in words + [child.text for child in variable.all("type")]:
        if word.lower() not in _KINDS:
            xml.refuse(variable.line, f"node {name!r} is a {word} node, which cannot be read")
        kind = _KINDS[word.lower()] if kind == "chance" else kind
    # AIspace marks a finding with <OBS>. Evidence is no part of a model.
    xml.only(variable, ("name", "type", "outcome", "value", "property", "obs"), f"node {name!r}")
    states = None if kind == "utility" else [child.text for child in variable.all("outcome", "value")]
    label, levels = properties.get("description", ""), []
    if len(properties) == 1 and "=" not in (text := variable.all("property")[0].text):
        label = text  # as early aGrUM gives it
    if (ends := _AGRUM_INTERVALS.fullmatch(properties.get("fast", ""))) and ends[1].count(",") == len(
        states or ()
    ):
        levels = xml.numbers(ends[1], variable.line, f"node {name!r}").tolist()
    position = properties.get("position", "").strip("()").split(",")
    draft.declare(name, states, variable.line, label, "", position, levels, kind)
    draft.annotate(name, properties.get(PROPERTY, ""), variable.line)


def _define(draft: Draft, xml: Markup, definition: Element, by_javabayes: bool) -> None:
    name = xml.one(definition, "for", f"a <{definition.tag}>").text
    subject, parents = f"node {name!r}", [given.text for given in definition.all("given")]
    xml.only(definition, ("for", "given", "table", "property"), subject)
    if draft.kinds.get(name) == "decision" or not any(t.text or t.children for t in definition.all("table")):
        draft.define(name, parents, None, definition.line)
        return
    element = xml.one(definition, "table", subject)
    if draft.kinds.get(name) == "utility":
        draft.define_utility(name, parents, xml.values(element, subject), element.line)
        return
    early = definition.tag == "probability"

    def parse() -> Floats:
        numbers, width = xml.values(element, subject), len(draft.states[name])
        if numbers.size % width or not numbers.size:
            return numbers
        # Version 0.2 has the node's own states slowest.
        rows = numbers.reshape(width, -1).T if early else numbers.reshape(-1, width)
        return rows / 100 if max(rows[0].tolist()) > 1 and _in_percent(rows) else rows

    table = draft.parsed(name, parents, definition.tag + element.content, element.line, parse)
    if early and not by_javabayes and draft.depends_on_order(table):
        xml.refuse(
            element.line,
            f"{subject}: this XMLBIF 0.2 table is ambiguous, because tools differ on whether the first or "
            "the last parent varies fastest; save the network as XMLBIF 0.3 or in another format",
        )
    draft.define(name, parents, table, definition.line)


@np.errstate(all="ignore")
def _in_percent(rows: Floats) -> bool:
    return np.allclose(rows.sum(axis=1), 100, ROW_TOLERANCE)


def write(model: Model) -> str:
    export, printer = Export(model, _FORMAT), Printer()
    items = [export.item(node, recall=True) for node in export.network.nodes.values()]
    lines = [DECLARATION + '<BIF VERSION="0.3">', "<NETWORK>", _tag("NAME", export.name)]
    lines += _property(PROPERTY, export.settings())
    names, outcomes = {}, dict[tuple[str, ...], str]()
    for node, name, states, _, label, _, settings in items:
        names[name] = escape(name, quote=False)
        if states not in outcomes:  # aGrUM wants one for a utility too
            outcomes[states] = "\n".join([_tag("OUTCOME", state) for state in states or ["0"]])
        x, y = export.positions[node.name]
        lines += [
            f'  <VARIABLE TYPE="{node.role.replace("chance", "nature")}">\n    <NAME>{names[name]}</NAME>',
            outcomes[states],
            *_property("description", label),
            f"    <PROPERTY>position = ({x}, {y})</PROPERTY>",
            *_property(PROPERTY, settings),
            "  </VARIABLE>",
        ]
    for item in items:
        lines.append(f"  <DEFINITION>\n    <FOR>{names[item.name]}</FOR>")
        for parent in item.parents:
            lines.append(f"    <GIVEN>{names[parent]}</GIVEN>")
        if item.node.role != "decision":
            lines.append(printer.table(export.numbers(item.node), _table))
        lines.append("  </DEFINITION>")
    return "\n".join([*lines, "</NETWORK>", "</BIF>\n"])


def _table(rows: list[str], _: tuple[int, ...]) -> str:
    return "\n      ".join(["    <TABLE>", *rows]) + "\n    </TABLE>"


def _tag(tag: str, text: str) -> str:
    return f"    <{tag}>{escape(text, quote=False)}</{tag}>"


def _property(key: str, text: str) -> list[str]:
    return [_tag("PROPERTY", f"{key} = {text}")] if text else []
