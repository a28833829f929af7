"""Numbers fall into the intervals of a node with `cuts`, wherever a label may stand."""

from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from commands import run_pgm
from numpy.testing import assert_allclose

import pgm_engine as pgm
from pgm_engine.classifiers import NetworkClassifier

PRIOR = np.array([0.5, 0.3, 0.2, 1])
"""By code, so that a missing value's is 1."""


def dosed(cuts=(-5, 0.7), **fields):
    ill = {"states": ["yes", "no"], "parents": ["dose"], "table": [[0.1, 0.9], [0.4, 0.6], [0.9, 0.1]]}
    return pgm.Network({"dose": dict(cuts=list(cuts), table=PRIOR[:3], **fields), "ill": ill})


NET = dosed()
LOW, MIDDLE, HIGH = NET.states["dose"]


def assert_codes(data, codes, net=NET, **options):
    assert_allclose(np.exp(pgm.score(net, data, **options)), PRIOR[codes])


def test_a_number_in_evidence_and_interventions():
    assert (LOW, MIDDLE, HIGH) == ("below -5", "-5 to 0.7", "0.7 and above")
    values = [-np.inf, -5.01, -5, "0.69", Decimal("0.7"), np.float32(0.7), 10**400, MIDDLE, np.nan]
    for value, code in zip(values, [0, 0, 1, 1, 2, 2, 2, 1, -1], strict=True):
        assert np.exp(pgm.query(NET, evidence={"dose": value}).log_evidence) == pytest.approx(PRIOR[code])
    assert pgm.query(NET, "ill", do={"dose": 0})["ill"]["yes"] == pytest.approx(0.4)
    assert np.exp(pgm.query(NET, evidence={"dose": [-9, HIGH]}).log_evidence) == pytest.approx(0.7)
    for wrong in (True, "much", "1_0", "0,5"):
        with pytest.raises(pgm.DataError, match=r"unknown state.*also takes numbers"):
            pgm.query(NET, evidence={"dose": wrong})


def test_a_position_is_not_taken_for_a_measurement():
    with pytest.raises(pgm.PGMError, match="unknown state 1"):
        pgm.query(NET)["dose"][1]
    with pytest.raises(pgm.DataError, match="unknown state of 'dose'"):
        pgm.query(NET, likelihood={"dose": {0: 1, 1: 2}})


NUMBERS, CODES = [-6, -5, 0.5, 0.7, np.inf, None], [0, 1, 1, 2, 2, -1]
COLUMNS = {
    "list": lambda x: x,
    "float32": lambda x: np.array(x, np.float32),
    "nullable": lambda x: pd.Series(x, dtype="Float32"),
    "category": lambda x: pd.Series(x, dtype="float32").astype("category"),
    "text": lambda x: pd.Series([v and str(v) for v in x], dtype="string"),
    "arrow": lambda x: pa.array(x, pa.float32()),
    "arrow type": lambda x: pd.Series(x, dtype="float32[pyarrow]"),
    "polars": lambda x: pl.Series(x, dtype=pl.Float32, strict=False),
    "mixed": lambda x: [MIDDLE if v == 0.5 else v for v in x],
}


@pytest.mark.parametrize("repeats", [1, 50])
@pytest.mark.parametrize("kind", COLUMNS)
def test_every_kind_of_column_is_read_and_filled(kind, repeats):
    data = {"dose": COLUMNS[kind](NUMBERS * repeats)}
    assert_codes(data, CODES * repeats)
    filled = pgm.impute(NET, data | {"ill": ["yes"] * 6 * repeats})["dose"]
    assert filled.iloc[5] == HIGH and [float(x) for x in filled.iloc[[0, 3]]] == pytest.approx([-6, 0.7])
    assert_codes({"dose": filled}, [*CODES[:5], 2] * repeats)


