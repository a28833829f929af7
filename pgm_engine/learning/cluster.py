"""EM over a Dask collection. Coded partitions stay on the workers; parameters and statistics travel.

Every value on a worker has a recipe in Dask's graph, so the scheduler remakes what a lost worker held.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import repeat
from typing import TYPE_CHECKING, Any, NamedTuple
from uuid import uuid4

import cloudpickle
import dask
import numpy as np
import pandas as pd

from pgm_engine.arrays import MISSING, Floats, Ints
from pgm_engine.cpds import CPD
from pgm_engine.data.dataset import Dataset, stack
from pgm_engine.data.labels import Vocabulary
from pgm_engine.data.partitions import Partition, Partitions, gather, require_whole, sequence_ids
from pgm_engine.data.reader import Omissions, Reading
from pgm_engine.data.source import Data
from pgm_engine.data.survey import Columns, Survey
from pgm_engine.errors import DataError
from pgm_engine.inference.dynamic.base import add_up
from pgm_engine.learning.priors import Priors
from pgm_engine.learning.procedure import DataSummary, Settings, run_em, summarise, with_states
from pgm_engine.learning.result import Fit
from pgm_engine.learning.sample import rows_of
from pgm_engine.learning.steps import EStep, e_step, refuse_start
from pgm_engine.model import Model

if TYPE_CHECKING:
    from dask.delayed import Delayed
    from numpy.typing import ArrayLike


Expectation = tuple[float, Mapping[str, Floats]]

_FAN_IN = 16
"""How many partitions' statistics one task adds up."""
_FEW_ROWS = 10_000
"""Up to this many rows are simply fetched to shape the starts, which may then look at all of them."""


def fit_partitions(
    model: Model,
    data: Data,
    prior: Priors,
    settings: Settings,
    reading: Reading,
    weights: str | ArrayLike | None,
) -> Fit:
    """As `fit`."""
    partitions = Partitions(data, reading, weights, memory_limit=settings.memory_limit)
    if any(node.discrete and not node.states for node in model.nodes.values()):
        columns = gather(partitions.map(lambda part: Columns.of(part.reader, part.model.nodes), model))
        model = with_states(model, Survey(columns, partitions.is_frame))
    coded = dask.persist(*partitions.map(partial(Shard, settings=settings), model))
    outlines = {k: outline for k, outline in enumerate(_on_each(coded, _outline)) if outline}
    with_states(model, Survey([outline.columns for outline in outlines.values()], partitions.is_frame))
    require_whole([outline.ids for outline in outlines.values()])
    omissions = Omissions.total([outline.omissions for outline in outlines.values()])
    omissions.log()
    filled = {k: outline for k, outline in outlines.items() if outline.rows}
    if not filled:
        raise DataError("the data has no values to learn from")
    rows: Any = RemoteRows([coded[k] for k in outlines], list(outlines.values()))
    summary = DataSummary(
        rows if len(rows) > _FEW_ROWS else rows.take(np.arange(len(rows))),
        sum(outline.observations for outline in filled.values()),
        sum(outline.squares for outline in filled.values()),
        all(outline.complete for outline in filled.values()),
        remote=True,
    )
    step = ClusterStep(partitions, {k: coded[k] for k in filled}, settings)
    fitted = run_em(model, lambda _: step, summary, prior, settings)
    return replace(fitted, blanked=omissions.blanked)


class Outline(NamedTuple):
    """What the client knows of a coded partition."""

    rows: int
    observations: float
    squares: float
    complete: bool
    gapless: frozenset[str]
    """The discrete variables that have a value in every row."""
    columns: Columns
    ids: tuple[str, pd.Index] | None
    omissions: Omissions


class Shard:
    """A coded partition. It keeps nothing of the table that it came from."""

    def __init__(self, part: Partition, settings: Settings) -> None:
        summary = summarise(part.model, part.reader.code(part.model.derived(Vocabulary)).without_weightless())
        data = summary.sample
        self.model, self.settings = part.model, settings
        self.data = replace(data, where=partial("a row of {}".format, part.title))
        self.outline = Outline(
            len(data),
            summary.observations,
            summary.squares,
            summary.complete,
            frozenset(data.columns) - data.gappy,
            Columns.of(part.reader, {}),
            sequence_ids(part),
            part.reader.omissions,
        )

    @cached_property
    def step(self) -> EStep:
        return e_step(self.model, self.data, self.settings.engine, self.settings.memory_limit)

    def __getstate__(self) -> dict[str, Any]:
        """A shard that is spilled to disk or moved makes its step again."""
        return {key: value for key, value in vars(self).items() if key != "step"}

    def __sizeof__(self) -> int:
        """Dask places and spills values by their size."""
        arrays = (self.data.codes, self.data.weights, self.data.bounds, *self.data.values.values())
        return sum(array.nbytes for array in (*arrays, *self.data.soft.values()) if array is not None)


