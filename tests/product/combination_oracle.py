"""Answers about any kind of model, from its document alone, and with nothing of the package.

The discrete variables are enumerated, the Gaussians are one dense normal in each world, and SciPy has the
other families. A variable is a node's name with a step, and a network's row is a sequence of one step.
"""

import graphlib
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from scipy import special, stats
from sequence_oracle import HierarchyOracle, TooManyWorldsError, log

FAMILIES = {  # SciPy's distribution and its arguments. The first parameter is the one that parents move.
    "gaussian": lambda mean, variance: (stats.norm, mean, np.sqrt(variance)),
    "student_t": lambda mean, scale, dof: (stats.t, dof, mean, scale),
    "von_mises": lambda mean, concentration: (stats.vonmises, concentration, mean),
    "gamma": lambda mean, shape: (stats.gamma, shape, 0, mean / shape),
    "poisson": lambda rate: (stats.poisson, rate),
    "negative_binomial": lambda mean, shape: (stats.nbinom, r := np.minimum(shape, 1e8), r / (r + mean)),
    "beta": lambda mean, concentration: (stats.beta, mean * concentration, (1 - mean) * concentration),
    "binomial": lambda probability, trials: (stats.binom, trials, probability),
}
COUNTS = ("poisson", "negative_binomial", "binomial")
NUMBERS = "table rate probability mean variance covariance scale dof concentration shape zero_inflation"


def array(nested):
    """Of lists, or of mappings that have every label in order."""
    return np.array([array(x) for x in nested.values()] if isinstance(nested, Mapping) else nested, float)


def split(parent):
    name, _, lag = parent.partition("@t-")
    return name, int(lag or 0)


def long_run(moves):
    """Of chains (..., states, states) with two or three states, by the Markov chain tree theorem."""
    moves = moves + 1e-100  # a fit may leave several closed classes
    if moves.shape[-1] == 2:
        trees = moves[..., [1, 0], [0, 1]]
    else:
        i, j, k = [0, 1, 2], [1, 2, 0], [2, 0, 1]
        trees = (moves[..., j, i] + moves[..., j, k]) * moves[..., k, i] + moves[..., k, j] * moves[..., j, i]
    return trees / trees.sum(axis=-1, keepdims=True)


def is_given(spec):
    return spec.get("input") or spec.get("type") == "decision"


class Law:
    """A number's distribution in each world."""

    def __init__(self, family, zero_inflation=0.0, **parameters):
        self.family, self.zero = family, zero_inflation
        self.scipy, *self.arguments = FAMILIES[family](**parameters)

    def log_density(self, x):
        own = (self.scipy.logpmf if self.family in COUNTS else self.scipy.logpdf)(x, *self.arguments)
        own = np.where((x == 0) & (self.family == "gamma"), -np.inf, own)
        return np.logaddexp(own + log(1 - self.zero), log(self.zero * (x == 0)))

    def cdf(self, x):
        if self.family == "von_mises":
            start = self.scipy.cdf(-np.pi, *self.arguments)
            return self.scipy.cdf(np.clip(x, -np.pi, np.pi), *self.arguments) - start
        return self.zero * (x >= 0) + (1 - self.zero) * self.scipy.cdf(x, *self.arguments)

    def middle(self, x):
        """The distribution function, with half of any jump."""
        below = self.cdf(x - 1) if self.family in COUNTS else self.cdf(x) - self.zero * (x == 0)
        return (below + self.cdf(x)) / 2

    def moments(self):
        """E[x] and E[x^2]; or for an angle, E[exp(ix)] twice."""
        if self.family == "von_mises":
            concentration, mean = self.arguments
            return [special.i1e(concentration) / special.i0e(concentration) * np.exp(1j * mean)] * 2
        mean, variance = self.scipy.stats(*self.arguments)
        return (1 - self.zero) * mean, (1 - self.zero) * (variance + mean**2)


@dataclass
class Steps:
    """One sequence's data. Each array has a row for each step."""

    length: int
    cells: dict
    """A state's number, or a node's values, with NaN for a gap."""
    soft: dict = field(default_factory=dict)
    do: set = field(default_factory=set)

    def first(self, n):
        cells, soft = ({name: x[:n] for name, x in part.items()} for part in (self.cells, self.soft))
        return Steps(n, cells, soft, {(name, t) for name, t in self.do if t < n})

    def without(self, names, start=0):
        cells = {name: x.copy() for name, x in self.cells.items()}
        for name in cells.keys() & set(names):
            cells[name][start:] = np.nan
        return Steps(self.length, cells, self.soft, self.do)


