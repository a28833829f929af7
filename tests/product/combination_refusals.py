"""The only refusals that a check may meet: for each, the checks, the cases and the words of the error."""

import re

import numpy as np
from combination_oracle import FAMILIES, split

NUMERIC = {*FAMILIES, "vector"}
BEYOND_TABLES = NUMERIC | {"input", "softmax", "stationary", "hierarchical"}
LACKS = {
    "bif": BEYOND_TABLES | {"dynamic", "markov", "diagram"},
    "net": BEYOND_TABLES - {"gaussian"} | {"dynamic", "markov"},
    "xdsl": BEYOND_TABLES | {"markov", "lags"},
    "xml": BEYOND_TABLES | {"dynamic", "markov"},
    "uai": BEYOND_TABLES | {"dynamic", "diagram"},
    "dne": BEYOND_TABLES | {"dynamic", "markov"},
}
"""What each format cannot hold."""


def has(*traits):
    return lambda case: bool(case.traits & {*traits})


def always(_):
    return True


def lacks_value(case):
    return any(worlds.unknown for worlds in case.asked)


def has_unseen_gaussian(case):
    return any(worlds.linked for worlds in case.asked)


def gaussian_parents(case):
    """The names of the Gaussians' parents."""
    return {split(p)[0] for s in case.nodes.values() if s.get("type") == "gaussian" for p in s["parents"]}


def has_no_gaussian_arc(case):
    return all(case.nodes[name].get("type") != "gaussian" for name in gaussian_parents(case))


def has_hidden_gaussian(case):
    return any(case.nodes[name].get("hidden") for name in gaussian_parents(case) - set(case.states))


def has_hidden_gaussian_with_other_child(case):
    parents = {split(p)[0] for s in case.nodes.values() if s.get("type") != "gaussian" for p in s["parents"]}
    return any(case.nodes[name].get("hidden") for name in parents - set(case.states))


def has_unseen_switch(case):
    """Whether a Gaussian over time has a discrete parent that changes unseen."""
    switches = {
        name for name in gaussian_parents(case) & set(case.states) if not case.nodes[name].get("static")
    }
    gaps = (
        np.isnan(x[0]) for worlds in case.asked for (name, _), x in worlds.seen.items() if name in switches
    )
    return case.kind == "dynamic" and any(gaps)


def sets_a_held_node(case):
    spec = case.nodes[case.setter]
    return spec.get("static") or isinstance(spec.get("initial"), str)


REFUSALS = [
    ("", lacks_value, "has no value|has no column|is open, and|so give it now|give it a column"),
    ("forecast (?!sampling)|predict_proba", lacks_value, "has no exact form"),
    (
        "",
        lambda case: has_unseen_switch(case) and (has_unseen_gaussian(case) or has_hidden_gaussian(case)),
        "a Gaussian for each path|must be observed",
    ),
    (".* (hmm|junction_tree)", has_unseen_gaussian, "takes no hidden Gaussian|must be observed"),
    (".* (hmm|junction_tree)", has_hidden_gaussian, "takes no hidden Gaussian"),
    (".* kalman", has_unseen_switch, "a Gaussian for each path"),
    ("", has_hidden_gaussian_with_other_child, "whose posterior then has no exact form"),
    ("query sampling", always, "too few samples carry weight"),
    ("fit|compare_states", lambda case: not any(w.scored for w in case.asked), "no values to learn from"),
    ("describe", has_hidden_gaussian, "a Gaussian for each path"),
    ("value_of_information", has_unseen_gaussian, "unseen Gaussians join them"),
    ("top_paths", has_unseen_gaussian, "no second-best path|must be observed"),
    ("top_paths", has_hidden_gaussian, "no second-best path"),
    (".* hmm|top_paths|rewrite flatten", has("dynamic"), r"with [\d,]{5,} flat states needs"),
    ("rewrite flatten", has("lags"), r"the junction_tree engine needs [\d.]+ GB"),
    ("draw structure", has("lags"), "arcs; the limit is"),
    ("predict_proba", has("dynamic"), "is a numeric parent of later steps"),
    ("", lambda case: case.kind == "markov" and "do" in case.used, "an intervention cuts"),
    ("effect", has("von_mises"), "is an angle"),
    ("fit|compare_states", has("regression", "softmax"), "coefficient cannot be learned"),
    *((f"save {form}", has(*lacks), "cannot hold") for form, lacks in LACKS.items()),
    (".* kalman", has_no_gaussian_arc, "the kalman engine is for"),
    (".* kalman", lambda case: "interventions" in case.used, "the kalman engine is for"),
    ("compare_states", has("same_as"), "cannot be the same as"),
    ("compare_states", has("noisy_max"), "causes|unknown state"),
    ("smooth dask", always, "take Dask data"),
    ("impute dask", has("network", "diagram"), "take Dask data"),
    ("query sampling", has("markov"), "a Markov network has no such order"),
    ("explain", has("regression", "softmax"), "explain withdraws each finding in turn"),
    ("effect", has("hidden"), "cannot identify the effect"),
    ("score|fit|compare_states", has("hierarchical"), "interventions"),
    ("score|fit|marginal|compare_states", sets_a_held_node, "interventions cannot set"),
    ("fit bootstrap", has("dynamic", "hierarchical"), "a bootstrap needs 20 sequences"),
    ("fit bootstrap|sample", lambda case: {"dynamic", "regression"} <= case.traits, "the model is explosive"),
    (
        "marginal_likelihood",
        has(*NUMERIC, "softmax", "stationary", "noisy_max", "tied"),
        "conjugate|needs a prior",
    ),
    (
        "rewrite flatten|draw structure",
        has("input", "regression", "softmax", "lags"),
        "an HMM with one table of moves cannot express",
    ),
]


def may_refuse(name, case, message):
    return any(
        re.match(checks, name) and re.search(words, message) and applies(case)
        for checks, applies, words in REFUSALS
    )
