"""Hidden states that only chance has labelled: which are alike, their order, and moves between them."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints
from pgm_engine.cpds import CPD, Continuous, Table
from pgm_engine.cpds.families.noisy_max import NoisyMax
from pgm_engine.cpds.regression import Regression, Softmax, without_covariates
from pgm_engine.learning.em import Point, Problem
from pgm_engine.model import Model
from pgm_engine.model.network import DirectedModel
from pgm_engine.model.parameter_sets import ParameterSet


class HiddenVariable:
    """A variable, and the axes along which its states run in each set that has any."""

    def __init__(self, name: str, sets: list[ParameterSet]) -> None:
        self.name, self.touched = name, list[tuple[ParameterSet, list[int]]]()
        for p in sets:
            axes = [k for k, arc in enumerate(p.arcs) if arc.name == name]
            if axes := axes + [len(p.parents)] * (name in p.variables):
                self.touched.append((p, axes))
        self.children = [(p, axes[0]) for p, axes in self.touched if name not in p.variables]
        self.transitions = [(p, axes[0]) for p, axes in self.touched if name in p.variables and len(axes) > 1]
        self.states = self.children[0][0].shape[self.children[0][1]] if self.children else 0

    @property
    def blank(self) -> bool:
        """Whether the model says nothing of its states."""
        return bool(self.children) and all(_is_blank(p) for p, _ in self.touched)

    @property
    def blank_children(self) -> bool:
        """Whether the model says nothing of what its states give rise to."""
        return bool(self.children) and all(_is_blank(p) for p, _ in self.children)

    def alike(self, cpds: Mapping[str, CPD]) -> Flags:
        """(states, states) the pairs that all its children treat alike."""
        slices = [np.moveaxis(x, k, 0) for p, k in self.children for x in cpds[p.key].parameters.values()]
        rows = np.hstack([values.reshape(self.states, -1) for values in slices])
        spread = np.abs(rows).max(axis=0) + 1e-300
        firsts: dict[bytes, int] = {}
        rounded = np.round(rows / spread, 12) + 0.0
        groups = np.array([firsts.setdefault(row.tobytes(), k) for k, row in enumerate(rounded)])
        return np.asarray((groups.reshape(-1, 1) == groups.ravel()) & ~np.eye(self.states, dtype=bool))

    def sorted(self, problem: Problem, cpds: dict[str, CPD], unseen: Collection[str]) -> dict[str, CPD]:
        """The same model, with its states in rising order of a child's `levels`, or else of its scale.

        They stay as they are if any given number or prior treats them differently.
        """
        if not self.children or any(p.given.complete for p, _ in self.touched):
            return cpds
        child, axis = min(self.children, key=lambda pair: (pair[0].variables[0] in unseen, pair[0].discrete))
        context = self._context()
        places = [*_places(child, context), axis]
        keys = [(cpd := cpds[child.key]).levels()]
        if isinstance(cpd, Continuous):
            keys.insert(0, cpd.location_and_scale()[1].mean(axis=1).reshape(keys[0].shape))
        keys = [np.moveaxis(x, places, range(len(places))) for x in keys]
        order = np.lexsort([x.mean(axis=tuple(range(len(places), x.ndim))) for x in keys])
        return self._reordered(problem, cpds, order)

    def matched(
        self, problem: Problem, cpds: dict[str, CPD], like: Mapping[str, CPD], unmatched: Collection[str]
    ) -> dict[str, CPD]:
        """The same model, with its states in the order that makes its children most like those of another.

        The states of the `unmatched` variables may still be in any order.
        """
        from scipy.optimize import linear_sum_assignment

        context, costs = self._context(), np.array(0.0)
        for p, axis in self.children:
            places = [*_places(p, context), axis]
            names = [*(arc.name for arc in p.arcs), p.variables[0] if p.discrete else ""]
            both = np.array([_features(cpd[p.key], like[p.key], p) for cpd in (like, cpds)])
            for k in (k for k, name in enumerate(names) if name in unmatched and k not in places):
                both.sort(axis=1 + k)
            old, new = (np.moveaxis(x, places, range(len(places))) for x in both)
            old, new = (x.reshape(*x.shape[: len(places)], -1) for x in (old, new))
            costs = costs + np.square(old[..., None, :] - new[..., None, :, :]).sum(axis=-1)
        costs = np.nan_to_num(costs, posinf=1e100) - 1e-9 * np.eye(self.states)
        orders = [linear_sum_assignment(own)[1] for own in costs.reshape(-1, self.states, self.states)]
        order = np.reshape(orders, costs.shape[:-1])
        return cpds if (order == np.arange(self.states)).all() else self._reordered(problem, cpds, order)

    def _reordered(self, problem: Problem, cpds: dict[str, CPD], order: Ints) -> dict[str, CPD]:
        """With its states in an order (*context, states), unless a given number or a prior would change."""
        moved, context = dict(cpds), self._context()
        for p, axes in self.touched:
            given, fitted = p.given, cpds[p.key]
            for k in axes:
                given, fitted = (_permuted(cpd, order, [*_places(p, context), k]) for cpd in (given, fitted))
            before, after = (
                0 if p.fixed else x.log_prior(problem.priors[p.key]) for x in (cpds[p.key], fitted)
            )
            if given != p.given or not math.isclose(before, after, rel_tol=1e-12):
                return cpds
            moved[p.key] = fitted
        return moved

    def occupancy(self, point: Point) -> Floats:
        """(states,) the expected cases in each state."""
        p, axis = self.children[0]
        cases = point.cpds[p.key].cases(point.statistics[p.key]) if not p.fixed else np.ones(p.shape)
        return np.asarray(np.moveaxis(cases, axis, 0).reshape(self.states, -1).sum(axis=1))

    def split_and_merged(
        self, cpds: Mapping[str, CPD], degenerate: Mapping[str, Flags], rng: np.random.Generator
    ) -> dict[str, CPD]:
        """A random move: some states join their likest, and then share in another (Ueda et al., 2000).

        Those that `degenerate` marks in a child go first.
        """
        gaps = self._gaps(cpds) * np.exp(0.5 * rng.standard_normal((self.states,) * 2))
        for p, axis in (child for child in self.children if child[0].key in degenerate):
            marked = np.moveaxis(degenerate[p.key], axis, 0).reshape(self.states, -1).any(axis=1)
            gaps[marked] *= np.where(marked, 1, 1e-9)
        merges = []
        for _ in range(rng.integers(1, min(self.states - 1, 3))):
            merges.append(pair := np.unravel_index(gaps.argmin(), gaps.shape))
            gaps[pair[0]] = gaps[:, pair[0]] = np.inf
        freed, sources = [state for state, _ in merges], np.arange(self.states)
        sources[freed] = split = rng.choice(np.delete(sources, freed))
        group = [split, *freed]
        moved = dict(cpds)
        for p, axes in self.touched:
            cpd = moved[p.key]
            for k in (k for k in axes if k < len(p.parents)):
                cpd = _permuted(cpd, sources, [k])
            if isinstance(base := without_covariates(cpd), Table):
                table = base.table.copy()
                if self.name in p.variables:
                    for state, into in merges:
                        table[..., into] += table[..., state]
                    shares = rng.dirichlet(np.full(len(group), 0.5), table.shape[:-1])
                    if len(axes) > 1 and rng.random() < 2 / 3:  # in a chain the parts may follow one another
                        rows = np.moveaxis(shares, axes[0], -2)
                        rows[...] = np.eye(len(group))[0]
                        rows[..., group, :] = np.roll(np.eye(len(group)), 1, axis=1)
                    table[..., group] = table[..., split, None] * shares
                # What had fallen to nothing gets another chance.
                cpd = _with_table(cpd, table + (10 if p.is_initial else 0.05) / table.shape[-1])
            moved[p.key] = cpd.perturbed(rng)
        return moved

    def perturbed(self, cpds: Mapping[str, CPD], rng: np.random.Generator) -> dict[str, CPD]:
        """A random move that leaves the states in place, and shakes what they give rise to."""
        return {**cpds, **{p.key: cpds[p.key].perturbed(rng) for p, _ in self.children}}

    def rewired(self, cpds: Mapping[str, CPD], rng: np.random.Generator) -> dict[str, CPD]:
        """A random move for a chain: its states keep their meanings, and leave for other states than before.

        Many optima of a short series differ only in which of the rare transitions they set to zero.
        """
        moved, diagonal = dict(cpds), np.eye(self.states)
        for p, axis in self.transitions:
            if isinstance(cpd := without_covariates(cpds[p.key]), Table):
                rows = np.moveaxis(cpd.table, axis, -2)
                stays, exits = diagonal * rows, (1 - diagonal) * rng.gamma(0.5, size=rows.shape) + 1e-3
                # Even a state that was never left gets some way out.
                exits *= (1.05 - stays.sum(axis=-1, keepdims=True)) / exits.sum(axis=-1, keepdims=True)
                moved[p.key] = _with_table(cpds[p.key], np.moveaxis(stays + exits, -2, axis))
        return moved

    def slowed(self, cpds: Mapping[str, CPD], steps: float) -> dict[str, CPD]:
        """With each state of a chain expected to last at least so many steps."""
        moved, diagonal = dict(cpds), np.eye(self.states)
        for p, axis in self.transitions:
            if isinstance(cpd := without_covariates(cpds[p.key]), Table):
                exits = np.moveaxis(cpd.table, axis, -2) * (1 - diagonal)
                exits /= np.maximum(steps * exits.sum(axis=-1, keepdims=True), 1)
                rows = exits + diagonal * (1 - exits.sum(axis=-1, keepdims=True))
                moved[p.key] = _with_table(cpds[p.key], np.moveaxis(rows, -2, axis))
        return moved

    def shifted(self, point: Point, rng: np.random.Generator) -> dict[str, CPD]:
        """Split-and-merge for a left-to-right chain: those between the two places move along by one."""
        cases, states = self.occupancy(point) + 1e-9, np.arange(self.states)
        losses = np.diagonal(self._gaps(point.cpds), 1) ** 2 * np.minimum(cases[1:], cases[:-1])
        pair = (losses * np.exp(rng.standard_normal(len(losses)))).argmin()
        kept = np.delete(states, pair + cases[pair : pair + 2].argmin())
        sources = np.sort(np.append(kept, rng.choice(kept)))
        moved = dict(point.cpds)
        for p, axis in self.children:
            cpd = _permuted(moved[p.key], sources, [axis])
            cpd = cpd.normalised(cpd.table + 0.05 / cpd.table.shape[-1]) if isinstance(cpd, Table) else cpd
            moved[p.key] = cpd.perturbed(rng)
        for p, _ in self.transitions:
            if isinstance(cpd := moved[p.key], Table) and not p.fixed:
                moved[p.key] = cpd.normalised(1 + 9 * np.eye(self.states))
        return moved

    def _gaps(self, cpds: Mapping[str, CPD]) -> Floats:
        """(states, states) how unlike its children make each pair of states. The diagonal is infinite."""
        squares = np.diag(np.full(self.states, np.inf))
        for p, axis in self.children:
            cpd = cpds[p.key]
            rows = np.sqrt(cpd.parameters["table"]) if p.discrete else np.divide(*_locations(cpd))
            rows = np.concatenate([rows.reshape(*p.shape, -1), _slopes(cpd, cpd, p)], axis=-1)
            rows = np.moveaxis(rows, axis, 0).reshape(self.states, -1)
            squares += [np.square(rows - row).sum(axis=1) for row in rows]
        return np.sqrt(squares)

    def _context(self) -> list[str]:
        """The parents that it shares with all its children, as a mixture's component shares the state.

        Under each of their configurations its states are other things, so they get an order of their own.
        """
        if any(arc.name == self.name and arc.lag for p, _ in self.touched for arc in p.arcs):
            return []
        if any(self.name in p.variables and p.given.tied for p, _ in self.touched):
            return []
        return sorted(set.intersection(*({axis.name for axis in p.parents} for p, _ in self.touched)))


def hidden_variables(names: Collection[str], sets: list[ParameterSet]) -> list[HiddenVariable]:
    """In the order of their names."""
    touching: dict[str, list[ParameterSet]] = {name: [] for name in sorted(names)}
    for p in sets if names else ():
        for name in touching.keys() & {*p.variables, *(arc.name for arc in p.arcs)}:
            touching[name].append(p)
    return [HiddenVariable(name, own) for name, own in touching.items()]


def matched(
    hidden: list[HiddenVariable], problem: Problem, cpds: dict[str, CPD], like: Mapping[str, CPD]
) -> dict[str, CPD]:
    """With all hidden states matched to another model's: a state first, and then its mixture's components."""
    waiting = sorted((v for v in hidden if v.children), key=lambda v: len(v._context()))
    while waiting:
        cpds = waiting.pop(0).matched(problem, cpds, like, [v.name for v in waiting])
    return cpds


def free_to_relabel(model: Model) -> set[str]:
    """The variables whose states get no meaning from a tie, a noisy node, `ends` or a machine's arcs."""
    if not isinstance(model, DirectedModel):
        return set()
    tied = {name for node in model.nodes.values() if node.same_as for name in (node.name, node.same_as)}
    tied |= {name for name, node in model.nodes.items() if isinstance(node.cpd, NoisyMax)}
    tied |= {parent.name for name in tied for parent in model.nodes[name].parents}
    return {name for name, node in model.nodes.items() if name not in tied and not node.ends}


