"""The errors that users see, and the wording that they share."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

Place = tuple[str | int, ...]
"""The keys and list positions that lead from the top of a model document to one value."""


class PGMError(ValueError):
    """Anything that pgm_engine refuses to do."""


class ModelError(PGMError):
    """A model is malformed, or unfit for what was asked of it.

    `place` points into the model's document, so that a file reader can add the line.
    """

    def __init__(self, message: str, place: Place = ()) -> None:
        super().__init__(message)
        self.place = place


class DataError(PGMError):
    """Evidence or data does not fit the model."""


class ImpossibleEvidenceError(PGMError):
    """The model gives the evidence probability zero."""


class TooLargeError(PGMError):
    """A job needs more memory than it may use. Raised before allocating."""


def whole_number(value: Any, name: str, least: int) -> int:
    """An argument that must be a whole number of at least `least`."""
    whole = hasattr(value, "__index__") or (isinstance(value, float) and value.is_integer())
    if not whole or value < least:
        raise PGMError(f"{name} must be a whole number, {least} or more, not {value!r}")
    return int(value)


def one_of(value: object, name: str, choices: Sequence[str]) -> None:
    """Refuse an argument that is none of a few words."""
    if value not in choices:
        raise PGMError(f"{name} is {listing(choices[:-1])} or {choices[-1]!r}, not {value!r}")


def wrong_kind(verb: str, wanted: str, kind: str, advice: str = "") -> ModelError:
    """The error for a model of a kind that a verb does not take."""
    message = f"{verb} takes {wanted}, and this model's kind is {kind!r}"
    return ModelError(f"{message}; {advice}" if advice else message)


def listing(names: Iterable[object], most: int = 12) -> str:
    """The first few names, quoted and separated by commas."""
    shown = [repr(name) for name in islice(names, most + 1)]
    return ", ".join([*shown[:most], "..."] if len(shown) > most else shown)


def nearest(name: object, valid: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The valid name that `name` most resembles, if any comes close."""
    folded = {candidate.casefold(): candidate for candidate in valid}
    close = difflib.get_close_matches(str(name).strip().casefold(), folded, n=1, cutoff=cutoff)
    return folded[close[0]] if close else None


def unknown(what: str, name: object, valid: Iterable[str]) -> str:
    """A message for a name that is not among the valid ones."""
    valid = list(valid)
    guess = nearest(name, valid)
    hint = f" Did you mean {guess!r}?" if guess is not None else ""
    return f"unknown {what} {name!r}.{hint} Valid: {listing(valid) or 'none'}"
