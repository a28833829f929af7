"""On random models of every kind, a command gives its verb's answer, or refuses where the verb does.

The verb gets the model and the frame, and the command gets their files. PGM_CASES sets how many cases there
are, and PGM_FIRST_SEED where they begin.
"""

import io
import json
import traceback
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from combination_cases import Case, pick, seeds
from commands import run_pgm

import pgm_engine as pgm
from pgm_engine.formats import yaml_file

USUAL, HAND = 60, 3


def leaves(x):
    """The numbers and labels in a result, in order. A number that is missing or infinite is NaN."""
    if isinstance(x, pd.DataFrame):
        return leaves(x.to_numpy(object))
    if isinstance(x, Mapping | list | tuple | np.ndarray | pd.Series):
        return [leaf for part in (x.values() if isinstance(x, Mapping) else x) for leaf in leaves(part)]
    try:
        return [float(x) if np.isfinite(float(x)) else np.nan]
    except (TypeError, ValueError):
        return [np.nan if pd.isna(x) else x]


def key(*names):
    return lambda out: [json.loads(out)[name] for name in names]


def columns(start=0, stop=None):
    return lambda out: pd.read_csv(io.StringIO(out), skip_blank_lines=False).iloc[:, start:stop]


def document(out):
    return pgm.to_dict(yaml_file.read(out.encode(), "output"))


def fields(result, *names):
    return [getattr(result, name) for name in names]


def finding_words(option, findings):
    texts = {name: ",".join(map(str, np.atleast_1d(x).tolist())) for name, x in findings.items()}
    return " ".join(f"{option} {name}={text}" for name, text in texts.items())


def on_one_case(case):
    """Each command's words after the model, how to read its output, and the same from Python."""
    model, target, given = case.model, case.target, case.evidence(case.findings)
    seen = " ".join(map(finding_words, ("-e", "--likelihood", "--do"), given.values()))
    pair, cause = [target, *[v for v in case.chance if v != target][:1]], pick(case.rng, case.states or "a")

    def query(**options):
        posterior = pgm.query(model, **given, **options)
        return posterior.log_evidence, posterior.to_dict()

    def joint():
        answer = pgm.joint(model, pair, **given)
        return fields(answer, "mean", "covariance") if hasattr(answer, "mean") else answer.probabilities

    def printed_joint(out):
        return [x for name, x in json.loads(out).items() if name in ("mean", "covariance", "probabilities")]

    posterior, best = key("log_evidence", "marginals"), ("log_probability", "assignment")
    checks = {
        "query": ("", posterior, query),
        "query --method loopy": ("", posterior, lambda: query(method="loopy")),
        "query --method sampling": (
            "--samples 500 --seed 1",
            posterior,
            lambda: query(method="sampling", samples=500, seed=1),
        ),
        "joint": (" ".join(pair), printed_joint, joint),
        "mpe": ("", key(*best), lambda: fields(pgm.mpe(model, **given), *best)),
        "marginal-map": (
            target,
            key(*best),
            lambda: fields(pgm.marginal_map(model, [target], **given), *best),
        ),
        "top-explanations": (
            "3",
            lambda out: [x["log_probability"] for x in json.loads(out)["explanations"]],
            lambda: [x.log_probability for x in pgm.top_explanations(model, 3, **given)],
        ),
        "explain": (
            target,
            key("probability", "conflict"),
            lambda: fields(pgm.explain(model, target, **given), "probability", "conflict"),
        ),
        "sensitivity": (target, key("derivatives"), lambda: pgm.sensitivity(model, target, **given)),
    }
    asked = [] if case.kind == "diagram" else [target]
    checks["value-of-information"] = (
        " ".join(asked),
        key("values"),
        lambda: pgm.value_of_information(model, *asked, **given),
    )
    if case.kind == "diagram":
        value = "expected_utility", "options"
        checks["decide"] = "", key(*value), lambda: fields(pgm.decide(model, **given), *value)
    checks = {name: (f"{words} {seen} --json", *rest) for name, (words, *rest) in checks.items()}
    return checks | {
        "effect": (
            f"{cause} {target} --json",
            key("summary"),
            lambda: pgm.effect(model, cause, target).summary,
        ),
        "sample": (f"4 --seed 1 {seen}", columns(), lambda: pgm.sample(model, 4, seed=1, **given)),
    }


def saved_table(case, name, sequences):
    """The words that make a command read a table, and the same as a verb's arguments."""
    frame, options = case.table(sequences)
    frame.to_csv(f"{name}.csv", index=False)
    words = [f"--{option} {value}" for option, value in options.items() if option != "likelihood"]
    for node, weights in options.get("likelihood", {}).items():
        pd.DataFrame(weights, columns=case.states[node]).to_csv(f"{name}-{node}.csv", index=False)
        words.append(f"--likelihood {node}={name}-{node}.csv")
    return " ".join([f"{name}.csv", *words]), lambda verb, *more, **named: verb(
        case.model, frame, *more, **named, **options
    )


