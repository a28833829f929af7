"""Reading other tools' files: each dialect gives the right tables, and each fault its line."""

import gzip
import itertools
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pgm_engine as pgm
from pgm_engine.formats import files
from pgm_engine.formats.uai import read_evidence

FIXTURES = Path(__file__).parents[1] / "files"
GRASS = [[[0.8, 0.2], [0.9, 0.1], [0.99, 0.01]], [[0, 1], [0.4, 0.6], [0.75, 0.25]]]
TABLES = [[0.2, 0.8], [[0.9, 0.06, 0.04], [0.5, 0.3, 0.2]], GRASS]
LAWNS = ["lawn.yaml", "lawn.bif", "lawn.net", "lawn.dne", "lawn.xdsl", "lawn.xml", "lawn.uai"]


@pytest.fixture
def edited(tmp_path):
    """Loads a fixture after replacing some of its text: old, new, old, new, ..."""

    def load(file, *changes, encoding="utf-8"):
        text = (FIXTURES / file).read_text()
        for old, new in zip(changes[::2], changes[1::2], strict=True):
            assert old in text
            text = text.replace(old, new)
        (tmp_path / file).write_bytes(text.encode(encoding))
        return pgm.load(tmp_path / file)

    return load


def assert_lawn(model):
    for cpd, table in zip(model.cpds.values(), TABLES, strict=True):
        assert cpd.table.tolist() == table


@pytest.mark.parametrize("file", LAWNS)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_every_format_gives_the_same_network(edited, file, newline):
    model = edited(file, "\n", newline)
    assert_lawn(model)
    plain = model.with_nodes({name: dict.fromkeys(["position", "cuts", "bounds"]) for name in model.nodes})
    assert file == "lawn.uai" or plain == pgm.load(FIXTURES / "lawn.yaml")


@pytest.mark.parametrize("file", ["lawn.yaml", "lawn.bif", "lawn.net", "lawn.dne", "lawn.xml", "lawn.uai"])
def test_a_byte_order_mark_is_passed_over(edited, file):
    assert_lawn(edited(file, encoding="utf-8-sig"))


@pytest.mark.parametrize(
    ("file", "changes"),
    [
        ("lawn.bif", ["(no, low) 0.4, 0.6;", "default 0.4 0.6;"]),
        ("lawn.bif", ["(no, low) 0.4, 0.6;", "(no, low) 0.4, 0.6; (no,low) 0.4 0.6;"]),
        ("lawn.bif", ["(no, low) 0.4, 0.6;", 'property x = (1; \n("no" "low")\n0.4\n0.6;']),
        ("lawn.bif", ["(yes, off)", "property lacks = its semicolon\n(yes, off)", "(no, off)", "default"]),
        ("lawn.bif", ["table 2e-1,", "() 2e-1,"]),
        ("lawn.bif", ["yes", "a little", "grass", "the grass"]),
        ("lawn.bif", ["yes", "<=7.5", "low", "a/b", "high", "table"]),
        ("lawn.bif", ["0.75, 0.25;", "0.75, 0.25"]),
        ("lawn.net", ["(( 0.9 0.06 0.04 )", "( 0.9 0.06 0.04", "( 0.5 0.3 0.2 ))", "0.5 0.3 0.2 )"]),
        ("lawn.net", ["experience = ( 50 );", "model_nodes = (); model_data = ( );"]),
        ("lawn.net", ["experience = ( 50 );", "model_data = (Distribution (if (1 == 1, 1, 0), 4));"]),
        ("lawn.dne", ["node hose", "node default", "hose)", "default)"]),
        ("lawn.dne", ["probs = (((0.8", "probs = ((0.8"]),
        ("lawn.xml", ["<FOR>", "<for>", "</FOR>", "</for>"]),
        ("lawn.xml", ["<!DOCTYPE BIF [", '<!DOCTYPE BIF SYSTEM "absent.dtd" [']),
    ],
)
def test_dialects(edited, file, changes):
    assert_lawn(edited(file, *changes))


