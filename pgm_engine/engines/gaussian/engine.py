"""The Gaussian engine: a layout, numbers for its nodes, and the questions that it answers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints
from pgm_engine.engines.gaussian.layout import JOB, Layout
from pgm_engine.errors import PGMError
from pgm_engine.kernels.gaussian.conditioning import NOT_GIVEN, OUT_OF_RANGE, Job, condition
from pgm_engine.kernels.gaussian.equations import (
    COEFFICIENT,
    CONFIGURATIONS,
    COVARIANCE,
    INPUTS,
    MEAN,
    ORIGIN,
    WIDTH,
    Equations,
    whiten,
)
from pgm_engine.resources import in_waves, require_memory, tasks_within

_CHUNK_WORK = 2e7
_SAFE_REVERSALS = 10
_BY_CASE = set(Job._fields) - {"components", "intervened", "order", "targets", "statistics"}
_NO_INDICES, _NO_TABLE, _ONE_COMPONENT = (np.zeros(shape, np.int64) for shape in (0, (0, 0), (1, 0)))
_NO_VECTOR, _NO_MATRIX, _NO_MATRICES = np.zeros(0), np.zeros((0, 0)), np.zeros((0, 0, 0))
_NO_FLAGS, _FIRST = np.zeros(0, bool), np.zeros(1, np.int64)


class Numbers(NamedTuple):
    """Every node's numbers, each raveled, end to end in the order of the nodes. A given node has none."""

    means: Floats
    """(k, d) for each node."""
    coefficients: Floats
    """(k, d, p) on the parents' columns less the origin."""
    origins: Floats
    """(p,)"""
    covariances: Floats
    """(k, d, d) positive semi-definite."""


class Cases(NamedTuple):
    """Independent cases. A node's configuration is the sum of the case's part and the component's."""

    values: Floats
    """(cases, columns) with NaN for an unseen value."""
    configurations: Ints = _NO_TABLE
    """(cases, nodes), or empty for zeros."""
    components: Ints = _ONE_COMPONENT
    """(components, nodes), or no columns for zeros."""
    intervened: Flags = _NO_FLAGS
    """(nodes,) those that are set to their values, and so lose their distributions."""

    def under(self, components: Ints) -> Cases:
        """Each case with one chosen component (cases,), or else a single case with each of them."""
        configurations = self.components[components]
        if self.configurations.size:
            configurations = self.configurations + (configurations if configurations.size else 0)
            configurations = np.broadcast_to(configurations, (len(components), configurations.shape[1]))
        values = np.broadcast_to(self.values, (len(components), self.values.shape[1]))
        return Cases(values, configurations, _ONE_COMPONENT, self.intervened)


class Moments(NamedTuple):
    """Posterior moments, which mean nothing for a case that no component with a weight can explain."""

    log_likelihood: Floats
    """(cases, components)"""
    means: Floats
    variances: Floats
    """(cases, columns)"""


