"""Commands on sequences, for dynamic networks and hierarchical HMMs."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

import pgm_engine as pgm
from pgm_engine.cli import options as opt
from pgm_engine.cli.files import (
    DataFile,
    Decimal,
    Ignore,
    Inputs,
    Likelihoods,
    Missing,
    Sequence,
    Step,
    Time,
    Unseen,
    noting_omissions,
    reading,
)
from pgm_engine.cli.outputs import check_outputs, write_model, write_plot, write_table
from pgm_engine.cli.terminal import note, plain
from pgm_engine.data.labels import Vocabulary
from pgm_engine.errors import listing
from pgm_engine.status import working

if TYPE_CHECKING:
    import pandas as pd

    from pgm_engine.inference.sequences.results import Beliefs

Targets = Annotated[
    list[str] | None,
    typer.Argument(metavar="TARGET", help="Variables to report; by default the hidden ones."),
]


class _Run:
    """A command's model and data, each read once, and the options that every verb takes."""

    def __init__(self, given: dict[str, Any]) -> None:
        from pgm_engine.data.source import open_table

        self.output, inputs = given["output"], (given["model_file"], given["data"], given.get("inputs"))
        check_outputs(given["force"], *inputs, table=self.output, plot=given.get("plot"))
        self.model = pgm.load(given["model_file"])
        self.source = open_table(given["data"], self.model.nodes, reading(given))
        kept = [*(given["sequence"] or ()), *[given["time"]] * bool(given["time"])]
        self.kept = {name: self.source.position(name) for name in kept}
        self.targets = self.model.derived(Vocabulary).targets(given.get("targets") or ())
        self.options = reading(given) | {k: given[k] for k in ("engine", "memory_limit") if k in given}
        used = set(self.source.names).difference(given["ignore"] or ())
        if labelled := [name for name, node in self.model.nodes.items() if node.hidden and name in used]:
            note(f"the data's {listing(labelled)} will be taken as known; --ignore leaves a column out")

    def __call__(self, verb: Callable[..., Any], *arguments: object, **more: object) -> Any:
        with noting_omissions(), working("Running through the sequences"):
            return verb(self.model, self.source, *arguments, **more, **self.options)

    def write(self, frame: pd.DataFrame, repeats: int = 1) -> None:
        """Rows that line up with the input's, each after its sequence's id and its time."""
        import numpy as np

        rows = np.tile(np.arange(len(self.source)), repeats)
        for name, position in reversed(self.kept.items()):
            cells = self.source.columns[position].take(rows)
            # As plain cells, or they would be relabelled as the states of a node of that name.
            frame.insert(
                0, name, np.asarray(cells) if cells.dtype == "category" else cells, allow_duplicates=True
            )
        write_table(frame, self.output, self.model)

    def posteriors(self, beliefs: Beliefs, every: bool = False) -> pd.DataFrame:
        import pandas as pd

        nodes = self.model.nodes
        names = self.targets or [name for name in nodes if nodes[name].hidden and not every]
        names = names or [name for name in nodes if nodes[name].role == "chance"]
        note(f"log-likelihood {beliefs.log_likelihood:,.6f}, on the {beliefs.engine} engine")
        frames = [beliefs[name].add_prefix(name + ("=" if nodes[name].discrete else " ")) for name in names]
        return pd.concat(frames, axis=1)


def filter(
    model_file: opt.ModelFile,
    data: DataFile,
    targets: Targets = None,
    output: opt.Output = None,
    plot: opt.PlotFile = None,
    log_likelihoods: Annotated[
        bool, typer.Option("--log-likelihoods", help="Add each step's log-likelihood, given those before it.")
    ] = False,
    sequence: Sequence = None,
    time: Time = None,
    step: Step = None,
    ignore: Ignore = None,
    missing: Missing = None,
    unseen: Unseen = None,
    decimal: Decimal = None,
    likelihood: Likelihoods = None,
    engine: opt.Engine = "auto",
    memory_limit: opt.MemoryLimit = None,
    force: opt.Force = False,
) -> None:
    """Write each step's state probabilities, given the data up to that step.

    Example: pgm filter casino.yaml rolls.csv -o dice.csv
    """
    run = _Run(locals())
    frame = run.posteriors(beliefs := run(pgm.filter))
    if log_likelihoods:
        frame.insert(frame.shape[1], "log_likelihood", beliefs.step_log_likelihoods.to_numpy(), True)
    run.write(frame)
    write_plot(beliefs, plot, run.targets)


