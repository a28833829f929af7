"""A file being read: how to point at a place in it, and how to turn a stretch of it into numbers."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.errors import ModelError

WORD = re.compile(r"[^\s,]+")

Axes = tuple[tuple[str, ...], ...]
"""The labels along each axis of a table."""


class Source:
    """A file's name. A place in it, `at`, is a line number unless a subclass says otherwise."""

    def __init__(self, file: str) -> None:
        self.file = file

    def where(self, at: int) -> str:
        return f"{self.file}:{at}"

    def refuse(self, at: int, fault: str | ModelError) -> NoReturn:
        raise ModelError(f"{self.where(at)}: ", fault) from None

    def show(self, text: str) -> str:
        """A piece of the file, quoted for a message."""
        text = " ".join(text[:1000].split())
        return repr(text if len(text) < 60 else text[:57] + "...")

    def ahead(self, at: int, text: str, offset: int) -> int:
        """The place `offset` characters into a text that starts at `at`."""
        return at + text.count("\n", 0, offset)

    def numbers(self, text: str, at: int, subject: str) -> Floats:
        """The numbers in a text, which white space or commas separate."""
        rows = number_rows([text])
        if rows is None and (words := list(WORD.finditer(text))):
            while len(words) > 1:  # by halves, since a table may be long
                first, second = words[: len(words) // 2], words[len(words) // 2 :]
                words = first if number_rows([text[first[0].start() : first[-1].end()]]) is None else second
            at = self.ahead(at, text, words[0].start())
            self.refuse(at, f"{subject}: expected a number, found {self.show(words[0][0])}")
        return np.zeros(0) if rows is None else rows.ravel()


def number_rows(rows: Sequence[str], delimiter: str | None = None) -> Floats | None:
    """The array (rows, numbers) of texts that each hold equally many numbers, or else None.

    Without a `delimiter`, white space and commas both separate. Large tables repeat their rows, and
    each distinct one is parsed once.
    """
    distinct = dict.fromkeys(rows, 0)
    lines = [row.replace("\n", " ").replace("\r", " ").replace(",", delimiter or " ") for row in distinct]
    if not lines or not lines[0] or lines[0].isspace():
        return None
    try:
        numbers = np.loadtxt(lines, delimiter=delimiter, comments=None, ndmin=2)
    except ValueError:
        return None
    if len(numbers) < len(lines):  # a blank row was passed over
        return None
    if len(lines) == len(rows):
        return numbers
    position = dict(zip(distinct, range(len(lines)), strict=True))
    return numbers[np.fromiter(map(position.__getitem__, rows), np.intp, len(rows))]
