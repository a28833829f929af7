"""Standard errors, intervals and the bootstrap, against numerical Hessians, formulas and simulation."""

import pickle

import numpy as np
import pandas as pd
import pytest
from commands import run_pgm
from numpy.testing import assert_allclose
from scipy import stats

import pgm_engine as pgm
from pgm_engine.learning import em, labelling, steps

TWO = ["a", "b"]


def table(rows, *parents, **more):
    return {"states": TWO, "parents": list(parents), "table": rows, **more}


def errors_of(objective, x, scale=None):
    """From the Hessian of a function of a vector, by plain differences."""
    x = np.asarray(x, dtype=float)
    moves = np.diag(3e-4 * (np.abs(x) if scale is None else np.asarray(scale)))
    corners = ((1, 1), (1, -1), (-1, 1), (-1, -1))
    hessian = [
        [
            sum(s * t * objective(x + s * u + t * v) for s, t in corners) / (4 * u.sum() * v.sum())
            for u in moves
        ]
        for v in moves
    ]
    return np.sqrt(np.diag(np.linalg.inv(-np.array(hessian))))


def free(summary):
    """The rows that have errors, with one cell for each row of a table."""
    return summary.query("note == '' and not (parameter == 'table' and label == 'b')")


def with_gaps(rows, share, rng):
    return rows.mask(rng.random(rows.shape) < share)


class Logistic(pgm.Family):
    type = "logistic_for_errors"
    domain = pgm.domains.REAL
    centre = pgm.Parameter(pgm.domains.REAL)
    width = pgm.Parameter(pgm.domains.POSITIVE)

    def log_density(self, x):
        return stats.logistic.logpdf(x, self.centre, self.width)

    def draw(self, rng):
        return rng.logistic(self.centre, self.width)


class Wait(pgm.Family):
    type = "wait_for_errors"
    domain = pgm.domains.POSITIVE
    rate = pgm.Parameter(pgm.domains.POSITIVE)

    def log_density(self, x):
        return np.log(self.rate) - self.rate * x

    def draw(self, rng):
        return rng.exponential(1 / self.rate)

    def sums(self, x, weights):
        return (x @ weights)[:, None]

    def maximise(self, cases, sums, prior):
        return self.estimate("rate", cases, sums[:, 0])


class Kinked(Logistic):
    type = "laplace_for_errors"

    def log_density(self, x):
        return -np.abs(x - self.centre) / self.width - np.log(2 * self.width)

    def draw(self, rng):
        return rng.laplace(self.centre, self.width)


def inflated(density, x, share):
    return (1 - share) * density + share * (x == 0)


LEAVES = [
    ("gaussian", {"mean": [1, 4], "variance": [1, 2]}, lambda x, m, v: stats.norm.pdf(x, m, v**0.5)),
    ("gaussian", {"mean": [1, 4], "variance": 2}, lambda x, m, v: stats.norm.pdf(x, m, v**0.5)),
    ("gaussian", {"mean": 3, "variance": [1, 9]}, lambda x, m, v: stats.norm.pdf(x, m, v**0.5)),
    (
        "poisson",
        {"rate": [2, 7], "zero_inflation": 0.2},
        lambda x, r, z: inflated(stats.poisson.pmf(x, r), x, z),
    ),
    ("gamma", {"mean": [1, 5], "shape": 3}, lambda x, m, k: stats.gamma.pdf(x, k, scale=m / k)),
    ("student_t", {"mean": [1, 5], "scale": [1, 2], "dof": 4}, lambda x, m, s, n: stats.t.pdf(x, n, m, s)),
    ("von_mises", {"mean": [1, 3.1], "concentration": [2, 5]}, lambda x, m, k: stats.vonmises.pdf(x, k, m)),
    (
        "beta",
        {"mean": [0.2, 0.7], "concentration": [5, 9]},
        lambda x, m, c: stats.beta.pdf(x, m * c, c - m * c),
    ),
    (
        "negative_binomial",
        {"mean": [2, 9], "shape": [2, 3]},
        lambda x, m, r: stats.nbinom.pmf(x, r, r / (r + m)),
    ),
    ("binomial", {"probability": [0.002, 0.6]}, lambda x, p: stats.binom.pmf(x, 9, p)),
    (Logistic.type, {"centre": [1, 5], "width": [1, 2]}, stats.logistic.pdf),
    (Wait.type, {"rate": [1, 5]}, lambda x, r: r * np.exp(-r * x)),
]


