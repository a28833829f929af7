"""Models built from the nodes and machines of other models."""

import pytest

import pgm_engine as pgm

LAWN, UMBRELLA, REGIMES = map(pgm.example, ["sprinkler", "umbrella", "regimes"])
STATES = {"s": {"emit": {"y": [0.9, 0.1]}, "next": {"s": 1}}}
TREE = pgm.HierarchicalHMM("top", {"y": {"states": ["a", "b"]}}, {"top": {"states": STATES}})


@pytest.mark.parametrize("model", [LAWN, UMBRELLA, REGIMES], ids=lambda model: model.name)
def test_a_changed_parent_is_checked_against_its_children(model):
    name = model.order[0]
    states = model.states[name]
    for changed, message in [((*states, "more"), "has the shape"), (states[::-1], "has moved")]:
        with pytest.raises(pgm.ModelError, match=message):
            type(model)({**model.nodes, name: {"states": changed}})
    assert type(model)({**model.nodes}, name=model.name) == model


def test_a_node_takes_the_name_that_it_is_given():
    net = pgm.Network({**LAWN.nodes, "again": LAWN.nodes["rain"]})
    assert dict(pgm.query(net)["again"]) == pytest.approx(dict(pgm.query(LAWN)["rain"]))


@pytest.mark.parametrize(
    "observations, message",
    [
        ({"y": {"states": ["a", "b", "c"]}}, "has the shape"),
        ({"y": {"states": ["b", "a"]}}, "has moved"),
        ({"y": {"type": "poisson"}}, "as a table"),
        ({"z": {"states": ["a", "b"]}}, "it emits 'y'"),
    ],
)
def test_changed_observations_are_checked_against_machines(observations, message):
    with pytest.raises(pgm.ModelError, match=f"machine 'top'.*{message}"):
        pgm.HierarchicalHMM("top", observations, TREE.machines)


def test_a_machine_needs_those_that_it_calls():
    model = pgm.example("workout")
    with pytest.raises(pgm.ModelError, match="calls an unknown machine"):
        pgm.HierarchicalHMM(model.root, model.observations, {model.root: model.machines[model.root]})
