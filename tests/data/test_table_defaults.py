"""Values, findings, order and other columns all survive the reading of a table."""

import datetime as dt
import subprocess
import sys
from decimal import Decimal

import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commands import run_pgm
from numpy.testing import assert_allclose

import pgm_engine as pgm

ASIA, UMBRELLA = pgm.example("asia"), pgm.example("umbrella")
ONE = pgm.Network({"v": {}})
PAIR = pgm.Network({"v": {}, "x": {"type": "gaussian"}})
LONG_ID = 2**53 + 1


def shares(found, name="v"):
    return dict(zip(found.model.states[name], found.model.cpds[name].table.ravel(), strict=True))


@pytest.fixture
def shell(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pgm.save(ASIA, "asia.yaml")
    pgm.save(UMBRELLA, "umbrella.yaml")
    return lambda line: run_pgm(capsys, *line.split())


@pytest.mark.parametrize("form", [list, np.array, pd.Series, pl.Series, lambda x: np.array(x, "S1")])
def test_every_character_of_a_text_is_a_symbol(form, tmp_path):
    text = list("Aa a?\na ")
    found = pgm.fit(pgm.blank_hmm(1), form(text))
    assert shares(found, "y") == pytest.approx({"\n": 1 / 8, " ": 2 / 8, "?": 1 / 8, "A": 1 / 8, "a": 3 / 8})
    assert found.blanked == {}
    pgm.save(found.model, tmp_path / "m.yaml")
    assert_allclose(np.exp(pgm.score(pgm.load(tmp_path / "m.yaml"), form([" ", "?"]))), 2 / 64)


def test_a_symbol_that_the_model_lacks_is_no_gap_unless_it_is_listed():
    model = pgm.fit(pgm.blank_hmm(1), [list("ab"), list("a ")]).model
    with pytest.raises(pgm.DataError, match=r"row 1.*unknown state '\?'.*missing=\['\?'\]"):
        pgm.score(model, list("a?"))
    assert_allclose(np.exp(pgm.score(model, ["a", "?", "", None], missing="?")), 0.5)


@pytest.mark.parametrize(
    "data",
    [
        {"v": pd.Categorical(["NA", "EU", "NA", None])},
        {"v": pl.Series(["NA", "EU", "NA", None], dtype=pl.Enum(["EU", "NA"]))},
        {"v": pl.Series(["NA", "EU", "NA", None], dtype=pl.Categorical)},
        [pd.DataFrame({"v": pd.Categorical([label])}) for label in ["NA", "EU", "NA"] * 7],
        dd.from_pandas(pd.DataFrame({"v": pd.Categorical(["NA", "EU", "NA"])}), npartitions=2),
    ],
)
def test_a_declared_category_is_a_state(data):
    assert shares(pgm.fit(ONE, data)) == pytest.approx({"EU": 1 / 3, "NA": 2 / 3}, abs=1e-3)


def test_sodium_is_no_gap():
    assert pgm.fit(ONE, {"v": ["Na", "K", "NA"]}).model.states["v"] == ("K", "Na")


@pytest.mark.parametrize("repeats", [1, 150])
def test_bytes_are_text(repeats):
    found = pgm.fit(ONE, {b"v": ["é".encode(), b"y", b"y", b"NA"] * repeats})
    assert shares(found) == pytest.approx({"y": 2 / 3, "é": 1 / 3}, abs=1e-3) and found.blanked == {
        "NA": repeats
    }
    assert pgm.impute(found.model, {"v": ["é".encode(), None]})["v"].tolist() == ["é".encode(), b"y"]


@pytest.mark.parametrize("form", ["frame", "file", "dask", "files on dask"])
@pytest.mark.parametrize(
    ("missing", "states", "mean", "blanked"),
    [
        (None, ("-", "a"), -331, {"NA": 3, "?": 2}),
        (["-", -999], ("?", "NA", "a"), 3, {"-": 1, "-999": 1, "NA": 1, "?": 1}),
        ([], ("-", "?", "NA", "a"), -331, {"NA": 1, "?": 1}),
    ],
)
def test_markers_are_chosen_and_counted(tmp_path, form, missing, states, mean, blanked):
    frame = pd.DataFrame({"v": ["a", "NA", "-", "NA", "?", ""], "x": ["2", "NA", "-999.0", "?", "", "4"]})
    frame.assign(other="NA").to_csv(path := tmp_path / "t.csv", index=False)
    data = {
        "frame": frame,
        "file": path,
        "dask": dd.from_pandas(frame, 2),
        "files on dask": db.from_sequence([path]),
    }
    found = pgm.fit(PAIR, data[form], missing=missing)
    assert (found.model.states["v"], found.blanked) == (states, blanked)
    assert found.model.cpds["x"].mean == pytest.approx(mean, rel=1e-2)


@pytest.mark.parametrize("text", ["x\n1\nNA\n\nNA\n3\n", "x,y\n" + "1,1\n3,1\n" * 2000 + "NA,1\n,1\nNA,\n"])
def test_empty_cells_are_not_counted_as_a_marker(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    assert pgm.fit(pgm.Network({"x": {"type": "gaussian"}}), tmp_path / "t.csv").blanked == {"NA": 2}


def test_every_verb_takes_a_listed_marker_for_a_gap():
    net = pgm.Network({"n": {"type": "poisson", "rate": 2.5}, "v": {"states": [1, 9], "table": [0.7, 0.3]}})
    rows = pd.DataFrame({"n": [-1, 0], "v": [9, 1]})
    assert_allclose(pgm.score(net, rows, missing=[-1, 9]), [0, np.log(0.7) - 2.5])
    assert pgm.impute(net, rows, missing=[-1, 9]).to_dict("list") == {"n": [2, 0], "v": [1, 1]}
    assert_allclose(pgm.predict_proba(net, rows, "v", missing=-1), [[0.7, 0.3]] * 2)
    assert_allclose(pgm.filter(UMBRELLA, ["-"], missing="-")["rain"], 0.5)
    assert pgm.learn_structure({"v": [1, 9, 2, 9]}, missing=9, restarts=1).blanked == {"9": 2}
    evidence = pgm.marginal_likelihood(ONE, {"v": ["NA", "EU"]}, pgm.Dirichlet(1), missing=[])
    assert evidence == pytest.approx(np.log(1 / 6))
    with pytest.raises(TypeError, match="Did you mean 'missing'"):
        pgm.score(net, rows, mising=9)


@pytest.mark.parametrize(
    ("states", "cells"),
    [
        (["-1", "10"], [-1, 10]),
        (["TRUE", "FALSE"], [True, False]),
        (["01", "2"], ["01", "2"]),
        (["1", "many"], ["1", "many"]),
        (["yes", "no"], ["yes", "no"]),
    ],
)
def test_cells_have_the_type_of_their_labels(states, cells, tmp_path):
    def typed(column):
        return [(type(cell), cell) for cell in column.tolist()]

    node, first = {"states": states, "table": [1, 0]}, typed(pd.Series(cells[:1]))
    net, chain = pgm.Network({"v": node}), pgm.DynamicNetwork({"v": node})
    (tmp_path / "t.csv").write_text("v\n?\n")
    results = [pgm.sample(net, 1), pgm.sample(chain, 1), pgm.viterbi(chain, cells[:1]).states]
    results += [pgm.impute(net, data) for data in ({"v": [None]}, {"v": [np.nan]}, tmp_path / "t.csv")]
    assert [typed(frame["v"]) for frame in results] == [first] * len(results)
    assert pgm.query(net)["v"][cells[0]] == pgm.query(net)["v"][states[0]] == 1


def test_the_shell_writes_labels_as_the_model_spells_them(shell, tmp_path):
    nodes = {"b": {"states": ["TRUE", "FALSE"], "table": [1, 0]}, "n": {"states": [3, 4], "table": [1, 0]}}
    pgm.save(pgm.DynamicNetwork(nodes), "m.yaml")
    (tmp_path / "t.csv").write_text("b,n\ntrue,3\ntrue,\n")
    assert shell("viterbi m.yaml t.csv")[1] == "b,n\nTRUE,3\nTRUE,\n"
    shell("sample m.yaml 1 -o t.parquet")
    assert pq.read_table("t.parquet").to_pylist() == [{"b": True, "n": 3}]


@pytest.mark.parametrize("heading", ["xray_result", "Chest X-Ray", "dyspnoea", "hasDysp", "bro"])
def test_one_name_inside_another_is_a_near_miss(heading):
    rows = {"smoke": ["yes"], heading: ["yes"]}
    with pytest.raises(pgm.DataError, match=f"{heading!r} is not in the model"):
        pgm.predict_proba(ASIA, rows, "lung")
    assert_allclose(pgm.predict_proba(ASIA, rows, "lung", ignore=heading)["yes"], 0.1)


def test_a_short_name_is_a_near_miss_only_as_a_whole_word():
    net = pgm.Network({name: {"states": ["u"], "table": [1]} for name in ("a", "bp")})
    assert pgm.score(net, {"bp": ["u"], "date": [1]}) == 0
    with pytest.raises(pgm.DataError, match="'bp_reading'"):
        pgm.score(net, {"a": ["u"], "bp_reading": ["u"]})


def test_the_target_alone_is_no_match():
    with pytest.raises(pgm.DataError, match="only the target.*'film'"):
        pgm.predict_proba(ASIA, {"lung": ["yes"], "film": ["yes"]}, "lung")


@pytest.mark.parametrize(
    "command",
    [
        "score asia.yaml t.csv",
        "predict asia.yaml t.csv lung",
        "impute asia.yaml t.csv",
        "smooth umbrella.yaml t.csv",
        "fit umbrella.yaml t.csv",
        "compare-states umbrella.yaml t.csv 1 2 --restarts 1",
    ],
)
def test_the_shell_says_what_it_left_out(shell, tmp_path, command):
    (tmp_path / "t.csv").write_text("smoke,umbrella,film,note\nyes,yes,a,\n-,-,b,\nNA,NA,c,\nNA,NA,d,\n")
    status, _, notes = shell(f"{command} --missing - --ignore note")
    other = "umbrella" if "asia" in command else "smoke"
    assert status == 0 and notes.count(f"columns left unused: {other!r}, 'film'\n") == 1
    assert notes.count("read as missing: 'NA' in 2 cells, '-' in 1 cell\n") == 1


def test_a_named_index_is_a_column(tmp_path):
    rows = pd.DataFrame({"xray": ["yes", None], "case": [7, 8], "smoke": "yes"}).set_index(["case", "xray"])
    rows.to_parquet(tmp_path / "t.parquet")
    for data in (rows, tmp_path / "t.parquet"):
        assert_allclose(pgm.predict_proba(ASIA, data, "lung")["yes"], [0.645991, 0.1], atol=1e-6)
        filled = pgm.impute(ASIA, data)
        assert filled.index.tolist() == [(7, "yes"), (8, "no")] and list(filled) == ["smoke"]
    days = pd.Series(["yes", "no", "yes"], pd.Index(list("aba"), name="who"), name="umbrella")
    expected = pgm.score(UMBRELLA, [["yes", "yes"], ["no"]])
    for data in (days, dd.from_pandas(days.to_frame(), 1)):
        assert_allclose(pgm.score(UMBRELLA, data, sequence="who"), expected)
    table = pd.DataFrame({"case": range(4), "a": list("uuvv"), "b": list("uvuv")})
    assert set(pgm.learn_structure(table.set_index(["case", "a"]), restarts=1).model.nodes) == {"a", "b"}


DAYS = pd.date_range("2024-01-30", periods=4)
SEEN = ["no", "no", "yes", "yes"]


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"umbrella": SEEN}, DAYS),
        pd.DataFrame({"umbrella": SEEN}, DAYS.tz_localize("Asia/Tokyo").rename("seen")),
        pd.DataFrame({"umbrella": SEEN}, DAYS.to_period()),
        pd.DataFrame({"umbrella": SEEN}, DAYS - DAYS[0]),
        pd.DataFrame({"umbrella": SEEN}, DAYS.date),
        pd.DataFrame({"umbrella": SEEN}, pd.Index(range(2000, 2004), name="Year")),
        pd.DataFrame({"umbrella": SEEN}, pd.MultiIndex.from_product([["here"], DAYS])),
        pd.DataFrame({"umbrella": SEEN, "when": DAYS}),
        pd.DataFrame({"umbrella": SEEN, "day": list("1234")}),
        pd.DataFrame({"umbrella": SEEN, "time": ["9:30", "10:00", "10:30", "11:00"]}),
        *(
            pd.DataFrame({"umbrella": SEEN, "when": DAYS.strftime(form)})
            for form in ("%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d %b %Y")
        ),
    ],
)
def test_newest_first_is_refused(frame):
    assert_allclose(pgm.score(UMBRELLA, frame), pgm.score(UMBRELLA, SEEN))
    with pytest.raises(pgm.DataError, match="time runs backward"):
        pgm.forecast(UMBRELLA, frame[::-1], 1)


