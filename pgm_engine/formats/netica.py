"""Netica's DNE (DNET-1) format."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.errors import unknown
from pgm_engine.formats.draft import Draft, intervals
from pgm_engine.formats.netica_writer import UNNAMED, write
from pgm_engine.formats.settings import PROPERTY
from pgm_engine.formats.tokens import C_COMMENT, ESCAPED_STRING, Fields, Statement, Syntax, Tokens
from pgm_engine.formats.variable import Kind
from pgm_engine.model import Model
from pgm_engine.model.cuts import as_float

__all__ = ["read", "write"]

# A backslash before a line's end continues the string, and `\|` marks where the indentation stops.
_ESCAPE = re.compile(r"\\(?:\n\s*|\||(.))")
_CONTROLS = {"n": "\n", "t": "\t", None: ""}
_SYNTAX = Syntax(
    '"/', f"{ESCAPED_STRING}|{C_COMMENT}", lambda s: _ESCAPE.sub(lambda m: _CONTROLS.get(m[1], m[1]), s)
)
_HEAD = re.compile(r"(define\s+)?(?:node|param)\s+([^\s(),]+)\s*(?:\(([^()]*)\))?")
_CENTRE = re.compile(r"\bcenter\s*=\s*\(([^(),]*),([^(),]*)\)")
_KINDS: dict[str, Kind] = {"": "chance", "NATURE": "chance", "DECISION": "decision", "UTILITY": "utility"}
_TABLES = ("probs", "functable")
_DEFINED = re.compile(r"[^\s(),*]")
_PENALTY = 1e6
"""An impossible outcome costs this many times the largest utility, so that no best policy leads to one."""


class _Node(Fields):
    """A node's fields, with those that it inherits from the `define node` classes that it names."""

    def __init__(self, tokens: Tokens, block: Statement, name: str, classes: Mapping[str, _Node]) -> None:
        super().__init__(tokens, block)
        self.name, self.start, self.subject = name, block.at, f"node {name!r}"
        own = set(self._values) | (set(_TABLES) if self.table else set())
        for base in classes.values():
            for key in base._values.keys() - own:
                if key in self and self.words(key) != base.words(key):
                    tokens.refuse(block.at, f"{self.subject}: its classes disagree on {key!r}")
                self._values[key] = base._values[key]

    @property
    def table(self) -> str | None:
        """The key that has its numbers, unless they are all undefined."""
        for key in (key for key in _TABLES if key in self):
            if _DEFINED.search(super().value(key).replace("@undef", "")):
                return key
        return None

    def value(self, key: str) -> str:
        """With numbers for `@imposs`, and for `#k`, which among probabilities is a row sure of state k."""
        text = super().value(key).replace("@imposs", "-inf")
        if key == "probs" and "#" in text:
            codes = range(len(_states(self)))
            return re.sub(r"#(\d{1,9})", lambda m: " ".join("01"[k == int(m[1])] for k in codes), text)
        return text

    @property
    def bounds(self) -> list[float]:
        """The ends of a continuous node's intervals, which may rise or fall."""
        continuous = self.text("discrete") == "FALSE" and "levels" in self
        return self.numbers("levels", self.subject).tolist() if continuous else []


def read(content: bytes, file: str) -> Model:
    tokens = Tokens(content, file, _SYNTAX)
    draft, nodes = Draft(tokens), []
    for i, net in enumerate(tokens.statements()):
        if i or not net.body or net.head.split()[:1] != ["bnet"]:
            tokens.refuse(net.at, f"expected one bnet block, found {tokens.show(net.head)}")
        fields = Fields(tokens, net)
        name = " ".join(tokens.words(net.head)[1:])
        draft.name, draft.description = None if name == UNNAMED else name, fields.text("comment")
        draft.annotate(None, _settings(fields), net.at)
        nodes = _nodes(tokens, fields.blocks)
    for node in nodes:
        _declare(draft, node)
    utilities = [node for node in nodes if draft.kinds[node.name] == "utility" and node.table == "functable"]
    values = np.concatenate([[1], *(node.numbers("functable", node.subject) for node in utilities)])
    worst = -_PENALTY * np.abs(values[np.isfinite(values)]).max().item()
    for node in nodes:
        _define(draft, node, worst)
    return draft.finish()


def _nodes(tokens: Tokens, blocks: list[Statement]) -> list[_Node]:
    nodes, classes = [], dict[str, _Node]()
    for block in blocks:
        if head := _HEAD.fullmatch(block.head):
            names = tokens.words(head[3] or "")
            for name in (name for name in names if name not in classes):
                tokens.refuse(block.at, f"node {head[2]!r} has an {unknown('class', name, classes)}")
            node = _Node(tokens, block, tokens.words(head[2])[0], {name: classes[name] for name in names})
            if head[1]:
                classes[node.name] = node
            # A constant is a text box, or a parameter of equations that Netica has already made into tables.
            elif node.text("kind") != "CONSTANT":
                nodes.append(node)
        elif block.head.split()[:1] == ["node"] or any(
            inner.head.startswith("parents") for inner in tokens.statements(block.body)
        ):
            tokens.refuse(block.at, f"expected a node, found {tokens.show(block.head)}")
    return nodes


