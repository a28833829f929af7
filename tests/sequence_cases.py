"""Random dynamic networks and hierarchies, with short sequences for each.

PGM_CASES sets how many each property test takes, and PGM_FIRST_SEED where they begin.
"""

import functools
import os
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from sequence_oracle import HierarchyOracle, NetworkOracle, TooManyWorldsError

import pgm_engine as pgm
from pgm_engine.engines.chain import engine as chain
from pgm_engine.inference.dynamic import flat_engine, slice_engine
from pgm_engine.lowering import leaf

ENGINES = ("hmm", "junction_tree")
FIRST_SEED = int(os.environ.get("PGM_FIRST_SEED", 0))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("PGM_CASES", 40)))


@contextmanager
def blocks_of(rows):
    """Make the engines cut short sequences as they cut long ones."""
    with (
        mock.patch.object(chain, "block_rows", lambda *_: rows),
        mock.patch.object(flat_engine, "block_rows", lambda *_: rows),
        mock.patch.object(slice_engine, "block_rows", lambda *_: rows),
    ):
        yield


def narrow_vectors():
    """Make the chain hold a few states in one vector, as it does for long data."""
    return mock.patch("pgm_engine.engines.chain.transitions._NARROW_ROWS", 0)


def random_rows(rng, style, shape):
    """Distributions along the last axis: "plain", with "zeros", or with zeros and "tiny" entries."""
    table = rng.random(shape) + 0.05
    spared = np.arange(shape[-1]) == rng.integers(shape[-1], size=(*shape[:-1], 1))
    if style != "plain":
        table[(rng.random(shape) < 0.25) & ~spared] = 0
    if style == "tiny":
        table *= np.where((rng.random(shape) < 0.4) & ~spared, 10.0 ** -rng.choice([100, 170, 300], shape), 1)
    return table / table.sum(axis=-1, keepdims=True)


def random_leaf(rng, name):
    """A node's outline, and the family of its numbers."""
    family = rng.choice(["table", "table", "table", "scalar", "diagonal", "full", "poisson"])
    if family == "table":
        return {"states": list("uvw"[: rng.choice([1, 2, 2, 3])])}, family
    outline = {"type": "poisson" if family == "poisson" else "gaussian"}
    return outline | ({"columns": [name + "1", name + "2"]} if family in ("diagonal", "full") else {}), family


def random_numbers(rng, style, outline, family, shape):
    if family == "table":
        return {"table": random_rows(rng, style, (*shape, len(outline["states"])))}
    if family == "poisson":
        return {"rate": 0.2 + 5 * rng.random(shape)}
    shape = shape if family == "scalar" else (*shape, 2)
    mean = rng.normal(0, 2, shape)
    if family != "full":
        return {"mean": mean, "variance": 0.3 + rng.random(shape)}
    root = rng.normal(size=(*shape, 2))
    return {"mean": mean, "covariance": root @ root.swapaxes(-1, -2) + 0.3 * np.eye(2)}


def random_network(rng, style):
    nodes, families = {}, {}
    for name in "abc"[: rng.choice([0, 1, 1, 2, 2, 2, 3])]:
        static = rng.random() < 0.25
        parents = [p for p in nodes if rng.random() < 0.5 and (nodes[p]["static"] or not static)]
        states = list("pqr"[: rng.choice([1, 2, 2, 2, 3])])
        nodes[name] = {"states": states, "parents": parents, "static": static, "hidden": rng.random() < 0.7}
    inner = list(nodes)
    if rng.random() < 0.2:
        nodes["stop"] = {"states": ["go", "halt"], "ends": "halt", "parents": inner[-1:]}
    for name in "xy"[: rng.integers(1, 3)]:
        outline, families[name] = random_leaf(rng, name)
        nodes[name] = outline | {"parents": [p for p in inner if rng.random() < 0.7]}
    moving = [name for name, spec in nodes.items() if "states" in spec and not spec.get("static")]
    for name, spec in nodes.items():
        for parent in () if spec.get("static") else moving:
            if rng.random() < (0.1 if parent not in inner else 0.8 if parent == name else 0.25):
                spec["parents"].insert(rng.integers(len(spec["parents"]) + 1), parent + "@t-1")
        family = families.get(name, "table")
        shape = tuple(len(nodes[p.split("@")[0]]["states"]) for p in spec["parents"])
        spec |= random_numbers(rng, style, spec, family, shape)
        if len(now := [p for p in spec["parents"] if "@" not in p]) < len(shape):
            first = random_numbers(rng, style, spec, family, tuple(len(nodes[p]["states"]) for p in now))
            spec["initial"] = first.get("table", first)
    return {"kind": "dynamic", "nodes": {str(name): nodes[name] for name in rng.permutation(list(nodes))}}


