"""Hierarchical HMMs: reading, sizes, parses, sampling and learning."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sequence_cases import ENGINES, assert_sampled_in_proportion, blocks_of, case

import pgm_engine as pgm

WEEK = """\
kind: hierarchical
root: week
observations:
  noise: {states: [hush, hum, step, roar]}
machines:
  week:
    start: {home: 1}
    states:
      home: {emit: {noise: [0.9, 0.04, 0.03, 0.03]}, next: {home: 0.8, there: 0.2}}
      there: {call: journey, next: {office: 1}}
      office: {emit: {noise: [0.03, 0.9, 0.04, 0.03]}, next: {office: 0.85, return: 0.15}}
      return: {call: journey, next: {home: 1}}
  journey:
    start: {foot: 1}
    states:
      foot: {emit: {noise: [0.05, 0.05, 0.85, 0.05]}, next: {foot: 0.4, train: 0.6}}
      train: {emit: {noise: [0.05, 0.05, 0.05, 0.85]}, next: {train: 0.7}, exit: 0.3}
"""


@pytest.fixture
def load(tmp_path):
    def edited(old="", new=""):
        (tmp_path / "week.yaml").write_text(WEEK.replace(old, new))
        return pgm.load(tmp_path / "week.yaml")

    return edited


def doubling(levels):
    """Each machine calls the next one twice."""
    machines = {f"m{levels}": {"states": {"tick": {"emit": {"y": [0.5, 0.5]}, "exit": 1}}}}
    for k in range(levels):
        states = {"a": {"call": f"m{k + 1}", "next": {"b": 1}}, "b": {"call": f"m{k + 1}", "exit": 1}}
        machines[f"m{k}"] = {"start": {"a": 1}, "states": states}
    return pgm.HierarchicalHMM("m0", {"y": {"states": [0, 1]}}, machines)


def blank(model):
    """The same arcs, with no numbers."""
    doc = pgm.to_dict(model)
    for machine in doc["machines"].values():
        machine["start"] = list(machine["start"])
        for state in machine["states"].values():
            state |= {"next": list(state.get("next", ()))} | dict.fromkeys(
                state.keys() & {"emit", "exit"}, True
            )
    return pgm.from_dict(doc)


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("root: week", "root: weak", 2, "unknown machine 'weak'"),
        ("there: {call: journey", "there: {call: jorney", 10, "Did you mean 'journey'"),
        ("there: {call: journey", "there: {call: week", 10, "week calls week"),
        ("{office: 1}", "{ofice: 1}", 10, "Did you mean 'office'"),
        ("{foot: 1}", "{feet: 1}", 14, "'feet'"),
        ("{foot: 1}", "{foot: 0.5}", 14, "'start' sums to 0.5"),
        ("{train: 0.7}, exit: 0.3", "{train: 1}", 13, "'journey': it is called, but can never exit"),
        ("{foot: 0.4, train: 0.6}", "{foot: 1}", 13, "can never exit"),
        ("there: {call: journey,", "there: {call: journey, emit: true,", 10, "'there' of machine 'week'"),
        ("there: {call: journey,", "there: {", 10, "neither"),
        ("exit: 0.3", "exit: 0.4", 17, "'train' of machine 'journey': 'next' and 'exit' sum to 1.1"),
        ("{train: 0.7}, exit: 0.3", "{train: 1.3}, exit: -0.3", 17, "negative"),
        ("exit: 0.3", "exit: true", 17, "numbers for both"),
        ("{foot: 0.4, train: 0.6}", "[foot, train]", 16, "so this needs them too"),
        ("0.05, 0.05, 0.05, 0.85", "0.05, 0.05, 0.05, 0.8", 17, "sums to 0.95"),
        ("train: {emit: {noise", "train: {emit: {nose", 17, "Did you mean 'noise'"),
        ("{states: [hush, hum, step, roar]}", "{type: gaussian, columns: [state]}", 4, "column name 'state'"),
        ("  noise: {states", "  state: {states", 4, "name is taken"),
    ],
)
def test_a_faulty_file_is_refused_at_its_line(load, old, new, line, message):
    with pytest.raises(pgm.ModelError, match=rf"week.yaml:{line}: .*{re.escape(message)}"):
        load(old, new)


def test_a_row_with_one_outcome_fits_among_numbers_and_among_blanks(load):
    assert load("{office: 1}", "[office]") == load()
    states = {"a": {"emit": True, "next": ["a", "b"]}, "b": {"emit": True, "exit": 1}}
    machine = pgm.HierarchicalHMM("m", {"y": {"states": [0, 1]}}, {"m": {"states": states}}).machines["m"]
    assert machine.may_move.tolist() == [[True, True, False], [False, False, True]]
    assert not machine.moves.complete


def test_numbers_may_be_listed_in_the_order_of_the_states(load):
    assert load("{foot: 0.4, train: 0.6}", "[0.4, 3/5]") == load("{foot: 1}", "[1, 0]") == load()


def test_a_blank_machine_is_saved_as_it_is_and_says_what_it_lacks(load, tmp_path):
    model = blank(load())
    pgm.save(model, tmp_path / "blank.yaml")
    assert pgm.load(tmp_path / "blank.yaml") == model
    with pytest.raises(pgm.ModelError, match="'week' has no numbers for 'next', 'noise'"):
        pgm.smooth(model, ["hum"])


def test_the_examples_flatten_smaller_and_larger():
    for name, own, flat in (("workout", 9, 6), ("phrases", 14, 18)):
        model = pgm.example(name)
        assert sum(len(machine.states) for machine in model.machines.values()) == own
        assert len(pgm.flatten(model).states["state"]) == model.flat_size == flat


def test_a_huge_hierarchy_is_sized_and_refused_without_being_built(tmp_path):
    pgm.save(doubling(60), tmp_path / "huge.yaml")
    model = pgm.load(tmp_path / "huge.yaml")
    assert pgm.plan(model).flat_states == 2**60
    assert len(pgm.to_dbn(model).nodes) == 2 * 61 + 1
    for job in (pgm.flatten, pgm.sample, pgm.OnlineFilter, lambda model: pgm.smooth(model, [0])):
        with pytest.raises(pgm.TooLargeError, match=f"{2**60:,}"):
            job(model)
    with pytest.raises(pgm.ModelError, match="100 levels"):
        doubling(2000)


def test_a_deep_hierarchy_runs_flat():
    model = doubling(8)
    path = pgm.viterbi(model, [0] * 256)
    assert path.log_probability == pytest.approx(256 * np.log(0.5))
    assert tuple(path.states["state"]) == model.states["state"]


@pytest.mark.parametrize("engine", ENGINES)
def test_a_machine_holds_its_callers_share(load, engine):
    beliefs = pgm.smooth(load(), ["hush", "step", "roar", "hum", None, "step"], engine=engine)
    assert_allclose(beliefs.inside("journey"), beliefs["level1"][["there", "return"]].sum(axis=1))
    assert_allclose(beliefs.inside("week"), 1)
    assert list(beliefs["level2"]) == ["foot", "train", "(home)", "(office)"]


def test_viterbi_sums_the_routes_that_parse_tells_apart():
    inner = {"states": {"beat": {"emit": {"y": [1]}, "next": {"beat": 0.4}, "exit": 0.6}}}
    outer = {"states": {"bar": {"call": "inner", "next": {"bar": 1}}}}
    model = pgm.HierarchicalHMM("outer", {"y": {"states": ["x"]}}, {"outer": outer, "inner": inner})
    assert pgm.viterbi(model, ["x"] * 3).log_probability == pytest.approx(0)
    found = pgm.parse(model, {"y": ["x"] * 3, "song": ["p", "p", "q"]}, sequence="song")
    assert found.log_probability == pytest.approx(np.log(0.6))
    one = "outer: bar  {0}\n└─ inner: beat  {0}".format
    assert found.tree().split("\n") == f"sequence p\n{one(0)}\n{one(1)}\nsequence q\n{one(0)}".split("\n")


def test_a_parse_is_the_same_however_its_sequence_is_cut():
    model = pgm.example("workout")
    pulse = pgm.sample(model, 300, seed=0)["pulse"]
    whole = pgm.parse(model, pulse)
    for rows in (1, 7, 150):
        with blocks_of(rows):
            assert pgm.parse(model, pulse).segments == whole.segments


@pytest.mark.parametrize("seed", [seed for seed in range(30) if seed % 3 < 2])
def test_sampled_sequences_follow_the_model(seed):
    assert_sampled_in_proportion(case("hierarchical", seed))


def test_em_recovers_a_shared_machine_from_a_blank_model(load):
    truth = load()
    noise = pgm.sample(truth, 4000, seed=0)[["noise"]]
    found = pgm.fit(blank(truth), noise)
    assert found.log_likelihood == pytest.approx(pgm.score(found.model, noise)[0])
    journey, expected = found.model.machines["journey"], truth.machines["journey"]
    assert_allclose(journey.moves.table, expected.moves.table, atol=0.05)
    assert_allclose(journey.emissions["noise"].table, expected.emissions["noise"].table, atol=0.05)
    assert found.model.copies["journey"] == 2


def test_em_recovers_gaussian_machines_under_a_root_that_exits():
    truth = pgm.example("workout")
    runs = pgm.sample(truth, sequences=40, seed=0)[["sequence", "pulse"]]
    found = pgm.fit(blank(truth), runs, sequence="sequence")
    assert found.log_likelihood == pytest.approx(pgm.score(found.model, runs, sequence="sequence").sum())
    for name in ("easing_in", "interval", "easing_out"):
        assert_allclose(
            found.model.keyed_cpds[f"{name}.pulse"].mean, truth.keyed_cpds[f"{name}.pulse"].mean, atol=3
        )


@pytest.mark.parametrize("engine", ENGINES)
def test_a_prior_counts_once_for_a_shared_machine(load, engine):
    states = ["home", "there/foot", "there/train", "office", "return/foot", "return/foot", "return/train"]
    data = {"state": states, "noise": ["hush"] * 7}
    journey = pgm.fit(load(), data, pgm.Dirichlet(2), engine=engine).model.machines["journey"]
    assert_allclose(journey.moves.table, [[2 / 5, 3 / 5, 0], [0, 1 / 3, 2 / 3]])


@pytest.mark.parametrize("engine", ENGINES)
def test_a_machine_that_the_data_never_leaves_can_still_exit(load, engine):
    data = {"state": ["home", "there/foot", "there/train", "there/train"], "noise": ["hush"] * 4}
    model = pgm.fit(load(), data, engine=engine).model
    assert model.machines["journey"].moves.table[1, 1] == 1
    assert pgm.from_dict(pgm.to_dict(model)) == model


def test_a_fixed_machine_is_kept(load):
    model = load("  journey:\n", "  journey:\n    fixed: true\n")
    fitted = pgm.fit(model, pgm.sample(model, 200, seed=0)[["noise"]], fresh=True, restarts=2).model
    assert fitted.machines["journey"].cpds == model.machines["journey"].cpds
    assert fitted.machines["week"].cpds != model.machines["week"].cpds


@pytest.mark.parametrize("seed", range(4))
def test_blank_machines_find_which_state_emits_what(seed):
    """A cycle has a local optimum for each rotation of its states, and only step 0 tells them apart."""

    def washer(idle, heat, spin):
        day = {"start": ["idle"], "states": {"idle": idle, "wash": {"call": "cycle", "next": ["idle"]}}}
        cycle = {"start": ["heat"], "states": {"heat": heat, "spin": spin}}
        document = {"kind": "hierarchical", "root": "day", "observations": {"power": {"type": "gaussian"}}}
        return pgm.from_dict(document | {"machines": {"day": day, "cycle": cycle}})

    blank = washer(
        {"emit": True, "next": ["idle", "wash"]},
        {"emit": True, "next": ["heat", "spin"]},
        {"emit": True, "next": ["spin"], "exit": True},
    )
    power = np.tile(np.repeat([0, 20, 8], [10, 3, 3]), 30) + np.random.default_rng(0).normal(size=480)
    machines = pgm.fit(blank, power, seed=seed).model.machines
    means = [machines[name].emissions["power"].mean for name in ("day", "cycle")]
    assert np.concatenate(means) == pytest.approx([0, 20, 8], abs=0.4)
