"""Learning curves, from Python and from the shell."""

import json

import numpy as np
import pandas as pd
import pytest
from commands import run_pgm
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.neighbors import KNeighborsClassifier

import pgm_engine as pgm
from pgm_engine.classifiers import LearningCurves
from pgm_engine.classifiers.comparison import NAMED


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=80)
    colour = np.where(
        rng.random(80) < 0.1, None, np.array(["red", "blue", "grey"])[y + rng.integers(2, size=80)]
    )
    return pd.DataFrame(
        {"size": rng.normal(3 * y).round(2), "colour": colour, "kind": np.array(["a", "b"])[y]}
    )


def test_every_named_classifier_learns(frame):
    curves = pgm.compare(frame, "kind", NAMED.keys(), sizes=[2, 60], repeats=3)
    assert list(curves.mean) == list(NAMED) and (curves.mean.loc[60] < 0.2).all()
    assert curves.numeric == ("size",) and curves.test_rows == 20


def test_no_test_row_is_trained_on():
    rng = np.random.default_rng(0)
    noise = {"x": rng.random(200), "y": rng.integers(2, size=200)}
    curves = pgm.compare(noise, "y", {"memory": KNeighborsClassifier(1)}, sizes=[150], repeats=5)
    assert 0.4 < curves.mean.iloc[0, 0] < 0.6


def test_intervals_and_crossings():
    index = pd.MultiIndex.from_product([[10, 100, 10_000], range(3)], names=["rows", "repeat"])
    noise = np.tile([-0.01, 0, 0.01], 3)
    errors = {"flat": 0.2 + noise, "steep": np.repeat([0.4, 0.3, 0.1], 3) - noise, "twin": 0.201 - noise}
    curves = LearningCurves(pd.DataFrame(errors, index), "y", ("a", "b"), 20_000, 50, (), 1)
    assert_allclose(
        curves.table.loc[0, ["low", "high"]].tolist(),
        stats.ttest_1samp(0.2 + noise[:3], 0).confidence_interval(),
    )
    assert curves.crossings[0] == ("flat", "steep", 1000)
    assert curves.verdicts() == [
        "steep overtakes flat at about 1,000 rows",
        "flat and twin cannot be told apart",
    ]
    assert len(curves.plot().lines) == 3


def run(capsys, *arguments):
    return run_pgm(capsys, "compare", *arguments, "--target", "Kind", "--repeats", "2", "--sizes", "5,40")


def test_the_shell_gives_the_same_curves_from_a_file(frame, tmp_path, capsys):
    frame.loc[3, "kind"] = None
    frame.to_csv(tmp_path / "t.csv", sep=";", na_rep="?")
    code, out, _ = run(
        capsys, tmp_path / "t.csv", "--json", "-o", tmp_path / "o.csv", "--plot", tmp_path / "p.svg"
    )
    expected = pgm.compare(frame, "kind", sizes=[5, 40], repeats=2).table
    assert code == 0 and json.loads(out)["curves"] == expected.to_dict("records")
    assert_allclose(pd.read_csv(tmp_path / "o.csv")["error"], expected["error"])
    assert "<svg" in (tmp_path / "p.svg").read_text()
    assert "naive-bayes" in run(capsys, tmp_path / "t.csv")[1]


@pytest.mark.parametrize(
    "change, options, message",
    [
        ({"size": ["1,500", "2,500"] * 40}, [], "t.csv:2 (row 0): '1,500' in the column 'size'"),
        ({"size": [1.5, 2.5, 3.5, "big"] * 20}, [], "t.csv:5 (row 3)"),
        ({"id": range(80)}, [], "'id' only numbers the rows"),
        ({"id": [f"p{k}" for k in range(80)]}, [], "'id' looks like an id"),
        ({"kind": "a"}, [], "at least 2 classes"),
        ({}, ["-c", "logistics"], "Did you mean 'logistic'"),
        ({}, ["--plot", "curves.bmp"], ".svg"),
        ({}, ["--test-share", "0.9"], "from 2 to 8"),
    ],
)
def test_the_shell_names_what_is_wrong(frame, tmp_path, capsys, change, options, message):
    frame.assign(**change).to_csv(tmp_path / "t.csv", index=False)
    code, _, err = run(capsys, tmp_path / "t.csv", *options)
    assert code == 1 and message in err


def test_columns_can_be_ignored_or_made_categorical(frame):
    frame = frame.assign(id=range(80), code=np.arange(80) % 3)
    curves = pgm.compare(frame, "kind", "tree", sizes=[9], repeats=2, ignore="id", categorical=["code"])
    assert (curves.numeric, curves.features) == (("size",), 3)
