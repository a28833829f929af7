"""The most probable assignments: the k best, and the best of some variables with the rest summed out."""

from __future__ import annotations

import math

import numpy as np

from pgm_engine.data.evidence import Given, read_findings
from pgm_engine.errors import whole_number
from pgm_engine.inference.cases.inputs import given_inputs
from pgm_engine.inference.cases.queries import explanations, has_only_gaussians, mpe
from pgm_engine.inference.cases.question import Question
from pgm_engine.inference.cases.targets import Targets, discrete_targets
from pgm_engine.inference.results import Explanation
from pgm_engine.kernels.semiring import LOG_SUM
from pgm_engine.lowering.factors import Factors
from pgm_engine.model import Model
from pgm_engine.model.diagram import chance_network

_MANY = 1000
"""Room for more explanations than this is made only after counting how many there are."""
_LABEL_BYTES = 70


def top_explanations(
    model: Model,
    k: int,
    evidence: Given = None,
    *,
    targets: Targets | None = None,
    likelihood: Given = None,
    do: Given = None,
    memory_limit: float | None = None,
) -> list[Explanation]:
    """The most probable joint values of all discrete variables.

    Args:
        model: A Bayesian or Markov network.
        k: The number of explanations.
        evidence: {name: a label, a list of labels ("one of these"), or a continuous node's value}.
        targets: The variables to explain, if the others are to be summed out.
        likelihood: {name: a weight for each state}, which is virtual evidence.
        do: {name: the value that an intervention gives it}.
        memory_limit: The most bytes to use; by default, half of the machine's memory.

    Returns:
        Up to `k` explanations like `mpe`'s, best first, with none of probability zero.

    Raises:
        ModelError: The model is of another kind, or lacks parameters.
        DataError: A name or a value does not fit the model.
        ImpossibleEvidenceError: The evidence has probability zero.
        TooLargeError: The job cannot fit in `memory_limit`, or would pass the `time_limit`.

    >>> import pgm_engine as pgm
    >>> found = pgm.top_explanations(pgm.example("sprinkler"), 2, evidence={"grass": "wet"})
    >>> [best.assignment["rain"] for best in found]
    ['yes', 'no']
    """
    model = chance_network(model, targets, evidence)
    factors, k = model.derived(Factors), whole_number(k, "k", 1)
    if targets is None and model.derived(has_only_gaussians):
        return [mpe(model, evidence, likelihood=likelihood, do=do, memory_limit=memory_limit)]
    findings = read_findings(factors.vocabulary, evidence, likelihood, do)
    names, about, summed = None, None, frozenset[int]()
    if targets is not None:
        names = discrete_targets(factors, targets)
        about = [factors.index[name] for name in names]
        summed = frozenset(factors.index.values()).difference(about)
    factors, findings = given_inputs(factors, findings, names or factors.vocabulary.states, memory_limit)
    question = Question(factors, findings, about, memory_limit, summed=summed | factors.helpers, stored=k > 1)
    if k > _MANY:
        possible = int(math.exp(min(_log_count(question), 200))) + 1
        k = min(k, possible, math.prod(factors.cards[v] for v in about or factors.index.values()))
    shapes = question.plan.shapes
    each = 600 + 32 * (len(shapes.tables) + len(shapes.likelihoods)) + _LABEL_BYTES * len(factors.nodes)
    question.require(k * each, f"a list of {k:,} explanations", "Ask for fewer.")
    log_p, states = question.engine.k_best(question.cases, k)
    if not len(log_p):
        question.refuse()
    return explanations(question, log_p, states, names)


def marginal_map(
    model: Model,
    targets: Targets,
    evidence: Given = None,
    *,
    likelihood: Given = None,
    do: Given = None,
    memory_limit: float | None = None,
) -> Explanation:
    """The most probable joint value of the targets, with all other variables summed out.

    The others must be eliminated first, so this can need far more memory than `query` or `mpe`.

    Args:
        model: A Bayesian or Markov network.
        targets: The name of a discrete variable, or several.
        evidence: {name: a label, a list of labels ("one of these"), or a continuous node's value}.
        likelihood: {name: a weight for each state}, which is virtual evidence.
        do: {name: the value that an intervention gives it}.
        memory_limit: The most bytes to use; by default, half of the machine's memory.

    Returns:
        An `Explanation`: the `assignment`, and its `log_probability` together with the evidence.

    Raises:
        ModelError: The model is of another kind, or lacks parameters.
        DataError: A name or a value does not fit the model.
        ImpossibleEvidenceError: The evidence has probability zero.
        TooLargeError: The job cannot fit in `memory_limit`, or would pass the `time_limit`.

    >>> import pgm_engine as pgm
    >>> pgm.marginal_map(pgm.example("asia"), ["lung", "bronc"], evidence={"dysp": "yes"}).assignment
    {'lung': 'no', 'bronc': 'yes'}
    """
    names = () if targets is None else targets
    return top_explanations(
        model, 1, evidence, targets=names, likelihood=likelihood, do=do, memory_limit=memory_limit
    )[0]


def _log_count(question: Question) -> float:
    """The logarithm of the number of possible assignments: the partition function if all weights were 1."""
    tables = question.arrange({k: np.sign(table) for k, table in question.factors.tables.items()}, 1.0)
    tables += map(np.sign, question.chain_tables())  # with helpers the count is too high, which is harmless
    case = question.asking(())
    case = case._replace(soft=np.where(case.soft > -np.inf, 0.0, -np.inf))
    return float(question.plan.engine_for(tables).propagate(case, semiring=LOG_SUM)[0][0])
