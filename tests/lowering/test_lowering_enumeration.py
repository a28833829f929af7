"""Random models with inputs, numeric parents and lags, against enumeration from their documents alone."""

import itertools
import os
import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pytest

import pgm_engine as pgm
from pgm_engine.data.labels import Vocabulary
from pgm_engine.data.reader import Reader
from pgm_engine.learning.steps import e_step

CASES = int(os.environ.get("PGM_CASES", "30"))
FIRST_SEED = int(os.environ.get("PGM_FIRST_SEED", "0"))


def split(parent):
    name, _, lag = parent.partition("@t-")
    return name, int(lag or 0)


def random_nodes(rng):
    """Every discrete node has two states."""
    nodes = {"x": {"input": True, "static": rng.random() < 0.2}}
    if rng.random() < 0.4:
        nodes["u"] = {"input": True, "states": [0, 1], "static": rng.random() < 0.3}
    kinds = {"s": "table"} if rng.random() < 0.3 else {}
    kinds |= {"h": "table", "y": str(rng.choice(["gaussian", "poisson"])), "o": "table"}
    for name in kinds:
        nodes[name] = {"type": kinds[name]} if name == "y" else {"states": [0, 1]}
    for k, name in enumerate(kinds):
        spec, before = nodes[name], [v for v in nodes if v not in list(kinds)[k:]]
        static = name == "s"
        spec |= {"static": static, "hidden": name in "sh" and rng.random() < 0.7}
        parents = [v for v in before if rng.random() < 0.55 and (nodes[v].get("static") or not static)]
        lasting = [] if static else [v for v in nodes if v != "s" and not nodes[v].get("static")]
        for v in rng.choice(lasting, rng.integers(3)) if lasting else ():
            parents.append(f"{v}@t-{rng.choice([1, 1, 2, 3])}")
        if rng.random() < 0.35:
            parents = [v for v in parents if "states" in nodes[split(v)[0]]]
        stationary = name == "h" and rng.random() < 0.25
        if stationary:
            parents = [v for v in parents if "states" in nodes.get(v, ())] + ["h@t-1"]
        spec["parents"] = [str(v) for v in rng.permutation(sorted(set(parents)))]
        discrete = [v for v in spec["parents"] if "states" in nodes[split(v)[0]]]
        numeric = [v for v in spec["parents"] if v not in discrete]
        spec |= random_numbers(rng, kinds[name], len(discrete), numeric)
        given = not spec["hidden"] and any("@" in v for v in numeric) and rng.random() < 0.6
        if stationary:
            spec["initial"] = "stationary"
        elif any("@" in v for v in parents) and not given:
            acting = [v for v in numeric if "@" not in v] if name == "y" and rng.random() < 0.5 else []
            first = random_numbers(rng, kinds[name], sum("@" not in v for v in discrete), acting)
            spec["initial"] = first.get("table", first)
    return nodes


def random_numbers(rng, kind, discrete, numeric):
    shape = (2,) * discrete
    if kind == "table":
        numbers, shape = {"table": rng.dirichlet([1, 1], shape)}, (*shape, 2)
    elif kind == "gaussian":
        numbers = {"mean": rng.normal(size=shape), "variance": rng.uniform(0.5, 2, shape)}
    else:
        numbers = {"rate": rng.uniform(0.5, 3, shape)}
    if numeric:
        numbers["coefficients"] = {v: rng.normal(0, 0.4, shape) for v in numeric}
        numbers["origin"] = {v: float(rng.integers(2)) for v in numeric}
    return numbers


def random_data(rng, nodes, steps):
    """The cells, with gaps only in what no node takes as given; and soft evidence."""
    numeric = {split(v)[0] for spec in nodes.values() for v in spec.get("coefficients", ())}
    cells, soft = {}, {}
    for name, spec in nodes.items():
        column = rng.integers(2, size=steps).astype(float) if "states" in spec else rng.normal(size=steps)
        column = np.round(np.abs(2 * column)) if spec.get("type") == "poisson" else column
        column = column[[0] * steps] if spec["static"] else column
        if not spec.get("input") and name not in numeric:
            gaps = (rng.random(steps) < 0.35) | spec["hidden"]
            column[gaps & [parameters(nodes, name, t) is not None for t in range(steps)]] = np.nan
        cells[name] = column
        if name in "ho" and rng.random() < 0.25:
            soft[name] = rng.uniform(0.1, 1, (steps, 2))
    return cells, soft


