"""Decision and utility nodes, which make a network an influence diagram."""

from __future__ import annotations

import graphlib
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING

from pgm_engine.cpds import CPD, Table
from pgm_engine.cpds.utility import Utility
from pgm_engine.documents.entry import Entry
from pgm_engine.errors import listing

if TYPE_CHECKING:
    from pgm_engine.model.network import DirectedModel

_SHARED_KEYS = ("type", "parents", "description", "label", "position")
_KEYS = {"decision": (*_SHARED_KEYS, "states", "cuts", "bounds"), "utility": (*_SHARED_KEYS, "utility")}
BLANKS: dict[str, CPD] = {"decision": Table(), "utility": Utility()}
"""By role, what such a node holds in the place of a CPD. A decision's table stays blank."""


def role_in(fields: Mapping[str, Entry]) -> str | None:
    """`decision` or `utility`, if that is the node's type."""
    role = fields["type"].value if "type" in fields else None
    return role if isinstance(role, str) and role in BLANKS else None


def check_fields(role: str, fields: Mapping[str, Entry], entry: Entry) -> None:
    for key, item in fields.items():
        if key not in _KEYS[role]:
            item.refuse(f"a {role} node has no {key!r}; its keys are {listing(_KEYS[role])}")
    if role == "decision" and not fields.keys() & {"states", "cuts"}:
        entry.refuse("a decision needs its options, under 'states'")


def knowledge(
    model: DirectedModel, index: Mapping[str, int], told: Sequence[tuple[str, str]] = ()
) -> dict[str, int]:
    """What each decision knows: its parents, the decisions among its ancestors, and all that those knew.

    Each set is an integer, with the bit `index[name]` for each member, as the sets of a long process overlap.
    `told` are further arcs, each from a variable to a decision.
    """
    parents, order = dict[str, Sequence[str]](model.parents), model.order
    if told:
        for name, decision in told:
            parents[decision] = *parents[decision], name
        order = tuple(graphlib.TopologicalSorter(parents).static_order())
    known, passed_on = dict[str, int](), dict.fromkeys(order, 0)
    for name in order:
        for parent in parents[name]:
            passed_on[name] |= passed_on[parent]
        if model.nodes[name].role == "decision":
            known[name] = reduce(or_, (1 << index[parent] for parent in parents[name]), passed_on[name])
            passed_on[name] = known[name] | 1 << index[name]
    return known
