"""Annealed, sliced, recomputed and threaded plans give what whole ones and enumeration give."""

import gc
import itertools
import math
import sys
import time
from collections import Counter
from functools import partial

import numpy as np
import pytest
from commands import run_pgm
from inference.test_queries import assert_marginals, check_case
from networks import CASES, Enumeration
from numpy.testing import assert_allclose
from product.test_memory import linked
from scipy.special import logsumexp

import pgm_engine as pgm
from pgm_engine.data.evidence import Findings
from pgm_engine.engines.junction import wide
from pgm_engine.engines.junction.layout import Layout, Shapes
from pgm_engine.engines.junction.search import Limits, best_tree, tree_cost, wide_layout
from pgm_engine.engines.junction.support import possible_states
from pgm_engine.inference.cases import question
from pgm_engine.kernels.junction.matrices import is_dense_product
from pgm_engine.kernels.semiring import LOG_SUM
from pgm_engine.lowering.factors import Factors


def markov(cards, scopes, table):
    nodes = {f"v{v}": {"states": [f"s{k}" for k in range(card)]} for v, card in enumerate(cards)}
    factors = [{"scope": [f"v{v}" for v in s], "table": table([cards[v] for v in s])} for s in scopes]
    return pgm.MarkovNetwork(nodes, factors)


def grid_edges(rows, columns):
    across = [(v, v + 1) for v in range(rows * columns) if (v + 1) % columns]
    return across + [(v, v + columns) for v in range((rows - 1) * columns)]


def grid(rows, columns, strength=1.0, seed=0):
    rng = np.random.default_rng(seed)
    return markov(
        [2] * rows * columns, grid_edges(rows, columns), lambda s: np.exp(rng.normal(0, strength, s))
    )


def clique(cards, seed=0):
    return markov(cards, itertools.combinations(range(len(cards)), 2), np.random.default_rng(seed).random)


def flat(posterior):
    return np.concatenate(
        [[posterior.log_evidence], *(answer.probabilities for answer in posterior.values())]
    )


@pytest.fixture
def logarithms(monkeypatch):
    """Counts the slices that are run, by whether that is in logarithms."""
    runs, run = Counter(), wide.WideEngine._posterior

    def counting(engine, semiring, *arguments):
        runs[semiring == LOG_SUM] += 1
        return run(engine, semiring, *arguments)

    monkeypatch.setattr(wide.WideEngine, "_posterior", counting)
    return runs


@pytest.mark.parametrize("way", ["sliced", "recomputed"])
def test_every_verb_agrees_with_enumeration(way, force_wide, monkeypatch):
    seen = force_wide(way)
    for seed in range(CASES):
        monkeypatch.setattr(question, "_PLANNING_COST", 0 if seed % 3 else 1e9)
        monkeypatch.setattr(question, "_WORTH_PRUNING", 0 if seed % 2 else math.inf)
        check_case(seed)
    assert seen[way] > CASES / 2 and seen["pruned"] > CASES / 10


def test_steps_that_are_cut_or_are_matrix_products_agree_with_enumeration(force_wide):
    seen, dense = force_wide("cut"), 0
    shapes = [[300, 270, 3], [2, 20, 30, 17], [9, 8, 10, 8, 7], [5, 4, 6, 5, 4, 3, 5], [280, 9, 30]]
    for seed, cards in enumerate(shapes):
        net = clique(cards, seed)
        truth = Enumeration(net, likelihood=(weights := {"v1": np.arange(cards[1])}))
        assert_marginals(pgm.query(net, likelihood=weights), truth)
        assert_allclose(
            pgm.joint(net, ["v2", "v0"], likelihood=weights).probabilities, truth.joint(["v2", "v0"])
        )
        assert truth.log_probability(pgm.mpe(net, likelihood=weights).assignment) == pytest.approx(
            truth.logs.max()
        )
        layout = net.derived(Factors).whole().layout
        program, ones = layout.inner.program, np.ones(layout.size)
        dense += sum(bool(is_dense_product(program.offsets, ones, step)) for step in program.steps)
    assert dense >= 4 and seen["cut"] >= len(shapes)


@pytest.mark.parametrize("way", ["sliced", "recomputed"])
def test_lopsided_factors_never_give_a_wrong_answer(way, force_wide, logarithms):
    force_wide(way)
    for seed in range(CASES):
        rng = np.random.default_rng(seed)
        spread = rng.choice([30, 100, 300])
        net = markov([2] * 12, grid_edges(3, 4), lambda s: 10 ** rng.uniform(-spread, spread, s))  # noqa: B023
        truth = Enumeration(net)
        assert_marginals(pgm.query(net), truth)
        assert pgm.query(net, []).log_evidence == pytest.approx(truth.log_evidence, rel=1e-12)
    assert CASES / 10 < logarithms[True] < 0.8 * logarithms[False]


