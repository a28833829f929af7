"""Tables of logarithms over numbered variables, for the engines that need no junction tree."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pgm_engine.arrays import Floats


class Potential(NamedTuple):
    """`logs` has an axis for each variable of the `scope`."""

    scope: tuple[int, ...]
    logs: Floats

    def over(self, scope: Sequence[int]) -> Floats:
        """A view of the logs that broadcasts against a table over a scope that includes its own."""
        own = self.scope
        turned = self.logs.transpose([own.index(v) for v in scope if v in own])
        return turned[tuple([slice(None) if v in own else None for v in scope])]


def merged(potentials: Iterable[Potential]) -> list[Potential]:
    """The same product, in which no scope lies within another. That removes the shortest loops."""
    kept, holders = list[Potential](), defaultdict[int, list[int]](list)
    for potential in sorted(potentials, key=lambda p: -len(p.scope)):
        own = set(potential.scope)
        for k in min([holders[v] for v in own], key=len):
            scope, logs = kept[k]
            if own.issubset(scope):
                kept[k] = Potential(scope, logs + potential.over(scope))
                break
        else:
            for v in own:
                holders[v].append(len(kept))
            kept.append(potential)
    return kept
