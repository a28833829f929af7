"""The verbs that learn a model from a raw table, on the tables of `combination_cases`.

Whatever model comes back, its score and its predictions must be those that the oracle gives it.
"""

import re
import traceback
from collections import Counter

import numpy as np
import pandas as pd
from combination_cases import Case, pick, seeds
from combination_oracle import Oracle, Steps, Worlds
from combination_verbs import close, numbers
from sequence_oracle import TooManyWorldsError

import pgm_engine as pgm
from pgm_engine import classifiers

USUAL = 36
REFUSALS = "is for categories alone|is for independent rows|the data shows no change|is an angle"


def raw_table(case, rng):
    """A frame and the options that read it. Each row has some chance to repeat the last, so that arcs pay."""
    rows, setting = [], "interventions" in case.options and "vector" not in case.traits
    while sum(steps.length for steps in rows) < 40:
        repeats = rows and rng.random() < 0.5
        rows.append(rows[-1] if repeats else case.random_steps(rng, 3 if case.sequential else 1, setting))
    frame, options = case.table(rows)
    if "weights" in case.options:
        weights = np.repeat(rng.integers(1, 4, len(rows)), [steps.length for steps in rows])
        frame, options["weights"] = frame.assign(weight=weights), "weight"
    return frame, {key: x for key, x in options.items() if key not in ("likelihood", "unseen")}


def steps_of(oracle, frame, setter=None):
    """One sequence of a frame, coded for a learned model."""
    cells = {}
    for name, spec in oracle.nodes.items():
        x = frame[name]
        if "cuts" in spec:
            x = np.where(x.isna(), np.nan, np.searchsorted(spec["cuts"], x.to_numpy(float), "right"))
        elif "states" in spec:
            labels = map(float, spec["states"]) if x.dtype == float else spec["states"]
            x = x.map({label: k for k, label in enumerate(labels)})
        cells[name] = np.asarray(x, float)[:, None]
    do = {(name, t) for t, name in enumerate(frame.get(setter, ())) if isinstance(name, str)}
    return Steps(len(frame), cells, do=do)


def check_fit(found, frame, options):
    if found.approximate:
        return False
    oracle, total = Oracle(pgm.to_dict(found.model)), 0
    for _, part in frame.groupby(options.get("sequence", frame.index)):
        worlds = Worlds(oracle, steps_of(oracle, part, options.get("interventions")), most=3000)
        total += part.get("weight", pd.Series([1])).iloc[0] * worlds.log_p
    close(found.log_likelihood, total, 1e-5)
    return True


def learn_structure(case, frame, options, rng):
    ways = [{}, {"score": "aic"}, {"score": "bdeu"}, {"method": "chow_liu"}, {"max_parents": 1}]
    more = pick(rng, ways) | {"bins": pick(rng, [None, None, 3, "auto"]), "restarts": 3}
    found = pgm.learn_structure(frame, **options, **more)
    assert max(map(len, found.model.parents.values())) <= more.get("max_parents", np.inf)
    return check_fit(found, frame, options)


def averaged_network(case, frame, options, rng):
    strengths = pgm.arc_strength(frame, 2, **options, restarts=1)
    assert strengths[["strength", "direction"]].isin([0, 0.25, 0.5, 0.75, 1]).all(axis=None)
    return check_fit(pgm.averaged_network(strengths, frame, 0.4, **options), frame, options)


def classifier(case, frame, options, rng):
    targets = [name for name in case.discrete if name in frame and frame[name].nunique() > 1]
    frame = frame.drop(columns=["id", "set", "weight"], errors="ignore")
    if not targets or frame.shape[1] < 2:
        return False
    target = pick(rng, targets)
    frame = frame.dropna(subset=target)
    X, y = frame.drop(columns=target), "class " + frame[target].astype(str)
    search = classifiers.NetworkClassifier(pick(rng, ["search", "ban", "tan"]), structure={"restarts": 3})
    fitted = pick(rng, [search, search, classifiers.NaiveBayes()]).fit(X, y)
    doc = pgm.to_dict(fitted.network_)
    (root,) = doc["nodes"].keys() - set(X)
    oracle = Oracle(doc)
    order = [doc["nodes"][root]["states"].index(label) for label in fitted.classes_]
    for k, found in enumerate(fitted.predict_proba(X[:3])):
        row = X[k : k + 1].assign(**{root: None})
        close(found, Worlds(oracle, steps_of(oracle, row)).answer(root)[order])
    return True


def effect(case, frame, options, rng):
    causes = [name for name in case.discrete if name != case.target and name in frame]
    if case.sequential or not causes or case.traits & {"hidden", "input", "decision", "vector"}:
        return False
    cause, frame = pick(rng, causes), frame.dropna(subset=list(case.parents - set(case.states)))
    found = pgm.effect(case.model, cause, case.target, frame, resamples=2, **options)
    oracle = Oracle(pgm.to_dict(pgm.fit(case.model, frame, **options).model))
    for k, answer in enumerate(found.values()):
        worlds = Worlds(oracle, Steps(1, {cause: np.array([[k]], float)}, do={(cause, 0)}))
        close(numbers(answer), worlds.answer(case.target), 1e-5)
    assert (found.summary["low"] <= found.summary["high"]).all()
    return True


CHECKS = [learn_structure, averaged_network, classifier, effect]


def test_a_model_learned_from_a_raw_table_answers_as_the_oracle_does():
    counts, faults = Counter(), []
    for seed in (chosen := seeds(USUAL)):
        case = Case(seed, ["network", "dynamic", "network"][seed % 3])
        check, rng = CHECKS[seed % len(CHECKS)], case.generator("raw")
        frame, options = raw_table(case, rng)
        try:
            counts[check.__name__] += check(case, frame.mask(frame == "other"), options, rng)
        except TooManyWorldsError:
            pass
        except Exception as error:
            if not (isinstance(error, pgm.PGMError) and re.search(REFUSALS, str(error))):
                faults.append(
                    f"PGM_FIRST_SEED={seed} PGM_CASES=1, {check.__name__}:\n{traceback.format_exc()}"
                )
    print(f"\n{len(chosen):,} cases: {counts.total():,} checked, {len(faults)} wrong")
    assert not faults, "\n".join(faults[:10] + [fault.partition(":")[0] for fault in faults[10:200]])
    assert len(chosen) < USUAL or all(counts[check.__name__] >= len(chosen) // 50 + 1 for check in CHECKS)