def test_a_state_that_underflows_on_both_sides_comes_back(force_wide):
    """Each of two chains loses the second state, and then favours it by far more."""
    force_wide("recomputed")
    side = [[1, 1e-200]] * 2 + [[1e-200, 1]] * 4
    tables = iter([np.diag(weights) for weights in (*side, *side[::-1])])
    found = pgm.query(markov([2] * 13, itertools.pairwise(range(13)), lambda _: next(tables)))
    assert found["v6"]["s1"] == 1 and found.log_evidence == pytest.approx(-800 * math.log(10))


def test_a_strongly_coupled_grid_needs_no_logarithms(logarithms):
    net = grid(14, 14, strength=12)
    found = pgm.query(net, "v0")
    beliefs = np.zeros([2] * 14)  # the last 14 variables' log-weights, a variable at a time
    logs = {tuple(int(name[1:]) for name in scope): np.log(table) for scope, table in net.factors}
    for v in range(196):
        beliefs = beliefs[..., None] + np.zeros(2)
        if v % 14:
            beliefs += logs[v - 1, v]
        if v >= 14:
            beliefs += logs[v - 14, v].reshape(2, *[1] * 13, 2)
        beliefs = np.logaddexp(*beliefs) if v >= 14 else beliefs[0]
    assert found.log_evidence == pytest.approx(logsumexp(beliefs), rel=1e-12)
    assert logarithms[False] and not logarithms[True]


def test_less_memory_costs_time_and_not_the_answer():
    whole, best = flat(pgm.query(clique([4] * 11))), pgm.mpe(clique([4] * 11))
    for limit in (3e6, 1e6):
        assert_allclose(flat(pgm.query(net := clique([4] * 11), memory_limit=limit)), whole, rtol=1e-12)
        assert pgm.mpe(net, memory_limit=limit).assignment == best.assignment


@pytest.mark.parametrize("depth", [2, 3, 5])
def test_recomputing_within_parts_changes_no_bit(depth, force_wide, monkeypatch):
    def answers():
        net = grid(4, 40, strength=30)
        return flat(pgm.query(net)).tolist(), pgm.mpe(net).assignment

    force_wide("recomputed")
    once, recomputing = answers(), Layout.recomputing
    monkeypatch.setattr(Layout, "recomputing", lambda layout, _: recomputing(layout, depth))
    restarts = grid(4, 40).derived(Factors).whole().layout.inner.restarts
    assert restarts != list(range(len(restarts))) and answers() == once


@pytest.mark.parametrize(("rows", "limit"), [(14, 1e7), (16, 1.7e7)])
def test_a_long_strip_fits_by_recomputing(rows, limit):
    net = grid(rows, 60)
    layout = question.Question(net.derived(Factors), Findings(), None, limit).plan.layout
    assert len(layout.inner.segments) > 2 and layout.count == 1
    assert_allclose(flat(pgm.query(net, memory_limit=limit)), flat(pgm.query(net)), rtol=1e-11)


def test_a_plan_that_fits_is_not_recomputed_past_the_time_limit():
    plan = grid(16, 60).derived(Factors).whole()
    layout = partial(wide_layout, plan.shapes, *plan._annealed)
    once = layout(Limits(4e7))
    assert layout(Limits(once.bytes)).cost > 1.1 * once.cost
    assert layout(Limits(once.bytes, 1.1 * once.cost)).cost == once.cost


@pytest.mark.parametrize("cards", [[4] * 11, [400, 300, 500]], ids=["slices", "pieces"])
def test_threads_change_no_bit(cards):
    answers = []
    try:
        for threads in (1, 2, 5):
            pgm.set_threads(threads)
            answers.append(flat(pgm.query(clique(cards))).tobytes())
    finally:
        pgm.set_threads(None)
    assert len(set(answers)) == 1


def test_annealing_beats_the_greedy_order_and_the_plan_shows_its_triangulation():
    shapes = Shapes((2,) * 400, tuple((v,) for v in range(400)), tuple(grid_edges(20, 20)))
    order = shapes.order(0)
    tree = best_tree(shapes, order, math.inf, 0)
    assert tree == best_tree(shapes, order, math.inf, 0)
    assert tree_cost(shapes, tree) < tree_cost(shapes, shapes.schedule(order)) / 3
    assert Layout(shapes, tree).sizes[-1] == 1
    plan = pgm.plan(net := grid(16, 16))
    assert sorted(plan.order) == sorted(net.nodes) and 17 <= max(map(len, plan.cliques)) <= 24
    assert all(any(clique >= set(scope) for clique in plan.cliques) for scope, _ in net.factors)


