"""Every writer gives its model back exactly, or refuses by name what its format cannot hold."""

import random
from pathlib import Path

import numpy as np
import pytest
from commands import run_pgm

import pgm_engine as pgm

FIXTURES = Path(__file__).parents[1] / "files"
NAMED = ["yaml", "bif", "net", "xdsl", "xml", "dne"]
AWKWARD = [
    *[
        "yes",
        "No",
        "null",
        "~",
        "01",
        "1.0",
        "1e-3",
        "1/3",
        "else",
        "<<",
        "-",
        "? a",
        "a: b",
        "a #b",
        "*a",
        "&a",
    ],
    *[
        "!a",
        "%a",
        "@a",
        "a@t-1",
        "'",
        '"',
        '"0"',
        "\\",
        "a\\",
        "\\n",
        "a\nb",
        "a\tb",
        "a\rb",
        " a",
        "a ",
        "a  b",
    ],
    *[
        "a,b",
        "a;b",
        "a|b",
        "(",
        ")",
        "(0, 5]",
        "[0, 5]",
        "{a}",
        "//",
        "/*",
        "a=b",
        "<b>",
        "&amp;",
        "]]>",
        "#0",
    ],
    *[
        "table",
        "default",
        "property",
        "variable",
        "node",
        "data",
        "größe",
        "天気",
        "🌧",
        "\x85",
        "\u2028",
        "\xa0",
    ],
    *["\0", "\x1b", "\ufeff", "\ufffd", "\ud800", "x" * 2000],
]


def random_network(seed):
    rng, nodes = np.random.default_rng(seed), {}
    for i in range(8):
        parents = rng.permutation(list(nodes))[: rng.integers(4)].tolist()
        shape = [len(nodes[parent]["states"]) for parent in parents]
        states = [f"s{j}" for j in range(rng.integers(1, 5))]
        table = rng.dirichlet(np.full(len(states), 0.05), shape)
        nodes[f"v{i}"] = {"states": states, "parents": parents, "table": table}
    return pgm.Network(dict(random.Random(seed).sample(list(nodes.items()), 8)), name="A test: no. 1")


def saved(model, path):
    pgm.save(model, path)
    return pgm.load(path)


@pytest.mark.parametrize("suffix", [*NAMED, "uai", "bifxml", "BIF.GZ"])
@pytest.mark.parametrize("seed", range(5))
def test_numbers_come_back_bit_for_bit(tmp_path, suffix, seed):
    model = random_network(seed)
    again = saved(model, tmp_path / f"m.{suffix}")
    if suffix == "uai":
        number = {name: str(i) for i, name in enumerate(model.nodes)}
        assert list(again.cpds.values()) == list(model.cpds.values())
        assert list(again.parents.values()) == [tuple(map(number.get, p)) for p in model.parents.values()]
    else:
        assert again == model


@pytest.mark.parametrize("suffix", NAMED)
def test_awkward_text_comes_back(tmp_path, suffix):
    for text in AWKWARD:
        notes = {"description": text, "position": [0, 0]}
        root = {"states": [text, "t"], "table": [0.25, 0.75], **notes}
        leaf = {"states": ["t", text], "parents": [text], "table": np.eye(2), "label": text, **notes}
        model = pgm.Network({text: root, "z": leaf}, name=text, description=text)
        try:
            again = saved(model, tmp_path / f"m.{suffix}")
        except pgm.ModelError:
            assert text == "\ud800"
        else:
            assert (again, again.name, again.description) == (model, text, text), repr(text)


@pytest.mark.parametrize("suffix", NAMED)
def test_names_that_come_to_the_same_identifier_stay_apart(tmp_path, suffix):
    texts = [text for text in AWKWARD if text != "\ud800"] + ["a_b", "a b", "A_b", "a_b_2", "x", "x_2"]
    model = pgm.Network(
        {text: {"states": texts, "table": np.eye(len(texts))[i]} for i, text in enumerate(texts)}
    )
    assert saved(model, tmp_path / f"m.{suffix}") == model


@pytest.mark.parametrize("suffix", NAMED)
def test_descriptions_and_settings_for_learning_are_kept(tmp_path, suffix):
    nodes = {
        "a": {"states": ["x", "y"], "table": [0.3, 0.7], "hidden": True, "prior": 2, "description": '5% "a"'},
        "b": {
            "states": ["x", "y"],
            "parents": ["a"],
            "table": [[1, 0], [0.5, 0.5]],
            "prior": [[1, 2], [3, 4]],
        },
        "c": {"parents": ["b"], "same_as": "b"},
        "d": {"states": ["x", "y"], "table": [0.125, 0.875], "fixed": True},
    }
    model = pgm.Network(nodes, description="Two lines;\n{and} more")
    again = saved(model, tmp_path / f"m.{suffix}")
    assert (again, again.description) == (model, model.description)


