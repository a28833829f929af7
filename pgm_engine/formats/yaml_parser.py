"""YAML text to plain dicts, lists and text.

Documents are built straight from the parser's events. Every scalar stays text, no tag can build a
Python object, and nesting and aliases are counted as they arrive.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import yaml

from pgm_engine.errors import ModelError, Place
from pgm_engine.formats.files import MAX_NESTING

MAX_ALIASED_VALUES = 10_000_000
"""How many values the aliases of one file may stand for, in all."""

_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_PLAIN_TAGS = {None, "!"} | {f"tag:yaml.org,2002:{t}" for t in ("str", "int", "float", "bool", "seq", "map")}
# Common slips, on the line where the parser gives up or the one before, which its own words would not name.
_SLIPS = [
    (r" *\t", "YAML is indented with spaces, and there is a tab here"),
    (
        r"[^#'\"]*\xa0",
        "there is a no-break space here, as text copied from a web page has; use a plain space",
    ),
    (r"```", "the ``` lines belong to Markdown; remove them"),
]
# The usual causes of what the parser says, by words of its message.
_USUAL_CAUSES = {
    "simple key": "a key needs a colon and then a space, as in `table: [0.4, 0.6]`",
    "while parsing a block": "this line or one above is wrongly indented, or has stray text after its value",
    "while parsing a flow": "a bracket is not closed, or an item within brackets needs quotes or a comma",
    "mapping values are not allowed": "this line is indented too far, or text with a colon needs quotes",
    "cannot start any token": "text that begins with a sign such as >, % or @ needs quotes",
}


def _events(text: str) -> Iterator[Any]:
    return iter(_Parser(text).get_event, None)


def parse(text: str, file: str) -> Any:
    """The document in a YAML text. `file` is the name to give in errors."""
    try:
        return _document(text, file)
    except yaml.MarkedYAMLError as error:
        keyless = "simple key" in str(error.context)  # the parser only notices that on a later line
        mark = error.context_mark if keyless else error.problem_mark or error.context_mark
        line = mark.line if mark else 0
        nearby = text.split("\n", line + 1)[max(0, line - 1) : line + 1]
        causes = (cause for pattern, cause in _SLIPS if any(re.match(pattern, each) for each in nearby))
        usual = (
            cause for words, cause in _USUAL_CAUSES.items() if words in f"{error.context} {error.problem}"
        )
        cause = next(causes, None) or next(usual, error.problem)
        start = error.context_mark.line if error.context_mark else line
        begun = f" (in the part that begins on line {start + 1})" * (start != line)
        raise ModelError(f"{file}:{line + 1}: not valid YAML: {cause}{begun}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, max(0, text.find(chr(max(0, error.character)))))
        raise ModelError(f"{file}:{line + 1}: not valid YAML: {error.reason}") from None


def _document(text: str, file: str) -> Any:
    def refuse(event: Any, message: str) -> ModelError:
        return ModelError(f"{file}:{event.start_mark.line + 1}: {message}")

    items: list[Any] = []  # what the innermost open collection holds so far; keys and values alternate
    opened: list[tuple[Any, list[Any], int]] = []
    keys: set[str] | None = None  # None inside a list
    outer_keys: list[set[str] | None] = []
    anchors: dict[str, tuple[Any, int]] = {}
    closed = aliased = 0  # values in closed collections; values that aliases stand for
    for event in _events(text):
        kind = type(event)
        if kind is yaml.ScalarEvent:
            if keys is None and event.tag is event.anchor:  # a plain list item, as nearly all values are
                items.append(event.value)
                continue
            value = event.value if event.value or not event.implicit[0] else None
            start, size = event, 1 + len(event.value) // 100
        elif kind is yaml.SequenceStartEvent or kind is yaml.MappingStartEvent:
            if len(opened) == MAX_NESTING:
                raise refuse(event, f"the file nests more than {MAX_NESTING} levels deep")
            opened.append((event, items, closed))
            outer_keys.append(keys)
            items, keys = [], set() if kind is yaml.MappingStartEvent else None
            continue
        elif kind is yaml.SequenceEndEvent or kind is yaml.MappingEndEvent:
            closed += len(items)
            value = items if keys is None else _mapping(items)
            (start, items, before), keys = opened.pop(), outer_keys.pop()
            size = closed - before
        elif kind is yaml.AliasEvent:
            if event.anchor not in anchors:
                raise refuse(
                    event, f"the alias *{event.anchor} does not follow a finished anchor of that name"
                )
            (value, size), start = anchors[event.anchor], None
            closed, aliased = closed + size, aliased + size
            if aliased > MAX_ALIASED_VALUES:
                raise refuse(event, f"aliases stand for more than {MAX_ALIASED_VALUES:,} values")
        else:
            if kind is yaml.DocumentStartEvent and items:
                raise refuse(event, "a second document starts here, and a file holds one model")
            continue
        if start is not None:
            if start.tag not in _PLAIN_TAGS:
                raise refuse(start, f"the tag {start.tag!r} is not allowed; quote text that starts with '!'")
            if start.anchor:
                anchors[start.anchor] = value, size
        if keys is not None and len(items) % 2 == 0:
            if not isinstance(value, str):
                raise refuse(start or event, "a key must be one name; rows nest by one parent at a time")
            if value in keys:
                trail = [outer[-1] for _, outer, _ in opened if outer and isinstance(outer[-1], str)]
                raise refuse(
                    event, f"the key {value!r} is repeated" + (f" in {'.'.join(trail)}" if trail else "")
                )
            keys.add(value)
            if value == "<<" and kind is yaml.ScalarEvent and event.implicit[0]:
                value = _MERGE
        items.append(value)
    return items[0] if items else None


_MERGE = object()


def _mapping(items: list[Any]) -> dict[str, Any]:
    mapping = dict(zip(items[::2], items[1::2], strict=True))
    if _MERGE not in mapping:
        return mapping
    sources, merged = mapping.pop(_MERGE), dict[str, Any]()
    for source in reversed(sources) if isinstance(sources, list) else [sources]:
        merged.update(source if isinstance(source, dict) else {"<<": source})
    return merged | mapping


def line_of(text: str, place: Place) -> int:
    """The line of the deepest key or item on the way to a place."""
    line = matched = 0
    opened: list[list[int]] = []  # for each open collection: whether it is a mapping, and its children so far
    for event in _events(text):
        if isinstance(event, yaml.CollectionEndEvent):
            opened.pop()
        elif isinstance(event, yaml.NodeEvent):
            if opened:
                is_mapping, count = opened[-1]
                opened[-1][1] += 1
                if not (is_mapping and count % 2):
                    if len(opened) <= matched or matched == len(place):
                        break
                    key = getattr(event, "value", None) if is_mapping else count
                    if len(opened) == matched + 1 and key == place[matched]:
                        line, matched = event.start_mark.line, matched + 1  # type: ignore[union-attr]
            if isinstance(event, yaml.CollectionStartEvent):
                opened.append([isinstance(event, yaml.MappingStartEvent), 0])
    return line + 1