def test_time_is_judged_within_each_sequence(shell):
    frame = pd.DataFrame({"umbrella": SEEN, "who": list("abab"), "date": DAYS[[2, 0, 3, 1]]})
    frame = frame.assign(born=DAYS[[1, 0, 0, 1]], day=[31, 1, 1, 2])
    assert_allclose(pgm.score(UMBRELLA, frame, sequence="who"), pgm.score(UMBRELLA, [["no", "yes"]] * 2))
    frame.to_csv("t.csv", index=False)
    assert (
        "t.csv:3 (row 1): time runs backward in the column 'date'" in shell("smooth umbrella.yaml t.csv")[2]
    )
    assert shell("smooth umbrella.yaml t.csv --ignore date")[0] == 0
    long = pd.DataFrame({"umbrella": "no", "date": pd.date_range("2000", periods=5000).astype(str)})
    with pytest.raises(pgm.DataError, match="time runs backward"):
        pgm.score(UMBRELLA, long[::-1])


def test_a_month_s_end_and_lists_are_no_signs_of_disorder():
    days = {"umbrella": ["no", "no"], "day": [31, 1], "time": [[2], [1]], "seq": [[1], [1]]}
    assert_allclose(pgm.score(UMBRELLA, pd.DataFrame(days)), pgm.score(UMBRELLA, ["no", "no"]))


