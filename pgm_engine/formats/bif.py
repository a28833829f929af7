"""BIF, the Bayesian Interchange Format, as JavaBayes, bnlearn, aGrUM and pgmpy write it."""

from __future__ import annotations

import re
from functools import partial
from itertools import product

from pgm_engine.formats.bif_rows import BlockReader, between_commas, without_properties
from pgm_engine.formats.draft import Draft
from pgm_engine.formats.export import Printer, Spelling, check_spelling, directed
from pgm_engine.formats.settings import PROPERTY, write_settings
from pgm_engine.formats.tokens import C_COMMENT, Syntax, Tokens
from pgm_engine.model import Model, Node

_SYNTAX = Syntax('"/', rf'"(?P<string>[^"\n]*)"|{C_COMMENT}')
_KEYWORD = re.compile(r"(?i)(network|variable|probability)\b\s*(.*)", re.DOTALL)
_TYPE = re.compile(r"(?i)\s*type\s+discrete\s*+(?:\[\s*(\d{1,9})\s*\])?\s*\{([^{}]*)\}[\s;]*")
_BARE = re.compile(r"(?!(?:network|variable|probability|property|type|discrete|table|default)\Z)[\w.-]+")
_STRINGS = Spelling(r'[^"\0\n\r\ufffd]+', "has no double quote, line break, null or replacement character")


def read(content: bytes, file: str) -> Model:
    tokens = Tokens(content, file, _SYNTAX)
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

    rows = BlockReader(tokens)
    for title, body, at, start in families:
        names = between_commas(tokens, title[1:-1].replace("|", ","))
        if title[:1] + title[-1:] == "()" and all(name in draft.states for name in names):
            name, *parents = names
        else:
            name, parents = tokens.family(title, at, "probability")
        table = draft.parsed(name, parents, body, at, partial(rows.read, name, parents, body, start))
        draft.define(name, parents, table, at)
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
    draft.declare(name, states, at)
    if properties:
        draft.annotate(name, _settings_in(tokens, properties), at)


def write(model: Model) -> str:
    network = directed(model, "BIF")
    check_spelling(network, "BIF", _STRINGS, _STRINGS, _STRINGS)
    labels = {name: list(map(_word, states)) for name, states in network.states.items()}
    parts = [f'network "{model.name or ""}" {{\n{_property(model)}}}\n']
    for name, node in network.nodes.items():
        states = f"type discrete [ {len(node.states)} ] {{ {', '.join(labels[name])} }};"
        parts.append(f"variable {_word(name)} {{\n  {states}\n{_property(node)}}}\n")
    printer = Printer(", ")
    for name, parents in network.parents.items():
        given = " | " + ", ".join(map(_word, parents)) if parents else ""
        keys = [f"({', '.join(key)})" for key in product(*(labels[parent] for parent in parents))]
        rows = zip(keys if parents else ["table"], printer.rows(network.cpds[name].table), strict=True)
        body = "".join([f"  {key} {row};\n" for key, row in rows])
        parts.append(f"probability ( {_word(name)}{given} ) {{\n{body}}}\n")
    return "".join(parts)


def _word(name: str) -> str:
    """Quoted only where it must be, since some tools read no quotes."""
    return name if _BARE.fullmatch(name) else f'"{name}"'


def _property(item: Node | Model) -> str:
    return f'  property {PROPERTY} = "{text}";\n' if (text := write_settings(item)) else ""
