"""Every verb on sequences, on both engines, against enumeration of random models."""

import pickle
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sequence_cases import ENGINES, SEEDS, case
from sequence_oracle import by_row, covariance

import pgm_engine as pgm

CHECKS = {}
EXCUSED = "excused"
"""What a check returns for a case in which it compared no answer with enumeration."""


def check(*kinds):
    def register(function):
        CHECKS.update({f"{kind}-{function.__name__}": (kind, function) for kind in kinds})
        return function

    return register


both = check("dynamic", "hierarchical")


def close(found, expected):
    assert_allclose(found, expected, rtol=1e-8, atol=1e-8, equal_nan=False)


def assert_posteriors(c, beliefs, worlds_at):
    for name in c.model.nodes:
        labels = c.oracle.labels.get(name)
        found = beliefs[name][labels] if labels else beliefs[name]
        expected = [worlds_at(s, t).posterior(name, t, len(labels or ())) for s, t in c.places]
        close(found.to_numpy(), np.reshape(expected, found.shape))


def prefixes(c):
    return {(s, t): c.oracle.worlds(c.sequences[s][: t + 1], whole=False) for s, t in c.places}


def path_probability(c, s, states):
    """Of one sequence's rows of a frame of labels, and of every path with the same cells missing."""
    rows = [row for row, place in enumerate(c.places) if place[0] == s]
    steps, cells = c.sequences[s], {}
    for name, labels in c.oracle.labels.items():
        static = c.model.nodes[name].static
        for t, label in enumerate(states[name].to_numpy()[rows]):
            unseen = not any(name in step for step in steps) if static else name not in steps[t]
            assert pd.isna(label) == (name in c.oracle.summed and unseen)
            if not pd.isna(label):
                cells[name, t] = labels.index(label)
    every = c.worlds[s].paths(list(cells))
    return every[tuple(cells.values())], sorted(every.values(), reverse=True)


def has_tiny_products(c):
    """A flat model's table cannot hold the product of two tiny entries."""
    return c.style == "tiny"


@both
def score(c):
    for engine in ENGINES:
        close(c.run(pgm.score, engine=engine), c.totals)


@both
def smooth(c):
    for engine in ENGINES:
        if c.possible:
            beliefs = c.run(pgm.smooth, engine=engine)
            assert beliefs.engine == engine
            close(beliefs.log_likelihoods, c.totals)
            assert_posteriors(c, beliefs, lambda s, _: c.worlds[s])
            continue
        s, worlds = int(c.totals.argmin()), prefixes(c)
        last = len(c.sequences[s]) - 1
        step = next((t for t in range(last) if not len(worlds[s, t].logs)), last)
        with pytest.raises(pgm.ImpossibleEvidenceError, match=rf"step {step}\b"):
            c.run(pgm.smooth, engine=engine)
    return None if c.possible else EXCUSED


@both
def filter(c):
    worlds = prefixes(c)
    totals = [worlds[s, len(steps) - 1].total if steps else 0 for s, steps in enumerate(c.sequences)]
    for engine in ENGINES:
        if min(totals) == -np.inf:
            with pytest.raises(pgm.ImpossibleEvidenceError):
                c.run(pgm.filter, engine=engine)
            continue
        beliefs = c.run(pgm.filter, engine=engine)
        close(beliefs.log_likelihoods, totals)
        assert_posteriors(c, beliefs, lambda s, t: worlds[s, t])
    return None if min(totals) > -np.inf else EXCUSED


@both
def online_filter(c):
    steps = max(c.sequences, key=len)
    for engine in ENGINES:
        online, taken = pgm.OnlineFilter(c.model, engine=engine), []
        for t, step in enumerate(steps):
            online = pickle.loads(pickle.dumps(online)) if t == 2 else online
            worlds = c.oracle.worlds([*taken, step], whole=False)
            if not len(worlds.logs):
                with pytest.raises(pgm.ImpossibleEvidenceError, match=f"step {len(taken)} "):
                    online.update(c.evidence(step))
                break
            answer = online.update(c.evidence(step))
            close(answer.log_evidence, worlds.total)
            for name, found in answer.items():
                labels = c.oracle.labels.get(name, ())
                found = [found[x] for x in labels] if labels else np.append(found.mean, found.variance)
                close(found, worlds.posterior(name, t, len(labels)))
            taken.append(step)
    return None if taken else EXCUSED


