"""Pictures are checked as Graphviz reads them, plots by their artists, and notebook tables as XML."""

import json
import pickle
import runpy
import shutil
import subprocess
import sys
from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from commands import run_pgm
from numpy.testing import assert_allclose

import pgm_engine as pgm
from pgm_engine.drawing import style
from pgm_engine.drawing.files import render
from pgm_engine.drawing.views import VIEWS

graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
ROOT = Path(__file__).parents[2]
ASIA, CASINO, UMBRELLA, WORKOUT, WEAR, REGIMES = map(
    pgm.example, ["asia", "casino", "umbrella", "workout", "machine_wear", "regimes"]
)
AWKWARD = ["p:q", "edge", "<i>a</i>", '"', "end\\", r"\N\G", "&lt;", "]", "{a|b}", "$x_$", "_u", "雨", "-->"]
RING = pgm.MarkovNetwork(
    {name: {"states": ["0", "1"]} for name in "abcd"},
    [{"scope": list(pair), "table": [[3, 1], [1, 3]]} for pair in ("ab", "bc", "cd", "da")],
)


class Drawn:
    """A picture as Graphviz laid it out. A node is known by its first line of text."""

    def __init__(self, model, **options):
        source = pgm.draw(model, **options).to_string().encode()
        done = subprocess.run(["dot", "-Tjson"], input=source, capture_output=True, check=True)
        assert not done.stderr
        laid = json.loads(done.stdout)
        self.legend = texts(laid)
        self.items = laid.get("objects", [])
        self.nodes = [item for item in self.items if "pos" in item and item.get("style") != "invis"]
        self.named = {title(node): node for node in self.nodes}
        self.edges = [(self.items[e["tail"]], self.items[e["head"]], e) for e in laid.get("edges", [])]

    def pairs(self, colour=None):
        return {(title(a), title(b)) for a, b, edge in self.edges if colour in (None, edge["color"])}

    def chances(self):
        return {(title(a), title(b)): float(texts(e)[0]) for a, b, e in self.edges if texts(e)}


def texts(item):
    return [op["text"] for op in item.get("_ldraw_", []) if "text" in op]


def title(item):
    return "".join(texts(item)[:1])


def place(node):
    return np.array(node["pos"].split(","), dtype=float)


def undirected(pairs):
    return set(map(frozenset, pairs))


def hmm(table, labels=None, emitted=("u", "v")):
    n = len(table)
    chain = {"states": labels or [f"s{k}" for k in range(n)], "hidden": True, "parents": ["s@t-1"]}
    leaf = {"states": emitted, "parents": ["s"], "table": np.full((n, len(emitted)), 1 / len(emitted))}
    return pgm.DynamicNetwork({"s": chain | {"initial": np.full(n, 1 / n), "table": table}, "o": leaf})


@graphviz
@pytest.mark.parametrize("name", ["asia", "latent_class", "casino", "machine_wear", "workout"])
def test_no_nodes_overlap_in_any_view(name):
    model = pgm.example(name)
    views = [{"view": view} for view, (kinds, _) in VIEWS.items() if model.kind in kinds]
    for options in [*views, {"posteriors": True}]:
        if (name, options.get("view")) != ("machine_wear", "states"):
            for a, b in combinations(Drawn(model, **options).nodes, 2):
                reach = [36 * (float(a[side]) + float(b[side])) for side in ("width", "height")]
                assert (np.abs(place(a) - place(b)) > reach).any(), (options, title(a), title(b))


@graphviz
def test_a_network_shows_its_arcs_and_published_posteriors():
    assert Drawn(ASIA).pairs() == set(ASIA.graph.edges)
    drawn = Drawn(pgm.example("burglary"), evidence={"john_calls": "yes", "mary_calls": "yes"})
    assert texts(drawn.named["burglary"]) == ["burglary", "yes", "28.4%", "no", "71.6%"]
    fills = [op["points"] for op in drawn.named["burglary"]["_ldraw_"] if op["op"] == "P"]
    assert_allclose(
        [np.ptp(np.array(box)[:, 0]) / 50 for box in fills], [0.284, 0.716, 0.716, 0.284], atol=0.02
    )


