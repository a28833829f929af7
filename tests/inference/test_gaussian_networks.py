"""The verbs on Gaussian and conditional Gaussian networks, against conditioning each dense joint."""

import itertools
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import run_pgm
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from scipy.stats import multivariate_normal, norm

import pgm_engine as pgm

STATES = ["a", "b"]


def linear(mean, variance, parents=(), **slopes):
    node = {"type": "gaussian", "mean": mean, "variance": variance, "parents": [*parents, *slopes]}
    return node | ({"coefficients": slopes} if slopes else {})


def coin(p=0.5):
    return {"states": STATES, "table": [p, 1 - p]}


def random_network(rng, switches):
    nodes, widths = {}, {}
    for i in range(switches):
        parents = [name for name in nodes if rng.random() < 0.5]
        nodes[f"d{i}"] = {
            "states": STATES,
            "parents": parents,
            "table": rng.dirichlet([2, 2], [2] * len(parents)),
        }
    for i in range(5):
        discrete = [f"d{k}" for k in rng.permutation(switches) if rng.random() < 0.4]
        numeric, columns = [v for v in widths if rng.random() < 0.45], (2,) * (rng.random() < 0.3)
        shape = (*[2] * len(discrete), *columns)
        slopes = {v: rng.normal(size=(*shape, *widths[v])) for v in numeric}
        node = linear(rng.normal(size=shape), rng.uniform(0.3, 2, shape), discrete, **slopes)
        if columns:
            node["columns"] = [f"x{i}p", f"x{i}q"]
            if rng.random() < 0.5:
                root = rng.normal(size=(*shape, 3))
                node |= {"variance": None, "covariance": root @ root.mT + 0.1 * np.eye(2)}
        nodes[f"x{i}"], widths[f"x{i}"] = node, columns
    return pgm.Network(nodes)


class Dense:
    """One dense Gaussian for each joint state of the discrete nodes. `evidence` is by column."""

    def __init__(self, net, evidence, do=None, likelihood=None):
        do, discrete = do or {}, [v for v, node in net.nodes.items() if node.discrete]
        numeric = {v: node for v, node in net.nodes.items() if not node.discrete}
        self.columns = [c for node in numeric.values() for c in node.data_columns]
        at = {v: [self.columns.index(c) for c in node.data_columns] for v, node in numeric.items()}
        seen = [k for k, c in enumerate(self.columns) if c in evidence]
        x, n = np.array([evidence[self.columns[k]] for k in seen]), len(self.columns)
        self.states, logs, means, covariances = [], [], [], []
        for codes in itertools.product(range(2), repeat=len(discrete)):
            state = dict(zip(discrete, codes, strict=True))
            if any((evidence | do).get(v, STATES[k]) != STATES[k] for v, k in state.items()):
                continue
            log_p = sum(np.log(weights[state[v]]) for v, weights in (likelihood or {}).items())
            shift, slopes, noise = np.zeros(n), np.zeros((n, n)), np.zeros((n, n))
            for v, node in net.nodes.items():
                cpd, index = node.cpd, tuple(state[p] for p in node.discrete_parents)
                if node.discrete:
                    log_p += 0 if v in do else np.log(cpd.table[index][state[v]])
                elif v in do:
                    shift[at[v]] = do[v]
                else:
                    shift[at[v]] = cpd.mean[index]
                    own = (
                        cpd.covariance[index] if cpd.form == "full" else np.diag(cpd.variance[index].ravel())
                    )
                    noise[np.ix_(at[v], at[v])] = own
                    for p in node.numeric_parents:
                        slopes[np.ix_(at[v], at[p])] = cpd.coefficients[p][index].reshape(len(at[v]), -1)
            total = np.linalg.inv(np.eye(n) - slopes)
            mean, covariance = total @ shift, total @ noise @ total.T
            if seen:
                log_p += multivariate_normal(mean[seen], covariance[np.ix_(seen, seen)]).logpdf(x)
                gain = np.linalg.solve(covariance[np.ix_(seen, seen)], covariance[seen])
                mean, covariance = mean + (x - mean[seen]) @ gain, covariance - covariance[:, seen] @ gain
            for kept, item in zip(
                (self.states, logs, means, covariances), (state, log_p, mean, covariance), strict=True
            ):
                kept.append(item)
        self.logs, self.means, self.at = np.array(logs), np.array(means), at
        self.log_evidence = logsumexp(logs)
        self.weights = np.exp(self.logs - self.log_evidence)
        self.mean = self.weights @ self.means
        gaps = self.means - self.mean
        self.covariance = np.tensordot(self.weights, covariances, 1) + (self.weights * gaps.T) @ gaps

    def moments(self, name):
        return np.append(self.mean[self.at[name]], self.covariance.diagonal()[self.at[name]])

    def first_state(self, name):
        return self.weights @ [state[name] == 0 for state in self.states]


