"""Real time: `time=` and `step=`, ids in several columns, and results under the data's own labels."""

import pickle
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from commands import run_pgm
from numpy.testing import assert_allclose

import pgm_engine as pgm
from pgm_engine.data.labels import Vocabulary
from pgm_engine.data.reader import Reader

UMBRELLA, WORKOUT = pgm.example("umbrella"), pgm.example("workout")
SEEN = ["no", "yes", "yes"]
PADDED = {"umbrella": ["yes", "yes", None, None, "no"]}
ROWS = [4, 0, 1]
"""The steps of `SEEN` in `PADDED`."""
YEARS = pd.DataFrame({"umbrella": SEEN, "year": [2004, 2000, 2001]})
dates = pd.to_datetime


def steps(times, **options):
    """Each row's step."""
    data = {"umbrella": ["yes"] * len(times), "when": times}
    reader = Reader(data, UMBRELLA.nodes, {"time": "when", **options}, sequential=True)
    return reader.in_input_order(np.arange(len(reader))).tolist()


def ahead(data, **options):
    return pgm.forecast(UMBRELLA, data, 2, **options).index


def berlin(*texts):
    return dates(list(texts)).tz_localize("Europe/Berlin")


@pytest.mark.parametrize(
    ("times", "step"),
    [
        ([2004, 2000, 2001], None),
        ([0.1 * 7, 0.30000000000000004, 0.4], None),
        (np.array([4, 0, 1]) + 1_700_000_000_000_000_000, None),
        (np.array([4, 0, 1], np.uint8), None),
        ([4.4, 0, 0.6], 1),
        (["2", "0", ".5"], "0.5"),
        ([20240202, 20240129, 20240130], None),
        ([202403, 202311, 202312], None),
        ([date(2024, 5, 1), date(2024, 1, 1), date(2024, 2, 1)], None),
        (dates(["2024-05-31", "2024-01-31", "2024-02-29"]), None),
        (dates(["2024-06-28", "2024-02-29", "2024-03-28"]), None),
        (dates(["2024-05-03", "2024-01-01", "2024-01-29"]), "MS"),
        (dates(["2024-01-01", "2023-01-01", "2023-04-01"]), pd.DateOffset(months=3)),
        (dates(["2024-01-28", "2024-01-01", "2024-01-09"]), "7D"),
        (dates(["2024-01-28", "2024-01-01", "2024-01-09"]), timedelta(weeks=1)),
        (dates(["2024-01-11", "2024-01-05", "2024-01-08"]), "B"),
        (berlin("2024-04-03", "2024-03-30", "2024-03-31"), None),
        (berlin("2024-03-31 05:00", "2024-03-31 00:00", "2024-03-31 01:00"), None),
        (berlin("2024-04-01 00:00", "2024-03-31 00:00", "2024-03-31 06:00"), None),
        (["2024-04-03 00:00+02:00", "2024-03-30 00:00+01:00", "2024-03-31 00:00+01:00"], None),
        (["2024-10-27T05:00+01:00", "2024-10-27T02:00+02:00", "2024-10-27T02:00+01:00"], None),
        (["02/02/2024", "29/01/2024", "30/01/2024"], None),
        (["2/2/2024 1:00 PM", "1/29/2024 1:00 PM", "1/30/2024 1:00 PM"], None),
        (["01.05.2024", "01.01.2024", "01.02.2024"], None),
        (["May 2024", "Jan 2024", "Feb 2024"], None),
        (["2024Q1", "2023Q1", "2023-Q2"], None),
        (["10:00", "9:00", "09:15"], None),
        (pd.PeriodIndex(["2024-05", "2024-01", "2024-02"], freq="M"), None),
        (pd.PeriodIndex(["2024-05", "2024-01", "2024-02"], freq="M"), "M"),
        (pd.to_timedelta([20, 0, 5], "min"), "5 minutes"),
    ],
)
def test_times_of_every_kind_find_their_steps(times, step):
    assert steps(times, step=step) == ROWS


