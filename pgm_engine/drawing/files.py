"""Writing pictures and plots. A failure leaves the old file whole."""

from __future__ import annotations

import os
import shutil
import subprocess
from pathlib import Path
from typing import TYPE_CHECKING

from pgm_engine.errors import PGMError, TooLargeError
from pgm_engine.output import replacing

if TYPE_CHECKING:
    import pydot

File = str | os.PathLike[str]

MAX_LAID_OUT = 6000
"""Nodes and edges together. Graphviz takes minutes over more, and nobody could read the result."""
MAX_SECONDS = 120
_NOTEBOOK_SECONDS = 10
_SMALLER = "Cut it down with the option 'around' or 'threshold', or write a .dot file."
_INSTALL = (
    "Install it with `apt install graphviz`, `brew install graphviz`, `conda install graphviz` or "
    "`winget install graphviz`"
)


def file_type(path: File, what: str = "plot") -> str:
    """The extension, if a "picture" or a "plot" can be written with it."""
    kind = Path(path).suffix.lower()
    if kind not in (".svg", ".png", ".pdf") and (kind, what) != (".dot", "picture"):
        kinds = ".dot, .svg, .png or .pdf" if what == "picture" else ".svg, .png or .pdf"
        raise PGMError(f"cannot write {path}: a {what} is a {kinds} file")
    return kind[1:]


def save_picture(dot: pydot.Dot, path: File) -> None:
    kind = file_type(path, "picture")
    content = dot.to_string().encode() if kind == "dot" else render(dot, kind)
    with replacing(path) as draft:
        draft.write_bytes(content)


def require_room(size: int) -> None:
    if size > MAX_LAID_OUT:
        raise TooLargeError(
            f"a picture has room for {MAX_LAID_OUT:,} nodes and edges, and this has more. {_SMALLER}"
        )


def require_graphviz(job: str, otherwise: str = "") -> str:
    """The path of `dot`."""
    if not (program := shutil.which("dot")):
        raise PGMError(f"{job} needs Graphviz, whose `dot` is not on the PATH. {_INSTALL}{otherwise}.")
    return program


def render(dot: pydot.Dot, kind: str, seconds: float = MAX_SECONDS) -> bytes:
    """Run Graphviz. pydot's own `create` has no time limit, and prints its failures."""
    program = require_graphviz(f"a .{kind} picture", ", or write a .dot file, which needs nothing")
    require_room(
        sum(len(graph.get_nodes()) + len(graph.get_edges()) for graph in (dot, *dot.get_subgraphs()))
    )
    sharp = ["-Gdpi=144", "-Gsize=56,56"] if kind == "png" else []  # the size is a ceiling, in inches
    try:
        done = subprocess.run(
            [program, f"-T{kind}", *sharp],
            input=dot.to_string().encode(),
            capture_output=True,
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        raise TooLargeError(f"Graphviz found no layout in {seconds:g} seconds. {_SMALLER}") from None
    if done.returncode:
        why = done.stderr.decode(errors="replace").strip()[-300:] or f"exit status {done.returncode}"
        raise PGMError(f"Graphviz could not make the .{kind} picture: {why}")
    return done.stdout


def svg_bundle(dot: pydot.Dot) -> dict[str, str]:
    """The picture for a notebook, or nothing if Graphviz is absent or slow."""
    try:
        return {"image/svg+xml": render(dot, "svg", _NOTEBOOK_SECONDS).decode()}
    except PGMError:
        return {}