def random_row(net, rng, share=0.4):
    return {
        column: STATES[rng.integers(2)] if node.discrete else rng.normal()
        for node in net.nodes.values()
        for column in node.data_columns
        if rng.random() < share
    }


@pytest.mark.parametrize("seed", range(25))
def test_one_case_matches_dense_conditioning(seed):
    rng = np.random.default_rng(seed)
    net = random_network(rng, seed % 4)
    evidence, node = random_row(net, rng), net.nodes[rng.choice(list(net.nodes))]
    do = {node.name: "a" if node.discrete else rng.normal(size=len(node.data_columns))} if seed % 3 else {}
    evidence = {c: x for c, x in evidence.items() if not (do and c in node.data_columns)}
    case = {"evidence": evidence, "do": do, "likelihood": {"d0": [0.2, 0.7]} if seed % 4 > 1 else None}
    truth, found = Dense(net, **case), pickle.loads(pickle.dumps(pgm.query(net, **case)))
    assert list(found) == list(net.nodes)
    assert found.log_evidence == pytest.approx(truth.log_evidence, abs=1e-8)
    for name in net.nodes:
        for answer in (found[name], pgm.query(net, name, **case)[name]):
            if name in truth.at:
                assert_allclose(np.append(answer.mean, answer.variance), truth.moments(name), atol=1e-8)
            else:
                assert answer["a"] == pytest.approx(truth.first_state(name))
    names = list(rng.permutation(list(truth.at))[:3])
    both, at = pgm.joint(net, names, **case), [k for name in names for k in truth.at[name]]
    assert_allclose(both.mean, truth.mean[at], atol=1e-8)
    assert_allclose(both.covariance, truth.covariance[np.ix_(at, at)], atol=1e-8)
    best = pgm.mpe(net, **case)
    if seed % 4:
        assert best.assignment == {v: STATES[k] for v, k in truth.states[truth.logs.argmax()].items()}
        ranked = [one.log_probability for one in pgm.top_explanations(net, 3, **case)]
        assert_allclose(ranked, np.sort(truth.logs)[::-1][:3])
        assert pgm.joint(net, "d0", **case)["a"] == pytest.approx(truth.first_state("d0"))
    else:
        assert_allclose(list(best.assignment.values()), truth.mean, atol=1e-8)
        scored = {c: x for c, x in best.assignment.items() if not (do and c in node.data_columns)}
        assert best.log_probability == pytest.approx(Dense(net, scored, do).log_evidence)


@pytest.mark.parametrize("seed", range(12))
def test_rows_match_dense_conditioning(seed):
    rng = np.random.default_rng(seed)
    net = random_network(rng, seed % 3)
    columns = [column for node in net.nodes.values() for column in node.data_columns]
    shares = dict(zip(columns, rng.choice([0.5, 1], len(columns)), strict=True))
    rows = [{c: x for c, x in random_row(net, rng, 1).items() if rng.random() < shares[c]} for _ in range(6)]
    frame, truths = pd.DataFrame(rows, columns=columns), [Dense(net, row) for row in rows]
    assert_allclose(pgm.score(net, frame), [truth.log_evidence for truth in truths], atol=1e-8)
    modes = [truth.means[truth.logs.argmax()] for truth in truths]
    assert_allclose(pgm.impute(net, frame)[truths[0].columns].astype(float), modes, atol=1e-8)
    for name in ("x1", "x3"):
        own = net.nodes[name].data_columns
        others = [Dense(net, {c: x for c, x in row.items() if c not in own}) for row in rows]
        assert_allclose(pgm.predict_proba(net, frame, name), [t.moments(name) for t in others], atol=1e-8)


