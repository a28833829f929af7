"""The command that draws a model."""

from __future__ import annotations

from typing import Annotated

import typer

import pgm_engine as pgm
from pgm_engine.cli import options as opt
from pgm_engine.cli.terminal import note
from pgm_engine.status import working


def draw(
    model_file: opt.ModelFile,
    output: opt.Output = None,
    view: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="network, moral, triangulated, junction_tree, slices, states or hierarchy."
        ),
    ] = None,
    evidence: opt.Evidence = None,
    likelihood: opt.Likelihood = None,
    do: opt.Do = None,
    evidence_file: opt.EvidenceFile = None,
    posteriors: Annotated[bool, typer.Option("--posteriors", help="Show bars without evidence too.")] = False,
    around: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only the neighbourhood of this node.")
    ] = None,
    radius: Annotated[int, typer.Option(min=1, help="How far that reaches; 1 is the Markov blanket.")] = 1,
    steps: Annotated[int | None, typer.Option(min=1, help="How many steps of a dynamic model.")] = None,
    threshold: Annotated[
        float | None, typer.Option(min=0, max=1, help="Hide less probable transitions; by default 1e-6.")
    ] = None,
    memory_limit: opt.MemoryLimit = None,
    force: opt.Force = False,
) -> None:
    """Draw a model to a .svg, .png, .pdf or .dot file, or without -o print its DOT.

    Example: pgm draw asia.yaml -e xray=yes -o asia.svg
    """
    opt.protect_inputs(output, force, model_file, evidence_file)
    model = pgm.load(model_file)
    case = {}
    if evidence or likelihood or do or evidence_file:
        case = opt.findings(model, evidence, likelihood, do, evidence_file)
    with working("Drawing"):
        picture = pgm.draw(
            model,
            output,
            view,
            **case,
            posteriors=posteriors,
            around=around,
            radius=radius,
            steps=steps,
            threshold=threshold,
            memory_limit=memory_limit,
        )
    if output:
        note(f"wrote {output}")
    else:
        print(picture.to_string(), end="")
