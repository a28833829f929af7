"""Clusters of points, from which EM starts the states of continuous leaves."""

from __future__ import annotations

import numpy as np

from pgm_engine.arrays import Floats, sum_by

_LLOYD_ROUNDS = 8
_BLOCK_CELLS = 1 << 15


def cluster_moments(
    points: Floats, count: int, rng: np.random.Generator, attempt: int
) -> tuple[Floats, Floats]:
    """Means and variances for standardised points, by k-means++ (Arthur and Vassilvitskii, 2007).

    Attempts take turns: refined clusters, raw seeds, and states that differ mainly in their spread.
    """
    means = np.empty((count, points.shape[1]))
    distance = np.full(len(points), np.inf)
    for k in range(count):
        odds = distance + 1e-12 if k and attempt % 4 != 1 else np.ones(len(points))
        means[k] = points[rng.choice(len(points), p=odds / odds.sum())]
        distance = np.minimum(distance, ((points - means[k]) ** 2).sum(axis=1))
    variances = np.full(means.shape, 0.5)
    if attempt % 4 == 3:
        means, variances = 0.2 * means, variances * np.geomspace(0.3, 6, count)[:, None]
    elif attempt % 2 == 0:
        blocks, width = np.array_split(points, 1 + len(points) * count // _BLOCK_CELLS), points.shape[1]
        for _ in range(_LLOYD_ROUNDS):
            squares = (means**2).sum(axis=1)
            nearest = np.concatenate([(squares - 2 * block @ means.T).argmin(axis=1) for block in blocks])
            cells, sizes = (
                nearest[:, None] * width + np.arange(width),
                np.bincount(nearest, None, count)[:, None],
            )
            means = np.divide(sum_by(cells, points, means.shape), sizes, out=means, where=sizes > 0)
        variances = (sum_by(cells, (points - means[nearest]) ** 2, means.shape) + 1) / (sizes + 1) + 1e-3
        order = np.argsort(means[:, 0])  # neighbours then share their first parent's state
        means, variances = means[order], variances[order]
    return means + 0.01 * np.sqrt(variances) * rng.standard_normal(means.shape), variances
