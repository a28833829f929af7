"""The `slices` view: a dynamic network's first steps side by side, each variable in its own row."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pgm_engine.drawing.canvas import Canvas, Look
from pgm_engine.drawing.grid import arrange
from pgm_engine.drawing.markup import MOST_BARS, small, text
from pgm_engine.drawing.network import TEMPORAL, near_in_a_step
from pgm_engine.drawing.request import Request
from pgm_engine.drawing.style import lines, one_line, text_width
from pgm_engine.drawing.variables import Variables
from pgm_engine.model import DynamicNetwork, Node
from pgm_engine.model.dynamic import unroll

_GAP, _ROW_GAP, _STEP_GAP = 14, 32, 44
"""In points, as are all lengths here."""
_HEADING: Look = {"shape": "plaintext", "style": "solid", "height": 0.25, "margin": 0}
_CORNER: Look = {"shape": "point", "style": "invis", "width": 0.01, "height": 0.01}
"""Pads a step's band, which otherwise touches its nodes."""


def slices(request: Request) -> Canvas:
    model = request.dynamic()
    shown = near_in_a_step(request, model)
    steps = request.steps or max(request.least_steps, 3 if len(shown) <= 4 else 2)
    unrolled = unroll(model, steps)
    static = {name for name in shown if model.nodes[name].static}
    copies = {
        (name, step): name if name in static else f"{name}@{step}"
        for step in range(steps)
        for name in model.order
        if name in shown
    }
    # Graphviz cannot keep steps alike, so every node is pinned, and it only routes the arcs.
    canvas = Canvas(layout="neato", inputscale=72, splines="true", esep="+4")
    variables = Variables(canvas, unrolled, set(copies.values()), _case(request, model, steps))
    sizes = [_size(model.nodes[name], request.case is not None) for name in shown]
    width, height = (max(size[k] for size in sizes) for k in (0, 1)) if sizes else (0, 0)
    places = arrange(model, [name for name in model.order if name in shown and name not in static])
    breadth = max((x for x, _ in places.values()), default=0) * (width + _GAP)
    pitch, drop = breadth + width + _STEP_GAP, height + _ROW_GAP
    top = height / 2 + 20
    bottom = -max((row for _, row in places.values()), default=0) * drop - height / 2 - 12
    fed = [x for name, (x, _) in places.items() if not static.isdisjoint(model.parents[name])] or [0]
    middle = (steps - 1) * pitch / 2 + sum(fed) / len(fed) * (width + _GAP)
    for name, (x, row) in (above := arrange(model, [name for name in model.order if name in static])).items():
        x -= max(other for other, _ in above.values()) / 2
        row -= max(other for _, other in above.values())
        variables.add(name, pos=f"{middle + x * (width + _GAP):.0f},{top + drop * (0.7 - row):.0f}!")
    for step in range(steps if places else 0):
        band, left = canvas.cluster(("step", step)), step * pitch
        heading = f"{left + breadth / 2:.0f},{top:.0f}!"
        canvas.node(("heading", step), small(f"step {step}"), band, pos=heading, **_HEADING)
        for corner, x in enumerate((left - width / 2 - 6, left + breadth + width / 2 + 6)):
            canvas.node((corner, step), "", band, pos=f"{x:.0f},{bottom:.0f}!", **_CORNER)
        for name, (x, row) in places.items():
            position = f"{left + x * (width + _GAP):.0f},{-row * drop:.0f}!"
            variables.add(copies[name, step], text(model.nodes[name].title), pos=position, within=band)
    arcs = {
        (copies[source], child): source[1] < step
        for (name, step), child in copies.items()
        for parent in model.nodes[name].parents
        if (source := (parent.name, step - parent.lag)) in copies
        and copies[source] in unrolled.parents[child]
    }
    for (parent, child), late in arcs.items():
        variables.arc(parent, child, **TEMPORAL if late else {})
        if late:
            canvas.explain_edge(
                "to a later step" if request.least_steps > 2 else "to the next step", TEMPORAL
            )
    return canvas


def _case(request: Request, model: DynamicNetwork, steps: int) -> Mapping[str, Any] | None:
    """The findings, and with them that the sequence did not end before the last step drawn."""
    if request.case is None or not model.ending:
        return request.case
    return {**request.case, "evidence": {**not_ended(model, steps), **(request.case["evidence"] or {})}}


def not_ended(model: DynamicNetwork, steps: int) -> dict[str, str | list[str]]:
    """The evidence on the unrolled model that the sequence reaches its last step."""
    if not (node := model.ending):
        return {}
    going = [label for label in node.states if label != node.ends]
    return {f"{node.name}@{step}": going if len(going) > 1 else going[0] for step in range(steps - 1)}


def _size(node: Node, with_posterior: bool) -> tuple[float, float]:
    """A generous guess, since only Graphviz knows the font."""
    title = lines(node.title)
    width, height = max(map(text_width, title)) + 24, 13.0 * len(title) + 13
    if with_posterior:
        labels = node.states or node.columns or ("",)
        width = max(width + 24, max(text_width(one_line(label, 24)) for label in labels) + 100)
        height += 10 * min(len(labels), MOST_BARS)
    return (width, height) if node.discrete else (1.2 * width, (1 + 0.3 * with_posterior) * height)
