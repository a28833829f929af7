"""Random models of every kind, family, role and option, with data for each."""

import functools
import os
from dataclasses import replace

import numpy as np
import pandas as pd
from combination_oracle import COUNTS, Oracle, Steps, Worlds, is_given, split
from sequence_cases import random_hierarchy, random_rows
from sequence_oracle import HierarchyOracle, TooManyWorldsError

import pgm_engine as pgm

KINDS = ("network", "diagram", "markov", "dynamic", "hierarchical")
TURNS = (*KINDS, *["network", "dynamic"] * 3, "dynamic", "diagram", "hierarchical", "dynamic", "dynamic")
RANGES = {
    "gaussian": {"mean": (-2, 2), "variance": (0.4, 2)},
    "student_t": {"mean": (-2, 2), "scale": (0.5, 2), "dof": (5, 9)},
    "von_mises": {"mean": (-3, 3), "concentration": (0.5, 4)},
    "gamma": {"mean": (0.5, 3), "shape": (1.2, 4)},
    "poisson": {"rate": (0.5, 4)},
    "negative_binomial": {"mean": (0.5, 4), "shape": (1, 5)},
    "beta": {"mean": (0.2, 0.8), "concentration": (3, 9)},
    "binomial": {"probability": (0.2, 0.8)},
}
PALETTES = [["table"], ["table", "table", "noisy_max"], ["table", "gaussian", "gaussian", "vector"]]
PALETTES += [["table"] * 4 + ["noisy_max", "vector", *RANGES]] * 3
OPTIONS = ("hidden", "static", "cuts", "tied", "fixed", "same_as", "zero_inflation")
MOST_WORLDS = 300


def seeds(default):
    first = int(os.environ.get("PGM_FIRST_SEED", 0))
    return range(first, first + int(os.environ.get("PGM_CASES", default)))


def pick(rng, options):
    return list(options)[rng.integers(len(options))]


def random_outline(rng, name, family):
    """A node without its parents and its numbers."""
    if family in ("table", "noisy_max", "decision"):
        spec = {"states": list("pqr"[: pick(rng, [2, 2, 2, 3])])}
        spec |= {"cuts": [1, 2][: len(spec["states"]) - 1]} if rng.random() < 0.25 else {}
        return spec | ({} if family == "table" else {"type": family})
    if family == "vector":
        return {"type": "gaussian", "columns": [name + "1", name + "2"]}
    spec = {"type": family} | ({"trials": 4} if family == "binomial" else {})
    return spec | ({"zero_inflation": True} if family in (*COUNTS, "gamma") and rng.random() < 0.4 else {})


def random_numbers(rng, spec, shape):
    if "states" in spec:
        return {"table": random_rows(rng, "plain", (*shape, len(spec["states"])))}
    ranges = RANGES[spec["type"]] | ({"zero_inflation": (0.1, 0.4)} if "zero_inflation" in spec else {})
    shape = (*shape, 2) if "columns" in spec else shape
    numbers = {key: rng.uniform(*ends, shape) for key, ends in ranges.items()}
    if "columns" in spec and spec["columns"][0] < "c":
        root = rng.normal(size=(*shape, 2))
        numbers = {
            "mean": numbers["mean"],
            "covariance": root @ root.mT + numbers["variance"][..., None] * np.eye(2),
        }
    return numbers


def with_slopes(rng, spec, nodes, parents, slopes=True):
    shape = [len(nodes[split(p)[0]]["states"]) for p in parents if "states" in nodes[split(p)[0]]]
    numbers = random_numbers(rng, spec, shape)
    moved = np.shape(next(iter(numbers.values())))
    for parent in parents:
        if "states" not in (source := nodes[split(parent)[0]]) and slopes:
            vector = [2] * ("columns" in source)
            numbers.setdefault("coefficients", {})[parent] = rng.uniform(-0.4, 0.4, [*moved, *vector])
            if rng.random() < 0.2:
                numbers.setdefault("origin", {})[parent] = rng.uniform(-1, 1, vector)
    return numbers


def restrict(rng, numbers, axes, whole=True):
    """The keys `tied` and `fixed`, having made the tied numbers equal."""
    keys, names = {}, [key for key in numbers if key not in ("origin", "covariance")]
    if axes and rng.random() < 0.2:
        keys["tied"] = [tied := pick(rng, names)]
        for x in numbers[tied].values() if tied == "coefficients" else [numbers[tied]]:
            x[...] = x[(0,) * axes]
    if rng.random() < 0.2:
        keys["fixed"] = (whole and rng.random() < 0.5) or [pick(rng, names)]
    return keys


