"""Immutable models, and the documents (what a YAML file holds) that describe them."""

from pgm_engine.model.base import Model
from pgm_engine.model.document import from_dict, to_dict
from pgm_engine.model.dynamic import DynamicNetwork
from pgm_engine.model.hierarchical import HierarchicalHMM
from pgm_engine.model.markov import MarkovNetwork
from pgm_engine.model.network import Network
from pgm_engine.model.node import Node

__all__ = [
    "DynamicNetwork",
    "HierarchicalHMM",
    "MarkovNetwork",
    "Model",
    "Network",
    "Node",
    "from_dict",
    "to_dict",
]
