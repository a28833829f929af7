"""Hierarchical HMMs (Fine, Singer and Tishby, 1998), with machines that several states may call."""

from __future__ import annotations

import graphlib
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import numpy as np

from pgm_engine.cpds import CPD, Gaussian, Table
from pgm_engine.errors import ModelError, listing, unknown
from pgm_engine.model.base import Model
from pgm_engine.model.entry import Entry
from pgm_engine.model.machine import Machine, read_machine, write_machine
from pgm_engine.model.node import Node
from pgm_engine.model.nodes import read_nodes, write_node
from pgm_engine.resources import require_memory

STATE = "state"
"""The variable whose labels are whole paths from the root, such as `training/sprint`."""
MAX_DEPTH = 100
_BYTES_PER_FLAT_STATE = 1000


class Position(NamedTuple):
    """What a level can be at: a state of a machine, or if `carried`, an emitting state from a level above."""

    machine: str
    state: int
    carried: bool = False


class HierarchicalHMM(Model):
    """Machines that call each other from a root, and the observations that their states emit."""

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
        nodes = _read_observations(Entry(observations, ("observations",)))
        section = Entry(machines, ("machines",))
        entries = {
            key: entry.about(f"machine {key!r}") for key, entry in section.mapping(what="machine").items()
        }
        top = Entry(root, ("root",))
        if not entries or root is None:
            section.refuse("a hierarchical model needs 'machines', and a 'root' among them")
        if (root := top.text()) not in entries:
            top.refuse("the root is an " + unknown("machine", root, entries))
        read = {
            key: entry.value
            if isinstance(entry.value, Machine)
            else read_machine(key, entry, entries, nodes, key == root)
            for key, entry in entries.items()
        }
        order = _check_calls(read, entries)
        for key, node in nodes.items():
            nodes[key] = _with_common_form(node, read, entries)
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

    @cached_property
    def copies(self) -> Mapping[str, int]:
        """How many calling paths lead to each machine, and so how often the flat model repeats it."""
        paths = Counter({self.root: 1})
        for name in reversed(self.order):
            for callee in filter(None, self.machines[name].calls):
                paths[callee] += paths[name]
        return MappingProxyType({name: paths[name] for name in self.machines})

    @property
    def flat_size(self) -> int:
        """The number of flat states, found without listing them."""
        return sum(self.copies[name] * len(machine.emitters) for name, machine in self.machines.items())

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
            callees, carried = (
                list(dict.fromkeys(filter(None, calls))),
                list(dict.fromkeys([*carried, *ended])),
            )
        return tuple(levels)

    @cached_property
    def level_labels(self) -> Mapping[str, tuple[str, ...]]:
        """The labels of `level1`, `level2`, ...: state names, or `machine.state` where those would clash.

        A state that emits at a level above is in brackets.
        """
        found = {}
        for depth, level in enumerate(self.levels, 1):
            for form in ("{1}", "{0}.{1}", "{0!r}.{1!r}"):
                names = [form.format(name, self.machines[name].states[k]) for name, k, _ in level]
                labels = [
                    f"({name})" if position.carried else name
                    for name, position in zip(names, level, strict=True)
                ]
                if len(set(labels)) == len(labels):
                    break
            found[f"level{depth}"] = tuple(labels)
        return MappingProxyType(found)

    @cached_property
    def nodes(self) -> Mapping[str, Node]:  # type: ignore[override]
        """The variables of data and results: `state`, one for each level, and the observations."""
        advice = "Shared machines are copied once for each calling path; to_dbn does not copy them."
        require_memory(
            self.flat_size * _BYTES_PER_FLAT_STATE, None, f"a flat model of {self.flat_size:,} states", advice
        )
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

    @property
    def sites(self) -> dict[str, CPD]:
        """Every CPD: `MACHINE.start`, `MACHINE.next` (with the exits last) and `MACHINE.OBSERVATION`."""
        return {
            f"{name}.{key}": cpd
            for name, machine in self.machines.items()
            for key, cpd in {"start": machine.start, "next": machine.moves, **machine.emissions}.items()
        }

    def with_cpds(self, cpds: Mapping[str, Any]) -> Self:
        """A copy with a new CPD at every site."""
        machines = {}
        for name, old in self.machines.items():
            start, moves = cpds[f"{name}.start"], cpds[f"{name}.next"]
            emissions = MappingProxyType({key: cpds[f"{name}.{key}"] for key in old.emissions})
            new = Machine(
                name,
                old.states,
                old.calls,
                start,
                moves,
                start.table > 0,
                moves.table > 0,
                emissions,
                old.fixed,
            )
            if (
                old.can_exit() and not new.can_exit()
            ):  # the data never left it, but it must stay a machine that can
                moves = Table(np.maximum(moves.table, 1e-300 * old.may_move))
                start = Table(np.maximum(start.table, 1e-300 * old.may_start))
                new = replace(new, start=start, moves=moves, may_start=old.may_start, may_move=old.may_move)
            machines[name] = new
        return self.with_machines(machines)

    def with_machines(self, machines: Mapping[str, Any]) -> Self:
        """A copy with some machines added or replaced, each given as in a model file."""
        every = {**self.machines, **machines}
        return type(self)(self.root, self.observations, every, name=self.name, description=self.description)

    def with_nodes(self, changes: Mapping[str, Mapping[str, Any]]) -> Self:
        """A copy with some fields of the observations changed."""
        sections = self.write_sections(keyed=True)
        for name, fields in changes.items():
            sections["observations"][name] = {**sections["observations"].get(name, {}), **fields}
        return type(self)(**sections, name=self.name, description=self.description)

    def require_parameters(self) -> None:
        """Refuse a model that still has something to learn."""
        for name, machine in self.machines.items():
            if not machine.complete:
                raise ModelError(
                    f"machine {name!r} lacks numbers: write them in the model, or learn them with fit"
                )

    def write_sections(self, keyed: bool) -> dict[str, Any]:
        return {
            "root": self.root,
            "observations": {name: write_node(node, {}) for name, node in self.observations.items()},
            "machines": {name: write_machine(machine) for name, machine in self.machines.items()},
        }

    def __repr__(self) -> str:
        title = f" {self.name!r}" if self.name else ""
        sizes = f"{len(self.levels)} levels, {self.flat_size:,} flat states"
        return (
            f"<HierarchicalHMM{title}: {len(self.machines)} machines ({listing(self.machines, 6)}), {sizes}>"
        )