def on_tables(case):
    (table, run), (trials, run_trials) = (
        saved_table(case, "data", case.data),
        saved_table(case, "trials", case.experiments),
    )
    target, ids = case.target, int(case.sequential)
    return {
        "score": (trials, columns(-1), lambda: run_trials(pgm.score)),
        "predict": (
            f"{table} {target}",
            columns(ids, -1 if target in case.states else None),
            lambda: run(pgm.predict_proba, target),
        ),
        "impute": (table, columns(), lambda: run(pgm.impute)),
        "residuals": (table, columns(ids), lambda: run(pgm.residuals)),
        "fit": (
            f"{trials} --max-iter 1 --restarts 1 --prior 2",
            document,
            lambda: pgm.to_dict(run_trials(pgm.fit, pgm.Dirichlet(2), max_iter=1, restarts=1).model),
        ),
    }


def on_sequences(case):
    model, target = case.model, case.target
    (table, run), (one, run_one) = (
        saved_table(case, "data", case.data),
        saved_table(case, "one", case.data[:1]),
    )
    inputs = case.evidence(replace(case.findings.without(case.chance), do=set()))["evidence"]
    checks = {
        "filter": (f"{table} {target}", columns(1), lambda: run(pgm.filter)[target]),
        "smooth": (f"{table} {target}", columns(1), lambda: run(pgm.smooth)[target]),
        "forecast": (f"{table} 2 {target}", columns(2), lambda: run(pgm.forecast, 2)[target]),
        "viterbi": (table, columns(1), lambda: run(pgm.viterbi).states),
        "viterbi --top 2": (one, columns(2), lambda: [path.states for path in run_one(pgm.top_paths, 2)]),
        "sample-paths": (f"{table} 2 --seed 1", columns(2), lambda: run(pgm.sample_paths, 2, seed=1)),
        "sample": ("3 --seed 1", columns(), lambda: pgm.sample(model, 3, seed=1)),
        "stationary-distribution": (
            finding_words("--input", inputs),
            columns(1),
            lambda: pgm.stationary_distribution(model, inputs=inputs),
        ),
        "unroll": ("2", document, lambda: pgm.to_dict(pgm.unroll(model, 2))),
        "flatten": (
            "--memory-limit 5MB",
            document,
            lambda: pgm.to_dict(pgm.flatten(model, memory_limit=5e6)),
        ),
    }
    if case.kind == "hierarchical":
        checks["parse"] = f"{table} -o /dev/stdout", columns(1), lambda: run(pgm.parse).states
        checks["to-dbn"] = "", document, lambda: pgm.to_dict(pgm.to_dbn(model))
    return checks


def outcome(capture, line, read, verb):
    """Whether the command "agreed" with its verb, or both "refused"."""
    status, out, err = run_pgm(capture, *line.split())
    try:
        expected = leaves(verb())
    except pgm.PGMError:
        assert status == 1 and err.splitlines()[-1].startswith("error: "), err
        return "refused"
    assert status == 0, err
    near = [x if isinstance(x, str) else pytest.approx(x, 1e-6, 1e-9, nan_ok=True) for x in expected]
    assert leaves(read(out)) == near
    if "--json" in line:  # the text for people must be printable too
        assert run_pgm(capture, *line.replace("--json", "").split())[0] == 0
    return "agreed"


def test_each_command_answers_or_refuses_as_its_verb_does(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    counts, faults = Counter(), []
    for seed in (chosen := seeds(USUAL)):
        case = Case(seed)
        pgm.save(case.model, "model.yaml")
        checks = (on_sequences if case.sequential else on_one_case)(case)
        checks |= {} if case.kind == "markov" else on_tables(case)
        checks["draw"] = "", str, lambda model=case.model: pgm.draw(model).to_string()
        checks["show"] = checks["check"] = "", bool, lambda: True
        # The least tried go first, so that a few cases cover them all. A single case runs every command.
        names = sorted(checks, key=lambda name: (counts["agreed", name] > 0, counts[name], case.rng.random()))
        for name in names[: HAND if len(chosen) > 1 else None]:
            line = f"{name} model.yaml {checks[name][0]}"
            try:
                result = outcome(capfd, line, *checks[name][1:])
                counts.update([result, name, (result, name)])
            except Exception:
                faults.append(f"PGM_FIRST_SEED={seed} PGM_CASES=1, pgm {line}\n{traceback.format_exc()}")
    agreeing = [name for name in counts if counts["agreed", name]]
    print(f"{counts['agreed']:,} runs of {len(agreeing)} commands agreed, and {counts['refused']:,} refused")
    assert not faults, "\n".join([f"{len(faults)} faults", *faults[:20]])
    if len(chosen) >= USUAL:
        assert counts["agreed"] >= len(chosen) and counts["refused"] >= 10 and len(agreeing) >= 30
