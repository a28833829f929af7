"""The verbs that take or make whole tables, against enumeration of each row."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from networks import CASES, Enumeration, conditional, gappy_rows, random_network, row_evidence, with_wide_leaf
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import pgm_engine as pgm

ASIA = pgm.example("asia")
CLINIC = pgm.example("latent_class")
MIXED = pgm.Network(
    {
        "grade": {"states": ["1", "2", "3"], "table": [0.2, 0.5, 0.3]},
        "flag": {"states": ["true", "false"], "table": [0.3, 0.7]},
        "size": {"type": "gaussian", "mean": 0.25, "variance": 1},
        "visits": {"type": "poisson", "rate": 3.5},
    }
)


def assert_best_filling(net, truth, before, after):
    given = [name for name in truth.names if name in before]
    posterior = truth.joint(given)
    chosen = tuple(net.states[name].index(after[name]) for name in given)
    assert posterior[chosen] == pytest.approx(posterior.max(), rel=1e-9)
    assert all(after[column] == value for column, value in before.items() if pd.notna(value))
    for name, node in net.nodes.items():
        if not node.discrete and set(node.parents) <= set(given):
            index = tuple(net.states[parent].index(after[parent]) for parent in node.parents)
            mean = conditional(node.cpd, index, truth.values(name))[0]
            mode = np.floor(mean) if node.cpd.type == "poisson" else mean
            assert_allclose([after[column] for column in node.data_columns], mode, atol=1e-9)


def check_table(seed):
    rng = np.random.default_rng(seed)
    net = random_network(rng, rng.integers(2, 8))
    net = with_wide_leaf(rng, net) if seed % 7 == 6 else net
    hidden = [f"v{rng.integers(2)}"][: seed % 2]
    frame = gappy_rows(rng, net, rng.choice([1, 7, 65, 130, 700]), hidden)
    frame.index = rng.permutation(len(frame)) + 100
    target = rng.choice(list(net.nodes))
    scores, predicted = pgm.score(net, frame), pgm.predict_proba(net, frame, target)
    filled = pgm.impute(net, frame)
    assert predicted.index.equals(frame.index) and filled.index.equals(frame.index)
    assert list(filled) == list(frame) and filled.notna().all(axis=None)
    for k in {len(frame) - 1, *rng.integers(len(frame), size=6)}:
        row = frame.iloc[k].to_dict()
        evidence = row_evidence(net, row)
        truth = Enumeration(net, evidence)
        assert scores[k] == pytest.approx(truth.log_evidence, rel=1e-10, abs=1e-10)
        assert_best_filling(net, truth, row, filled.iloc[k])
        rest = Enumeration(net, {name: value for name, value in evidence.items() if name != target})
        expected = rest.joint([target]) if net.states[target] else np.concatenate(rest.moments(target))
        assert_allclose(predicted.iloc[k], expected, rtol=1e-8, atol=1e-12)


@pytest.mark.parametrize("seed", range(CASES))
def test_every_verb_agrees_with_enumeration(seed):
    check_table(seed)


@pytest.mark.parametrize("seed", range(CASES // 2))
def test_unlikely_and_impossible_rows_among_ordinary_ones(seed):
    rng = np.random.default_rng(seed)
    net = random_network(rng, 6, 0)
    frame = pd.DataFrame({name: rng.choice([*states, None], 70) for name, states in net.states.items()})
    expected = [Enumeration(net, row_evidence(net, row)).log_evidence for row in frame.to_dict("records")]
    assert_allclose(pgm.score(net, frame), expected, rtol=1e-10, atol=1e-10)


def test_a_row_that_is_ruled_out_is_named_or_left_blank():
    frame = pd.DataFrame({"lung": ["no", "yes"], "either": "no", "tub": None}, index=["ann", "bob"])
    assert pgm.score(ASIA, frame)[1] == -np.inf
    with pytest.raises(pgm.ImpossibleEvidenceError, match="row 'bob'"):
        pgm.predict_proba(ASIA, frame, "smoke")
    with pytest.raises(pgm.ImpossibleEvidenceError, match="row 'bob'"):
        pgm.impute(ASIA, frame)
    assert pgm.predict_proba(ASIA, frame, "smoke", impossible="blank")["yes"].isna().tolist() == [False, True]
    assert pgm.impute(ASIA, frame, impossible="blank")["tub"].isna().tolist() == [False, True]


def test_no_rows_give_no_answers():
    empty = pgm.sample(CLINIC, 0)
    assert pgm.score(CLINIC, empty).shape == (0,)
    assert pgm.predict_proba(CLINIC, empty, "scan").shape == (0, 3)
    assert pgm.impute(CLINIC, empty).shape == (0, 5)


@pytest.mark.parametrize(
    ("name", "given", "filled", "dtype"),
    [
        ("grade", [1, None], [1, 2], "Int64"),
        ("grade", [1, None], [1, 2], "float64"),
        ("grade", [1, None], [1, 2], "category"),
        ("grade", ["01", "?"], ["01", "2"], "string"),
        ("flag", [True, None], [True, False], "boolean"),
        ("flag", [True, None], [True, False], "object"),
        ("flag", ["TRUE", None], ["TRUE", "false"], "category"),
        ("size", [1.5, None], [1.5, 0.25], "float32"),
        ("size", [1.5, None], [1.5, 0.25], "Float64"),
        ("visits", [1, None], [1, 3], "Int64"),
    ],
)
def test_a_filled_column_keeps_its_type_and_the_input_is_untouched(name, given, filled, dtype):
    frame = pd.DataFrame({name: pd.Series(given, dtype=dtype), "note": ["a", None]})
    before, found = frame.copy(), pgm.impute(MIXED, frame)
    assert (found[name].tolist(), str(found[name].dtype)) == (filled, dtype)
    assert frame.equals(before) and found["note"].equals(before["note"])


def test_long_ids_beside_a_null_keep_their_digits():
    assert (
        pgm.impute(MIXED, pl.DataFrame({"grade": [1, None], "id": [2**60 + 1, None]}))["id"][0] == 2**60 + 1
    )


def test_results_do_not_depend_on_the_number_of_threads():
    def results(threads):
        pgm.set_threads(threads)
        frame = gappy_rows(np.random.default_rng(1), CLINIC, 60_000, ["condition"])
        tables = [frame, pgm.impute(CLINIC, frame), pgm.predict_proba(CLINIC, frame, "condition")]
        tables.append(pgm.sample(CLINIC, 120_000, evidence={"scan": "shadow"}, seed=0))
        return tables, pgm.score(CLINIC, frame), pgm.fit(CLINIC, frame, max_iter=3).model

    try:
        one, many = results(1), results(5)
    finally:
        pgm.set_threads(None)
    assert all(a.equals(b) for a, b in zip(one[0], many[0], strict=True))
    assert_array_equal(one[1], many[1])
    assert one[2] == many[2]


@pytest.mark.parametrize("seed", range(8))
def test_sampled_leaves_have_the_posterior_s_moments(seed):
    net, count = random_network(np.random.default_rng(seed), 3, 2, tiny=False), 20_000
    evidence = {name: [1.0, np.nan, np.nan] for name, node in net.nodes.items() if node.columns}
    rows, truth = pgm.sample(net, count, evidence=evidence, seed=seed), Enumeration(net, evidence)
    for name in ("x0", "x1"):
        values, (mean, variance) = rows[list(net.nodes[name].data_columns)], truth.moments(name)
        assert (np.abs(values.mean() - mean) <= 5 * np.sqrt(variance / count) + 1e-9).all()
        assert_allclose(values.var(), variance, rtol=0.1, atol=1e-9)


def test_an_intervention_leaves_the_causes_alone():
    rows = pgm.sample(ASIA, 5000, do={"lung": "yes"}, seed=0)
    assert set(rows["lung"]) == set(rows["either"]) == {"yes"}
    assert stats.binomtest(int((rows["smoke"] == "yes").sum()), 5000, 0.5).pvalue > 1e-4


def test_a_seed_repeats_a_sample():
    first, again, other = (pgm.sample(CLINIC, 50, seed=seed) for seed in (1, 1, 2))
    assert first.equals(again) and not first.equals(other)


def test_a_sample_too_large_to_hold_is_refused():
    with pytest.raises(pgm.TooLargeError, match="1,000,000,000,000,000 rows needs"):
        pgm.sample(ASIA, 10**15)


def test_a_long_table_is_answered_in_slabs(monkeypatch):
    net = pgm.example("asia")
    rows = pgm.sample(net, 500, seed=0).astype(object)
    rows = rows.mask(np.random.default_rng(0).random(rows.shape) < 0.3)
    scores, posteriors = pgm.score(net, rows), pgm.predict_proba(net, rows, "lung")
    monkeypatch.setattr("pgm_engine.data.reader.SLAB_CELLS", 1000)
    np.testing.assert_allclose(pgm.score(net, rows), scores, atol=1e-12)
    np.testing.assert_allclose(pgm.predict_proba(net, rows, "lung"), posteriors, atol=1e-12)
    rows.loc[400, "smoke"] = "maybe"
    with pytest.raises(pgm.DataError, match="row 400"):
        pgm.score(net, rows)


def test_a_file_is_not_read_again_for_line_numbers_that_no_message_needs(tmp_path, monkeypatch):
    file = tmp_path / "rows.csv"
    file.write_text("rain,grass\nyes,wet\nno,\n")
    monkeypatch.delattr("pgm_engine.data.csv_file.CsvFile.line")
    assert pgm.score(pgm.example("sprinkler"), file).round(3).tolist() == [-0.781, -0.693]