@pytest.mark.parametrize(
    ("file", "old", "new", "line", "words"),
    [
        ("lawn.bif", "  (no, low) 0.4, 0.6;\n", "", 20, "'grass': the row for rain=no, hose=low is missing"),
        ("lawn.bif", "(no, low) 0.4, 0.6", "(no, off) 0, 1", 20, "rain=no, hose=low is missing"),
        ("lawn.bif", "(no, low)", "(no, off)", 24, "rain=no, hose=off is given twice"),
        ("lawn.bif", "(no, low)", "(no, lwo)", 24, "Did you mean 'low'"),
        ("lawn.bif", "(no, low)", "(low)", 24, "one label for each of its 2 parents"),
        ("lawn.bif", "0.4, 0.6", "0.4, 0.6, 0", 24, "has 3 numbers for 2 states"),
        ("lawn.bif", "0.4, 0.6", "0,4 0,6", 24, "has 4 numbers for 2 states"),
        ("lawn.bif", "0.4, 0.6", "0.4, O.6", 24, "expected a number, found 'O.6'"),
        ("lawn.bif", "0.4, 0.6", "0.4, 0.63", 20, "rain=no, hose=low sums to 1.03"),
        ("lawn.bif", "0.4, 0.6", "-0.4, 1.4", 20, "negative"),
        ("lawn.bif", "0.4, 0.6", "nan, 0.6", 20, "sums to nan"),
        ("lawn.bif", "(no, low) 0.4, 0.6", "property function max", 20, "property function"),
        ("lawn.bif", "0.8;", "0.8; default 0.5 0.5;", 15, "cannot be mixed"),
        ("lawn.bif", "0.04 0.2", "0.04", 17, "5 numbers, and needs 6"),
        ("lawn.bif", "[3]", "[4]", 9, "lists 3 states, and declares 4"),
        ("lawn.bif", "wet, dry", "wet, wet", 10, "the state 'wet' is repeated"),
        ("lawn.bif", "discrete[3]", "continuous", 9, "type continuous"),
        ("lawn.bif", "| rain, hose", "| rain, house", 20, "Did you mean 'hose'"),
        ("lawn.bif", "( rain ) {\n  table", "( rain | grass ) {\n  default", 14, "cycle"),
        ("lawn.bif", "0.25;\n}", "0.25;", 20, "never closed"),
        ("lawn.bif", "*/", "", 17, "comment is never closed"),
        ("lawn.net", "node grass", "utility grass", 28, "12 utilities, and needs 6"),
        ("lawn.net", "node grass", "continuous node grass", 13, "continuous node"),
        ("lawn.net", "net\n", "class Lawn\n", 7, "lies in none of them"),
        ("lawn.net", "node grass", "function grass", 13, "a function node is an equation"),
        ("lawn.net", "( 1 4 )", "( 0 0 )", 19, "sums to 0"),
        ("lawn.net", "( 1 4 );", "( 1 4 )", 19, "expected 'key = value;'"),
        ("lawn.net", "data = ( 1 4 )", "model_data = (Binomial (1, 0.2))", 19, "it calls 'Binomial'"),
        ("lawn.net", "(0.8 0.2)(0.9 0.1)", "(0.8)(0.2 0.9 0.1)", 30, "rows of 1 or 2 or 3 numbers"),
        ("lawn.net", "0.75", "x", 31, "found 'x'"),
        ("lawn.net", "(grass | rain hose)", "(grass rain | hose)", 28, "(node | parents)"),
        ("lawn.dne", "kind = NATURE;\n\tparents", "kind = ADVERSARY;\n\tparents", 17, "ADVERSARY"),
        ("lawn.dne", "inputs = (, hose)", "delays = (0, 1)", 30, "'delays'"),
        ("lawn.dne", "node grass", "node grass (Plant)", 27, "unknown class 'Plant'"),
        ("lawn.dne", "node grass", "nod grass", 27, "expected a node"),
        ("lawn.dne", ",\n\t\t ((0, 1), (0.4, 0.6), (0.75, 0.25))", "", 32, "6 numbers, and needs 12"),
        ("lawn.dne", "probs = (((", "equation = (((", 27, "turn its equation into a table"),
        ("lawn.xdsl", "</nodes>", '<equation id="u" /></nodes>', 23, "'u' is an equation node"),
        ("lawn.xdsl", "</nodes>", '<noisyadder id="u" /></nodes>', 23, "<noisyadder>"),
        ("lawn.xdsl", "</nodes>", "", 29, "not valid XML"),
        ("lawn.xdsl", 'name="A lawn"', 'app="aGrUM 3.3.1"', 17, "'grass' is ambiguous"),
        ("gates.xdsl", "x y z z y x", "x y z z y w", 15, "unknown resulting state 'w'"),
        ("gates.xdsl", "x y z z y x", "x y z", 15, "3 results, and needs 6"),
        ("gates.xdsl", "1 2 0 1 0", "1 1 0 1 0", 17, "<strengths>"),
        ("gates.xdsl", "0.25 0.25 0.5", "0.25 0.25 0.7", 21, "noisy-MAX row 4 sums to 1.2"),
        ("weather.xdsl", 'order="1"', 'order="0"', 20, "a whole number from 1"),
        ("weather.xdsl", '"coast">', '"coast" dynamic="init">', 4, "dynamic='init'"),
        ("weather.xdsl", '"sky" order', '"coast" order', 20, "a node of the plate"),
        ("lawn.xml", "<TABLE>0.2 0.8", "<ENTRY/><TABLE>0.2 0.8", 15, "<entry>"),
        ("lawn.xml", "0.5 0.3", "0.5 x", 20, "found 'x'"),
        ("lawn.xml", "</NETWORK>", "</NETWORK><NETWORK/>", 27, "2 <network> elements"),
        ("lawn.xml", "]>", '<!ENTITY a "b">]>', 4, "entity 'a' is not expanded"),
        ("lawn.xml", "]>", '<!ENTITY a SYSTEM "lawn.bif">]>', 4, "entity 'a' is not expanded"),
        ("lawn.xdsl", '<smile version="1.0" id="', '<!DOCTYPE s SYSTEM "s.dtd"><smile id="&a;', 2, "entity"),
        ("lawn.xml", "<NAME>lawn", "<a>" * 200, 7, "nests more than 100"),
        ("lawn.uai", "BAYES", "BAYESIAN", 1, "expected BAYES or MARKOV"),
        ("lawn.uai", "2 0 1 ", "2 0 3 ", 7, "from 0 to 2, not 3"),
        ("lawn.uai", "2 3 2", "2 3.5 2", 3, "whole number"),
        ("lawn.uai", "\n6\n", "\n5\n", 16, "declares 5 numbers, and its scope needs 6"),
        ("lawn.uai", "0.5 0.3 0.2", "0.5 0.3", 18, "the file ends"),
        ("lawn.uai", "0.5 0.3 0.2", "0.5 0.3 0.2\n7", 19, "1 more numbers"),
        ("lawn.uai", "0.2 0.8", "2 8", 13, "sums to 10"),
        ("pair.uai", "10 0.5", "10 -1", 14, "negative"),
    ],
)
def test_a_fault_is_named_with_its_line(edited, file, old, new, line, words):
    with pytest.raises(pgm.ModelError) as caught:
        edited(file, old, new)
    assert f"{file}:{line}: " in str(caught.value)
    assert words in str(caught.value)


