"""A Dask collection, as partitions that are each read where they lie. Importing this imports Dask."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import dask
import dask.bag
import dask.dataframe
import numpy as np
import pandas as pd

from pgm_engine.arrays import Floats
from pgm_engine.data.ids import id_columns, id_index
from pgm_engine.data.matching import name_list
from pgm_engine.data.order import require_one_spelling
from pgm_engine.data.reader import Omissions, Reader, Reading, RowReading
from pgm_engine.data.source import is_path, is_table, open_table
from pgm_engine.data.spacing import least_step
from pgm_engine.errors import DataError, PGMError
from pgm_engine.model import Model

T = TypeVar("T")
Options = TypeVar("Options", bound=RowReading)


class Partition(NamedTuple):
    """What one task is given."""

    model: Model
    tables: Any
    """A frame, or a list of tables."""
    title: str
    """Its name in a message."""
    reader: Reader
    reading: RowReading


class Partitions:
    """A Dask frame, or a bag of tables or of files' paths. The other arguments are those of `Reader`."""

    def __init__(
        self,
        data: Any,
        reading: RowReading,
        weights: Any = None,
        spare: Collection[str] = (),
        memory_limit: float | None = None,
    ) -> None:
        if not isinstance(weights, str | None):
            raise DataError("with a Dask collection, weights is a column's name")
        self.is_frame = _is_frame(data)
        reading, likelihoods = _checked(reading, data)
        self.options: dict[str, Any] = {"reading": reading, "weights": weights, "spare": spare}
        self.options["memory_limit"] = memory_limit
        self._parts = list(zip(*(frame.to_delayed() for frame in (data, *likelihoods)), strict=True))
        self._needs_step = bool(reading.get("time")) and reading.get("step") is None and len(self._parts) > 1

    def map(self, work: Callable[[Partition], Any], model: Model) -> list[Any]:
        """For each partition, a delayed `work` of it, or None if it holds no table."""
        if self._needs_step:  # the least gap is that of all the data, however it is split
            self._needs_step = False
            gaps = gather(self.map(lambda part: part.reader.clock and part.reader.clock.gaps, model))
            self.options = self.options | {"reading": self.options["reading"] | {"step": least_step(gaps)}}
        task = dask.delayed(partial(_read_partition, work, self.options, len(self._parts) == 1), pure=False)
        shared = dask.delayed(model, traverse=False)  # one copy a worker, whose partitions then share plans
        return [task(shared, number, *part) for number, part in enumerate(self._parts)]


def gather(tasks: Sequence[Any]) -> list[Any]:
    """The results that are not None, in order."""
    return [result for result in dask.compute(*tasks) if result is not None]


def answer_rows(verb: Callable[..., Any], model: Model, data: Any, reading: RowReading) -> Any:
    """`verb(model, table, **reading)` on a network's rows, as a lazy Dask frame or series."""
    reading, likelihoods = _checked(reading, data)
    answer = partial(_answer, verb, model, reading)
    if _is_frame(data):
        # This refuses bad columns or options now, and not on a worker.
        meta = answer(*(frame._meta for frame in (data, *likelihoods)))
        return data.map_partitions(answer, *likelihoods, meta=meta)
    meta = _answer(verb, model, reading | {"ignore": ()}, pd.DataFrame())  # a bag does not know its columns
    task = dask.delayed(partial(_answer_tables, answer, meta), pure=False)
    tasks = [task(part, number) for number, part in enumerate(data.to_delayed())]
    return dask.dataframe.from_delayed(tasks, meta, verify_meta=False)


def answer_now(
    verb: Callable[..., T], model: Model, data: Any, reading: RowReading, spare: Collection[str] = ()
) -> tuple[list[T], pd.Index | None]:
    """`verb(model, tables, **reading)` for each partition, and the sequences' ids if a column gives them."""

    def work(part: Partition) -> tuple[T, tuple[str, pd.Index] | None, Omissions]:
        return verb(part.model, part.tables, **part.reading), sequence_ids(part), part.reader.omissions

    results = gather(Partitions(data, reading, spare=spare).map(work, model))
    Omissions.total([omissions for *_, omissions in results]).log()
    return [answer for answer, *_ in results], require_whole([ids for _, ids, _ in results])


def score_whole_sequences(
    score: Callable[..., Floats], model: Model, data: Any, reading: Reading
) -> Floats | pd.Series:
    """Each sequence's score, under its id if a column gives one."""
    parts, ids = answer_now(score, model, data, reading)
    scores = np.concatenate([np.empty(0), *parts])
    if ids is None:
        return scores
    labelled = pd.Series(
        scores, id_index(ids.tolist(), id_columns(reading.get("sequence"))), name="log_probability"
    )
    # The order of a frame's partitions means nothing after a shuffle.
    return labelled.sort_index() if _is_frame(data) else labelled


