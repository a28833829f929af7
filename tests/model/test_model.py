"""Building, checking, copying and saving models."""

import copy
import os
import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from networks import random_markov_network, random_network
from numpy.testing import assert_allclose, assert_array_equal

import pgm_engine as pgm
from pgm_engine.output import replacing

ASIA = pgm.example("asia")
POND = """\
nodes:
  ice:
    states: [thick, thin]
    parents: [frost, wind]
    table:
      no: [0, 1]
      yes:
        calm: {thick: 3/4, thin: 1/4}
        else: [0.4, 6e-1]
  frost: {states: [yes, no], table: [0.3, 0.7]}
  wind: {states: [calm, 01, null], table: {calm: 0.5, null: 0.5}}
  depth:
    type: gaussian
    parents: [ice]
    mean: {thin: 2, thick: 9}
    variance: 1.5
"""
TABLE = [[0.1, 0.9], [0.2, 0.8]]
SERIES = {"a": pd.Series({"v": 0.9, "u": 0.1}), "b": pd.Series({"v": 0.8, "u": 0.2})}


def child(**fields):
    parent = {"states": ["a", "b"], "table": [0.5, 0.5]}
    return pgm.Network({"p": parent, "c": {"parents": ["p"], **fields}})


def test_a_file_nests_by_label(tmp_path):
    (tmp_path / "pond.yaml").write_text(POND)
    net = pgm.load(tmp_path / "pond.yaml")
    assert (net.states["frost"], net.states["wind"]) == (("yes", "no"), ("calm", "01", "null"))
    assert net.cpds["ice"].table.tolist() == [[[0.75, 0.25], [0.4, 0.6], [0.4, 0.6]], [[0, 1]] * 3]
    assert net.cpds["wind"].table.tolist() == [0.5, 0, 0.5]
    assert (net.cpds["depth"].mean.tolist(), net.cpds["depth"].variance.tolist()) == ([9, 2], [1.5, 1.5])
    assert set(net.graph.edges) == {("frost", "ice"), ("wind", "ice"), ("ice", "depth")}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("6e-1", "0.7", ":9: node 'ice'.*frost=yes, wind=01 sums to 1.1"),
        ("[0, 1]", "[-1, 2]", ":6: node 'ice'.*negative"),
        ("[0, 1]", "[0, .nan]", ":6: node 'ice'.*number"),
        ("[0, 1]", "[0, 1/0]", ":6: node 'ice'.*number"),
        ("[0, 1]", "[0, 0, 1]", ":6: node 'ice'.*3 entries"),
        ("      no: [0, 1]\n", "", ":[56]: node 'ice'.*no row is given for frost = 'no'"),
        ("calm: {", "clam: {", ":8: node 'ice'.*Did you mean 'calm'"),
        ("[frost, wind]", "[frost, wnid]", ":4: node 'ice'.*Did you mean 'wind'"),
        ("[frost, wind]", "[frost, depth]", ":4: node 'ice'.*cycle"),
        ("frost: {", "frost: {parents: [ice], ", ":(4|10): node.*cycle"),
        ("[thick, thin]", "[thin, thin]", ":3: node 'ice'.*repeated"),
        ("variance:", "varaince:", ":16: node 'depth'.*Did you mean 'variance'"),
        ("variance: 1.5", "variance: 0", ":16: node 'depth'.*above 0"),
        ("variance: 1.5", "mean: 1", ":16: .*'mean'"),
        ("variance: 1.5", "fixed: true", ":16: node 'depth'.*all its parameters"),
        ("    type: gaussian\n", "", ":14: node 'depth'.*type .*gaussian"),
        ("nodes:", "format: 3\nnodes:", ":1: .*format 3.*upgrade"),
    ],
)
def test_a_fault_is_given_with_its_file_line_and_node(tmp_path, old, new, message):
    (tmp_path / "pond.yaml").write_text(POND.replace(old, new))
    with pytest.raises(pgm.ModelError, match="pond.yaml" + message):
        pgm.load(tmp_path / "pond.yaml")


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        np.array(TABLE),
        {"b": [0.2, 0.8], "else": {"v": 0.9, "u": "1/10"}},
        pd.DataFrame(TABLE),
        pd.DataFrame(SERIES).T.iloc[::-1],
        pd.DataFrame(SERIES).T.stack(),
        SERIES,
        list(SERIES.values()),
    ],
)
def test_each_way_to_give_a_table_means_the_same(table):
    assert child(states=["u", "v"], table=table).cpds["c"].table.tolist() == TABLE