@graphviz
def test_findings_and_kinds_of_node_stand_out():
    drawn = Drawn(ASIA, evidence={"xray": "yes"}, likelihood={"smoke": [2, 1]}, do={"bronc": "no"})
    looks = [
        (drawn.named[n]["color"], drawn.named[n]["fillcolor"]) for n in ("xray", "smoke", "do(bronc)", "tub")
    ]
    assert len(set(looks)) == 4
    assert drawn.pairs(style.GREEN) == {("smoke", "do(bronc)")}
    assert set(drawn.legend) == {"observed", "soft evidence", "intervened", "cut by do"}
    named = Drawn(pgm.example("latent_class"), evidence={"condition": "ill"}).named
    assert "dashed" in named["condition"]["style"] and "dashed" not in named["swab"]["style"]
    assert named["temperature"]["shape"] == "ellipse" and texts(named["temperature"])[1] == "38.1 ± 0.8"


@graphviz
def test_the_least_probable_of_many_states_share_a_bar():
    wide = pgm.Network({"x": {"states": list("abcdefghij"), "table": np.arange(10) / 45}})
    shown = texts(Drawn(wide, posteriors=True).named["x"])
    assert shown[1::2] == [*"defghij", "3 others"] and shown[-1] == "6.7%"


def test_numbers_never_pass_for_certainties():
    assert list(map(style.percent, [0, 1e-9, 0.5, 1 - 1e-9, 1])) == ["0%", "<0.1%", "50.0%", ">99.9%", "100%"]
    assert list(map(style.chance, [1, 0.9996, 2 / 3, 1e-5])) == ["1", "0.9996", "0.67", "1e-05"]
    assert style.mean_and_deviation(1000.2534, 1e-4) == "1000.253 ± 0.01"


@graphviz
def test_a_neighbourhood_is_the_markov_blanket_under_all_the_evidence():
    drawn = Drawn(ASIA, around="LUNG", evidence={"xray": "yes"})
    assert set(drawn.named) == {"lung", "smoke", "either", "tub"}
    assert "48.9%" in texts(drawn.named["lung"]) and "+2 more" in texts(drawn.named["either"])
    assert "given xray=yes" in drawn.legend
    assert set(Drawn(ASIA, around="asia", radius=2).named) == {"asia", "tub", "either", "lung"}
    assert set(Drawn(ASIA, view="junction_tree", around="asia").named) == {"asia, tub"}
    assert set(Drawn(WEAR, around="heat").named) == {"heat", "load", "oil", "step 0", "step 1", "step 2"}
    assert "jog" not in (named := Drawn(WORKOUT, around="interval").named) and "training" in named


@graphviz
def test_the_pipeline_is_the_engines_plan():
    plan, chordal = pgm.plan(ASIA), Drawn(ASIA, view="triangulated")
    marriages = undirected([("tub", "lung"), ("bronc", "either")])
    assert undirected(Drawn(ASIA, view="moral").pairs()) == undirected(ASIA.graph.edges) | marriages
    assert undirected(chordal.pairs(style.BLUE)) == marriages and len(chordal.pairs(style.VERMILION)) == 1
    assert undirected(chordal.pairs()) == undirected(p for c in plan.cliques for p in combinations(c, 2))
    assert texts(chordal.named[plan.order[2]])[1].strip() == "(3)"

    tree = Drawn(ASIA, view="junction_tree")
    sizes = {frozenset(title(n).split(", ")): texts(n)[1] for n in tree.nodes if len(texts(n)) == 2}
    assert sizes == {clique: f"{2 ** len(clique)} cells" for clique in plan.cliques}
    separators = [node for node in tree.nodes if len(texts(node)) == 1]
    assert len(separators) == len(plan.cliques) - 1
    for node in separators:
        a, b = (set(title(a if b is node else b).split(", ")) for a, b, _ in tree.edges if node in (a, b))
        assert a & b == set(title(node).split(", "))


