"""Numbers with a decimal point or a decimal comma, and perhaps with their thousands marked."""

from __future__ import annotations

import re

_GAPS = " '’\u00a0\u202f"
_FORMS = {
    mark: re.compile(
        rf"\s*[-+−]?(?=\D?\d)([1-9]\d{{0,2}}([{other}{_GAPS}]\d{{3}})+|\d*)([{mark}]\d*)?([eE][-+]?\d+)?\s*"
    )
    for mark, other in (".,", ",.")
}
_PLAIN = {
    mark: str.maketrans({mark: ".", "−": "-"} | dict.fromkeys(other + _GAPS)) for mark, other in (".,", ",.")
}
_UNUSUAL = re.compile(f"[,−{_GAPS}]")


def marks(text: str) -> str:
    """The decimal marks under which a text is a number: both for 12 and 1.200, and none for a word."""
    return "." * bool(_FORMS["."].fullmatch(text)) + "," * bool(_FORMS[","].fullmatch(text))


def with_point(text: str, mark: str) -> str:
    """A number that has this decimal mark, as Python reads it."""
    return text.translate(_PLAIN[mark])


def are_plain(texts: list[str], mark: str | None) -> bool:
    """Whether there is nothing to rewrite, in a table whose decimal mark is `mark` if that is known."""
    joined = "".join(texts)
    return not _UNUSUAL.search(joined) and (mark == "." or "." not in joined)
