"""The shell gives the verbs' answers, and its refusals name its own options."""

import io
import json
import os
import select
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from commands import run_pgm
from numpy.testing import assert_allclose

import pgm_engine as pgm
from pgm_engine.cli import COMMANDS

ASIA = pgm.example("asia")
CLINIC = pgm.example("latent_class")
PGM = [sys.executable, "-m", "pgm_engine"]


@pytest.fixture
def shell(tmp_path, monkeypatch, capsys):
    """Runs a line in a folder with two models, and returns its output, or if it is to fail, its message."""
    monkeypatch.chdir(tmp_path)
    pgm.save(ASIA, "asia.yaml")
    pgm.save(CLINIC, "clinic.yaml")

    def run(line, status=0):
        code, out, err = run_pgm(capsys, *shlex.split(line))
        assert code == status, err
        return err if status else json.loads(out) if "--json" in line else out

    return run


def test_questions_about_one_case(shell):
    words = "-e xray=yes -e dysp=yes,no -l smoke=3,1 --do asia=yes --json"
    given = {"evidence": {"xray": "yes"}, "likelihood": {"smoke": [3, 1]}, "do": {"asia": "yes"}}
    found, expected = shell(f"query asia.yaml lung {words}"), pgm.query(ASIA, "lung", **given)
    assert found["log_evidence"] == pytest.approx(expected.log_evidence)
    assert found["marginals"] == {"lung": pytest.approx(dict(expected["lung"]))}
    joint = pgm.joint(ASIA, ["tub", "lung"], **given)
    assert_allclose(shell(f"joint asia.yaml tub lung {words}")["probabilities"], joint.probabilities)
    assert shell(f"mpe asia.yaml {words}")["assignment"] == pgm.mpe(ASIA, **given).assignment


def test_the_printed_tables(shell):
    lines = [line.split() for line in shell("query asia.yaml lung xray -e xray=yes").splitlines()]
    assert lines[0][:3] == ["lung", "yes", "0.4887"] and lines[0][3].count("█") == 11
    assert lines[2] == ["xray", "yes", "observed"]
    assert "mean  38.1  variance 0.64" in shell("query clinic.yaml temperature --do condition=ill")
    assert "6, with 40 cells" in shell("check asia.yaml")
    assert shell("--version") == f"pgm {pgm.__version__}\n"


@pytest.mark.parametrize("command", [name for _, _, names in COMMANDS for name in names.split()])
def test_every_command_has_help(shell, command):
    assert f"pgm {command}" in shell(f"{command} --help")


def test_examples_are_listed_and_written_but_replace_nothing(shell):
    assert [line.split()[0] for line in shell("examples").splitlines()] == list(pgm.examples())
    shell("examples burglary -o b.yaml")
    assert "--force" in shell("examples asia -o b.yaml", 1)
    assert pgm.load("b.yaml") == pgm.example("burglary")


@pytest.mark.parametrize("name", ["rows.csv", "rows.tsv", "rows.csv.gz", "rows.parquet"])
def test_a_sample_is_scored_predicted_and_fitted_as_in_python(shell, name):
    rows = pgm.sample(CLINIC, 300, seed=1)
    shell(f"sample clinic.yaml 300 --seed 1 -o {name}")
    scores = pd.read_csv(io.StringIO(shell(f"score clinic.yaml {name}")))
    assert_allclose(scores["log_probability"], pgm.score(CLINIC, rows))
    predicted = pd.read_csv(io.StringIO(shell(f"predict clinic.yaml {name} condition")))
    assert_allclose(predicted.drop(columns="most_probable"), pgm.predict_proba(CLINIC, rows, "condition"))
    shell(f"fit clinic.yaml {name} --prior bdeu:6 -o fitted.yaml")
    assert_allclose(
        pgm.load("fitted.yaml").cpds["scan"].table,
        pgm.fit(CLINIC, rows, pgm.BDeu(6)).model.cpds["scan"].table,
    )
    assert "      healthy: [" in Path("fitted.yaml").read_text()


