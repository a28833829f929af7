"""What the steps of an unrolled network share, and what they keep of their nodes."""

import tracemalloc

import numpy as np
import pytest

import pgm_engine as pgm
from pgm_engine.model import dynamic


@pytest.mark.parametrize(
    "model",
    [pgm.left_to_right_hmm(100, symbols=2), pgm.state_space(np.eye(40), np.eye(40), 1, 1, 0, 1)],
    ids=["table", "coefficients"],
)
def test_unrolling_takes_no_more_memory_than_it_asks_for(model, monkeypatch):
    asked = []
    monkeypatch.setattr(dynamic, "require_memory", lambda size, *_: asked.append(size))
    tracemalloc.start()
    try:
        pgm.unroll(model, 200)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert asked[0] / 3 < peak < asked[0]


def test_coefficients_are_labelled_by_their_parents_columns():
    model = pgm.state_space(np.eye(2), np.eye(2), 1, 1, 0, 1, states=["a", "b"])
    assert model.cpds["state"].to_frame().columns[-1] == "coefficients b@t-1: b"
    assert pgm.unroll(model, 2).cpds["state@1"].to_frame().columns[-1] == "coefficients b@0: b@1"


def test_a_step_that_is_taken_as_given_keeps_its_bounds():
    level = {"cuts": [0], "bounds": [-1, 1], "parents": ["x@t-1"]}
    first = pgm.unroll(pgm.DynamicNetwork({"x": {"type": "gaussian"}, "level": level}), 2).nodes["level@0"]
    assert (first.role, first.bounds) == ("input", (-1, 1))
