"""Causal effects: identifiability, adjustment sets, estimates and their intervals."""

import itertools
import json
from collections import Counter

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from commands import run_pgm
from numpy.testing import assert_allclose

import pgm_engine as pgm
from pgm_engine.graph.causal import adjustment_set, find_hedge


def graph(text):
    """`ab` is an arc, and `a~b` is a hidden parent of both."""
    dag, hidden = nx.DiGraph(), {word for word in text.split() if "~" in word}
    for word in text.split():
        dag.add_edges_from([(word, v) for v in word.split("~")] if word in hidden else [tuple(word)])
    return dag, hidden


@pytest.mark.parametrize(
    ("text", "identifiable", "adjustment"),
    [
        pytest.param("zx zy xy", True, {"z"}, id="back door"),
        pytest.param("xz zy x~y", True, None, id="front door"),
        pytest.param("wz zx xy w~x w~y", True, None, id="napkin"),
        pytest.param("xy x~z z~y", True, set(), id="M-bias"),
        pytest.param("xz zy xy z~y", True, set(), id="confounded mediator"),
        pytest.param("zx zy xy x~z", True, {"z"}, id="proxy"),
        pytest.param("xy x~y", False, None, id="bow"),
        pytest.param("zx xy x~y", False, None, id="instrument"),
        pytest.param("xz zy x~z", False, None, id="bow on the way"),
        pytest.param("xz zy xy x~y", False, None, id="front door with a direct arc"),
        pytest.param("xz zy x~y z~y", False, None, id="confounded front door"),
        pytest.param("zx zy xy x~z z~y", False, None, id="butterfly"),
        pytest.param("xz zy wy x~w w~z", False, None, id="hedge through a non-descendant"),
    ],
)
def test_the_textbook_graphs(text, identifiable, adjustment):
    dag, hidden = graph(text)
    assert (find_hedge(dag, "x", ["y"], hidden) is None) == identifiable
    assert adjustment_set(dag, "x", "y", hidden) == adjustment


def test_random_graphs_against_their_distributions():
    """An effect is identifiable if no direction of the parameters moves it and keeps the observed table."""
    rng, seen = np.random.default_rng(0), Counter()
    for _ in range(60):
        dag = nx.DiGraph(pair for pair in itertools.combinations("abcd", 2) if rng.random() < 0.6)
        dag.add_nodes_from("abcd")
        hidden = set("uvw"[: rng.integers(1, 4)])
        for u in sorted(hidden):
            dag.add_edges_from((u, str(v)) for v in rng.choice(list("abcd"), 2, replace=False))
        if "v" in hidden and rng.random() < 0.2:
            dag.add_edge("u", "v")
        x, y = str(rng.choice(list("abc"))), "d"
        scopes = {v: "".join([*dag.pred[v], v]) for v in sorted(dag)}
        shapes = {v: [4 if w in hidden else 2 for w in scope] for v, scope in scopes.items()}
        weights = np.exp(rng.normal(size=sum(map(np.prod, shapes.values()))))
        # Complex steps give exact derivatives, one for each row.
        cells, tables = weights + 1e-30j * np.eye(len(weights)), {}
        for v, shape in shapes.items():
            table, cells = cells[:, : np.prod(shape)].reshape(-1, *shape), cells[:, np.prod(shape) :]
            tables[v] = table / table.sum(axis=-1, keepdims=True)

        def marginal(tables, kept, scopes=scopes):
            terms = ",".join("n" + scope for scope in scopes.values())
            return np.einsum(f"{terms}->n{kept}", *tables.values(), optimize="greedy")

        truth = marginal(tables | {x: np.ones_like(tables[x])}, x + y)
        jacobian, gradient = (
            t.imag.reshape(len(weights), -1) * 1e30 for t in (marginal(tables, "abcd"), truth)
        )
        rest = gradient - jacobian @ np.linalg.lstsq(jacobian, gradient, rcond=1e-11)[0]
        identifiable = np.abs(rest).max() < 1e-8
        assert (find_hedge(dag, x, [y], hidden) is None) == identifiable

        valid = []
        others = sorted(set("abc") - {x})
        for names in ("", *others, "".join(others)):
            table = marginal({v: t[:1].real for v, t in tables.items()}, x + y + names)[0].reshape(2, 2, -1)
            adjusted = (table / table.sum(axis=1, keepdims=True)) @ table.sum(axis=(0, 1))
            valid += [set(names)] * np.allclose(adjusted, truth[0].real, rtol=0, atol=1e-12)
        found = adjustment_set(dag, x, y, hidden)
        assert (found in valid and not any(own < found for own in valid)) if valid else found is None
        seen[identifiable, bool(valid)] += 1
    assert len(seen) == 3 and min(seen.values()) >= 3