@pytest.mark.parametrize("unit", ["us", "ns"])
@pytest.mark.parametrize("frequency", ["MS", "ME", "BME", "QS", "QE", "YS", "YE", "28D"])
def test_calendar_steps_do_not_drift_over_centuries(frequency, unit):
    grid = pd.date_range("1700-01-01", "2200-01-01", freq=frequency, unit="us").as_unit(unit)
    kept = [*range(20), *range(len(grid) - 9, len(grid) - 2)]
    assert steps(grid[kept]) == steps(grid[kept], step=frequency) == kept
    data = pd.DataFrame({"umbrella": "yes", "when": grid[kept]})
    assert list(ahead(data, time="when", step=frequency if frequency == "BME" else None)) == list(grid[-2:])


def test_noise_in_the_times_does_not_add_up():
    kept = np.delete(np.arange(20_000), np.s_[500:900])
    jitter = np.random.default_rng(0).uniform(-0.03, 0.03, len(kept))
    for times in (kept * 0.1, (kept * 0.1).astype(np.float32), (1900 + kept / 12).round(3), kept + jitter):
        assert steps(times) == kept.tolist()


@pytest.mark.parametrize("engine", ["hmm", "junction_tree"])
def test_every_verb_sees_the_skipped_steps_and_answers_for_the_rows(engine):
    data, options = YEARS.set_axis(list("abc")), {"time": "year", "engine": engine}
    for verb in (pgm.filter, pgm.smooth):
        found = verb(UMBRELLA, data, **options)["rain"]
        assert_allclose(found, verb(UMBRELLA, PADDED)["rain"].iloc[ROWS])
        assert list(found.index) == list("abc")
    assert_allclose(pgm.score(UMBRELLA, data.set_index("year"), **options), pgm.score(UMBRELLA, PADDED))
    path, whole = pgm.viterbi(UMBRELLA, data, **options), pgm.viterbi(UMBRELLA, PADDED)
    assert path.states.to_numpy().tolist() == whole.states.iloc[ROWS].to_numpy().tolist()
    assert path.log_probability == pytest.approx(whole.log_probability)
    drawn = pgm.sample_paths(UMBRELLA, data, 20, seed=0, **options)["rain"].to_numpy().reshape(20, 3)
    every = pgm.sample_paths(UMBRELLA, PADDED, 20, seed=0, engine=engine)["rain"].to_numpy().reshape(20, 5)
    assert (drawn == every[:, ROWS]).all()
    assert_allclose(
        pgm.forecast(UMBRELLA, data, 2, **options)["rain"], pgm.forecast(UMBRELLA, PADDED, 2)["rain"]
    )


def test_likelihoods_and_ranked_paths_follow_their_rows():
    scores, padded = np.array([[0.9, 0.1], [0.2, 0.5], [0.6, 0.3]]), np.ones((5, 2))
    padded[ROWS] = scores
    found = pgm.top_paths(UMBRELLA, YEARS, 4, time="year", likelihood={"rain": scores})
    for path, whole in zip(
        found, pgm.top_paths(UMBRELLA, PADDED, 4, likelihood={"rain": padded}), strict=True
    ):
        assert list(path.states["rain"]) == list(whole.states["rain"].iloc[ROWS])
        assert path.log_probability == pytest.approx(whole.log_probability)


