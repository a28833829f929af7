"""Equivalence classes against enumeration, and arc strengths against graphs that are known."""

import itertools
from collections import defaultdict

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import pgm_engine as pgm
from pgm_engine.cli import main
from pgm_engine.graph import cpdag, structural_hamming_distance


def orientations(links):
    """Every DAG with these links."""
    nodes = sorted({v for link in links for v in link})
    return {
        frozenset(tuple(sorted(link, key=order.index)) for link in links)
        for order in itertools.permutations(nodes)
    }


def colliders(arcs):
    pairs = itertools.permutations(arcs, 2)
    return frozenset((a, b, c) for (a, c), (b, d) in pairs if c == d and not {(a, b), (b, a)} & arcs)


def chain(rows=2000, seed=0):
    """a -> b -> c, and d by itself."""
    a, b, c, d = np.random.default_rng(seed).normal(size=(4, rows))
    return pd.DataFrame({"a": a, "b": a + b, "c": a + b + c, "d": d})


def directions(data, resamples=20, **options):
    found = pgm.arc_strength(data, resamples, **options).query("strength > 0.8 and direction >= 0.4")
    return {a + b: round(2 * direction) / 2 for a, b, _, direction in found.to_numpy()}


def test_a_cpdag_is_the_union_of_the_equivalent_dags_that_keep_the_fixed_arcs():
    rng, checked = np.random.default_rng(0), 0
    for _ in range(25):
        classes = defaultdict(list)
        for dag in orientations([link for link in itertools.combinations("abcde", 2) if rng.random() < 0.7]):
            classes[colliders(dag)].append(sorted(dag))
        for dags in sorted(map(sorted, classes.values())):
            for dag, share in zip(dags, [0, 0.1, 0.2, 0.3, 0.2, 0.1], strict=False):
                fixed = {arc for arc in dag if rng.random() < share}
                union = {arc for other in dags if fixed <= set(other) for arc in other}
                assert set(cpdag(nx.DiGraph(dag), fixed).edges) == union
                checked += 1
    assert checked > 500


def test_the_hamming_distance_counts_pairs_of_nodes():
    line, back, full = (nx.DiGraph(arcs.split()) for arcs in ("ab bc", "cb ba", "ab bc ac"))
    assert structural_hamming_distance(line, back) == structural_hamming_distance(cpdag(line), back) == 0
    assert structural_hamming_distance(line, back, classes=False) == 2
    assert structural_hamming_distance(line, full) == 1
    assert structural_hamming_distance(cpdag(line, [("b", "c")]), line) == 1
    with pytest.raises(pgm.PGMError, match="only one has 'c'"):
        structural_hamming_distance(line, nx.DiGraph(["ab"]))
    with pytest.raises(pgm.PGMError, match="cycle a -> b -> c -> a"):
        cpdag(nx.DiGraph(["ab", "bc", "ca"]))
    with pytest.raises(pgm.PGMError, match="is not one"):
        cpdag(line, [("b", "a")])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"ab": 0.5, "ba": 0.5, "bc": 0.5, "cb": 0.5}),
        ({"method": "chow_liu"}, {"ab": 0.5, "ba": 0.5, "bc": 0.5, "cb": 0.5}),
        ({"tiers": [["a"], ["b"]]}, {"ab": 1, "bc": 1}),
        ({"required": [("c", "b")]}, {"cb": 1, "ba": 1}),
        ({"forbidden": [("c", "b")]}, {"ab": 0.5, "ba": 0.5, "bc": 1}),
    ],
    ids=str,
)
def test_a_direction_is_claimed_only_where_something_gives_it(options, expected):
    assert directions(chain(), **options) == expected


def test_a_columns_kind_orients_no_link():
    rng = np.random.default_rng(0)
    a = rng.integers(2, size=2000)
    b = rng.normal(2 * a)
    rows = pd.DataFrame({"a": a, "b": b, "c": rng.normal(b)})
    assert directions(rows) == pytest.approx({"ab": 0.5, "ba": 0.5, "bc": 0.5, "cb": 0.5}, abs=0.1)
    averaged = pgm.averaged_network(pgm.arc_strength(rows, 10), rows).model
    assert averaged.parents == {"a": (), "b": ("a",), "c": ("b",)}