def two_states(table, *parents, **fields):
    return {"states": ["no", "yes"], "parents": parents, "table": table, **fields}


CONFOUNDED = pgm.Network(
    {
        "u": two_states([0.5, 0.5]),
        "x": two_states([[0.8, 0.2], [0.3, 0.7]], "u"),
        "m": two_states([[0.9, 0.1], [0.2, 0.8]], "x"),
        "y": two_states([[[0.9, 0.1], [0.6, 0.4]], [[0.5, 0.5], [0.1, 0.9]]], "u", "m"),
    }
)


def test_the_front_door_and_its_refusal():
    model = CONFOUNDED.with_node("u", hidden=True)
    found = pgm.effect(model, "x", "y")
    assert_allclose([found["no"]["yes"], found[True]["yes"]], [0.335, 0.58])
    assert_allclose(found.summary["difference"], [0, 0, -0.245, 0.245])
    assert found.adjustment is None and "no adjustment set" in repr(found) and "maybe" not in found
    with pytest.raises(pgm.ModelError, match=r"'x' is confounded with 'y'.* the hidden 'u'\. "):
        pgm.effect(model.with_node("m", hidden=True), "x", "y")
    assert "no effect" in repr(pgm.effect(model, "y", "x"))


def test_the_front_door_from_data_is_its_formula():
    model = CONFOUNDED.with_node("u", hidden=True)
    rows = pgm.sample(CONFOUNDED, 500, seed=0).drop(columns="u")
    p = (rows.value_counts().sort_index() / 500).to_numpy().reshape(2, 2, 2)
    given_x, given_both = p.sum(2) / p.sum((1, 2))[:, None], p[..., 1] / p.sum(2)
    found = pgm.effect(model, "x", "y", rows, resamples=2)
    assert_allclose([found[x]["yes"] for x in found], given_x @ (p.sum((1, 2)) @ given_both), atol=2e-3)


def test_a_subgroup():
    found = pgm.effect(CONFOUNDED, "x", "y", evidence={"u": "yes"}, values=["yes"])
    assert list(found) == ["yes"] and found.adjustment == ()
    assert_allclose(found["yes"]["yes"], 0.82)
    # To pick by a collider of hidden causes opens a path that nothing can block.
    dag, hidden = graph("xy x~z z~y")
    model = pgm.Network({v: {"parents": list(dag.pred[v]), "hidden": v in hidden} for v in dag})
    with pytest.raises(pgm.ModelError, match="cannot identify"):
        pgm.effect(model, "x", "y", evidence={"z": 1})


