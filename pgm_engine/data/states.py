"""A variable's states, found from the columns that hold it."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from pgm_engine.data.labels import as_number, fold
from pgm_engine.errors import DataError, listing


class StatesError(DataError):
    """A column cannot give its variable's states. `cause` says why, without the advice on model files."""

    cause: str = ""


class SpellingError(StatesError):
    """It has two spellings of what may be one label."""


class Held(NamedTuple):
    """What one column holds."""

    labels: list[str]
    """Those in its rows."""
    cells: int
    declared: list[str] | None = None
    """A categorical's own, in its order."""
    bare: bool = False
    """Whether it came as a bare sequence, and not in a table."""


def find_states(
    columns: Sequence[Held], name: str, ordered: bool = True, doubting: bool = True
) -> tuple[str, ...]:
    """The labels in some columns: if `ordered`, as their shared categories run, else by number or text.

    If `doubting`, what looks like an id or a measurement is refused.
    """
    declared = columns[0].declared
    if not ordered or any(column.declared != declared for column in columns):
        declared = None
    seen_labels = declared or [label for column in columns for label in column.labels]
    if not seen_labels:
        cause = f"the column {name!r} is empty"
        raise StatesError(
            f"{cause}, so it cannot give the node's states; list them in the model", cause=cause, column=name
        )
    if (
        not declared
        and all(column.bare for column in columns)
        and all(len(label) == 1 for label in seen_labels)
    ):
        return tuple(sorted(set(seen_labels)))  # the characters of a text
    if not declared:  # some systems save an accent as a character of its own
        seen_labels = [unicodedata.normalize("NFC", label) for label in seen_labels]
    sizes = {label: as_number(label) for label in seen_labels}
    numeric = None not in sizes.values()
    fractional = numeric and any("." in label for label in sizes)
    unique = len(sizes) > 0.9 * sum(column.cells for column in columns)
    if doubting and len(sizes) > 20 and (fractional or unique):
        advice = (
            "a measurement, give its node 'type: gaussian' or 'cuts'" if numeric else "an id, leave it out"
        )
        cause = f"the column {name!r} has {len(sizes):,} different values ({listing(sizes, 3)})"
        raise StatesError(f"{cause}. If it is {advice}", cause=cause, column=name)
    if declared:
        return tuple(sizes)
    spellings: dict[str | Decimal, str] = {}
    for label, size in sorted(sizes.items()):
        other = spellings.setdefault(fold(label) or label if size is None else size, label)
        if other != label and fold(label) not in ("true", "false"):
            first, second = sorted((other, label), key=seen_labels.index)
            cause = f"the column {name!r} has both {first!r} and {second!r}"
            advice = "If they are one value, spell them alike; if they are two, list the states in the model"
            raise SpellingError(f"{cause}. {advice}", cause=cause, column=name)
    return tuple(spellings[size] for size in sorted(spellings)) if numeric else tuple(spellings.values())
