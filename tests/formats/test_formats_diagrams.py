"""Influence diagrams, nodes to learn, labels, positions and cuts, through other tools' formats."""

import itertools
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from test_formats import FIXTURES, edited  # noqa: F401
from test_formats_writers import AWKWARD, NAMED, saved

import pgm_engine as pgm
from pgm_engine.formats import layout

PICNIC = pgm.load(FIXTURES / "picnic.net")
BEST = -1 + 0.7 * (0.9 * 20 + 0.1 * 6) + 0.3 * (0.2 * -10 + 0.8 * 8)
"""Ask, and go to the lake if the forecast is fine."""


@pytest.mark.parametrize("suffix", ["net", "xdsl", "xml"])
def test_an_influence_diagram_is_read(suffix):
    model = pgm.load(FIXTURES / f"picnic.{suffix}")
    rain = model.nodes["rain"]
    assert pgm.decide(model).expected_utility == pytest.approx(BEST)
    assert (rain.label, rain.position, rain.cuts, rain.bounds[0]) == ("Rain, in mm", (100, 50), (2,), 0)
    assert model.nodes["ask"].label == "Ask?"
    if suffix != "xml":
        assert (model, model.description, rain.description) == (
            PICNIC,
            "Where to eat",
            "By noon.\nAt the lake.",
        )


@pytest.mark.parametrize("suffix", ["yaml", "net", "xdsl", "xml"])
def test_an_influence_diagram_comes_back(tmp_path, suffix):
    more = PICNIC.with_node("Total_utility", type="utility", utility=2.5).with_node(
        "tip", type="utility", parents=["ask"]
    )
    more = more.with_node("spend (€)", type="decision", cuts=[5], bounds=["-inf", 9], parents=["place"])
    for model in (PICNIC, more):
        assert saved(model, tmp_path / f"m.{suffix}") == model


def test_other_tools_are_told_what_a_decision_remembers_and_that_utilities_add(tmp_path):
    pgm.save(PICNIC, tmp_path / "m.net")
    pgm.save(PICNIC, tmp_path / "m.xdsl")
    assert "potential (place | forecast ask)" in (tmp_path / "m.net").read_text()
    assert re.search(
        r"<mau.*>\s*<parents>fee fun</parents>\s*<weights>1 1<", (tmp_path / "m.xdsl").read_text()
    )


@pytest.mark.parametrize(
    ("file", "old", "new", "line", "words"),
    [
        ("picnic.xdsl", "3 -1", "3", 18, "1 weights for 2 parents"),
        ("picnic.xdsl", "fun fee", "fun rain", 18, "'rain' is not one"),
        ("picnic.xdsl", "fun fee", "fun all", 18, "cycle"),
        ("picnic.xdsl", "<weights>3 -1</weights>", "<expressions />", 18, "by an expression"),
        ("picnic.xdsl", "0 2 inf", "0 2", 4, "2 states, and 2 ends"),
        ("picnic.net", "(place | forecast)", "(place | fee)", 15, "'fee' is a utility"),
        ("picnic.net", "(-1 0)", "(-1 inf)", 16, "'fee'"),
        ("picnic.net", "label =", 'pgm_engine = "levels:[true, {}]"; label =', 2, "damaged 'levels'"),
    ],
)
def test_a_fault_is_named_with_its_line(edited, file, old, new, line, words):  # noqa: F811
    with pytest.raises(pgm.ModelError) as refusal:
        edited(file, old, new)
    assert f"{file}:{line}: " in str(refusal.value) and words in str(refusal.value)


@pytest.mark.parametrize(
    ("file", "old"),
    [
        ("lawn.bif", "probability ( rain ) {\n  table 2e-1, 0.8;\n}"),
        ("lawn.bif", "table 2e-1, 0.8;"),
        ("lawn.net", "data = ( 1 4 );"),
        ("lawn.xdsl", "<probabilities>0.2 0.8</probabilities>"),
        ("lawn.xml", "<TABLE>0.2 0.8</TABLE>"),
    ],
)
def test_a_node_with_no_table_is_left_to_learn(edited, file, old):  # noqa: F811
    assert [name for name, node in edited(file, old, "").nodes.items() if not node.has_parameters] == ["rain"]


