"""Dynamic networks on the Kalman engine, against dense conditioning of the unrolled model."""

import os
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.signal import lfilter
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal, norm

import pgm_engine as pgm
from pgm_engine.inference.sequences.job import Job
from pgm_engine.learning.steps import e_step

CASES = int(os.environ.get("PGM_CASES", 12))
STEPS = 5
KIND, HINT, MODE = np.array([0.3, 0.7]), np.array([[0.8, 0.2], [0.4, 0.6]]), np.array([0.45, 0.55])


def linear(slopes, variance=1.0, mean=0.0, switches=(), **more):
    numbers = {"mean": mean, "variance": variance, "coefficients": slopes or None}
    return {"type": "gaussian", "parents": [*switches, *slopes], **numbers, **more}


def level(**more):
    return linear({"level@t-1": 1}, hidden=True, initial={"mean": 0, "variance": 1e7}, **more)


def columns(nodes, name):
    return nodes[name].get("columns") or [name]


def split(parent):
    name, _, lag = parent.partition("@t-")
    return name, int(lag or 0)


def random_case(rng):
    """A hidden, a gappy and two other Gaussians, with an input, a seen switch and a static hidden one."""
    nodes = {
        "u": {"input": True},
        "mode": {"states": [0, 1], "table": MODE},
        "kind": {"states": [0, 1], "table": KIND, "static": True, "hidden": True},
        "hint": {"states": [0, 1], "parents": ["kind"], "table": HINT},
    }
    names = [str(v) for v in rng.permutation(list("abcd"))]
    own = {v: (2,) * (rng.random() < 0.4) for v in names} | {"u": ()}

    def numbers(name, switches, parents):
        shape = (2,) * len(switches) + own[name]
        root = rng.normal(size=shape + own[name])
        full = own[name] and name in "ab"
        spread = {"covariance": root @ root.mT + np.eye(2)} if full else {"variance": 0.3 + rng.random(shape)}
        slopes = {p: 0.5 * rng.normal(size=shape + own[split(p)[0]]) for p in parents}
        origin = {p: rng.normal(size=own[split(p)[0]]) for p in parents}
        return spread | {
            "mean": rng.normal(size=shape),
            "coefficients": slopes or None,
            "origin": origin or None,
        }

    for k, name in enumerate(names):
        arcs = [*names[:k], "u", "u@t-1", *(f"{v}@t-{lag}" for v in names for lag in (1, 2))]
        parents = [p for p in arcs if rng.random() < 0.22 or (name, p) == ("d", "a@t-1")]
        switches = [p for p in ("kind", "mode", "mode@t-1") if rng.random() < 0.2]
        nodes[name] = {"type": "gaussian", "parents": switches + parents, "hidden": name == "a"}
        nodes[name] |= numbers(name, switches, parents) | {
            "columns": (own[name] and [name + "0", name + "1"]) or None
        }
        if "@" in "".join(switches + parents) and (name != "c" or "@" not in "".join(parents)):
            now = [[p for p in group if "@" not in p] for group in (switches, parents)]
            nodes[name]["initial"] = numbers(name, now[0], now[1] * (rng.random() < 0.5))
    data = {c: rng.normal(size=STEPS) for v in "ubcd" for c in columns(nodes, v)}
    for column in (c for c in data if c[0] in "bd"):
        data[column][rng.random(STEPS) < 0.3] = np.nan
    return nodes, pd.DataFrame(data | {v: rng.integers(2, size=STEPS) for v in ("mode", "hint")})