def test_an_unused_sequence_column_is_refused():
    two = pgm.sample(UMBRELLA, 3, sequences=2, seed=0)
    for data in (two, two.set_index("sequence"), dd.from_pandas(two, 1)):
        with pytest.raises(pgm.DataError, match="changes here.*sequence='sequence'"):
            pgm.fit(UMBRELLA, data)
    expected = pgm.score(UMBRELLA, two, sequence="sequence")
    assert_allclose(pgm.score(UMBRELLA, two, lengths=[3, 3]), expected)
    assert_allclose(pgm.score(UMBRELLA, [two[:3], two[3:]]), expected)
    assert len(pgm.score(UMBRELLA, two, ignore="sequence")) == 1


def test_two_spellings_of_an_id_do_not_split_a_sequence():
    frame = pd.DataFrame({"umbrella": SEEN, "who": ["Ann", "Ann", "ann", "ann"]})
    for data in (frame, dd.from_pandas(frame, 2)):
        for verb in (pgm.score, pgm.fit):
            with pytest.raises(pgm.DataError, match="'Ann' and 'ann'"):
                verb(UMBRELLA, data, sequence="who")
    same = {"umbrella": SEEN, "who": ["Zoë", "Zoe\u0308", " Zoë", "Zoë".encode()]}
    assert_allclose(pgm.score(UMBRELLA, same, sequence="who"), pgm.score(UMBRELLA, SEEN))