def test_impute_changes_only_the_gaps(shell):
    Path("t.csv").write_text("id,ok,condition,temperature\n007,TRUE,ILL,?\n008,FALSE,,36.50\n")
    assert (
        shell("impute clinic.yaml t.csv")
        == "id,ok,condition,temperature\n007,TRUE,ILL,38.1\n008,FALSE,healthy,36.50\n"
    )
    shell("impute clinic.yaml t.csv -o t.parquet")
    assert pd.read_parquet("t.parquet")["temperature"].tolist() == [38.1, 36.5]


def test_no_output_replaces_an_input_unless_asked(shell):
    Path("t.csv").write_text("lung,either\nyes,\n")
    for line in ("impute asia.yaml t.csv -o ./t.csv", "fit asia.yaml t.csv -o asia.yaml"):
        assert "--force" in shell(line, 1)
    assert Path("t.csv").read_text() == "lung,either\nyes,\n"
    shell("impute asia.yaml t.csv -o t.csv --force")
    assert Path("t.csv").read_text() == "lung,either\nyes,yes\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("query asia.yaml lnug", "Did you mean 'lung'"),
        ("query asia.yaml -e xray", "NAME=VALUE"),
        ("query asia.yaml -e lung=yes -e either=no", "probability zero"),
        ("query absent.yaml", "absent.yaml: No such file"),
        ("query asia.yaml --memory-limit 1", "raise --memory-limit. For an estimate"),
        ("query asia.yaml --samples 5", "add --method sampling"),
        ("fit asia.yaml t.csv", "pass --fresh to"),
        ("fit asia.yaml t.csv --prior 0.5", "use --estimate mean"),
        ("fit asia.yaml t.csv --prior flat", "--prior is a number"),
        ("fit asia.yaml t.csv -o fitted.txt", "unknown model file extension"),
        ("impute asia.yaml t.csv", "t.csv:2 (row 0)"),
        ("predict asia.yaml t.csv smoke", "pass --impossible blank"),
        ("score asia.yaml typo.csv", "--ignore 'x ray'"),
        ("score asia.yaml t.csv -o no/out.csv", "there is no folder"),
        ("score asia.yaml t.csv -o out.xlsx", "is written as .csv"),
        ("learn-structure absent.csv -o out.txt", "model file extension"),
        ("arc-strength absent.csv --model out.txt", "model file extension"),
        ("arc-strength absent.csv -o out.xlsx", "is written as .csv"),
        ("arc-strength t.csv -o out.svg --picture out.svg", "named for two outputs"),
    ],
)
def test_a_refusal_is_one_message_in_the_shell_s_words(shell, line, message):
    Path("t.csv").write_text("asia,tub,smoke,lung,bronc,either,xray,dysp\n,,,yes,,no,,\n")
    Path("typo.csv").write_text("lung,x ray\nyes,no\n")
    printed = shell(line, 1)
    assert printed.startswith("error: ") and printed.count("\n") == 1 and message in printed


def test_labels_cannot_drive_the_terminal(shell):
    pgm.save(pgm.Network({"[red]v": {"states": ["\x1b[2J", "a=b,c"], "table": [0.5, 0.5]}}), "odd.yaml")
    assert shell("query odd.yaml").startswith("[red]v  \\x1b[2J")
    assert shell("mpe odd.yaml -e [red]v=a=b,c --json")["assignment"] == {"[red]v": "a=b,c"}