@both
def forecast(c):
    """It is a filter over empty steps, with the likelihood of the data alone."""
    padded = [c.frame([*steps, {}, {}]) for steps in c.sequences]
    try:
        expected = pgm.filter(c.model, padded)
    except pgm.ImpossibleEvidenceError:
        with pytest.raises(pgm.ImpossibleEvidenceError):
            c.run(pgm.forecast, 2)
        return EXCUSED
    ahead = [(s, len(steps) + k) for s, steps in enumerate(c.sequences) for k in range(2)]
    for engine in ENGINES:
        beliefs = c.run(pgm.forecast, 2, engine=engine)
        close(beliefs.log_likelihoods, [c.oracle.worlds(steps, whole=False).total for steps in c.sequences])
        assert list(beliefs.index.get_level_values(-1)) == [t for _, t in ahead]
        for name in c.model.nodes:
            close(beliefs[name].to_numpy(), expected[name].loc[ahead].to_numpy())
    return None


@both
def viterbi(c):
    through_a_flat_table = c.model.kind == "hierarchical" and has_tiny_products(c)
    for engine in ENGINES[: 1 if through_a_flat_table else 2]:
        if not c.possible:
            with pytest.raises(pgm.ImpossibleEvidenceError):
                c.run(pgm.viterbi, engine=engine)
            continue
        path = c.run(pgm.viterbi, engine=engine)
        for s, log_p in enumerate(path.log_probabilities):
            own, every = path_probability(c, s, path.states)
            close([log_p, own], [every[0]] * 2)
    return None if c.possible else EXCUSED


@both
def top_paths(c):
    if c.totals[0] > -np.inf:
        paths = pgm.top_paths(c.model, c.frame(c.sequences[0]), 6)
        assert len({path.states.to_csv() for path in paths}) == len(paths)
        rows = [t if s == 0 else 0 for s, t in c.places] if c.sequences[0] else []
        for path in paths:
            own, every = path_probability(c, 0, path.states.iloc[rows])
            close(path.log_probability, own)
        close([path.log_probability for path in paths], every[:6])
        return None
    return EXCUSED


@both
def sample_paths(c):
    """Each path is possible, and the likeliest turns up about as often as it should."""
    draws = 150
    for engine in ENGINES if c.possible and c.places else ():
        frame = c.run(pgm.sample_paths, draws, engine=engine, seed=c.seed)
        hidden = [name for name in c.oracle.labels if name not in c.oracle.summed]
        codes = {
            name: pd.Index(c.oracle.labels[name]).get_indexer(frame[name].astype(object)).reshape(draws, -1)
            for name in hidden
        }
        for s, worlds in enumerate(c.worlds):
            cells = [(name, t, row) for name in hidden for row, (own, t) in enumerate(c.places) if own == s]
            every = worlds.paths([cell[:2] for cell in cells])
            drawn = [tuple(codes[name][k, row] for name, _, row in cells) for k in range(draws)]
            assert min(every[path] for path in drawn) > worlds.total - 40
            best = max(every, key=every.get)
            p = min(np.exp(every[best] - worlds.total), 1)
            assert abs(drawn.count(best) - draws * p) < 5.5 * np.sqrt(draws * p * (1 - p)) + 3
    return None if c.possible and c.places else EXCUSED


@both
def em_update(c):
    if not any(not np.isnan(x).all() for steps in c.sequences for step in steps for x in step.values()):
        return EXCUSED
    options = {"tol": 0, "restarts": 1}
    if not c.possible:
        with pytest.raises(pgm.ImpossibleEvidenceError, match="fresh=True"):
            c.run(pgm.fit, max_iter=1, **options)
        return EXCUSED
    if c.run(pgm.fit, max_iter=0, **options).model != c.model:
        return EXCUSED  # a start that cannot tell states apart is perturbed
    weights, totals = c.rng.choice([1, 0.5, 3], len(c.worlds)), {}
    for weight, worlds, steps in zip(weights, c.worlds, c.sequences, strict=True):
        for site, parts in c.oracle.statistics(worlds, steps):
            totals[site] = [weight * x + y for x, y in zip(parts, totals.get(site, [0] * 3), strict=False)]
    compared = 0
    for engine in ENGINES:
        with patch("pgm_engine.learning.steps._OFTEN", 0):  # leave out every barren cell
            found = c.run(pgm.fit, max_iter=1, engine=engine, weights=weights, **options)
        close(found.trace[0], weights @ c.totals)
        assert found.trace[1] >= found.trace[0] - 1e-8 * (1 + abs(found.trace[0]))
        for site, parts in totals.items():
            if len(parts) == 1:
                # A row that the new model no longer reaches is put back as it was given.
                after = [x.ravel() for key, x in found.cases.items() if site in (key, key.partition(".")[2])]
                reached = (parts[0].sum(axis=1) > 1e-100) & (np.concatenate(after) > 0)
                counts = parts[0][reached]
                compared += len(counts)
                close(
                    learned(found.model, site)["table"][reached], counts / counts.sum(axis=1, keepdims=True)
                )
            else:
                assert_moments(learned(found.model, site), *parts)
    return None if compared else EXCUSED


