"""Commands that start an HMM from nothing, and choose its size."""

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
    Sequence,
    Step,
    Time,
    Unseen,
    noting_omissions,
    reading,
)
from pgm_engine.cli.learning import Estimate, Prior, Restarts, read_prior, write_fit
from pgm_engine.cli.outputs import check_outputs, write_model
from pgm_engine.cli.terminal import print_table
from pgm_engine.errors import PGMError
from pgm_engine.model.builders import Options


def blank_hmm(
    states: Annotated[int, typer.Argument(metavar="STATES", min=1, help="How many hidden states.")],
    emission: Annotated[
        str, typer.Argument(metavar="EMISSION", help="categorical, or a family such as gaussian or poisson.")
    ],
    columns: Annotated[
        list[str], typer.Argument(metavar="COLUMN", help="The data's column; a Gaussian may have several.")
    ],
    output: opt.Output = None,
    covariance: Annotated[
        str | None, typer.Option(metavar="full|diagonal", help="Between several columns; full by default.")
    ] = None,
    components: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Let each state emit a mixture of N.")
    ] = None,
    trials: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Of a binomial, which needs it.")
    ] = None,
    zero_inflation: Annotated[
        bool, typer.Option("--zero-inflation", help="Add a mass at 0 to a gamma or a count.")
    ] = False,
    tied: Annotated[
        list[str] | None, typer.Option(metavar="PARAMETER", help="Share it between the states; repeatable.")
    ] = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option("--input", metavar="COLUMN", help="The emission depends on it; NAME=A,B is a category."),
    ] = None,
    transition_inputs: Annotated[
        list[str] | None, typer.Option("--transition-input", metavar="COLUMN", help="The moves depend on it.")
    ] = None,
    lags: Annotated[
        int, typer.Option(min=0, metavar="N", help="The emission depends on its own last N values.")
    ] = 0,
    initial: Annotated[
        str | None, typer.Option(metavar="stationary", help="Start from the stationary distribution.")
    ] = None,
    force: opt.Replace = False,
) -> None:
    """Write an HMM with no numbers, for fit to learn.

    Example: pgm blank-hmm 2 gaussian price volume -o blank.yaml
    """
    if len(columns) > 1 and emission != "gaussian":
        raise PGMError(f"a {emission} emission has one column; for more, add their nodes to the file")
    if covariance and len(columns) == 1:
        raise PGMError("--covariance is for a Gaussian with several columns")
    options: Options = {"columns": columns} if len(columns) > 1 else {"observed": columns[0]}
    if covariance:
        options["covariance"] = covariance
    if components:
        options["components"] = components
    if trials:
        options["trials"] = trials
    elif emission == "binomial":
        raise PGMError("a binomial emission needs --trials")
    if zero_inflation:
        options["zero_inflation"] = True
    if tied:
        options["tied"] = tied
    if initial:
        options["initial"] = initial
    options |= {"inputs": _inputs(inputs), "transition_inputs": _inputs(transition_inputs), "lags": lags}
    model = pgm.blank_hmm(states, emission, **options)
    opt.protect_existing(output, force)
    write_model(model, output)


def _inputs(words: list[str] | None) -> dict[str, list[str] | None]:
    parts = (word.partition("=") for word in words or ())
    return {name: labels.split(",") if labels else None for name, _, labels in parts}


def compare_states(
    model_file: opt.ModelFile,
    data: DataFile,
    counts: Annotated[list[int], typer.Argument(metavar="COUNT", help="The numbers of states to try.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write the best fit.")
    ] = None,
    node: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whose states to count, if several nodes are hidden.")
    ] = None,
    prior: Prior = None,
    estimate: Estimate = None,
    restarts: Restarts = None,
    sequence: Sequence = None,
    time: Time = None,
    step: Step = None,
    ignore: Ignore = None,
    missing: Missing = None,
    unseen: Unseen = None,
    decimal: Decimal = None,
    seed: opt.Seed = 0,
    memory_limit: opt.MemoryLimit = None,
    force: opt.Force = False,
) -> None:
    """Fit a model with each number of hidden states, and print their BICs. The lowest is the best.

    Example: pgm compare-states blank.yaml series.csv 1 2 3 4 -o best.yaml
    """
    check_outputs(force, model_file, data, model=output)
    with noting_omissions():
        comparison = pgm.compare_states(
            pgm.load(model_file),
            data,
            counts,
            node,
            prior=read_prior(prior),
            estimate=estimate,
            restarts=restarts,
            seed=seed,
            memory_limit=memory_limit,
            **reading(locals()),
        )
    rows = [["states", "log-likelihood", "free parameters", "BIC", "AIC", ""]]
    for count, fit in comparison.fits.items():
        remarks = ["DEGENERATE"] if fit.degenerate else ["lowest BIC"] * (fit is comparison.best)
        remarks += ["NOT converged"] * (not fit.converged)
        scores = (
            f"{fit.log_likelihood:,.2f}",
            f"{fit.free_parameters:,}",
            f"{fit.bic:,.2f}",
            f"{fit.aic:,.2f}",
        )
        rows.append([str(count), *scores, ", ".join(remarks)])
    print_table(rows)
    if output:
        write_fit(comparison.best, output)
