"""Zero inflation, and lists of tied and fixed parameters."""

import numpy as np
import pytest
from commands import run_pgm
from numpy.testing import assert_allclose
from scipy import optimize, stats

import pgm_engine as pgm

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

COIN = {"states": ["a", "b"], "table": [0.5, 0.5]}
ROWS = {"k": list("aaaabbbb"), "x": [0, 1, 2, 5, 0, 0, 9, 15]}
INFLATED_COUNTS = {
    "poisson": ({"rate": 2}, stats.poisson),
    "binomial": ({"probability": 0.2}, lambda p: stats.binom(12, p)),
    "negative_binomial": ({"mean": 6, "shape": 3}, lambda m, r: stats.nbinom(r, r / (r + m))),
}


def under_coin(family, **fields):
    return pgm.Network({"k": COIN, "x": {"type": family, "parents": ["k"], **fields}})


def lagged(family, **fields):
    leaf = {"type": family, "parents": ["k@t-1"], **fields}
    return pgm.DynamicNetwork({"k": COIN, "x": leaf})


def hierarchy(observation, first=True, second=True):
    """One emitting state in each of two machines, which take turns."""
    root = {"a": {"emit": first, "next": {"call": 1}}, "call": {"call": "inner", "next": {"a": 1}}}
    machines = {
        "root": {"start": {"a": 1}, "states": root},
        "inner": {"states": {"b": {"emit": second, "exit": 1}}},
    }
    head = {"kind": "hierarchical", "root": "root", "observations": {"x": observation}}
    return pgm.from_dict(head | {"machines": machines})


@pytest.mark.parametrize("family", INFLATED_COUNTS)
def test_an_inflated_count_reaches_scipy_s_optimum(family):
    (parameters, make), given = INFLATED_COUNTS[family], {"trials": 12} if family == "binomial" else {}
    truth = pgm.Network({"x": {"type": family, "zero_inflation": 0.3, **parameters, **given}})
    x, numbers = pgm.sample(truth, 2000, seed=0)["x"].to_numpy(), [0.3, *parameters.values()]

    def loss(numbers):
        return -np.log(numbers[0] * (x == 0) + (1 - numbers[0]) * make(*numbers[1:]).pmf(x)).sum()

    assert pgm.score(truth, x).sum() == pytest.approx(-loss(numbers))
    best = optimize.minimize(loss, numbers, method="Nelder-Mead", options={"fatol": 1e-8})
    fitted = pgm.fit(pgm.Network({"x": {"type": family, "zero_inflation": True, **given}}), x)
    assert fitted.converged and fitted.log_likelihood == pytest.approx(-best.fun, abs=1e-2)
    assert best.x[0] == pytest.approx(0.3, abs=0.05) and fitted.free_parameters == len(numbers)


@pytest.mark.parametrize("unit", [1, 1e-100, 1e100])
@pytest.mark.parametrize("tied, shares", [(None, [0.25, 0.5]), (["zero_inflation"], [3 / 8, 3 / 8])])
def test_an_inflated_gamma_counts_its_zeros(tied, shares, unit):
    rows = ROWS | {"x": np.multiply(ROWS["x"], unit)}
    fitted = pgm.fit(under_coin("gamma", zero_inflation=True, tied=tied), rows)
    cpd = fitted.model.cpds["x"]
    assert_allclose([cpd.zero_inflation, cpd.mean / unit], [shares, [8 / 3, 12]], rtol=1e-5)
    assert not fitted.degenerate


def test_the_moments_and_the_mode_include_the_mass_at_zero():
    net = under_coin("gamma", mean=4, shape=2, zero_inflation={"a": 0.75, "b": 0.25})
    answer = pgm.query(net, "x")["x"]
    assert (answer.mean, answer.variance) == pytest.approx((2, 0.5 * (8 + 16) - 4))
    assert pgm.query(net, "k", {"x": 0})["k"]["a"] == pytest.approx(0.75)
    assert pgm.impute(net, {"k": ["a", "b"], "x": [None, None]})["x"].tolist() == [0, 2]


def test_a_tie_holds_across_machines():
    blank = hierarchy({"type": "gamma", "zero_inflation": True, "tied": ["zero_inflation"]})
    series = np.reshape(ROWS["x"], (2, 4)).T.ravel()
    fitted = pgm.fit(blank, series, restarts=1)
    cpds = [fitted.model.machines[name].emissions["x"] for name in ("root", "inner")]
    assert_allclose([[c.zero_inflation[0], c.mean[0]] for c in cpds], [[3 / 8, 8 / 3], [3 / 8, 12]], 1e-5)
    assert pgm.score(pgm.flatten(fitted.model), series).sum() == pytest.approx(fitted.log_likelihood)


def test_a_fixed_parameter_stays_and_the_other_is_the_best_beside_it():
    fitted = pgm.fit(under_coin("negative_binomial", shape=[1, 7], fixed=["shape"]), ROWS)
    cpd = fitted.model.cpds["x"]
    assert cpd.shape.tolist() == [1, 7] and fitted.free_parameters == 3
    assert_allclose(cpd.mean, [2, 6], rtol=1e-4)


@pytest.mark.parametrize("engine", ["hmm", "junction_tree"])
def test_step_0_is_fixed_apart_from_the_later_steps(engine):
    model = lagged("poisson", initial={"rate": 7}, fixed=["initial"])
    cpd = pgm.fit(model, {"k": list("ababa"), "x": [1, 2, 10, 4, 20]}, engine=engine).model.cpds["x"]
    assert_allclose([*cpd.rate, cpd.first.rate], [3, 15, 7])


