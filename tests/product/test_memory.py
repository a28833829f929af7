"""Every verb's real peak keeps to `memory_limit`, whether the job is run or refused.

Each job is offered rising limits until it takes one, so it is measured where it has least to spare.
"""

import inspect
import itertools
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import pgm_engine as pgm
from pgm_engine.data.labels import Vocabulary
from pgm_engine.data.reader import Reader
from pgm_engine.engines.chain import sweeps
from pgm_engine.inference.sizes import beside_data
from pgm_engine.learning.steps import e_step

SLACK = 500_000
"""For Python's own objects, such as the plan that states the cost."""
SLICING = (pgm.query, pgm.joint, pgm.mpe, pgm.marginal_map, pgm.sample)
RNG = np.random.default_rng(0)


def table(parents, *shape, **more):
    numbers = RNG.dirichlet(np.ones(shape[-1]), shape[:-1])
    return {"states": range(shape[-1]), "parents": parents, "table": numbers, **more}


def gaussian(parents, states, columns, full=False):
    spread = np.tile(np.eye(columns) if full else np.ones(columns), (states, 1, 1) if full else (states, 1))
    leaf = {"type": "gaussian", "parents": parents, "columns": [f"y{k}" for k in range(columns)]}
    return leaf | {"mean": RNG.normal(size=(states, columns)), "covariance" if full else "variance": spread}


def pair(hidden, leaf):
    return pgm.Network({"h": table([], hidden), "y": leaf})


def mixture(states, leaf):
    return pgm.Network({"h": table([], states, hidden=True), "y": leaf})


def big_table(states=60):
    roots = {name: table([], states) for name in "ab"}
    return pgm.Network(roots | {"c": table(["a", "b"], states, states, states)})


def linked(roots, states, copies=1):
    """Every two roots have a child, so the roots form one clique."""
    nodes = {}
    for copy in range(copies):
        names = [f"r{copy}_{i}" for i in range(roots)]
        nodes |= {name: table([], states) for name in names}
        nodes |= {a + b: table([a, b], states, states, 2) for a, b in itertools.combinations(names, 2)}
        children = [a + b for a, b in itertools.combinations(names, 2)]
        for k, child in enumerate(children):
            nodes[f"z{copy}_{k}"] = table([child, f"z{copy}_{k - 1}"], 2, 2, 2) if k else table([child], 2, 2)
    return pgm.Network(nodes)


def chain(states, leaf):
    moves = table(["h@t-1"], states, states, hidden=True, initial=np.ones(states) / states)
    return pgm.DynamicNetwork({"h": moves, "y": leaf})


def symbols(states, count):
    return chain(states, table(["h"], states, count))


def factorial(chains, states):
    start = np.ones(states) / states
    nodes = {f"h{k}": table([f"h{k}@t-1"], states, states, hidden=True, initial=start) for k in range(chains)}
    return pgm.DynamicNetwork(nodes | {"y": table(["h0", "h1"], states, states, 2)})


def observed_chain(length):
    """Each node is the next one's only parent, so gaps leave many cells barren."""
    nodes = {f"x{k}": table([f"x{k - 1}"], 2, 2) for k in range(1, length)}
    return pgm.Network({"x0": table([], 2)} | nodes)


def ring(size, again=True):
    """A call that can follow itself joins every two of its states."""
    states = {
        f"s{i}": {"emit": {"y": [0.5, 0.5]}, "next": {f"s{(i + 1) % size}": 0.5}, "exit": 0.5}
        for i in range(size)
    }
    call = {"call": "sub", "next": {"w": 1}} if again else {"call": "sub", "next": {"w": 0.5}, "exit": 0.5}
    machines = {
        "top": {"start": {"w": 1}, "states": {"w": call}},
        "sub": {"start": dict.fromkeys(states, 1 / size), "states": states},
    }
    return pgm.HierarchicalHMM(root="top", observations={"y": {"states": [0, 1]}}, machines=machines)


def diagram(signs):
    """Every sign bears on the decision."""
    nodes = {f"s{k}": table(["h"], 2, 2) for k in range(signs)}
    act = {"type": "decision", "states": [0, 1], "parents": list(nodes)}
    pay = {"type": "utility", "parents": ["h", "act"], "utility": np.eye(2)}
    return pgm.Network({"h": table([], 2), **nodes, "act": act, "pay": pay})


