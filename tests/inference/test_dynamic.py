"""Dynamic networks as models: reading, unrolling, flattening, sampling and the choice of engine."""

import pickle
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sequence_cases import assert_sampled_in_proportion, case

import pgm_engine as pgm

EXAMPLES = ["umbrella", "casino", "regimes", "machine_wear", "phrases", "workout"]
WEATHER = """\
kind: dynamic
nodes:
  coast: {states: [east, west], static: true, table: [0.5, 0.5]}
  rain:
    states: [yes, no]
    parents: [rain@t-1, coast]
    initial: [0.5, 0.5]
    table:
      yes: [0.7, 0.3]
      no: [0.3, 0.7]
  wet: {states: [yes, no], parents: [rain], table: [[0.9, 0.1], [0.2, 0.8]]}
"""


def coupled(count):
    """Binary chains, each pulled towards its neighbour's last state and seen through a leaf."""
    nodes = {}
    for k in range(count):
        nodes[f"h{k}"] = {
            "states": [0, 1],
            "hidden": True,
            "parents": [f"h{k}@t-1", f"h{(k + 1) % count}@t-1"],
            "initial": [0.5, 0.5],
            "table": [[[0.9, 0.1], [0.7, 0.3]], [[0.4, 0.6], [0.2, 0.8]]],
        }
        nodes[f"y{k}"] = {"states": [0, 1], "parents": [f"h{k}"], "table": [[0.8, 0.2], [0.3, 0.7]]}
    return pgm.DynamicNetwork(nodes)


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("rain@t-1, coast", "rain@t+1, coast", 6, "is written NAME@t-1"),
        ("rain@t-1, coast", "rain@t-1, coast@t-1", 6, "'coast' is static"),
        ("rain@t-1, coast", "rain, coast", 6, "cycle"),
        ("static: true", "static: true, parents: [wet]", 3, "only static parents"),
        ("initial: [0.5, 0.5]", "initial: [0.5, 0.6]", 7, "sums to 1.1"),
        ("no: [0.3, 0.7]", "no: [0.3, 0.6]", 10, "sums to 0.9"),
        ("parents: [rain],", "parents: [rain], initial: [1, 0],", 11, "alike at every step"),
        ("parents: [rain],", "parents: [rain], ends: maybe,", 11, "one of the node's listed states"),
        ("kind: dynamic", "kind: network", 3, "needs 'kind: dynamic'"),
    ],
)
def test_a_faulty_file_is_refused_at_its_line(tmp_path, old, new, line, message):
    (tmp_path / "weather.yaml").write_text(WEATHER.replace(old, new))
    with pytest.raises(pgm.ModelError, match=rf"weather.yaml:{line}: .*{re.escape(message)}"):
        pgm.load(tmp_path / "weather.yaml")


def test_files_and_pickles_give_the_same_model(tmp_path):
    models = [pgm.example(name) for name in EXAMPLES]
    models += [pgm.flatten(model) for model in models] + [pgm.to_dbn(model) for model in models[-2:]]
    models += [case(kind, seed).model for kind in ("dynamic", "hierarchical") for seed in range(20)]
    models += [pgm.blank_hmm(2, "gaussian", columns=2, covariance="diagonal"), pgm.left_to_right_hmm(3)]
    for model in models:
        pgm.save(model, tmp_path / "model.yaml")
        assert pgm.load(tmp_path / "model.yaml") == model == pickle.loads(pickle.dumps(model))


def test_unrolling_names_steps_and_keeps_a_static_node_once():
    net = pgm.unroll(pgm.example("machine_wear"), 3)
    assert net.parents["wear@0"] == ("grade",)
    assert net.parents["wear@2"] == ("wear@1", "grade", "load@1", "oil@1")
    assert len(net.nodes) == 1 + 3 * 6


def test_unrolling_refuses_what_it_cannot_do():
    with pytest.raises(pgm.TooLargeError):
        pgm.unroll(pgm.example("umbrella"), 10**12)
    with pytest.raises(pgm.PGMError, match="whole number"):
        pgm.unroll(pgm.example("umbrella"), 0)
    with pytest.raises(pgm.ModelError, match="to_dbn"):
        pgm.unroll(pgm.example("workout"), 2)


def test_the_flat_state_holds_no_leaf():
    flat = pgm.flatten(pgm.example("machine_wear"))
    assert len(flat.states["state"]) == 2 * 2 * 2 * 3
    assert flat.states["state"][1] == "grade=standard,load=light,oil=clean,wear=worn"


def test_the_plan_says_which_engine_runs_and_why():
    for model, engine in ((coupled(2), "hmm"), (coupled(12), "junction_tree")):
        plan = pgm.plan(model)
        assert plan.engine == engine == min(plan.costs, key=plan.costs.get)
        assert f"{plan.flat_states:,} flat states" in plan.reason
        assert pgm.smooth(model, {"y0": [0, 1]}).engine == engine


def test_a_flat_model_that_cannot_fit_is_refused():
    model = coupled(30)
    for verb in (pgm.score, pgm.smooth, pgm.viterbi):
        with pytest.raises(pgm.TooLargeError, match="1,073,741,824 flat states"):
            verb(model, {"y0": [0, 1]}, engine="hmm")
    with pytest.raises(pgm.TooLargeError):
        pgm.flatten(model)


@pytest.mark.parametrize("seed", [seed for seed in range(30) if seed % 3 < 2])
def test_sampled_sequences_follow_the_model(seed):
    assert_sampled_in_proportion(case("dynamic", seed))


def test_sampled_values_follow_their_parents_across_chunks():
    numbers = {
        "mean": [[0, 10], [20, 30]],
        "variance": 0.25,
        "initial": {"mean": [-50, -60], "variance": 0.25},
    }
    model = pgm.example("umbrella").with_node(
        "level", type="gaussian", parents=["rain@t-1", "rain"], **numbers
    )
    frame = pgm.sample(model, 100, sequences=1500, seed=0)
    now, level = (frame[name].to_numpy().reshape(-1, 100) for name in ("rain", "level"))
    now = now == "no"
    errors = level - np.column_stack([-50 - 10 * now[:, 0], 20 * now[:, :-1] + 10 * now[:, 1:]])
    assert abs(errors).max() < 3
    assert_allclose([errors.var(), (now[:, 1:] == now[:, :-1]).mean()], [0.25, 0.7], atol=0.005)


def test_an_intervention_holds_at_every_sampled_step():
    frame = pgm.sample(pgm.example("umbrella"), 5000, do={"rain": "no"}, seed=0)
    assert set(frame["rain"]) == {"no"}
    assert (frame["umbrella"] == "yes").mean() == pytest.approx(0.2, abs=0.02)