class Dense:
    """Each cell as a mean and loadings on all the noise, given the static switch and `seen` steps."""

    def __init__(self, nodes, data, kind, seen):
        basis, used = np.eye(1 + 8 * STEPS), 1
        self.cells, self.cases, rows, values = {}, [], [], []
        for t in range(STEPS):
            self.cells["u", t] = data.u[t] * basis[:1]
            for name in list(nodes)[4:]:
                node, x = nodes[name], data.reindex(columns=columns(nodes, name)).to_numpy()[t]
                early = any(split(p)[1] > t for p in node["parents"])
                if early and "initial" not in node:
                    self.cells[name, t] = np.outer(x, basis[0])
                    continue
                numbers = node["initial"] if early else node
                switches = [split(p) for p in node["parents"] if p[:4] in ("kind", "mode")]
                k = tuple(
                    kind if v == "kind" else data[v][t - lag] for v, lag in switches if not (early and lag)
                )
                spread = (
                    numbers["covariance"][k]
                    if "covariance" in numbers
                    else numbers["variance"][k] * np.eye(len(x))
                )
                noise = np.linalg.cholesky(spread) @ basis[used : (used := used + len(x))]
                cell, regressors = np.outer(numbers["mean"][k], basis[0]) + noise, [basis[:1]]
                for p, slopes in (numbers["coefficients"] or {}).items():
                    z = self.cells[split(p)[0], t - split(p)[1]] - np.outer(numbers["origin"][p], basis[0])
                    cell, regressors = cell + np.reshape(slopes[k], (len(x), -1)) @ z, [*regressors, z]
                self.cells[name, t] = cell
                self.cases.append(
                    (name + "@0" * early, k, np.vstack([*regressors, noise]), np.isnan(x).all())
                )
                rows += list(cell[~np.isnan(x) & (t < seen)])
                values += list(x[~np.isnan(x) & (t < seen)])
        rows = np.reshape(rows, (-1, len(basis)))
        loadings, errors = rows[:, 1:], values - rows[:, 0]
        gain = np.linalg.pinv(loadings)
        self.mean = np.r_[1, gain @ errors]
        self.root = np.vstack([basis[0, 1:], basis[1:, 1:] - gain @ loadings])
        self.log_p = np.log([KIND[kind], *HINT[kind, data.hint[:seen]], *MODE[data["mode"][:seen]]]).sum()
        if len(errors):
            self.log_p += multivariate_normal.logpdf(errors, cov=loadings @ loadings.T)

    def products(self, rows):
        return np.outer(rows @ self.mean, rows @ self.mean) + rows @ self.root @ self.root.T @ rows.T


def truth(nodes, data, seen=STEPS):
    parts = [Dense(nodes, data, kind, seen) for kind in (0, 1)]
    weights = softmax([part.log_p for part in parts])

    def moments(name, t):
        mean = weights @ [part.cells[name, t] @ part.mean for part in parts]
        return np.r_[
            mean, weights @ [part.products(part.cells[name, t]).diagonal() for part in parts] - mean**2
        ]

    return logsumexp([part.log_p for part in parts]), weights, moments, parts


@pytest.mark.parametrize("seed", range(CASES))
def test_the_verbs_match_dense_conditioning(seed):
    nodes, data = random_case(np.random.default_rng(seed))
    model, (log_p, weights, moments, parts) = pgm.DynamicNetwork(nodes), truth(nodes, data)
    smoothed, filtered, stream = pgm.smooth(model, data), pgm.filter(model, data), pgm.OnlineFilter(model)
    assert smoothed.engine == stream.engine == pgm.plan(model).engine == "kalman"
    assert_allclose([smoothed.log_likelihood, filtered.log_likelihood], log_p)
    assert_allclose(pgm.score(model, [data[:2], data]), [truth(nodes, data, 2)[0], log_p])
    assert_allclose(smoothed["kind"], [weights] * STEPS, atol=1e-9)
    for t in range(STEPS):
        so_far, stream = truth(nodes, data, t + 1), pickle.loads(pickle.dumps(stream))
        evidence = {
            v: data[columns(nodes, v)].to_numpy()[t].squeeze().tolist()
            for v in nodes
            if v not in ("a", "kind")
        }
        step = stream.update(evidence)
        assert_allclose([step.log_evidence, step["kind"]["0"]], [so_far[0], so_far[1][0]], atol=1e-9)
        assert_allclose(filtered.step_log_likelihoods[: t + 1].sum(), so_far[0])
        for name in "abcdu":
            assert_allclose(smoothed[name].iloc[t], moments(name, t), atol=1e-8)
            assert_allclose(filtered[name].iloc[t], so_far[2](name, t), atol=1e-8)
            assert_allclose(np.r_[step[name].mean, step[name].variance], so_far[2](name, t), atol=1e-8)
    path, best = pgm.viterbi(model, data), parts[weights.argmax()]
    assert_allclose(path.log_probability, best.log_p)
    assert_allclose(
        path.states[columns(nodes, "a")], [best.cells["a", t] @ best.mean for t in range(STEPS)], atol=1e-8
    )