def autoregression():
    y = {"type": "gaussian", "parents": ["h", "y@t-1"], "mean": [0, 1], "variance": 1}
    return chain(2, y | {"coefficients": {"y@t-1": [0.5, 0.1]}, "initial": {"mean": [0, 1], "variance": 1}})


def sensors_in_line():
    """A Kalman filter must split its steps to predict the second sensor from the first."""
    arcs = {"level": ["level@t-1"], "x": ["level"], "y": ["level", "x"]}
    normal = {"type": "gaussian", "mean": 0, "variance": 1}
    nodes = {v: normal | {"parents": p, "coefficients": dict.fromkeys(p, 0.5)} for v, p in arcs.items()}
    nodes["level"] |= {"hidden": True, "initial": {"mean": 0, "variance": 1}}
    return pgm.DynamicNetwork(nodes)


def regression():
    x = {"type": "gamma", "mean": 1, "shape": 2}
    return pgm.Network(
        {"x": x, "y": {"type": "poisson", "parents": ["x"], "rate": 1, "coefficients": {"x": 0.1}}}
    )


def codes(rows, names="y", states=2, gaps=0.0):
    drawn = {name: np.where(RNG.random(rows) < gaps, -1, RNG.integers(states, size=rows)) for name in names}
    return pd.DataFrame({name: pd.Categorical.from_codes(c, range(states)) for name, c in drawn.items()})


def numbers(rows, columns, gaps=0.0, scale=1):
    values = np.where(RNG.random((rows, columns)) < gaps, np.nan, RNG.normal(0, scale, (rows, columns)))
    return pd.DataFrame(values, columns=[f"y{k}" for k in range(columns)])


def update(model, data, memory_limit, engine="auto", **options):
    """The E-step of `fit`, without the copies of the parameters that its starts and priors hold."""
    reader = Reader(data, model.nodes, options, sequential=model.sequential)
    rest = beside_data(model, len(reader), memory_limit)
    step = e_step(model, reader.code(model.derived(Vocabulary)), engine, rest)
    return step.expect(model.keyed_cpds)


def online(model, memory_limit, **options):
    stream = pgm.OnlineFilter(model, memory_limit=memory_limit, **options)
    return [stream.update({"y": 1})["y"] for _ in range(3)]


def job(verb, model, *arguments, **options):
    """`model` and any argument may be a function that makes it."""
    name = "-".join([verb.__name__, *(str(options[key]) for key in ("engine", "method") if key in options)])
    return pytest.param(verb, model, arguments, options, id=name)


def factors(states, columns):
    """A mixture of factor analysers, with one factor."""
    z = {"type": "gaussian", "hidden": True, "mean": 0, "variance": 1}
    y = gaussian(["h", "z"], states, columns) | {"coefficients": {"z": RNG.normal(size=(states, columns))}}
    return pgm.Network({"h": table([], states, hidden=True), "z": z, "y": y})


TREE = {"engine": "junction_tree"}


def diagnosis(causes=40, effects=14):
    links = {f"d{k}": {0: [0.5, 0.5]} for k in range(causes)}
    effect = {
        "type": "noisy_max",
        "states": range(2),
        "parents": list(links),
        "causes": links,
        "leak": [0.1, 0.9],
    }
    return pgm.Network({name: table([], 2) for name in links} | {f"f{k}": effect for k in range(effects)})


def patients():
    return pgm.sample(diagnosis(effects=3), 20_000, seed=0)


