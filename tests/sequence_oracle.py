"""Answers about short sequences, by listing every way that each could have come about.

It reads model documents, and uses nothing of the package. A sequence is a list of steps, and a step maps
a name to a state's number or to a vector of values, in which NaN is missing.
"""

import graphlib
import math
from collections import defaultdict

import numpy as np


class TooManyWorldsError(Exception):
    pass


def log(x):
    with np.errstate(divide="ignore"):
        return np.log(x)


class Worlds:
    """Every assignment of probability above zero, grown one variable at a time."""

    def __init__(self, most):
        self.most, self.logs, self.columns = most, np.zeros(1), {}
        self.uses = {}
        """For each variable and step: its site, that site's parameters, and what was seen."""

    def branch(self, key, logs):
        """`logs` is (worlds, values)."""
        grown = self.logs[:, None] + logs
        old, value = np.nonzero(grown > -np.inf)
        if len(old) > self.most:
            raise TooManyWorldsError
        self.logs = grown[old, value]
        self.columns = {name: column[old] for name, column in self.columns.items()} | {key: value}

    def keep(self, wanted):
        self.branch("kept", log(1.0 * wanted)[:, None])

    def draw(self, name, t, site, numbers, rows, seen):
        """One variable. `numbers` has a row for each parent configuration, and `rows` picks each world's."""
        self.columns["row", name, t] = rows
        self.uses[name, t] = site, numbers, seen
        if "table" not in numbers:
            count = len(next(iter(numbers.values())))
            logs = np.array([given_row(numbers, row, seen)[0] for row in range(count)])
            self.branch("kept", logs[rows, None])
            return
        self.branch((name, t), log(numbers["table"][rows]))
        if seen is not None:
            self.keep(self.columns[name, t] == seen)

    @property
    def total(self):
        return np.logaddexp.reduce(self.logs, initial=-np.inf)

    @property
    def shares(self):
        return np.exp(self.logs - self.total)

    def posterior(self, name, t, size):
        """Over the states; or for a continuous variable, its means and then its variances."""
        if (name, t) in self.columns:
            return np.bincount(self.columns[name, t], self.shares, size)
        cases, first, second = (x.sum(axis=0) for x in self.moments(name, t))
        return np.append(first / cases, np.diag(second / cases - np.outer(first, first) / cases**2))

    def moments(self, name, t):
        """For each row of a continuous variable: its probability, and that times E[x] and E[x x']."""
        _, numbers, seen = self.uses[name, t]
        cases = np.bincount(self.columns["row", name, t], self.shares, len(next(iter(numbers.values()))))
        _, means, spreads = map(
            np.array, zip(*(given_row(numbers, row, seen) for row in range(len(cases))), strict=True)
        )
        second = spreads + means[:, :, None] * means[:, None]
        return cases, cases[:, None] * means, cases[:, None, None] * second

    def statistics(self, needed):
        """Pairs of a site and the expected statistics of its `needed` cells: counts, or moments."""
        for (name, t), (site, numbers, seen) in self.uses.items():
            if "table" in numbers:
                counts = np.zeros(numbers["table"].shape)
                np.add.at(counts, (self.columns["row", name, t], self.columns[name, t]), self.shares)
                yield site, (counts * ((name, t) in needed),)
                continue
            cases, first, second = self.moments(name, t)
            counted = np.full(first.shape[1], (name, t) in needed)
            if "covariance" not in numbers and seen is not None:  # independent columns count one by one
                counted &= ~np.isnan(seen)
            yield site, (cases[:, None] * counted, first * counted, second * counted)

    def paths(self, keys):
        """The log-probability of each joint value of some variables, with the rest summed out."""
        table = np.array([self.columns[key] for key in keys], dtype=int).reshape(len(keys), len(self.logs))
        found = defaultdict(lambda: -np.inf)
        for path, log_p in zip(map(tuple, table.T.tolist()), self.logs, strict=True):
            found[path] = np.logaddexp(found[path], log_p)
        return dict(found)