def random_hierarchy(rng, style):
    """Machines call only later ones, so those are shared, at any depth. Some may never be called."""
    names, finite = list("ABCD"[: rng.choice([1, 2, 2, 3, 3, 4])]), rng.random() < 0.5
    leaves = {name: random_leaf(rng, name) for name in "xy"[: rng.choice([1, 1, 2])]}
    machines = {}
    for k, machine in enumerate(names):
        states = [f"{machine.lower()}{i}" for i in range(rng.choice([1, 2, 2, 3] if k < 2 else [1, 2]))]
        exits, start = bool(k) or finite, random_rows(rng, style, (len(states),))
        moves = random_rows(rng, style, (len(states), len(states) + exits))
        if exits and not moves[start.argmax(), -1]:
            moves[start.argmax()] = (moves[start.argmax()] + (np.arange(len(states) + 1) == len(states))) / 2
        specs = {}
        for state, row in zip(states, moves.tolist(), strict=True):
            spec = specs[state] = {"next": {s: p for s, p in zip(states, row, strict=False) if p}}
            spec |= {"exit": row[-1]} if exits and row[-1] else {}
            if names[k + 1 :] and rng.random() < 0.6:
                spec["call"] = str(rng.choice(names[k + 1 :]))
            else:
                numbers = {name: random_numbers(rng, style, *leaf, ()) for name, leaf in leaves.items()}
                spec["emit"] = {name: given.get("table", given) for name, given in numbers.items()}
        machines[machine] = {"start": dict(zip(states, start.tolist(), strict=True)), "states": specs}
    return {
        "kind": "hierarchical",
        "root": "A",
        "observations": {name: outline for name, (outline, _) in leaves.items()},
        "machines": {str(name): machines[name] for name in rng.permutation(names)},
    }


