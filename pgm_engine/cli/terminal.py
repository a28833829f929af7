"""Printing: results to standard output, notes to standard error. Users' text is never markup."""

from __future__ import annotations

import io
import json
import shlex
import sys
from collections.abc import Iterable, Sequence

from pgm_engine.errors import Part, PGMError, Verb

_BAR_WIDTH = 24
_EIGHTHS = " ▏▎▍▌▋▊▉"


def prepare_streams() -> None:
    """Files and pipes get UTF-8, as saved files do. A terminal gets escapes for what it cannot show."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")


def shell_wording(error: PGMError) -> str:
    """An error's message with options in the place of Python's arguments: `--fresh` for `fresh=True`."""
    return "".join(map(_in_shell, error.parts))


def _in_shell(part: Part) -> str:
    if isinstance(part, str):
        return part
    name = part.name.replace("_", "-")
    if isinstance(part, Verb):
        return f"pgm {name}"
    if part.value is None or part.value is True:
        return f"--{name}"
    values = [part.value] if isinstance(part.value, str) else part.value
    return " ".join(f"--{name} {shlex.quote(value)}" for value in values)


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


def print_json(value: object) -> None:
    """JSON has no infinity and no NaN, so a moment that does not exist is null."""
    print(json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None)))


def _width(text: str) -> int:
    if text.isascii() or not text.strip("█" + _EIGHTHS):
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
