"""Cuts for measurements: into bins of equal size, or into those that best predict the related columns.

Both are the best partition of a column's ordered values, found by dynamic programming (Fisher, 1958).
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pgm_engine.arrays import MISSING, Floats, Ints, log
from pgm_engine.data.dataset import Dataset
from pgm_engine.learning.structure.family_scores import CompleteRows, FamilyScores
from pgm_engine.learning.structure.raw_table import Count
from pgm_engine.learning.structure.steps_as_rows import with_past
from pgm_engine.model import Node
from pgm_engine.model.cuts import interval_labels

_QUANTILES = 64
"""The cuts that "auto" chooses from."""
_NEIGHBOURS = 3
_LEAST_CASES = 5
_PASSES = 2


def discretise(
    nodes: Mapping[str, Node],
    data: Dataset,
    counts: Mapping[str, Count],
    target: str | None,
    memory_limit: float | None,
) -> tuple[dict[str, Node], Dataset]:
    """The nodes and the data, with the measurements in `counts` cut. The `target` is a neighbour of all."""
    weights = np.ones(len(data)) if data.weights is None else data.weights
    if data.weights is not None and data.bounds is not None:
        weights = weights.repeat(np.diff(data.bounds))
    auto = [name for name, count in counts.items() if count == "auto"]
    # More rows can fill more bins, but each bin multiplies the rows of its children's tables.
    most = int(np.clip(round(weights.sum() ** 0.25), 3, 8))
    cuts = {
        name: _even_cuts(values[:, 0], weights, most if count == "auto" else count)
        for name, values in data.values.items()
        if (count := counts.get(name, "auto" if auto else None))
    }
    if auto:
        neighbours = _neighbours(_coded(data, cuts), auto, target, memory_limit)
        for _ in range(_PASSES):
            coded = _with_adjacent(_coded(data, cuts))
            for name in auto:
                others = [coded.column(other) for other in neighbours[name]]
                cuts[name] = _predictive_cuts(data.values[name][:, 0], weights, others, most)
    cuts = {name: cuts[name] for name in counts}
    cut = {name: Node(name, interval_labels(own), cuts=own) for name, own in cuts.items()}
    return {**nodes, **cut}, _coded(data, cuts)


def _coded(data: Dataset, cuts: Mapping[str, tuple[float, ...]]) -> Dataset:
    codes = {
        name: np.where(
            data.gaps(name), MISSING, np.searchsorted(own, data.values[name][:, 0], "right")
        ).astype(np.int8)
        for name, own in cuts.items()
    }
    return replace(data.with_columns(codes), values={v: x for v, x in data.values.items() if v not in cuts})


def _with_adjacent(data: Dataset) -> Dataset:
    """For sequences, with the categories of the step before and of the step after."""
    if data.bounds is None:
        return data
    last = np.roll(data.steps() == 0, -1)
    after = {f"{v}@t+1": np.where(last, MISSING, np.roll(data.column(v), -1)) for v in data.columns}
    return with_past(data).with_columns({v: own.astype(data.codes.dtype) for v, own in after.items()})


def _neighbours(
    coarse: Dataset, names: list[str], target: str | None, memory_limit: float | None
) -> dict[str, list[str]]:
    """For each of the `names`, the one to three columns that tell most about it."""
    rows, rng = _with_adjacent(coarse), np.random.default_rng(0)
    labels, codes = list(rows.columns), rows.codes.copy()
    for own in codes:  # so that two columns are not linked by having the same gaps
        seen = own[own >= 0]
        own[own < 0] = rng.choice(seen, len(own) - len(seen)) if len(seen) else 0
    cards = (codes.max(axis=1).astype(int) + 1).tolist()
    children = [rows.columns[name] for name in names]
    whole = CompleteRows(cards, codes.T, np.empty((len(rows), 0)), rows.weights)
    scores = np.empty((len(cards), len(cards)))
    FamilyScores(whole, "bic", 0, memory_limit).of(
        np.zeros(scores.shape, dtype=bool), np.array(children), scores
    )
    neighbours = {}
    for name, child in zip(names, children, strict=True):
        row = scores[child] - scores[child, child]
        best = [v for v in np.argsort(-row, kind="stable").tolist() if v != child and cards[v] > 1][
            :_NEIGHBOURS
        ]
        related = [labels[v] for k, v in enumerate(best) if row[v] > 0 or not k]
        neighbours[name] = related + ([target] if target and target not in (name, *related) else [])
    return neighbours


def _even_cuts(x: Floats, weights: Floats, count: int) -> tuple[float, ...]:
    """The `count` bins of highest entropy. Ties stay together, so a common value may have a bin to itself."""
    edges, bins = _candidates(x, weights, 4 * count)
    sizes = _between(np.bincount(bins[bins >= 0], weights[bins >= 0], len(edges) + 1))
    return _rounded(x, edges[_partition(-sizes * log(np.maximum(sizes, 1e-300)), count, count)])


def _predictive_cuts(x: Floats, weights: Floats, others: list[Ints], most: int) -> tuple[float, ...]:
    """The 2 to `most` bins under which the other columns, each given only the bin, have the best BIC."""
    edges, bins = _candidates(x, weights, _QUANTILES)
    sizes = _between(np.bincount(bins[bins >= 0], weights[bins >= 0], len(edges) + 1))
    scores = np.where(sizes >= min(_LEAST_CASES, sizes.max() / 4), 0.0, -np.inf)
    for codes in others:
        both, card = (bins >= 0) & (codes >= 0), int(codes.max()) + 1
        cells = np.bincount(bins[both] * card + codes[both], weights[both], (len(edges) + 1) * card)
        counts = _between(cells.reshape(-1, card))
        shares = counts / np.maximum(counts.sum(axis=2, keepdims=True), 1e-300)
        scores += (counts * np.log(np.maximum(shares, 1e-300))).sum(axis=2)
        scores -= (card - 1) * math.log(max(cells.sum(), 1)) / 2
    scores -= math.log(len(scores))  # each cut also pays for the choice of its place
    chosen = _partition(scores, 1, most)
    # Where no cut pays for itself, the best one is mere noise.
    return _rounded(x, edges[chosen]) if chosen else _even_cuts(x, weights, 2)


def _candidates(x: Floats, weights: Floats, quantiles: int) -> tuple[Floats, Ints]:
    """The values that may begin a bin, at and after some quantiles, and each row's interval."""
    seen = ~np.isnan(x)
    values, numbers = np.unique(x[seen], return_inverse=True)
    below = np.bincount(numbers, weights[seen]).cumsum()
    places = below.searchsorted(below[-1:] * np.arange(1, quantiles) / quantiles)
    places = np.unique([places, places + 1])
    edges = values[places[(places > 0) & (places < len(values))]]
    return edges, np.where(seen, edges.searchsorted(x, "right"), MISSING)