JOBS = [
    job(pgm.query, lambda: diagnosis(20), "d0", evidence={f"f{k}": 0 for k in range(14)}),
    job(pgm.score, lambda: diagnosis(effects=3), patients),
    job(pgm.fit, lambda: diagnosis(effects=3), patients, max_iter=2),
    job(pgm.sample, lambda: diagnosis(effects=3), 20_000),
    job(pgm.decide, lambda: diagram(16)),
    job(pgm.query, big_table),
    job(pgm.query, lambda: linked(5, 14)),
    job(pgm.query, lambda: linked(4, 24, copies=3)),
    job(pgm.query, big_table, method="sampling", samples=500_000),
    job(pgm.query, big_table, likelihood={"c": np.arange(60)}, method="sampling"),
    job(
        pgm.query,
        lambda: diagnosis(20),
        "d0",
        {f"f{k}": 0 for k in range(4)},
        method="sampling",
        samples=9000,
    ),
    job(pgm.query, big_table, method="loopy"),
    job(pgm.joint, big_table, ["c", "a", "b"]),
    job(pgm.mpe, big_table),
    job(
        pgm.effect,
        regression,
        "x",
        "y",
        lambda: {"x": RNG.gamma(2, size=50_000), "y": RNG.poisson(2, 50_000) + 1},
        values=[1],
        resamples=2,
    ),
    job(pgm.marginal_map, big_table, ["a", "c"]),
    job(pgm.top_explanations, big_table, 10_000),
    job(pgm.explain, big_table, "a", evidence={"c": 0}),
    job(pgm.sensitivity, big_table, "a", evidence={"c": 0}),
    job(pgm.value_of_information, lambda: pair(600, table(["h"], 600, 2)), "h"),
    job(pgm.sample, big_table, 500_000),
    job(pgm.sample, autoregression, 50_000),
    job(
        pgm.smooth,
        lambda: pgm.state_space(np.eye(3) / 2, np.eye(3), 1, 1, 0, 1),
        lambda: numbers(30_000, 3),
        engine="kalman",
    ),
    job(pgm.sample, regression, 50_000),
    job(pgm.query, regression, evidence={"y": 1}, method="sampling"),
    job(pgm.forecast, autoregression, [0.5], 5, method="sampling"),
    job(pgm.residuals, sensors_in_line, {"x": np.ones(30_000), "y": np.ones(30_000)}),
    job(pgm.residuals, regression, {"x": np.ones(30_000), "y": np.ones(30_000)}),
    job(pgm.sample, lambda: linked(5, 12), 20_000, evidence={"z0_9": 0}),
    job(pgm.sample, lambda: pair(2, gaussian(["h"], 2, 10, full=True)), 20_000),
    job(pgm.sample, lambda: chain(2, gaussian(["h"], 2, 1)), 100_000),
    job(pgm.sample, lambda: symbols(400, 400), 3, sequences=30_000),
    job(pgm.sample, lambda: ring(20), 100_000),
    job(pgm.sample, lambda: ring(20, again=False), sequences=10_000),
    job(pgm.sample, lambda: ring(20, again=False), 5, sequences=20_000),
    job(pgm.score, big_table, lambda: codes(100, "abc", 60, 0.3)),
    job(pgm.score, lambda: pair(2, table(["h"], 2, 2)), lambda: codes(300_000, "hy", 2, 0.3)),
    job(pgm.predict_proba, lambda: pair(500, table(["h"], 500, 2)), lambda: codes(3000), "h"),
    job(
        pgm.predict_proba,
        lambda: pair(30, gaussian(["h"], 30, 4, True)),
        lambda: codes(5000, "h", 30, 0.5),
        "y",
    ),
    job(pgm.impute, lambda: pair(2, table(["h"], 2, 2)), lambda: codes(200_000, "hy", 2, 0.3)),
    job(pgm.impute, lambda: pair(50, gaussian(["h"], 50, 4, True)), lambda: numbers(10_000, 4, 0.3)),
    job(update, big_table, lambda: codes(200, "abc", 60, 0.3)),
    job(update, big_table, lambda: codes(100_000, "abc", 60)),
    job(update, lambda: pair(50, gaussian(["h"], 50, 4, True)), lambda: numbers(20_000, 4, 0.3)),
    job(pgm.joint, lambda: factors(300, 20), ["y", "z"]),
    job(pgm.predict_proba, lambda: factors(8, 6), lambda: numbers(10_000, 6, 0.3), "z"),
    job(pgm.impute, lambda: factors(8, 6), lambda: numbers(10_000, 6, 0.3)),
    job(update, lambda: factors(8, 6), lambda: numbers(10_000, 6, 0.3)),
    job(pgm.flatten, lambda: factorial(2, 20)),
    job(pgm.flatten, lambda: ring(250)),
    job(pgm.stationary_distribution, lambda: symbols(400, 2)),
    job(pgm.impute, lambda: symbols(5, 3), lambda: codes(40_000, gaps=0.3)),
    job(pgm.impute, lambda: chain(20, gaussian(["h"], 20, 3, True)), lambda: numbers(10_000, 3, 0.3)),
    job(pgm.predict_proba, lambda: symbols(30, 2), lambda: codes(20_000), "h"),
    job(pgm.predict_proba, lambda: symbols(3, 200), lambda: codes(5000, "h"), "y"),
    job(pgm.viterbi, lambda: ring(300), lambda: codes(3)),
    job(pgm.viterbi, lambda: ring(200), lambda: codes(3), **TREE),
    job(pgm.viterbi, lambda: symbols(2, 2), lambda: codes(300_000)),
    job(pgm.parse, lambda: ring(5), lambda: codes(10_000)),
    job(pgm.top_paths, lambda: symbols(40, 2), lambda: codes(3000), 20),
    job(pgm.top_paths, lambda: ring(250), lambda: codes(3), 2),
    job(pgm.smooth, lambda: symbols(2, 500), lambda: codes(3000, gaps=0.9)),
    job(pgm.smooth, lambda: factorial(3, 4), lambda: codes(10_000), lengths=[2] * 5000, **TREE),
    job(pgm.learn_structure, lambda: codes(50_000, "abcdefgh", 4), restarts=2),
    job(pgm.learn_structure, lambda: codes(2000, "abc", 4, 0.2), restarts=2),
    job(
        pgm.arc_strength,
        lambda: pd.DataFrame(codes(30_000, "abcdefgh", 4)).assign(x=RNG.normal(size=30_000)),
        9,
    ),
    job(pgm.arc_strength, lambda: RNG.normal(size=(2000, 100)), 9, restarts=1),
    job(
        pgm.averaged_network,
        lambda: pgm.arc_strength(codes(50, "abc", 4), 1),
        lambda: codes(50_000, "abc", 4),
    ),
    job(pgm.learn_structure, lambda: numbers(30_000, 8), restarts=2),
    job(pgm.learn_structure, lambda: numbers(30_000, 8), restarts=2, lengths=[30_000]),
    job(pgm.learn_structure, lambda: numbers(30_000, 8), restarts=2, bins="auto"),
    job(pgm.learn_structure, lambda: numbers(2000, 4, 0.2), restarts=2),
    job(
        pgm.score,
        lambda: chain(60, gaussian(["h"], 60, 2)),
        lambda: numbers(10_000, 2, scale=1e5),
        engine="hmm",
    ),
    job(pgm.fit, lambda: symbols(30, 2), lambda: codes(20_000), max_iter=1, restarts=1),
    job(pgm.smooth, lambda: symbols(10, 2), lambda: codes(30_000), likelihood={"h": np.ones((30_000, 10))}),
    job(pgm.fit, big_table, lambda: codes(200, "abc", 60), fresh=True),
    job(pgm.fit, lambda: big_table(30), lambda: codes(200, "abc", 30, 0.3), max_iter=14, fresh=True),
    job(pgm.fit, lambda: symbols(120, 2), lambda: codes(50), max_iter=14, fresh=True),
    job(pgm.fit, lambda: symbols(3, 2000), lambda: codes(2000, states=2000), fresh=True, tol=1e-2),
    job(pgm.fit, lambda: ring(100), lambda: codes(300), max_iter=14),
    job(pgm.fit, lambda: mixture(20, gaussian(["h"], 20, 40, True)), lambda: numbers(2000, 40), max_iter=14),
    job(pgm.fit, lambda: mixture(2, gaussian(["h"], 2, 2)), lambda: numbers(200_000, 2, 0.99), max_iter=3),
    job(
        pgm.fit,
        lambda: mixture(300, gaussian(["h"], 300, 1)),
        lambda: numbers(4000, 1),
        max_iter=1,
        fresh=True,
        restarts=1,
    ),
    job(pgm.fit, lambda: linked(2, 2), lambda: codes(200_000, linked(2, 2).nodes, 2, 0.5), max_iter=3),
    job(
        pgm.fit,
        lambda: observed_chain(12),
        lambda: codes(100_000, observed_chain(12).nodes, 2, 0.5),
        max_iter=2,
    ),
]
for engine in ("hmm", "junction_tree"):
    JOBS += [
        job(pgm.score, lambda: symbols(400, 2), lambda: codes(10), engine=engine),
        job(pgm.score, lambda: symbols(40, 2), lambda: codes(20_000), lengths=[1] * 20_000, engine=engine),
        job(
            pgm.filter,
            lambda: chain(20, gaussian(["h"], 20, 3, True)),
            lambda: numbers(5000, 3, 0.3),
            engine=engine,
        ),
        job(pgm.smooth, lambda: chain(30, gaussian(["h"], 30, 1)), lambda: numbers(30_000, 1), engine=engine),
        job(pgm.smooth, lambda: ring(100), lambda: codes(300), engine=engine),
        job(
            pgm.viterbi, lambda: chain(30, gaussian(["h"], 30, 1)), lambda: numbers(30_000, 1), engine=engine
        ),
        job(pgm.forecast, lambda: symbols(2, 2), lambda: codes(4), 50_000, lengths=[2, 2], engine=engine),
        job(pgm.forecast, lambda: symbols(2, 300), lambda: codes(4), 3000, engine=engine),
        job(pgm.residuals, autoregression, lambda: RNG.normal(size=30_000), engine=engine),
        job(pgm.sample_paths, lambda: factorial(3, 2), lambda: codes(500), 100, engine=engine),
        job(update, lambda: symbols(300, 2), lambda: codes(400), lengths=[10] * 40, engine=engine),
        job(update, lambda: symbols(20, 5000), lambda: codes(20_000), lengths=[100] * 200, engine=engine),
        job(update, lambda: ring(100), lambda: codes(200), engine=engine),
        job(online, lambda: symbols(400, 400), engine=engine),
    ]