def panel():
    """Shuffled rows of six sequences, and the same as whole ones. The last two have only even years."""
    random, model = np.random.default_rng(0), pgm.example("regimes")
    parts, whole = [], []
    for k in range(6):
        values = pgm.sample(model, 41, seed=k)["return"].to_numpy(copy=True)
        kept = np.arange(41) % 2 == 0 if k > 3 else np.r_[True, random.random(39) < 0.7, True]
        rows = {"site": "abc"[k // 2], "plot": k % 2, "year": 1950 + k + np.arange(41), "return": values}
        parts.append(pd.DataFrame(rows | {"weight": k + 1})[kept].sample(frac=1, random_state=k))
        whole.append(np.where(kept, values, np.nan))
    return model, parts, whole


def test_fit_reads_a_shuffled_panel_with_weights():
    model, parts, whole = panel()
    data, plain = pd.concat(parts).sample(frac=1, random_state=0), {"max_iter": 3, "restarts": 1, "tol": 0}
    found = pgm.fit(model, data, sequence=["site", "plot"], time="year", weights="weight", **plain)
    expected = pgm.fit(model, whole, weights=np.arange(1, 7), **plain)
    assert_allclose([*found.trace, found.bic], [*expected.trace, expected.bic])


def test_partitions_share_one_default_step():
    dask, frames = pytest.importorskip("dask"), pytest.importorskip("dask.dataframe")
    model, parts, whole = panel()
    data = frames.from_map(lambda k: pd.concat(parts[k : k + 2]), [0, 2, 4])
    options, plain = {"sequence": ["site", "plot"], "time": "year"}, {"max_iter": 2, "restarts": 1, "tol": 0}
    with dask.config.set(scheduler="synchronous"):
        scores, fitted = pgm.score(model, data, **options), pgm.fit(model, data, **options, **plain)
    assert_allclose(scores, pgm.score(model, whole))
    assert (scores.index.names, scores.index[-1]) == (["site", "plot"], ("c", 1))
    assert_allclose(fitted.trace, pgm.fit(model, whole, **plain).trace)


@pytest.mark.parametrize(
    ("times", "step", "message"),
    [
        ([1, 2, 2], None, "row 2: two rows fall in one step.*also that of row 1.*sequence"),
        ([0.1, 0.3, 0.1 + 0.2], None, "row 2: two rows fall in one step"),
        ([0, 5, 1], 5, r"row 2: two rows.*within a step \(5\) of that of row 0.*shorter step"),
        (dates(["2024-01-04", "2024-01-05", "2024-01-06"]), "B", "row 2: two rows"),
        ([1, None, 3], None, "row 1: the time in the column 'when' is missing"),
        (["2024-01-01", "2024-01-02", "NA"], None, "row 2: .* is missing"),
        (dates(["2024-01-01", None]), None, "row 1: .* is missing"),
        ([1, np.inf], None, "row 1: .*not finite"),
        (["1", "soon"], None, "row 1: .*'soon'"),
        ([[1, 2], [3]], None, "row 0: .*no number"),
        (
            ["01/01/2024", "01/02/2024"],
            None,
            "row 1: .*'01/02/2024', which may have the day or the month first",
        ),
        (["13/01/2024", "14/01/2024", "01/15/2024"], None, "row 2: .*the other way round"),
        (["1/13/24", "1/14/24"], None, "row 0: .*four digits"),
        (["2024-01-01 00:00Z", "2024-01-02 00:00"], None, "row 1: .*no offset"),
        ([1, 2], "7D", "step must be a number above 0"),
        ([1, 2], 0, "step must be a number above 0"),
        (dates(["2024-01-01"]), 7, "step must be a length of time"),
        (dates(["2024-01-01"]), "often", "step must be a length of time"),
    ],
)
def test_bad_times_are_refused_at_their_row(times, step, message):
    with pytest.raises(pgm.DataError, match=message):
        steps(times, step=step)


def test_a_listed_marker_is_no_time():
    for times in ([1, -999], ["1", "-999"]):
        with pytest.raises(pgm.DataError, match=r"row 1: .* is missing"):
            steps(times, missing=-999)


def test_a_leap_in_time_is_refused_before_it_is_filled():
    for verb in (pgm.smooth, pgm.fit):
        for last, limit in ((1e15, None), (1e300, None), (1e6, 1e6)):
            with pytest.raises(
                pgm.TooLargeError, match=r"row 0: the time leaps from 1.0 .*row 2.*longer step"
            ):
                verb(UMBRELLA, YEARS.assign(year=[last, 0, 1]), time="year", memory_limit=limit)


def test_options_that_make_no_sense_are_named():
    with pytest.raises(pgm.DataError, match="time is for dynamic models"):
        pgm.score(pgm.example("asia"), {"xray": ["yes"], "year": [1]}, time="year")
    with pytest.raises(pgm.DataError, match="step needs time"):
        pgm.smooth(UMBRELLA, PADDED, step=1)
    with pytest.raises(pgm.DataError, match=r"time runs backward.*time='year'"):
        pgm.smooth(UMBRELLA, YEARS)


def test_messages_name_skipped_steps_and_sequences():
    data = pd.concat([YEARS.assign(who="ann"), YEARS.assign(who="bob")], ignore_index=True)
    reader = Reader(data, UMBRELLA.nodes, {"time": "year", "sequence": "who"}, sequential=True)
    where = reader.code(UMBRELLA.derived(Vocabulary)).where
    assert where(9) == "row 3 of sequence 'bob'"
    assert where(7) == "a skipped step between row 5 of sequence 'bob' and row 3 of sequence 'bob'"
    with pytest.raises(pgm.DataError, match="sequence 'bob': a weight"):
        pgm.fit(UMBRELLA, data, time="year", sequence="who", weights=[1, -1])
    stuck = pgm.hmm([1, 0], np.eye(2), np.eye(2))
    with pytest.raises(pgm.ImpossibleEvidenceError, match=r"row 2 of sequence \('a', 2\): step 1"):
        pgm.smooth(stuck, {"y": [0, 0, 1], "p": list("aaa"), "q": [2, 1, 2]}, sequence=["p", "q"])


@pytest.mark.parametrize(
    "grid",
    [
        pd.RangeIndex(2003, 2009, name="year"),
        pd.Index([10, 15, 20, 25, 30, 35]),
        pd.Index([0.1, 0.2, 0.3, 0.4, 0.5, 0.6]),
        pd.period_range("2023Q2", periods=6, freq="Q-MAR"),
        pd.period_range("2023-12-04", periods=6, freq="W"),
        pd.date_range("2023-11-30", periods=6, freq="ME"),
        pd.date_range("2024-03-28", periods=6, tz="Europe/Berlin"),
        pd.date_range("2024-10-26 23:00", periods=6, freq="h", tz="Europe/Berlin"),
        dates(["2023-11-30", "2023-12-30", "2024-01-30", "2024-02-29", "2024-03-30", "2024-04-30"]),
        pd.timedelta_range(0, periods=6, freq="250ms"),
    ],
)
def test_a_forecast_continues_the_index_or_the_times(grid):
    data = pd.DataFrame({"umbrella": "yes"}, grid[[0, 1, 2, 3]])
    assert (list(ahead(data)), ahead(data).name) == (list(grid[4:]), grid.name)
    assert list(ahead(data.rename_axis("when").iloc[[3, 0, 2]], time="when")) == list(grid[4:])


def test_a_forecast_continues_working_days_and_numbers_an_uneven_index():
    days = pd.bdate_range("2024-01-04", periods=9)
    assert list(ahead(pd.DataFrame({"umbrella": "yes"}, list(days[:7])))) == list(days[7:])
    assert list(ahead(pd.DataFrame({"umbrella": "yes"}, days[:7].date))) == list(days[7:])
    for index in ([1, 2, 4], [100, 200, 305], list("abc"), [3, 2, 1]):
        assert list(ahead(pd.DataFrame({"umbrella": SEEN}, index))) == [3, 4]


def test_each_sequence_continues_its_own_times():
    data = pd.DataFrame({"id": list("abab"), "year": [2000, 1990, 2001, 1991], "umbrella": "yes"})
    expected = [("a", 2002), ("a", 2003), ("b", 1992), ("b", 1993)]
    assert list(ahead(data, sequence="id", time="year")) == expected
    assert list(ahead(data.set_index(["id", "year"]), sequence="id")) == expected
    assert list(ahead(data.sort_values("id", ignore_index=True), sequence="id"))[:2] == [("a", 2), ("a", 3)]
    assert list(ahead([part.set_index("year") for _, part in data.groupby("id")]))[2] == (1, 1992)
    found = ahead(data.assign(arm=1), sequence=["id", "arm"], time="year")
    assert (found.names, found[0]) == (["id", "arm", "year"], ("a", 1, 2002))
    with pytest.raises(pgm.DataError, match="length of a step is unknown"):
        ahead(data[:2], sequence="id", time="year")


PULSE = [80, 120, 170, 175, 140, 105, 75]


def test_a_parse_lists_its_segments_under_the_datas_labels():
    parsed = pickle.loads(pickle.dumps(pgm.parse(WORKOUT, pd.Series(PULSE, list("abcdefg")))))
    assert parsed.table().iloc[:4].to_numpy().tolist() == [
        [0, 1, "workout", "warm_up", "a", "b"],
        [0, 2, "easing_in", "stretch", "a", "a"],
        [0, 2, "easing_in", "jog", "b", "b"],
        [0, 1, "workout", "training", "c", "e"],
    ]
    assert len(parsed.table()) == len(parsed.tree().split("\n")) == 9
    assert list(parsed.table(1)["state"]) == ["warm_up", "training", "cool_down"]
    assert parsed.tree(1) == "workout: warm_up  0-1\nworkout: training  2-4\nworkout: cool_down  5-6"
    with pytest.raises(pgm.PGMError, match="depth must be"):
        parsed.table(0)


def test_a_segment_may_begin_in_a_skipped_step():
    (name,) = WORKOUT.observations
    data = pd.DataFrame({name: PULSE, "minute": range(10, 80, 10), "who": "ann"}).drop(1)[::-1]
    parsed = pgm.parse(WORKOUT, data, time="minute", sequence="who")
    whole = pgm.parse(WORKOUT, [PULSE[0], None, *PULSE[2:]]).table()
    expected = whole.assign(sequence="ann", first=10 + 10 * whole["first"], last=10 + 10 * whole["last"])
    assert parsed.table().to_numpy().tolist() == expected.to_numpy().tolist()
    assert parsed.tree(1).startswith("workout: warm_up  10 to 20\n")


def test_plots_use_the_times_and_show_a_parse_from_the_top():
    pytest.importorskip("matplotlib")
    periods = pd.DataFrame({"umbrella": SEEN}, pd.period_range("1971", periods=3, freq="Y"))
    assert pgm.plot(pgm.filter(UMBRELLA, periods)).axes[-1].get_xlim()[0] == 365 / 2
    axes = pgm.plot(pgm.smooth(UMBRELLA, YEARS, time="year")).axes[-1]
    assert (axes.get_xlim(), axes.get_xlabel()) == ((1999.5, 2004.5), "year")
    assert (axes.patches[-1].get_x(), axes.patches[-1].get_width()) == (2001.5, 2)
    titles = [axes.get_title("left") for axes in pgm.plot(pgm.parse(WORKOUT, PULSE)).axes]
    assert titles[1:] == ["level1, on the path", "level2, on the path"]


def test_the_shell_keeps_ids_and_times(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pgm.save(UMBRELLA, "model.yaml")
    rows = ["a;07;01.05.2024;no", "a;07;01.01.2024;yes", "a;07;01.02.2024;yes"]
    (tmp_path / "days.csv").write_text("\n".join(["site;plot;day;umbrella", *rows]))

    def lines(command, *more):
        options = "--sequence", "site", "--sequence", "plot", "--time", "day", "--step", "MS"
        status, out, err = run_pgm(capsys, command, "model.yaml", "days.csv", *more, *options)
        assert status == 0, err
        return out.splitlines()

    assert lines("viterbi")[:2] == ["site,plot,day,rain,umbrella", "a,07,01.05.2024,no,no"]
    assert lines("sample-paths", 2)[4].startswith("a,07,01.05.2024,1,")
    assert [line[:15] for line in lines("forecast", 1)] == ["site,plot,day,r", "a,07,2024-06-01"]
    header, row = lines("score")
    assert header == "site,plot,log_probability"
    assert_allclose(float(row.removeprefix("a,07,")), pgm.score(UMBRELLA, PADDED))


def test_the_shell_writes_segments_to_a_depth(capsys, tmp_path):
    (name,), model, data = WORKOUT.observations, tmp_path / "model.yaml", tmp_path / "pulse.csv"
    pgm.save(WORKOUT, model)
    pd.DataFrame({"who": "ann", "t": range(1, 8), name: PULSE}).to_csv(data, index=False)
    options = "--sequence", "who", "--time", "t", "--depth", 1, "--segments"
    lines = run_pgm(capsys, "parse", model, data, *options)[1].splitlines()
    assert lines[::3] == ["who,depth,machine,state,first,last", "ann,1,workout,cool_down,6,7"]
