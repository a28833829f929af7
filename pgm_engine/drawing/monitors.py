"""A network as an SVG with empty bars, for a page to fill in.

Parts are addressed by number, so a user's text is only ever the content of a `text` or a `title`:

    g.arc[data-parent][data-child]      places in `shown`
    g.node[data-node]                   a place in `shown`
      g.heading, and rect.box, its outline
      g.state[data-state]               a code; it holds .label, .track, .bar, .before and .value
      g.moments[data-column]            .label, .value, .track, .bar, .before, .low and .high
      g.entry                           where a number or a label is typed
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from xml.etree.ElementTree import Element, SubElement, tostring

from pgm_engine.drawing import placement
from pgm_engine.drawing.placement import Arc, Placement, Points
from pgm_engine.drawing.style import BLUE, FAINT, INK, LINE, MUTED, WHITE, lines, one_line, text_width, tint
from pgm_engine.drawing.variables import ROLES
from pgm_engine.model import DynamicNetwork, MarkovNetwork, Network, Node

MOST_STATES = 24
"""A node with more has rows for just `_LIKELIEST` of them, and the page chooses which."""
_LIKELIEST, _MOST_COLUMNS = 6, 6
_ROW, _MOMENTS_ROW, _LINE, _PAD, _TRACK, _VALUE, _MARGIN = 17, 34, 14, 8, 60, 44, 36
"""In pixels, as are all lengths here."""


def monitors(
    network: Network | MarkovNetwork,
    shown: Sequence[str],
    source: DynamicNetwork | None = None,
    steps: int = 0,
) -> str:
    """The SVG of the nodes `shown`. If the network was unrolled, it was from `source`, over `steps`."""
    index, graph = {name: k for k, name in enumerate(shown)}, network.graph
    around = graph.to_undirected(as_view=True)
    beyond = {name: sum(other not in index for other in around[name]) for name in shown}
    drawn = {name: _monitor(network.nodes[name], beyond[name]) for name in shown}
    sizes = {name: size for name, (_, size) in drawn.items()}
    arcs = [(a, b) for a, b in graph.edges if a in index and b in index]
    positions = {name: complex(*at) for name in shown if (at := network.nodes[name].position)}
    if source:
        placed = placement.in_steps(sizes, arcs, source, steps)
    elif isinstance(network, MarkovNetwork):
        placed = placement.on_springs(sizes, arcs)
    elif len(set(positions.values())) > 1 and len(positions) == len(network.nodes):
        placed = placement.as_positioned(sizes, arcs, positions)
    else:
        placed = placement.in_layers(sizes, arcs)

    whole = placed.size + 2 * _MARGIN * (1 + 1j)
    frame = f"{-_MARGIN} {-_MARGIN} {whole.real:.0f} {whole.imag:.0f}"
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=frame, fill=INK)
    svg.attrib |= {"font-family": "Arial, Helvetica, 'Liberation Sans', sans-serif", "font-size": "11"}
    for step in range(steps if source else 0):
        _band(svg, step, [name for name in shown if name.endswith(f"@{step}")], sizes, placed)
    for arc in placed.arcs:
        _arc(svg, arc, placed, index, network.nodes[arc[1]].role == "decision")
    for name, (group, size) in drawn.items():
        group.set("data-node", str(index[name]))
        group.set("transform", f"translate({_xy(placed.centres[name] - size / 2)})")
        svg.append(group)
    return tostring(svg, encoding="unicode")


def _monitor(node: Node, beyond: int) -> tuple[Element, complex]:
    """A node's box and its size. `beyond` counts its neighbours that are left out."""
    title, many = lines(node.title, 24, 3), len(node.states) > MOST_STATES
    labels = [one_line(label, 22) for label in node.states]
    columns = [one_line(column, 16) for column in node.columns[:_MOST_COLUMNS]]
    widest = max(map(text_width, labels or columns), default=0)
    body = widest + (_TRACK + _VALUE + 6 if labels else 80 if node.role == "utility" else 120)
    width = round(2 * _PAD + max(body, *(1.2 * text_width(line) for line in title)))

    group = Element("g", {"class": f"node {node.role}"})
    ground = _add(group, "rect", width=width, fill=WHITE)
    heading, y = _add(group, "g", "heading"), _LINE * len(title) + 9
    _add(heading, "title", text=one_line(node.description or node.title, 300))
    fill = ROLES[node.role]["fillcolor"] if node.role in ROLES else tint(BLUE, 0.12)
    corner = {"chance": 7, "utility": 11}.get(node.role, 0)
    _add(heading, "path", "hit", d=_top(width - 1, y - 1, corner), fill=fill)
    for k, line in enumerate(title):
        look = {"font_size": 12, "font_weight": "bold", "text_anchor": "middle"}
        _add(heading, "text", "", line, x=width / 2, y=_LINE * (k + 1) + 1.5, **look)
    y += 3
    if node.role == "utility":
        _add(group, "text", "value", x=width / 2, y=y + 14, font_size=13, text_anchor="middle")
        y += _ROW + 2
    elif node.discrete:
        for code, label in enumerate(labels[:_LIKELIEST] if many else labels):
            _state(_row(group, "state", y, width, _ROW, data_state=code), label, width, widest)
            y += _ROW
    else:
        for k, column in enumerate(columns or [""]):
            _moments(_row(group, "moments", y, width, _MOMENTS_ROW, data_column=k), column, width)
            y += _MOMENTS_ROW
    if node.role != "utility" and (many or node.cuts or not node.discrete):
        prompt = f"all {len(labels):,} states…" if many and not node.cuts else "type a number…"
        row = _row(group, "entry", y, width, _ROW)
        _add(row, "text", "", prompt, x=width / 2, y=12, fill=BLUE, text_anchor="middle")
        y += _ROW
    if beyond:
        words = f"+{beyond:,} not shown"
        _add(group, "text", "beyond", words, x=width / 2, y=y + 11, fill=MUTED, text_anchor="middle")
        y += _LINE
    ground.attrib |= {"height": str(y + 4), "rx": str(corner)}
    outline = {"fill": "none", "stroke": LINE, "stroke-dasharray": "4 3" if node.hidden else "none"}
    _add(group, "rect", "box", "", **ground.attrib | outline)
    return group, complex(width, y + 4)


