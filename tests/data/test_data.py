"""Tables of every kind give the same answers, and bad ones a message that names the place."""

import gzip

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import pgm_engine as pgm
from pgm_engine.data.csv_writing import write_csv

LABELS = ["rosé", "NA", "a rather long label, number 1", "a rather long label, number 2"]
NET = pgm.Network(
    {
        "wine": {"states": LABELS, "table": [0.1, 0.2, 0.3, 0.4]},
        "stars": {"states": ["3", "1", "2"], "table": [0.5, 0.2, 0.3]},
        "price": {"type": "gaussian", "mean": 10, "variance": 4},
    }
)
CLEAN = "wine,stars,price\nrosé,1,9.5\nNA,,12\n,3,\n"
CLEAN_SCORES = np.log([0.1 * 0.2 * stats.norm.pdf(9.5, 10, 2), 0.2 * stats.norm.pdf(12, 10, 2), 0.5])


def arrow(array):
    return pd.DataFrame({"wine": pd.arrays.ArrowExtensionArray(array)})


TEXT_FORMS = {
    "list": lambda x: {"wine": x},
    "fresh objects": lambda x: {"wine": [label and label.encode().decode() for label in x]},
    "records": lambda x: [{"wine": label} for label in x],
    "to_dict": lambda x: pd.DataFrame({"wine": x}).to_dict(),
    "fixed width": lambda x: {"wine": np.array([label or "" for label in x])},
    "masked": lambda x: {"wine": np.ma.masked_equal([label or "-" for label in x], "-")},
    "object": lambda x: pd.DataFrame({"wine": x}, dtype=object),
    "default": lambda x: pd.DataFrame({"wine": x}),
    "string": lambda x: pd.DataFrame({"wine": x}, dtype="string[python]"),
    "categorical": lambda x: pd.DataFrame({"wine": pd.Categorical(x, ["unused", *LABELS[::-1]])}),
    "every other": lambda x: pd.DataFrame({"wine": np.repeat(np.array(x), 2)})[::2],
    "sliced": lambda x: arrow(pa.array(["junk", None, "more", *x, "junk"])[3:-1]),
    "chunked": lambda x: arrow(pa.chunked_array([x[:5], [], x[5:]], pa.large_string())),
    "dictionary": lambda x: arrow(pa.array(x).dictionary_encode()),
    "arrow table": lambda x: pa.table({"wine": x}),
    "arrow array": lambda x: {"wine": pa.array(x)},
    "polars": lambda x: pl.DataFrame({"wine": x}),
    "polars enum": lambda x: pl.DataFrame({"wine": pl.Series(x, dtype=pl.Enum(LABELS[::-1]))}),
    "polars categorical": lambda x: pl.LazyFrame({"wine": pl.Series(x, dtype=pl.Categorical)}),
}


@pytest.mark.parametrize("rows", [11, 700])
@pytest.mark.parametrize("form", TEXT_FORMS)
def test_text_in_any_container(form, rows):
    codes = np.random.default_rng(rows).integers(5, size=rows)
    data = TEXT_FORMS[form]([[*LABELS, None][code] for code in codes])
    assert_allclose(pgm.score(NET, data), np.log([0.1, 0.2, 0.3, 0.4, 1])[codes], atol=1e-12)


@pytest.mark.parametrize("repeats", [1, 100])
@pytest.mark.parametrize(
    "dtype", ["int64", "uint8", "float32", "Int8", "Float64", "int64[pyarrow]", "category", "str"]
)
def test_a_number_is_a_label_and_never_a_position(dtype, repeats):
    frame = pd.DataFrame({"stars": [1, 2, 3] * repeats}).astype(dtype)
    assert_allclose(np.exp(pgm.score(NET, frame)), [0.2, 0.3, 0.5] * repeats)
    with pytest.raises(pgm.DataError, match="row 1: 'stars' has an unknown state '?0.*Valid: '3', '1', '2'"):
        pgm.score(NET, pd.DataFrame({"stars": [1, 0, 3] * repeats}).astype(dtype))


