"""The Kalman engine against conditioning of the unrolled system, in floats or in exact fractions."""

import math
import os
import pickle
import tracemalloc
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pgm_engine import TooLargeError, set_threads
from pgm_engine.engines.kalman import engine, passes
from pgm_engine.engines.kalman.system import System, series, square_root
from pgm_engine.kernels.compiling.jit import one_off
from pgm_engine.kernels.kalman import filtering, smoother

CASES = int(os.environ.get("PGM_CASES", 40))


class Unrolled:
    """One sequence's variables as means and loadings on all of its noise, conditioned one value at a time."""

    def __init__(self, system, data, number=float):
        def exact(values):
            return np.vectorize(number, otypes=[float if number is float else object])(values)

        n, p, steps = system.states, system.sensors, len(data.y)
        k, m = system.state_noise.shape[2], system.sensor_noise.shape[2]
        basis = exact(np.eye(1 + steps * (k + m)))
        x, rows = exact(np.zeros((n, len(basis)))), []
        for t, r in enumerate(data.regimes):
            known, at = np.outer(exact(np.r_[1, data.inputs[t]]), basis[0]), 1 + t * (k + m)
            w = exact(system.state_noise[r]) @ basis[at : at + k]
            v = exact(system.sensor_noise[r]) @ basis[at + k : at + k + m]
            before, x = x, exact(system.transition[r]) @ x + exact(system.state_offsets[r]) @ known + w
            y = exact(system.observation[r]) @ x + exact(system.sensor_offsets[r]) @ known + v
            rows.append(np.vstack([known[:1], before, x, y, known[1:], w, v]))
        self.rows, self.shown = np.array(rows), slice(1 + n, 1 + 2 * n + p)
        self.steps, self.predicted, self.filtered = np.zeros(steps), [], []
        for t in range(steps):
            self.predicted.append(self.moments(t))
            for j in np.flatnonzero(~np.isnan(data.y[t])):
                row = self.rows[t, 1 + 2 * n + j].copy()
                variance, error = row[1:] @ row[1:], number(data.y[t, j]) - row[0]
                if variance > (1e-20 if number is float else 0):
                    self.steps[t] -= (math.log(2 * math.pi * variance) + error**2 / variance) / 2
                    row[0] = -error
                    self.rows -= (self.rows[..., 1:] @ row[1:] / variance)[..., None] * row
            self.filtered.append(self.moments(t))
        self.smoothed = [self.moments(t) for t in range(steps)]

    def moments(self, t):
        rows = self.rows[t, self.shown]
        return np.array([rows[:, 0], (rows[:, 1:] ** 2).sum(axis=1)], dtype=float)


def random_system(rng, n, p, inputs=0, regimes=2, singular=False):
    def sparse(*shape):
        return rng.normal(size=(regimes, *shape)) * (rng.random((regimes, *shape)) > 0.4 * singular)

    def noise(size):
        if rng.random() < 0.5:
            return sparse(size, rng.integers(1, size + 1) if singular else size + 1)
        return np.eye(size) * rng.choice([0.0 if singular else 2.0, 0.5, 1.0], (regimes, size, 1))

    transition = sparse(n, n) * 0.7 / np.sqrt(n)
    return System(transition, sparse(n, 1 + inputs), noise(n), sparse(p, n), sparse(p, 1 + inputs), noise(p))


def simulate(rng, system, lengths, gaps=0.0, regimes=None):
    bounds = np.r_[0, np.cumsum(lengths)]
    regimes = rng.integers(len(system.transition), size=bounds[-1]) if regimes is None else regimes
    u, y = rng.normal(size=(bounds[-1], system.inputs)), np.empty((bounds[-1], system.sensors))
    for t, r in enumerate(regimes):
        if t in bounds:
            x = np.zeros(system.states)
        known, f, g = np.r_[1, u[t]], system.state_noise[r], system.sensor_noise[r]
        x = system.transition[r] @ x + system.state_offsets[r] @ known + f @ rng.normal(size=f.shape[1])
        y[t] = system.observation[r] @ x + system.sensor_offsets[r] @ known + g @ rng.normal(size=g.shape[1])
    y[(rng.random(y.shape) < gaps) | (rng.random((len(y), 1)) < gaps / 2)] = np.nan
    return series(y, u, regimes, bounds)


