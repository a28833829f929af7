"""Small HTML tables for notebooks. Every plain `str` is escaped, and only `Html` is markup."""

from __future__ import annotations

import html
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from pgm_engine.cpds.frames import parameter_frame
from pgm_engine.cpds.regression import Regression
from pgm_engine.documents.nesting import Axis
from pgm_engine.drawing.style import BLUE, one_line, percent
from pgm_engine.errors import listing
from pgm_engine.model import MarkovNetwork, Node

if TYPE_CHECKING:
    import pandas as pd

Tables = Iterator[tuple[str, "pd.DataFrame | None"]]
"""Each has a caption, and a frame unless it has no numbers."""

MAX_ROWS = 60
_CELL = "text-align:left;padding:2px 10px;vertical-align:middle"


class Html(str):
    """Text that is markup already."""

    __slots__ = ()


def escaped(content: object) -> str:
    if isinstance(content, Html):
        return content
    # Jupyter would typeset what lies between two dollar signs, though not across elements.
    text = html.escape(one_line(content, 200))
    return text.replace("$", "<span>$</span>").replace("\\", "<span>\\</span>")


def bar(p: float, colour: str = BLUE, full: float = 1.0, words: str | None = None, width: int = 120) -> Html:
    """A bar of length `p` out of `full`, and beside it the words, or `p` as a percentage."""
    box = "display:inline-block;height:10px;vertical-align:middle"
    share = min(p / full, 1) if full else 0
    return Html(
        f'<span style="white-space:nowrap"><span style="{box};width:{width}px;background:#8883">'
        f'<span style="display:block;height:10px;width:{share:.1%};background:{colour}"></span></span> '
        f'<span style="display:inline-block;min-width:3.6em">{escaped(words or percent(p))}</span></span>'
    )


def table(
    caption: str, header: Sequence[object], rows: Iterable[Sequence[object]], left_out: str = ""
) -> str:
    """`left_out` says what does not fit."""

    def row(cells: Sequence[object], tag: str) -> str:
        return "<tr>" + "".join(f'<{tag} style="{_CELL}">{escaped(c)}</{tag}>' for c in cells) + "</tr>"

    body = "".join(row(cells, "td") for cells in rows)
    head = f"<thead>{row(header, 'th')}</thead>" if header else ""
    foot = f"<p><i>{escaped('and ' + left_out)}</i></p>" if left_out else ""
    return f"<div><p>{escaped(caption)}</p><table>{head}<tbody>{body}</tbody></table>{foot}</div>"


def more(total: int, shown: int, what: str) -> str:
    return f"{total - shown:,} more {what}" if total > shown else ""


def node_caption(node: Node, initial: bool = False) -> str:
    """What stands above a node's CPD, such as `Dyspnoea: P(dysp | bronc, either)`."""
    idle = () if isinstance(node.initial, Regression) else node.numeric_parents
    parents = [parent for parent in node.parents if not (initial and (parent.lag or parent in idle))]
    given = f" | {', '.join(parents[:8])}{', ...' * (len(parents) > 8)}" if parents else ""
    notes = [f"P({node.name}{given})" if node.role == "chance" else f"{node.role}({node.name}{given})"]
    notes += [node.cpd.type] * (node.role == "chance" and node.cpd.type != "table")
    notes += ["at the start"] * initial
    notes += [f"cuts [{', '.join(f'{cut:.15g}' for cut in node.cuts)}]"] * bool(node.cuts)
    notes += ["with no numbers yet" if node.role == "utility" else "still to be learned"] * (
        not node.has_parameters
    )
    return f"{node.label}: " * bool(node.label) + ", ".join(notes)


def cpd_cells(frame: pd.DataFrame) -> Iterator[list[str]]:
    """A CPD's frame as text: the header, and then the rows, with the parents' states first."""
    parents = [name for name in frame.index.names if name is not None]
    rule = ["|"] * bool(parents)
    yield [*parents, *rule, *frame.columns]
    for labels, row in zip(frame.index, frame.to_numpy().tolist(), strict=True):
        yield [*(labels if len(parents) > 1 else [labels] * len(parents)), *rule, *(f"{x:.6g}" for x in row)]


def node_tables(node: Node) -> Tables:
    yield node_caption(node), node.to_frame() if node.cpd.parameters else None
    if node.initial and node.initial.parameters:
        yield node_caption(node, initial=True), node.to_frame(initial=True)


def factor_tables(model: MarkovNetwork, names: set[str]) -> Tables:
    for scope, table in model.factors:
        if scope and names.intersection(scope):
            *parents, own = (Axis(name, model.states[name]) for name in scope)
            frame = parameter_frame(own.name, parents, [(own.labels, table)])
            yield f"factor of {listing(scope, 30)}", frame.rename_axis(columns=own.name)
