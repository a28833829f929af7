"""Each verb's check against the oracle.

A check is a generator. It yields a function of the model, is sent that function's answer, and judges it. One
that ends without yielding has nothing to ask of its case.
"""

import copy
import functools
import itertools
import pickle
import tempfile
from dataclasses import replace
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from combination_cases import MOST_WORLDS, pick, random_values
from combination_oracle import COUNTS, Law, Oracle, Steps, Worlds, array, is_given, split
from combination_refusals import LACKS, has_no_gaussian_arc
from scipy import special
from sequence_oracle import TooManyWorldsError, log

import pgm_engine as pgm

ROWS, SEQUENCES = ("network", "diagram"), ("dynamic", "hierarchical")
ONE_CASE, TABLES = (*ROWS, "markov"), ROWS + SEQUENCES
ENGINES = ("auto", "hmm", "junction_tree", "kalman")
DRAWS = 2000
CHECKS = {}
"""By name, each check and the kinds of model that it is for."""


def check(kinds, variants=()):
    def register(function):
        for variant in variants:
            CHECKS[f"{function.__name__} {variant}"] = functools.partial(function, variant), kinds
        if not variants:
            CHECKS[function.__name__] = function, kinds
        return function

    return register


def hand(case, size=3):
    """The names of a few checks that suit the case."""
    names = [name for name, (_, kinds) in CHECKS.items() if case.kind in kinds]
    odds = np.array([interest(name, case) for name in names])
    return case.generator("hand").choice(names, size, replace=False, p=odds / odds.sum()).tolist()


def interest(name, case):
    """Few models suit the Kalman engine or another tool's format, so those that do get it more often."""
    variant = name.split()[-1]
    if variant == "kalman":
        return 0.15 if has_no_gaussian_arc(case) else 3
    if variant in LACKS:
        return 0.3 if case.traits & LACKS[variant] else 2
    return 0.3 if variant == "dask" or name == "plot" else 1  # these are slow


def close(found, expected, atol=1e-7):
    found = np.asarray(found, float)
    assert found.shape == np.shape(expected), (found, expected)
    assert np.allclose(found, expected, 1e-7, atol, equal_nan=True), (found, expected)


def in_proportion(found, expected, count=DRAWS):
    """Bernstein's bound, which chance breaks once in a billion times."""
    spread = count * np.abs(expected * (1 - expected))
    assert (abs(found - expected) * count <= 15 + np.sqrt(43 * spread)).all(), (found, expected)


def numbers(answer):
    return answer.probabilities if hasattr(answer, "states") else np.append(answer.mean, answer.variance)


def cells(names, steps=1):
    return [(name, t) for name in names for t in range(steps)]


def codes(case, assignment):
    return tuple(case.states[name].index(label) for name, label in assignment.items())


def unseen(case, names):
    return [name for name in names if np.isnan(case.findings.cells.get(name, np.nan)).all()]


def blind(case):
    """A discrete target, and findings that do not show it."""
    name = pick(case.generator("blind"), case.discrete)
    steps = case.findings.without([name])
    return name, replace(steps, do=steps.do - {(name, 0)})


# One case


