"""The smoothed CPDs of a learned graph, in closed form from each family's counts or moments.

Each is the posterior mean under a weak prior that is made from the data. EM can take those priors over.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from pgm_engine.arrays import Floats, log
from pgm_engine.cpds import Table
from pgm_engine.cpds.priors import Dirichlet
from pgm_engine.data.dataset import Dataset
from pgm_engine.learning.backoff import BackOff
from pgm_engine.learning.structure.family_sums import Estimate, Family, FamilySums
from pgm_engine.learning.structure.smoothed_gaussians import smoothed_gaussians
from pgm_engine.resources import require_memory


def estimate(
    families: Mapping[str, Family], data: Dataset, memory_limit: float | None
) -> dict[str, Estimate]:
    """Each family uses the rows that show all of it, and in which its child was not set."""
    cells = sum(math.prod(f.shape) * (f.states or (len(f.numeric) + 2) ** 2) for f in families.values())
    require_memory(80 * cells + 8 * len(data) * (4 + len(data.values)), memory_limit, "fitting the graph")
    rows, estimates = FamilySums(data), dict[str, Estimate]()
    by_size: dict[int, dict[str, Family]] = defaultdict(dict)
    for key, family in families.items():
        if family.states:
            estimates[key] = _table(*rows.statistics(family))
        else:
            by_size[len(family.numeric)][key] = family
    for alike in by_size.values():  # solved together, as NumPy's overhead would outweigh the work
        estimates.update(zip(alike, smoothed_gaussians(list(alike.values()), rows), strict=True))
    return {key: estimates[key] for key in families}


def _table(counts: Floats, every: Floats) -> Estimate:
    """Two more cases for each row: 1.5 as the data suggests given fewer parents, and 0.5 spread evenly."""
    states, cases = counts.shape[-1], counts.sum(axis=-1)
    rows = _frequencies(every).reshape(-1, states)
    suggested = BackOff(every.sum(axis=-1), rows)(rows) if every.any() else rows
    alpha = (1.5 * suggested + 0.5 / states).reshape(counts.shape)
    table, seen = _frequencies(counts + alpha), counts > 0
    return Estimate(
        Table(table),
        cases,
        cases.size * (states - 1),
        float(counts[seen] @ log(table[seen])),
        float(counts[seen] @ log(_frequencies(counts)[seen])),
        lambda smooth: Dirichlet(alpha, estimate="mean") if smooth else Dirichlet(1),
    )


def _frequencies(counts: Floats) -> Floats:
    totals = counts.sum(axis=-1, keepdims=True)
    return np.where(totals > 0, counts / np.where(totals > 0, totals, 1), 1 / counts.shape[-1])
