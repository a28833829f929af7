"""Commands about models themselves."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

import typer

import pgm_engine as pgm
from pgm_engine.cli import options as opt
from pgm_engine.cli.terminal import note, print_table
from pgm_engine.errors import ModelError, PGMError, TooLargeError, listing
from pgm_engine.formats.examples import example_text
from pgm_engine.formats.files import write_text
from pgm_engine.model.diagram import with_role
from pgm_engine.resources import format_bytes, memory_budget
from pgm_engine.status import working

if TYPE_CHECKING:
    from pgm_engine.model import HierarchicalHMM, Model


def examples(
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="The example to write out.")] = None,
    output: opt.Output = None,
    force: opt.Replace = False,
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
        unchanged = is_yaml and output.is_file() and output.read_bytes() == text.encode()
        opt.protect_existing(output, force or unchanged)
        if is_yaml:
            write_text(output, text)
        else:
            pgm.save(pgm.example(name), output)
        note(f"wrote {output}")


def check(model_file: opt.ModelFile, memory_limit: opt.MemoryLimit = None) -> None:
    """Validate a model, and print its size and what inference on it will cost.

    Example: pgm check asia.yaml
    """
    model = pgm.load(model_file)
    rows = [["model", f"{model_file.name} ({model.kind}) is valid"], *_size(model)]
    try:
        with working("Searching for an elimination order"):
            rows += _cost(model, memory_budget(memory_limit))
    except TooLargeError as error:
        rows.append(["memory", str(error)])
    except ModelError as error:  # the model is valid, and the data may give what an engine needs
        rows.append(["engine", str(error)])
    print_table(rows)


def _hierarchy_size(model: HierarchicalHMM) -> list[list[str]]:
    machines, flat = model.machines, model.flat_size
    own = sum(len(machine.states) for machine in machines.values())
    emitters = sum(len(machine.emitters) for machine in machines.values())
    causes = [f"calling states vanish ({own - emitters:,})"] * (own > emitters)
    if shared := sorted(
        (name for name in machines if model.copies[name] > 1), key=model.copies.__getitem__, reverse=True
    ):
        copies = ", ".join(f"{name} x{model.copies[name]:,}" for name in shared[:8]) + ", ..." * (
            len(shared) > 8
        )
        causes.append(f"shared machines are copied for each calling path ({copies})")
    if unused := [name for name in machines if not model.copies[name]]:
        causes.append(f"nothing calls {listing(unused)}")
    rows = [
        [
            "machines",
            f"{len(machines):,}, in {len(model.levels)} levels; the root "
            + ("exits" if model.finite else "runs for ever"),
        ]
    ]
    rows += [["states", f"{own:,}"], ["flat states", f"{flat:,}, which is {flat / own:.3g} times as many"]]
    rows += [["because" * (not k), cause] for k, cause in enumerate(causes)]
    blank = [name for name, machine in machines.items() if not machine.complete]
    return rows + [["to be learned", listing(blank)]] * bool(blank)


def _size(model: Any) -> list[list[str]]:
    if model.kind == "hierarchical":
        return _hierarchy_size(model)
    rows = [["nodes", f"{len(model.nodes):,}"]]
    if model.kind == "markov":
        return [*rows, ["factors", f"{len(model.factors):,}"]]
    cpds = [cpd for node in model.nodes.values() for cpd in (node.cpd, node.cpd.first) if cpd]
    rows.append(["arcs", f"{sum(map(len, model.parents.values())):,}"])
    rows.append(["numbers", f"{sum(array.size for cpd in cpds for array in cpd.parameters.values()):,}"])
    for role, heading in (("input", "inputs"), ("decision", "decisions"), ("utility", "utilities")):
        if names := with_role(model, role):
            rows.append([heading, listing(names)])
    if blank := [name for name, node in model.nodes.items() if not node.has_parameters]:
        rows.append(["to be learned", listing(blank)])
    return rows


def _cost(model: Model, limit: float) -> list[list[str]]:
    nodes = getattr(model, "observations", None) or model.nodes
    if any(node.discrete and not node.states for node in nodes.values()):
        return [["memory", "not known until the data has given every node its states"]]
    plan = pgm.plan(model)
    if model.sequential:
        return [["engine", f"{plan.engine}: {plan.reason}"]]
    rows = [["cliques", f"{len(plan.cliques):,}, with {plan.cells:,} cells in all"]]
    if plan.cliques:
        cells, clique = max(zip(plan.clique_cells, plan.cliques, strict=True), key=lambda pair: pair[0])
        members = listing(name for name in model.nodes if name in clique)
        rows.append(["largest clique", f"{len(clique)} variables, {cells:,} cells: {members}"])
    memory = format_bytes(plan.bytes)
    if plan.bytes > limit:
        memory += f", over the limit of {format_bytes(limit)}: only narrower questions will run"
    return [*rows, ["memory", memory]]
