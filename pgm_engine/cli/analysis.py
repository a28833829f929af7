"""Commands that look behind one case's answer."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Annotated, Any

import typer

import pgm_engine as pgm
from pgm_engine.cli import options as opt
from pgm_engine.cli.outputs import check_outputs
from pgm_engine.cli.queries import PLANNING, Targets, print_assignment, print_explanation, read_case
from pgm_engine.cli.terminal import bar, note, plain, print_json, print_table, probability
from pgm_engine.errors import DataError, ModelError
from pgm_engine.status import working

TargetState = Annotated[
    list[str] | None,
    typer.Argument(metavar="TARGET [STATE]", help="A variable, and a state: by default the most probable."),
]
Top = Annotated[int, typer.Option(min=1, metavar="N", help="How many to list.")]


def top_explanations(
    model_file: opt.ModelFile,
    k: Annotated[int, typer.Argument(metavar="K", min=1, help="How many explanations to find.")],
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
    """Print the K most probable joint values of all discrete variables, or of the targets.

    Example: pgm top-explanations asia.yaml 3 -e xray=yes -e dysp=yes
    """
    model = pgm.load(model_file)
    names, given = read_case(model, targets, evidence, likelihood, do, evidence_file)
    with working(PLANNING):
        explanations = pgm.top_explanations(
            model, k, targets=names or None, **given, memory_limit=memory_limit
        )
        log_evidence = pgm.query(model, [], **given, memory_limit=memory_limit).log_evidence
    if as_json:
        print_json({"log_evidence": log_evidence, "explanations": [vars(best) for best in explanations]})
        return
    first, rows = explanations[0].assignment, [["", "P", "log P", "differs from the first in"]]
    for place, best in enumerate(explanations, 1):
        changes = ", ".join(
            f"{name}={label}" for name, label in best.assignment.items() if label != first[name]
        )
        share = math.exp(min(best.log_probability - log_evidence, 0))
        rows.append([str(place), probability(share), f"{best.log_probability:.6g}", changes])
    print_assignment(first)
    print()
    print_table(rows)
    print("\nP is given the evidence, and log P is joint with it")


def marginal_map(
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
    """Print the most probable joint value of the targets, with all other variables summed out.

    Example: pgm marginal-map asia.yaml lung tub bronc -e dysp=yes
    """
    model = pgm.load(model_file)
    names, given = read_case(model, targets, evidence, likelihood, do, evidence_file)
    with working(PLANNING):
        best = pgm.marginal_map(model, names, **given, memory_limit=memory_limit)
    print_explanation(best, as_json)


def explain(
    model_file: opt.ModelFile,
    words: TargetState = None,
    evidence: opt.Evidence = None,
    likelihood: opt.Likelihood = None,
    do: opt.Do = None,
    evidence_file: opt.EvidenceFile = None,
    memory_limit: opt.MemoryLimit = None,
    time_limit: opt.TimeLimit = None,
    scheduler: opt.Workers = None,
    as_json: opt.Json = False,
) -> None:
    """Print how much each finding moved the target, and whether the findings conflict.

    Example: pgm explain asia.yaml lung yes -e xray=yes -e smoke=no
    """
    model = pgm.load(model_file)
    names, given = read_case(model, words, evidence, likelihood, do, evidence_file)
    with working(PLANNING):
        influence = pgm.explain(model, *_target_state(names), **given, memory_limit=memory_limit)
    if as_json:
        # JSON has no infinity.
        effects = {
            name: e._asdict() | {"log_odds": e.log_odds if math.isfinite(e.log_odds) else str(e.log_odds)}
            for name, e in influence.items()
        }
        print_json(vars(influence) | {"effects": effects})
        return
    change = f"{probability(influence.probability)}, and {probability(influence.prior)} before the findings"
    print(plain(f"P({influence.target}={influence.state}) = {change}"), end="\n\n")
    rows = [
        [e.finding, _signed(e.log_odds), probability(e.without), _signed(e.conflict)]
        for e in influence.values()
    ]
    if not rows:
        print("there are no findings to weigh; give each as -e NAME=LABEL")
        return
    print_table([["finding", "log-odds", "P without it", "conflict"], *rows])
    verdict = "the findings are rarer together than apart" if influence.conflict > 1e-9 else "none"
    print(f"\nconflict {_signed(influence.conflict)}: {verdict}")


def value_of_information(
    model_file: opt.ModelFile,
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="TARGET [CANDIDATE]", help="The target, and variables that could be observed."
        ),
    ] = None,
    evidence: opt.Evidence = None,
    cost: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=COST", help="A test's cost, to rank by bits for each unit, or by utility less cost."
        ),
    ] = None,
    likelihood: opt.Likelihood = None,
    do: opt.Do = None,
    evidence_file: opt.EvidenceFile = None,
    top: Annotated[int | None, typer.Option(min=1, metavar="N", help="List only the best N.")] = None,
    memory_limit: opt.MemoryLimit = None,
    time_limit: opt.TimeLimit = None,
    scheduler: opt.Workers = None,
    as_json: opt.Json = False,
) -> None:
    """Rank the variables that could be observed next by what they would say about the target.

    In an influence diagram the values are utilities, and the target is a decision or is left out.

    Example: pgm value-of-information asia.yaml lung -e smoke=yes --cost xray=50 --cost dysp=1
    """
    from pgm_engine.inference.cases.information import ranked_information, unit_of
    from pgm_engine.model.diagram import chance_network, with_role

    model = pgm.load(model_file)
    if cost and any("=" in word and word not in model.nodes for word in words or ()):
        raise DataError("put -e or --cost before each NAME=VALUE, to say which it is")
    names, given = read_case(model, words, evidence, likelihood, do, evidence_file)
    decisions, costs = with_role(model, "decision"), _costs(cost) if cost else None
    target = None if decisions and not set(names[:1]) & set(decisions) else _target_state(names[:1])[0]
    candidates = names[target is not None :] or None
    with working(PLANNING):
        nodes, values = ranked_information(
            model, target, candidates=candidates, costs=costs, **given, memory_limit=memory_limit
        )
    everything, unit = list(chance_network(model).nodes), unit_of(model, bool(costs))
    ranked = {everything[v]: value for v, value in zip(nodes[:top], values.tolist(), strict=False)}
    if as_json:
        print_json({"unit": unit, "values": ranked})
    else:
        most = values.max(initial=0) or 1
        print_table(
            [["observe", unit, ""], *([v, f"{x:.4g}", bar(max(x, 0) / most)] for v, x in ranked.items())]
        )


def sensitivity(
    model_file: opt.ModelFile,
    words: TargetState = None,
    evidence: opt.Evidence = None,
    likelihood: opt.Likelihood = None,
    do: opt.Do = None,
    evidence_file: opt.EvidenceFile = None,
    top: Top = 10,
    factor: Annotated[
        float, typer.Option(help="Each entry's odds are divided and multiplied by this.")
    ] = 2.0,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A tornado plot: .svg, .png or .pdf.")
    ] = None,
    memory_limit: opt.MemoryLimit = None,
    time_limit: opt.TimeLimit = None,
    scheduler: opt.Workers = None,
    as_json: opt.Json = False,
) -> None:
    """Print the table entries that matter most to a posterior, and the least change that would flip it.

    Example: pgm sensitivity asia.yaml lung yes -e xray=yes --plot tornado.svg
    """
    check_outputs(False, model_file, plot=plot)
    model = pgm.load(model_file)
    names, given = read_case(model, words, evidence, likelihood, do, evidence_file)
    with working(PLANNING):
        analysis = pgm.sensitivity(model, *_target_state(names), **given, memory_limit=memory_limit)
        swings, document = analysis.top(top, factor), dict[str, Any]()
        try:
            flip = analysis.smallest_flip()
            verdict = str(flip or "no change to one entry makes another state the most probable")
            document["flip"] = flip and _with_entry(flip)
        except ModelError as error:
            verdict = document["flip_refused"] = str(error)
    if plot:
        pgm.tornado(analysis, plot, top, factor)
        note(f"wrote {plot}")
    if as_json:
        document |= {"target": analysis.target, "state": analysis.state, "probability": analysis.probability}
        derivatives = {name: table.tolist() for name, table in analysis.items()}
        print_json(document | {"top": list(map(_with_entry, swings)), "derivatives": derivatives})
        return
    print(plain(f"P({analysis.target}={analysis.state}) = {probability(analysis.probability)}"), end="\n\n")
    rows = [
        [
            str(s.entry),
            f"{s.entry.value:.4g}",
            f"{s.derivative:+.4g}",
            *map(probability, (s.lowered, s.raised)),
        ]
        for s in swings
    ]
    print_table([["entry", "value", "derivative", f"odds / {factor:g}", f"odds * {factor:g}"], *rows])
    print(f"\n{plain(verdict)}")


def _target_state(names: list[str]) -> tuple[str, str | None]:
    if not names:
        raise DataError(
            "name the target after the model, as TARGET [STATE]. A word with '=' in it is read as a finding"
        )
    if len(names) > 2:
        raise DataError(
            f"this takes one target and at most one of its states, so {names[2]!r} is one too many"
        )
    return names[0], names[1] if len(names) > 1 else None


def _costs(words: list[str]) -> dict[str, float]:
    costs = {}
    for word in words:
        name, _, number = word.rpartition("=")
        if name in costs:
            raise DataError(f"the cost of {name!r} is given twice")
        try:
            costs[name] = float(number if name else "")
        except ValueError:
            raise DataError(f"write a cost as NAME=NUMBER, not {word!r}") from None
    return costs


def _with_entry(record: Any) -> dict[str, Any]:
    return {**record._asdict(), "entry": record.entry._asdict()}


def _signed(value: float) -> str:
    return f"{round(value, 3) + 0:+.3f}"
