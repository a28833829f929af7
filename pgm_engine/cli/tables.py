"""Commands that read or write whole tables, and what they share with the sequence commands."""

from __future__ import annotations

import gzip
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

import pgm_engine as pgm
from pgm_engine.cli import options as opt
from pgm_engine.cli.files import DataFiles, Scheduler, expand, opened
from pgm_engine.cli.terminal import note, plain
from pgm_engine.errors import PGMError
from pgm_engine.output import replacing
from pgm_engine.status import working

if TYPE_CHECKING:
    import pandas as pd

DataFile = Annotated[Path, typer.Argument(metavar="DATA", help="A CSV or Parquet file.", show_default=False)]
Ignore = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="A column to leave out; repeat it for more.")
]
Sequence = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="The column that tells sequences apart.")
]
Engine = Annotated[str, typer.Option(metavar="NAME", help="For sequences: auto, hmm or junction_tree.")]
Impossible = Annotated[
    str, typer.Option(metavar="raise|blank", help="What to do with a row that the model rules out.")
]
_OTHER_FORMATS = re.compile(r"\.(xlsx?|ods|json|feather|zip|bz2|xz|zst|ya?ml)", re.IGNORECASE)
"""Extensions under which CSV text would pass for something else."""


def score(
    model_file: opt.ModelFile,
    data: DataFiles,
    output: opt.Output = None,
    sequence: Sequence = None,
    ignore: Ignore = None,
    engine: Engine = "auto",
    scheduler: Scheduler = None,
    memory_limit: opt.MemoryLimit = None,
    force: opt.Force = False,
) -> None:
    """Write the log-probability of each row, or of each sequence.

    Example: pgm score asia.yaml patients.csv -o scores.csv
    """
    import pandas as pd

    from pgm_engine.data.reader import Reader
    from pgm_engine.data.source import read_source

    files = expand(data)
    opt.protect_inputs(output, force, model_file, *files)
    model = pgm.load(model_file)
    options: dict[str, Any] = {"ignore": ignore or (), "sequence": sequence, "engine": engine}
    options["memory_limit"] = memory_limit
    ids: Any = None
    with opened(files, scheduler) as tables, working("Scoring"):
        if not scheduler:
            sources = [read_source(file, model.nodes) for file in files]
            scores = pgm.score(model, sources, **options)
            ids = Reader(sources, {}, sequential=True, sequence=sequence).ids if sequence else None
        elif model.sequential:
            from pgm_engine.data.partitions import score_whole_sequences

            scores, ids = score_whole_sequences(pgm.score, model, tables, **options)
        else:
            scores = pgm.score(model, tables, **options).compute().to_numpy()  # type: ignore[attr-defined]
    frame = pd.DataFrame({"log_probability": scores})
    if sequence:
        frame.insert(0, sequence, ids)
    elif model.sequential and len(files) > 1:
        frame.insert(0, "file", list(map(str, files)))
    write_table(frame, output)
    note(f"total log-likelihood {scores.sum():,.6f}")


def predict(
    model_file: opt.ModelFile,
    words: Annotated[
        list[str],
        typer.Argument(metavar="DATA TARGET", help="CSV or Parquet files, then the variable to predict."),
    ],
    output: opt.Output = None,
    ignore: Ignore = None,
    impossible: Impossible = "raise",
    scheduler: Scheduler = None,
    memory_limit: opt.MemoryLimit = None,
    force: opt.Force = False,
) -> None:
    """Write the target's probabilities for each row, given the row's other values.

    Example: pgm predict asia.yaml patients.csv lung
    """
    *data, target = words
    if not data:
        raise PGMError("predict takes a model, a data file and then the variable to predict")
    files = expand(list(map(Path, data)))
    opt.protect_inputs(output, force, model_file, *files)
    choice: Any = impossible
    with opened(files, scheduler) as tables, working("Predicting"):
        frame = pgm.predict_proba(
            pgm.load(model_file),
            tables,
            target,
            ignore=ignore or (),
            impossible=choice,
            memory_limit=memory_limit,
        )
        frame = frame.compute() if scheduler else frame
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
    """Write the table with each row's missing cells filled with their most probable joint values.

    Example: pgm impute asia.yaml patients.csv -o filled.csv
    """
    from pgm_engine.data.source import is_parquet, read_source

    opt.protect_inputs(output, force, model_file, data)
    model, choice = pgm.load(model_file), cast("Any", impossible)
    # From CSV to CSV even the numbers are read as text, so that they are written as they were typed.
    source = read_source(data, model.nodes if output and is_parquet(output) else None)
    with working("Filling the gaps"):
        frame = pgm.impute(model, source, ignore=ignore or (), impossible=choice, memory_limit=memory_limit)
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
    from pgm_engine.data.source import is_parquet

    if output is None:
        if sys.stdout.isatty():
            frame = frame.map(lambda cell: plain(cell) if isinstance(cell, str) else cell).rename(
                columns=plain
            )
        write_csv(frame, sys.stdout)
        return
    suffixes = [suffix.lower() for suffix in output.suffixes]
    if _OTHER_FORMATS.fullmatch(output.suffix):
        raise PGMError(f"cannot write {output}: a table is written as .csv, .tsv, .csv.gz or .parquet")
    with replacing(output) as draft:
        if is_parquet(output):
            try:
                frame.to_parquet(draft, index=False)
            except ImportError:
                raise ImportError(
                    "writing Parquet needs pyarrow: pip install 'pgm_engine[parquet]'"
                ) from None
        else:
            opener: Any = gzip.open if suffixes[-1:] == [".gz"] else open
            with opener(draft, "wt", encoding="utf-8", newline="") as file:
                write_csv(frame, file, "\t" if ".tsv" in suffixes else ",")
    note(f"wrote {len(frame):,} rows to {output}")
