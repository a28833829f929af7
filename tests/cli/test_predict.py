"""Predicting new rows, which have ids and may have labels that training never saw."""

import io

import numpy as np
import pandas as pd
import pytest
from commands import run_pgm
from numpy.testing import assert_array_equal

import pgm_engine as pgm

ASIA = pgm.example("asia")


@pytest.mark.parametrize("kind", [list, np.array, pd.Categorical, pd.Series])
@pytest.mark.parametrize("copies", [1, 200])
def test_an_unseen_label_is_a_gap_only_on_request(kind, copies):
    rows = {"smoke": kind(["yes", "pipe", "no"] * copies), "xray": ["yes", "yes", 7] * copies}
    gaps = {"smoke": ["yes", None, "no"] * copies, "xray": ["yes", "yes", None] * copies}
    with pytest.raises(pgm.DataError, match=r"row 1: .*'pipe'.* unseen='missing'") as refusal:
        pgm.predict_proba(ASIA, rows, "lung")
    assert (refusal.value.column, refusal.value.value) == ("smoke", "pipe")
    assert pgm.predict_proba(ASIA, rows, "lung", unseen="missing").equals(
        pgm.predict_proba(ASIA, gaps, "lung")
    )
    small = pgm.Network({name: {"states": ["yes", "no"]} for name in rows})
    assert pgm.fit(small, rows, unseen="missing").blanked == {"pipe": copies, "7": copies}


def test_unseen_labels_in_sequences_and_beside_cuts():
    model = pgm.example("umbrella")
    assert_array_equal(pgm.score(model, ["yes", "hat"], unseen="missing"), pgm.score(model, ["yes", None]))
    ages = pgm.Network({"age": {"cuts": [40], "table": [0.25, 0.75]}})
    assert_array_equal(pgm.score(ages, {"age": [50]}, unseen="missing"), np.log(0.75))
    with pytest.raises(pgm.DataError, match="also takes numbers"):
        pgm.score(ages, {"age": ["5o"]}, unseen="missing")
    with pytest.raises(pgm.PGMError, match="unseen is 'raise' or 'missing'"):
        pgm.score(ages, {"age": [50]}, unseen=True)


def test_the_command_keeps_the_ids_and_names_the_class(tmp_path, capsys):
    pgm.save(ASIA, model := tmp_path / "asia.yaml")
    (data := tmp_path / "new.csv").write_text(
        "patient,smoke,tub,either,lung,ward\n007,pipe,no,yes,no,=A1\n1.50,no,no,no,no,b\nNA,no,yes,no,no,c\n"
    )

    def predicted(*options):
        status, out, err = run_pgm(capsys, "predict", model, data, "lung", "--impossible=blank", *options)
        return err if status else pd.read_csv(io.StringIO(out), dtype=str, na_filter=False).to_dict("list")

    assert "--unseen missing" in predicted()
    found = predicted("--unseen", "missing")
    assert list(found) == ["patient", "ward", "yes", "no", "most_probable"]
    assert found["patient"] == ["007", "1.50", "NA"] and found["ward"][0] == "'=A1"
    assert found["most_probable"] == ["yes", "no", ""]
    assert list(predicted("--unseen", "missing", "--keep", "lung"))[:2] == ["lung", "yes"]
    assert "unknown column 'id'" in predicted("--unseen", "missing", "--keep", "id")


@pytest.mark.parametrize("command", ["predict {} lung", "impute {}"])
@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("id,smoke,note\n  7, yes, a\n \nid,smoke,note\n8,no,b\n", [["  7", " a"], ["8", "b"]]),
        ("id, smoke, note\n 7, yes, a\n8, no, b\n", [["7", "a"], ["8", "b"]]),
        ('id,smoke,note\n7, yes, "a,b"\n8, no, " c"\n', [["7", "a,b"], ["8", " c"]]),
    ],
)
def test_other_columns_keep_the_leading_spaces_that_are_no_padding(saved, capsys, command, text, ids):
    pgm.save(ASIA, model := saved("", "asia.yaml"))
    name, *words = command.format(saved(text)).split()
    status, out, err = run_pgm(capsys, name, model, *words)
    assert not status, err
    assert pd.read_csv(io.StringIO(out), dtype=str)[["id", "note"]].to_numpy().tolist() == ids
