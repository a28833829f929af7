"""The verbs on sequences: long runs, numerical traps, bad input and results."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax
from sequence_cases import ENGINES, blocks_of, narrow_vectors
from sequence_oracle import log

import pgm_engine as pgm

engines = pytest.mark.parametrize("engine", ENGINES)


class Textbook:
    """Forward-backward and Viterbi in logarithms, for a Gaussian HMM."""

    def __init__(self, start, moves, means, y):
        self.model, self.y = pgm.hmm(start, moves, {"mean": means, "variance": 1}), np.array(y, dtype=float)
        a, e = log(np.array(moves, dtype=float)), -((self.y[:, None] - means) ** 2 + np.log(2 * np.pi)) / 2
        alpha, beta, best = [log(np.array(start)) + e[0]], [np.zeros(len(a))], log(np.array(start)) + e[0]
        for t in range(1, len(y)):
            alpha.append(np.logaddexp.reduce(alpha[-1][:, None] + a) + e[t])
            beta.append(np.logaddexp.reduce(a + e[-t] + beta[-1], axis=1))
            best = (best[:, None] + a).max(axis=0) + e[t]
        alpha, beta = np.array(alpha), np.array(beta[::-1])
        self.total, self.best = logsumexp(alpha[-1]), best.max()
        self.filtered, self.smoothed = softmax(alpha, axis=1), softmax(alpha + beta, axis=1)
        self.counts = np.exp(alpha[:-1, :, None] + a + (e + beta)[1:, None] - self.total).sum(axis=0)
        self._start, self._a, self._e = log(np.array(start)), a, e

    def log_probability(self, states):
        path = states["state"].cat.codes.to_numpy()
        return (
            self._start[path[0]] + self._a[path[:-1], path[1:]].sum() + self._e[range(len(path)), path].sum()
        )


def onwards(count):
    return 0.9 * np.eye(count) + 0.1 * np.eye(count)[np.minimum(np.arange(count) + 1, count - 1)]


STICKY = [[0.9, 0.1], [0.2, 0.8]]
TRAPS = {
    "a swing back": ([0.5, 0.5], np.eye(2), [0, 5], [0] * 100 + [5] * 101),
    "lost from both ends": ([0.5, 0.5], np.eye(2), [0, 5], [0] * 70 + [5] * 141 + [0] * 70),
    "left to right": ([1, 0, 0], onwards(3), [0, 5, 10], [0] * 5 + [10] * 20 + [0] * 150 + [5] * 9),
    "a long sparse chain": (np.eye(40)[0], onwards(40), np.arange(40), [39] * 20 + [3] * 60 + [30] * 40),
    "outliers": ([0.5, 0.5], STICKY, [0, 5], [0, 1, 900, 4, -700, 2, 3] * 5),
    "an unreachable state": ([1, 0, 0], [[0.5, 0.5, 0]] * 3, [0, 1, 400], [0, 400, 1, 400, 0] * 4),
    "a rare move": ([1, 0, 0], [[1, 1e-300, 0], [0, 1, 1e-300], [0, 0, 1]], [0, 0, 9], [0] * 9 + [9] * 40),
}


@engines
@pytest.mark.parametrize("block", [7, 10_000])
@pytest.mark.parametrize("trap", TRAPS)
def test_probabilities_beyond_the_range_of_a_float(trap, block, engine):
    known = Textbook(*TRAPS[trap])
    model, y = known.model, known.y
    with blocks_of(block):
        assert_allclose(pgm.score(model, y, engine=engine), [known.total], rtol=1e-12)
        assert_allclose(pgm.filter(model, y, engine=engine)["state"], known.filtered, atol=1e-8)
        assert_allclose(pgm.smooth(model, y, engine=engine)["state"], known.smoothed, atol=1e-8)
        path = pgm.viterbi(model, y, engine=engine)
        assert_allclose([path.log_probability, known.log_probability(path.states)], known.best, rtol=1e-12)
        drawn = pgm.sample_paths(model, y, 3, seed=0, engine=engine)["state"].cat.codes.to_numpy()
        assert known.smoothed[range(len(y)), drawn.reshape(3, -1)].min() > 1e-6
        fitted = pgm.fit(model, y, max_iter=1, tol=0, engine=engine)
    if fitted.trace[0] == pytest.approx(known.total, rel=1e-12):
        reached = known.counts.sum(axis=1) > 0.01
        expected = known.counts[reached] / known.counts[reached].sum(axis=1, keepdims=True)
        assert_allclose(fitted.model.cpds["state"].table[reached], expected, atol=1e-7)
    else:
        assert trap == "a rare move"  # two of its states emit alike, so the start is perturbed


@pytest.mark.parametrize("trap", ["left to right", "an unreachable state", "a rare move"])
def test_narrow_vectors_keep_their_range(trap):
    with narrow_vectors():
        test_probabilities_beyond_the_range_of_a_float(trap, 7, "hmm")


@engines
@pytest.mark.parametrize("trap", TRAPS)
def test_the_online_filter_keeps_its_range(trap, engine):
    known = Textbook(*TRAPS[trap])
    online = pgm.OnlineFilter(known.model, engine=engine)
    assert_allclose(
        [online.update({"y": y})["state"].probabilities for y in known.y], known.filtered, atol=1e-8
    )
    assert online.log_likelihood == pytest.approx(known.total, rel=1e-12)


@engines
@pytest.mark.parametrize("step", [0, 1, 50])
def test_a_wild_value_does_not_round_the_other_steps_away(engine, step):
    """Past some size it only picks the widest Gaussian of those that can be reached by its step."""
    model = pgm.example("machine_wear")
    large = pgm.sample(model, 120, seed=1)[["vibration", "particles", "heat"]]
    large.loc[step, "vibration"] = 500
    wild = large.replace(500, 1e12)
    for verb in (pgm.filter, pgm.smooth):
        for name in ("grade", "oil", "wear"):
            assert_allclose(verb(model, wild, engine=engine)[name], verb(model, large)[name], atol=1e-8)
    assert pgm.viterbi(model, wild, engine=engine).states.equals(pgm.viterbi(model, large).states)
    assert_allclose(pgm.score(model, wild, engine=engine), pgm.top_paths(model, wild, 1)[0].log_probability)
    online = pgm.OnlineFilter(model, engine=engine)
    oil = [online.update(row)["oil"].probabilities for row in wild.to_dict("records")]
    assert_allclose(oil, pgm.filter(model, large)["oil"], atol=1e-8)


@engines
def test_a_wild_value_that_favours_a_state_which_later_data_rules_out(engine):
    model = pgm.example("machine_wear")
    large = pgm.sample(model, 400, seed=1)[["vibration", "heat"]].assign(wear=[None] * 399 + ["worn"])
    large.loc[150, "vibration"] = 500
    wild = large.replace(500, 1e12)
    with blocks_of(100):
        assert_allclose(
            pgm.smooth(model, wild, engine=engine)["oil"], pgm.smooth(model, large)["oil"], atol=1e-8
        )
        assert pgm.viterbi(model, wild, engine=engine).states.equals(pgm.viterbi(model, large).states)


@pytest.mark.parametrize("name", ["machine_wear", "phrases"])
def test_results_do_not_depend_on_the_thread_count(name):
    model = pgm.example(name)
    data = pgm.sample(model, 600, seed=0)[[name for name, node in model.nodes.items() if node.observed]]

    def results(threads, engine):
        pgm.set_threads(threads)
        options = {"lengths": [400, 0, 1, 30, 9, 160], "engine": engine}
        with blocks_of(32):
            return [
                *(frame.to_numpy().tobytes() for frame in pgm.smooth(model, data, **options).values()),
                pgm.viterbi(model, data, **options).states.to_csv(),
                pgm.sample_paths(model, data, 2, seed=1, **options).to_csv(),
                pgm.fit(model, data, max_iter=2, **options).model,
            ]

    try:
        assert all(results(1, engine) == results(3, engine) for engine in ENGINES)
    finally:
        pgm.set_threads(None)


def test_a_long_sequence_agrees_between_the_engines():
    """Long enough for the kernel that is compiled for the number of states."""
    model = pgm.example("casino")
    rolls = pgm.sample(model, 60_000, seed=0)[["roll"]]
    flat, tree = (pgm.smooth(model, rolls, engine=engine) for engine in ENGINES)
    assert_allclose(flat["die"], tree["die"], atol=1e-10)
    assert flat.log_likelihood == pytest.approx(tree.log_likelihood, rel=1e-12)


@engines
def test_the_online_filter_stays_the_same_size(engine):
    online = pgm.OnlineFilter(pgm.example("umbrella"), engine=engine)
    online.update({"umbrella": "yes"})
    size = len(pickle.dumps(online))
    tracemalloc.start()
    for _ in range(200):
        online.update({"umbrella": "no"})
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert len(pickle.dumps(online)) == size
    assert kept < 100_000


@engines
def test_a_refused_observation_leaves_the_online_filter_unchanged(engine):
    online = pgm.OnlineFilter(pgm.hmm([1, 0], [[0, 1], [1, 0]], np.eye(2), symbols="ab"), engine=engine)
    online.update({"y": "a"})
    before = pickle.dumps(online)
    with pytest.raises(pgm.ImpossibleEvidenceError, match="step 1 "):
        online.update({"y": "a"})
    with pytest.raises(pgm.DataError, match="'c'"):
        online.update({"y": "c"})
    assert pickle.dumps(online) == before
    assert online.update({"y": "b"})["state"]["1"] == 1


@engines
def test_the_online_filter_takes_every_kind_of_evidence(engine):
    model = pgm.example("machine_wear")
    steps = [
        {"evidence": {"heat": "hot", "wear": ["new", "worn"]}, "likelihood": {"oil": [0.2, 3]}},
        {"evidence": {"particles": 4}, "do": {"load": "heavy"}, "likelihood": {"heat": [1, 5]}},
        {"evidence": {"vibration": 2.5}, "do": {"heat": "normal", "particles": 2}},
    ]
    online, so_far = pgm.OnlineFilter(model, engine=engine), {"evidence": {}, "likelihood": {}, "do": {}}
    for t, step in enumerate(steps):
        for kind, given in step.items():
            so_far[kind] |= {f"{name}@{t}": value for name, value in given.items()}
        expected = pgm.query(pgm.unroll(model, t + 1), **so_far)
        found = pickle.loads(pickle.dumps(online.update(**step)))
        assert found.log_evidence == pytest.approx(expected.log_evidence)
        for name, answer in found.to_dict().items():
            assert answer == pytest.approx(expected.to_dict()[name if name == "grade" else f"{name}@{t}"])


@engines
def test_an_impossible_sequence_is_named_with_its_row_and_step(engine):
    model = pgm.hmm([1, 0], [[0, 1], [1, 0]], np.eye(2), symbols="ab")
    data = pd.DataFrame({"id": list("pqpqqp"), "y": list("aabbba")}, index=range(10, 16))
    for verb in (pgm.filter, pgm.smooth, pgm.viterbi, pgm.sample_paths, pgm.fit):
        with pytest.raises(pgm.ImpossibleEvidenceError, match="row 14 of sequence 'q': step 2 "):
            verb(model, data, sequence="id", engine=engine)
    assert_array_equal(pgm.score(model, data, sequence="id", engine=engine), [0, -np.inf])


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"particles": [1, 2, 3]}, {"lengths": [1, 1]}, "add up to 2, and the data has 3"),
        ({"particles": [1, 2, 3]}, {"lengths": [4, -1]}, "0 or more"),
        ({"particles": [1, -2]}, {}, "row 1"),
        ({"particles": [1, 2.5]}, {}, "row 1"),
        ({"vibration": [1, 2, np.inf]}, {}, "row 2"),
        ({"heat": ["hot", "warm"]}, {}, "row 1"),
        ({"heat": ["hot"]}, {"sequence": "id"}, "'id'"),
    ],
)
def test_bad_data_is_refused(data, options, message):
    for verb in (pgm.score, pgm.filter, pgm.viterbi):
        with pytest.raises(pgm.DataError, match=message):
            verb(pgm.example("machine_wear"), data, **options)


def test_bad_arguments_are_refused():
    umbrella = pgm.example("umbrella")
    with pytest.raises(pgm.ModelError, match="kind is 'network'"):
        pgm.smooth(pgm.example("asia"), {"xray": ["yes"]})
    with pytest.raises(pgm.ModelError, match="learn them with fit"):
        pgm.smooth(pgm.blank_hmm(2), [1])
    with pytest.raises(pgm.PGMError, match="unknown engine"):
        pgm.smooth(umbrella, ["yes"], engine="tree")
    with pytest.raises(pgm.TooLargeError):
        pgm.forecast(umbrella, ["yes"], 10**12)
    with pytest.raises(pgm.DataError, match="one sequence"):
        pgm.top_paths(umbrella, [["yes"], ["no"]], 2)


def test_results_keep_the_index_and_survive_a_pickle():
    model = pgm.example("regimes")
    data = pd.Series([0.1, np.nan, -4], pd.date_range("2020-01-01", periods=3))
    beliefs, path = (pickle.loads(pickle.dumps(verb(model, data))) for verb in (pgm.smooth, pgm.viterbi))
    assert beliefs["regime"].index.equals(data.index)
    assert path.states.index.equals(data.index)
    assert beliefs["return"]["mean"].iloc[1] == pytest.approx(beliefs["regime"].iloc[1] @ [0.06, -0.1])


def test_a_forecast_is_indexed_by_id_and_step_and_tends_to_the_long_run():
    data = {"id": ["b", "a", "b"], "return": [5, 0, 5]}
    ahead = pgm.forecast(pgm.example("regimes"), data, 900, sequence="id")["return"]
    assert [ahead.index[0], ahead.index[900]] == [("b", 2), ("a", 1)]
    mean = 0.8 * 0.06 - 0.2 * 0.1
    assert_allclose(ahead.iloc[-1], [mean, 0.8 * (0.4 + 0.06**2) + 0.2 * (4 + 0.1**2) - mean**2])


@pytest.mark.parametrize("engine", ["hmm", "junction_tree"])
def test_a_state_that_only_fades_needs_no_logarithms(engine, monkeypatch):
    model = pgm.hmm([1, 0], [[0.9, 0.1], [0, 1]], [[0.99, 0.01], [0.01, 0.99]])
    data = np.array([0] * 10 + [1] * 990)
    # The path is fixed by the step at which it moves on, if it ever does.
    stays = np.arange(1, 1001)
    right = np.minimum(stays, 10) + 1000 - np.maximum(stays, 10)
    logs = (stays - 1) * np.log(0.9) + (stays < 1000) * np.log(0.1)
    logs = logs + right * np.log(0.99) + (1000 - right) * np.log(0.01)
    total = np.logaddexp.reduce(logs)
    monkeypatch.setattr("pgm_engine.engines.chain.underflow.LOG_SUM", None)
    beliefs = pgm.smooth(model, data, engine=engine)
    assert beliefs.log_likelihood == pytest.approx(total, abs=1e-9)
    np.testing.assert_allclose(beliefs["state"]["0"], np.exp(logs - total)[::-1].cumsum()[::-1], atol=1e-12)
    assert pgm.filter(model, data, engine=engine).log_likelihood == pytest.approx(total, abs=1e-9)