def _read_observations(section: Entry) -> dict[str, Node]:
    for name, entry in section.mapping(what="observation").items():
        entry = entry.about(f"observation {name!r}")
        if re.fullmatch(rf"{STATE}|start|next|end|(level|finish)\d+", name):
            entry.refuse("that name is taken by one of the model's own variables or parameters")
        fields = (
            {}
            if isinstance(entry.value, Node)
            else entry.fields(["type", "states", "columns", "covariance", "description"])
        )
        if "covariance" in fields and not isinstance(fields["covariance"].value, str):
            fields["covariance"].refuse(
                "here 'covariance' is 'full' or 'diagonal'; numbers go under each state's 'emit'"
            )
    nodes = read_nodes(section, dynamic=False)[0]
    if not nodes:
        section.refuse("a hierarchical model needs 'observations'")
    return nodes


def _check_calls(machines: Mapping[str, Machine], entries: Mapping[str, Entry]) -> tuple[str, ...]:
    calls = {name: list(filter(None, machine.calls)) for name, machine in machines.items()}
    try:
        order = tuple(graphlib.TopologicalSorter(calls).static_order())
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        state = machines[cycle[0]].states[machines[cycle[0]].calls.index(cycle[1])]
        call = entries[cycle[0]].child("states", None).child(state, None).child("call", None)
        call.refuse(f"its state {state!r} starts a recursion: {' calls '.join(cycle[:20])}")
    called, depths = {callee for callees in calls.values() for callee in callees}, dict[str, int]()
    for name in order:
        depths[name] = 1 + max((depths[callee] for callee in calls[name]), default=0)
        if depths[name] > MAX_DEPTH:
            entries[name].refuse(f"calls nest more than {MAX_DEPTH} levels deep")
        if (name in called or machines[name].may_move[:, -1].any()) and not machines[name].can_exit():
            why = "is called" if name in called else "has an 'exit'"
            entries[name].refuse(
                f"it {why}, but can never exit: no state with an 'exit' can be reached from its start"
            )
    return order


def _with_common_form(node: Node, machines: dict[str, Machine], entries: Mapping[str, Entry]) -> Node:
    """A vector is diagonal in every machine or full in every one. Those that leave it out follow the rest."""
    cpds = {
        key: cpd for key, m in machines.items() if isinstance(cpd := m.emissions.get(node.name), Gaussian)
    }
    form = next((cpd.form for cpd in cpds.values() if cpd.complete), None)
    for key, cpd in cpds.items() if form else ():
        if cpd.complete and cpd.form != form:
            entries[key].refuse(
                f"{node.name!r} has a 'variance' in one machine and a 'covariance' in another"
            )
        if not cpd.complete:
            emissions = {**machines[key].emissions, node.name: replace(cpd, form=form)}  # type: ignore[arg-type]
            machines[key] = replace(machines[key], emissions=MappingProxyType(emissions))
    return replace(node, cpd=Gaussian(form=form)) if form else node
