"""The command on a chain's long run."""

from __future__ import annotations

from typing import Annotated

import typer

import pgm_engine as pgm
from pgm_engine.cli import options as opt
from pgm_engine.cli.outputs import write_table


def stationary_distribution(
    model_file: opt.ModelFile,
    node: Annotated[
        str | None, typer.Argument(metavar="NODE", help="The chain, if the model has several.")
    ] = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option("--input", "--inputs", metavar="NAME=VALUE", help="Hold an input at a value."),
    ] = None,
    output: opt.Output = None,
    memory_limit: opt.MemoryLimit = None,
    force: opt.Force = False,
) -> None:
    """Write each state's share of the steps in the long run, and its expected stay.

    Example: pgm stationary-distribution regimes.yaml
    """
    opt.protect_inputs(output, force, model_file)
    model = pgm.load(model_file)
    given = opt.findings(model, inputs)["evidence"]
    frame = pgm.stationary_distribution(model, node, inputs=given, memory_limit=memory_limit)
    frame.insert(0, frame.index.name, model.states[frame.index.name], allow_duplicates=True)
    write_table(frame, output)
