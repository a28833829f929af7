"""Residuals and each step's log-likelihood, against SciPy and against the scores of prefixes."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import pgm_engine as pgm

ENGINES = ["hmm", "junction_tree"]
CHAIN = {"states": ["a", "b"], "hidden": True, "parents": ["s@t-1"], "table": [[0.9, 0.1], [0.3, 0.7]]}
CHAIN |= {"initial": [0.6, 0.4]}
FAMILIES = [
    ({"type": "gamma", "mean": 6, "shape": 3}, stats.gamma(3, scale=2), [1e-9, 4, 400]),
    ({"type": "beta", "mean": 0.25, "concentration": 8}, stats.beta(2, 6), [1e-9, 0.3, 0.9999]),
    ({"type": "student_t", "mean": 1, "scale": 2, "dof": 3}, stats.t(3, 1, 2), [-1e9, 0, 1e5]),
    ({"type": "von_mises", "mean": 0, "concentration": 4}, stats.vonmises(4), [-3, 0.2, 2]),
    ({"type": "poisson", "rate": 40}, stats.poisson(40), [0, 41, 200]),
    ({"type": "negative_binomial", "mean": 6, "shape": 2}, stats.nbinom(2, 0.25), [0, 5, 300]),
    ({"type": "binomial", "trials": 50, "probability": 0.3}, stats.binom(50, 0.3), [0, 14, 50]),
]


@pytest.mark.parametrize("closed_form", [True, False])
@pytest.mark.parametrize(("node", "truth", "x"), FAMILIES)
def test_each_family_in_both_tails(node, truth, x, closed_form, monkeypatch):
    model = pgm.DynamicNetwork({"y": node})
    if not closed_form:
        monkeypatch.delattr(type(model.cpds["y"]), "cdf", raising=False)
    half = truth.pmf(x) / 2 if hasattr(truth, "pmf") else 0
    lower, upper = truth.cdf(x) - half, truth.sf(x) + half
    expected = np.where(lower < upper, stats.norm.ppf(lower), stats.norm.isf(upper))
    assert_allclose(pgm.residuals(model, x)["y"], expected, atol=1e-6)
    assert_allclose(pgm.forecast(model, x, 1).quantiles("y", [0.01, 0.9]), [truth.ppf([0.01, 0.9])], 1e-6)


def test_tails_beyond_underflow_and_a_mass_at_zero():
    def residuals(x, **node):
        return pgm.residuals(pgm.Network({"y": node}), x)["y"]

    assert_allclose(residuals([-1e4, 500], type="gaussian", mean=0, variance=1), [-1e4, 500])
    assert_allclose(residuals([5000], type="gamma", mean=1, shape=1), -special.ndtri_exp(-5000))
    assert_allclose(
        residuals([np.pi, 2 * np.pi], type="von_mises", mean=0, concentration=1), [np.nan, 0], atol=1e-7
    )
    inflated = residuals([0, 2], type="gamma", mean=1, shape=1, zero_inflation=0.3)
    assert_allclose(inflated, stats.norm.ppf([0.15, 1 - 0.7 * np.exp(-2)]))
    inflated = residuals([0], type="poisson", rate=1, zero_inflation=0.3)
    assert_allclose(inflated, stats.norm.ppf((0.3 + 0.7 / np.e) / 2))


@pytest.mark.parametrize("engine", ENGINES)
def test_a_switching_autoregression_whose_moves_have_an_input(engine):
    s = CHAIN | {"parents": ["s@t-1", "x"], "coefficients": {"x": [[0, 1], [0, 1]]}}
    y = {"type": "gaussian", "parents": ["s", "y@t-1"], "mean": [0, 2], "variance": 1}
    model = pgm.DynamicNetwork({"x": {"input": True}, "s": s, "y": y | {"coefficients": {"y@t-1": [0.5, 0]}}})
    data = pd.DataFrame({"x": [0.3, -1, 2, 0.5], "y": [1, 0.2, 3, 1.5], "t": range(4)})
    belief, truth, logs = np.array([0.6, 0.4]), [np.nan], [0]
    for t in range(1, 4):
        moves = np.array(CHAIN["table"]) * np.exp([0, data.x[t]])
        belief, step = belief @ (moves / moves.sum(axis=1)[:, None]), stats.norm([data.y[t - 1] / 2, 2])
        truth.append(stats.norm.ppf(belief @ step.cdf(data.y[t])))
        logs.append(np.log(belief @ step.pdf(data.y[t])))
        belief = belief * step.pdf(data.y[t]) / np.exp(logs[-1])
    assert_allclose(pgm.residuals(model, data[::-1], time="t", engine=engine)["y"], truth[::-1])
    filtered = pgm.filter(model, data[::-1], time="t", engine=engine)
    assert_allclose(filtered.step_log_likelihoods, logs[::-1], atol=1e-12)
    assert pickle.loads(pickle.dumps(filtered)).step_log_likelihoods.equals(filtered.step_log_likelihoods)


def is_plain_sequence(name):
    model = pgm.example(name)
    return model.sequential and not any(node.numeric_parents for node in model.nodes.values())


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", list(filter(is_plain_sequence, pgm.examples())))
def test_steps_add_up_to_each_prefix(name, engine):
    model = pgm.example(name)
    seen = [c for node in model.nodes.values() if node.observed for c in node.data_columns]
    data = pgm.sample(model, seed=0, n=None if model.can_end else 6)[seen][:6]
    prefixes = pgm.filter(model, [data[: t + 1] for t in range(len(data))]).log_likelihoods
    steps = pgm.filter(model, [data, data[:0], data], engine=engine).step_log_likelihoods
    assert_allclose(steps, np.tile(np.diff(prefixes, prepend=0), 2), atol=1e-9)
    if any(not n.discrete and not n.columns for n in model.nodes.values()):
        assert_allclose(pgm.residuals(model, data, engine=engine), pgm.residuals(model, data, engine="hmm"))


@pytest.mark.parametrize("engine", ENGINES)
def test_a_state_that_has_faded_past_underflow_still_counts(engine):
    model = pgm.hmm([0.5, 0.5], np.eye(2), {"mean": [0, 50], "variance": [1, 1]})
    filtered = pgm.filter(model, [0, 100], engine=engine)
    assert_allclose(filtered.step_log_likelihoods.sum(), filtered.log_likelihood)


def test_a_network_conditions_on_all_but_descendants():
    s = {"states": ["a", "b"], "hidden": True, "table": [0.5, 0.5]}
    x = {"type": "gaussian", "parents": ["s"], "mean": [0, 2], "variance": 1}
    y = {"type": "gaussian", "parents": ["x"], "mean": 1, "variance": 4, "coefficients": {"x": 3}}
    net = pgm.Network({"s": s, "x": x, "twin": x, "y": y})
    frame = pgm.residuals(net, {"x": [1, None], "twin": [0, 1], "y": [10, None]})
    belief = special.softmax(stats.norm.logpdf(0, [0, 2]))
    assert_allclose(frame["x"], [stats.norm.ppf(belief @ stats.norm.cdf(1, [0, 2])), np.nan])
    assert_allclose(frame["y"], [3, np.nan])
    with pytest.raises(pgm.DataError, match="scalar numeric"):
        pgm.residuals(pgm.example("asia"), {"lung": ["yes"]})


def test_the_autocorrelation_pairs_no_steps_of_different_sequences():
    model = pgm.DynamicNetwork({"y": {"type": "gaussian", "mean": 0, "variance": 1}})
    frame = pgm.residuals(model, {"id": list("pqpq"), "y": [1, -1, 1, -1]}, sequence="id")
    assert_allclose(pgm.plot(frame).axes[2].collections[0].get_segments(), [[[1, 0], [1, 0.5]]])


@pytest.mark.parametrize("engine", ENGINES)
def test_a_hierarchy_is_given_its_state_where_that_is_seen(engine):
    model = pgm.example("workout")
    data = pgm.sample(model, seed=0)[["state", *model.observations]]
    assert_allclose(pgm.residuals(model, data, engine=engine), pgm.residuals(pgm.flatten(model), data))
