"""`likelihood=`, against a model in which the same evidence is an observed child, the sensor."""

import io

import numpy as np
import pandas as pd
import pytest
from commands import run_pgm
from networks import gappy_rows, random_network
from numpy.testing import assert_allclose
from sequence_cases import ENGINES, blocks_of, random_hierarchy, random_rows
from sequence_cases import random_network as random_dynamic

import pgm_engine as pgm

RAIN = np.array([[0.9, 0.2], [0.9, 0.2], [0.1, 0.8]])
"""What the umbrella tells of the rain on the days of SEEN."""
SEEN = {"umbrella": ["yes", "yes", "no"]}


class Tensor:
    def __array__(self, dtype=None, copy=None):
        return RAIN


def with_sensor(rng, model, name, rows):
    """The model with a sensor on a node, its readings, and the likelihoods that they stand for."""
    table = random_rows(rng, rng.choice(["plain", "plain", "zeros"]), (len(model.states[name]), 4))
    sensed = model.with_node("sensor", states=list("0123"), parents=[name], table=table, fixed=True)
    codes = rng.integers(-1, 4, rows)
    likelihood = np.vstack([table.T, np.full(len(table), np.nan)])[codes]
    return sensed, pd.Categorical.from_codes(codes, list("0123")), {name: likelihood}


def tables_agree(ours, theirs):
    for name, cpd in ours.cpds.items():
        for key, values in cpd.parameters.items():
            assert_allclose(values, theirs.cpds[name].parameters[key], rtol=1e-6, atol=1e-8)


def test_rows_agree_with_a_sensor():
    checked = 0
    for seed in range(40):
        rng = np.random.default_rng(seed)
        net = random_network(rng, tiny=False)
        name = str(rng.choice([name for name, states in net.states.items() if states]))
        data = gappy_rows(rng, net, 30, hidden=[name] if seed % 2 else [])
        sensed, readings, likelihood = with_sensor(rng, net, name, len(data))
        both = data.assign(sensor=readings)
        assert_allclose(pgm.score(net, data, likelihood=likelihood), pgm.score(sensed, both), atol=1e-9)
        for target in net.nodes:
            ours = pgm.predict_proba(net, data, target, likelihood=likelihood, impossible="blank")
            assert_allclose(ours, pgm.predict_proba(sensed, both, target, impossible="blank"), atol=1e-9)
        seen = readings.codes >= 0  # a sensor's own gap would be maximised over
        filled = pgm.impute(net, data, likelihood=likelihood, impossible="blank")[seen]
        expected = pgm.impute(sensed, both, impossible="blank")[seen]
        assert_allclose(pgm.score(sensed, filled.assign(sensor=readings[seen])), pgm.score(sensed, expected))
        checked += np.isfinite(pgm.score(sensed, both)).sum()
    assert checked > 1000


@pytest.mark.parametrize("engine", ENGINES)
def test_sequences_agree_with_a_sensor(engine):
    checked = 0
    for seed in range(60):
        rng = np.random.default_rng(seed)
        model = pgm.from_dict(random_dynamic(rng, "plain"))
        names = [name for name, states in model.states.items() if states]
        if model.can_end or not names:
            continue
        name = str(rng.choice(names))
        data = pd.concat([pgm.sample(model, 6, seed=k) for k in range(3)], ignore_index=True)
        data = data[[c for node in model.nodes.values() for c in node.data_columns]]
        data = data.mask(rng.random(data.shape) < 0.5).assign(id=np.repeat([0, 1, 2], 6))
        data = data.iloc[np.arange(18).reshape(3, 6).T.ravel()].reset_index(drop=True)
        sensed, readings, likelihood = with_sensor(rng, model, name, len(data))
        options = {"sequence": "id", "engine": engine}
        ours, theirs = (model, data), (sensed, data.assign(sensor=readings))
        with blocks_of(int(rng.choice([2, 1000]))):
            scores = pgm.score(*theirs, **options)
            assert_allclose(pgm.score(*ours, likelihood=likelihood, **options), scores, atol=1e-9)
            if not np.isfinite(scores).all():
                continue
            for verb, more in ((pgm.filter, ()), (pgm.smooth, ()), (pgm.forecast, (2,))):
                found, expected = (
                    verb(*ours, *more, likelihood=likelihood, **options),
                    verb(*theirs, *more, **options),
                )
                for target in model.nodes:
                    assert_allclose(found[target], expected[target], atol=1e-9)
            if model.nodes[name].hidden or any(
                p.name == name for n in model.nodes.values() for p in n.parents
            ):
                found = pgm.viterbi(*ours, likelihood=likelihood, **options)
                assert found.log_probability == pytest.approx(pgm.viterbi(*theirs, **options).log_probability)
            once = options | {"max_iter": 1, "tol": 0}
            if all(node.discrete for node in model.nodes.values()) and len(model.states[name]) > 1:
                found, expected = pgm.fit(*ours, likelihood=likelihood, **once), pgm.fit(*theirs, **once)
                assert found.trace[0] == pytest.approx(expected.trace[0])
                assert found.log_likelihood >= found.trace[0] - 1e-9
        checked += 1
    assert checked > 25


