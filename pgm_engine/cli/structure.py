"""The command that learns a network from a table alone."""

from __future__ import annotations

from typing import Annotated, Any

import typer

import pgm_engine as pgm
from pgm_engine.cli import options as opt
from pgm_engine.cli.files import (
    DataFile,
    Decimal,
    Ignore,
    Missing,
    noting_omissions,
    reading,
)
from pgm_engine.cli.learning import Prior, read_prior, write_fit
from pgm_engine.cli.terminal import note
from pgm_engine.errors import PGMError
from pgm_engine.status import working


def learn_structure(
    data: DataFile,
    output: opt.Output = None,
    score: Annotated[str, typer.Option(metavar="bic|bdeu", help="What the search climbs.")] = "bic",
    method: Annotated[
        str, typer.Option(metavar="search|chow_liu|tan", help="Any graph, or a tree.")
    ] = "search",
    target: Annotated[str | None, typer.Option(metavar="COLUMN", help="The class, for tan.")] = None,
    require: Annotated[list[str] | None, typer.Option(metavar="PARENT,CHILD", help="An arc to have.")] = None,
    forbid: Annotated[
        list[str] | None, typer.Option(metavar="PARENT,CHILD", help="An arc not to have.")
    ] = None,
    max_parents: Annotated[int | None, typer.Option(min=0, help="The most parents of any node.")] = None,
    tabu: Annotated[int, typer.Option(min=0, help="Moves to try past a peak.")] = 10,
    restarts: Annotated[int, typer.Option(min=1, help="How many climbs to make.")] = 200,
    cases: Annotated[float, typer.Option(help="What BDeu's prior is worth, in cases.")] = 1.0,
    prior: Prior = None,
    weights: Annotated[str | None, typer.Option(metavar="COLUMN", help="The column of row weights.")] = None,
    ignore: Ignore = None,
    missing: Missing = None,
    decimal: Decimal = None,
    seed: opt.Seed = 0,
    memory_limit: opt.MemoryLimit = None,
    force: opt.Force = False,
) -> None:
    """Learn a network's arcs and tables from a table of categories. The arcs are not causal claims.

    Example: pgm learn-structure patients.csv --require smoke,lung -o learned.yaml
    """
    opt.protect_inputs(output, force, data)
    options: dict[str, Any] = {"score": score, "method": method, "target": target, "max_parents": max_parents}
    options |= {"required": list(map(_arc, require or ())), "forbidden": list(map(_arc, forbid or ()))}
    options |= {"tabu": tabu, "restarts": restarts, "cases": cases, "prior": read_prior(prior), "seed": seed}
    with noting_omissions(), working("Searching for a graph"):
        fitted = pgm.learn_structure(
            data, **options, weights=weights, memory_limit=memory_limit, **reading(locals())
        )
    note(f"{len(fitted.model.nodes):,} nodes, {sum(map(len, fitted.model.parents.values())):,} arcs")
    write_fit(fitted, output)


def _arc(text: str) -> tuple[str, str]:
    ends = text.split("->" if "->" in text else ",")
    if len(ends) != 2:
        raise PGMError(f"write an arc as PARENT,CHILD or, in quotes, as 'PARENT->CHILD', not {text!r}")
    return ends[0], ends[1]