@pytest.mark.parametrize(
    ("states", "value", "expected"),
    [
        (["No", "Yes"], " yes ", 0.75),
        (["No", "Yes"], True, 0.75),
        (["false", "true"], np.False_, 0.25),
        (["aa", "Aa"], "Aa", 0.75),
        (["1", "01"], "01", 0.75),
        (["1", "2"], "2.0", 0.75),
        (["e", "é"], "e\u0301", 0.75),
        (["x", "?"], "?", 0.75),
        *((["x", "y"], gap, 1) for gap in ("?", "NA", "", " ", None, np.nan, pd.NA)),
        (["nan", "None"], None, 1),
        (["nan", "None"], np.nan, 1),
    ],
)
def test_how_a_value_finds_its_label(states, value, expected):
    net = pgm.Network({"v": {"states": states, "table": [0.25, 0.75]}})
    assert np.exp(
        [pgm.score(net, {"v": [value]})[0], pgm.query(net, evidence={"v": value}).log_evidence]
    ) == pytest.approx([expected] * 2)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "\n,,\n" + CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", ",\n").replace("price,", "price"),
        CLEAN.replace("12", "12,,"),
        ' Wine , STARS,"price "\nROSÉ , 1.0, 9.5\n"NA",?,1.2e1\n?,3.0,NA\n',
        ',price,note,stars,wine\n0,9.5,"a\nb",1,rosé\n1,12,,,NA\n2,,"c,""d""",3,\n',
    ],
)
def test_a_file_as_people_save_it(saved, text):
    assert_allclose(pgm.score(NET, saved(text)), CLEAN_SCORES)


def test_compressed_and_parquet_files(saved, tmp_path):
    assert_allclose(pgm.score(NET, saved(gzip.compress(CLEAN.encode()), "t.csv.gz")), CLEAN_SCORES)
    frame = pd.DataFrame(
        {"wine": ["rosé", "NA", None], "stars": [1, None, 3], "price": [9.5, 12, None]}, [7, 8, 9]
    )
    frame.to_parquet(tmp_path / "t.parquet")
    assert_allclose(pgm.score(NET, tmp_path / "t.parquet"), CLEAN_SCORES)
    assert pgm.impute(NET, tmp_path / "t.parquet").index.tolist() == [7, 8, 9]
    for name in ("bad.csv.gz", "bad.parquet"):
        with pytest.raises(pgm.DataError, match=name):
            pgm.score(NET, saved(CLEAN, name))


def test_a_blank_line_inside_one_column_is_a_missing_value(saved):
    assert_allclose(np.exp(pgm.score(NET, saved("stars\n1\n\n3\n\n"))), [0.2, 1, 0.5])