def given_row(numbers, row, seen):
    """The log-density of what is seen, and the mean and covariance of the whole vector given that."""
    if "rate" in numbers:
        rate, x = numbers["rate"][row], np.nan if seen is None else seen[0]
        if np.isnan(x):
            return 0.0, [rate], [[rate]]
        return x * math.log(rate) - rate - math.lgamma(x + 1), [x], [[0]]
    mean = np.atleast_1d(numbers["mean"][row])
    spread = covariance(numbers, row)
    if seen is None or not (known := ~np.isnan(seen)).any():
        return 0.0, mean, spread
    part, error = spread[known][:, known], (seen - mean)[known]
    precision = np.linalg.inv(part)
    log_p = -(error @ precision @ error + math.log(np.linalg.det(2 * np.pi * part))) / 2
    gain = spread[:, known] @ precision
    return log_p, mean + gain @ error, spread - gain @ spread[known]


def covariance(numbers, row):
    if "covariance" in numbers:
        return numbers["covariance"][row]
    return np.diag(np.atleast_1d(numbers["variance"][row]))


def seen_cells(steps):
    return {(name, t) for t, step in enumerate(steps) for name, x in step.items() if not np.isnan(x).all()}


def by_row(spec, parents):
    """A node's parameters, with its parents' axes as one."""
    arrays = {
        k: np.asarray(spec[k]) for k in ("table", "mean", "variance", "covariance", "rate") if k in spec
    }
    return {key: array.reshape(-1, *array.shape[parents:]) for key, array in arrays.items()}


class NetworkOracle:
    def __init__(self, doc):
        self.nodes = nodes = doc["nodes"]
        now = {name: [p for p in spec["parents"] if p in nodes] for name, spec in nodes.items()}
        self.order = list(graphlib.TopologicalSorter(now).static_order())
        parents = {p.split("@")[0] for spec in nodes.values() for p in spec["parents"]}
        self.labels = {name: spec["states"] for name, spec in nodes.items() if "states" in spec}
        self.widths = {
            name: len(spec.get("columns", [name])) for name, spec in nodes.items() if "states" not in spec
        }
        self.summed = {
            name
            for name in self.labels
            if name not in parents and not nodes[name].get("hidden") and "ends" not in nodes[name]
        }
        """What a best path sums over where it is missing."""

    def worlds(self, steps, whole=True, most=math.inf):
        worlds = Worlds(most)
        for t, step in enumerate(steps):
            for name in self.order:
                spec = self.nodes[name]
                if t and spec.get("static"):
                    worlds.columns[name, t] = worlds.columns[name, 0]
                    if name in step:
                        worlds.keep(worlds.columns[name, t] == step[name])
                    continue
                parents = [p for p in spec["parents"] if t or "@" not in p]
                rows = np.zeros(len(worlds.logs), dtype=int)
                for parent, lag, _ in (p.partition("@") for p in parents):
                    rows = rows * len(self.labels[parent]) + worlds.columns[parent, t - bool(lag)]
                site, given = name, spec
                if not t and "initial" in spec:
                    site, given = name + "@0", spec["initial"]
                    given = {"table": given} if "states" in spec else given
                worlds.draw(name, t, site, by_row(given, len(parents)), rows, step.get(name))
                if "ends" in spec and (whole or t + 1 < len(steps)):
                    ended = worlds.columns[name, t] == spec["states"].index(spec["ends"])
                    worlds.keep(ended == (t + 1 == len(steps)))
        return worlds

    def statistics(self, worlds, steps):
        def cell(name, t):
            return name, 0 if self.nodes[name].get("static") else t

        pending = [cell(*pair) for pair in seen_cells(steps)]
        pending += [(name, t) for name, t in worlds.uses if "ends" in self.nodes[name]]
        for name, t in pending:
            parents = (p.partition("@") for p in self.nodes[name]["parents"] if t or "@" not in p)
            pending += {cell(parent, t - bool(lag)) for parent, lag, _ in parents} - set(pending)
        return worlds.statistics(set(pending))