def smooth(
    model_file: opt.ModelFile,
    data: DataFile,
    targets: Targets = None,
    output: opt.Output = None,
    plot: opt.PlotFile = None,
    sequence: Sequence = None,
    time: Time = None,
    step: Step = None,
    ignore: Ignore = None,
    missing: Missing = None,
    unseen: Unseen = None,
    decimal: Decimal = None,
    likelihood: Likelihoods = None,
    engine: opt.Engine = "auto",
    memory_limit: opt.MemoryLimit = None,
    force: opt.Force = False,
) -> None:
    """Write each step's state probabilities, given its whole sequence.

    Example: pgm smooth casino.yaml rolls.csv -o dice.csv
    """
    run = _Run(locals())
    run.write(run.posteriors(beliefs := run(pgm.smooth)))
    write_plot(beliefs, plot, run.targets)


def forecast(
    model_file: opt.ModelFile,
    data: DataFile,
    steps: Annotated[int, typer.Argument(metavar="STEPS", min=0, help="How far to look ahead.")],
    targets: Annotated[
        list[str] | None, typer.Argument(metavar="TARGET", help="Variables to report.")
    ] = None,
    output: opt.Output = None,
    plot: opt.PlotFile = None,
    inputs: Inputs = None,
    quantiles: Annotated[
        str | None, typer.Option(metavar="LEVELS", help="Add these quantiles of numbers, such as 0.05,0.95.")
    ] = None,
    method: Annotated[
        str, typer.Option(metavar="exact|sampling", help="Sampling simulates what has no exact forecast.")
    ] = "exact",
    samples: Annotated[int, typer.Option(help="How many runs a simulation draws.")] = 10_000,
    seed: opt.Seed = 0,
    sequence: Sequence = None,
    time: Time = None,
    step: Step = None,
    ignore: Ignore = None,
    missing: Missing = None,
    unseen: Unseen = None,
    decimal: Decimal = None,
    likelihood: Likelihoods = None,
    engine: opt.Engine = "auto",
    memory_limit: opt.MemoryLimit = None,
    force: opt.Force = False,
) -> None:
    """Write the probabilities, means and variances of the steps after the data.

    Example: pgm forecast casino.yaml rolls.csv 5 roll
    """
    run = _Run(locals())
    import pandas as pd

    ahead = run(pgm.forecast, steps, inputs=inputs, method=method, samples=samples, seed=seed)
    frames, nodes = [run.posteriors(ahead, every=True)], run.model.nodes
    for name in (run.targets or nodes) if quantiles else ():
        if quantiles and not nodes[name].discrete and nodes[name].role == "chance":
            frame = ahead.quantiles(name, levels := quantiles.split(","))
            labels = [f"{column} {level.strip()}" for column in nodes[name].data_columns for level in levels]
            frames.append(frame.set_axis(labels, axis=1))
    if ahead.simulated and (quantiles or ahead.method == "sampling"):
        what = "answers" if ahead.method == "sampling" else "quantiles after the first step"
        note(f"the {what} for {listing(ahead.simulated)} come from {samples:,} simulated runs")
    names = [name or "step" for name in ahead.index.names]
    write_table(pd.concat(frames, axis=1).reset_index(names=names, allow_duplicates=True), output)
    write_plot(ahead, plot, run.targets or None)


def residuals(
    model_file: opt.ModelFile,
    data: DataFile,
    output: opt.Output = None,
    plot: opt.PlotFile = None,
    sequence: Sequence = None,
    time: Time = None,
    step: Step = None,
    ignore: Ignore = None,
    missing: Missing = None,
    unseen: Unseen = None,
    decimal: Decimal = None,
    likelihood: Likelihoods = None,
    engine: opt.Engine = "auto",
    memory_limit: opt.MemoryLimit = None,
    force: opt.Force = False,
) -> None:
    """Write how far each number lies from what the model expected, as a standard normal quantile.

    Example: pgm residuals quakes.yaml counts.csv -o residuals.csv --plot residuals.svg
    """
    run = _Run(locals())
    run.write((frame := run(pgm.residuals)).copy())
    write_plot(frame, plot)