@graphviz
def test_a_markov_network_has_no_arrows_and_no_marriages():
    drawn = Drawn(RING, evidence={"a": "1"})
    assert {edge["dir"] for *_, edge in drawn.edges} == {"none"}
    assert texts(drawn.named["c"])[-1] == f"{100 / 136:.1%}"  # paths of weight 9 + 1 against 3 + 3, twice
    chordal = Drawn(RING, view="triangulated")
    assert (len(chordal.pairs(style.BLUE)), len(chordal.pairs(style.VERMILION))) == (0, 1)


@graphviz
def test_slices_repeat_one_layout():
    drawn = Drawn(WEAR, steps=3)
    places = {name: [place(n) for n in drawn.nodes if title(n) == name] for name in WEAR.nodes}
    assert len(places.pop("grade")) == 1
    shifts = np.array([np.diff(copies, axis=0) for copies in places.values()])
    assert_allclose(shifts, np.broadcast_to([shifts[0, 0, 0], 0], (6, 2, 2)), atol=1.5)
    assert len(drawn.edges) == pgm.unroll(WEAR, 3).graph.number_of_edges()
    late = {(p.removesuffix("@t-1"), name) for p, name in WEAR.graph.edges if p.endswith("@t-1")}
    assert drawn.pairs(style.BLUE) == late == Drawn(WEAR, view="network").pairs(style.BLUE)


@graphviz
def test_slices_show_smoothed_and_forecast_states():
    drawn = Drawn(UMBRELLA, evidence={"umbrella@0": "yes", "umbrella@1": "yes"})
    assert [texts(n)[2] for n in drawn.nodes if title(n) == "rain"] == ["88.3%", "88.3%", "65.3%"]
    ends = [texts(n) for n in Drawn(WORKOUT, posteriors=True, steps=8).nodes if title(n) == "finish1"]
    assert {shown[2] for shown in ends[:-1]} == {"100%"} and ends[-1][2] != "100%"


@graphviz
def test_a_state_diagram_has_every_probability():
    drawn = Drawn(CASINO)
    moves = {
        ("fair", "fair"): 0.95,
        ("fair", "loaded"): 0.05,
        ("loaded", "fair"): 0.1,
        ("loaded", "loaded"): 0.9,
    }
    assert drawn.chances() == moves | {("", "fair"): 0.67, ("", "loaded"): 0.33}
    assert texts(drawn.named["loaded"])[-2:] == ["6", "50.0%"]
    faint = Drawn(CASINO, threshold=0.1)
    assert drawn.pairs() - faint.pairs() == {("fair", "loaded")}
    assert faint.legend == ["not shown: 1 arc below 0.1"]
    cycle = Drawn(hmm(np.roll(np.eye(5), 1, axis=1)), around="s0")
    assert cycle.pairs() == {("s4", "s0"), ("s0", "s1")} and "start 0.2" in texts(cycle.named["s0"])


@graphviz
def test_a_flattened_hierarchy_multiplies_its_routes():
    chances = Drawn(WORKOUT, view="states").chances()
    assert chances["training/recover", "training/sprint"] == 0.21
    assert (chances["cool_down/sit", "cool_down/sit"], chances["cool_down/sit", ""]) == (0.7, 0.3)


@graphviz
def test_a_hierarchy_tells_calls_moves_and_exits_apart():
    drawn = Drawn(WORKOUT)
    calls = {("warm_up", "easing_in"), ("training", "interval"), ("cool_down", "easing_out")}
    assert drawn.pairs(style.BLUE) == calls
    assert drawn.pairs(style.VERMILION) == {(name, "") for name in ("cool_down", "jog", "recover", "sit")}
    assert drawn.chances()["sprint", "recover"] == 0.4
    assert texts(drawn.named["sprint"])[1] == "pulse: 172 ± 7"
    clusters = [{title(drawn.items[k]) for k in item["nodes"]} for item in drawn.items if "nodes" in item]
    assert len(clusters) == 4 and {"interval", "sprint", "recover", ""} in clusters


