"""Seeded random networks, and answers for them from the full joint table.

Set PGM_CASES to try more of them than a quick run does.
"""

import os

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import logsumexp

import pgm_engine as pgm

CASES = int(os.environ.get("PGM_CASES", "40"))


def rough_numbers(rng, shape, tiny=True):
    """Numbers of which some are zero and some near 1e-300, though never a whole row."""
    numbers = rng.random(shape) + 0.01
    spared = numbers == numbers.max(axis=-1, keepdims=True)
    numbers[(rng.random(shape) < rng.choice([0, 0.3])) & ~spared] = 0
    if tiny:
        numbers[(rng.random(shape) < rng.choice([0, 0, 0.4])) & ~spared] *= 10.0 ** -rng.integers(100, 301)
    return numbers


def random_states(rng):
    return [f"s{k}" for k in range(rng.choice([1, 2, 2, 2, 3, 4]))]


def random_leaf(rng, name, shape):
    """A Poisson, or a scalar, diagonal or full Gaussian."""
    kind = rng.integers(4)
    if kind == 0:
        return {"type": "poisson", "rate": rng.uniform(0.2, 6, shape)}
    if kind == 1:
        return {"type": "gaussian", "mean": rng.normal(0, 2, shape), "variance": rng.uniform(0.3, 2, shape)}
    leaf = {"type": "gaussian", "columns": [name + c for c in "abc"], "mean": rng.normal(0, 2, [*shape, 3])}
    if kind == 2:
        return leaf | {"variance": rng.uniform(0.3, 2, [*shape, 3])}
    root = rng.normal(size=[*shape, 3, 3])
    return leaf | {"covariance": root @ root.mT + 0.3 * np.eye(3)}


def random_network(rng, size=None, leaves=None, tiny=True):
    """Declared in no particular order, and often in several pieces."""
    size = rng.integers(1, 8) if size is None else size
    nodes = {}

    def family():
        parents = rng.permutation(list(nodes)[:size]).tolist()[: rng.integers(4)]
        return parents, [len(nodes[parent]["states"]) for parent in parents]

    for i in range(size):
        (parents, shape), states = family(), random_states(rng)
        table = rough_numbers(rng, [*shape, len(states)], tiny)
        nodes[f"v{i}"] = {"states": states, "parents": parents, "table": table / table.sum(-1, keepdims=True)}
    for i in range(rng.choice([0, 0, 1, 2]) if leaves is None else leaves):
        parents, shape = family()
        nodes[f"x{i}"] = {"parents": parents, **random_leaf(rng, f"x{i}", shape)}
    return pgm.Network({name: nodes[name] for name in rng.permutation(list(nodes)).tolist()})


def with_wide_leaf(rng, net):
    """One more node, with more states than a byte can code."""
    table = rough_numbers(rng, [len(net.states["v0"]), 130], tiny=False)
    return net.with_node(
        "wide", states=range(130), parents=["v0"], table=table / table.sum(-1, keepdims=True)
    )


def random_markov_network(rng):
    states = {f"v{i}": random_states(rng) for i in range(rng.integers(1, 8))}
    factors = []
    for _ in range(rng.integers(10)):
        scope = rng.permutation(list(states)).tolist()[: rng.integers(1, 4)]
        table = rough_numbers(rng, [len(states[name]) for name in scope])
        factors.append({"scope": scope, "table": table * rng.choice([1, 1, 1e5, 1e200])})
    return pgm.MarkovNetwork({name: {"states": labels} for name, labels in states.items()}, factors)


def random_findings(rng, net):
    """The `evidence`, `likelihood` and `do` of a verb. They may well be impossible."""
    evidence, likelihood, do = {}, {}, {}
    for name, node in net.nodes.items():
        luck = rng.random()
        if node.cpd.type == "poisson" and luck < 0.7:
            evidence[name] = int(rng.choice([0, 1, 4, 400]))
        elif node.cpd.type == "gaussian" and luck < 0.7:
            values = rng.normal(0, rng.choice([2, 60]), 3)
            evidence[name] = np.where(rng.random(3) < 0.3, np.nan, values) if node.columns else values[0]
        elif node.discrete:
            if luck < 0.25:
                evidence[name] = str(rng.choice(node.states))
            elif luck < 0.35:
                evidence[name] = set(rng.choice(node.states, 2).tolist())
            if rng.random() < 0.15:
                likelihood[name] = rough_numbers(rng, len(node.states)) * rng.choice([1, 1e100])
            if rng.random() < 0.1 and net.kind == "network":
                do[name] = str(rng.choice(node.states))
    return {"evidence": evidence, "likelihood": likelihood, "do": do}


