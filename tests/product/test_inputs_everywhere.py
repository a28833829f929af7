"""Inputs, numeric parents and lags in streams, builders, files, pictures and the shell."""

import io
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from commands import run_pgm

import pgm_engine as pgm

DEMAND = pgm.example("demand")
DAYS = pd.DataFrame({"temperature": [18.0, 25, 31, 30, 22], "demand": [101.0, 99, 140, 165, 131]})
MOVES = np.array([[[0.9, 0.1], [0.4, 0.6]], [[0.7, 0.3], [0.2, 0.8]]])
BINARY = {"states": ["a", "b"]}
SECOND_ORDER = pgm.DynamicNetwork(
    {
        "s": BINARY | {"parents": ["s@t-2", "s@t-1"], "hidden": True, "initial": [0.3, 0.7], "table": MOVES},
        "y": BINARY | {"parents": ["s", "y@t-3"], "initial": MOVES[0], "table": MOVES},
    }
)


def words(picture):
    return re.sub("</?[a-z][^<>]*>", " ", picture.to_string())


# Streams


def test_a_refused_step_leaves_the_stream_as_it_was():
    stream, filtered = pgm.OnlineFilter(DEMAND), pgm.filter(DEMAND, DAYS)
    for t, day in enumerate(DAYS.to_dict("records")):
        if t:
            with pytest.raises(pgm.DataError, match=f"step {t}: the input 'temperature' has no"):
                stream.update({"demand": 1})
        posterior = pickle.loads(pickle.dumps(stream.update(day)))
        assert posterior["regime"]["peak"] == pytest.approx(filtered["regime"]["peak"][t])
    assert len(stream._past) == 1


def test_a_stream_predicts_a_missing_value_and_cannot_go_past_it():
    stream = pgm.OnlineFilter(DEMAND)
    stream.update({"temperature": 20, "demand": 100})
    ahead = pgm.filter(DEMAND, {"temperature": [20, 24], "demand": [100, None]})["demand"]["mean"][1]
    assert stream.update({"temperature": 24})["demand"].mean == pytest.approx(ahead)
    with pytest.raises(pgm.DataError, match="step 1: 'demand' has no value"):
        stream.update({"temperature": 24, "demand": 100})


def test_a_stream_checks_its_inputs():
    model = SECOND_ORDER.with_node("kind", input=True, static=True, **BINARY)
    stream = pgm.OnlineFilter(model)
    with pytest.raises(pgm.DataError, match="'kind' is static"):
        stream.update({"y": "a"})
    with pytest.raises(pgm.DataError, match="'kind' takes one state"):
        stream.update({"kind": ["a", "b"]})
    stream.update({"kind": "b"})
    with pytest.raises(pgm.DataError, match="differs"):
        stream.update({"kind": "a"})
    assert stream.update()["kind"]["b"] == 1 and stream.steps == 2


# Filling and predicting


VISITS = pd.DataFrame(
    {"id": [2, 1, 2, 1, 1, 2], "day": [3, 4, 0, 0, 1, 1], "umbrella": ["no", None, None, "yes", "yes", "no"]},
    index=list("uvwxyz"),
)


def test_results_line_up_with_rows_in_any_order():
    model, options = pgm.example("umbrella"), {"sequence": "id", "time": "day"}
    filled = pgm.impute(model, VISITS, **options)
    pd.testing.assert_frame_equal(filled, VISITS.fillna({"umbrella": pd.Series({"v": "yes", "w": "no"})}))
    predicted = pgm.predict_proba(model, VISITS.assign(rain="unread"), "rain", **options)
    pd.testing.assert_frame_equal(predicted, pgm.smooth(model, VISITS, **options)["rain"])
    parts = [part.sort_values("day")[["umbrella"]] for _, part in VISITS.groupby("id")]
    assert pgm.impute(model, parts)["umbrella"].tolist() == ["yes"] * 3 + ["no"] * 3


def test_dask_partitions_are_filled_and_predicted():
    import dask.dataframe

    model, options = pgm.example("umbrella"), {"sequence": "id", "time": "day"}
    frame = VISITS.sort_values("id").reset_index(drop=True)
    with dask.config.set({"scheduler": "synchronous", "dataframe.convert-string": False}):
        parts = dask.dataframe.from_pandas(frame, 2)
        for verb, more in ((pgm.impute, ()), (pgm.predict_proba, ("rain",))):
            pd.testing.assert_frame_equal(
                verb(model, parts, *more, **options), verb(model, frame, *more, **options)
            )