@pytest.mark.parametrize("suffix", [s for s in NAMED[1:] if s != "dne"])  # Netica needs no filler
def test_a_node_to_learn_comes_back_unless_someone_fills_it_in(tmp_path, suffix):
    nodes = {
        "a": {"states": ["x", "y"], "prior": 2},
        "b": {"same_as": "a"},
        "c": {"cuts": [1, 2], "parents": ["a"]},
    }
    nodes["d"] = {"states": ["x", "y"], "parents": ["a"], "support": [[1, 0], [1, 1]]}
    if suffix == "net":
        nodes |= {
            "x 1": {"type": "gaussian", "parents": ["a"]},
            "y": {"type": "gaussian", "parents": ["x 1"]},
        }
        nodes["z"] = {
            "type": "gaussian",
            "parents": ["x 1"],
            "mean": 1,
            "variance": 2,
            "coefficients": {"x 1": 3},
        }
    model, path = pgm.Network(nodes), tmp_path / f"m.{suffix}"
    assert saved(model, path) == model
    if suffix == "dne":  # where such a node is written with no table
        return
    pgm.save(pgm.Network({"a": nodes["a"]}), path)
    path.write_text(path.read_text().replace("0.5", "0.25", 1).replace("0.5", "0.75", 1))
    assert pgm.load(path).cpds["a"].table.tolist() == [0.25, 0.75]


def test_xdsl_holds_a_dynamic_network_that_is_partly_learned(tmp_path):
    weather = pgm.load(FIXTURES / "weather.xdsl")
    for missing in (["table"], ["initial"], ["table", "initial"]):
        model = weather.with_node("sky", **dict.fromkeys(missing))
        assert saved(model, tmp_path / "m.xdsl") == model


@pytest.mark.parametrize("suffix", NAMED)
@pytest.mark.parametrize("bounds", [None, [0, 120.5], ["-.inf", 99], [-3, np.inf]])
def test_cuts_labels_and_positions_come_back(tmp_path, suffix, bounds):
    age = {
        "cuts": [1e-7, 65],
        "bounds": bounds,
        "table": [0.5, 0.25, 0.25],
        "label": "Age",
        "position": [7, 31],
    }
    model = pgm.Network({"age group": age, "b": {"states": ["x"], "table": [1], "position": [201, 0]}})
    assert saved(model, tmp_path / f"m.{suffix}") == model


@pytest.mark.parametrize(
    "fields", [{"bounds": [0, 9]}, {"cuts": [1], "bounds": [1, 9]}, {"cuts": [1], "bounds": [0]}]
)
def test_bounds_must_enclose_the_cuts(fields):
    with pytest.raises(pgm.ModelError, match="node 'a'.*bounds"):
        pgm.Network({"a": fields})


def test_y_runs_up_in_hugin_and_down_in_unbbayes(edited, tmp_path):  # noqa: F811
    pgm.save(PICNIC, path := tmp_path / "m.net")
    assert re.findall(r"position = \(.*?\)", path.read_text()) == re.findall(
        r"position = \(.*?\)", (FIXTURES / "picnic.net").read_text()
    )
    model = edited("picnic.net", "name =", 'UnBBayes_Color_Probabilistic_Description = "-256"; name =')
    assert model.nodes["rain"].position == (100, 300)
    assert edited("lawn.net", "(10 20)", "(10 -20)").nodes["hose"].position == (10, 20)


@pytest.mark.parametrize("suffix", ["net", "xdsl", "xml"])
def test_a_layout_is_made_and_only_read_back_once_it_is_changed(tmp_path, suffix):
    asia = pgm.example("asia")
    asia = asia.with_nodes({name: {"position": None} for name in asia.nodes})
    partly, path = asia.with_node("smoke", position=[80, 80]), tmp_path / f"m.{suffix}"
    assert saved(partly, path) == partly
    assert saved(asia, path) == asia
    path.write_text(re.sub(r"(position(?: = \(|>))\d+", r"\g<1>-500", path.read_text(), count=1))
    places = {name: np.array(node.position) for name, node in pgm.load(path).nodes.items()}
    assert all(places[parent][1] < places[child][1] for parent, child in asia.graph.edges)
    assert all((abs(a - b) >= (100, 40)).any() for a, b in itertools.combinations(places.values(), 2))


