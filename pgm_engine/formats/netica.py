"""Netica's DNE (DNET-1) format, for reading only."""

from __future__ import annotations

import re

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.formats.draft import ONLY_CHANCE, Draft, intervals
from pgm_engine.formats.tokens import C_COMMENT, ESCAPED_STRING, Fields, Syntax, Tokens
from pgm_engine.model import Model

# A backslash before a line's end continues the string, and `\|` marks where the indentation stops.
_ESCAPE = re.compile(r"\\(?:\n\s*|\||(.))")
_CONTROLS = {"n": "\n", "t": "\t", None: ""}
_SYNTAX = Syntax(
    '"/', f"{ESCAPED_STRING}|{C_COMMENT}", lambda s: _ESCAPE.sub(lambda m: _CONTROLS.get(m[1], m[1]), s)
)


def read(content: bytes, file: str) -> Model:
    tokens = Tokens(content, file, _SYNTAX)
    draft, nodes = Draft(tokens), []
    for i, net in enumerate(tokens.statements()):
        if i or not net.body or net.head.split()[:1] != ["bnet"]:
            tokens.refuse(net.at, f"expected one bnet block, found {tokens.show(net.head)}")
        draft.name = " ".join(tokens.words(net.head)[1:])
        for statement in Fields(tokens, net).blocks:
            words = tokens.words(statement.head)
            if words[:1] == ["define"] or (words[:1] == ["node"] and len(words) != 2):
                tokens.refuse(statement.at, f"{tokens.show(statement.head)}: node classes cannot be read")
            if words[:1] == ["node"]:
                nodes.append((words[1], Fields(tokens, statement), statement.at))
            elif any(inner.head.startswith("parents") for inner in tokens.statements(statement.body)):
                tokens.refuse(statement.at, f"expected a node, found {tokens.show(statement.head)}")

    # A constant is a text box, or a parameter of equations that Netica has already made into tables.
    nodes = [(name, fields, at) for name, fields, at in nodes if fields.text("kind") != "CONSTANT"]
    for name, fields, at in nodes:
        if (kind := fields.text("kind") or "NATURE") != "NATURE":
            tokens.refuse(at, f"node {name!r} is a {kind} node; {ONLY_CHANCE}")
        for inner in fields.blocks:
            if inner.head.split()[:1] == ["node"]:
                tokens.refuse(inner.at, f"{tokens.show(inner.head)} lies inside node {name!r}")
        if any(delay != "0" for delay in fields.words("delays")):
            advice = "expand the network's time in Netica first"
            tokens.refuse(fields.at("delays"), f"node {name!r}: links with 'delays' cannot be read; {advice}")
        draft.declare(name, _states(fields), at, fields.text("title"))
    for name, fields, at in nodes:
        parents = fields.words("parents")
        draft.define(name, parents, _table(draft, name, parents, fields, at), at)
    return draft.finish()


def _states(fields: Fields) -> list[str]:
    if "states" in fields:
        return fields.words("states")
    if "levels" in fields:
        levels = fields.words("levels")
        return intervals(levels) if fields.text("discrete") == "FALSE" else levels
    if "statetitles" in fields:
        return fields.words("statetitles")
    count = fields.text("numstates")
    return list(map(str, range(int(count)))) if re.fullmatch("[0-9]{1,4}", count) else []


def _table(draft: Draft, name: str, parents: list[str], fields: Fields, at: int) -> Floats:
    states = draft.axes(name, parents, at)[-1]
    if "probs" in fields:
        rows = fields.rows("probs", f"node {name!r}", 1 if len(states) == 2 else len(states))
        if len(states) == 2 and rows.shape[1] == 1:  # old files leave out the second of two
            rows = np.hstack([rows, 1 - rows])
        return draft.table(name, parents, rows, fields.at("probs"))
    if "functable" not in fields:
        advice = "; have Netica turn its equation into a table" if "equation" in fields else ""
        draft.source.refuse(at, f"node {name!r} has no 'probs' or 'functable'{advice}")
    numbered = {f"#{i}": label for i, label in enumerate(states)}
    results = [numbered.get(word, word) for word in fields.words("functable")]
    return draft.function(name, parents, results, fields.at("functable"))
