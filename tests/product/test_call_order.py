"""Any verbs in any order give, bit for bit, what each gives on a model that has answered nothing."""

import dataclasses
import pickle
import re
from collections import Counter
from collections.abc import Mapping

import numpy as np
import pandas as pd
import pytest
from combination_cases import Case as Combination
from combination_cases import seeds
from combination_verbs import CHECKS, hand
from networks import gappy_rows, random_findings, random_network
from sequence_cases import ENGINES, SEEDS, Case

import pgm_engine as pgm
from pgm_engine.engines.chain import sweeps
from pgm_engine.engines.junction import engine as junction
from pgm_engine.inference.cases.decisions.strategy import Strategy
from pgm_engine.inference.results import Explanation, Joint
from pgm_engine.inference.sequences.results import Path

QUICK = {"max_iter": 2, "tol": 0, "restarts": 2}


def plain(answer):
    """An answer as nested lists, which compare exactly."""
    match answer:
        case pgm.Model():
            return plain(pgm.to_dict(answer))
        case Strategy():
            return plain([answer.expected_utility, answer.options, answer.model])
        case pgm.Fit():
            return plain([answer.trace, answer.starts, answer.cases])
        case Path():
            return plain([answer.states, answer.log_probabilities])
        case Joint():
            return plain([answer.probabilities, answer.log_evidence])
        case Explanation():
            return plain([answer.assignment, answer.log_probability])
        case pd.DataFrame() | pd.Series() | np.ndarray():
            return repr(np.asarray(answer).tolist())
        case Mapping():
            return [[key, plain(value)] for key, value in answer.items()]
        case list() | tuple():
            return list(map(plain, answer))
    return plain(dataclasses.astuple(answer)) if dataclasses.is_dataclass(answer) else repr(answer)


def outcome(call, model):
    try:
        return True, plain(call(model))
    except pgm.PGMError as error:
        # Each file has a folder of its own, and Dask reports whichever partition fails first.
        return False, re.sub(r"\S+(?=model\.)|^partition .*", "", str(error))


def compare_orders(model, calls, rng):
    """The names of the calls that gave an answer, and not a refusal, to compare."""
    fresh = {name: outcome(call, pickle.loads(pickle.dumps(model))) for name, call in calls.items()}
    for name in rng.permutation(2 * list(calls)):
        assert outcome(calls[name], model) == fresh[name], name
    return [name for name, (answered, _) in fresh.items() if answered]


def network_calls(rng, net):
    given, other = random_findings(rng, net), random_findings(rng, net)
    rows = gappy_rows(rng, net, 100)
    few = rows[: rng.choice([5, 20, 40, 70])]  # these share a plan with the rest, and leave lanes idle
    return {
        "query": lambda m: pgm.query(m, **given),
        "narrow query": lambda m: pgm.query(m, "v0", **other),
        "joint": lambda m: pgm.joint(m, ["v0", "v1"], **other),
        "mpe": lambda m: pgm.mpe(m, **given),
        "top_explanations": lambda m: pgm.top_explanations(m, 3, **other),
        "marginal_map": lambda m: pgm.marginal_map(m, ["v1"], **given),
        "explain": lambda m: pgm.explain(m, "v0", **given),
        "sensitivity": lambda m: pgm.sensitivity(m, "v1", **other),
        "value_of_information": lambda m: pgm.value_of_information(m, "v0", candidates=["v1"], **given),
        "sample": lambda m: pgm.sample(m, 5, seed=0, **given),
        "score": lambda m: pgm.score(m, rows),
        "predict_proba": lambda m: pgm.predict_proba(m, rows, "v0"),
        "impute": lambda m: pgm.impute(m, rows),
        "fit": lambda m: pgm.fit(m, few, **QUICK),
    }


