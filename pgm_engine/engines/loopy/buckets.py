"""Bucket elimination, whose tables let the variables be drawn in the reverse order.

A bucket too large for one table is split into mini-buckets (Dechter and Rish, 2003), and in each, loopy
messages stand in for the others. As in EPIS-BN (Yuan and Druzdzel, 2003), small probabilities that rest on
those messages are raised to a floor.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from pgm_engine.arrays import Floats, log, log_sum
from pgm_engine.engines.loopy.engine import Beliefs
from pgm_engine.engines.potentials import Potential
from pgm_engine.kernels.families import Families, families
from pgm_engine.kernels.loopy.proposal import LEAST_WEIGHT, Conditionals
from pgm_engine.resources import require_memory

_MOST_TAIL = 0.1


class _Part(NamedTuple):
    """A potential, with the sum of the messages that the original ones in it send to each variable."""

    potential: Potential
    messages: dict[int, Floats]
    exact: bool


class Buckets:
    """Eliminates in a given `order`. A mini-bucket has more than `most` cells only if one potential has."""

    def __init__(
        self, cards: Sequence[int], order: Sequence[int], most: float, memory_limit: float | None
    ) -> None:
        self._cards, self._order, self._most = cards, order, most
        self.spare = memory_limit
        """What is left of the limit."""
        self.impossible = False
        """Whether some product has proved to be 0 everywhere."""

    def conditionals(
        self, potentials: Sequence[Potential], beliefs: Beliefs | None = None, exact: bool = True
    ) -> Conditionals:
        """`beliefs` are needed if a bucket is split. Unless the potentials are `exact`, all have floors."""
        turns, buckets = {v: k for k, v in enumerate(self._order)}, {v: list[_Part]() for v in self._order}

        def add(part: _Part) -> None:
            if part.potential.scope:
                buckets[min(part.potential.scope, key=turns.__getitem__)].append(part)
            elif part.potential.logs == -np.inf:
                self.impossible = True

        for f, potential in enumerate(potentials):
            add(_Part(potential, beliefs.messages(f) if beliefs else {}, exact))
        scopes, tables, sizes, inexact = [], [], [], []
        for v in self._order:
            groups = [self._product(v, group) for group in self._split(buckets.pop(v))]
            messages = [group.messages.pop(v, np.zeros(1)) for group in groups]
            for group, others in zip(groups, _all_but_one(messages), strict=True):
                scope, logs = group.potential
                summed = Potential(scope[:-1], log_sum(logs + others))
                add(_Part(summed, group.messages, group.exact and len(groups) == 1))
                scopes.append(scope)
                tables.append(_weights(logs))
            sizes.append(len(groups))
            inexact.append(not all(group.exact for group in groups))
        # A draw takes a raised state about once at most, however many variables it has.
        tails = min(_MOST_TAIL, 1 / max(sum(inexact), 1)) * np.array(inexact[::-1], dtype=float)
        weights, bounds = np.concatenate(tables[::-1]), np.cumsum([0, *sizes[::-1]])
        return Conditionals(families_over(self._cards, scopes[::-1]), weights, bounds, tails)

    def _split(self, parts: list[_Part]) -> list[list[_Part]]:
        """By first fit, from the largest part down."""
        groups = list[tuple[set[int], list[_Part]]]()
        for part in sorted(parts, key=lambda part: -part.potential.logs.size):
            own = set(part.potential.scope)
            for scope, group in groups:
                if own <= scope or math.prod(self._cards[v] for v in own | scope) <= self._most:
                    scope |= own
                    group.append(part)
                    break
            else:
                groups.append((own, [part]))
        return [group for _, group in groups]

    def _product(self, v: int, parts: list[_Part]) -> _Part:
        """With `v` on the last axis."""
        scope = (*sorted({u for part in parts for u in part.potential.scope} - {v}), v)
        cells = math.prod(self._cards[u] for u in scope)
        require_memory(48 * cells, self.spare, "sampling")
        self.spare = require_memory(20 * cells, self.spare, "sampling")
        messages = dict[int, Floats]()
        for part in parts:
            messages |= {u: messages.get(u, 0) + message for u, message in part.messages.items()}
        logs = reduce(np.add, [part.potential.over(scope) for part in parts])
        return _Part(Potential(scope, logs), messages, all(part.exact for part in parts))


def plain_conditionals(cards: Sequence[int], tables: Sequence[Potential]) -> Conditionals:
    """Of conditional tables that have their child last, and come parents first."""
    weights = np.concatenate([_weights(logs) for _, logs in tables])
    scopes, count = [scope for scope, _ in tables], len(tables)
    return Conditionals(families_over(cards, scopes), weights, np.arange(count + 1), np.zeros(count))


def families_over(cards: Sequence[int], scopes: Iterable[Sequence[int]]) -> Families:
    """The scopes as kernels take them, for codes that have a row for each variable."""
    return families([(v, cards[v], 0) for v in scope] for scope in scopes)


def _all_but_one(messages: list[Floats]) -> Floats:
    """(messages, states) the sum of the others, made without a subtraction."""
    rows, sums = np.array(messages), np.zeros((len(messages), len(messages[0])))
    sums[1:] += rows[:-1].cumsum(axis=0)
    sums[:-1] += rows[:0:-1].cumsum(axis=0)[::-1]
    return sums


def _weights(logs: Floats) -> Floats:
    """(cells,) with each row's largest at 1, and zeros only where the logs are -inf."""
    shifted = logs - np.nan_to_num(logs.max(axis=-1, keepdims=True), neginf=0)
    return np.asarray(np.exp(np.maximum(shifted, log(LEAST_WEIGHT))) * (logs > -np.inf)).ravel()
