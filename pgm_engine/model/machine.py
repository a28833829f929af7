"""One machine of a hierarchical HMM, read from and written to a document."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np

from pgm_engine.arrays import Flags, Floats
from pgm_engine.cpds import CPD, Table
from pgm_engine.cpds.base import stack
from pgm_engine.documents.entry import Entry
from pgm_engine.documents.nesting import ROW_TOLERANCE, Axis, check_size, read_nested
from pgm_engine.errors import ModelError, listing, unknown
from pgm_engine.model.node import Node
from pgm_engine.model.node_numbers import as_entries, check_values, has_numbers, options_of, says_more

_STATE_KEYS = ("emit", "call", "next", "exit", "support")


@dataclass(frozen=True, eq=False)
class Machine:
    """A Markov chain whose states either emit once, or call another machine and wait for it to exit."""

    name: str
    states: tuple[str, ...]
    calls: tuple[str | None, ...]
    """For each state, the machine that it calls, or None if it emits."""
    start: Table
    """(states,)"""
    moves: Table
    """(states, states + 1): each state's `next`, and in the last column its `exit`."""
    emissions: Mapping[str, CPD]
    """For each observation, a CPD with one configuration for each emitting state. Empty if none emits."""
    fixed: bool = False
    axes: tuple[Axis, ...] = ()
    """The observations' labels that its numbers were made for."""

    @cached_property
    def may_start(self) -> Flags:
        """The cells of `start` that can be above zero, which are known even when its numbers are not."""
        return self.start.support

    @cached_property
    def may_move(self) -> Flags:
        """Likewise of `moves`."""
        return self.moves.support

    @property
    def emitters(self) -> tuple[str, ...]:
        return tuple(state for state, callee in zip(self.states, self.calls, strict=True) if callee is None)

    @property
    def cpds(self) -> dict[str, CPD]:
        return {"start": self.start, "next": self.moves, **self.emissions}

    @property
    def complete(self) -> bool:
        return all(cpd.complete for cpd in self.cpds.values())

    def with_cpds(self, cpds: Mapping[str, Any]) -> Machine:
        """A copy with all new numbers, keyed as `cpds` is."""
        emissions = MappingProxyType({key: cpds[key] for key in self.emissions})
        return replace(self, start=cpds["start"], moves=cpds["next"], emissions=emissions)

    def can_exit(self) -> bool:
        """Whether some run from a start reaches an exit."""
        reached = self.may_start.copy()
        pending = np.flatnonzero(reached).tolist()
        for state in pending:
            pending += np.flatnonzero(self.may_move[state, :-1] & ~reached).tolist()
            reached |= self.may_move[state, :-1]
        return bool(self.may_move[reached, -1].any())


def read_machine(
    name: str, entry: Entry, machines: Mapping[str, object], observations: Mapping[str, Node], is_root: bool
) -> Machine:
    fields = entry.fields(["start", "states", "fixed", "support"])
    if not (specs := fields["states"].mapping(what="state") if "states" in fields else {}):
        entry.refuse("'states' is missing")
    states = tuple(specs)
    check_size(entry.subject, [len(states), len(states) + 1])
    calls, rows, emits, supports = [], [], [], []
    for state, spec in specs.items():
        spec = specs[state] = spec.about(f"state {state!r} of machine {name!r}")
        keys = spec.mapping(_STATE_KEYS)
        if ("emit" in keys) == ("call" in keys):
            spec.refuse(
                f"a state has either 'emit' or 'call', and this has {'both' if 'emit' in keys else 'neither'}"
            )
        if "/" in state:
            spec.refuse("a state's name cannot hold '/', which joins names into paths")
        calls.append(keys["call"].text() if "call" in keys else None)
        valid = [
            "next",
            "exit",
            *(key for key, node in observations.items() if node.states and "emit" in keys),
        ]
        support = keys["support"].fields(valid) if "support" in keys else {}
        exits = "exit" in support and support["exit"].flag()
        supports.append(np.append(_listed(support.get("next"), states), exits))
        if "emit" in keys:
            emits.append((keys["emit"], support))
        elif calls[-1] not in machines:
            keys["call"].refuse(unknown("machine", calls[-1], machines))
        rows.append(_read_moves(spec, states, is_root))

    # A row with one possible outcome fits in either way: among numbers, or among rows to be learned.
    choices = [(spec, row) for spec, row in zip(specs.values(), rows, strict=True) if (row > 0).sum() > 1]
    blank = [spec for spec, row in choices if row.dtype == bool]
    if 0 < len(blank) < len(choices):
        blank[0].refuse(
            "the machine's other states have numbers for 'next' and 'exit', so this needs them too"
        )
    moves = np.array(rows) > 0 if blank else np.array(rows)
    start = _read_choice(fields["start"], states) if "start" in fields else np.ones(len(states), dtype=bool)
    if start.dtype != bool:
        start = _normalised(start, fields["start"], "'start' sums")
    machine = Machine(
        name,
        states,
        tuple(calls),
        _table(start, _listed(fields.get("support"), states)),
        _table(moves, np.array(supports)),
        emissions=MappingProxyType(_read_emissions(emits, observations)),
        fixed="fixed" in fields and fields["fixed"].flag(),
    )
    if machine.fixed and not machine.complete:
        fields["fixed"].refuse("a fixed machine needs all its numbers")
    return machine


