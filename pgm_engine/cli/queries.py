"""Commands that ask about one case."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer

import pgm_engine as pgm
from pgm_engine.cli import options as opt
from pgm_engine.cli.terminal import bar, print_json, print_table, probability
from pgm_engine.errors import DataError
from pgm_engine.status import working

if TYPE_CHECKING:
    from pgm_engine.inference.results import Explanation, GaussianJoint, Posterior
    from pgm_engine.model import Model

Targets = Annotated[list[str] | None, typer.Argument(metavar="TARGET", help="Variables to report.")]
PLANNING = "Planning and running exact inference"


def query(
    model_file: opt.ModelFile,
    targets: Targets = None,
    evidence: opt.Evidence = None,
    likelihood: opt.Likelihood = None,
    do: opt.Do = None,
    evidence_file: opt.EvidenceFile = None,
    method: Annotated[
        str,
        typer.Option(
            metavar="exact|sampling|loopy",
            help="Sampling and loopy belief propagation approximate what is beyond exact reach.",
        ),
    ] = "exact",
    samples: opt.Samples = None,
    seed: opt.Seed = None,
    memory_limit: opt.MemoryLimit = None,
    time_limit: opt.TimeLimit = None,
    scheduler: opt.Workers = None,
    as_json: opt.Json = False,
) -> None:
    """Print the posterior of each target, or of every variable.

    Example: pgm query asia.yaml lung bronc -e xray=yes -e smoke=no
    """
    model = pgm.load(model_file)
    names, given = read_case(model, targets, evidence, likelihood, do, evidence_file)
    given |= {"method": method, "samples": samples, "seed": seed}
    with working({"sampling": "Sampling", "loopy": "Passing messages"}.get(method, PLANNING)):
        posterior: Any = pgm.query(model, names or None, **given, memory_limit=memory_limit)
    errors = getattr(posterior, "standard_errors", {})
    if as_json:
        document = {"log_evidence": posterior.log_evidence, "marginals": posterior.to_dict()}
        if errors:
            document["effective_sample_size"] = posterior.effective_sample_size
            document["standard_errors"] = {
                name: dict(error) if hasattr(error, "keys") else np.asarray(error).tolist()
                for name, error in errors.items()
            }
        if method == "loopy":
            document |= {"approximate": True, "converged": posterior.converged, "sweeps": posterior.sweeps}
        print_json(document)
        return
    print_posterior(posterior, errors)
    if errors:
        print(f"effective sample size {posterior.effective_sample_size:,.0f} of {posterior.samples:,}")
    if method == "loopy":
        print(f"approximate: {posterior.caveat}, and log P(evidence) is the Bethe estimate")


def joint(
    model_file: opt.ModelFile,
    targets: Targets = None,
    evidence: opt.Evidence = None,
    likelihood: opt.Likelihood = None,
    do: opt.Do = None,
    evidence_file: opt.EvidenceFile = None,
    memory_limit: opt.MemoryLimit = None,
    time_limit: opt.TimeLimit = None,
    scheduler: opt.Workers = None,
    as_json: opt.Json = False,
) -> None:
    """Print the joint posterior of the targets.

    Example: pgm joint asia.yaml lung tub -e xray=yes
    """
    model = pgm.load(model_file)
    names, given = read_case(model, targets, evidence, likelihood, do, evidence_file)
    with working(PLANNING):
        distribution = pgm.joint(model, names, **given, memory_limit=memory_limit)
    if hasattr(distribution, "covariance"):
        _print_moments(distribution, as_json)
        return
    if as_json:
        table = distribution.probabilities.tolist()
        print_json(
            {"log_evidence": distribution.log_evidence, "states": distribution.states, "probabilities": table}
        )
        return
    cells = zip(
        product(*distribution.states.values()), distribution.probabilities.ravel().tolist(), strict=True
    )
    print_table(
        [[*distribution.states, "P", ""], *([*labels, probability(p), bar(p)] for labels, p in cells)]
    )
    print(f"\nlog P(evidence) = {_log(distribution.log_evidence)}")


def _print_moments(found: GaussianJoint, as_json: bool) -> None:
    mean, covariance = found.mean.tolist(), found.covariance.tolist()
    if as_json:
        print_json(
            {
                "log_evidence": found.log_evidence,
                "columns": found.columns,
                "mean": mean,
                "covariance": covariance,
            }
        )
        return
    rows = zip(found.columns, mean, covariance, strict=True)
    head = ["", "mean", *(f"cov {column}" for column in found.columns)]
    print_table([head, *([column, *(f"{x:.6g}" for x in (own, *row))] for column, own, row in rows)])
    print(f"\nlog P(evidence) = {_log(found.log_evidence)}")


def mpe(
    model_file: opt.ModelFile,
    more: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="NAME=LABEL")] = None,
    evidence: opt.Evidence = None,
    likelihood: opt.Likelihood = None,
    do: opt.Do = None,
    evidence_file: opt.EvidenceFile = None,
    memory_limit: opt.MemoryLimit = None,
    time_limit: opt.TimeLimit = None,
    scheduler: opt.Workers = None,
    as_json: opt.Json = False,
) -> None:
    """Print the most probable explanation: the best joint value of all discrete variables.

    Example: pgm mpe asia.yaml -e xray=yes -e dysp=yes
    """
    model = pgm.load(model_file)
    names, given = read_case(model, more, evidence, likelihood, do, evidence_file)
    if names:
        raise DataError(
            f"mpe explains every variable, so it takes no target such as {names[0]!r}; marginal-map does"
        )
    with working(PLANNING):
        best = pgm.mpe(model, **given, memory_limit=memory_limit)
    print_explanation(best, as_json)


def read_case(
    model: Model,
    words: list[str] | None,
    evidence: list[str] | None,
    likelihood: list[str] | None,
    do: list[str] | None,
    evidence_file: Path | None,
) -> tuple[list[str], dict[str, Any]]:
    """The targets among a command's positional words, and its findings as a verb's arguments."""
    names, more = opt.split_words(model, words, likelihood or do)
    return names, opt.findings(model, [*(evidence or ()), *more], likelihood, do, evidence_file)


def print_posterior(posterior: Posterior, errors: Mapping[str, Any] | None = None) -> None:
    """Each variable's distribution, with its standard errors if there are any."""
    rows, findings = [], posterior.findings

    def error(name: str, k: int) -> str:
        return (
            f" +/- {np.ravel(getattr(errors[name], 'probabilities', errors[name]))[k]:.2g}" if errors else ""
        )

    for name, answer in posterior.items():
        if name in findings.do or name in findings.hard:
            rows.append([name, answer.most_probable, "set" if name in findings.do else "observed", ""])
        elif hasattr(answer, "probabilities"):
            for k, (label, p) in enumerate(answer.items()):
                rows.append(["" if k else name, label, probability(p) + error(name, k), bar(p)])
        else:
            moments = zip(np.atleast_1d(answer.mean), np.atleast_1d(answer.variance), strict=True)
            for k, (mean, variance) in enumerate(moments):
                what = f"mean {answer.columns[k]}" if answer.columns else "mean"
                spread = "circular " * answer.circular + f"variance {variance:.6g}"
                rows.append(["" if k else name, what, f"{mean:.6g}{error(name, k)}", spread])
    print_table(rows)
    print(f"\nlog P(evidence) = {_log(posterior.log_evidence)}")


def print_explanation(best: Explanation, as_json: bool) -> None:
    if as_json:
        print_json({"log_probability": best.log_probability, "assignment": best.assignment})
    else:
        print_assignment(best.assignment)
        print(f"\nlog P(explanation, evidence) = {_log(best.log_probability)}")


def print_assignment(assignment: Mapping[str, str | float]) -> None:
    print_table((name, x if isinstance(x, str) else f"{x:.6g}") for name, x in assignment.items())


def _log(value: float) -> str:
    return f"{round(value, 12) + 0:.6g}"
