"""The project's own model format."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import yaml

from pgm_engine.errors import ModelError
from pgm_engine.formats.files import NOT_UTF8
from pgm_engine.formats.yaml_parser import line_of, parse
from pgm_engine.formats.yaml_tables import parse_quickly
from pgm_engine.model import Model, from_dict, to_dict

_BARE = re.compile(r"[^\W\d][\w./@+-]*( [\w./@+-]+)*")
_RESERVED = {"y", "n", "yes", "no", "on", "off", "true", "false", "null"}


def read(content: bytes, file: str) -> Any:
    """The model in a YAML file. `file` is the name to give in errors."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start)
        raise ModelError(f"{file}:{line + 1}: {NOT_UTF8}") from None
    with suppress(ModelError):  # only the plain way can say where a fault lies
        if (document := parse_quickly(text)) is not None:
            return from_dict(document)
    document = parse(text, file)
    try:
        return from_dict(document)
    except ModelError as error:
        raise ModelError(f"{file}:{line_of(text, error.place or ())}: ", error) from None


def write(model: Model) -> str:
    """The YAML text of a model. Reading it gives every number back bit for bit."""
    return "".join(_lines(to_dict(model), ""))


def _lines(mapping: dict[str, Any], indent: str) -> Iterator[str]:
    for key, value in mapping.items():
        label = _flow(key)
        head = f"{indent}{label}:" if len(label) < 250 else f"{indent}? {label}\n{indent}:"
        if isinstance(value, dict) and any(
            isinstance(v, dict | list) or len(k) > 25 for k, v in value.items()
        ):
            yield head + "\n"
            yield from _lines(value, indent + "  ")
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            yield head + "\n"
            for item in value:
                yield f"{indent}  - " + "".join(_lines(item, indent + "    ")).lstrip()
        else:
            yield f"{head} {_flow(value)}\n"


def _flow(value: Any) -> str:
    if isinstance(value, list):
        return repr(value) if value and type(value[0]) is float else f"[{', '.join(map(_flow, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if not isinstance(value, str):
        return repr(value).lower()
    # Other YAML tools would read a bare yes, null or 01 as something other than text.
    if _BARE.fullmatch(value) and value.lower() not in _RESERVED:
        return value
    if value.isprintable():
        return "'" + value.replace("'", "''") + "'"
    value.encode()  # half of a surrogate pair could be written, and never read
    return str(yaml.dump(value, default_style='"', allow_unicode=True, width=2**30)).rstrip("\n")
