"""What all kinds of model share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any, ClassVar, NoReturn, Self, TypeVar

from pgm_engine.cpds import CPD
from pgm_engine.cpds.registry import own_families, register
from pgm_engine.display import Displayed
from pgm_engine.errors import ModelError, wrong_kind
from pgm_engine.model.node import Node
from pgm_engine.model.parameter_sets import ParameterSet

T = TypeVar("T")


class Model(ABC, Displayed):
    """An immutable model. Verbs are functions that take one.

    Attributes:
        kind: "network", "dynamic", "hierarchical" or "markov".
        sequential: Whether its data are sequences of steps, and not independent rows.
        name: Its name, or None.
        description: A note on it, or None.
        nodes: Each `Node`, by name.
        states: Each discrete variable's labels.
    """

    kind: ClassVar[str]
    """The value of `kind` in a model file."""
    sections: ClassVar[tuple[str, ...]]
    """The keys of its document, which are also the constructor's arguments."""
    sequential: ClassVar[bool] = False
    """Whether its data are sequences of steps, and not independent rows."""

    name: str | None
    description: str | None
    nodes: Mapping[str, Node]
    _derived: dict[Hashable, Any]

    def __init__(self, name: str | None, description: str | None, **more: object) -> None:
        vars(self).update(more, name=name, description=description, _derived={})

    @cached_property
    def states(self) -> Mapping[str, tuple[str, ...]]:
        """Each variable's labels, in declared order. A continuous variable has none."""
        return MappingProxyType({name: node.states for name, node in self.nodes.items()})

    @cached_property
    def titles(self) -> dict[str, str]:
        """The `label` of each node that has one."""
        return {name: node.label for name, node in self.nodes.items() if node.label}

    def ancestors(self, names: Iterable[str], cut: Collection[str] = (), lags: bool = True) -> set[str]:
        """Some nodes and their ancestors, or without `lags` those in the same step. The `cut` have none."""
        found = set(names)
        for name in (pending := list(found)):
            parents = () if name in cut else self.nodes[name].parents
            pending += (new := {p.name for p in parents if lags or not p.lag} - found)
            found |= new
        return found

    def require_states(self) -> None:
        """Refuse a model in which the data has yet to give some node's states."""
        for node in self.nodes.values():
            if node.lacks_states:
                raise ModelError(f"node {node.name!r} has no states yet: list them, or learn them with fit")

    @abstractmethod
    def write_sections(self, keyed: bool) -> dict[str, Any]:
        """The model's own part of its document. Parameters stay arrays unless `keyed`."""

    def parameter_sets(self) -> list[ParameterSet]:
        """The CPDs that `fit` learns."""
        raise wrong_kind("fit", "a Bayesian network or a dynamic model", self.kind)

    def with_parameters(self, cpds: Mapping[str, CPD]) -> Self:
        """A copy with a new CPD for each of the `parameter_sets`, by key."""
        raise wrong_kind("fit", "a Bayesian network or a dynamic model", self.kind)

    @property
    def can_end(self) -> bool:
        """Whether it ends its own sequences."""
        return self.ending is not None

    @property
    def ending(self) -> Node | None:
        """The node that ends a sequence, if there is one."""
        return None

    def require_labels(self, memory_limit: float | None) -> None:
        """Refuse a model whose variables' labels, which it makes on demand, would not fit in memory."""

    def require_parameters(self) -> None:
        """Refuse a model that still has something to learn."""

    @property
    def keyed_cpds(self) -> dict[str, CPD]:
        """Every CPD, under the name by which the engines know it."""
        return {key: p.given for p in self.parameter_sets() for key in p.cpd_keys}

    def derived(self, make: Callable[[Any], T]) -> T:
        """`make(self)`, worked out once and kept for as long as the model lives."""
        cached: T | None = self._derived.get(make)
        return self._derived.setdefault(make, make(self)) if cached is None else cached

    def keep(self, make: Callable[[Any], T], made: T) -> None:
        """Give `derived` its result, where a copy of a model can share most of its original's."""
        self._derived[make] = made

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a model cannot be changed; derive a copy instead")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError("a model cannot be changed; derive a copy instead")

    def __reduce__(self) -> tuple[object, ...]:
        arguments = {**self.write_sections(keyed=False), "name": self.name, "description": self.description}
        nodes = self.nodes if self.kind != "hierarchical" else vars(self)["observations"]
        return _rebuild, (type(self), arguments, *own_families(node.cpd.type for node in nodes.values()))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Model) or (self.kind, self.name) != (other.kind, other.name):
            return False
        return self is other or self.write_sections(keyed=True) == other.write_sections(keyed=True)

    def __hash__(self) -> int:
        return hash((self.kind, self.name))


def require_model(model: T) -> T:
    """Refuse a first argument that is not a model, such as a file's name."""
    if not isinstance(model, Model):
        fitted = isinstance(getattr(model, "model", None), Model)
        advice = "pass its .model" if fitted else "get one from load, from_dict or example"
        given = f"this {type(model).__name__}" if fitted else repr(model)[:60]
        raise ModelError(f"expected a model, not {given}; {advice}")
    return model


def _rebuild(kind: Callable[..., T], arguments: dict[str, Any], *families: type[CPD]) -> T:
    for family in families:  # another process may meet a user's family only in this pickle
        register(family)
    return kind(**arguments)
