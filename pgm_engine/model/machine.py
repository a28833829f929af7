"""One machine of a hierarchical HMM, read from and written to a document."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any

import numpy as np

from pgm_engine.arrays import Flags, Floats
from pgm_engine.cpds import CPD, Table
from pgm_engine.cpds.base import stack
from pgm_engine.errors import ModelError, listing, unknown
from pgm_engine.model.entry import Entry
from pgm_engine.model.nesting import ROW_TOLERANCE, Axis, check_size, read_nested
from pgm_engine.model.node import Node
from pgm_engine.model.parameters import read_cpd, write_cpd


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
    may_start: Flags
    may_move: Flags
    """The cells of those two that can be above zero, which are known even when their numbers are not."""
    emissions: Mapping[str, CPD]
    """For each observation, a CPD with one configuration for each emitting state. Empty if none emits."""
    fixed: bool = False
    axes: tuple[Axis, ...] = ()
    """The observations' labels that its numbers were made for."""

    def __post_init__(self) -> None:
        self.may_start.flags.writeable = self.may_move.flags.writeable = False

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
        start, moves = cpds["start"].table, cpds["next"].table
        emissions = MappingProxyType({key: cpds[key] for key in self.emissions})
        new = replace(self, may_start=start > 0, may_move=moves > 0, emissions=emissions)
        if self.can_exit() and not new.can_exit():  # the data never left it, but it must stay able to
            start = np.maximum(start, 1e-300 * self.may_start)
            moves = np.maximum(moves, 1e-300 * self.may_move)
        return replace(new, start=Table(start), moves=Table(moves), may_start=start > 0, may_move=moves > 0)

    def can_exit(self) -> bool:
        """Whether some run from a start reaches an exit."""
        reached = self.may_start.copy()
        pending = np.flatnonzero(reached).tolist()
        for state in pending:
            pending += np.flatnonzero(self.may_move[state, :-1] & ~reached).tolist()
            reached |= self.may_move[state, :-1]
        return bool(self.may_move[reached, -1].any())


def read_machine(
    name: str, entry: Entry, machines: Mapping[str, Any], observations: Mapping[str, Node], is_root: bool
) -> Machine:
    fields = entry.fields(["start", "states", "fixed"])
    if not (specs := fields["states"].mapping(what="state") if "states" in fields else {}):
        entry.refuse("'states' is missing")
    states = tuple(specs)
    check_size(entry.subject, [len(states), len(states) + 1])
    calls, rows, emits = [], [], []
    for state, spec in specs.items():
        spec = specs[state] = spec.about(f"state {state!r} of machine {name!r}")
        keys = spec.mapping(["emit", "call", "next", "exit"])
        if ("emit" in keys) == ("call" in keys):
            spec.refuse(
                f"a state has either 'emit' or 'call', and this has {'both' if 'emit' in keys else 'neither'}"
            )
        if "/" in state:
            spec.refuse("a state's name cannot hold '/', which joins names into paths")
        calls.append(keys["call"].text() if "call" in keys else None)
        if "emit" in keys:
            emits.append(keys["emit"])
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
        _table(start),
        _table(moves),
        may_start=start > 0,
        may_move=moves > 0,
        emissions=MappingProxyType(_read_emissions(emits, observations)),
        fixed="fixed" in fields and fields["fixed"].flag(),
    )
    if machine.fixed and not machine.complete:
        fields["fixed"].refuse("a fixed machine needs all its numbers")
    return machine


def write_machine(machine: Machine) -> dict[str, Any]:
    def choice(table: Floats | None, allowed: Flags) -> Any:
        names = {machine.states[k]: k for k in np.flatnonzero(allowed).tolist()}
        return list(names) if table is None else {state: float(table[k]) for state, k in names.items()}

    states, emitter = {}, 0
    for k, (state, callee) in enumerate(zip(machine.states, machine.calls, strict=True)):
        spec: dict[str, Any] = {"call": callee}
        if callee is None:
            spec, emitter = {"emit": _write_emission(machine.emissions, emitter)}, emitter + 1
        row = machine.moves.table[k] if machine.moves.complete else None
        if row is None or machine.may_move[k, :-1].any():
            spec["next"] = choice(row, machine.may_move[k, :-1])
        if machine.may_move[k, -1]:
            spec["exit"] = True if row is None else float(row[-1])
        states[state] = spec
    head: dict[str, Any] = {"fixed": True} if machine.fixed else {}
    return head | {"start": choice(machine.start.table, machine.may_start), "states": states}