@pytest.mark.parametrize("seed", range(CASES))
def test_the_e_step_matches_dense_moments(seed):
    nodes, data = random_case(np.random.default_rng(seed))
    model, (log_p, weights, _, parts) = pgm.DynamicNetwork(nodes), truth(nodes, data)
    coded = Job(model, [data, data]).data
    coded.weights = np.array([0.25, 0.75])
    total, found = e_step(model, coded, "auto", None).expect(model.keyed_cpds)
    assert_allclose(total, log_p)
    assert_allclose(found["kind"], weights, atol=1e-9)
    for key in (key for key in found if key[0] in "ad"):
        cpd, expected = model.keyed_cpds[key], {}
        is_parent = any(split(p)[0] == key[0] for node in nodes.values() for p in node.get("parents", ()))
        for weight, part in zip(weights, parts, strict=True):
            for own, k, rows, unseen in part.cases:
                if own == key and (is_parent or not unseen):
                    expected[k] = expected.get(k, 0) + weight * part.products(rows)
        for number, k in enumerate(np.ndindex(cpd.levels().shape)):
            sums = expected.get(k, np.zeros(1))
            if k in expected and not hasattr(cpd, "slopes"):
                scatter = sums[1:, 1:] if cpd.form == "full" else sums.diagonal()[1:]
                sums = np.column_stack([0 * sums[1:, 0] + sums[0, 0], sums[1:, 0], scatter])
            assert_allclose(found[key][number], np.broadcast_to(sums, found[key].shape[1:]), atol=1e-8)


def test_forecasts_and_residuals_of_a_mixture():
    nodes = {
        "u": {"input": True},
        "kind": {"states": [0, 1], "table": KIND, "static": True, "hidden": True},
        "level": level(variance=[1, 9], switches=["kind"]) | {"initial": {"mean": 0, "variance": 1}},
        "y": linear({"level": 1, "u": 2}),
        "z": linear({"y": 1}),
    }
    model = pgm.DynamicNetwork(nodes)
    # After y = 2 the level is N(1, 1/2) in both components. The skipped step has no input, and needs none.
    forecast = pgm.forecast(model, {"y": [2, None], "u": [0, None]}, 1, inputs={"u": [5]})
    assert_allclose(forecast["y"], [[11, 1.5 + 2 * KIND @ [1, 9]]])
    quantile = forecast.quantiles("y", 0.9).iloc[0, 0]
    assert KIND @ norm.cdf(quantile, 11, np.sqrt([3.5, 19.5])) == pytest.approx(0.9)
    found = pgm.residuals(model, {"y": [2, 4], "z": [2, 3], "u": [0, 0]})
    assert_allclose(found["y"], [2**0.5, norm.ppf(KIND @ norm.cdf(4, 1, np.sqrt([2.5, 10.5])))])
    assert_allclose(found["z"], [0, -1], atol=1e-12)
    with pytest.raises(pgm.DataError, match="step 1 of the forecast: the input 'u'"):
        pgm.forecast(model, {"y": [2], "u": [0]}, 1)
    with pytest.raises(pgm.ModelError, match="explosive"):
        pgm.forecast(pgm.state_space(2, 1, 1, 1, 0, 1), [0], 3000)["y"]


@pytest.mark.parametrize("verb", [pgm.score, pgm.filter, pgm.smooth])
@pytest.mark.parametrize("first, gap", [(1, 100), (1, 2000), (0, 2000)])
def test_an_explosive_model_is_refused_over_a_gap_that_leaves_no_digits(verb, first, gap):
    model = pgm.state_space(1.5, 1, 1, 1, 0, 1)
    with pytest.raises(pgm.ModelError, match=f"row {gap + 1}: the model is explosive"):
        verb(model, {"y": [first, *[None] * gap, 2]})
    shorter = pgm.smooth(model, {"y": [first, *[None] * 40, 2]})["state"]
    assert_allclose(shorter["mean"].iloc[-2:], [2 / 1.5, 2], atol=1e-5)


