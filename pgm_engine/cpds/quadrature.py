"""Integrals over the values of a scalar numeric node, whatever its family."""

from __future__ import annotations

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.cpds.base import Continuous
from pgm_engine.cpds.domains import Domain

_TAIL = 8 * 1.4 ** np.arange(1, 40)
_EDGES = np.concatenate([-_TAIL[::-1], np.arange(-8, 8.5, 0.5), _TAIL])
"""Of the panels around each configuration, in its deviations."""
_MOST_COUNTS = 1 << 22


def quadrature(cpd: Continuous) -> tuple[Floats, Floats]:
    """Rising points and their weights, such that the sum of weight * f(point) integrates f.

    They suit any f that is as smooth as the CPD's densities: Gauss-Legendre panels on the domain's line,
    or for counts all those that have any mass.
    """
    domain, (location, scale) = type(cpd).domain, cpd.location_and_scale()
    if domain.whole:
        counts = _counts(cpd, location[:, 0], scale[:, 0])
        return counts, np.ones(len(counts))
    edges = location + scale * _EDGES
    if domain.periodic:
        edges = np.append(
            np.remainder(edges[np.abs(edges - location) < np.pi] + np.pi, 2 * np.pi) - np.pi,
            np.linspace(-np.pi, np.pi, 17),
        )
    elif domain.low > -np.inf:
        edges = np.clip(edges, *domain.to_line(np.array([1e-300, min(1e150, domain.high * (1 - 1e-15))])))
    edges, (places, shares) = np.unique(edges), np.polynomial.legendre.leggauss(8)
    half = np.diff(edges)[:, None] / 2
    line = (edges[:-1, None] + half * (1 + places)).ravel()
    points, weights = domain.from_line(line), (half * shares).ravel() * _slope(domain, line)
    return (points, weights) if cpd.domain == domain else (np.append(0, points), np.append(1, weights))


def _slope(domain: Domain, line: Floats) -> Floats:
    """The derivative of `from_line`."""
    if domain.low == -np.inf:
        return np.ones(len(line))
    if domain.high == np.inf:
        return 2 * line if domain.closed else np.exp(line)
    return (domain.high - domain.low) * (np.sin(2 * line) if domain.closed else 0.25 / np.cosh(line / 2) ** 2)


def _counts(cpd: Continuous, location: Floats, scale: Floats) -> Floats:
    """The ranges are widened until they hold all but 1e-11 of each configuration's mass."""
    reach = 8 * scale + 3
    while True:
        ranges = zip(np.maximum(location - reach, 0) ** 2, (location + reach) ** 2, strict=True)
        counts = np.unique(np.concatenate([[0], *(np.arange(int(low), high) for low, high in ranges)]))
        masses = sum(
            np.exp(cpd.log_likelihood(part[:, None])).sum(axis=0) for part in np.array_split(counts, 8)
        )
        # Rounding in the logarithm of a large count's mass also shows in the total.
        if np.min(masses) > 1 - 1e-11 - 1e-14 * counts[-1] or len(counts) > _MOST_COUNTS:
            return counts.astype(np.float64)
        reach = 2 * reach