class Oracle:
    """A document as nodes. A hierarchy is its flat chain, and a Markov network's factors come on top."""

    def __init__(self, doc):
        self.factors, self.exits = doc.get("factors", ()), None
        own = self._flat(doc) if doc.get("kind") == "hierarchical" else doc["nodes"]
        own = {name: {"parents": []} | spec for name, spec in own.items()}
        self.utilities = {name: spec for name, spec in own.items() if "utility" in spec}
        self.nodes = {name: self._shared(spec, own) for name, spec in own.items() if "utility" not in spec}
        now = {name: [p for p in spec["parents"] if "@" not in p] for name, spec in self.nodes.items()}
        self.order = list(graphlib.TopologicalSorter(now).static_order())
        self.states = {name: spec["states"] for name, spec in self.nodes.items() if "states" in spec}
        self.sites = {name: self._sites(spec) for name, spec in self.nodes.items()}

    def site(self, name, t):
        """A variable's parents and numbers. The numbers are None if it is given."""
        lag = max((split(p)[1] for p in self.nodes[name]["parents"]), default=0)
        return self.sites[name][t < lag]

    def _sites(self, spec):
        if is_given(spec):
            return [([], None)] * 2
        main, first = self._numbers(spec, spec), spec.get("initial")
        if isinstance(first, str):
            axes = [p for p in spec["parents"] if split(p)[0] in self.states]
            moves = np.moveaxis(main["table"], next(k for k, p in enumerate(axes) if "@" in p), -2)
            first = long_run(moves)
        if first is None:
            return [(spec["parents"], main), ([], None)]
        first = self._numbers(spec, {"table": first} if "states" in spec else first)
        now = [p for p in spec["parents"] if p in self.states or p in first["coefficients"]]
        return [(spec["parents"], main), (now, first)]

    def _numbers(self, spec, given):
        numbers = {
            key: array(given[key]) for key in NUMBERS.split() if not isinstance(given.get(key, ""), str)
        }
        if "leak" in given:
            numbers["table"] = self._noisy_table(spec)
        if "states" in spec and not numbers:
            numbers["table"] = np.ones(len(spec["states"]))
        for key in ("coefficients", "origin"):
            numbers[key] = {parent: array(x) for parent, x in given.get(key, {}).items()}
        return numbers

    def _noisy_table(self, spec):
        """The effect is no stronger than a grade just if the leak and every cause are."""

        def at_most(row):
            return np.cumsum((row if np.ndim(row) else [row, 1 - row])[::-1])[::-1]

        weaker = at_most(spec["leak"])
        for parent in spec["parents"]:
            rows, inert = spec["causes"].get(parent, {}), np.ones(weaker.shape[-1])
            weaker = weaker[..., None, :] * [
                at_most(rows[s]) if s in rows else inert for s in self.states[parent]
            ]
        return np.maximum(-np.diff(weaker, append=0), 0)

    @staticmethod
    def _shared(spec, nodes):
        if "same_as" not in spec:
            return spec
        return (
            nodes[spec["same_as"]]
            | {key: spec[key] for key in ("columns", "same_as") if key in spec}
            | {"hidden": spec.get("hidden")}
        )

    def _flat(self, doc):
        flat = Chain(doc)
        self.exits, self.routes = flat.ends if flat.finite else None, flat
        start, moves = flat.moves[-1], flat.moves[:-1]
        chain = {"states": flat.labels["state"], "parents": ["state@t-1"], "hidden": True}
        nodes = {"state": chain | {"table": moves, "initial": start}}
        for name, spec in doc["observations"].items():
            emits = [doc["machines"][m]["states"][s]["emit"][name] for m, s in (x[-1] for x in flat.stacks)]
            moved = {"poisson": "rate", "binomial": "probability"}.get(spec.get("type"), "table")
            emits = [e if isinstance(e, Mapping) and "states" not in spec else {moved: e} for e in emits]
            nodes[name] = (
                spec
                | {key: [array(e[key]) for e in emits] for key in emits[0].keys() - {"trials"}}
                | {"parents": ["state"]}
            )
        return nodes


class Chain(HierarchyOracle):
    def __init__(self, doc):
        super().__init__(doc)
        self.moves, self.best = np.zeros((2, len(self.stacks) + 1, len(self.stacks)))
        """Summed over the routes, and by the best route. The last row is the start."""
        np.add.at(self.moves, (self._sources, self._targets), np.exp(self._logs))
        np.maximum.at(self.best, (self._sources, self._targets), np.exp(self._logs))
        self.ends = np.array([self._log(cells) for cells in self.exits])


