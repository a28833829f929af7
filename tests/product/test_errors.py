"""Errors carry their facts as fields, and name arguments so that the shell can reword them."""

import pickle

import pytest
from commands import run_pgm

import pgm_engine as pgm
from pgm_engine.cli.terminal import shell_wording
from pgm_engine.errors import Argument, Verb

ASIA = pgm.example("asia")


def refusal(kind, verb, *arguments, **options):
    """The error as a Dask worker would send it back."""
    with pytest.raises(kind) as caught:
        verb(*arguments, **options)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy)) == (type(caught.value), str(caught.value))
    return copy


@pytest.mark.parametrize(
    ("part", "in_python", "in_shell"),
    [
        (Argument("memory_limit"), "memory_limit", "--memory-limit"),
        (Argument("fresh", True), "fresh=True", "--fresh"),
        (Argument("decimal", ","), "decimal=','", "--decimal ,"),
        (Argument("ignore", ["x ray", "id"]), "ignore=['x ray', 'id']", "--ignore 'x ray' --ignore id"),
        (Verb("sample_paths"), "sample_paths", "pgm sample-paths"),
    ],
)
def test_only_an_argument_is_reworded_for_the_shell(part, in_python, in_shell):
    own = "the file max_iter has the state fresh=True: "
    error = pgm.DataError(own, part)
    assert (str(error), shell_wording(error)) == (own + in_python, own + in_shell)


def test_an_error_within_another_gives_its_parts_and_the_fields_that_they_share():
    inner = pgm.DataError("pass ", Argument("fresh", True), column="x", where="row 1")
    outer = pgm.DataError("a.csv: ", inner, where="a.csv:3")
    assert (shell_wording(outer), outer.column, outer.where) == ("a.csv: pass --fresh", "x", "a.csv:3")
    assert not hasattr(pgm.ModelError(inner), "column")


def test_a_bad_label_has_its_row_column_and_value():
    error = refusal(pgm.DataError, pgm.score, ASIA, {"lung": ["yes", "perhaps"]})
    assert (error.where, error.column, error.value) == ("row 1", "lung", "perhaps")
    error = refusal(pgm.DataError, pgm.query, ASIA, evidence={"lung": "perhaps"})
    assert (error.where, error.column, error.value) == (None, "lung", "perhaps")


@pytest.mark.parametrize(("cell", "advice"), [(-2, "is not one"), ("1,5 ", "--decimal ,")])
def test_a_bad_number_has_its_column_and_value(cell, advice):
    counts = pgm.Network({"calls": {"type": "poisson", "rate": 2}})
    error = refusal(pgm.DataError, pgm.query, counts, evidence={"calls": cell})
    assert (error.column, error.value) == ("calls", cell) and shell_wording(error).endswith(advice)
    error = refusal(pgm.DataError, pgm.score, counts, {"calls": [1, 2, -2]})
    assert (error.where, error.column, error.value) == ("row 2", "calls", -2)


def test_a_partition_s_error_keeps_its_fields():
    frames, pd = pytest.importorskip("dask.dataframe"), pytest.importorskip("pandas")
    rows = frames.from_pandas(pd.DataFrame({"lung": ["yes", "no", "no", "perhaps"]}), npartitions=2)
    error = refusal(pgm.DataError, lambda: pgm.score(ASIA, rows).compute(scheduler="sync"))
    assert (error.column, error.value) == ("lung", "perhaps")
    assert "partition" in error.where and str(error).startswith(error.where)


@pytest.mark.parametrize("method", ["exact", "sampling", "loopy"])
def test_impossible_evidence_names_the_findings_in_conflict(method):
    evidence = {"lung": "yes", "tub": "no", "either": "no", "smoke": "yes"}
    error = refusal(pgm.ImpossibleEvidenceError, pgm.query, ASIA, evidence=evidence, method=method)
    assert set(error.findings) == {"lung", "either"}


def test_a_job_too_large_has_its_need_and_its_limit():
    error = refusal(pgm.TooLargeError, pgm.query, ASIA, memory_limit=10)
    assert error.needed > error.limit == 10
    assert "raise --memory-limit. For an estimate with standard errors, use --method sampling." in (
        shell_wording(error)
    )


def test_a_model_s_fault_has_its_place_even_in_a_file(tmp_path):
    (tmp_path / "a.yaml").write_text("nodes:\n  a:\n    states: [x, y]\n    parents: [b]\n")
    assert refusal(pgm.ModelError, pgm.load, tmp_path / "a.yaml").place[:3] == ("nodes", "a", "parents")
    assert refusal(pgm.ModelError, pgm.unroll, ASIA, 2).place is None


def test_a_label_leads_to_its_node_and_a_fit_to_its_model():
    labelled = ASIA.with_node("dysp", label="Short of breath")
    assert "name, 'dysp'" in str(refusal(pgm.DataError, pgm.query, labelled, "short of breath"))
    assert "name, 'dysp'" in str(refusal(pgm.DataError, pgm.mpe, labelled, {"Short of breath": "yes"}))
    learned = pgm.learn_structure({"a": list("xyxy"), "b": list("xyxx")}, restarts=1)
    assert "this StructureFit; pass its .model" in str(refusal(pgm.ModelError, pgm.query, learned))


def test_missing_values_for_one_column_are_refused_and_not_ignored(tmp_path, capsys):
    (file := tmp_path / "rows.csv").write_text("a,b\n0,1\n1,0\n")
    assert "every column" in str(refusal(pgm.DataError, pgm.learn_structure, file, missing={"a": 0}))
    status, _, err = run_pgm(capsys, "learn-structure", file, "--missing", "a=0")
    assert status and "every column" in err


def test_the_option_that_an_error_asks_for_exists(tmp_path, capsys):
    pgm.save(pgm.example("demand"), file := tmp_path / "demand.yaml")
    option = run_pgm(capsys, "stationary-distribution", file)[2].split()[-1]
    assert not run_pgm(capsys, "stationary-distribution", file, option, "temperature=30")[0]
    pgm.save(pgm.example("test_or_treat"), file)
    status, _, err = run_pgm(capsys, "value-of-information", file, "biopsy", "-e", "biopsy=take")
    assert status and "candidates" in err and "--candidates" not in err
