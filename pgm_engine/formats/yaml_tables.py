"""A short cut through the tables of a YAML model, which are nearly all of a large file.

The YAML parser makes a Python object of every number. So the text under each `table:` is cut out
first, and its rows go to NumPy in bulk. Only what is left of it, the keys and the nesting, is parsed
as YAML. Anything unusual is left to the plain parser, whose result is always the same.
"""

from __future__ import annotations

import os
import re
from functools import cache
from typing import Any

from pgm_engine.formats.source import Axes, number_rows
from pgm_engine.formats.yaml_parser import parse
from pgm_engine.model.node import Parent

# The key, and every later line that is indented further, blank or a comment.
_TABLE = re.compile(r"\n(( ++)table:(?=[ \n]).*+(?:\n(?:\2 .*+| *+(?:#.*+|(?=\n))))*+)")
_ROW = re.compile(r"\[([^][]*+)\]")
# Anchors and aliases reach beyond a block. The rest are spaces to NumPy, and line breaks or faults to YAML.
_UNUSUAL = "&*\r\v\f\x1c\x1d\x1e\x1f\x85\u2028\u2029"


def parse_quickly(text: str) -> Any:
    """The document of a YAML text with its regular tables as arrays, or None if that cannot be done."""
    stamp = f"t{os.urandom(8).hex()}_"
    blocks: dict[str, str] = {}

    def cut(match: re.Match[str]) -> str:
        if any(map((block := match[1]).__contains__, _UNUSUAL)):
            return match[0]
        blocks[token := f"{stamp}{len(blocks)}"] = block
        return f"\n{match[2]}table: {token}"

    count_rows = cache(_count_rows)

    @cache  # large networks repeat their tables, and more often still the keys
    def table(block: str, axes: Axes) -> Any:
        rows = (pieces := _ROW.split(block))[1::2]
        numbers = number_rows(rows, ",")
        if numbers is not None and count_rows(stamp.join(pieces[::2]), stamp, axes) == len(rows):
            return numbers.reshape(*map(len, axes), -1)
        return _value(block)

    rest = _TABLE.sub(cut, text.replace("\r\n", "\n") if "\r" in text else text)
    if not blocks:
        return None
    document, placed = parse(rest, ""), set()
    for owner, axes in _owners(document):
        if isinstance(token := owner.get("table"), str) and token in blocks:
            owner["table"] = table(blocks[token], axes)
            placed.add(token)
    # A block that is not placed was no table: it lay inside a string, or under a node named `table`.
    return document if len(placed) == len(blocks) else None


def _owners(document: Any) -> list[tuple[dict[str, Any], Axes]]:
    """Each node or factor, with the labels that its table nests by. A malformed document has none."""
    try:
        nodes = document["nodes"]
        states = {name: tuple(node.get("states") or ()) for name, node in nodes.items()}
        set(states.values())  # labels must be fit for a key
        states = {str(Parent(name, 1)): labels for name, labels in states.items()} | states
        owners = [(node, node.get("parents") or []) for node in nodes.values()]
        owners += [(factor, factor["scope"][:-1]) for factor in document.get("factors") or ()]
        return [
            (owner, tuple(states[name] for name in ([names] if isinstance(names, str) else names)))
            for owner, names in owners
        ]
    except (AttributeError, KeyError, TypeError):
        return []


def _value(block: str) -> Any:
    """What the plain parser makes of a `table:` block."""
    return parse(block + "\n", "")["table"]


def _count_rows(skeleton: str, row: str, axes: Axes) -> int | None:
    """How often `row` stands in a block, if it does so once for each combination of labels, in order."""
    level = [_value(skeleton)]
    for labels in axes:
        inner: list[Any] = []
        for item in level:
            if isinstance(item, dict) and tuple(item) == labels:
                inner += item.values()
            elif isinstance(item, list) and len(item) == len(labels):
                inner += item
            else:
                return None
        level = inner
    return len(level) if level.count(row) == len(level) else None