def test_an_impossible_sequence_is_refused_or_left_blank():
    model = pgm.hmm([1, 0], [[0.5, 0.5], [0, 1]], [[1, 0], [0, 1]])
    data, options = {"y": [1, None, 0, 1, None]}, {"lengths": [2, 3]}
    for verb, more in ((pgm.impute, ()), (pgm.predict_proba, ("state",))):
        with pytest.raises(pgm.ImpossibleEvidenceError, match=r"step 0 .*impossible='blank'"):
            verb(model, data, *more, **options)
    assert pgm.impute(model, data, impossible="blank", **options)["y"].fillna(-1).tolist() == [1, -1, 0, 1, 1]
    predicted = pgm.predict_proba(model, data, "state", impossible="blank", **options)
    assert predicted["1"].fillna(-1).tolist() == [-1, -1, 0, 1, 1]
    assert pgm.impute(model, {"y": [1, None]}, impossible="blank")["y"].isna().tolist() == [False, True]
    assert pgm.predict_proba(model, {"y": [1]}, "state", impossible="blank").isna().all(axis=None)


def test_what_is_given_is_neither_filled_nor_predicted():
    with pytest.raises(pgm.DataError, match="'temperature' is an input"):
        pgm.predict_proba(DEMAND, DAYS, "temperature")
    with pytest.raises(pgm.DataError, match="'demand' is a numeric parent of later steps"):
        pgm.predict_proba(DEMAND, DAYS, "demand")
    with pytest.raises(pgm.DataError, match="row 4: the input 'temperature' has no value"):
        pgm.impute(DEMAND, DAYS.reindex(range(4)).reindex(range(5)))
    days = DAYS.assign(
        temperature=DAYS["temperature"].mask(DAYS.index == 0), demand=[101, 99, 140, 165, None]
    )
    filled = pgm.impute(DEMAND, days)
    assert np.isnan(filled["temperature"][0]) and filled["demand"][4] == 75 + 0.5 * 165 + 1.5 * 2


@pytest.mark.parametrize("name", ["workout", "phrases"])
def test_a_hierarchy_is_filled_with_its_best_path(name):
    model = pgm.example(name)
    whole = pgm.sample(model, seed=1) if model.finite else pgm.sample(model, 30, seed=1)
    seen = whole[[column for node in model.observations.values() for column in node.data_columns]]
    labelled = seen.assign(state=None, level1=None)
    best = pgm.viterbi(model, seen).states
    assert pgm.impute(model, labelled)["state"].tolist() == best["state"].tolist()
    gappy = seen.copy()
    gappy.iloc[1] = None
    assert pgm.impute(model, gappy).notna().all(axis=None)
    pd.testing.assert_frame_equal(
        pgm.predict_proba(model, whole[[*seen, "level1"]], "level1"), pgm.smooth(model, seen)["level1"]
    )


def test_the_shell_keeps_the_id_and_the_time(capsys, tmp_path):
    VISITS.to_csv(file := tmp_path / "visits.csv", index=False)
    pgm.save(pgm.example("umbrella"), model := tmp_path / "umbrella.yaml")
    for command, more, last in (("predict", ["rain"], "no"), ("impute", [], "umbrella")):
        code, out, _ = run_pgm(capsys, command, model, file, *more, "--sequence", "id", "--time", "day")
        frame = pd.read_csv(io.StringIO(out))
        assert not code and frame[last].notna().all()
        assert frame[["id", "day"]].to_numpy().tolist() == VISITS[["id", "day"]].to_numpy().tolist()


# The long run


def test_the_long_run_at_some_inputs(capsys, tmp_path):
    odds = np.array([0.05 / 0.95, 0.8 / 0.2]) * np.exp(0.15 * 10)
    leaving = np.array([odds[0] / (1 + odds[0]), 1 / (1 + odds[1])])
    expected = np.column_stack([leaving[::-1] / leaving.sum(), 1 / leaving])
    assert pgm.stationary_distribution(DEMAND, inputs={"temperature": 30}).to_numpy() == pytest.approx(
        expected
    )
    pgm.save(DEMAND, file := tmp_path / "demand.yaml")
    out = run_pgm(capsys, "stationary-distribution", file, "--input", "temperature=30")[1]
    assert pd.read_csv(io.StringIO(out), index_col="regime").to_numpy() == pytest.approx(expected)
    chain = BINARY | {"parents": ["u@t-2", "s@t-1"], "initial": [1, 0], "table": MOVES}
    switched = pgm.DynamicNetwork({"u": BINARY | {"input": True}, "s": chain})
    assert pgm.stationary_distribution(switched, inputs={"u": "b"})["probability"].tolist() == pytest.approx(
        [0.4, 0.6]
    )


