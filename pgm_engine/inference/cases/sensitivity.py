"""How a posterior depends on the numbers in the tables.

P(state, evidence) is linear in any one entry as its row moves with it (Castillo, Gutiérrez and Hadi, 1997).
Derivatives at the present values therefore give the exact effect of a change of any size.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.data.evidence import Findings, Given, read_findings
from pgm_engine.display import Displayed
from pgm_engine.errors import ModelError, PGMError, unknown, whole_number
from pgm_engine.inference.cases.derivatives import table_gradient
from pgm_engine.inference.cases.entries import Entries, Entry
from pgm_engine.inference.cases.inputs import given_inputs
from pgm_engine.inference.cases.question import Question
from pgm_engine.inference.cases.targets import check_state, one_target, target_state
from pgm_engine.inference.results import UnknownKeyError
from pgm_engine.lowering.factors import Factors
from pgm_engine.model import Model
from pgm_engine.model.diagram import chance_network

_NOISE = 1e-12
_ENTRY_BYTES = 130
"""For each table entry, enough for the derivatives and for ranking them."""


class Swing(NamedTuple):
    """An entry, and the posterior when the entry's odds are `lowered` and `raised` by some factor."""

    entry: Entry
    derivative: float
    lowered: float
    raised: float


class Flip(NamedTuple):
    """The `value` of an entry past which `state` becomes the most probable."""

    entry: Entry
    value: float
    state: str

    def __str__(self) -> str:
        change = f"from {self.entry.value:.4g} to {self.value:.4g}"
        return f"{self.state!r} takes the lead if {self.entry} goes {change}"


class Sensitivity(Mapping[str, Floats], Displayed):
    """A mapping from each table node to the derivatives of `probability`, shaped as the node's table.

    A noisy node's are shaped as its `links`: a row for each state of each parent, and last the leak.
    """

    def __init__(
        self, model: Model, target: str, state: object, findings: Findings, memory_limit: float | None
    ) -> None:
        self._case = model, findings
        factors, findings = given_inputs(model.derived(Factors), findings, [target], memory_limit)
        self._variable = v = factors.index[target]
        self._question = question = Question(factors, findings, (v,), memory_limit, varied=(v,), fold=False)
        entries = sum(table.size for table in factors.tables.values())
        entries += sum(cpd.links.size for cpd in factors.noisy.values())
        question.require(_ENTRY_BYTES * entries, f"the sensitivity to {entries:,} entries")
        self._entries = factors.model.derived(Entries)
        self._log_evidence, self._posterior = self._ask(question)
        self._code = code = target_state(factors, target, state, self._posterior)
        self.target, self.state = target, factors.model.states[target][code]
        self.titles = model.titles
        self.probability: float = self._posterior.item(code)
        """P(target = state | evidence)"""
        # The quotient rule as one weighted sum: (1 - p) d P(state, e) - p d P(other states, e), over P(e).
        weights = self._posterior.copy()
        weights[code] = 0
        rest = weights.sum()
        weights[:] = -self.probability
        weights[code] = rest
        self._derivatives = self._slopes(weights)
        self._derivatives.flags.writeable = False

    def top(self, n: int = 10, factor: float = 2.0) -> list[Swing]:
        """The `n` entries that move the posterior most as their odds are divided and multiplied by `factor`.

        Each row of a table is listed once, by its strongest entry. An entry of 0 or 1 stays where it is.
        """
        n, entries = whole_number(n, "n", 1), self._entries
        if not isinstance(factor, int | float) or not 1 < factor <= 1e6:
            raise PGMError(f"factor must be a number above 1, and at most a million, not {factor!r}")
        values, evidence = entries.values, self._slopes(np.ones(len(self._posterior)))
        odds = np.array([[1 / factor], [factor]])
        changes = values * (1 - values) * (odds - 1) / (1 - values + odds * values)
        # For a shared entry this is only an estimate, whose P(evidence) must be kept above zero.
        growth = np.maximum(1 + evidence * changes, odds.min())
        moved = self.probability + self._derivatives * changes / growth
        widths = np.abs(moved[1] - moved[0])
        strongest = np.maximum.reduceat(widths, entries.bounds[:-1])
        swings = []
        for row in np.argsort(-strongest, kind="stable")[:n]:
            if strongest[row] > _NOISE * self.probability:
                first, end = entries.bounds[row : row + 2]
                number = int(first + np.argmax(widths[first:end] >= strongest[row] * (1 - 1e-9)))
                ends = moved[:, number].clip(0, 1).tolist()
                if entries.shared[number]:
                    ends = [self._under(number, values[number] + change) for change in changes[:, number]]
                swings.append(Swing(entries.entry(number), self._derivatives.item(number), *ends))
        return sorted(swings, key=lambda swing: -abs(swing.raised - swing.lowered))

    def smallest_flip(self) -> Flip | None:
        """The least change to one entry that makes another state the most probable, if any does."""
        entries, posterior = self._entries, self._posterior
        leader, units = int(posterior.argmax()), np.eye(len(posterior))
        evidence, flips = self._slopes(np.ones(len(posterior))), []
        for rival in set(range(len(posterior))) - {leader}:
            closing = self._slopes(units[rival] - units[leader])
            numbers = np.flatnonzero(np.abs(closing) > _NOISE)
            if (shared := numbers[entries.shared[numbers]]).size:
                raise ModelError(
                    f"the table of {entries.entry(shared[0]).node!r} is shared, so a change to it acts more "
                    "than once and the smallest flip has no closed form"
                )
            changes = (posterior[leader] - posterior[rival]) / closing[numbers]
            room = np.where(closing[numbers] > 0, 1 - entries.values[numbers], entries.values[numbers])
            # At the very end of an entry's range the two can only tie, or both become impossible.
            inside = (np.abs(changes) < room * (1 - _NOISE)) & (1 + evidence[numbers] * changes > _NOISE)
            if inside.any():
                sizes = np.where(inside, np.abs(changes), np.inf)
                k = np.argmax(sizes <= sizes.min() * (1 + _NOISE))
                flips.append((sizes[k], int(numbers[k]), float(changes[k]), rival))
        if not flips:
            return None
        _, number, change, rival = min(flips)
        entry = entries.entry(number)
        return Flip(entry, entry.value + change, entries.model.states[self.target][rival])

    def __getitem__(self, name: str) -> Floats:
        places = self._entries.places
        if name not in places:
            raise UnknownKeyError("this result has an " + unknown("table", name, places))
        cells, shape = places[name]
        return self._derivatives[cells].reshape(shape)

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries.places)

    def __len__(self) -> int:
        return len(self._entries.places)

    def __reduce__(self) -> tuple[object, ...]:
        model, findings = self._case
        return Sensitivity, (model, self.target, self.state, findings, self._question.memory_limit)

    def __repr__(self) -> str:
        lines = [f"  {s.entry} = {s.entry.value:.4g}: derivative {s.derivative:.4g}" for s in self.top(5)]
        return "\n".join([f"Sensitivity of P({self.target}={self.state}) = {self.probability:.4g}", *lines])

    def _ask(self, question: Question) -> tuple[float, Floats]:
        v, starts = self._variable, question.factors.starts
        log_evidence, row = question.posteriors([v])
        posterior = row[starts[v] : starts[v + 1]]
        return log_evidence, posterior / posterior.sum()

    def _slopes(self, weights: Floats) -> Floats:
        """(entries,) the derivatives of the sum of weights * P(state, evidence), over P(evidence)."""
        gradient = table_gradient(self._question, self._variable, weights, self._log_evidence)
        return self._entries.slopes(self._question, gradient)

    def _under(self, number: int, value: float) -> float:
        """The posterior with one entry changed, by a query of its own."""
        factors, old = self._entries.changed(number, value).derived(Factors), self._question
        question = Question(factors, old.findings, [self._variable], old.memory_limit)
        return self._ask(question)[1].item(self._code)