@pytest.mark.parametrize(("family", "numbers", "density"), LEAVES, ids=[leaf[0] for leaf in LEAVES])
def test_each_family_has_the_errors_of_a_numerical_hessian(family, numbers, density):
    tied = [name for name, value in numbers.items() if np.isscalar(value)]
    leaf = {"type": family, "parents": ["z"], "tied": tied, **numbers} | (
        {"trials": 9} if family == "binomial" else {}
    )
    model = pgm.Network({"z": table([0.4, 0.6]), "x": leaf})
    rows = pgm.sample(model, 600, seed=1)
    rows.loc[::2, "z"] = None
    found = free(pgm.fit(model, rows).summary())
    x, allowed = rows[["x"]].to_numpy(float), np.column_stack([rows["z"] != "b", rows["z"] != "a"])

    def log_likelihood(theta):
        own = (theta[(found["parameter"] == name).to_numpy()] for name in numbers)
        return np.log((allowed * density(x, *own)) @ [theta[0], 1 - theta[0]]).sum()

    assert len(found) == 1 + 2 * len(numbers) - len(tied)
    assert_allclose(found["standard_error"], errors_of(log_likelihood, found["estimate"]), rtol=2e-3)


def test_a_density_with_a_kink():
    x = np.random.default_rng(0).laplace(3, 2, 2001)
    found = pgm.fit(pgm.Network({"x": {"type": Kinked.type}}), x).summary()
    assert_allclose(found["standard_error"], 2 / np.sqrt(len(x)), rtol=0.15)


@pytest.mark.parametrize("form", ["full", "diagonal"])
@pytest.mark.parametrize("prior", [None, pgm.NormalInverseWishart(1, 5, 6, 3), pgm.Normal(0, 0.1)])
def test_vectors_with_gaps_and_priors(form, prior):
    rng = np.random.default_rng(0)
    rows = with_gaps(
        pd.DataFrame(rng.multivariate_normal([1, 2], [[2, 1], [1, 3]], 60), columns=["u", "v"]), 0.2, rng
    )
    model = pgm.Network({"x": {"type": "gaussian", "columns": ["u", "v"], "covariance": form}})
    fitted = pgm.fit(model, rows, prior, tol=1e-12)
    found, both = fitted.summary(), rows.dropna()

    def objective(theta):
        mean, spread = theta[:2], np.diag(theta[2:4]) + theta[4:].sum() * (1 - np.eye(2))
        total = stats.multivariate_normal.logpdf(both, mean, spread).sum()
        total += np.nansum(stats.norm.logpdf(rows.drop(both.index), mean, np.sqrt(theta[2:4])))
        if isinstance(prior, pgm.Normal):
            return total - mean @ mean / 0.2
        if prior is None:
            return total
        wishart = stats.invwishart.logpdf(spread, 6, 3 * np.eye(2))
        each = stats.invgamma.logpdf(theta[2:4], 3, scale=1.5).sum()
        return (
            total
            + stats.multivariate_normal.logpdf(mean, [1, 1], spread / 5)
            + (wishart if form == "full" else each)
        )

    assert_allclose(found["standard_error"], errors_of(objective, found["estimate"]), rtol=1e-3)


def test_a_rate_s_prior_adds_its_curvature():
    found = pgm.fit(pgm.Network({"n": {"type": "poisson"}}), [1, 4, 2], pgm.Gamma(6, 2)).summary()
    assert_allclose(found[["estimate", "standard_error"]], [[12 / 5, np.sqrt(12) / 5]], rtol=1e-5)


def chain(stay=(0.9, 0.2), mean=(0, 2.5), variance=1.0):
    moves = [[p, 1 - p] for p in stay]
    state = table(moves, "s@t-1", hidden=True, initial=[0.5, 0.5], fixed=["initial"])
    leaf = {
        "type": "gaussian",
        "parents": ["s"],
        "mean": list(mean),
        "variance": variance,
        "tied": ["variance"],
    }
    return pgm.DynamicNetwork({"s": state, "y": leaf})


