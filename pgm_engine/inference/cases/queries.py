"""Questions about one case: marginals, a joint, and the best explanation."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from pgm_engine.arrays import Floats, Ints
from pgm_engine.data.evidence import Findings, Given, read_findings
from pgm_engine.errors import Argument, DataError, one_of
from pgm_engine.inference.cases.estimates import estimated_posterior
from pgm_engine.inference.cases.gaussians import exact_posterior, gaussian_joint
from pgm_engine.inference.cases.inputs import given_inputs
from pgm_engine.inference.cases.joints import joint_posterior
from pgm_engine.inference.cases.loopy import loopy_posterior
from pgm_engine.inference.cases.question import Question
from pgm_engine.inference.cases.search import plan_or_search
from pgm_engine.inference.cases.targets import Targets, discrete_targets, read_targets
from pgm_engine.inference.cases.whole import Whole, usual_whole
from pgm_engine.inference.results import Explanation, Joint, Posterior
from pgm_engine.inference.simulation import lacks_parent
from pgm_engine.lowering.blocks import is_gaussian
from pgm_engine.lowering.factors import Factors
from pgm_engine.model import Model, Network
from pgm_engine.model.diagram import chance_network

Method = Callable[[Factors, Findings, list[str] | None, int | None, int | None, float | None], Posterior]
"""A way to answer `query`, given the targets' names (None for all), `samples`, `seed` and `memory_limit`."""

METHODS: dict[str, Method] = {
    "exact": exact_posterior,
    "sampling": estimated_posterior,
    "loopy": loopy_posterior,
}
_METHOD_NAMES = tuple(METHODS)


def query(
    model: Model,
    targets: Targets | None = None,
    evidence: Given = None,
    *,
    likelihood: Given = None,
    do: Given = None,
    method: Literal["exact", "sampling", "loopy"] = "exact",
    samples: int | None = None,
    seed: int | None = None,
    memory_limit: float | None = None,
) -> Posterior:
    """The posterior of each target, and log P(evidence).

    Args:
        model: A Bayesian or Markov network.
        targets: A variable's name, or several; by default, every variable.
        evidence: {name: a label, a list of labels ("one of these"), or a continuous node's value}.
        likelihood: {name: a weight for each state}, which is virtual evidence.
        do: {name: the value that an intervention gives it}.
        method: "exact", or "sampling" for an estimate on a Bayesian network beyond exact reach, or with
            a numeric parent that is not observed. "loopy" is loopy belief propagation, which is quick on any
            network and approximate where there are loops.
        samples: The number of weighted draws for an estimate.
        seed: Makes the draws repeatable.
        memory_limit: The most bytes to use; by default, half of the machine's memory.

    Returns:
        A `Posterior`, which maps each target to its distribution or its moments, and has `log_evidence`. An
        estimate also has `standard_errors` and an `effective_sample_size`. A loopy answer has `converged`
        and `sweeps`, and its `log_evidence` is the Bethe estimate.

    Raises:
        ModelError: The model is of another kind, or lacks parameters.
        DataError: A name or a value does not fit the model.
        ImpossibleEvidenceError: The evidence has probability zero.
        TooLargeError: The job cannot fit in `memory_limit`, or would pass the `time_limit`.

    >>> import pgm_engine as pgm
    >>> pgm.query(pgm.example("asia"), "lung", evidence={"xray": "yes"})["lung"]
    {'yes': 0.4887, 'no': 0.5113}
    """
    model = chance_network(model, targets, evidence)
    if targets is likelihood is do is None and samples is memory_limit is None and method == "exact":
        whole = model.derived(usual_whole)
        if isinstance(whole, Whole) and (quick := whole.marginals(evidence)) is not None:
            return quick
    factors = model.derived(Factors)
    findings = read_findings(factors.vocabulary, evidence, likelihood, do)
    names = None if targets is None else read_targets(factors, targets)
    one_of(method, "method", _METHOD_NAMES)
    try:
        return METHODS[method](factors, findings, names, samples, seed, memory_limit)
    except DataError as error:
        if not (isinstance(model, Network) and lacks_parent(model, error)):
            raise
        raise DataError(error, ". For an estimate without it, use ", Argument("method", "sampling")) from None


