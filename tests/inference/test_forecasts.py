"""Forecasts with inputs and autoregressions, against enumeration of the regimes' paths."""

import io
import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from commands import run_pgm
from numpy.testing import assert_allclose
from scipy import special, stats

import pgm_engine as pgm

MOVES, START = np.array([[0.9, 0.1], [0.3, 0.7]]), np.array([0.6, 0.4])
MEAN, NOISE = np.array([0.0, 2]), np.array([1.0, 3])
LAG1, LAG2, PUSH = np.array([0.8, -0.3]), np.array([0.1, 0.4]), np.array([1.0, -2])
CHAIN = {"states": ["a", "b"], "hidden": True, "parents": ["s@t-1"], "table": MOVES, "initial": START}
SWITCHING = pgm.DynamicNetwork(
    {
        "x": {"input": True},
        "s": CHAIN | {"parents": ["s@t-1", "x"], "coefficients": {"x": [[0, 1], [0, 1]]}},
        "y": {
            "type": "gaussian",
            "parents": ["s@t-2", "y@t-1", "y@t-2", "x"],
            "mean": MEAN,
            "variance": NOISE,
        }
        | {"coefficients": {"y@t-1": LAG1, "y@t-2": LAG2, "x": PUSH}},
    }
)
X, Y = np.array([0.1, -1, 0.5, 2, 0.3, -0.4, 1]), np.array([0.5, 1, 3, 2.0])
DATA, INPUTS = {"x": X[:4], "y": Y}, {"x": X[4:]}


def paths():
    """Each path's posterior, and the means and variances (paths, 3) of the future along it."""
    weights, means, variances = [], [], []
    for s in itertools.product([0, 1], repeat=7):
        weight, mean, loads = START[s[0]], list(Y), [np.zeros(7)] * 4
        for t in range(1, 7):
            tilted = MOVES[s[t - 1]] * np.exp([0, X[t]])
            weight *= tilted[s[t]] / tilted.sum()
        for t, k in zip(range(2, 7), s, strict=False):
            centre = MEAN[k] + LAG1[k] * mean[t - 1] + LAG2[k] * mean[t - 2] + PUSH[k] * X[t]
            if t < 4:
                weight *= stats.norm.pdf(Y[t], centre, NOISE[k] ** 0.5)
            else:
                mean.append(centre)
                loads.append(LAG1[k] * loads[-1] + LAG2[k] * loads[-2] + NOISE[k] ** 0.5 * np.eye(7)[t])
        weights.append(weight), means.append(mean[4:]), variances.append(np.square(loads[4:]).sum(axis=1))
    return np.array(weights) / sum(weights), np.array(means), np.array(variances)


@pytest.mark.parametrize("engine", ["hmm", "junction_tree"])
def test_a_switching_autoregression(engine):
    weights, means, variances = paths()
    mean = weights @ means
    truth = np.column_stack([mean, weights @ (variances + (means - mean) ** 2)])
    ahead = pgm.forecast(SWITCHING, DATA, 3, inputs=INPUTS, engine=engine, samples=50_000)
    ahead = pickle.loads(pickle.dumps(ahead))
    assert_allclose(ahead["y"], truth)
    assert ahead.simulated == ("y",) and "simulated" in repr(ahead)
    for level, x in ahead.quantiles("y", [0.1, 0.8]).items():
        reached = weights @ stats.norm.cdf(x.to_numpy(), means, variances**0.5)
        assert_allclose(reached[0], level)
        assert_allclose(reached, level, atol=0.008)
    drawn = pgm.forecast(SWITCHING, DATA, 3, inputs=INPUTS, method="sampling", samples=50_000)
    assert_allclose(drawn["y"], truth, rtol=0.03, atol=0.03)


def test_a_vector_autoregression_from_its_start():
    a, noise = np.array([[0.5, 0.4], [-0.2, 0.9]]), np.array([[1, 0.5], [0.5, 2]])
    v = {"type": "gaussian", "columns": ["p", "q"], "parents": ["v@t-1"], "mean": [1, 0], "covariance": noise}
    v |= {"coefficients": {"v@t-1": a}, "initial": {"mean": [3, 4], "covariance": np.eye(2)}}
    mean, covariance, truth = np.array([3, 4]), np.eye(2), []
    for _ in range(4):
        truth.append([*mean, *covariance.diagonal()])
        mean, covariance = [1, 0] + a @ mean, a @ covariance @ a.T + noise
    ahead = pgm.forecast(pgm.DynamicNetwork({"v": v}), {"p": [], "q": []}, 4)
    assert_allclose(ahead["v"], truth)
    assert_allclose(ahead.quantiles("v", 0.5), np.array(truth)[:, :2], atol=0.08)


