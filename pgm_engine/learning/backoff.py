"""What the data says of a configuration that it never reached, given fewer of the parents."""

from __future__ import annotations

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.cpds import CPD
from pgm_engine.model.parameter_sets import ParameterSet


def backed_off(p: ParameterSet, cpd: CPD, statistics: Floats, prior: object, weight_scale: float) -> CPD:
    """A fitted CPD, with the numbers that `p` was given or else averages in the rows that have no cases."""
    cases = cpd.cases(statistics)
    if (reached := cases > 0).all():
        return cpd
    if not reached.any():
        return cpd.backed_off(~reached, np.ones_like if p.discrete else np.copy, p.given, prior)
    rows = cpd.parameters[cpd.free[0]].reshape(reached.size, -1)
    return cpd.backed_off(~reached, BackOff(cases, rows, 1 / weight_scale), p.given, prior)


class BackOff:
    """Averages rows over ever more parents, each level leaning by one case on the level before.

    It is the interpolation of Witten and Bell's language models. Parents join in the order of how much they
    explain, so the answer does not depend on the order in which a model lists them.
    """

    def __init__(self, cases: Floats, rows: Floats, one_case: float = 1.0) -> None:
        """`cases` is (*parents), and `rows` (configurations, numbers) is what the parents are to explain."""
        self._cases, self._one_case = cases[..., None], one_case
        sums, every = self._cases * rows.reshape(*cases.shape, -1), range(cases.ndim)
        mean = sums.sum(axis=tuple(every)) / cases.sum()

        def explained(k: int) -> float:
            """The sum of squares between the parent's states, for each degree of freedom."""
            others = tuple(axis for axis in every if axis != k)
            counts, totals = self._cases.sum(axis=others), sums.sum(axis=others)
            used = counts[:, 0] > 0
            squares = ((totals[used] - counts[used] * mean) ** 2 / counts[used]).sum()
            return float(squares / max(used.sum() - 1, 1))

        self._order = sorted(every, key=explained)

    def __call__(self, rows: Floats) -> Floats:
        """(configurations, numbers) each configuration's average of the rows, given all parents but one."""
        shape = (*self._cases.shape[:-1], rows.shape[1])
        levels = [(self._cases, self._cases * rows.reshape(shape))]
        for k in self._order:
            cases, sums = levels[-1]
            levels.append((cases.sum(axis=k, keepdims=True), sums.sum(axis=k, keepdims=True)))
        average = levels[-1][1] / levels[-1][0]
        for cases, sums in levels[-2:0:-1]:
            average = (sums + self._one_case * average) / (cases + self._one_case)
        return np.broadcast_to(average, shape).reshape(rows.shape)