def test_drawn_paths_have_the_smoothed_moments():
    nodes = {
        "kind": {"states": ["slow", "fast"], "table": KIND, "static": True, "hidden": True},
        "level": level(variance=[0.01, 9], switches=["kind"]),
        "y": linear({"level": 1}),
    }
    model, data = pgm.DynamicNetwork(nodes), {"y": [0, 1, None, 3]}
    drawn, smoothed = pgm.sample_paths(model, data, 20_000, seed=0), pgm.smooth(model, data)
    moments = drawn["level"].groupby(level=1).agg(["mean", "var"])
    assert_allclose(moments, smoothed["level"], rtol=0.05, atol=0.03)
    assert drawn["level"].diff().drop(0, level=1)[drawn["kind"].drop(0, level=1) == "slow"].abs().max() < 0.6


def test_other_nodes_keep_their_answers_and_virtual_evidence_weighs_a_switch():
    weather = pgm.example("umbrella")
    kind = {"states": ["slow", "fast"], "table": KIND, "static": True, "hidden": True}
    gaussians = {
        "kind": kind,
        "level": level(variance=[0.1, 9], switches=["kind"]),
        "y": linear({"level": 1}),
    }
    model, y = pgm.DynamicNetwork(gaussians | pgm.to_dict(weather)["nodes"]), {"y": [0, None, 3]}
    seen, hint = {"umbrella": ["yes", "no", None]}, np.array([[4.0, 1], [1, 1], [1, 1]])
    found = pgm.smooth(model, y | seen, likelihood={"kind": hint})
    joint = [pgm.score(pgm.DynamicNetwork(gaussians), y | {"kind": [k] * 3})[0] for k in kind["states"]]
    assert_allclose(found["kind"].iloc[0], softmax(joint + np.log(hint[0])))
    assert_allclose(found.log_likelihood, logsumexp(joint + np.log(hint[0])) + pgm.score(weather, seen)[0])
    for name in weather.nodes:
        assert_allclose(found[name], pgm.smooth(weather, seen)[name])


def test_an_autoregression_bridges_gaps_and_skipped_times():
    model = pgm.DynamicNetwork({"x": linear({"x@t-1": 0.5})})
    bridged = pgm.smooth(model, {"x": [2, None, 3]})
    assert_allclose(bridged["x"], [[2, 0], [2, 0.8], [3, 0]], atol=1e-12)
    assert_allclose(pgm.score(model, {"x": [3, 2], "t": [2, 0]}, time="t", step=1), bridged.log_likelihood)
    assert_allclose(pgm.forecast(model, {"x": [2, 4]}, 2)["x"], [[2, 1], [1, 1.25]])
    assert pgm.smooth(model, {"x": [2, 3]}).engine == "hmm"
    assert_allclose(pgm.score(model, {"x": [2, 3]}, engine="kalman"), pgm.score(model, {"x": [2, 3]}))
    with pytest.raises(pgm.DataError, match=r"row 0.*'x' has no value"):
        pgm.score(model, {"x": [None, 1]})


def test_a_stream_bridges_a_gap_just_after_its_given_steps():
    model = pgm.DynamicNetwork({"x": linear({"x@t-1": 0.5, "x@t-2": 0.2})})
    stream, values = pgm.OnlineFilter(model), [1, 2, None, 1, None, 3]
    found = [stream.update({"x": x}).log_evidence for x in values]
    assert_allclose(found, pgm.filter(model, {"x": values}).step_log_likelihoods.cumsum())


def test_an_intervention_forgets_the_past():
    stream = pgm.OnlineFilter(pgm.DynamicNetwork({"level": level(), "y": linear({"level": 1})}))
    before = stream.update({"y": 5}).log_evidence
    assert stream.update(do={"y": 100}).log_evidence == before
    assert stream.update(do={"level": 2})["y"].mean == pytest.approx(2)
    after = stream.update({"y": 4})["level"]
    assert_allclose([after.mean, after.variance], [3, 0.5])


