"""Rows from experiments: a variable that was set is no evidence about its own CPD or its parents."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import pgm_engine as pgm

STATES = ["a", "b"]
PARENTS = {"u": [], "x": ["u"], "m": ["x"], "y": ["u", "m"]}


def tables(rng, parents=PARENTS):
    return {v: rng.dirichlet([2, 2], size=(2,) * len(own)) for v, own in parents.items()}


def network(numbers):
    nodes = {v: {"states": STATES, "parents": PARENTS[v], "table": numbers[v].tolist()} for v in PARENTS}
    return pgm.Network(nodes).with_node("u", hidden=True)


def experiments(rng, rows, gaps):
    frame = pd.DataFrame(rng.choice(STATES, (rows, 3)), columns=["x", "m", "y"], dtype=object)
    done = rng.choice(["none", "", "x", "m", "y"], rows)
    for name in gaps:
        frame.loc[(rng.random(rows) < 0.3) & (done != name), name] = None
    return frame.assign(done=done)


def enumerated(numbers, frame):
    """Each row's log-probability, and the expected counts of the cells that the data says anything about."""
    counts, scores = {v: np.zeros_like(table) for v, table in numbers.items()}, []
    for row in frame.to_dict("records"):
        scored = {v for v in PARENTS if row.get(v) in STATES and v != row["done"]}
        for v in reversed(PARENTS):
            scored |= set(PARENTS[v]) - {row["done"]} if v in scored else set()
        free = [v for v in PARENTS if v in scored and row.get(v) not in STATES]
        worlds = []
        for codes in itertools.product(range(2), repeat=len(free)):
            at = {v: STATES.index(row[v]) for v in PARENTS if row.get(v) in STATES}
            at |= dict(zip(free, codes, strict=True))
            cells = {v: tuple(at[k] for k in (*PARENTS[v], v)) for v in scored}
            worlds.append((cells, np.prod([numbers[v][cell] for v, cell in cells.items()])))
        scores.append(np.log(total := sum(p for _, p in worlds)))
        for cells, p in worlds:
            for v, cell in cells.items():
                counts[v][cell] += p / total
    return scores, counts


@pytest.mark.parametrize("gaps", ["", "x", "xmy"])
def test_scores_and_an_update_match_enumeration(gaps):
    rng = np.random.default_rng(len(gaps))
    numbers, frame = tables(rng), experiments(rng, 300, gaps)
    scores, counts = enumerated(numbers, frame)
    assert_allclose(pgm.score(network(numbers), frame, interventions="done"), scores, atol=1e-12)
    fit = pgm.fit(network(numbers), frame, interventions="done", max_iter=1, tol=0)
    assert_allclose(fit.trace[0], sum(scores))
    for name, own in counts.items():
        assert_allclose(fit.model.cpds[name].table, own / own.sum(axis=-1, keepdims=True))


def dosed(rng, rows=200):
    done = rng.choice(["none", "dose", "ill"], rows)
    age = rng.normal(50, 10, rows)
    dose = np.where(done == "dose", rng.choice([0, 100], rows), 0.2 * age + rng.normal(size=rows))
    ill = np.where(done == "ill", 1, rng.random(rows) < 1 / (1 + np.exp(5 - 0.1 * age)))
    level = 3 + 0.5 * dose - 0.1 * age + rng.normal(size=rows)
    return pd.DataFrame({"age": age, "dose": dose, "level": level, "ill": ill, "done": done})


DOSES = {
    "age": {"type": "gaussian"},
    "dose": {"type": "gaussian", "parents": ["age"]},
    "level": {"type": "gaussian", "parents": ["dose", "age"]},
    "ill": {"parents": ["age"]},
}


def test_regressions_use_only_the_rows_in_which_they_were_left_alone():
    frame = dosed(np.random.default_rng(0))
    fit = pgm.fit(pgm.Network(DOSES), frame, interventions="done")
    errors = fit.summary().set_index("node")[["estimate", "standard_error"]]
    for name in DOSES:
        alone = pgm.fit(pgm.Network(DOSES), frame[frame["done"] != name], ignore="done")
        assert_allclose(errors.loc[name], alone.summary().set_index("node").loc[name, errors.columns], 1e-3)
    drawn = fit.bootstrap(30).summary.set_index("node")
    assert_allclose(drawn.loc["dose", "standard_error"], errors.loc["dose", "standard_error"], rtol=0.5)