def parameters(nodes, name, t):
    """A node's numbers and parents at one step, or None if it is taken as given there."""
    spec = nodes[name]
    if t >= max((split(v)[1] for v in spec["parents"]), default=0):
        return spec, spec["parents"]
    if (first := spec.get("initial")) is None:
        return None
    if isinstance(first, str):
        moves = np.moveaxis(spec["table"], spec["parents"].index("h@t-1"), -2)
        first = moves[..., [1, 0], [0, 1]] / moves[..., [1, 0], [0, 1]].sum(axis=-1, keepdims=True)
    return first if isinstance(first, dict) else {"table": first}, [
        v for v in spec["parents"] if "@" not in v
    ]


class Worlds:
    """Every filling of the discrete gaps in the first steps, and its weight."""

    def __init__(self, nodes, cells, soft, steps, do=()):
        from scipy import stats

        self.values = {(name, t): cells[name][t] for name in nodes for t in range(steps)}
        for name in (name for name in nodes if nodes[name]["static"]):
            self.values |= {(name, t): np.fmax.reduce(cells[name][:steps]) for t in range(steps)}
        free = [
            (v, t)
            for (v, t), x in self.values.items()
            if np.isnan(x) and "states" in nodes[v] and not (t and nodes[v]["static"])
        ]
        grid = np.array(list(itertools.product([0, 1], repeat=len(free)))).reshape(2 ** len(free), -1)
        self.values |= dict(zip(free, grid.T, strict=True))
        for v, t in self.values:
            self.values[v, t] = np.broadcast_to(self.values[v, 0 if nodes[v]["static"] else t], len(grid))
        self.weights, self.means, self.steps = np.ones(len(grid)), {}, steps
        for (name, t), own in self.values.items():
            if name in soft:
                self.weights *= soft[name][t, own.astype(int)]
            spec = nodes[name]
            if spec.get("input") or (t and spec["static"]) or (name, t) in do:
                continue
            if (found := parameters(nodes, name, t)) is None:
                continue
            numbers, parents = found
            at = {v: self.values[split(v)[0], t - split(v)[1]] for v in parents}
            index = tuple(x.astype(int) for v, x in at.items() if "states" in nodes[split(v)[0]])
            shift = sum(
                slope[index] * (at[v] - numbers["origin"][v]).reshape(-1, *[1] * ("table" in numbers))
                for v, slope in numbers.get("coefficients", {}).items()
            )
            if "table" in numbers:
                rows = np.broadcast_to(numbers["table"][index] * np.exp(shift), (len(grid), 2))
                self.weights *= rows[np.arange(len(grid)), own.astype(int)] / rows.sum(axis=1)
                continue
            if "rate" in numbers:
                mean = numbers["rate"][index] * np.exp(shift)
                density = stats.poisson.pmf(own, mean)
            else:
                mean = numbers["mean"][index] + shift
                density = stats.norm.pdf(own, mean, np.sqrt(numbers["variance"][index]))
            self.means[name, t] = np.where(np.isnan(own), mean, own)
            self.weights *= np.where(np.isnan(own), 1, density)
        self.log_p = np.log(self.weights.sum())

    def mean(self, name, t):
        """Of a number, or the probability of a table's second state."""
        return self.weights @ self.means.get((name, t), self.values[name, t]) / self.weights.sum()

    def paths(self, names):
        """The probability of each path of some variables, with the others summed out."""
        paths = Counter()
        keys = np.column_stack(
            [0 * self.weights, *(self.values[v, t] for v in names for t in range(self.steps))]
        )
        for key, weight in zip(keys[:, 1:].tolist(), self.weights, strict=True):
            paths[tuple(key)] += weight
        return paths


class Case:
    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.nodes, self.steps = random_nodes(rng), int(rng.integers(1, 6))
        self.model = pgm.DynamicNetwork(self.nodes)
        self.cells, self.soft = random_data(rng, self.nodes, self.steps)
        self.frame, self.options = pd.DataFrame(self.cells), {"likelihood": self.soft}
        small = pgm.plan(self.model).flat_states <= 400
        self.engines = ["hmm"] * small + ["junction_tree"]
        self.whole = Worlds(self.nodes, self.cells, self.soft, self.steps)
        self.parents = {split(v)[0] for spec in self.nodes.values() for v in spec.get("parents", ())}
        self.chance = [name for name, spec in self.nodes.items() if not spec.get("input")]


def mean_of(frame):
    return frame.iloc[:, 0 if "mean" in frame else 1].to_numpy()


def path_of(frame, names):
    return tuple(frame[names].astype(float).to_numpy().T.ravel())


