"""A CPD as a frame, in a notebook and in the shell."""

import pickle

import numpy as np
import pytest
from commands import run_pgm

import pgm_engine as pgm


def test_a_table_has_a_row_for_each_configuration():
    asia = pgm.example("asia")
    frame = asia.cpds["dysp"].to_frame()
    assert frame.index.names == ["bronc", "either"] and frame.columns.name == "dysp"
    assert frame.loc[("no", "yes"), "yes"] == 0.7 and frame.loc[("yes", "no"), "no"] == 0.2
    assert frame.equals(asia.nodes["dysp"].to_frame())
    assert asia.cpds["asia"].to_frame().to_dict("index") == {"asia": {"yes": 0.01, "no": 0.99}}
    frame.iloc[0, 0] = 0
    assert asia.cpds["dysp"].table[0, 0, 0] == 0.9
    assert pickle.loads(pickle.dumps(asia.cpds["dysp"])) == asia.nodes["dysp"].cpd
    assert pickle.loads(pickle.dumps(asia.cpds["dysp"])).to_frame().equals(asia.nodes["dysp"].to_frame())


def test_shared_numbers_take_each_nodes_own_labels():
    net = pgm.Network(
        {
            "a": {"states": ["u", "v"]},
            "b": {"states": ["p", "q"]},
            "x": {"input": True},
            "z": {"input": True},
            "c": {"type": "poisson", "parents": ["a", "x"], "rate": [1, 2], "coefficients": {"x": [3, 4]}},
            "d": {"type": "poisson", "parents": ["b", "z"], "same_as": "c"},
        }
    )
    assert net.cpds["c"].to_frame().loc["v"].to_dict() == {"rate": 2, "coefficients x": 4}
    assert net.cpds["d"].to_frame().loc["p"].to_dict() == {"rate": 1, "coefficients z": 3}
    for name, words in {"a": "no numbers yet", "x": "taken as given"}.items():
        with pytest.raises(pgm.ModelError, match=words):
            net.cpds[name].to_frame()


def test_vectors_and_coefficients_name_every_number():
    u = {"type": "gaussian", "columns": ["u1", "u2"], "mean": [1, 2], "covariance": [[4, 1], [1, 9]]}
    v = dict(u, columns=["v1", "v2"], parents=["u"], coefficients={"u": [[5, 6], [7, 8]]})
    t = {"states": ["a", "b"], "parents": ["u"], "table": [0.5, 0.5], "coefficients": {"u": [[0, 0], [2, 3]]}}
    net = pgm.Network({"u": u, "v": v, "t": t | {"origin": {"u": [10, 20]}}})
    row = net.cpds["v"].to_frame().iloc[0]
    assert (row["mean v2"], row["covariance v2, v2"], row["coefficients u2: v1"], len(row)) == (2, 9, 6, 10)
    row = net.cpds["t"].to_frame().iloc[0]
    assert (row["a"], row["coefficients u1: b"], row["origin u2"]) == (0.5, 2, 20)


def test_a_fitted_family_and_a_first_step():
    rng = np.random.default_rng(0)
    blank = pgm.Network({"g": {}, "y": {"type": "gamma", "parents": ["g"]}})
    data = {"g": ["a", "b"] * 20, "y": rng.gamma(2, 1, 40)}
    frame = pgm.fit(blank, data).model.cpds["y"].to_frame()
    assert list(frame) == ["mean", "shape"] and frame.loc["b", "mean"] == pytest.approx(
        data["y"][1::2].mean()
    )
    demand = pgm.example("demand")
    assert demand.cpds["demand"].to_frame(initial=True).loc["peak"].to_dict() == {
        "mean": 150,
        "variance": 100,
    }
    chain = {
        "states": ["a", "b"],
        "parents": ["s@t-1"],
        "table": [[0.9, 0.1], [0.3, 0.7]],
        "initial": "stationary",
    }
    start = pgm.DynamicNetwork({"s": chain}).cpds["s"].to_frame(initial=True)
    assert start.loc["s"].tolist() == pytest.approx([0.75, 0.25])