@check(ONE_CASE, ["all", "exact", "loopy", "sampling"])
def query(method, case):
    worlds, names = case.worlds(case.findings), case.chance if method == "all" else [case.target]
    options = {"sampling": {"method": method, "samples": DRAWS, "seed": 0}, "loopy": {"method": method}}
    if method == "sampling" and np.isnan(worlds.answer(case.target)).any():
        return
    given = case.evidence(case.findings) | options.get(method, {})
    found = yield lambda m: pgm.query(m, None if method == "all" else names, **given)
    for name in names:
        expected = worlds.answer(name)
        if method == "sampling":
            gap = (numbers(found[name]) - expected)[: None if name in case.states else len(expected) // 2]
            gap = np.sin(gap) if case.nodes[name].get("type") == "von_mises" else gap
            errors = found.standard_errors[name]
            errors = list(errors.values()) if name in case.states else errors
            assert (abs(gap) <= 8 * np.asarray(errors) + 1e-7).all(), (gap, errors)
        elif method != "loopy" or is_tree(case):
            close(numbers(found[name]), expected, 1e-4 if method == "loopy" else 1e-7)
        else:
            assert np.isfinite(numbers(found[name])).all()
    if method in ("all", "exact") or (method == "loopy" and is_tree(case)):
        close(found.log_evidence, worlds.log_p, 1e-4 if method == "loopy" else 1e-7)


def is_tree(case):
    scopes = [f["scope"] for f in case.oracle.factors] + [[v, *s["parents"]] for v, s in case.nodes.items()]
    groups = {name: {name} for name in case.nodes}
    for scope in scopes:
        merged = set().union(*(groups[name] for name in scope))
        if len(merged) < sum(len(groups[name]) for name in scope):
            return False
        groups |= dict.fromkeys(merged, merged)
    return True


@check(ONE_CASE, ["states", "gaussians"])
def joint(what, case):
    gaussians = [name for name in case.chance if case.nodes[name].get("type") == "gaussian"]
    if names := (case.discrete if what == "states" else gaussians)[:2]:
        worlds = case.worlds(case.findings)
        found = yield lambda m: pgm.joint(m, names, **case.evidence(case.findings))
        if what == "states":
            close(found.probabilities, worlds.table(cells(names)))
        else:
            close(np.vstack([found.mean, found.covariance]), np.vstack(worlds.normal(cells(names))))


@check(ONE_CASE, ["mpe", "marginal_map", "top_explanations"])
def best(verb, case):
    worlds, given = case.worlds(case.findings), case.evidence(case.findings)
    if not case.discrete:
        return
    names = case.discrete[: 2 if verb == "marginal_map" else None]
    arguments = {"mpe": [], "marginal_map": [names], "top_explanations": [3]}[verb]
    found = yield lambda m: getattr(pgm, verb)(m, *arguments, **given)
    logs, found = (
        log(worlds.table(cells(names))) + worlds.log_p,
        found if isinstance(found, list) else [found],
    )
    ranked = np.sort(logs[logs != -np.inf])[::-1][: 3 if verb == "top_explanations" else 1]
    close([x.log_probability for x in found], ranked)
    close([logs[codes(case, {v: x.assignment[v] for v in names})] for x in found], ranked)


@check(ONE_CASE)
def explain(case):
    if not case.discrete:
        return
    name, steps = blind(case)
    given, worlds = case.evidence(steps), case.worlds(steps)
    rest = {
        v: case.worlds(replace(steps.without([v]), soft={k: x for k, x in steps.soft.items() if k != v}))
        for v in {*given["evidence"], *given["likelihood"]} & {*case.chance}
    }
    found = yield lambda m: pgm.explain(m, name, case.states[name][0], **given)
    close(found.probability, worlds.answer(name)[0])
    for v in found.to_frame().index:
        close(found[v].without, rest[v].answer(name)[0])


@check(ROWS)
def sensitivity(case):
    tables = [v for v in case.discrete if "table" in case.doc["nodes"][v]]
    if not tables:
        return
    (name, steps), node = blind(case), pick(case.generator("entry"), tables)
    worlds, table = case.worlds(steps), np.array(case.nodes[node]["table"])
    found = yield lambda m: pgm.sensitivity(m, name, case.states[name][0], **case.evidence(steps))
    entry, ends = (-1,) * table.ndim, []
    close(found.probability, worlds.answer(name)[0])
    if "coefficients" in case.nodes[node]:  # its entries are those at this case's numeric parents
        return
    for step in (1e-6, -1e-6):
        moved, doc = table.copy(), copy.deepcopy(case.doc)
        moved[entry[:-1]] *= 1 - step / (1 - table[entry])
        moved[entry] = table[entry] + step
        doc["nodes"][node]["table"] = moved.tolist()
        ends.append(Worlds(Oracle(doc), steps).answer(name)[0])
    close(found[node][entry], (ends[0] - ends[1]) / 2e-6, 1e-6)


@check(("network", "markov"))
def value_of_information(case):
    if not case.discrete or case.target == (name := blind(case)[0]) or not unseen(case, [case.target]):
        return
    steps, other = blind(case)[1], (case.target, 0)
    worlds = case.worlds(steps)
    found = yield lambda m: pgm.value_of_information(
        m, name, candidates=[case.target], **case.evidence(steps)
    )
    if case.target in case.states:
        table = worlds.table([(name, 0), other])
    else:  # fine bins lose next to nothing of a number's information
        edges = np.sort([-1e-9, *np.sinh(np.linspace(-6, 6, 201)), *special.expit(np.linspace(-9, 9, 60))])
        bins = np.diff(worlds.law(other).cdf(edges[:, None]), axis=0, prepend=0, append=1).clip(0)
        table = bins @ (worlds.shares[:, None] * np.eye(3)[worlds.codes[name, 0]])
    bits = special.rel_entr(table, np.outer(table.sum(1), table.sum(0))).sum() / np.log(2)
    if "columns" in case.nodes[case.target]:
        assert bits - 0.01 <= found[case.target] <= np.log2(3)
    else:
        close(found[case.target], bits, 1e-7 if case.target in case.states else 0.01)


def ancestors(case, name):
    for child in (found := [name]):
        found += {split(p)[0] for p in case.nodes[child]["parents"]} - set(found)
    return set(found)


def best_utility(case, worlds, shown=()):
    """By backward induction over all that each decision knows."""
    decisions = [name for name in case.oracle.order if case.nodes[name].get("type") == "decision"]
    order = list(shown)
    for decision in decisions:
        order += [name for name in (*case.nodes[decision]["parents"], decision) if name not in order]
    total = sum(
        array(spec["utility"])[tuple(worlds.codes[p, 0] for p in spec["parents"])]
        for spec in case.oracle.utilities.values()
    )
    both = np.stack([worlds.table(cells(order), total), worlds.table(cells(order))])
    for name in reversed(order):
        both = both.max(axis=-1) if name in decisions else both.sum(axis=-1)
    needed = {(p, 0) for spec in case.oracle.utilities.values() for p in spec["parents"]}
    return np.nan if needed & worlds.unknown else both[0] / both[1]


def before_deciding(case):
    decisions = {name for name, spec in case.nodes.items() if spec.get("type") == "decision"}
    later = [name for name in case.nodes if ancestors(case, name) & decisions]
    steps = case.findings.without(later)
    soft, do = (
        {v: x for v, x in steps.soft.items() if v not in later},
        {k for k in steps.do if k[0] not in later},
    )
    steps = replace(steps, soft=soft, do=do)
    return steps, case.worlds(steps, free=decisions), later


@check(["diagram"], ["utility", "information"])
def decide(what, case):
    steps, worlds, later = before_deciding(case)
    given = case.evidence(steps)
    if what == "utility":
        found = yield lambda m: pgm.decide(m, **given)
        close(found.expected_utility, best_utility(case, worlds))
        close(pgm.decide(found.model, **given).expected_utility, found.expected_utility)
    elif names := [name for name in unseen(case, case.discrete) if name not in later][:1]:
        found = yield lambda m: pgm.value_of_information(m, candidates=names, **given)
        close(found[names[0]], best_utility(case, worlds, names) - best_utility(case, worlds))


@check(ROWS)
def effect(case):
    causes = [v for v in case.chance if v != case.target and "columns" not in case.nodes[v]]
    if not causes or "columns" in case.nodes[case.target]:
        return
    cause, rng = pick(case.generator("cause"), causes), case.generator("effect")
    steps = case.findings.without(case.chance)
    x = np.array([[1.0 if cause in case.states or case.nodes[cause]["type"] in COUNTS else rng.random()]])
    worlds = case.worlds(Steps(1, steps.cells | {cause: x}, do={(cause, 0)}))
    given, value = case.evidence(replace(steps, do=set()))["evidence"], case.shown(cause, x[0])
    found = yield lambda m: pgm.effect(m, cause, case.target, values=[value], evidence=given)
    close(numbers(*found.values()), worlds.answer(case.target))


def check_draws(case, worlds, name, t, drawn):
    key = worlds.key(name, t)
    if key in worlds.unknown or np.isnan(worlds.log_p):
        return
    if name in case.states:
        in_proportion(
            np.bincount(drawn[:, 0].astype(int), minlength=len(case.states[name])) / DRAWS,
            worlds.table([key]),
        )
        return
    for column, x in enumerate(worlds.seen[key]):
        if np.isnan(x):
            points = np.array([[0], [0.5], [2]])
            in_proportion(
                (drawn[:, column] <= points).mean(axis=1), worlds.law(key, column).cdf(points) @ worlds.shares
            )
        else:
            close(drawn[:, column], np.full(DRAWS, x))


@check(ROWS)
def sample_given(case):
    worlds = case.worlds(case.findings)
    found = yield lambda m: pgm.sample(m, DRAWS, **case.evidence(case.findings), seed=case.seed)
    assert not np.isnan(worlds.log_p)
    for name in case.chance:
        check_draws(case, worlds, name, 0, case.read(found, name))


@check(TABLES)
def sample(case):
    """Each value is compared with its distribution given the parents that were drawn with it."""
    steps = case.data[0]
    drawn = [(v, t) for v, t in cells(case.chance, steps.length) if case.oracle.site(v, t)[1] is not None]
    given = {v: x.copy() for v, x in steps.cells.items() if v not in case.chance or (v, 0) not in drawn}
    for name, t in (key for key in drawn if key[0] in given):
        given[name][t] = np.nan
    options, inputs = {"seed": case.seed}, Steps(steps.length, given)
    if case.sequential:
        options |= {"n": steps.length, "sequences": DRAWS}
        options |= {"inputs": plain_table(case, inputs)} if given else {}
    else:
        options |= {"n": DRAWS, "evidence": case.evidence(inputs)["evidence"]}
    worlds = case.worlds(Steps(steps.length, steps.cells | given))
    found = yield lambda m: pgm.sample(m, **options)
    if case.kind == "hierarchical":  # its chain is conditioned on the run's length
        worlds = case.worlds(Steps(steps.length, {}))
        for name, t in drawn:
            check_draws(case, worlds, name, t, case.read(found, name)[t :: steps.length])
        return
    values = {v: case.read(found, v).reshape(DRAWS, steps.length, -1) for v in case.nodes}
    values = {(v, t): values[v][:, t] for v, t in worlds.keys}
    worlds.codes = {key: np.nan_to_num(x[:, 0]).astype(int) for key, x in values.items()}
    for key in set(drawn) & set(worlds.keys):
        (own, _), x, family = worlds.numbers(key, values, DRAWS), values[key], case.nodes[key[0]].get("type")
        if key[0] in case.states:
            in_proportion(np.eye(3)[worlds.codes[key]].mean(axis=0)[:2], own["table"].mean(axis=0)[:2])
            in_proportion(np.mean(own["table"].argmax(axis=1) == x[:, 0]), own["table"].max(axis=1).mean())
            continue
        if x.shape[1] > 1:  # the sum of a vector's columns shows their covariance too
            spread = (
                own["covariance"].sum(axis=(1, 2)) if "covariance" in own else own["variance"].sum(axis=1)
            )
            own = {"mean": own["mean"].sum(axis=1), "variance": spread}
        law = Law(family, **own)
        point = np.real(law.moments()[0]) * 1.25
        in_proportion(np.mean(x.sum(axis=1) <= point), law.cdf(point).mean())


def plain_table(case, steps):
    frame = case.table([steps])[0].drop(columns="id", errors="ignore")
    return frame.mask(frame == "other")


# Rows and sequences


def run(case, verb, sequences, *arguments, how="auto", **more):
    """A call of a verb on a table, with an engine or on Dask."""
    frame, options = case.table(sequences)
    options |= more | ({"engine": how} if how in ENGINES[1:] else {})
    options |= {"memory_limit": 3e8} if how == "hmm" else {}  # lags can make thousands of flat states
    if "weights" in more:
        frame = frame.assign(weight=np.repeat(more["weights"], [steps.length for steps in sequences]))
        options["weights"] = "weight"

    case.used |= options.keys() & case.options

    def in_halves(table):
        edge = sequences[0].length
        return dd.from_map(table.iloc.__getitem__, [slice(None, edge), slice(edge, None)])

    def call(model):
        if how != "dask":
            return verb(model, frame, *arguments, **options)
        with dask.config.set(scheduler="synchronous"):
            given = options.get("likelihood", {})
            soft = {v: in_halves(pd.DataFrame(x, columns=case.states[v])) for v, x in given.items()}
            found = verb(model, in_halves(frame), *arguments, **options | {"likelihood": soft})
            return found.compute() if dask.is_dask_collection(found) else found

    return call


def each_step(case, all_worlds, name):
    return np.array(
        [w.answer(name, t) for w, s in zip(all_worlds, case.data, strict=True) for t in range(s.length)]
    )


@check(TABLES, ["auto", "dask"])
@check(SEQUENCES, ENGINES[1:])
def score(how, case):
    expected = [case.worlds(steps).log_p for steps in case.experiments]
    close((yield run(case, pgm.score, case.experiments, how=how)), expected)


@check(TABLES, ["auto", "dask"])
def predict_proba(how, case):
    worlds = [case.worlds(steps.without([case.target])) for steps in case.data]
    more = (
        {"ignore": [case.target]} if list(case.gaps) == [case.target] and case.target in case.states else {}
    )
    if len(case.gaps) > (case.target in case.gaps) or more:
        found = yield run(case, pgm.predict_proba, case.data, case.target, how=how, **more)
        close(found, each_step(case, worlds, case.target))


def path_logs(worlds, keys):
    """The log-probability of each joint value of some variables, with the data."""
    paths = np.column_stack([np.zeros(len(worlds.logs), int), *(worlds.codes[key] for key in keys)])
    paths, which = np.unique(paths, axis=0, return_inverse=True)
    logs = log(np.bincount(which.ravel(), worlds.shares)) + worlds.log_p
    return dict(zip(map(tuple, paths[:, 1:].tolist()), logs, strict=True))


def parts(case, frame):
    edges = np.cumsum([0, *(steps.length for steps in case.data)])
    return [frame.iloc[a:b] for a, b in itertools.pairwise(edges)]


def path_in(case, frame, keys):
    return tuple(int(case.read(frame, name)[t, 0]) for name, t in keys)


@check(TABLES, ["auto", "dask"])
def impute(how, case):
    all_worlds = [case.worlds(steps) for steps in case.data]
    found = yield run(case, pgm.impute, case.data, how=how)
    kept = set(case.discrete) & set().union(*(ancestors(case, name) for name in case.gaps))
    for worlds, steps, frame in zip(all_worlds, case.data, parts(case, found), strict=True):
        keys = [key for key in worlds.keys if key[0] in kept and key not in worlds.unknown]
        shown = [key for key in keys if key[0] in steps.cells]
        logs, path = path_logs(worlds, keys if case.sequential else shown), path_in(case, frame, shown)
        places = [keys.index(key) for key in shown] if case.sequential else range(len(shown))
        close(max(p for x, p in logs.items() if tuple(x[k] for k in places) == path), max(logs.values()))
        filled = {name: case.read(frame, name) for name in steps.cells}
        for name, x in steps.cells.items():
            close(np.where(np.isnan(x), x, filled[name]), x)
        if shown == keys:
            known = case.worlds(replace(steps, cells=steps.cells | {v: filled[v] for v, _ in shown}))
            for key in (
                k for k in known.keys if k[0] in filled and k[0] in set(case.chance) - set(case.states)
            ):
                check_mode(known, key, filled[key[0]][key[1]])


def check_mode(worlds, key, x):
    if key in worlds.spans:
        close(x, worlds.normal([key])[0])
    elif np.isnan(worlds.seen[key][0]):
        law = worlds.laws[key]
        near = np.arange(50) if law.family in COUNTS else x + np.array([-1e-3, 1e-3])
        is_median = law.family in ("gamma", "beta") and abs(law.cdf(x) - 0.5).max() < 1e-6
        assert key not in worlds.unknown and (
            is_median or (law.log_density(x) >= law.log_density(near[:, None]) - 1e-9).all()
        )


@check(TABLES)
def residuals(case):
    names = [
        v for v in case.chance if v in case.gaps and v not in case.states and "columns" not in case.nodes[v]
    ]
    if not names:
        return
    name, expected = pick(case.generator("residual"), names), []
    kept = {name}
    for _ in case.nodes:  # its ancestors within a step
        kept |= {p for v in kept for p in case.nodes[v]["parents"] if "@" not in p}
    for steps, t in [(own, t) for own in case.data for t in range(own.length)]:
        case.worlds(steps)
        if case.sequential:
            hidden = [v for v in case.chance if v == name or v not in kept]
            before = with_static_inputs(case, steps).first(t + 1).without(hidden, t)
        else:
            hidden = [v for v in case.chance if name in ancestors(case, v)]
            before = steps.without(hidden)
        soft = {
            v: np.where(np.arange(t + 1)[:, None] < t + (v not in hidden), x, np.nan)
            for v, x in before.soft.items()
        }
        worlds, x = case.worlds(replace(before, soft=soft), ended=False), steps.cells[name][t, 0]
        given = np.isnan(x) or case.oracle.site(name, t)[1] is None or (t and case.nodes[name].get("static"))
        expected.append(np.nan if given else special.ndtri(worlds.law((name, t)).middle(x) @ worlds.shares))
    found = yield run(case, pgm.residuals, case.data)
    close(np.clip(found[name], -5, 5), np.clip(expected, -5, 5), 1e-5)


# Sequences


@check(SEQUENCES, [*ENGINES, "dask"])
def smooth(how, case):
    worlds = [case.worlds(steps) for steps in case.data]
    found = yield run(case, lambda *a, **k: read_all(case, pgm.smooth(*a, **k)), case.data, how=how)
    close(found["log"], [w.log_p for w in worlds])
    for name in case.chance:
        close(found[name], each_step(case, worlds, name))


def read_all(case, beliefs):
    """Frames are made when they are read, and may be refused then."""
    return {name: beliefs[name] for name in case.chance} | {"log": beliefs.log_likelihoods}


def with_static_inputs(case, steps):
    """A table may give one at any step, and it holds for them all."""
    names = [v for v in steps.cells if case.nodes[v].get("static") and is_given(case.nodes[v])]
    spread = {v: np.fmax.reduce(steps.cells[v], keepdims=True).repeat(steps.length, axis=0) for v in names}
    return replace(steps, cells=steps.cells | spread)


def so_far(case, sequences):
    return [(case.worlds(s.first(t + 1), ended=False), t) for s in sequences for t in range(s.length)]


@check(SEQUENCES, ENGINES)
def filter(how, case):
    def verb(*arguments, **options):
        beliefs = pgm.filter(*arguments, **options)
        return read_all(case, beliefs) | {"steps": beliefs.step_log_likelihoods}

    worlds = so_far(case, [with_static_inputs(case, steps) for steps in case.data])
    found = yield run(case, verb, case.data, how=how)
    close(found["steps"], [w.log_p - (worlds[k - 1][0].log_p if t else 0) for k, (w, t) in enumerate(worlds)])
    for name in case.chance:
        close(found[name], [w.answer(name, t) for w, t in worlds])


@check(SEQUENCES, ENGINES)
def online(engine, case):
    steps = case.experiments[0]
    worlds = so_far(case, [steps])

    def call(model):
        stream, answers = pgm.OnlineFilter(model, engine=engine), []
        for t in range(steps.length):
            posterior = stream.update(**case.evidence(steps, t))
            answers.append([stream.log_likelihood, *(numbers(posterior[name]) for name in case.chance)])
        return answers

    for found, (w, t) in zip((yield call), worlds, strict=True):
        close(np.hstack(found), np.hstack([w.log_p, *(w.answer(name, t) for name in case.chance)]))


@check(SEQUENCES, [*ENGINES, "sampling"])
def forecast(how, case):
    """The data's last steps give the inputs."""
    whole = case.data[0]
    if (start := max(whole.length - 2, 1)) == whole.length or case.oracle.exits is not None:
        return
    if any(case.oracle.site(name, start)[1] is None for name in case.chance):
        return
    soft = {v: np.where(np.arange(whole.length)[:, None] < start, x, np.nan) for v, x in whole.soft.items()}
    try:
        worlds = case.worlds(replace(whole.without(case.chance, start), soft=soft), most=10 * MOST_WORLDS)
    except TooManyWorldsError:
        return
    name, ahead = case.target, range(start, whole.length)
    inputs = {v: x[start:] for v, x in whole.cells.items() if v not in case.chance}
    more = {"inputs": plain_table(case, Steps(len(ahead), inputs))} if inputs else {}
    more |= {"method": how} if how == "sampling" else {}

    def verb(*arguments, **options):
        found = pgm.forecast(*arguments, samples=DRAWS, **options)
        return found[name], None if name in case.states else found.quantiles(name, 0.3), found.simulated

    found, quantiles, simulated = yield run(case, verb, [whole.first(start)], len(ahead), how=how, **more)
    expected = np.array([worlds.answer(name, t) for t in ahead])
    if how == "sampling" and name in simulated:
        known = ~np.isnan(expected) & (name in case.states)
        in_proportion(found.to_numpy()[known], expected[known], DRAWS / 2)
        assert np.isfinite(found.to_numpy()).all()
        return
    close(found, expected)
    for t, row in zip(ahead, [] if quantiles is None else quantiles.to_numpy(), strict=False):
        for column in np.flatnonzero(np.isnan(worlds.seen[key := worlds.key(name, t)])):
            below, above = (
                worlds.law(key, column).cdf(row[column] + np.array([[-1e-6], [1e-6]])) @ worlds.shares
            )
            slack = 0.08 if name in simulated else 1e-6
            assert below - slack <= 0.3 <= above + slack, (below, above)


def maximised(case, worlds):
    """A path sums over the other variables."""
    names = [name for name in case.discrete if name in case.parents or case.nodes[name].get("hidden")]
    return [key for key in worlds.keys if key[0] in names]


@check(SEQUENCES, ENGINES)
def viterbi(how, case):
    all_worlds = [case.worlds(steps) for steps in case.data]
    found = yield run(case, pgm.viterbi, case.data, how=how)
    for worlds, frame, log_p in zip(
        all_worlds, parts(case, found.states), found.log_probabilities, strict=True
    ):
        logs = path_logs(worlds, keys := maximised(case, worlds))
        close([log_p, logs[path_in(case, frame, keys)]], [max(logs.values())] * 2)


@check(SEQUENCES)
def top_paths(case):
    worlds = case.worlds(case.data[0])
    found = yield run(case, pgm.top_paths, case.data[:1], 3, how="hmm")
    logs = path_logs(worlds, keys := maximised(case, worlds))
    close([path.log_probability for path in found], ranked := sorted(logs.values(), reverse=True)[:3])
    close([logs[path_in(case, path.states, keys)] for path in found], ranked)


@check(SEQUENCES, ENGINES)
def sample_paths(how, case):
    worlds, length = case.worlds(case.data[0]), case.data[0].length
    found = yield run(case, pgm.sample_paths, case.data[:1], DRAWS, how=how, seed=case.seed)
    assert not np.isnan(worlds.log_p)
    for name, t in cells(case.chance, length):
        if (name, t) in maximised(case, worlds) or (
            name not in case.states and case.nodes[name].get("columns", [name])[0] in found
        ):
            check_draws(case, worlds, name, t, case.read(found, name)[t::length])


@check(["hierarchical"])
def parse(case):
    worlds, chain = case.worlds(case.data[0]), case.oracle.routes
    found = yield run(case, pgm.parse, case.data[:1])
    path = [-1, *(worlds.codes["state", t] for t in range(case.data[0].length))]
    for a, b in itertools.pairwise(path):  # only the best route of each move counts
        worlds.shares = worlds.shares * chain.best[a, b] / chain.moves[a, b]
    close(found.log_probability, max(path_logs(worlds, maximised(case, worlds)).values()))


@check(SEQUENCES)
def stationary_distribution(case):
    """Of a chain that depends on nothing but its own last state."""
    chains = [v for v in case.discrete if case.nodes[v]["parents"] == [f"{v}@t-1"]]
    if chains and case.oracle.exits is None:
        inputs = case.evidence(replace(case.findings.without(case.chance), do=set()))["evidence"]
        case.worlds(case.findings)
        found = yield lambda m: pgm.stationary_distribution(m, chains[0], inputs=inputs)
        moves, shares = np.array(case.nodes[chains[0]]["table"]), found["probability"].to_numpy()
        close([*(shares @ moves), shares.sum()], [*shares, 1])


@check(SEQUENCES, ["unroll", "flatten", "to_dbn"])
def rewrite(verb, case):
    steps = replace(case.data[0], soft={})
    if (verb, case.kind) in [("to_dbn", "dynamic"), ("unroll", "hierarchical")]:
        return
    if verb == "flatten":  # its state takes the place of the discrete parents
        steps = steps.without(case.parents & set(case.states))
    worlds, (frame, options) = case.worlds(steps), case.table([steps])
    if verb != "unroll":
        close((yield lambda m: pgm.score(getattr(pgm, verb)(m), frame, **options)), [worlds.log_p])
    else:
        seen = {
            name if case.nodes[name].get("static") else f"{name}@{t}": case.shown(name, x)
            for (name, t), x in worlds.seen.items()
            if not np.isnan(x).all()
        }
        found = yield lambda m: pgm.query(pgm.unroll(m, steps.length), [], seen)
        close(found.log_evidence, worlds.log_p)


# Learning


def blend(a, b, share, key=None):
    """The document that lies a share of the way from one to another. It keeps every tie and range."""
    if isinstance(a, dict) and isinstance(b, dict):
        return {
            k: blend(a.get(k, 0.0), b.get(k, a.get(k) if k == "support" else 0.0), share, k) for k in a | b
        }
    if isinstance(a, list) and isinstance(b, list) and key != "support":
        return [blend(x, y, share) for x, y in zip(a, b, strict=False)]
    return a + share * (b - a) if isinstance(a, float) and isinstance(b, float) else a


def restricted(doc):
    """Each node's fixed numbers, and how far its tied numbers differ."""
    oracle, found = Oracle(doc), []
    for name, spec in sorted(oracle.nodes.items()):
        own = dict(oracle.sites[name][0][1] or {"coefficients": {}})
        axes = tuple(range(sum(split(p)[0] in oracle.states for p in spec["parents"])))
        slopes = [x for _, x in sorted(own.pop("coefficients").items())]
        if name in oracle.states:  # only the differences within a row mean anything
            slopes = [np.diff(x, axis=len(axes)) for x in slopes]
        own.pop("origin", None)
        for key, arrays in [*((key, [x]) for key, x in own.items()), ("coefficients", slopes)]:
            found += arrays if spec.get("fixed") is True or key in spec.get("fixed", ()) else []
            found += [np.ptp(x, axis=axes) for x in arrays if key in spec.get("tied", ())]
    return np.concatenate([[], *found], axis=None)


FITS = {"converged": {"max_iter": 40, "tol": 1e-7}, "fresh": {"fresh": True, "restarts": 2}}


def priors(case):
    """One for each family of the model's that takes any."""
    own = [spec for spec in case.nodes.values() if not is_given(spec)]
    known = {"table": pgm.Dirichlet(2), "poisson": pgm.Gamma(2, 1), "gaussian": pgm.Normal(0, 4)}
    found = [prior for family, prior in known.items() if family in {s.get("type", "table") for s in own}]
    return found + [pgm.NormalCoefficients(0, 1)] * any("coefficients" in spec for spec in own) or None


@check(TABLES, ["auto", "dask", "prior", "summary", "bootstrap", *FITS])
@check(SEQUENCES, ENGINES[1:])
def fit(how, case):
    """The likelihoods at both ends are the oracle's, restrictions hold, and no nearby model is better."""
    rng, data = case.generator("fit"), case.experiments
    lengths = [data[0].length] * 3 if case.sequential else [1] * 10
    data = data + [case.random_steps(rng, length, "interventions" in case.options) for length in lengths]
    weights = rng.integers(1, 4, len(data)) if "weights" in case.options else np.ones(len(data))
    start = weights @ [case.worlds(steps).log_p for steps in data]
    more = {"max_iter": 2, "tol": 0, "restarts": 1} | FITS.get(how, {})
    more |= {"weights": weights} if "weights" in case.options else {}
    more |= {"prior": priors(case)} if how == "prior" else {}

    def verb(*arguments, **options):
        fitted = pgm.fit(*arguments, **options)
        if how == "bootstrap":
            return fitted, fitted.bootstrap(2).summary
        return fitted, fitted.summary() if how == "summary" else None

    def log_likelihood(doc):
        oracle = Oracle(doc)
        return weights @ [Worlds(oracle, steps).log_p for steps in data]

    found, table = yield run(case, verb, data, how=how, **more)
    doc = pgm.to_dict(found.model)
    close(restricted(doc), restricted(case.doc))
    shown = {
        v: pd.unique(np.vstack([steps.cells.get(v, np.nan) for steps in data])[:, 0]) for v in case.discrete
    }
    latent = [v for v, codes in shown.items() if np.isfinite(codes).sum() < len(case.states[v]) - 1]
    if how not in ("fresh", "prior") and not (latent and "tied" in case.traits):  # twin states are perturbed
        close(found.trace[0], start)
    assert found.degenerate or not found.fell
    assert (np.diff(found.trace) >= (-1e-4 if found.degenerate else -1e-6)).all()
    assert table is None or not (table["standard_error"] < 0).any()
    if found.degenerate or (how == "converged" and not found.converged):  # it may be collapsing
        return
    if any(
        cpd.parameters.get("variance", np.ones(1)).min() < 1e-12 for cpd in found.model.keyed_cpds.values()
    ):
        return  # it is about to collapse, and the oracle's dense covariance would be singular
    close(found.log_likelihood, reached := log_likelihood(doc), 1e-4)
    # Which barren steps and unseen Gaussians an E-step leaves out changes EM's pace.
    paced = (how == "dask" and case.sequential) or not has_no_gaussian_arc(case)
    # A density that is collapsing magnifies rounding.
    sharp = any((x > 1e4).any() for cpd in found.model.keyed_cpds.values() for x in cpd.parameters.values())
    if how in ("dask", *ENGINES[1:]) and not (paced or sharp):
        close(reached, run(case, pgm.fit, data, **more)(case.model).log_likelihood, 1e-4)
    if how == "converged" and not found.separated and "origin" not in str(doc):
        assert log_likelihood(blend(doc, pgm.to_dict(case.model), 0.01)) <= reached + 1e-3


@check(("network", "diagram", "dynamic"))
def marginal_likelihood(case):
    """A Dirichlet that is worth many cases of the model's tables gives the model's own likelihood."""
    if "hidden" in case.traits or "table" not in case.traits:
        return
    rng, data = case.generator("complete"), []
    for steps in case.experiments:
        whole = {v: random_values(rng, case.nodes[v], steps.length) for v in case.nodes}
        whole |= {v: x[[0] * steps.length] for v, x in whole.items() if case.nodes[v].get("static")}
        data.append(Steps(steps.length, whole, do=steps.do))
    expected = sum(case.worlds(steps).log_p for steps in data)
    close((yield run(case, pgm.marginal_likelihood, data, pgm.Expert(1e8, case.model))), expected, 1e-4)


@check(("network", "dynamic"))
def compare_states(case):
    worlds = [case.worlds(steps) for steps in case.experiments]
    hidden = [v for v in case.discrete if case.nodes[v].get("hidden")]
    if hidden and worlds and not case.weighed:
        options = {"node": hidden[0], "max_iter": 2, "restarts": 1}
        found = yield run(
            case, lambda *a, **k: pgm.compare_states(*a, **k).fits, case.experiments, [2], **options
        )
        for fitted in found.values():
            if not fitted.degenerate:
                oracle = Oracle(pgm.to_dict(fitted.model))
                close(fitted.log_likelihood, sum(Worlds(oracle, s).log_p for s in case.experiments), 1e-4)


# Files and pictures


@check((*ONE_CASE, *SEQUENCES), ["pickle", "dict", "yaml", "bif", "net", "xdsl", "xml", "uai", "dne"])
def save(form, case):
    def call(model):
        if form in ("pickle", "dict"):
            return (
                pickle.loads(pickle.dumps(model)) if form == "pickle" else pgm.from_dict(pgm.to_dict(model))
            )
        with tempfile.TemporaryDirectory() as folder:
            pgm.save(model, path := Path(folder, f"model.{form}"))
            try:
                return pgm.load(path)
            except pgm.PGMError as error:
                raise AssertionError("a file that was written cannot be read") from error

    doc = pgm.to_dict((yield call))
    steps = case.data[0] if case.sequential else case.findings
    expected, oracle = case.worlds(steps).log_p, Oracle(doc)
    if form == "uai":
        names = dict(zip(case.doc["nodes"], doc["nodes"], strict=True))
        cells, soft = ({names[v]: x for v, x in part.items()} for part in (steps.cells, steps.soft))
        steps = Steps(1, cells, soft, {(names[v], t) for v, t in steps.do})
    else:
        for name, key in itertools.product(
            case.nodes, ["states", "cuts", "hidden", "static", "same_as", "tied"]
        ):
            assert oracle.nodes[name].get(key) == case.nodes[name].get(key), (name, key)
    close(Worlds(oracle, steps).log_p, expected)
    if case.kind == "diagram":
        worlds = before_deciding(case)[1]
        other = copy.copy(case)
        other.oracle, other.nodes = oracle, oracle.nodes
        close(best_utility(other, before_deciding(other)[1]), best_utility(case, worlds))


@check((*ONE_CASE, *SEQUENCES), ["structure", "posteriors"])
def draw(what, case):
    views = ["network", "moral", "triangulated", "junction_tree"] + ["slices", "states"] * case.sequential
    options = {"view": pick(case.generator("view"), views)}
    if what == "posteriors":
        if case.sequential:
            return
        options = case.evidence(case.findings) | {"posteriors": True}
        case.worlds(case.findings)
    found = yield lambda m: pgm.draw(m, **options).to_string()
    assert "graph" in found and "\0" not in found and "nan" not in found.split()


@check(SEQUENCES)
def plot(case):
    case.worlds(case.data[0])
    verb = pick(case.generator("plot"), [pgm.smooth, pgm.viterbi][: 1 + bool(case.discrete)])
    assert (yield run(case, lambda *a, **k: len(pgm.plot(verb(*a, **k)).axes), case.data[:1]))


@check((*ONE_CASE, *SEQUENCES))
def describe(case):
    found = yield lambda m: [
        repr(pgm.plan(m)),
        repr(m),
        *(cpd.to_frame() for cpd in getattr(m, "cpds", {}).values() if cpd.parameters),
    ]
    assert "\0" not in found[0]
