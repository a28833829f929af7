"""Running the Kalman kernels over data in stretches, so that memory does not grow with a matrix a step."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from itertools import pairwise
from typing import TypeVar

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.engines.kalman.system import System, padded
from pgm_engine.interrupts import wait_for
from pgm_engine.kernels.kalman.filtering import LINKS, Data, Trace, forward
from pgm_engine.kernels.kalman.square_root import STEADY
from pgm_engine.resources import in_waves, parallel_map, require_memory, tasks_within, thread_count

R = TypeVar("R")

FILTER, SMOOTHER, E_STEP = (1, 1), (2, 1), (4, 2)
"""How many groups of columns an array has for states, and how many for sensors."""
NO_MOMENTS = np.empty((2, 0, 0))
_NO_STEPS = np.empty(0)

_ARRAY_BYTES, _MEAN_BYTES = 2_000_000, 8_000_000
"""For one stretch. More would fall out of the cache."""
_LEAST_ARRAYS = 32
_SPECIAL_WORK = 2e7
"""A job that repays compiling for its own length of vector."""
_TASK_WORK = 4e7

Mark = tuple[int, Floats]
"""A checkpoint: a row, and the belief before it."""
Back = Callable[[int, int, Trace], None]
"""A pass back over the rows from a start to a stop."""


class Passes:
    """One job's sizes, and its passes over a run of whole sequences."""

    def __init__(self, system: System, data: Data, groups: tuple[int, int]) -> None:
        n, p, rows = system.states, system.sensors, len(data.y)
        self.step_work = 2000 + 2 * n * (n + p) ** 2 + p * p
        lanes = 4
        if rows * self.step_work > _SPECIAL_WORK:
            lanes = 1 if n == p == 1 else 16 if max(n, p // 2) > 8 else 4
        self.lanes, self.matrices, self.data, self.smooths = (
            (0,) * lanes,
            system.packed(lanes),
            data,
            groups != FILTER,
        )
        self.states, self.sensors, self.wide, self.x = n, p, padded(n, lanes), padded(p, lanes)
        self.shape = (2 * n + p, groups[0] * self.wide + groups[1] * self.x)
        self.totals = np.zeros(len(data.bounds) - 1)
        """(sequences,) the log-likelihoods."""
        self._array_bytes = 8 * (math.prod(self.shape) + LINKS + p + 1)
        self._longest = int(np.diff(data.bounds).max(initial=0)) if self.smooths else 0
        # The square root balances the arrays of one stretch against the checkpoints of all.
        arrays = max(_ARRAY_BYTES // self._array_bytes, _LEAST_ARRAYS, math.isqrt(self._longest // 10))
        self._arrays = min(arrays, rows)
        self._steps = min(max(_MEAN_BYTES // (8 * self.shape[1]), arrays), rows)

    @property
    def task_bytes(self) -> int:
        """The most that one run of sequences takes, beside its answers."""
        trace = (self._arrays + 3) * self._array_bytes + 8 * (self.shape[1] + 3) * self.shape[1]
        trace += 30_000 + 8 * (self.shape[1] + 1) * self._steps * self.smooths
        if self._longest <= self._arrays:
            return trace
        return 3 * trace + (2 * self._longest // self._arrays + 4) * (
            8 * (self.states + 3) * self.wide + 2000
        )

    def work(self, start: int, stop: int) -> float:
        """Inner-loop turns, for `Kernel.sized`."""
        return (stop - start) * self.step_work / 4

    def each_run(
        self, task: Callable[[int, int], R], kept: float, each: float, memory_limit: float | None
    ) -> Iterator[R]:
        """A task's result for each run of rows. The job keeps `kept` bytes, and a task has `each` its own."""
        each += self.task_bytes
        job = f"The Kalman {'smoother' if self.smooths else 'filter'}"
        spare = require_memory(kept + 3 * self.totals.nbytes + each, memory_limit, job)
        bounds, rows = self.data.bounds, len(self.data.y)
        cuts = [0, rows]
        if len(bounds) > 2 and (runs := int(min(rows * self.step_work / _TASK_WORK, 64))) > 1:
            cuts = np.unique(bounds[bounds.searchsorted(np.linspace(0, rows, runs + 1))]).tolist()
        most = 1 if len(cuts) == 2 else min(tasks_within(spare, each), 4 * thread_count())
        return in_waves(lambda run: task(*run), list(pairwise(cuts)), most)

    def belief(self) -> Floats:
        """The belief before a sequence, as `forward` takes it."""
        return np.zeros((self.states + 3, self.wide))

    def trace(self, whole: bool) -> Trace:
        """Room for a stretch: for the pass back if `whole`, and otherwise only for filtering."""
        arrays, steps, width = self._arrays + 2, self._steps, self.shape[1]
        if not whole:
            steps, width = 1, self.x + self.wide
        return Trace(
            _aligned(arrays, self.shape[0], width),
            np.empty((arrays, LINKS + self.sensors), dtype=np.int64),
            np.empty(arrays),
            np.empty(steps, dtype=np.int64),
            _aligned(steps, width),
            np.empty((3, width)),
        )

    def stretch(
        self,
        start: int,
        stop: int,
        belief: Floats,
        trace: Trace,
        steps: Floats = _NO_STEPS,
        predicted: bool = False,
        out: Floats = NO_MOMENTS,
    ) -> int:
        """Filter as many rows as a trace holds, and return the first row not done."""
        stop = min(stop, start + self._steps)
        run = forward.sized(self.work(start, min(stop, start + self._arrays)))
        given = self.lanes, self.matrices, self.data
        return int(run(*given, start, stop, belief, trace, self.totals, steps, predicted, out))

    def there_and_back(self, start: int, stop: int, back: Back) -> None:
        """Filter whole sequences, and hand each one's stretches to `back`, the last first."""
        bounds, trace = self.data.bounds, self.trace(whole=True)
        while start < stop:
            belief = self.belief()
            reached = self.stretch(start, stop, belief, trace)
            s = bounds.searchsorted(reached, side="right") - 1
            end = int(bounds[s])
            if end > start:
                back(start, end, trace)
            else:
                end = int(bounds[s + 1])
                self._from_checkpoints([(start, self.belief()), (reached, belief)], end, trace, back)
            start = end

    def _checkpoints(self, mark: Mark, stop: int) -> list[Mark]:
        """Filter on from a checkpoint, and leave another after each stretch."""
        marks, trace = [mark], self.trace(whole=False)
        while marks[-1][0] < stop:
            belief = marks[-1][1].copy()
            marks.append((self.stretch(marks[-1][0], stop, belief, trace), belief))
        return marks[1:]

    def _checkpoints_by_halves(self, mark: Mark, stop: int) -> list[Mark]:
        """The same on two threads, as most filters forget how they began.

        The second half starts from a wrong belief, and stands from where it meets the true one to rounding.
        """
        n, middle = self.states, (mark[0] + stop) // 2
        halves = (mark, middle), ((middle, self.belief()), stop)
        marks, guesses = parallel_map(lambda half: self._checkpoints(*half), halves)
        for k, (row, guess) in enumerate(guesses):
            marks += self._checkpoints(marks[-1], row)
            true = marks[-1][1]
            scale = np.abs(true[:n]).sum(axis=0) + np.abs(true[: n + 1])
            if np.isfinite(guess[-1, 0]) and (np.abs(guess[: n + 1] - true[: n + 1]) <= STEADY * scale).all():
                for _, later in guesses[k + 1 :]:
                    later[-1] += true[-1] - guess[-1]
                return marks + guesses[k + 1 :]
        return marks

    def _from_checkpoints(self, marks: list[Mark], end: int, trace: Trace, back: Back) -> None:
        """Filter on to the end of a long sequence, then make each stretch again as its turn comes."""
        # Under exact sensors a wrong belief would meet contradictions.
        halve = end - marks[0][0] > 16 * (marks[1][0] - marks[0][0]) and not self.matrices.exact[1]
        marks += (self._checkpoints_by_halves if halve else self._checkpoints)(marks[-1], end)
        traces = trace, self.trace(whole=True)
        done = [Future[None]() for _ in marks[1:]]

        def again(turn: int) -> None:
            """Two stretches are made at once, and the pass back takes them in turn."""
            (start, belief), stop = marks[-2 - turn], marks[-1 - turn][0]
            try:
                if turn > 1:
                    wait_for(done[turn - 2])
                self.stretch(start, stop, belief, traces[turn % 2])
                if turn:
                    wait_for(done[turn - 1])
                back(start, stop, traces[turn % 2])
                done[turn].set_result(None)
            except BaseException as error:
                done[turn].set_exception(error)
                raise

        parallel_map(again, range(len(done)))


def _aligned(*shape: int) -> Floats:
    """As `aligned_zeros`, but not cleared: steady stretches never touch most of it."""
    size = math.prod(shape)
    space = np.empty(size + 8)
    start = -space.ctypes.data // 8 % 8
    return space[start : start + size].reshape(shape)
