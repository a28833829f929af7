"""Questions about one case, against enumeration and closed forms."""

import itertools
import math
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import networkx as nx
import numpy as np
import pytest
from networks import CASES, Enumeration, random_findings, random_markov_network, random_network
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import pgm_engine as pgm
from pgm_engine.inference.cases import question
from pgm_engine.lowering.factors import MAX_PLANS, Factors

ASIA = pgm.example("asia")
COIN = {"states": ["a", "b"]}


def some(rng, names):
    return rng.permutation(list(names)).tolist()[: rng.integers(1, 4)]


def assert_marginals(found, truth):
    assert found.log_evidence == pytest.approx(truth.log_evidence, rel=1e-11, abs=1e-10)
    for name, answer in found.items():
        if name in truth.names:
            assert_allclose(answer.probabilities, truth.joint([name]), rtol=1e-8, atol=1e-13)
        else:
            mean, variance = truth.moments(name)
            assert_allclose(np.ravel(answer.mean), mean, rtol=1e-8, atol=1e-9)
            assert_allclose(np.ravel(answer.variance), variance, rtol=1e-8, atol=1e-9)


def assert_drawn_from(rows, truth):
    """No impossible row, and no cell of the joint table with a count that chance cannot explain."""
    posterior = truth.joint(truth.names)
    cells = np.ravel_multi_index([rows[name].cat.codes for name in truth.names], posterior.shape)
    counts, p = np.bincount(cells, minlength=posterior.size), np.minimum(posterior.ravel(), 1)
    assert (truth.logs.ravel()[cells] > -np.inf).all()
    p = np.where(p < 1e-30, 0, p)
    assert (
        np.minimum(stats.binom.cdf(counts, len(rows), p), stats.binom.sf(counts - 1, len(rows), p)).min()
        > 1e-10
    )


def check_case(seed):
    rng = np.random.default_rng(seed)
    net = random_markov_network(rng) if seed % 4 == 3 else random_network(rng)
    given = random_findings(rng, net)
    truth = Enumeration(net, **given)
    targets, together = some(rng, net.nodes), some(rng, truth.names)
    verbs = [
        lambda: pgm.query(net, **given),
        lambda: pgm.query(net, targets, **given),
        lambda: pgm.joint(net, together, **given),
        lambda: pgm.mpe(net, **given),
        lambda: pgm.sample(net, 300, seed=seed, **given),
    ][: 4 if net.kind == "markov" else 5]
    if truth.log_evidence == -np.inf:
        for verb in verbs:
            with pytest.raises(pgm.ImpossibleEvidenceError):
                verb()
        return
    everything, few, joint, best, *drawn = (verb() for verb in verbs)
    assert (list(everything), list(few)) == (list(net.nodes), targets)
    assert_marginals(everything, truth)
    assert_marginals(few, truth)
    assert_allclose(joint.probabilities, truth.joint(together), rtol=1e-8, atol=1e-13)
    assert joint.log_evidence == pytest.approx(truth.log_evidence, rel=1e-11, abs=1e-10)
    assert [best.log_probability, truth.log_probability(best.assignment)] == pytest.approx(
        [truth.logs.max()] * 2, rel=1e-11, abs=1e-10
    )
    for rows in drawn:
        assert_drawn_from(rows, truth)


@pytest.mark.parametrize("seed", range(CASES))
@pytest.mark.parametrize("plan", ["whole", "sliced"])
def test_every_verb_agrees_with_enumeration(seed, plan, monkeypatch):
    if plan == "sliced":
        monkeypatch.setattr(question, "_PLANNING_COST", 0)
    check_case(seed)