class HierarchyOracle:
    """A world is a parse. A stack is the (machine, state) pairs from the root down to an emitting state."""

    def __init__(self, doc):
        self.machines, self.observations = doc["machines"], doc["observations"]
        starts = list(self._enter((), doc["root"]))
        self.stacks = [stack for stack, _ in starts]
        self.routes = [(-1, stack, 0, cells) for stack, cells in starts]
        """The flat state before, the stack after, the level of the move, and the cells that it multiplies."""
        self.exits = []
        for k, stack in enumerate(self.stacks):
            left = []
            for depth in reversed(range(len(stack))):
                machine, state = stack[depth]
                for target in self._spec(machine, state).get("next", {}):
                    for after, cells in self._descend((*stack[:depth], (machine, target))):
                        self.routes.append((k, after, depth + 1, [*left, (machine, state, target), *cells]))
                left.append((machine, state, "(exit)"))
            self.exits.append(left)
        self.finite = any(spec.get("exit") for spec in self.machines[doc["root"]]["states"].values())
        self.depth = max(map(len, self.stacks))
        self.emitters = [
            (machine, state)
            for machine, body in self.machines.items()
            for state, spec in body["states"].items()
            if "emit" in spec
        ]
        self.labels, self.views = {}, {}
        paths = ["/".join(state for _, state in stack) for stack in self.stacks]
        levels = {
            f"level{d + 1}": [s[d][1] if d < len(s) else f"({s[-1][1]})" for s in self.stacks]
            for d in range(self.depth)
        }
        for name, labels in ({"state": paths} | levels).items():
            self.labels[name] = list(dict.fromkeys(labels))
            self.views[name] = np.array([self.labels[name].index(label) for label in labels])
        self.summed = {name for name, spec in self.observations.items() if "states" in spec}
        self.labels |= {name: self.observations[name]["states"] for name in sorted(self.summed)}
        self.widths = {
            name: len(spec.get("columns", [name]))
            for name, spec in self.observations.items()
            if "states" not in spec
        }
        self._sources = np.array([route[0] for route in self.routes])
        self._targets = np.array([self.stacks.index(route[1]) for route in self.routes])
        self._logs = np.array([self._log(route[3]) for route in self.routes])

    def worlds(self, steps, whole=True, most=math.inf):
        worlds, flat = Worlds(most), np.array([-1])
        rows = np.array([self.emitters.index(stack[-1]) for stack in self.stacks])
        for t, step in enumerate(steps):
            worlds.branch(("route", t), np.where(flat[:, None] == self._sources, self._logs, -np.inf))
            for name, view in self.views.items():
                worlds.columns[name, t] = view[self._targets[worlds.columns["route", t]]]
                if name in step:
                    worlds.keep(worlds.columns[name, t] == step[name])
            for name in self.observations:
                worlds.draw(
                    name, t, name, self._emissions(name), rows[worlds.columns["state", t]], step.get(name)
                )
            flat = worlds.columns["state", t]
        if whole and self.finite and steps:
            worlds.branch("kept", np.array([self._log(cells) for cells in self.exits])[flat, None])
        return worlds

    def statistics(self, worlds, steps):
        seen = seen_cells(steps)
        yield from worlds.statistics(seen)
        length = len(steps) if self.finite else max((t + 1 for _, t in seen), default=0)
        used = [([route[3] for route in self.routes], ("route", t)) for t in range(length)]
        used += [(self.exits, ("state", length - 1))] if self.finite and length else []
        for choices, key in used:
            shares = np.bincount(worlds.columns[key], worlds.shares, len(choices))
            for choice in np.flatnonzero(shares):
                for machine, source, target in choices[choice]:
                    states = list(self.machines[machine]["states"])
                    counts = np.zeros((len(states), len(states) + 1) if source else (1, len(states)))
                    counts[source and states.index(source), [*states, "(exit)"].index(target)] = shares[
                        choice
                    ]
                    yield f"{machine}.{'next' if source else 'start'}", (counts,)

    def _spec(self, machine, state):
        return self.machines[machine]["states"][state]

    def _enter(self, stack, machine):
        for state in self.machines[machine]["states"]:
            for after, cells in self._descend((*stack, (machine, state))):
                yield after, [(machine, 0, state), *cells]

    def _descend(self, stack):
        callee = self._spec(*stack[-1]).get("call")
        return self._enter(stack, callee) if callee else [(stack, [])]

    def _log(self, cells):
        def number(machine, source, target):
            if not source:
                return self.machines[machine]["start"].get(target, 0)
            spec = self._spec(machine, source)
            return spec.get("exit", 0) if target == "(exit)" else spec["next"][target]

        return log([number(*cell) for cell in cells]).sum()

    def _emissions(self, name):
        given = [self._spec(*emitter)["emit"][name] for emitter in self.emitters]
        if "states" in self.observations[name]:
            return {"table": np.array(given)}
        return {key: np.array([numbers[key] for numbers in given]) for key in given[0]}
