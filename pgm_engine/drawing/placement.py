"""Where boxes of given sizes go, and the arcs between them. Graphviz is given no user's text."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pgm_engine.drawing.canvas import MOST_ROUTED, SPRINGS, Canvas, Look
from pgm_engine.drawing.files import render
from pgm_engine.drawing.grid import arrange
from pgm_engine.model import DynamicNetwork

Points = Mapping[str, complex]
"""A point or a size for each node, as x + iy in pixels, with y running down."""
Arc = tuple[str, str]

_SECONDS = 30
_GAP = 22 + 40j
_STEP_GAP = 64
_WINDOW = 4 + 3j
"""The proportions that a layout should fill."""
_PINNED: Look = {"layout": "neato", "inputscale": 72, "splines": "true", "esep": "+6"}


@dataclass(frozen=True)
class Placement:
    """Each box's centre, and each arc's Bézier points and arrow tip, if it has one."""

    size: complex
    centres: Points
    arcs: Mapping[Arc, tuple[list[complex], complex | None]]


def in_layers(sizes: Points, arcs: Sequence[Arc]) -> Placement:
    """Parents above their children or to their left, whichever fills a window better."""
    look: Look = {"nodesep": 0.25, "ranksep": 0.5}
    if len(arcs) > MOST_ROUTED:
        return _place(sizes, arcs, {**look, "splines": "line", "nslimit": 4, "mclimit": 0.3})
    # A long row of leaves is folded into three.
    parents = {parent for parent, _ in arcs}
    folded = {name: 1 + k % 3 for k, name in enumerate(name for name in sizes if name not in parents)}
    trials = [("TB", {}), ("LR", {}), *[("TB", folded), ("LR", folded)] * (len(folded) > 12)]
    layouts = [_place(sizes, arcs, {**look, "rankdir": way}, lengths=lengths) for way, lengths in trials]
    reach = [max(each.size.real / _WINDOW.real, each.size.imag / _WINDOW.imag) for each in layouts]
    return next(each for each, r in zip(layouts, reach, strict=True) if r <= 1.15 * min(reach))


def on_springs(sizes: Points, edges: Sequence[Arc]) -> Placement:
    """For a graph with no direction."""
    return _place(sizes, edges, SPRINGS, directed=False)


def as_positioned(sizes: Points, arcs: Sequence[Arc], positions: Points) -> Placement:
    """An author's own layout, spread out until most boxes are clear. Graphviz parts the rest."""
    at, size = (np.array([each[name] for name in sizes]) for each in (positions, sizes))
    apart, room = at[:, None] - at, (size[:, None] + size) / 2 + _GAP
    with np.errstate(divide="ignore"):
        scales = np.minimum(room.real / abs(apart.real), room.imag / abs(apart.imag))
    np.fill_diagonal(scales, 0)
    scale = np.quantile(scales.max(axis=1).clip(0.1, 4), 0.75)
    pins = dict(zip(sizes, (scale * at).tolist(), strict=True))
    return _place(sizes, arcs, {**_PINNED, "overlap": "vpsc", "sep": "+12"}, pins)


def in_steps(sizes: Points, arcs: Sequence[Arc], model: DynamicNetwork, steps: int) -> Placement:
    """An unrolled model, with its steps side by side and alike, and its static nodes above them."""
    moving = [
        name
        for name in model.order
        if not model.nodes[name].static and any(f"{name}@{step}" in sizes for step in range(steps))
    ]
    places = arrange(model, moving)
    width = max(size.real for size in sizes.values()) + _GAP.real
    heights = np.zeros(1 + max((row for _, row in places.values()), default=0))
    copies = {f"{name}@{step}": (step, *places[name]) for name in moving for step in range(steps)}
    for name in copies.keys() & sizes.keys():
        heights[copies[name][2]] = max(heights[copies[name][2]], sizes[name].imag + _GAP.imag)
    middles = heights.cumsum() - heights / 2
    pitch = (1 + max((x for x, _ in places.values()), default=0)) * width + _STEP_GAP
    pins = {name: complex(step * pitch + x * width, middles[row]) for name, (step, x, row) in copies.items()}
    static = [name for name in sizes if name not in copies]
    for k, name in enumerate(static):
        x = (steps * pitch - _STEP_GAP - len(static) * width) / 2 + k * width
        pins[name] = complex(x, -sizes[name].imag / 2 - 1.5 * _GAP.imag)
    return _place(sizes, arcs, _PINNED, pins)


def _place(
    sizes: Points,
    arcs: Sequence[Arc],
    look: Look,
    pins: Points | None = None,
    lengths: Mapping[str, int] | None = None,
    directed: bool = True,
) -> Placement:
    canvas = Canvas(**look)
    for name, size in sizes.items():
        pin = {"pos": f"{pins[name].real:.0f},{-pins[name].imag:.0f}!"} if pins else {}
        canvas.node(name, width=size.real / 72, height=size.imag / 72, fixedsize="true", style="solid", **pin)
    for a, b in arcs:
        way = "forward" if directed else "none"
        canvas.edge(a, b, dir=way, arrowsize=0.8, len=2.2, minlen=(lengths or {}).get(b, 1))
    graph = json.loads(render(canvas.finish(), "json0", _SECONDS))
    left, bottom, right, top = map(float, graph["bb"].split(","))

    def point(text: str) -> complex:
        x, y = text.split(",")[-2:]
        return complex(float(x) - left, top - float(y))

    names = {canvas.id(name): name for name in sizes}
    boxes = {box["_gvid"]: box for box in graph["objects"]}
    routes = {}
    for edge in graph.get("edges", ()):
        points = list(map(point, edge.get("pos", "").split()))
        tip = points.pop(0) if edge.get("pos", "").startswith("e") else None
        if points:
            routes[names[boxes[edge["tail"]]["name"]], names[boxes[edge["head"]]["name"]]] = points, tip
    centres = {names[box["name"]]: point(box["pos"]) for box in boxes.values()}
    return Placement(complex(right - left, top - bottom), centres, routes)
