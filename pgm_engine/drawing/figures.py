"""matplotlib figures in the house style. Importing this is what needs the `plot` extra."""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import Any

from pgm_engine.drawing.files import File, file_type
from pgm_engine.drawing.style import INK, LINE, one_line
from pgm_engine.errors import needing
from pgm_engine.output import replacing

with needing("matplotlib", "plot", "a plot"):
    import matplotlib as mpl
    from matplotlib.figure import Figure

_NO_DATE: dict[str, Any] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


class Plot(Figure):
    """A matplotlib figure that shows itself in a notebook, with or without pyplot."""

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()


def new_figure(width: float = 6.4, height: float = 4) -> Plot:
    return Plot(figsize=(width, height), layout="constrained")


def save_figure(figure: Figure, path: File | None) -> None:
    """Write a figure if there is a path. The same figure gives the same bytes."""
    if path is not None:
        kind = file_type(path)
        with replacing(path) as draft, mpl.rc_context({"svg.hashsalt": "pgm", "svg.fonttype": "none"}):
            figure.savefig(draft, format=kind, dpi=150, metadata=_NO_DATE.get(kind))


def tidy(axes: Any, x: str = "", y: str = "", title: str = "") -> None:
    """Quiet axes with these labels, in which a dollar sign starts no formula."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(LINE)
    axes.tick_params(which="both", color=LINE, labelcolor=INK, labelsize=9)
    words = {"color": INK, "fontsize": 10, "parse_math": False}
    axes.set_xlabel(one_line(x, 100), **words)
    axes.set_ylabel(one_line(y, 100), **words)
    axes.set_title(one_line(title, 100), loc="left", pad=5, **words)


def legend(owner: Any, handles: Sequence[Any], names: Sequence[object], **options: Any) -> None:
    """A legend on axes or a figure, whose names stay text."""
    box = owner.legend(handles, ["-"] * len(names), frameon=False, fontsize=9, labelcolor=INK, **options)
    for label, name in zip(box.get_texts(), names, strict=True):  # matplotlib would skip one such as "_a"
        label.set(text=one_line(name, 48), parse_math=False)
