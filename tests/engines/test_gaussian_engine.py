"""The Gaussian engine, against conditioning the dense joint distribution in exact fractions."""

import math
import os
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pgm_engine as pgm
from pgm_engine.engines.gaussian import engine as engine_module
from pgm_engine.engines.gaussian.engine import Cases, Engine, Numbers
from pgm_engine.engines.gaussian.layout import Layout, Shape

NETWORKS = int(os.environ.get("PGM_CASES", 60))
fractions = np.vectorize(Fraction, otypes=[object])


def bound(shapes, numbers):
    """`numbers` has each node's (means, coefficients, origin, covariances)."""
    packed = (np.concatenate([np.ravel(part) for part in parts]) for parts in zip(*numbers, strict=True))
    return Engine(Layout(shapes), Numbers(*packed))


def scalars(*nodes):
    """Shapes and numbers from (mean, variance, {parent: coefficient})."""
    shapes = [Shape(1, list(slopes)) for _, _, slopes in nodes]
    return shapes, [
        (np.array([[m]]), np.array([[list(b.values())]]), np.zeros(len(b)), np.array([[[v]]]))
        for m, v, b in nodes
    ]


def columns_of(shapes, nodes):
    starts = np.cumsum([0, *(shape.width for shape in shapes)])
    return [column for v in nodes for column in range(starts[v], starts[v + 1])]


def dense(shapes, numbers, values, chosen=None, fixed=()):
    """The log-likelihood, the count of implied values, the mean and the covariance, column by column."""
    mean, covariance = fractions(np.zeros(len(values))), fractions(np.zeros((len(values),) * 2))
    seen = []
    for v, shape in enumerate(shapes):
        own, parents = columns_of(shapes, [v]), columns_of(shapes, shape.parents)
        if v in fixed or not shape.configurations:
            mean[own] = fractions(values[own])
            continue
        means, slopes, origin, noise = (fractions(np.asarray(part, float)) for part in numbers[v])
        k = 0 if chosen is None else chosen[v]
        mean[own] = means[k] + slopes[k] @ (mean[parents] - origin)
        covariance[own] = slopes[k] @ covariance[parents]
        covariance[:, own] = covariance[own].T
        covariance[np.ix_(own, own)] = slopes[k] @ covariance[np.ix_(parents, own)] + noise[k]
        seen += [column for column in own if not np.isnan(values[column])]
    log_p, implied = 0.0, 0
    for column in seen:
        error, variance = Fraction(values[column]) - mean[column], covariance[column, column]
        if variance:
            log_p -= (math.log(2 * math.pi * variance) + error**2 / variance) / 2
            gain = covariance[column] / variance
            mean, covariance = mean + gain * error, covariance - np.outer(gain, covariance[column])
        else:
            log_p, implied = -np.inf if error else log_p, implied + 1
    return log_p, implied, mean.astype(float), covariance.astype(float)


def random_problem(rng):
    """Numbers are multiples of a quarter, so that floats hold exact functions of them exactly."""

    def quarters(*shape):
        return rng.integers(-6, 7, shape) / 4

    shapes, numbers, singular = [], [], rng.random() < 0.6
    for v in range(rng.integers(1, 9)):
        d, k = int(rng.choice([1, 1, 1, 2, 3])), int(rng.choice([0, 1, 1, 1, 2, 4]))
        shapes.append(Shape(d, rng.permutation(v)[: rng.integers(4) if k else 0].tolist(), k))
        p, root = len(columns_of(shapes, shapes[v].parents)), quarters(k, d, d)
        root = root * (rng.random((k, 1, d)) < 0.6) if singular else np.tril(root) + 2 * np.eye(d)
        numbers.append((quarters(k, d), quarters(k, d, p), quarters(p), root @ root.transpose(0, 2, 1), root))
    k = np.array([shape.configurations for shape in shapes])
    components = rng.integers(2, size=(rng.integers(1, 4), len(k))) * (k > 1)
    configurations = (2 * rng.integers(2, size=(2, len(k))) * (k > 2))[[0, 1, 0]]
    intervened = rng.random(len(k)) < 0.1
    values = quarters(3, sum(shape.width for shape in shapes))
    for row, chosen in zip(values, configurations + components[0], strict=True):
        for v in np.flatnonzero((k > 0) & ~intervened):
            means, slopes, origin, _, root = numbers[v]
            parents, noise = row[columns_of(shapes, shapes[v].parents)], quarters(shapes[v].width)
            c = chosen[v]
            row[columns_of(shapes, [v])] = means[c] + slopes[c] @ (parents - origin) + root[c] @ noise
    gaps = (rng.random((2, values.shape[1])) < rng.uniform(0.2, 0.8))[[0, 1, 0]]
    gaps[:, columns_of(shapes, np.flatnonzero((k == 0) | intervened))] = False
    cases = Cases(np.where(gaps, np.nan, values), configurations, components, intervened)
    return shapes, [parts[:4] for parts in numbers], cases