def test_accents_survive_an_ascii_locale_and_a_query_loads_no_heavy_library(shell):
    pgm.save(pgm.Network({"café": {"states": ["crème"], "table": [1]}}), "odd.yaml")
    environment = os.environ | {"PYTHONIOENCODING": "ascii", "PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run([*PGM, "query", "odd.yaml"], capture_output=True, env=environment, check=True)
    assert done.stdout.decode().startswith("café  crème  1.0000")
    loaded = {line.split()[-1] for line in done.stderr.decode().splitlines()}
    assert "numpy" in loaded and not loaded & {"numba", "pandas", "networkx", "scipy"}


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_a_long_fit_shows_a_bar_and_ctrl_c_keeps_the_best_so_far(shell):
    shell("sample clinic.yaml 500 --seed 0 -o rows.csv")
    line = "fit clinic.yaml rows.csv --ignore condition --tol 0 --max-iter 99999999 -o fitted.yaml"
    screen, terminal = os.openpty()
    with subprocess.Popen(
        [*PGM, *line.split()], stderr=terminal, env=os.environ | {"TERM": "xterm"}
    ) as process:
        try:
            shown = b""
            while b"log-likelihood" not in shown and select.select([screen], [], [], 120)[0]:
                shown += os.read(screen, 4096)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
        finally:
            process.kill()
            os.close(screen)
            os.close(terminal)
    assert b"EM: log-likelihood" in shown and not Path("fitted.yaml").exists()
    assert_allclose(pgm.load("interrupted-fitted.yaml").cpds["temperature"].mean, [36.8, 38.1], atol=0.3)


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("query asia.yaml lung -e xray=yes,smoke=no", "more than one finding"),
        ("predict asia.yaml rows.csv", "the variable to predict"),
        ("fit rows.csv asia.yaml", "rows.csv is a table"),
        ("fit asia.yaml rows.csv --engine bogus", "unknown engine 'bogus'"),
        ("score asia.yaml rows.csv --engine bogus", "unknown engine 'bogus'"),
        ("score asia.yaml rows.csv --engine hmm", "--engine hmm is for sequences"),
    ],
)
def test_common_slips_are_named(shell, line, advice):
    shell("sample asia.yaml 5 --seed 0 -o rows.csv")
    assert advice in shell(line, status=1)


def test_a_spreadsheet_s_not_available_is_no_state(shell):
    Path("blank.yaml").write_text("nodes: {smoker: {}, age: {type: gaussian}}")
    Path("rows.csv").write_text("smoker,age\nyes,#N/A\nN/A,30\nno,n/a\nno,50\n")
    shell("fit blank.yaml rows.csv -o fitted.yaml")
    fitted = pgm.load("fitted.yaml")
    assert fitted.states["smoker"] == ("no", "yes")
    assert fitted.cpds["age"].mean == pytest.approx(40)


def test_every_command_s_help_has_an_example(shell):
    for name in (name for _, _, names in COMMANDS for name in names.split()):
        assert f"Example: pgm {name}" in shell(f"{name} --help")


def test_a_fit_reports_separation_without_its_summary(shell, capsys):
    pgm.save(pgm.Network({"dose": {"input": True}, "cured": {"parents": ["dose"]}}), "blank.yaml")
    Path("trial.csv").write_text("dose,cured\n1,no\n2,no\n3,yes\n4,yes\n")
    report = run_pgm(capsys, "fit", "blank.yaml", "trial.csv", "--no-summary")[2]
    assert "SEPARATED: no data limits the coefficients of 'cured'" in report


def test_a_gaussian_explanation_is_printed(shell):
    pgm.save(pgm.Network({"height": {"type": "gaussian", "mean": 170.5, "variance": 1}}), "tall.yaml")
    assert shell("top-explanations tall.yaml 2").startswith("height  170.5\n")


def test_a_model_that_no_engine_runs_is_still_valid(shell):
    switch = {"states": ["a", "b"], "hidden": True, "table": [0.5, 0.5]}
    level = {"type": "gaussian", "hidden": True, "parents": ["switch", "level@t-1"]}
    level |= {"mean": [0, 1], "variance": [1, 1], "coefficients": {"level@t-1": [0.5, 0.9]}}
    level["initial"] = {"mean": [0, 0], "variance": [1, 1]}
    seen = {"type": "gaussian", "parents": ["level"], "mean": 0, "variance": 1, "coefficients": {"level": 1}}
    pgm.save(pgm.DynamicNetwork({"switch": switch, "level": level, "seen": seen}), "switching.yaml")
    assert "is valid" in (printed := shell("check switching.yaml")) and "'switch' is hidden" in printed
