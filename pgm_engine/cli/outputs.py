"""The files that commands write: tables, models and plots."""

from __future__ import annotations

import gzip
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pgm_engine as pgm
from pgm_engine.cli.options import protect_inputs
from pgm_engine.cli.terminal import note, plain
from pgm_engine.errors import PGMError, needing
from pgm_engine.formats import format_of, yaml_file
from pgm_engine.output import replacing

if TYPE_CHECKING:
    import pandas as pd

    from pgm_engine.model import Model

_OTHER_FORMATS = re.compile(r"\.(xlsx?|ods|json|feather|zip|bz2|xz|zst|ya?ml)", re.IGNORECASE)
"""Extensions under which CSV text would pass for something else."""


def check_outputs(
    force: bool,
    *inputs: Path | None,
    table: Path | None = None,
    model: Path | None = None,
    plot: Path | None = None,
    picture: Path | None = None,
) -> None:
    """Refuse a file that could not or should not be written, before the long work that it would lose."""
    outputs = [path for path in (table, model, plot, picture) if path]
    for k, path in enumerate(outputs):
        protect_inputs(path, force, *inputs)
        if path.resolve() in map(Path.resolve, outputs[:k]):
            raise PGMError(f"{path} is named for two outputs")
    if table:
        _require_table_name(table)
    if model:
        format_of(model)
    if plot:
        from pgm_engine.drawing.plots import require_plotting

        require_plotting(plot)
    if picture:
        from pgm_engine.drawing.files import file_type

        file_type(picture, "picture")


def write_table(frame: pd.DataFrame, output: Path | None, model: Model | None = None) -> None:
    """As CSV on standard output, or to a file as its extension says: CSV, TSV or Parquet.

    In text, a `model`'s states keep its spelling, such as TRUE. Parquet also takes an Arrow table.
    """
    from pgm_engine.data.csv_writing import write_csv
    from pgm_engine.data.source import is_parquet

    if model is not None and not (output and is_parquet(output)):
        for k, (name, cells) in enumerate(frame.items()):
            if cells.dtype == "category" and name in model.states:
                frame.isetitem(k, cells.cat.rename_categories(model.states[name]))
    if output is None:
        write_csv(frame, sys.stdout, escape=plain if sys.stdout.isatty() else str)
        return
    suffixes = [suffix.lower() for suffix in output.suffixes]
    _require_table_name(output)
    with replacing(output) as draft:
        if is_parquet(output):
            with needing("pyarrow", "parquet", "writing Parquet"):
                import pyarrow as pa
                import pyarrow.parquet
            table = (
                frame if isinstance(frame, pa.Table) else pa.Table.from_pandas(frame, preserve_index=False)
            )
            pyarrow.parquet.write_table(table, draft)
        else:
            opener: Any = gzip.open if suffixes[-1:] == [".gz"] else open
            with opener(draft, "wt", encoding="utf-8", newline="") as file:
                write_csv(frame, file, "\t" if ".tsv" in suffixes else ",")
    note(f"wrote {len(frame):,} rows to {output}")


def write_model(model: Model, output: Path | None) -> None:
    """To a file, or as YAML to standard output."""
    if output:
        pgm.save(model, output)
        note(f"wrote {output}")
    else:
        print(yaml_file.write(model), end="")


def write_plot(result: object, plot: Path | None, targets: list[str] | None = None) -> None:
    if plot:
        pgm.plot(result, plot, targets)
        note(f"wrote {plot}")


def _require_table_name(path: Path) -> None:
    if _OTHER_FORMATS.fullmatch(path.suffix):
        raise PGMError(f"cannot write {path}: a table is written as .csv, .tsv, .csv.gz or .parquet")