@pytest.mark.parametrize("engine", ["hmm", "junction_tree"])
def test_a_chain_on_each_engine_within_three_e_steps_for_each_parameter(engine, monkeypatch):
    y = pgm.sample(chain(), 300, seed=0)[["y"]]
    fitted, calls, expect = pgm.fit(chain(), y, engine=engine), [], steps.SequenceStep.expect
    monkeypatch.setattr(steps.SequenceStep, "expect", lambda *given: calls.append(1) or expect(*given))
    found = free(fitted.summary())
    assert fitted.free_parameters == len(found) == 5 and 5 < len(calls) <= 15

    def log_likelihood(theta):
        belief, total, moves = np.array([0.5, 0.5]), 0, np.column_stack([theta[:2], 1 - theta[:2]])
        for densities in stats.norm.pdf(y.to_numpy(), theta[2:4], np.sqrt(theta[4])):
            total, belief = (
                total + np.log(belief @ densities),
                (belief * densities / (belief @ densities)) @ moves,
            )
        return total

    assert_allclose(
        found["standard_error"], errors_of(log_likelihood, found["estimate"], np.ones(5)), rtol=1e-3
    )


@pytest.mark.parametrize(("factor", "shift"), [(1e-100, 0), (1e100, 0), (1, 1e9)])
@pytest.mark.parametrize("family", ["gaussian", "student_t"])
def test_units_do_not_matter(family, factor, shift):
    x = np.random.default_rng(0).standard_t(4, 200)
    model = pgm.Network({"x": {"type": family}})
    plain, other = (pgm.fit(model, values).summary()["standard_error"] for values in (x, factor * x + shift))
    assert_allclose(
        other, plain * ([factor, factor**2] if family == "gaussian" else [factor, factor, 1]), rtol=2e-3
    )


def test_complete_tables_need_no_e_step_and_observed_rows_share_theirs(monkeypatch):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"g": rng.integers(50, size=2000).astype(str), "x": rng.normal(size=2000)})
    fitted = pgm.fit(pgm.Network({"g": {}, "x": {"type": "gaussian", "parents": ["g"]}}), rows)
    tables, calls, expect = pgm.fit(pgm.Network({"g": {}}), rows[["g"]]), [], steps.RowStep.expect
    monkeypatch.setattr(steps.RowStep, "expect", lambda *given: calls.append(1) or expect(*given))
    found = tables.summary()
    assert not calls
    assert_allclose(found["standard_error"], np.sqrt(found["estimate"] * (1 - found["estimate"]) / 2000))
    means = fitted.summary().query("parameter == 'mean'").set_index("given")["standard_error"]
    assert len(calls) == 5
    assert_allclose(means, rows.groupby("g=" + rows["g"])["x"].sem(ddof=0)[means.index], rtol=1e-6)


def test_shared_and_tied_tables_pool_their_cases():
    model = pgm.Network(
        {
            "u": {"states": TWO},
            "v": {"same_as": "u"},
            "w": {"states": TWO, "parents": ["u"], "tied": ["table"]},
        }
    )
    rows = {"u": [*"aaab", None] * 10, "v": list("abbbb") * 10, "w": list("aabbb") * 10}
    found = free(pgm.fit(model, rows, tol=1e-12).summary())
    assert found[["node", "given"]].to_numpy().tolist() == [["u", ""], ["w", ""]]
    assert_allclose(found["standard_error"], np.sqrt([4 / 9 * 5 / 9 / 90, 0.24 / 50]), rtol=1e-5)


def test_weights_are_cases_or_shares():
    model, rows = pgm.Network({"x": {"type": "gaussian"}}), pd.DataFrame({"x": [1.0, 2, 4, 8]})
    plain = pgm.fit(model, rows).summary()["standard_error"]
    assert_allclose(pgm.fit(model, rows, weights=[9] * 4).summary()["standard_error"], plain / 3)
    assert_allclose(pgm.fit(model, rows, weights=[1e-4] * 4).summary()["standard_error"], plain)


def test_numbers_without_an_error_say_why():
    nodes = {
        "g": {"states": [*"abcd"], "table": [0.4, 0.3, 0.3, 0]},
        "t": {"states": TWO, "parents": ["g"]},
        "x": {"type": "gaussian", "parents": ["g"]},
        "n": {"type": "poisson", "parents": ["g"]},
        "k": {"type": "gaussian", "variance": 1, "fixed": ["variance"]},
    }
    rows = {"g": list("aaab"), "t": list("abab"), "x": [1, 2, 4, 3], "n": [1, 2, 3, 0], "k": [1, 2, 3, 4]}
    found = pgm.fit(pgm.Network(nodes), rows).summary()
    unreached = ["not identified"] * 2
    assert found.groupby("node")["note"].agg(list).to_dict() == {
        "g": ["", "", "boundary", "structural zero"],
        "t": ["", "", "boundary", "boundary", *unreached * 2],
        "x": ["", "degenerate", *unreached] * 2,
        "n": ["", "boundary", *unreached],
        "k": ["", "fixed"],
    }
    assert ((found["note"] != "") == found[["standard_error", "low", "high"]].isna().T).all(axis=None)