def test_published_figures_for_asia():
    """Lauritzen and Spiegelhalter (1988): the priors, and a visitor to Asia who is short of breath."""
    before, after = pgm.query(ASIA), pgm.query(ASIA, evidence={"asia": "yes", "dysp": "yes"})
    assert [before[name]["yes"] for name in ("lung", "dysp")] == pytest.approx([0.055, 0.436], abs=1e-4)
    assert [after[name]["yes"] for name in ("tub", "lung", "bronc")] == pytest.approx(
        [0.088, 0.1, 0.811], abs=1e-3
    )


@pytest.mark.parametrize("seed", range(10))
def test_probabilities_stay_within_one_and_findings_read_exactly(seed):
    rng = np.random.default_rng(seed)
    net = random_network(rng, 7, 0)
    case = pgm.sample(net, 1, seed=seed).iloc[0, :3].to_dict()
    found = pgm.query(net, evidence=case)
    assert all(0 <= p <= 1 for answer in found.values() for p in answer.values())
    for name, label in case.items():
        assert dict(found[name]) == {state: float(state == label) for state in net.states[name]}


def linked(rng, size):
    """Roots of which every pair has a child, so that they all lie in one clique."""
    nodes = {f"r{i}": COIN | {"table": rng.dirichlet([2, 2])} for i in range(size)}
    for a, b in itertools.combinations(list(nodes), 2):
        nodes[a + b] = COIN | {"parents": [a, b], "table": rng.dirichlet([2, 2], (2, 2))}
    return pgm.Network(nodes)


def test_a_small_memory_limit_gets_the_same_answer_from_a_narrower_plan():
    net = linked(np.random.default_rng(0), 16)
    limit = pgm.plan(net).bytes // 4
    leaves = {name: "a" for name, parents in net.parents.items() if parents}
    for evidence in ({}, leaves, leaves | {f"r{i}": "b" for i in range(10)}):
        narrow, wide = (
            pgm.query(net, evidence=evidence, memory_limit=limit),
            pgm.query(net, evidence=evidence),
        )
        assert narrow.log_evidence == pytest.approx(wide.log_evidence)
        assert_allclose([narrow[name]["a"] for name in wide], [wide[name]["a"] for name in wide])
    with pytest.raises(pgm.TooLargeError, match=r"needs [\d.]+ .B, and the limit is"):
        pgm.query(net, evidence=leaves, memory_limit=10_000)


def test_a_network_too_wide_for_any_memory_answers_narrow_questions():
    net = linked(np.random.default_rng(0), 45)
    tables = [net.cpds[name].table for name in ("r0", "r1", "r0r1")]
    expected = np.einsum("a,b,ab->a", *tables[:2], tables[2][..., 0])
    assert_allclose(pgm.query(net, "r0", {"r0r1": "a"})["r0"].probabilities, expected / expected.sum())
    with pgm.time_limit(0.1):  # which also keeps the search for one plan short
        assert pgm.query(net)["r0r1"]["a"] == pytest.approx(expected.sum())
        with pytest.raises(pgm.TooLargeError):
            pgm.top_explanations(net, 2)


def test_a_chain_far_longer_than_the_stack():
    size, move = 50_000 if CASES > 100 else 5000, np.array([[0.9, 0.1], [0.3, 0.7]])
    nodes = {f"n{i}": COIN | {"parents": [f"n{i - 1}"], "table": move} for i in range(1, size)}
    net = pgm.Network(nodes | {"n0": COIN | {"table": [0.5, 0.5]}})
    found = pgm.query(net, evidence={f"n{i}": "b" for i in range(0, size, 2)})
    assert found.log_evidence == pytest.approx(math.log(0.5) + (size / 2 - 1) * math.log(0.52))
    assert found["n4321"]["a"] == pytest.approx(0.03 / 0.52)


