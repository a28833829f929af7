"""A fit's standard errors: what they are made from, and which numbers have none."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pgm_engine.arrays import Flags, Floats
from pgm_engine.cpds import CPD
from pgm_engine.cpds.parametrisation import DEGENERATE, FIXED, UNIDENTIFIED, Notes
from pgm_engine.cpds.stationary import StationaryTable
from pgm_engine.errors import PGMError
from pgm_engine.graph.union_find import UnionFind
from pgm_engine.learning import em
from pgm_engine.learning.information import Information
from pgm_engine.model import Model
from pgm_engine.model.parameter_sets import ParameterSet

if TYPE_CHECKING:
    from pgm_engine.learning.procedure import DataSummary, Settings
    from pgm_engine.learning.steps import EStep


class Source(NamedTuple):
    """A fit's data, and how it was used."""

    data: DataSummary
    plan: Callable[[Any], EStep]
    settings: Settings
    blank: Callable[[ParameterSet], CPD]
    """A set's CPD with only what the fit had to keep."""


class Errors(NamedTuple):
    """For the numbers (k, q) of one set, as `numbers` lists them."""

    deviations: Floats
    """NaN where there is a note."""
    notes: Notes


@dataclass(eq=False)
class Optimum:
    """Where a fit ended. It pickles with the errors that have been worked out, and without its `source`."""

    model: Model
    cpds: Mapping[str, CPD]
    """As EM left them, which for a regression is about the middle of its covariates."""
    statistics: Mapping[str, Floats]
    priors: Mapping[str, Any]
    degenerate: Mapping[str, Flags]
    weight_scale: float
    whole: frozenset[str]
    """The variables that have a value in every row."""
    soft: frozenset[str]
    """Those that have virtual evidence."""
    source: Source | None
    known: dict[str, Errors] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in self.__dataclass_fields__} | {"source": None}

    @cached_property
    def sets(self) -> dict[str, ParameterSet]:
        return {p.key: replace(p, given=self.cpds[p.key]) for p in self.model.parameter_sets()}

    @cached_property
    def groups(self) -> dict[str, int]:
        """A number for each set whose statistics depend on unseen values. Those that share none differ.

        The likelihood of any other set is a factor of its own, as in complete data.
        """
        if self.model.kind == "hierarchical":
            return dict.fromkeys(self.sets, 0)
        nodes = self.model.nodes
        # A missing value that is nobody's parent sums out, unless something else tells of it.
        telling = {arc.name for node in nodes.values() for arc in node.parents} | self.soft
        telling |= {name for name, node in nodes.items() if node.ends or node.static}
        # A stationary start ties a table's rows together, as unseen states would.
        chains = {name for name, node in nodes.items() if isinstance(node.cpd, StationaryTable)}
        joining, groups = (telling - self.whole) | chains, UnionFind()
        unseen: dict[str, str] = {}
        for key, p in self.sets.items():
            family = [*p.variables, *(arc.name for v in p.variables for arc in nodes[v].parents)]
            if names := [name for name in family if name in joining]:
                groups.union(names)
                unseen[key] = names[0]
        places = {name: k for k, name in enumerate(nodes)}
        return {key: places[groups.find(name)] for key, name in unseen.items()}

    def require_source(self) -> Source:
        if self.source is None:
            raise PGMError(
                "this needs the data, which a pickled fit leaves behind. Call summary() before pickling, or "
                "fit the fitted model to the data again"
            )
        return self.source

    def errors(self) -> dict[str, Errors]:
        """By set."""
        if not self.known:
            self.known = self._errors()
        return self.known

    def _errors(self) -> dict[str, Errors]:
        cpds = {key: p.given.differentiable() for key, p in self.sets.items()}
        statistics, measured = self.statistics, [key for key in self.priors if not self.is_counted(key)]
        if measured:
            source = self.require_source()
            problem = self.problem(source.plan(source.settings.memory_limit))
            statistics = self._expect_again(problem, cpds)
        local = {
            k: cpds[k].parametrisation(statistics[k], prior, self.weight_scale)
            for k, prior in self.priors.items()
        }
        for key, flags in self.degenerate.items():
            local[key].information[flags.ravel()] = 0
        if measured:
            information = Information(
                {key: local[key] for key in measured}, self.groups, source.settings.memory_limit
            )
            information.measure(
                lambda moved: em.evaluate(problem, cpds | moved).statistics,
                statistics,
                source.settings.progress,
            )
        errors = {}
        for key, p in self.sets.items():
            if p.fixed:
                deviations = np.full(numbers(p, p.given).shape, np.nan)
            elif self.is_counted(key):
                deviations = local[key].complete_errors()
            else:
                deviations = information.errors(key, partial(numbers, p))
            notes = np.full(deviations.shape, FIXED) if p.fixed else self._notes(p, local[key].notes)
            notes = np.where((notes == "") & ~(deviations > 0), UNIDENTIFIED, notes)
            errors[key] = Errors(np.where(notes == "", deviations / self.weight_scale**0.5, np.nan), notes)
        return errors

    def _expect_again(self, problem: em.Problem, cpds: dict[str, CPD]) -> dict[str, Floats]:
        """The statistics at the fit, if its data is still there."""
        try:
            return em.evaluate(problem, cpds).statistics
        except Exception as error:  # Dask has many ways to say that its workers have gone
            if isinstance(error, PGMError) or not self.require_source().data.remote:
                raise
            raise PGMError(
                "the fit's data cannot be reached; call summary() while its Dask client is open"
            ) from error

    def is_counted(self, key: str) -> bool:
        """Whether a set's statistics are plain counts, so that its errors need no E-step."""
        return key not in self.groups and self.sets[key].given.one_step

    def problem(self, step: EStep) -> em.Problem:
        source, sets = self.require_source(), list(self.sets.values())
        data, tol = source.data, source.settings.tol
        return em.Problem(
            sets, self.priors, step.expect, data.observations, data.complete, tol, self.weight_scale
        )

    def _notes(self, p: ParameterSet, own: Mapping[str, Notes]) -> Notes:
        collapsed, parts = self.degenerate.get(p.key, np.array(False)).reshape(-1, 1), []
        for name, _, values, _ in p.given.estimates(p.own):
            notes = np.broadcast_to(own.get(name, "") if name in p.given.free else FIXED, values.shape)
            parts.append(np.where(collapsed & (notes != FIXED), DEGENERATE, notes))
        return np.hstack(parts)


def numbers(p: ParameterSet, cpd: CPD) -> Floats:
    """(k, q) all of a CPD's estimates, side by side."""
    return np.hstack([part.values for part in cpd.estimates(p.own)])