@graphviz
def test_models_without_parameters_draw():
    assert Drawn(pgm.Network({"a": {}, "b": {"parents": ["a"]}})).pairs() == {("a", "b")}
    blank = pgm.DynamicNetwork({"s": {"states": ["x", "y"], "parents": ["s@t-1"]}, "o": {"parents": ["s"]}})
    assert Drawn(blank).pairs() == {("s", "s"), ("s", "o")}
    assert len((diagram := Drawn(blank, view="states")).edges) == 6 and not diagram.chances()
    states = {"a": {"emit": {}, "next": ["b"]}, "b": {"emit": {}, "next": ["b"], "exit": True}}
    outline = pgm.HierarchicalHMM("top", {"o": {}}, {"top": {"start": ["a"], "states": states}})
    assert Drawn(outline).pairs() == {("top", "a"), ("a", "b"), ("b", "b"), ("b", "")}
    assert "finish1" in Drawn(outline, view="slices").named
    assert not Drawn(pgm.Network()).nodes


@graphviz
def test_names_stay_text_in_every_view():
    def shown(model, **options):
        return {t.text for t in ElementTree.fromstring(render(pgm.draw(model, **options), "svg")).iter()}

    nodes = {name: {"states": [name, "z"], "table": [0.5, 0.5]} for name in AWKWARD}
    for view in ("network", "moral", "triangulated", "junction_tree"):
        assert shown(pgm.Network(nodes), view=view) >= set(AWKWARD)
    assert shown(pgm.DynamicNetwork(nodes), posteriors=True) >= set(AWKWARD)
    assert shown(hmm(np.eye(len(AWKWARD)), AWKWARD), view="states") >= set(AWKWARD)
    machines = {name: {"states": {"only": {"emit": {}, "next": ["only"]}}} for name in AWKWARD}
    assert shown(pgm.HierarchicalHMM("edge", {"o": {}}, machines)) >= set(AWKWARD)
    odd = shown(pgm.Network({"bell\a\n": {}, "x" * 50_000: {}}))
    assert r"bell\x07\n" in odd and "x" * 32 + "…" in odd


@graphviz
@pytest.mark.parametrize(
    ("suffix", "start"), [("dot", b"digraph"), ("svg", b"<?xml"), ("PNG", b"\x89PNG"), ("pdf", b"%PDF")]
)
def test_each_type_of_file(tmp_path, suffix, start):
    pgm.draw(ASIA, tmp_path / f"a.{suffix}")
    assert (tmp_path / f"a.{suffix}").read_bytes().startswith(start)


def test_without_graphviz(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    picture = pgm.draw(WEAR, tmp_path / "a.dot")
    assert (tmp_path / "a.dot").read_text(encoding="utf-8") == picture.to_string()
    (tmp_path / "a.svg").write_text("old")
    with pytest.raises(pgm.PGMError, match="install graphviz"):
        pgm.draw(ASIA, tmp_path / "a.svg")
    assert (tmp_path / "a.svg").read_text() == "old"
    assert ASIA._repr_mimebundle_() == {"text/plain": repr(ASIA)}
    assert list(picture._repr_mimebundle_()) == ["text/plain"]


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (ASIA, {"path": "a.gif"}, r"\.dot, \.svg"),
        (ASIA, {"view": "morale"}, "Did you mean 'moral'"),
        (ASIA, {"view": "states"}, "has no view 'states'"),
        (ASIA, {"view": "moral", "posteriors": True}, "takes no evidence"),
        (ASIA, {"threshold": 0.1}, "takes no threshold"),
        (ASIA, {"steps": 2}, "steps is for dynamic"),
        (ASIA, {"around": "lungs"}, "Did you mean 'lung'"),
        (ASIA, {"around": "lung", "radius": 0}, "radius must be"),
        (ASIA, {"evidence": {"either": "no", "tub": "yes"}}, "either=no"),
        (CASINO, {"threshold": 5}, "a probability"),
        (CASINO, {"evidence": {"roll": "6"}}, "roll@0"),
        (hmm(np.full((400, 400), 1 / 400)), {"view": "states"}, "160,000 arcs"),
        ("asia.yaml", {}, "expected a model"),
    ],
)
def test_refusals_name_their_cause(model, options, message):
    with pytest.raises(pgm.PGMError, match=message):
        pgm.draw(model, **options)


