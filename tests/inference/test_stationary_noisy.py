"""The long run of a chain that depends on a noisy node."""

import pytest

import pgm_engine as pgm


def test_a_noisy_node_may_move_a_chain():
    alarm = {"type": "noisy_or", "parents": ["load"], "causes": {"load": {"high": 0.5}}, "leak": 0.2}
    moves = [[[0.9, 0.1], [0.5, 0.5]], [[0.3, 0.7], [0.2, 0.8]]]
    nodes = {"load": {"states": ["high", "low"], "input": True}, "alarm": {"states": ["on", "off"], **alarm}}
    nodes["s"] = {
        "states": ["a", "b"],
        "parents": ["alarm", "s@t-1"],
        "initial": [[1, 0]] * 2,
        "table": moves,
    }
    shares = pgm.stationary_distribution(pgm.DynamicNetwork(nodes), inputs={"load": "high"})["probability"]
    # The alarm is on with probability 0.6, so the chain leaves a with 0.34 and b with 0.38.
    assert shares.tolist() == pytest.approx([0.38 / 0.72, 0.34 / 0.72])
