"""The ASGI app. Its server's libraries are an extra, so they load only when it is asked for."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from pgm_engine.drawing.files import require_graphviz
from pgm_engine.errors import needing
from pgm_engine.explore.source import Source
from pgm_engine.model import Model
from pgm_engine.resources import memory_budget

if TYPE_CHECKING:
    from starlette.types import ASGIApp


def explore_app(
    model: Model | str | os.PathLike[str], *, hosts: Iterable[str] = (), memory_limit: float | None = None
) -> ASGIApp:
    """The page of `pgm explore` and its JSON routes, as an ASGI app to serve or to mount in another.

    Args:
        model: A model of any kind, or a model file, which the app then follows as it is edited.
        hosts: The names under which it is served. `localhost` and IP addresses need not be listed.
        memory_limit: The most bytes for one query to use; by default, half of the machine's memory.

    Returns:
        An ASGI app. It asks for no password.

    Raises:
        ModelError: The model file is malformed.
        PGMError: Graphviz is missing.
        ImportError: The `explore` extra is missing.
        OSError: The file cannot be read.
    """
    return app_of(Source(model), hosts, memory_limit)


def app_of(source: Source, hosts: Iterable[str], memory_limit: float | None) -> ASGIApp:
    with needing("Starlette and Uvicorn", "explore", "exploring a model"):
        from pgm_engine.explore.guard import Guard
        from pgm_engine.explore.routes import routes
    memory_budget(memory_limit)
    require_graphviz("exploring a model")
    return Guard(routes(source, memory_limit), [hosts] if isinstance(hosts, str) else hosts)
