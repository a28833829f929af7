"""Hierarchical HMMs (Fine, Singer and Tishby, 1998), with machines that several states may call."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import numpy as np

from pgm_engine.cpds import CPD
from pgm_engine.cpds.base import stack
from pgm_engine.documents.entry import Entry
from pgm_engine.documents.nesting import Axis
from pgm_engine.errors import ModelError, listing, unknown
from pgm_engine.model.base import Model
from pgm_engine.model.cuts import with_new_cuts
from pgm_engine.model.hierarchy_checks import check_calls, check_ties, read_observations, with_common_form
from pgm_engine.model.machine import Machine, read_machine, write_machine
from pgm_engine.model.node import Node
from pgm_engine.model.nodes import write_node
from pgm_engine.model.parameter_sets import ParameterSet
from pgm_engine.model.reuse import checked_machine
from pgm_engine.resources import require_memory

STATE = "state"
"""The variable whose labels are whole paths from the root, such as `training/sprint`."""
BYTES_PER_FLAT_STATE = 1000


class Position(NamedTuple):
    """What a level can be at: a state of a machine, or if `carried`, an emitting state from a level above."""

    machine: str
    state: int
    carried: bool = False


class HierarchicalHMM(Model):
    """Machines that call each other from a root, and the observations that their states emit.

    Args:
        root: The name of the machine that runs first.
        observations: {name: its fields}, as under `observations` in a model file.
        machines: {name: its fields}, as under `machines` in a model file.
        name: The model's name.
        description: A note on the model.

    Raises:
        ModelError: The description is malformed. Its `place` says where.
    """

    kind = "hierarchical"
    sections = ("root", "observations", "machines")
    sequential = True

    root: str
    observations: Mapping[str, Node]
    machines: Mapping[str, Machine]
    order: tuple[str, ...]
    """The machines, each after all those that it calls."""

    def __init__(
        self,
        root: str | None = None,
        observations: Mapping[str, Any] | None = None,
        machines: Mapping[str, Any] | None = None,
        *,
        name: str | None = None,
        description: str | None = None,
    ) -> None:
        """Build a model from those three sections of a document."""
        nodes = read_observations(Entry(observations, ("observations",)))
        section = Entry(machines, ("machines",))
        entries = {
            key: entry.about(f"machine {key!r}") for key, entry in section.mapping(what="machine").items()
        }
        top = Entry(root, ("root",))
        if not entries or root is None:
            section.refuse("a hierarchical model needs 'machines', and a 'root' among them")
        if (root := top.text()) not in entries:
            top.refuse("the root is an " + unknown("machine", root, entries))
        read: dict[str, Machine] = {}
        for key, entry in entries.items():
            machine = entry.value
            if not isinstance(machine, Machine):
                machine = read_machine(key, entry, entries, nodes, key == root)
            read[key] = checked_machine(machine, key, entries, nodes)
        order = check_calls(read, entries)
        for key, node in nodes.items():
            nodes[key] = with_common_form(node, read, entries)
            check_ties(node, read, entries)
        super().__init__(
            name,
            description,
            root=root,
            observations=MappingProxyType(nodes),
            machines=MappingProxyType(read),
            order=order,
        )

    @property
    def finite(self) -> bool:
        """Whether the root can exit, so that a sequence is exactly one run of it."""
        return bool(self.machines[self.root].may_move[:, -1].any())

    @property
    def can_end(self) -> bool:
        return self.finite

    @cached_property
    def copies(self) -> Mapping[str, int]:
        """How many calling paths lead to each machine, and so how often the flat model repeats it."""
        paths = Counter({self.root: 1})
        for name in reversed(self.order):
            for callee in filter(None, self.machines[name].calls):
                paths[callee] += paths[name]
        return MappingProxyType({name: paths[name] for name in self.machines})

    @cached_property
    def flat_sizes(self) -> Mapping[str, int]:
        """The number of flat states in one copy of each machine, found without listing them."""
        sizes: dict[str, int] = {}
        for name in self.order:
            sizes[name] = sum(sizes[callee] if callee else 1 for callee in self.machines[name].calls)
        return MappingProxyType(sizes)

    @property
    def flat_size(self) -> int:
        """The number of flat states."""
        return self.flat_sizes[self.root]

    @cached_property
    def emitters(self) -> tuple[Position, ...]:
        """The emitting states of all machines."""
        calls = {name: machine.calls for name, machine in self.machines.items()}
        return tuple(
            Position(name, k) for name in calls for k, callee in enumerate(calls[name]) if not callee
        )

    @cached_property
    def levels(self) -> tuple[tuple[Position, ...], ...]:
        """What each level can be at, from the root down. The last level always holds the emitting state."""
        levels: list[tuple[Position, ...]] = []
        callees, carried = [self.root], list[Position]()
        while callees:
            own = [Position(name, k) for name in callees for k in range(len(self.machines[name].states))]
            levels.append((*own, *carried))
            calls = [self.machines[name].calls[k] for name, k, _ in own]
            ended = [
                position._replace(carried=True) for position, call in zip(own, calls, strict=True) if not call
            ]
            callees = list(dict.fromkeys(filter(None, calls)))
            carried = list(dict.fromkeys([*carried, *ended]))
        return tuple(levels)

    @cached_property
    def level_labels(self) -> Mapping[str, tuple[str, ...]]:
        """The labels of `level1`, `level2`, ...: state names, or `machine.state` where those would clash.

        A state that emits at a level above is in brackets.
        """
        by_level = {}
        for depth, level in enumerate(self.levels, 1):
            for form in ("{1}", "{0}.{1}", "{0!r}.{1!r}"):
                names = [form.format(name, self.machines[name].states[k]) for name, k, _ in level]
                labels = [
                    f"({name})" if position.carried else name
                    for name, position in zip(names, level, strict=True)
                ]
                if len(set(labels)) == len(labels):
                    break
            by_level[f"level{depth}"] = tuple(labels)
        return MappingProxyType(by_level)

    def require_labels(self, memory_limit: float | None) -> None:
        """Refuse if the names of the flat states would not fit in memory."""
        advice = "Shared machines are copied once for each calling path; to_dbn does not copy them."
        job = f"a flat model of {self.flat_size:,} states"
        require_memory(self.flat_size * BYTES_PER_FLAT_STATE, memory_limit, job, advice)

    @cached_property
    def nodes(self) -> Mapping[str, Node]:  # type: ignore[override]
        """The variables of data and results: `state`, one for each level, and the observations."""
        self.require_labels(None)
        paths: dict[str, list[str]] = {}
        for name in filter(self.copies.get, self.order):
            pairs = zip(self.machines[name].states, self.machines[name].calls, strict=True)
            paths[name] = [
                f"{state}/{rest}" if rest else state
                for state, call in pairs
                for rest in paths.get(call or "", [""])
            ]
        hidden = {STATE: tuple(paths[self.root]), **self.level_labels}
        return MappingProxyType(
            {name: Node(name, labels, hidden=True) for name, labels in hidden.items()}
            | dict(self.observations)
        )

    def parameter_sets(self) -> list[ParameterSet]:
        """`MACHINE.start`, `MACHINE.next` (with the exits last) and `MACHINE.OBSERVATION`.

        Each machine's stand once, however many states call it. An observation with tied parameters has one
        set for the emitting states of all machines, under its own name.
        """
        sets = []
        for name, machine in self.machines.items():
            states, emitters = (
                Axis(f"{name}.state", machine.states),
                Axis(f"{name}.emitter", machine.emitters),
            )
            tables = {
                "start": ([], Axis(name, machine.states)),
                "next": ([states], Axis(name, (*machine.states, "(exit)"))),
            }
            for key, cpd in machine.cpds.items():
                if key in tables:
                    p = ParameterSet(f"{name}.{key}", name, cpd, *tables[key], [states.name], keeps_arcs=True)
                elif not cpd.tied:
                    p = ParameterSet(f"{name}.{key}", name, cpd, [emitters], self._own_axis(key), [key])
                else:
                    continue
                p.cpd_keys, p.fixed = [p.key], machine.fixed or not cpd.free
                sets.append(p)
        for key in (key for key, node in self.observations.items() if node.cpd.tied):
            labels = tuple(f"{name}.{self.machines[name].states[k]}" for name, k, _ in self.emitters)
            cpd = stack([machine.emissions[key] for machine in self.machines.values() if machine.emitters])
            parents, own = [Axis(".emitter", labels)], self._own_axis(key)
            sets.append(ParameterSet(key, key, cpd, parents, own, [key], [key], fixed=not cpd.free))
        return sets

    def with_parameters(self, cpds: Mapping[str, CPD]) -> Self:
        machines, first = {}, 0
        for name, machine in self.machines.items():
            rows = np.arange(first, first := first + len(machine.emitters))
            own = {key: cpds.get(f"{name}.{key}") or cpds[key].take(1, rows) for key in machine.cpds}
            machines[name] = machine.with_cpds(own)
        return self.with_machines(machines)

    def _own_axis(self, observation: str) -> Axis:
        node = self.observations[observation]
        return Axis(observation, node.states or node.data_columns)

    def with_machines(self, machines: Mapping[str, Any]) -> Self:
        """A copy with some machines added or replaced, each given as in a model file."""
        every = {**self.machines, **machines}
        return type(self)(self.root, self.observations, every, name=self.name, description=self.description)

    def with_nodes(self, changes: Mapping[str, Mapping[str, Any]]) -> Self:
        """A copy with some fields of the observations changed."""
        sections = self.write_sections(keyed=True)
        for name, fields in changes.items():
            changed = with_new_cuts(self.observations.get(name), fields)
            sections["observations"][name] = {**sections["observations"].get(name, {}), **changed}
        return type(self)(**sections, name=self.name, description=self.description)

    def require_parameters(self) -> None:
        for name, machine in self.machines.items():
            if not machine.complete:
                lacking = listing(key for key, cpd in machine.cpds.items() if not cpd.complete)
                advice = "write them in the model, or learn them with fit"
                raise ModelError(f"machine {name!r} has no numbers for {lacking}: {advice}")

    def write_sections(self, keyed: bool) -> dict[str, Any]:
        return {
            "root": self.root,
            "observations": {
                name: write_node(node, {}, keyed=False) for name, node in self.observations.items()
            },
            "machines": {
                name: write_machine(machine, self.observations) for name, machine in self.machines.items()
            },
        }

    def __repr__(self) -> str:
        title = f" {self.name!r}" if self.name else ""
        sizes = f"{len(self.levels)} levels, {self.flat_size:,} flat states"
        return (
            f"<HierarchicalHMM{title}: {len(self.machines)} machines ({listing(self.machines, 6)}), {sizes}>"
        )