def test_rounded_rows_are_normalised_and_exact_ones_kept(edited):
    table = (
        edited("lawn.bif", "0.4, 0.6", "0.4, 0.59", "0.75, 0.25", "0.75, 0.2500000000001").cpds["grass"].table
    )
    assert_allclose(table[1, 1], [40 / 99, 59 / 99], rtol=1e-15)
    assert table[1, 2].tolist() == [0.75, 0.2500000000001]


def test_one_table_text_is_read_for_each_nodes_own_labels(tmp_path):
    (path := tmp_path / "twins.bif").write_text(
        "variable a { type discrete [2] { x, y }; } variable b { type discrete [2] { y, x }; }"
        "variable c { type discrete [2] { x, y }; } variable d { type discrete [2] { x, y }; }"
        "probability (a) { table 1 0; } probability (b) { table 1 0; }"
        "probability (c | a) { (x) 1 0; (y) 0 1; } probability (d | b) { (x) 1 0; (y) 0 1; }"
    )
    cpds = pgm.load(path).cpds
    assert (cpds["c"].table.tolist(), cpds["d"].table.tolist()) == ([[1, 0], [0, 1]], [[0, 1], [1, 0]])


@pytest.mark.parametrize("file", ["lawn.bif", "lawn.net", "lawn.dne", "lawn.xml"])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_one_accent_is_kept(edited, file, encoding):
    for word in ["naß", "é", "cœur"]:
        assert edited(file, "wet", word, encoding=encoding).states["grass"] == (word, "dry")


def test_other_code_pages(edited):
    assert_lawn(edited("lawn.bif", "A comment", "、コメント", encoding="shift_jis"))
    for declared, word, used in [
        ("ISO-8859-1", "naß", "latin-1"),
        ("ISO-8859-1", "cœur", "cp1252"),
        ("windows-1251", "мокро", "cp1251"),
        ("Shift_JIS", "雨", "shift_jis"),
        ("unheard-of", "naß", "utf-8"),
    ]:
        model = edited("lawn.xdsl", "ISO-8859-1", declared, "wet", word, encoding=used)
        assert model.states["grass"] == (word, "dry")
    with pytest.raises(pgm.ModelError, match="not UTF-8"):
        edited("lawn.yaml", "wet", "naß", encoding="cp1252")


