"""Clusters of points, from which EM starts the states of continuous leaves."""

from __future__ import annotations

import numpy as np

from pgm_engine.arrays import Floats

_LLOYD_ROUNDS = 8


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
        for _ in range(_LLOYD_ROUNDS):
            nearest = ((means**2).sum(axis=1) - 2 * points @ means.T).argmin(axis=1)
            members = nearest == np.arange(count)[:, None]
            sizes = members.sum(axis=1, keepdims=True)
            means = np.divide(members @ points, sizes, out=means, where=sizes > 0)
        variances = (members @ (points - means[nearest]) ** 2 + 1) / (sizes + 1) + 1e-3
        order = np.argsort(means[:, 0])  # neighbours then share their first parent's state
        means, variances = means[order], variances[order]
    return means + 0.01 * np.sqrt(variances) * rng.standard_normal(means.shape), variances
