"""Printing: results to standard output, notes to standard error. Users' text is never markup."""

from __future__ import annotations

import io
import json
import re
import shlex
import sys
from ast import literal_eval
from collections.abc import Iterable, Sequence
from typing import Any

_BAR_WIDTH = 24
_EIGHTHS = " ▏▎▍▌▋▊▉"

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_PYTHON_WORDS = re.compile(
    rf"""(?<![\w/.-])(?: {_QUOTED}
    | (?P<option>decimal|engine|estimate|fresh|ignore|impossible|method|missing|sequence)
      =(?P<value>True|{_QUOTED}|\[(?:{_QUOTED})\])
    | (?P<name>max_iter|max_parents|memory_limit|sample_paths)(?![\w/-]|\.\w) )""",
    re.VERBOSE,
)
"""Arguments as a message names them for Python. Quoted text is the user's own, and is passed over."""


def prepare_streams() -> None:
    """Files and pipes get UTF-8, as saved files do. A terminal gets escapes for what it cannot show."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")


def shell_wording(message: str) -> str:
    """A message with options in the place of Python's arguments: `--fresh` for `fresh=True`."""

    def option(match: re.Match[str]) -> str:
        if name := match["name"]:
            return ("pgm " if name == "sample_paths" else "--") + name.replace("_", "-")
        if not match["option"]:
            return match[0]
        value = literal_eval(match["value"].removeprefix("[").removesuffix("]"))
        return f"--{match['option']}" + ("" if value is True else f" {shlex.quote(value)}")

    return _PYTHON_WORDS.sub(option, message)


def plain(text: str) -> str:
    """Text with its control characters spelt out, so that they cannot drive the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def note(message: str) -> None:
    if sys.stderr:  # or `print` would put the note among the results
        print("\n".join(map(plain, message.split("\n"))), file=sys.stderr)


def bar(fraction: float) -> str:
    whole, eighths = divmod(round(fraction * _BAR_WIDTH * 8), 8)
    if not (sys.stdout.encoding or "").lower().startswith("utf"):
        return "#" * whole
    return "█" * whole + _EIGHTHS[eighths].strip()


def probability(p: float) -> str:
    """Four decimals, without rounding a possible event to 0 or an uncertain one to 1."""
    if 0 < p < 5e-5:
        return f"{p:.0e}"
    return ">.9999" if 0.99995 <= p < 1 - 1e-13 else f"{p:.4f}"


def print_table(rows: Iterable[Sequence[str]]) -> None:
    """Rows of cells, in left-aligned columns."""
    cells = [[plain(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        line = "  ".join(cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True))
        print(line.rstrip())


def print_json(value: Any) -> None:
    """JSON has no infinity and no NaN, so a moment that does not exist is null."""
    print(json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None)))


def _width(text: str) -> int:
    if text.isascii() or not text.strip("█" + _EIGHTHS):
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