@pytest.mark.parametrize("engine", ENGINES)
def test_hierarchies_agree_with_their_flat_form(engine):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        model = pgm.from_dict(random_hierarchy(rng, "plain"))
        flat = pgm.flatten(model)
        likelihood = {"state": rng.random((5, len(model.states["state"])))}
        scores = pgm.score(flat, None, likelihood=likelihood)
        assert_allclose(pgm.score(model, None, likelihood=likelihood, engine=engine), scores)
        if np.isfinite(scores).all():
            found = pgm.smooth(model, None, likelihood=likelihood, engine=engine)
            assert_allclose(found["state"], pgm.smooth(flat, None, likelihood=likelihood)["state"], atol=1e-9)
            best = pgm.viterbi(model, None, likelihood=likelihood, engine=engine)
            expected = pgm.viterbi(flat, None, likelihood=likelihood)
            assert best.log_probability == pytest.approx(expected.log_probability)


def test_a_static_leaf_is_summed_out_of_a_best_path():
    model = pgm.example("umbrella").with_node("city", states=["a", "b"], static=True, table=[0.3, 0.7])
    best = pgm.viterbi(model, SEEN, likelihood={"city": RAIN})
    plain = pgm.viterbi(model, SEEN).log_probability
    assert best.log_probability == pytest.approx(plain + np.log(RAIN.prod(axis=0) @ [0.3, 0.7]))


@pytest.mark.parametrize("name", ["rain", "umbrella"])
@pytest.mark.parametrize("kind", ["rows", *ENGINES])
def test_fit_reaches_the_optimum_of_the_model_with_a_sensor(name, kind):
    model, options = pgm.example("umbrella"), {"tol": 1e-12}
    if kind == "rows":
        model = pgm.Network().with_node("rain", states=["yes", "no"], hidden=True, table=[0.3, 0.7])
        model = model.with_node(
            "umbrella", states=["yes", "no"], parents=["rain"], table=[[0.9, 0.1], [0.2, 0.8]]
        )
    else:
        options["engine"] = kind
    table = np.array([[0.8, 0.15, 0.05], [0.1, 0.2, 0.7]])
    sensed = model.with_node("sensor", states=list("012"), parents=[name], table=table, fixed=True)
    data = pgm.sample(sensed, 2000, seed=0)
    likelihood = {name: table.T[data["sensor"].cat.codes]}
    data = data[["rain", "umbrella", "sensor"]].assign(**{name: data[name].mask(np.arange(2000) % 5 > 0)})
    found = pgm.fit(model, data.drop(columns="sensor"), likelihood=likelihood, **options)
    expected = pgm.fit(sensed, data, **options)
    assert found.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-6)
    assert_allclose(found.model.cpds["umbrella"].table, expected.model.cpds["umbrella"].table, atol=1e-4)


def test_fit_keeps_the_meaning_that_likelihoods_give_to_hidden_states():
    rng = np.random.default_rng(0)
    states = np.repeat(rng.integers(3, size=60), 10)
    means = np.array([5.0, -5.0, 0.0])
    found = pgm.fit(
        pgm.blank_hmm(3, "gaussian"),
        rng.normal(means[states]),
        likelihood={"state": 0.3 + 0.2 * np.eye(3)[states]},
    )
    assert_allclose(found.model.cpds["y"].mean, means, atol=0.3)


