"""The command that learns a model's parameters."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import pgm_engine as pgm
from pgm_engine.cli import options as opt
from pgm_engine.cli.files import (
    DataFiles,
    Decimal,
    Ignore,
    Interventions,
    Likelihoods,
    Missing,
    Scheduler,
    Sequence,
    Step,
    Time,
    Unseen,
    Weights,
    expand,
    opened,
    reading,
)
from pgm_engine.cli.outputs import check_outputs, write_model, write_plot, write_table
from pgm_engine.cli.terminal import note, print_table
from pgm_engine.errors import PGMError, listing

if TYPE_CHECKING:
    import pandas as pd

    from pgm_engine.learning.result import Fit

_BRIEF, _QUICK = 60, 100_000
"""The most numbers, and observations, for which a summary is printed unasked."""

Prior = Annotated[
    str | None,
    typer.Option(metavar="PRIOR", help="A Dirichlet's alpha such as 2, or bdeu:CASES, or expert:CASES."),
]
Estimate = Annotated[str | None, typer.Option(metavar="map|mean", help="The posterior's mode or its mean.")]
Restarts = Annotated[int | None, typer.Option(min=1, metavar="N", help="How many starts to try.")]


def fit(
    model_file: opt.ModelFile,
    data: DataFiles,
    output: opt.Output = None,
    plot: opt.PlotFile = None,
    summary: Annotated[
        bool | None,
        typer.Option("--summary/--no-summary", help="Print standard errors; by default, for a small model."),
    ] = None,
    summary_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the summary to this CSV or Parquet file.")
    ] = None,
    bootstrap: Annotated[
        int | None, typer.Option(min=2, metavar="N", help="Take the summary's intervals from N refits.")
    ] = None,
    prior: Prior = None,
    estimate: Estimate = None,
    max_iter: Annotated[int, typer.Option(min=0, help="The most updates to make.")] = 1000,
    tol: Annotated[
        float, typer.Option(min=0, help="Stop when less than this is left to gain for each observation.")
    ] = 1e-7,
    restarts: Restarts = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Forget all numbers that are not fixed.")] = False,
    weights: Weights = None,
    sequence: Sequence = None,
    time: Time = None,
    step: Step = None,
    ignore: Ignore = None,
    missing: Missing = None,
    unseen: Unseen = None,
    decimal: Decimal = None,
    likelihood: Likelihoods = None,
    interventions: Interventions = None,
    engine: opt.Engine = "auto",
    seed: opt.Seed = 0,
    scheduler: Scheduler = None,
    memory_limit: opt.MemoryLimit = None,
    force: opt.Force = False,
) -> None:
    """Learn a model's parameters from a table that may have gaps, and write the fitted model.

    Example: pgm fit structure.yaml cases.csv --prior 2 -o fitted.yaml
    """
    files = expand(data)
    check_outputs(force, model_file, *files, model=output, table=summary_file, plot=plot)
    if bootstrap and scheduler:
        raise PGMError("--bootstrap needs the data on this machine, so it cannot go with --scheduler")
    model = pgm.load(model_file)
    options: dict[str, Any] = {"estimate": estimate, "max_iter": max_iter, "tol": tol, "restarts": restarts}
    options |= {"fresh": fresh, "weights": weights, "engine": engine, **reading(locals())}
    try:
        with opened(files, scheduler) as tables:
            fitted = pgm.fit(
                model, tables, read_prior(prior), **options, seed=seed, memory_limit=memory_limit
            )
            write_fit(fitted, output)
            write_plot(fitted, plot)
            # On a cluster the errors need the connection, so it is still open.
            write_summary(fitted, summary, summary_file, bootstrap, seed)
    except pgm.Interrupted as stop:
        # Half a fit must not take the place of a whole one from an earlier run.
        note("interrupted; writing the best model so far")
        write_fit(stop.fit, output and output.with_name(f"interrupted-{output.name}"))
        raise typer.Exit(130) from None


def read_prior(text: str | None) -> pgm.Dirichlet | pgm.BDeu | pgm.Expert | None:
    if text is None:
        return None
    kinds: dict[str, Callable[[float], pgm.Dirichlet | pgm.BDeu | pgm.Expert]] = {
        "": pgm.Dirichlet,
        "dirichlet": pgm.Dirichlet,
        "bdeu": pgm.BDeu,
        "expert": pgm.Expert,
    }
    kind, _, number = text.lower().rpartition(":")
    try:
        make, size = kinds[kind], float(number)
    except (KeyError, ValueError):
        raise PGMError(f"--prior is a number, bdeu:CASES or expert:CASES, not {text!r}") from None
    return make(size)


def write_fit(fitted: Fit, output: Path | None) -> None:
    """The model to a file or to standard output, and a report on standard error."""
    write_model(fitted.model, output)
    ending = "converged" if fitted.converged else "NOT converged"
    starts = f", the best of {len(fitted.starts)} starts" * (len(fitted.starts) > 1)
    if fitted.iterations or not fitted.converged:  # a learned graph's numbers may have a closed form
        note(f"{ending} after {fitted.iterations} updates{starts}")
    note(f"log-likelihood {fitted.log_likelihood:,.4f}, BIC {fitted.bic:,.4f}, AIC {fitted.aic:,.4f}")
    note(f"{fitted.free_parameters:,} free parameters, {fitted.observations:,.10g} observations")
    if fitted.fell:
        note("EM stopped because an update would have lowered the objective")
    if fitted.degenerate:
        note(f"DEGENERATE: a state of {listing(fitted.degenerate)} has shrunk onto a few values")
    if fitted.separated:
        note(f"SEPARATED: no data limits the coefficients of {listing(fitted.separated)}")
    if fitted.kept:
        note(f"NOT LEARNED: a variance of 0 keeps all the numbers of {listing(fitted.kept)}")
    for name, rows in list(fitted.unreached.items())[:10]:
        example = ", ".join(f"{parent}={label}" for parent, label in rows[0].items())
        note(
            f"no data reached {len(rows):,} of the rows of {name!r}" + f", such as {example}" * bool(example)
        )
    if len(fitted.unreached) > 10:
        note(f"nor some rows of {len(fitted.unreached) - 10} more nodes")


def write_summary(
    fitted: Fit, shown: bool | None, file: Path | None, refits: int | None, seed: int | None
) -> None:
    """To a file, and on standard error if that is asked for, or by default if it is brief."""
    if shown is None and not file:
        size = sum(x.size for p in fitted.optimum.sets.values() for x in p.given.parameters.values())
        shown = bool(refits) or (size <= _BRIEF and fitted.observations <= _QUICK)
        if not shown:
            note("for standard errors, add --summary or --summary-file FILE")
    if not (shown or file):
        return
    if refits:
        found = fitted.bootstrap(refits, seed)
        note(found.caption)
    frame = found.summary if refits else fitted.summary()
    if file:
        write_table(frame, file)
    if shown and sys.stderr:
        with redirect_stdout(sys.stderr):  # standard output may hold the model
            print_table(_cells(frame))


def _cells(summary: pd.DataFrame) -> list[list[str]]:
    """Four digits, or as many more as show an interval that is narrow for its size."""
    rows = [list(summary.columns)]
    for *labels, estimate, error, low, high, remark in summary.itertuples(index=False):
        digits = max(3 + int(math.log10(abs(estimate) / error)), 4) if abs(estimate) > error > 0 else 4
        numbers = zip((estimate, error, low, high), (digits, 3, digits, digits), strict=True)
        rows.append([*labels, *("" if math.isnan(x) else f"{x:.{n}g}" for x, n in numbers), remark])
    return rows