def test_the_long_run_of_a_second_order_chain():
    pairs = np.einsum("ijk,jl->ijlk", MOVES, np.eye(2)).reshape(4, 4)
    pi = np.linalg.matrix_power(pairs, 500)[0].reshape(2, 2)
    expected = np.column_stack([pi.sum(axis=0), pi.sum(axis=0) / pi[0, 1]])
    assert pgm.stationary_distribution(SECOND_ORDER, "s").to_numpy() == pytest.approx(expected)


def test_the_long_run_of_a_hierarchy():
    emit = {"emit": {"y": [0.5, 0.5]}}
    machines = {
        "top": {
            "start": {"a": 1},
            "states": {"a": {"call": "two", "next": {"b": 1}}, "b": emit | {"next": {"a": 0.25, "b": 0.75}}},
        },
        "two": {"start": {"p": 1}, "states": {"p": emit | {"next": {"q": 1}}, "q": emit | {"exit": 1}}},
    }
    model = pgm.HierarchicalHMM("top", {"y": BINARY}, machines)
    assert pgm.stationary_distribution(model)["probability"].tolist() == pytest.approx([1 / 6, 1 / 6, 2 / 3])
    assert pgm.stationary_distribution(model, "level1")["expected_stay"].tolist() == pytest.approx([2, 4])


def test_a_chain_that_is_absorbed():
    found = pgm.stationary_distribution(pgm.hmm([1, 0], [[0.75, 0.25], [0, 1]], np.eye(2)))
    assert found.to_numpy().tolist() == [[0, 4], [1, np.inf]]


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (pgm.hmm([1, 0], np.eye(2), np.eye(2)), {}, "2 closed classes"),
        (DEMAND, {}, "depend on the input 'temperature'"),
        (DEMAND, {"inputs": {"demand": 1}}, "'demand' is no input"),
        (DEMAND, {"node": "demand"}, "no chain"),
        (SECOND_ORDER, {}, "name the chain's node"),
        (pgm.example("workout"), {}, "ends its own sequences"),
        (pgm.example("asia"), {}, "dynamic or hierarchical"),
    ],
)
def test_a_long_run_that_does_not_exist_is_refused(model, options, message):
    with pytest.raises(pgm.PGMError, match=message):
        pgm.stationary_distribution(model, **options)


# Builders, and other verbs on models


def test_builders_take_inputs_and_lags(capsys):
    model = pgm.blank_hmm(
        2, "gaussian", lags=2, inputs={"x": None, "day": ["on", "off"]}, initial="stationary"
    )
    assert model.parents["y"] == ("state", "y@t-1", "y@t-2", "x", "day") and model.nodes["y"].starts_given
    line = "blank-hmm 2 gaussian y --lags 2 --input x --input day=on,off --initial stationary"
    assert run_pgm(capsys, *line.split())[1] == pgm.formats.yaml_file.write(model)
    onward = pgm.left_to_right_hmm(3, "poisson", transition_inputs={"x": None, "day": 2}, lags=[7])
    assert onward.cpds["state"].table[0].tolist() == [[0.9, 0.1, 0]] * 2 and "y@t-7" in onward.parents["y"]
    assert pgm.factorial_hmm([2, 2], transition_inputs="x").parents["state1"] == ("state1@t-1", "x")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": "y"}, "cannot be named 'y'"),
        ({"inputs": 3}, "names of columns"),
        ({"lags": -1}, "lags"),
        ({"lags": 10**12}, "too far back"),
        ({"initial": [1, 0]}, "'stationary'"),
        ({"initial": "stationary", "transition_inputs": "x"}, "change with 'x'"),
        ({"inputs": "x", "transition_inputs": {"x": 2}}, "other states"),
    ],
)
def test_builders_refuse_what_has_no_meaning(options, message):
    with pytest.raises(pgm.PGMError, match=message):
        pgm.blank_hmm(2, "gaussian", **options)


