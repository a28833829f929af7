"""EM, against expected counts from enumeration and against the numbers that made the data."""

import pickle
from contextlib import contextmanager

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from networks import CASES, Enumeration, conditional, gappy_rows, random_network, row_evidence, with_wide_leaf
from numpy.testing import assert_allclose
from scipy import optimize, stats

import pgm_engine as pgm
from pgm_engine.learning import procedure

CLINIC = pgm.example("latent_class")
PATIENTS = pgm.sample(CLINIC, 1500, seed=0).drop(columns="condition")
COIN = {"states": ["a", "b"]}
PAIR = pgm.Network({"x": COIN, "y": COIN | {"parents": ["x"]}})


def mixture(count=2, **leaf):
    hidden = {"states": range(count), "hidden": True}
    return pgm.Network({"z": hidden, "x": {"type": "gaussian", "parents": ["z"], **leaf}})


def random_problem(seed, rows):
    rng = np.random.default_rng(seed)
    net, hidden = random_network(rng, rng.integers(2, 6), tiny=False), ["v0"][: seed % 2]
    net = with_wide_leaf(rng, net) if seed % 7 == 6 else net
    frame = gappy_rows(rng, net, rows, hidden)
    return net.with_nodes({name: {"hidden": True} for name in hidden}), frame, rng.uniform(0.5, 3, rows)


def assert_leaf_update(name, fitted, truths, weights):
    """Each configuration's weighted moments. Under a full covariance, a partly seen vector is completed."""
    net, full = truths[0].net, getattr(fitted, "form", None) == "full"
    seen = np.array([~np.isnan(truth.values(name)) for truth in truths])
    seen = seen | (full and seen.any(axis=1, keepdims=True))
    shares = np.array([w * truth.joint(net.parents[name]) for truth, w in zip(truths, weights, strict=True)])
    for index in np.ndindex(shares.shape[1:]):
        share = shares[:, *index, None] * seen
        if share.sum(axis=0).min() > 1e-6:
            parts = [conditional(net.cpds[name], index, truth.values(name)) for truth in truths]
            means, covariances = (np.array(x) for x in zip(*parts, strict=True))
            mean = np.average(means, 0, share)
            squares = covariances + (means - mean)[:, None] * (means - mean)[..., None]
            covariance = np.average(squares, 0, np.broadcast_to(share[..., None], squares.shape))
            found_mean, found = conditional(fitted, index, np.full(len(mean), np.nan))
            assert_allclose(found_mean, mean, atol=1e-8)
            if fitted.type == "gaussian":
                expected = covariance if full else np.diag(np.diag(covariance))
                floored = np.linalg.eigvalsh(expected).min() < 1e-3
                assert_allclose(found, expected, atol=1e-3 if floored else 1e-8)


def is_informed(truth, name):
    """Whether a node or any of its descendants has a value."""
    below = {name, *nx.descendants(truth.net.graph, name)} & truth.evidence.keys()
    return any(truth.net.states[v] or not np.isnan(truth.values(v)).all() for v in below)


def check_update(seed):
    net, frame, weights = random_problem(seed, 70 if seed % 5 == 0 else 20)
    found = pgm.fit(net, frame, weights=weights, max_iter=1, tol=0, restarts=1)
    truths = [Enumeration(net, row_evidence(net, row)) for row in frame.to_dict("records")]
    if found.trace[0] != pytest.approx(weights @ [truth.log_evidence for truth in truths]):
        assert has_twin_states(net)  # and so the start was perturbed
        return False
    for name, node in net.nodes.items():
        if node.discrete:
            pairs = zip(truths, weights, strict=True)
            counts = sum(w * is_informed(t, name) * t.joint([*node.parents, name]) for t, w in pairs)
            totals = counts.sum(axis=-1, keepdims=True)
            expected = np.divide(counts, totals, out=node.cpd.table.copy(), where=totals > 0)
            reached = found.cases[name] > 0  # any other row is put back as it was given
            assert_allclose(found.model.cpds[name].table[reached], expected[reached], atol=1e-10)
        else:
            assert_leaf_update(name, found.model.cpds[name], truths, weights)
    assert found.log_likelihood == pytest.approx(weights @ pgm.score(found.model, frame), abs=1e-5)
    return True


def has_twin_states(net):
    """Whether some parent has two states that all its children treat alike."""
    for name, states in net.states.items():
        slices = [
            np.moveaxis(array, node.parents.index(name), 0).reshape(len(states), -1)
            for node in net.nodes.values()
            for array in (node.cpd.parameters.values() if name in node.parents else ())
        ]
        if slices and len(np.unique(np.hstack(slices), axis=0)) < len(states):
            return True
    return False


