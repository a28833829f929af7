"""How a user's values and names are matched to a model's."""

from __future__ import annotations

import math
import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterable
from decimal import Decimal, InvalidOperation
from functools import cached_property
from typing import Any

import numpy as np

from pgm_engine.arrays import MISSING
from pgm_engine.cpds.domains import POSITIVE, REAL, Domain
from pgm_engine.errors import Argument, DataError, Part, listing, unknown
from pgm_engine.model import Model, Node
from pgm_engine.model.cuts import as_float

_MISSING_TEXT = {"", "?", "na", "n/a", "nan"}
_MISSING_TEXT |= {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!"}
_WORDS = ("Na", "Nan")
"""Sodium, and a name."""
_TRUTH = {"true": True, "yes": True, "false": False, "no": False}
_WHOLE = re.compile(r"(-?\d+)\.0+")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def as_text(value: object) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def plain_label(value: object) -> str:
    """A value as a label: without its outer spaces, unless it is nothing else, and 1 for 1.0."""
    text = as_text(value).strip() or as_text(value)
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text


def as_cells(labels: tuple[str, ...]) -> tuple[str, ...] | tuple[int, ...]:
    """Labels as a result's cells hold them: integers if they all are, or True and False, or else text."""
    if all(map(_INTEGER.fullmatch, labels)):
        return tuple(map(int, labels))
    if sorted(map(fold, labels)) in (["false", "true"], ["false"], ["true"]):
        return tuple(fold(label) == "true" for label in labels)
    return labels


def fold(text: object) -> str:
    """Text without its case, its outer spaces, or the choice of how to compose its accents."""
    return unicodedata.normalize("NFC", str(text)).strip().casefold()


def is_missing(value: object) -> bool:
    """Whether a value stands for a missing one, unless it is a state's label."""
    if isinstance(value, str | bytes):
        text = as_text(value).strip()
        return text.casefold() in _MISSING_TEXT and text not in _WORDS
    if isinstance(value, float | np.floating):
        return math.isnan(value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def as_number(value: object) -> Decimal | None:
    """The exact finite number that a value spells, if it does."""
    text = str(value)
    try:
        number = Decimal(text)
    except InvalidOperation:
        return None
    return number if number.is_finite() and "_" not in text else None


def guarded(label: str) -> str:
    """A label as a CSV file holds it: behind an apostrophe if a spreadsheet would take it for a formula."""
    formula = label.lstrip("' ")[:1] in ("=", "+", "-", "@", "\t", "\r") and label not in ("+", "-")
    return "'" + label if formula and as_number(label.replace(",", "")) is None else label


class Matcher:
    """Finds the one label that a value stands for: exactly, or else apart from case, spaces and spelling.

    With `cuts`, the `code` of a number is that of its interval.
    """

    def __init__(self, labels: Iterable[str], cuts: tuple[float, ...] = ()) -> None:
        self.labels, self.cuts = tuple(labels), cuts
        self.exact = {label: code for code, label in enumerate(self.labels)}

    def candidates(self, value: object) -> list[int]:
        """The codes of the labels that fit the value equally well."""
        if isinstance(value, bytes):
            value = as_text(value)
        if not isinstance(value, str) and is_missing(value):
            return []
        if str(value) in self.exact:
            return [self.exact[str(value)]]
        if fold(value) in ("true", "false"):
            return self.alike(value) or self._truths.get(fold(value) == "true", [])
        return self.alike(value) or self._numbers.get(as_number(value), [])

    def alike(self, text: object) -> list[int]:
        """The codes of the labels that equal a text apart from case and outer spaces."""
        return self._folded.get(fold(text), [])

    def code(self, value: object, name: str) -> int:
        """The code of a value of the variable `name`, or MISSING."""
        if self.cuts and not math.isnan(number := as_float(value)):
            return bisect_right(self.cuts, number)
        codes = self.candidates(value)
        if len(codes) == 1:
            return codes[0]
        if codes:
            raise DataError(
                f"{value!r} could be any of the states {listing(self.labels[k] for k in codes)} of {name!r}",
                column=name,
                value=value,
            )
        if is_missing(value):
            return MISSING
        shown = value.item() if isinstance(value, np.generic) else value
        advice = [". It also takes numbers", *_decimal_advice(value)] if self.cuts else []
        raise DataError(
            f"{name!r} has an {unknown('state', shown, self.labels)}", *advice, column=name, value=shown
        )

    def name(self, value: object, what: str = "variable") -> str:
        """The name that a value stands for."""
        codes = self.candidates(value)
        if len(codes) != 1:
            raise DataError(unknown(what, value, self.labels))
        return self.labels[codes[0]]

    def _by(self, key: Callable[[str], Hashable | None]) -> dict[Hashable | None, list[int]]:
        codes: dict[Hashable | None, list[int]] = {}
        for code, label in enumerate(self.labels):
            codes.setdefault(key(label), []).append(code)
        codes.pop(None, None)
        return codes

    @cached_property
    def _folded(self) -> dict[Hashable | None, list[int]]:
        return self._by(lambda label: fold(label) or None)  # an empty cell is not the symbol of a space

    @cached_property
    def _numbers(self) -> dict[Hashable | None, list[int]]:
        return self._by(as_number)

    @cached_property
    def _truths(self) -> dict[Hashable | None, list[int]]:
        return self._by(lambda label: _TRUTH.get(fold(label)))


class Lenient(Matcher):
    """Takes a value that is none of its labels for a missing one."""

    def code(self, value: object, name: str) -> int:
        candidates = self.candidates(value)
        return candidates[0] if len(candidates) == 1 else MISSING


class _Names(Matcher):
    """Pictures show a node's label, so that is what a user may type in the place of its name."""

    def __init__(self, nodes: dict[str, Node]) -> None:
        super().__init__(nodes)
        self._nodes = nodes

    def name(self, value: object, what: str = "variable") -> str:
        try:
            return super().name(value, what)
        except DataError:
            if named := [v for v, node in self._nodes.items() if fold(node.title) == fold(value) != fold(v)]:
                raise DataError(f"{value!r} is a label; give the node's name, {listing(named)}") from None
            raise


class Vocabulary:
    """A model's names and labels, ready for matching. Get it with `model.derived(Vocabulary)`."""

    def __init__(self, model: Model) -> None:
        self.nodes: dict[str, Node] = dict(model.nodes)
        self.names = _Names(self.nodes)
        shared = {key: Matcher(*key) for key in {(node.states, node.cuts) for node in self.nodes.values()}}
        self.states = {v: shared[node.states, node.cuts] for v, node in self.nodes.items() if node.discrete}
        self.reals = {name for name, node in self.nodes.items() if node.domain is REAL and not node.columns}
        """The variables that take any one finite number."""

    def targets(self, names: Any) -> list[str]:
        """One name or several, as the model spells them."""
        several = isinstance(names, Iterable) and not isinstance(names, str)
        return [self.names.name(name) for name in (names if several else [names])]


def to_number(value: Any, column: str, domain: Domain = REAL) -> float:
    """A numeric value as a float, or NaN if it is missing."""
    if is_missing(value):
        return math.nan
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        message = f"{column!r} takes numbers, and {value!r} is not one"
        raise DataError(message, *_decimal_advice(value), column=column, value=value) from None
    if domain.excludes(np.array(number)):
        advice = "; if zeros belong, give its node 'zero_inflation: true'" * (
            number == 0 and domain is POSITIVE
        )
        raise DataError(
            f"{column!r} takes {domain.wording}, and {number:.15g} is not one{advice}",
            column=column,
            value=number,
        )
    return number


def _decimal_advice(value: object) -> tuple[Part, ...]:
    if isinstance(value, str) and as_number(value.replace(",", "").replace(".", "")) is not None:
        return ": write it with a decimal point, or give a table's mark, as in ", Argument("decimal", ",")
    return ()