def gappy_rows(rng, net, count, hidden=()):
    """Sampled rows, of which about half have gaps. Some columns have none."""
    frame = pgm.sample(net, count, seed=rng.integers(2**32)).drop(columns=list(hidden))
    for name in frame.select_dtypes("category"):
        frame[name] = frame[name].cat.rename_categories(net.states[name])
    spoilt = rng.random(count) < rng.choice([0.3, 1])
    return pd.DataFrame(
        {
            name: column.mask(spoilt & (rng.random(count) < rng.choice([0, 0.4])))
            for name, column in frame.items()
        }
    )


def row_evidence(net, row):
    """The evidence in a row given as a dict."""
    evidence = {name: row[name] for name in net.nodes if pd.notna(row.get(name))}
    vectors = (node for node in net.nodes.values() if node.columns)
    return evidence | {node.name: [row.get(column, np.nan) for column in node.columns] for node in vectors}


def gaussian_parts(cpd, index):
    """One configuration's mean vector and covariance matrix."""
    if cpd.covariance is not None:
        return cpd.mean[index], cpd.covariance[index]
    return np.atleast_1d(cpd.mean[index]), np.diag(np.atleast_1d(cpd.variance[index]))


def conditional(cpd, index, values):
    """A leaf's mean vector and covariance matrix in one configuration, given the values that are not NaN."""
    seen = ~np.isnan(values)
    if cpd.type == "poisson":
        return np.where(seen, values, cpd.rate[index]), np.diag(np.where(seen, 0, cpd.rate[index]))
    mean, covariance = gaussian_parts(cpd, index)
    gain = covariance[:, seen] @ np.linalg.inv(covariance[np.ix_(seen, seen)])
    return mean + gain @ (values - mean)[seen], covariance - gain @ covariance[seen]


class Enumeration:
    """log P(every discrete variable, findings) as one array, whose axes follow `names`."""

    def __init__(self, net, evidence=None, likelihood=None, do=None):
        self.net, self.evidence, do = net, evidence or {}, do or {}
        self.names = [name for name, states in net.states.items() if states]
        self.logs = np.zeros(self.shape(self.names))
        if net.kind == "markov":
            factors = list(net.factors)
        else:
            factors = [((*net.parents[v], v), net.cpds[v].table) for v in self.names if v not in do]
        factors += [((name,), weights) for name, weights in (likelihood or {}).items()]
        for name, value in [*self.evidence.items(), *do.items()]:
            if net.states[name]:
                allowed = [value] if isinstance(value, str) else list(value)
                factors.append(((name,), np.isin(net.states[name], allowed)))
            else:
                self._add(net.parents[name], self._log_density(name))
        with np.errstate(divide="ignore"):
            for scope, table in factors:
                self._add(scope, np.log(np.asarray(table, dtype=float)))
            self.log_evidence = float(logsumexp(self.logs))

    def shape(self, names):
        return [len(self.net.states[name]) for name in names]

    def joint(self, names):
        """The posterior of some variables, in the order asked."""
        posterior = np.exp(self.logs - self.logs.max())
        axes = [self.names.index(name) for name in names]
        return np.einsum(posterior / posterior.sum(), range(len(self.names)), axes)

    def log_probability(self, assignment):
        return self.logs[tuple(self.net.states[name].index(assignment[name]) for name in self.names)]

    def values(self, name):
        """What is seen of a leaf, with NaN for the rest."""
        width = len(self.net.nodes[name].data_columns)
        return np.broadcast_to(np.asarray(self.evidence.get(name, np.nan), dtype=float), width)

    def moments(self, name):
        """A leaf's posterior means and variances."""
        weights = self.joint(self.net.parents[name])
        parts = [conditional(self.net.cpds[name], i, self.values(name)) for i in np.ndindex(weights.shape)]
        means, variances = np.array([mean for mean, _ in parts]), np.array([np.diag(c) for _, c in parts])
        mean = weights.ravel() @ means
        return mean, weights.ravel() @ (variances + (means - mean) ** 2)

    def _log_density(self, name):
        cpd, values = self.net.cpds[name], self.values(name)
        logs, seen = np.zeros(self.shape(self.net.parents[name])), ~np.isnan(values)
        if cpd.type == "poisson":
            return stats.poisson.logpmf(values[0], cpd.rate) if seen.any() else logs
        for index in np.ndindex(logs.shape):
            mean, covariance = gaussian_parts(cpd, index)
            gap, block = (values - mean)[seen], covariance[np.ix_(seen, seen)]
            logs[index] = -(gap @ np.linalg.solve(block, gap) + np.linalg.slogdet(2 * np.pi * block)[1]) / 2
        return logs

    def _add(self, scope, logs):
        axes = [self.names.index(name) for name in scope]
        others = [k for k in range(len(self.names)) if k not in axes]
        self.logs = self.logs + np.expand_dims(np.transpose(logs, np.argsort(axes)), others)
