"""`sample` and likelihood weighting with inputs, numeric parents and lags, against known moments."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import pgm_engine as pgm

CHAIN = {"states": ["a", "b"], "hidden": True, "parents": ["s@t-1"], "table": [[0.9, 0.1], [0.3, 0.7]]}
CHAIN |= {"initial": "stationary"}
AR = {"type": "gaussian", "parents": ["y@t-1"], "mean": 1, "variance": 4, "coefficients": {"y@t-1": 0.5}}
LINE = {"type": "gaussian", "parents": ["x"], "mean": 1, "variance": 1e-12, "coefficients": {"x": 2}}


def slopes(y, *columns):
    return np.linalg.lstsq(np.column_stack([np.ones(len(y)), *columns]), y)[0]


def test_a_cycle_of_a_table_and_a_vector():
    a = np.array([[0.5, 0.2], [-0.3, 0.1]])
    covariance = [[1, 0.6], [0.6, 2]]
    s = CHAIN | {"initial": [1, 0], "parents": ["s@t-1", "v@t-1"]}
    s |= {"coefficients": {"v@t-1": [[[0, 0], [1, 0]], [[0, 0], [0, 0]]]}}
    v = {"type": "gaussian", "columns": ["p", "q"], "parents": ["s", "v@t-2"], "mean": [[0, 0], [1, 2]]}
    v |= {"covariance": [covariance] * 2, "coefficients": {"v@t-2": [a.tolist()] * 2}}
    model = pgm.DynamicNetwork({"s": s, "v": v})
    run = pgm.sample(model, 60_000, inputs={"p": [7, 8], "q": [9, 10]}, seed=0)
    x, b = run[["p", "q"]].to_numpy(), (run["s"] == "b").to_numpy()
    assert x[:2].tolist() == [[7, 9], [8, 10]]
    noise = x[2:] - x[:-2] @ a.T - b[2:, None] * [1, 2]
    assert_allclose(noise.mean(axis=0), 0, atol=0.02)
    assert_allclose(np.cov(noise.T), covariance, atol=0.04)
    chance = np.where(b[:-1], 0.7, special.expit(np.log(1 / 9) + x[:-1, 0]))
    assert_allclose(slopes(b[1:], chance), [0, 1], atol=0.02)


def test_other_cycles_and_initial():
    y = {"type": "poisson", "parents": ["y@t-1"], "rate": 5, "coefficients": {"y@t-1": -0.2}}
    run = pgm.sample(pgm.DynamicNetwork({"y": y | {"initial": {"rate": 9}}}), 3, sequences=20_000, seed=0)
    counts = run["y"].to_numpy().reshape(-1, 3)
    assert_allclose(counts[:, 0].mean(), 9, atol=0.1)
    assert_allclose(counts[counts[:, 1] == 1, 2].mean(), 5 * np.exp(-0.2), atol=0.1)


def test_long_lags_static_nodes_and_a_stationary_start():
    echo = {"states": ["a", "b"], "parents": ["s@t-2"], "table": np.eye(2), "initial": [0, 1]}
    kind = {"states": ["u", "v"], "static": True, "parents": ["age"], "table": [0.5, 0.5]}
    nodes = {"s": CHAIN, "echo": echo, "age": {"input": True, "static": True}}
    model = pgm.DynamicNetwork(nodes | {"kind": kind | {"coefficients": {"age": [0, 1]}}})
    run = pgm.sample(model, 4, inputs={"age": [1]}, sequences=10_000, seed=0)
    s, echo, kind = (run[name].cat.codes.to_numpy().reshape(-1, 4) for name in ("s", "echo", "kind"))
    assert (echo[:, 2:] == s[:, :2]).all() and echo[:, :2].all() and (kind == kind[:, :1]).all()
    assert_allclose([s[:, 0].mean(), kind.mean()], [0.25, special.expit(1)], atol=0.015)


def test_rows_line_up_with_the_inputs():
    nodes = {"x": {"input": True}, "y": LINE}
    inputs = pd.DataFrame({"id": list("pqpq"), "t": [2, 1, 1, 2], "x": [1.0, 2, 3, 4]}, list("wxyz"))
    run = pgm.sample(pgm.DynamicNetwork(nodes), inputs=inputs, sequence="id", time="t")
    pd.testing.assert_frame_equal(run, inputs.assign(y=1 + 2 * inputs["x"]), atol=1e-4, check_dtype=False)
    assert_allclose(pgm.sample(pgm.Network(nodes), inputs=inputs[["x"]])["y"], [3, 5, 7, 9], atol=1e-4)
    for model in (pgm.Network(nodes), pgm.DynamicNetwork(nodes)):
        assert_allclose(pgm.sample(model, 2, do={"x": 5})["y"], 11, atol=1e-4)
        with pytest.raises(pgm.DataError, match=r"row 1.*the input 'x' has no value"):
            pgm.sample(model, inputs={"x": [1, None]})
    assert_allclose(pgm.sample(pgm.Network(nodes), 2, evidence={"x": 5})["y"], 11, atol=1e-4)


def test_refusals():
    with pytest.raises(pgm.DataError, match=r"'y' has no 'initial'.*a column in inputs"):
        pgm.sample(pgm.DynamicNetwork({"y": AR}), 5)
    for y in (AR, {"type": "poisson", "parents": ["y@t-1"], "rate": 2}):
        with pytest.raises(pgm.ModelError, match="explosive"):
            pgm.sample(pgm.DynamicNetwork({"y": y | {"coefficients": {"y@t-1": 2}}}), 5000, inputs={"y": [3]})


def test_a_model_that_ends():
    stop = {"states": ["no", "yes"], "ends": "yes", "table": [0.95, 0.05]}
    model = pgm.DynamicNetwork({"stop": stop, "y": AR})
    runs = pgm.sample(model, inputs={"y": [0]}, sequences=4000, seed=0)
    assert (runs["stop"] == "yes").sum() == 4000 == (runs.groupby("sequence")["stop"].last() == "yes").sum()
    assert_allclose(len(runs) / 4000, 20, atol=1)
    assert list(pgm.sample(model, 3, inputs={"y": [0]})["stop"]) == ["no", "no", "yes"]


def test_barren_parents_are_drawn_forward_from_the_posterior():
    s = {"states": ["a", "b"], "table": [0.5, 0.5]}
    x = {"type": "gamma", "parents": ["s"], "mean": [1, 5], "shape": 3}
    sign = {"states": ["no", "yes"], "parents": ["s"], "table": [[0.8, 0.2], [0.2, 0.8]]}
    net = pgm.Network({"s": s, "x": x, "y": LINE, "sign": sign})
    rows = pgm.sample(net, 20_000, evidence={"sign": "yes"}, seed=0)
    assert_allclose(rows["x"].mean(), 4.2, atol=0.07)
    assert_allclose(rows["y"], 1 + 2 * rows["x"], atol=1e-4)


def test_likelihood_weighting_matches_quadrature():
    count = {"type": "poisson", "parents": ["x"], "rate": 2, "coefficients": {"x": 0.7}}
    ill = {"states": ["no", "yes"], "parents": ["x"], "table": [0.5, 0.5], "coefficients": {"x": [0, -1]}}
    x = {"type": "gamma", "mean": 1, "shape": 2}
    net, seen = pgm.Network({"x": x, "count": count, "ill": ill, "next": ill}), {"count": 7, "ill": "yes"}
    with pytest.raises(pgm.DataError, match="method='sampling'"):
        pgm.query(net, "x", seen)
    grid = np.arange(0.0005, 15, 0.001)
    mass = stats.gamma.pdf(grid, 2, scale=0.5) * stats.poisson.pmf(7, 2 * np.exp(0.7 * grid))
    mass *= special.expit(-grid) / 1000
    answer = pgm.query(net, evidence=seen, method="sampling", seed=0)
    errors, shares = answer.standard_errors, mass / mass.sum()
    assert abs(answer["x"].mean - shares @ grid) < 4 * errors["x"] < 0.01
    assert abs(answer["next"]["yes"] - shares @ special.expit(-grid)) < 4 * errors["next"]["yes"] < 0.01
    assert_allclose(answer.log_evidence, np.log(mass.sum()), atol=0.01)
    assert (answer["count"].mean, answer["count"].variance) == (7, 0)


def test_the_bootstrap_keeps_inputs_first_steps_and_gaps():
    y = AR | {"parents": ["y@t-1", "x"], "coefficients": {"y@t-1": 0.5, "x": 1}}
    model = pgm.DynamicNetwork({"x": {"input": True}, "y": y})
    x = np.random.default_rng(0).normal(size=400)
    data = pgm.sample(model, inputs={"x": x, "y": x}, seed=1)
    data.iloc[-1] = np.nan
    fit = pgm.fit(model, data)
    refits = fit.bootstrap(40, seed=2)
    assert refits.parametric
    assert_allclose(refits.summary["standard_error"], fit.summary()["standard_error"], rtol=0.35)