def check_climb(seed):
    net, frame, weights = random_problem(seed, 600 if seed % 3 == 0 else 40)
    families = {cpd.type for cpd in net.cpds.values()}
    priors = [pgm.Dirichlet(1.5), pgm.Gamma(2, 1), pgm.NormalInverseWishart(0, 1, 6, 1)]
    prior = [None, priors, [pgm.BDeu(3), pgm.Normal(0, 4)]][seed // 2 % 3]
    prior = prior and [item for item in prior if item.family in families]
    found = pgm.fit(net, frame, prior, weights=weights, fresh=seed % 5 < 3, max_iter=12, tol=0, restarts=2)
    assert found.iterations == 12
    assert np.diff(found.trace).min() >= -1e-8 * (1 + np.abs(found.trace).max())
    assert found.log_likelihood == pytest.approx(weights @ pgm.score(found.model, frame), rel=1e-8, abs=1e-6)


def test_one_update_agrees_with_enumeration():
    seeds = range(CASES // 2)
    assert sum(map(check_update, seeds)) >= len(seeds) // 2  # the others had their starts perturbed


@pytest.mark.parametrize("seed", range(CASES // 2))
def test_the_objective_never_falls(seed):
    check_climb(seed)


def test_complete_data_is_counted_in_one_update():
    found = pgm.fit(PAIR, {"x": list("aaab"), "y": list("aabb")})
    assert_allclose(found.model.cpds["y"].table, [[2 / 3, 1 / 3], [0, 1]])
    assert (found.iterations, found.converged, found.free_parameters) == (1, True, 3)
    assert found.log_likelihood == pytest.approx(np.log([0.5, 0.5, 0.25, 0.25]).sum())
    assert found.bic == pytest.approx(-2 * found.log_likelihood + 3 * np.log(4))
    assert found.aic == pytest.approx(-2 * found.log_likelihood + 6)


@pytest.mark.parametrize("seed", range(3))
def test_a_hidden_class_is_found_from_nothing(seed):
    found = pgm.fit(CLINIC, PATIENTS, fresh=True, seed=seed)
    assert found.converged and found.log_likelihood > pgm.score(CLINIC, PATIENTS).sum()
    assert_allclose(found.model.cpds["temperature"].mean, [36.8, 38.1], atol=0.1)


def test_a_symmetric_start_is_escaped():
    found = pgm.fit(
        mixture(mean=37, variance=1).with_node("z", table=[0.5, 0.5]), {"x": [30, 31, 44, 45] * 9}
    )
    assert_allclose(np.sort(found.model.cpds["x"].mean), [30.5, 44.5])


def test_stopping_early_is_not_converging_and_a_seed_repeats():
    first, again = (pgm.fit(CLINIC, PATIENTS, fresh=True, max_iter=2, seed=5) for _ in range(2))
    assert (first.converged, first.iterations) == (False, 2) and "NOT converged" in repr(first)
    assert first.model == again.model == pickle.loads(pickle.dumps(first)).model


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_units_change_nothing(scale, shift):
    rng = np.random.default_rng(0)
    points = np.vstack([rng.normal(0, 1, (200, 2)), rng.normal([4, 1], 0.5, (100, 2))])
    points[rng.random(points.shape) < 0.1] = np.nan
    net = mixture(columns=["p", "q"])
    plain, moved = (
        pgm.fit(net, x, restarts=2).model.cpds["x"] for x in (points, points * [scale, 1] + [shift, 0])
    )
    assert_allclose((moved.mean - [shift, 0]) / [scale, 1], plain.mean, atol=1e-4)
    assert_allclose(moved.covariance / np.outer([scale, 1], [scale, 1]), plain.covariance, atol=1e-4)


def test_tight_clusters_far_apart_keep_their_own_variance():
    near, far = np.random.default_rng(0).normal([[0], [1e9]], [[1], [2]], (2, 300))
    found = pgm.fit(mixture(), np.concatenate([near, far])).model.cpds["x"]
    assert_allclose(found.mean, [near.mean(), far.mean()], rtol=0, atol=1e-5)
    assert_allclose(found.variance, [near.var(), far.var()], rtol=1e-5)


def test_a_state_does_not_collapse_onto_a_repeated_value():
    values = np.append(np.random.default_rng(0).normal([[0], [5]], 1, (2, 100)), [2.5] * 3)
    assert pgm.fit(mixture(), values).model.cpds["x"].variance.min() > 0.3


def test_missing_coordinates_reach_the_optimum_that_scipy_finds():
    rng = np.random.default_rng(0)
    points = rng.multivariate_normal([1, 2], [[1, 0.8], [0.8, 2]], 60)
    points[:20, 0] = points[45:, 1] = np.nan

    def loss(x):
        root = np.array([[x[2], 0], [x[3], x[4]]])
        covariance = root @ root.T
        total = stats.multivariate_normal.logpdf(points[20:45], x[:2], covariance).sum()
        total += stats.norm.logpdf(points[:20, 1], x[1], covariance[1, 1] ** 0.5).sum()
        return -total - stats.norm.logpdf(points[45:, 0], x[0], covariance[0, 0] ** 0.5).sum()

    best = optimize.minimize(loss, [1, 2, 1, 0.5, 1])
    found = pgm.fit(pgm.Network({"v": {"type": "gaussian", "columns": ["p", "q"]}}), points, tol=1e-13)
    assert found.log_likelihood == pytest.approx(-best.fun, abs=1e-6)
    assert_allclose(found.model.cpds["v"].mean, best.x[:2], atol=1e-4)


def test_a_weight_counts_as_repeats():
    frame = PATIENTS[:200].assign(n=np.arange(200) % 4)
    weighted = pgm.fit(CLINIC, frame, weights="n", max_iter=5, tol=0)
    repeated = pgm.fit(CLINIC, frame.loc[frame.index.repeat(frame["n"])], max_iter=5, tol=0)
    assert_allclose([*weighted.trace, weighted.bic], [*repeated.trace, repeated.bic])


def test_a_row_of_no_weight_has_no_say_even_in_the_start():
    values = np.random.default_rng(0).normal([[0], [6]], 1, (2, 100)).ravel()
    weighted = pgm.fit(mixture(), np.append(values, 1e12), weights=[1] * 200 + [0])
    assert_allclose(weighted.trace, pgm.fit(mixture(), values).trace)


def test_a_value_too_large_to_square_is_refused():
    with pytest.raises(pgm.DataError, match=r"'x' has the value -1e\+308"):
        pgm.fit(mixture(), [1, 2, -1e308])


def test_tied_nodes_pool_their_counts_and_fixed_ones_are_not_free():
    net = pgm.Network({"p": COIN, "q": {"same_as": "p"}, "r": COIN | {"table": [0.1, 0.9], "fixed": True}})
    found = pgm.fit(net, {"p": list("aa"), "q": list("ab"), "r": list("aa")}, fresh=True)
    assert [found.model.cpds[name].table.tolist() for name in "pqr"] == [[0.75, 0.25]] * 2 + [[0.1, 0.9]]
    assert found.free_parameters == 1


def test_a_given_zero_is_structural_until_forgotten():
    net = PAIR.with_node("y", table=[[1, 0], [0.5, 0.5]])
    found = pgm.fit(net, {"x": ["a", None, "b"], "y": list("abb")}, pgm.Dirichlet(3), restarts=4)
    assert found.model.cpds["y"].table[0].tolist() == [1, 0] and found.free_parameters == 2
    against = pd.DataFrame({"x": list("ba"), "y": list("bb")}, index=[10, 20])
    with pytest.raises(pgm.ImpossibleEvidenceError, match="row 20.*fresh=True"):
        pgm.fit(net, against)
    assert pgm.fit(net, against, fresh=True).model.cpds["y"].table[0].tolist() == [0, 1]


@pytest.mark.parametrize("skipped", [0, 50])
def test_rows_that_no_value_reached_are_reported(skipped):
    """Rows in which `y` is missing teach nothing about it, however many there are."""
    data = {"x": list("aaaa") + ["b"] * skipped, "y": list("aaab") + [None] * skipped}
    found = pgm.fit(PAIR, data)
    assert found.unreached == {"y": [{"x": "b"}]}
    assert_allclose(found.model.cpds["y"].table, [[0.75, 0.25], [0.75, 0.25]])
    assert_allclose(found.intervals("y").loc["b", "a"], [1, 0.5, 0.025, 0.975])
    given = pgm.fit(PAIR.with_node("y", table=[0.4, 0.6]), data)
    assert given.unreached == found.unreached and given.model.cpds["y"].table[1].tolist() == [0.4, 0.6]


def test_ctrl_c_leaves_the_best_fit_so_far(monkeypatch):
    @contextmanager
    def watcher(*_):
        def watch(run):
            if run.updates == 2:
                raise KeyboardInterrupt

        yield watch

    expected = pgm.fit(CLINIC, PATIENTS, max_iter=2, tol=0)
    monkeypatch.setattr(procedure, "watcher", watcher)
    with pytest.raises(pgm.Interrupted) as stop:
        pgm.fit(CLINIC, PATIENTS)
    assert stop.value.fit.model == expected.model and not stop.value.fit.converged


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"x": ["a"]}, {}, "no column for 'y'.*hidden: true"),
        ({"x": [None], "y": [None]}, {}, "no values to learn from"),
        ({"x": ["a"], "y": ["a"]}, {"weights": [-1]}, "row 0: a weight must be"),
        ({"x": ["a"], "y": ["a"]}, {"weights": [1, 2]}, "one number for each row"),
        (pd.DataFrame({"x": ["a", "b"], "y": "a"}), {"weights": pd.Series([1, 3], [1, 0])}, "another index"),
        ({"x": ["a"], "y": ["a"]}, {"max_iter": 1.5}, "max_iter must be a whole number"),
        ({"x": ["a"], "y": ["a"]}, {"tol": -1}, "tol must be"),
        ({"x": ["a"], "y": ["a"]}, {"restarts": 0}, "restarts must be"),
    ],
)
def test_a_fit_that_cannot_be_made_says_why(data, options, message):
    with pytest.raises(pgm.PGMError, match=message):
        pgm.fit(PAIR, data, **options)


def test_a_table_too_large_to_learn_is_refused():
    roots = {f"r{i}": {"states": range(10)} for i in range(12)}
    net = pgm.Network(roots | {"y": COIN | {"parents": list(roots)}})
    with pytest.raises(pgm.TooLargeError, match="2,000,000,000,000 table cells"):
        pgm.fit(net, {name: [1] for name in roots} | {"y": ["a"]})
