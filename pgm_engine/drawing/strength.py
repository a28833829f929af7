"""The picture of `arc_strength`: how sure each link is, and whether the data can orient it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pgm_engine.drawing.canvas import Canvas, Picture
from pgm_engine.drawing.files import File, save_picture
from pgm_engine.drawing.markup import small, text
from pgm_engine.learning.structure.averaging import strong_links

if TYPE_CHECKING:
    import pandas as pd

_ORIENTED = 0.75
"""Above this direction, most resamples that have a link compel it to point that way."""


def draw_strength(strengths: pd.DataFrame, path: File | None = None, threshold: float = 0.5) -> Picture:
    """A picture in which a link's width shows its strength. One that the data cannot orient has no head.

    Args:
        strengths: What `arc_strength` returned.
        path: A .dot, .svg, .png or .pdf file to write it to.
        threshold: The strength that a link must exceed to be shown.

    Returns:
        A `pydot.Dot`.

    Raises:
        DataError: The strengths are not such a frame.
        PGMError: The file needs Graphviz, and it is missing.
        TooLargeError: The picture has too much to lay out.

    >>> import pgm_engine as pgm
    >>> strengths = pgm.arc_strength(pgm.sample(pgm.example("sprinkler"), 2000, seed=0), 20)
    >>> [edge.get("dir") for edge in pgm.draw_strength(strengths).get_edges()].count('"none"')
    2
    """
    links, canvas = strong_links(strengths, threshold), Canvas()
    for name in dict.fromkeys(map(str, [*strengths["parent"].unique(), *strengths["child"].unique()])):
        canvas.node(name, text(name))
    for parent, child, strength, direction in links:
        look = {
            "penwidth": round(0.4 + 3.1 * strength**2, 2),
            "dir": "forward" if direction > _ORIENTED else "none",
        }
        canvas.edge(parent, child, f"&#160;{small(f'{strength:.0%}')}&#160;", **look)
    canvas.note("Width shows the share of resamples that have a link.")
    canvas.note("A link has no head if they do not agree on its direction.")
    picture = canvas.finish()
    if path is not None:
        save_picture(picture, path)
    return picture
