"""One value of a model document, which knows where it stands and so can word its own refusal."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Mapping
from functools import reduce
from typing import Any, NamedTuple, NoReturn

import numpy as np

from pgm_engine.errors import ModelError, Place, unknown

_SCALARS = (str, int, float, np.generic)
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Entry(NamedTuple):
    """A value, its place in the document, and its subject for messages, such as `node 'rain'`."""

    value: Any
    place: Place = ()
    subject: str = ""

    def refuse(self, message: str) -> NoReturn:
        raise ModelError(f"{self.subject}: {message}" if self.subject else message, place=self.place)

    def child(self, key: str | int, value: Any) -> Entry:
        return Entry(value, (*self.place, key), self.subject)

    def by_label(self) -> Entry:
        """With a pandas series or frame as nested mappings, so that its labels count and not its order."""
        return self._replace(value=_nested(self.value)) if hasattr(self.value, "iloc") else self

    def about(self, subject: str) -> Entry:
        return Entry(self.value, self.place, subject)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.value, (dict, Mapping))

    @property
    def is_list(self) -> bool:
        return isinstance(self.value, (list, tuple, range)) or getattr(self.value, "ndim", 0) > 0

    def mapping(self, valid: Collection[str] | None = None, what: str = "key") -> dict[str, Entry]:
        """The entries under each key. Nothing at all counts as an empty mapping."""
        if self.value is None:
            return {}
        if not self.is_mapping:
            self._expected("a mapping")
        entries = {}
        for key, value in self.value.items():
            name = key if type(key) is str and key else self.child(str(key), key).text()
            entry = self.child(name, value)
            if name in entries:
                entry.refuse(f"the {what} {name!r} is repeated")
            if valid is not None and name not in valid:
                if value is None and name.partition(":")[0] in valid:
                    entry.refuse(f"{name!r} needs a space after its colon")
                entry.refuse(unknown(what, name, valid))
            entries[name] = entry
        return entries

    def fields(self, valid: Collection[str]) -> dict[str, Entry]:
        """As `mapping`, leaving out the keys that have no value."""
        return {key: entry for key, entry in self.mapping(valid).items() if entry.value is not None}

    def items(self) -> list[Entry]:
        if not self.is_list:
            self._expected("a list")
        return [self.child(index, value) for index, value in enumerate(self.value)]

    def text(self) -> str:
        if not isinstance(self.value, _SCALARS) or self.value == "":
            self._expected("a name")
        return str(self.value)

    def names(self, what: str) -> tuple[str, ...]:
        """A list of distinct names."""
        if self.is_list and all(type(name) is str and name for name in self.value):
            names = tuple(self.value)
        else:
            names = tuple(item.text() for item in self.items())
        if len(set(names)) < len(names):
            self.refuse(f"the {what} {Counter(names).most_common(1)[0][0]!r} is repeated")
        return names

    def flag(self) -> bool:
        if not isinstance(self.value, _SCALARS) or str(self.value).lower() not in _FLAGS:
            self._expected("true or false")
        return _FLAGS[str(self.value).lower()]

    def number(self) -> float:
        """A finite number, which text may spell as `0.25`, `1e-3` or `1/3`."""
        try:
            if isinstance(self.value, str) and "/" in self.value:
                above, below = self.value.split("/")
                number = float(above) / float(below)
            else:
                number = float(self.value)
        except (TypeError, ValueError, ArithmeticError):
            self._expected("a number")
        if not math.isfinite(number):
            self._expected("a finite number")
        return number

    def _expected(self, what: str) -> NoReturn:
        given = "a mapping" if self.is_mapping else "a list" if self.is_list else repr(self.value)[:80]
        key = next((key for key in reversed(self.place) if isinstance(key, str)), None)
        under = f" under {key!r}" if key else ""
        self.refuse(f"expected {what}{under}, found {'nothing' if self.value is None else given}")


def _nested(labelled: Any) -> Any:
    rows = labelled.tolist() if labelled.ndim == 1 else [_nested(row) for _, row in labelled.iterrows()]
    if type(labelled.index).__name__ == "RangeIndex" and labelled.index.start == 0:
        return rows
    if labelled.index.has_duplicates:
        raise ModelError(f"the label {labelled.index[labelled.index.duplicated()][0]!r} is repeated")
    nested: dict[Any, Any] = {}
    for labels, row in zip(labelled.index, rows, strict=True):
        *outer, last = labels if isinstance(labels, tuple) else (labels,)
        reduce(lambda level, label: level.setdefault(label, {}), outer, nested)[last] = row
    return nested