def arc_odds(parent, child):
    """Arcs that leave no exact answer are rare."""
    if "states" in parent:
        return 0.6
    if child.get("type") in ("noisy_max", "decision"):
        return 0
    if parent.get("type") == child.get("type") == "gaussian":
        return 0.7
    return 0.05 if parent.get("hidden") else 0.6 if parent.get("input") else 0.25


def random_nodes(rng, kind):
    palette, nodes, dynamic = pick(rng, PALETTES), {}, kind == "dynamic"
    names = "abcde"[: rng.integers(2, 5) if dynamic else rng.integers(3, 6)]
    deciding = rng.choice(list(names[:-1]), pick(rng, [1, 2]), replace=False) if kind == "diagram" else ()
    for name in names:
        family = pick(
            rng, ["table", *palette[: len(palette) if rng.random() < 0.5 else 1]] if name == "a" else palette
        )
        nodes[name] = spec = random_outline(rng, name, "decision" if name in deciding else family)
        if name not in deciding and name != names[-1] and rng.random() < (0.12 if len(palette) > 3 else 0.04):
            nodes[name] = spec = {k: x for k, x in spec.items() if k in ("states", "cuts", "columns")} | {
                "input": True
            }
        elif name not in deciding and name != names[-1] and rng.random() < 0.3:
            spec |= {"hidden": True} if "states" in spec or spec["type"] == "gaussian" else {}
        lasting = "states" in spec or "input" in spec
        spec |= {"static": True} if dynamic and name == "a" and lasting and rng.random() < 0.3 else {}
    for k, (name, spec) in enumerate(nodes.items()):
        if spec.get("input"):
            continue
        plain = spec.get("type") in ("noisy_max", "decision")
        odds = {v: arc_odds(source, spec) for v, source in nodes.items()}
        parents = [v for v in names[:k] if rng.random() < odds[v] or (name in deciding and v in deciding)]
        for v in names if dynamic and not plain and not spec.get("static") else ():
            if not nodes[v].get("static") and rng.random() < (
                0.7 if v == name and odds[v] > 0.5 else odds[v] / 4
            ):
                parents.append(f"{v}@t-{pick(rng, [1, 1, 1, 2])}")
        spec["parents"] = rng.permutation(parents).tolist()
        if name not in deciding:
            spec |= random_noisy(rng, spec, nodes) if plain else random_cpd(rng, name, nodes)
    twin = pick(rng, names)
    if rng.random() < 0.25 and not is_given(nodes[twin]) and f"{twin}@t-1" not in nodes[twin]["parents"]:
        kept = {k: x for k, x in nodes[twin].items() if k in ("type", "states", "parents", "static")}
        nodes["f"] = (
            kept | {"same_as": twin} | ({"columns": ["f1", "f2"]} if "columns" in nodes[twin] else {})
        )
        nodes["f"] |= {"cuts": nodes[twin]["cuts"]} if "cuts" in nodes[twin] else {}
    discrete = [name for name, spec in nodes.items() if "states" in spec]
    for name in ["u", "w"][: rng.integers(1, 3) * (kind == "diagram")]:
        parents = rng.permutation(discrete).tolist()[: rng.integers(1, 4)]
        shape = [len(nodes[p]["states"]) for p in parents]
        nodes[name] = {"type": "utility", "parents": parents, "utility": rng.normal(0, 5, shape)}
    return {str(name): nodes[name] for name in rng.permutation(list(nodes))}


def random_cpd(rng, name, nodes):
    spec = nodes[name]
    parents, discrete = spec["parents"], [p for p in spec["parents"] if "states" in nodes[split(p)[0]]]
    numbers, lagged = with_slopes(rng, spec, nodes, parents), [p for p in parents if "@" in p]
    numbers |= restrict(rng, numbers, len(discrete))
    if lagged == [f"{name}@t-1"] and "states" in spec and discrete == parents and rng.random() < 0.5:
        numbers["initial"] = "stationary"
    elif lagged and (spec.get("hidden") or set(lagged) <= set(discrete) or rng.random() < 0.6):
        slopes = "states" not in spec and rng.random() < 0.5
        first = with_slopes(rng, spec, nodes, [p for p in parents if "@" not in p], slopes)
        numbers["initial"] = first.get("table", first)
    return numbers


def random_noisy(rng, spec, nodes):
    row = functools.partial(random_rows, rng, "plain", (len(spec["states"]),))
    causes = {p: {state: row() for state in nodes[p]["states"][:-1]} for p in spec["parents"]}
    return {"causes": causes, "leak": row()} | ({"fixed": ["leak"]} if rng.random() < 0.2 else {})