def test_comparing_states_keeps_the_kind_of_start():
    data = {"y": np.random.default_rng(0).normal(size=40).cumsum()}
    given = pgm.blank_hmm(2, "gaussian", lags=1, initial="stationary")
    for model, scored in ((given, False), (given.with_node("y", initial={}), True)):
        fitted = pgm.fit(model, data, restarts=1, max_iter=3).model
        found = pgm.compare_states(fitted, data, [3], restarts=1, max_iter=3).fits[3].model
        assert pgm.to_dict(found)["nodes"]["state"]["initial"] == "stationary"
        assert found.nodes["y"].starts_given != scored and found.cpds["y"].coefficients["y@t-1"].shape == (3,)


def test_the_marginal_likelihood_of_lags_and_inputs():
    chain = BINARY | {"parents": ["u", "s@t-2"]}
    model = pgm.DynamicNetwork({"u": BINARY | {"input": True}, "s": chain})
    data = {"u": list("aaaa"), "s": list("aaab")}
    assert np.exp(pgm.marginal_likelihood(model, data, pgm.Dirichlet(1))) == pytest.approx(1 / 3 * 1 / 6)
    with pytest.raises(pgm.PGMError, match="'s' has a stationary start"):
        pgm.marginal_likelihood(
            model.with_node("s", parents=["s@t-1"], initial="stationary"), data, pgm.Dirichlet(1)
        )
    with pytest.raises(pgm.PGMError, match="'s' has numeric parents"):
        pgm.marginal_likelihood(
            model.with_node("u", states=None), data | {"u": [1, 2, 3, 4]}, pgm.Dirichlet(1)
        )


def test_a_network_with_an_input_classifies():
    from sklearn.linear_model import LogisticRegression

    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=200), "u": rng.integers(2, size=200)})
    y = (X["x"] + X["u"] + rng.logistic(size=200) > 0).astype(int)
    network = pgm.Network(
        {"x": {"input": True}, "u": {"input": True}, "y": {"states": [0, 1], "parents": ["x", "u"]}}
    )
    ours = pgm.classifiers.NetworkClassifier(network, "y", alpha=0).fit(X, y)
    theirs = LogisticRegression(C=1e12, tol=1e-9).fit(X, y)
    assert ours.predict_log_proba(X) == pytest.approx(theirs.predict_log_proba(X), abs=1e-3)
    network = network.with_nodes({"u": {"states": [0, 1]}})
    assert pgm.classifiers.NetworkClassifier(network, "y").fit(X, y).score(X, y) > 0.6
    with pytest.raises(pgm.ModelError, match="'u' is an input"):
        pgm.classifiers.NetworkClassifier(network, "u").fit(X, y)


def test_long_lags_flatten_under_the_model_s_own_names():
    data = {"y": list("abbaaba")}
    stationary = pgm.example("umbrella").with_node("rain", initial="stationary", table=MOVES[1])
    for model, seen in ((SECOND_ORDER, data), (stationary, {"umbrella": ["yes", "no"]})):
        flat = pgm.flatten(model)
        assert pgm.score(flat, seen) == pytest.approx(pgm.score(model, seen))
        assert "\\x00" not in repr(pgm.to_dict(flat))
    with pytest.raises(pgm.ModelError, match="'temperature' is an input"):
        pgm.flatten(DEMAND)


def test_a_regression_can_be_the_same_as_another():
    copy = {"type": "gaussian", "parents": ["regime", "other@t-1", "temperature"], "same_as": "demand"}
    twice = pickle.loads(pickle.dumps(DEMAND.with_node("other", **copy)))
    data = DAYS.rename(columns={"demand": "other"})
    assert pgm.score(twice, data) == pytest.approx(pgm.score(DEMAND, DAYS))
    assert "other on other@t-1: 0.7" in words(pgm.draw(twice))


def test_check_lists_inputs_apart_from_what_is_to_be_learned(capsys, tmp_path):
    pgm.save(DEMAND, file := tmp_path / "demand.yaml")
    out = run_pgm(capsys, "check", file)[1]
    assert re.search("inputs +'temperature'", out) and "learned" not in out and pgm.load(file) == DEMAND


def test_a_hierarchy_gets_numeric_parents_through_to_dbn():
    states = {"a": {"emit": {"y": {"mean": 1, "variance": 2}}, "next": {"a": 1}}}
    machines = {"top": {"start": {"a": 1}, "states": states}}
    with pytest.raises(pgm.ModelError, match=r"'y'.*to_dbn.*with_node"):
        pgm.HierarchicalHMM("top", {"y": {"type": "gaussian", "parents": ["y@t-1"]}}, machines)
    layered = pgm.to_dbn(pgm.HierarchicalHMM("top", {"y": {"type": "gaussian"}}, machines))
    numbers = dict(layered.cpds["y"].parameters)
    model = layered.with_node("y", parents=["level1", "y@t-1"], **numbers, coefficients={"y@t-1": 0.5})
    assert pgm.score(model, [4.0, 3.0])[0] == pytest.approx(-0.5 * np.log(4 * np.pi))