def test_a_notebook_shows_a_bounded_table_of_text():
    parents = {f"p{k}": {"states": ["<b>", "n"], "table": [0.5, 0.5]} for k in range(8)}
    child = {"states": ["y", "n"], "parents": list(parents), "table": [0.25, 0.75], "label": "<i>Child</i>"}
    net = pgm.Network(parents | {"c": child})
    page = net.cpds["c"]._repr_mimebundle_()["text/html"]
    assert page == net.nodes["c"]._repr_mimebundle_()["text/html"]
    assert "&lt;i&gt;Child" in page and "<b>" not in page and "196 more rows" in page
    assert "text/html" not in net.nodes["c"].cpd._repr_mimebundle_()


@pytest.mark.parametrize("name", pgm.examples())
def test_the_shell_shows_every_example(name, tmp_path, capsys):
    pgm.save(model := pgm.example(name), tmp_path / "m.yaml")
    status, out, _ = run_pgm(capsys, "show", tmp_path / "m.yaml")
    assert status == 0 and all(part in out for part in getattr(model, "machines", model.nodes))
    assert max(map(len, out.splitlines())) <= 110


def test_the_shell_lists_a_large_model_and_shows_a_named_node(tmp_path, capsys):
    nodes = {f"n{k}": {"states": ["y", "n"], "table": [0.125, 0.875]} for k in range(150)}
    pgm.save(pgm.Network(nodes), path := tmp_path / "m.yaml")
    _, out, notes = run_pgm(capsys, "show", path)
    assert len(out.splitlines()) == 151 and "0.125" not in out and "name some" in notes
    assert run_pgm(capsys, "show", path, "N7")[1].split() == ["P(n7)", "y", "n", "0.125", "0.875"]
    assert "unknown node 'm7'" in run_pgm(capsys, "show", path, "m7")[2]
    pair = pgm.MarkovNetwork({"a": {"states": ["0", "1"]}}, [{"scope": ["a"], "table": [3, 4]}])
    pgm.save(pair, path)
    assert run_pgm(capsys, "show", path)[1].split()[-2:] == ["3", "4"]


def test_a_utility_is_a_table_too():
    act = {"type": "decision", "states": ["go", "stay"]}
    net = pgm.Network({"act": act, "gain": {"type": "utility", "parents": ["act"], "utility": [5, -1]}})
    assert net.cpds["gain"].to_frame().to_dict() == {"utility": {"go": 5, "stay": -1}}
    with pytest.raises(pgm.ModelError, match="is a decision"):
        net.cpds["act"].to_frame()


def test_pictures_plots_and_pages_show_labels_as_text():
    label, escaped = "<b>Wet</b> $x$", "&lt;b&gt;Wet"
    asia = pgm.example("asia").with_nodes({name: {"label": label} for name in ("lung", "xray")})
    umbrella, days = pgm.example("umbrella").with_node("rain", label=label), {"umbrella": ["yes", "no"]}
    views = [(asia, v) for v in ("network", "moral", "triangulated", "junction_tree")] + [
        (umbrella, "slices")
    ]
    for model, view in [*views, (umbrella.with_node("umbrella", label=label), "states")]:
        dot = pgm.draw(model, view=view).to_string()
        assert escaped in dot and label not in dot
    seen = {"xray": "yes"}
    posterior, swings = pgm.query(asia, evidence=seen), pgm.sensitivity(asia, "lung", evidence=seen)
    results = [posterior, posterior["lung"], swings, pgm.joint(asia, ["lung", "tub"]), pgm.mpe(asia)]
    results += [
        pgm.explain(asia, "tub", evidence=seen),
        pgm.smooth(umbrella, days),
        pgm.viterbi(umbrella, days),
    ]
    results += [
        pgm.OnlineFilter(umbrella).update(),
        pgm.query(pgm.example("greenhouse").with_node("light", label=label)),
    ]
    for result in results:
        page = result._repr_mimebundle_()["text/html"]
        assert escaped in page and "<b>" not in page
    assert pgm.plot(pgm.smooth(umbrella, days)).axes[1].get_title("left") == f"P({label})"
    assert label in pgm.tornado(swings).axes[0].get_xlabel()