def test_dask_labels_the_scores_of_sequences():
    frame = pgm.sample(UMBRELLA, 4, sequences=9, seed=0).assign(step=list(range(4)) * 9)
    shuffled = dd.from_pandas(frame, 4).shuffle("sequence")
    scores = pgm.score(
        UMBRELLA, shuffled.map_partitions(lambda p: p.sort_values("step")), sequence="sequence"
    )
    assert (scores.index.name, scores.index.tolist()) == ("sequence", list(range(9)))
    assert_allclose(scores, pgm.score(UMBRELLA, frame, sequence="sequence"))
    with pytest.raises(pgm.DataError, match="time runs backward in the column 'step'"):
        pgm.score(
            UMBRELLA, shuffled.map_partitions(lambda p: p.sample(frac=1, random_state=0)), sequence="sequence"
        )


OTHERS = {
    "account": pa.array([LONG_ID, None]),
    "when": pa.array([dt.datetime(2024, 1, 1, 12), None], pa.timestamp("us", "Asia/Tokyo")),
    "owner": pa.array([{"id": LONG_ID, "name": "a"}, {"id": None, "name": "b"}]),
    "visits": pa.array([[LONG_ID, None], [1, 2]]),
    "price": pa.array([Decimal("0.10"), None]),
    "flag": pa.array([True, None]),
    "text": pa.array(["NA", None]),
}
TABLE = pa.table(OTHERS | {"smoke": ["no", None], "xray": ["no", "yes"]})


