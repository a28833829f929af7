"""What a learned graph must have, and may have."""

from __future__ import annotations

import graphlib
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from pgm_engine.arrays import Flags
from pgm_engine.data.labels import Matcher
from pgm_engine.documents.nesting import MAX_PARENTS
from pgm_engine.errors import Argument, ModelError, TooLargeError, listing, whole_number
from pgm_engine.kernels.structure import MAX_FAMILY_CELLS

Arcs = Iterable[tuple[str, str]]


class Constraints(NamedTuple):
    """Matrices are (child, parent)."""

    required: Flags
    allowed: Flags
    most_parents: int


def read_constraints(
    names: Matcher, cards: Sequence[int], required: Arcs, forbidden: Arcs, max_parents: int | None
) -> Constraints:
    """Constraints from (parent, child) pairs. Those that contradict each other are refused."""
    labels = names.labels
    most = MAX_PARENTS
    if max_parents is not None:
        most = min(whole_number(max_parents, Argument("max_parents"), 0), MAX_PARENTS)
    needed, banned = _matrix(names, required, "required"), _matrix(names, forbidden, "forbidden")
    if (needed & banned).any():
        child, parent = np.argwhere(needed & banned)[0]
        raise ModelError(f"the arc {labels[parent]} -> {labels[child]} is both required and forbidden")
    parents = {labels[child]: [labels[p] for p in row.nonzero()[0]] for child, row in enumerate(needed)}
    try:
        graphlib.TopologicalSorter(parents).prepare()
    except graphlib.CycleError as error:
        raise ModelError(f"the required arcs form a cycle: {' -> '.join(error.args[1])}") from None
    for name, given in parents.items():
        if len(given) > most:
            raise ModelError(
                f"{name!r} is required to have the parents {listing(given)}, and may have only {most}"
            )
        if (cells := math.prod(cards[names.exact[v]] for v in (*given, name))) > MAX_FAMILY_CELLS:
            raise TooLargeError(
                f"the required parents give {name!r} {cells:,} cells, and the limit is {MAX_FAMILY_CELLS:,}"
            )
    return Constraints(needed, ~banned & ~np.eye(len(labels), dtype=bool), most)


def _matrix(names: Matcher, arcs: Arcs, what: str) -> Flags:
    matrix = np.zeros((len(names.labels), len(names.labels)), dtype=bool)
    if arcs is None:
        return matrix
    for arc in arcs if isinstance(arcs, Iterable) else [arcs]:
        if not isinstance(arc, tuple | list) or len(arc) != 2:
            raise ModelError(f"{what} is a list of (parent, child) pairs, and {arc!r} is not one")
        parent, child = (names.exact[names.name(name, "column")] for name in arc)
        matrix[child, parent] = True
    return matrix