@pytest.mark.parametrize("seed", range(6))
def test_draws_and_estimates_have_the_posterior_s_moments(seed):
    rng = np.random.default_rng(seed)
    net = random_network(rng, seed % 3)
    evidence = random_row(net, rng, 0.3)
    truth, drawn = Dense(net, evidence), pgm.sample(net, 20_000, evidence=evidence, seed=0)
    scale = np.sqrt(truth.covariance.diagonal()) + 1e-5
    assert_allclose(drawn[truth.columns].mean() / scale, truth.mean / scale, atol=0.04)
    assert_allclose((drawn[truth.columns].cov() - truth.covariance) / np.outer(scale, scale), 0, atol=0.08)
    estimate = pgm.query(net, "x1", evidence, method="sampling", samples=20_000, seed=0)
    gap = np.abs(estimate["x1"].mean - truth.mean[truth.at["x1"]])
    assert (gap <= 5 * estimate.standard_errors["x1"] + 1e-9).all()


SUM = pgm.Network({"a": linear(1e9, 1), "b": linear(0, 3), "total": linear(0, 0, a=1, b=1)})


def test_an_exact_function_holds_when_everything_is_seen():
    rows = {"a": [1e9 + 1] * 2, "b": [2.0, 2.0], "total": [1e9 + 3, 1e9 + 4]}
    assert_allclose(pgm.score(SUM, rows), [multivariate_normal([0, 0], [1, 3]).logpdf([1, 2]), -np.inf])
    with pytest.raises(pgm.ImpossibleEvidenceError, match="row 1"):
        pgm.impute(SUM, rows)
    for net in (SUM, SUM.with_node("coin", **coin())):
        with pytest.raises(pgm.ImpossibleEvidenceError) as caught:
            pgm.query(
                net.with_node("c", **linear(0, 1, b=1)), evidence={"a": 1e9, "b": 1, "c": 0, "total": 5}
            )
        assert set(caught.value.findings) == {"a", "b", "total"}


def test_draws_keep_to_an_exact_function():
    for evidence in ({}, {"total": 1e9 + 4}):
        drawn = pgm.sample(SUM, 50, evidence=evidence, seed=0)
        assert_allclose(drawn.a + drawn.b - drawn.total, 0, atol=1e-6)
        assert drawn.b.std() > 0.5
    with pytest.raises(pgm.ModelError, match="sampling cannot weigh the finding on 'total'"):
        pgm.query(SUM, evidence=evidence, method="sampling")


@pytest.mark.parametrize(("p", "expected"), [(0.3, 1), (0, 0)])
def test_an_exact_prediction_outweighs_a_density_if_it_is_possible(p, expected):
    net = pgm.Network({"s": coin(p), "x": linear(0, 1), "y": linear(0, [0, 1], ["s"], x=1)})
    assert pgm.query(net, "s", {"x": 2, "y": 2})["s"]["a"] == expected
    assert pgm.predict_proba(net, {"x": [2, 2], "y": [2, 3]}, "s")["a"].tolist() == [expected, 0]


def test_exact_predictions_under_different_states_tie():
    nodes = {
        "s": coin(),
        "x": linear(0, 1),
        "y": linear(0, [0, 1], ["s"], x=1),
        "z": linear(0, [4, 0], ["s"], x=1),
    }
    assert pgm.query(pgm.Network(nodes), "s", dict.fromkeys("xyz", 2.0))["s"]["a"] == pytest.approx(1 / 3)


