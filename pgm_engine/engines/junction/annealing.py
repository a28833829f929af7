"""The search for a cheaper tree of contractions than an elimination order gave."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import count

import numpy as np

from pgm_engine.arrays import Ints
from pgm_engine.engines.junction.layout import Shapes
from pgm_engine.engines.junction.schedule import Contraction, Schedule
from pgm_engine.kernels.junction.annealing import anneal
from pgm_engine.resources import parallel_map

_TEMPERATURES = ((0.12, 0.4), (0.2, 0.08), (0.12, 0.3))
"""Where a round's two runs start. Dense graphs melt beyond 0.2, and sparse ones stay stuck below it."""
_FIRST_SWEEPS, _GROWTH = 150, 1.5
_MAX_WORDS = 1 << 20
"""A tree whose scopes would take more is left as it is."""


def scopes_of(shapes: Shapes, tree: Schedule) -> list[frozenset[int]]:
    """The variables with more than one state, of each input and then of each result."""
    single = {v for v, card in enumerate(shapes.cards) if card == 1}
    inputs = map(frozenset, (*shapes.likelihoods, *shapes.tables))
    return [scope - single for scope in (*inputs, *(step.scope for step in tree.steps))]


def annealed(shapes: Shapes, tree: Schedule, patience: Callable[[float], float]) -> Schedule:
    """The best tree of ever longer runs, each from the best so far. The same input gives the same tree.

    `patience` says how long to search in all, given that tree's cost. Both are in nanoseconds, as counted
    from the work. A tree that must sum some variables first is not searched, as rotations would mix them in.
    """
    scopes = scopes_of(shapes, tree)
    sizes = [math.prod(map(shapes.cards.__getitem__, scope)) for scope in scopes]
    operands = {t: (a, b) for t, (a, b, _) in enumerate(tree.steps, len(scopes) - len(tree.steps))}
    moving: dict[int, tuple[int, int]] = {}
    for t, (a, b) in operands.items():  # to merge inputs into something no larger is no mistake
        if a in moving or b in moving or sizes[t] > max(sizes[a], sizes[b]):
            moving[t] = a, b
    tensors = [*moving, *(t for pair in moving.values() for t in pair if t not in moving)]
    words = _words(shapes.cards, frozenset[int]().union(*(scopes[t] for t in tensors[len(moving) :])))
    if shapes.summed or len(moving) < 2 or len(tensors) * len(words) > _MAX_WORDS:
        return tree

    row = {t: k for k, t in enumerate(tensors)}
    places = {v: 64 * w + k for w, word in enumerate(words) for k, v in enumerate(word)}
    masks = (sum(1 << places[v] for v in scopes[t]).to_bytes(8 * len(words), "little") for t in tensors)
    bits = np.frombuffer(b"".join(masks), "<u8").reshape(len(tensors), -1)
    children = np.array([[row[a], row[b]] for a, b in moving.values()], dtype=np.int32)
    gain, children, bits = _search(children, bits, [shapes.cards[word[0]] for word in words], patience)
    if gain < 1.15:  # within the estimate's error
        return tree

    variables = np.zeros(64 * len(words), dtype=np.int64)
    variables[list(places.values())] = list(places)
    for t, (a, b), mask in zip(moving, children.tolist(), bits.view(np.uint8), strict=False):
        operands[t] = tensors[a], tensors[b]
        scopes[t] = frozenset(variables[np.unpackbits(mask, bitorder="little").view(bool)].tolist())
    return _depth_first(shapes.cards, operands, scopes)


def _words(cards: Sequence[int], variables: Iterable[int]) -> list[list[int]]:
    """The variables in groups of up to 64 that have the same number of states."""
    alike = defaultdict(list)
    for v in sorted(variables):
        alike[cards[v]].append(v)
    return [group[k : k + 64] for group in alike.values() for k in range(0, len(group), 64)]


def _search(
    children: Ints, bits: Ints, cards: list[int], patience: Callable[[float], float]
) -> tuple[float, Ints, Ints]:
    """How many times cheaper the best tree is, and that tree."""
    with np.errstate(over="ignore"):
        powers = np.array(cards, dtype=np.float64)[:, None] ** np.arange(65)
    sweep = len(children) * (9 + 0.7 * len(cards))

    def run(start: tuple[Ints, Ints], sweeps: int, heat: float) -> tuple[float, tuple[Ints, Ints]]:
        tree, costs = (start[0].copy(), start[1].copy()), np.empty(len(children))
        return anneal.sized(sweeps * sweep)(*tree, powers, costs, np.linspace(heat, 0, sweeps), sweeps), tree

    (cost, best), spent = run((children, bits), 0, 0), 0.0
    first = cost
    for turn in count():
        sweeps = int(min(_FIRST_SWEEPS * _GROWTH**turn, (patience(cost) - spent) / (2 * sweep)))
        if sweeps < _FIRST_SWEEPS * _GROWTH**turn / 3:
            break
        runs = parallel_map(partial(run, best, sweeps), _TEMPERATURES[turn % len(_TEMPERATURES)])
        cost, best = min((cost, best), *runs, key=lambda run: run[0])
        spent += 2 * sweeps * sweep
    return first / cost, *best


def _depth_first(
    cards: Sequence[int], operands: dict[int, tuple[int, int]], scopes: list[frozenset[int]]
) -> Schedule:
    """The larger operand is worked out last, so that it is still in the cache when it is used."""
    inputs, sizes = len(scopes) - len(operands), [math.prod(map(cards.__getitem__, s)) for s in scopes]
    pending, backwards = [len(scopes) - 1], []
    while pending:
        if (t := pending.pop()) >= inputs:
            small, large = sorted(operands[t], key=sizes.__getitem__)
            backwards.append((t, large, small))
            pending += small, large
    numbers = {t: len(scopes) - 1 - k for k, (t, _, _) in enumerate(backwards)}
    steps = [Contraction(numbers.get(a, a), numbers.get(b, b), scopes[t]) for t, a, b in reversed(backwards)]
    return Schedule(steps, 0)