def test_a_tie_that_another_tool_broke_is_refused(tmp_path):
    model = pgm.Network({"a": {"states": ["x", "y"], "table": [0.3, 0.7]}, "b": {"same_as": "a"}})
    pgm.save(model, path := tmp_path / "m.bif")
    path.write_text(path.read_text().replace("0.3, 0.7", "0.5, 0.5", 1))
    with pytest.raises(pgm.ModelError, match="'b'.*same as 'a'"):
        pgm.load(path)


def test_xdsl_holds_a_dynamic_network_with_its_temporal_parents_last(tmp_path):
    prior = np.arange(1.0, 9).reshape(2, 2, 2)
    model = pgm.load(FIXTURES / "weather.xdsl").with_node("sky", prior=prior)
    table = model.cpds["sky"].table.swapaxes(0, 1)
    swapped = model.with_node("sky", parents=["sky@t-1", "coast"], table=table, prior=prior.swapaxes(0, 1))
    assert saved(swapped, tmp_path / "m.xdsl") == model
    tied = model.with_node("sea", parents=["coast", "sea@t-1"], same_as="sky")
    assert saved(tied, tmp_path / "m.xdsl") == tied
    with pytest.raises(pgm.ModelError, match="the tie between 'sea' and 'sky'"):
        pgm.save(tied.with_node("sea", parents=["sea@t-1", "coast"], table=None), tmp_path / "m.xdsl")


def test_xdsl_puts_parents_first(tmp_path):
    again = saved(random_network(0), tmp_path / "m.xdsl")
    order = list(again.nodes)
    assert all(order.index(parent) < order.index(child) for parent, child in again.graph.edges)


def test_net_has_a_pair_of_brackets_for_each_axis(tmp_path):
    pgm.save(pgm.load(FIXTURES / "lawn.yaml"), path := tmp_path / "m.net")
    rows = "(((0.8 0.2) (0.9 0.1) (0.99 0.01)) ((0.0 1.0) (0.4 0.6) (0.75 0.25)));"
    assert rows in " ".join(path.read_text().split())


@pytest.mark.parametrize("suffix", ["uai", "yaml"])
def test_a_markov_network_comes_back(tmp_path, suffix):
    model = pgm.load(FIXTURES / "pair.uai")
    assert saved(model, tmp_path / f"m.{suffix}") == model


@pytest.mark.parametrize("suffix", ["bif", "net", "xdsl", "xml", "uai"])
def test_what_a_format_cannot_hold_is_named_and_the_old_file_stays(tmp_path, suffix):
    lawn = pgm.load(FIXTURES / "lawn.yaml")
    refused = {
        "poisson node 'dew'": lawn.with_node("dew", type="poisson", rate=1),
        "node 'dew', which is still to be learned": lawn.with_node("dew"),
        "no nodes": pgm.Network(),
    }
    if suffix != "xdsl":
        refused["dynamic model"] = pgm.load(FIXTURES / "weather.xdsl")
    if suffix in ("bif", "uai"):
        refused["the decision 'mow'"] = lawn.with_node("mow", type="decision", states=["now", "later"])
    if suffix != "uai":
        refused["markov model"] = pgm.load(FIXTURES / "pair.uai")
    (path := tmp_path / f"m.{suffix}").write_text("old")
    for words, model in refused.items():
        with pytest.raises(pgm.ModelError, match=words):
            pgm.save(model, path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_dsc_is_for_reading_only_and_the_model_comes_first(tmp_path):
    lawn = pgm.load(FIXTURES / "lawn.yaml")
    with pytest.raises(pgm.ModelError, match="can only be read"):
        pgm.save(lawn, tmp_path / "m.dsc")
    with pytest.raises(pgm.ModelError, match="a model and then a path"):
        pgm.save("m.yaml", lawn)


def test_the_shell_converts_and_spares_its_input(tmp_path, capsys):
    def convert(*files):
        status, _, err = run_pgm(capsys, "convert", *files)
        return status, err

    target = tmp_path / "lawn.xdsl.gz"
    assert convert(FIXTURES / "lawn.dne", target) == (0, f"wrote {target}\n")
    assert pgm.load(target) == pgm.load(FIXTURES / "lawn.yaml")
    assert "has no names" in convert(target, tmp_path / "lawn.uai")[1]
    assert "--force" in convert(target, target)[1]
    code, message = convert(FIXTURES / "weather.xdsl", tmp_path / "weather.bif")
    assert (code, "BIF cannot hold a dynamic model" in message) == (1, True)


@pytest.mark.parametrize("suffix", ["xml", "bif"])
def test_a_property_has_one_equals_sign_and_older_files_open(tmp_path, suffix):
    """pgmpy refuses a second one."""
    model = pgm.Network({"a": {"states": ["x"], "table": [1], "hidden": True, "description": "p=1: sure"}})
    pgm.save(model, path := tmp_path / f"m.{suffix}")
    text = path.read_text()
    assert [line.count("=") for line in text.split("\n") if "hidden" in line] == [1]
    path.write_text(text.replace("hidden:", "hidden=").replace("description:", "description="))
    assert pgm.load(path) == model