def test_inputs_follow_their_sequences():
    frame = pd.concat([pd.DataFrame(DATA).assign(id="p"), pd.DataFrame(DATA)[:3].assign(id="q")])
    inputs = pd.DataFrame({"id": list("qqqppp"), "x": [0, 0, 0, *X[4:]]})
    both = pgm.forecast(SWITCHING, frame, 3, inputs=inputs, sequence="id")["y"]
    assert_allclose(both.loc["p"], pgm.forecast(SWITCHING, DATA, 3, inputs=INPUTS)["y"])
    assert_allclose(both.loc["q"], pgm.forecast(SWITCHING, frame[4:], 3, inputs={"x": [0, 0, 0]})["y"])
    for given, message in [
        (None, "step 1 of the forecast: the input 'x'.* in inputs"),
        ({"x": [1, None, 1]}, "step 2 of the forecast"),
        ({"x": [1]}, "a row for each of the 3 steps"),
    ]:
        with pytest.raises(pgm.DataError, match=message):
            pgm.forecast(SWITCHING, DATA, 3, inputs=given)


def test_quantiles_of_counts_are_exact():
    ahead = pgm.forecast(pgm.hmm(START, MOVES, {"rate": [2, 30]}), [1, 25], 3)
    below = ahead["state"].to_numpy() @ stats.poisson.cdf(np.arange(99), [[2], [30]])
    levels = [0.001, 0.2, 0.5, 0.999]
    assert_allclose(ahead.quantiles("y", levels), [np.searchsorted(row, levels) for row in below])
    with pytest.raises(pgm.PGMError, match="above 0 and below 1"):
        ahead.quantiles("y", 95)


def test_what_has_no_exact_forecast_is_simulated():
    y = {"type": "poisson", "parents": ["y@t-1"], "rate": 5, "coefficients": {"y@t-1": -0.2}}
    high = {"states": ["no", "yes"], "parents": ["y"], "table": [0.9, 0.1], "coefficients": {"y": [0, 1]}}
    rate, counts = 5 * np.exp(-0.6), np.arange(60)
    assert_allclose(pgm.forecast(pgm.DynamicNetwork({"y": y}), [3], 1)["y"], [[rate, rate]])
    model, first = pgm.DynamicNetwork({"y": y, "high": high}), stats.poisson.pmf(counts, rate)
    with pytest.raises(pgm.PGMError, match="method='sampling'"):
        pgm.forecast(model, {"y": [3]}, 2)
    ahead = pgm.forecast(model, {"y": [3]}, 2, method="sampling")
    assert_allclose(ahead["y"]["mean"], [rate, first @ (5 * np.exp(-0.2 * counts))], atol=0.07)
    assert_allclose(ahead["high"]["yes"].iloc[0], first @ special.expit(np.log(1 / 9) + counts), atol=0.02)


def test_the_fan_continues_the_index():
    counts = pd.Series([1, 25, 30], pd.Index([2004, 2005, 2006], name="year"))
    ahead = pgm.forecast(pgm.hmm(START, MOVES, {"rate": [2, 30]}), counts, 2)
    data, median = pgm.plot(ahead).axes[0].lines
    assert data.get_xydata().tolist() == [[2004, 1], [2005, 25], [2006, 30]]
    assert_allclose(median.get_xydata()[1:], ahead.quantiles("y", 0.5).reset_index())


def test_the_shell(tmp_path, capsys):
    pgm.save(SWITCHING, model := tmp_path / "model.yaml")
    pd.DataFrame(DATA).to_csv(data := tmp_path / "data.csv", index=False)
    pd.DataFrame(INPUTS).to_csv(inputs := tmp_path / "inputs.csv", index=False)

    def table(command, *words):
        return pd.read_csv(io.StringIO(run_pgm(capsys, command, model, *words)[1]))

    ahead = table("forecast", data, 3, "--inputs", inputs, "--quantiles", "0.1,0.9")
    quantiles = pgm.forecast(SWITCHING, DATA, 3, inputs=INPUTS).quantiles("y", [0.1, 0.9])
    assert_allclose(ahead[["y 0.1", "y 0.9"]], quantiles)
    assert_allclose(
        table("filter", data, "--log-likelihoods")["log_likelihood"].sum(), pgm.score(SWITCHING, DATA)
    )
    assert_allclose(table("residuals", data)["y"], pgm.residuals(SWITCHING, DATA)["y"])
    assert_allclose(table("sample", "--inputs", data)["x"], DATA["x"])
