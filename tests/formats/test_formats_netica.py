"""Netica's files, and bnlearn's DSC and JSON."""

import json

import pytest
from test_formats import FIXTURES, edited  # noqa: F401

import pgm_engine as pgm


def test_a_netica_influence_diagram():
    model = pgm.load(FIXTURES / "drill.dne")
    depth = model.nodes["depth"]
    assert (depth.cuts, depth.label, depth.position) == ((10, 20), "Depth of the water", (120, 48))
    assert (depth.description, model.description) == ("In metres.", "Is a survey worth its price?")
    assert model.cpds["echo"].table[..., 0].tolist() == [[1, 1, 0], [0, 0, 0]]
    assert model.cpds["report"].table[..., 0].tolist() == [[1, 0], [0.5, 0]]
    assert pgm.decide(model).expected_utility == pytest.approx(10 / 4 + 6 / 4 - 1)


def test_an_impossible_outcome_is_never_chosen(edited):  # noqa: F811
    model = edited("drill.dne", "(10, 6, -20)", "(900, 900, 900)")
    assert pgm.decide(model).expected_utility == pytest.approx(899)


def test_a_class_gives_its_table_and_a_node_may_have_none(edited):  # noqa: F811
    assert edited("drill.dne", "node dig", "node coin (yes_no) {};\nnode dig").cpds["coin"].table[0] == 0.5
    for nothing in ("", "probs = (@undef, @undef, @undef);", "probs = ();"):
        model = edited("drill.dne", "probs = (0.25, 0.25, 0.5);", nothing)
        assert [name for name, node in model.nodes.items() if not node.has_parameters] == ["depth"]


@pytest.mark.parametrize(
    ("fields", "states", "cuts", "codes"),
    [
        ("discrete = FALSE; levels = (0, 5, 9); functable = (5, 9, 0)", ["0 to 5", "5 to 9"], [5], [1, 1, 0]),
        ("discrete = FALSE; levels = (9, 5, 0); functable = (5, 9, 0)", ["9 to 5", "5 to 0"], [], [0, 0, 1]),
        ("discrete = FALSE; levels = (0, 0, 9); functable = (5, 0, #1)", ["0 to 0", "0 to 9"], [], [1, 0, 1]),
        ("states = (a, b); levels = (2, 1); functable = (1.0, 2, b)", ["a", "b"], [], [1, 0, 1]),
        ('statetitles = (, "b, c"); functable = (#1, #0, #0)', ["0", "b, c"], [], [1, 0, 0]),
    ],
)
def test_a_function_gives_states_by_their_values(edited, fields, states, cuts, codes):  # noqa: F811
    node = edited("drill.dne", "node dig", f"node f {{ parents = (depth); {fields}; }};\nnode dig").nodes["f"]
    assert (list(node.states), list(node.cuts), node.cpd.table.argmax(axis=1).tolist()) == (
        states,
        cuts,
        codes,
    )


def test_dsc_has_the_numbers_of_the_other_formats(edited):  # noqa: F811
    assert pgm.load(FIXTURES / "lawn.dsc") == pgm.load(FIXTURES / "lawn.yaml")
    more = 'node hose\n{ name : "The hose"; position : (3, 4);'
    model = edited("lawn.dsc", "node hose {", more, "(1) :", "default :", "0.2, 0.8;", "")
    assert (model.nodes["hose"].label, model.nodes["hose"].position) == ("The hose", (3, 4))
    assert model.cpds["hose"].table[1, 0] == 0.5 and not model.nodes["rain"].has_parameters


def test_json_is_a_gaussian_network_or_a_document(edited, tmp_path):  # noqa: F811
    for model in (pgm.load(FIXTURES / "heights.json"), edited("heights.json", "[27]", "27", "  ", "\t")):
        child = pgm.query(model)["child"]
        assert list(model.nodes) == ["mother", "child"]
        assert (child.mean, child.variance) == pytest.approx((85 + 166 / 2, 27 + 36 / 4))
    (tmp_path / "m.json").write_text(json.dumps(pgm.to_dict(pgm.example("demand"))))
    assert pgm.load(tmp_path / "m.json") == pgm.example("demand")


@pytest.mark.parametrize(
    ("file", "old", "new", "line", "words"),
    [
        ("drill.dne", "node report {", "param report { kind = DISCONNECTED;", 25, "a disconnected link"),
        ("drill.dne", "functable = (-1, -1, @imposs, 0)", 'equation = "fee = 1"', 40, "an equation and no"),
        ("drill.dne", "levels = (0, 10, 20, INFINITY);", "", 9, "continuous and has no 'levels'"),
        ("drill.dne", "(0.25, 0.25, 0.5)", "(0.5, *, *)", 12, "undefined entries"),
        ("drill.dne", "(#1)", "(#2)", 28, "survey=yes, echo=no sums to 0"),
        ("drill.dne", "yes, #1", "yes, 7", 23, "unknown resulting state '7'"),
        ("drill.dne", "(0, 0, 0)", "(0, 0)", 38, "5 utilities, and needs 6"),
        ("drill.dne", "(survey, dig)", "(survey, gain)", 43, "'gain' is a utility"),
        (
            "drill.dne",
            "node dig (yes_no",
            "define node c { states = (a, b); }; node dig (yes_no, c",
            30,
            "disagree",
        ),
        ("lawn.dsc", "(1, 2) :", "(1, 3) :", 24, "unknown state of 'hose': '3'"),
        ("lawn.dsc", "  (1, 2) : 0.75, 0.25;\n", "", 18, "is missing"),
        ("lawn.dsc", "(0, 0) :", "function : max;\n(0, 0) :", 18, "'function'"),
        ("lawn.dsc", "[ 3 ]", "[ 4 ]", 5, "lists 3 states"),
        ("heights.json", "[27]", "[27, 30]", 7, "only wholly Gaussian"),
        ("heights.json", "[27]", "[-1]", 5, "node 'child'"),
        ("heights.json", ', "mother": [0.5]', "", 6, "needs the coefficients"),
        ("heights.json", '[["mother", "child"]]', "[]", 3, "mother -> child"),
        ("heights.json", '"nodes": ["mother", ', '"nodes": [', 4, "only one has 'mother'"),
    ],
)
def test_what_is_refused_is_named_with_its_line(edited, file, old, new, line, words):  # noqa: F811
    with pytest.raises(pgm.ModelError) as refusal:
        edited(file, old, new)
    assert f"{file}:{line}: " in str(refusal.value) and words in str(refusal.value)


def test_a_diagram_with_cuts_goes_out_to_netica_and_comes_back(tmp_path):
    model = pgm.load(FIXTURES / "drill.dne").with_node("a cause that has no table and a long name", cuts=[1])
    pgm.save(model, path := tmp_path / "m.dne")
    assert pgm.load(path) == model
    text = path.read_text()
    assert "levels = (0.0, 10.0, 20.0, INFINITY);" in text and "levels = (-INFINITY, 1.0, INFINITY);" in text
    assert 'statetitles = ("below 1", "1 and above");' in text and "node a_cause_that_has_no_ta {" in text
