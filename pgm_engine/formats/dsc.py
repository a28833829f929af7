"""The DSC format of Microsoft's belief network tools, as bnlearn writes it, for reading only."""

from __future__ import annotations

import re

from pgm_engine.formats.bif_rows import SYNTAX, Block, define_tables, read_family
from pgm_engine.formats.draft import Draft
from pgm_engine.formats.tokens import Tokens
from pgm_engine.model import Model

_NETWORK = re.compile(r'(?:belief\s+)?network\s+("\d+"|\S+)\s*')
_KEYWORD = re.compile(r"(node|probability|properties)\b\s*(.*)", re.DOTALL)
_TYPE = re.compile(r"\btype\s*[:=]\s*discrete\s*\[\s*(\d{1,9})\s*\]\s*=?\s*\{([^{}]*)\}")
_NAME = re.compile(r'\bname\s*[:=]\s*("\d+")')
_POSITION = re.compile(r"\bposition\s*[:=]\s*\(([^(),]*),([^(),]*)\)")


def read(content: bytes, file: str) -> Model:
    tokens = Tokens(content, file, SYNTAX)
    draft, families = Draft(tokens), []
    for k, (head, at, span) in enumerate(tokens.statements()):
        if not k and (network := _NETWORK.match(head)):  # no mark parts it from the first node
            draft.name, head, at = tokens.words(network[1])[0], head[network.end() :], at + network.end()
            if not head:
                continue
        keyword = _KEYWORD.match(head)
        if not keyword or not span:
            tokens.refuse(at, f"expected a node or probability block, found {tokens.show(head)}")
        title, body = keyword[2], tokens.text[span[0] : span[1]]
        if keyword[1] == "node":
            _declare(draft, tokens, tokens.strings.get(title, title), body, at)
        elif keyword[1] == "probability":
            families.append((title, body, at, span[0]))

    blocks = []
    for title, body, at, start in families:
        name, parents = read_family(draft, tokens, title, at)
        if "function" in body:
            tokens.refuse(
                at, f"node {name!r}: rows that a 'function' stands for cannot be read; list them all"
            )
        # It is a BIF block, but for the colons, and for states that go by their positions.
        axes = tuple([tuple(map(str, range(len(labels)))) for labels in draft.axes(name, parents, at)])
        word = "" if parents or "default" in body or not body.strip() else "table "
        blocks.append(Block(name, parents, axes, word + body.replace(":", " "), at, start - len(word)))
    define_tables(draft, tokens, blocks)
    return draft.finish()


def _declare(draft: Draft, tokens: Tokens, name: str, body: str, at: int) -> None:
    if not (declared := _TYPE.search(body)):
        expected = "'type : discrete [n] = { states };'"
        tokens.refuse(at, f"node {name!r}: expected {expected}, found {tokens.show(body)}")
    if len(states := tokens.words(declared[2])) != int(declared[1]):
        tokens.refuse(at, f"node {name!r} lists {len(states)} states, and declares {declared[1]}")
    label, xy = _NAME.search(body), _POSITION.search(body)
    draft.declare(
        name, states, at, tokens.strings[label[1]] if label else "", position=xy.groups() if xy else ()
    )