def test_many_numbers_agree_with_pandas():
    x = np.random.default_rng(0).normal(-2, 4, 20_000).round(1)
    codes = pd.cut(x, [-np.inf, -5, 0.7, np.inf], right=False).codes
    assert_codes({"dose": x}, codes)
    assert_codes({"dose": pd.array([-7, 0, None, 1], "Int8")}, [0, 1, -1, 2])
    blank = pgm.Network({"dose": {"cuts": [-5, 0.7]}})
    for data in (x, dd.from_pandas(pd.DataFrame({"dose": x}), 2)):
        assert_allclose(pgm.fit(blank, data).model.cpds["dose"].table, np.bincount(codes) / len(x))


def test_markers_and_faults_in_a_column():
    assert_codes({"dose": np.array([-999, 3.0])}, [-1, 2], missing=-999)
    with pytest.raises(pgm.DataError, match="row 2: 'dose' has an unknown state 'much'"):
        pgm.score(NET, {"dose": [1, LOW, "much"]})


@pytest.mark.parametrize(
    "text",
    [
        "dose,ill\n-6,\n0.5,\n0.7,\n1200,\nNA,\n",
        "dose;ill\n-6;\n0,5;\n0,7;\n1.200,5;\n?;\n",
        'dose,ill\n-6,\n"0,5",\n"0,7",\n1200,\n"NA",\n',
        "dose;ill\nbelow -5;\n'-5 to 0.7;\n0,7;\n1200;\nNA;\n",
        "dose,ill\n-6,\n'-5 to 0.7,\n0.7,\n0.7 AND ABOVE,\nNA,\n",
    ],
)
def test_a_file_is_read_and_filled(text, tmp_path, capsys):
    (data := tmp_path / "d.csv").write_text(text)
    pgm.save(NET, model := tmp_path / "m.yaml")
    assert_codes(data, [0, 1, 2, 2, -1])
    assert float(pgm.impute(NET, data)["dose"][2]) == 0.7
    for output in (tmp_path / "filled.csv", tmp_path / "filled.parquet"):
        assert run_pgm(capsys, "impute", model, data, "-o", output)[0] == 0
        assert_codes(output, [0, 1, 2, 2, 0], ignore=["ill"])


def test_a_number_in_a_file_keeps_its_last_digit(tmp_path):
    cuts = np.sort(np.random.default_rng(0).random(100))
    weights = np.arange(1, 102) / 5151
    net, frame = pgm.Network({"x": {"cuts": cuts, "table": weights}}), pd.DataFrame({"x": cuts})
    frame.to_csv(tmp_path / "d.csv", index=False)
    assert_allclose(np.exp(pgm.score(net, tmp_path / "d.csv")), weights[1:])


def test_workbooks_parquet_and_the_shell(tmp_path, capsys):
    frame = pd.DataFrame({"dose": [-6, 0.7, None], "ill": "yes"})
    frame.to_excel(tmp_path / "d.xlsx", index=False)
    assert_codes(tmp_path / "d.xlsx", [0, 2, -1], ignore=["ill"])
    frame.to_parquet(data := tmp_path / "d.parquet")
    pgm.save(NET, model := tmp_path / "m.yaml")
    run_pgm(capsys, "impute", model, data, "-o", tmp_path / "filled.parquet")
    assert pd.read_parquet(tmp_path / "filled.parquet")["dose"].tolist() == ["-6.0", "0.7", HIGH]
    assert "0.4000" in run_pgm(capsys, "query", model, "ill", "-e", "dose=-2.5")[1]
    assert "one number or several" in run_pgm(capsys, "query", model, "-e", "dose=0,5")[2]


def test_labels_that_are_numbers_must_lie_in_their_intervals():
    with pytest.raises(pgm.ModelError, match=r"'2' is a number outside its own interval, 10 to 20"):
        dosed([10, 20], states=[1, 2, 3])
    net = dosed([10, 20], states=[5, 15, 25])
    rows = pgm.sample(net, 30, seed=0)[["dose"]]
    assert_codes(rows, rows["dose"].cat.codes, net)
    assert pgm.impute(net, {"dose": np.array([11.5, np.nan])})["dose"].tolist() == [11.5, 5]


def test_cuts_out_of_order_have_a_place(tmp_path):
    (tmp_path / "m.yaml").write_text("nodes:\n  age:\n    cuts: [65, 40]\n")
    with pytest.raises(pgm.ModelError, match=r"m.yaml:3.*'age'.*40 follows 65"):
        pgm.load(tmp_path / "m.yaml")


