"""The `triangulated` view: the moral graph, with the fill-in edges of the engine's elimination order."""

from __future__ import annotations

from pgm_engine.drawing.canvas import Canvas
from pgm_engine.drawing.markup import small, text
from pgm_engine.drawing.moral import stage
from pgm_engine.drawing.request import Request, moral_graph
from pgm_engine.graph import triangulate
from pgm_engine.inference.plan import plan


def triangulated(request: Request) -> Canvas:
    model = request.static()
    order = plan(model).order
    # A continuous leaf is in no clique. Its parents are married, so taking it first fills in nothing.
    leaves = [name for name, node in model.nodes.items() if not node.discrete]
    chordal, _ = triangulate(moral_graph(model), [*leaves, *order])
    titles = {name: f"{text(name)}{small(f'&#160;({turn})')}" for turn, name in enumerate(order, 1)}
    canvas = stage(request, model, chordal, titles)
    canvas.note("(n) order of elimination")
    return canvas
