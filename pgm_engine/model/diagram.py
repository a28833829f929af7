"""An influence diagram as the verbs on probabilities see it."""

from __future__ import annotations

from collections.abc import Collection

from pgm_engine.errors import DataError, Verb
from pgm_engine.model.base import Model, require_model
from pgm_engine.model.network import Network
from pgm_engine.model.node import Node


class GivenDecision(Node):
    """A decision in the role of an input: its value is given, and says nothing of its parents."""


def chance_network(model: Model, *named: object) -> Model:
    """The model without its utilities, and with its decisions as inputs. Most models are that already.

    `named` are a verb's targets or findings, among which a utility is refused.
    """
    network = require_model(model).derived(_chance_network)
    if not isinstance(network, Network):
        return model
    for names in named:
        for name in [names] if isinstance(names, str) else names if isinstance(names, Collection) else ():
            if isinstance(name, str) and name in model.nodes and name not in network.nodes:
                raise DataError(
                    f"{name!r} is a utility, and no variable; ", Verb("decide"), " gives the expected utility"
                )
    return network


def _chance_network(model: Model) -> Network | bool:
    if not isinstance(model, Network) or all(n.role in ("chance", "input") for n in model.nodes.values()):
        return False
    nodes = {name: node for name, node in model.nodes.items() if node.role != "utility"}
    for name in with_role(model, "decision"):
        nodes[name] = GivenDecision(**vars(nodes[name])).replace(role="input", parents=())
    return Network.unchecked(nodes, (name for name in model.order if name in nodes))


def with_chance_nodes(model: Model, network: Model) -> Model:
    """The model, with the nodes of a `network` that was learned from its `chance_network`."""
    if chance_network(model) is model:
        return network
    learned = {name: node for name, node in network.nodes.items() if model.nodes[name].role != "decision"}
    return Network({**model.nodes, **learned}, name=model.name, description=model.description)


def with_role(model: Model, role: str) -> list[str]:
    return [name for name, node in model.nodes.items() if node.role == role]


def open_ancestors(model: Network, decisions: Collection[str], cut: Collection[str]) -> dict[str, str]:
    """For each descendant of some decisions, one of those. No arc counts that ends in a node of `cut`."""
    reached: dict[str, str] = {}
    for name in model.order:
        for parent in () if name in cut else model.parents[name]:
            if parent in decisions or parent in reached:
                reached[name] = parent if parent in decisions else reached[parent]
    return reached