def latent_class(indicators):
    nodes = {f"x{k}": table([[0.85, 0.15], [0.2, 0.8]], "z") for k in range(indicators)}
    return pgm.Network(
        {"z": table([0.4, 0.6], hidden=True), **nodes, "w": table([[0.7, 0.3], [0.4, 0.6]], "x0")}
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("indicators", [2, 3])
def test_a_latent_class_needs_three_indicators(indicators, seed):
    model = latent_class(indicators)
    rows = with_gaps(pgm.sample(model, 1000, seed=seed).drop(columns="z"), 0.1, np.random.default_rng(seed))
    fitted = pgm.fit(model, rows, fresh=True, seed=seed, restarts=1)
    for found in (fitted.summary(), fitted.bootstrap(4).summary):
        assert set(found.query("node != 'w'")["note"]) == {"not identified" if indicators == 2 else ""}
        assert (
            found["standard_error"].notna().tolist() == ((found["node"] == "w") | (indicators == 3)).tolist()
        )


def test_a_fit_that_has_not_converged_says_so():
    y = pgm.sample(chain(), 100, seed=0)[["y"]]
    assert pgm.fit(chain(), y, max_iter=1).summary()["note"].str.endswith("not converged").all()


def test_too_many_coupled_parameters_are_refused():
    model = pgm.Network({"z": {"states": TWO, "hidden": True}, "x": {"parents": ["z"]}})
    fitted = pgm.fit(model, {"x": [f"s{k}" for k in range(1100)] * 2}, restarts=1, max_iter=2)
    with pytest.raises(pgm.TooLargeError, match="at most 2,000"):
        fitted.summary()


def test_a_pickle_has_the_errors_and_not_the_data():
    y = pgm.sample(chain(), 5000, seed=0)[["y"]]
    fitted = pgm.fit(chain(), y)
    with pytest.raises(pgm.PGMError, match="before pickling"):
        pickle.loads(pickle.dumps(fitted)).summary()
    expected = fitted.summary(0.9)
    saved = pickle.dumps(fitted)
    assert len(saved) < 10_000
    pd.testing.assert_frame_equal(pickle.loads(saved).summary(0.9), expected)
    with pytest.raises(pgm.PGMError, match="between 0 and 1"):
        fitted.summary(95)


def test_dask_gives_the_same_errors():
    dd = pytest.importorskip("dask.dataframe")
    model = pgm.Network(
        {"z": table([0.4, 0.6], hidden=True), "n": {"type": "poisson", "parents": ["z"], "rate": [1, 6]}}
    )
    rows = pgm.sample(model, 300, seed=0)[["n"]]
    fitted = pgm.fit(model, dd.from_pandas(rows, npartitions=2))
    pd.testing.assert_frame_equal(fitted.summary(), pgm.fit(model, rows).summary(), rtol=1e-4)
    with pytest.raises(pgm.PGMError, match="on Dask"):
        fitted.bootstrap()


def test_a_hierarchy_has_the_errors_of_a_numerical_hessian():
    def model(theta):
        low = {"emit": {"y": {"rate": theta[2]}}, "next": {"low": theta[0], "high": 1 - theta[0]}}
        high = {"emit": {"y": {"rate": theta[3]}}, "next": {"low": theta[1], "high": 1 - theta[1]}}
        machines = {"top": {"start": {"low": 1}, "states": {"low": low, "high": high}}}
        return pgm.from_dict(
            {
                "kind": "hierarchical",
                "root": "top",
                "observations": {"y": {"type": "poisson"}},
                "machines": machines,
            }
        )

    y = pgm.sample(model([0.8, 0.3, 2, 9]), 200, seed=0)[["y"]]
    fitted = pgm.fit(model([0.8, 0.3, 2, 9]), y)
    found = fitted.summary().query("note == '' and label != 'high'")
    expected = errors_of(lambda theta: np.sum(pgm.score(model(theta), y)), found["estimate"])
    assert_allclose(found["standard_error"], expected, rtol=1e-3)
    assert_allclose(fitted.bootstrap(30).summary.loc[found.index, "standard_error"], expected, rtol=0.4)


def test_a_learned_structure_has_errors():
    found = pgm.learn_structure(pgm.sample(pgm.example("sprinkler"), 500, seed=0), restarts=1).summary()
    assert found.eval("0 < low < estimate < high < 1").all()


def coverage(model, draw, repeats):
    """The shares of true numbers that lie in the intervals of `summary`, and of `intervals`."""
    truth = pgm.fit(model, draw(0), max_iter=0).summary()
    tables = truth.query("parameter == 'table' and not note.str.startswith('fixed')")
    hits = [], []
    for seed in range(repeats):
        fitted = pgm.fit(model, draw(seed))
        found, cells = (
            fitted.summary(),
            pd.concat([fitted.intervals(v).reset_index(drop=True) for v in tables["node"].unique()]),
        )
        hits[0].extend(truth["estimate"].between(found["low"], found["high"])[found["note"] != "fixed"])
        true = tables["estimate"].to_numpy()
        hits[1].extend((cells["low"] <= true) & (true <= cells["high"]))
    return np.mean(hits[0]), np.mean(hits[1])


def half_missing():
    rows = [[0.75, 0.25], [0.3, 0.7]]
    model = pgm.Network(
        {"u": table([0.4, 0.6]), "v": table(rows, "u"), "w": table(rows, "v"), "x": table(rows, "v")}
    )
    return model, lambda seed: with_gaps(
        pgm.sample(model, 1000, seed=seed), 0.5, np.random.default_rng(seed + 10**6)
    )


def hidden_states():
    return chain(), lambda seed: pgm.sample(chain(), 500, seed=seed)[["y"]]


@pytest.mark.parametrize("case", [half_missing, hidden_states])
def test_intervals_cover_as_they_claim(case):
    assert all(0.9 <= share <= 0.99 for share in coverage(*case(), repeats=50))


def test_rows_that_say_nothing_do_not_narrow_an_interval():
    model = pgm.Network({"u": {"states": TWO}, "v": table([[0.5, 0.5]] * 2, "u", fixed=True)})
    found = pgm.fit(model, {"u": list("aab") * 10 + [None] * 300, "v": ["a"] * 330}, tol=1e-12).intervals("u")
    assert_allclose(found.iloc[0], [21, 21 / 32, *stats.beta.interval(0.95, 21, 11)], rtol=1e-4)


@pytest.mark.parametrize("sequences", [1, 30])
def test_a_bootstrap_agrees_with_the_information_and_repeats(sequences):
    rows = pgm.sample(chain(), 900 // sequences, sequences=sequences, seed=0).drop(columns="s")
    rows.loc[::3, "y"] = np.nan
    fitted = pgm.fit(chain(), rows, sequence="sequence")
    found, expected = fitted.bootstrap(60), fitted.summary()
    assert found.parametric == (sequences == 1) and found.draws.shape == (60, len(expected))
    assert list(found.summary) == list(expected) and found.summary["note"].equals(expected["note"])
    assert_allclose(found.summary["standard_error"], expected["standard_error"], rtol=0.35)
    assert np.array_equal(fitted.bootstrap(2).draws, found.draws[:2])


def test_a_bootstrap_counts_a_simulation_that_explodes_and_refuses_if_all_do():
    """Once a count passes about 11, each one raises the next rate by more than itself."""
    counts = [3, 2, 4, 1, 3, 5, 2, 3, 4, 2] * 2
    node = {"type": "poisson", "parents": ["y@t-1"], "initial": {}, "fixed": ["coefficients"]}
    mild, wild = (pgm.DynamicNetwork({"y": node | {"coefficients": {"y@t-1": x}}}) for x in (0.25, 3))
    found = pgm.fit(mild, counts).bootstrap(40)
    assert 0 < found.failed < 40 and len(found.draws) == 40 - found.failed
    with pytest.raises(pgm.ModelError, match="explosive"):
        pgm.fit(wild.with_node("y", rate=3, fixed=["rate", "coefficients"]), counts).bootstrap(3)


def test_a_bootstrap_resamples_cases_and_counts_collapses():
    weighted = pgm.fit(pgm.Network({"u": {}}), {"u": TWO}, weights=[300, 100]).bootstrap(100)
    assert_allclose(weighted.summary["standard_error"], np.sqrt(0.75 * 0.25 / 400), rtol=0.2)
    tiny = pgm.fit(pgm.Network({"x": {"type": "gaussian"}}), [1.0, 2.0]).bootstrap(20)
    assert 0 < tiny.degenerate == 20 - len(tiny.draws) and f"{tiny.degenerate} degenerated" in repr(tiny)


def test_states_and_their_components_are_matched():
    def model(weights, shares, means):
        leaf = {"type": "gaussian", "parents": ["s", "c"], "mean": means, "variance": 1}
        return pgm.Network(
            {"s": table(weights, hidden=True), "c": table(shares, "s", hidden=True), "x": leaf}
        )

    sets = model([0.3, 0.7], [[0.2, 0.8], [0.4, 0.6]], [[0, 9], [8, 3]]).parameter_sets()
    swapped = model([0.7, 0.3], [[0.4, 0.6], [0.8, 0.2]], [[8, 3], [9, 0]]).keyed_cpds
    like, priors = (
        {p.key: p.given for p in sets},
        pgm.fit(model([0.5] * 2, [0.5] * 2, 0), {"x": [0, 1]}, max_iter=0).priors,
    )
    for p in sets:
        p.given = p.given.forgotten()
    problem = em.Problem(sets, priors, None, 1, False, 0)
    assert labelling.matched(labelling.hidden_variables("sc", sets), problem, swapped, like) == like


def test_ctrl_c_keeps_the_refits_so_far(monkeypatch):
    fitted, calls, advance = pgm.fit(pgm.Network({"u": {}}), list("aab") * 9), [], em.advance

    def stopping(*given):
        calls.append(advance(*given))
        if len(calls) > 5:
            raise KeyboardInterrupt

    monkeypatch.setattr(em, "advance", stopping)
    with pytest.raises(KeyboardInterrupt) as stop:
        fitted.bootstrap()
    assert len(stop.value.bootstrap.draws) == 5


def test_the_shell_prints_a_small_summary_and_writes_any(capsys, tmp_path):
    model, rows, out = (tmp_path / name for name in ("model.yaml", "rows.csv", "summary.csv"))
    pgm.save(pgm.Network({"u": {}}), model)
    rows.write_text("u\n" + "a\n" * 80 + "b\n" * 20)
    status, written, notes = run_pgm(capsys, "fit", model, rows)
    assert status == 0 and "0.04 " in notes and "standard_error" not in written
    assert "standard_error" not in run_pgm(capsys, "fit", model, rows, "--no-summary")[2]
    assert "9 refits to resampled data" in run_pgm(capsys, "fit", model, rows, "--bootstrap", 9)[2]
    assert run_pgm(capsys, "fit", model, rows, "--summary-file", rows)[0] != 0
    rows.write_text("u\n" + "".join(f"s{k}\n" for k in range(100)) * 9)
    assert "--summary" in (notes := run_pgm(capsys, "fit", model, rows)[2]) and "standard_error" not in notes
    assert run_pgm(capsys, "fit", model, rows, "--summary-file", out)[0] == 0
    assert_allclose(pd.read_csv(out)["standard_error"], np.full(100, np.sqrt(0.01 * 0.99 / 900)))


@pytest.mark.parametrize("seed", range(4))
def test_three_classes_of_four_indicators_have_a_ridge_despite_their_spare_cell(seed):
    """Goodman's example: 14 parameters for 15 free cells, and yet a rank of 13."""
    rng = np.random.default_rng(seed)
    chances = rng.uniform([0.1, 0.4, 0.75], [0.25, 0.6, 0.9], (4, 3))[:, rng.integers(3, size=20_000)]
    rows = {f"x{k}": np.where(rng.random(len(p)) < p, "a", "b") for k, p in enumerate(chances)}
    model = pgm.Network({"z": {"states": [*"abc"], "hidden": True}, **{v: {"parents": ["z"]} for v in rows}})
    assert pgm.fit(model, rows, restarts=1).summary()["standard_error"].isna().all()


def test_parts_that_share_no_unseen_value_have_the_errors_that_they_have_alone():
    model, draw = half_missing()
    first = pgm.to_dict(model)["nodes"]
    second = {"p": table([0.5, 0.5]), "n": {"type": "poisson", "parents": ["p"], "rate": [1, 3]}}
    rows = draw(0).join(
        with_gaps(pgm.sample(pgm.Network(second), 1000, seed=1), 0.4, np.random.default_rng(2))
    )
    both, *alone = (pgm.fit(pgm.Network(x), rows[list(x)]).summary() for x in (first | second, first, second))
    assert_allclose(both["standard_error"], pd.concat(alone)["standard_error"], rtol=1e-3)


def test_changing_the_data_after_a_fit_does_not_change_its_errors():
    x = np.random.default_rng(0).gamma(2, size=100)
    early, late = (pgm.fit(pgm.Network({"x": {"type": "gamma"}}), {"x": x}) for _ in range(2))
    expected = early.summary()
    x *= 2
    pd.testing.assert_frame_equal(late.summary(), expected)