def _top(right: int, bottom: int, r: int) -> str:
    """A heading's outline, just inside the box's."""
    return f"M1 {bottom}V{r + 1}q0 -{r} {r} -{r}H{right - r}q{r} 0 {r} {r}V{bottom}z"


def _row(group: Element, kind: str, y: int, width: int, height: int, **address: int) -> Element:
    row = _add(group, "g", kind, "", transform=f"translate(0 {y})", **address)
    _add(row, "rect", "hit", x=2, width=width - 4, height=height, rx=3, fill=WHITE)
    return row


def _state(row: Element, label: str, width: int, widest: float) -> None:
    left = round(_PAD + widest + 6)
    _add(row, "text", "label", label, x=left - 6, y=12.5, text_anchor="end")
    _track(row, left, 4, width - _PAD - _VALUE - left, 9)
    _add(row, "text", "value", x=width - _PAD, y=12.5, text_anchor="end")


def _moments(row: Element, column: str, width: int) -> None:
    _add(row, "text", "label", column, x=_PAD, y=12)
    place = {"x": width - _PAD, "text_anchor": "end"} if column else {"x": width / 2, "text_anchor": "middle"}
    _add(row, "text", "value", "", y=12, **place)
    _track(row, _PAD, 17, width - 2 * _PAD, 6)
    _add(row, "text", "low", x=_PAD, y=32, font_size=8, fill=MUTED)
    _add(row, "text", "high", x=width - _PAD, y=32, font_size=8, fill=MUTED, text_anchor="end")


def _track(row: Element, x: int, y: int, width: int, height: int) -> None:
    _add(row, "rect", "track", x=x, y=y, width=width, height=height, fill=tint(FAINT, 0.35))
    _add(row, "rect", "bar", x=x, y=y, width=0, height=height, fill=BLUE)
    _add(row, "rect", "before", x=x, y=y - 2, width=0, height=height + 4, fill=INK)


def _arc(svg: Element, arc: Arc, placed: Placement, index: Mapping[str, int], informs: bool) -> None:
    (start, *rest), tip = placed.arcs[arc]
    ink = tint(LINE, 0.75)
    group = _add(svg, "g", "arc", data_parent=index[arc[0]], data_child=index[arc[1]], stroke=ink, fill=ink)
    dashes = "5 4" if informs else "none"
    _add(group, "path", d=f"M{_xy(start)}C{' '.join(map(_xy, rest))}", fill="none", stroke_dasharray=dashes)
    if tip is not None:
        side = 0.36j * (tip - rest[-1])
        _add(group, "polygon", points=" ".join(map(_xy, (tip, rest[-1] + side, rest[-1] - side))))


def _band(svg: Element, step: int, names: Sequence[str], sizes: Points, placed: Placement) -> None:
    if corners := [placed.centres[name] + side * sizes[name] / 2 for name in names for side in (-1, 1)]:
        xs, ys = [corner.real for corner in corners], [corner.imag for corner in corners]
        x, y, width, height = min(xs) - 12, min(ys) - 30, max(xs) - min(xs) + 24, max(ys) - min(ys) + 42
        _add(svg, "rect", x=x, y=y, width=width, height=height, rx=10, fill=tint(LINE, 0.09))
        _add(svg, "text", "", f"step {step}", x=x + width / 2, y=y + 19, fill=LINE, text_anchor="middle")


def _add(parent: Element, tag: str, kind: str = "", text: str = "", **attributes: object) -> Element:
    """`kind` is its class. An underscore in an attribute's name stands for a hyphen."""
    element = SubElement(parent, tag, {"class": kind} if kind else {})
    for key, value in attributes.items():
        element.set(key.replace("_", "-"), f"{value:.1f}" if isinstance(value, float) else str(value))
    element.text = text
    return element


def _xy(point: complex) -> str:
    return f"{point.real:.1f} {point.imag:.1f}"