def test_a_residue_of_single_precision_is_zero(edited):
    table = edited("lawn.bif", "(no, off) 0, 1", "(no, off) -1.2e-7, 1.0000001").cpds["grass"].table
    assert table[1, 0].tolist() == [0, 1]


def test_hugin_defaults_and_unlabelled_states(edited):
    assert edited("lawn.net", "data = ( 1 4 )", "model_data = ( )").cpds["rain"].table.tolist() == [0.5, 0.5]
    numbered = edited("lawn.net", "(off low high)", '("" "" ""); state_values = (0 1 2.5)')
    assert numbered.states["hose"] == ("0", "1", "2.5")
    ranges = edited("lawn.net", "(off low high)", '("" "" ""); subtype = interval; state_values = (0 1 2 9)')
    assert ranges.states["hose"] == ("0 to 1", "1 to 2", "2 to 9")


def test_tables_read_in_one_batch_keep_their_order_and_their_lines(tmp_path):
    def read(rows):
        variables = "".join(f"variable {v} {{ type discrete [2] {{ y, n }}; }}\n" for v in "abc")
        tables = f"probability (a) {{ table .1, .9; }}\nprobability (c | b) {{\n{rows} }}\n"
        (path := tmp_path / "m.bif").write_text(
            variables + tables + "probability (b | a) { (n) .2, .8; (y) .3, .69; }"
        )
        return pgm.load(path)

    cpds = read("(y) .4, .6;\n(n) .5, .5;").cpds
    rows = np.vstack([cpds[v].table for v in "abc"])
    np.testing.assert_allclose(rows[:, 0], [0.1, 0.3 / 0.99, 0.2, 0.4, 0.5])
    for row, message in [
        (".5, .6", ":5: .*b=n sums to 1.1"),
        (".5, x", ":7: .*'x'"),
        ("1", ":7: .*1 numbers"),
    ]:
        with pytest.raises(pgm.ModelError, match=message):
            read(f"(y) .4, .6;\n(n) {row};")


def test_a_net_file_whose_comments_contradict_its_layout_is_refused(edited):
    changes = ["potential (grass | rain hose)\n{", "potential ( grass | rain   hose   ) {"]
    changes += ["name =", 'software = "aGrUM 0.17"; name =']
    assert_lawn(edited("lawn.net", *changes, "(0.8 0.2)", "(0.8 0.2) % hose=off   rain=yes\n"))
    with pytest.raises(pgm.ModelError, match="different orders"):
        edited("lawn.net", *changes, "(0.8 0.2)", "(0.8 0.2) % rain=yes   hose=off\n")


def test_netica_levels_functions_and_titles(edited):
    states = "states = (off, low, high);"
    model = edited(
        "lawn.dne", states, 'discrete = FALSE; levels = (0, 1, 2, INFINITY); title = "The \\\n hose";'
    )
    assert model.states["hose"] == ("0 to 1", "1 to 2", "2 to INFINITY")
    assert model.nodes["hose"].label == "The hose"
    assert edited("lawn.dne", states, "discrete = TRUE; levels = (5, 0, -5);").states["hose"] == (
        "5",
        "0",
        "-5",
    )
    model = edited("lawn.dne", "probs = (((", "functable = ((wet, wet, #1), (dry, wet, dry)); unused = (((")
    assert model.cpds["grass"].table[..., 0].tolist() == [[1, 1, 0], [0, 1, 0]]


def test_xmlbif_02_is_read_only_where_its_order_is_certain(edited):
    grass = "0.8 0.2 0.9 0.1 0.99 0.01 0 1 0.4 0.6 0.75 0.25"
    early = ["DEFINITION", "PROBABILITY", "OUTCOME", "VALUE", "0.06 0.04", "0.5 0.06", "0.5 0.3", "0.3 0.04"]
    slowest = [*early, grass, "0.8 0.9 0.99 0 0.4 0.75 0.2 0.1 0.01 1 0.6 0.25"]
    header = '<?XML VERSION="1.0"?>\n<!-- Produced by JavaBayes -->'
    assert_lawn(edited("lawn.xml", *slowest, '<?xml version="1.0"?>', header))
    with pytest.raises(pgm.ModelError, match=r":25: node 'grass'.*ambiguous"):
        edited("lawn.xml", *slowest)
    one_parent = edited("lawn.xml", *early, "<GIVEN>hose</GIVEN>", "", grass, "0.8 0.3 0.2 0.7")
    assert one_parent.cpds["grass"].table.tolist() == [[0.8, 0.2], [0.3, 0.7]]


