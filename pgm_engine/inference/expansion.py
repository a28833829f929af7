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

from pgm_engine.arrays import Floats, Ints, log
from pgm_engine.inference.transitions import Arcs
from pgm_engine.model import HierarchicalHMM
from pgm_engine.model.hierarchical import Position


class Cells:
    """All machines' `start` and `next` numbers as one vector, with a last cell that is always 1."""

    def __init__(self, model: HierarchicalHMM) -> None:
        self.of: dict[str, Ints] = {}
        """Each site's cells, shaped as its table."""
        self.unit = 0
        for name, machine in model.machines.items():
            for site, allowed in ((f"{name}.start", machine.may_start), (f"{name}.next", machine.may_move)):
                self.of[site] = self.unit + np.arange(allowed.size).reshape(allowed.shape)
                self.unit += allowed.size

    def logs(self, cpds: Mapping[str, Any]) -> Floats:
        return log(np.concatenate([*(cpds[site].table.ravel() for site in self.of), [1]]))

    def statistics(self, *counted: tuple[Ints, Floats]) -> dict[str, Floats]:
        """Each site's counts, pooled from pairs of cells and their counts."""
        pairs = [np.broadcast_arrays(cells, counts) for cells, counts in counted]
        total = np.sum(
            [np.bincount(cells.ravel(), counts.ravel(), self.unit + 1) for cells, counts in pairs], axis=0
        )
        return {site: total[cells] for site, cells in self.of.items()}


class Expansion:
    """Get it with `model.derived(Expansion)`. Flat states come in the order of the labels of `state`."""

    def __init__(self, model: HierarchicalHMM) -> None:
        self.states, self.cells = model.flat_size, model.derived(Cells)
        machines, shape = model.machines, (len(model.levels), self.states)
        self.positions = np.zeros(shape, dtype=np.int32)
        """(levels, flat states) the code of each level."""
        self.starts, self.exits = np.full(shape, self.cells.unit), np.full(shape, self.cells.unit)
        """(levels, flat states) the cells whose product starts, or ends, a sequence in each flat state."""
        sizes: dict[str | None, int] = {None: 1}
        for name in model.order:
            sizes[name] = sum(sizes[callee] for callee in machines[name].calls)
        callers = sum(model.copies[name] * (len(m.states) - len(m.emitters)) for name, m in machines.items())
        self.silent, numbered = 2 * callers, 0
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
                widths = np.array([sizes[callee] for callee in machine.calls])
                leaf, own = first + np.cumsum(widths) - widths, np.repeat(np.arange(len(widths)), widths)
                flat = first + np.arange(len(own))
                self.positions[d, flat] = codes[d][Position(name, 0)] + own
                self.starts[d, flat], self.exits[d, flat] = start[own], moves[own, -1]
                done, entered = leaf.copy(), leaf + self.states + self.silent
                for k, callee in enumerate(machine.calls):
                    if callee:
                        numbers, numbered = numbered + np.arange(len(leaf)), numbered + len(leaf)
                        done[:, k], entered[:, k] = (
                            self.states + callers - 1 - numbers,
                            self.states + callers + numbers,
                        )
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
                    add(done[:, i], self.states + callers - 1 - caller, moves[i, -1], 0, False)
                    add(self.states + callers + caller, entered[:, j], start[j], 0, False)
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
        """One step for a maximum over flat states: a pair that several routes join gets an arc with their sum.

        That happens only under a caller that can follow itself. The sum beats each route, so those can stay.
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
        from scipy import sparse

        size = 2 * self.states + self.silent
        step = sparse.csr_array(
            (np.exp(logs[self.arc_cells[used]]), (self.sources[used], self.targets[used])), (size, size)
        )
        reached, total = step[: self.states], sparse.csr_array((self.states, self.states))
        while reached.nnz:
            total, reached = total + reached[:, -self.states :], reached @ step
        pairs = total.tocoo()
        return pairs.row.astype(np.intp), pairs.col.astype(np.intp), log(pairs.data)
