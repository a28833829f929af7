"""Integrals over the values of a scalar numeric node, whatever its family."""

from __future__ import annotations

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.cpds.base import Continuous

_TAIL = 8 * 1.4 ** np.arange(1, 40)
_EDGES = np.concatenate([-_TAIL[::-1], np.arange(-8, 8.5, 0.5), _TAIL])
"""Of the panels around each configuration, in its deviations."""
_BLOCKS = 2048
"""Counts up to this are taken singly, and larger ones in blocks of about 1 / _BLOCKS of their size."""


def quadrature(cpd: Continuous) -> tuple[Floats, Floats]:
    """Rising points and their weights, such that the sum of weight * f(point) integrates f.

    They suit any f that is as smooth as the CPD's densities: Gauss-Legendre panels on the domain's line,
    or for counts, blocks that are single counts unless those are large.
    """
    domain, (location, scale) = type(cpd).domain, cpd.location_and_scale()
    if domain.whole:
        return _counts(cpd, location, scale)
    edges = location + scale * _EDGES
    if domain.periodic:
        edges = np.append(
            np.remainder(edges[np.abs(edges - location) < np.pi] + np.pi, 2 * np.pi) - np.pi,
            np.linspace(-np.pi, np.pi, 17),
        )
    elif domain.low > -np.inf:
        edges = np.clip(
            edges, *domain.to_line(domain.inside(np.array([domain.low, min(1e150, domain.high)])))
        )
    edges, (places, shares) = np.unique(edges), np.polynomial.legendre.leggauss(8)
    half = np.diff(edges)[:, None] / 2
    line = (edges[:-1, None] + half * (1 + places)).ravel()
    points, weights = domain.from_line(line), (half * shares).ravel() * domain.slope(line)
    return (points, weights) if cpd.domain == domain else (np.append(0, points), np.append(1, weights))


def _counts(cpd: Continuous, location: Floats, scale: Floats) -> tuple[Floats, Floats]:
    ends = np.ceil((location + 8 * scale + 3).max() ** 2) * 2.0 ** np.arange(50)
    # The first end beyond which nothing is left even of the variance.
    spent = cpd.log_likelihood(ends[:, None]).max(axis=1) + 3 * np.log(ends) < np.log(1e-12)
    end = ends[spent.argmax() if spent.any() else -1]
    everywhere = np.exp(np.arange(0, np.log(end), 1 / _BLOCKS))
    around = np.square(location + 8 * scale * np.linspace(-1, 1, _BLOCKS))
    nearest = np.abs(np.round(location**2) + np.arange(-64, 65))
    edges = np.unique(np.floor(np.concatenate([[0, end], everywhere, around.ravel(), nearest.ravel()])))
    return np.round((edges[:-1] + edges[1:] - 1) / 2), np.diff(edges)


def masses(one: Continuous) -> tuple[Floats, Floats]:
    """For a CPD with one configuration, rising points and the probability that each stands for."""
    points, weights = quadrature(one)
    shares = weights * np.exp(one.log_likelihood(points[:, None])[:, 0])
    return points, shares / shares.sum()


def mean_and_variance(one: Continuous) -> tuple[float, float]:
    """For angles, the mean direction and the circular variance. A mean that does not exist is NaN."""
    points, shares = masses(one)
    points, shares = points[shares > 0], shares[shares > 0]
    if one.domain.periodic:
        mean = float(np.angle(shares @ np.exp(1j * points)))
        return mean, float(2 * shares @ np.sin((points - mean) / 2) ** 2)

    def diverges(terms: Floats) -> bool:
        """Whether the last points of a tail, though they have next to no mass, still add to the sum."""
        tails = (slice(len(points) // 50), slice(len(points) - len(points) // 50, None))
        return any(shares[tail].sum() < 1e-6 and terms[tail].sum() > 1e-3 * terms.sum() for tail in tails)

    mean = float(shares @ points)
    if diverges(shares * np.abs(points - points[shares.argmax()])):
        return np.nan if one.domain.low == -np.inf else np.inf, np.inf
    squares = shares * (points - mean) ** 2
    return mean, np.inf if diverges(squares) else float(squares.sum())


def peak(one: Continuous) -> float:
    """The mode, or the median of a density that is highest at an end that its domain lacks."""
    (points, shares), domain = masses(one), one.domain
    logs = one.log_likelihood(points[:, None])[:, 0]
    if not (domain.closed or domain.periodic) and logs[[0, -1]].max() >= logs.max() - 1e-9:
        return float(np.interp(0.5, np.cumsum(shares) - shares / 2, points))
    for _ in range(8):
        best = int(logs.argmax())
        points = np.linspace(points[max(best - 1, 0)], points[best : best + 2][-1], 21)
        points = np.unique(np.round(points)) if domain.whole else points
        logs = one.log_likelihood(points[:, None])[:, 0]
    return float(points[logs.argmax()])
