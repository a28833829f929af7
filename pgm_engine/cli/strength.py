"""The command that says how sure a learned graph's arcs are."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

import pgm_engine as pgm
from pgm_engine.cli import files
from pgm_engine.cli import options as opt
from pgm_engine.cli import structure as search
from pgm_engine.cli.learning import Prior
from pgm_engine.cli.outputs import check_outputs, write_table
from pgm_engine.cli.terminal import note


def arc_strength(
    data: files.DataFile,
    output: opt.Output = None,
    resamples: Annotated[int, typer.Option(min=1, help="How many graphs to learn.")] = 200,
    picture: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw the strong links.")] = None,
    model: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the averaged network.")] = None,
    threshold: Annotated[
        float, typer.Option(min=0, max=1, help="The strength that the links of those two exceed.")
    ] = 0.5,
    score: search.Score = "bic",
    method: search.Method = "search",
    target: search.Target = None,
    kinds: search.Kinds = None,
    bins: search.Bins = None,
    require: search.Required = None,
    forbid: search.Forbidden = None,
    tiers: search.Tiers = None,
    start: search.Start = None,
    max_parents: search.MaxParents = None,
    tabu: search.Tabu = 10,
    restarts: Annotated[int | None, typer.Option(min=1, help="The climbs for each resample.")] = None,
    cases: search.Cases = 1.0,
    prior: Prior = None,
    weights: files.Weights = None,
    interventions: files.Interventions = None,
    sequence: files.Sequence = None,
    time: files.Time = None,
    step: files.Step = None,
    ignore: files.Ignore = None,
    missing: files.Missing = None,
    decimal: files.Decimal = None,
    seed: opt.Seed = 0,
    memory_limit: opt.MemoryLimit = None,
    force: opt.Force = False,
) -> None:
    """Say how often each link comes back when the graph is learned from resamples of a table.

    Example: pgm arc-strength patients.csv --picture links.svg --model averaged.yaml -o strengths.csv
    """
    check_outputs(force, data, start, table=output, model=model, picture=picture)
    options = search.search_options(locals())
    with files.noting_omissions():
        strengths = pgm.arc_strength(data, resamples, restarts=restarts, **options)
        averaged = pgm.averaged_network(strengths, data, threshold, **options) if model else None
    write_table(strengths, output)
    if averaged:
        search.write_graph(averaged, model)
    if picture:
        pgm.draw_strength(strengths, picture, threshold)
        note(f"wrote {picture}")
