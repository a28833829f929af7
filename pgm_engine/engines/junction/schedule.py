"""From an elimination order to a binary tree of contractions.

This is Shenoy-Shafer propagation on a binary join tree: each clique's work is split into products of
two tensors, so only messages are stored and nothing is ever divided.
"""

from __future__ import annotations

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import combinations
from typing import NamedTuple

Scope = tuple[int, ...]

_FEW = 8
"""Up to this many tensors in a bucket, every pair is considered."""


class Contraction(NamedTuple):
    """The product of two tensors, summed down to `scope`. Results are numbered after the inputs."""

    left: int
    right: int
    scope: frozenset[int]


class Schedule(NamedTuple):
    steps: list[Contraction]
    """Depth first."""
    summing: int
    """How many steps at the start sum even when the rest maximise."""


def schedule(
    cards: Sequence[int],
    inputs: Sequence[Scope],
    order: Sequence[int],
    keep: Collection[int],
    first: Collection[int] = (),
) -> Schedule:
    """Contractions, depth first, that multiply the inputs and sum out all variables but `keep`.

    The variables in `first` are summed out by the leading steps, whose number is also returned, and
    which sum out nothing else.
    """
    scopes = [frozenset([v for v in scope if cards[v] > 1]) for scope in inputs]
    shared = Counter([v for scope in scopes if len(scope) > 1 for v in scope])
    # A vector over a shared variable waits, and then joins the smallest tensor that has its variable.
    vectors = {t: min(scope) for t, scope in enumerate(scopes) if len(scope) == 1 and shared[min(scope)] > 1}
    tree = _Tree(cards, scopes, [t for t in range(len(scopes)) if t not in vectors])
    if first:
        tree.eliminate([v for v in order if v in first], keep=set(range(len(cards))).difference(first))
    leading = [t for t in sorted(tree.live) if t in tree.operands]
    tree.eliminate(order, keep)
    root = tree.merge_all(tree.live)

    by_size = sorted(range(len(scopes)), key=tree.sizes.__getitem__, reverse=True)
    smallest = {v: t for t in by_size if t not in vectors for v in scopes[t]}
    absorbed = defaultdict(list)
    for t, variable in vectors.items():
        absorbed[smallest[variable]].append(t)

    steps: list[Contraction] = []
    numbers: dict[int, int] = {}

    def emit(pending: list[int]) -> int:
        while pending:
            if (t := pending.pop()) in numbers:
                continue
            number = t
            if t >= len(inputs):
                a, b = tree.operands[t]
                if a not in numbers or b not in numbers:
                    pending += t, a, b
                    continue
                number = len(inputs) + len(steps)
                steps.append(Contraction(numbers[a], numbers[b], scopes[t]))
            for vector in absorbed.get(t, ()):
                steps.append(Contraction(number, vector, scopes[t]))
                number = len(inputs) + len(steps) - 1
            numbers[t] = number
        return len(steps)

    summing = emit(leading)
    emit([root])
    return Schedule(steps, summing)


class _Tree:
    """Tensors being merged in pairs. A variable is summed out as soon as no other tensor has it."""

    def __init__(self, cards: Sequence[int], scopes: list[frozenset[int]], live: Iterable[int]) -> None:
        self.cards, self.scopes = cards, scopes
        self.keep: Collection[int] = ()
        self.sizes = [self.size(scope) for scope in scopes]
        self.operands: dict[int, tuple[int, int]] = {}
        self.live = set(live)
        self.holders: list[set[int]] = [set() for _ in cards]
        for t in self.live:
            for v in scopes[t]:
                self.holders[v].add(t)

    def size(self, scope: Iterable[int]) -> int:
        return math.prod(map(self.cards.__getitem__, scope))

    def eliminate(self, order: Iterable[int], keep: Collection[int]) -> None:
        self.keep = keep
        for variable in order:
            if len(self.holders[variable]) > 1 and variable not in keep:
                self.merge_all(self.holders[variable])

    def merge(self, a: int, b: int) -> int:
        t, kept = len(self.scopes), []
        for v in self.scopes[a] | self.scopes[b]:
            holders = self.holders[v]
            holders.discard(a)
            holders.discard(b)
            if holders or v in self.keep:
                holders.add(t)
                kept.append(v)
        self.scopes.append(frozenset(kept))
        self.sizes.append(self.size(kept))
        # The larger operand is worked out last, so that it is still in the cache when it is used.
        self.operands[t] = (a, b) if self.sizes[a] > self.sizes[b] else (b, a)
        self.live.difference_update((a, b))
        self.live.add(t)
        return t

    def merge_all(self, tensors: Iterable[int]) -> int:
        """Merge a bucket into one tensor, cheapest products first."""
        bucket = sorted(tensors)
        if len(bucket) > _FEW:
            alike: dict[frozenset[int], int] = {}
            for t in bucket:
                twin = alike.get(self.scopes[t])
                alike[self.scopes[t]] = t if twin is None else self.merge(twin, t)
            heap = sorted((self.sizes[t], t) for t in alike.values())
            while len(heap) > _FEW:
                t = self.merge(heapq.heappop(heap)[1], heapq.heappop(heap)[1])
                heapq.heappush(heap, (self.sizes[t], t))
            bucket = [t for _, t in heap]
        while len(bucket) > 2:
            pair = min(
                combinations(bucket, 2), key=lambda p: self.size(self.scopes[p[0]] | self.scopes[p[1]])
            )
            bucket = [*(t for t in bucket if t not in pair), self.merge(*pair)]
        return self.merge(*bucket) if len(bucket) == 2 else next(iter(bucket), -1)