def test_a_huge_model_is_text_or_is_cut_down(tmp_path):
    coin = {"states": ["a", "b"], "table": [0.5, 0.5]}
    huge = pgm.Network({f"v{k}": coin for k in range(6001)})
    assert list(huge._repr_mimebundle_()) == ["text/plain"]
    with pytest.raises(pgm.TooLargeError, match="around"):
        pgm.draw(huge, tmp_path / "a.svg")
    assert "v77" in (source := pgm.draw(huge, around="v77").to_string()) and "v78" not in source


def rows(result):
    bundle = result._repr_mimebundle_(include=None, exclude=None)
    assert bundle["text/plain"] == repr(result)
    page = ElementTree.fromstring(bundle["text/html"])
    assert {element.tag for element in page.iter()} <= {
        "div",
        "p",
        "i",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
        "span",
    }
    return [["".join(cell.itertext()).strip() for cell in row] for row in page.iter("tr")]


@graphviz
def test_models_and_pictures_show_in_a_notebook():
    for shown in (ASIA, RING, CASINO, WEAR, WORKOUT, pgm.draw(ASIA, view="moral")):
        assert ElementTree.fromstring(shown._repr_mimebundle_()["image/svg+xml"]).tag.endswith("svg")


def test_results_show_as_tables():
    case, days = {"xray": "yes"}, {"umbrella": ["yes", "yes"]}
    assert ["lung", "yes", "48.9%"] in rows(posterior := pgm.query(ASIA, evidence=case))
    assert ["xray (observed)", "yes", "100%"] in rows(posterior)
    assert rows(posterior["lung"]) == [["yes", "48.9%"], ["no", "51.1%"]]
    assert ["yes", "on", "9.0%"] in rows(pgm.joint(pgm.example("sprinkler"), ["rain", "sprinkler"]))
    assert ["lung", "yes"] in rows(pgm.mpe(ASIA, evidence=case))
    assert rows(pgm.explain(ASIA, "lung", "yes", evidence=case))[1][::2] == ["xray=yes", "5.5%"]
    assert rows(pgm.sensitivity(ASIA, "lung", "yes", evidence=case))[1][:2] == [
        "P(lung=yes | smoke=yes)",
        "0.1",
    ]
    assert rows(pgm.query(pgm.example("latent_class"), "temperature"))[1][2].startswith("37.19 ±")
    assert rows(pgm.smooth(UMBRELLA, days))[:2] == [["step", "rain=yes", "rain=no"], ["0", "88.3%", "11.7%"]]
    assert rows(pgm.viterbi(UMBRELLA, {"umbrella": ["yes", None]}))[2] == ["1", "yes", ""]
    counts = pgm.compare_states(UMBRELLA, {"umbrella": ["yes", "no", "no"]}, [1, 2], max_iter=2, seed=0)
    assert [row[0] for row in rows(counts)] == ["states", "1", "2"]
    assert ["BIC", f"{counts.best.bic:,.3f}"] in rows(counts.best)


def test_tables_are_bounded_and_keep_names_as_text():
    names = AWKWARD + [f"v{k}" for k in range(200)]
    net = pgm.Network({name: {"states": AWKWARD[:3], "table": [0.2, 0.3, 0.5]} for name in names})
    shown = rows(pgm.query(net))
    assert len(shown) < 130 and [row[0] for row in shown[1::3]][:13] == AWKWARD
    assert len(rows(pgm.joint(net, AWKWARD[:6]))) == len(rows(pgm.mpe(net))) == 61
    steps = rows(pgm.filter(UMBRELLA, {"umbrella": ["yes"] * 500}))
    assert len(steps) == 12 and steps[-1][0] == "499"


