"""Upper bounds on the bytes that a model's variables take up in data and results, temporaries included."""

from __future__ import annotations

import math

from pgm_engine.cpds.regression import Regression
from pgm_engine.model import HierarchicalHMM, Model, Node
from pgm_engine.resources import require_memory, thread_count


def beside_data(model: Model, rows: int, memory_limit: float | None, more: int = 0) -> float:
    """What is left of a limit once some rows are coded and `more` bytes taken, or a refusal."""
    job, size = f"coding {rows:,} rows", model.derived(coded_row)
    rest = require_memory(rows * size + more, memory_limit, job)
    if 16 * rows * len(model.nodes) > rest:  # each thread codes a column, with temporaries of its own
        require_memory(
            16 * rows * min(thread_count(), sum(n.observed for n in model.nodes.values())), rest, job
        )
    return rest


def coded_row(model: Model) -> int:
    """A row of coded data, and its place if the rows are regrouped."""
    seen = [node for node in model.nodes.values() if not node.hidden]
    return 8 + sum(2 if node.discrete else 16 * len(node.data_columns) for node in seen)


def path_row(model: Model, drawn: bool = False) -> int:
    """A step of a path: its codes and their copies in a frame, and if it is drawn its uniforms."""
    return 8 + (10 + drawn * (32 if model.kind == "hierarchical" else 16)) * len(model.nodes)


def parameter_cells(node: Node) -> int:
    """The floats of a node's parameters, or of its statistics, for one configuration of its parents."""
    columns = len(node.data_columns)
    if isinstance(node.cpd, Regression):  # Newton's method holds a square of all its numbers
        return ((len(node.states) or columns) * (len(node.cpd.origin) + 1) + 4) ** 2
    return len(node.states) + 1 if node.discrete else columns * (2 + (columns if _is_full(node) else 1))


def parent_configurations(model: Model, node: Node) -> int:
    """The joint states of a node's discrete parents. In a hierarchy they are the states that emit."""
    if isinstance(model, HierarchicalHMM):
        return len(model.emitters)
    return math.prod(len(model.states[parent.name]) for parent in node.discrete_parents)


def answer_row(node: Node, configurations: int) -> int:
    """A row of a leaf's own posterior, while it is worked out from that of its parents."""
    if node.discrete:
        return 16 * (configurations + len(node.states)) + 24
    return 8 * configurations + 8 * len(node.data_columns) * (
        8 + configurations * (4 if _is_full(node) else 2)
    )


def _is_full(node: Node) -> bool:
    return getattr(node.cpd, "form", None) == "full"
