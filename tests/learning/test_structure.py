"""Structure learning, against every graph over a few columns."""

import itertools
import math

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.special import gammaln, xlogy

import pgm_engine as pgm
from pgm_engine.cli import main
from pgm_engine.learning.structure.trees import _arborescence


def random_rows(seed, columns=4, rows=400):
    rng, nodes = np.random.default_rng(seed), {}
    for name in "abcdef"[:columns]:
        parents, states = [p for p in nodes if rng.random() < 0.6], ["x", "y", "z"][: rng.integers(2, 4)]
        table = rng.dirichlet([0.6] * len(states), [len(nodes[p]["states"]) for p in parents])
        nodes[name] = {"states": states, "parents": parents, "table": table}
    return pgm.sample(pgm.Network(nodes), rows, seed=seed).astype(str)[rng.permutation(list(nodes))]


def subsets(names):
    return [frozenset(c) for size in range(len(names) + 1) for c in itertools.combinations(names, size)]


def family_scores(frame, score):
    scores = {}
    for child in frame:
        for parents in subsets([name for name in frame if name != child]):
            codes = [pd.factorize(frame[name])[0] for name in (*parents, child)]
            n = np.zeros([code.max() + 1 for code in codes])
            np.add.at(n, tuple(codes), 1)
            rows = n.sum(axis=-1)
            total = xlogy(n, n).sum() - xlogy(rows, rows).sum()
            if score == "bic":
                total -= (n.size - rows.size) * math.log(len(frame)) / 2
            elif score == "bdeu":
                a, b = 5 / n.size, 5 / rows.size
                total = (gammaln(a + n) - gammaln(a)).sum() - (gammaln(b + rows) - gammaln(b)).sum()
            scores[child, parents] = total
    return scores


def optimum(frame, scores, legal=lambda child, parents: True):
    """Every DAG follows some order, within which each node picks its parents freely."""
    return max(
        sum(
            max((scores[v, p] for p in subsets(order[:k]) if legal(v, p)), default=-math.inf)
            for k, v in enumerate(order)
        )
        for order in itertools.permutations(frame)
    )


def achieved(found, scores):
    return sum(scores[child, frozenset(parents)] for child, parents in found.model.parents.items())


def skeleton(model):
    return set(map(frozenset, model.graph.edges))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("score", ["bic", "bdeu"])
def test_the_search_finds_the_best_of_all_graphs(seed, score):
    frame = random_rows(seed, columns=5)
    scores, found = family_scores(frame, score), pgm.learn_structure(frame, score, cases=5)
    assert achieved(found, scores) == pytest.approx(optimum(frame, scores))
    assert found.bic == pytest.approx(-2 * achieved(found, family_scores(frame, "bic")))


@pytest.mark.parametrize("seed", range(6))
def test_plain_hill_climbing_ends_where_no_move_gains(seed):
    frame = random_rows(seed, columns=5)
    scores, found = family_scores(frame, "bic"), pgm.learn_structure(frame, tabu=0, restarts=1)
    arcs = set(found.model.graph.edges)
    for a, b in itertools.permutations(frame, 2):
        moved = (arcs ^ {(a, b)}) - {(b, a)}
        if nx.is_directed_acyclic_graph(nx.DiGraph(list(moved))):
            total = sum(scores[v, frozenset(p for p, child in moved if child == v)] for v in frame)
            assert total <= achieved(found, scores) + 1e-6


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("method", "score", "most"), [("search", "bic", 2), ("chow_liu", "likelihood", 1)])
def test_the_best_graph_within_constraints(seed, method, score, most):
    def legal(child, parents):
        barred = (child == "b" and "a" in parents) or (child == "d" and "c" in parents)
        return len(parents) <= most and not barred and (child != "a" or "d" in parents)

    frame = random_rows(seed)
    rules = {"required": [("d", "a")], "forbidden": [("a", "b"), ("c", "d")], "max_parents": most}
    scores, found = family_scores(frame, score), pgm.learn_structure(frame, method=method, **rules)
    assert all(legal(*family) for family in found.model.parents.items())
    assert achieved(found, scores) == pytest.approx(optimum(frame, scores, legal))


@pytest.mark.parametrize("seed", range(4))
def test_trees_are_the_most_likely_of_their_kind(seed):
    frame = random_rows(seed, columns=5)
    scores = family_scores(frame, "likelihood")
    tree, tan = (
        pgm.learn_structure(frame, method=m, target=t) for m, t in [("chow_liu", None), ("tan", "c")]
    )
    assert nx.is_arborescence(tree.model.graph) and not tree.model.parents[frame.columns[0]]
    assert tree.maximum == pytest.approx(optimum(frame, scores, lambda _, p: len(p) < 2))
    best = optimum(frame, scores, lambda v, p: not p if v == "c" else "c" in p and len(p) < 3)
    assert tan.maximum == pytest.approx(best)


