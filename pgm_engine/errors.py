"""The errors that users see, and the wording that they share."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

Place = tuple[str | int, ...]
"""The keys and list positions that lead from the top of a model document to one value."""


@dataclass(frozen=True)
class Argument:
    """An argument that a message names, with a value or without. The shell shows it as its option."""

    name: str
    value: str | list[str] | Literal[True] | None = None

    def __str__(self) -> str:
        return self.name if self.value is None else f"{self.name}={self.value!r}"


@dataclass(frozen=True)
class Verb:
    """A function that a message names. The shell shows it as its command."""

    name: str

    def __str__(self) -> str:
        return self.name


class Setting(Argument):
    """An option of the shell that in Python is a block around the call."""

    def __str__(self) -> str:
        return f"`with pgm.{self.name}(...)`"


Part = str | Argument | Verb


class PGMError(ValueError):
    """Anything that pgm_engine refuses to do.

    Args:
        *parts: The message, in pieces. An error among them gives its own parts, and the fields that this
            class shares with it.
        **fields: The attributes of a subclass. One that is not known is None.
    """

    parts: tuple[Part, ...]

    def __init__(self, *parts: Part | Exception, **fields: object) -> None:
        pieces: list[Part] = []
        for part in parts:
            if isinstance(part, PGMError):
                pieces += part.parts
                vars(self).update({key: value for key, value in vars(part).items() if hasattr(self, key)})
            else:
                pieces.append(str(part) if isinstance(part, Exception) else part)
        super().__init__("".join(map(str, pieces)))
        vars(self).update(fields, parts=tuple(pieces))


class ModelError(PGMError):
    """A model is malformed, or unfit for what was asked of it.

    Attributes:
        place: The keys and list positions that lead to the fault in the model's document, or None.
    """

    place: Place | None = None


class DataError(PGMError):
    """Evidence or data does not fit the model.

    Attributes:
        where: The row at fault as the message names it, such as "rows.csv:5 (row 3)", or None.
        column: The name of the column or variable at fault, or None.
        value: The value at fault, or None.
    """

    where: str | None = None
    column: str | None = None
    value: object = None


class ImpossibleEvidenceError(PGMError):
    """The model gives the evidence probability zero.

    Attributes:
        findings: The variables whose findings cannot hold together, or None for a table.
    """

    findings: tuple[str, ...] | None = None


class TooLargeError(PGMError):
    """A job needs more memory or time than it may use, or passes a fixed bound. Raised before allocating.

    Attributes:
        needed: The bytes that the job needs, or None if the bound is not one of bytes.
        limit: The bytes that it may use, or None likewise.
    """

    needed: float | None = None
    limit: float | None = None


def whole_number(value: Any, name: str | Argument, least: int) -> int:
    """An argument that must be a whole number of at least `least`."""
    whole = hasattr(value, "__index__") or (isinstance(value, float) and value.is_integer())
    if not whole or value < least:
        raise PGMError(name, f" must be a whole number, {least} or more, not {value!r}")
    return int(value)


def one_of(value: object, name: str, choices: Sequence[str]) -> None:
    """Refuse an argument that is none of a few words."""
    if value not in choices:
        raise PGMError(f"{name} is {listing(choices[:-1])} or {choices[-1]!r}, not {value!r}")


def wrong_kind(verb: str, wanted: str, kind: str, advice: str = "") -> ModelError:
    """The error for a model of a kind that a verb does not take."""
    message = f"{verb} takes {wanted}, and this model's kind is {kind!r}"
    return ModelError(f"{message}; {advice}" if advice else message)


@contextmanager
def needing(package: str, extra: str, job: str) -> Iterator[None]:
    """Name the extra to install, if the block cannot import its package."""
    try:
        yield
    except ImportError:
        raise ImportError(f"{job} needs {package}: pip install 'pgm_engine[{extra}]'") from None


def listing(names: Iterable[object], most: int = 12) -> str:
    """The first few names, quoted and separated by commas."""
    shown = [repr(name) for name in islice(names, most + 1)]
    return ", ".join([*shown[:most], "..."] if len(shown) > most else shown)


def nearest(name: object, valid: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The valid name that `name` most resembles, if any comes close."""
    folded = {candidate.casefold(): candidate for candidate in valid}
    close = difflib.get_close_matches(str(name).strip().casefold(), folded, n=1, cutoff=cutoff)
    return folded[close[0]] if close else None


def unknown(what: str, name: object, valid: Iterable[str], most: int = 12) -> str:
    """A message for a name that is not among the valid ones."""
    valid = list(valid)
    guess = nearest(name, valid)
    hint = f" Did you mean {guess!r}?" if guess is not None else ""
    return f"unknown {what} {name!r}.{hint} Valid: {listing(valid, most) or 'none'}"