def _declare(draft: Draft, node: _Node) -> None:
    tokens, kind, position = node.tokens, node.text("kind"), tuple[str, ...]()
    if kind == "DISCONNECTED":
        fault = "is a disconnected link, which stands for a parent in another network; join the two in Netica"
        tokens.refuse(node.start, f"{node.name!r} {fault}")
    if kind not in _KINDS:
        tokens.refuse(node.start, f"{node.subject} is of the kind {kind}, which cannot be read")
    if any(delay != "0" for delay in node.words("delays")):
        advice = "expand the network's time in Netica first"
        tokens.refuse(node.at("delays"), f"{node.subject}: links with 'delays' cannot be read; {advice}")
    if kind != "DECISION" and node.text("equation").strip() and not node.table:
        fault = "has an equation and no table; have Netica turn its equation into a table"
        tokens.refuse(node.start, f"{node.subject} {fault}")
    for inner in node.blocks:
        if inner.head.split()[:1] == ["node"]:
            tokens.refuse(inner.at, f"{tokens.show(inner.head)} lies inside {node.subject}")
        if (
            inner.body
            and inner.head.startswith("visual")
            and (xy := _CENTRE.search(tokens.text, *inner.body))
        ):
            position = position or xy.groups()
    states, bounds = (None, []) if kind == "UTILITY" else (_states(node), node.bounds)
    if states == [] and node.text("discrete") == "FALSE":
        tokens.refuse(
            node.start, f"{node.subject} is continuous and has no 'levels'; discretize it in Netica"
        )
    title = " ".join(node.text("title").split())
    draft.declare(node.name, states, node.start, title, node.text("comment"), position, bounds, _KINDS[kind])
    draft.annotate(node.name, _settings(node), node.start)


def _settings(fields: Fields) -> str:
    """What a file written here keeps among the user's own fields."""
    text = fields.tokens.text
    own = (block for block in fields.blocks if block.body and text.find(PROPERTY, *block.body) > 0)
    return "".join(Fields(fields.tokens, block).text(PROPERTY) for block in own if block.head[:4] == "user")


def _states(node: _Node) -> list[str]:
    if "states" in node:
        return node.words("states")
    if "levels" in node:
        return intervals(node.words("levels")) if node.bounds else node.words("levels")
    if "statetitles" in node:  # one that is left out keeps its place
        titles = node.value("statetitles").strip("() \t\n").split(",")
        return [" ".join(node.tokens.words(title)) or str(k) for k, title in enumerate(titles)]
    count = node.text("numstates")
    return list(map(str, range(int(count)))) if re.fullmatch("[0-9]{1,4}", count) else []


def _define(draft: Draft, node: _Node, worst: float) -> None:
    """`worst` is the utility of an impossible outcome."""
    name, parents, key, kind = node.name, node.words("parents"), node.table, draft.kinds[node.name]
    if kind == "decision" or key is None:  # a decision's table is the policy that Netica last found
        draft.define(name, parents, None, node.start)
        return
    at = node.at(key)
    if "@undef" in node.value(key) or "*" in node.value(key):
        fault = "has undefined entries in its table; fill them in, or delete the table to learn it"
        draft.source.refuse(at, f"{node.subject} {fault}")
    if kind == "utility":
        if key != "functable":
            draft.source.refuse(at, f"{node.subject} is a utility, and has 'probs' in the place of numbers")
        numbers = node.numbers(key, node.subject)
        draft.define_utility(name, parents, np.where(numbers == -np.inf, worst, numbers), at)
    else:
        states = draft.axes(name, parents, node.start)[-1]
        rows = _probabilities(node, len(states)) if key == "probs" else _results(node, states)
        # A row for parents that cannot occur has no effect, so any distribution will do.
        impossible = rows == -np.inf
        rows = np.where(impossible, impossible.all(axis=1, keepdims=True) / len(states), rows)
        draft.define(name, parents, draft.table(name, parents, rows, at), node.start)


def _probabilities(node: _Node, width: int) -> Floats:
    """(rows, states)"""
    rows = node.rows("probs", node.subject, 1 if width == 2 else width)
    if width == 2 and rows.shape[1] == 1:  # old files leave out the second of two
        rows = np.hstack([rows, np.where(rows == -np.inf, rows, 1 - rows)])
    return rows.reshape(-1, width if rows.size % width == 0 else 1)


def _results(node: _Node, states: tuple[str, ...]) -> Floats:
    """(rows, states) from a `functable`, which gives each row's state by name, as `#k` or by its value."""
    codes = {f"#{k}": k for k in range(len(states))} | {label: k for k, label in enumerate(states)}
    words, bounds = node.words("functable"), node.bounds
    spans = [sorted(ends) for ends in pairwise(bounds)] or [
        [x, x] for x in map(as_float, node.words("levels"))
    ]
    for word in (word for word in dict.fromkeys(words) if word not in codes and word != "-inf"):
        # A state that is one point comes first, and an upper end counts only where no other state begins.
        x = as_float(word)
        fits = [(high > low, x == high, k) for k, (low, high) in enumerate(spans) if low <= x <= high]
        if not fits or len(spans) != len(states) or math.isinf(x):
            node.tokens.refuse(
                node.at("functable"), f"{node.subject}: {unknown('resulting state', word, states)}"
            )
        codes[word] = min(fits)[-1]
    results = np.array([codes.get(word, -1) for word in words]).reshape(-1, 1)
    return np.where(results < 0, -np.inf, results == np.arange(len(states)))