def test_a_linear_effect_and_its_interval_are_those_of_least_squares():
    rng = np.random.default_rng(0)
    z = rng.normal(50, 5, 400)
    x = z + rng.normal(0, 3, 400)
    y = 2 * x - 3 * z + rng.normal(0, 4, 400)
    parents = {"z": [], "x": ["z"], "y": ["x", "z"]}
    model = pgm.Network({v: {"type": "gaussian", "parents": own} for v, own in parents.items()})
    found = pgm.effect(model, "x", "y", {"x": x, "y": y, "z": z}, values=[50, 51], resamples=100)
    design = np.column_stack([np.ones(400), x, z])
    slopes, squares, *_ = np.linalg.lstsq(design, y)
    error = np.sqrt(squares[0] / 397 * np.linalg.inv(design.T @ design)[1, 1])
    row = found.summary.iloc[1]
    assert_allclose([found[51].mean, row["difference"]], [slopes @ [1, 51, z.mean()], slopes[1]])
    ends = slopes[1] + np.array([-1.96, 1.96]) * error
    assert_allclose([row["difference_low"], row["difference_high"]], ends, atol=0.6 * error)
    with pytest.raises(pgm.DataError, match="list the numbers to set 'x' to with values"):
        pgm.effect(model, "x", "y", {"x": x, "y": y, "z": z})


def test_sparse_strata_do_not_narrow_the_interval():
    """Most strata have one row or none, so most resamples lose some."""
    rng, names = np.random.default_rng(0), list("abcde")
    rows = pd.DataFrame(rng.integers(4, size=(200, 5)), columns=names)
    rows = rows.assign(x=rng.integers(2, size=200), y=rng.normal(size=200))
    model = pgm.Network(
        {v: {} for v in [*names, "x"]} | {"y": {"type": "gaussian", "parents": [*names, "x"]}}
    )
    found = pgm.effect(model, "x", "y", rows, resamples=40)
    assert np.ptp(found.summary.loc[1, ["difference_low", "difference_high"]]) > 0.2
    assert "no data reached" in repr(found) and "from 40 refits" in repr(found)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ("xx", {}, "both the cause and the outcome"),
        ("xq", {}, "unknown variable 'q'"),
        ("xy", {"evidence": {"m": "yes"}}, "cannot be on 'm'"),
        ("xy", {"evidence": ["u"]}, "evidence is a mapping"),
        ("xy", {"values": ["maybe"]}, "unknown state 'maybe'"),
        ("xy", {"values": [None]}, "missing value"),
        ("xy", {"values": []}, "list the states"),
        ("xy", {"weights": "n"}, "weights is for fitting"),
        ("xy", {"level": 95}, "level"),
    ],
)
def test_refusals(arguments, options, message):
    with pytest.raises(pgm.PGMError, match=message):
        pgm.effect(CONFOUNDED, *arguments, **options)


def test_the_command(tmp_path, capsys):
    model, data = tmp_path / "model.yaml", tmp_path / "rows.csv"
    pgm.save(CONFOUNDED, model)
    pgm.sample(CONFOUNDED, 200, seed=0).to_csv(data, index=False)
    status, out, _ = run_pgm(capsys, "effect", model, "x", "y", data, "--resamples", 5, "--json")
    expected = pgm.effect(CONFOUNDED, "x", "y", data, resamples=5).summary.to_dict("records")
    assert not status and json.loads(out)["summary"] == expected and json.loads(out)["adjustment"] == ["u"]
    pgm.save(CONFOUNDED.with_node("x", hidden=True), model)
    status, _, err = run_pgm(capsys, "effect", model, "x", "y")
    assert status and "'x' is hidden" in err and "pgm query with --do" in err


def test_values_may_be_listed_with_commas_unless_a_state_has_one(tmp_path, capsys):
    pgm.save(pgm.example("asia").with_node("dysp", states=["a,b", "c"]), file := tmp_path / "m.yaml")
    for cause, values, count in [("smoke", "no,yes", 2), ("dysp", "a,b", 1)]:
        out = run_pgm(capsys, "effect", file, cause, "lung", "--values", values, "--json")[1]
        assert len(json.loads(out)["summary"]) == 2 * count


def test_no_path_gives_differences_of_exactly_zero():
    asia = pgm.example("asia")
    found = pgm.effect(asia, "bronc", "xray", pgm.sample(asia, 300, seed=0), resamples=20)
    assert not found.summary.filter(like="difference").to_numpy().any() and "assumes" in found.remarks[0]