def test_cells_stay_as_typed(saved):
    net = pgm.Network({"code": {"states": ["1", "01"], "table": [0.25, 0.75]}})
    path = saved("code,flag,id,dose\n01,TRUE,007,1.50\n1,FALSE,008,2\n")
    assert_allclose(np.exp(pgm.score(net, path)), [0.75, 0.25])
    assert pgm.impute(net, path).iloc[0].tolist() == ["01", "TRUE", "007", "1.50"]
    states = pgm.fit(pgm.Network({"flag": {}, "id": {}, "dose": {}}), path).model.states
    assert dict(states) == {"flag": ("FALSE", "TRUE"), "id": ("007", "008"), "dose": ("1.50", "2")}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "\nred,1,2\n", r"t.csv:6 \(row 3\): 'wine' has an unknown state 'red'.*Valid: 'rosé'"),
        (CLEAN + ",1,cheap\n", "t.csv:5.*'price' takes numbers"),
        (CLEAN + ",1,inf\n", "t.csv:5.*finite"),
        (CLEAN + "NA,1\n", "t.csv:5: this row has 2 cells"),
        (CLEAN + '"NA,1,2\n', "t.csv:5"),
        (CLEAN.replace("9.5", "9,5"), "t.csv:2.*decimal commas"),
        (CLEAN.encode("utf-32"), "not text in UTF-8"),
        (CLEAN.replace("stars", "wine"), "'wine' is repeated"),
        (CLEAN.replace("stars", "strs"), r"'strs'.*'stars'.*ignore=\['strs'\]"),
        ("a,b\n1,2\n", "no column.*'a', 'b'.*'wine'"),
        ("\n\n", "empty"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(saved, content, message):
    with pytest.raises(pgm.DataError, match=message):
        pgm.score(NET, saved(content))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"wine": ["NA"], "stars": [1, 2]}, "'stars' has 2 values"),
        ({"wine": "NA"}, "must be a list"),
        ({"wine": {"NA", "rosé"}}, "must be a list"),
        ({"wine": [["NA"], []]}, "row 0"),
        ({"wine": pd.Series(["NA"], [1]), "stars": pd.Series([1], [2])}, "another index"),
        ({"price": pd.to_datetime(["2020-01-01"])}, "takes numbers"),
        (np.zeros(3), "name the columns"),
        (3, "not int"),
    ],
)
def test_a_bad_table_is_refused(data, message):
    with pytest.raises(pgm.DataError, match=message):
        pgm.score(NET, data)


def test_ignoring_a_column_settles_a_near_miss():
    frame = pd.DataFrame({"wine": ["NA"], "star": [9], "prices": ["low"]})
    assert_allclose(np.exp(pgm.score(NET, frame, ignore=frame.columns[1:])), [0.2])


@pytest.mark.parametrize(
    ("column", "states"),
    [
        (["b", " a", None, "?", "a"], ("a", "b")),
        (["e\u0301", "f", "é"], ("f", "é")),
        ([10, 9.0, np.nan], ("9", "10")),
        (pd.Categorical(["low"], ["low", "high"]), ("low", "high")),
        (pd.Categorical(["Aa", "AA"]), ("AA", "Aa")),
        (pl.Series(["10", "9"]), ("9", "10")),
        (pl.Series(["low"], dtype=pl.Enum(["low", "high"])), ("low", "high")),
    ],
)
def test_states_come_from_the_data(column, states):
    assert pgm.fit(pgm.Network({"v": {}}), {"v": column}).model.states["v"] == states


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (["Yes", "yes"], "both 'Yes' and 'yes'.*list the states in the model"),
        (pl.Series(["Yes", "yes"]), "both 'Yes' and 'yes'"),
        (["01", "1"], "both '01' and '1'"),
        (np.linspace(0, 1, 50), "type: gaussian"),
        ([f"id{k}" for k in range(50)], "If it is an id"),
        ([None], "is empty"),
    ],
)
def test_a_column_that_cannot_give_states_says_why(column, message):
    with pytest.raises(pgm.DataError, match=message):
        pgm.fit(pgm.Network({"v": {}}), {"v": column})


@pytest.mark.parametrize("name", ["=v", "a;b;c"])
def test_written_labels_are_no_formulas_and_read_back_the_same(tmp_path, name):
    labels = ["=1+1", "'=1+1", "+a", "-a", "@a", "-1", "-", "'a", "a", " a", 'b,"c"', "d\ne"]
    weights = np.arange(1, 13) / 78
    with (tmp_path / "t.csv").open("w", newline="") as file:
        write_csv(pd.DataFrame({name: labels}), file)
    cells = pd.read_csv(tmp_path / "t.csv", header=None)[0]
    assert [cell for cell in cells if cell[0] in "=+-@"] == ["-1", "-"]
    net = pgm.Network({name: {"states": labels, "table": weights}})
    assert_allclose(np.exp(pgm.score(net, tmp_path / "t.csv")), weights)
