"""The command that opens a model in the browser."""

from __future__ import annotations

import ipaddress
import socket
import threading
import webbrowser
from typing import Annotated
from urllib.parse import urlencode

import typer

from pgm_engine.cli import options as opt
from pgm_engine.cli.terminal import note
from pgm_engine.errors import wrong_kind


def explore(
    model_file: opt.ModelFile,
    around: Annotated[
        str | None, typer.Option(metavar="NAME", help="Open with the nodes nearest to this one.")
    ] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="How many steps of a dynamic model.")] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8470,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Where to listen; 0.0.0.0 lets other machines in.")
    ] = "127.0.0.1",
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A name by which others reach this machine.")
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
    memory_limit: opt.MemoryLimit = None,
) -> None:
    """Click findings into a model in the browser, and watch it answer. The page follows the file.

    Example: pgm explore asia.yaml
    """
    from pgm_engine.explore.app import app_of
    from pgm_engine.explore.server import address, listen, server
    from pgm_engine.explore.source import Source
    from pgm_engine.explore.version import node_of

    source = Source(model_file)
    version = source.current()
    if steps and not version.dynamic:
        raise wrong_kind("--steps", "a dynamic or hierarchical model", version.model.kind)
    network = version.network(version.steps(steps))
    if around is not None:
        node_of(network, around)
    serving = server(app_of(source, [host, socket.gethostname(), *(allow_host or ())], memory_limit))
    with listen(host, port) as listener:
        view = urlencode({key: x for key, x in {"around": around, "steps": steps}.items() if x is not None})
        page = address(listener) + f"#{view}" * bool(view)
        if not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
            note("anyone who can reach this machine can see the model, as there is no password")
        note(f"exploring {model_file} at {page} until Ctrl-C")
        if browser:  # some browsers do not return until they are closed
            threading.Thread(target=webbrowser.open, args=(page,), daemon=True).start()
        serving.run([listener])
