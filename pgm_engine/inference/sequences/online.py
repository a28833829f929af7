"""Filtering a stream, one step at a time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pgm_engine.arrays import MISSING, Floats
from pgm_engine.data.dataset import Dataset, stack
from pgm_engine.data.evidence import Findings, Given, read_findings
from pgm_engine.data.labels import Vocabulary
from pgm_engine.errors import DataError, ImpossibleEvidenceError, unknown
from pgm_engine.inference.dynamic.base import Marginals, SequenceEngine, newest_answer
from pgm_engine.inference.dynamic.choice import bound_engine, choose_form, stream_engines
from pgm_engine.inference.dynamic.memory import Load
from pgm_engine.inference.results import Distribution, Moments, Posterior, UnknownKeyError
from pgm_engine.inference.zeros import learned_zero_advice
from pgm_engine.lowering.givens import given_nodes, with_static_inputs
from pgm_engine.lowering.relevance import is_seen
from pgm_engine.model import Model

_ONE_STEP = np.arange(2)


class _Step(NamedTuple):
    """What an engine makes of one step."""

    engine: SequenceEngine
    data: Dataset
    """The step, after any that the engine looks back on."""
    log_p: float
    belief: Any
    marginals: Marginals


class OnlineFilter:
    """The belief about a dynamic model's newest step, in constant memory. It can be pickled and resumed.

    Args:
        model: A dynamic or hierarchical model.
        engine: "hmm", "junction_tree", "kalman", or by default "auto", the cheapest that can answer.
        memory_limit: The most bytes to use; by default, half of the machine's memory.

    Raises:
        ModelError: The model is of another kind, or lacks parameters.
        TooLargeError: The job does not fit in `memory_limit`.

    >>> import pgm_engine as pgm
    >>> weather = pgm.OnlineFilter(pgm.example("umbrella"))
    >>> [round(weather.update({"umbrella": seen})["rain"]["yes"], 3) for seen in ("yes", "yes", None)]
    [0.818, 0.883, 0.653]
    """

    def __init__(self, model: Model, *, engine: str = "auto", memory_limit: float | None = None) -> None:
        self.model, self.memory_limit = model, memory_limit
        self.steps = 0
        self.log_likelihood = 0.0
        """Of all the evidence so far."""
        self._beliefs: dict[str, Any] = dict.fromkeys(stream_engines(model, engine, memory_limit))
        """For each engine that has taken all the steps so far."""
        self._past: Dataset | None = None
        """The last steps, as far back as a parent lies, if the model is not plain."""

    @property
    def engine(self) -> str:
        """The one that gives the answers."""
        return next(iter(self._beliefs))

    def update(self, evidence: Given = None, *, likelihood: Given = None, do: Given = None) -> Posterior:
        """Take one step, with whatever is seen of it, and return its posteriors.

        `log_evidence` is of all the evidence so far. Evidence that is refused leaves the filter unchanged.
        A static input comes with the first step, and any other with each step that depends on it.
        """
        findings = read_findings(self.model.derived(Vocabulary), evidence, likelihood, do)
        steps: dict[str, _Step] = {}
        for k, name in enumerate(self._beliefs, 1):
            try:
                steps[name] = self._advance(name, findings)
            except DataError:  # an engine that cannot bridge a gap leaves the stream to the other
                if k == len(self._beliefs) and not steps:
                    raise
        engine, data, log_p, _, marginals = next(iter(steps.values()))
        is_first = not self.steps
        self._beliefs = {name: step.belief for name, step in steps.items()}
        self.steps += 1
        self.log_likelihood += log_p
        if engine.looks_back:
            reach = max(1, *(node.lag for node in self.model.nodes.values()))
            self._past = replace(data.take(np.arange(len(data))[-reach:]), where=str)

        def answer(name: str) -> Floats:
            return np.asarray(newest_answer(engine, data, is_first, marginals, name)[0])

        return _StepPosterior(self.model, answer, self.log_likelihood, findings)

    def _advance(self, engine_name: str, findings: Findings) -> _Step:
        """The next step on one engine, or a refusal. It leaves the filter unchanged."""
        known = findings.hard | findings.do
        data = Dataset(
            {name: row for row, name in enumerate(known)},
            np.array(list(known.values()), dtype=np.int32).reshape(-1, 1),
            {name: values[None] for name, values in findings.values.items()},
            str,
            bounds=_ONE_STEP,
            soft={name: weights[None] for name, weights in findings.soft.items()},
        )
        engine, cut = self._engine(engine_name, findings, data), [*findings.do, *findings.set_values]
        if engine.looks_back:
            data = self._window(data, findings)
        engine, before = engine.streaming(cut, len(data) - 1), self._beliefs[engine_name]
        step = _Step(engine, data, *engine.advance(data, before))
        if step.log_p > -np.inf and not findings.contradicted:
            return step

        def is_possible(model: Model) -> bool:
            belief = np.logaddexp(before, -700) if isinstance(before, np.ndarray) else before
            other = bound_engine(model, engine_name).streaming(cut, len(data) - 1)
            return other.advance(data, belief)[0] > -np.inf

        described = findings.describe(self.model.derived(Vocabulary)) or "the model cannot take another step"
        advice = "" if findings.contradicted else learned_zero_advice(self.model, is_possible)
        raise ImpossibleEvidenceError(
            f"step {self.steps} has probability zero, given the steps before it: {described}{advice}",
            findings=tuple(findings.names),
        )

    def _window(self, step: Dataset, findings: Findings) -> Dataset:
        """The new step after those that it looks back on, with the numbers that `do` sets."""
        step.values |= {name: values[None] for name, values in findings.set_values.items()}
        for node in (node for node in self.model.derived(given_nodes) if node.role == "input"):
            name = node.name
            if name in findings.soft:
                raise DataError(f"the input {name!r} takes one state, and no likelihood", column=name)
            if node.static and not self.steps and not is_seen(step, name)[0]:
                raise DataError(f"step 0: the input {name!r} is static, so give it now", column=name)
        before = len(self._past or ())
        first = self.steps - before
        window = stack([self._past, step] if self._past else [step], lambda row: f"step {first + row}")
        window.bounds = np.array([0, before + 1])
        window.soft = {name: np.pad(logs, ((before, 0), (0, 0))) for name, logs in step.soft.items()}
        return with_static_inputs(self.model, window)

    def _engine(self, engine_name: str, findings: Findings, step: Dataset) -> SequenceEngine:
        engine = bound_engine(self.model, engine_name)
        for name in findings.do.keys() & engine.leaves.keys():  # setting a leaf says nothing about the rest
            step.codes[step.columns[name]] = MISSING
        if not findings.do.keys() - engine.leaves.keys():
            return engine
        if self.model.kind == "hierarchical":
            raise DataError("a hierarchical model's hidden state cannot be set by an intervention")
        return choose_form(self.model, engine_name, Load(), self.memory_limit).bind(
            self.model.keyed_cpds, findings.do
        )

    def __repr__(self) -> str:
        return f"<OnlineFilter after {self.steps:,} steps; log-likelihood {self.log_likelihood:,.3f}>"


class _StepPosterior(Posterior):
    """Works out each variable's answer only when it is read."""

    __slots__ = ("_answer", "_model")

    def __init__(
        self, model: Model, answer: Callable[[str], Floats], log_evidence: float, findings: Findings
    ) -> None:
        names: Any = model.nodes
        super().__init__(names, np.empty(0), log_evidence, findings)
        self._model, self._answer = model, answer

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise UnknownKeyError(unknown("variable", name, self))
        node, findings = self._model.nodes[name], self.findings
        if node.discrete:
            row = (
                np.eye(1, len(node.states), findings.do[name])[0]
                if name in findings.do
                else self._answer(name)
            )
            return Distribution(name, self._model.derived(Vocabulary).states[name], row, node.label)
        if name in findings.set_values:
            mean, variance = findings.set_values[name], np.zeros(len(node.data_columns))
        else:
            mean, variance = np.split(self._answer(name), 2)
        if node.columns:
            return Moments(name, mean, variance, node.columns)
        return Moments(name, mean.item(), variance.item(), circular=node.domain.periodic)

    def __reduce__(self) -> tuple[object, ...]:
        rows = {name: self._answer(name) for name in self}
        return _StepPosterior, (self._model, rows.__getitem__, self.log_evidence, self.findings)