def expected_products(shapes, numbers, v, k, mean, covariance):
    means, slopes, origin, _ = numbers[v]
    parents, pick = columns_of(shapes, shapes[v].parents), np.eye(len(mean))
    linear = np.vstack([0 * mean, pick[parents], pick[columns_of(shapes, [v])] - slopes[k] @ pick[parents]])
    u = linear @ mean + np.concatenate([[1], -origin, slopes[k] @ origin - means[k]])
    return np.outer(u, u) + linear @ covariance @ linear.T


class Basis:
    """Stands in for a generator, so that the draws' products sum to the covariance."""

    def standard_normal(self, shape):
        return np.eye(*shape)


def test_every_answer_matches_dense_conditioning():
    met = dict.fromkeys(["contradicted", "implied", "outweighed", "mixed", "barren"], 0)
    for seed in range(NETWORKS):
        rng = np.random.default_rng(seed)
        shapes, numbers, cases = random_problem(rng)
        engine, fixed = bound(shapes, numbers), np.flatnonzero(cases.intervened)
        close = {"atol": 1e-8, "rtol": 1e-8, "err_msg": f"seed {seed}"}
        weights = rng.random((3, len(cases.components))) * (rng.random((3, len(cases.components))) < 0.8)
        weights[:, 0] += 0.1
        log_likelihood, moments = engine.log_likelihood(cases, weights > 0), engine.moments(cases, weights)
        sums = np.zeros(engine.layout.statistics)
        for n, values in enumerate(cases.values):
            chosen = cases.configurations[n] + cases.components
            truths = [dense(shapes, numbers, values, k, fixed) for k in chosen]
            log_p, implied, means, covariances = map(np.array, zip(*truths, strict=True))
            met["contradicted"] += np.isinf(log_p).any()
            log_p[weights[n] == 0] = -np.inf
            possible = np.isfinite(log_p)
            best = implied == implied[possible].max()
            assert_allclose(moments.log_likelihood[n], log_p, **close)
            assert_allclose(log_likelihood[n], np.where(best, log_p, -np.inf), **close)
            met["implied"] += implied[0] > 0
            met["outweighed"] += (possible & ~best).any()
            met["mixed"] += possible.sum() > 1

            shares = weights[n] * possible / (weights[n] @ possible)
            mean = shares @ means
            covariance = np.tensordot(shares, covariances, 1) + (shares * (means - mean).T) @ (means - mean)
            assert_allclose([moments.means[n], moments.variances[n]], [mean, covariance.diagonal()], **close)
            case = cases._replace(values=values[None], configurations=cases.configurations[[n]])
            some = rng.permutation(len(values))[:4]
            joint = engine.joint(case, some, shares)
            assert_allclose(joint[0], mean[some], **close)
            assert_allclose(joint[1], covariance[np.ix_(some, some)], **close)
            assert_allclose(
                engine.moments(case.under(np.flatnonzero(possible))).means, means[possible], **close
            )
            draws = engine.sample(case, np.zeros(len(values), int), Basis()) - means[0]
            assert_allclose(draws.T @ draws, covariances[0], **close)

            needed = {v for v in range(len(shapes)) if not np.isnan(values[columns_of(shapes, [v])]).all()}
            for v in reversed(range(len(shapes))):
                met["barren"] += v not in needed
                if v in needed and v not in fixed and shapes[v].configurations:
                    needed.update(shapes[v].parents)
                    for c in np.flatnonzero(possible):
                        products = expected_products(
                            shapes, numbers, v, chosen[c, v], means[c], covariances[c]
                        )
                        engine.layout.statistics_of(sums, v)[chosen[c, v]] += weights[n, c] * products
        assert_allclose(engine.statistics(cases, weights)[1], sums, **close)
    assert min(met.values()) >= 2, met


@pytest.mark.parametrize("vague", [1e7, 1e14, 1e20])
def test_vague_priors_and_values_far_from_zero(vague):
    """Only the sum of the two vague nodes is measured, so a covariance matrix would lose its variance."""
    nodes = [(0, vague, {}), (0, vague, {}), (0, 0.5, {0: 1, 1: 1}), (0, 0, {2: 1}), (3, 2, {3: 1})]
    shapes, numbers = scalars(*nodes, (0, 1, {2: 1}), (0, 1, {4: 1}), (0, 1, {0: 1, 1: 1}))
    values = 1e9 + np.array([*[np.nan] * 5, 1.25, 2.5, np.nan])
    log_p, _, mean, covariance = dense(shapes, numbers, values)
    found = bound(shapes, numbers).moments(Cases(values[None]))
    assert found.log_likelihood[0, 0] == pytest.approx(log_p, rel=1e-12)
    assert_allclose(found.means[0, 2:], mean[2:], rtol=3e-16)
    assert_allclose(found.variances[0], covariance.diagonal(), rtol=1e-9)


