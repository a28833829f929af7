"""Hugin's classes, temporal clones and expressions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from test_formats import FIXTURES, edited  # noqa: F401

import pgm_engine as pgm


def test_instances_are_flattened():
    model = pgm.load(FIXTURES / "relay.oobn")
    assert dict(model.parents) == {
        "switch": (),
        "lamp": ("main.second.got", "spare.got"),
        "main.second.got": ("main.first.got",),
        "main.first.got": ("switch",),
        "spare.sent": (),
        "spare.got": ("spare.sent",),
    }
    assert pgm.query(model)["lamp"]["false"] == pytest.approx((1 - 0.6 * 0.9 * 0.9) * (1 - 0.25 * 0.9))
    assert (model.name, model.nodes["spare.got"].label) == ("relay", "spare.Received")
    assert [node.position for node in model.nodes.values() if node.position] == [(10, 20), (10, 90)]


def test_a_class_may_lie_in_a_file_beside_it(tmp_path):
    link, pair, relay = ["class" + text for text in (FIXTURES / "relay.oobn").read_text().split("class")[1:]]
    (folder := tmp_path / "plant").mkdir()
    (folder / "top.oobn").write_text(relay)
    (folder / "Pair.net").write_text(pair)
    (tmp_path / "Link.oobn").write_text(link)
    with pytest.raises(
        pgm.ModelError, match=r"Pair.net:6: .*'Link' is neither in this file nor in Link.oobn"
    ):
        pgm.load(folder / "top.oobn")
    (folder / "Link.oobn").write_text(link.replace("0.9 0.1", "0.9 x"))
    with pytest.raises(pgm.ModelError, match=r"Link.oobn:8: .*found 'x'"):
        pgm.load(folder / "top.oobn")
    (folder / "Link.oobn").write_text(link)
    assert pgm.load(folder / "top.oobn") == pgm.load(FIXTURES / "relay.oobn")
    with pytest.raises(pgm.ModelError, match="can only be read"):
        pgm.save(pgm.example("asia"), folder / "top.oobn")


@pytest.mark.parametrize(
    ("levels", "copies", "loads"), [(50, 1, True), (51, 1, False), (2000, 1, False), (40, 2, False)]
)
def test_depth_and_size_have_limits(tmp_path, levels, copies, loads):
    lines = ['class c0 { node a { states = ("s"); } }']
    for k in range(1, levels + 1):
        lines.append(
            f"class c{k} {{ {''.join(f'instance i{i} : c{k - 1} () {{}}' for i in range(copies))} }}"
        )
    (path := tmp_path / "deep.oobn").write_text("\n".join(lines))
    if loads:
        assert list(pgm.load(path).nodes) == ["i0." * levels + "a"]
    else:
        with pytest.raises(pgm.TooLargeError, match=r"deep.oobn:\d+: .*limit"):
            pgm.load(path)


def test_a_temporal_clone_is_a_lag_and_is_summed_out_at_step_0(edited):  # noqa: F811
    model = pgm.load(FIXTURES / "tank.net")
    assert model.parents["valve"] == ("power", "valve@t-1")
    assert_allclose(model.cpds["valve"].initial[:, 0], [0.8 / 4 + 0.4 * 3 / 4, 1 / 4])
    level = pgm.to_dict(model)["nodes"]["level"]
    assert level["coefficients"] == {"level@t-1": {"open": 0.5, "shut": 1}}
    assert level["initial"] == {"mean": {"open": 6, "shut": 10}, "variance": {"open": 2, "shut": 6}}
    assert not edited("tank.net", "data = (1 3);", "").nodes["valve"].has_parameters


@pytest.mark.parametrize(
    ("node", "model", "expected"),
    [
        (
            "node y { states = (a b); }",
            "(Distribution (n, 4 - n))",
            [[[1 / 4, 3 / 4]] * 2, [[3 / 4, 1 / 4]] * 2],
        ),
        (
            "node y { states = (a b); }",
            '("b", if (n > 2, "a", Distribution (1, 1))); model_nodes = (in)',
            [[[0, 1], [0.5, 0.5]], [[0, 1], [1, 0]]],
        ),
        (
            "node y { subtype = number; state_values = (1 2); }",
            "(min (n, if (in, 1, 2e0)))",
            [[[1, 0]] * 2, [[0, 1], [1, 0]]],
        ),
        (
            "node y { subtype = interval; state_values = (0 3 6); }",
            "(n * if (not (in), 1, 2))",
            [[[1, 0]] * 2, [[0, 1]] * 2],
        ),
        ("utility y {}", "(1, 2, 3, -n / 2); model_nodes = (in n)", [[1, 3], [2, -1.5]]),
        ("utility y {}", "()", [[0, 0], [0, 0]]),
        ("utility y {}", "(n ^ 2)", "an operator other than"),
        ("utility y {}", "(1, 2)", "one for each combination"),
        ("utility y {}", "(m)", "'m' is an interval node, or no parent"),
        ("utility y {}", '(n + "a")', "mixes labels with numbers"),
        ("utility y {}", "(__import__ (n))", "it calls '__import__'"),
        ("utility y {}", "(" + "-" * 5000 + "1)", "malformed"),
        ("node y { states = (a b); }", '(if (in, "a", "c"))', "n=1, in=false sums to 0"),
    ],
)
def test_simple_expressions(tmp_path, node, model, expected):
    (path := tmp_path / "m.net").write_text(
        "node n { subtype = number; state_values = (1 3); }"
        'node in { subtype = boolean; states = ("" ""); }\n'
        f"{node} potential (y | n in) {{ model_data = {model}; }}"
    )
    if isinstance(expected, str):
        with pytest.raises(pgm.ModelError, match=f"m.net:2: node 'y'.*{expected}"):
            pgm.load(path)
    else:
        assert np.array_equal(*pgm.load(path).cpds["y"].parameters.values(), expected)


def test_a_normal_that_nobody_filled_in_is_left_to_learn(tmp_path):
    (path := tmp_path / "m.net").write_text("continuous node x {} potential (x) { data = normal (0, 0); }")
    assert pgm.load(path) == pgm.Network({"x": {"type": "gaussian"}})


@pytest.mark.parametrize(
    ("file", "old", "new", "line", "words"),
    [
        ("relay.oobn", "first : Link", "first : Pair", 16, "relay -> Pair -> Pair"),
        ("relay.oobn", "start = switch", "strat = switch", 23, "Did you mean 'start'"),
        ("relay.oobn", "wire = end", "wire = start", 23, "unknown output 'start'"),
        ("relay.oobn", "start = switch", "start = lamp", 14, "'lamp', which has other states"),
        ("relay.oobn", "start = switch", "start = knob", 14, "'knob', which is no node"),
        ("relay.oobn", "start = switch", "start = wire", 8, "cycle"),
        ("relay.oobn", "start = switch", "switch", 23, "expected 'instance name : class"),
        ("relay.oobn", "reserve = got", "wire = got", 24, "'wire' is declared twice"),
        ("relay.oobn", "reserve = got", "lamp = got", 22, "'lamp' is declared twice"),
        ("relay.oobn", "class relay", "class a {} class b", 1, "'a', 'b' are each a network"),
        (
            "tank.net",
            "(power) { data = (1 1)",
            "(power | T_valve) { data = ((1 1) (1 2))",
            9,
            "several children",
        ),
        ("tank.net", ": valve", ": tap", 9, "unknown node 'tap'"),
    ],
)
def test_a_fault_is_named_with_its_line(edited, file, old, new, line, words):  # noqa: F811
    with pytest.raises(pgm.ModelError) as refusal:
        edited(file, old, new)
    assert f"{file}:{line}: " in str(refusal.value) and words in str(refusal.value)