def test_gaps_are_filled_with_their_smoothed_means():
    nodes, data = random_case(np.random.default_rng(1))
    model, moments = pgm.DynamicNetwork(nodes), truth(nodes, data)[2]
    assert_allclose(pgm.predict_proba(model, data, "a"), [moments("a", t) for t in range(STEPS)], atol=1e-8)
    best, filled = max(truth(nodes, data)[3], key=lambda part: part.log_p), pgm.impute(model, data)
    for name in "bd":
        means = [best.cells[name, t] @ best.mean for t in range(STEPS)]
        assert_allclose(filled[columns(nodes, name)], means, atol=1e-8)


def test_a_sample_of_the_tracking_example_keeps_its_exact_function():
    drawn = pgm.sample(pgm.load(Path(__file__).parents[2] / "models/tracking.yaml"), 5, seed=0)
    assert_allclose(drawn.position_east.diff()[1:], drawn.velocity_east[1:])


def test_a_contradicted_exact_function_names_its_row():
    model = pgm.DynamicNetwork({"level": level(variance=0), "y": linear({"level": 2}, 0)})
    assert_allclose(pgm.smooth(model, {"y": [None, 4, 4]})["level"], [[2, 0]] * 3, atol=1e-6)
    with pytest.raises(pgm.ImpossibleEvidenceError, match="row 3"):
        pgm.smooth(model, {"y": [None, 4, 4, 5, 4]})
    stream = pgm.OnlineFilter(model)
    stream.update({"y": 4})
    with pytest.raises(pgm.ImpossibleEvidenceError, match="step 1"):
        stream.update({"y": 5})
    doubling = pgm.DynamicNetwork({"x": linear({"x@t-1": 2}, 0)})
    assert pgm.score(doubling, [{"x": [1, 2, 4]}, {"x": [1, 2, 5]}]).tolist() == [0, -np.inf]


def test_models_with_no_exact_answer_are_refused():
    switch = {"states": [0, 1], "table": MODE}
    model = pgm.DynamicNetwork({"s": switch, "level": level(switches=["s"]), "y": linear({"level": 1})})
    with pytest.raises(pgm.ModelError, match=r"'s' is hidden, and it switches 'level'.*make it static"):
        pgm.smooth(model, {"y": [1, 2]})
    with pytest.raises(pgm.DataError, match=r"row 1: 's' has no value, and it switches 'level'"):
        pgm.score(model, {"y": [1, 2], "s": [0, None]})
    with pytest.raises(pgm.ModelError, match="'s' is hidden"):
        pgm.OnlineFilter(model.with_node("s", hidden=True))
    counts = {"type": "poisson", "parents": ["level"], "rate": 1, "coefficients": {"level": 1}}
    model = pgm.DynamicNetwork({"level": level(), "n": counts})
    for verb in pgm.filter, pgm.fit:
        with pytest.raises(pgm.ModelError, match=r"'n' is an observed poisson.*likelihood weighting"):
            verb(model, {"n": [1, 2]})
    with pytest.raises(pgm.PGMError, match="takes no hidden Gaussian parent"):
        pgm.smooth(local_level(1, 1), [1.0], engine="hmm")
    with pytest.raises(pgm.ModelError, match="a Gaussian has a Gaussian parent"):
        pgm.smooth(pgm.example("regimes"), {"return": [1.0]}, engine="kalman")


def test_a_missing_input_is_refused_only_where_it_matters():
    model = pgm.state_space(1, 1, 1, 1, 0, 1, control=2, inputs=None)
    beliefs = pgm.filter(model, {"y": [1, 2, None], "u": [None, 1, None]})
    assert beliefs.log_likelihood == pgm.score(model, {"y": [1, 2], "u": [9, 1]})[0]
    with pytest.raises(pgm.DataError, match=r"row 2: the input 'u'"):
        beliefs["state"]
    with pytest.raises(pgm.DataError, match=r"row 1: the input 'u'"):
        pgm.score(model, {"y": [1, None, 2], "u": [1, None, 1]})


def best_by_search(build, start, data):
    """The maximum likelihood, by a direct search over the logarithms of some numbers."""
    found = minimize(lambda x: -pgm.score(build(*np.exp(x)), data).sum(), np.log(start), method="L-BFGS-B")
    return -found.fun, np.exp(found.x)


def local_level(drift=None, noise=None, initial=(0, 1e7)):
    fixed = ["transition", "observation", *["initial"] * bool(initial)]
    return pgm.state_space(1, 1, drift, noise, *initial, fixed=fixed)


