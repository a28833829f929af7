"""Every verb's result survives pickling, as it must to come back from another process."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import pgm_engine as pgm
from pgm_engine.cpds.registry import families

NET, MIXED, HMM, DBN, TREE = map(pgm.example, ["asia", "latent_class", "regimes", "machine_wear", "workout"])
PATIENT = {"xray": "yes", "dysp": "yes"}
MARKOV = pgm.load(Path(__file__).parents[1] / "files" / "pair.uai")


def data(model, rows=30):
    hidden = [name for name, node in model.nodes.items() if node.hidden]
    return pgm.sample(model, rows, seed=0).drop(columns=hidden)


def updated(model):
    online = pgm.OnlineFilter(model)
    return online, online.update({})


VERBS = {
    "query": lambda: [
        pgm.query(NET, evidence=PATIENT, likelihood={"tub": [1, 2]}, do={"smoke": "no"}),
        pgm.query(NET, "lung", PATIENT, method="sampling", samples=5000, seed=0),
        pgm.query(NET, evidence=PATIENT, method="loopy"),
        pgm.query(NET)["lung"],
        pgm.query(MIXED),
        pgm.query(MARKOV),
    ],
    "joint": lambda: [pgm.joint(NET, ["lung", "tub"], PATIENT), pgm.joint(MARKOV, ["0", "1"])],
    "mpe": lambda: [pgm.mpe(NET, PATIENT)],
    "marginal_map": lambda: [pgm.marginal_map(NET, ["lung"], PATIENT)],
    "top_explanations": lambda: pgm.top_explanations(NET, 2, PATIENT),
    "explain": lambda: [pgm.explain(NET, "lung", "yes", PATIENT)],
    "value_of_information": lambda: [pgm.value_of_information(NET, "lung", PATIENT)],
    "decide": lambda: [best := pgm.decide(pgm.example("test_or_treat")), *best.policies.values()],
    "sensitivity": lambda: [
        found := pgm.sensitivity(NET, "lung", "yes", PATIENT),
        *found.top(2),
        found.smallest_flip(),
    ],
    "plan": lambda: [pgm.plan(model) for model in (NET, MIXED, MARKOV, HMM, DBN, TREE)],
    "sample": lambda: [data(NET), data(TREE)],
    "score": lambda: [pgm.score(NET, data(NET))],
    "predict_proba": lambda: [pgm.predict_proba(NET, data(NET), "lung")],
    "impute": lambda: [pgm.impute(NET, {"lung": [None, "yes"]})],
    "filter": lambda: [pgm.filter(model, data(model)) for model in (HMM, DBN, TREE)],
    "smooth": lambda: [pgm.smooth(model, data(model)) for model in (HMM, DBN, TREE)],
    "forecast": lambda: [pgm.forecast(model, data(model), 2) for model in (HMM, DBN, TREE)],
    "residuals": lambda: [pgm.residuals(MIXED, data(MIXED))],
    "viterbi": lambda: [pgm.viterbi(model, data(model)) for model in (HMM, DBN, TREE)],
    "top_paths": lambda: [*pgm.top_paths(HMM, data(HMM), 2), *pgm.top_paths(TREE, data(TREE), 2)],
    "sample_paths": lambda: [pgm.sample_paths(HMM, data(HMM), 2, seed=0)],
    "parse": lambda: [found := pgm.parse(TREE, data(TREE)), *found.segments],
    "OnlineFilter": lambda: [*updated(HMM), *updated(DBN), *updated(TREE)],
    "fit": lambda: [pgm.fit(model, data(model), max_iter=2) for model in (NET, MIXED, HMM, DBN, TREE)],
    "marginal_likelihood": lambda: [pgm.marginal_likelihood(NET, data(NET), pgm.BDeu(1))],
    "compare_states": lambda: [pgm.compare_states(HMM, data(HMM), [1, 2], max_iter=3)],
    "learn_structure": lambda: [pgm.learn_structure(data(NET))],
    "arc_strength": lambda: [pgm.arc_strength(data(NET), 2)],
    "averaged_network": lambda: [pgm.averaged_network(pgm.arc_strength(data(NET), 2), data(NET))],
    "draw_strength": lambda: [pgm.draw_strength(pgm.arc_strength(data(NET), 2))],
    "effect": lambda: [
        pgm.effect(NET, "smoke", "dysp"),
        pgm.effect(NET, "smoke", "dysp", data(NET), resamples=2),
    ],
    "compare": lambda: [pgm.compare(data(NET, 60), "smoke", ["naive-bayes"], sizes=[20], repeats=2)],
    "stationary_distribution": lambda: [pgm.stationary_distribution(HMM)],
    "flatten": lambda: [pgm.flatten(DBN), pgm.flatten(TREE)],
    "unroll": lambda: [pgm.unroll(DBN, 2)],
    "to_dbn": lambda: [pgm.to_dbn(TREE)],
    "draw": lambda: [pgm.draw(NET, evidence=PATIENT), pgm.draw(TREE)],
    "plot": lambda: [pgm.plot(pgm.smooth(HMM, data(HMM))), pgm.plot(pgm.fit(HMM, data(HMM), max_iter=2))],
    "tornado": lambda: [pgm.tornado(pgm.sensitivity(NET, "lung", "yes", PATIENT))],
}
NOT_VERBS = """blank_hmm example examples factorial_hmm from_dict hmm left_to_right_hmm load save set_threads
    state_space explore_app time_limit"""


def public(result):
    """Reads every public field, which also fills whatever a result works out lazily."""
    if isinstance(result, Figure):
        return [(axes.get_title(), axes.get_xlim(), len(axes.get_children())) for axes in result.axes]
    if not type(result).__module__.startswith("pgm_engine"):
        return str(result)
    plain = int | float | str | np.ndarray | pd.DataFrame | pd.Series | pgm.Model
    fields = {name: getattr(result, name) for name in dir(result) if not name.startswith("_")}
    fields |= dict(result) if hasattr(result, "keys") else {}
    return repr([result, {name: value for name, value in fields.items() if isinstance(value, plain)}])


def test_no_verb_is_left_out():
    functions = {name for name in pgm.__all__ if name.islower() and callable(getattr(pgm, name))}
    assert functions - VERBS.keys() == {"to_dict", *NOT_VERBS.split()}


@pytest.mark.parametrize("verb", VERBS)
def test_a_result_pickles_before_and_after_it_is_read(verb):
    for result in VERBS[verb]():
        fresh = pickle.loads(pickle.dumps(result))
        assert public(fresh) == public(result) == public(pickle.loads(pickle.dumps(result)))


def test_a_pickled_sensitivity_still_answers():
    found = pgm.sensitivity(NET, "lung", "yes", PATIENT)
    copy = pickle.loads(pickle.dumps(found))
    assert repr((copy.top(3), copy.smallest_flip())) == repr((found.top(3), found.smallest_flip()))


def test_errors_pickle():
    fit = pgm.fit(NET, data(NET))
    stopped = pickle.loads(pickle.dumps(pgm.Interrupted(fit)))
    assert stopped.fit.model == fit.model
    assert pickle.loads(pickle.dumps(pgm.ModelError("bad", place=("nodes", "a")))).place == ("nodes", "a")


def test_a_regression_and_a_stationary_table_keep_their_labels():
    chain = {"states": ["a", "b"], "parents": ["s@t-1"], "initial": "stationary", "table": [[0.5, 0.5]] * 2}
    cpds = [*pgm.example("greenhouse").cpds.values(), pgm.DynamicNetwork({"s": chain}).cpds["s"]]
    assert {"LinearGaussian", "StationaryTable"} <= {type(cpd).__name__ for cpd in cpds}
    for cpd in cpds:
        assert pickle.loads(pickle.dumps(cpd)).to_frame().equals(cpd.to_frame())


def test_a_pickled_utility_becomes_no_family():
    pickle.loads(pickle.dumps(pgm.example("test_or_treat").cpds["years"]))
    assert "utility" not in families()