class Engine:
    """A network with its numbers.

    A value that exact functions of earlier values imply has probability 1. `weights` are (cases, components),
    and 1 if left out. A component with weight 0 is skipped, and gets a log-likelihood of -inf.

    Attributes:
        exact: Whether any node has a variance of 0, in any direction.
    """

    def __init__(self, layout: Layout, numbers: Numbers, memory_limit: float | None = None) -> None:
        self.layout, nodes = layout, layout.tree.nodes
        self._tasks = tasks_within(require_memory(layout.bytes, memory_limit, JOB), layout.task_bytes)
        means, coefficients, origins, covariances = (
            np.array(array, np.float64).reshape(nodes[-1, field])
            for array, field in zip(numbers, (MEAN, COEFFICIENT, ORIGIN, COVARIANCE), strict=True)
        )
        derived = map(np.zeros_like, (covariances, coefficients, means))
        self._equations = Equations(means, coefficients, origins, *derived)
        d = int(nodes[:, WIDTH].max())
        whiten.sized(10 * d * layout.statistics)(nodes, covariances, self._equations, np.empty((d, d)))
        self.exact = bool(np.isinf(self._equations.log_deviations).any())
        self._fragile = layout.reversals > _SAFE_REVERSALS and _may_magnify(nodes, self._equations)

    def log_likelihood(self, cases: Cases, allowed: Flags | None = None) -> Floats:
        """(cases, components), with -inf where a case contradicts an exact function or is not `allowed`.

        A probability outweighs any density, so only the components that imply the most values are left
        finite. If the engine is `exact`, `allowed` must therefore exclude those that have probability 0.
        """
        shape = len(cases.values), len(cases.components)
        implied = np.zeros(shape, np.int64) if self.exact else _NO_TABLE
        log_p = self._run(cases, allowed, implied=implied)
        if self.exact:
            implied[log_p == -np.inf] = 0
            log_p[implied < implied.max(axis=1, keepdims=True)] = -np.inf
        return log_p

    def moments(self, cases: Cases, weights: Floats | None = None, variances: bool = True) -> Moments:
        """Each column's mean and, if asked, variance in the mixture with weights in these proportions.

        For each component's own moments in one case, pass `case.under(components)`.
        """
        means = np.zeros(cases.values.shape)
        spreads = np.zeros(cases.values.shape) if variances else _NO_MATRIX
        return Moments(self._run(cases, weights, means=means, variances=spreads), means, spreads)

    def joint(self, case: Cases, columns: Sequence[int], weights: Floats) -> tuple[Floats, Floats]:
        """The mean and covariance of some columns, in one case's mixture with `weights` (components,)."""
        present, targets = np.flatnonzero(weights), np.array(columns, np.int64)
        each, shares = case.under(present), weights[present] / weights.sum()
        means, covariances = np.zeros(each.values.shape), np.zeros((len(present), len(targets), len(targets)))
        self._run(each, None, means=means, targets=targets, covariances=covariances)
        start = means[shares.argmax(), targets]  # keeps a value that every component shares
        mean = start + shares @ (means[:, targets] - start)
        gaps = means[:, targets] - mean
        return mean, np.tensordot(shares, covariances, 1) + (shares * gaps.T) @ gaps

    def sample(self, cases: Cases, components: Ints, rng: np.random.Generator) -> Floats:
        """(draws, columns) a posterior draw for each of `cases.under(components)`."""
        each = cases.under(components)
        draws = np.zeros(each.values.shape)
        self._run(each, None, means=draws, noise=rng.standard_normal(draws.shape))
        return draws

    def statistics(self, cases: Cases, weights: Floats | None = None) -> tuple[Floats, Floats]:
        """The log-likelihoods, and the E-step's sums, which `Layout.statistics_of` takes apart.

        They are each node's Σ weight E[u u'] by configuration, where u = (1, parents - origin, residual),
        over the cases in which it is neither barren nor intervened on.
        """
        statistics = np.zeros(self.layout.statistics)
        return self._run(cases, weights, statistics=statistics), statistics

    def _run(
        self,
        cases: Cases,
        weights: Floats | Flags | None,
        noise: Floats = _NO_MATRIX,
        targets: Ints = _NO_INDICES,
        implied: Ints = _NO_TABLE,
        means: Floats = _NO_MATRIX,
        variances: Floats = _NO_MATRIX,
        covariances: Floats = _NO_MATRICES,
        statistics: Floats = _NO_VECTOR,
    ) -> Floats:
        """Fill the results that are not empty, as `Job` describes them, and return the log-likelihoods."""
        layout, count = self.layout, len(cases.values)
        log_p = np.empty((count, len(cases.components)))
        job = Job(
            _plain(cases.values, np.float64),
            _plain(cases.configurations, np.int64),
            _plain(cases.components, np.int64),
            _plain(cases.intervened, np.bool_),
            _NO_MATRIX if weights is None else _plain(weights, np.float64),
            _FIRST,
            noise,
            targets,
            log_p,
            implied,
            means,
            variances,
            covariances,
            statistics,
        )
        if self._fragile and count:
            self._require_accuracy(job)
        if count == 1:
            self._condition(job, self._equations)
            return log_p
        step = layout.lanes * (1 + int(_CHUNK_WORK / layout.work / layout.lanes / max(log_p.shape[1], 1)))

        def chunk(first: int) -> Floats:
            part = _part(job, first, step)
            order, sums = _like_together(part.values, part.configurations), np.zeros(len(statistics))
            self._condition(part._replace(order=order, statistics=sums), self._equations)
            return sums

        for sums in in_waves(chunk, range(0, count, step), self._tasks):
            statistics += sums
        return log_p

    def _require_accuracy(self, job: Job) -> None:
        """Refuse a job if different rounding changes the moments of its case with the most gaps."""
        part, equations = _part(job, int(np.isnan(job.values).sum(axis=1).argmax()), 1), self._equations
        part = part._replace(noise=_NO_MATRIX, targets=_NO_INDICES, statistics=_NO_VECTOR)
        means, variances = np.zeros((2, 2, *part.values.shape))
        for i, factor in enumerate((1, 1 + 7e-16)):
            nudged = equations._replace(slopes=factor * equations.slopes)
            self._condition(part._replace(means=means[i], variances=variances[i]), nudged)
        deviations, usual = np.sqrt(variances), equations.log_deviations[equations.log_deviations > -np.inf]
        slack = 1e-6 * (deviations.min(axis=0) + (np.exp(np.median(usual)) if len(usual) else 0))
        change = np.maximum(np.ptp(means, axis=0) - 1e-9 * np.abs(means[0]), np.ptp(deviations, axis=0))
        if not (change <= slack).all():
            raise PGMError(
                "rounding would swamp the answer: the Gaussian nodes form a deep, wide mesh that has almost "
                "no noise or that grows without bound. Give its nodes some variance, or observe more of them"
            )

    def _condition(self, job: Job, equations: Equations) -> None:
        layout = self.layout
        run, lanes = condition.sized(layout.work * job.log_p.size), min(layout.lanes, len(job.values))
        status = run(layout.tree, equations, job, lanes, layout.widest)
        if status == NOT_GIVEN:
            raise PGMError("an input or a node that is set by an intervention has no value")
        if status == OUT_OF_RANGE:
            raise PGMError("the Gaussian nodes' variances grow or shrink beyond the range of a float")


def _may_magnify(nodes: Ints, equations: Equations) -> bool:
    """Whether some column can outgrow its parents, or has far less noise than another."""
    inputs = np.repeat(nodes[:, INPUTS], nodes[:, CONFIGURATIONS] * nodes[:, WIDTH])
    gains = np.bincount(np.repeat(np.arange(len(inputs)), inputs), np.abs(equations.coefficients))
    return bool(gains.max() > 1 or equations.log_deviations.min() < equations.log_deviations.max() - 9)


def _part(job: Job, first: int, count: int) -> Job:
    return job._replace(**{name: getattr(job, name)[first : first + count] for name in _BY_CASE})


def _plain(array: Ints, dtype: type) -> Ints:
    """The array in the one form for which the kernel is compiled."""
    return array if array.flags.carray and array.dtype.type is dtype else np.array(array, dtype, order="C")


def _like_together(values: Floats, configurations: Ints) -> Ints:
    """An order of the cases by a hash of their gaps and configurations."""
    salt = np.full(values.shape[1], 0x5851F42D4C957F2D).cumprod()
    keys = np.isnan(values) @ salt
    if configurations.size:
        keys += configurations @ (salt[: configurations.shape[1]] >> 7)
    return np.argsort(keys, kind="stable")