@pytest.mark.parametrize("start", [(None, None), (1, 1), (1e8, 0.01)])
def test_a_local_level_is_learned_from_any_start(start):
    rng = np.random.default_rng(0)
    y = 1000 + rng.normal(0, 40, 100).cumsum() + rng.normal(0, 120, 100)
    fit, (log_p, best) = pgm.fit(local_level(*start), y), best_by_search(local_level, [1600, 14400], y)
    assert fit.converged and fit.log_likelihood == pytest.approx(log_p, abs=1e-4)
    # One sequence leaves the first step's variance vague, and so changes nothing.
    for model in fit.model, pgm.fit(local_level(*start, ()), y).model:
        assert_allclose([model.cpds[v].variance for v in ("state", "y")], best, rtol=0.02)


@pytest.mark.parametrize("idle", ["state", "y"])
def test_a_variance_whose_optimum_is_zero_converges(idle):
    noise = np.random.default_rng(0).normal(size=201)
    y = np.diff(noise) if idle == "state" else np.convolve(noise, [1, 0.3], "valid").cumsum()
    fit = pgm.fit(local_level(1, 1), y)
    assert fit.converged and not fit.degenerate and len(fit.trace) < 100
    assert fit.model.cpds[idle].variance < 1e-4


def test_a_dynamic_factor_is_learned_from_blank_numbers():
    rng = np.random.default_rng(0)
    factor = lfilter([1], [1, -0.8], rng.normal(size=1000))
    y = np.outer(factor, [1, -2, 30]) + rng.normal(0, [1, 1, 20], (1000, 3)) + [0, 5, 1e6]
    y[rng.random(y.shape) < 0.1] = np.nan
    fit = pgm.fit(pgm.state_space(states=1, columns=3, observation_covariance="diagonal"), y)
    cpds, summary = fit.model.cpds, fit.summary().query("parameter == 'coefficients' and node == 'state'")
    assert_allclose(np.abs(cpds["y"].coefficients["state"]), [1, 2, 30], rtol=0.1)
    assert_allclose(cpds["y"].variance, [1, 1, 400], rtol=0.2)
    assert summary.low.item() < 0.8 < summary.high.item() < summary.low.item() + 0.1


def test_a_static_switch_sorts_sequences_by_their_drift():
    rng = np.random.default_rng(0)
    data = [{"y": rng.normal(0, [0.1, 2][k % 2], 30).cumsum() + rng.normal(size=30)} for k in range(12)]
    nodes = {
        "kind": {"states": [0, 1], "static": True, "hidden": True},
        "level": level(variance=None, switches=["kind"], fixed=["mean", "coefficients", "initial"]),
        "y": linear({"level": 1}, None, fixed=["mean", "coefficients"]),
    }
    kinds = pgm.viterbi(pgm.fit(pgm.DynamicNetwork(nodes), data).model, data).states["kind"].to_numpy()[::30]
    assert list(kinds == kinds[0]) == [True, False] * 6


def test_the_builder_follows_the_textbook_recursion():
    rng = np.random.default_rng(0)
    a, h, b, d, y, u = (rng.normal(size=shape) for shape in [(2, 2), (3, 2), (2, 2), (3, 2), (4, 3), (4, 2)])
    q, r, mean, spread = np.ones((2, 2)), [1, 2, 3], np.array([1.0, 2]), 5 * np.eye(2)
    offsets = {"transition_offset": [1, -1], "observation_offset": [1, 2, 3]}
    model = pgm.state_space(a, h, q, r, mean, 5, control=b, feedthrough=d, **offsets)
    found = pgm.filter(model, pd.DataFrame(np.hstack([y, u]), columns=["y0", "y1", "y2", "u0", "u1"]))
    for t in range(4):
        if t:
            mean, spread = a @ mean + [1, -1] + b @ u[t], a @ spread @ a.T + q
        gain = spread @ h.T @ np.linalg.inv(h @ spread @ h.T + np.diag(r))
        mean, spread = mean + gain @ (y[t] - h @ mean - [1, 2, 3] - d @ u[t]), spread - gain @ h @ spread
        assert_allclose(found["state"].iloc[t], np.r_[mean, spread.diagonal()])
    for arguments, fault in [
        ((a, h.T), "observation has shape"),
        ((a,), "pass columns"),
        ((a, h, -q), "semi-def"),
    ]:
        with pytest.raises(pgm.ModelError, match=fault):
            pgm.state_space(*arguments)