def test_zeros_rule_states_out_along_a_chain():
    later = np.triu(np.ones((4, 4)), 1)
    shapes = Shapes((4, 4, 4), (), ((0, 1), (1, 2)))
    assert possible_states(shapes, [later, later]) == ((0, (0, 1)), (1, (1, 2)), (2, (2, 3)))


def test_a_job_of_hours_is_refused_with_its_cost_and_can_be_allowed(tmp_path, capsys):
    with pytest.raises(
        pgm.TooLargeError, match=r"about [\d.e+]+ (days|years) on one core, .* 1 h.*time_limit"
    ):
        pgm.query(clique([2] * 64))
    with pgm.time_limit(1e-4):
        with pytest.raises(pgm.TooLargeError, match="the limit is 100 us"):
            pgm.query(net := clique([2] * 18))
        with pgm.time_limit(math.inf):
            assert len(pgm.query(net)) == 18
    pgm.save(net, path := tmp_path / "clique.uai")
    status, _, message = run_pgm(capsys, "query", path, "--time-limit", 1e-4)
    assert status == 1 and "To let it run, use --time-limit" in message
    assert run_pgm(capsys, "query", path)[0] == 0
    assert "--time-limit must be a positive" in run_pgm(capsys, "mpe", path, "--time-limit", 0)[2]


def test_far_too_little_memory_is_refused_with_an_amount_that_is_enough():
    net = grid(14, 100)
    with pytest.raises(pgm.TooLargeError, match=r"needs [\d.]+ MB, and the limit is 5 MB") as refusal:
        pgm.query(net, memory_limit=5e6)
    question.Question(net.derived(Factors), Findings(), None, refusal.value.needed)


def test_a_joint_that_no_slicing_can_fit_is_refused_for_its_memory():
    with pytest.raises(pgm.TooLargeError, match="needs .*B, and the limit") as refusal:
        pgm.joint(grid(2, 25), [f"v{v}" for v in range(45)])
    assert refusal.value.needed > 8 * 2**45 and "time_limit" not in str(refusal.value)


def test_draws_fit_in_what_a_wide_plan_leaves_of_the_limit():
    net, seen = linked(6, 10), {"z0_14": 0}
    truth = pgm.query(net, "z0_4", seen)["z0_4"][0]
    for limit in (3e6, 6e6):
        drawn = pgm.sample(net, 10_000, evidence=seen, seed=0, memory_limit=limit)
        assert (drawn["z0_4"].cat.codes == 0).mean() == pytest.approx(truth, abs=0.02)


def test_sensitivity_is_sliced_to_leave_room_for_its_entries():
    net, seen = linked(5, 14), {"z0_9": 0}
    whole = pgm.sensitivity(net, "z0_4", evidence=seen)
    just_the_plan = whole._question.plan.bytes + 1000
    assert_allclose(
        pgm.sensitivity(net, "z0_4", evidence=seen, memory_limit=just_the_plan)["r0_0"], whole["r0_0"]
    )


def test_a_hopeless_markov_network_is_searched_once(monkeypatch):
    searches, search = [], Shapes.search
    monkeypatch.setattr(Shapes, "search", lambda *given: searches.append(1) or search(*given))
    with pytest.raises(pgm.TooLargeError, match="table cells"):
        pgm.query(clique([10] * 61))
    assert len(searches) == 1


def test_slices_show_their_progress_on_a_terminal(force_wide, monkeypatch, capsys):
    force_wide("sliced")
    pgm.query(net := clique([3] * 4))
    run, pauses = wide.WideEngine._posterior, [1.0]

    def slow(*arguments):
        time.sleep(pauses.pop() if pauses else 0)
        return run(*arguments)

    monkeypatch.setattr(wide.WideEngine, "_posterior", slow)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    pgm.query(net)
    assert "Slice 2 of " in capsys.readouterr().err


@pytest.mark.parametrize("running", [True, False])
def test_reading_and_planning_pause_the_collector_and_leave_it_as_it_was(running, saved, monkeypatch):
    during, place = [], Layout._place
    monkeypatch.setattr(Layout, "_place", lambda *given: (during.append(gc.isenabled()), place(*given)))
    try:
        (gc.enable if running else gc.disable)()
        pgm.query(pgm.load(saved("MARKOV 1 2 1 1 0 2 1 3", "good.uai")))
        with pytest.raises(pgm.ModelError):
            pgm.load(saved("MARKOV 1 2 1 1 0 2 1", "short.uai"))
        assert during == [False] and gc.isenabled() == running
    finally:
        gc.enable()
