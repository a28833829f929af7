"""Loopy belief propagation and importance sampling, against enumeration and the exact engine."""

import itertools
import json
import pickle

import numpy as np
import pytest
from commands import run_pgm
from networks import CASES, Enumeration, random_findings, random_markov_network, random_network, rough_numbers
from numpy.testing import assert_allclose

import pgm_engine as pgm
from pgm_engine.engines.loopy import proposal

YES_NO = ["yes", "no"]
ASIA = pgm.example("asia")


def markov(names, tables):
    factors = [{"scope": list(scope), "table": table} for scope, table in tables]
    return pgm.MarkovNetwork({name: {"states": YES_NO} for name in names}, factors)


def diagnosis(rng, diseases, findings, causes, prior):
    nodes = {f"d{k}": {"states": YES_NO, "table": [prior, 1 - prior]} for k in range(diseases)}
    for k in range(findings):
        links = {f"d{d}": {"yes": rng.uniform(0.1, 0.9)} for d in rng.permutation(diseases)[:causes]}
        effect = {"type": "noisy_or", "states": YES_NO, "parents": list(links), "causes": links}
        nodes[f"f{k}"] = effect | {"leak": 1e-4}
    return pgm.Network(nodes), {f"f{k}": "yes" for k in range(findings)}


def flat(answers, names):
    return np.concatenate([answers[name].probabilities for name in names])


def is_forest(net):
    """Whether its factor graph is."""
    import networkx as nx

    scopes = (
        [factor.scope for factor in net.factors]
        if net.kind == "markov"
        else [(*parents, name) for name, parents in net.parents.items()]
    )
    graph = nx.Graph([(k, str(name)) for k, scope in enumerate(scopes) for name in scope])
    return not graph or nx.is_forest(graph)


def test_loopy_is_exact_on_trees_and_never_rules_out_what_is_possible():
    trees = loops = refused = 0
    for seed in range(8 * CASES):
        rng = np.random.default_rng(seed)
        net = random_markov_network(rng) if seed % 2 else random_network(rng)
        given = random_findings(rng, net)
        truth = Enumeration(net, **given)
        try:
            answer = pgm.query(net, **given, method="loopy")
        except pgm.ImpossibleEvidenceError:
            assert truth.log_evidence == -np.inf
            refused += 1
            continue
        if not is_forest(net):
            for name in truth.names:
                assert answer[name].probabilities.sum() == pytest.approx(1)
            loops += 1
            continue
        assert answer.converged and answer.sweeps <= 3
        assert answer.log_evidence == pytest.approx(truth.log_evidence, rel=1e-11, abs=1e-9)
        for name, node in net.nodes.items():
            if node.discrete:
                assert_allclose(answer[name].probabilities, truth.joint([name]), atol=1e-9)
            else:
                moments = np.ravel([answer[name].mean, answer[name].variance])
                assert_allclose(moments, np.ravel(truth.moments(name)), atol=1e-7)
        trees += 1
    assert min(trees, loops) > 2 * CASES and refused > CASES // 2


def test_loopy_on_one_loop_reaches_the_known_fixed_point():
    """On a ring, messages are the transfer matrix's leading eigenvectors, and Bethe's Z is its eigenvalue."""
    tables = np.random.default_rng(0).random((4, 2, 2)) ** 3
    answer = pgm.query(markov("abcd", zip(["ab", "bc", "cd", "da"], tables, strict=True)), method="loopy")
    values, vectors = np.linalg.eig(np.linalg.multi_dot(tables))
    k = values.argmax()
    assert_allclose(answer["a"].probabilities, vectors[:, k] * np.linalg.inv(vectors)[k], atol=1e-5)
    assert answer.converged and answer.log_evidence == pytest.approx(np.log(values[k]))


