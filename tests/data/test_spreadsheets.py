"""A file as a spreadsheet saves it reads as the clean one does, or is refused with its cause."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from commands import run_pgm
from numpy.testing import assert_allclose

import pgm_engine as pgm

SALES = pgm.Network({"city": {}, "x": {"type": "gaussian"}})
CLEAN = "city,x\nKöln,1.5\nUlm,-2.25\nKöln,1203\nUlm,\n"
GERMAN = "city;x\nKöln;1,5\nUlm;-2,25\nKöln;1203\nUlm;\n"
NUMBERS = [1.5, -2.25, 1203]


def numbers(path, **options):
    """A file's column x, recovered from the scores of a Gaussian that lies far below all of it."""
    net = pgm.Network({"x": {"type": "gaussian", "mean": -1e5, "variance": 1}})
    scores = pgm.score(net, path, **options)
    return np.sqrt(-2 * scores[scores < 0] - np.log(2 * np.pi)) - 1e5


def assert_sales(found):
    assert found.model.states["city"] == ("Köln", "Ulm") and found.observations == 4
    assert_allclose(found.model.cpds["city"].table, [0.5, 0.5])
    assert_allclose(found.model.cpds["x"].mean, np.mean(NUMBERS), rtol=1e-3)


FILES = {
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1203", "1.203"),
    "thousands spaces": GERMAN.replace("1203", "1\u00a0203,0"),
    "thousands commas": CLEAN.replace("1203", '"1,203"'),
    "quoted decimal commas": CLEAN.replace("1.5", '"1,5"').replace("-2.25", '"-2,25"'),
    "typographic minus": CLEAN.replace("-", "−"),
    "tabs, commas and UTF-16": GERMAN.replace(";", "\t").encode("utf-16"),
    "Windows-1252": GERMAN.encode("cp1252"),
    "title": "Sales 2024\n" + CLEAN,
    "title with a comma": "Sales, first quarter\n\n" + GERMAN,
    "title as wide as the table": "Sales, first quarter\n" + CLEAN,
    "title that names a variable": "city\n\n" + CLEAN,
    "padded title": "Sales 2024;\n;\n" + GERMAN,
    "export details": "Exported,2024-01-05\nBy,Ann\n,\n" + CLEAN,
    "header again": CLEAN.replace("Köln,1203", "city,x\nKöln,1203"),
    "joined with marks": "\ufeff" + GERMAN.replace("Köln;1203", "\ufeffcity;x\nKöln;1203"),
    "title and header again": "Sales\ncity,x\n" + CLEAN[7:].replace("Köln,12", "Sales\ncity,x\nKöln,12"),
    "empty rows": CLEAN + ',\n"",""\n ,\n',
    **{error: CLEAN.replace("Ulm,\n", f"Ulm,{error}\n") for error in ("#DIV/0!", "#VALUE!", "#REF!")},
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_reads_as_the_clean_one(saved, name):
    assert_sales(pgm.fit(SALES, saved(FILES[name])))


@pytest.mark.parametrize("label", ["€5", "ÅÄÖ±µ°", "é", "São Paulo", "§§¿"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_even_a_tiny_file_keeps_its_letters(saved, label, encoding):
    found = pgm.fit(pgm.Network({"v": {}}), saved(f"v\n{label}\n".encode(encoding)))
    assert found.model.states["v"] == (label,)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("a;x\nu;1.200\nu;950\n", {"decimal": ","}, [1200, 950]),
        ("a;x\nu;1.200\nu;950\n", {"decimal": "."}, [1.2, 950]),
        ("a;x\nu;1.200\nu;0.950\n", {}, [1.2, 0.95]),
        ("a;x\n2,5;1.200\n3;950\n", {}, [1200, 950]),
        ("a;x\n2.5;1.200\n3;950\n", {}, [1.2, 950]),
        ("a;x\nu;1.200\nu;1.000.000\n", {}, [1200, 1e6]),
        ("a;x\nu;1,200\nu;950\n", {}, [1.2, 950]),
        ("a;x\n" + "u;1.200\n" * 2000 + "u;0,5\n", {}, [1200] * 2000 + [0.5]),
        ("a;x\n" + "1;1.200\n" * 2000 + "0,5;3\n", {}, [1200] * 2000 + [3]),
        ('a,x\n"1,2",1.200\n"2,3",950\n', {}, [1.2, 950]),
        ("x\n1,5\n2,25\n3\n", {}, [1.5, 2.25, 3]),
        ("Lengths\n\nx\n1.5\nx\n2\n", {}, [1.5, 2]),
        ("a;x\nu;-99,9\nu;1,5\n", {"missing": ["-99,9"]}, [1.5]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_settles_the_decimal_mark(saved, text, options, expected):
    assert_allclose(numbers(saved(text), **options), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a;x\nu;950\nu;1.200\n", {}, r"t.csv:3.*'1.200' in the column 'x'.*decimal='\.' or decimal=','"),
        ("a;x\n01.02.2024;1.200\n", {}, "'1.200'"),
        ('a,x\nu,"1,200"\n', {}, "'1,200'"),
        ("a;x\nu;1,5\nu;2.25\n", {}, "t.csv:3.*'2.25'.*one way"),
        ("a;x\nu;1,5\n", {"decimal": "."}, "t.csv:2.*'1,5'"),
        ("a;x\nu;1,5\nu;dear\n", {}, "t.csv:3.*'dear'"),
        ("Sales\n\na,x\nu,1\na,x\nu,dear\n", {}, "t.csv:6.*'dear'"),
        ("a,x\nu,1\nv,2\nTotal,3\n", {}, "t.csv:4.*totals"),
        ("x\n1\n", {"decimal": ";"}, "decimal is"),
    ],
)
def test_a_doubtful_file_is_refused_by_name(saved, text, options, message):
    with pytest.raises(pgm.PGMError, match=message):
        numbers(saved(text), **options)


def test_labels_weights_and_frames_take_decimal_commas(saved):
    path = saved("dose;w\n0,5;1,5\n2;0,5\n")
    model = pgm.fit(pgm.Network({"dose": {}}), path, weights="w").model
    assert dict(pgm.query(model)["dose"]) == pytest.approx({"0.5": 0.75, "2": 0.25})
    listed = pgm.Network({"dose": {"states": ["0,5", "2"], "table": [0.1, 0.9]}})
    assert_allclose(np.exp(pgm.score(listed, path)), [0.1, 0.9])
    assert_allclose(numbers({"x": ["1.200,5", "3"]}, decimal=","), [1200.5, 3])


def test_a_row_that_spells_the_header_may_be_data(saved):
    pair = pgm.Network({"a": {}, "b": {}})
    assert pgm.fit(pair, saved("a,b\na,b\nb,a\na,b\n")).observations == 3
    assert pgm.fit(pair, saved("a,b\nu,v\na,b\nv,u\n")).observations == 2
    with pytest.raises(pgm.DataError, match="t.csv:3: 'rain' may be a value or the header"):
        pgm.fit(pgm.Network({"rain": {}}), saved("rain\nsun\nrain\n"))


@pytest.mark.parametrize("top", ["Survey\n", "Survey;;\n;;\n", "Exported;2024\nBy;Ann\n\n"])
def test_the_header_is_found_without_a_model(saved, top):
    rows = "a;b;c\n" + "u;v;w\nv;v;\n" * 3
    found = pgm.learn_structure(saved(top + rows * 2), restarts=1)
    assert dict(found.model.states) == {"a": ("u", "v"), "b": ("v",), "c": ("w",)}
    assert found.observations == 12


def test_only_empty_rows_between_others_are_steps(saved):
    model = pgm.example("umbrella")
    found = pgm.smooth(model, saved("day,umbrella\n1,yes\n,\n3,no\n4,\n" + ",\n" * 40))
    assert_allclose(found["rain"], pgm.smooth(model, ["yes", None, "no", None])["rain"])


def test_true_and_false_as_text(saved):
    net = pgm.Network({"v": {"states": ["yes", "no"], "table": [0.2, 0.8]}})
    path = saved("v\nTRUE\nFALSE\ntrue\nTrue\n")
    assert_allclose(np.exp(pgm.score(net, path)), [0.2, 0.8, 0.2, 0.2])
    assert pgm.query(pgm.fit(pgm.Network({"v": {}}), path).model)["v"][True] == pytest.approx(0.75)


def test_a_workbook(tmp_path, saved):
    book, path = openpyxl.Workbook(), tmp_path / "sales.xlsx"
    rows = [["Köln", 1.5], ["Ulm", -2.25], ["city", "x"], ["Köln", 1203], ["Ulm", "#DIV/0!"], ["", ""]]
    for row in [[], ["Sales"], [], ["city", "x"], *rows]:
        book.active.append(row)
    book.save(path)
    assert_sales(pgm.fit(SALES, path))
    book.active["B6"] = "dear"
    book.save(path)
    with pytest.raises(pgm.DataError, match="sales.xlsx:6.*'dear'"):
        pgm.fit(SALES, path)
    with pytest.raises(pgm.DataError, match="not an Excel workbook"):
        pgm.fit(SALES, saved(CLEAN, "text.xlsx"))


def test_the_shell_fills_a_file_with_decimal_commas(saved, tmp_path, capsys):
    model = tmp_path / "m.yaml"
    pgm.save(pgm.Network({"x": {"type": "gaussian", "mean": 2.5, "variance": 1}}), model)
    path = saved("note;x\n-0,5;1.200\nb;\nc;3\n")
    assert run_pgm(capsys, "impute", model, path, "--decimal", ",")[1] == 'note,x\n"-0,5",1200\nb,2.5\nc,3\n'
    assert "--decimal . or --decimal ," in run_pgm(capsys, "impute", model, path)[2]


def test_compare_reads_numbers_with_decimal_commas(tmp_path):
    pytest.importorskip("sklearn")
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"size": rng.normal(size=60).round(2), "kind": ["a", "b"] * 30})
    table.mask(table == table["size"][0], -999).to_csv(tmp_path / "t.csv", sep=";", decimal=",")
    table.loc[table["size"] == table["size"][0], "size"] = np.nan
    options = {"classifiers": ["naive-bayes"], "sizes": [20], "repeats": 3}
    found = pgm.compare(tmp_path / "t.csv", "kind", missing=-999, **options)
    assert found.numeric == ("size",) and found.mean.equals(pgm.compare(table, "kind", **options).mean)
