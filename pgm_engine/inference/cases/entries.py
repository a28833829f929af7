"""A network's table entries as one flat array, in which tied nodes share theirs."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints, sum_by
from pgm_engine.cpds import CPD
from pgm_engine.cpds.families.noisy_max import NoisyMax
from pgm_engine.inference.cases.question import Question
from pgm_engine.kernels.junction.derivatives import covary
from pgm_engine.lowering.factors import Compiled
from pgm_engine.model import Network


class Entry(NamedTuple):
    """One number of a table: P(node = state | parents = given)."""

    node: str
    state: str
    given: dict[str, str]
    value: float
    alone: bool = False
    """Whether it is what one cause of a noisy node gives alone, or with nothing given, its leak."""

    def __str__(self) -> str:
        return self.worded({})

    def worded(self, titles: Mapping[str, str]) -> str:
        """With titles in the place of some names."""
        own, *parents = (f"{titles.get(v, v)}={x}" for v, x in [(self.node, self.state), *self.given.items()])
        given = f"{', '.join(parents) or 'the leak'} alone" if self.alone else ", ".join(parents)
        return f"P({own} | {given})" if given else f"P({own})"


class Entries:
    """Get it with `model.derived(Entries)`."""

    def __init__(self, model: Network) -> None:
        self.model = model
        discrete = {name: node for name, node in model.nodes.items() if node.discrete}
        self._owners = [name for name, node in discrete.items() if not node.same_as]
        tables = [_rows(model.nodes[name].cpd) for name in self._owners]
        self.values: Floats = np.concatenate([table.ravel() for table in tables])
        self._starts = [0, *accumulate(table.size for table in tables)]
        cells = dict(zip(self._owners, map(slice, self._starts, self._starts[1:]), strict=True))
        self.places = {
            name: (cells[node.same_as or name], _rows(node.cpd).shape) for name, node in discrete.items()
        }
        """Each table node's cells, and its table's shape."""
        widths = np.repeat([t.shape[-1] for t in tables], [t.size // t.shape[-1] for t in tables])
        self.bounds: Ints = np.append(0, widths.cumsum())
        """(rows + 1,) where the tables' rows begin and end."""
        self._numbers: WeakKeyDictionary[Compiled, Ints] = WeakKeyDictionary()

    @cached_property
    def shared(self) -> Flags:
        """(entries,) whether several nodes use an entry."""
        shared = np.zeros(len(self.values), dtype=bool)
        for name, (cells, _) in self.places.items():
            shared[cells] |= self.model.nodes[name].same_as is not None
        return shared

    def slopes(self, question: Question, gradient: Floats) -> Floats:
        """(entries,) derivatives along the rows, from free ones by the question's packed tables."""
        free = sum_by(self._packed_numbers(question), gradient, [len(self.values) + 1])
        for v, own in question.link_gradients(gradient).items():
            free[self.places[question.factors.nodes[v].name][0]] += own.ravel()
        slopes = np.empty(len(self.values))
        covary.sized(5 * len(slopes))(self.bounds, self.values, free, slopes)
        return slopes

    def entry(self, number: int) -> Entry:
        model, (name, index) = self.model, self._locate(number)
        if isinstance(cpd := model.nodes[name].cpd, NoisyMax):
            cause = dict(cpd.sources[index[0] : index[0] + 1])
            return Entry(name, cpd.states[index[1]], cause, self.values.item(number), alone=True)
        *given, state = (model.states[v][i] for v, i in zip((*model.parents[name], name), index, strict=True))
        return Entry(
            name, state, dict(zip(model.parents[name], given, strict=True)), self.values.item(number)
        )

    def changed(self, number: int, value: float) -> Network:
        """The network with an entry that is below 1 changed, and the rest of its row moved in proportion."""
        name, index = self._locate(number)
        table = _rows(cpd := self.model.nodes[name].cpd).copy()
        table[index] = 0
        table[index[:-1]] *= (1 - value) / table[index[:-1]].sum()
        table[index] = value
        numbers = {"causes": table[:-1], "leak": table[-1]} if isinstance(cpd, NoisyMax) else {"table": table}
        cpd, nodes = cpd.replace(**numbers), dict(self.model.nodes)
        nodes |= {v: replace(node, cpd=cpd) for v, node in nodes.items() if name in (v, node.same_as)}
        return Network.unchecked(nodes, self.model.order)

    def _locate(self, number: int) -> tuple[str, tuple[np.intp, ...]]:
        name = self._owners[bisect(self._starts, number) - 1]
        cells, shape = self.places[name]
        return name, np.unravel_index(number - cells.start, shape)

    def _packed_numbers(self, question: Question) -> Ints:
        """The entry behind each packed cell. Those of interventions and chains get a spare number."""
        plan, index = question.plan, question.factors.index
        reusable = not plan.sliced and not question.findings.do
        if reusable and plan in self._numbers:
            return self._numbers[plan]
        numbers = np.arange(len(self.values), dtype=np.float64)
        tables = {index[name]: numbers[cells].reshape(shape) for name, (cells, shape) in self.places.items()}
        chains = [np.full(table.shape, float(len(numbers))) for table in question.chain_tables()]
        packed = plan.layout.pack([*question.arrange(tables, len(numbers)), *chains]).astype(np.intp)
        if reusable:
            self._numbers[plan] = packed
        return packed


def _rows(cpd: CPD) -> Floats:
    return cpd.links if isinstance(cpd, NoisyMax) else cpd.parameters["table"]
