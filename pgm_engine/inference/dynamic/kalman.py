"""The Kalman engine behind the verbs, for a dynamic network whose Gaussian parents are not all seen.

The other nodes run on a discrete engine. Static switches join the two: the filter runs once for each of their
joint states, its likelihoods become a leaf of theirs, and their posterior then weighs its answers.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints
from pgm_engine.cpds import CPD
from pgm_engine.data.dataset import Dataset
from pgm_engine.engines.kalman import engine as kalman
from pgm_engine.engines.kalman.system import System
from pgm_engine.errors import DataError, ModelError
from pgm_engine.inference.dynamic.base import (
    EVERY,
    NEWEST,
    Marginals,
    Predict,
    SequenceEngine,
    newest_answer,
    sequence_bounds,
)
from pgm_engine.inference.dynamic.memory import Load
from pgm_engine.lowering.covariates import values_of
from pgm_engine.lowering.linear_system import LinearSystem
from pgm_engine.lowering.regimes import Regimes
from pgm_engine.lowering.relevance import is_seen
from pgm_engine.lowering.state_space import MIXTURE, Gaps, StateSpace, state_space
from pgm_engine.lowering.terms import Listed
from pgm_engine.model import Model
from pgm_engine.resources import require_memory

if TYPE_CHECKING:
    from pgm_engine.inference.dynamic.choice import Choice

KALMAN = "kalman"
_MOST_GROWTH = 1e9
"""A prediction this many times the data leaves seven digits of it."""
_SAFE_GROWTH = 100
"""A gap over which the state grows by less than this is not worth a pass of the filter to check."""

Choose = Callable[[Model, str, Load, float | None], "Choice"]
"""Chooses the engine of the other nodes."""
_Others = Callable[[str, Any], Floats]
"""The posterior of one of those, at some rows."""


class _Belief(NamedTuple):
    """What a stream keeps between steps."""

    gaussians: list[Floats | None]
    """For each component, or None once it is ruled out."""
    rest: Any


class KalmanEngine(SequenceEngine):
    """It has no `leaves`: its marginals are each variable's own posterior."""

    name = KALMAN
    looks_back = True

    def __init__(self, model: Model, choose: Choose, cpds: Mapping[str, CPD], do: Collection[str]) -> None:
        self.model, self._choose, self.cpds, self.do, self.leaves = model, choose, cpds, do, {}
        self._unswitched = dict[StateSpace, LinearSystem]()

    def streaming(self, cut: Collection[str], since: int) -> KalmanEngine:
        engine = self.within(self.room)
        engine.do = cut
        return engine

    def score(self, data: Dataset) -> Floats:
        regimes = self._regimes(data)
        space, log_p = regimes.space, np.zeros(len(regimes.bounds) - 1)
        log_p += self._rest(regimes, 0)[0].score(regimes.of_rest()) if space.rest else 0
        log_p += 0 if space.mixed else self._run(kalman.log_likelihoods, regimes)
        return log_p

    def marginals(self, data: Dataset, smooth: bool) -> tuple[Floats, Marginals]:
        regimes, estimate = self._regimes(data), kalman.smoothed if smooth else kalman.filtered
        space, log_p, others = regimes.space, np.zeros(len(regimes.bounds) - 1), None
        if space.rest:
            rest, own = self._rest(regimes, 1)[0], regimes.of_rest()
            log_p, weights = rest.marginals(own, smooth)
            others = partial(rest.answer_at, own, weights)
        if not space.mixed:
            totals, *moments = self._run(estimate, regimes)
            return log_p + totals, partial(self._answer, regimes, moments, others)
        size = 56 * len(data) * (space.states + space.sensors)
        spare = require_memory(size, self.room.after, "a mixture of Kalman filters")
        parts = (
            estimate(self._system(regimes, k).system, regimes.series, spare) for k in range(space.components)
        )
        moments = _mixed((part[1:] for part in parts), weights(MIXTURE))
        return log_p, partial(self._answer, regimes, moments, others)

    def answer_at(self, data: Dataset, marginals: Any, name: str, rows: slice | Ints = EVERY) -> Floats:
        return np.asarray(marginals(name, rows))

    def require_givens(self, data: Dataset, asked: Mapping[str, Ints]) -> None:
        self._regimes(data).require_answer(asked)

    def predictions(self, data: Dataset) -> tuple[Floats, Predict]:
        """A Gaussian's posterior is a mixture (rows, components, 1 + 2 * columns).

        Those are the weights, the means and the variances.
        """
        regimes = self._regimes(data)
        space = regimes.space
        if space.rest:
            rest, mixture_logs = self._rest(regimes, 6)
            predict_rest = rest.predictions(regimes.of_rest())[1]

        def predict(known: Collection[str] | None) -> tuple[Floats, Marginals]:
            sensors = np.array([known is None or v in known for v, place in space.y.items() for _ in place])
            logs = np.zeros(len(data))
            if space.mixed:  # the forward pass is over, so the leaf can now hold just what is known
                self._weigh_components(regimes, mixture_logs, sensors)
            else:
                logs += self._run(partial(kalman.step_log_likelihoods, known=sensors), regimes)
            if space.rest:
                more, others = predict_rest(None if known is None else [*known, MIXTURE])
                logs += more

            def marginals(name: str) -> Floats:
                if name not in space.nodes:
                    return others(name)
                size = 48 * len(data) * space.components * len(space.nodes[name].data_columns)
                require_memory(size, self.room.after, f"the predictions of {name!r}")
                parts = []
                for k, weights in enumerate(others(MIXTURE).T if space.mixed else [np.ones(len(data))]):
                    _, *moments = self._run(partial(kalman.predicted, known=sensors), regimes, k)
                    parts.append(np.column_stack([weights, *(x[:, space.own(name)] for x in moments)]))
                    del moments  # they are of the whole state
                return np.stack(parts, axis=1)

            return logs, marginals

        return self.score(data), predict

    def paths(
        self, data: Dataset, draws: int = 1, rng: np.random.Generator | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        """Gaussians have values (draws, rows, columns): on the best path, which sums them out, means."""
        regimes = self._regimes(data)
        space, log_p, codes = regimes.space, np.zeros(len(regimes.bounds) - 1), dict[str, Any]()
        on_paths = [v for v, node in space.nodes.items() if v in space.x or node.hidden]
        regimes.require_answer(dict.fromkeys(on_paths, EVERY))
        if space.rest:
            log_p, codes = self._rest(regimes, 1)[0].paths(regimes.of_rest(), draws, rng)

        def path(component: int) -> Any:
            """The log-likelihoods, and the values (draws, rows, states + sensors)."""
            if rng:
                return self._run(
                    lambda s, d, limit: kalman.draws(s, d, draws, rng, limit), regimes, component
                )
            totals, means, _ = self._run(kalman.smoothed, regimes, component)
            return totals, means[None]

        if not space.mixed:
            totals, values = path(0)
            log_p = log_p + totals
        else:
            values = np.zeros((draws, len(data), space.states + space.sensors))
            taken = np.ravel_multi_index([codes[p] for p in space.mixed], space.shape, mode="clip")
            for component in np.unique(taken):
                np.copyto(values, path(component)[1], where=(taken == component)[..., None])
        return log_p, codes | {name: values[..., space.own(name)] for name in on_paths}

    def advance(self, step: Dataset, log_belief: Any) -> tuple[float, Any, Marginals]:
        """Any value may be missing in a later step, so all Gaussian parents are in the state."""
        space = state_space(self.model, Gaps(frozenset(self.model.nodes), frozenset()), self.do)
        live = self._live_components(space, step, log_belief)
        regimes = Regimes(space, step, since=len(step) - 1)
        regimes.require_newest(lambda v: v in space.x or is_seen(step, v)[-1])
        series, logs = regimes.series, np.full(space.components, -np.inf)
        beliefs: list[Floats | None] = [None] * space.components
        parts = np.zeros((space.components, 2, 1, space.states + space.sensors))
        for k in live:
            online = kalman.Online(self._system(regimes, k).system)
            before = log_belief.gaussians[k] if log_belief else online.start()
            belief, logs[k], parts[k, :, 0] = online.advance(
                before, series.y[-1], series.inputs[-1], series.regimes[-1]
            )
            beliefs[k] = belief if logs[k] > -np.inf else None
        log_p, moments, after, others = 0.0 if space.mixed else float(logs[0]), list(parts[0]), None, None
        if space.rest:
            rest, own = self._rest_of_step(regimes, logs)
            more, after, weights = rest.advance(own, log_belief and log_belief.rest)
            log_p, others = (
                log_p + more,
                lambda name, _: newest_answer(rest, own, not log_belief, weights, name),
            )
            moments = _mixed(iter(parts), weights(MIXTURE)) if space.mixed and more > -np.inf else moments
        return log_p, _Belief(beliefs, after), partial(self._answer, regimes, moments, others, rows=None)

    def _live_components(self, space: StateSpace, step: Dataset, before: _Belief | None) -> list[int]:
        """Those that neither a stream's past nor the switches of its newest step rule out."""
        live = [k for k in range(space.components) if not before or before.gaussians[k] is not None]
        for axis, name in enumerate(space.mixed):
            if (code := step.column(name)[-1]) >= 0:
                agreeing = [k for k in live if np.unravel_index(k, space.shape)[axis] == code]
                if before and name in self.do and agreeing != live:
                    raise DataError(
                        f"{name!r} is a static switch, so do can change it only at the first step"
                    )
                live = agreeing
        return live

    def _rest_of_step(self, regimes: Regimes, logs: Floats) -> tuple[SequenceEngine, Dataset]:
        """The engine and the data of the other nodes, in a stream. `logs` is (components,)."""
        rows = len(regimes.data)
        rest = self._bound_rest(regimes.space, Load(), logs[None]).streaming(self.do, rows - 1)
        own, idle = regimes.of_rest(np.zeros(rows)), rest.leaves.keys() & set(self.do)
        own.columns = {name: row for name, row in own.columns.items() if name not in idle}
        if rest.looks_back:
            return rest, own
        own.values = {name: x for name, x in own.values.items() if name not in idle}
        return rest, replace(own.take(np.array([rows - 1])), bounds=np.arange(2))

    def _regimes(self, data: Dataset) -> Regimes:
        space = state_space(self.model, Gaps.of(self.model, data), self.do)
        space.require_tractable()
        regimes = Regimes(space, data)
        regimes.require_answer({})
        return regimes

    def _system(self, regimes: Regimes, component: int) -> LinearSystem:
        space = regimes.space
        if space.switches or space.mixed:
            return LinearSystem(regimes, self.cpds, component, self.room.after)
        if (system := self._unswitched.get(space)) is None:
            self._unswitched.clear()
            self._unswitched[space] = system = LinearSystem(regimes, self.cpds, 0, self.room.after)
        return system

    def _run(self, job: Callable[[Any, Any, Any], Any], regimes: Regimes, component: int = 0) -> Any:
        system = self._system(regimes, component).system
        if system.growth > 1:
            _require_digits(system, regimes, self.room.after)
        return job(system, regimes.series, self.room.after)

    def _rest(self, regimes: Regimes, kept: int) -> tuple[SequenceEngine, Floats]:
        """The engine of the other nodes, and the log-likelihoods that its mixture's leaf reads.

        The job keeps `kept` rows of messages for each step.
        """
        space, rows = regimes.space, len(regimes.data)
        count = space.components if space.mixed else 0
        require_memory(8 * rows * count, self.room.after, f"a mixture of {count:,} Kalman filters")
        logs = np.empty((rows, count))
        engine = self._bound_rest(space, Load.of(sequence_bounds(regimes.data), kept), logs)
        self._weigh_components(regimes, logs)
        return engine, logs

    def _weigh_components(self, regimes: Regimes, logs: Floats, known: Flags | None = None) -> None:
        """Fill `logs` (rows, components) with each step's log-likelihood, of all sensors or those `known`."""
        for k in range(logs.shape[1]):
            steps = self._run(partial(kalman.step_log_likelihoods, known=known), regimes, k)
            logs[:, k] = np.fmax(steps, -np.inf)  # a component that is ruled out may go on with NaN

    def _bound_rest(self, space: StateSpace, load: Load, logs: Floats) -> SequenceEngine:
        assert space.rest is not None
        cpds: dict[str, Any] = {**self.cpds, MIXTURE: Listed(logs)}
        do = [name for name in self.do if name in space.rest.nodes and name not in space.nodes]
        return self._choose(space.rest, "auto", load, self.room.after).bind(cpds, do)

    def _answer(
        self, regimes: Regimes, moments: list[Floats], others: _Others | None, name: str, rows: Any = EVERY
    ) -> Floats:
        """At some rows, or with None at a stream's newest. `moments` is two of (rows, states + sensors)."""
        space, node, at = regimes.space, self.model.nodes[name], NEWEST if rows is None else rows
        if rows is None:
            regimes.require_newest(name.__eq__)
        else:
            regimes.require_answer({name: at})
        if name in space.nodes:
            answer = np.concatenate([part[at, space.own(name)] for part in moments], axis=1)
            if not np.isfinite(answer.max(initial=0)):
                raise ModelError(f"the model is explosive: {name!r} grows beyond what a float can hold")
            return answer
        if node.role == "chance" and others:
            return others(name, at)
        if node.discrete:
            return np.asarray(np.eye(len(node.states))[regimes.data.column(name)[at]])
        values = values_of(node, regimes.data)[at]
        return np.hstack([values, 0 * values])


def _require_digits(system: System, regimes: Regimes, memory_limit: float | None) -> None:
    """Refuse a gap over which a prediction outgrows the data, as the update is their difference."""
    y = regimes.series.y
    seen = ~np.isnan(y)
    longest_gap = (
        max(np.diff(np.flatnonzero(column), prepend=-1, append=len(y)).max() for column in seen.T) - 1
    )
    if longest_gap * np.log(system.growth) < np.log(_SAFE_GROWTH):
        return
    _, means, variances = kalman.predicted(system, regimes.series, memory_limit)
    sensors = slice(system.states, None)
    scale = np.abs(y).max(axis=0, where=seen, initial=0) + np.abs(system.sensor_noise).max(axis=(0, 2))
    sound = np.abs(means[:, sensors]) <= _MOST_GROWTH * (scale + (scale == 0))
    sound &= np.logical_and.accumulate(variances[:, sensors] < 1e280)  # nothing is sound after an overflow
    if (lost := (seen & ~sound).any(axis=1)).any():
        raise ModelError(
            f"{regimes.data.where(int(lost.argmax()))}: the model is explosive, and over the gap before "
            "this row its prediction grows too far to be corrected. Split the sequence at the gap"
        )


def _mixed(parts: Iterator[Any], weights: Floats) -> list[Floats]:
    """A mixture's means and variances, from each component's (rows, any) and `weights` (rows, components)."""
    mean, variance, so_far = np.zeros((3, len(weights), 1))
    for (own, spread), weight in zip(parts, weights.T[..., None], strict=True):
        so_far = so_far + weight
        share = weight / np.where(so_far > 0, so_far, 1)
        gap, spread = np.where(share > 0, own - mean, 0), np.where(share > 0, spread, 0)
        mean, variance = mean + share * gap, (1 - share) * (variance + share * gap**2) + share * spread
    return [mean, variance]
