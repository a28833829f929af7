"""BIF, the Bayesian Interchange Format, as JavaBayes, bnlearn, aGrUM and pgmpy write it."""

from __future__ import annotations

import re
from itertools import product

from pgm_engine.formats.bif_rows import (
    SYNTAX,
    Block,
    between_commas,
    define_tables,
    read_family,
    without_properties,
)
from pgm_engine.formats.draft import Draft
from pgm_engine.formats.export import Export, Format, Printer
from pgm_engine.formats.settings import PROPERTY
from pgm_engine.formats.spelling import Spelling
from pgm_engine.formats.tokens import Tokens
from pgm_engine.model import Model

_KEYWORD = re.compile(r"(?i)(network|variable|probability)\b\s*(.*)", re.DOTALL)
_TYPE = re.compile(r"(?i)\s*type\s+discrete\s*+(?:\[\s*(\d{1,9})\s*\])?\s*\{([^{}]*)\}[\s;]*")
_POSITION = re.compile(r"position\s*=\s*\(([^()]*)\)")
# pyAgrum reads no quoted name, and takes a word such as 2e or 1e5x for a broken number.
_WORD = r"(?!(?:network|variable|probability|property|type|discrete|table|default)\Z)[A-Za-z_][A-Za-z0-9_.-]*"
_FORMAT = Format(
    "BIF",
    ("blank",),
    Spelling(_WORD, str.lower),  # pgmpy takes no notice of case
    Spelling(rf"{_WORD}|-?[0-9]+|[0-9]+[A-DF-Za-df-z_][A-Za-z0-9_]*"),
    lambda text: re.sub(r'["\0\n\r\ufeff]|(?<=variabl)e|(?<=probabilit)y', "_", text),
)


def read(content: bytes, file: str) -> Model:
    tokens = Tokens(content, file, SYNTAX)
    draft, families = Draft(tokens), []
    for head, at, span in tokens.statements():
        keyword = _KEYWORD.match(head)
        if not keyword or not span:
            expected = "a network, variable or probability block"
            tokens.refuse(at, f"expected {expected}, found {tokens.show(head)}")
        kind, title, body = keyword[1].lower(), keyword[2], tokens.text[span[0] : span[1]]
        if kind == "network":
            body, properties = without_properties(body)
            if "{" in body:
                tokens.refuse(at, "the network block holds other blocks; close it before the first variable")
            draft.name = tokens.strings.get(title, title)
            draft.annotate(None, _settings_in(tokens, properties), at)
        elif kind == "variable":
            _declare(draft, tokens, tokens.strings.get(title, title), body, at)
        else:
            families.append((title, body, at, span[0]))

    blocks = []
    for title, body, at, start in families:
        name, parents = read_family(draft, tokens, title, at)
        axes = draft.axes(name, parents, at) if body.strip() else ()
        blocks.append(Block(name, parents, axes, body, at, start))
    define_tables(draft, tokens, blocks)
    return draft.finish()


def _settings_in(tokens: Tokens, properties: list[str]) -> str:
    return next((words[2] for words in map(tokens.words, properties) if words[:-1] == [PROPERTY, "="]), "")


def _declare(draft: Draft, tokens: Tokens, name: str, body: str, at: int) -> None:
    declared, properties = _TYPE.fullmatch(body), list[str]()
    if not declared:
        body, properties = without_properties(body)
        declared = _TYPE.fullmatch(body)
    if not declared:
        expected = "'type discrete [n] { states };'"
        tokens.refuse(at, f"variable {name!r}: expected {expected}, found {tokens.show(body)}")
    states = tokens.words(declared[2])
    if declared[1] and int(declared[1]) != len(states):
        if int(declared[1]) != declared[2].count(",") + 1 or '"' in declared[2]:
            tokens.refuse(at, f"variable {name!r} lists {len(states)} states, and declares {declared[1]}")
        states = between_commas(tokens, declared[2])
    position = _POSITION.search(" ".join(tokens.words(" ".join(properties)))) if properties else None
    draft.declare(name, states, at, position=position[1].replace(",", " ").split() if position else ())
    if properties:
        draft.annotate(name, _settings_in(tokens, properties), at)


def write(model: Model) -> str:
    export, printer = Export(model, _FORMAT), Printer(", ")
    items = [export.item(node) for node in export.network.nodes.values()]
    parts = [f'network "{export.name}" {{\n{_property(export.settings())}}}\n']
    for node, name, states, *_, settings in items:
        body = f"  type discrete [ {len(states)} ] {{ {', '.join(states)} }};\n"
        if node.position:
            body += f"  property position = {tuple(map(round, node.position))};\n"
        parts.append(f"variable {name} {{\n{body}{_property(settings)}}}\n")
    labels = {item.name: item.states for item in items}
    for node, name, _, parents, *_ in items:
        given = " | " + ", ".join(parents) if parents else ""
        numbers = printer.rows(export.numbers(node))
        keys = [f"({', '.join(key)})" for key in product(*(labels[parent] for parent in parents))]
        rows = zip(keys if parents else ["table"], numbers, strict=True)
        body = "".join([f"  {key} {row};\n" for key, row in rows])
        parts.append(f"probability ( {name}{given} ) {{\n{body}}}\n")
    return "".join(parts)


def _property(text: str) -> str:
    return f'  property {PROPERTY} = "{text}";\n' if text else ""