def test_loopy_keeps_a_state_that_fades_beyond_the_range_of_a_float():
    names = [f"x{k}" for k in range(12)]
    tilts = [((name,), [1, 1e-200] if k < 6 else [1e-200, 1]) for k, name in enumerate(names)]
    links = [(pair, np.eye(2)) for pair in itertools.pairwise(names)]
    answer = pgm.query(markov(names, [*tilts, *links, (["x0"], [3, 1])]), method="loopy")
    assert_allclose(flat(answer, names), [0.75, 0.25] * 12)


def test_loopy_takes_noisy_nodes_of_any_size_and_blocks_of_gaussians():
    net, _ = diagnosis(np.random.default_rng(0), 200, 3, 150, 0.01)
    mixed = pgm.Network(
        {
            "s": {"states": YES_NO, "table": [0.3, 0.7]},
            "u": {"input": True},
            "x": {"type": "gaussian", "parents": ["s"], "mean": [0, 3], "variance": 1},
            "y": {"type": "gaussian", "parents": ["x", "u"], "mean": 1, "variance": 2}
            | {"coefficients": {"x": 2, "u": 1}},
        }
    )
    for model, evidence in [(net, {"f0": "yes", "f1": "no", "f2": "no"}), (mixed, {"y": 4, "u": 1})]:
        answer, truth = (pgm.query(model, evidence=evidence, method=m) for m in ("loopy", "exact"))
        assert answer.log_evidence == pytest.approx(truth.log_evidence) and list(answer) == list(truth)
        for name, numbers in truth.to_dict().items():
            assert answer.to_dict()[name] == pytest.approx(numbers)


def test_a_loopy_answer_says_what_it_is(capsys, tmp_path):
    rng, names = np.random.default_rng(1), "abcdefgh"
    tables = [
        (pair, np.exp(rng.normal(0, 3) * (2 * np.eye(2) - 1))) for pair in itertools.combinations(names, 2)
    ]
    frustrated = markov(names, [*tables, (["a"], [1, 2])])
    for net, converged, words in [(ASIA, True, "converged in"), (frustrated, False, "did not converge")]:
        answer = pickle.loads(pickle.dumps(pgm.query(net, method="loopy")))
        assert answer.converged is converged
        pgm.save(net, path := tmp_path / f"{converged}.yaml")
        printed = run_pgm(capsys, "query", path, "--method", "loopy")[1]
        for text in (repr(answer), answer._repr_mimebundle_()["text/html"], printed):
            assert words in text and "Bethe" in text and "approximat" in text.lower()
        document = json.loads(run_pgm(capsys, "query", path, "--method", "loopy", "--json")[1])
        assert document["approximate"] and document["converged"] is converged
    with pytest.raises(pgm.PGMError, match="draws no samples"):
        pgm.query(ASIA, method="loopy", samples=1000)
    with pytest.raises(pgm.ModelError, match="intervention"):
        pgm.query(frustrated, do={"a": "yes"}, method="loopy")


@pytest.fixture(params=["whole buckets", "mini-buckets"])
def buckets(request, monkeypatch):
    """Small networks stand in for those that are too wide."""
    if request.param == "mini-buckets":
        monkeypatch.setattr(proposal, "EXACT_CELLS", 0)
        monkeypatch.setattr(proposal, "BUCKET_CELLS", 4)


def test_sampling_lands_within_its_errors_among_zeros_and_extremes(buckets):
    scores = []
    for seed in range(2 * CASES):
        rng = np.random.default_rng(seed)
        net = random_network(rng, size=7)
        given = random_findings(rng, net)
        truth = Enumeration(net, **given)
        if truth.log_evidence == -np.inf:
            with pytest.raises(pgm.PGMError, match="impossible|probability zero"):
                pgm.query(net, **given, method="sampling", samples=4000, seed=seed)
            continue
        answer = pgm.query(net, **given, method="sampling", samples=4000, seed=seed)
        assert answer.log_evidence == pytest.approx(truth.log_evidence, abs=0.15)
        misses = flat(answer, truth.names) - np.concatenate([truth.joint([name]) for name in truth.names])
        scores.append(np.abs(misses) / (flat(answer.standard_errors, truth.names) + 1e-12))
    assert len(scores) > CASES // 2
    scores = np.concatenate(scores)
    assert scores.max() < 4.5 and 0 < (scores > 2).mean() < 0.05


