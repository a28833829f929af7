"""The `network` view: the model's own graph, with posteriors if there is evidence."""

from __future__ import annotations

from collections.abc import Collection

from pgm_engine.drawing.canvas import SPRINGS, Canvas, Look
from pgm_engine.drawing.coefficients import coefficients
from pgm_engine.drawing.markup import small, text
from pgm_engine.drawing.request import Request, longest_lag, moral_graph
from pgm_engine.drawing.style import BLUE
from pgm_engine.drawing.variables import Variables
from pgm_engine.graph import moralize
from pgm_engine.model import DynamicNetwork, MarkovNetwork

TEMPORAL: Look = {"color": BLUE}


def network(request: Request) -> Canvas:
    if request.model.sequential and request.case is None and request.steps is None:
        return _rolled(request)
    model = request.static()
    markov = isinstance(model, MarkovNetwork)
    canvas = Canvas(**SPRINGS) if markov else Canvas()
    shown = request.near(moral_graph(model)) if request.around else model.nodes
    variables = Variables(canvas, model, shown, request.case)
    variables.add_part(shown, model.graph.to_undirected(as_view=True))
    labels = []
    for a, b in model.graph.edges:
        if a in shown and b in shown:
            labels.append(_label(coefficients(model.nodes[b], a)))
            variables.arc(a, b, labels[-1], **{"dir": "none"} if markov else {})
    if any(labels):
        canvas.note("on arcs: coefficients")
    return canvas


def near_in_a_step(request: Request, model: DynamicNetwork) -> Collection[str]:
    """The variables of a dynamic network that are to be shown."""
    import networkx as nx

    folded = {parent: parent.name for node in model.nodes.values() for parent in node.parents}
    return request.near(nx.relabel_nodes(moralize(model.graph), folded))


def _rolled(request: Request) -> Canvas:
    """A dynamic network with each variable once."""
    model, canvas = request.dynamic(), Canvas()
    shown = near_in_a_step(request, model)
    variables, late = Variables(canvas, model, shown), {**TEMPORAL, "style": "dashed"}
    far = longest_lag(model) > 1
    for name in shown:
        variables.add(name, remark="static" if model.nodes[name].static else "")
        earlier: dict[str, list[str]] = {}  # one arc for all the lags of a parent, or their labels collide
        for parent in model.nodes[name].parents:
            words = coefficients(model.nodes[name], parent)
            if parent in shown:
                canvas.edge(parent.name, name, _label(words))
            elif parent.name in shown:
                lag = f"t−{parent.lag}{': ' * bool(words)}" if far else ""
                earlier.setdefault(parent.name, []).append(lag + words)
        for source, lags in earlier.items():
            canvas.edge(source, name, _label("; ".join(lags)), **late)
            canvas.explain_edge("from an earlier step" if far else "from the step before", late)
    return canvas


def _label(words: str) -> str:
    return f"&#160;{small(text(words, 40))}&#160;" if words else ""
