"""Setting up the commands, and running one."""

from __future__ import annotations

import os
import sys
from contextlib import nullcontext
from importlib import import_module
from typing import Annotated

import typer

import pgm_engine as pgm
from pgm_engine.cli import COMMANDS
from pgm_engine.cli.terminal import note, prepare_streams, shell_wording
from pgm_engine.errors import PGMError
from pgm_engine.kernels.compiling.jit import one_off


def run(arguments: list[str]) -> None:
    """Run one command, and exit. A refusal is printed without a traceback."""
    prepare_streams()
    try:
        # A server answers many times, so it should load its kernels before the first click.
        with nullcontext() if "explore" in arguments else one_off():
            _application(arguments[0] if arguments else "")(arguments, prog_name="pgm")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except PGMError as error:
        note(f"error: {shell_wording(error)}")
        sys.exit(1)
    except (OSError, ImportError) as error:
        file = getattr(error, "filename", None)
        message = f"{file}: {getattr(error, 'strerror', '')}" if file else str(error)
        note(f"error: {message}")
        sys.exit(1)


def _application(wanted: str) -> typer.Typer:
    """The commands. If the arguments name one, only that one is set up, for a quicker start."""
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback()(_options)
    commands = [(module, heading, name) for module, heading, names in COMMANDS for name in names.split()]
    for module, heading, name in [command for command in commands if command[2] == wanted] or commands:
        function = getattr(import_module(f"{__package__}.{module}"), name.replace("-", "_"))
        app.command(name, rich_help_panel=heading, no_args_is_help=name not in ("examples", "schema"))(
            function
        )
    return app


def _version(asked: bool) -> None:
    if asked:
        print(f"pgm {pgm.__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
    threads: Annotated[
        int | None, typer.Option(min=1, help="Threads to use; by default, every core.")
    ] = None,
) -> None:
    """Exact inference and learning for Bayesian networks, dynamic networks and HMMs.

    To start: pgm examples asia -o asia.yaml && pgm query asia.yaml lung -e xray=yes
    """
    if threads:
        pgm.set_threads(threads)
