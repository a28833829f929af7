"""For each kind of model: its parameters, and the model that new values of them make."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pgm_engine.cpds import CPD
from pgm_engine.learning.parameters import Parameter, node_parameters, with_cpds


def parameters_of(model: Any) -> list[Parameter]:
    return node_parameters(model)


def with_parameters(model: Any, cpds: Mapping[str, CPD]) -> Any:
    return with_cpds(model, cpds)