class Worlds:
    """Every filling of the discrete gaps, with its log-probability together with the data.

    A variable is `unknown` if it rests on a missing input, or on a missing number other than a Gaussian's
    Gaussian parent. Its answers are then NaN, and so are all answers if it is seen.
    """

    def __init__(self, oracle, steps, ended=True, free=(), most=np.inf):
        self.oracle, self.nodes = oracle, oracle.nodes
        self.logs, self.codes, self.laws, self.unknown = np.zeros(1), {}, {}, set()
        self.linked = False
        """Whether a Gaussian has a Gaussian parent that is not seen."""
        self.keys = list(dict.fromkeys(self.key(v, t) for t in range(steps.length) for v in oracle.order))
        self.seen = {key: self._seen(steps, *key) for key in self.keys}
        self.sites = {key: ([], None) if key in steps.do else oracle.site(*key) for key in self.keys}
        self._find_unknown(free)
        for key in (key for key in self.keys if key[0] in oracle.states):
            self._branch(key, most)
        found = {key for key, x in self.seen.items() if not np.isnan(x).all()}
        for name, rows in steps.soft.items():
            for t in np.flatnonzero(~np.isnan(rows[:, 0])):
                self.logs = self.logs + log(rows[t])[self.codes[self.key(name, t)]]
                found.add(self.key(name, t))
        self.scored = {key for key in found if self.sites[key][1] is not None}
        for factor in oracle.factors:
            self.logs = (
                self.logs + log(array(factor["table"]))[tuple(self.codes[v, 0] for v in factor["scope"])]
            )
        if ended and oracle.exits is not None:
            self.logs = self.logs + oracle.exits[self.codes["state", steps.length - 1]]
        self._add_numbers()
        if self.scored & self.unknown:
            self.logs = self.logs + np.nan
        self.log_p = float(np.logaddexp.reduce(self.logs)) if np.isfinite(self.logs).any() else np.nan
        self.shares = np.exp(self.logs - self.log_p)

    def key(self, name, t):
        return name, 0 if self.nodes[name].get("static") else t

    def parent(self, parent, t):
        return self.key(split(parent)[0], t - split(parent)[1])

    def table(self, keys, weights=1.0):
        """The posterior of some discrete variables, or its product with the mean of `weights`."""
        shape = [len(self.oracle.states[name]) for name, _ in keys]
        table = np.zeros([1, *shape])
        np.add.at(
            table, (np.zeros(len(self.logs), int), *(self.codes[key] for key in keys)), self.shares * weights
        )
        return table[0] + (np.nan if self.unknown & set(keys) else 0)

    def answer(self, name, t=0):
        """A variable's probabilities, or its columns' means and then their variances."""
        if name in self.oracle.states:
            return self.table([self.key(name, t)])
        key = self.key(name, t)
        if key in self.unknown:
            return np.full(2 * len(self.seen[key]), np.nan)
        if key in self.spans:
            mean, covariance = self.normal([key])
            return np.append(mean, np.diag(covariance))
        x, circular = self.seen[key], self.nodes[name].get("type") == "von_mises"
        if not np.isnan(x).any():
            return np.append(x, 0 * x) + 0 * self.log_p
        first, second = (self.shares @ moment for moment in self.laws[key].moments())
        return np.array([np.angle(first), 1 - abs(first)] if circular else [first, second - first**2])

    def normal(self, keys):
        """The mean and covariance of some Gaussians' columns."""
        columns = np.concatenate([self.spans[key] for key in keys])
        means = self.means[:, columns] + (np.nan if self.unknown & set(keys) else 0)
        gaps, roots = means - self.shares @ means, self.roots[:, columns]
        return self.shares @ means, (gaps.T * self.shares) @ gaps + np.tensordot(
            self.shares, roots @ roots.mT, 1
        )

    def law(self, key, column=0):
        """Of an unseen number in each world."""
        if key not in self.spans:
            return self.laws[key]
        k = self.spans[key][column]
        return Law("gaussian", mean=self.means[:, k], variance=(self.roots[:, k] ** 2).sum(axis=1))

    def numbers(self, key, values, count):
        """A variable's parameters in each of `count` worlds, in which its numeric parents have `values`."""
        (parents, given), spec = self.sites[key], self.nodes[key[0]]
        index = tuple(
            self.codes[self.parent(p, key[1])] for p in parents if split(p)[0] in self.oracle.states
        )

        def picked(x):
            return x[index] if index else np.broadcast_to(x, (count, *x.shape))

        numbers = {k: picked(x) for k, x in given.items() if not isinstance(x, dict)}
        moved = next(iter(numbers))
        size, slopes, shift = numbers[moved][0].size, {}, 0
        for parent, slope in given["coefficients"].items():
            source = self.parent(parent, key[1])
            slopes[source] = picked(slope).reshape(count, size, -1)
            gap = np.nan_to_num(values[source]) - given["origin"].get(parent, 0)
            shift = shift + (slopes[source] @ gap[..., None]).reshape(numbers[moved].shape)
        if slopes:
            family, x = spec.get("type", "table"), numbers[moved]
            if family == "table":
                numbers[moved] = special.softmax(log(x) + shift, axis=1)
            elif family in ("beta", "binomial"):
                numbers[moved] = special.expit(special.logit(x) + shift)
            else:
                numbers[moved] = (
                    x + shift if family in ("gaussian", "student_t", "von_mises") else x * np.exp(shift)
                )
        return numbers | ({"trials": spec["trials"]} if "trials" in spec else {}), slopes

    def _seen(self, steps, name, t):
        if name not in steps.cells:
            return np.full(len(self.nodes[name].get("columns", [name])), np.nan)
        return np.fmax.reduce(steps.cells[name]) if self.nodes[name].get("static") else steps.cells[name][t]

    def _find_unknown(self, free):
        for key in self.keys:
            parents, numbers = self.sites[key]
            if numbers is None and np.isnan(self.seen[key]).any() and key[0] not in free:
                self.unknown.add(key)
            for source in (self.parent(p, key[1]) for p in parents):
                linear = all(self.nodes[name].get("type") == "gaussian" for name, _ in (key, source))
                lacking = np.isnan(self.seen[source]).any() and source[0] not in self.oracle.states
                if source in self.unknown or (lacking and not linear):
                    self.unknown.add(key)
                self.linked |= bool(lacking and linear)

    def _branch(self, key, most):
        size, count = len(self.oracle.states[key[0]]), len(self.logs)
        given = self.sites[key][1] is None
        rows = np.ones((count, size)) if given else self.numbers(key, self.seen, count)[0]["table"]
        if not np.isnan(code := self.seen[key][0]):
            rows = rows * (np.arange(size) == code)
        elif key in self.unknown:  # any one state will do
            rows = np.eye(size)[[0] * count]
        old, new = np.nonzero(rows)
        if not 0 < len(old) <= most:
            raise TooManyWorldsError
        self.logs = self.logs[old] + np.log(rows[old, new])
        self.codes = {name: codes[old] for name, codes in self.codes.items()} | {key: new}

    def _add_numbers(self):
        """Each Gaussian column is its mean plus its row of `roots` times independent standard normals."""
        count, values, self.spans, size = len(self.logs), dict(self.seen), {}, 0
        for key in (key for key in self.keys if self.nodes[key[0]].get("type") == "gaussian"):
            self.spans[key] = np.arange(size, size := size + len(self.seen[key]))
        means, roots, found = np.zeros((count, size)), np.zeros((count, size, size)), np.full(size, np.nan)
        for key in (key for key in self.keys if key[0] not in self.oracle.states):
            x, span = self.seen[key], self.spans.get(key)
            if self.sites[key][1] is None:
                means[:, [] if span is None else span] = 0 if span is None else np.nan_to_num(x)
                continue
            numbers, slopes = self.numbers(key, values, count)
            if span is None:
                self.laws[key] = Law(self.nodes[key[0]]["type"], **numbers)
                self.logs = self.logs + (0 if np.isnan(x[0]) else self.laws[key].log_density(x[0]))
                continue
            spread = numbers.get("covariance")
            spread = numbers["variance"].reshape(count, -1, 1) * np.eye(len(x)) if spread is None else spread
            means[:, span], found[span] = numbers["mean"].reshape(count, -1), x
            roots[:, span[:, None], span] = np.linalg.cholesky(spread)
            for source, slope in slopes.items():
                if source in self.spans and np.isnan(self.seen[source]).any():
                    roots[:, span] += slope @ roots[:, self.spans[source]]
            values[key] = means[:, span] if np.isnan(x).any() else x
        if (known := ~np.isnan(found)).any():
            part, gap = roots[:, known], (found - means)[:, known, None]
            precision = np.linalg.inv(spread := part @ part.mT)
            self.logs = (
                self.logs
                - ((gap.mT @ precision @ gap)[:, 0, 0] + np.linalg.slogdet(2 * np.pi * spread)[1]) / 2
            )
            gain = roots @ part.mT @ precision
            means, roots = means + (gain @ gap)[..., 0], roots - gain @ part
        self.means, self.roots = means, roots