def test_evidence_that_swings_beyond_the_range_of_a_float():
    leaf = COIN | {"parents": ["cause"], "table": [[1, 1e-200], [1e-200, 1]]}
    net = pgm.Network({"cause": COIN | {"table": [0.3, 0.7]}} | {f"e{i}": leaf for i in range(12)})
    found = pgm.query(net, "cause", {f"e{i}": "ab"[i // 6] for i in range(12)})
    assert found["cause"]["a"] == pytest.approx(0.3)
    assert found.log_evidence == pytest.approx(6 * math.log(1e-200))


def test_threads_share_one_model():
    rng = np.random.default_rng(3)
    net = random_network(rng, 12, 1)
    cases = [row.to_dict() for _, row in pgm.sample(net, 400, seed=0)[["v3", "v9", "v11"]].iterrows()]

    def answers(model, case):
        pair = pgm.joint(model, ["v0", "v7"], case).probabilities.tolist()
        return pgm.query(model, evidence=case).to_dict(), pgm.mpe(model, case), pair

    twin = pickle.loads(pickle.dumps(net))
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(answers, itertools.repeat(net), cases)) == [answers(twin, c) for c in cases]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods())))
def test_models_and_results_cross_to_other_processes(method):
    here = pgm.query(ASIA, None, {"xray": "yes"})
    rows = pgm.sample(ASIA, 100_000, seed=0)  # starts this process's threads
    with multiprocessing.get_context(method).Pool(1) as pool:
        there = pool.apply_async(pgm.query, (ASIA, None, {"xray": "yes"})).get(120)
        drawn = pool.apply_async(pgm.sample, (ASIA, 100_000), {"seed": 0}).get(120)
    assert (there.to_dict(), there.log_evidence) == (here.to_dict(), here.log_evidence)
    assert drawn.equals(rows)


def test_results_can_be_pickled():
    joint, best, plan = pgm.joint(ASIA, ["lung", "tub"]), pgm.mpe(ASIA), pgm.plan(ASIA)
    copies = pickle.loads(pickle.dumps([joint, best, plan, pgm.query(ASIA)["lung"]]))
    assert_array_equal(copies[0].probabilities, joint.probabilities)
    assert (copies[1], copies[2].cliques, copies[3]["yes"]) == (best, plan.cliques, pytest.approx(0.055))


def test_a_model_keeps_only_so_many_plans(monkeypatch):
    monkeypatch.setattr(
        "pgm_engine.inference.cases.joints._PATIENCE", 0
    )  # so that each joint has its own plan
    net = pgm.example("asia")
    for pair in itertools.permutations(net.nodes, 2):
        pgm.joint(net, pair)
    assert len(net.derived(Factors)._plans) == MAX_PLANS


def test_a_joint_survives_values_of_its_targets_that_underflow():
    nodes = {
        "a": COIN | {"table": [0.5, 0.5]},
        "b": COIN | {"parents": ["a"], "table": [[0.9, 0.1], [0.2, 0.8]]},
    }
    for name, rare in (("x", 1e-100), ("y", 1e-160)):
        nodes[name] = COIN | {"parents": ["b"], "table": [[1e-100, 1], [rare, 1]]}
    joint = pgm.joint(pgm.Network(nodes), ["a", "b"], {"x": "a", "y": "a"})
    assert_allclose(joint.probabilities, np.array([[0.9, 0.1e-60], [0.2, 0.8e-60]]) / 1.1)
    assert joint.log_evidence == pytest.approx(math.log(0.55e-200))


def test_a_joint_does_not_repeat_its_impossible_cells_in_logarithms(monkeypatch):
    monkeypatch.delattr("pgm_engine.engines.junction.engine.LOG_SUM")
    joint = pgm.joint(ASIA, ["lung", "tub", "either"], {"smoke": "yes"})
    assert joint["yes", "yes", "no"] == joint["no", "no", "yes"] == 0
    assert joint["yes", "no", "yes"] == pytest.approx(0.1 * (1 - 0.0104))


def test_a_result_is_not_changed_by_a_later_query():
    first = pgm.query(ASIA, evidence={"smoke": "yes"})
    pgm.query(ASIA, evidence={"smoke": "no"})["lung"].probabilities[:] = 7
    assert first["lung"]["yes"] == pytest.approx(0.1)