def test_an_autoregression_with_one_regime_may_have_gaps():
    y = np.random.default_rng(0).normal(size=60).cumsum()
    y[30] = np.nan
    alone = pgm.DynamicNetwork({"y": {"type": "gaussian", "parents": ["y@t-1"]}})
    found = pgm.fit(pgm.blank_hmm(1, "gaussian", lags=1), y)
    assert found.log_likelihood == pytest.approx(pgm.fit(alone, y).log_likelihood)


def test_an_autoregression_with_gaps_has_no_unreached_rows():
    y = lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=50))
    y[20] = np.nan
    assert pgm.fit(pgm.blank_hmm(1, "gaussian", lags=1), y).remarks == []


def test_a_fit_says_when_a_variance_of_0_keeps_the_others():
    y = np.random.default_rng(0).normal(size=30).cumsum()

    def remarks(variances, *fixed):
        matrices = [[1, 1], [0, 1]], [[1, 0]], variances, 4, [0, 0], 1e6
        return pgm.fit(pgm.state_space(*matrices, fixed=["observation", *fixed]), y, max_iter=2).remarks

    assert remarks([0, 0.01]) == ["NOT LEARNED: a variance of 0 keeps all the numbers of 'state'"]
    assert remarks([0, 0]) == remarks([0, 0.01], "transition_covariance") == []


def test_a_hidden_switch_may_not_decide_whether_data_is_exact():
    stuck = {"states": ["no", "yes"], "static": True, "table": [0.5, 0.5]}
    y = linear({"y@t-1": [1, 1]}, [1e-4, 0], [0, 0], ["stuck"])
    model = pgm.DynamicNetwork({"stuck": stuck, "y": y})
    for verb in pgm.smooth, pgm.fit:
        with pytest.raises(pgm.ModelError, match=r"'stuck' is not always seen.*'y' has a variance of 0"):
            verb(model.with_node("stuck", hidden=True), {"y": [2, 2, 2]})
    assert pgm.score(model, {"y": [2, 2, 2], "stuck": ["yes"] * 3}) == pytest.approx(np.log(0.5))
    moving = model.with_node("y", variance=[0, 0], mean=[1, 0])
    assert pgm.smooth(moving, {"y": [2, 2, 2]})["stuck"]["yes"].tolist() == [1, 1, 1]


@pytest.mark.parametrize("seed", range(4))
def test_rounding_near_a_billion_is_no_fall(seed):
    rng = np.random.default_rng(seed)
    y = rng.normal(size=300).cumsum()
    y[2:][rng.random(298) < 0.1] = np.nan
    near, far = (pgm.fit(pgm.blank_hmm(1, "gaussian", lags=2), y + shift) for shift in (0, 1e9))
    assert far.converged
    assert far.log_likelihood == pytest.approx(near.log_likelihood, abs=1e-3)


def test_a_later_gap_changes_no_residual():
    y = linear({"y@t-1": [0.5, 0.5]}, mean=[0, 10], switches=["s"], initial={"mean": [0, 10], "variance": 1})
    model = pgm.DynamicNetwork({"s": {"states": [0, 1], "table": MODE}, "y": y})
    for last, engine in (5, "hmm"), (5, "junction_tree"), (5, "kalman"), (None, "auto"):
        found = pgm.residuals(model, {"s": [0, 1, 0], "y": [2, 10, last]}, engine=engine)["y"]
        assert_allclose(found, [2, -1, 0 if last else np.nan], atol=1e-9)