def check_posteriors(case):
    model, steps = case.model, range(case.steps)
    so_far = [Worlds(case.nodes, case.cells, case.soft, t + 1) for t in steps]
    for engine in case.engines:
        options = case.options | {"engine": engine}
        assert pgm.score(model, case.frame, **options)[0] == pytest.approx(case.whole.log_p, abs=1e-8)
        filtered, smoothed = (verb(model, case.frame, **options) for verb in (pgm.filter, pgm.smooth))
        assert list(smoothed) == list(case.nodes)
        for name in case.nodes:
            assert mean_of(smoothed[name]) == pytest.approx([case.whole.mean(name, t) for t in steps])
            assert mean_of(filtered[name]) == pytest.approx([so_far[t].mean(name, t) for t in steps])


def check_stream(case):
    """With an intervention at one step, and a pickle at each."""
    name, when = str(case.rng.choice(["h", "y", "o", "none"])), case.rng.integers(case.steps)
    cells, soft = (
        {v: x.copy() for v, x in case.cells.items()},
        {v: x for v, x in case.soft.items() if v != name},
    )
    if name in cells:
        cells[name][when] = 1
    so_far = [Worlds(case.nodes, cells, soft, t + 1, [(name, when)]) for t in range(case.steps)]
    for engine in case.engines:
        stream = pgm.OnlineFilter(case.model, engine=engine)
        for t, worlds in enumerate(so_far):
            seen = {v: x[t] for v, x in cells.items() if not (t and v in "xu" and case.nodes[v]["static"])}
            do = {name: seen.pop(name)} if name in cells and t == when else None
            stream = pickle.loads(pickle.dumps(stream)) if t % 2 else stream
            posterior = stream.update(seen, likelihood={v: x[t] for v, x in soft.items()}, do=do)
            assert stream.log_likelihood == pytest.approx(worlds.log_p, abs=1e-8)
            for v, spec in case.nodes.items():
                found = posterior[v]["1"] if "states" in spec else posterior[v].mean
                assert found == pytest.approx(worlds.mean(v, t))


def check_paths(case):
    names = [v for v in case.chance if v != "y" and (v in case.parents or case.nodes[v]["hidden"])]
    paths = case.whole.paths(names)
    best = np.log(sorted(paths.values(), reverse=True)[:3])
    found = [pgm.viterbi(case.model, case.frame, **case.options, engine=engine) for engine in case.engines]
    expected = [best[0]] * len(found)
    if "hmm" in case.engines:
        found, expected = (
            [*found, *pgm.top_paths(case.model, case.frame, 3, **case.options)],
            [*expected, *best],
        )
    assert [path.log_probability for path in found] == pytest.approx(expected)
    for path in found:
        assert np.log(paths[path_of(path.states, names)]) == pytest.approx(path.log_probability)
        assert list(path.states) == [v for v, spec in case.nodes.items() if "states" in spec]


def check_tables(case):
    names = [v for v in case.chance if v != "y"]
    filled, paths = pgm.impute(case.model, case.frame, **case.options), case.whole.paths(names)
    assert paths[path_of(filled, names)] == pytest.approx(max(paths.values()), rel=1e-9, abs=0)
    pd.testing.assert_frame_equal(filled.where(case.frame.notna()), case.frame)
    cells = {v: filled[v].to_numpy() for v in names} | {v: x for v, x in case.cells.items() if v not in names}
    known = Worlds(case.nodes, cells, {}, case.steps)
    means = np.array([known.mean("y", t) for t in range(case.steps)])
    modes = means if case.nodes["y"]["type"] == "gaussian" else np.floor(means + 1e-9)
    assert filled["y"].to_numpy() == pytest.approx(modes)
    if parameters(case.nodes, "o", 0):
        blind = Worlds(case.nodes, case.cells | {"o": np.full(case.steps, np.nan)}, case.soft, case.steps)
        predicted = pgm.predict_proba(case.model, case.frame, "o", **case.options)
        assert mean_of(predicted) == pytest.approx([blind.mean("o", t) for t in range(case.steps)])