@pytest.mark.parametrize(
    "form",
    [
        lambda _: RAIN,
        lambda _: RAIN.tolist(),
        lambda _: RAIN.astype(str),
        lambda _: Tensor(),
        lambda _: pd.DataFrame(RAIN, columns=["yes", "no"]).assign(day=[1, 2, 3]),
        lambda _: pd.DataFrame(RAIN[:, ::-1], columns=["No", "Yes"]),
        lambda _: {"no": RAIN[:, 1], "yes": RAIN[:, 0]},
        lambda _: [{"yes": a, "no": b} for a, b in RAIN],
        lambda file: file.write_text("no;yes\n0,2;0,9\n0,2;0,9\n0,8;0,1\n") and file,
        lambda file: pd.DataFrame(RAIN, columns=["yes", "no"]).to_csv(file) or str(file),
    ],
)
@pytest.mark.parametrize("data", [None, {}, {"umbrella": [None] * 3}])
def test_every_form_gives_the_same_answer(form, data, tmp_path):
    model = pgm.example("umbrella")
    found = pgm.smooth(model, data, likelihood={"rain": form(tmp_path / "rain.csv")})
    assert_allclose(found["rain"], pgm.smooth(model, SEEN)["rain"])


def test_a_list_of_sequences_takes_a_list_of_tables():
    model = pgm.example("umbrella")
    expected = pgm.score(model, [["yes", "yes", "no"], ["yes"]])
    for data in (None, [[None] * 3, [None]]):
        assert_allclose(pgm.score(model, data, likelihood={"rain": [RAIN, RAIN[:1]]}), expected)
    assert_allclose(pgm.score(model, None, likelihood={"rain": np.array([RAIN] * 2)}), expected[[0, 0]])
    with pytest.raises(pgm.DataError, match="differ in the length of sequence 0"):
        pgm.score(model, [[None], [None] * 3], likelihood={"rain": [RAIN, RAIN[:1]]})
    ids = pd.DataFrame({"id": [7, 7, 7, 8]})
    assert_allclose(pgm.score(model, ids, sequence="id", likelihood={"rain": RAIN[[0, 1, 2, 0]]}), expected)
    assert_allclose(pgm.score(model, ids, sequence="id", likelihood={"rain": [RAIN, RAIN[:1]]}), expected)
    with pytest.raises(pgm.DataError, match="lines up with the data's rows"):
        pgm.score(model, {"id": [7, 8, 7, 7]}, sequence="id", likelihood={"rain": [RAIN, RAIN[:1]]})


def test_the_other_verbs_on_paths_take_it():
    model, given = pgm.example("umbrella"), {"likelihood": {"rain": RAIN}}
    ours, theirs = (
        pgm.sample_paths(model, None, 50, seed=1, **given),
        pgm.sample_paths(model, SEEN, 50, seed=1),
    )
    assert ours["rain"].equals(theirs["rain"])
    ours, theirs = pgm.top_paths(model, None, 4, **given), pgm.top_paths(model, SEEN, 4)
    assert_allclose([path.log_probability for path in ours], [path.log_probability for path in theirs])
    workout = pgm.example("workout")
    path = pgm.sample(workout, 8, seed=0)["state"]
    one_hot = np.eye(len(workout.states["state"]))[path.cat.codes]
    parsed = pgm.parse(workout, None, likelihood={"state": one_hot})
    assert parsed.states["state"].tolist() == path.tolist()


@pytest.mark.parametrize(
    ("likelihood", "message"),
    [
        (RAIN, "a mapping"),
        ({"rian": RAIN}, "rain"),
        ({"rain": 0.5}, r"likelihood of 'rain' has shape \(\)"),
        ({"rain": None}, r"likelihood of 'rain' has shape \(\)"),
        ({"rain": RAIN.T}, r"has shape \(2, 3\)"),
        ({"rain": RAIN[:2]}, "has 2 rows, and the data has 3"),
        ({"rain": np.log(RAIN)}, "likelihood of 'rain', row 0.*'yes'"),
        ({"rain": RAIN * [[1, 1], [1, np.inf], [1, 1]]}, "row 1.*'no'"),
        ({"rain": RAIN * [[1, 1], [1, 1], [np.nan, 1]]}, "row 2: give a likelihood for every state"),
        ({"rain": pd.DataFrame(RAIN, columns=["yes", "maybe"])}, "must name each state of 'rain'"),
        ({"rain": pd.DataFrame(RAIN, [2, 1, 0], ["yes", "no"])}, "another index"),
        ({"rain": RAIN * [[1], [0], [1]]}, "step 1 of the sequence has probability zero"),
    ],
)
def test_a_faulty_likelihood_is_refused_by_place(likelihood, message):
    with pytest.raises(pgm.PGMError, match=message):
        pgm.smooth(pgm.example("umbrella"), pd.DataFrame(SEEN), likelihood=likelihood)