def test_a_layout_hides_no_arc_and_untangles_a_tree():
    def places(parents):
        model = pgm.Network({v: {"states": ["0", "1"], "parents": list(own)} for v, own in parents.items()})
        return layout.positions(model)

    a, b, c = places({"a": "", "b": "a", "c": "ab"}).values()
    assert a[1] < b[1] < c[1] and abs((a[0] + c[0]) / 2 - b[0]) > layout.WIDTH / 2
    tree = {"a": "", "b": "", "c": "", "d": "", "e": "ac", "f": "bd", "g": "ef", "h": "e", "i": "f"}
    at = places(tree)
    arcs = [(at[parent], at[child]) for child, own in tree.items() for parent in own]
    for (top, bottom), (other_top, other_bottom) in itertools.combinations(arcs, 2):
        assert top[1] != other_top[1] or (top[0] - other_top[0]) * (bottom[0] - other_bottom[0]) >= 0


def test_a_name_is_shown_as_a_label_and_a_later_edit_stands(tmp_path):
    model = pgm.Network({"age group": {"states": ["<50", ">=50"], "table": [0.25, 0.75]}})
    pgm.save(model, path := tmp_path / "m.xdsl")
    text = path.read_text()
    assert (
        '<cpt id="age_group">' in text and "<name>age group</name>" in text and '<state id="ge_50" />' in text
    )
    path.write_text(text.replace('id="lt_50"', 'id="young"').replace('id="age_group"', 'id="age"'))
    again = pgm.load(path)
    assert (dict(again.states), again.nodes["age"].label) == ({"age": ("young", ">=50")}, "age group")


def awkward_network():
    texts = [text for text in AWKWARD if text != "\ud800"] + [
        "a node",
        "A node",
        "1.5",
        "2e",
        "a-b",
        "-1",
        "7",
    ]
    texts += ["this node has a potential (mV), data = 1 and states = (a);", "a variable's probability}\n"]
    # In XDSL pyAgrum takes labels for names, and then no two may differ only in their white space.
    texts = list(
        {" ".join(re.sub(r"[\0\x1b\ufeff\ufffd]", "", text).split()): text for text in texts}.values()
    )
    rng, nodes = np.random.default_rng(0), {}
    for i, text in enumerate(texts):
        parents = texts[max(0, i - 2) : i]
        table = rng.dirichlet([1, 1], [2] * len(parents))
        nodes[text] = {"states": [text, "t"], "parents": parents, "table": table, "description": text}
    nodes["cut"] = {"cuts": [-1.5, 2], "table": [0.5, 0.25, 0.25], "label": texts[-2] * 2, "position": [5, 6]}
    nodes["blank"] = {"states": ["a", "b"], "hidden": True}
    return pgm.Network(nodes, name=texts[-1], description=texts[-2] + texts[-1])


@pytest.mark.parametrize("suffix", ["bif", "net", "xdsl", "bifxml"])
def test_pyagrum_reads_what_is_written(tmp_path, suffix):
    gum, model = pytest.importorskip("pyagrum"), awkward_network()
    pgm.save(model, path := tmp_path / f"m.{suffix}")
    peer = gum.loadBN(str(path))
    assert (peer.size(), peer.sizeArcs()) == (len(model.nodes), len(model.graph.edges))
    if suffix != "xdsl":  # whose rows it takes in another order
        theirs = sorted(gum.getPosterior(peer, target=i, evs={})[0] for i in peer.nodes())
        ours = pgm.query(model.with_node("blank", table=[0.5, 0.5]))
        assert_allclose(theirs, sorted(ours[name].probabilities[0] for name in ours), atol=1e-5)


def test_pyagrum_solves_a_diagram_that_is_written(tmp_path):
    gum = pytest.importorskip("pyagrum")
    pgm.save(PICNIC, path := tmp_path / "m.bifxml")
    (engine := gum.ShaferShenoyLIMIDInference(gum.loadID(str(path)))).makeInference()
    assert engine.MEU()["mean"] == pytest.approx(BEST)
