"""Networks and influence diagrams in Hugin's NET language."""

from __future__ import annotations

import math
import re

from pgm_engine.formats import layout
from pgm_engine.formats.export import Export, Format, Item, Printer, levels
from pgm_engine.formats.hugin_normal import write_rows
from pgm_engine.formats.settings import PROPERTY
from pgm_engine.formats.spelling import Spelling
from pgm_engine.model import Model

NO_END = 1e300
"""Stands for the lower end of an open interval, because pyAgrum cannot read `-infinity`."""

_KEYWORDS = (
    "net|node|potential|data|experience|discrete|continuous|decision|utility|function|class|instance|temporal"
)
# pgmpy finds a keyword even inside a string, unless a no-break space follows it.
_FOUND = re.compile(r"(?<=node) |(?<=potential) *(?=\()|(?<=data) *(?==)|(?<=states) *(?==)|(?<=/)(?=\*)")


def _text(text: str) -> str:
    return _FOUND.sub("\xa0", re.sub("[\0\r\t\ufeff]", " ", text).replace('"', "'")).strip()


_FORMAT = Format(
    "Hugin NET",
    ("gaussian", "decision", "utility", "blank", "label", "description", "levels", "layout"),
    Spelling(rf"(?!(?:{_KEYWORDS})\Z)[A-Za-z_][A-Za-z0-9_]*"),
    # Hugin takes any string. pgmpy parts one at a space, comma or bracket, and pyAgrum drops its accents.
    Spelling(r'(?:(?![(),"\\]|/[/*]|data=)[!-~])+'),
    _text,
)


def write(model: Model) -> str:
    export, printer = Export(model, _FORMAT), Printer()
    items = [export.item(node, recall=True) for node in export.network.nodes.values()]
    texts = _attributes(name=export.name, HR_Desc=export.description, **{PROPERTY: export.settings()})
    parts = [f"net\n{{\n  node_size = ({layout.WIDTH} {layout.HEIGHT});\n{texts}}}\n"]
    top = layout.mirror([y for _, y in export.positions.values()])  # Hugin's y runs up
    for item in items:
        x, y = export.positions[item.node.name]
        parts.append(_declaration(item, f"  position = ({x} {top - y});\n"))
    for item in items:
        node, parents, data = item.node, item.parents, ""
        if node.cpd.type == "gaussian":
            parents = [export.names[parent] for parent in (*node.discrete_parents, *node.numeric_parents)]
            if node.has_parameters:
                data = _data(write_rows(node, export.names), node.cpd.parameters["mean"].shape)
        elif node.role != "decision":
            data = printer.table(export.numbers(node), _table_data)
        family = " ".join([item.name, "|", *parents]).replace("node ", "node\n") if parents else item.name
        parts.append(f"\npotential ({family})\n{{\n{data}}}\n")
    return "".join(parts)


def _declaration(item: Item, body: str) -> str:
    node = item.node
    if item.states:
        body += '  states = ("' + '" "'.join(item.states) + '");\n'
    if node.cuts:
        ends = ["infinity" if x == math.inf else repr(max(x, -NO_END)) for x in levels(node)]
        body += f"  subtype = interval;\n  state_values = ({' '.join(ends)});\n"
    if item.states != node.states:  # Hugin shows these as the states' descriptions
        body += _attributes(**{f"HR_State_{i}": _text(label) for i, label in enumerate(node.states)})
    if item.label or item.description or item.settings:
        body += _attributes(label=item.label, HR_Desc=item.description, **{PROPERTY: item.settings})
    kind = node.role if node.role != "chance" else "node" if node.discrete else "continuous node"
    return f"\n{kind} {item.name}\n{{\n{body}}}\n"


def _table_data(rows: list[str], parents: tuple[int, ...]) -> str:
    return _data([f"({row})" for row in rows], parents)


def _data(rows: list[str], parents: tuple[int, ...]) -> str:
    """The rows, with a pair of brackets for each parent."""
    span = 1
    for size in reversed(parents):
        span *= size
        rows[::span] = ["(" + row for row in rows[::span]]
        rows[span - 1 :: span] = [row + ")" for row in rows[span - 1 :: span]]
    return "  data =\n    " + "\n    ".join(rows) + ";\n"


def _attributes(**texts: str) -> str:
    escaped = {key: text.replace("\\", "\\\\").replace("\n", "\\n") for key, text in texts.items() if text}
    return "".join(f'  {key} = "{text}";\n' for key, text in escaped.items())
