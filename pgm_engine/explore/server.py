"""Serving the app from this machine."""

from __future__ import annotations

import errno
import socket
from typing import TYPE_CHECKING

from pgm_engine.errors import Argument, PGMError, needing

if TYPE_CHECKING:
    from starlette.types import ASGIApp
    from uvicorn import Server


def listen(host: str, port: int) -> socket.socket:
    """A socket that takes connections already, so that a browser can be sent to it at once."""
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            advice = "Choose another with ", Argument("port"), ", where 0 takes any that is free"
            raise PGMError(f"port {port} is in use, perhaps by another pgm explore. ", *advice) from None
        why = str(error.strerror).partition(" (while")[0]
        raise PGMError(f"cannot serve at {host!r} on port {port}: {why}") from None
    # Or a reply's body waits some 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address(listener: socket.socket) -> str:
    """Where a browser on this machine finds it."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/"


def server(app: ASGIApp) -> Server:
    """Its `run([listener])` serves until Ctrl-C, or until its `should_exit` is set."""
    with needing("Starlette and Uvicorn", "explore", "exploring a model"):
        import uvicorn
    options = uvicorn.Config(
        app, log_level="critical", ws="none", lifespan="off", server_header=False, timeout_graceful_shutdown=1
    )
    return uvicorn.Server(options)
