"""`mpe` by toulbar2, against enumeration and the junction tree."""

import itertools
import sys

import numpy as np
import psutil
import pytest
from commands import run_pgm
from networks import CASES, Enumeration, random_findings, random_markov_network, random_network

import pgm_engine as pgm
from pgm_engine.data.evidence import read_findings
from pgm_engine.engines import toulbar2
from pgm_engine.inference.cases import search as searching
from pgm_engine.lowering.factors import Factors

pytest.importorskip("pytoulbar2")
YES_NO = ["yes", "no"]


def search(net, evidence=None, likelihood=None, do=None):
    factors = net.derived(Factors)
    findings = read_findings(factors.vocabulary, evidence, likelihood, do)
    return searching.searched_explanation(factors, findings, None, pgm.TooLargeError("Too wide."))


def complete(size, table):
    """Every two variables share a factor."""
    names = [f"x{k}" for k in range(size)]
    factors = [{"scope": list(pair), "table": table()} for pair in itertools.combinations(names, 2)]
    return pgm.MarkovNetwork({name: {"states": YES_NO} for name in names}, factors)


def spin_glass():
    rng = np.random.default_rng(0)
    return complete(90, lambda: np.exp(rng.normal() * np.eye(2)))


def test_the_search_matches_enumeration():
    found = refused = 0
    for seed in range(CASES // 2):
        rng = np.random.default_rng(seed)
        net = random_markov_network(rng) if seed % 2 else random_network(rng, size=7)
        given = random_findings(rng, net)
        truth = Enumeration(net, **given)
        if truth.log_evidence == -np.inf:
            with pytest.raises(pgm.ImpossibleEvidenceError):
                search(net, **given)
            refused += 1
            continue
        best = search(net, **given)
        assert best.log_probability == pytest.approx(truth.logs.max(), abs=1e-7)
        assert best.log_probability == pytest.approx(truth.log_probability(best.assignment), abs=1e-9)
        found += 1
    assert found > CASES // 5 and refused


def test_a_noisy_node_s_helpers_are_summed_out():
    links = {f"d{k}": {"yes": 0.3} for k in range(9)}
    effect = {"type": "noisy_or", "states": YES_NO, "parents": list(links), "causes": links, "leak": 0.1}
    net = pgm.Network({name: {"states": YES_NO, "table": [0.7, 0.3]} for name in links} | {"f": effect})
    best = search(net, {"f": "yes"})
    assert best.log_probability == pytest.approx(np.log(0.7**9 * (1 - 0.9 * 0.7**9)))
    assert search(net, {"f": "no"}).log_probability == pytest.approx(np.log(0.9 * 0.49**9))


def test_mpe_answers_beyond_the_tree_in_silence_and_tells_a_near_tie(capfd, tmp_path):
    net = complete(70, lambda: [[2, 1], [1, 2]])
    for weights, label in [([1, 1 + 1e-7], "no"), ([1 + 1e-7, 1], "yes")]:
        best = pgm.mpe(net, likelihood={"x5": weights})
        assert set(best.assignment.values()) == {label}
        assert best.log_probability == pytest.approx(35 * 69 * np.log(2) + 1e-7, abs=1e-9)
    assert capfd.readouterr() == ("", "")
    pgm.save(net, tmp_path / "wide.uai")
    assert "log P(explanation, evidence) = 1673.95" in run_pgm(capfd, "mpe", tmp_path / "wide.uai")[1]


def test_a_slow_plan_waits_for_the_search_and_runs_if_that_fails(monkeypatch):
    net, answers, maximise = pgm.example("asia"), [], toulbar2.maximise
    truth = pgm.mpe(net, {"dysp": "yes"}).assignment
    monkeypatch.setattr(searching, "time_limit", lambda _: pgm.time_limit(1e-12))
    monkeypatch.setattr(toulbar2, "maximise", lambda *given: answers.append(maximise(*given)) or answers[-1])
    assert pgm.mpe(net, {"dysp": "yes"}).assignment == truth and len(answers) == 1
    monkeypatch.setattr(toulbar2, "_PROGRAM", "raise SystemExit(1)")
    assert pgm.mpe(net, {"dysp": "yes"}).assignment == truth and len(answers) == 1


def test_a_conflict_that_only_the_search_finds():
    with pytest.raises(pgm.ImpossibleEvidenceError, match="every assignment weight zero"):
        search(complete(3, lambda: 1 - np.eye(2)))


def test_an_answer_that_rests_on_a_capped_cost_is_refused(monkeypatch):
    monkeypatch.setattr(toulbar2, "_MOST_COST", 3 * 10**9)
    assert search(complete(3, lambda: [[1, 1e-9], [1e-9, 1]])).log_probability == 0
    with pytest.raises(pgm.TooLargeError, match="cannot prove"):
        search(complete(3, lambda: [[1e-9, 1], [1, 1e-9]]))


@pytest.mark.parametrize("stopped_by", ["us", "its own timer"])
def test_an_unfinished_search_is_refused(monkeypatch, stopped_by):
    if stopped_by == "us":
        monkeypatch.setattr(searching, "MOST_SECONDS", 0)
    else:  # it then returns its best so far
        monkeypatch.setattr(toulbar2, "_PROGRAM", toulbar2._PROGRAM.replace("int(seconds)", "1"))
    with pytest.raises(pgm.TooLargeError, match="proved no explanation best"):
        search(spin_glass())


def test_a_search_ends_with_ctrl_c_or_at_the_memory_limit(monkeypatch):
    def interrupt(_):
        monkeypatch.undo()
        raise KeyboardInterrupt

    net, before = spin_glass(), psutil.Process().children()
    monkeypatch.setattr(toulbar2.time, "sleep", interrupt)
    with pytest.raises(KeyboardInterrupt):
        search(net)
    monkeypatch.setattr(toulbar2, "_LIBRARY_BYTES", -np.inf)
    with pytest.raises(pgm.TooLargeError, match="outgrew.*memory_limit"):
        search(net)
    assert psutil.Process().children() == before


def test_a_crash_and_a_missing_package_are_named(monkeypatch):
    net = complete(70, lambda: [[2, 1], [1, 2]])
    monkeypatch.setattr(toulbar2, "_PROGRAM", "raise SystemExit('broken')")
    with pytest.raises(pgm.PGMError, match="toulbar2 failed with status 1: broken"):
        pgm.mpe(net)
    monkeypatch.setitem(sys.modules, "pytoulbar2", None)
    with pytest.raises(pgm.TooLargeError, match=r"pip install 'pgm_engine\[toulbar2\]'"):
        pgm.mpe(net)
