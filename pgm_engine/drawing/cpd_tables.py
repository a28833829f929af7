"""A CPD as a caption and rows of text, for the shell, notebooks and the browser page."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pgm_engine.cpds.frames import parameter_frame
from pgm_engine.cpds.regression import Regression
from pgm_engine.documents.nesting import Axis
from pgm_engine.errors import listing
from pgm_engine.model import MarkovNetwork, Node

if TYPE_CHECKING:
    import pandas as pd


Tables = Iterator[tuple[str, "pd.DataFrame | None"]]
"""Each has a caption, and a frame unless it has no numbers."""


def node_caption(node: Node, initial: bool = False) -> str:
    """What stands above a node's CPD, such as `Dyspnoea: P(dysp | bronc, either)`."""
    idle = () if isinstance(node.initial, Regression) else node.numeric_parents
    parents = [parent for parent in node.parents if not (initial and (parent.lag or parent in idle))]
    given = f" | {', '.join(parents[:8])}{', ...' * (len(parents) > 8)}" if parents else ""
    notes = [f"P({node.name}{given})" if node.role == "chance" else f"{node.role}({node.name}{given})"]
    notes += [node.cpd.type] * (node.role == "chance" and node.cpd.type != "table")
    notes += ["at the start"] * initial
    notes += [f"cuts [{', '.join(f'{cut:.15g}' for cut in node.cuts)}]"] * bool(node.cuts)
    notes += ["with no numbers yet" if node.role == "utility" else "still to be learned"] * (
        not node.has_parameters
    )
    return f"{node.label}: " * bool(node.label) + ", ".join(notes)


def cpd_cells(frame: pd.DataFrame) -> Iterator[list[str]]:
    """A CPD's frame as text: the header, and then the rows, with the parents' states first."""
    parents = [name for name in frame.index.names if name is not None]
    rule = ["|"] * bool(parents)
    yield [*parents, *rule, *frame.columns]
    for labels, row in zip(frame.index, frame.to_numpy().tolist(), strict=True):
        yield [*(labels if len(parents) > 1 else [labels] * len(parents)), *rule, *(f"{x:.6g}" for x in row)]


def node_tables(node: Node) -> Tables:
    yield node_caption(node), node.to_frame() if node.cpd.parameters else None
    if node.initial and node.initial.parameters:
        yield node_caption(node, initial=True), node.to_frame(initial=True)


def factor_tables(model: MarkovNetwork, names: set[str]) -> Tables:
    for scope, table in model.factors:
        if scope and names.intersection(scope):
            *parents, own = (Axis(name, model.states[name]) for name in scope)
            frame = parameter_frame(own.name, parents, [(own.labels, table)])
            yield f"factor of {listing(scope, 30)}", frame.rename_axis(columns=own.name)