def random_document(rng, kind):
    if kind == "markov":
        nodes = {name: random_outline(rng, name, "table") for name in "abcd"}
        scopes = [
            rng.permutation(list(nodes)).tolist()[: rng.integers(1, 4)] for _ in range(rng.integers(1, 5))
        ]
        factors = [
            {"scope": s, "table": rng.uniform(0.2, 3, [len(nodes[v]["states"]) for v in s])} for s in scopes
        ]
        return {"kind": kind, "nodes": nodes, "factors": factors}
    if kind != "hierarchical":
        return {"kind": kind.replace("diagram", "network"), "nodes": random_nodes(rng, kind)}
    while len(HierarchyOracle(doc := random_hierarchy(rng, "plain")).stacks) > 5:
        pass
    emits = [
        s["emit"] for machine in doc["machines"].values() for s in machine["states"].values() if "emit" in s
    ]
    for name in doc["observations"]:
        spec = random_outline(rng, pick(rng, "ad"), pick(rng, ["table", "table", "vector", *RANGES]))
        numbers = random_numbers(rng, spec, [len(emits)])
        spec |= {"columns": [name + "1", name + "2"]} if "columns" in spec else {}
        spec |= {"covariance": "diagonal"} if "columns" in spec and "variance" in numbers else {}
        doc["observations"][name] = spec | restrict(rng, numbers, 1, whole=False)
        for k, emit in enumerate(emits):
            emit[name] = (
                numbers["table"][k] if "table" in numbers else {key: x[k] for key, x in numbers.items()}
            )
    return doc


def listed(doc):
    if isinstance(doc, dict):
        return {key: listed(x) for key, x in doc.items()}
    return list(map(listed, doc)) if isinstance(doc, list) else np.asarray(doc).tolist()


def random_values(rng, spec, count):
    """(count, columns) in the node's domain."""
    family, shape = spec.get("type"), (count, len(spec.get("columns", "x")))
    if "states" in spec or family in COUNTS:
        return 1.0 * rng.integers(len(spec.get("states", range(5))), size=shape)
    low, high = {"gamma": (0.1, 4), "beta": (0.05, 0.95)}.get(family, (-3, 3))
    return rng.uniform(low, high, shape) * ((rng.random(shape) < 0.7) | ("zero_inflation" not in spec))


