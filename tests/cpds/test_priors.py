"""Each conjugate prior, against its closed form and against SciPy's distributions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import pgm_engine as pgm
from pgm_engine.cpds.families.gaussian import estimation

PAIR = pgm.Network({"x": {"states": ["a", "b"]}, "y": {"states": ["u", "v", "w"], "parents": ["x"]}})
ROWS = pd.DataFrame({"x": list("aaaabb"), "y": list("uuuvww")})
COUNTS = np.array([[3, 1, 0], [0, 0, 2]])
CELLS = np.array([[2, 3, 4], [5, 6, 7]])
EXPERT = PAIR.with_nodes({"x": {"table": [0.5, 0.5]}, "y": {"table": CELLS / CELLS.sum(1, keepdims=True)}})
POINTS = np.random.default_rng(0).normal([3, -1], [2, 0.5], (9, 2))
VISITS = np.array([0, 4, 2, 7, 1])
SCALE = np.array([[2, 0.5], [0.5, 1]])


def leaf(type="gaussian", **fields):
    return pgm.Network({"v": {"type": type, **fields}})


def normalised(table):
    return table / table.sum(axis=-1, keepdims=True)


def wishart_update(points, mean, kappa, dof, scale):
    n, gap = len(points), points.mean(axis=0) - mean
    centred = points - points.mean(axis=0)
    scale = scale + centred.T @ centred + kappa * n / (kappa + n) * np.outer(gap, gap)
    return mean + n * gap / (kappa + n), kappa + n, dof + n, scale


@pytest.mark.parametrize(
    ("prior", "estimate", "added"),
    [
        (None, None, 0),
        (pgm.Dirichlet(3), None, 2),
        (pgm.Dirichlet(3), "mean", 3),
        (pgm.Dirichlet(0.5, estimate="mean"), None, 0.5),
        (pgm.Dirichlet({"y": CELLS}), None, CELLS - 1),
        (pgm.Dirichlet({"y": {"b": {"w": 7, "v": 6, "u": 5}, "a": [2, 3, 4]}}), "mean", CELLS),
        ({"y": pgm.Dirichlet(pd.DataFrame(CELLS, list("ab"), list("uvw")).iloc[::-1, ::-1])}, "mean", CELLS),
        ([pgm.BDeu(100), {"y": pgm.Dirichlet(2)}], None, 1),
        (pgm.BDeu(12), None, 2),
        (pgm.BDeu(12), "map", 1),
        (pgm.Expert(10, EXPERT), None, 10 * normalised(CELLS)),
    ],
)
def test_a_dirichlet_adds_to_the_counts(prior, estimate, added):
    found = pgm.fit(PAIR, ROWS, prior, estimate=estimate)
    assert_allclose(found.model.cpds["y"].table, normalised(COUNTS + added))


def test_a_node_s_own_prior_and_the_model_s_own_tables():
    own = pgm.fit(PAIR.with_node("y", prior=CELLS), ROWS, pgm.Dirichlet(2)).model
    assert_allclose(own.cpds["y"].table, normalised(COUNTS + CELLS - 1))
    assert_allclose(own.cpds["x"].table, [5 / 8, 3 / 8])
    assert_allclose(pgm.fit(EXPERT, ROWS, pgm.Expert(4)).model.cpds["x"].table, [0.6, 0.4])


def test_the_trace_adds_the_prior_s_term():
    found = pgm.fit(PAIR, ROWS, pgm.Dirichlet(3))
    term = sum(2 * np.log(cpd.table).sum() for cpd in found.model.cpds.values())
    assert found.trace[-1] == pytest.approx(found.log_likelihood + term)


def test_credible_intervals_are_those_of_each_cell_s_beta():
    cells = pgm.fit(PAIR, ROWS, pgm.Dirichlet(2)).intervals("y", 0.9)
    assert_allclose(cells.loc["a", "u"], [5, 0.5, *stats.beta.interval(0.9, 5, 5)])
    assert_allclose(cells.loc["b", "v"], [2, 0.25, *stats.beta.interval(0.9, 2, 6)])


@pytest.mark.parametrize(("estimate", "rate"), [("map", 16 / 7), ("mean", 17 / 7)])
def test_a_gamma_on_a_rate(estimate, rate):
    found = pgm.fit(leaf("poisson"), VISITS, pgm.Gamma(3, 2), estimate=estimate)
    assert found.model.cpds["v"].rate == pytest.approx(rate)
    assert_allclose(found.posterior["v"].interval(), stats.gamma.interval(0.95, 17, scale=1 / 7))


@pytest.mark.parametrize("fresh", [False, True])
def test_a_normal_on_the_mean_with_a_known_variance(fresh):
    x = POINTS[:, 0]
    found = pgm.fit(leaf(variance=4), x, pgm.Normal(1, 0.5, known_variance=True), fresh=fresh)
    precision, cpd = 2 + len(x) / 4, found.model.cpds["v"]
    assert_allclose([cpd.mean, cpd.variance], [(2 + x.sum() / 4) / precision, 4])
    assert (found.posterior["v"].variance, found.free_parameters) == (pytest.approx(1 / precision), 1)


def test_a_normal_on_the_mean_while_the_variance_is_learned():
    x = POINTS[:, 0]
    best = optimize.minimize(
        lambda p: -stats.norm.logpdf(x, *p).sum() - stats.norm.logpdf(p[0], 1, 0.5), [2, 2]
    )
    cpd = pgm.fit(leaf(), x, pgm.Normal(1, 0.25)).model.cpds["v"]
    assert_allclose([cpd.mean, cpd.variance**0.5], best.x, atol=1e-4)


@pytest.mark.parametrize("estimate", ["map", "mean"])
def test_a_normal_inverse_wishart(estimate):
    mean, kappa, dof, scale = wishart_update(POINTS, np.array([1, 0]), 2, 5, SCALE)
    full = pgm.fit(
        leaf(columns=["p", "q"]), POINTS, pgm.NormalInverseWishart([1, 0], 2, 5, SCALE), estimate=estimate
    )
    cpd, after = full.model.cpds["v"], full.posterior["v"]
    assert_allclose(cpd.mean, mean)
    assert_allclose(
        cpd.covariance, scale / (dof + 4) if estimate == "map" else stats.invwishart.mean(dof, scale)
    )
    assert_allclose([after.kappa, after.dof, *after.scale.ravel()], [kappa, dof, *scale.ravel()])
    prior = pgm.NormalInverseWishart([1, 0], 2, 5, np.diag(SCALE), estimate=estimate)
    diagonal = pgm.fit(leaf(columns=["p", "q"], covariance="diagonal"), POINTS, prior).model.cpds["v"]
    assert_allclose(diagonal.variance, np.diag(scale) / (dof + 3 if estimate == "map" else dof - 2))


@pytest.mark.parametrize(
    ("net", "data", "prior"),
    [
        (PAIR, ROWS, pgm.Dirichlet(2)),
        (PAIR, ROWS, pgm.BDeu(1)),
        (PAIR, ROWS, None),
        (leaf("poisson"), VISITS, pgm.Gamma(3, 2)),
        (leaf(), POINTS[:, 0], pgm.NormalInverseWishart(0, 1, 3, 2, estimate="mean")),
        (leaf(), POINTS[:, 0], None),
        (leaf(columns=["p", "q"]), POINTS, pgm.NormalInverseWishart(0, 1, 3, SCALE)),
        (leaf(columns=["p", "q"], covariance="diagonal"), POINTS, pgm.NormalInverseWishart(0, 1, 3, 2)),
        (leaf(columns=["p", "q"], covariance=SCALE), POINTS, pgm.Normal(0, 2, known_variance=True)),
        (leaf(columns=["p", "q"], variance=[1, 2]), POINTS, pgm.Normal(0, 2, known_variance=True)),
    ],
)
def test_two_batches_equal_one(net, data, prior):
    second = pgm.fit(net, data[3:], pgm.fit(net, data[:3], prior).posterior).model
    for name, cpd in pgm.fit(net, data, prior).model.cpds.items():
        for key, values in cpd.parameters.items():
            assert_allclose(second.cpds[name].parameters[key], values, atol=1e-12)


def test_a_posterior_is_not_laid_over_other_states():
    net = pgm.Network({"v": {}})
    with pytest.raises(pgm.PGMError, match=r"learned for the states \('a', 'b'\), not \('b', 'c'\)"):
        pgm.fit(net, list("bc"), pgm.fit(net, list("aab")).posterior)


def test_an_expert_s_zero_adds_nothing_but_the_data_may_fill_it():
    expert = EXPERT.with_node("y", table=[1, 0, 0])
    table = pgm.fit(PAIR, ROWS, pgm.Expert(4, expert)).model.cpds["y"].table
    assert table[0].tolist() == [7 / 8, 1 / 8, 0]


def test_the_marginal_likelihood_of_tables_predicts_each_row_from_those_before():
    x, y, total = np.full(2, 3 / 2), np.full((2, 3), 3 / 6), 0
    for i, j in zip([0, 0, 0, 0, 1, 1], [0, 0, 0, 1, 2, 2], strict=True):
        total += np.log(normalised(x)[i] * normalised(y)[i, j])
        x[i] += 1
        y[i, j] += 1
    assert pgm.marginal_likelihood(PAIR, ROWS, pgm.BDeu(3)) == pytest.approx(total)


def test_the_marginal_likelihood_of_counts_is_a_chain_of_negative_binomials():
    shapes, rates = 0.5 + np.cumsum(VISITS) - VISITS, 2 + np.arange(len(VISITS))
    total = stats.nbinom.logpmf(VISITS, shapes, rates / (rates + 1)).sum()
    assert pgm.marginal_likelihood(leaf("poisson"), VISITS, pgm.Gamma(0.5, 2)) == pytest.approx(total)


@pytest.mark.parametrize(("width", "dof"), [(1, 0.5), (1, 4), (2, 1.5), (2, 6)])
def test_the_marginal_likelihood_of_points_is_a_chain_of_student_distributions(width, dof):
    points, scale = POINTS[:, :width], SCALE[:width, :width]
    state, total = (np.zeros(width), 2, dof, scale), 0
    for point in points:
        mean, kappa, free, spread = state[0], state[1], state[2] - width + 1, state[3]
        total += stats.multivariate_t.logpdf(point, mean, spread * (kappa + 1) / (kappa * free), free)
        state = wishart_update(point[None], *state)
    net = leaf(columns=["p", "q"]) if width == 2 else leaf()
    prior = pgm.NormalInverseWishart(0, 2, dof, scale.squeeze())
    assert pgm.marginal_likelihood(net, points, prior) == pytest.approx(total)


def test_the_marginal_likelihood_follows_a_change_of_units():
    net, units = leaf(columns=["p", "q"]), np.array([1e8, 1e-4])
    plain = pgm.marginal_likelihood(net, POINTS, pgm.NormalInverseWishart(0, 2, 4, SCALE))
    prior = pgm.NormalInverseWishart(0, 2, 4, SCALE * np.outer(units, units))
    assert pgm.marginal_likelihood(net, POINTS * units, prior) == pytest.approx(plain - 9 * np.log(1e4))


def test_the_marginal_likelihood_with_a_known_variance_is_one_joint_normal():
    total = stats.multivariate_normal.logpdf(POINTS[:, 0], np.ones(9), 4 * np.eye(9) + 0.5)
    prior = pgm.Normal(1, 0.5, known_variance=True)
    assert pgm.marginal_likelihood(leaf(variance=4), POINTS[:, 0], prior) == pytest.approx(total)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pgm.fit(PAIR, ROWS, pgm.Dirichlet(0.5)), "no mode; use estimate='mean'"),
        (lambda: pgm.fit(leaf("poisson"), VISITS, pgm.Gamma(0.5, 1)), "no mode; use estimate='mean'"),
        (lambda: pgm.fit(PAIR, ROWS, pgm.Dirichlet({"yy": 2})), "Did you mean 'y'"),
        (lambda: pgm.fit(PAIR, ROWS, pgm.Dirichlet({"y": [2, 2]})), "'y'.*2 entries"),
        (lambda: pgm.fit(PAIR, ROWS, pgm.Gamma(2, 1)), "the model has none"),
        (lambda: pgm.fit(PAIR, ROWS, pgm.Expert(5)), "has no table"),
        (lambda: pgm.fit(PAIR, ROWS, 2), r"such as pgm.Dirichlet\(2\)"),
        (lambda: pgm.fit(leaf(), VISITS, pgm.Normal(0, 1, known_variance=True)), "give its variance"),
        (lambda: pgm.Dirichlet(0), "must be positive"),
        (lambda: pgm.Dirichlet([[1], [1, 2]]), "must be finite numbers"),
        (lambda: pgm.BDeu([1, 2]), "one number"),
        (lambda: pgm.Gamma(2, 1, estimate="MAP"), "'map' or 'mean'"),
        (lambda: pgm.marginal_likelihood(PAIR, ROWS), "needs a prior"),
        (lambda: pgm.marginal_likelihood(PAIR, ROWS.shift(), pgm.BDeu()), "in every row"),
        (lambda: pgm.marginal_likelihood(leaf(), VISITS, pgm.NormalInverseWishart(0, 0, 3, 1)), "proper"),
        (lambda: pgm.marginal_likelihood(leaf("poisson"), VISITS, pgm.Gamma(1, 0)), "proper"),
    ],
)
def test_a_prior_that_cannot_serve_says_why(call, message):
    with pytest.raises(pgm.PGMError, match=message):
        call()


def test_an_expert_s_model_is_listed_once_and_not_for_each_table(monkeypatch):
    asia, expert, listed = pgm.example("asia"), pgm.example("asia"), []
    sets = pgm.Network.parameter_sets
    monkeypatch.setattr(pgm.Network, "parameter_sets", lambda m: listed.append(m) or sets(m))
    pgm.fit(asia, pgm.sample(asia, 20, seed=0), pgm.Expert(10, expert))
    assert sum(model is expert for model in listed) == 1


def test_a_long_step_leaves_a_covariance_that_can_be_factorised():
    node = {"type": "gaussian", "columns": ["a", "b"], "mean": [0, 0], "covariance": [[1, 0], [0, 1e-6]]}
    cpd = pgm.Network({"x": node}).cpds["x"]
    step = np.zeros((2, 3))
    step[1, 1] = 1e6  # the root's one entry below the diagonal
    moved = cpd.moved(step.ravel(), estimation.bind(None, (), "full", np.full(2, 1e-9)))
    assert_allclose(moved.covariance, cpd.covariance)
