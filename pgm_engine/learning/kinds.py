"""For each kind of model: its parameters, and the model that new values of them make."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pgm_engine.cpds import CPD
from pgm_engine.learning.parameters import Parameter, node_parameters, with_cpds
from pgm_engine.model import HierarchicalHMM
from pgm_engine.model.nesting import Axis


def parameters_of(model: Any) -> list[Parameter]:
    return _machine_parameters(model) if isinstance(model, HierarchicalHMM) else node_parameters(model)


def with_parameters(model: Any, cpds: Mapping[str, CPD]) -> Any:
    return model.with_cpds(cpds) if isinstance(model, HierarchicalHMM) else with_cpds(model, cpds)


def _machine_parameters(model: HierarchicalHMM) -> list[Parameter]:
    """Each machine's start, moves and emissions, once, however many states call it."""
    found = []
    for name, machine in model.machines.items():
        states, emitters = Axis(f"{name}.state", machine.states), Axis(f"{name}.emitter", machine.emitters)
        start, moves, outcomes = machine.start, machine.moves, (*machine.states, "(exit)")
        found += [
            Parameter(
                f"{name}.start", name, start, [], machine.states, [states.name], allowed=machine.may_start
            ),
            Parameter(
                f"{name}.next", name, moves, [states], outcomes, [states.name], allowed=machine.may_move
            ),
        ]
        for key, cpd in machine.emissions.items():
            node = model.observations[key]
            found.append(
                Parameter(f"{name}.{key}", name, cpd, [emitters], node.states or node.data_columns, [key])
            )
    for p in found:
        p.sites, p.fixed = [p.key], model.machines[p.owner].fixed
    return found