def test_interventions_orient_arcs():
    rows = chain()
    done = np.arange(len(rows)) % 2 == 0
    trial = rows.assign(c=np.where(done, chain(seed=1)["c"], rows["c"]), done=np.where(done, "c", None))
    assert directions(trial, interventions="done") == {"ab": 0.5, "ba": 0.5, "bc": 1}


@pytest.mark.parametrize("counted", [False, True])
def test_a_weak_links_strength_is_the_chance_that_a_resample_shows_it(counted):
    counts = np.array([115, 85, 90, 110])
    n = np.random.default_rng(0).multinomial(400, counts / 400, 20_000).reshape(-1, 2, 2)
    gains = (n * np.log(400 * n / n.sum(1, keepdims=True) / n.sum(2, keepdims=True))).sum((1, 2))
    rows = pd.DataFrame({"a": list("xxyy"), "b": list("xyxy")})
    data, weights = (rows, counts) if counted else (rows.loc[rows.index.repeat(counts)], None)
    found = pgm.arc_strength(data, 400, restarts=1, weights=weights)
    assert found["strength"].tolist() == pytest.approx([np.mean(gains > np.log(400) / 2)] * 2, abs=0.07)


def test_strengths_depend_on_the_seed_and_not_on_threads():
    found = []
    try:
        for threads, seed in [(1, 0), (3, 0), (1, 1)]:
            pgm.set_threads(threads)
            found.append(pgm.arc_strength(chain(30), 30, seed=seed))
    finally:
        pgm.set_threads(None)
    assert found[0].equals(found[1]) and not found[0].equals(found[2]) and len(found[0]) == 12


def test_whole_sequences_are_resampled_unless_they_are_few():
    rng = np.random.default_rng(0)
    a, b = rng.integers(2, size=(2, 30 * 40))
    b[1:240], b[240:] = a[:239], 0  # the link is in one long sequence, which 36% of resamples lack
    rows = pd.DataFrame({"a": a, "b": b})

    def strength(data, lengths):
        found = pgm.arc_strength(data, 100, lengths=lengths).set_index(["parent", "child"])
        assert found.loc["a@t-1", "b"]["direction"] == 1
        return found.loc["a@t-1", "b"]["strength"]

    assert strength(rows, [240, *[24] * 40]) == pytest.approx(0.64, abs=0.12)
    assert strength(rows, [240, 960]) == 1


@pytest.mark.parametrize("share", [0.02, 0.2])
def test_a_table_with_gaps_has_the_same_strong_links(share):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame((rng.random((600, 3)) < [0.5, 0.15, 0.15]).cumsum(axis=1) % 2, columns=list("abc"))
    rows["b"] = rows["b"].mask(rng.random(600) < share)
    assert directions(rows, 3, tiers=["a", "b", "c"]) == {"ab": 1, "bc": 1}


def test_resamples_that_share_searches_have_the_strengths_of_those_that_do_not(monkeypatch):
    rows = chain(300).assign(d=lambda x: x["d"] + 0.07 * x["c"] + 0.1 * x["a"])
    apart = pgm.arc_strength(rows, 200).set_index(["parent", "child"])["strength"]
    monkeypatch.setattr("pgm_engine.learning.structure.strength._CHEAP_SEARCH", 0)
    shared = pgm.arc_strength(rows, 200).set_index(["parent", "child"])["strength"]
    assert apart.between(0.2, 0.8).any() and 0 < (apart - shared).abs().max() < 0.15


def strengths_of(pattern):
    links = [(a, b, 0.9, 0.5 if pattern.has_edge(b, a) else 1.0) for a, b in pattern.edges]
    return pd.DataFrame(links, columns=["parent", "child", "strength", "direction"])


