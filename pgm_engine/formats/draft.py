"""The one way from what a reader found in another tool's file to a validated model."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from graphlib import CycleError
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.documents.nesting import MAX_PARENTS, MAX_TABLE_CELLS, Axis, check_size
from pgm_engine.errors import ModelError, TooLargeError, unknown
from pgm_engine.formats import layout
from pgm_engine.formats.files import NOT_UTF8
from pgm_engine.formats.settings import read_settings, restored
from pgm_engine.formats.source import Axes, Source
from pgm_engine.formats.variable import Kind, Variable
from pgm_engine.model import DynamicNetwork, Model, Network, Node
from pgm_engine.model.network import DirectedModel
from pgm_engine.model.node import Parent

ROW_TOLERANCE = 0.02
"""Other tools round their numbers, so a row whose sum is this close to 1 is normalised."""
RESIDUE = 1e-5
"""A probability this little below 0 is what single precision leaves of 1 minus the others."""


class _Unchecked(NamedTuple):
    """A table whose rows are still to be checked, and what a refusal would say of it."""

    rows: Floats
    weights: bool
    source: Source
    at: int
    subject: Callable[[int], str]


class Draft:
    """A model being read: `declare` every variable, then `define` each one's table, then `finish`."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.name: str | None = None
        self.dynamic = False
        self.states: dict[str, tuple[str, ...]] = {}
        self.kinds: dict[str, Kind] = {}
        self.description = ""
        self.variables: dict[str, Variable] = {}
        self._axes: dict[str, Axis] = {}
        self._settings: dict[str, Any] = {}
        self._tables: dict[tuple[str, Axes], Floats] = {}
        self._unchecked: list[_Unchecked] = []
        self._cells = 0

    def declare(
        self,
        name: str,
        states: Sequence[str] | None,
        at: int,
        label: str = "",
        description: str = "",
        position: Sequence[float | str] = (),
        levels: Sequence[float] = (),
        kind: Kind = "chance",
        static: bool = False,
    ) -> None:
        """Add a variable. A Gaussian and a utility have None for their states.

        `position` has y running down, and is passed over unless it is two numbers. `levels` are the n + 1
        ends of its n states' intervals, and give it cuts if they rise.
        """
        if not name:
            self.source.refuse(at, "a node has no name")
        if name in self.states:
            self.source.refuse(at, f"node {name!r} is declared twice")
        if states is not None and not (states and all(states)):
            self.source.refuse(at, f"node {name!r} has {'a state with no name' if states else 'no states'}")
        states = states or ()
        if len(set(states)) < len(states):
            repeated = Counter(states).most_common(1)[0][0]
            self.source.refuse(at, f"node {name!r}: the state {repeated!r} is repeated")
        if "\ufffd" in name + "".join(states):
            self.source.refuse(at, f"node {name!r}: {NOT_UTF8}")
        if len(levels) not in (0, len(states) + 1):
            fault = f"has {len(states)} states, and {len(levels)} ends for their intervals"
            self.source.refuse(at, f"node {name!r} {fault}")
        self.states[name], self.kinds[name] = tuple(states), kind
        self.variables[name] = Variable(
            self.source,
            at,
            name,
            self.states[name],
            kind,
            label.strip(),
            description.strip(),
            point(position),
            levels,
            static,
        )

    def turn_over(self) -> None:
        """Say that the positions declared so far have y running up."""
        placed = [variable for variable in self.variables.values() if variable.position]
        top = layout.mirror([variable.position[1] for variable in placed])
        for variable in placed:
            variable.position = variable.position[0], top - variable.position[1]

    def annotate(self, name: str | None, text: str, at: int) -> None:
        """Take the settings that a file written here keeps for a node, or with None for the model."""
        if not text:
            return
        try:
            settings = read_settings(text)
        except ModelError as error:
            self.source.refuse(at, error)
        if name is None:
            self._settings = settings
            return
        (variable := self.variables[name]).restore(settings)
        if len(set(variable.states) - {""}) < len(variable.states) or not variable.name:
            self.source.refuse(at, f"node {name!r}: its settings give it an empty name or a repeated state")

    def check_parents(self, name: str, parents: Sequence[str], at: int) -> Sequence[str]:
        """The parents' names without their lags, if the node can have them."""
        if name not in self.states:
            self.source.refuse(at, f"a table is given for an {unknown('node', name, self.states)}")
        if len(set(parents)) < len(parents):
            repeated = Counter(parents).most_common(1)[0][0]
            self.source.refuse(at, f"node {name!r}: the parent {repeated!r} is repeated")
        names = [Parent.parse(p).name for p in parents] if self.dynamic else parents
        for parent in names:
            if parent not in self.states:
                self.source.refuse(at, f"node {name!r}: {unknown('parent', parent, self.states)}")
            if not self.states[parent]:
                if self.kinds[parent] == "utility":
                    self.source.refuse(
                        at, f"node {name!r}: its parent {parent!r} is a utility, which has no children"
                    )
                if self.states[name] or self.kinds[name] == "utility":
                    what = "has states" if self.states[name] else "is a utility"
                    self.source.refuse(
                        at, f"node {name!r} {what}, so its parent {parent!r} cannot be continuous"
                    )
        return names

    def axes(self, name: str, parents: Sequence[str], at: int) -> Axes:
        """The labels along each axis of a node's table, its own last. A table too large is refused."""
        axes = (*[self.states[parent] for parent in self.check_parents(name, parents, at)], self.states[name])
        sizes = list(filter(None, map(len, axes)))
        cells = math.prod(sizes) if len(sizes) <= MAX_PARENTS + 1 else 2 ** (len(sizes) - 1)
        if self._cells + cells > MAX_TABLE_CELLS:
            self.check_size(f"with node {name!r}, the model", self._cells + cells, at)
        return axes

    def check_size(self, subject: str, cells: int, at: int) -> None:
        try:
            check_size(subject, [cells])
        except TooLargeError as error:
            raise TooLargeError(f"{self.source.where(at)}: ", error) from None

    def table(
        self,
        name: str,
        parents: Sequence[str],
        numbers: Floats,
        at: int,
        weights: bool = False,
        axes: Axes = (),
    ) -> Floats:
        """The table (*parents, states) of row-major numbers, whose rows wait for `check_rows`.

        `weights` need not sum to 1. A caller that has the node's `axes` may pass them.
        """
        axes = axes or self.axes(name, parents, at)
        shape = list(map(len, axes))
        if numbers.size != math.prod(shape):
            self.check_rows()  # a parent that lacks a state shows it first in its own table
            needed = f"{math.prod(shape)} ({' by '.join(map(str, shape))})" if parents else shape[0]
            self.source.refuse(at, f"node {name!r}: its table has {numbers.size} numbers, and needs {needed}")
        rows = numbers.copy().reshape(-1, shape[-1])
        subject = partial(_row_of, name, tuple(parents), axes)
        self._unchecked.append(_Unchecked(rows, weights, self.source, at, subject))
        return rows.reshape(shape)

    def check_rows(self) -> None:
        """Check the rows of the tables made so far, and normalise them in place.

        `finish` does this, and so must a reader before it computes with a table. Rows of one length are
        checked together, as NumPy's overhead for each table would outweigh the work.
        """
        tables, self._unchecked, alike = self._unchecked, [], defaultdict(list)
        for table in tables:
            alike[table.rows.shape[1], table.weights].append(table.rows)
        try:
            for (_, weights), parts in alike.items():
                rows, end = np.concatenate(parts), 0
                if (normalised := self.rows(rows, 0, str, weights)) is not rows:
                    for part in parts:
                        part[:] = normalised[end : (end := end + len(part))]
        except ModelError:  # one at a time, to find the first fault and its line
            for table in tables:
                self.source = table.source
                self.rows(table.rows, table.at, table.subject, table.weights)

    def parsed(
        self,
        name: str,
        parents: Sequence[str],
        text: str,
        at: int,
        parse: Callable[[], Floats],
        weights: bool = False,
    ) -> Floats:
        """As `table`, for the numbers that `parse` finds in a text.

        Large networks repeat a few tables many times over, and each is worked out once.
        """
        key = text, self.axes(name, parents, at)
        if (table := self._tables.get(key)) is None:
            table = self._tables[key] = self.table(name, parents, parse(), at, weights, key[1])
        return table

    def rows(self, rows: Floats, at: int, subject: Callable[[int], str], weights: bool = False) -> Floats:
        """Rows (n, states) made into distributions. `subject` names one of them, for a refusal."""
        with np.errstate(all="ignore"):
            sums = rows.sum(axis=1)
        errors, least = np.abs(sums - 1), rows.min()
        if errors.max() <= 1e-12 and least >= 0:
            return rows
        if least < 0 and (residues := (rows < 0) & (rows >= -RESIDUE)).any():
            return self.rows(np.where(residues, 0, rows), at, subject, weights)
        fit = (sums > 0) & (sums < np.inf) if weights else errors <= ROW_TOLERANCE + 1e-12
        if not (fit.all() and least >= 0):
            row = int(np.argmin(fit & (rows >= 0).all(axis=1)))
            fault = "has a negative probability" if rows[row].min() < 0 else f"sums to {sums[row]:.6g}, not 1"
            self.source.refuse(at, f"{subject(row)} {fault}")
        sums[errors <= 1e-12] = 1
        return np.asarray(rows / sums[:, None])

    def depends_on_order(self, table: Floats) -> bool:
        """Whether a table (*parents, states) would differ if its numbers had the first parent fastest."""
        self.check_rows()
        *parents, own = range(table.ndim)
        reverse = [*reversed(parents), own]
        return not np.array_equal(table.reshape([table.shape[i] for i in reverse]).transpose(reverse), table)

    def function(self, name: str, parents: Sequence[str], results: Sequence[str], at: int) -> Floats:
        """The table of a deterministic node, from the state that it takes for each row."""
        *shape, width = map(len, self.axes(name, parents, at))
        position = {label: i for i, label in enumerate(self.states[name])}
        for label in results:
            if label not in position:
                self.source.refuse(at, f"node {name!r}: {unknown('resulting state', label, position)}")
        if len(results) != math.prod(shape):
            self.source.refuse(at, f"node {name!r} has {len(results)} results, and needs {math.prod(shape)}")
        table = np.zeros((len(results), width))
        table[np.arange(len(results)), [position[label] for label in results]] = 1
        return table.reshape(*shape, width)

    def define(
        self, name: str, parents: Sequence[str], table: Floats | None, at: int, initial: Floats | None = None
    ) -> None:
        """Give a node its parents and a table from `table`, and in a dynamic network step 0's.

        A decision has None for its table, and so has a node of any other kind that has no numbers yet.
        """
        if table is None:
            self.define_fields(name, parents, {}, at)
            return
        self._add(name, parents, table, at)
        self.variables[name].initial = initial
        self._cells += table.size

    def define_utility(self, name: str, parents: Sequence[str], numbers: Floats, at: int) -> None:
        """Give a utility its parents, and a number for each of their configurations, row-major."""
        shape = list(map(len, self.axes(name, parents, at)[:-1]))
        if numbers.size != math.prod(shape):
            self.source.refuse(
                at, f"node {name!r} has {numbers.size} utilities, and needs {math.prod(shape)}"
            )
        self.define_fields(name, parents, {"utility": numbers.reshape(shape)}, at)
        self._cells += numbers.size

    def define_fields(self, name: str, parents: Sequence[str], numbers: dict[str, Any], at: int) -> None:
        """As `define`, with a document's fields for its numbers, which name nodes as `axis` does."""
        self.check_parents(name, parents, at)
        self._add(name, parents, numbers, at)

    def _add(self, name: str, parents: Sequence[str], numbers: Floats | dict[str, Any], at: int) -> None:
        if (variable := self.variables[name]).numbers is not None:
            self.source.refuse(at, f"node {name!r} is given a second table")
        if recalled := variable.kind == "decision" and variable.settings.get("recalled"):
            parents = [parent for parent in parents if parent not in recalled]
        variable.parents, variable.numbers, variable.at = parents, numbers, at

    def axis(self, parent: str) -> Axis:
        """A parent's name and states in the model. A node has many children, which can all share this."""
        if parent not in self._axes:
            name, lag = (parent.name, parent.lag) if isinstance(parent, Parent) else (parent, 0)
            self._axes[parent] = Axis(Parent(self.variables[name].name, lag), self.variables[name].states)
        return self._axes[parent]

    def undefined(self) -> list[str]:
        """The nodes that have been given neither parents nor numbers."""
        return [name for name, variable in self.variables.items() if variable.numbers is None]

    def finish(self) -> Model:
        """The model, with its nodes in declared order. One that was never defined is left to learn."""
        if not self.states:
            raise ModelError(f"{self.source.file}:1: the file declares no nodes")
        self.check_rows()
        self._forget_layout()
        variables: dict[str, Variable] = {}
        for variable in self.variables.values():
            if variables.setdefault(variable.name, variable) is not variable:
                variable.refuse(f"node {variable.name!r} is declared twice")
        nodes = {name: v.node(tuple(map(self.axis, v.parents))) for name, v in variables.items()}
        changes = {name: fields for name, v in variables.items() if v.settings and (fields := v.changes())}
        title = restored(self._settings, "name", self.name or "")
        description = restored(self._settings, "description", self.description.strip())
        try:
            written = self._network(nodes, title or None, description or None)
            model = written.with_nodes(changes) if changes else written
        except ModelError as error:
            assert error.place
            variables[str(error.place[1])].refuse(error)
        for name, node in model.nodes.items():
            if node.same_as and not _close(node.cpd, written.cpds[name]):
                conflict = f"it is marked as the same as {node.same_as!r}, and their tables differ"
                variables[name].refuse(f"node {name!r}: {conflict}")
        return model

    def _network(self, nodes: dict[str, Any], name: str | None, description: str | None) -> DirectedModel:
        """Tables and their arcs were checked as they were defined, so only a cycle can be wrong with them."""
        if not self.dynamic and all(isinstance(node, Node) for node in nodes.values()):
            with suppress(CycleError):  # the constructor says where it is
                return Network.unchecked(nodes, name=name, description=description)
        return (DynamicNetwork if self.dynamic else Network)(nodes, name=name, description=description)

    def _forget_layout(self) -> None:
        """Positions that were made up for the file are no part of the model, until someone moves a node."""
        checksum, *placed = self._settings.get("layout") or [None]
        if checksum is not None and checksum == layout.checksum(
            v.position for v in self.variables.values() if v.position
        ):
            for name in self.variables.keys() - placed:
                self.variables[name].position = ()


