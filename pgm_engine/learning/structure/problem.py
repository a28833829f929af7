"""A raw table and the options of a structure search, made ready to search and to fit."""

from __future__ import annotations

import math
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints
from pgm_engine.chance import generator
from pgm_engine.cpds.priors import BDeu
from pgm_engine.data.dataset import Dataset
from pgm_engine.data.labels import Matcher
from pgm_engine.data.reader import ExperimentReading
from pgm_engine.data.source import Data
from pgm_engine.errors import Argument, DataError, PGMError, TooLargeError, one_of, whole_number
from pgm_engine.learning.priors import Priors
from pgm_engine.learning.procedure import Settings, fit_coded, summarise
from pgm_engine.learning.result import Fit
from pgm_engine.learning.structure.completion import completed, completion_bytes
from pgm_engine.learning.structure.constraints import Arcs, Constraints, Graph, Knowledge, Tiers, check_tree
from pgm_engine.learning.structure.discretise import discretise
from pgm_engine.learning.structure.family_scores import CompleteRows, FamilyScores
from pgm_engine.learning.structure.graph_fit import GraphFit, StructureFit
from pgm_engine.learning.structure.kinds import Kind
from pgm_engine.learning.structure.raw_table import Bins, Count, RawTable, read_table
from pgm_engine.learning.structure.search import search
from pgm_engine.learning.structure.steps_as_rows import with_past
from pgm_engine.learning.structure.structural_em import cheeseman_stutz, structural_em
from pgm_engine.learning.structure.trees import best_tree
from pgm_engine.model import Network
from pgm_engine.model.network import DirectedModel
from pgm_engine.model.node import FIRST, Parent
from pgm_engine.resources import require_memory

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Score = Literal["bic", "aic", "bdeu"]
Method = Literal["search", "chow_liu", "tan"]

_MOST_SWEEP = 2e7
"""The most steps times joint states for which a dynamic model's gaps are summed over exactly."""
_FEWEST_PAIRS = 0.05
"""If a smaller share of the rows are one step apart, the times are too uneven to show the step."""


class Completion(NamedTuple):
    """The table's rows or steps, with their gaps filled."""

    rows: Dataset
    origins: Ints
    """(rows,) each one's row or step in the data. One with gaps has several draws, which share its weight."""
    arcs: Flags | None = None
    """The graph that structural EM found, if there were gaps."""