def test_compare_states_keeps_a_parameter_that_is_fixed_at_one_number():
    blank = pgm.blank_hmm(2, "student_t", dof=4, fixed=["dof"])
    fits = pgm.compare_states(blank, np.random.default_rng(0).normal(size=60), [1, 3], restarts=1).fits
    assert [fit.model.cpds["y"].dof.tolist() for fit in fits.values()] == [[4], [4, 4, 4]]


def test_trials_that_differ_at_step_0_or_in_a_state_are_saved_before_any_fit():
    fewer, full = {"x": {"trials": 3}}, {"x": {"trials": 9}}
    for model in (
        lagged("binomial", trials=9, initial={"trials": 3}),
        hierarchy({"type": "binomial", "trials": 9}, fewer, full),
    ):
        assert pgm.from_dict(pgm.to_dict(model)) == model


@pytest.mark.parametrize("extension", ["bif", "net", "xdsl", "xml"])
def test_other_formats_keep_a_table_s_restrictions(extension, tmp_path):
    child = {"states": ["a", "b"], "parents": ["k"]}
    nodes = {
        "k": COIN | {"fixed": ["table"]},
        "x": child | {"table": [1, 0], "tied": ["table"], "support": "all"},
        "y": child | {"table": np.eye(2), "support": [[1, 1], [0, 1]]},
    }
    pgm.save(net := pgm.Network(nodes), path := tmp_path / f"model.{extension}")
    assert pgm.load(path) == net


def test_xdsl_keeps_them_when_it_reorders_the_parents(tmp_path):
    support = np.array([[[1, 1], [1, 0]], [[1, 1], [1, 0]]])
    node = {"states": ["a", "b"], "table": [1, 0], "initial": [1, 0], "fixed": ["initial"]}
    before, after = (
        pgm.DynamicNetwork({"k": COIN, "x": node | {"parents": parents, "support": cells}})
        for parents, cells in [(["x@t-1", "k"], support), (["k", "x@t-1"], support.swapaxes(0, 1))]
    )
    pgm.save(before, tmp_path / "model.xdsl")
    assert pgm.load(tmp_path / "model.xdsl") == after


def test_the_shell_builds_what_python_builds(tmp_path, capsys):
    options = ["--trials", "9", "--zero-inflation", "--tied", "probability"]
    run_pgm(capsys, "blank-hmm", "2", "binomial", "y", *options, "-o", str(path := tmp_path / "model.yaml"))
    assert pgm.load(path) == pgm.blank_hmm(2, "binomial", trials=9, zero_inflation=True, tied=["probability"])
    assert "trials: 9\n" in path.read_text()
    assert "--trials" in run_pgm(capsys, "blank-hmm", "2", "binomial", "y")[2]


@pytest.mark.parametrize(
    "attempt, message",
    [
        (lambda: under_coin("student_t", zero_inflation=True), "'zero_inflation' belongs to"),
        (lambda: under_coin("poisson", zero_inflation=2), "from 0 to 1, not 2"),
        (lambda: under_coin("poisson", tied=["mean"]), "unknown parameter 'mean'"),
        (lambda: under_coin("poisson", rate=[1, 2], tied=["rate"]), "'rate' is tied"),
        (lambda: under_coin("gamma", fixed=["shape"]), "'shape' is fixed"),
        (lambda: lagged("gamma", mean=1, shape=1, fixed=["initial"]), "'initial' is fixed"),
        (lambda: lagged("gamma", initial={"zero_inflation": 0.1}), "add 'zero_inflation: true'"),
        (lambda: lagged("gamma", zero_inflation=True, initial={"zero_inflation": False}), "none here"),
        (lambda: lagged("binomial", trials=3, initial={"trials": 5}), "only counts from 0 to 3"),
        (lambda: hierarchy({"type": "poisson"}, {"x": {"rate": 1, "zero_inflation": 0.1}}), "add 'zero_inf"),
        (lambda: pgm.blank_hmm(2, "gamma", covariance="full"), "no 'covariance'"),
        (lambda: pgm.fit(under_coin("gamma"), ROWS), "row 0: 'x'.*zero_inflation"),
        (lambda: pgm.marginal_likelihood(under_coin("student_t"), ROWS, pgm.Dirichlet(1)), "no conjugate"),
    ],
)
def test_what_has_no_meaning_is_refused_by_name(attempt, message):
    with pytest.raises(pgm.PGMError, match=message):
        attempt()


def test_a_hidden_table_stays_tied_when_its_states_are_sorted():
    hidden = {"states": ["p", "q"], "hidden": True, "parents": ["k"], "tied": ["table"]}
    net = pgm.Network({"k": COIN, "h": hidden, "x": {"parents": ["k", "h"]}})
    for seed in range(8):
        assert_allclose(*pgm.fit(net, ROWS, restarts=1, max_iter=2, seed=seed).model.cpds["h"].table)


def test_an_observation_that_is_tied_and_wholly_fixed_has_a_summary():
    counts = {"type": "poisson", "tied": ["rate"], "fixed": ["rate"]}
    machines = {"m": {"states": {name: {"emit": {"x": 2}} for name in "ab"}}}
    model = pgm.from_dict(
        {"kind": "hierarchical", "root": "m", "observations": {"x": counts}, "machines": machines}
    )
    assert pgm.fit(model, ROWS["x"], restarts=1).summary().query("node == 'x'")["note"].tolist() == ["fixed"]