@pytest.mark.parametrize("seed", range(10))
def test_the_averaged_network_is_in_the_class_that_all_resamples_found(seed):
    rng, names = np.random.default_rng(seed), list("abcdefgh")
    dag = nx.DiGraph(
        arc for arc in itertools.combinations(rng.permutation(names).tolist(), 2) if rng.random() < 0.35
    )
    dag.add_nodes_from(names)
    rows = pd.DataFrame(rng.normal(size=(50, 8)), columns=names)
    assert (
        structural_hamming_distance(pgm.averaged_network(strengths_of(cpdag(dag)), rows).model.graph, dag)
        == 0
    )


def test_the_averaged_network_turns_the_least_sure_arc_of_a_cycle_and_keeps_to_constraints():
    cycle = strengths_of(nx.DiGraph(["ab", "bc", "ca"])).assign(
        direction=[0.9, 0.6, 0.8], strength=[0.6, 0.9, 1]
    )

    def arcs(**options):
        return sorted(map("".join, pgm.averaged_network(cycle, chain(), **options).model.graph.edges))

    assert arcs() == ["ab", "ca", "cb"]
    assert arcs(required=[("b", "c"), ("d", "a")]) == ["ab", "ac", "bc", "da"]
    assert arcs(max_parents=1) == arcs(threshold=0.6, forbidden=[("b", "c")]) == ["ca", "cb"]
    with pytest.raises(pgm.ModelError, match="c -> a is strong"):
        arcs(forbidden=[("a", "c"), ("c", "a")])


@pytest.mark.parametrize("seed", range(5))
def test_the_default_threshold_is_scutari_and_nagarajans(seed):
    """Theirs is the quantile at the level t that minimises ∫ |F(x) - t| dx, for the strengths' CDF F."""
    pairs = list(itertools.combinations("abcd", 2))
    strength = np.random.default_rng(seed).integers(50, size=6) / 50 + 0.01
    cdf, levels = (strength <= np.linspace(0, 1, 1001)[:, None]).mean(axis=1), np.arange(7) / 6
    weak = np.abs(cdf - levels[:, None]).sum(axis=1).argmin()
    frame = pd.DataFrame(pairs, columns=["parent", "child"]).assign(strength=strength, direction=1)
    assert set(pgm.averaged_network(frame, chain(50)).model.graph.edges) == {
        pairs[k] for k in strength.argsort()[weak:]
    }


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.drop(columns="direction"), "with the columns"),
        (lambda frame: frame.assign(strength="high"), "row 0 of the strengths, 'strength'"),
        (lambda frame: frame.assign(child="q"), "unknown column 'q'"),
    ],
)
def test_a_frame_that_is_not_strengths_is_refused(change, message):
    with pytest.raises(pgm.DataError, match=message):
        pgm.averaged_network(change(strengths_of(nx.DiGraph(["ab"]))), chain(50))


def test_the_picture_shows_strength_as_width_and_doubt_as_no_head():
    links = [("a", "<b>", 1, 0.1), ("a", "c", 0.6, 0.6), ("c", "d", 0.3, 1)]
    picture = pgm.draw_strength(pd.DataFrame(links, columns=["parent", "child", "strength", "direction"]))
    names = {node.get_name(): node.get("label") for node in picture.get_nodes()}
    sure, unsure = picture.get_edges()
    assert (names[sure.get_source()], sure.get("dir"), unsure.get("dir")) == (
        "<&lt;b&gt;>",
        '"forward"',
        '"none"',
    )
    assert float(sure.get("penwidth").strip('"')) > float(unsure.get("penwidth").strip('"'))
    assert "<d>" in names.values()


def test_the_shell_writes_strengths_a_picture_and_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    chain(200).to_csv("rows.csv", index=False)
    words = "arc-strength rows.csv --resamples 10 --tier a --tier b,c -o s.csv --picture s.dot --model m.yaml"
    with pytest.raises(SystemExit, match="0"):
        main(words.split())
    expected = pgm.arc_strength("rows.csv", 10, tiers=["a", ["b", "c"]])
    pd.testing.assert_frame_equal(pd.read_csv("s.csv"), expected)
    assert set(pgm.load("m.yaml").graph.edges) == {("a", "b"), ("b", "c")}
    assert (tmp_path / "s.dot").read_text().count("->") == 2
