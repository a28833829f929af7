"""The states that the zeros of some tables leave possible."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.engines.junction.layout import Shapes

Domains = tuple[tuple[int, tuple[int, ...]], ...]
"""Each variable that has lost some states, with those that it keeps."""


def possible_states(shapes: Shapes, tables: Sequence[Floats]) -> Domains:
    """Arc consistency: a state goes once some table has only zeros for it, among the states that are left.

    The variables of a joint keep all their states.
    """
    domains: dict[int, tuple[int, ...]] = {}
    pending = {k for k, table in enumerate(tables) if not table.all()}
    holders = defaultdict(list)
    for k in pending:
        for v in shapes.tables[k]:
            holders[v].append(k)
    while pending:
        scope, table = shapes.tables[k := pending.pop()], tables[k]
        for axis, v in enumerate(scope):
            table = table.take(domains[v], axis) if v in domains else table
        for axis, v in enumerate(scope):
            used = table.any(axis=(*range(axis), *range(axis + 1, len(scope))))
            # If nothing is possible, any one state shows that.
            if len(kept := np.flatnonzero(used).tolist() or [0]) < (length := table.shape[axis]):
                states = domains.get(v, range(length))
                domains[v] = tuple(states[state] for state in kept)
                pending.update(holders[v])
    return tuple((v, states) for v, states in sorted(domains.items()) if v not in shapes.keep)