def read_all(result):
    """Make whatever a result puts off until it is read."""
    if hasattr(result, "inside"):
        dict(result)
    getattr(result, "segments", None)
    getattr(result, "policies", None)
    getattr(result, "top", int)()


@pytest.fixture(autouse=True)
def many_threads():
    pgm.set_threads(8)
    yield
    pgm.set_threads(None)


@pytest.mark.parametrize(("verb", "make", "arguments", "options"), JOBS)
def test_a_job_keeps_to_its_limit_or_is_refused(verb, make, arguments, options):
    model, arguments = make(), [given() if callable(given) else given for given in arguments]
    saved = pickle.dumps(model)
    read_all(verb(model, *arguments, **options, memory_limit=4e9))  # imports and compiles
    if verb in SLICING:  # only a low limit reaches their wide kernels
        pgm.query(linked(4, 12), memory_limit=4e5), pgm.mpe(linked(4, 12), memory_limit=4e5)
        pgm.sample(linked(5, 12), 1, evidence={"z0_9": 0}, memory_limit=1.5e6)
    if options.get("method") == "sampling":  # and only a low limit makes its proposal from loopy messages
        pgm.query(linked(3, 2), method="loopy")
    # Each link of a noisy node is a node of the plan, and the search for slices holds several descriptions.
    nodes = model.nodes.values() if verb is pgm.query and "method" not in options else ()
    links = sum(len(node.parents) for node in nodes if node.cpd.type.startswith("noisy"))
    limit, refusals, slack = 1e6, 0, SLACK + 10_000 * links
    while True:
        model = pickle.loads(saved)
        vars(sweeps._per_thread).clear()
        tracemalloc.start()
        try:
            with pgm.time_limit(0.2 if verb in SLICING else 3600):  # slices would fit almost any limit
                read_all(verb(model, *arguments, **options, memory_limit=limit))
            break
        except pgm.TooLargeError:
            refusals += 1
        finally:
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            assert peak <= limit + slack, (
                f"{peak / 1e6:.1f} MB at a limit of {limit / 1e6:.1f}, {refusals} refusals"
            )
        limit *= 1.3
    print(f"PEAK {verb.__name__} {options.get('engine', '')} {peak / 1e6:.1f} / {limit / 1e6:.1f}")
    assert refusals or peak > limit / 2, "the job is too small to test"
    assert limit < 15 * peak, "the job was refused with no need"


def test_every_verb_with_a_limit_is_among_the_jobs():
    functions = [getattr(pgm, name) for name in pgm.__all__]
    limited = {
        function.__name__
        for function in functions
        if inspect.isfunction(function)
        and {"memory_limit", "options"} & inspect.signature(function).parameters.keys()
    }
    builders = {"blank_hmm", "factorial_hmm", "left_to_right_hmm", "draw"}  # their options are not a job's
    others = {"compare_states", "explore_app"}  # they hand the limit on to other verbs
    assert limited - {case.values[0].__name__ for case in JOBS} == builders | others
