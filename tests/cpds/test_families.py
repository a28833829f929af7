"""Each built-in family of numbers, against SciPy's distribution and its optimiser."""

import html
import json
import pickle

import numpy as np
import pytest
import yaml
from commands import run_pgm
from jsonschema import validate
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import pgm_engine as pgm
from pgm_engine.formats.schema import schema

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

# For each family: the parameters of two states, SciPy's distribution for any parameters, and then parameters
# at the edge of what floats hold, with the standard deviation that they give.
FAMILIES = {
    "poisson": ({"rate": [0.5, 12]}, lambda rate: stats.poisson(rate), ({"rate": 1e12}, 1e6)),
    "gamma": (
        {"mean": [2, 30], "shape": [0.7, 9]},
        lambda mean, shape: stats.gamma(shape, scale=mean / shape),
        ({"mean": 1e9, "shape": 1e18}, 1),
    ),
    "student_t": (
        {"mean": [-3, 8], "scale": [1, 2], "dof": [3, 12]},
        lambda mean, scale, dof: stats.t(dof, mean, scale),
        ({"mean": 1e-95, "scale": 1e-100, "dof": 1e5}, 1e-100),
    ),
    "von_mises": (
        {"mean": [-3, 0.5], "concentration": [6, 2]},
        lambda mean, concentration: stats.vonmises(concentration, mean),
        ({"mean": np.pi, "concentration": 1e12}, 1e-6),
    ),
    "beta": (
        {"mean": [0.1, 0.7], "concentration": [5, 20]},
        lambda mean, concentration: stats.beta(mean * concentration, (1 - mean) * concentration),
        ({"mean": 1e-9, "concentration": 1e15}, 1e-12),
    ),
    "binomial": (
        {"trials": [12, 20], "probability": [0.15, 0.7]},
        lambda trials, probability: stats.binom(trials, probability),
        ({"trials": 4e12, "probability": 0.5}, 1e6),
    ),
    "negative_binomial": (
        {"mean": [2, 40], "shape": [0.8, 6]},
        lambda mean, shape: stats.nbinom(shape, shape / (shape + mean)),
        ({"mean": 2e9, "shape": 2e9 / 9}, 2e10**0.5),
    ),
}
each_family = pytest.mark.parametrize("family", FAMILIES)


def log_density(distribution, x):
    return distribution.logpmf(x) if hasattr(distribution.dist, "pmf") else distribution.logpdf(x)


def given_in(parameters):
    return {name: parameters[name] for name in parameters.keys() & {"trials"}}


def single(family, **fields):
    return pgm.Network({"x": {"type": family, **fields}})


def case(family, **more):
    """A network whose leaf has the family, SciPy's distribution in each state, and rows drawn from those."""
    parameters, make, _ = FAMILIES[family]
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


@each_family
def test_a_model_is_saved_as_the_schema_says(family, tmp_path):
    net = case(family)[0]
    pgm.save(net, path := tmp_path / "model.yaml")
    validate(yaml.safe_load(path.read_text()), schema())
    assert pgm.load(path) == pickle.loads(pickle.dumps(net)) == net
    with pytest.raises(pgm.ModelError, match=f"the {family} node 'x'"):
        pgm.save(net, tmp_path / "model.bif")


@each_family
def test_draws_and_moments_are_scipy_s(family):
    net, truths, _ = case(family)
    for state, truth in zip("ab", truths, strict=True):
        drawn = pgm.sample(net, 20_000, evidence={"k": state}, seed=0)["x"].to_numpy()
        expected = log_density(truth, truth.rvs(20_000, random_state=0)).mean()
        assert log_density(truth, drawn).mean() == pytest.approx(expected, abs=0.05)
        answer = pgm.query(net, "x", {"k": state})["x"]
        if family == "von_mises":
            moments = truth.args[1], 1 - special.i1(truth.args[0]) / special.i0(truth.args[0])
        else:
            moments = truth.stats()
        assert_allclose([answer.mean, answer.variance], moments, rtol=1e-6)


@each_family
@pytest.mark.parametrize("tie", [False, True])
def test_a_fit_reaches_the_optimum_that_scipy_finds(family, tie):
    (parameters, make, _), (net, _, rows) = FAMILIES[family], case(family)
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
    fitted = pgm.fit(pgm.blank_hmm(2, family, **given_in(emission)), series, restarts=4)
    assert fitted.converged and np.diff(fitted.trace).min() > -1e-7
    assert fitted.log_likelihood > pgm.score(truth, series).sum()


@each_family
def test_a_sharp_density_keeps_its_digits(family):
    """It is all but normal there, which gives its height and the likelihood of its fit."""
    parameters, deviation = FAMILIES[family][2]
    truth = single(family, **parameters)
    x = pgm.sample(truth, 500, seed=0)["x"].to_numpy()
    centre = pgm.query(truth)["x"].mean
    assert pgm.score(truth, [centre])[0] == pytest.approx(stats.norm.logpdf(0, 0, deviation), abs=1e-4)
    fitted = pgm.fit(single(family, **given_in(parameters)), x)
    assert fitted.converged and not fitted.degenerate
    assert 0 < fitted.log_likelihood - pgm.score(truth, x).sum() < 6