def check_counts(case):
    """The expected counts of a table are the gradient of the log-likelihood in its cells' logarithms."""
    reader = Reader(case.frame, case.model.nodes, case.options, sequential=True)
    data, cpds = reader.code(case.model.derived(Vocabulary)), case.model.keyed_cpds
    results = [e_step(case.model, data, engine, None).expect(cpds) for engine in case.engines]
    for log_p, _ in results:
        assert np.sum(log_p) == pytest.approx(case.whole.log_p, abs=1e-8)
    for key in cpds:
        name = key.removesuffix("@0")
        statistics = [found[key] for _, found in results]
        assert statistics[0] == pytest.approx(statistics[-1], abs=1e-8)
        field = "initial" if "@" in key else "table"
        if name == "y":
            continue
        table = case.nodes[name][field]
        push, step = case.rng.normal(size=table.shape), 1e-5
        push -= (push * table).sum(axis=-1, keepdims=True)
        ends = [
            Worlds(
                case.nodes | {name: case.nodes[name] | {field: table * (1 + s * push)}},
                case.cells,
                case.soft,
                case.steps,
            ).log_p
            for s in (step, -step)
        ]
        counts = statistics[0]
        if field == "table" and "coefficients" in case.nodes[name]:
            size = 1 + len(case.nodes[name]["coefficients"])
            counts = counts[:, size**2 : size**2 + 2 * size : size]
        assert counts.ravel() @ push.ravel() == pytest.approx((ends[0] - ends[1]) / (2 * step), abs=1e-6)


def check_unrolled(case):
    """The verbs on one case and on rows, where a step that is taken as given is an input."""
    network = pgm.unroll(case.model, case.steps)
    names = {(v, t): v if case.nodes[v]["static"] else f"{v}@{t}" for v, t in case.whole.values}
    seen = {names[v, t]: case.cells[v][t] for v, t in names if not np.isnan(case.cells[v][t])}
    worlds = Worlds(case.nodes, case.cells, {}, case.steps)
    posterior, row = pgm.query(network, evidence=seen), pd.DataFrame([seen])
    assert posterior.log_evidence == pytest.approx(worlds.log_p, abs=1e-8)
    assert pgm.score(network, row)[0] == pytest.approx(worlds.log_p, abs=1e-8)
    for (v, t), name in names.items():
        found = posterior[name]["1"] if "states" in case.nodes[v] else posterior[name].mean
        assert found == pytest.approx(worlds.mean(v, t))
        if name not in seen and t == case.steps - 1:
            assert mean_of(pgm.predict_proba(network, row, name))[0] == pytest.approx(found)
    best = np.log(worlds.weights.max())
    assert pgm.mpe(network, evidence=seen).log_probability == pytest.approx(best, abs=1e-8)


def check_missing_input(case):
    """It is refused, or else its value makes no difference."""
    name, t = str(case.rng.choice([v for v in "xu" if v in case.nodes])), case.rng.integers(case.steps)
    frame = case.frame.copy()
    frame.loc[t, name] = np.nan

    def streamed():
        stream = pgm.OnlineFilter(case.model)
        for step, row in enumerate(frame.to_dict("records")):
            posterior = stream.update(row, likelihood={v: x[step] for v, x in case.soft.items()})
        return [stream.log_likelihood, posterior["o"]["1"]]

    def smoothed():
        beliefs = pgm.smooth(case.model, frame, **case.options)
        return [beliefs.log_likelihood, mean_of(beliefs["o"])[-1]]

    for run in (streamed, smoothed):
        try:
            found = run()
        except pgm.DataError as error:
            assert error.column == name and "\\x00" not in str(error)
        else:
            assert found == pytest.approx([case.whole.log_p, case.whole.mean("o", case.steps - 1)])


def check_copies(case):
    model = case.model
    for copy in (
        pickle.loads(pickle.dumps(model)),
        pgm.from_dict(pgm.to_dict(model)),
        model.with_node("o", description="a leaf"),
    ):
        assert pgm.score(copy, case.frame, **case.options)[0] == pytest.approx(case.whole.log_p, abs=1e-8)
    assert "\0" not in repr(pgm.plan(model))


CHECKS = [
    check_posteriors,
    check_stream,
    check_paths,
    check_tables,
    check_counts,
    check_unrolled,
    check_missing_input,
    check_copies,
]


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + CASES))
def test_the_verbs_agree_with_enumeration(seed):
    case = Case(seed)
    for check in CHECKS:
        check(case)


def test_the_cases_have_every_kind_of_rewrite():
    from pgm_engine.lowering.plain import plain

    models = [pgm.DynamicNetwork(random_nodes(np.random.default_rng(seed))) for seed in range(30)]
    kinds = Counter(type(r).__name__ for model in models for r in model.derived(plain).rewrites)
    assert sum(pgm.plan(model).flat_states <= 400 for model in models) >= 25
    assert len(kinds) == 7 and min(kinds.values()) >= 3, kinds
    assert sum(node.starts_given for model in models for node in model.nodes.values()) >= 5