@pytest.mark.parametrize(
    "form", [lambda t: t, pl.from_arrow, lambda t: t.to_pydict(), lambda t: t.to_pylist()]
)
def test_impute_returns_other_columns_whole(form):
    filled = pgm.impute(ASIA, form(TABLE))
    assert filled["smoke"].tolist() == ["no", "yes"]
    assert str(filled["when"][0]) == "2024-01-01 21:00:00+09:00"
    for name, cells in OTHERS.items():
        assert pa.array(filled[name], cells.type).equals(cells), name


def test_the_shell_keeps_a_parquet_file_s_types_and_index(shell, tmp_path):
    table = TABLE.append_column("tags", pa.array([[("a", 1)], []], pa.map_(pa.string(), pa.int8())))
    pq.write_table(table, "in.parquet")
    shell("impute asia.yaml in.parquet -o out.parquet")
    expected = pq.read_table("in.parquet").set_column(len(OTHERS), "smoke", [["no", "yes"]])
    assert pq.read_table("out.parquet").equals(expected)
    assert (
        shell("impute asia.yaml in.parquet")[1].split("\n")[1].startswith(f"{LONG_ID},2024-01-01 21:00:00+09")
    )

    frame = pd.DataFrame({"smoke": ["no", None], "xray": ["no", "yes"]}, pd.Index(["p", "q"], name="case"))
    frame.to_parquet("in.parquet")
    shell("impute asia.yaml in.parquet -o out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), frame.fillna("yes"))
    assert shell("impute asia.yaml in.parquet")[1] == "case,smoke,xray\np,no,no\nq,yes,yes\n"


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such paths")
@pytest.mark.parametrize("target", ["/dev/stdout", "/dev/fd/{}"])
def test_writing_to_a_stream_keeps_the_log_behind_it(shell, tmp_path, target):
    (tmp_path / "log").write_text("earlier\n")
    with open("log", "a") as log:
        command = [sys.executable, "-m", "pgm_engine", "sample", "asia.yaml", "2", "-o"]
        stdout = log if "stdout" in target else None
        subprocess.run(
            [*command, target.format(log.fileno())], stdout=stdout, pass_fds=[log.fileno()], check=True
        )
        log.write("later\n")
    lines = (tmp_path / "log").read_text().split()
    assert (len(lines), lines[0], lines[1][:5], lines[-1]) == (5, "earlier", "asia,", "later")


@pytest.mark.parametrize("width", [1, 2])
def test_a_three_dimensional_array_is_a_batch_of_sequences(width):
    batch = np.random.default_rng(0).normal(size=(3, 5, width))
    blank = pgm.blank_hmm(1, "gaussian", **({"columns": 2} if width == 2 else {}))
    model = pgm.fit(blank, batch).model
    assert_allclose(np.ravel(model.cpds["y"].mean), batch.mean(axis=(0, 1)))
    assert_allclose(pgm.score(model, batch), [pgm.score(model, one)[0] for one in batch])


@pytest.mark.parametrize("form", [np.array, np.ndarray.tolist])
def test_a_two_dimensional_array_suits_learn_structure(form):
    rows = form(np.array([[0, 0, 0], [0, 1, 0], [1, 0, 1], [1, 1, 1]] * 20))
    model = pgm.learn_structure(rows, restarts=1).model
    assert [set(arc) for arc in model.graph.edges] == [{"x0", "x2"}]
    assert_allclose(np.exp(pgm.score(model, rows)), 0.25, atol=0.02)
