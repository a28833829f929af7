"""The command that learns a network from a table alone."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import pgm_engine as pgm
from pgm_engine.cli import options as opt
from pgm_engine.cli.files import (
    DataFile,
    Decimal,
    Ignore,
    Interventions,
    Missing,
    Sequence,
    Step,
    Time,
    Weights,
    noting_omissions,
    reading,
)
from pgm_engine.cli.learning import Prior, read_prior, write_fit
from pgm_engine.cli.outputs import check_outputs
from pgm_engine.cli.terminal import note
from pgm_engine.errors import PGMError
from pgm_engine.status import working

if TYPE_CHECKING:
    from pgm_engine.learning.structure.graph_fit import StructureFit

Kinds = Annotated[
    list[str] | None,
    typer.Option(
        metavar="COLUMN=KIND", help="Take a column as category, measurement, binned or ignored; repeat it."
    ),
]
Bins = Annotated[
    list[str] | None,
    typer.Option(
        metavar="N|auto|COLUMN=...",
        help="Cut all measurements, or repeat it for some: age=3, age=auto, or the cuts, age=40,65.",
    ),
]
Tiers = Annotated[
    list[str] | None,
    typer.Option("--tier", metavar="COLUMN,...", help="Columns that no later tier can point to; repeat it."),
]
Score = Annotated[str, typer.Option(metavar="bic|aic|bdeu", help="What the search climbs.")]
Method = Annotated[str, typer.Option(metavar="search|chow_liu|tan", help="Any graph, or a tree.")]
Target = Annotated[str | None, typer.Option(metavar="COLUMN", help="The class, for tan.")]
Required = Annotated[list[str] | None, typer.Option(metavar="PARENT,CHILD", help="An arc to have.")]
Forbidden = Annotated[list[str] | None, typer.Option(metavar="PARENT,CHILD", help="An arc not to have.")]
Start = Annotated[Path | None, typer.Option(metavar="MODEL", help="A model whose arcs to start from.")]
MaxParents = Annotated[int | None, typer.Option(min=0, help="The most parents of any node.")]
Tabu = Annotated[int, typer.Option(min=0, help="Moves to try past a peak.")]
Cases = Annotated[float, typer.Option(help="What BDeu's prior is worth, in cases.")]


def learn_structure(
    data: DataFile,
    output: opt.Output = None,
    score: Score = "bic",
    method: Method = "search",
    target: Target = None,
    kinds: Kinds = None,
    bins: Bins = None,
    require: Required = None,
    forbid: Forbidden = None,
    tiers: Tiers = None,
    start: Start = None,
    max_parents: MaxParents = None,
    tabu: Tabu = 10,
    restarts: Annotated[int, typer.Option(min=1, help="How many climbs to make.")] = 200,
    cases: Cases = 1.0,
    prior: Prior = None,
    weights: Weights = None,
    interventions: Interventions = None,
    sequence: Sequence = None,
    time: Time = None,
    step: Step = None,
    ignore: Ignore = None,
    missing: Missing = None,
    decimal: Decimal = None,
    seed: opt.Seed = 0,
    memory_limit: opt.MemoryLimit = None,
    force: opt.Force = False,
) -> None:
    """Learn a network's arcs and numbers from a raw table. The arcs are not causal claims.

    Example: pgm learn-structure patients.csv --require smoke,lung -o learned.yaml
    """
    check_outputs(force, data, start, model=output)
    options = search_options(locals())
    with noting_omissions(), working("Searching for a graph"):
        fitted = pgm.learn_structure(data, restarts=restarts, **options)
    write_graph(fitted, output)


def search_options(given: dict[str, Any]) -> dict[str, Any]:
    """The options of `learn_structure` but `restarts`, from among a command's arguments."""
    plain = ("score", "method", "target", "max_parents", "tabu", "cases", "weights", "seed", "memory_limit")
    return {
        **{name: given[name] for name in plain},
        "required": list(map(_arc, given["require"] or ())),
        "forbidden": list(map(_arc, given["forbid"] or ())),
        "kinds": read_kinds(given["kinds"]),
        "bins": read_bins(given["bins"]),
        "tiers": read_tiers(given["tiers"]),
        "start": given["start"] and pgm.load(given["start"]),
        "prior": read_prior(given["prior"]),
        **reading(given),
    }


def write_graph(fitted: StructureFit, output: Path | None) -> None:
    """As `write_fit`, with how each column was taken."""
    note(f"{len(fitted.model.nodes):,} nodes, {sum(map(len, fitted.model.parents.values())):,} arcs")
    for phrase in fitted.columns_by_kind(100):
        note(phrase)
    write_fit(fitted, output)
    if fitted.approximate:
        note(
            "exact inference cannot sum over these gaps, so the numbers are those of steps completed by draws"
        )


def read_kinds(words: list[str] | None) -> dict[str, str]:
    return dict(_assignment(word, "--kinds takes COLUMN=KIND") for word in words or ())


def read_bins(words: list[str] | None) -> object:
    """One word for all the measurements, or one for each of some. Cuts have a comma or a decimal point."""

    def value(text: str) -> object:
        try:
            if "," in text or "." in text:
                return [float(cut) for cut in text.rstrip(",").split(",")]
            return int(text)
        except ValueError:
            return text

    if not words or (len(words) == 1 and "=" not in words[0]):
        return value(words[0]) if words else None
    pairs = (_assignment(word, "--bins takes one count, or COLUMN=BINS for each column") for word in words)
    return {name: value(text) for name, text in pairs}


def read_tiers(words: list[str] | None) -> list[list[str]]:
    return [word.split(",") for word in words or ()]


def _assignment(word: str, rule: str) -> tuple[str, str]:
    name, _, value = word.rpartition("=")
    if not name:
        raise PGMError(f"{rule}, not {word!r}")
    return name, value.strip()


def _arc(text: str) -> tuple[str, str]:
    ends = text.split("->" if "->" in text else ",")
    if len(ends) != 2:
        raise PGMError(f"write an arc as PARENT,CHILD or, in quotes, as 'PARENT->CHILD', not {text!r}")
    return ends[0], ends[1]