class StructureProblem:
    """The arguments are those of `learn_structure`. A graph is a matrix (child, parent) over `variables`."""

    def __init__(
        self,
        data: Data,
        score: Score,
        method: Method,
        target: str | None,
        kinds: Mapping[str, Kind] | None,
        bins: Bins,
        required: Arcs,
        forbidden: Arcs,
        tiers: Tiers | None,
        start: Graph | None,
        max_parents: int | None,
        tabu: int,
        restarts: int,
        cases: float,
        prior: Priors,
        weights: str | ArrayLike | None,
        seed: int | None,
        memory_limit: float | None,
        reading: ExperimentReading,
    ) -> None:
        _check_options(score, method, target)
        self.score, self.method, self.cases = score, method, float(BDeu(cases).cases)
        self.tabu, self.restarts = whole_number(tabu, "tabu", 0), whole_number(restarts, "restarts", 1)
        self.prior, self.rng = prior, generator(seed)
        table = read_table(data, kinds, bins, weights, reading, memory_limit)
        self.nodes, self.data, self.blanked = table.nodes, table.data, table.blanked
        if self.data.weights is not None:  # shares would count as a single case, and switch off the penalty
            self.data.weights = (
                self.data.weights * summarise(Network.unchecked(self.nodes), self.data).weight_scale
            )
        self.dynamic = self.data.bounds is not None
        # The table and the search's copy. Steps are copied again, with the step before.
        size = (self.data.codes.nbytes + 8 * len(self.data) * len(self.data.values)) * (
            7 if self.dynamic else 2
        )
        memory_limit = require_memory(size, memory_limit, f"a table of {len(self.data):,} rows")
        self.variables = [Parent(name, lag) for lag in range(1 + self.dynamic) for name in self.nodes]
        """The columns, and then for sequences those of the step before."""
        if self.dynamic:
            _check_sequences(list(self.nodes), self.data, method, reading)
        target = None if target is None else Matcher(self.nodes).name(target, "column")
        self.target = None if target is None else self.variables.index(Parent(target))
        knowledge = Knowledge.read(self.variables, required, forbidden, tiers)

        if uncut := self._columns_to_bin(table, knowledge, max_parents, memory_limit):
            self.nodes, self.data = discretise(self.nodes, self.data, uncut, target, memory_limit)
        self.kinds = table.kinds | dict.fromkeys(uncut, "binned")
        self.cards = [len(self.nodes[v.name].states) for v in self.variables]
        """(variables,) with 0 for a measurement."""
        self.rules = knowledge.constraints(self.cards, max_parents)
        self.ruled_out = knowledge.forbidden | knowledge.backward
        """The arcs that are known not to exist. The rules also bar those that no family can hold."""
        self.start = knowledge.start(start, self.cards, self.rules)
        if method != "search":
            check_tree(self.variables, self.rules, self.target)
        self._steps = with_past(self.data)
        self._first = self.data.steps() == 0 if self.dynamic else None
        if self._gappy:
            memory_limit = require_memory(completion_bytes(self._steps), memory_limit, "completing the rows")
        self.settings = Settings(seed=seed, memory_limit=memory_limit)

    def best_graph(self) -> Flags:
        """By a search, or with gaps by structural EM."""
        arcs = self.completion.arcs
        return self.search(self.scores(self.rows()[0]), self.start, self.rng) if arcs is None else arcs

    def rows(self) -> tuple[CompleteRows, Ints]:
        """What a search scores, and (rows,) the row or the step of the data from which each comes."""
        rows, origins, _ = self.completion
        if self._first is None:
            return self._complete(rows), origins
        later = np.flatnonzero(self._informs[origins])
        return self._complete(rows.take(later)), origins[later]

    def reweighted(self, weights: Floats, rng: np.random.Generator) -> StructureProblem:
        """For `best_graph`: the same problem with other weights on its rows or steps."""
        other = copy(self)
        other._steps, other.rng = replace(self._steps, weights=weights), rng
        vars(other).pop("completion", None)
        return other

    def scores(self, rows: CompleteRows) -> FamilyScores:
        score = self.score if self.method == "search" else "likelihood"
        return FamilyScores(rows, score, self.cases, self.settings.memory_limit)

    def search(
        self,
        scores: FamilyScores,
        start: Flags,
        rng: np.random.Generator,
        rules: Constraints | None = None,
        restarts: int | None = None,
    ) -> Flags:
        if self.method != "search":
            return best_tree(scores, rules or self.rules, self.target)
        return search(scores, rules or self.rules, start, self.tabu, restarts or self.restarts, rng)

    def fit(self, arcs: Flags) -> StructureFit:
        """The graph's model. The `prior` takes the place of the smoothing, for the nodes that it is for."""
        (rows, origins, _), prior = self.completion, self.prior
        first = None if self._first is None else self._first[origins]
        graph = GraphFit(self.nodes, self.variables, arcs, rows, self.settings.memory_limit, first)
        data, settings, about = self.data, self.settings, {"kinds": self.kinds, "blanked": self.blanked}
        if self._gappy and (prior is not None or self._is_tractable(graph.model)):
            try:
                plain = fit_coded(graph.model, data, graph.priors(smooth=False), settings)
                fitted = fit_coded(plain.model, data, graph.priors_beside(prior), settings)
                return StructureFit.of(fitted, maximum=plain.log_likelihood, **about)
            except PGMError:  # no engine sums over a gap in a measurement and in the state that switches it
                if prior is not None or not self.dynamic:
                    raise
        figures = graph.figures() | about
        if prior is not None:
            fitted = fit_coded(graph.model, data, graph.priors_beside(prior), settings)
            return StructureFit.of(fitted, maximum=figures["maximum"], **about)
        return StructureFit.deferring(
            lambda: fit_coded(graph.model, data, graph.priors(smooth=True), replace(settings, max_iter=0)),
            observations=float(len(rows) if rows.weights is None else rows.weights.sum()),
            approximate=self._gappy,
            **figures,
        )

    @cached_property
    def completion(self) -> Completion:
        """With gaps, this runs structural EM."""
        if not self._gappy:
            return Completion(self._steps, np.arange(len(self._steps)))
        # A step and the one before are taken as a row of one network, so the earlier needs arcs of its own.
        variables, past = [Parent(str(v)) for v in self.variables], slice(len(self.nodes), None)
        nodes = {str(v): self.nodes[v.name] for v in self.variables}
        rules = self.rules._replace(allowed=self.rules.allowed.copy())
        rules.allowed[past, past] = self.rules.allowed[: past.start, : past.start] if self.dynamic else False
        limit, steps = self.settings.memory_limit, self._steps

        def improve(rows: Dataset, arcs: Flags) -> Flags:
            # There are four rounds or more, and each goes on from the last.
            return self.search(
                self.scores(self._complete(rows)), arcs, self.rng, rules, -(-self.restarts // 4)
            )

        try:
            arcs, model = structural_em(
                steps.take(np.flatnonzero(self._informs)) if self.dynamic else steps,
                self.start,
                lambda arcs, rows: GraphFit(nodes, variables, arcs, rows, limit),
                improve,
                self._merit,
                self.settings,
                self.rng,
            )
            seen = np.flatnonzero(self.data.observed_rows())
            rows, origins = completed(model, steps.take(seen), self.rng, limit)
        except TooLargeError as error:
            raise TooLargeError(
                error, " A lower ", Argument("max_parents"), " gives a narrower graph."
            ) from None
        return Completion(rows, seen[origins], arcs & self.rules.allowed)

    @cached_property
    def _gappy(self) -> bool:
        return bool(self.data.gappy) or any(math.isnan(x.sum()) for x in self.data.values.values())

    @cached_property
    def _informs(self) -> Flags:
        """(steps,) whether one has a value, and a step before it."""
        return np.asarray(self.data.observed_rows() & (self.data.steps() > 0))

    def _columns_to_bin(
        self, table: RawTable, knowledge: Knowledge, max_parents: int | None, memory_limit: float
    ) -> dict[str, Count]:
        """Those that the user asked for, and each measurement that has to be a category's parent."""
        uncut = dict(table.uncut)
        while True:
            discrete = np.array([self.nodes[v.name].discrete or v.name in uncut for v in self.variables])
            causes = knowledge.causes_of(discrete) & ~discrete
            if self.dynamic and discrete.any() and not discrete.all():
                free = ~discrete & [v.name not in table.chosen for v in self.variables]
                causes |= self._lagged_causes(knowledge, max_parents, discrete, free, memory_limit)
            if self.target is not None:
                causes[self.target] |= discrete.any() and not discrete[self.target]
            if not (new := {self.variables[v].name for v in causes.nonzero()[0]}.difference(table.chosen)):
                return uncut
            uncut |= dict.fromkeys(sorted(new), "auto")

    def _lagged_causes(
        self, known: Knowledge, max_parents: int | None, discrete: Flags, free: Flags, memory_limit: float
    ) -> Flags:
        """(variables,) for each category, the `free` measurement of the step before that adds most, if any.

        Within a step the arc could point the other way, but not across steps. Measurements are cut in three
        for this test, and only pairs of steps with no gap count.
        """
        nodes, data = discretise(
            self.nodes, self.data, dict.fromkeys(self.data.values, 3), None, memory_limit
        )
        steps, cards = with_past(data), [len(nodes[v.name].states) for v in self.variables]
        steps = steps.take(np.flatnonzero((steps.codes >= 0).all(axis=0)))
        rules = known.constraints(cards, max_parents)
        candidates = rules.allowed & discrete[:, None] & free & [v.lag > 0 for v in self.variables]
        if not (len(steps) and candidates.any()):
            return np.zeros_like(free)
        scores = FamilyScores(self._complete(steps, cards), "bic", 0, memory_limit)
        among = rules._replace(allowed=rules.allowed & discrete & discrete[:, None])
        arcs = search(scores, among, rules.required, 0, 1, generator(0))
        scores.of(arcs, np.arange(len(arcs)), toggled := np.empty(arcs.shape))
        gains = np.where(candidates, toggled - toggled.diagonal()[:, None], -np.inf)
        # The best of many candidates also pays for being chosen.
        best = gains.argmax(axis=1)[gains.max(axis=1) > math.log(candidates.sum())]
        return np.isin(np.arange(len(free)), best)

    def _complete(self, rows: Dataset, cards: list[int] | None = None) -> CompleteRows:
        codes = rows.codes[[rows.columns[v] for v in self.variables if v in rows.columns]]
        values = np.array([rows.values[v][:, 0] for v in self.variables if v in rows.values])
        intervened = np.full(len(rows), -1) if rows.intervened else None
        for v, name in enumerate(self.nodes):
            if intervened is not None and name in rows.intervened:
                intervened[rows.intervened[name]] = v
        return CompleteRows(
            cards or self.cards, codes.T, values.reshape(-1, len(rows)).T, rows.weights, intervened
        )

    def _merit(self, fitted: Fit) -> float:
        if self.method != "search":
            return fitted.log_likelihood
        if self.score == "bdeu":
            return cheeseman_stutz(fitted, self.cases)
        return -fitted.bic if self.score == "bic" else -fitted.aic

    def _is_tractable(self, model: DirectedModel) -> bool:
        carried = {p.name for node in model.nodes.values() for p in node.parents if p.lag}
        return (
            len(self.data) * math.prod(len(model.states[v]) or 1 for v in carried) <= _MOST_SWEEP
            or not carried
        )


def _check_options(score: str, method: str, target: str | None) -> None:
    one_of(score, "score", ("bic", "aic", "bdeu"))
    one_of(method, "method", ("search", "chow_liu", "tan"))
    if (method == "tan") != (target is not None):
        raise PGMError(
            Argument("method", "tan"),
            " needs a target, which is the class column, and no other method takes one",
        )


def _check_sequences(names: list[str], data: Dataset, method: str, reading: ExperimentReading) -> None:
    if method != "search":
        raise PGMError(Argument("method", method), " is for independent rows, and these are sequences")
    for name in names:
        if Parent.parse(name).lag or (name.endswith(FIRST) and name.removesuffix(FIRST) in names):
            raise DataError(f"the column {name!r} has the name of another's step; rename it", column=name)
    seen = data.observed_rows()
    sequences = np.cumsum(data.steps() == 0)[seen]
    gaps = np.diff(seen.nonzero()[0])[sequences[1:] == sequences[:-1]]
    if not (pairs := int((gaps == 1).sum())):
        raise DataError("no sequence has values at two steps in a row, so the data shows no change")
    if pairs < _FEWEST_PAIRS * len(gaps) and reading.get("time") is not None and reading.get("step") is None:
        raise DataError(
            f"arcs are learned from rows one step apart, and only {pairs:,} of {len(gaps):,} pairs are, as a "
            "step is the least gap between times. Give a longer ",
            Argument("step"),
            ", or take each row as a step by leaving out ",
            Argument("time"),
        )
