"""Commands that read or write whole tables, and what they share with the sequence commands."""

from __future__ import annotations

import gzip
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import pgm_engine as pgm
from pgm_engine.cli import options as opt
from pgm_engine.cli.terminal import note, plain, working
from pgm_engine.output import replacing

if TYPE_CHECKING:
    import pandas as pd

DataFile = Annotated[Path, typer.Argument(metavar="DATA", help="A CSV or Parquet file.", show_default=False)]
Ignore = Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="A column to leave out.")]
Sequence = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="The column that tells sequences apart.")
]
Engine = Annotated[str, typer.Option(metavar="NAME", help="For sequences: auto, hmm or junction_tree.")]
Impossible = Annotated[
    str, typer.Option(metavar="raise|blank", help="What to do with a row that the model rules out.")
]


def score(
    model_file: opt.ModelFile,
    data: DataFile,
    output: opt.Output = None,
    sequence: Sequence = None,
    ignore: Ignore = None,
    engine: Engine = "auto",
    memory_limit: opt.MemoryLimit = None,
    force: opt.Force = False,
) -> None:
    """Write the log-probability of each row, or of each sequence."""
    import pandas as pd

    from pgm_engine.data.reader import Reader
    from pgm_engine.data.source import read_source

    opt.protect_inputs(output, force, model_file, data)
    model = pgm.load(model_file)
    source = read_source(data, model.nodes)
    with working("Scoring"):
        scores = pgm.score(
            model, source, ignore=ignore or (), sequence=sequence, engine=engine, memory_limit=memory_limit
        )
    frame = pd.DataFrame({"log_probability": scores})
    if sequence:
        frame.insert(0, sequence, Reader(source, {}, sequential=True, sequence=sequence).ids)
    write_table(frame, output)
    note(f"total log-likelihood {scores.sum():,.6f}")


def predict(
    model_file: opt.ModelFile,
    data: DataFile,
    target: Annotated[str, typer.Argument(metavar="TARGET", help="The variable to predict.")],
    output: opt.Output = None,
    ignore: Ignore = None,
    impossible: Impossible = "raise",
    memory_limit: opt.MemoryLimit = None,
    force: opt.Force = False,
) -> None:
    """Write the target's probabilities for each row, given the row's other values.

    Example: pgm predict asia.yaml patients.csv lung
    """
    opt.protect_inputs(output, force, model_file, data)
    choice: Any = impossible
    with working("Predicting"):
        frame = pgm.predict_proba(
            pgm.load(model_file),
            data,
            target,
            ignore=ignore or (),
            impossible=choice,
            memory_limit=memory_limit,
        )
    write_table(frame, output)


def impute(
    model_file: opt.ModelFile,
    data: DataFile,
    output: opt.Output = None,
    ignore: Ignore = None,
    impossible: Impossible = "raise",
    memory_limit: opt.MemoryLimit = None,
    force: opt.Force = False,
) -> None:
    """Write the table with each row's missing cells filled with their most probable joint values."""
    opt.protect_inputs(output, force, model_file, data)
    choice: Any = impossible
    with working("Filling the gaps"):
        frame = pgm.impute(
            pgm.load(model_file), data, ignore=ignore or (), impossible=choice, memory_limit=memory_limit
        )
    write_table(frame, output)


def sample(
    model_file: opt.ModelFile,
    n: Annotated[
        int | None, typer.Argument(metavar="N", min=0, help="How many rows, or steps, to draw.")
    ] = None,
    output: opt.Output = None,
    evidence: opt.Evidence = None,
    likelihood: opt.Likelihood = None,
    do: opt.Do = None,
    sequences: Annotated[int | None, typer.Option(min=0, help="Draw this many sequences of N steps.")] = None,
    seed: opt.Seed = None,
    memory_limit: opt.MemoryLimit = None,
    force: opt.Force = False,
) -> None:
    """Draw rows from a network (from its posterior, given evidence), or steps from a dynamic model.

    Example: pgm sample asia.yaml 1000 --seed 1 -o patients.csv
    """
    opt.protect_inputs(output, force, model_file)
    model = pgm.load(model_file)
    given = opt.findings(model, evidence, likelihood, do)
    with working("Sampling"):
        frame = pgm.sample(model, n, **given, sequences=sequences, seed=seed, memory_limit=memory_limit)
    write_table(frame, output)


def write_table(frame: pd.DataFrame, output: Path | None) -> None:
    """As CSV on standard output, or to a file as its extension says: CSV, TSV or Parquet."""
    from pgm_engine.data.csv_file import write_csv

    if output is None:
        if sys.stdout.isatty():
            frame = frame.map(lambda cell: plain(cell) if isinstance(cell, str) else cell).rename(
                columns=plain
            )
        write_csv(frame, sys.stdout)
        return
    suffixes = [suffix.lower() for suffix in output.suffixes]
    with replacing(output) as draft:
        if suffixes[-1:] in ([".parquet"], [".pq"]):
            frame.to_parquet(draft, index=False)
        else:
            opener: Any = gzip.open if suffixes[-1:] == [".gz"] else open
            with opener(draft, "wt", encoding="utf-8", newline="") as file:
                write_csv(frame, file, "\t" if ".tsv" in suffixes else ",")
    note(f"wrote {len(frame):,} rows to {output}")