class ClusterStep:
    """The sum of the shards' E-steps. It is taken in a fixed order, so it is the same on any cluster."""

    def __init__(self, partitions: Partitions, shards: Mapping[int, Delayed], settings: Settings) -> None:
        self.partitions, self.shards, self.settings = partitions, shards, settings

    def expect(self, cpds: Mapping[str, CPD]) -> Expectation:
        # The parameters go inside each task, whose one input is then its shard, so Dask runs it there.
        sums = _tasks("expect", self.shards.values(), repeat(partial(_expect, cloudpickle.dumps(dict(cpds)))))
        while len(sums) > 1:
            sums = [dask.delayed(_add)(*sums[k : k + _FAN_IN]) for k in range(0, len(sums), _FAN_IN)]
        total: Expectation = pickle.loads(sums[0].compute())
        return total

    def first_impossible(self, model: Model) -> str | None:
        """Shards cannot name their rows, so the first one at fault is read again, and refused there."""
        faults = _on_each(self.shards.values(), lambda shard: shard.step.first_impossible(model))
        number = next((k for k, fault in zip(self.shards, faults, strict=True) if fault), None)
        if number is not None:
            self.partitions.map(partial(_refuse, self.settings), model)[number].compute()
        return None


class RemoteRows:
    """Stands for the whole `Dataset` where starts are made, and fetches only what they ask for."""

    def __init__(self, shards: list[Delayed], outlines: Sequence[Outline]) -> None:
        self._shards, self._starts = shards, np.cumsum([0, *(outline.rows for outline in outlines)])
        empty = self.take(np.arange(0))
        self.columns = empty.columns
        gapless = frozenset.intersection(*(outline.gapless for outline in outlines if outline.rows))
        self.gappy = frozenset(self.columns) - gapless
        self.values = _RemoteValues(shards, list(empty.values))

    def __len__(self) -> int:
        return int(self._starts[-1])

    def take(self, rows: Ints) -> Dataset:
        """`rows` are in rising order, and count through all partitions."""
        cuts = np.split(rows, rows.searchsorted(self._starts[1:-1]))
        works = (partial(_take, own - start) for own, start in zip(cuts, self._starts, strict=False))
        return stack(gather(_tasks("take", self._shards, works)), str)

    @cached_property
    def codes(self) -> list[Ints]:
        """For each variable, the codes that occur."""
        by_shard = _on_each(
            self._shards, lambda shard: {v: pd.unique(shard.data.column(v)) for v in shard.data.columns}
        )
        return [np.concatenate([part.get(name, [MISSING]) for part in by_shard]) for name in self.columns]


class _RemoteValues(Mapping[str, Floats]):
    """Each continuous variable's rows that have a value, which starts ask for only where those are rare."""

    def __init__(self, shards: list[Delayed], names: list[str]) -> None:
        self._shards, self._fetched = shards, dict[str, Any].fromkeys(names)

    def __getitem__(self, name: str) -> Floats:
        if self._fetched[name] is None:
            parts = _on_each(self._shards, partial(_seen_values, name))
            self._fetched[name] = np.vstack([part for part in parts if part is not None])
        return np.asarray(self._fetched[name])

    def __contains__(self, name: object) -> bool:
        return name in self._fetched

    def __iter__(self) -> Iterator[str]:
        return iter(self._fetched)

    def __len__(self) -> int:
        return len(self._fetched)


def _tasks(name: str, shards: Iterable[Delayed], works: Iterable[Callable[[Any], Any]]) -> list[Any]:
    """One task for each shard.

    Each round is a group of its own. Dask would take a large group with few inputs for one that loads
    data, and would run it on any worker, moving the shards.
    """
    group = f"{name}-{uuid4().hex}"
    pairs = enumerate(zip(shards, works, strict=False))
    return [dask.delayed(work, pure=False)(shard, dask_key_name=(group, k)) for k, (shard, work) in pairs]


def _on_each(shards: Iterable[Delayed], work: Callable[[Any], Any]) -> tuple[Any, ...]:
    return tuple(dask.compute(*_tasks("inspect", shards, repeat(work))))


def _outline(shard: Shard | None) -> Outline | None:
    return shard.outline if shard else None


def _take(rows: Ints, shard: Shard) -> Dataset:
    return replace(rows_of(shard.data, rows), where=str)


def _seen_values(name: str, shard: Shard) -> Floats | None:
    values = shard.data.values.get(name)
    return None if values is None else values[~np.isnan(values).all(axis=1)]


# Statistics travel as one string of bytes, which Dask sends far more cheaply than many small arrays.
def _expect(cpds: bytes, shard: Shard) -> bytes:
    return pickle.dumps(shard.step.expect(pickle.loads(cpds)))


def _add(*parts: bytes) -> bytes:
    totals, statistics = zip(*map(pickle.loads, parts), strict=True)
    return pickle.dumps((sum(totals), {} if -np.inf in totals else add_up(statistics)))


def _refuse(settings: Settings, part: Partition) -> None:
    data = part.reader.code(part.model.derived(Vocabulary)).without_weightless()
    refuse_start(
        e_step(part.model, data, settings.engine, settings.memory_limit).first_impossible(part.model)
    )