def _between(counts: Floats | Ints) -> Floats:
    """(m + 1, m + 1, ...) the total of counts[i:j], from counts (m, ...), and 0 unless i < j."""
    totals = np.concatenate([np.zeros((1, *counts.shape[1:])), counts.cumsum(axis=0)])
    return np.asarray(np.maximum(totals - totals[:, None], 0))


def _partition(scores: Floats, least: int, most: int) -> list[int]:
    """The edges of the best `least` to `most` bins, where scores[i, j] is for the intervals i to j - 1."""
    scores = np.where(np.tri(len(scores), dtype=bool), -np.inf, scores)
    best, starts = [scores[0]], []
    for _ in range(min(most, len(scores) - 1) - 1):
        totals = best[-1][:, None] + scores
        starts.append(totals.argmax(axis=0))
        best.append(totals.max(axis=0))
    fewest = min(least, len(best)) - 1
    cuts, stops = fewest + int(np.argmax([row[-1] for row in best[fewest:]])), [len(scores) - 1]
    for own in reversed(starts[:cuts]):
        stops.append(int(own[stops[-1]]))
    return [stop - 1 for stop in stops[:0:-1]]


def _rounded(x: Floats, edges: Floats) -> tuple[float, ...]:
    """For each edge, a short number that parts the values as it does. A constant is cut at its value."""
    cuts = []
    for high in edges.tolist():
        # Not too near the value below, which single precision might round up to the cut.
        low = 0.75 * x[x < high].max() + 0.25 * high
        shortest = (
            float(f"{guess:.{digits}g}") for digits in range(1, 17) for guess in ((low + high) / 2, high)
        )
        cuts.append(next((cut for cut in shortest if low < cut <= high), high) + 0.0)
    return tuple(cuts) or (float(np.nan_to_num(np.fmax.reduce(x))),)