def sequence_ids(part: Partition) -> tuple[str, pd.Index] | None:
    """What `require_whole` needs to know of one partition."""
    return None if part.reader.ids is None else (part.title, pd.Index(part.reader.ids, tupleize_cols=False))


def require_whole(partitions_ids: Sequence[tuple[str, pd.Index] | None]) -> pd.Index | None:
    """All sequences' ids, in order. Refuses an id that two partitions hold."""
    parts = [part for part in partitions_ids if part is not None and len(part[1])]
    if not parts:
        return None
    ids = parts[0][1].append([ids for _, ids in parts[1:]])
    if not ids.is_unique:
        (split,) = ids[ids.duplicated()][:1].tolist()
        first, second, *_ = (title for title, ids in parts if split in ids)
        raise DataError(
            f"the sequence {split!r} is split between {first} and {second}. Keep each sequence's rows "
            "together, in order, as frame.shuffle(ID).map_partitions(lambda part: part.sort_values(TIME)) "
            "does. If they are different sequences, give them different ids"
        )
    require_one_spelling(ids.tolist())
    return ids


def _is_frame(data: Any) -> bool:
    if not isinstance(data, dask.dataframe.DataFrame | dask.dataframe.Series | dask.bag.Bag):
        raise DataError(f"of Dask's collections, pass a data frame or a bag, not {type(data).__name__}")
    return not isinstance(data, dask.bag.Bag)


def _checked(reading: Options, data: Any) -> tuple[Options, list[Any]]:
    """Options that mean the same in every partition, and the likelihoods' frames."""
    if reading.get("lengths") is not None:
        raise DataError("'lengths' cannot cut a Dask collection; name an id column with 'sequence'")
    given: Any = reading.get("likelihood") or {}
    frames = list(given.values()) if isinstance(given, Mapping) else [None]
    if not all(
        isinstance(frame, dask.dataframe.DataFrame) and _is_frame(data) and frame.divisions == data.divisions
        for frame in frames
    ):
        raise DataError("on Dask, the data and each node's likelihood are frames with the same partitions")
    checked = reading.copy()
    checked["ignore"], checked["likelihood"] = name_list(reading.get("ignore")), dict.fromkeys(given)
    return checked, frames


def _with_likelihoods(reading: Any, tables: Sequence[Any]) -> Any:
    """One partition's options."""
    return reading | {"likelihood": dict(zip(reading["likelihood"], tables, strict=True))}


def _items(partition: Any) -> list[Any]:
    """In a bag text is a path, so that a file which a worker cannot see is reported as such."""
    return [Path(item) if isinstance(item, str) else item for item in partition]


def _read_partition(
    work: Callable[[Partition], Any],
    options: dict[str, Any],
    alone: bool,
    model: Model,
    number: int,
    tables: Any,
    *likelihoods: Any,
) -> Any:
    title, files = f"partition {number}", False
    options = options | {"reading": _with_likelihoods(options["reading"], likelihoods)}
    if not isinstance(tables, pd.DataFrame | pd.Series):
        if not (tables := _items(tables)):
            return None
        if files := all(map(is_path, tables)):
            title = str(tables[0]) if len(tables) == 1 else title
            tables = [open_table(path, model.nodes, options["reading"]) for path in tables]
    try:
        reader = Reader(tables, model.nodes, sequential=model.sequential, **options)
        if model.sequential and reader.ids is None and not reader.several and not alone:
            raise DataError(
                "the data is one sequence, split between partitions. Name the column that tells sequences "
                "apart with 'sequence', or pass a bag of whole sequences, or use one partition"
            )
        return work(Partition(model, tables, title, reader, options["reading"]))
    except PGMError as error:
        if files:  # a file's messages say where they are
            raise
        named = type(error)(f"{title}: ", error)
        if isinstance(named, DataError) and named.where:
            named.where = f"{title}: {named.where}"
        raise named from None


def _answer(
    verb: Callable[..., Any],
    model: Model,
    reading: RowReading,
    table: Any,
    *likelihoods: Any,
    partition_info: Any = None,
) -> Any:
    source = open_table(table, model.nodes, reading)
    if partition_info and not source.title:  # Dask fills in an argument of this name
        source.title = f"partition {partition_info['number']}: "
    answer = verb(model, source, **_with_likelihoods(reading, likelihoods))
    return (
        answer
        if isinstance(answer, pd.DataFrame)
        else pd.Series(answer, source.index, name="log_probability")
    )


def _answer_tables(answer: Callable[..., Any], empty: Any, items: Any, number: int) -> Any:
    if not (items := _items(items)):
        return empty
    tables = items if is_table(items[0]) else [items]  # the items may be single rows
    return pd.concat([answer(table, partition_info={"number": number}) for table in tables])
