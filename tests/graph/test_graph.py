"""The graph pipeline, against networkx, brute force and the numbers of a network."""

import itertools
import math

import networkx as nx
import numpy as np
import pytest
from networks import CASES, Enumeration

import pgm_engine as pgm
from pgm_engine import graph as g
from pgm_engine.kernels.junction.elimination import greedy_order

ASIA = pgm.example("asia")


def random_graph(seed, most=12):
    rng = np.random.default_rng(seed)
    graph = nx.gnp_random_graph(int(rng.integers(1, most)), rng.uniform(0.1, 0.6), seed=seed)
    return graph, rng.permutation(len(graph)).tolist()


def random_dag(seed, most=12):
    graph, _ = random_graph(seed, most)
    dag = nx.DiGraph(sorted(edge) for edge in graph.edges)
    dag.add_nodes_from(graph)
    return dag


def textbook_triangulation(graph, order):
    left, chordal, cliques = graph.copy(), graph.copy(), []
    for v in order:
        clique = frozenset([v, *left[v]])
        for target in (left, chordal):
            target.add_edges_from(itertools.combinations(clique, 2))
        left.remove_node(v)
        if not any(clique <= earlier for earlier in cliques):
            cliques.append(clique)
    return chordal, cliques


@pytest.mark.parametrize("seed", range(CASES))
def test_the_pipeline_agrees_with_the_textbook(seed):
    assert nx.utils.graphs_equal(g.moralize(random_dag(seed)), nx.moral_graph(random_dag(seed)))
    graph, order = random_graph(seed)
    edges = list(graph.edges)
    (chordal, cliques), expected = g.triangulate(graph, order), textbook_triangulation(graph, order)
    assert nx.utils.graphs_equal(chordal, expected[0]) and cliques == expected[1]
    assert g.is_chordal(chordal) and list(graph.edges) == edges
    assert set(cliques) == set(map(frozenset, nx.find_cliques(chordal)))
    tree = g.junction_tree(cliques)
    assert set(tree) == set(cliques) and nx.is_forest(tree)
    assert all(nx.is_connected(tree.subgraph(c for c in cliques if v in c)) for v in graph)
    assert all(separator == a & b for a, b, separator in tree.edges(data="separator"))


@pytest.mark.parametrize("seed", range(10))
def test_the_search_comes_near_the_best_order_for_the_state_counts(seed):
    graph = nx.cycle_graph(6)
    cards = dict(enumerate(np.random.default_rng(seed).integers(2, 30, 6).tolist()))

    def cells(order):
        return sum(math.prod(cards[v] for v in clique) for clique in g.triangulate(graph, order)[1])

    best = min(cells([*head, *(set(graph) - set(head))]) for head in itertools.permutations(graph, 3))
    assert cells(g.elimination_order(graph, cards)) <= 1.1 * best


def test_a_run_with_far_more_fill_in_than_edges_is_still_min_fill():
    graph, n = nx.random_regular_graph(4, 380, seed=0), 380
    order, ones, zeros = np.zeros(n, np.int64), np.ones(n), np.zeros(n)
    greedy_order(2 * ones, np.array(graph.edges), order.copy(), ones, 0.0, zeros, np.inf, order)
    joined = nx.to_numpy_array(graph, range(n))
    left, added = np.ones(n, dtype=bool), 0
    for v in order:
        degree = joined.sum(axis=1)
        fill = (degree * (degree - 1) - (joined @ joined * joined).sum(axis=1)) / 2
        assert left[v] and fill[v] <= 1.02 * fill[left].min()  # the smaller clique wins a near tie
        joined[np.ix_(*[joined[v] > 0] * 2)] = 1
        joined[v] = joined[:, v] = joined[range(n), range(n)] = left[v] = 0
        added += fill[v]
    assert added > 4096  # more than the kernel's first tables hold


def test_the_search_repeats_and_keeps_some_nodes_for_last():
    grid, last = nx.grid_2d_graph(6, 6), {(0, 0), (5, 5)}
    order = g.elimination_order(grid, last=last)
    assert order == g.elimination_order(grid, last=last)
    assert sorted(order) == sorted(grid) and set(order[-2:]) == last


@pytest.mark.parametrize("seed", range(10))
def test_separation_is_independence(seed):
    rng, dag = np.random.default_rng(seed), nx.relabel_nodes(random_dag(seed, 7), str)
    tables = {v: rng.dirichlet([1, 1], [2] * dag.in_degree(v)) for v in dag}
    net = pgm.Network({v: {"states": [0, 1], "parents": list(dag.pred[v]), "table": tables[v]} for v in dag})
    for a, b in itertools.combinations(dag, 2):
        given = {v: "0" for v in dag if v not in (a, b) and rng.random() < 0.4}
        independent = abs(np.linalg.det(Enumeration(net, given).joint([a, b]))) < 1e-14
        assert g.d_separated(dag, a, b, given) == independent
    assert all(g.markov_blanket(dag, v) == set(nx.moral_graph(dag)[v]) for v in dag)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: g.triangulate(nx.path_graph(3), [0, 1]), "each node of the graph once; check 2"),
        (lambda: g.triangulate(nx.path_graph(2), [0, 1, 1]), "check 1"),
        (lambda: g.is_chordal(ASIA.graph), "moralize the DAG first"),
        (lambda: g.elimination_order(ASIA.graph), "moralize the DAG first"),
        (lambda: g.elimination_order(nx.path_graph(2), {0: 2}), "no number of states for 1"),
        (lambda: g.elimination_order(nx.path_graph(2), last=[5]), "last names 5"),
        (lambda: g.moralize(ASIA), r"a model's \.graph"),
        (lambda: g.moralize(nx.path_graph(2)), "a directed graph"),
        (lambda: g.junction_tree(nx.cycle_graph(4).edges), "no junction tree"),
        (lambda: g.d_separated(ASIA.graph, "lnug", "tub"), "Did you mean 'lung'"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(pgm.PGMError, match=message):
        call()
