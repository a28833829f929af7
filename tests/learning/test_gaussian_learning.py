"""Learning with hidden and missing Gaussians, against closed forms and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from inference.test_gaussian_networks import SUM, linear
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from sklearn.datasets import load_wine
from sklearn.decomposition import FactorAnalysis

import pgm_engine as pgm
from pgm_engine.cpds.families.gaussian import estimation

BLANK = {"type": "gaussian"}
WINE = load_wine(as_frame=True).data.iloc[:, :7]


def factor_model(columns, factors, covariance, **more):
    names = [f"z{k}" for k in range(factors)]
    z = linear([0] * factors, [1] * factors) | {"columns": names, "hidden": True, "fixed": True}
    x = BLANK | {"columns": list(columns), "parents": [*more, "z"], "covariance": covariance}
    return pgm.Network({**more, "z": z, "x": x})


def test_factor_analysis_reaches_scikit_learn():
    scaled = WINE / WINE.std()
    best = (
        FactorAnalysis(1, tol=1e-8, svd_method="lapack").fit(scaled).score(scaled) - np.log(WINE.std()).sum()
    )
    assert pgm.fit(factor_model(WINE, 1, "diagonal"), WINE).log_likelihood == pytest.approx(
        best * 178, abs=0.01
    )


def test_probabilistic_pca_has_its_closed_form():
    data = WINE / WINE.std()
    fit, rest = pgm.fit(factor_model(data, 2, "spherical"), data), np.linalg.eigvalsh(data.cov(ddof=0))[:5]
    assert_allclose(fit.model.cpds["x"].variance, rest.mean(), rtol=1e-3)
    assert fit.free_parameters == 7 + 14 + 1
    table = fit.summary().query("node == 'x'")
    errors = table.query("parameter == 'variance'").standard_error
    assert_allclose(errors, rest.mean() * (2 / 178 / 5) ** 0.5, rtol=0.1)
    assert table[table.parameter.str.startswith("coeff")].standard_error.isna().all()  # they can rotate
    assert pgm.from_dict(pgm.to_dict(fit.model)) == fit.model


def test_a_mixture_of_factor_analysers_passes_the_truth():
    rng = np.random.default_rng(0)
    loadings, means = rng.normal(size=(2, 4, 1)), 2 * rng.normal(size=(2, 4))
    parts = [multivariate_normal(m, w @ w.T + 0.1 * np.eye(4)) for m, w in zip(means, loadings, strict=True)]
    data = pd.DataFrame(np.vstack([part.rvs(100, rng) for part in parts]), columns=list("abcd"))
    fit = pgm.fit(factor_model(data, 1, "diagonal", kind={"states": ["p", "q"], "hidden": True}), data)
    assert 0 < fit.log_likelihood - np.log(sum(part.pdf(data) for part in parts) / 2).sum() < 30


def test_a_hidden_value_takes_the_units_of_its_measurements():
    rng = np.random.default_rng(0)
    true = 1e9 + 300 * rng.normal(size=300)
    data = pd.DataFrame({"p": true + rng.normal(0, 100, 300), "q": true + rng.normal(0, 200, 300)})
    sensor = linear(0, None, true=1) | {"fixed": ["mean", "coefficients"]}
    fit = pgm.fit(pgm.Network({"true": BLANK | {"hidden": True}, "p": sensor, "q": sensor}), data)
    assert fit.model.cpds["true"].variance == pytest.approx(data.cov(ddof=0).p.q, rel=0.01)


def test_gaps_give_the_closed_form_and_its_error_in_memory_and_on_dask():
    import dask.dataframe as dd

    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    data = pd.DataFrame({"x": x, "y": np.where(x > 0.5, np.nan, 2 * x + rng.normal(size=400))})
    net, seen = pgm.Network({"y": BLANK, "x": BLANK | {"parents": ["y"]}}), data.dropna().x
    line = np.polyfit(seen, data.dropna().y, 1)
    noise = np.var(data.dropna().y - np.polyval(line, seen))
    variance = noise * (1 + (x.mean() - seen.mean()) ** 2 / seen.var(ddof=0)) / len(seen)
    for rows in (data, dd.from_pandas(data.sort_values("x"), npartitions=2)):
        mean = pgm.fit(net, rows).summary().iloc[0]
        assert mean.estimate == pytest.approx(np.polyval(line, x.mean()), abs=1e-3)
        assert mean.standard_error == pytest.approx(
            (variance + line[0] ** 2 * x.var() / 400) ** 0.5, rel=1e-2
        )


def test_fit_keeps_an_exact_function():
    a, b = np.random.default_rng(0).normal(size=(2, 50))
    fit = pgm.fit(SUM.with_node("b", hidden=True), {"a": a, "total": a + b}, fresh=True)
    assert fit.model.cpds["total"] == SUM.cpds["total"]
    assert_allclose([fit.model.cpds["b"].mean, fit.model.cpds["b"].variance], [b.mean(), b.var()])
    assert set(fit.summary().query("node == 'total'").note) == {"fixed"}


@pytest.mark.parametrize("estimate", ["map", "mean"])
@pytest.mark.parametrize("columns", [["p"], ["p", "q"]])
def test_the_conjugate_prior_has_its_closed_form_and_chains(columns, estimate):
    rng, d = np.random.default_rng(0), len(columns)
    data = pd.DataFrame(rng.normal(3, 1, size=(30, 2 + d)), columns=["u", "v", *columns])
    inputs = {name: {"input": True} for name in "uv"}
    net = pgm.Network(inputs | {"p": BLANK | {"parents": ["u", "v"], "columns": columns if d > 1 else None}})
    prior = pgm.MatrixNormalInverseWishart([1, 0, 0.5], [2, 3, 4], 5, 1.5, estimate=estimate)
    fit = pgm.fit(net, data, prior=prior)
    u, y = np.column_stack([np.ones(30), data.u, data.v]), data[columns].to_numpy()
    before, centre = np.diag([2, 3, 4]), np.tile([[1], [0], [0.5]], d)
    theta = np.linalg.solve(after := before + u.T @ u, before @ centre + u.T @ y)
    scale = 1.5 * np.eye(d) + y.T @ y + centre.T @ before @ centre - theta.T @ after @ theta
    first = pgm.fit(net, data[:2], prior=prior).posterior
    for one in (fit, pgm.fit(net, data[2:], prior=first)):
        found, cpd = one.posterior["p"], one.model.cpds["p"]
        assert_allclose(
            [*found.mean.flat, *found.precision.flat, found.dof], [*theta.T.flat, *after.flat, 35]
        )
        assert_allclose(cpd.theta[0], theta.T)
        assert_allclose(cpd.base.spreads[0], scale / (35 + d + 4 if estimate == "map" else 35 - d - 1))
    errors = fit.summary().query("parameter == 'mean'").standard_error
    assert_allclose(errors, np.sqrt(np.linalg.inv(after)[0, 0] * cpd.base.spreads[0].diagonal()), rtol=1e-4)
    with pytest.raises(pgm.PGMError, match=r"'p'.*for 3 numbers"):
        pgm.fit(net, data, prior=pgm.MatrixNormalInverseWishart([0, 0], 1, 5, 1))


@pytest.mark.parametrize(("table", "sign"), [([1, 0], None), ([0.5, 0.5], "a")])
def test_an_exact_function_of_an_impossible_state_rules_out_no_row(table, sign):
    y = BLANK | {"parents": ["s", "x"], "mean": [0, 0], "variance": [1, 0], "coefficients": {"x": [1, 1]}}
    net = pgm.Network(
        {
            "s": {"states": ["a", "b"], "hidden": True, "table": table, "fixed": True},
            "sign": {"states": ["a", "b"], "parents": ["s"], "table": [[1, 0], [0, 1]]},
            "x": BLANK,
            "y": y,
        }
    )
    data = pd.DataFrame({"x": [1, 2, 3, 0.5], "y": [1, 2.5, 2, 0], "sign": sign})
    columns = np.column_stack([data.x, data.y - data.x])
    expected = multivariate_normal([data.x.mean(), 0], [data.x.var(ddof=0), 1]).logpdf(columns).sum()
    assert pgm.fit(net, data).log_likelihood == pytest.approx(expected + 4 * np.log(table[0]))


def test_a_scatter_that_is_all_rounding_leaves_a_covariance_that_can_be_factorised():
    floor, noise = np.array([1.8e-6, 1.5e-6]), np.array([[[0, 0], [2.6e-23, -1.4e-25]]])
    spreads, collapsed = estimation._guarded(noise, np.diag(floor)[None], floor, np.full((1, 2), 1e-29))
    assert collapsed.any() and np.linalg.eigvalsh(spreads).min() > 1e-7
