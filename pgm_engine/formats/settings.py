"""What a format has no field for, kept in one property: settings for learning, and texts it cannot spell.

Its text looks like `hidden:true&description:has a cough`, which any format can hold as a string. It has
no `=`, because pgmpy refuses a property with a second one.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote

import numpy as np

from pgm_engine.errors import ModelError, unknown
from pgm_engine.model import Node
from pgm_engine.model.node_numbers import write_cpd

PROPERTY = "pgm_engine"
_NODE_KEYS = ("hidden", "fixed", "same_as", "prior", "tied", "support", "initial_support")
_TEXTS = ("same_as", "label", "description")
_FILE_KEYS: dict[str, tuple[type, type | tuple[type, ...]]] = {
    # What was written in the place of each text. If another tool has changed that, the change stands.
    **{f"original_{key}": (dict, str) for key in ("name", "states", "label", "description")},
    "levels": (list, (int, float)),
    "recalled": (list, str),  # a decision's parents that only spell out what it remembers
    "blank": (list, str),  # the tables, "first" or "later", whose numbers only fill the place
    "layout": (list, (int, str)),  # the positions' checksum, and then the nodes that had one of their own
}
"""The type of each value, and of its items."""
_UNQUOTED = " ,:?'()[]"
_KEYWORD = re.compile("node|potential|variable|probability| $")
"""pgmpy finds these words even inside a string, and XML readers drop a last space."""
_PAIR = re.compile(r"([^&:=]*)[:=]([^&]*)")
"""Files from release 0.1 have `=` after a key."""


def write_settings(node: Node | None, kept: Mapping[str, object]) -> str:
    """The property's text for a node's settings and for more, which is empty if there is nothing to keep."""
    if not (kept or (node and _has_settings(node))):
        return ""
    fields: dict[str, Any] = vars(node) if node else {}
    if node and not node.same_as and node.cpd.has_settings:
        fields = fields | write_cpd(node.cpd, None, None)
    pairs = [
        (key, value) for key in _NODE_KEYS if (value := fields.get(key)) is not None and value is not False
    ]
    return "&".join([f"{key}:{_quoted(value)}" for key, value in (*pairs, *kept.items())])


def _has_settings(node: Node) -> bool:
    return bool(node.hidden or node.fixed or node.same_as or node.prior is not None or node.cpd.has_settings)


def _quoted(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, default=lambda x: np.asarray(x).tolist())
    return _KEYWORD.sub(lambda word: f"{word[0][:-1]}%{ord(word[0][-1]):X}", quote(text, safe=_UNQUOTED))


def read_settings(text: str) -> dict[str, Any]:
    """The fields that the property's text gives. Those of a node are as a document holds them."""
    fields: dict[str, Any] = {key: unquote(value) for key, value in _PAIR.findall(text) if value}
    for key, value in fields.items():
        if key not in (known := (*_NODE_KEYS, *_TEXTS, *_FILE_KEYS)):
            raise ModelError(f"the property {PROPERTY} has an {unknown('setting', key, known)}")
        if key == "prior" or key in _FILE_KEYS or (key not in _TEXTS and value.startswith("[")):
            try:
                fields[key] = value = json.loads(value)
            except (ValueError, RecursionError):
                value = None
            if value is None or (key in _FILE_KEYS and not _is(value, *_FILE_KEYS[key])):
                raise ModelError(f"the property {PROPERTY} has a damaged {key!r}")
    numbers = ("table", "initial", "mean", "variance", "coefficients", "causes", "leak")
    return fields | (dict.fromkeys(numbers) if "same_as" in fields else {})


def _is(value: Any, kind: type, items: type | tuple[type, ...]) -> bool:
    listed = value.values() if isinstance(value, dict) else value
    return isinstance(value, kind) and all(isinstance(item, items) for item in listed)


def restored(settings: dict[str, Any], key: str, written: str) -> str:
    """A name, label or description as it was before the file was written. Its settings are taken out."""
    return str(settings.pop(key, settings.pop(f"original_{key}", {}).get(written, written)))
