"""Commands about models themselves."""

from __future__ import annotations

from typing import Annotated, Any

import typer

import pgm_engine as pgm
from pgm_engine.cli import options as opt
from pgm_engine.cli.terminal import note, print_table, working
from pgm_engine.errors import PGMError, TooLargeError, listing
from pgm_engine.formats.examples import example_text
from pgm_engine.formats.files import write_text
from pgm_engine.resources import format_bytes, memory_budget


def examples(
    name: Annotated[str | None, typer.Argument(help="The example to write out.")] = None,
    output: opt.Output = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """List the example models, or write one out.

    Example: pgm examples asia -o asia.yaml
    """
    if name is None:
        if output:
            raise PGMError(f"name the example to write: {listing(pgm.examples(), 30)}")
        models = {name: pgm.example(name) for name in pgm.examples()}
        print_table([name, model.kind, model.description or ""] for name, model in models.items())
    elif output is None:
        print(example_text(name), end="")
    else:
        text, is_yaml = example_text(name), output.suffix in (".yaml", ".yml")
        if output.is_file() and not force and not (is_yaml and output.read_bytes() == text.encode()):
            raise PGMError(f"{output} exists; choose another name, or add --force")
        if is_yaml:
            write_text(output, text)
        else:
            pgm.save(pgm.example(name), output)
        note(f"wrote {output}")


def check(model_file: opt.ModelFile, memory_limit: opt.MemoryLimit = None) -> None:
    """Validate a model, and print its size and what inference on it will cost."""
    model = pgm.load(model_file)
    rows = [["model", f"{model.name or model_file.name} ({model.kind}) is valid"], *_size(model)]
    try:
        with working("Searching for an elimination order"):
            rows += _cost(model, memory_budget(memory_limit))
    except TooLargeError as error:
        rows.append(["memory", str(error)])
    print_table(rows)


def _size(model: Any) -> list[list[str]]:
    rows = [["nodes", f"{len(model.nodes):,}"]]
    if model.kind == "markov":
        return [*rows, ["factors", f"{len(model.factors):,}"]]
    cpds = [cpd for node in model.nodes.values() for cpd in (node.cpd, node.cpd.first) if cpd]
    rows.append(["arcs", f"{sum(map(len, model.parents.values())):,}"])
    rows.append(["numbers", f"{sum(array.size for cpd in cpds for array in cpd.parameters.values()):,}"])
    if blank := [
        name for name, cpd in model.cpds.items() if not (cpd.complete and (cpd.first or cpd).complete)
    ]:
        rows.append(["to be learned", listing(blank)])
    return rows


def _cost(model: Any, limit: float) -> list[list[str]]:
    if any(node.discrete and not node.states for node in model.nodes.values()):
        return [["memory", "not known until the data has given every node its states"]]
    plan = pgm.plan(model)
    rows = [["cliques", f"{len(plan.cliques):,}, with {plan.cells:,} cells in all"]]
    if plan.cliques:
        cells, clique = max(zip(plan.clique_cells, plan.cliques, strict=True), key=lambda pair: pair[0])
        members = listing(name for name in model.nodes if name in clique)
        rows.append(["largest clique", f"{len(clique)} variables, {cells:,} cells: {members}"])
    beyond = f", over the limit of {format_bytes(limit)}: only narrower questions will run" * (
        plan.bytes > limit
    )
    return [*rows, ["memory", format_bytes(plan.bytes) + beyond]]