def test_a_row_is_normalised_only_if_it_is_nearly_but_not_quite_right():
    table = child(states=["u", "v"], table=[[0.5, 0.5009], [0.5, 0.5 + 1e-13]]).cpds["c"].table
    assert_allclose(table[0], [0.5 / 1.0009, 0.5009 / 1.0009])
    assert table[1, 1] == 0.5 + 1e-13
    with pytest.raises(pgm.ModelError, match="sums to 1.002"):
        child(states=["u", "v"], table=[0.5, 0.502])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (
            {"type": "gaussian", "columns": ["x", "y"], "covariance": [[1, 2], [2, 1]]},
            "not positive definite",
        ),
        ({"type": "gaussian", "columns": ["x", "y"], "covariance": [[1, 0], [0.5, 1]]}, "not symmetric"),
        ({"type": "gaussian", "columns": ["x", "p"]}, "belongs to another node"),
        ({"type": "poisson", "rate": [1, -1]}, "p=b takes numbers that are 0 or more"),
        ({"type": "poison"}, "Did you mean 'poisson'"),
        ({"table": TABLE}, "needs the states of 'c'"),
        ({"same_as": "p"}, "cannot be the same as 'p'"),
        ({"same_as": "c"}, "circle"),
    ],
)
def test_a_bad_node_is_refused(fields, message):
    with pytest.raises(pgm.ModelError, match=f"node 'c'.*{message}"):
        child(**fields)


@pytest.mark.parametrize("seed", range(12))
def test_every_kind_of_copy_has_the_same_bits(seed, tmp_path):
    rng = np.random.default_rng(seed)
    net = random_network(rng, leaves=2) if seed % 4 else random_markov_network(rng)
    pgm.save(net, tmp_path / "net.yaml.gz")
    copies = [pgm.load(tmp_path / "net.yaml.gz"), pgm.from_dict(pgm.to_dict(net))]
    for other in [*copies, pickle.loads(pickle.dumps(net)), copy.deepcopy(net)]:
        assert other == net and hash(other) == hash(net) and list(other.nodes) == list(net.nodes)
        assert repr(pgm.to_dict(other)) == repr(pgm.to_dict(net))


def test_a_model_cannot_be_changed():
    table = np.array(TABLE)
    net = child(states=["u", "v"], table=table)
    table[:] = 0
    assert net.cpds["c"].table.tolist() == TABLE
    with pytest.raises(ValueError, match="read-only"):
        pickle.loads(pickle.dumps(net)).cpds["c"].table[0] = 0
    with pytest.raises(AttributeError):
        net.name = "other"
    with pytest.raises(TypeError):
        net.cpds["c"] = None
    with pytest.raises(nx.NetworkXError):
        net.graph.add_node("d")


def test_a_changed_copy_leaves_the_original():
    smokers = ASIA.with_node("smoke", table=[1, 0]).without_nodes("xray")
    assert [pgm.query(net)["lung"]["yes"] for net in (smokers, ASIA)] == pytest.approx([0.1, 0.055])
    assert smokers != ASIA and "xray" not in smokers.nodes
    with pytest.raises(pgm.ModelError, match="'lung': it is a parent of 'either'"):
        ASIA.without_nodes("lung")
    with pytest.raises(pgm.ModelError, match="new parents need a new 'table'"):
        ASIA.with_node("lung", parents=["asia"])


def test_numbers_follow_their_labels_when_states_are_put_in_another_order():
    turned = ASIA.with_node("lung", prior=[2, 3]).with_node("lung", states=["no", "yes"])
    assert pgm.query(turned).to_dict() == {k: pytest.approx(v) for k, v in pgm.query(ASIA).to_dict().items()}
    assert_array_equal(turned.nodes["lung"].prior, [[3, 2]] * 2)


def test_a_failed_write_leaves_the_old_file_whole(tmp_path, monkeypatch):
    path = tmp_path / "net.yaml"
    path.write_text(POND)

    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        pgm.save(ASIA, path)
    assert path.read_text() == POND and list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_a_replaced_file_keeps_its_mode_and_its_links(tmp_path):
    path, link = tmp_path / "private", tmp_path / "link"
    path.touch(mode=0o600)
    link.symlink_to(path)
    with replacing(link) as draft:
        draft.write_text("new")
    assert (path.read_text(), path.stat().st_mode & 0o777, link.is_symlink()) == ("new", 0o600, True)


def test_changes_to_nodes_may_name_a_lone_parent_and_must_be_mappings():
    assert ASIA.with_node("xray", parents="either") == ASIA
    for changes in (["xray"], {"xray": None}):
        with pytest.raises(pgm.ModelError, match="a mapping from names to fields"):
            ASIA.with_nodes(changes)
    with pytest.raises(pgm.ModelError, match="node 'xray'"):
        ASIA.with_node("xray", parents=3)
