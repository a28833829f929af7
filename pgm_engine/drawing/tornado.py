"""A tornado plot: how far a posterior moves with each of the entries that matter most."""

from __future__ import annotations

import os
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

from pgm_engine.errors import PGMError
from pgm_engine.inference.sensitivity import Sensitivity
from pgm_engine.output import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_BARS = 100
_LABEL_WIDTH = 56


def tornado(
    found: Sensitivity, path: str | os.PathLike[str] | None = None, n: int = 10, factor: float = 2.0
) -> Figure:
    """A matplotlib figure of `found.top(n, factor)`, also written to `path` as .svg, .png or .pdf."""
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise ImportError("a tornado plot needs matplotlib: pip install 'pgm_engine[plot]'") from None
    if not isinstance(found, Sensitivity):
        raise PGMError(f"tornado draws what sensitivity returns, not a {type(found).__name__}")
    if path is not None and Path(path).suffix.lower() not in (".svg", ".png", ".pdf"):
        raise PGMError(f"cannot write {path}: a plot is .svg, .png or .pdf")
    swings, centre = found.top(n, factor), found.probability
    if len(swings) > _MOST_BARS:
        raise PGMError(f"a tornado plot has room for {_MOST_BARS} entries, not {len(swings):,}")
    labels = [textwrap.fill(f"{s.entry} = {s.entry.value:.3g}", _LABEL_WIDTH, max_lines=3) for s in swings]
    lines = max((label.count("\n") + 1 for label in labels), default=1)
    figure = Figure(figsize=(9, 1.6 + len(swings) * (0.16 + 0.15 * lines)), layout="constrained")
    axes, places = figure.subplots(), range(len(swings))
    for ends, colour, label in (
        ([s.lowered for s in swings], "#0072b2", f"the entry's odds divided by {factor:g}"),
        ([s.raised for s in swings], "#e69f00", f"multiplied by {factor:g}"),
    ):
        axes.barh(places, [end - centre for end in ends], 0.7, centre, color=colour, label=label)
    axes.axvline(centre, color="black", linewidth=0.8)
    # Names are the user's text, in which a dollar sign must not start a formula.
    axes.set_yticks(places, labels, fontsize=9, parse_math=False)
    axes.set_xlabel(f"P({found.target}={found.state} | evidence), now {centre:.4g}", parse_math=False)
    axes.use_sticky_edges = False
    axes.margins(0.04)
    axes.invert_yaxis()
    axes.tick_params(left=False)
    axes.spines[["left", "top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    if path is not None:
        with replacing(path) as draft:
            figure.savefig(draft, dpi=150)
    return figure
