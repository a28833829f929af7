"""Positions for the nodes that have none, so that another tool's editor shows a readable graph."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np

from pgm_engine.model.network import DirectedModel

WIDTH, HEIGHT = 100, 40
"""The size of a node, in pixels."""
_COLUMN, _ROW = WIDTH + 20, 2 * HEIGHT + 10
"""The least distances between two nodes' centres."""
_LARGE = 500
"""With more nodes than this, dummies included, a picture is tangled in any case, and one sweep will do."""
_MARGIN = 80

Positions = dict[str, tuple[int, int]]


def positions(network: DirectedModel) -> Positions:
    """Every node's position in whole pixels. Those that have none go below those that have."""
    own = {v: (round(n.position[0]), round(n.position[1])) for v, n in network.nodes.items() if n.position}
    rest = {name: i for i, name in enumerate([name for name in network.order if name not in own])}
    parents = [[rest[p] for p in network.nodes[name].parents if p in rest] for name in rest]
    top = max((y for _, y in own.values()), default=0) + _MARGIN
    return own | {name: (x + _MARGIN, y + top) for name, (x, y) in zip(rest, _layered(parents), strict=True)}


def _layered(parents: list[list[int]]) -> list[tuple[int, int]]:
    """Sugiyama's layered drawing, in whole numbers so that all machines agree. Parents come first.

    Sweeps down and up the layers move each node towards the barycentre of its neighbours.
    """
    count, depth = len(parents), _depths(parents)
    small = count + sum([depth[v] - depth[p] - 1 for v, own in enumerate(parents) for p in own]) <= _LARGE
    for v in range(count if small else 0):
        own = parents[v]
        for k in range(len(own)):
            while depth[own[k]] + 1 < depth[v]:  # a dummy node in each layer makes room for a long arc
                parents.append([own[k]])
                depth.append(depth[own[k]] + 1)
                own[k] = len(depth) - 1
    layers: list[list[int]] = [[] for _ in range(max(depth, default=0) + 1)]
    for v, row in enumerate(depth):
        layers[row].append(v)
    sweeps = [(layers, parents)]
    if small:
        children = _children(parents)
        both = [above + below for above, below in zip(parents, children, strict=True)]
        sweeps = [*sweeps, (layers[::-1], children)] * 2 + [(layers, both)]
    x = [0] * len(depth)
    for order, neighbours in sweeps:
        for layer in order:
            _place(layer, neighbours, x)
    left = min(x[:count], default=0)
    return [(x[v] - left, depth[v] * _ROW) for v in range(count)]


def _children(parents: list[list[int]]) -> list[list[int]]:
    children: list[list[int]] = [[] for _ in parents]
    for v, own in enumerate(parents):
        for p in own:
            children[p].append(v)
    return children


def _depths(parents: list[list[int]]) -> list[int]:
    """Each node's layer: just below its parents, or just above its children if it has more of those."""
    depth, children = list[int](), _children(parents)
    for own in parents:
        depth.append(max(map(depth.__getitem__, own)) + 1 if own else 0)
    for v in reversed(range(len(parents))):
        if len(children[v]) > len(parents[v]):
            depth[v] = min(map(depth.__getitem__, children[v])) - 1
    return depth


def _place(layer: list[int], neighbours: list[list[int]], x: list[int]) -> None:
    """Put a layer's nodes as near to their barycentres as they can be without touching, in least squares."""
    at = x.__getitem__
    wanted = sorted(
        [(sum(map(at, own)) // len(own) if (own := neighbours[v]) else x[v], x[v], v) for v in layer]
    )
    # Pool adjacent violators: nodes that would overlap join in a run, which has their mean offset.
    runs: list[tuple[int, int]] = []
    for k, (centre, _, _) in enumerate(wanted):
        total, size = centre - k * _COLUMN, 1
        while runs and runs[-1][0] * size > total * runs[-1][1]:
            before, more = runs.pop()
            total, size = total + before, size + more
        runs.append((total, size))
    for k, offset in enumerate([total // size for total, size in runs for _ in range(size)]):
        x[wanted[k][2]] = offset + k * _COLUMN


def mirror(heights: Sequence[float]) -> float:
    """The c for which c - y turns a drawing upside down where it is, or above 0 if it lay below."""
    return max(0, min(heights) + max(heights)) if heights else 0


def checksum(places: Iterable[tuple[float, ...]]) -> int:
    """A number that changes when a node is moved."""
    return zlib.crc32(np.fromiter(chain.from_iterable(sorted(places)), "<i8").tobytes())
