"""`pgm show`: a model's numbers, as tables."""

from __future__ import annotations

import math
from typing import Annotated, Any

import typer

import pgm_engine as pgm
from pgm_engine.cli import options as opt
from pgm_engine.cli.terminal import note, plain, print_table
from pgm_engine.data.labels import Matcher
from pgm_engine.documents.nesting import Axis
from pgm_engine.drawing.cpd_tables import Tables, cpd_cells, factor_tables, node_tables
from pgm_engine.drawing.style import counted
from pgm_engine.model import Node

_MOST_ROWS = 400
"""A model whose tables have more is listed, with a line for each node."""
_MOST_WIDTH = 100


def show(
    model_file: opt.ModelFile,
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NODE]...", help="By default, all.", show_default=False)
    ] = None,
) -> None:
    """Print the CPDs of some nodes, or a hierarchy's machines, as tables.

    A large model gets a line for each node, unless nodes are named.

    Example: pgm show asia.yaml dysp
    """
    model: Any = pgm.load(model_file)
    parts, what = (model.machines, "machine") if model.kind == "hierarchical" else (model.nodes, "node")
    chosen = [Matcher(parts).name(name, what) for name in names or ()] or list(parts)
    if model.kind == "hierarchical":
        tables = _machine_tables(model, chosen)
    elif model.kind == "markov":
        tables = factor_tables(model, set(chosen))
    elif names or sum(_rows(node) + 3 for node in parts.values()) <= _MOST_ROWS:
        tables = (table for name in chosen for table in node_tables(parts[name]))
    else:
        print_table([["node", "takes", "parents"], *map(_outline, parts.values())])
        note(f"{counted(len(parts), 'node')}. For the numbers, name some: pgm show MODEL {chosen[-1]}")
        return
    for k, (caption, frame) in enumerate(tables):
        print("\n" * (k > 0) + plain(caption))
        if frame is not None:
            print_table(["", *row] for row in _narrow(list(cpd_cells(frame))))


def _narrow(rows: list[list[str]]) -> list[list[str]]:
    """A table of a few long rows, as a vector's is, turned on its side."""
    if len(rows) > 9 or len("  ".join(rows[0])) <= _MOST_WIDTH:
        return rows
    return [list(column) for column in zip(*rows, strict=True) if set(column) != {"|"}]


def _rows(node: Node) -> int:
    if "causes" in node.cpd.declared:
        return sum(len(axis.labels) for axis in node.axes)
    return math.prod(len(axis.labels) for axis in node.axes)


def _outline(node: Node) -> list[str]:
    title = f"{node.name} ({node.label})" if node.label else node.name
    takes = counted(len(node.states), "state") if node.discrete else node.cpd.domain.wording
    takes = {"chance": takes, "utility": "a utility"}.get(node.role, f"{takes} ({node.role})")
    return [title, takes, ", ".join(node.parents[:6]) + ", ..." * (len(node.parents) > 6)]


def _machine_tables(model: Any, names: list[str]) -> Tables:
    for p in model.parameter_sets():
        if p.owner in names or p.owner not in model.machines:  # an observation with ties serves all machines
            parents = [Axis("state", axis.labels) for axis in p.parents]
            known = bool(p.given.parameters)
            yield (
                p.key + ", still to be learned" * (not known),
                p.given.frame(parents, p.own) if known else None,
            )