def joint(
    model: Model,
    targets: Targets,
    evidence: Given = None,
    *,
    likelihood: Given = None,
    do: Given = None,
    memory_limit: float | None = None,
) -> Any:
    """The joint posterior of discrete variables or of Gaussians, which need not share a clique.

    Args:
        model: A Bayesian or Markov network.
        targets: The name of a variable, or several that are all discrete or all Gaussian.
        evidence: {name: a label, a list of labels ("one of these"), or a continuous node's value}.
        likelihood: {name: a weight for each state}, which is virtual evidence.
        do: {name: the value that an intervention gives it}.
        memory_limit: The most bytes to use; by default, half of the machine's memory.

    Returns:
        A `Joint`, indexed by one label for each target. For Gaussians, the `mean` and `covariance` of their
        `columns`.

    Raises:
        ModelError: The model is of another kind, or lacks parameters.
        DataError: A name or a value does not fit the model.
        ImpossibleEvidenceError: The evidence has probability zero.
        TooLargeError: The job cannot fit in `memory_limit`, or would pass the `time_limit`.

    >>> import pgm_engine as pgm
    >>> round(pgm.joint(pgm.example("sprinkler"), ["rain", "sprinkler"])["yes", "on"], 4)
    0.09
    """
    factors = chance_network(model, targets, evidence).derived(Factors)
    findings = read_findings(factors.vocabulary, evidence, likelihood, do)
    names = read_targets(factors, targets)
    if any(is_gaussian(model.nodes[name]) for name in names):
        return gaussian_joint(factors, findings, names, memory_limit)
    names = discrete_targets(factors, names)
    factors, findings = given_inputs(factors, findings, names, memory_limit)
    keep = tuple(factors.index[name] for name in names)
    log_evidence, table = joint_posterior(factors, findings, keep, memory_limit)
    return Joint({name: model.states[name] for name in names}, table, log_evidence, model.titles)


def mpe(
    model: Model,
    evidence: Given = None,
    *,
    likelihood: Given = None,
    do: Given = None,
    memory_limit: float | None = None,
) -> Explanation:
    """The most probable explanation: the best joint value of all discrete variables.

    Continuous nodes that are not observed are summed out. A wholly Gaussian network gives the mean of
    each column, which is also the most probable value. Where the junction tree is too wide, toulbar2 searches
    for the answer, if `pgm_engine[toulbar2]` is installed. Only an answer that it proves best is returned.

    Args:
        model: A Bayesian or Markov network.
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
    >>> pgm.mpe(pgm.example("sprinkler"), evidence={"grass": "wet"}).assignment
    {'cloudy': 'yes', 'sprinkler': 'off', 'rain': 'yes', 'grass': 'wet'}
    """
    factors = chance_network(model, evidence).derived(Factors)
    findings = read_findings(factors.vocabulary, evidence, likelihood, do)
    if model.derived(has_only_gaussians):
        return _means(factors, findings, memory_limit)
    lowered = given_inputs(factors, findings, factors.vocabulary.states, memory_limit)
    if isinstance(question := plan_or_search(*lowered, memory_limit), Explanation):
        return question
    log_p, states = question.engine.maximise(question.cases)
    if log_p[0] == -np.inf:
        question.refuse()
    return explanations(question, log_p, states)[0]


def has_only_gaussians(model: Model) -> bool:
    """Numeric inputs aside. Get it with `model.derived(has_only_gaussians)`."""
    return all(node.cpd.type == "gaussian" for node in model.nodes.values())


def _means(factors: Factors, findings: Findings, memory_limit: float | None) -> Explanation:
    posterior = exact_posterior(factors, findings, None, None, None, memory_limit)
    means = {name: np.atleast_1d(moments.mean) for name, moments in posterior.items()}
    seen = {name: mean for name, mean in means.items() if name not in findings.set_values}
    at_means = exact_posterior(factors, replace(findings, values=seen), [], None, None, memory_limit)
    columns = (column for node in factors.nodes for column in node.data_columns)
    numbers = np.concatenate(list(means.values())).tolist()
    return Explanation(dict(zip(columns, numbers, strict=True)), at_means.log_evidence, factors.model.titles)


def explanations(
    question: Question, log_p: Floats, states: Ints, names: list[str] | None = None
) -> list[Explanation]:
    """The engine's `states` (explanations, variables) as labels: of `names`, or of all discrete variables."""
    factors = question.factors
    discrete, variables, starts, labels = factors.model.derived(_labels)
    if names is not None:
        discrete, variables = names, np.array([factors.index[name] for name in names])
    codes = question.observed(states)
    rows = labels.take((codes + starts).take(variables, axis=1)).tolist()
    return [
        Explanation(dict(zip(discrete, row, strict=True)), x, factors.model.titles)
        for row, x in zip(rows, log_p.tolist(), strict=True)
    ]


def _labels(model: Model) -> tuple[list[str], Ints, Ints, NDArray[np.object_]]:
    """The discrete variables' names and numbers, where each node's labels start, and all the labels."""
    states = list(model.states.values())
    return (
        [name for name, labels in model.states.items() if labels],
        np.flatnonzero(list(map(len, states))),
        np.cumsum([0, *map(len, states[:-1])]),
        np.array([label for labels in states for label in labels], dtype=object),
    )