def point(numbers: Sequence[float | str]) -> tuple[float, ...]:
    """The two finite numbers in whole pixels, or nothing if they are anything else."""
    if len(numbers) != 2:
        return ()
    try:
        x, y = map(float, numbers)
    except ValueError:
        return ()
    return (float(round(x)), float(round(y))) if abs(x) + abs(y) < 1e15 else ()


def _close(one: Any, other: Any) -> bool:
    """Whether two tables agree but for another tool's rounding."""
    pairs = [(one, other), *([(one.first, other.first)] if one.first and other.first else [])]
    return all(
        key not in second.parameters or np.allclose(numbers, second.parameters[key])
        for first, second in pairs
        for key, numbers in first.parameters.items()
    )


def intervals(bounds: Sequence[str]) -> list[str]:
    """Labels for the unnamed states between consecutive bounds."""
    return [f"{low} to {high}" for low, high in pairwise(bounds)]


def _row_of(name: str, parents: Sequence[str], axes: Axes, row: int) -> str:
    return f"node {name!r}: {row_name(parents, axes, row)}"


def row_name(parents: Sequence[str], axes: Axes, row: int) -> str:
    """Words for one row of a table, such as `the row for rain=yes, wind=no`."""
    index = np.unravel_index(row, [len(labels) for labels in axes[:-1]])
    given = ", ".join(
        f"{parent}={labels[i]}" for parent, labels, i in zip(parents, axes, index, strict=False)
    )
    return f"the row for {given}" if parents else "its table"
