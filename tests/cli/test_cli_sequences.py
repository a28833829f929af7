"""The commands on sequences, against the verbs that they call."""

import io
from pathlib import Path

import pandas as pd
import pytest
from commands import run_pgm
from numpy.testing import assert_allclose

import pgm_engine as pgm

DAYS = "guard,umbrella\nzed,yes\namy,no\nzed,\namy,no\nzed,yes\n"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder of examples. Returns what it prints, or if it `fails`, its complaint."""
    monkeypatch.chdir(tmp_path)
    for name in ("umbrella", "regimes", "workout", "phrases"):
        pgm.save(pgm.example(name), f"{name}.yaml")
    Path("days.csv").write_text(DAYS)

    def command(line, fails=False):
        status, out, err = run_pgm(capsys, *line.split())
        assert bool(status) == fails, err
        return " ".join(err.split()) if fails else out

    return command


def table(text):
    return pd.read_csv(io.StringIO(text))


@pytest.mark.parametrize("verb", ["filter", "smooth"])
def test_posteriors_line_up_with_the_input(run, verb):
    found = table(run(f"{verb} umbrella.yaml days.csv --sequence guard"))
    expected = getattr(pgm, verb)(pgm.example("umbrella"), "days.csv", sequence="guard")["rain"]
    assert list(found) == ["guard", "rain=yes", "rain=no"]
    assert found["guard"].equals(table(DAYS)["guard"])
    assert_allclose(found.iloc[:, 1:], expected)


def test_targets_choose_the_columns(run):
    assert list(table(run("smooth umbrella.yaml days.csv umbrella"))) == ["umbrella=yes", "umbrella=no"]
    assert "Did you mean 'rain'" in run("smooth umbrella.yaml days.csv rian", fails=True)


def test_paths(run):
    best = table(run("viterbi umbrella.yaml days.csv --sequence guard"))
    assert best["rain"].tolist() == ["yes", "no", "yes", "no", "yes"]
    assert best["umbrella"].isna().tolist() == [False, False, True, False, False]
    assert (
        table(run("viterbi umbrella.yaml days.csv --top 3"))["rank"].tolist() == [1] * 5 + [2] * 5 + [3] * 5
    )
    drawn = table(run("sample-paths umbrella.yaml days.csv 2 --sequence guard --seed 0"))
    assert drawn["draw"].tolist() == [0] * 5 + [1] * 5
    assert drawn["guard"].tolist() == table(DAYS)["guard"].tolist() * 2


def test_forecast_and_score_name_each_sequence(run):
    ahead = table(run("forecast umbrella.yaml days.csv 2 --sequence guard"))
    assert ahead[["guard", "step"]].to_numpy().tolist() == [["zed", 3], ["zed", 4], ["amy", 2], ["amy", 3]]
    assert table(run("score umbrella.yaml days.csv --sequence guard"))["guard"].tolist() == ["zed", "amy"]
    Path("returns.csv").write_text("return\n0.1\n\n-3\n")
    ahead = table(run("forecast regimes.yaml returns.csv 1 return"))
    expected = pgm.forecast(pgm.example("regimes"), [0.1, None, -3], 1)["return"]
    assert_allclose(ahead[["step", "return mean", "return variance"]], expected.reset_index())


def test_a_hierarchy_is_sampled_parsed_and_fitted(run):
    run("sample workout.yaml --sequences 3 --seed 0 -o runs.csv")
    model = pgm.example("workout")
    tree = pgm.parse(model, "runs.csv", sequence="sequence").tree()
    assert run("parse workout.yaml runs.csv --sequence sequence").rstrip() == tree
    assert "'state', 'level1', 'level2' will be taken as known" in run(
        "filter workout.yaml runs.csv", fails=True
    )
    run("parse workout.yaml runs.csv --sequence sequence -o parsed.csv")
    assert pd.read_csv("parsed.csv")["state"].equals(pd.read_csv("runs.csv")["state"])
    run("fit workout.yaml runs.csv --sequence sequence -o fitted.yaml")
    assert pgm.load("fitted.yaml").machines.keys() == model.machines.keys()


@pytest.mark.parametrize(
    ("line", "verb"),
    [
        ("flatten phrases.yaml", lambda: pgm.flatten(pgm.example("phrases"))),
        ("to-dbn workout.yaml", lambda: pgm.to_dbn(pgm.example("workout"))),
        ("unroll umbrella.yaml 3", lambda: pgm.unroll(pgm.example("umbrella"), 3)),
    ],
)
def test_conversions_write_a_model(run, line, verb):
    Path("out.yaml").write_text(run(line))
    assert pgm.load("out.yaml") == verb()


def test_check_says_why_the_flat_model_differs_in_size(run):
    report = " ".join(run("check phrases.yaml").split())
    assert all(
        part in report for part in ("states 14", "18, which is 1.29 times", "ma x4", "calling states vanish")
    )


def test_refusals_name_the_place_and_spare_the_input(run):
    Path("short.csv").write_text("pulse\n80\n120\n")
    assert "short.csv:3 (row 1): the sequence stops at step 1" in run(
        "parse workout.yaml short.csv", fails=True
    )
    assert "use viterbi" in run("parse umbrella.yaml days.csv", fails=True)
    assert "days.csv" in run("smooth umbrella.yaml days.csv -o days.csv", fails=True)
    assert Path("days.csv").read_text() == DAYS


def test_regimes_are_found_from_the_shell_alone(run):
    run("sample regimes.yaml 1000 --seed 0 -o series.csv")
    run("blank-hmm 5 gaussian return -o blank.yaml")
    assert "--force" in run("blank-hmm 2 poisson visits -o blank.yaml", fails=True)
    report = run("compare-states blank.yaml series.csv 1 2 --restarts 2 -o best.yaml").splitlines()
    expected = pgm.fit(pgm.blank_hmm(2, "gaussian", observed="return"), "series.csv", restarts=2)
    assert f"{expected.bic:,.2f}" in report[2] and report[2].endswith("lowest BIC")
    assert_allclose(pgm.load("best.yaml").cpds["return"].variance, expected.model.cpds["return"].variance)


def test_a_blank_hmm_takes_several_columns_only_if_gaussian(run):
    run("blank-hmm 2 gaussian a b --covariance diagonal -o blank.yaml")
    model = pgm.load("blank.yaml")
    assert (model.nodes["y"].data_columns, model.cpds["y"].form) == (("a", "b"), "diagonal")
    assert "one column" in run("blank-hmm 2 poisson a b", fails=True)
