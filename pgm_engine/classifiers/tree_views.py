"""A fitted decision tree as rules and as a picture."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from pgm_engine.drawing.files import File, save_picture
from pgm_engine.drawing.markup import small, text
from pgm_engine.drawing.style import HUES, WHITE, tint
from pgm_engine.errors import whole_number

if TYPE_CHECKING:
    import pydot

    from pgm_engine.classifiers.tree import DecisionTree

_MOST_DRAWN = 150


def rules(tree: DecisionTree) -> str:
    lines, pending = [], [(0, "")]
    while pending:
        v, conditions = pending.pop()
        if not tree.nodes_["children"][v]:
            label, support = _majority(tree, v)
            lines.append(f"{f'if {conditions} then' if v else 'always'} {label} ({support})")
        name = tree.features_.names[tree.nodes_["feature"][v]]
        for child, answer, or_missing in reversed(list(_branches(tree, v))):
            condition = f"({name} {answer} or missing)" if or_missing else f"{name} {answer}"
            pending.append((child, f"{conditions} and {condition}" if v else condition))
    return "\n".join(lines)


def picture(tree: DecisionTree, path: File | None, max_depth: int | None) -> pydot.Dot:
    from pgm_engine.drawing.canvas import Canvas

    nodes, counts, canvas = tree.nodes_, tree.counts_, Canvas()
    if max_depth is None:
        max_depth = max(int(np.count_nonzero(np.bincount(nodes["depth"]).cumsum() <= _MOST_DRAWN)) - 1, 1)
    for v in np.flatnonzero(nodes["depth"] <= whole_number(max_depth, "max_depth", 0)).tolist():
        if nodes["children"][v] and nodes["depth"][v] < max_depth:
            question = text(f"{tree.features_.names[nodes['feature'][v]]}?", 40)
            detail = f"{counts[v].sum():,.10g} rows, gain {nodes['gain'][v]:.3f}"
            canvas.node(v, f"{question}<br/>{small(detail)}", fillcolor=WHITE)
            for child, answer, or_missing in _branches(tree, v):
                words = " " + text(answer.removeprefix("= "))
                canvas.edge(v, child, words + "<br/> or missing" if or_missing else words)
        else:
            label, detail = _majority(tree, v)
            if nodes["children"][v]:
                detail += ", splits further"
            colour = tint(HUES[counts[v].argmax() % len(HUES)], 0.45 * counts[v].max() / counts[v].sum())
            canvas.node(v, f"{text(label)}<br/>{small(detail, None)}", fillcolor=colour)
    dot = canvas.finish()
    if path is not None:
        save_picture(dot, path)
    return dot


def _branches(tree: DecisionTree, v: int) -> Iterator[tuple[int, str, bool]]:
    """Each child, the answer that leads to it, and whether rows with no value go there too."""
    node = tree.nodes_[v]
    labels = tree.features_.categories.get(tree.features_.names[node["feature"]])
    for branch in range(node["children"]):
        child = int(node["first"]) + branch
        answer = tree.nodes_["answer"][child]
        words = f"= {labels[answer]}" if labels else f"{('<=', '>')[answer]} {node['threshold']:.14g}"
        yield child, words, bool(branch == node["missing"])


def _majority(tree: DecisionTree, v: int) -> tuple[Any, str]:
    """A node's class, and how many of its rows have it."""
    counts = tree.counts_[v]
    return tree.classes_[counts.argmax()], f"{counts.max():,.10g} of {counts.sum():,.10g}"
