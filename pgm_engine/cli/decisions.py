"""The command that solves an influence diagram."""

from __future__ import annotations

from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

import pgm_engine as pgm
from pgm_engine.cli import options as opt
from pgm_engine.cli.outputs import check_outputs, write_model
from pgm_engine.cli.queries import PLANNING, read_case
from pgm_engine.cli.terminal import print_json, print_table
from pgm_engine.errors import DataError, listing
from pgm_engine.status import working

_MOST_ROWS = 50


def decide(
    model_file: opt.ModelFile,
    words: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
    evidence: opt.Evidence = None,
    likelihood: opt.Likelihood = None,
    do: opt.Do = None,
    evidence_file: opt.EvidenceFile = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Save the network that follows the policies."),
    ] = None,
    memory_limit: opt.MemoryLimit = None,
    as_json: opt.Json = False,
    force: opt.Force = False,
) -> None:
    """Print the best expected utility, the value of each option now, and each decision's policy.

    Example: pgm decide test_or_treat.yaml -e pain=mild
    """
    check_outputs(force, model_file, evidence_file, model=output)
    model = pgm.load(model_file)
    names, given = read_case(model, words, evidence, likelihood, do, evidence_file)
    if names:
        raise DataError(f"write a finding as -e NAME=LABEL, not {names[0]!r}")
    with working(PLANNING):
        strategy = pgm.decide(model, **given, memory_limit=memory_limit)
        policies = strategy.policies
    if output:
        write_model(strategy.model, output)
    if as_json:
        rules = {
            name: [
                dict(zip((*policy.parents, name), (*labels, option), strict=True))
                for labels, option in policy.items()
            ]
            for name, policy in policies.items()
        }
        summary = {key: getattr(strategy, key) for key in ("expected_utility", "decision", "options")}
        print_json(summary | {"policies": rules})
        return
    print(f"expected utility {strategy.expected_utility:.10g}")
    if strategy.decision is not None:
        print()
        values = ([option, f"{value:.10g}"] for option, value in strategy.options.items())
        print_table([[f"{strategy.decision} now", "expected utility"], *values])
        if unseen := policies[strategy.decision].parents:
            print(f"These are without seeing {listing(unseen)}, on which the best choice depends.")
    for name, policy in policies.items():
        rows = ([*(labels or ["always"]), option] for labels, option in islice(policy.items(), _MOST_ROWS))
        print()
        print_table([[*([f"if {parent}" for parent in policy.parents] or [""]), name], *rows])
        if len(policy) > _MOST_ROWS:
            print(f"... and {len(policy) - _MOST_ROWS:,} more rows, which --json lists")