def test_bad_variances_name_their_node():
    vector = {"type": "gaussian", "columns": ["p", "q"], "mean": [0, 0], "covariance": [[1, 2], [2, 1]]}
    with pytest.raises(pgm.ModelError, match=r"'v'.*not positive semi-definite"):
        pgm.Network({"v": vector, "y": linear(0, 1, v=[1, 1])})
    with pytest.raises(pgm.ModelError, match=r"'x'.*above 0"):
        pgm.Network({"x": linear(0, 0)})
    with pytest.raises(pgm.ModelError, match=r"'x'.*numeric parent or child"):
        pgm.Network({"x": linear(0, 0), "y": linear(0, 1, x=1)}).without_nodes("y")
    with pytest.raises(pgm.ModelError, match=r"'y'.*fit cannot learn"):
        pgm.Network({"x": linear(0, 1), "y": {"type": "gaussian", "parents": ["x"], "variance": 0}})
    line = pgm.Network({"v": vector | {"covariance": [[1, 2], [2, 4]]}, "y": linear(0, 1, v=[1, 1])})
    assert_allclose(pgm.query(line, "y", {"p": 1})["y"].mean, 3)


def test_what_has_no_exact_answer_is_refused_with_what_would_work():
    count = {"type": "poisson", "rate": 2, "parents": ["b"], "coefficients": {"b": 0.1}}
    with pytest.raises(pgm.DataError, match=r"'b' has no value, and 'n'.*sampling"):
        pgm.query(SUM.with_node("n", **count), "a", {"n": 3})
    nodes = {"x": linear(0, 1)}
    for i in range(40):
        nodes |= {f"s{i}": coin(), f"y{i}": linear([0, 2], 1, [f"s{i}"], x=1)}
    net, seen = pgm.Network(nodes), {f"y{i}": 0.5 for i in range(40)}
    assert (pgm.query(net)["y7"].variance, pgm.plan(net).blocks[0].components) == (pytest.approx(3), 2**40)
    for verb in (lambda: pgm.query(net, "x", seen), lambda: pgm.score(net, [seen])):
        with pytest.raises(pgm.TooLargeError, match=r"mixture.*'s\d+'.*sampling"):
            verb()
    assert pgm.query(net, "x", seen | {f"s{i}": "a" for i in range(40)})["x"].mean == pytest.approx(20 / 41)


def test_rows_that_each_lack_few_of_many_switches():
    nodes = {"x": linear(0, 1) | {"hidden": True}}
    for i in range(24):
        nodes |= {f"s{i}": coin(), f"y{i}": linear([0, 2], 1, [f"s{i}"], x=1)}
    net = pgm.Network(nodes)
    frame = pgm.sample(net, 8, seed=0).drop(columns="x")
    for i in range(24):
        frame.loc[[i % 4, 4 + i % 4], f"s{i}"] = np.nan
    cases = [row.dropna().to_dict() for _, row in frame.iterrows()]
    answers = [pgm.query(net, "x", case) for case in cases]
    assert_allclose(pgm.score(net, frame), scores := [one.log_evidence for one in answers])
    assert_allclose(pgm.predict_proba(net, frame, "x")["mean"], [one["x"].mean for one in answers])
    best = pd.DataFrame([pgm.mpe(net, case).assignment for case in cases])
    assert pgm.impute(net, frame)[best.columns].to_numpy().tolist() == best.to_numpy().tolist()
    assert pgm.fit(net, frame, max_iter=0).log_likelihood == pytest.approx(sum(scores))


