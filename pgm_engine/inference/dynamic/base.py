"""What the engines for sequences have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import ClassVar, Self

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.data.dataset import Dataset
from pgm_engine.errors import ModelError
from pgm_engine.inference.dynamic.memory import Room
from pgm_engine.lowering.leaf import Leaf
from pgm_engine.model import Model

Marginals = Callable[[str], Floats]
"""From a name to its (rows, cells) posterior: over its states, or for a leaf its parents' configurations."""
Predict = Callable[[Collection[str] | None], tuple[Floats, Marginals]]
"""From some variables, or None for all, to (rows,) the log-probability of each step's evidence on them, and
the posteriors given that evidence. Both are also given all of the earlier steps."""
EVERY, NEWEST = slice(None), slice(-1, None)


class SequenceEngine(ABC):
    """A model's numbers, ready to run on coded sequences.

    Each method first returns (sequences,) log-probabilities. If one is -inf, the rest means nothing.
    """

    name: ClassVar[str]
    leaves: Mapping[str, Leaf]
    room = Room(1, None, None)
    looks_back: ClassVar[bool] = False
    """Whether `advance` takes the new step after those that its arcs reach back to."""

    def within(self, room: Room) -> Self:
        """The engine for one job. It shares its numbers with this one."""
        engine = object.__new__(type(self))  # `copy` would slow a small job by a twentieth
        vars(engine).update(vars(self), room=room)
        return engine

    def streaming(self, cut: Collection[str], since: int) -> SequenceEngine:
        """The engine for a step that comes after `since` rows, and in which `do` sets the nodes in `cut`."""
        return self

    @abstractmethod
    def score(self, data: Dataset) -> Floats:
        """Keeps nothing for each step."""

    @abstractmethod
    def marginals(self, data: Dataset, smooth: bool) -> tuple[Floats, Marginals]:
        """Each step's posteriors, given the whole sequence or only the steps so far."""

    def answer_at(self, data: Dataset, marginals: Marginals, name: str, rows: slice | Ints = EVERY) -> Floats:
        """A variable's own posterior at some rows, by default all."""
        weights, leaf = marginals(name)[rows], self.leaves.get(name)
        return leaf.answer(data, rows, np.flatnonzero(data.steps()[rows] == 0), weights) if leaf else weights

    def expect(self, data: Dataset) -> tuple[Floats, dict[str, Floats]]:
        """The E-step, if its form `learns`: each CPD's expected statistics, under the sequences' weights."""
        raise NotImplementedError

    def predictions(self, data: Dataset) -> tuple[Floats, Predict]:
        """One forward pass, after which each step can be weighed anew, given the steps before it."""
        raise ModelError(f"the {self.name} engine makes no one-step predictions")

    def require_givens(self, data: Dataset, asked: Mapping[str, Ints]) -> None:  # noqa: B027
        """Refuse data that lacks a given value on which some variables depend, each at some rows."""

    @abstractmethod
    def paths(
        self, data: Dataset, draws: int = 1, rng: np.random.Generator | None = None
    ) -> tuple[Floats, dict[str, Ints]]:
        """Each hidden variable's codes (draws, rows): on the best path, or with `rng` from the posterior."""

    @abstractmethod
    def advance(self, step: Dataset, log_belief: Floats | None) -> tuple[float, Floats, Marginals]:
        """One step after a belief, or step 0 after None: its log-probability, belief and posteriors."""


def add_up(parts: Iterable[Mapping[str, Floats]]) -> dict[str, Floats]:
    """Statistics, summed by key in the order given."""
    total: dict[str, Floats] = {}
    for part in parts:
        for key, statistics in part.items():
            total[key] = total[key] + statistics if key in total else statistics
    return total


def closed(model: Model, data: Dataset) -> Dataset:
    """The data of whole sequences: a node that ends them does so at each last step, unless seen not to."""
    ending = model.ending
    if ending is None or ending.ends is None:
        return data
    codes, bounds = data.column(ending.name).astype(np.int32), sequence_bounds(data)
    last = bounds[1:][np.diff(bounds) > 0] - 1
    codes[last] = np.where(codes[last] < 0, ending.states.index(ending.ends), codes[last])
    return data.with_columns({ending.name: codes})


def sequence_bounds(data: Dataset) -> Ints:
    assert data.bounds is not None
    return data.bounds


def sequence_weights(data: Dataset) -> Floats:
    return np.ones(len(sequence_bounds(data)) - 1) if data.weights is None else data.weights


def newest_answer(
    engine: SequenceEngine, step: Dataset, is_first: bool, marginals: Marginals, name: str
) -> Floats:
    """As `answer_at`, for the one row that `advance` has taken."""
    weights, leaf = marginals(name), engine.leaves.get(name)
    return leaf.answer(step, NEWEST, np.arange(int(is_first)), weights) if leaf else weights