def test_xdsl_holds_one_temporal_order_for_each_node(tmp_path):
    model, file = SECOND_ORDER.with_node("s", parents=["s@t-2"], table=MOVES[0]), tmp_path / "far.xdsl"
    pgm.save(model, file)
    text = file.read_text()
    assert '<cpt id="y" order="3">' in text and pgm.load(file) == model
    file.write_text(text.replace('id="y" order', 'id="s" order'))
    with pytest.raises(pgm.ModelError, match="'s': temporal arcs of both order 2 and 3"):
        pgm.load(file)
    with pytest.raises(pgm.ModelError, match="'s', which has parents at several lags"):
        pgm.save(SECOND_ORDER, file)


# Pictures


def test_every_view_shows_long_lags_and_no_helper():
    for view in ("network", "slices", "moral", "triangulated", "junction_tree", "states"):
        for model in (SECOND_ORDER, DEMAND):
            assert "x00" not in pgm.draw(model, view=view).to_string()
    assert "t−3" in words(pgm.draw(SECOND_ORDER, view="network"))
    assert "y@3" in words(pgm.draw(SECOND_ORDER, view="junction_tree"))
    arcs = pgm.unroll(SECOND_ORDER, 4).graph.number_of_edges()
    assert len(pgm.draw(SECOND_ORDER, view="slices").get_edges()) == arcs == 9
    assert "fill-in" not in words(pgm.draw(DEMAND, view="triangulated", steps=4))


def test_a_state_diagram_says_where_its_numbers_hold():
    usual, hot = (words(pgm.draw(DEMAND, view="states", evidence=e)) for e in (None, {"temperature": 30}))
    assert "moves at temperature = 20" in usual and "&#160;0.05&#160;" in usual
    assert "moves at temperature = 30" in hot and "&#160;0.19&#160;" in hot
    stationary = pgm.example("umbrella").with_node("rain", initial="stationary", table=MOVES[1])
    assert "&#160;0.4&#160;" in words(pgm.draw(stationary))
    with pytest.raises(pgm.DataError, match="'demand' is no input"):
        pgm.draw(DEMAND, view="states", evidence={"demand": 1})


def test_a_finding_on_an_input_is_drawn_as_seen():
    seen = {"temperature@0": 20, "temperature@1": 30, "demand@0": 100}
    shown = words(pgm.draw(DEMAND, evidence=seen, steps=2))
    assert "input" in shown and "observed" in shown and "do(" not in shown


def test_a_part_of_a_vector_input_may_be_missing_where_nothing_depends_on_it():
    count = {"type": "poisson", "parents": ["u"], "rate": 1, "coefficients": {"u": [0, 0]}}
    net = pgm.Network({"u": {"input": True, "columns": ["a", "b"]}, "y": count})
    assert pgm.score(net, {"a": [1, 1], "b": [2, None], "y": [0, None]}) == pytest.approx([-1, 0])


def test_a_stream_does_not_score_a_number_that_is_set_in_a_chain_with_a_stationary_start():
    chain = {"states": ["a", "b"], "parents": ["h@t-1"], "initial": "stationary", "table": [0.5, 0.5]}
    model = pgm.DynamicNetwork({"h": chain, "y": {"type": "poisson", "parents": ["h"], "rate": [1, 9]}})
    posterior = pgm.OnlineFilter(model).update(do={"y": 12})
    assert [posterior["h"]["a"], posterior.log_evidence] == pytest.approx([0.5, 0])


def test_a_given_first_step_adds_nothing_if_it_is_missing_or_set():
    table = {"states": ["p", "q"], "parents": ["u@t-1"], "table": [0.3, 0.7]}
    table["coefficients"] = {"u@t-1": [0, 0]}
    model, rows = pgm.DynamicNetwork({"u": {"input": True}, "d": table}), {"u": [0, 0], "d": ["p", "p"]}
    missing = pgm.score(model, rows | {"d": [None, "p"]})
    was_set = pgm.score(model, rows | {"set": ["d", None]}, interventions="set")
    assert np.exp([*missing, *was_set]) == pytest.approx([0.3, 0.3])