def test_the_analyses_are_right_or_refuse():
    nodes = {"s": coin(0.3), "x": linear([0, 2], 1, ["s"]), "y": linear(0, 1, x=1)}
    test = {"t": {"states": STATES, "parents": ["s"], "table": [[0.9, 0.1], [0.2, 0.8]]}}
    test |= {"again": {"parents": ["s"], "same_as": "t"}}
    net = pgm.Network(nodes | test)
    summed = pgm.Network({"s": coin(0.3), "y": linear([0, 2], 2, ["s"])} | test)
    found, truth = (
        pgm.value_of_information(m, "s", evidence={"y": 1.5}, candidates=["t"]) for m in (net, summed)
    )
    assert found["t"] == pytest.approx(truth["t"])
    found, truth = (pgm.sensitivity(m, "t", "a", evidence={"y": 1.5}) for m in (net, summed))
    assert repr(pickle.loads(pickle.dumps(found))) == repr(truth)
    with pytest.raises(pgm.ModelError, match="value_of_information cannot weigh 'x'"):
        pgm.value_of_information(net, "s", evidence={"y": 1.5})
    with pytest.raises(pgm.ModelError, match=r"explain.*'x', 'y'"):
        pgm.explain(net, "s", evidence={"y": 1.5})


def test_a_long_chain_needs_no_dense_covariance():
    nodes = {"x0": linear(0, 1)} | {f"x{i}": linear(0, 1, **{f"x{i - 1}": 1}) for i in range(1, 2000)}
    net = pgm.Network(nodes)
    found = pgm.query(net, evidence={"x1999": 10.0}, memory_limit=1e7)["x999"]
    assert_allclose([found.mean, found.variance], [5, 500])
    assert_allclose(
        pgm.score(net, {"x1999": [10.0]}, memory_limit=1e7), multivariate_normal(0, 2000).logpdf(10)
    )


def test_hugin_files_keep_continuous_nodes(tmp_path):
    net = pgm.load(Path(__file__).parents[2] / "models/greenhouse.yaml").with_node(
        "light", hidden=True, fixed=["mean"]
    )
    pgm.save(net, path := tmp_path / "net.net")
    assert pgm.load(path) == net
    head = 'node s {states = ("a" "b");} continuous node x {} continuous node y {}\n'
    head += "potential (s) {data = (1 1);} potential (x) {data = normal(-1.5e1, 2);}\n"
    path.write_text(head + "potential (y | x s) {data = (normal(x * 2 - 1, 0) normal(3 + -0.5 * x, 1));}")
    y = pgm.load(path).cpds["y"]
    assert [y.mean.tolist(), y.coefficients["x"].tolist(), y.variance.tolist()] == [
        [-1, 3],
        [2, -0.5],
        [0, 1],
    ]
    for data, fault in [
        ("normal(x * x, 1)", "linear"),
        ("normal(2 x, 1)", "linear"),
        ("normal(w, 1)", "unknown continuous parent"),
        ("normal(x, -1)", "0 or more"),
        ("(normal(x, 1) normal(x, 1))", "needs 1"),
        ("(0.5 0.5)", "expected 'normal"),
    ]:
        path.write_text(head + f"potential (y | x) {{data = {data};}}")
        with pytest.raises(pgm.ModelError, match=f":3: .*'y'.*{fault}"):
            pgm.load(path)


def test_the_shell_prints_a_joint_and_means(tmp_path, capsys):
    pgm.save(SUM, path := tmp_path / "sum.yaml")
    found = json.loads(run_pgm(capsys, "joint", path, "a", "b", "-e", "total=1000000004", "--json")[1])
    assert_allclose(found["covariance"], [[0.75, -0.75], [-0.75, 0.75]])
    assert "b      3" in run_pgm(capsys, "mpe", path, "-e", "total=1000000004")[1]


def test_residuals_allow_for_a_parent_that_is_missing():
    x = {"type": "gaussian", "parents": ["c"], "mean": [0, 4], "variance": [1, 2]}
    y = {"type": "gaussian", "parents": ["x"], "mean": 1, "coefficients": {"x": 2}, "variance": 1}
    net = pgm.Network({"c": {"states": ["a", "b"], "table": [0.3, 0.7]}, "x": x, "y": y})
    found = pgm.residuals(net, {"c": ["a", "b", None], "x": [1, None, None], "y": [4, 3, 3]})["y"]
    mixed = 0.3 * norm.cdf(3, 1, 5**0.5) + 0.7 * norm.cdf(3, 9, 3)
    assert found.tolist() == pytest.approx([1, -2, norm.ppf(mixed)])