def test_an_exact_function_forgives_rounding_and_no_more():
    engine = bound(*scalars((0, 1, {}), (0, 1, {}), (0, 0, {0: 0.1, 1: 0.7}), (0, 0, {0: 0.3, 1: 2.1})))
    values = np.array([[np.nan, np.nan, 0.1, 0.3], [np.nan, np.nan, 0.1, 0.3 + 1e-9]])
    assert_allclose(engine.log_likelihood(Cases(values))[:, 0], [-math.log(math.pi) / 2 - 0.01, -np.inf])


def test_a_long_exact_chain_keeps_its_start():
    engine = bound(*scalars((5, 1, {}), *((1, 0, {v: 0.5}) for v in range(2000))))
    found = engine.moments(Cases(np.full((1, 2001), np.nan)))
    assert_allclose(found.means[0], 2 + 3 * 0.5 ** np.arange(2001))
    assert_allclose(found.variances[0, :100], 0.25 ** np.arange(100))


def grid(side):
    """Each node has an observed child."""
    slopes = [{v - side: 0.4} if v >= side else {} for v in range(side**2)]
    hidden = [(0.1, 1, up | ({v - 1: 0.5} if v % side else {})) for v, up in enumerate(slopes)]
    return [*hidden, *((0, 2, {v: 1}) for v in range(side**2))]


def test_a_grid_matches_its_precision_matrix():
    nodes, n = grid(18), 18**2
    seen, rows = np.random.default_rng(0).normal(size=n), np.eye(n)
    for v, (_, _, slopes) in enumerate(nodes[:n]):
        rows[v, list(slopes)] = -np.array(list(slopes.values()))
    covariance = np.linalg.inv(rows.T @ rows + np.eye(n) / 2)
    engine = bound(*scalars(*nodes))
    found = engine.moments(Cases(np.append(np.full(n, np.nan), seen)[None]))
    assert_allclose(found.means[0, :n], covariance @ (0.1 * rows.sum(axis=0) + seen / 2))
    assert_allclose(found.variances[0, :n], covariance.diagonal())
    assert engine.layout.widest < 3 * 18


def test_a_plan_over_the_limit_is_refused():
    with pytest.raises(pgm.TooLargeError, match="Gaussian nodes"):
        Layout([Shape(10**5), Shape(10**5, [0])], memory_limit=1e9)


def test_a_given_node_needs_its_value():
    engine = Engine(Layout([Shape(1, (), 0), Shape(1, [0])]), Numbers([0], [1], [0], [1]))
    with pytest.raises(pgm.PGMError, match="has no value"):
        engine.log_likelihood(Cases(np.array([[np.nan, 1.0]])))


def test_chunks_add_up_and_ignore_the_thread_count(monkeypatch):
    engine, rng = bound(*scalars(*grid(2))), np.random.default_rng(0)
    cases = Cases(np.where(rng.random((500, 8)) < 0.1, np.nan, rng.normal(size=(500, 8))))
    whole = engine.statistics(cases)
    monkeypatch.setattr(engine_module, "_CHUNK_WORK", 1)
    found = []
    for threads in ("1", "3"):
        monkeypatch.setenv("PGM_THREADS", threads)
        found.append(engine.statistics(cases))
    for one, several, unsplit in zip(*found, whole, strict=True):
        assert_array_equal(one, several)
        assert_allclose(one, unsplit)


@pytest.mark.parametrize(("gain", "variance"), [(0.5, 0), (1.5, 1)])
def test_coupled_chains_that_shrink_or_grow_keep_their_start(gain, variance):
    pairs = [{v - v % 2: gain, v - v % 2 + 1: 0.25 - v % 2} for v in range(600)]
    engine = bound(*scalars((5, 1, {}), (7, 3, {}), *((1, variance, slopes) for slopes in pairs)))
    found = engine.moments(Cases(np.full((1, 602), np.nan)))
    assert_allclose([found.means[0, :2], found.variances[0, :2]], [[5, 7], [1, 3]])


def test_a_mesh_that_rounding_would_swamp_is_refused_until_it_is_observed():
    nodes = [(1, 1, dict.fromkeys(slopes, 1)) for _, _, slopes in grid(45)]
    engine, values = bound(*scalars(*nodes)), np.full((1, len(nodes)), np.nan)
    with pytest.raises(pgm.PGMError, match="rounding would swamp"):
        engine.moments(Cases(values))
    values[0, 45**2 :] = 0
    assert engine.moments(Cases(values)).variances.max() < 1
