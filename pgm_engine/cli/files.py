"""A command's data: its files, the options on how to read them, and who reads them."""

from __future__ import annotations

import glob
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from pgm_engine.cli.options import connect, protect_inputs
from pgm_engine.cli.terminal import note
from pgm_engine.errors import DataError, PGMError, TooLargeError

DataFiles = Annotated[
    list[Path],
    typer.Argument(
        metavar="DATA",
        help="CSV, Excel or Parquet files, or a pattern such as 'logs/*.csv'.",
        show_default=False,
    ),
]
DataFile = Annotated[
    Path, typer.Argument(metavar="DATA", help="A CSV, Excel or Parquet file.", show_default=False)
]
Inputs = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A table of the model's inputs, with a row for each step.")
]
Weights = Annotated[str | None, typer.Option(metavar="COLUMN", help="The column of row weights.")]
Ignore = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="A column to leave out; repeat it for more.")
]
Missing = Annotated[
    list[str] | None,
    typer.Option(metavar="MARKER", help="A value that means missing, such as -999; repeat it for more."),
]
Unseen = Annotated[
    str | None, typer.Option(metavar="raise|missing", help="What to do with a label that the model lacks.")
]
Decimal = Annotated[
    str | None, typer.Option(metavar=".|,", help="The decimal mark, if the file does not show it.")
]
Sequence = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN", help="A column that tells sequences apart; repeat it for more."),
]
Time = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="The column of numbers or dates that orders the rows.")
]
Step = Annotated[
    str | None,
    typer.Option(metavar="LENGTH", help="A step of --time, such as 0.5, 7D or MS; by default the least gap."),
]
Likelihoods = Annotated[
    list[str] | None,
    typer.Option(
        "--likelihood", metavar="NAME=FILE", help="A likelihood of each state (columns) for each row."
    ),
]
Interventions = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="The column that names the variable set in each row.")
]
Scheduler = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Work on this Dask cluster, whose workers can open the files."),
]


def reading(arguments: dict[str, Any]) -> Any:
    """The options on how to read, from among a command's arguments."""
    from pgm_engine.data.markers import FOR_ALL_COLUMNS
    from pgm_engine.data.reader import ExperimentReading

    keys = ExperimentReading.__optional_keys__
    options = {key: arguments[key] for key in keys if arguments.get(key) is not None}
    if any(re.fullmatch(r"\w[\w ]*=.+", marker) for marker in options.get("missing", ())):
        raise DataError("--missing", FOR_ALL_COLUMNS)
    if pairs := [word.partition("=") for word in options.pop("likelihood", ())]:
        options["likelihood"] = files = {name: Path(file) for name, _, file in pairs if name and file}
        if len(files) < len(pairs):
            raise PGMError("--likelihood takes NAME=FILE, once for each variable")
        protect_inputs(arguments.get("output"), arguments.get("force", False), *files.values())
    return options


@contextmanager
def noting_omissions() -> Iterator[None]:
    """Say which columns the block leaves unused and which cells it blanks, once however often it reads."""
    import logging

    said: set[str] = set()

    class Notes(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if (message := record.getMessage()) not in said:
                said.add(message)
                note(message)

    log, handler = logging.getLogger("pgm_engine.data"), Notes()
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def expand(words: list[Path]) -> list[Path]:
    """The files that paths and patterns name. A pattern's come in order of name, with 2 before 10."""
    files: dict[Path, Path] = {}
    for word in words:
        matches = [word]
        if not word.exists() and glob.escape(str(word)) != str(word):
            names = sorted(glob.glob(str(word), recursive=True), key=_by_name)
            if not (matches := [path for path in map(Path, names) if path.is_file()]):
                raise DataError(f"no file matches {word}")
        for path in matches:
            if path.resolve() in files:
                raise DataError(f"{path} is named twice, so its rows would count twice")
            files[path.resolve()] = path
    return list(files.values())


@contextmanager
def opened(files: list[Path], scheduler: str | None = None) -> Iterator[Any]:
    """A verb's `data`: a path, a list of them, or on a cluster a bag with a file in each partition."""
    if not scheduler:
        with noting_omissions():
            yield files[0] if len(files) == 1 else files
        return
    with connect(scheduler), noting_omissions():
        import dask.bag
        from distributed import KilledWorker

        try:
            yield dask.bag.from_sequence([path.absolute() for path in files], partition_size=1)
        except KilledWorker:
            raise TooLargeError(
                "several workers died on one file, most likely for want of memory; use smaller files"
            ) from None


def _by_name(name: str) -> list[int | str]:
    return [int(part) if k % 2 else part for k, part in enumerate(re.split(r"(\d+)", name))]
