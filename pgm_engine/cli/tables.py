"""Commands that read or write whole tables."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

import pgm_engine as pgm
from pgm_engine.cli import options as opt
from pgm_engine.cli.files import (
    DataFile,
    DataFiles,
    Decimal,
    Ignore,
    Inputs,
    Interventions,
    Likelihoods,
    Missing,
    Scheduler,
    Sequence,
    Step,
    Time,
    Unseen,
    expand,
    noting_omissions,
    opened,
    reading,
)
from pgm_engine.cli.outputs import check_outputs, write_table
from pgm_engine.cli.terminal import note
from pgm_engine.data.labels import Matcher, Vocabulary
from pgm_engine.errors import PGMError
from pgm_engine.status import working

if TYPE_CHECKING:
    import pandas as pd

    from pgm_engine.model import Model, Node

Impossible = Annotated[
    str, typer.Option(metavar="raise|blank", help="What to do with a row that the model rules out.")
]


def score(
    model_file: opt.ModelFile,
    data: DataFiles,
    output: opt.Output = None,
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
    scheduler: Scheduler = None,
    memory_limit: opt.MemoryLimit = None,
    force: opt.Force = False,
) -> None:
    """Write the log-probability of each row, or of each sequence.

    Example: pgm score asia.yaml patients.csv -o scores.csv
    """
    import numpy as np
    import pandas as pd

    from pgm_engine.data.ids import id_index, number_sequences
    from pgm_engine.data.source import open_table

    files = expand(data)
    check_outputs(force, model_file, *files, table=output)
    model = pgm.load(model_file)
    options, verb = reading(locals()), partial(pgm.score, engine=engine, memory_limit=memory_limit)
    with opened(files, scheduler) as tables, working("Scoring"):
        if scheduler:
            from pgm_engine.data.partitions import answer_now

            parts, ids = answer_now(verb, model, tables, options)
            scores = np.concatenate(parts)
        else:
            sources = [open_table(file, model.nodes, options) for file in files]
            scores = verb(model, sources, **options)
            ids = number_sequences(sources, sequence)[1] if sequence else None
    frame = pd.DataFrame({"log_probability": scores})
    if sequence:
        named = id_index([] if ids is None else list(ids), sequence)
        frame = frame.set_axis(named).reset_index(allow_duplicates=True)
    elif model.sequential and len(files) > 1:
        frame.insert(0, "file", list(map(str, files)))
    write_table(frame, output)
    note(f"total log-likelihood {scores.sum():,.6f}")


def predict(
    model_file: opt.ModelFile,
    words: Annotated[
        list[str],
        typer.Argument(metavar="DATA TARGET", help="Files of data, then the variable to predict."),
    ],
    output: opt.Output = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="A column to copy; by default, all that are no variable."),
    ] = None,
    sequence: Sequence = None,
    time: Time = None,
    step: Step = None,
    ignore: Ignore = None,
    missing: Missing = None,
    unseen: Unseen = None,
    decimal: Decimal = None,
    likelihood: Likelihoods = None,
    impossible: Impossible = "raise",
    scheduler: Scheduler = None,
    memory_limit: opt.MemoryLimit = None,
    force: opt.Force = False,
) -> None:
    """Write each row's id, the target's probabilities given the other values, and its most probable state.

    Example: pgm predict asia.yaml patients.csv lung
    """
    *data, target = words
    if not data:
        raise PGMError("predict takes a model, a data file and then the variable to predict")
    files = expand(list(map(Path, data)))
    check_outputs(force, model_file, *files, table=output)
    model, options, choice = pgm.load(model_file), reading(locals()), cast("Any", impossible)
    verb = partial(pgm.predict_proba, target=target, impossible=choice, memory_limit=memory_limit)
    node = model.nodes[model.derived(Vocabulary).names.name(target)]
    answer = partial(_predictions, verb, node, [name for name in (*(sequence or ()), time) if name], keep)
    with opened(files, scheduler) as tables, working("Predicting"):
        if scheduler:
            import pandas as pd

            from pgm_engine.data.partitions import answer_now

            frame = pd.concat(answer_now(answer, model, tables, options, node.data_columns)[0])
        else:
            frame = answer(model, tables, **options)
    write_table(frame, output)


def _predictions(
    verb: Any,
    target: Node,
    keys: list[str],
    keep: list[str] | None,
    model: Model,
    tables: Any,
    **options: Any,
) -> pd.DataFrame:
    """A verb's rows, after the data's `keys` and its other kept columns, and with the most probable state."""
    import numpy as np
    import pandas as pd

    from pgm_engine.data.source import open_table

    reading: Any = options
    sources = [
        open_table(t, model.nodes, reading) for t in (tables if isinstance(tables, list) else [tables])
    ]
    frame = verb(model, sources, **options).reset_index(drop=True)
    if target.discrete:
        shares = frame.to_numpy()
        best = np.where(np.isnan(shares[:, 0]), -1, shares.argmax(axis=1))
        labels = pd.Categorical.from_codes(best, target.states)
        frame.insert(frame.shape[1], "most_probable", labels, allow_duplicates=True)
    variables = Matcher(column for node in model.nodes.values() for column in node.data_columns)
    parts = []
    for source in sources:
        if source.file:
            source.file.restore_spaces(source.columns)
        names = [str(name).strip() for name in source.names]
        # pandas and R write the rows' ids first, under no name.
        unused = [k for k, name in enumerate(names) if (name or not k) and not variables.alike(name)]
        others = map(source.position, keep) if keep else unused
        columns = {names[k]: source.columns[k] for k in (*map(source.position, keys), *others)}
        parts.append(pd.DataFrame(columns, pd.RangeIndex(len(source))))
    return pd.concat([pd.concat(parts, ignore_index=True), frame], axis=1)


def impute(
    model_file: opt.ModelFile,
    data: DataFile,
    output: opt.Output = None,
    sequence: Sequence = None,
    time: Time = None,
    step: Step = None,
    ignore: Ignore = None,
    missing: Missing = None,
    unseen: Unseen = None,
    decimal: Decimal = None,
    likelihood: Likelihoods = None,
    impossible: Impossible = "raise",
    memory_limit: opt.MemoryLimit = None,
    force: opt.Force = False,
) -> None:
    """Write the table with each row's missing cells filled with their most probable joint values.

    Example: pgm impute asia.yaml patients.csv -o filled.csv
    """
    import pandas as pd

    from pgm_engine.data.foreign import with_columns
    from pgm_engine.data.matching import match_columns
    from pgm_engine.data.source import is_parquet, open_table

    check_outputs(force, model_file, data, table=output)
    model, options, choice = pgm.load(model_file), reading(locals()), cast("Any", impossible)
    to_parquet = bool(output and is_parquet(output))
    source = open_table(data, model.nodes, options, verbatim=not to_parquet)
    with noting_omissions(), working("Filling the gaps"):
        frame = pgm.impute(model, source, impossible=choice, memory_limit=memory_limit, **options)
    if source.levels or not frame.index.equals(pd.RangeIndex(len(frame))):
        frame = frame.reset_index(allow_duplicates=True)
    for k, (_, cells) in enumerate(frame.items() if to_parquet else ()):
        if pd.api.types.infer_dtype(cells).startswith("mixed"):  # numbers, and the labels of intervals
            frame.isetitem(k, cells.astype("string"))
    if to_parquet and source.arrow is not None:  # pandas has no types for some of its other columns
        skipped = [*(ignore or ()), *(n for n in (*(sequence or ()), time) if n and n not in model.nodes)]
        names = [source.names[k] for k in match_columns(source, model.nodes, skipped).values()]
        filled = frame.loc[:, ~frame.columns.duplicated(keep="last")]
        frame = with_columns(source.arrow, {str(name): filled[name] for name in names})
    write_table(frame, output)


def sample(
    model_file: opt.ModelFile,
    n: Annotated[
        int | None, typer.Argument(metavar="N", min=0, help="How many rows, or steps, to draw.")
    ] = None,
    output: opt.Output = None,
    inputs: Inputs = None,
    sequence: Sequence = None,
    time: Time = None,
    step: Step = None,
    evidence: opt.Evidence = None,
    likelihood: opt.Likelihood = None,
    do: opt.Do = None,
    sequences: Annotated[int | None, typer.Option(min=0, help="Draw this many sequences of N steps.")] = None,
    seed: opt.Seed = None,
    memory_limit: opt.MemoryLimit = None,
    time_limit: opt.TimeLimit = None,
    force: opt.Force = False,
) -> None:
    """Draw rows from a network (from its posterior, given evidence), or steps from a dynamic model.

    Example: pgm sample asia.yaml 1000 --seed 1 -o patients.csv
    """
    check_outputs(force, model_file, inputs, table=output)
    model = pgm.load(model_file)
    given = opt.findings(model, evidence, likelihood, do)
    given |= reading({"sequence": sequence, "time": time, "step": step}) | {"inputs": inputs}
    with working("Sampling"):
        frame = pgm.sample(model, n, **given, sequences=sequences, seed=seed, memory_limit=memory_limit)
    write_table(frame, output, model)
