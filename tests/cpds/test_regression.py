"""Numeric parents, against scikit-learn, direct maximisation and numerical Hessians."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import pgm_engine as pgm

INPUT = {"input": True}
RNG = np.random.default_rng(0)
Z = RNG.normal(size=(400, 2))
S = Z @ [0.5, -0.3]


def regression(parents="ab", **node):
    return pgm.Network(dict.fromkeys(parents, INPUT) | {"y": {"parents": list(parents), **node}})


def table(y, z=Z):
    return {"a": z[:, 0], "b": z[:, 1], "y": y}


def slopes(fitted, name="y"):
    return np.array(list(fitted.model.cpds[name].coefficients.values()))


def maximum(log_likelihood, start):
    """The maximiser, the maximum and the standard errors, with nothing of the package."""
    start = np.array(start, dtype=float)
    found = optimize.minimize(lambda x: -log_likelihood(x), start, method="BFGS", jac="3-point", tol=1e-8)
    x, steps = found.x, 1e-3 * np.eye(len(start))
    signs = [(1, 1), (1, -1), (-1, 1), (-1, -1)]
    hessian = [
        [sum(s * t * log_likelihood(x + s * a + t * b) for s, t in signs) / 4e-6 for a in steps]
        for b in steps
    ]
    return x, -found.fun, np.sqrt(np.diag(np.linalg.inv(-np.array(hessian))))


def _zero_inflated(logs, y, share):
    return np.where(y == 0, np.log(share + (1 - share) * np.exp(logs)), np.log1p(-share) + logs)


# For each: the node, a draw, and the log-density given the linear predictor and the other free numbers.
e, p = np.exp, special.expit
FAMILIES = {
    "gaussian": ({}, RNG.normal(1 + S), lambda y, s, r: stats.norm.logpdf(y, s, e(r[0])), 1),
    "poisson": ({}, RNG.poisson(e(1 + S)), lambda y, s, r: stats.poisson.logpmf(y, e(s)), 0),
    "binomial": ({"trials": 5}, RNG.binomial(5, p(S)), lambda y, s, r: stats.binom.logpmf(y, 5, p(s)), 0),
    "gamma": ({}, RNG.gamma(2, e(S)), lambda y, s, r: stats.gamma.logpdf(y, e(r[0]), 0, e(s - r[0])), 1),
    "student_t": ({}, S + RNG.standard_t(3, 400), lambda y, s, r: stats.t.logpdf(y, e(r[0]), s, e(r[1])), 2),
    "von_mises": ({}, RNG.vonmises(S, 3), lambda y, s, r: stats.vonmises.logpdf(y, e(r[0]), s), 1),
    "beta": (
        {},
        RNG.beta(6 * p(S), 6 * p(-S)),
        lambda y, s, r: stats.beta.logpdf(y, e(r[0]) * p(s), e(r[0]) * p(-s)),
        1,
    ),
    "negative_binomial": (
        {"zero_inflation": True},
        RNG.negative_binomial(3, 3 / (3 + e(2 + S))) * (RNG.random(400) < 0.7),
        lambda y, s, r: _zero_inflated(stats.nbinom.logpmf(y, e(r[0]), p(r[0] - s)), y, p(r[1])),
        2,
    ),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_reaches_the_direct_maximum_in_any_units(family):
    node, y, density, others = FAMILIES[family]
    best, height, errors = maximum(lambda x: density(y, x[2] + Z @ x[:2], x[3:]).sum(), [0] * (3 + others))
    for scale, shift in ((1, 0), (1e-6, 0), (1e5, 3e6)):
        fitted = pgm.fit(regression(type=family, **node), data := table(y, Z * scale + shift))
        assert fitted.converged and not fitted.remarks and fitted.free_parameters == len(best)
        assert fitted.log_likelihood == pytest.approx(height, abs=1e-4)
        assert pgm.score(fitted.model, data).sum() == pytest.approx(height, abs=1e-4)
        assert_allclose(slopes(fitted) * scale, best[:2], atol=2e-4)
        rows = fitted.summary().query("parameter == 'coefficients'")
        assert list(rows["label"]) == ["a", "b"]
        assert_allclose(rows["standard_error"] * scale, errors[:2], rtol=0.01)


def test_multinomial_regression_keeps_a_zero_and_measures_against_the_first_state():
    y = (np.column_stack([0 * S, S, Z[:, 1]]) + RNG.gumbel(size=(400, 3))).argmax(axis=1)

    def log_likelihood(x):
        logits = np.column_stack([0 * S, np.column_stack([Z, np.ones(400)]) @ x.reshape(3, 2)])
        return special.log_softmax(logits, axis=1)[np.arange(400), y].sum()

    best, height, errors = maximum(log_likelihood, [0] * 6)
    fitted = pgm.fit(regression(states=["never", 0, 1, 2], table=[0, 0.2, 0.3, 0.5]), table(y))
    assert fitted.log_likelihood == pytest.approx(height, abs=1e-6) and fitted.free_parameters == 6
    assert fitted.model.cpds["y"].table[0] == 0
    assert_allclose(slopes(fitted), np.pad(best.reshape(3, 2)[:2], ((0, 0), (2, 0))), atol=1e-4)
    rows = fitted.summary().query("parameter == 'coefficients'")
    assert list(rows["note"][:4]) == ["structural zero", "reference", "", ""]
    assert_allclose(rows["standard_error"].dropna(), errors[:4], rtol=0.01)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_tied_a_fixed_and_a_free_coefficient(family):
    _, y, density, others = FAMILIES[family]
    group, c = np.arange(400) % 2, RNG.normal(size=400)
    spread = {"tied": ["variance", "coefficients a"]} if others else {"tied": ["coefficients a"]}
    model = regression("abc", type=family, coefficients={"c": 0.1}).with_nodes(
        {
            "g": {"input": True, "states": [0, 1]},
            "y": {"parents": [*"abcg"], "coefficients": {"c": 0.1}, "fixed": ["coefficients c"], **spread},
        }
    )
    fitted = pgm.fit(model, table(y) | {"c": c, "g": group})
    best, height, _ = maximum(
        lambda x: density(y, x[0] * Z[:, 0] + x[1:3][group] * Z[:, 1] + 0.1 * c + x[3:5][group], x[5:]).sum(),
        [0] * (5 + others),
    )
    assert fitted.log_likelihood == pytest.approx(height, abs=1e-5) and fitted.free_parameters == len(best)
    assert_allclose(slopes(fitted), [best[[0, 0]], best[1:3], [0.1, 0.1]], atol=1e-4)
    assert (
        pgm.from_dict(pgm.to_dict(fitted.model)) == fitted.model == pickle.loads(pickle.dumps(fitted.model))
    )


def test_a_fixed_intercept_stays_at_zero():
    z = Z + 5
    fitted = pgm.fit(
        regression(type="gaussian", mean=0, fixed=["mean"]), table(y := FAMILIES["gaussian"][1], z)
    )
    assert_allclose(slopes(fitted), np.linalg.lstsq(z, y)[0], atol=1e-9)
    assert fitted.model.cpds["y"].mean == 0


def test_a_normal_prior_gives_ridge_regression():
    from sklearn.linear_model import LogisticRegression, Ridge

    y, prior = FAMILIES["gaussian"][1], pgm.NormalCoefficients(0, 0.01)
    fitted = pgm.fit(regression(type="gaussian", variance=1, fixed=["variance"]), table(y), prior)
    assert_allclose(slopes(fitted), Ridge(100).fit(Z, y).coef_, atol=1e-8)
    fitted = pgm.fit(regression(states=[False, True]), table(y > 1), {"y": prior})
    assert_allclose(
        slopes(fitted)[:, 1], LogisticRegression(C=0.01, tol=1e-10).fit(Z, y > 1).coef_[0], atol=1e-5
    )


@pytest.mark.parametrize("form", ["full", "diagonal"])
def test_a_vector_on_a_vector_with_gaps(form):
    y = Z @ [[1, 0.5], [0, 2]] + RNG.normal(size=(400, 2)) @ [[1, 0.6], [0, 0.8]]
    y[:100, 1] = np.nan
    model = pgm.Network(
        {
            "z": {"input": True, "columns": ["a", "b"]},
            "y": {"type": "gaussian", "columns": ["u", "v"], "covariance": form, "parents": ["z"]},
        }
    )
    fitted = pgm.fit(model, {"z": Z, "y": y})
    # With gaps in one column, the likelihood is that of two regressions, one after the other.
    design = np.column_stack([Z, np.ones(400)])
    first = np.linalg.lstsq(design, y[:, 0])[0]
    second = np.linalg.lstsq(np.column_stack([design, y[:, 0] * (form == "full")])[100:], y[100:, 1])[0]
    assert_allclose(slopes(fitted)[0], [first[:2], (second[:3] + second[3] * first)[:2]], atol=1e-3)
    filled = pgm.impute(fitted.model, {"z": Z, "y": y})["v"][:100]
    assert_allclose(filled, np.column_stack([design, y[:, 0]])[:100] @ second, atol=5e-3)


def test_a_mixture_finds_two_lines_that_cross():
    y = np.where(np.arange(400) % 2, 2, -2) * Z[:, 0] + 0.5 * RNG.normal(size=400)
    model = pgm.Network(
        {"a": INPUT, "line": {"states": ["p", "q"], "hidden": True}}
        | {"y": {"type": "gaussian", "parents": ["a", "line"]}}
    )
    assert_allclose(np.sort(slopes(pgm.fit(model, {"a": Z[:, 0], "y": y}))[0]), [-2, 2], atol=0.1)


def test_a_year_as_an_input_keeps_its_origin_in_the_model(tmp_path):
    year = 2000 + Z[:, 0]
    y = year + RNG.logistic(size=400) > 2000
    fitted = pgm.fit(regression("a", states=[False, True]), data := {"a": year, "y": y})
    centred = pgm.fit(regression("a", states=[False, True]), {"a": year - 2000, "y": y})
    assert "origin" not in pgm.to_dict(centred.model)["nodes"]["y"]
    pgm.save(fitted.model, tmp_path / "year.yaml")
    assert pgm.score(pgm.load(tmp_path / "year.yaml"), data).sum() == pytest.approx(centred.log_likelihood)
    assert pgm.fit(fitted.model, data).log_likelihood == pytest.approx(centred.log_likelihood)


@pytest.mark.parametrize("node", [{"states": [0, 1]}, {"type": "binomial", "trials": 1}])
@pytest.mark.parametrize("edge", [0, 1.8])
def test_perfect_separation_ends_with_usable_numbers_and_says_so(node, edge):
    fitted = pgm.fit(regression(**node), data := table((Z[:, 0] > edge).astype(int)))
    assert fitted.converged and fitted.separated == ("y",) and "SEPARATED" in repr(fitted)
    assert np.mean(np.exp(pgm.score(fitted.model, data)) > 0.5) > 0.99
    assert np.isfinite(pgm.score(fitted.model, {"a": [edge - 3], "b": [0], "y": [1]}))
    assert fitted.summary()["standard_error"].isna().all()


def test_a_dummy_that_separates_leaves_the_other_errors():
    dummy, y = np.arange(400) < 30, S + RNG.logistic(size=400) > 0
    fitted = pgm.fit(regression(states=[False, True]), {"a": Z[:, 0], "b": dummy * 1.0, "y": y | dummy})
    rest = pgm.fit(regression("a", states=[False, True]), {"a": Z[30:, 0], "y": y[30:]})
    rows, plain = (f.summary().set_index("label") for f in (fitted, rest))
    assert fitted.separated and not rest.separated and rows.loc["b: True", "note"] == "separated"
    assert_allclose(
        *(x.loc["a: True", ["estimate", "standard_error"]].astype(float) for x in (rows, plain)), 1e-3
    )


def test_an_exact_line_is_degenerate():
    fitted = pgm.fit(regression(type="gaussian"), table(3 + S))
    assert fitted.degenerate == ("y",)
    assert_allclose(slopes(fitted), [0.5, -0.3], atol=1e-9)


@pytest.mark.parametrize(
    ("b", "message"),
    [(1.8 * Z[:, 0] + 32, "'b' is a linear function of 'a'"), (0 * S + 7, "'b' never varies")],
)
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_collinear_inputs_are_named_unless_there_is_a_prior(b, message, family):
    data = {"a": Z[:, 0], "b": b, "y": FAMILIES[family][1]}
    with pytest.raises(pgm.DataError, match=message):
        pgm.fit(regression(type=family), data)
    assert pgm.fit(regression(type=family), data, pgm.NormalCoefficients(0, 1)).converged


def test_a_missing_input_is_refused_only_where_it_matters():
    model = regression(type="poisson", rate=2, coefficients={"a": 1, "b": 0})
    rows = pd.DataFrame({"a": [0, np.nan], "b": [0, 0], "y": [1, np.nan]}, index=["p", "q"])
    assert_allclose(pgm.score(model, rows), [stats.poisson.logpmf(1, 2), 0])
    for verb in (
        pgm.impute,
        lambda m, x: pgm.predict_proba(m, x, "y"),
        lambda m, x: pgm.score(m, x.fillna({"y": 1})),
    ):
        with pytest.raises(pgm.DataError, match="row 'q': the input 'a' has no value, and 'y' depends on it"):
            verb(model, rows)
    with pytest.raises(pgm.DataError, match="the input 'a' has no value"):
        pgm.query(model, "y", {"b": 0})
    found = pgm.query(model, "y", {"a": 1, "b": 0})
    assert (found["y"].mean, found.log_evidence) == pytest.approx((2 * np.e, 0))


def test_an_unobserved_numeric_parent_is_named_with_its_row():
    model = pgm.DynamicNetwork({"n": {"type": "poisson", "parents": ["n@t-1"]}})
    with pytest.raises(pgm.DataError, match="row 2: 'n' has no value, and 'n' depends on it 1 step later"):
        pgm.fit(model, [1, 2, None, 4, 2])
    assert pgm.fit(model, [1, 2, 0, 4, 2, None, None]).observations == 4


def test_a_stationary_start_is_maximised_under_its_tie():
    """With many short sequences, the first steps say as much about the moves as the moves do."""
    pairs = [[0, 0]] * 50 + [[0, 1]] * 10 + [[1, 1]] * 5 + [[1, 0]] * 2 + [[1]] * 40
    model = pgm.DynamicNetwork({"s": {"states": [0, 1], "parents": ["s@t-1"], "initial": "stationary"}})

    def log_likelihood(x):
        up, down = p(x)
        terms = np.log([1 - up, up, 1 - down, down, down / (up + down), up / (up + down)])
        return terms @ [50, 10, 5, 2, 60, 47]

    best, height, errors = maximum(log_likelihood, [0, 0])
    fitted = pgm.fit(model, pairs)
    assert fitted.log_likelihood == pytest.approx(height, abs=1e-5) and fitted.free_parameters == 2
    assert_allclose(fitted.summary()["standard_error"][1:3], errors * p(best) * p(-best), rtol=0.01)
    chain = fitted.model.cpds["s"]
    assert_allclose(chain.initial @ chain.table, chain.initial)
    assert pgm.to_dict(fitted.model)["nodes"]["s"]["initial"] == "stationary"


def test_covariates_on_the_moves_of_a_hidden_chain_have_the_direct_errors():
    rng, u, states = np.random.default_rng(1), Z[:150, 0], [0]
    for x in u[1:]:
        states.append(int(rng.random() < p([-1.5, 1.5][states[-1]] + x)))
    y = rng.normal(3 * np.array(states))

    def log_likelihood(x):
        up, emitted = p(x[:2] + np.outer(u, x[2:4])), stats.norm.pdf(y[:, None], x[4:])
        alpha = np.array([0.5, 0.5]) * emitted[0]
        for t in range(1, len(y)):
            alpha = np.array([alpha @ (1 - up[t]), alpha @ up[t]]) * emitted[t]
        return np.log(alpha.sum())

    best, height, errors = maximum(log_likelihood, [-1.5, 1.5, 1, 1, 0, 3])
    chain = {
        "states": [0, 1],
        "hidden": True,
        "parents": ["s@t-1", "u"],
        "initial": [0.5, 0.5],
        "fixed": ["initial"],
    }
    leaf = {"type": "gaussian", "parents": ["s"], "mean": [0, 3], "variance": 1, "fixed": ["variance"]}
    fitted = pgm.fit(pgm.DynamicNetwork({"u": INPUT, "s": chain, "y": leaf}), {"u": u, "y": y})
    assert fitted.log_likelihood == pytest.approx(height, abs=1e-4)
    rows = fitted.summary().query("label == 'u: 1' or parameter == 'mean'")
    assert_allclose(rows[["estimate", "standard_error"]].T, [best[2:], errors[2:]], rtol=0.01, atol=1e-3)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"coefficients": {"c": 1}}, "unknown numeric parent 'c'"),
        ({"coefficients": {"g": 1}}, "'g' has states"),
        ({"parents": ["g"], "coefficients": {"a": 1}}, "'coefficients' is for numeric parents"),
        ({"fixed": ["coefficients"]}, "'coefficients a' is fixed, so the model must give it"),
        ({"input": True}, "an input is given and never modelled"),
    ],
)
def test_a_faulty_regression_is_refused(fields, message):
    with pytest.raises(pgm.ModelError, match=message):
        pgm.Network(
            {"a": INPUT, "g": {"states": [0, 1]}, "y": {"type": "poisson", "parents": ["a", "g"]} | fields}
        )


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
@pytest.mark.parametrize("apart", [100, -100, 400])
def test_groups_whose_inputs_lie_far_apart_fit_as_each_does_alone(family, apart):
    """At the mean of all the inputs, each group's line gives a rate far from any of its own."""
    rng, group = np.random.default_rng(0), np.arange(200) % 2
    x = rng.normal(size=200)
    y = rng.poisson(np.exp(1 + np.where(group, -0.6, 0.5) * x) * rng.gamma(4, 0.25, 200))
    rows = pd.DataFrame({"g": group, "x": x + apart * group, "y": y})
    inputs = {"g": {"input": True, "states": [0, 1]}, "x": {"input": True}}
    both = pgm.fit(pgm.Network(inputs | {"y": {"type": family, "parents": ["g", "x"]}}), rows)
    one = pgm.Network({"x": {"input": True}, "y": {"type": family, "parents": ["x"]}})
    alone = [pgm.fit(one, {"x": x[group == k], "y": y[group == k]}) for k in (0, 1)]
    assert both.converged
    assert both.log_likelihood == pytest.approx(sum(fit.log_likelihood for fit in alone), abs=1e-3)
    errors = [fit.summary().query("parameter == 'coefficients'")["standard_error"] for fit in (both, *alone)]
    assert errors[0].tolist() == pytest.approx([*errors[1], *errors[2]], rel=0.01)