@pytest.mark.parametrize("seed", range(20))
def test_the_arborescence_is_as_heavy_as_networkxs(seed):
    rng = np.random.default_rng(seed)
    weights = rng.integers(1, 6, (12, 12)) + rng.integers(1, 9, (12, 12)) * (seed % 2 / 10)
    weights = (weights + weights.T * (seed % 3)) * (rng.random((12, 12)) < 0.6) * (1 - np.eye(12))
    weights[:, -1], weights[-1] = 0.5, 0
    arcs = _arborescence(np.where(weights > 0, weights, -np.inf))
    best = nx.maximum_spanning_arborescence(nx.DiGraph(weights.T))
    assert nx.is_arborescence(nx.DiGraph(arcs).reverse()) and len(arcs) == 11
    assert sum(weights[arc] for arc in arcs) == pytest.approx(best.size("weight"))


@pytest.mark.parametrize("options", [{}, {"score": "bdeu"}, {"method": "chow_liu"}], ids=str)
def test_structural_em_finds_a_chain_with_no_complete_row(options):
    link = {"states": ["x", "y"], "table": [[0.85, 0.15], [0.2, 0.8]]}
    nodes = {f"v{k}": {**link, "parents": [f"v{k - 1}"]} for k in range(1, 6)}
    net = pgm.Network({"v0": {"states": ["x", "y"], "table": [0.5, 0.5]}, **nodes})
    frame, rng = pgm.sample(net, 3000, seed=0), np.random.default_rng(0)
    frame = frame.mask(rng.random(frame.shape).argsort(axis=1) < 2)
    found = pgm.learn_structure(frame, restarts=10, **options)
    assert skeleton(found.model) == skeleton(net)
    assert found.log_likelihood == pytest.approx(pgm.score(found.model, frame).sum())
    assert found.bic == pytest.approx(pgm.fit(net, frame).bic, abs=0.05)


def test_weights_count_as_repeated_rows_and_tables_may_come_in_a_list():
    frame = random_rows(1)
    whole = pgm.learn_structure(frame)
    counted = pgm.learn_structure(frame.value_counts().reset_index(), weights="count")
    split = pgm.learn_structure([frame[:100].assign(id=range(100)), frame[100:].assign(id=0)], ignore="id")
    assert counted.model.parents == whole.model.parents == split.model.parents
    assert counted.bic == pytest.approx(whole.bic)


def test_a_constant_column_gets_no_arc_and_a_wide_one_is_counted_in_full():
    codes = np.arange(30_000) % 300
    frame = pd.DataFrame({"wide": codes, "same": "k", "odd": codes % 2})
    found = pgm.learn_structure(frame, kinds={"wide": "category"})
    assert skeleton(found.model) == {frozenset(["wide", "odd"])}
    assert found.maximum == pytest.approx(-30_000 * math.log(300))
    assert not pgm.learn_structure(frame[["odd"]]).model.parents["odd"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"required": [("a", "b")], "forbidden": [("a", "b")]}, "a -> b is both required and forbidden"),
        ({"required": [("a", "b"), ("b", "c"), ("c", "a")]}, "cycle: . -> . -> . -> ."),
        ({"required": [("a", "c"), ("b", "c")], "max_parents": 1}, "'c' is required to have"),
        ({"required": [("a", "c"), ("b", "c")], "method": "chow_liu"}, "'c' has no room"),
        ({"required": [("a", "c")], "method": "tan", "target": "c"}, "'c' has no room"),
        ({"forbidden": [("c", "a")], "method": "tan", "target": "c"}, "c -> a is forbidden"),
        ({"required": [("a", "q")]}, "unknown column 'q'"),
        ({"required": ("a", "b")}, "pairs"),
        ({"method": "tan"}, "needs a target"),
        ({"score": "k2"}, "'aic' or 'bdeu'"),
        ({"cases": 0}, "cases must be positive"),
        ({"weights": [0] * 400}, "no values"),
        ({"ignore": list("abcd")}, "no values"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(pgm.PGMError, match=message):
        pgm.learn_structure(random_rows(0), **options)


@pytest.mark.parametrize("rows", [12, 400])
def test_an_id_is_refused_by_name(rows):
    frame = random_rows(0, rows=rows).assign(id=[f"p{k}" for k in range(rows)])
    with pytest.raises(pgm.DataError, match=r"the column 'id'.*ignore=\['id'\]"):
        pgm.learn_structure(frame)


def test_the_shell_learns_from_a_file_with_a_row_index(tmp_path):
    frame = random_rows(2)
    frame.to_csv(tmp_path / "rows.csv")
    arcs = ["--require", "d,a", "--forbid", "b -> c"]
    with pytest.raises(SystemExit, match="0"):
        main(["learn-structure", str(tmp_path / "rows.csv"), *arcs, "-o", str(tmp_path / "net.yaml")])
    expected = pgm.learn_structure(frame, required=[("d", "a")], forbidden=[("b", "c")]).model
    assert pgm.load(tmp_path / "net.yaml") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,,c\nx,y,z\n", "column 2 has values and no name"),
        ("a,b\nyes,x\nYes,y\nno,x\n", "'a' has both 'Yes' and 'yes'"),
        ("a,a\nx,y\n", "'a' is repeated"),
    ],
)
def test_an_ambiguous_file_is_refused(tmp_path, text, message):
    (tmp_path / "rows.csv").write_text(text)
    with pytest.raises(pgm.DataError, match=message):
        pgm.learn_structure(tmp_path / "rows.csv")
