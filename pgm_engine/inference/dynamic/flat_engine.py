"""The HMM fast path: run the chain on one flat state, and project the results back onto the variables."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints, log, log_sum
from pgm_engine.data.dataset import Dataset
from pgm_engine.engines.chain.engine import Chain
from pgm_engine.engines.chain.spans import Block, block_rows, most_block_rows, spans
from pgm_engine.engines.chain.sweeps import Emissions, Weights, from_logs
from pgm_engine.engines.chain.transitions import in_semiring
from pgm_engine.inference.dynamic.base import (
    Marginals,
    Predict,
    SequenceEngine,
    add_up,
    sequence_bounds,
    sequence_weights,
)
from pgm_engine.inference.dynamic.memory import BATCH_CELLS, LOOKUP_CELLS, Room
from pgm_engine.kernels.chain.emissions import project, spread
from pgm_engine.kernels.semiring import LOG_SUM, Semiring, is_linear
from pgm_engine.lowering.leaf import Leaf, has_outlier
from pgm_engine.resources import in_waves, require_memory


class View(NamedTuple):
    """A variable's state, or a leaf's parent configuration, in each flat state."""

    codes: Ints
    size: int
    is_identity: bool

    @classmethod
    def of(cls, codes: Ints, size: int) -> View:
        return cls(
            codes.astype(np.int32), size, size == len(codes) and bool((codes == np.arange(size)).all())
        )

    def project(self, posteriors: Floats) -> Floats:
        """(rows, size) from (rows, flat states)."""
        if self.is_identity:
            return posteriors
        out = np.zeros((len(posteriors), self.size))
        project.sized(3 * posteriors.size)(posteriors, self.codes, out)
        return out


class FlatEngine(SequenceEngine):
    """A chain, and a view of its flat state for each variable and each leaf."""

    name = "hmm"

    def __init__(self, chain: Chain, views: Mapping[str, View], leaves: Mapping[str, Leaf]) -> None:
        self.chain, self.views, self.leaves = chain, views, leaves
        self._lookups: dict[tuple[str, bool], Floats] = {}

    def within(self, room: Room) -> Self:
        engine = super().within(room)
        engine.chain = self.chain.within(room.tasks)
        return engine

    @abstractmethod
    def hidden_statistics(self, starts: Floats, moves: Floats, ends: Floats) -> dict[str, Floats]:
        """The statistics of all but the leaves, from the expected counts of the chain's own weights."""

    @property
    def best_path_chain(self) -> Chain:
        """The chain in which a move's weight is that of all its routes together."""
        return self.chain

    def log_moves(self) -> Floats:
        """(flat states, flat states) the log-probability of each move, by all its routes."""
        assert self.chain.transitions.matrix is not None
        return self.chain.transitions.matrix

    def score(self, data: Dataset) -> Floats:
        return self.chain.score(self.emissions(data), sequence_bounds(data))

    def marginals(self, data: Dataset, smooth: bool) -> tuple[Floats, Marginals]:
        log_p, posteriors, *_ = (self.chain.smooth if smooth else self.chain.filter)(
            self.emissions(data, whole=smooth), sequence_bounds(data)
        )
        return log_p, lambda name: self.views[name].project(posteriors)

    def predictions(self, data: Dataset) -> tuple[Floats, Predict]:
        bounds = sequence_bounds(data)
        log_p, predicted = self.chain.predict(self.emissions(data, whole=False), bounds)

        def predict(known: Collection[str] | None) -> tuple[Floats, Marginals]:
            names = [name for name in self.views if data.has(name) and (known is None or name in known)]
            logs = predicted.copy()
            for span in spans(bounds, most_block_rows(self.chain.states)):
                for block in span.blocks:
                    logs[block.rows] += self._weights(data, names, None, LOG_SUM, block).table
            totals = log_sum(logs)
            posteriors = np.exp(logs - totals[:, None], out=logs)
            return totals, lambda name: self.views[name].project(posteriors)

        return log_p, predict

    def expect(self, data: Dataset) -> tuple[Floats, dict[str, Floats]]:
        bounds, rows = sequence_bounds(data), max(BATCH_CELLS // self.chain.states, 1)
        if len(data) <= rows or len(batches := spans(bounds, rows)) <= 1:
            return self._expect(data)
        log_p, statistics = np.zeros(len(bounds) - 1), dict[str, Floats]()
        for batch in batches:
            log_p[batch.sequences], part = self._expect(data.take_sequences(batch.sequences))
            statistics = add_up([statistics, part])
        return log_p, statistics

    def paths(
        self, data: Dataset, draws: int = 1, rng: np.random.Generator | None = None
    ) -> tuple[Floats, dict[str, Ints]]:
        chain = self.chain if rng else self.best_path_chain
        uniforms = rng.random((draws, len(data))) if rng else None
        log_p, flat, _ = chain.path(self.emissions(data), sequence_bounds(data), uniforms)
        return log_p, self.decode(flat)

    def decode(self, flat: Ints) -> dict[str, Ints]:
        """Each hidden variable's codes, shaped as the flat states given."""
        hidden = {name: view for name, view in self.views.items() if name not in self.leaves}
        return {name: flat if view.is_identity else view.codes.take(flat) for name, view in hidden.items()}

    def advance(self, step: Dataset, log_belief: Floats | None) -> tuple[float, Floats, Marginals]:
        log_p, belief = self.chain.advance(self.emissions(step, False, log_belief), log_belief)
        return log_p, belief, lambda name: self.views[name].project(np.exp(belief)[None])

    def emissions(self, data: Dataset, whole: bool = True, log_belief: Floats | None = None) -> Emissions:
        """The weight of each step's values in each flat state.

        Unless `whole`, they are for filtering: from the start, or on from `log_belief`.
        """
        names = [name for name in self.views if data.has(name)]
        states = self.chain.states
        if (
            len(names) == 1
            and names[0] in data.columns
            and not data.soft
            and self._lookup_rows(names[0]) * states <= LOOKUP_CELLS
        ):
            codes = data.column(names[0])
            return lambda semiring, block: Weights(
                self._lookup(names[0], semiring), codes[block.rows].astype(np.int32)
            )

        plain = partial(self._weights, data, names, None)
        if not data.values:
            return plain

        found: list[Flags] = []

        def reachable() -> Flags:
            if not found:
                require_memory(len(data) * states, self.room.spare, "weighing an extreme outlier")
                found.append(self.chain.reachable(plain, sequence_bounds(data), whole, log_belief))
            return found[0]

        return partial(self._weights, data, names, reachable)

    def _weights(
        self,
        data: Dataset,
        names: list[str],
        reachable: Callable[[], Flags] | None,
        semiring: Semiring,
        block: Block,
    ) -> Weights:
        """Given `reachable`, an outlier is measured against only the states that a path can be in."""
        lone = len(names) == 1 and names[0] in self.leaves and self.views[names[0]].is_identity
        logs = np.zeros((0 if lone else block.size, self.chain.states))
        shifts = np.zeros(len(block.bounds) - 1)
        for name in names:
            view = self.views[name]
            if name in self.leaves:
                own = self.leaves[name].log_likelihood(data, block)
                if (
                    reachable
                    and name in data.values
                    and not (lone and is_linear(semiring))
                    and has_outlier(own)
                ):
                    shifts += _level(
                        own, view.project(reachable()[block.rows].astype(float)) > 0, block.bounds
                    )
                if lone:
                    logs = own
                else:
                    spread.sized(3 * logs.size)(own, view.codes, logs)
                continue
            codes = data.column(name)[block.rows, None]
            np.copyto(logs, -np.inf, where=(codes != view.codes) & (codes >= 0))
            if name in data.soft:
                logs += data.soft[name][block.rows].take(view.codes, axis=1)
        weights = from_logs(semiring, block, logs)
        return weights._replace(shifts=weights.shifts + shifts)

    def _lookup_rows(self, name: str) -> float:
        leaf = self.leaves.get(name)
        if leaf is None:
            size = self.views[name].size  # its lookup must not outgrow the transitions
            return size if size * self.chain.states <= self.chain.transitions.size + 4096 else np.inf
        return np.inf if leaf.first else len(leaf.node.states)

    def _lookup(self, name: str, semiring: Semiring) -> Floats:
        """(states of one variable + 1, flat states), for data that has only that variable."""
        key, view = (name, is_linear(semiring)), self.views[name]
        if key not in self._lookups:
            if name in self.leaves:
                table = in_semiring(semiring, self.leaves[name].log_table).take(view.codes, axis=1)
            else:
                indicators = np.arange(view.size)[:, None] == view.codes
                table = in_semiring(semiring, log(np.vstack([indicators, np.ones(len(view.codes))])))
            self._lookups[key] = np.ascontiguousarray(table)
        return self._lookups[key]

    def _expect(self, data: Dataset) -> tuple[Floats, dict[str, Floats]]:
        bounds, weights = sequence_bounds(data), sequence_weights(data)
        log_p, posteriors, moves = self.chain.smooth(self.emissions(data), bounds, weights)
        if log_p.min() == -np.inf or moves is None:
            return log_p, {}
        lengths = bounds[1:] - bounds[:-1]
        if data.weights is not None:
            posteriors *= np.repeat(weights, lengths)[:, None]

        def leaf_statistics(block: Block) -> dict[str, Floats]:
            shares = posteriors[block.rows]
            return add_up(
                leaf.statistics(data, block, self.views[name].project(shares))
                for name, leaf in self.leaves.items()
            )

        states = self.chain.states
        blocks = [
            block
            for span in spans(bounds, block_rows(len(data), 2 + states / 2, states / 2))
            for block in span.blocks
        ]
        edges = np.array([bounds[:-1], bounds[1:] - 1]).compress(lengths, axis=1)
        starts, ends = posteriors.take(edges, axis=0).sum(axis=1)
        parts = in_waves(leaf_statistics, blocks, self.room.tasks)
        return log_p, add_up([self.hidden_statistics(starts, moves, ends), add_up(parts)])


def _level(logs: Floats, possible: Flags, bounds: Ints) -> Floats:
    """Raise each row until its best possible entry is 0, and return (sequences,) what that took out."""
    logs[~possible] = -np.inf
    peaks = np.nan_to_num(logs.max(axis=1), neginf=0)
    logs -= peaks[:, None]
    return np.add.reduceat(peaks, bounds[:-1])