def test_a_masked_row_says_nothing():
    model, masked = pgm.example("umbrella"), np.ma.masked_array(RAIN, [[0, 0], [1, 1], [0, 0]])
    dated = pd.DataFrame({"date": pd.date_range("2020-01-01", periods=3)})
    assert_allclose(
        pgm.score(model, dated, likelihood={"rain": masked}), pgm.score(model, ["yes", None, "no"])
    )


@pytest.mark.parametrize("ids", [[8, 7, 7], ["8", "8", "7"], [1, 2, 2]])
def test_rows_in_another_order_are_refused(ids):
    model, table = pgm.example("umbrella"), pd.DataFrame(RAIN, columns=["yes", "no"])
    pgm.score(model, {"id": [7, 7, 8]}, sequence="id", likelihood={"rain": table.assign(id=[7.0, 7, 8])})
    with pytest.raises(pgm.DataError, match="the column 'id' differs"):
        pgm.score(model, {"id": [7, 7, 8]}, sequence="id", likelihood={"rain": table.assign(id=ids)})


def test_numbered_columns_that_may_be_positions_are_refused():
    model = pgm.Network({"a": {"states": [1, 0], "table": [0.3, 0.7]}})
    with pytest.raises(pgm.DataError, match="positions or labels"):
        pgm.score(model, None, likelihood={"a": pd.DataFrame(RAIN)})


def test_fit_parts_the_states_that_a_likelihood_treats_alike():
    rng = np.random.default_rng(0)
    states = rng.integers(3, size=600)
    model = pgm.Network(
        {"z": {"states": [0, 1, 2], "hidden": True}, "y": {"type": "gaussian", "parents": ["z"]}}
    )
    likelihood = {"z": np.where((states == 0)[:, None], [1, 0.1, 0.1], [0.1, 1, 1])}
    means = (
        pgm.fit(model, rng.normal(np.array([5, -5, 0])[states]), likelihood=likelihood).model.cpds["y"].mean
    )
    assert_allclose([means[0], *sorted(means[1:])], [5, -5, 0], atol=0.3)


def test_a_flat_likelihood_is_no_observation_but_scales_the_total():
    fitted = pgm.fit(
        pgm.example("umbrella"), [None] * 4, likelihood={"rain": [*RAIN, [0.5, 0.5]]}, max_iter=0
    )
    assert fitted.observations == 3
    assert fitted.log_likelihood == pytest.approx(pgm.score(pgm.example("umbrella"), SEEN)[0] + np.log(0.5))


def test_a_numeric_node_takes_none():
    with pytest.raises(pgm.DataError, match="it is a gaussian node"):
        pgm.fit(pgm.blank_hmm(2, "gaussian"), [1.0, 2.0, 3.0], likelihood={"y": RAIN})


def test_the_shell_reads_it_from_a_file_that_it_protects(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pgm.save(model := pgm.example("umbrella"), "model.yaml")
    (tmp_path / "days.csv").write_text("umbrella\nNA\nNA\nNA\n")
    pd.DataFrame(RAIN, columns=["yes", "no"]).to_csv("rain.csv", index=False)
    words = ["model.yaml", "days.csv", "--likelihood", "rain=rain.csv"]
    status, out, _ = run_pgm(capsys, "smooth", *words)
    assert status == 0
    assert_allclose(pd.read_csv(io.StringIO(out)), pgm.smooth(model, SEEN)["rain"], atol=1e-5)
    assert f"{pgm.score(model, SEEN)[0]:.6f}" in run_pgm(capsys, "score", *words)[2]
    assert run_pgm(capsys, "smooth", *words, "-o", "rain.csv")[0] != 0
    assert "NAME=FILE" in run_pgm(capsys, "smooth", *words[:3], "rain.csv")[2]