def write_machine(machine: Machine, observations: Mapping[str, Node]) -> dict[str, Any]:
    def choice(table: Floats | None, allowed: Flags) -> object:
        names = {machine.states[k]: k for k in np.flatnonzero(allowed).tolist()}
        return list(names) if table is None else {state: float(table[k]) for state, k in names.items()}

    def learned_zeros(cpd: CPD, row: Any, labels: tuple[str, ...]) -> list[str]:
        if not (isinstance(cpd, Table) and cpd.complete):
            return []
        return [labels[k] for k in np.flatnonzero((cpd.support[row] & (cpd.table[row] == 0))[: len(labels)])]

    states, emitter = {}, 0
    for k, (state, callee) in enumerate(zip(machine.states, machine.calls, strict=True)):
        spec: dict[str, Any] = {"call": callee}
        support: dict[str, Any] = {"next": learned_zeros(machine.moves, k, machine.states)}
        if callee is None:
            for key, cpd in machine.emissions.items():
                support[key] = learned_zeros(cpd, emitter, observations[key].states)
            spec, emitter = {"emit": _write_emission(machine.emissions, observations, emitter)}, emitter + 1
        row = machine.moves.table[k] if machine.moves.complete else None
        if row is None or machine.may_move[k, :-1].any():
            spec["next"] = choice(row, machine.may_move[k, :-1])
        if machine.may_move[k, -1]:
            spec["exit"] = True if row is None else float(row[-1])
            support["exit"] = spec["exit"] == 0
        support = {key: value for key, value in support.items() if value}
        states[state] = spec | ({"support": support} if support else {})
    head = {"fixed": machine.fixed, "support": learned_zeros(machine.start, ..., machine.states)}
    start = choice(machine.start.table, machine.may_start)
    return {key: value for key, value in head.items() if value} | {"start": start, "states": states}


def _table(rows: Any, also_allowed: Flags) -> Table:
    """Numbers; or flags, which leave the numbers to be learned unless no row has a choice."""
    known = rows.dtype != bool or (rows.sum(axis=-1) == 1).all()
    return Table(rows if known else None, allowed=(rows > 0) | also_allowed)


def _listed(entry: Entry | None, labels: tuple[str, ...]) -> Flags:
    """(labels,) which of them an entry lists."""
    flags, places = np.zeros(len(labels), dtype=bool), {label: k for k, label in enumerate(labels) if entry}
    for name in () if entry is None else entry.names("state") if entry.is_list else (entry.text(),):
        if entry and name not in places:
            entry.refuse(unknown("state", name, labels))
        flags[places[name]] = True
    return flags


def _read_choice(entry: Entry, states: tuple[str, ...]) -> Any:
    """(states,) numbers, by name or in order; or flags, from a list of the states that are possible."""
    entry = entry.by_label()
    if entry.is_mapping or (entry.is_list and any(_is_number(item, states) for item in entry.items())):
        numbers = read_nested(entry, (), [Axis("state", states)])
        if numbers.min() < 0:
            entry.refuse(f"{entry.place[-1]!r} has a negative probability")
        return numbers
    flags = _listed(entry, states)
    if not flags.any() and entry.place[-1] == "start":
        entry.refuse("'start' is empty")
    return flags


