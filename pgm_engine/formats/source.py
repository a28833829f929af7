"""A file being read: how to point at a place in it, and how to turn a stretch of it into numbers."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.errors import ModelError


class Source:
    """A file's name. A place in it, `at`, is a line number unless a subclass says otherwise."""

    def __init__(self, file: str) -> None:
        self.file = file

    def where(self, at: int) -> str:
        return f"{self.file}:{at}"

    def refuse(self, at: int, message: str) -> NoReturn:
        raise ModelError(f"{self.where(at)}: {message}") from None

    def show(self, text: str) -> str:
        """A piece of the file, quoted for a message."""
        text = " ".join(text[:1000].split())
        return repr(text if len(text) < 60 else text[:57] + "...")

    def numbers(self, text: str, at: int, subject: str) -> Floats:
        """The numbers in a text, which white space or commas separate."""
        found = number_rows([text])
        if found is not None:
            return found.ravel()
        words = text.replace(",", " ").split()
        if not words:
            return np.zeros(0)
        while len(words) > 1:  # by halves, since a table may be long
            first, second = words[: len(words) // 2], words[len(words) // 2 :]
            words = first if number_rows([" ".join(first)]) is None else second
        self.refuse(at, f"{subject}: expected a number, found {self.show(words[0])}")


def number_rows(rows: Sequence[str]) -> Floats | None:
    """The array (rows, numbers) of texts that each hold equally many numbers, or else None."""
    lines = [row.replace(",", " ").replace("\n", " ").replace("\r", " ") for row in rows]
    if lines and lines[0] and not lines[0].isspace():
        with suppress(ValueError):
            found = np.loadtxt(lines, comments=None, ndmin=2)
            return found if len(found) == len(rows) else None
    return None
