"""Disjoint sets. SciPy's and networkx's would each cost a short job more to import than it takes to run."""

from __future__ import annotations

from collections.abc import Iterable


class UnionFind(dict[str, str]):
    """Sets of names. Its keys are the names that it has met."""

    def find(self, name: str) -> str:
        """The name that stands for the set."""
        while self.setdefault(name, name) != name:
            self[name] = self[self[name]]
            name = self[name]
        return name

    def union(self, names: Iterable[str]) -> None:
        roots = [self.find(name) for name in names]
        for root in roots:
            self[root] = roots[0]
