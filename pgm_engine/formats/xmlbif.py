"""XMLBIF. Version 0.3 is read and written; 0.2 is read where the order of its tables is certain."""

from __future__ import annotations

from html import escape

from pgm_engine.arrays import Floats
from pgm_engine.formats.draft import ONLY_CHANCE, Draft, depends_on_order
from pgm_engine.formats.export import Printer, check_spelling, directed
from pgm_engine.formats.markup import DECLARATION, TEXT, Element, Markup
from pgm_engine.formats.settings import PROPERTY, write_settings
from pgm_engine.formats.source import Axes
from pgm_engine.model import Model, Node


def read(content: bytes, file: str) -> Model:
    xml = Markup(content, file)
    if xml.root.tag != "bif":
        advice = "; a GeNIe file needs the extension .xdsl" if xml.root.tag == "smile" else ""
        xml.refuse(xml.root.line, f"expected XMLBIF's <BIF>, found <{xml.root.tag}>{advice}")
    xml.only(xml.root, ("network", "property"), "the file")
    network, draft = xml.one(xml.root, "network", "the file"), Draft(xml)
    xml.only(network, ("name", "property", "variable", "definition", "probability"), "the network")
    draft.name = "".join(name.text for name in network.all("name"))
    draft.annotate(None, _property(network, PROPERTY), network.line)
    for variable in network.all("variable"):
        _declare(draft, xml, variable)
    by_javabayes = bool(network.all("probability")) and b"Produced by JavaBayes" in content
    for definition in network.all("definition", "probability"):
        _define(draft, xml, definition, by_javabayes)
    return draft.finish()


def _property(element: Element, key: str) -> str:
    pairs = (child.text.partition("=") for child in element.all("property"))
    return next((value.strip() for name, _, value in pairs if name.strip() == key), "")


def _declare(draft: Draft, xml: Markup, variable: Element) -> None:
    name = xml.one(variable, "name", "a variable").text
    kinds = [value for key, value in variable.attributes.items() if key.lower() == "type"]
    for kind in kinds + [child.text for child in variable.all("type")]:
        if kind.lower() not in ("nature", "chance", "discrete"):
            xml.refuse(variable.line, f"node {name!r} is a {kind} node; {ONLY_CHANCE}")
    # AIspace marks a finding with <OBS>. Evidence is no part of a model.
    xml.only(variable, ("name", "type", "outcome", "value", "property", "obs"), f"node {name!r}")
    states = [child.text for child in variable.all("outcome", "value")]
    draft.declare(name, states, variable.line, _property(variable, "description"))
    draft.annotate(name, _property(variable, PROPERTY), variable.line)


def _define(draft: Draft, xml: Markup, definition: Element, by_javabayes: bool) -> None:
    name = xml.one(definition, "for", f"a <{definition.tag}>").text
    subject, parents = f"node {name!r}", [given.text for given in definition.all("given")]
    xml.only(definition, ("for", "given", "table", "property"), subject)
    element = xml.one(definition, "table", subject)
    early = definition.tag == "probability"

    def parse(axes: Axes) -> Floats:
        numbers, width = xml.values(element, subject), len(axes[-1])
        # Version 0.2 has the node's own states slowest.
        return numbers.reshape(width, -1).T if early and numbers.size % width == 0 else numbers

    table = draft.parsed(name, parents, definition.tag + element.content, element.line, parse)
    if early and not by_javabayes and depends_on_order(table):
        xml.refuse(
            element.line,
            f"{subject}: this XMLBIF 0.2 table is ambiguous, because tools differ on whether the first or "
            "the last parent varies fastest; save the network as XMLBIF 0.3 or in another format",
        )
    draft.define(name, parents, table, definition.line)


def write(model: Model) -> str:
    network = directed(model, "XMLBIF")
    check_spelling(network, "XMLBIF", TEXT, TEXT, TEXT)
    lines = ['<BIF VERSION="0.3">', "<NETWORK>", _tag("NAME", model.name or ""), *_settings(model)]
    for name, node in network.nodes.items():
        outcomes = [_tag("OUTCOME", label) for label in node.states]
        lines += [
            '  <VARIABLE TYPE="nature">',
            _tag("NAME", name),
            *outcomes,
            *_settings(node),
            "  </VARIABLE>",
        ]
    printer = Printer()
    for name, node in network.nodes.items():
        rows = "\n      ".join(printer.rows(network.cpds[name].table))
        lines += ["  <DEFINITION>", _tag("FOR", name), *(_tag("GIVEN", parent) for parent in node.parents)]
        lines += [f"    <TABLE>\n      {rows}\n    </TABLE>", "  </DEFINITION>"]
    return DECLARATION + "\n".join([*lines, "</NETWORK>", "</BIF>\n"])


def _tag(tag: str, text: str) -> str:
    return f"    <{tag}>{escape(text, quote=False)}</{tag}>"


def _settings(item: Node | Model) -> list[str]:
    return [_tag("PROPERTY", f"{PROPERTY} = {text}")] if (text := write_settings(item)) else []