def _table(rows: Any) -> Table:
    """Numbers; or flags, which leave the numbers to be learned unless no row has a choice."""
    return Table(rows) if rows.dtype != bool or (rows.sum(axis=-1) == 1).all() else Table()


def _read_choice(entry: Entry, states: tuple[str, ...]) -> Any:
    """(states,) numbers, by name or in order; or flags, from a list of the states that are possible."""
    entry = entry.by_label()
    if entry.is_mapping or (entry.is_list and any(_is_number(item, states) for item in entry.items())):
        numbers = read_nested(entry, (), [Axis("state", states)])
        if numbers.min() < 0:
            entry.refuse(f"{entry.place[-1]!r} has a negative probability")
        return numbers
    names = entry.names("state") if entry.is_list else (entry.text(),)
    for name in names:
        if name not in states:
            entry.refuse(unknown("state", name, states))
    if not names and entry.place[-1] == "start":
        entry.refuse("'start' is empty")
    return np.isin(states, names)


def _is_number(entry: Entry, states: tuple[str, ...]) -> bool:
    with suppress(ModelError):
        return entry.text() not in states and 0 <= entry.number() <= 1
    return False


def _read_moves(spec: Entry, states: tuple[str, ...], is_root: bool) -> Any:
    """(states + 1,) numbers, or flags if the numbers are to be learned."""
    fields = spec.fields(["emit", "call", "next", "exit"])
    following = _read_choice(fields["next"], states) if "next" in fields else None
    leaves: Any = None
    if "exit" in fields:
        with suppress(ModelError):
            leaves = fields["exit"].flag()
        leaves = fields["exit"].number() if leaves is None else leaves
    numbers = [x for x in (following, leaves) if x is not None and np.asarray(x).dtype != bool]
    if not numbers:
        may_exit = (following is None and not is_root) if leaves is None else leaves
        row = np.append(np.ones(len(states), dtype=bool) if following is None else following, may_exit)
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


def _read_emissions(emits: list[Entry], observations: Mapping[str, Node]) -> dict[str, CPD]:
    found: dict[str, list[CPD]] = {name: [] for name in observations if emits}
    for emit in emits:
        blank = emit.value is None or (not emit.is_mapping and not emit.is_list and emit.flag())
        given = {} if blank else emit.mapping(observations, "observation")
        for name, node in observations.items():
            cpd = node.cpd
            if name in given and given[name].value is not None:
                entry = given[name]
                if node.lacks_states:
                    entry.refuse(f"its numbers need the states of {name!r} to be listed")
                bare = node.discrete or (cpd.type == "poisson" and not entry.is_mapping)
                fields = {cpd.names[0]: entry} if bare else entry.fields(cpd.names)
                cpd = read_cpd(cpd.type, fields, (), node.states or node.columns)
                if not cpd.complete:
                    entry.refuse(
                        f"{name!r} needs all of its numbers or none, and has only {listing(cpd.parameters)}"
                    )
            found[name].append(cpd)
            if cpd.parameters.keys() != found[name][0].parameters.keys():
                emit.refuse(
                    f"a machine's states must all give {name!r} the same kind of numbers, or all none"
                )
    return {name: stack(cpds, np.stack) for name, cpds in found.items()}


def _write_emission(emissions: Mapping[str, CPD], emitter: int) -> Any:
    written = {}
    for name, cpd in emissions.items():
        if cpd.complete:
            numbers = {key: values[emitter].tolist() for key, values in write_cpd(cpd, None).items()}
            written[name] = numbers.get("table", numbers)
    return written or True