def test_a_residual_is_given_its_ancestors_in_its_step_and_not_their_other_children():
    nodes = {
        "kind": {"states": [0, 1], "table": KIND, "static": True, "hidden": True},
        "level": linear({}, mean=[0, 3], switches=["kind"], hidden=True),
        "x": linear({"level": 1}),
        "other": linear({"level": 1}),
        "y": linear({"level": 1, "x": 1}),
        "twice": linear({"x": 2}, 0),
        "n": {"type": "poisson", "parents": ["kind", "x"], "rate": [1, 4], "coefficients": {"x": [0, 0]}},
    }
    data = {"x": [1, None], "other": [9, 0], "y": [2, 0], "twice": [2, None], "n": [0, None]}
    found = pgm.residuals(pgm.DynamicNetwork(nodes), data).iloc[0]
    # Given x = 1, the level has the mean 0.5 or 2 by its kind, and the variance 0.5.
    kinds = softmax(np.log(KIND) + norm.logpdf(1, [0, 3], 2**0.5))
    assert_allclose(found["x"], norm.ppf(KIND @ norm.cdf(1, [0, 3], 2**0.5)))
    assert_allclose(found["y"], norm.ppf(kinds @ norm.cdf(2, [1.5, 3], 1.5**0.5)))
    assert_allclose(found["n"], norm.ppf(kinds @ np.exp([-1, -4]) / 2))
    assert np.isnan(found["twice"])


@pytest.mark.parametrize("gap", ["s", "y"])
def test_a_stream_bridges_a_gap_in_either_the_switch_or_the_series(gap):
    y = linear({"y@t-1": [0.5, -0.5]}, mean=[0, 1], switches=["s"], initial={"mean": [0, 1], "variance": 1})
    model = pgm.DynamicNetwork({"s": {"states": [0, 1], "table": MODE}, "y": y})
    data = {"s": [0, 1, 1, 0], "y": [2, 1, 0.5, 3]}
    data[gap][2] = None
    stream, filtered = pgm.OnlineFilter(model), pgm.filter(model, data)
    answers = [stream.update({"s": s, "y": y}) for s, y in zip(*data.values(), strict=True)]
    assert_allclose([answer["y"].mean for answer in answers], filtered["y"]["mean"])
    assert_allclose([answer["s"].probabilities for answer in answers], filtered["s"])
    assert_allclose(stream.log_likelihood, filtered.log_likelihood)
    assert stream.engine == filtered.engine


def test_a_path_gives_a_state_to_a_missing_switch_on_which_nothing_depends_yet():
    drifting = level(switches=["s@t-1"], variance=[1, 9])
    nodes = {"s": {"states": ["a", "b"], "table": MODE}, "level": drifting, "y": linear({"level": 1})}
    model, data = pgm.DynamicNetwork(nodes), {"s": ["a", None], "y": [1, 2]}
    path = pgm.viterbi(model, data)
    assert list(path.states["s"]) == ["a", "b"]
    assert_allclose(path.log_probability, pgm.score(model, data)[0] + np.log(MODE[1]))
    assert set(pgm.sample_paths(model, data, 50, seed=0)["s"][1::2]) == {"a", "b"}


def test_a_stream_may_set_a_static_switch_again_but_not_change_it():
    kind = {"states": [0, 1], "table": KIND, "static": True}
    nodes = {"kind": kind, "level": level(switches=["kind"], variance=[1, 9]), "y": linear({"level": 1})}
    model = pgm.DynamicNetwork(nodes)
    stream = pgm.OnlineFilter(model)
    for y in 1, 4:
        stream.update({"y": y}, do={"kind": 1})
    assert_allclose(stream.log_likelihood, pgm.score(model, {"kind": [1, 1], "y": [1, 4]}) - np.log(KIND[1]))
    with pytest.raises(pgm.DataError, match="do can change it only at the first step"):
        stream.update(do={"kind": 0})


def test_what_needs_the_value_of_a_missing_gaussian_is_refused_by_name():
    series = linear({"y@t-1": 0.5}, initial={"mean": 0, "variance": 1})
    counts = {"type": "poisson", "parents": ["y"], "rate": 1, "coefficients": {"y": 1}}
    model, data = (
        pgm.DynamicNetwork({"y": series, "n": counts}),
        {"y": [1, None, 1, None], "n": [1, None] * 2},
    )
    with pytest.raises(pgm.DataError, match="row 1: 'y' has no value, and 'n' depends on it"):
        pgm.impute(model, data)
    with pytest.raises(pgm.DataError, match="row 1: 'y' has no value, and 'y' depends on it 1 step later"):
        pgm.forecast(model, {"y": [1, None]}, 2, method="sampling")["n"]