class Case:
    """A model, its oracle, some sequences, and each one's worlds. About one case in ten is impossible."""

    def __init__(self, kind, seed):
        rng = self.rng = np.random.default_rng([seed, len(kind)])
        self.seed, self.style = seed, ("plain", "zeros", "tiny")[seed % 3]
        self.doc = (random_network if kind == "dynamic" else random_hierarchy)(rng, self.style)
        self.oracle = (NetworkOracle if kind == "dynamic" else HierarchyOracle)(self.doc)
        self.model, self.block = pgm.from_dict(self.doc), int(rng.choice([1, 2, 3, 1000]))
        nodes = self.model.nodes
        self.rates = {
            name: rng.choice([0.7, 1]) if node.observed else 0 if node.ends else rng.choice([0, 0, 0, 0.3])
            for name, node in nodes.items()
        }
        tries, self.sequences, self.worlds = 1 if rng.random() < 0.2 else 30, [], []
        for _ in range(rng.choice([1, 1, 2, 4])):
            for _ in range(tries):
                steps, worlds = self._sequence(rng.choice([0, 1, 2, 3, 4, 5, 6, 7]))
                if len(worlds.logs):
                    break
            self.sequences.append(steps)
            self.worlds.append(worlds)
        self.totals = np.array([worlds.total for worlds in self.worlds])
        self.possible = self.totals.min() > -np.inf
        self.places = [(s, t) for s, steps in enumerate(self.sequences) for t in range(len(steps))]
        """The sequence and step of each row of the data."""
        self.data, self.options = self._table()

    def _sequence(self, length):
        rng, steps = self.rng, [{} for _ in range(length)]
        for name, node in self.model.nodes.items():
            value = None
            for step in steps:
                if node.discrete:
                    value = value if node.static and value is not None else rng.integers(len(node.states))
                elif node.cpd.type == "poisson":
                    value = np.array([1.0 * rng.poisson(3) * rng.choice([1] * 9 + [200])])
                else:
                    value = rng.normal(0, rng.choice([2] * 9 + [60]), len(node.data_columns))
                    value[(rng.random(len(value)) < 0.2) & (len(value) > 1)] = np.nan
                if rng.random() < self.rates[name]:
                    step[name] = value
        while True:
            try:
                return steps, self.oracle.worlds(steps, most=3000)
            except TooManyWorldsError:
                steps.pop()

    def frame(self, steps):
        columns = {}
        for name, node in self.model.nodes.items():
            if self.rates[name] and node.discrete:
                labels = [self.oracle.labels[name][step[name]] if name in step else None for step in steps]
                columns[name] = np.array(labels, dtype=object)
            elif self.rates[name]:
                for k, column in enumerate(node.data_columns):
                    columns[column] = np.array([step[name][k] if name in step else np.nan for step in steps])
        return pd.DataFrame(columns)

    def evidence(self, step):
        return {
            name: self.oracle.labels[name][x] if name in self.oracle.labels else x if len(x) > 1 else x[0]
            for name, x in step.items()
        }

    def _table(self):
        """As a list, with lengths, or with ids whose rows are interleaved."""
        lengths, form = list(map(len, self.sequences)), self.rng.choice(["list", "lengths", "ids"])
        if form == "list":
            return [self.frame(steps) for steps in self.sequences], {}
        options = {"lengths": lengths}
        if form == "ids" and all(lengths):
            options = {"sequence": "id"}
            self.places.sort(key=lambda place: place[::-1])
        frame = self.frame([self.sequences[s][t] for s, t in self.places])
        return frame.assign(
            id=[f"no. {9 - s}" for s, _ in self.places]
        ) if "sequence" in options else frame, options

    def run(self, verb, *arguments, model=None, **options):
        """In every other case, ordinary values also take the path of outliers, and EM goes in batches."""
        rare = self.seed % 2
        with (
            blocks_of(self.block),
            mock.patch.object(leaf, "_OUTLIER", -3 if rare else leaf._OUTLIER),
            mock.patch.object(flat_engine, "BATCH_CELLS", 8 if rare else flat_engine.BATCH_CELLS),
        ):
            return verb(model or self.model, self.data, *arguments, **self.options, **options)


case = functools.lru_cache(maxsize=200)(Case)


def assert_sampled_in_proportion(c, count=3000):
    """Each discrete variable's share of the drawn sequences of two steps, and of its pairs of states."""
    worlds, ends = c.oracle.worlds([{}, {}]), any(node.ends for node in c.model.nodes.values())
    if not len(worlds.logs):
        with pytest.raises(pgm.ImpossibleEvidenceError):
            pgm.sample(c.model, 2)
        return
    frames = [pgm.sample(c.model, 2, sequences=count, seed=c.seed)]
    if (ends or getattr(c.model, "finite", False)) and c.style == "plain":
        runs = pgm.sample(c.model, sequences=count, seed=c.seed)
        frames.append(runs[runs.groupby("sequence")["sequence"].transform("size") == 2])
        assert len(frames[1]) / 2 / count == pytest.approx(np.exp(worlds.total), abs=2.5 / count**0.5)
    for frame in frames:
        for name, labels in c.oracle.labels.items():
            size = len(labels)
            first, second = pd.Index(labels).get_indexer(frame[name].astype(object)).reshape(-1, 2).T
            found = np.bincount(first * size + second, minlength=size**2)
            pairs = worlds.columns[name, 0] * size + worlds.columns[name, 1]
            expected = np.bincount(pairs, worlds.shares, size**2) * len(first)
            assert (abs(found - expected) <= 5 * expected**0.5 + 2 * (expected > 0)).all()