@pytest.mark.parametrize("gaps", [["age"], ["age", "dose"]])
def test_a_set_gaussian_says_nothing_of_its_missing_parent(gaps):
    rng = np.random.default_rng(1)
    frame = dosed(rng, 80).drop(columns="ill").replace({"done": {"ill": None}})
    for name in gaps:
        frame.loc[(rng.random(80) < 0.4) & (frame["done"] != name), name] = np.nan
    names = ["age", "dose", "level"]
    fit = pgm.fit(pgm.Network({v: DOSES[v] for v in names}), frame, interventions="done", tol=1e-11)

    def dense(numbers):
        """The mutilated network's normal density, from (means, variances, the three slopes)."""
        for *values, done in frame[[*names, "done"]].itertuples(index=False):
            means, variances, slopes = numbers[:3].copy(), numbers[3:6].copy(), np.zeros((3, 3))
            slopes[[1, 2, 2], [0, 1, 0]] = numbers[6:]
            seen = ~np.isnan(values := np.array(values))
            if done == "dose":
                means[1], variances[1], slopes[1], seen[1] = values[1], 0, 0, False
            mixing = np.linalg.inv(np.eye(3) - slopes)[seen]
            yield stats.multivariate_normal.logpdf(
                values[seen], mixing @ means, mixing * variances @ mixing.T
            )

    cpds = [fit.model.cpds[v] for v in names]
    slopes = [x for cpd in cpds[1:] for x in cpd.coefficients.values()]
    best = np.array([*(cpd.mean for cpd in cpds), *(cpd.variance for cpd in cpds), *slopes], dtype=float)
    assert_allclose(pgm.score(fit.model, frame, interventions="done"), list(dense(best)))
    assert_allclose(fit.log_likelihood, sum(dense(best)))
    for step in np.diag(1e-5 * np.abs(best)):
        assert abs(sum(dense(best + step)) - sum(dense(best - step))) < 1e-6


def test_sequences_match_their_unrolled_network():
    rng = np.random.default_rng(2)
    parents = {"h": ["h@t-1", "x@t-1"], "x": ["h", "x@t-1"], "y": ["h"]}
    nodes = {
        v: {"states": STATES, "parents": parents[v], "table": table.tolist(), "hidden": v == "h"}
        for v, table in tables(rng, parents).items()
    }
    nodes["h"]["initial"], nodes["x"]["initial"] = [0.3, 0.7], [[0.9, 0.1], [0.4, 0.6]]
    model = pgm.DynamicNetwork(nodes)
    frame = pd.DataFrame({"x": list("abbaba"), "y": list("aabbab"), "done": ["x", "", "x", "", "y", ""]})
    cells = {f"{v}@{t}": (frame[v][t], frame["done"][t] == v) for v in "xy" for t in range(6)}
    seen, do = ({k: label for k, (label, done) in cells.items() if done == flag} for flag in (False, True))
    expected = pgm.query(pgm.unroll(model, 6), "h@0", seen, do=do).log_evidence
    assert_allclose(pgm.score(model, frame, interventions="done"), expected)
    fit = pgm.fit(model, frame, interventions="done", max_iter=1, tol=0)
    assert_allclose([fit.trace[0], fit.cases["x"].sum(), fit.cases["x@0"].sum()], [expected, 4, 0])
    with pytest.raises(pgm.PGMError, match="interventions cannot be simulated"):
        fit.bootstrap(2)
    with pytest.raises(pgm.DataError, match=r"row 1: 'x' has no value.*every step"):
        pgm.fit(model, frame.assign(x=["a", None, *"baba"]), interventions="done")


def test_dask_gives_the_same_fit():
    dataframe = pytest.importorskip("dask.dataframe")
    rng = np.random.default_rng(3)
    model, frame = network(tables(rng)), experiments(rng, 60, "x")
    parts, options = dataframe.from_pandas(frame, npartitions=2), {"interventions": "done"}
    assert_allclose(pgm.score(model, parts, **options).compute(), pgm.score(model, frame, **options))
    assert_allclose(*(pgm.fit(model, data, max_iter=2, tol=0, **options).trace for data in (parts, frame)))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"done": ["none", "mm"]}, "row 1: 'done' names an unknown variable 'mm'. Did you mean 'm'"),
        ({"done": [None, "x"], "x": ["a", None]}, "row 1: 'x' was set by an intervention, and has no value"),
        ({"done": ["u", None]}, "row 0: 'u' was set by an intervention, and has no value"),
        ({}, "unknown column 'done'"),
    ],
)
def test_a_bad_intervention_names_its_row(cells, message):
    model, rows = network(tables(np.random.default_rng(0))), dict.fromkeys("xmy", STATES) | cells
    for verb in (pgm.fit, pgm.score):
        with pytest.raises(pgm.DataError, match=message):
            verb(model, rows, interventions="done")


def test_an_intervention_on_an_ignored_column_is_not_taken_for_a_misspelling():
    rows = {"x1": list("ab"), "x2": list("ab"), "done": [None, "x1"]}
    with pytest.raises(pgm.DataError, match="row 1: 'done' names the column 'x1', which is left out"):
        pgm.learn_structure(rows, interventions="done", ignore="x1")


def test_a_value_that_was_set_may_be_one_that_the_model_rules_out():
    model = pgm.Network({"x": {"states": STATES, "table": [1, 0]}, "y": {"parents": ["x"]}})
    rows = {"x": list("abb"), "y": list("ppq"), "done": [None, "x", "x"]}
    assert_allclose(pgm.fit(model, rows, interventions="done").model.cpds["y"].table, [[1, 0], [0.5, 0.5]])
    with pytest.raises(pgm.ImpossibleEvidenceError, match="row 2"):
        pgm.fit(model, rows | {"done": [None, "x", None]}, interventions="done")
