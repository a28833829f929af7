"""A node's `cuts`: the numbers that part its states."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from pgm_engine.documents.entry import Entry
from pgm_engine.errors import ModelError
from pgm_engine.model.node import Node


def read_cuts(entry: Entry, states: tuple[str, ...]) -> tuple[tuple[float, ...], tuple[str, ...]]:
    """The cuts, and the states, which are named after the cuts if none are listed."""
    cuts = tuple([item.number() + 0.0 for item in entry.items()])
    if not cuts:
        entry.refuse("'cuts' is empty")
    for low, high in pairwise(cuts):
        if high <= low:
            entry.refuse(f"the cuts must rise, and {_text(high)} follows {_text(low)}")
    if states and len(states) != len(cuts) + 1:
        entry.refuse(f"{len(cuts)} cuts make {len(cuts) + 1} states, and {len(states)} are listed")
    if (k := misplaced_label(states, cuts)) is not None:
        entry.refuse(
            f"the state {states[k]!r} is a number outside its own interval, {interval_labels(cuts)[k]}, so "
            "data could mean either. Rename the states, or leave them out"
        )
    return cuts, states or interval_labels(cuts)


def read_bounds(entry: Entry, cuts: tuple[float, ...]) -> tuple[float, ...]:
    """The outer ends of the intervals, which may be `-inf` and `inf`."""
    ends = list(entry.items())
    if len(ends) != 2 or not cuts:
        entry.refuse("'bounds' is for a node with cuts, and is two numbers")
    low, high = (
        far if str(end.value).replace(".", "") == str(far) else end.number()
        for end, far in zip(ends, (-math.inf, math.inf), strict=True)
    )
    if low >= cuts[0] or high <= cuts[-1]:
        entry.refuse("the bounds must lie below the first cut and above the last")
    return (low, high) if math.isfinite(low) or math.isfinite(high) else ()


def interval_labels(cuts: Sequence[float]) -> tuple[str, ...]:
    texts = list(map(_text, cuts))
    return f"below {texts[0]}", *(f"{a} to {b}" for a, b in pairwise(texts)), f"{texts[-1]} and above"


def misplaced_label(states: Sequence[str], cuts: Sequence[float]) -> int | None:
    """The first state whose label, read as a number, would fall into another's interval."""
    numbers = enumerate(map(as_float, states))
    return next((k for k, x in numbers if not math.isnan(x) and bisect_right(cuts, x) != k), None)


def as_float(value: object) -> float:
    """The number that a value is or spells, or NaN. Through its text, a float32 0.7 is not below 0.7."""
    if isinstance(value, float):
        return value
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    try:
        return math.nan if "_" in text else float(text)
    except ValueError:
        return math.nan


def with_new_cuts(node: Node | None, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Changes to a node's fields, such that no label is left on another interval than it names."""
    if node and node.cuts:
        if "cuts" in fields:
            stale = fields["cuts"] is not None and node.states == interval_labels(node.cuts)
            return {"bounds": None, **({"states": None} if stale else {}), **fields}
        states = Entry(fields.get("states"))
        labels = tuple(map(str, states.value)) if states.is_list else ()
        if labels != node.states and sorted(labels) == sorted(node.states):
            raise ModelError(f"node {node.name!r}: its states follow its cuts, so their order cannot change")
    return dict(fields)


def relabelled(node: Node, changes: Mapping[str, object]) -> Node:
    """The node with the labels that new cuts give its intervals, for its children's rows to follow."""
    if node.cuts and changes.get("cuts") is not None and changes.get("states", ()) is None:
        entry = Entry(changes["cuts"], ("nodes", node.name, "cuts")).about(f"node {node.name!r}")
        if len(labels := read_cuts(entry, ())[1]) == len(node.states):
            return node.replace(states=labels)
    return node


def _text(cut: float) -> str:
    return repr(cut).removesuffix(".0")
