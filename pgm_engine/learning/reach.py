"""Table rows that only missing cells reached, such as those of a question that some people are never asked.

EM gives such a row expected counts, but they merely repeat the row's own numbers back to it.
"""

from __future__ import annotations

import numpy as np

from pgm_engine.cpds import CPD, Table
from pgm_engine.data.dataset import Dataset
from pgm_engine.learning import em
from pgm_engine.model.node import PREVIOUS


def without_echoes(problem: em.Problem, point: em.Point, data: Dataset) -> em.Point:
    """The point, with no counts in the rows of childless nodes that say nothing of the data.

    They are the rows whose counts stay in proportion to the table when it is nudged at random.
    """
    passed_over = {axis.name.removesuffix(PREVIOUS) for p in problem.parameters for axis in p.parents}
    passed_over |= data.columns.keys() - data.gappy
    rng, nudged = np.random.default_rng(0), {}
    for p in problem.parameters:
        cpd = point.cpds[p.key]
        if isinstance(cpd, Table) and not p.fixed and passed_over.isdisjoint(p.variables):
            noise = p.support * (0.1 + rng.random(cpd.table.shape))
            nudged[p.key] = 0.9 * cpd.table + 0.1 * noise / noise.sum(axis=-1, keepdims=True)
    if not nudged:
        return point
    probe: dict[str, CPD] = {key: Table(table) for key, table in nudged.items()}
    found, statistics = em.evaluate(problem, point.cpds | probe).statistics, dict(point.statistics)
    for key, table in nudged.items():
        cases = found[key].sum(axis=-1, keepdims=True)
        echo = (np.abs(found[key] - cases * table) < 1e-10 * cases).all(axis=-1)
        echo &= np.count_nonzero(table, axis=-1) > 1
        statistics[key] = np.where(echo[..., None], 0, statistics[key])
    return point._replace(statistics=statistics)