def test_genie_gates_become_tables():
    model = pgm.load(FIXTURES / "gates.xdsl")
    assert model.cpds["pick"].table.argmax(axis=-1).tolist() == [[0, 1], [2, 2], [1, 0]]
    by_a, by_b = [[0, 0, 1], [0.5, 0.3, 0.2], [0.1, 0.4, 0.5]], [[0, 0, 1], [0.25, 0.25, 0.5]]
    expected, leak = np.zeros((3, 2, 3)), [1e-20, 0.05, 0.95]
    for a, b, i, j, k in itertools.product(range(3), range(2), *[range(3)] * 3):
        expected[a, b, min(i, j, k)] += by_a[a][i] * by_b[b][j] * leak[k]
    assert_allclose(model.cpds["harm"].table, expected, rtol=1e-14)
    assert model.nodes["harm"].label == "Harm done"


def test_a_temporal_plate_becomes_a_dynamic_network():
    model = pgm.load(FIXTURES / "weather.xdsl")
    assert [node.static for node in model.nodes.values()] == [True, False, False]
    assert model.parents["sky"] == ("coast", "sky@t-1")
    assert model.cpds["sky"].initial.tolist() == [[0.6, 0.4], [0.1, 0.9]]
    assert model.cpds["sky"].table[..., 0].tolist() == [[0.8, 0.5], [0.3, 0.05]]


def test_a_markov_file_is_a_product_of_factors():
    model = pgm.load(FIXTURES / "pair.uai")
    assert dict(model.states) == {"0": ("0", "1"), "1": ("0", "1", "2"), "2": ("0",)}
    assert pgm.query(model).log_evidence == pytest.approx(np.log(2 * (10 * 9 + 0.5 * 12)))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", {}),
        ("0\n", {}),
        ("1\n0\n", {}),
        ("1 4 0", {"4": "0"}),
        ("1\n1 4 0", {"4": "0"}),
        ("2\r\n3 1 # a note\r\n0 2\r\n", {"3": "1", "0": "2"}),
        ("1\n2 3 1 0 2", {"3": "1", "0": "2"}),
        ("2\n1 3 1\n1 0 2", "one sample"),
        ("2 3 1", "the count is 2"),
        ("2 3 1 3 0", "two different states"),
        ("1 3 -1", "whole number"),
        ("1\nrain yes", ":2: .*'rain'"),
    ],
)
def test_uai_evidence(tmp_path, text, expected):
    (path := tmp_path / "case.evid").write_text(text, newline="")
    if isinstance(expected, dict):
        assert read_evidence(path) == expected
    else:
        with pytest.raises(pgm.DataError, match=expected):
            read_evidence(path)


def test_sizes_past_the_limits_are_refused_before_allocating(tmp_path, edited, monkeypatch):
    with pytest.raises(pgm.TooLargeError, match=r"pair.uai:3: .*1,000,000,000,005 states"):
        edited("pair.uai", "2 3 1", "2 3 1e12")
    names = [f"v{i}" for i in range(30)]
    text = "".join(f"variable {name} {{ type discrete [2] {{ a, b }}; }}\n" for name in names)
    (path := tmp_path / "wide.bif").write_text(f"{text}probability ({' '.join(names)}) {{ default 1 0; }}")
    with pytest.raises(pgm.TooLargeError, match=r"wide.bif:31: .*'v0'"):
        pgm.load(path)
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 10**6)
    (path := tmp_path / "bomb.bif.gz").write_bytes(gzip.compress(b" " * 3 * 10**6))
    with pytest.raises(pgm.ModelError, match="at most 1 MB"):
        pgm.load(path)


def test_a_broken_archive_and_an_unknown_extension(tmp_path):
    (path := tmp_path / "cut.bif.gz").write_bytes(gzip.compress((FIXTURES / "lawn.bif").read_bytes())[:-20])
    with pytest.raises(pgm.ModelError, match="not a whole gzip file"):
        pgm.load(path)
    with pytest.raises(pgm.ModelError, match=r"Did you mean '\.xdsl'"):
        pgm.load("model.xsdl")


def test_of_two_bad_rows_the_earlier_is_refused_whatever_their_lengths(edited):
    with pytest.raises(pgm.ModelError, match=r"lawn.net:25: node 'hose': the row for rain=no has a negative"):
        edited("lawn.net", "0.5 0.3 0.2", "0.5 -0.3 0.2", "(0.4 0.6)", "(0 0)")