def learned(model, site):
    """A site's parameters, with one row for each parent configuration."""
    if model.kind == "dynamic":
        name, first, _ = site.partition("@")
        parents = [p for p in model.parents[name] if not (first and "@" in p)]
        return by_row((model.cpds[name].first if first else model.cpds[name]).parameters, len(parents))
    if "." in site:
        return {"table": np.atleast_2d(model.keyed_cpds[site].table)}
    parts = [m.emissions[site].parameters for m in model.machines.values() if m.emitters]
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def assert_moments(numbers, cases, first, second):
    for row in np.flatnonzero(cases.min(axis=1) > 1e-100):
        mean = first[row] / cases[row]
        close(numbers.get("rate", numbers.get("mean"))[row], mean.squeeze())
        spread = second[row] / cases[row] - np.outer(mean, mean)
        expected = spread if "covariance" in numbers else np.diag(np.diag(spread))
        if "mean" in numbers and np.linalg.eigvalsh(expected).min() > 0.1:  # well clear of the variance floor
            assert_allclose(covariance(numbers, row), expected, rtol=1e-6, atol=1e-6)


@both
def flatten(c):
    if not has_tiny_products(c):
        flat = pgm.flatten(c.model)
        assert [name for name, node in flat.nodes.items() if node.hidden] == ["state"]
        hidden = [name for name, node in c.model.nodes.items() if node.hidden]
        data = [c.frame(steps).drop(columns=hidden, errors="ignore") for steps in c.sequences]
        close(pgm.score(pgm.from_dict(pgm.to_dict(flat)), data), pgm.score(c.model, data))
        return None
    return EXCUSED


@both
def round_trips(c):
    assert pgm.from_dict(pgm.to_dict(c.model)) == c.model
    close(c.run(pgm.score, model=pickle.loads(pickle.dumps(c.model))), c.totals)


@check("dynamic")
def unroll(c):
    steps = max(c.sequences, key=len)
    if steps and not c.model.ending:
        evidence = {
            name if c.model.nodes[name].static else f"{name}@{t}": value
            for t, step in enumerate(steps)
            for name, value in c.evidence(step).items()
        }
        if (total := c.totals[c.sequences.index(steps)]) > -np.inf:
            close(pgm.query(pgm.unroll(c.model, len(steps)), evidence=evidence).log_evidence, total)
            return None
    return EXCUSED


@check("hierarchical")
def to_dbn(c):
    if not c.rates["state"]:
        close(c.run(pgm.score, model=pgm.to_dbn(c.model), engine="junction_tree"), c.totals)
        return None
    return EXCUSED


@check("hierarchical")
def parse(c):
    if not c.possible:
        with pytest.raises(pgm.ImpossibleEvidenceError):
            c.run(pgm.parse)
        return EXCUSED
    found, oracle = c.run(pgm.parse), c.oracle
    for s, (worlds, steps) in enumerate(zip(c.worlds, c.sequences, strict=True)):
        every = worlds.paths([("route", t) for t in range(len(steps))])
        best = max(every.values())
        close(found.log_probabilities[s], best)
        ties = [[oracle.routes[k] for k in path] for path, log_p in every.items() if log_p > best - 1e-7]
        own = [segment for segment in found.segments if segment.sequence == s]
        assert nested(own) in [visits(routes, 0, len(steps), 0) for routes in ties]
    return None


def nested(segments):
    return [(s.machine, s.state, s.first, s.last, nested(s.children)) for s in segments]


def visits(routes, start, stop, depth):
    """The segments at one depth, between two steps."""
    found = []
    for t in range(start, stop):
        _, stack, level, _ = routes[t]
        repeats = t > start and len(stack) == depth + 1 and stack == routes[t - 1][1]
        if t == start or (level == depth + 1 and not repeats):
            found.append((stack, t))
    stops = [t for _, t in found[1:]] + [stop]
    return [
        (*stack[depth], a, b - 1, visits(routes, a, b, depth + 1) if len(stack) > depth + 1 else [])
        for (stack, a), b in zip(found, stops, strict=False)
    ]


@pytest.mark.parametrize("name", CHECKS)
def test_against_enumeration(name):
    kind, function = CHECKS[name]
    checked = 0
    for seed in SEEDS:
        try:
            checked += function(case(kind, seed)) != EXCUSED
        except BaseException as error:
            error.add_note(f"repeat this with PGM_FIRST_SEED={seed} PGM_CASES=1")
            raise
    assert checked >= len(SEEDS) // 3, f"only {checked} of {len(SEEDS)} cases were compared"