@each_family
@pytest.mark.parametrize("cases", [1, 50])
def test_values_that_all_agree(family, cases):
    blank = single(family, **given_in(FAMILIES[family][2][0]))
    counts = blank.cpds["x"].domain.whole
    fitted = pgm.fit(blank, [0 if counts else 0.25] * cases)
    assert fitted.converged and bool(fitted.degenerate) != counts
    assert pgm.impute(fitted.model, [None])["x"][0] == pytest.approx(0 if counts else 0.25, abs=1e-6)


@each_family
def test_modes_and_information_are_those_on_a_grid(family):
    net, truths, _ = case(family)
    if net.cpds["x"].domain.whole:
        x, widths = np.arange(1000.0), 1
    else:
        edges = np.linspace(-np.pi, np.pi, 4000)
        if not net.cpds["x"].domain.periodic:
            edges = np.unique([truth.ppf(np.linspace(1e-7, 1 - 1e-7, 2000)) for truth in truths])
        x, widths = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
    densities = np.exp([log_density(truth, x) for truth in truths])
    masses = densities * widths / (densities * widths).sum(axis=1, keepdims=True)
    bits = stats.entropy(masses.mean(axis=0), base=2) - stats.entropy(masses, base=2, axis=1).mean()
    assert pgm.value_of_information(net, "k")["x"] == pytest.approx(bits, abs=2e-3)
    filled = pgm.impute(net, {"k": ["b"], "x": [None]})["x"][0]
    assert filled == pytest.approx(x[densities[1].argmax()], rel=0.01)


@pytest.mark.parametrize(
    "leaf",
    [
        {"type": "negative_binomial", "mean": [1e9, 1e12], "shape": 50},
        {"type": "binomial", "trials": 1e9, "probability": [0, 1]},
        {"type": "gamma", "mean": 1, "shape": [1e-3, 1e12]},
    ],
    ids=["huge counts", "certain counts", "mass below the least float"],
)
def test_states_that_never_overlap_give_one_bit(leaf):
    net = pgm.Network({"k": {"states": ["a", "b"], "table": [0.5, 0.5]}, "x": {"parents": ["k"], **leaf}})
    assert pgm.value_of_information(net, "k")["x"] == pytest.approx(1, abs=1e-3)


def test_groups_far_apart_are_fitted_as_if_alone():
    rng = np.random.default_rng(0)
    groups = [77 + 0.03 * rng.standard_t(1, 200), rng.standard_t(15, 200), rng.normal(-19, 0.003, 20)]
    net = pgm.Network({"k": {}, "x": {"type": "student_t", "parents": ["k"]}})
    rows = {"k": np.repeat(list("abc"), [200, 200, 20]), "x": np.concatenate(groups)}
    fitted = pgm.fit(net, rows)
    found = fitted.log_likelihood - pgm.score(fitted.model, {"k": rows["k"]}).sum()
    assert found > sum(stats.t.logpdf(x, *stats.t.fit(x)).sum() for x in groups) - 0.01


def test_a_uniform_angle_is_only_a_start():
    x = np.random.default_rng(0).vonmises(3, 5, 300) % (2 * np.pi)
    learned = pgm.fit(single("von_mises", mean=0, concentration=0), x).model.cpds["x"]
    assert_allclose([learned.concentration, learned.mean], stats.vonmises.fit(x, fscale=1)[:2], rtol=1e-4)


def test_the_sampling_error_of_a_direction_ignores_the_wrap():
    def error(centre):
        leaf = {
            "type": "von_mises",
            "parents": ["k"],
            "mean": [centre - 0.2, centre + 0.2],
            "concentration": 9,
        }
        net = pgm.Network({"k": {"states": ["a", "b"], "table": [0.5, 0.5]}, "x": leaf})
        return pgm.query(net, method="sampling", samples=400, seed=0).standard_errors["x"]

    assert error(np.pi) == pytest.approx(error(0)) == pytest.approx(np.tan(0.2) / 20, rel=0.05)


@pytest.mark.parametrize(
    "leaf, words",
    [
        ({"type": "student_t", "mean": 3, "scale": 1, "dof": 2}, "3 ± ∞"),
        ({"type": "student_t", "mean": 3, "scale": 1, "dof": 1}, "no finite mean"),
        ({"type": "von_mises", "mean": 1, "concentration": 100}, "1 ± 0.1"),
        ({"type": "von_mises", "mean": 1, "concentration": 0}, "no mean direction"),
    ],
)
def test_pictures_of_angles_and_of_moments_that_do_not_exist(leaf, words):
    assert words in html.unescape(pgm.draw(pgm.Network({"x": leaf}), posteriors=True).to_string())
    beliefs = pgm.smooth(pgm.hmm([0.5, 0.5], np.full((2, 2), 0.5), leaf), [1, np.nan, 6])
    panel = pgm.plot(beliefs, targets="y").axes[0]
    assert panel.patches and np.isfinite(panel.get_ylim()).all()


def test_json_has_null_for_a_moment_that_does_not_exist(tmp_path, capsys):
    pgm.save(single("student_t", mean=3, scale=1, dof=2), path := tmp_path / "model.yaml")
    printed = run_pgm(capsys, "query", str(path), "--json")[1]
    assert '{"mean": 3.0, "variance": null}' in json.dumps(json.loads(printed))