def _is_number(entry: Entry, states: tuple[str, ...]) -> bool:
    with suppress(ModelError):
        return entry.text() not in states and 0 <= entry.number() <= 1
    return False


def _read_moves(spec: Entry, states: tuple[str, ...], is_root: bool) -> Any:
    """(states + 1,) numbers, or flags if the numbers are to be learned."""
    fields = spec.fields(_STATE_KEYS)
    following = _read_choice(fields["next"], states) if "next" in fields else None
    leaves: Any = None
    if "exit" in fields:
        with suppress(ModelError):
            leaves = fields["exit"].flag()
        leaves = fields["exit"].number() if leaves is None else leaves
    numbers = [x for x in (following, leaves) if x is not None and np.asarray(x).dtype != bool]
    if not numbers:
        may_exit = (following is None and not is_root) if leaves is None else leaves
        row = np.append(np.full(len(states), not leaves) if following is None else following, may_exit)
        if not row.any():
            spec.refuse("it can neither move nor exit")
        return row
    if leaves is True or (following is not None and following.dtype == bool and following.any()):
        spec.refuse("give numbers for both 'next' and 'exit', or for neither")
    if (leaves or 0) < 0:
        fields["exit"].refuse("'exit' is negative")
    row = np.append(np.zeros(len(states)) if following is None else following, float(leaves or 0))
    return _normalised(row, fields.get("next", spec), "'next' and 'exit' sum")


def _normalised(row: Floats, entry: Entry, subject: str) -> Floats:
    if abs(row.sum() - 1) > ROW_TOLERANCE + 1e-12:
        entry.refuse(f"{subject} to {row.sum():.6g}, not 1")
    return row if abs(row.sum() - 1) <= 1e-12 else row / row.sum()


def _read_emissions(
    emits: list[tuple[Entry, dict[str, Entry]]], observations: Mapping[str, Node]
) -> dict[str, CPD]:
    """From each emitting state's `emit` and `support`."""
    cpds: dict[str, list[CPD]] = {name: [] for name in observations if emits}
    for emit, support in emits:
        blank = emit.value is None or (not emit.is_mapping and not emit.is_list and emit.flag())
        given = {} if blank else emit.mapping(observations, "observation")
        for name, node in observations.items():
            cpd = node.cpd
            if name in given and given[name].value is not None:
                cpd = _read_emission(given[name], node)
            if isinstance(cpd, Table) and cpd.complete and name in support:
                cpd = cpd.replace(allowed=cpd.support | _listed(support[name], node.states))
            if lacking := [key for key in cpd.fixed if key not in cpd.parameters]:
                emit.refuse(f"{lacking[0]!r} of {name!r} is fixed, so every state must give it")
            cpds[name].append(cpd)
            if cpd.parameters.keys() != cpds[name][0].parameters.keys():
                emit.refuse(
                    f"a machine's states must all give {name!r} the same kind of numbers, or all none"
                )
    return {name: stack(parts, np.stack) for name, parts in cpds.items()}


def _read_emission(entry: Entry, node: Node) -> CPD:
    """A mapping of parameters, or for a family that learns only one, just its value."""
    if node.lacks_states:
        entry.refuse(f"its numbers need the states of {node.name!r} to be listed")
    kind, learned = node.cpd, [name for name in node.cpd.names if not node.cpd.declared[name].given]
    bare = node.discrete or (len(learned) == 1 and not entry.is_mapping)
    fields = as_entries(options_of(kind), entry) | (
        {learned[0]: entry} if bare else entry.fields(kind.declared)
    )
    cpd = type(kind).read(fields, (), node.states or node.columns).replace(fixed=kind.fixed, tied=kind.tied)
    if not cpd.complete and has_numbers(cpd) and not cpd.fixed:
        entry.refuse(
            f"{node.name!r} needs all of its numbers or none, and has only {listing(cpd.parameters)}"
        )
    check_values(cpd, kind, entry, f"the observation {node.name!r}")
    return cpd


def _write_emission(emissions: Mapping[str, CPD], observations: Mapping[str, Node], emitter: int) -> object:
    written = {}
    for name, cpd in emissions.items():
        if says_more(cpd, observations[name].cpd):
            numbers = {key: values[emitter].tolist() for key, values in cpd.parameters.items()}
            written[name] = numbers.get("table", numbers)
    return written or True
