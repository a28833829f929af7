"""Data that lies in several files, read here or by the workers of a Dask cluster."""

from __future__ import annotations

import glob
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from pgm_engine.errors import DataError, PGMError, TooLargeError

DataFiles = Annotated[
    list[Path],
    typer.Argument(
        metavar="DATA", help="CSV or Parquet files, or a pattern such as 'logs/*.csv'.", show_default=False
    ),
]
Scheduler = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Work on this Dask cluster, whose workers can open the files."),
]


def expand(words: list[Path]) -> list[Path]:
    """The files that paths and patterns name. A pattern's come in order of name, with 2 before 10."""
    files: dict[Path, Path] = {}
    for word in words:
        found = [word]
        if not word.exists() and glob.escape(str(word)) != str(word):
            names = sorted(glob.glob(str(word), recursive=True), key=_by_name)
            if not (found := [path for path in map(Path, names) if path.is_file()]):
                raise DataError(f"no file matches {word}")
        for path in found:
            if path.resolve() in files:
                raise DataError(f"{path} is named twice, so its rows would count twice")
            files[path.resolve()] = path
    return list(files.values())


@contextmanager
def opened(files: list[Path], scheduler: str | None) -> Iterator[Any]:
    """A verb's `data`: a path, a list of them, or on a cluster a bag with a file in each partition."""
    if not scheduler:
        yield files[0] if len(files) == 1 else files
        return
    try:
        import dask.bag
        from distributed import Client, KilledWorker
    except ImportError:
        raise ImportError("--scheduler needs Dask: pip install 'pgm_engine[cluster]'") from None
    try:
        client = Client(scheduler, timeout=10)
    except (OSError, ValueError) as error:
        raise PGMError(f"cannot reach a Dask scheduler at {scheduler!r}: {error}") from None
    with client:
        try:
            yield dask.bag.from_sequence([path.absolute() for path in files], partition_size=1)
        except KilledWorker:
            raise TooLargeError(
                "several workers died on one file, most likely for want of memory; use smaller files"
            ) from None


def _by_name(name: str) -> list[Any]:
    return [int(part) if k % 2 else part for k, part in enumerate(re.split(r"(\d+)", name))]