def sensitivity(
    model: Model,
    target: str,
    state: object = None,
    evidence: Given = None,
    *,
    likelihood: Given = None,
    do: Given = None,
    memory_limit: float | None = None,
) -> Sensitivity:
    """The derivative of P(target = state | evidence) by every table entry.

    The rest of an entry's row moves in proportion, or equally where it is all 0. Nodes that share a table
    each get the derivative by the shared entry.

    Args:
        model: A Bayesian network.
        target: The name of a discrete variable.
        state: The target's state; by default, the most probable.
        evidence: {name: a label, a list of labels ("one of these"), or a continuous node's value}.
        likelihood: {name: a weight for each state}, which is virtual evidence.
        do: {name: the value that an intervention gives it}.
        memory_limit: The most bytes to use; by default, half of the machine's memory.

    Returns:
        A `Sensitivity`, which maps each table node to derivatives shaped as its table.

    Raises:
        ModelError: The model is of another kind, or lacks parameters.
        DataError: A name or a value does not fit the model.
        ImpossibleEvidenceError: The evidence has probability zero.
        TooLargeError: The job cannot fit in `memory_limit`, or would pass the `time_limit`.

    >>> import pgm_engine as pgm
    >>> pgm.sensitivity(pgm.example("asia"), "lung", "yes")["smoke"].round(2)
    array([ 0.09, -0.09])
    """
    factors = chance_network(model, target, evidence).derived(Factors)
    if not factors.directed:
        raise ModelError("sensitivity moves entries within conditional tables, and a Markov network has none")
    check_state(state)
    name, findings = one_target(factors, target), read_findings(factors.vocabulary, evidence, likelihood, do)
    return Sensitivity(factors.model, name, state, findings, memory_limit)