def viterbi(
    model_file: opt.ModelFile,
    data: DataFile,
    output: opt.Output = None,
    plot: opt.PlotFile = None,
    top: Annotated[
        int | None, typer.Option(min=1, metavar="K", help="Write the K best paths, each with its rank.")
    ] = None,
    sequence: Sequence = None,
    time: Time = None,
    step: Step = None,
    ignore: Ignore = None,
    missing: Missing = None,
    unseen: Unseen = None,
    decimal: Decimal = None,
    likelihood: Likelihoods = None,
    engine: opt.Engine = "auto",
    memory_limit: opt.MemoryLimit = None,
    force: opt.Force = False,
) -> None:
    """Write the most probable sequence of states.

    Example: pgm viterbi casino.yaml rolls.csv -o dice.csv --plot dice.svg
    """
    run = _Run(locals())
    import pandas as pd

    paths = run(pgm.top_paths, top) if top else [run(pgm.viterbi)]
    for path in paths:
        note(f"log-probability {path.log_probability:,.6f}, on the {path.engine} engine")
    frame = pd.concat({rank: path.states for rank, path in enumerate(paths, 1)}, names=["rank"])
    run.write(frame.reset_index("rank", drop=not top, allow_duplicates=True), len(paths))
    write_plot(paths[0], plot)


def sample_paths(
    model_file: opt.ModelFile,
    data: DataFile,
    n: Annotated[int, typer.Argument(metavar="N", min=1, help="How many paths to draw.")] = 1,
    output: opt.Output = None,
    seed: opt.Seed = None,
    sequence: Sequence = None,
    time: Time = None,
    step: Step = None,
    ignore: Ignore = None,
    missing: Missing = None,
    unseen: Unseen = None,
    decimal: Decimal = None,
    likelihood: Likelihoods = None,
    engine: opt.Engine = "auto",
    memory_limit: opt.MemoryLimit = None,
    force: opt.Force = False,
) -> None:
    """Write sequences of states drawn from the posterior.

    Example: pgm sample-paths casino.yaml rolls.csv 10 --seed 0 -o paths.csv
    """
    run = _Run(locals())
    run.write(run(pgm.sample_paths, n, seed=seed).reset_index("draw", allow_duplicates=True), n)


def parse(
    model_file: opt.ModelFile,
    data: DataFile,
    output: opt.Output = None,
    plot: opt.PlotFile = None,
    depth: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Give only this many levels, from the top.")
    ] = None,
    segments: Annotated[
        bool, typer.Option("--segments", help="Write a table with a row for each segment.")
    ] = False,
    sequence: Sequence = None,
    time: Time = None,
    step: Step = None,
    ignore: Ignore = None,
    missing: Missing = None,
    unseen: Unseen = None,
    decimal: Decimal = None,
    likelihood: Likelihoods = None,
    memory_limit: opt.MemoryLimit = None,
    force: opt.Force = False,
) -> None:
    """Print a hierarchical model's best parse as a tree, or with -o write its states at each step.

    Example: pgm parse workout.yaml pulse.csv
    """
    run = _Run(locals())
    parsed = run(pgm.parse)
    note(f"log-probability {parsed.log_probability:,.6f}")
    levels = list(parsed.observations.model.level_labels)[:depth] if depth else None
    if segments:
        from pgm_engine.data.ids import id_index

        table = parsed.table(depth)
        if sequence:
            ids = id_index(table.pop("sequence").tolist(), sequence)
            table = table.set_axis(ids).reset_index(allow_duplicates=True)
        write_table(table, output)
    elif output:
        run.write(parsed.states[levels or parsed.states.columns])
    else:
        print("\n".join(map(plain, parsed.tree(depth).split("\n"))))
    write_plot(parsed, plot, levels)


def flatten(
    model_file: opt.ModelFile,
    output: opt.Output = None,
    memory_limit: opt.MemoryLimit = None,
    force: opt.Force = False,
) -> None:
    """Write the equivalent HMM, whose one hidden node is `state`.

    Example: pgm flatten workout.yaml -o flat.yaml
    """
    opt.protect_inputs(output, force, model_file)
    write_model(pgm.flatten(pgm.load(model_file), memory_limit=memory_limit), output)


def unroll(
    model_file: opt.ModelFile,
    steps: Annotated[int, typer.Argument(metavar="STEPS", min=1, help="How many steps to write out.")],
    output: opt.Output = None,
    force: opt.Force = False,
) -> None:
    """Write a dynamic network's first steps as an ordinary network.

    Example: pgm unroll umbrella.yaml 3 -o days.yaml
    """
    opt.protect_inputs(output, force, model_file)
    write_model(pgm.unroll(pgm.load(model_file), steps), output)


def to_dbn(model_file: opt.ModelFile, output: opt.Output = None, force: opt.Force = False) -> None:
    """Write a hierarchical model as a dynamic network, with a state and a finish node for each level.

    Example: pgm to-dbn workout.yaml -o layers.yaml
    """
    opt.protect_inputs(output, force, model_file)
    write_model(pgm.to_dbn(pgm.load(model_file)), output)
