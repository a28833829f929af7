"""Both tails of a family's distribution function, in logarithms, so that neither loses its digits."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints, log, log_sum
from pgm_engine.cpds.domains import Domain
from pgm_engine.cpds.parametrisation import link

if TYPE_CHECKING:
    from pgm_engine.cpds.family import Family

_CIRCLE = Domain("angle", "angles from -pi to pi", low=-np.pi, high=np.pi)
_LEAST = 1e-290
"""A closed form below this may have underflowed."""
_STRETCH = 256
_GRID = np.arange(-6.5, 6.5, 1 / 16)
_DISTANCES = np.exp(2 * np.sinh(_GRID / 2))
_WIDTHS = _DISTANCES * np.cosh(_GRID / 2) / 16
"""A double exponential rule on the half-line (Takahasi and Mori, 1974)."""
_EDGES = np.unique(np.append(0, np.floor(np.exp(np.arange(0, 30, 1 / 128)))))
"""Of blocks of counts, which are single up to 128 counts away, and then grow with the distance."""


def log_tails(cpd: Family, x: Floats, configurations: Ints, far: bool) -> Floats:
    """As `Continuous.log_tails`."""
    domain = type(cpd).domain
    domain, x = _CIRCLE if domain.periodic else domain, np.floor(x) if domain.whole else x
    below, above = x < domain.low if domain.whole else x <= domain.low, x >= domain.high
    tails = log(np.array([above, ~above], dtype=np.float64))
    cases = np.flatnonzero(~below & ~above)
    if hasattr(cpd, "cdf"):
        view, at = cpd.view_of(configurations[cases]), x[cases, None]
        lower = view.checked("cdf", at)
        upper = view.checked("sf", at) if hasattr(cpd, "sf") else np.where(lower > 0.9999, np.nan, 1 - lower)
        tails[:, cases] = log(np.hstack([lower, upper]).T)
        cases = cases[~(tails[:, cases] >= (np.log(_LEAST) if far else -np.inf)).all(axis=0)]
    # Counts repeat, and each distinct case is worked out once.
    keys, places = np.unique(configurations[cases] + 1j * x[cases], return_inverse=True)
    stretches = np.split(keys, range(_STRETCH, len(keys), _STRETCH)) if len(keys) else []
    if parts := [_integrated(cpd, domain, own.imag, own.real.astype(np.intp)) for own in stretches]:
        tails[:, cases] = np.hstack(parts)[:, places]
    if cpd.inflated:
        zero = cpd.zero_inflation.ravel()[configurations]
        tails += log(1 - zero)
        tails = np.logaddexp(tails, log(zero * np.array([x >= 0, x < 0])))
    return tails


def _integrated(cpd: Family, domain: Domain, x: Floats, configurations: Ints) -> Floats:
    """(2, cases) the density is summed from x away from the median, and the other tail is the rest."""
    used, places = np.unique(configurations, return_inverse=True)
    low, middle, high = np.sort(cpd.take(cpd.levels().ndim, used).draws)[places][:, [16, 32, 48]].T
    lower = x < middle
    with np.errstate(all="ignore"):
        if domain.whole:
            points, widths = _counts(x[:, None], lower[:, None], domain)
        else:
            line = link(domain)
            spread = line.to_line(line.inside(high)) - line.to_line(line.inside(low))
            scale = np.where(spread > 0, spread, 1)[:, None].clip(max=np.inf if domain.low == -np.inf else 1)
            t = line.to_line(x)[:, None] + np.where(lower[:, None], -scale, scale) * _DISTANCES
            points, widths = line.inside(line.from_line(t)), scale * _WIDTHS * line.slope(t)
            widths[(np.abs(t) > 690) & (domain.low > -np.inf)] = 0
        terms = cpd.view_of(configurations).checked("log_density", points) + np.log(widths)
        small = np.minimum(log_sum(np.where(terms < np.inf, terms, -np.inf)), 0)
        both = np.array([small, np.log1p(-np.exp(small))])
    return np.where(lower, both, both[::-1])


def _counts(x: Floats, lower: Flags, domain: Domain) -> tuple[Floats, Floats]:
    """(cases, blocks) the middles and the sizes of blocks that cover the counts up to x, or above it."""
    edges = np.clip(x + 1 + np.where(lower, -_EDGES, _EDGES), domain.low, domain.high + 1)
    return np.round((edges[:, :-1] + edges[:, 1:] - 1) / 2), np.abs(np.diff(edges))