def test_new_cuts_rename_the_intervals_that_were_named_after_the_old():
    moved = NET.with_node("dose", cuts=[1, 2])
    assert moved.states["dose"] == ("below 1", "1 to 2", "2 and above")
    assert pgm.query(moved, "ill", {"dose": 1})["ill"]["yes"] == pytest.approx(0.4)
    noisy = NET.with_node(
        "hot", type="noisy_or", states=["y", "n"], parents=["dose"], causes={"dose": {HIGH: 0.8}}
    )
    assert pgm.query(noisy.with_node("dose", cuts=[1, 2]), "hot", {"dose": 2})["hot"]["y"] == pytest.approx(
        0.8
    )
    named = dosed(states=["a", "b", "c"])
    assert named.with_node("dose", cuts=[1, 2]).states["dose"] == ("a", "b", "c")
    assert NET.with_node("dose", cuts=None).states == NET.states
    with pytest.raises(pgm.ModelError, match="order cannot change"):
        named.with_node("dose", states=["c", "b", "a"])
    assert NET.with_node("again", same_as="dose").nodes["again"].cuts == (-5, 0.7)


def test_sequences_of_every_kind_take_numbers():
    rows, numbers, labels = [[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]], [-9, 0, 0.7, 3], [LOW, MIDDLE, HIGH, HIGH]
    dose = {"cuts": [-5, 0.7], "label": "Dose", "position": [1, 2]}
    moves = {"a": 0.4, "b": 0.6}
    states = {s: {"emit": {"dose": row}, "next": moves} for s, row in zip("ab", rows, strict=True)}
    nested = pgm.HierarchicalHMM("m", {"dose": dose}, {"m": {"start": moves, "states": states}})
    expected = np.log(np.array([0.4, 0.6]) @ rows)[[0, 1, 2, 2]].sum()
    flat = pgm.flatten(nested)
    for model in (nested, flat, pgm.to_dbn(nested), pgm.from_dict(pgm.to_dict(nested))):
        assert model.nodes["dose"].label == "Dose"
        for data in (np.array(numbers), {"dose": labels}):
            assert pgm.smooth(model, data).log_likelihood == pytest.approx(expected)
    stream = pgm.OnlineFilter(flat)
    assert [stream.update({"dose": x}) for x in numbers][-1].log_evidence == pytest.approx(expected)
    unrolled = pgm.unroll(flat.with_node("dose", position=[1, 2]), 4)
    assert (unrolled.nodes["dose@1"].label, unrolled.nodes["dose@1"].position) == ("Dose@1", ())
    found = pgm.query(unrolled, evidence={f"dose@{t}": x for t, x in enumerate(numbers)})
    assert found.log_evidence == pytest.approx(expected)
    assert nested.with_nodes({"dose": {"cuts": [1, 2]}}).states["dose"][1] == "1 to 2"


def test_inputs_markov_networks_and_classifiers_take_numbers():
    ill = {"states": ["yes", "no"], "parents": ["dose"], "table": [[1, 0], [0, 1]]}
    for kind in (pgm.Network, pgm.DynamicNetwork):
        model = kind({"dose": {"input": True, "cuts": [1]}, "ill": ill})
        assert pgm.sample(model, inputs={"dose": [0.5, 1]})["ill"].tolist() == ["yes", "no"]
    markov = pgm.MarkovNetwork({"x": {"cuts": [1], "label": "X"}}, [{"scope": ["x"], "table": [2, 3]}])
    assert_allclose(pgm.query(pgm.from_dict(pgm.to_dict(markov)), evidence={"x": 7}).log_evidence, np.log(3))
    X = np.array([[-9], [-7], [0], [0.1], [2], [3]], np.float32)
    fitted = NetworkClassifier(NET, "ill").fit(X, ["no"] * 4 + ["yes"] * 2)
    assert fitted.predict(np.array([[0.69], [0.7]], np.float32)).tolist() == ["no", "yes"]
