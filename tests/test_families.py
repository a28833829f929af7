"""Each built-in family of numbers, against SciPy's distribution and its optimiser."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import pgm_engine as pgm

# For each family: the parameters of two states, and SciPy's distribution for any parameters.
FAMILIES = {
    "gamma": (
        {"mean": [2, 30], "shape": [0.7, 9]},
        lambda mean, shape: stats.gamma(shape, scale=mean / shape),
    ),
    "student_t": (
        {"mean": [-3, 8], "scale": [1, 2], "dof": [3, 12]},
        lambda mean, scale, dof: stats.t(dof, mean, scale),
    ),
    "von_mises": (
        {"mean": [-3, 0.5], "concentration": [6, 2]},
        lambda mean, concentration: stats.vonmises(concentration, mean),
    ),
    "beta": (
        {"mean": [0.1, 0.7], "concentration": [5, 20]},
        lambda mean, concentration: stats.beta(mean * concentration, (1 - mean) * concentration),
    ),
    "binomial": (
        {"trials": [12, 20], "probability": [0.15, 0.7]},
        lambda trials, probability: stats.binom(trials, probability),
    ),
    "negative_binomial": (
        {"mean": [2, 40], "shape": [0.8, 6]},
        lambda mean, shape: stats.nbinom(shape, shape / (shape + mean)),
    ),
}
each_family = pytest.mark.parametrize("family", FAMILIES)


def log_density(distribution, x):
    return distribution.logpmf(x) if hasattr(distribution.dist, "pmf") else distribution.logpdf(x)


def case(family, **more):
    """A network whose leaf has the family, SciPy's distribution in each state, and rows drawn from those."""
    parameters, make = FAMILIES[family]
    leaf = {"type": family, "parents": ["k"], **parameters, **more}
    net = pgm.Network({"k": {"states": ["a", "b"], "table": [0.5, 0.5]}, "x": leaf})
    truths = [make(**{name: values[k] for name, values in parameters.items()}) for k in range(2)]
    x = np.concatenate([truth.rvs(400, random_state=k) for k, truth in enumerate(truths)])
    return net, truths, {"k": np.repeat(["a", "b"], 400), "x": x}


@each_family
def test_the_density_is_scipy_s(family):
    net, truths, rows = case(family)
    logs = np.array([log_density(truth, rows["x"]) for truth in truths]) + np.log(0.5)
    assert_allclose(pgm.score(net, rows), logs[np.repeat([0, 1], 400), np.arange(800)], atol=1e-9)
    assert_allclose(pgm.score(net, {"x": rows["x"]}), np.logaddexp(*logs), atol=1e-9)
    assert pgm.from_dict(pgm.to_dict(net)) == net


@each_family
def test_draws_and_moments_are_scipy_s(family):
    net, truths, _ = case(family)
    for state, truth in zip("ab", truths, strict=True):
        drawn = pgm.sample(net, 20_000, evidence={"k": state}, seed=0)["x"].to_numpy()
        expected = log_density(truth, truth.rvs(20_000, random_state=0)).mean()
        assert log_density(truth, drawn).mean() == pytest.approx(expected, abs=0.05)
        answer, moments = pgm.query(net, "x", {"k": state})["x"], truth.stats()
        if family == "von_mises":
            moments = truth.args[1], 1 - truth.expect(lambda x, centre=truth.args[1]: np.cos(x - centre))
        assert_allclose([answer.mean, answer.variance], moments, rtol=1e-6)


@each_family
@pytest.mark.parametrize("tie", [False, True])
def test_a_fit_reaches_the_optimum_that_scipy_finds(family, tie):
    (parameters, make), (net, _, rows) = FAMILIES[family], case(family)
    names = net.cpds["x"].free
    given = {name: np.repeat(values, 400) for name, values in parameters.items() if name not in names}
    blank = net.with_node("x", **dict.fromkeys(names), tied=names[-1:] if tie else None)
    fitted = pgm.fit(blank, rows)

    def loss(numbers):
        numbers = np.append(numbers, numbers[-1:]) if tie else numbers
        learned = dict(zip(names, numbers.reshape(-1, 2).repeat(400, axis=1), strict=True))
        return -log_density(make(**given, **learned), rows["x"]).sum() - 800 * np.log(0.5)

    ours = np.ravel([fitted.model.cpds["x"].parameters[name] for name in names])[: -1 if tie else None]
    best = optimize.minimize(loss, 1.02 * ours, method="Nelder-Mead", options={"fatol": 1e-7})
    assert fitted.converged and fitted.free_parameters == 1 + len(ours)
    assert fitted.log_likelihood == pytest.approx(-loss(ours)) and loss(ours) < best.fun + 1e-4


@each_family
def test_an_hmm_is_learned_from_nothing(family):
    emission = {"type": family, **FAMILIES[family][0]}
    truth = pgm.hmm([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], emission)
    series = pgm.sample(truth, 600, seed=0)["y"].to_numpy()
    given = {name: emission[name] for name in emission.keys() & {"trials"}}
    fitted = pgm.fit(pgm.blank_hmm(2, family, **given), series, restarts=4)
    assert fitted.converged and np.diff(fitted.trace).min() > -1e-7
    assert fitted.log_likelihood > pgm.score(truth, series).sum()
