"""A fitted decision tree as rules and as a picture."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pgm_engine.classifiers.curves import HUES
from pgm_engine.errors import PGMError, whole_number
from pgm_engine.output import replacing

if TYPE_CHECKING:
    import pydot

_MOST_DRAWN = 150


def rules(tree: Any) -> str:
    lines, pending = [], [(0, "")]
    while pending:
        v, conditions = pending.pop()
        if not tree.nodes_["children"][v]:
            lines.append(f"{f'if {conditions} then' if v else 'always'} {_verdict(tree, v)}")
        name = tree.features_.names[tree.nodes_["feature"][v]]
        for child, answer, or_missing in reversed(list(_branches(tree, v))):
            condition = f"({name} {answer} or missing)" if or_missing else f"{name} {answer}"
            pending.append((child, f"{conditions} and {condition}" if v else condition))
    return "\n".join(lines)


def picture(tree: Any, path: str | os.PathLike[str] | None, max_depth: int | None) -> pydot.Dot:
    import pydot

    nodes, counts = tree.nodes_, tree.counts_
    if max_depth is None:
        max_depth = max(int(np.count_nonzero(np.bincount(nodes["depth"]).cumsum() <= _MOST_DRAWN)) - 1, 1)
    dot = pydot.Dot(graph_type="digraph", ranksep=0.45, nodesep=0.2)
    dot.set_node_defaults(
        shape="box", style='"rounded,filled"', fontname="Helvetica", fontsize=11, color="gray45"
    )
    dot.set_edge_defaults(fontname="Helvetica", fontsize=10, color="gray45", arrowsize=0.7)
    for v in np.flatnonzero(nodes["depth"] <= whole_number(max_depth, "max_depth", 0)).tolist():
        if nodes["children"][v] and nodes["depth"][v] < max_depth:
            name = tree.features_.names[nodes["feature"][v]]
            label = f"{name}?\n{counts[v].sum():,.10g} rows, gain {nodes['gain'][v]:.3f}"
            dot.add_node(pydot.Node(f"n{v}", label=_quoted(label), fillcolor="white"))
            for child, answer, or_missing in _branches(tree, v):
                label = " " + answer.removeprefix("= ") + "\n or missing" * or_missing
                dot.add_edge(pydot.Edge(f"n{v}", f"n{child}", label=_quoted(label)))
        else:
            opacity = round(130 * counts[v].max() / counts[v].sum())
            colour = f'"{HUES[counts[v].argmax() % len(HUES)]}{opacity:02x}"'
            label = _verdict(tree, v, "\n") + "\n..." * bool(nodes["children"][v])
            dot.add_node(pydot.Node(f"n{v}", label=_quoted(label), fillcolor=colour))
    if path is not None:
        _write(dot, Path(path))
    return dot


def _branches(tree: Any, v: int) -> Iterator[tuple[int, str, bool]]:
    """Each child, the answer that leads to it, and whether rows with no value go there too."""
    node = tree.nodes_[v]
    labels = tree.features_.categories.get(tree.features_.names[node["feature"]])
    for branch in range(node["children"]):
        child = int(node["first"]) + branch
        answer = tree.nodes_["answer"][child]
        text = f"= {labels[answer]}" if labels else f"{('<=', '>')[answer]} {node['threshold']:.14g}"
        yield child, text, bool(branch == node["missing"])


def _verdict(tree: Any, v: int, gap: str = " ") -> str:
    counts = tree.counts_[v]
    return f"{tree.classes_[counts.argmax()]}{gap}({counts.max():,.10g} of {counts.sum():,.10g})"


def _quoted(text: str) -> str:
    return (
        '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;").replace("\n", "\\n") + '"'
    )


def _write(dot: pydot.Dot, path: Path) -> None:
    kind = path.suffix.lower().lstrip(".")
    if kind not in ("dot", "svg", "png", "pdf"):
        raise PGMError(f"{path}: a picture is a .dot, .svg, .png or .pdf file")
    if kind != "dot" and not shutil.which("dot"):
        raise PGMError(f"a .{kind} picture needs Graphviz, from graphviz.org/download; a .dot file does not")
    with replacing(path) as draft:
        dot.write(str(draft), format="raw" if kind == "dot" else kind, encoding="utf-8")