class Case:
    """A model, its oracle, a few rows or sequences, and the findings of one more row."""

    def __init__(self, seed, kind=None):
        kind = kind or TURNS[seed % len(TURNS)]
        self.seed, self.kind, self.sequential = seed, kind, kind in ("dynamic", "hierarchical")
        rng = self.rng = np.random.default_rng([seed, KINDS.index(kind)])
        self.doc = listed(random_document(rng, kind))
        self.oracle, self.model = Oracle(self.doc), pgm.from_dict(self.doc)
        nodes, self.states = self.oracle.nodes, self.oracle.states
        self.nodes, self.chance = nodes, [name for name, spec in nodes.items() if not is_given(spec)]
        self.options = {
            o for o in ("do", "likelihood", "weights", "interventions", "unseen") if rng.random() < 0.3
        }
        self.parents = {split(p)[0] for spec in nodes.values() for p in spec["parents"]}
        needed = self.parents - set(self.states)
        self.gaps = {}
        """For each node with a column, how often it is missing."""
        for name, spec in nodes.items():
            given = is_given(spec) or (name in needed and spec.get("type") != "gaussian")
            if not spec.get("hidden"):
                self.gaps[name] = pick(
                    rng, [0] * 15 + [0.3] if given else [0, 0.3] if name in needed else [0, 0.3, 0.5]
                )
        self.target = pick(rng, self.chance)
        self.asked, self.used = [], set()
        """The worlds that the latest check has made, and the options that it has passed."""
        self.discrete = [name for name in self.chance if name in self.states]
        self.weighed = [pick(rng, self.discrete)] if self.discrete and "likelihood" in self.options else []
        self.settable = [v for v in self.chance if v in self.gaps and v not in self.weighed]
        self.setter = pick(rng, self.settable) if self.settable else None

    def generator(self, purpose):
        """Its draws do not depend on what else has been asked of the case."""
        return np.random.default_rng([self.seed, *purpose.encode()])

    def random_steps(self, rng, length, setting=False):
        cells, do = {}, set()
        for name, rate in self.gaps.items():
            spec, setting_this = self.nodes[name], setting and name == self.setter
            values = random_values(rng, spec, length)
            values = values[[0] * length] if spec.get("static") else values
            gaps = (rng.random((length, 1)) < rate) | (rng.random(values.shape) < rate / 3)
            gaps[[self.oracle.site(name, t)[1] is None and not is_given(spec) for t in range(length)]] = False
            cells[name] = np.where(gaps & (not setting_this), np.nan, values)
            do |= {(name, t) for t in range(length) if setting_this and rng.random() < 0.5}
        soft = {name: rng.uniform(0.1, 2, (length, len(self.states[name]))) for name in self.weighed}
        steps = Steps(length, cells, soft, do)
        while True:
            try:
                Worlds(
                    self.oracle,
                    steps.without([self.target]),
                    most=MOST_WORLDS if steps.length > 1 else np.inf,
                )
                return steps
            except TooManyWorldsError:
                steps = steps.first(steps.length - 1)

    @functools.cached_property
    def experiments(self):
        """Rows or sequences, in which some values may have been set."""
        rng = self.generator("data")
        lengths = rng.integers(1, 5, rng.integers(1, 3)) if self.sequential else [1] * 3
        return [self.random_steps(rng, int(length), "interventions" in self.options) for length in lengths]

    @functools.cached_property
    def data(self):
        return [replace(steps, do=set()) for steps in self.experiments]

    @functools.cached_property
    def findings(self):
        rng = self.generator("findings")
        steps = self.random_steps(rng, 1, "do" in self.options)
        steps.do = {(self.setter, 0)} if "do" in self.options and self.setter else set()
        return steps if (self.target, 0) in steps.do or rng.random() < 0.1 else steps.without([self.target])

    def worlds(self, steps, **options):
        self.asked.append(Worlds(self.oracle, steps, **options))
        return self.asked[-1]

    def shown(self, name, x):
        """A cell as a user writes it. A state with cuts is a number, which may lie on a cut."""
        if name not in self.states:
            return x if len(x) > 1 else x[0]
        if np.isnan(x[0]):
            return None
        return x[0] + self.seed % 2 / 2 if "cuts" in self.nodes[name] else self.states[name][int(x[0])]

    def evidence(self, steps, t=0):
        """The `evidence`, `likelihood` and `do` of one step."""
        seen = {name: self.shown(name, x[t]) for name, x in steps.cells.items() if not np.isnan(x[t]).all()}
        do = {name: seen.pop(name) for name, when in steps.do if when == t}
        self.used |= {option for option, given in [("do", do), ("likelihood", steps.soft)] if given}
        return {"evidence": seen, "likelihood": {name: x[t] for name, x in steps.soft.items()}, "do": do}

    def table(self, sequences):
        """A frame, and the options that read it."""
        columns, options = {}, {"sequence": "id"} if self.sequential else {}
        for name in sequences[0].cells:
            values = np.vstack([steps.cells[name] for steps in sequences])
            if name not in self.states:
                columns |= dict(zip(self.nodes[name].get("columns", [name]), values.T, strict=True))
                continue
            gap = "other" if "unseen" in self.options and "cuts" not in self.nodes[name] else None
            columns[name] = [gap if np.isnan(x[0]) else self.shown(name, x) for x in values]
            options |= {"unseen": "missing"} if gap else {}
        if self.sequential:
            columns["id"] = [f"no. {k}" for k, steps in enumerate(sequences) for _ in range(steps.length)]
        if sequences[0].soft:
            options["likelihood"] = {
                v: np.vstack([steps.soft[v] for steps in sequences]) for v in sequences[0].soft
            }
        if any(steps.do for steps in sequences):
            options["interventions"] = "set"
            columns["set"] = [dict(map(reversed, s.do)).get(t) for s in sequences for t in range(s.length)]
        return pd.DataFrame(columns), options

    def read(self, frame, name):
        """(rows, columns) a variable's codes or values in a result."""
        if name not in self.states:
            return frame[self.nodes[name].get("columns", [name])].to_numpy(float)
        codes = {label: k for k, label in enumerate(self.states[name])}
        cells = frame[name].astype(object)
        return np.array(
            [
                [codes.get(x, np.nan) if isinstance(x, str) else np.nan if pd.isna(x) else x // 1]
                for x in cells
            ]
        )

    @functools.cached_property
    def traits(self):
        """The kind, families, roles and options that the model has."""
        found = {self.kind}
        for name, spec in self.nodes.items():
            family, numeric = spec.get("type", "table"), "coefficients" in spec
            found |= {"input"} if spec.get("input") else {"vector" if "columns" in spec else family}
            found |= {key for key in OPTIONS if spec.get(key)}
            found |= {"softmax" if name in self.states else "regression"} if numeric else set()
            found |= {"stationary"} if isinstance(spec.get("initial"), str) else set()
            found |= {"lags"} if any(split(p)[1] > 1 for p in spec["parents"]) else set()
        return found | ({"utility"} if self.oracle.utilities else set())