@pytest.mark.parametrize("seed", range(10))
def test_the_plan_is_a_junction_tree_that_covers_every_family(seed):
    net = random_network(np.random.default_rng(seed), 12, 2)
    plan = pgm.plan(net)
    assert plan.cells == sum(math.prod(len(net.states[v]) for v in clique) for clique in plan.cliques)
    for name, parents in net.parents.items():
        family = {*parents, *[name] * bool(net.states[name])}
        assert any(family <= clique for clique in plan.cliques)
    assert all(nx.is_tree(plan.tree.subgraph(c for c in plan.cliques if v in c)) for v in plan.order)


def test_results_are_read_by_label():
    lung = pgm.query(ASIA, " LUNG")["lung"]
    assert (lung[True], lung[" Yes"], lung.most_probable) == (lung["yes"], lung["yes"], "no")
    assert "maybe" not in lung
    joint = pgm.joint(ASIA, ["smoke", "lung"])
    assert joint["no", "yes"] == joint.to_series()["no", "yes"] == pytest.approx(0.005)
    with pytest.raises(KeyError, match="Did you mean 'lung'"):
        pgm.query(ASIA)["lungs"]


def test_a_vector_takes_evidence_whole_or_by_column():
    net = pgm.Network(
        {"v": {"type": "gaussian", "columns": ["p", "q"], "mean": [0, 0], "covariance": [[1, 0.5], [0.5, 1]]}}
    )
    for evidence in ({"v": [2, None]}, {"v": {"P ": 2}}, {"p": 2}):
        assert pgm.query(net, evidence=evidence).to_dict() == {"v": {"mean": [2, 1], "variance": [0, 0.75]}}
    assert pgm.query(net, evidence={"v": math.nan}).log_evidence == 0


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"targets": "lnug"}, pgm.DataError, "Did you mean 'lung'"),
        ({"targets": {"xray": "yes"}}, pgm.DataError, "pass findings as evidence="),
        ({"evidence": {"xray": "yse"}}, pgm.DataError, "'xray'.*'yse'.*Valid: 'yes', 'no'"),
        ({"evidence": {"xray": 0}}, pgm.DataError, "unknown state 0"),
        ({"evidence": {"xray": "yes", "XRAY": "no"}}, pgm.DataError, "given twice"),
        ({"evidence": {"xray": {"yes": 0.3, "no": 0.7}}}, pgm.DataError, "weights are a likelihood"),
        ({"evidence": ["xray"]}, pgm.DataError, "is a mapping"),
        ({"likelihood": {"xray": [1, -1]}}, pgm.DataError, "0 or more"),
        ({"likelihood": {"xray": [1]}}, pgm.DataError, "for each of 'yes', 'no'"),
        ({"do": {"xray": None}}, pgm.DataError, "no state None"),
        (
            {"targets": "asia", "evidence": {"lung": "yes", "either": "no"}},
            pgm.ImpossibleEvidenceError,
            "lung=yes",
        ),
        ({"evidence": {"xray": "yes"}, "do": {"xray": "no"}}, pgm.ImpossibleEvidenceError, r"do\(xray=no"),
        ({"memory_limit": "2GB"}, pgm.PGMError, "number of bytes"),
    ],
)
def test_a_bad_question_is_refused_by_name(arguments, error, message):
    with pytest.raises(error, match=message):
        pgm.query(ASIA, **arguments)


def test_a_model_that_cannot_answer_says_why():
    with pytest.raises(pgm.ModelError, match="'lung' has no parameters yet.*fit"):
        pgm.query(ASIA.with_node("lung", table=None))
    with pytest.raises(pgm.ModelError, match="expected a model, not 'asia.yaml'"):
        pgm.query("asia.yaml")
    with pytest.raises(pgm.ModelError, match="filter, smooth or viterbi"):
        pgm.query(pgm.example("umbrella"))