def _is_blank(p: ParameterSet) -> bool:
    return not ((p.given.arrays.keys() - p.given.declared.keys()) or p.given.fixed or p.given.complete)


def _locations(cpd: Any) -> tuple[Floats, Floats]:
    location, scale = cpd.location_and_scale()
    return location, 2 * scale.mean(axis=0) + 1e-300


def _features(cpd: Any, like: Any, p: ParameterSet) -> Floats:
    """(*parents, any) points that lie far apart for unlike configurations, in the units of `like`."""
    if p.discrete:
        return np.concatenate([np.sqrt(cpd.parameters["table"]), _slopes(cpd, like, p)], axis=-1)
    location, scale = cpd.location_and_scale()
    unit = like.location_and_scale()[1].mean(axis=0) + (0.5 if cpd.domain.whole else 1e-300)
    places = [np.cos(location), np.sin(location)] if cpd.domain.periodic else [location]
    points = np.hstack([*(x / (2 * unit) for x in places), np.log(scale / unit + 0.01) / 2])
    return np.concatenate([points.reshape(*p.shape, -1), _slopes(cpd, like, p)], axis=-1)


def _slopes(cpd: Any, like: Any, p: ParameterSet) -> Floats:
    """(*parents, any) a regression's slopes, in the units of `like`."""
    if not isinstance(cpd, Regression):
        return np.empty((*p.shape, 0))
    return np.reshape(
        cpd.contrasts * like.units / (2 * like.resolution.mean(axis=0)[:, None]), (*p.shape, -1)
    )


def _with_table(cpd: CPD, weights: Floats) -> CPD:
    """With rows in proportion to some weights. Slopes that suited the old rows start afresh."""
    if isinstance(cpd, Softmax):
        return cpd.with_slopes(cpd.base.normalised(weights) if cpd.base.free else cpd.base, 0 * cpd.slopes)
    assert isinstance(cpd, Table)
    return cpd.normalised(weights)


def _places(p: ParameterSet, names: list[str]) -> list[int]:
    return [[axis.name for axis in p.parents].index(name) for name in names]


def _permuted(cpd: CPD, order: Ints, axes: list[int]) -> CPD:
    """Reordered along the last of `axes`, which are those of `order`."""
    arrays: dict[str, Any] = {}
    for name, values in cpd.arrays.items():
        index = order.reshape(order.shape + (1,) * (values.ndim - order.ndim))
        arrays[name] = np.take_along_axis(values, np.moveaxis(index, range(len(axes)), axes), axes[-1])
    return cpd.replace(**arrays)
