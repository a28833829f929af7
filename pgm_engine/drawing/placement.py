"""Where boxes of given sizes go, and the arcs between them. Graphviz is given no user's text."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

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
_WINDOW = 900 + 700j
"""The usual room for a picture."""
_PINNED: Look = {"layout": "neato", "inputscale": 72, "splines": "true", "esep": "+6"}


@dataclass(frozen=True)
class Placement:
    """Each box's centre, and each arc's Bézier points and arrow tip, if it has one."""

    size: complex
    centres: Points
    arcs: Mapping[Arc, tuple[list[complex], complex | None]]


def in_layers(sizes: Points, arcs: Sequence[Arc]) -> Placement:
    """Parents above their children. Another layout is taken only if it shows the boxes clearly larger."""
    look: Look = {"nodesep": 0.2, "ranksep": 0.45}
    if len(arcs) > MOST_ROUTED:
        layers = _place(sizes, arcs, {**look, "splines": "false", "nslimit": 1, "mclimit": 0.3})
        return _place(sizes, arcs, _PINNED, _wrapped(sizes, layers.centres))
    layers = _place(sizes, arcs, look)
    trials = [(1.0, layers), (1.15, _place(sizes, arcs, {**look, "rankdir": "LR"}))]
    if _shrinkage(layers) > 2:
        trials.append((1.3, _place(sizes, arcs, _PINNED, _wrapped(sizes, layers.centres))))
    return min(trials, key=lambda trial: trial[0] * _shrinkage(trial[1]))[1]


def _shrinkage(placed: Placement) -> float:
    return max(placed.size.real / _WINDOW.real, placed.size.imag / _WINDOW.imag, 1)


def _wrapped(sizes: Points, centres: Points) -> Points:
    """The same layers, with each long one dealt into several rows, so that the whole is about square."""
    room = {name: size + _GAP + 10 for name, size in sizes.items()}
    width = math.sqrt(2.2 * sum(size.real * size.imag for size in room.values()))
    ordered = sorted(sizes, key=lambda name: (round(centres[name].imag), centres[name].real))
    pins, top = dict[str, complex](), 0.0
    for _, names in groupby(ordered, lambda name: round(centres[name].imag)):
        layer = list(names)
        count = min(math.ceil(sum(room[name].real for name in layer) / width), len(layer))
        for row in (layer[k::count] for k in range(count)):
            widths = np.array([room[name].real for name in row])
            height = max(room[name].imag for name in row)
            xs = widths.cumsum() - widths / 2 - widths.sum() / 2
            pins |= {name: complex(x, top + height / 2) for name, x in zip(row, xs, strict=True)}
            top += height
    return pins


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
    directed: bool = True,
) -> Placement:
    canvas = Canvas(**look)
    for name, size in sizes.items():
        pin: Look = {"pos": f"{pins[name].real:.0f},{-pins[name].imag:.0f}!"} if pins else {}
        canvas.node(name, width=size.real / 72, height=size.imag / 72, fixedsize="true", style="solid", **pin)
    for a, b in arcs:
        way = "forward" if directed else "none"
        canvas.edge(a, b, dir=way, arrowsize=0.8, len=2.2)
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