def bands(axes):
    """Each name in the legend, with the thickness of the band that has its colour."""
    by_colour = {band.get_facecolor(): band.get_data() for band in axes.patches}
    box = axes.get_legend()
    found = {
        t.get_text(): by_colour[key.get_facecolor()]
        for t, key in zip(box.texts, box.legend_handles, strict=True)
    }
    return {name: band.values - band.baseline for name, band in found.items()}


def test_probabilities_lie_under_the_data_with_each_sequence_together():
    data = pd.DataFrame({"id": list("ababa"), "return": [0.1, 5.0, np.nan, -4.0, 0.3]})
    beliefs = pickle.loads(pickle.dumps(pgm.smooth(REGIMES, data, sequence="id")))
    above, below = pgm.plot(beliefs).axes
    assert_allclose(above.lines[0].get_ydata(), [0.1, np.nan, 0.3, np.nan, 5, -4])
    for state, thickness in bands(below).items():
        assert_allclose(thickness, beliefs["regime"][state][[0, 2, 4, 1, 3]])


def test_long_data_is_binned_without_losing_a_spike():
    returns = pd.DataFrame(
        {"return": np.zeros(30_000)}, pd.date_range("2020", periods=30_000, freq="h", tz="UTC")
    )
    returns.iloc[12_345] = 9
    above, below = pgm.plot(beliefs := pgm.filter(REGIMES, returns)).axes
    assert len(drawn := above.lines[0].get_ydata()) == 3000 and drawn.max() == 9
    assert_allclose(bands(below)["calm"], beliefs["regime"]["calm"].to_numpy().reshape(1500, -1).mean(axis=1))
    assert "2022" in [label.get_text() for label in below.get_xticklabels()]


def test_a_path_has_a_lane_for_each_state():
    path = pgm.viterbi(UMBRELLA, {"umbrella": ["yes", None, "yes", "no", "no"]})
    inked = [(axes.collections[0].get_array().min(axis=2) < 1).tolist() for axes in pgm.plot(path).axes]
    assert inked == [[[1, 0, 1, 0, 0], [0, 0, 0, 1, 1]], [[1, 1, 1, 0, 0], [0, 0, 0, 1, 1]]]
    parse = pgm.parse(WORKOUT, {"pulse": [80, 120, 170, 140, 105, 75]})
    assert pgm.plot(parse, targets="level1").axes[1].get_yticklabels()[0].get_text() == "warm_up"


def test_a_forecast_of_numbers_has_a_band():
    ahead = pgm.forecast(REGIMES, [{"return": [0.1]}, {"return": [4.0]}], 3)
    _, second = pgm.plot(ahead, targets=["return"]).axes
    lowest = ahead.quantiles("return", 0.05).loc[1].min().item()
    assert second.collections[1].get_paths()[0].vertices[:, 1].min() == pytest.approx(lowest)


def test_plots_keep_names_as_text(tmp_path):
    model = hmm(np.eye(4), ["$x_$", "_u", "<b>", "\\"], ["$y^$", "v"])
    figure = pgm.plot(pgm.smooth(model, {"o": ["v"]}), tmp_path / "a.svg")
    shown = {element.text for element in ElementTree.parse(tmp_path / "a.svg").iter()}
    assert shown >= {*model.states["s"], "$y^$"} and figure._repr_png_().startswith(b"\x89PNG")


def test_the_trace_is_the_fits_own(monkeypatch):
    found = pgm.fit(CASINO, {"roll": list("1266636661245")}, pgm.Dirichlet(2), max_iter=3, tol=0)
    (axes,) = pgm.plot(found).axes
    assert_allclose(axes.lines[0].get_ydata(), found.trace)
    assert "prior" in axes.get_ylabel() and axes.get_title("left").startswith("Not converged after 3")
    with pytest.raises(pgm.PGMError, match="for a model use draw"):
        pgm.plot(CASINO)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.delitem(sys.modules, "pgm_engine.drawing.figures")
    with pytest.raises(ImportError, match=r"pgm_engine\[plot\]"):
        pgm.plot(found)