@pytest.mark.parametrize("prior", [1e-3, 1e-7])
def test_rare_causes_that_explain_each_other_away(buckets, prior):
    answered = 0
    for seed in range(6):
        net, evidence = diagnosis(np.random.default_rng(seed), 12, 6, 8, prior)
        names = [name for name in net.nodes if name not in evidence]
        try:
            answer = pgm.query(net, names, evidence, method="sampling", samples=20_000, seed=seed)
        except pgm.PGMError as error:
            assert "too few samples" in str(error)
            continue
        misses = flat(answer, names) - flat(pgm.query(net, names, evidence), names)
        assert (np.abs(misses) < 4 * flat(answer.standard_errors, names)).all()
        answered += 1
    assert answered >= 4


def test_a_rare_cause_is_seen_through_a_number_that_is_not():
    net = pgm.Network(
        {
            "fault": {"states": YES_NO, "table": [1e-6, 1 - 1e-6]},
            "x": {"type": "gaussian", "parents": ["fault"], "mean": [7.5, 0], "variance": 0.1},
            "y": {"type": "gaussian", "parents": ["x"], "mean": 0, "coefficients": {"x": 1}, "variance": 1},
        }
    )
    truth, answer = (pgm.query(net, None, {"y": 5.8}, method=m, seed=0) for m in ("exact", "sampling"))
    assert 0.2 < truth["fault"]["yes"] < 0.8
    assert (
        abs(answer["fault"]["yes"] - truth["fault"]["yes"]) < 3 * answer.standard_errors["fault"]["yes"] < 0.1
    )


def test_a_state_that_was_never_drawn_has_an_error_that_allows_for_it():
    net = pgm.Network(
        {
            "fault": {"states": YES_NO, "table": [3e-4, 1 - 3e-4]},
            "loss": {"type": "gaussian", "parents": ["fault"], "mean": [1e6, 0], "variance": 1},
        }
    )
    runs = [pgm.query(net, method="sampling", samples=10_000, seed=seed) for seed in range(60)]
    blind = [run.standard_errors for run in runs if run["fault"]["yes"] == 0]
    assert blind and all(2 * e["fault"]["yes"] > 3e-4 and 2 * e["loss"] > 300 for e in blind)


@pytest.mark.parametrize("method", ["loopy", "sampling"])
def test_a_model_without_numbers_is_refused(method):
    with pytest.raises(pgm.ModelError, match="no parameters"):
        pgm.query(pgm.Network({"x": {"type": "gaussian"}}), evidence={"x": 1}, method=method)


def test_collapsed_weights_are_refused():
    x = {"type": "gaussian", "mean": 0, "variance": 1}
    net = pgm.Network({"x": x, "y": x | {"parents": ["x"], "coefficients": {"x": 1}, "variance": 0.01}})
    with pytest.raises(pgm.PGMError, match="too few samples"):
        pgm.query(net, "x", {"y": 6}, method="sampling", seed=0)


def test_informed_draws_repeat_on_any_number_of_threads(buckets):
    rng = np.random.default_rng(0)
    nodes = {}
    for k in range(12):
        parents = list(nodes)[-3:]
        table = rough_numbers(rng, [2] * (len(parents) + 1), tiny=False) + 0.01
        nodes[f"v{k}"] = {"states": YES_NO, "parents": parents, "table": table / table.sum(-1, keepdims=True)}
    answers = []
    for threads in (1, 3):
        pgm.set_threads(threads)
        answers.append(
            pgm.query(pgm.Network(nodes), None, {"v11": "no"}, method="sampling", seed=1).to_dict()
        )
    pgm.set_threads(None)
    assert answers[0] == answers[1]
