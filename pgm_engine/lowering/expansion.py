"""A hierarchy with every call written out: its flat states, and the arcs of one step.

A step runs up through the exits of some levels, across one move, and down through the starts of the
levels below. Each calling state on the way is a pair of silent nodes, one for "my machine has exited" and
one for "I have been entered". So the arcs are the machines' own, copied once for each calling path.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from pgm_engine.arrays import Floats, Ints, log, sum_by
from pgm_engine.engines.chain.transitions import Arcs
from pgm_engine.interrupts import stable_order
from pgm_engine.model import HierarchicalHMM
from pgm_engine.model.hierarchical import Position

PAIR_BYTES = 150
"""What `join_routes` takes for each pair of flat states that it joins."""


class Cells:
    """All machines' `start` and `next` numbers as one vector, with a last cell that is always 1."""

    def __init__(self, model: HierarchicalHMM) -> None:
        self.of: dict[str, Ints] = {}
        """Each CPD's cells, shaped as its table."""
        self.unit = 0
        for name, machine in model.machines.items():
            for key, allowed in ((f"{name}.start", machine.may_start), (f"{name}.next", machine.may_move)):
                self.of[key] = self.unit + np.arange(allowed.size).reshape(allowed.shape)
                self.unit += allowed.size

    def logs(self, cpds: Mapping[str, Any]) -> Floats:
        return log(np.concatenate([*(cpds[key].table.ravel() for key in self.of), [1]]))

    def statistics(self, *counted: tuple[Ints, Floats]) -> dict[str, Floats]:
        """Each CPD's counts, pooled from pairs of cells and their counts."""
        pairs = [np.broadcast_arrays(cells, counts) for cells, counts in counted]
        cells, counts = (
            np.concatenate([part.ravel() for part in parts]) for parts in zip(*pairs, strict=True)
        )
        total = sum_by(cells, counts, [self.unit + 1])
        return {key: total[cells] for key, cells in self.of.items()}