def sequence_calls(case, engine):
    def on_data(verb, *arguments, **options):
        return lambda m: case.run(verb, *arguments, model=m, engine=engine, **options)

    def online(model):
        stream = pgm.OnlineFilter(model, engine=engine)
        return [dict(stream.update(case.evidence(step))) for step in case.sequences[0]]

    return {
        **{verb.__name__: on_data(verb) for verb in (pgm.score, pgm.filter, pgm.smooth, pgm.viterbi)},
        "forecast": on_data(pgm.forecast, 2),
        "sample_paths": on_data(pgm.sample_paths, 2, seed=0),
        "fit": on_data(pgm.fit, **QUICK),
        "online": online,
        "sample": lambda m: pgm.sample(m, 3, seed=0),
    }


def test_verbs_on_a_network_in_any_order():
    checked = Counter()
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        net = random_network(rng, size=rng.integers(2, 8))
        calls = network_calls(rng, net)
        checked.update(compare_orders(net, calls, rng))
    assert min(checked[name] for name in calls) >= len(SEEDS) / 4, checked


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("kind", ["dynamic", "hierarchical"])
def test_verbs_on_sequences_in_any_order(kind, engine):
    checked, some = Counter(), SEEDS[: len(SEEDS) // 4]
    for seed in some:
        case = Case(kind, seed)
        calls = sequence_calls(case, engine)
        checked.update(compare_orders(case.model, calls, case.rng))
    assert min(checked[name] for name in calls) >= len(some) / 4, checked


def test_combinations_in_any_order():
    """Every family, role, kind of model and verb, as `test_combinations.py` makes them."""
    answered, faults = 0, []
    for seed in (chosen := seeds(60)):
        case = Combination(seed)
        calls = {name: call for name in hand(case) if (call := next(CHECKS[name][0](case), None))}
        try:
            answered += len(compare_orders(case.model, calls, case.rng))
        except AssertionError as error:
            faults.append(f"PGM_FIRST_SEED={seed} PGM_CASES=1, {str(error).splitlines()[0]}")
    print(f"\n{len(chosen):,} cases: {answered:,} answers compared in any order, {len(faults)} cases differ")
    assert not faults and answered >= len(chosen) - 10


def test_no_answer_reads_what_its_work_space_held_before(monkeypatch):
    """NaN spreads to whatever reads it, so this finds stale cells that a lucky order would hide."""
    rng, jobs = np.random.default_rng(0), []
    for seed in SEEDS[:10]:
        net, case = random_network(rng, size=5), Case("dynamic", seed)
        jobs += [(net, call) for call in network_calls(rng, net).values()]
        jobs += [(case.model, call) for name in ENGINES for call in sequence_calls(case, name).values()]
    clean = [outcome(call, model) for model, call in jobs]
    monkeypatch.setattr(junction, "aligned_zeros", lambda size: np.full(size, np.nan))
    monkeypatch.setattr(junction.Arenas, "give_back", lambda *_: None)
    monkeypatch.setattr(sweeps, "_scratch", lambda *shape: np.full(shape, np.nan))
    assert [outcome(call, pickle.loads(pickle.dumps(model))) for model, call in jobs] == clean
    assert sum(answered for answered, _ in clean) > len(jobs) / 2


def test_a_fit_after_rows_that_fell_back_to_logarithms():
    rare = {"states": ["x", "y"], "parents": ["h"], "table": [[1, 1e-200], [1, 1e-190]], "fixed": True}
    net = pgm.Network({"h": {"states": ["a", "b"], "table": [0.4, 0.6]}, "p": rare, "q": rare})
    rows = pd.DataFrame({"h": ["a", "b", "b", None] * 16, "p": "y", "q": "y"})
    pgm.score(net, rows)
    fit = pgm.fit(net, pd.concat([rows[:12].assign(p="x"), rows[3:4]]), max_iter=5, tol=0)
    np.testing.assert_allclose(fit.model.cpds["h"].table, [3 / 13, 10 / 13], rtol=1e-6)
