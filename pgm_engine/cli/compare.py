"""The command that compares classifiers on a table."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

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
from pgm_engine.cli.outputs import check_outputs, write_table
from pgm_engine.cli.terminal import note, plain, print_json, print_table
from pgm_engine.errors import PGMError, listing
from pgm_engine.status import working

_NAMES = (
    "naive-bayes, quadratic-naive-bayes, mixture, network, ban, tan, logistic, svm, perceptron, "
    "kernel-perceptron or tree"
)


def compare(
    data: DataFile,
    target: Annotated[str, typer.Option(metavar="COLUMN", help="The column to predict.", show_default=False)],
    classifier: Annotated[
        list[str] | None,
        typer.Option(
            "--classifier", "-c", metavar="NAME", help=f"{_NAMES}. By default, naive-bayes and logistic."
        ),
    ] = None,
    sizes: Annotated[str | None, typer.Option(metavar="N,N", help="The numbers of training rows.")] = None,
    repeats: Annotated[int, typer.Option(min=2, help="How many random splits to average.")] = 30,
    test_share: Annotated[float, typer.Option(help="The share of the rows to test on.")] = 0.25,
    categorical: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="A column whose numbers are categories.")
    ] = None,
    ignore: Ignore = None,
    missing: Missing = None,
    decimal: Decimal = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the curves: svg, png or pdf.")
    ] = None,
    output: opt.Output = None,
    json: opt.Json = False,
    seed: opt.Seed = 0,
    force: opt.Force = False,
) -> None:
    """Show how classifiers' test errors fall with more training rows, and where their curves cross.

    Example: pgm compare votes.csv --target party -c naive-bayes -c tree --plot curves.svg
    """
    check_outputs(force, data, table=output, plot=plot)
    if sizes is not None and not all(size.strip().isdecimal() for size in sizes.split(",")):
        raise PGMError(f"--sizes is whole numbers with commas between them, not {sizes!r}")
    names = [name.strip() for word in classifier or ["naive-bayes,logistic"] for name in word.split(",")]
    with noting_omissions(), working("Training and testing"):
        curves = pgm.compare(
            data,
            target,
            names,
            sizes=None if sizes is None else map(int, sizes.split(",")),
            repeats=repeats,
            test_share=test_share,
            categorical=categorical or (),
            seed=seed,
            **reading(locals()),
        )
    note(f"{curves.labelled_rows:,} rows have a class: {listing(curves.classes, 6)}")
    numeric = f"{len(curves.numeric)} numeric" + f" ({listing(curves.numeric, 6)})" * bool(curves.numeric)
    note(f"{curves.features} features, {numeric}; {repeats} splits with {curves.test_rows:,} test rows each")
    if json:
        crossings = [crossing._asdict() for crossing in curves.crossings]
        print_json({"curves": curves.table.to_dict("records"), "crossings": crossings})
    else:
        cells = curves.mean.map("{:6.1%}".format) + curves.margin.map(" +- {:.1%}".format)
        print_table([["rows", *cells], *([f"{rows:,}", *row] for rows, *row in cells.itertuples())])
        print("", *map(plain, curves.verdicts()), sep="\n")
    if output:
        write_table(curves.table, output)
    if plot:
        curves.plot(plot)
        note(f"wrote {plot}")
