"""A program of sums and maxima over probabilities and utilities, which the kernel of this name runs."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints, log
from pgm_engine.engines.junction.layout import Shapes
from pgm_engine.engines.junction.schedule import Contraction, Scope, schedule
from pgm_engine.kernels.junction.expectations import PROBABILITY, UTILITY, evaluate
from pgm_engine.kernels.semiring import LOG_SUM, SUM_PRODUCT, TINY, Semiring, is_linear, one, zero

_TINY = 64
"""Among so few joint states, the tensors are multiplied in the order given."""
_FEW_CELLS = 256
"""Among so few joint states, no order is worth looking for."""


class Tensor(NamedTuple):
    """Cells in the arena, in row-major order."""

    address: int
    scope: Scope


UNIT = Tensor(0, ())
"""Probability 1 and utility 0."""


class Expectation(NamedTuple):
    """The contractions that multiply some tensors, and sum out all variables but `keep`."""

    tensors: Sequence[Tensor]
    keep: Scope
    steps: list[Contraction]
    products: int


class Expectations:
    """Shapes only. All the inputs are added first, in the order of `Inputs`, and then the steps.

    `hint` is an elimination order that is worth a try.
    """

    def __init__(self, cards: Sequence[int], hint: Sequence[int] = ()) -> None:
        self.cards, self.hint = cards, hint
        self.cells, self.products = 1, 0
        self._steps: list[tuple[int, ...]] = []
        self._axes: list[tuple[int, int, int]] = []

    def size(self, scope: Iterable[int]) -> int:
        return math.prod(map(self.cards.__getitem__, scope))

    def tensor(self, scope: Scope) -> Tensor:
        """Make room for an input or a result. It has no axis for a variable with one state."""
        tensor = Tensor(self.cells, tuple([v for v in scope if self.cards[v] > 1]))
        self.cells += self.size(scope)
        return tensor

    def plan(self, tensors: Sequence[Tensor], keep: Scope) -> Expectation:
        scopes = [tensor.scope for tensor in tensors]
        variables = tuple(sorted({v for scope in scopes for v in scope}))
        if (cells := self.size(variables)) <= _TINY or len(scopes) < 3:
            steps = _in_turn(scopes, keep)
        elif cells <= _FEW_CELLS:
            steps = schedule(self.cards, scopes, variables, keep).steps
        else:
            order = Shapes(tuple(self.cards), (), tuple(scopes), keep).order(0.1, self.hint)
            steps = schedule(self.cards, scopes, order, keep).steps
        held = [*scopes, *[step.scope for step in steps]]
        return Expectation(tensors, keep, steps, sum([self.size({*held[a], *held[b]}) for a, b, _ in steps]))

    def add(self, expectation: Expectation) -> Tensor:
        tensors, keep, steps, _ = expectation
        tensors = list(tensors) or [UNIT]
        for a, b, scope in steps[:-1]:
            tensors.append(self.step(tensors[a], tensors[b], tuple(sorted(scope))))
        last = (tensors[steps[-1].left], tensors[steps[-1].right]) if steps else (tensors[0], UNIT)
        return self.step(*last, keep)

    def step(self, a: Tensor, b: Tensor, keep: Scope, maximise: bool = False) -> Tensor:
        """The product of two tensors, with all variables but `keep` summed out or maximised over."""
        out, first, cards = self.tensor(keep), len(self._axes), self.cards
        gone = sorted({*a.scope, *b.scope}.difference(keep))
        a_stride, b_stride = self._strides(a.scope).get, self._strides(b.scope).get
        for v in (*out.scope, *gone):
            self._axes.append((cards[v], a_stride(v, 0), b_stride(v, 0)))
        cells, terms = self.cells - out.address, self.size(gone)
        self._steps.append(
            (out.address, a.address, b.address, cells, terms, first, len(self._axes), maximise)
        )
        self.products += cells * terms
        return out

    def _strides(self, scope: Scope) -> dict[int, int]:
        strides, stride = {}, 1
        for v in reversed(scope):
            strides[v] = stride
            stride *= self.cards[v]
        return strides

    @property
    def bytes(self) -> int:
        return 16 * self.cells + 300 * len(self._steps) + 100 * len(self._axes)

    @cached_property
    def _program(self) -> tuple[Ints, Ints]:
        return np.array(self._steps, dtype=np.int64), np.array(self._axes, dtype=np.int64).reshape(-1, 3)

    def run(self, inputs: Inputs) -> Evaluated:
        """In plain probabilities, or in logarithms if those leave their range."""
        arena, run = np.empty((self.cells, 2)), evaluate.sized(10 * self.products)
        for semiring in (SUM_PRODUCT, LOG_SUM):
            packed = inputs.packed(semiring)
            arena[: len(packed)] = packed
            if run(semiring, *self._program, arena):
                break
        return Evaluated(arena, semiring, self.cards)


def _in_turn(scopes: list[Scope], keep: Scope) -> list[Contraction]:
    """Multiply from left to right, and sum a variable out after the last tensor that has it."""
    last = {v: k for k, scope in enumerate(scopes) for v in scope} | dict.fromkeys(keep, len(scopes))
    steps = list[Contraction]()
    for k in range(1, len(scopes)):
        left, held = (len(scopes) + k - 2, steps[-1].scope) if steps else (0, scopes[0])
        steps.append(Contraction(left, k, frozenset([v for v in (*held, *scopes[k]) if last[v] > k])))
    return steps


class Inputs:
    """The numbers of a program's inputs. Likelihoods are logarithms, and may have any scale."""

    def __init__(
        self, tables: Sequence[Floats], likelihoods: Sequence[Floats], utilities: Sequence[Floats]
    ) -> None:
        self._tables, self._utilities = tables, utilities
        self._likelihoods = [x - x.max() if x.max() > -np.inf else x for x in likelihoods]
        self._packed: dict[Semiring, Floats] = {}

    def packed(self, semiring: Semiring) -> Floats:
        """(cells, 2) as they lie at the start of the arena, after the unit."""
        if semiring not in self._packed:
            tables, logs, utilities = (
                np.concatenate([np.empty(0), *(x.ravel() for x in arrays)])
                for arrays in (self._tables, self._likelihoods, self._utilities)
            )
            # A weight that underflows must not pass for an impossible one.
            weights = np.maximum(np.exp(logs), TINY * (logs > -np.inf))
            start = 1 + len(tables) + len(logs)
            packed = np.zeros((start + len(utilities), 2))
            packed[:, PROBABILITY] = one(semiring)
            packed[1:start, PROBABILITY] = np.concatenate(
                [tables, weights] if is_linear(semiring) else [log(tables), logs]
            )
            packed[start:, UTILITY] = utilities
            self._packed[semiring] = packed
        return self._packed[semiring]


class Evaluated(NamedTuple):
    """The arena after a run."""

    arena: Floats
    semiring: Semiring
    cards: Sequence[int]

    def scalar(self, tensor: Tensor) -> float | None:
        """The expected utility in a tensor of one cell, or None if its probability is zero."""
        p, u = self.arena[tensor.address].tolist()
        return None if p == zero(self.semiring) else u

    def utilities(self, tensor: Tensor) -> Floats:
        """(*scope) the expected utility given each joint state."""
        return self._column(tensor, UTILITY)

    def possible(self, tensor: Tensor) -> Flags:
        """(*scope) whether each joint state has any probability."""
        return np.asarray(self._column(tensor, PROBABILITY) != zero(self.semiring))

    def _column(self, tensor: Tensor, column: int) -> Floats:
        shape = [self.cards[v] for v in tensor.scope]
        return self.arena[tensor.address : tensor.address + math.prod(shape), column].reshape(shape)