def test_the_shell(tmp_path, monkeypatch, capsys):
    def run(line):
        status, out, err = run_pgm(capsys, *line.split())
        return status, out + err

    monkeypatch.chdir(tmp_path)
    pgm.save(UMBRELLA, "m.yaml")
    Path("d.csv").write_text("umbrella\nyes\nyes\nno\n")
    expected = pgm.draw(UMBRELLA, evidence={"umbrella@0": "yes"}, steps=2).to_string()
    assert run("draw m.yaml -e umbrella@0=yes --steps 2") == (0, expected)
    assert run("draw m.yaml --view junction-tree -o a.dot")[0] == 0 and "cells" in Path("a.dot").read_text()
    for verb, words in {"filter": "P(rain)", "smooth": "P(rain)", "viterbi": "path", "fit": "update"}.items():
        assert run(f"{verb} m.yaml d.csv --plot {verb}.svg")[0] == 0
        assert words in Path(f"{verb}.svg").read_text(encoding="utf-8")
    status, said = run("fit m.yaml d.csv -o out.yaml --plot trace.gif")
    assert status == 1 and ".svg, .png or .pdf" in said and not Path("out.yaml").exists()
    assert "two outputs" in run("smooth m.yaml d.csv -o same.svg --plot same.svg")[1]


@graphviz
def test_the_script_makes_every_picture_of_the_gallery(tmp_path):
    runpy.run_path(ROOT / "docs/make_pictures.py")["main"](tmp_path)
    page = (ROOT / "docs/drawing.md").read_text(encoding="utf-8")
    made = {file.name for file in tmp_path.iterdir()}
    assert {part.partition(")")[0] for part in page.split("](images/")[1:]} == made
    assert made <= {file.name for file in (ROOT / "docs/images").iterdir()}


def test_findings_in_the_place_of_a_file_s_name_are_refused():
    with pytest.raises(pgm.PGMError, match="evidence="):
        pgm.draw(pgm.example("asia"), {"xray": "yes"})


def test_vanishing_arcs_are_left_out_and_states_that_they_cut_off_say_so():
    moves = [[0.5, 0.5, 1e-13], [0.5, 0.5, 0], [1e-13, 0, 1]]
    model = pgm.hmm([1, 0, 0], moves, np.eye(3))
    picture = pgm.draw(model).to_string()
    assert "1e-13" not in picture
    assert "not shown: 2 arcs below 1e-06" in picture
    remarks = "entered only by", "left only by", "group is left only by", "group is entered"
    assert [picture.count(remark) for remark in remarks] == [1, 3, 2, 0]
    whole = pgm.draw(model, threshold=0).to_string()
    assert (whole.count("1e-13"), whole.count("not shown")) == (2, 0)


def test_the_numbers_in_a_picture_say_what_they_are():
    waits = pgm.hmm([1], [[1]], {"type": "gamma", "mean": [4], "shape": [2]})
    assert "mean 4, shape 2" in pgm.draw(waits, view="states").to_string()
    y = {"type": "gaussian", "parents": ["x"], "mean": 0, "variance": 1, "coefficients": {"x": 3}}
    assert "coefficients" in pgm.draw(pgm.Network({"x": {"input": True}, "y": y})).to_string()
    assert "coefficients" not in pgm.draw(ASIA).to_string()


def test_a_forecast_is_plotted_for_the_observed_numbers_unless_others_are_named():
    ahead = pgm.forecast(pgm.state_space(1, 1, 1, 1, 0, 1), [1.0, 2.0], 2)
    titles = [[axes.get_title("left") for axes in pgm.plot(ahead, targets=t).axes] for t in (None, "state")]
    assert titles == [["y"], ["state"]]
