"""The `moral` view: the arcs without their arrows, and the marriages between parents."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pgm_engine.drawing.canvas import MOST_ROUTED, SPRINGS, Canvas, Look
from pgm_engine.drawing.request import Request, moral_graph
from pgm_engine.drawing.style import BLUE, VERMILION
from pgm_engine.drawing.variables import Variables

if TYPE_CHECKING:
    import networkx as nx

ADDED: dict[str, Look] = {
    "marriage": {"color": BLUE, "style": "dashed", "penwidth": 1.4},
    "fill-in": {"color": VERMILION, "penwidth": 2.2},
}


def moral(request: Request) -> Canvas:
    model = request.static()
    return stage(request, model, moral_graph(model))


def stage(request: Request, model: Any, graph: nx.Graph, titles: Mapping[str, str] | None = None) -> Canvas:
    """A graph that the pipeline made from the model's, with the edges that it added marked."""
    own, married = model.graph, moral_graph(model)
    shown = request.near(married)
    ranked = own.is_directed() and graph.subgraph(shown).number_of_edges() <= MOST_ROUTED
    canvas = Canvas(nodesep=0.4, ranksep=0.4 if len(shown) < 12 else 0.55) if ranked else Canvas(**SPRINGS)
    Variables(canvas, model, shown).add_part(shown, graph, titles)
    for a, b in own.edges:
        if a in shown and b in shown:
            canvas.edge(a, b, dir="none", **{} if ranked else {"len": 1.5})
    height = _heights(model)
    for a, b in graph.edges:
        if a in shown and b in shown and not own.has_edge(a, b) and not own.has_edge(b, a):
            kind, layout = "marriage" if married.has_edge(a, b) else "fill-in", {"len": 2.6}
            if ranked:
                # It points down or sideways, so that every stage keeps the shape of the network. But four
                # nodes that are all joined cannot stand in one row without their edges running together.
                a, b = sorted((a, b), key=lambda name: (-height[name], name))
                level = [v for v in graph[a] if v in graph[b] and height[v] == height[a] == height[b]]
                layout = {"minlen": int(len(level) > 1), "weight": 0}
            canvas.edge(a, b, dir="none", **layout, **ADDED[kind])
            canvas.explain_edge(kind, ADDED[kind])
    return canvas


def _heights(model: Any) -> dict[str, int]:
    """The longest way from each node down to a leaf."""
    height = dict.fromkeys(model.nodes, 0)
    for name in reversed(getattr(model, "order", ())):
        for parent in model.parents[name]:
            height[parent] = max(height[parent], height[name] + 1)
    return height
