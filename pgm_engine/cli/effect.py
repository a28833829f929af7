"""The command that gives a causal effect."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

import pgm_engine as pgm
from pgm_engine.cli import options as opt
from pgm_engine.cli.files import (
    Decimal,
    Ignore,
    Interventions,
    Missing,
    Unseen,
    Weights,
    noting_omissions,
    reading,
)
from pgm_engine.cli.learning import Prior, read_prior
from pgm_engine.cli.terminal import plain, print_json, print_table
from pgm_engine.data.labels import Vocabulary


def effect(
    model_file: opt.ModelFile,
    cause: Annotated[str, typer.Argument(metavar="CAUSE", help="The variable to set.")],
    outcome: Annotated[str, typer.Argument(metavar="OUTCOME", help="The variable to ask about.")],
    data: Annotated[
        Path | None, typer.Argument(metavar="[DATA]", help="A table to fit the model to, for intervals.")
    ] = None,
    values: Annotated[
        list[str] | None,
        typer.Option(metavar="VALUE,...", help="The values to set the cause to."),
    ] = None,
    evidence: opt.Evidence = None,
    prior: Prior = None,
    weights: Weights = None,
    resamples: Annotated[int, typer.Option(min=2, help="How many refits the intervals come from.")] = 200,
    level: Annotated[float, typer.Option(help="The share of the refits that an interval holds.")] = 0.95,
    method: Annotated[
        str, typer.Option(metavar="exact|sampling", help="Sampling estimates what is beyond exact reach.")
    ] = "exact",
    samples: opt.Samples = None,
    interventions: Interventions = None,
    ignore: Ignore = None,
    missing: Missing = None,
    unseen: Unseen = None,
    decimal: Decimal = None,
    seed: opt.Seed = 0,
    memory_limit: opt.MemoryLimit = None,
    as_json: opt.Json = False,
) -> None:
    """Print what setting the cause does to the outcome, if data on the observed nodes could show it.

    Example: pgm effect asia.yaml smoke dysp patients.csv
    """
    model = pgm.load(model_file)
    if values:
        vocabulary = model.derived(Vocabulary)
        states = vocabulary.states.get(vocabulary.names.name(cause))
        values = [x for v in values for x in ([v] if states and states.candidates(v) else v.split(","))]
    options: dict[str, Any] = {"values": values, "evidence": opt.findings(model, evidence)["evidence"]}
    options |= {"prior": read_prior(prior), "weights": weights, "resamples": resamples, "level": level}
    options |= {"method": method, "samples": samples, "seed": seed, **reading(locals())}
    with noting_omissions():
        found = pgm.effect(model, cause, outcome, data, memory_limit=memory_limit, **options)
    if as_json:
        rows = found.summary.to_dict("records")
        print_json({"summary": rows, "adjustment": found.adjustment, "remarks": found.remarks})
        return
    head = [f"do({found.cause})", found.outcome, *found.summary.columns[2:]]
    cells = (
        [x if isinstance(x, str) else f"{x:.6g}" for x in row]
        for row in found.summary.itertuples(index=False)
    )
    print_table([head, *cells])
    print("", *map(plain, found.remarks), sep="\n")