class Expansion:
    """Get it with `model.derived(Expansion)`. Flat states come in the order of the labels of `state`."""

    def __init__(self, model: HierarchicalHMM) -> None:
        self.states, self.cells = model.flat_size, model.derived(Cells)
        machines, shape = model.machines, (len(model.levels), self.states)
        self.positions = np.zeros(shape, dtype=np.int32)
        """(levels, flat states) the code of each level."""
        self.starts, self.exits = np.full(shape, self.cells.unit), np.full(shape, self.cells.unit)
        """(levels, flat states) the cells whose product starts, or ends, a sequence in each flat state."""
        callers = sum(model.copies[name] * (len(m.states) - len(m.emitters)) for name, m in machines.items())
        self.silent, numbered = 2 * callers, 0
        middle = self.states + callers  # the "exited" nodes count down from here, and the "entered" ones up
        arcs: list[Ints] = []

        def add(sources: Any, targets: Any, cells: Any, level: int, crosses: Any) -> None:
            arcs.append(
                np.stack([x.ravel() for x in np.broadcast_arrays(sources, targets, cells, level, crosses)])
            )

        # For each copy of a machine at this level: its first flat state, its caller's number, and whether
        # some caller above it can follow itself.
        copies = {model.root: [np.array([[0], [-1], [0]])]}
        codes = [{position: k for k, position in enumerate(level)} for level in model.levels]
        for d in range(len(model.levels)):
            below = defaultdict(list)
            for name, parts in copies.items():
                machine, (first, caller, looped) = machines[name], np.hstack(parts)[:, :, None]
                start, moves = self.cells.of[f"{name}.start"], self.cells.of[f"{name}.next"]
                widths = np.array([model.flat_sizes[callee] if callee else 1 for callee in machine.calls])
                leaf, own = first + np.cumsum(widths) - widths, np.repeat(np.arange(len(widths)), widths)
                flat = first + np.arange(len(own))
                self.positions[d, flat] = codes[d][Position(name, 0)] + own
                self.starts[d, flat], self.exits[d, flat] = start[own], moves[own, -1]
                done, entered = leaf.copy(), leaf + self.states + self.silent
                for k, callee in enumerate(machine.calls):
                    if callee:
                        numbers, numbered = numbered + np.arange(len(leaf)), numbered + len(leaf)
                        done[:, k], entered[:, k] = middle - 1 - numbers, middle + numbers
                        below[callee].append(
                            np.stack([leaf[:, k], numbers, looped[:, 0] | machine.may_move[k, k]])
                        )
                    else:
                        for lower in range(d + 1, len(codes)):
                            self.positions[lower, leaf[:, k]] = codes[lower][Position(name, k, True)]
                i, j = np.nonzero(machine.may_move[:, :-1])
                add(done[:, i], entered[:, j], moves[i, j], d + 1, (i != j) & (looped == 0))
                if d:
                    i, j = np.flatnonzero(machine.may_move[:, -1]), np.flatnonzero(machine.may_start)
                    add(done[:, i], middle - 1 - caller, moves[i, -1], 0, False)
                    add(middle + caller, entered[:, j], start[j], 0, False)
            copies = below
        self.sources, self.targets, self.arc_cells, self.levels, only_route = np.hstack(arcs)
        """For each arc. `levels` is the level of a move, and 0 for an exit or a start."""
        self._only_route = only_route.astype(bool)

    def arcs(self, logs: Floats) -> Arcs:
        """One step, in which every route is distinct."""
        longest = 2 * len(self.positions) - 1
        return Arcs(
            self.states, self.silent, self.sources, self.targets, logs[self.arc_cells], self.levels, longest
        )

    def summed_arcs(self, logs: Floats) -> Arcs:
        """One step for a maximum over flat states: a pair that several routes join gets an arc of their sum.

        That needs a caller that can follow itself. The sum beats each route, so those can stay.
        """
        plain, (sources, targets, sums) = self.arcs(logs), self.join_routes(logs, ~self._only_route)
        return plain._replace(
            sources=np.append(plain.sources, sources),
            targets=np.append(plain.targets, targets + self.states + self.silent),
            log_weights=np.append(plain.log_weights, sums),
            tags=None,
        )

    def join_routes(self, logs: Floats, used: Any = slice(None)) -> tuple[Ints, Ints, Floats]:
        """Each pair of flat states that some of the arcs connect, and the log of the sum over its routes."""
        order = np.argsort(self.sources[used], kind="stable")
        sources, targets, cells = (x[used][order] for x in (self.sources, self.targets, self.arc_cells))
        first_after, size = self.states + self.silent, 2 * self.states + self.silent
        pointers = sources.searchsorted(np.arange(size + 1))
        # Routes grow an arc at a time, and in logarithms, as a product of rare moves can underflow.
        origins, heads, sums = np.arange(self.states), np.arange(self.states), np.zeros(self.states)
        arrived = []
        while len(heads):
            fans = pointers[heads + 1] - pointers[heads]
            routes = np.repeat(np.arange(len(heads)), fans)
            arcs = np.arange(len(routes)) + (pointers[heads] - np.cumsum(fans) + fans)[routes]
            keys, sums = _summed(origins[routes] * size + targets[arcs], sums[routes] + logs[cells[arcs]])
            origins, heads = np.divmod(keys, size)
            arrived.append((keys[heads >= first_after], sums[heads >= first_after]))
        keys, sums = _summed(*map(np.concatenate, zip(*arrived, strict=True)))
        return keys // size, keys % size - first_after, sums


def _summed(keys: Ints, logs: Floats) -> tuple[Ints, Floats]:
    """The distinct keys, and the log of each one's total."""
    order = stable_order(keys)
    firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    return keys[order[firsts]], np.logaddexp.reduceat(logs[order], firsts)
