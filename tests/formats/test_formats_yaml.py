"""The YAML reader: error lines, limits, and a short cut that never changes the result."""

from pathlib import Path

import numpy as np
import pytest

import pgm_engine as pgm
from pgm_engine.formats import yaml_file
from pgm_engine.formats.yaml_parser import parse
from pgm_engine.formats.yaml_tables import parse_quickly

FIXTURES = Path(__file__).parents[1] / "files"
LAWN = (FIXTURES / "lawn.yaml").read_text()
HOSE = "\n      yes: [0.9, 0.06, 0.04]\n      no: [0.5, 0.3, 0.2]"


def read(text):
    return yaml_file.read(text.encode(), "m.yaml")


@pytest.mark.parametrize("file", ["lawn.yaml", "weather.xdsl", "pair.uai"])
def test_saved_tables_take_the_short_cut(file):
    document = parse_quickly(yaml_file.write(pgm.load(FIXTURES / file)))
    owners = document["factors"][:2] if "factors" in document else document["nodes"].values()
    assert all(isinstance(owner["table"], np.ndarray) for owner in owners)


@pytest.mark.parametrize(
    "spelling",
    [
        "\n      no: [0.5, 0.3, 0.2]\n      yes: [0.9, 0.06, 0.04]",
        "\n      yes: [0.9, 0.06, 0.04]  # not [1, 0, 0]\n\n# a note\n      else: [1/2, 0.3, 0.2]",
        "\n      yes: [0.9, 0.06,\n        0.04,]\n      no: {off: 0.5, low: 0.3, high: 0.2}",
        " [[0.9, 0.06, 0.04], [0.5, 0.3, 0.2]]",
        " [\n      [0.9, 0.06, 0.04],\n      [0.5, 0.3, 0.2]\n    ]",
        "\n    - [0.9, 0.06, 0.04]\n    - [0.5, 0.3, 0.2]",
        "\n      <<: [{yes: [0.9, 0.06, 0.04]}, {yes: [1, 0, 0], no: [1, 0, 0]}]\n      no: [0.5, 0.3, 0.2]",
        "\n      yes: [0.9, 0.06, 0.04]\n      no: &row [0.5, 0.3, 0.2]\n    prior: *row\n    fixed: false",
    ],
)
def test_spellings_of_one_table(spelling):
    assert read(LAWN.replace(HOSE, spelling)).cpds["hose"].table.tolist() == [
        [0.9, 0.06, 0.04],
        [0.5, 0.3, 0.2],
    ]


@pytest.mark.parametrize(
    "text",
    [
        LAWN + "    description: |\n      table: [0.5, 0.5]\n",
        LAWN + "    description: 'one\n      table: [0.5, 0.5]\n      two'\n",
        LAWN + "  table:\n    states: [0, 1]\n    table: [0.5, 0.5]\n",
        LAWN.replace("  rain:", "  rain: &coin")
        + "  again: *coin\n  more:\n    <<: *coin\n    states: [a, b]\n",
    ],
)
def test_the_short_cut_agrees_with_the_plain_parser(text):
    assert read(text) == pgm.from_dict(parse(text, "m.yaml"))


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("[0.4, 0.6]", "[0.4, 0.61]", 23, "'grass': 'table' for rain=no, hose=low sums to 1.01"),
        ("[0.4, 0.6]", "[0.4 0.6]", 23, "1 entry is given for the 2 states: 'wet', 'dry'. Put commas"),
        ("table: [0.2", "table:[0.2", 6, "a colon and then a space"),
        ("    table: [0.2", "   table: [0.2", 6, "wrongly indented"),
        ("[0.2, 0.8]", "[0.2, 0.8", 7, "a bracket is not closed"),
        ("name: lawn", "name: lawn: wet", 2, "a colon needs quotes"),
        ("[wet, dry]", "[<5, >5]", 14, "a sign such as >"),
        ("[0.2, 0.8]", "{yes:0.2, no:0.8}", 6, "'yes:0.2' needs a space after its colon"),
        ("table: [0.2", "cpt: [0.2", 6, "Valid: 'table', 'states'"),
        ("    parents: [rain]\n", "", 9, "Is a parent missing"),
        ("[0.4, 0.6]", "[0.4, nan]", 23, "finite"),
        ("low: [0.4", "off: [0.4", 23, "'off' is repeated in nodes.grass.table.no"),
        ("low: [0.4", "lwo: [0.4", 23, "Did you mean 'low'"),
        ("        low: [0.4, 0.6]\n", "", 21, "no row is given for hose = 'low'"),
        ("[rain, hose]", "[rain, house]", 15, "unknown parent"),
        ("    parents: [rain]", "\tparents: [rain]", 9, "a tab"),
        ("name: lawn", "name:\xa0lawn", 3, "no-break space"),
        ("# Every", "```yaml\n# Every", 1, "Markdown"),
        ("table: [0.2", "table:\xa0[0.2", 6, "no-break space"),
        ("name: lawn", "name: !!python/object/apply:os.getcwd []", 2, "is not allowed"),
        ("name: lawn", "name: lawn\n---", 3, "second document"),
        ("name: lawn", "name: &self [*self]", 2, "finished anchor"),
        ("name: lawn", "name: \x01", 2, "not valid YAML"),
        ("[0.2, 0.8]", "[" * 200, 6, "nests more than 100"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_fault_is_named_with_its_line(old, new, line, words):
    with pytest.raises(pgm.ModelError, match=f"^m.yaml:{line}: ") as caught:
        read(LAWN.replace(old, new))
    assert words in str(caught.value)


@pytest.mark.parametrize(
    "seed", ["[1, 1, 1, 1, 1, 1, 1, 1, 1, 1]", "'" + "1" * 100_000 + "'"], ids=["list", "text"]
)
def test_aliases_cannot_stand_for_a_vast_document(seed):
    levels = "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 10}]\n" for i in range(9))
    with pytest.raises(pgm.ModelError, match="aliases stand for more than"):
        read(f"a0: &a0 {seed}\n{levels}")


def test_a_long_chain_of_aliases_causes_no_recursion():
    chain = ", ".join(f"&a{i + 1} [*a{i}]" for i in range(3000))
    with pytest.raises(pgm.ModelError, match="expected a name"):
        read(LAWN.replace("[yes, no]", f"[&a0 [x], {chain}]"))
