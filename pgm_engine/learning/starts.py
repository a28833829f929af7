"""Where EM starts: the model's own numbers, and for the rest, random ones shaped by the data."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.cpds import CPD, Gaussian, Poisson, Table
from pgm_engine.data.dataset import Dataset
from pgm_engine.errors import DataError
from pgm_engine.learning.kmeans import cluster_moments
from pgm_engine.learning.parameters import Parameter
from pgm_engine.model.node import PREVIOUS

_SAMPLE_ROWS = 4000
_LARGEST = 1e150


class Starts:
    """Makes starting CPDs. It looks at a few thousand rows, spread over the data."""

    def __init__(self, parameters: list[Parameter], data: Dataset) -> None:
        self.parameters, self._all = parameters, data
        self.data = data if len(data) <= _SAMPLE_ROWS else data.take(_spread(len(data), _SAMPLE_ROWS))

    @cached_property
    def latent(self) -> set[str]:
        """The parents with states that the data never tells apart, so that only the start can."""
        found = set()
        parents = {name.removesuffix(PREVIOUS): labels for p in self.parameters for name, labels in p.parents}
        for name, labels in parents.items():
            if name not in self._all.columns:
                found.add(name)
            elif (
                name in self._all.gappy
                and np.count_nonzero(self._frequencies([name], len(labels))) < len(labels) - 1
            ):
                codes = self._all.codes[self._all.columns[name]]
                if len(np.unique(codes[codes >= 0])) < len(labels) - 1:
                    found.add(name)
        return found

    @cached_property
    def symmetric(self) -> set[str]:
        """The keys to perturb: of the children of a latent variable that treat two of its states alike."""
        keys: set[str] = set()
        for name in self.latent:
            children = [
                (p, k)
                for p in self.parameters
                for k, axis in enumerate(p.parents)
                if axis.name.removesuffix(PREVIOUS) == name
            ]
            children = [(p, k) for p, k in children if name not in p.variables]
            if children and all(p.given.complete for p, _ in children):
                slices = [
                    np.moveaxis(array, k, 0) for p, k in children for array in p.given.parameters.values()
                ]
                rows = np.hstack([array.reshape(len(array), -1) for array in slices])
                if len(np.unique(rows, axis=0)) < len(rows):
                    keys.update(p.key for p, _ in children if not p.fixed)
        return keys

    @property
    def luck_matters(self) -> bool:
        """Whether different starts are likely to reach different optima."""
        blank = [p for p in self.parameters if not p.given.complete]
        return bool(self.symmetric) or any(
            self._latent_axes(p) or self.latent.intersection(p.variables) for p in blank
        )

    def make(self, rng: np.random.Generator, attempt: int, priors: Mapping[str, Any]) -> dict[str, CPD]:
        """One start. If the model leaves nothing to chance, later attempts draw all that is not fixed."""
        redraw = attempt > 0 and not self.symmetric and all(p.given.complete for p in self.parameters)
        clusters: dict[Any, dict[str, tuple[Floats, Floats]]] = {}
        cpds: dict[str, CPD] = {}
        for p in self.parameters:
            if p.fixed or (p.given.complete and not redraw):
                cpds[p.key] = _perturbed(p.given, rng) if p.key in self.symmetric else p.given
            elif isinstance(p.given, Table):
                cpds[p.key] = self._table(p, rng, attempt)
            else:
                group = self._latent_axes(p)
                if group not in clusters:
                    clusters |= self._deal(p, rng, attempt)
                kept = {} if redraw else p.given.parameters
                if getattr(priors[p.key], "known_variance", False):
                    kept |= {name: array for name, array in p.given.parameters.items() if name != "mean"}
                cpds[p.key] = self._continuous(p, *clusters[group][p.variables[0]], kept)
        return cpds

    def floor(self, p: Parameter) -> Floats:
        """(columns,) a Gaussian's least variance. It scales with the data, so units do not matter."""
        floors = []
        for name, column in zip(p.own, np.sort(np.ascontiguousarray(self._values(p).T)), strict=True):
            seen = column[: column.searchsorted(np.nan)]
            if len(seen) and abs(extreme := max(seen[0], seen[-1], key=abs)) > _LARGEST:
                raise DataError(
                    f"{name!r} has the value {extreme:g}, whose square no float can hold. "
                    "If it marks a missing value, leave the cell empty"
                )
            gaps = np.sort(seen[1:] - seen[:-1])
            gaps = gaps[gaps.searchsorted(0, "right") :]
            if not len(gaps):
                floors.append(1e-12 * (seen[:1] @ seen[:1] or 1.0))
            else:  # the data's resolution takes over where tight clusters lie far apart
                floors.append(min(1e-6 * seen.var(), gaps[len(gaps) // 2] ** 2))
        floor = np.maximum(floors, 1e-290)
        if isinstance(p.given, Gaussian) and p.given.complete:
            # A start below the floor would lower the objective.
            spreads = p.given.spreads
            variances = (
                spreads[..., 0] if spreads.shape[2] == 1 else 1 / np.diagonal(np.linalg.inv(spreads), 0, 1, 2)
            )
            floor = np.minimum(floor, variances.min(axis=0) / (2 * spreads.shape[2]))
        return np.asarray(floor)

    def _latent_axes(self, p: Parameter) -> tuple[tuple[str, int], ...]:
        return tuple(
            (name, len(labels)) for name, labels in p.parents if name.removesuffix(PREVIOUS) in self.latent
        )

    def _frequencies(self, names: Iterable[str], states: int) -> Floats:
        counts = np.zeros(states)
        for name in names:
            if name in self.data.columns:
                counts += np.bincount(self.data.codes[self.data.columns[name]] + 1, minlength=states + 1)[1:]
        return counts

    def _values(self, p: Parameter) -> Floats:
        """(cases, columns), from rows that have a value, however rare those are."""
        parts = [np.empty((0, len(p.own)))]
        for name in p.variables:
            if name in self._all.values:
                values = self.data.values[name]
                if (gaps := np.isnan(values)).any() and gaps.mean(axis=0).max() > 0.9:
                    values = self._all.values[name]
                parts.append(values)
        return np.vstack(parts)

    def _table(self, p: Parameter, rng: np.random.Generator, attempt: int) -> Table:
        support, frequencies = p.support, self._frequencies(p.variables, len(p.own))
        base = support * (frequencies + max(frequencies.mean() / 20, 1))
        # Rows under a latent parent must differ. Elsewhere the data decides, and noise would only mislead.
        roughness = (0.5, 1.0, 0.25)[attempt % 3] if self._latent_axes(p) else 0.3 if attempt else 0.01
        table = base * np.exp(roughness * rng.standard_normal(support.shape))
        for k, axis in enumerate(p.parents):
            if axis.name == p.owner + PREVIOUS and p.owner in self.latent and attempt % 2 == 0:
                states = np.arange(len(p.own))  # most hidden states persist
                stays = np.expand_dims(states, tuple(i for i in range(table.ndim) if i != k)) == states
                table = table + stays * support * 4 * table.sum(axis=-1, keepdims=True)
        return Table(table / table.sum(axis=-1, keepdims=True))

    def _deal(
        self, p: Parameter, rng: np.random.Generator, attempt: int
    ) -> dict[Any, dict[str, tuple[Floats, Floats]]]:
        """Clusters for the latent parents of `p`, and for those of other machines that emit its variable."""
        leaves, own = [q for q in self.parameters if not isinstance(q.given, Table)], self._latent_axes(p)
        rivals = [q for q in leaves if q is p or (q.variables == p.variables and q.owner != p.owner)]
        sizes = {group: math.prod(size for _, size in group) for group in map(self._latent_axes, rivals)}
        count = sum(sizes.values())
        found = self._cluster([q for q in leaves if self._latent_axes(q) == own], count, rng, attempt)
        # Where arcs tell states apart, the order of the clusters matters, so attempts reverse and rotate it.
        blocks = np.arange(count).reshape(own[0][1] if own and len(sizes) == 1 else count, -1)
        order = np.roll(blocks[::-1] if attempt & 2 else blocks, attempt // 4, axis=0).ravel()
        hands = np.split(order, np.cumsum(list(sizes.values()))[:-1])
        return {
            group: {name: (means[hand], variances[hand]) for name, (means, variances) in found.items()}
            for group, hand in zip(sizes, hands, strict=True)
        }

    def _cluster(
        self, siblings: list[Parameter], count: int, rng: np.random.Generator, attempt: int
    ) -> dict[str, tuple[Floats, Floats]]:
        """Means and variances (count, columns) for leaves with the same latent parents, from one k-means."""
        centres, scales, parts = [], [], []
        for p in siblings:
            values = self._values(p)
            known = ~np.isnan(values)
            cases = known.sum(axis=0)
            centre = np.where(known, values, 0).sum(axis=0) / np.maximum(cases, 1)
            centres.append(np.where(cases > 0, centre, float(isinstance(p.given, Poisson))))
            spread = np.sqrt(np.where(known, (values - centre) ** 2, 0).sum(axis=0) / np.maximum(cases, 1))
            scales.append(
                np.where(spread > 0, spread, np.where(centres[-1] != 0, np.abs(centres[-1]) * 1e-3, 1))
            )
            seen = next((self.data.values[n] for n in p.variables if n in self.data.values), np.nan)
            rows = np.ones((len(self.data) if count > 1 else 0, 1))
            parts.append(np.nan_to_num(((seen if count > 1 else 0) - centres[-1]) / scales[-1]) * rows)
        points = np.hstack(parts)
        points = points[points.any(axis=1)]
        means, variances = np.zeros((count, points.shape[1])), np.ones((count, points.shape[1]))
        if count > 1 and len(points):
            means, variances = cluster_moments(points, count, rng, attempt)
        cuts = np.cumsum([len(p.own) for p in siblings])[:-1]
        split = zip(
            siblings, centres, scales, np.hsplit(means, cuts), np.hsplit(variances, cuts), strict=True
        )
        return {
            p.variables[0]: (centre + scale * mean, scale**2 * variance)
            for p, centre, scale, mean, variance in split
        }

    def _continuous(self, p: Parameter, means: Floats, variances: Floats, kept: dict[str, Floats]) -> CPD:
        latent = dict(self._latent_axes(p))
        shape = [latent.get(axis.name, 1) for axis in p.parents]
        mean, variance = (
            np.broadcast_to(x.reshape(*shape, -1), (*p.shape, len(p.own))) for x in (means, variances)
        )
        if not isinstance(p.given, Gaussian):
            return Poisson(np.maximum(mean[..., 0], 0.1 * np.sqrt(variance[..., 0])))
        drawn = {"mean": mean, "variance": variance}
        if p.given.form == "scalar":
            drawn = {name: array[..., 0] for name, array in drawn.items()}
        elif p.given.form == "full":
            drawn["covariance"] = drawn.pop("variance")[..., None] * np.eye(len(p.own))
        arrays: dict[str, Any] = drawn | kept
        return Gaussian(**arrays, form=p.given.form)


def _perturbed(cpd: CPD, rng: np.random.Generator) -> CPD:
    if isinstance(cpd, Gaussian):
        spreads = cpd.spreads
        deviation = np.sqrt(spreads[..., 0] if spreads.shape[2] == 1 else np.diagonal(spreads, 0, 1, 2))
        return cpd.with_arrays(cpd.means + 0.5 * deviation * rng.standard_normal(deviation.shape), spreads)
    (values,) = cpd.parameters.values()
    values = values * np.exp(0.5 * rng.standard_normal(values.shape))
    return Table(values / values.sum(axis=-1, keepdims=True)) if isinstance(cpd, Table) else Poisson(values)


def _spread(rows: int, count: int) -> Ints:
    """Rows from all over the data, at no fixed stride, which a periodic series would fall in with."""
    return np.sort(np.random.default_rng(0).choice(rows, count, replace=False, shuffle=False))