def check(system, data, number=float, rtol=1e-7, atol=1e-7):
    truths = [
        Unrolled(system, series(data.y[a:b], data.inputs[a:b], data.regimes[a:b], [0, b - a]), number)
        for a, b in pairwise(data.bounds)
        if b > a
    ]
    totals = np.zeros(len(data.bounds) - 1)
    totals[np.diff(data.bounds) > 0] = [truth.steps.sum() for truth in truths]
    close = {"rtol": rtol, "atol": atol}
    assert_allclose(engine.log_likelihoods(system, data), totals, **close)
    assert_allclose(engine.step_log_likelihoods(system, data), np.hstack([t.steps for t in truths]), **close)
    for name in "predicted", "filtered", "smoothed":
        found, expected = getattr(engine, name)(system, data), np.vstack([getattr(t, name) for t in truths])
        assert_allclose(found.log_likelihoods, totals, **close)
        assert_allclose(np.stack(found[1:], axis=1), expected, err_msg=name, **close)
    return [row for truth in truths for row in truth.rows]


def check_moments(rng, system, data, rows):
    size, regimes = len(rows[0]), len(system.transition)
    centres, weights = rng.normal(size=(regimes, size)), rng.random(len(data.bounds) - 1)
    families = [engine.Family(range(size)), engine.Family(rng.permutation(size)[:3], [0])]
    found = engine.expected_moments(system, data, families, centres, weights)[1]
    rows = [np.c_[row[:, 0] - centres[r], row[:, 1:]] for row, r in zip(rows, data.regimes, strict=True)]
    each = np.array([row @ row.T for row in rows]) * np.repeat(weights, np.diff(data.bounds))[:, None, None]
    for family, moments, counted in zip(families, found, (True, ~np.isnan(data.y[:, 0])), strict=True):
        expected = np.array([each[(data.regimes == r) & counted].sum(axis=0) for r in range(regimes)])
        assert_allclose(moments, expected[:, family.columns][:, :, family.columns], rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("seed", range(CASES))
def test_every_answer_matches_the_unrolled_system(seed):
    rng = np.random.default_rng(seed)
    system = random_system(rng, *rng.integers(1, 7, 2), rng.integers(3), singular=seed % 2)
    data = simulate(rng, system, [5, 0, 5, 5], gaps=rng.choice([0, 0.3]))
    check_moments(rng, system, data, check(system, data))


@pytest.mark.parametrize("singular", [False, True])
@pytest.mark.parametrize("stretches", [False, True])
def test_steady_stretches_and_checkpoints_change_nothing(singular, stretches, monkeypatch):
    if stretches:
        monkeypatch.setattr(passes, "_ARRAY_BYTES", 2000)
        monkeypatch.setattr(passes, "_LEAST_ARRAYS", 4)
    rng = np.random.default_rng(3)
    system = random_system(rng, 3, 2, singular=singular)
    data = simulate(rng, system, [100, 30], regimes=(np.arange(130) % 100 == 0).astype(int))
    data.y[[40, 75, 120], 0] = np.nan
    if stretches:
        data.y[rng.random(data.y.shape) < 0.2] = np.nan
    check_moments(rng, system, data, check(system, data, rtol=1e-10, atol=1e-10))
    job = passes.Passes(system, data, passes.SMOOTHER)
    if not stretches:
        job.stretch(0, 130, job.belief(), trace := job.trace(whole=True))
        assert len(set(trace.path)) < 80


@pytest.mark.parametrize(("n", "p", "lanes"), [(1, 1, 1), (18, 3, 16)])
def test_other_lengths_of_vector(n, p, lanes, monkeypatch):
    """Uncompiled, as each length would take seconds to compile."""
    monkeypatch.setattr(passes, "_SPECIAL_WORK", 0)
    for kernel in filtering.forward, smoother.backward:
        monkeypatch.setattr(kernel, "sized", lambda work, kernel=kernel: kernel.python)
    rng = np.random.default_rng(0)
    system = random_system(rng, n, p)
    data = simulate(rng, system, [3], gaps=0.2)
    assert len(passes.Passes(system, data, passes.FILTER).lanes) == lanes
    check_moments(rng, system, data, check(system, data))


def structural(transition, noise, observation, sensor_noise, prior, level=0.0):
    """Regime 0 is the first step."""
    n, p = len(transition), len(observation)
    return System(
        np.array([np.zeros((n, n)), transition], dtype=float),
        np.array([np.eye(n, 1) * level, np.zeros((n, 1))]),
        np.array([np.eye(n) * np.sqrt(prior), np.diag(noise)], dtype=float),
        np.array([observation] * 2, dtype=float),
        np.zeros((2, p, 1)),
        np.array([np.diag(sensor_noise)] * 2, dtype=float),
    )


def one_sequence(y):
    y = np.array(y, dtype=float).reshape(len(y), -1)
    return series(y, None, np.arange(len(y)) > 0, [0, len(y)])


@pytest.mark.parametrize("prior", [1e7, 1e12, 1e20])
@pytest.mark.parametrize("noise", [[1, 0.5, 0.25, 0], [1, 0, 0, 0]])
def test_vague_priors_keep_their_digits(prior, noise):
    trend_and_season = [[1, 1, 0, 0], [0, 1, 0, 0], [0, 0, -1, -1], [0, 0, 1, 0]]
    system = structural(trend_and_season, noise, [[1, 0, 1, 0]], [1], prior)
    data = one_sequence([np.nan, 3, 1, np.nan, 4, 1, 5, 9])
    truth = Unrolled(system, data, Fraction)
    found = engine.smoothed(system, data)
    assert_allclose(np.stack(found[1:], axis=1), truth.smoothed, rtol=1e-11 + prior * 1e-28, atol=1e-11)
    assert_allclose(found.log_likelihoods, truth.steps.sum(), rtol=1e-12)


def test_moments_keep_their_digits_far_from_zero():
    walk = np.round(np.cumsum(np.random.default_rng(0).normal(size=500)) * 64) / 64
    family = [engine.Family([0, 1, 4, 5])]
    near, far = (
        engine.expected_moments(
            structural([[1]], [1], [[1]], [1], 1e7, level),
            one_sequence(walk + level),
            family,
            np.array([0, level, level, level, 0, 0]),
        )
        for level in (0, 1e9)
    )
    assert_allclose(far[0], near[0], rtol=1e-7)
    assert_allclose(far[1][0][1], near[1][0][1], rtol=1e-6, atol=1e-3)


def test_implied_evidence_is_certain_and_a_contradiction_impossible():
    system = structural(np.eye(2), [0, 0], [[0.1, 0.7], [1, 0]], [0, 0], 3.0, level=5.3)
    seen = [[0.3, np.nan], [0.3, np.nan], [0.3, 0], [0.3, 0], [0.3, 1e-6]]
    steps = engine.step_log_likelihoods(system, one_sequence(seen))
    assert np.isfinite(steps[[0, 2]]).all()
    assert_array_equal(steps[[1, 3, 4]], [0, 0, -np.inf])


def test_draws_have_the_joint_posterior():
    rng = np.random.default_rng(5)
    system = random_system(rng, 3, 2, singular=True)
    data = simulate(rng, system, [4], gaps=0.4)
    truth, count = Unrolled(system, data), 40_000
    rows = truth.rows[:, truth.shown].reshape(20, -1)
    paths = engine.draws(system, data, count, rng)[1].reshape(count, 20)
    covariance = rows[:, 1:] @ rows[:, 1:].T
    deviations = np.sqrt(covariance.diagonal()) + 1e-9
    assert (deviations > 0.1).sum() > 5
    assert np.abs((paths.mean(axis=0) - rows[:, 0]) / deviations).max() < 0.03
    assert np.abs((np.cov(paths.T) - covariance) / np.outer(deviations, deviations)).max() < 0.04


def test_online_steps_are_the_filters():
    rng = np.random.default_rng(1)
    system = random_system(rng, 3, 2, inputs=1)
    data = simulate(rng, system, [6], gaps=0.3)
    truth, online = Unrolled(system, data), engine.Online(system)
    belief = online.start()
    for t in range(6):
        with one_off():
            belief, step, moments = online.advance(belief, data.y[t], data.inputs[t], data.regimes[t])
        online, belief = pickle.loads(pickle.dumps((online, belief)))
        assert_allclose([step, *moments.flat], [truth.steps[t], *truth.filtered[t].flat], atol=1e-10)


def test_square_roots_keep_rank_and_scale():
    factor = np.random.default_rng(0).normal(size=(50, 5, 3)) * np.array([1e6, 1, 0, 1e-6, 1])[:, None]
    covariances = factor @ factor.transpose(0, 2, 1)
    roots = square_root(covariances)
    assert_allclose(roots @ roots.transpose(0, 2, 1), covariances, rtol=1e-9)
    assert not roots[:, :, 3:].any()


def test_threads_change_nothing_and_memory_is_as_stated():
    rng = np.random.default_rng(2)
    system, y = random_system(rng, 4, 2), rng.normal(size=(60_000, 2))
    y[rng.random(y.shape) < 0.1] = np.nan
    data = series(y, None, np.zeros(len(y)), [0, *range(40_000, 60_001, 100)])
    try:
        set_threads(3)
        expected = engine.smoothed(system, data)
        set_threads(1)
        with pytest.raises(TooLargeError) as refusal:
            engine.smoothed(system, data, memory_limit=1e6)
        tracemalloc.start()
        found = engine.smoothed(system, data, memory_limit=refusal.value.needed)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        set_threads(None)
    assert peak <= refusal.value.needed < 45e6  # an array for each step would take 58 MB
    assert_allclose(found.log_likelihoods, engine.log_likelihoods(system, data), rtol=1e-12)
    for ours, theirs in zip(found, expected, strict=True):
        assert_array_equal(ours, theirs)
