"""Why a posterior is what it is: each finding's part in it, and whether the findings conflict."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pgm_engine.arrays import Flags, Floats, log
from pgm_engine.data.evidence import Findings, Given, read_findings
from pgm_engine.display import Displayed
from pgm_engine.errors import Argument, DataError, ModelError, listing, unknown
from pgm_engine.inference.cases.conflict import only
from pgm_engine.inference.cases.derivatives import withdrawn
from pgm_engine.inference.cases.effects import posteriors, weighing
from pgm_engine.inference.cases.inputs import block_leaves, given_inputs
from pgm_engine.inference.cases.question import Question, soft_logs
from pgm_engine.inference.cases.targets import check_state, one_target, target_state
from pgm_engine.inference.results import UnknownKeyError, indented
from pgm_engine.lowering.factors import Factors
from pgm_engine.lowering.givens import given_nodes
from pgm_engine.model import Model
from pgm_engine.model.diagram import chance_network

if TYPE_CHECKING:
    import pandas as pd


class Effect(NamedTuple):
    """What one finding does, given all the others."""

    finding: str
    log_odds: float
    """The target's log-odds with the finding, less those without it. Infinite if it settles the matter."""
    without: float
    """The target's probability when the finding is withdrawn."""
    conflict: float
    """log P(finding) - log P(finding | the others): above 0 if the others make it less likely."""


@dataclass(frozen=True, eq=False)
class Influence(Mapping[str, Effect], Displayed):
    """A mapping from each variable with a finding to its `Effect` on the target, strongest first."""

    target: str
    state: str
    probability: float
    prior: float
    """The probability before any finding, though after any intervention."""
    conflict: float
    """The sum of log P(finding), less log P(all findings). Above 0, the findings do not fit together."""
    effects: dict[str, Effect]
    titles: Mapping[str, str]

    def __getitem__(self, name: str) -> Effect:
        if name not in self.effects:
            raise UnknownKeyError("this result has an " + unknown("finding", name, self.effects))
        return self.effects[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.effects)

    def __len__(self) -> int:
        return len(self.effects)

    def to_frame(self) -> pd.DataFrame:
        """One row for each finding."""
        import pandas as pd

        return pd.DataFrame(list(self.values()), index=list(self), columns=Effect._fields)

    def __repr__(self) -> str:
        head = f"P({self.target}={self.state}) went from {self.prior:.4g} to {self.probability:.4g}"
        lines = (f"{e.finding}: log-odds {e.log_odds:+.3f}" for e in self.values())
        return indented(f"{head}; conflict {self.conflict:+.3f}", lines, len(self))


def explain(
    model: Model,
    target: str,
    state: object = None,
    evidence: Given = None,
    *,
    likelihood: Given = None,
    do: Given = None,
    memory_limit: float | None = None,
) -> Influence:
    """How much each finding moved the target's state, and whether the findings conflict.

    The cost is four propagations, however many findings there are.

    Args:
        model: A Bayesian or Markov network.
        target: The name of a discrete variable.
        state: The target's state; by default, the most probable.
        evidence: {name: a label, a list of labels ("one of these"), or a continuous node's value}.
        likelihood: {name: a weight for each state}, which is virtual evidence.
        do: {name: the value that an intervention gives it}.
        memory_limit: The most bytes to use; by default, half of the machine's memory.

    Returns:
        An `Influence`, which maps each variable with a finding to its `Effect`, strongest first.

    Raises:
        ModelError: The model is of another kind, or lacks parameters.
        DataError: A name or a value does not fit the model.
        ImpossibleEvidenceError: The evidence has probability zero.
        TooLargeError: The job cannot fit in `memory_limit`, or would pass the `time_limit`.

    >>> import pgm_engine as pgm
    >>> found = pgm.explain(pgm.example("asia"), "lung", "yes", evidence={"smoke": "yes", "xray": "yes"})
    >>> {name: round(effect.log_odds, 2) for name, effect in found.items()}
    {'xray': 2.8, 'smoke': 0.65}
    """
    factors = chance_network(model, target, evidence).derived(Factors)
    check_state(state)
    name, findings = one_target(factors, target), read_findings(factors.vocabulary, evidence, likelihood, do)
    if name in findings.hard or name in findings.do:
        raise DataError(f"the target {name!r} is itself given, so there is nothing to explain")
    for node in model.derived(given_nodes):
        if node.role == "chance" and node.name in findings.values:
            raise ModelError(
                f"explain withdraws each finding in turn, and {node.name!r} is a numeric parent, which "
                "must stay observed. To hold it still, pass it under ",
                Argument("do"),
            )
    factors, findings = given_inputs(factors, findings, [name], memory_limit)
    if leaves := block_leaves(factors):
        members = listing(leaves[0].block.members, 6)
        raise ModelError(
            f"explain withdraws each finding in turn, and those on the Gaussians {members} "
            "act only together. Compare queries with and without a finding instead"
        )
    v, names = factors.index[name], [other for other in findings.names if other not in findings.do]
    nodes, cells = [factors.index[other] for other in names], slice(*factors.starts[v : v + 2])
    question = Question(
        factors, findings, [v], memory_limit, varied=(v,) if factors.many_causes else (v, *nodes)
    )
    log_evidence, row = question.posteriors([v])
    code = target_state(factors, name, state, row[cells])

    chosen = np.arange(factors.cards[v]) == code
    if factors.many_causes:
        yes, no = log_evidence + _sides(row[cells], chosen)
        yes_without, no_without = _one_at_a_time(factors, findings, names, v, chosen, memory_limit)
    else:
        sides = (withdrawn(question, v, side, nodes) for side in (chosen, ~chosen))
        (yes, yes_without), (no, no_without) = sides
    rest = np.logaddexp(yes_without, no_without)
    with np.errstate(invalid="ignore"):  # where the others settle the matter anyway, the finding adds nothing
        log_odds = np.nan_to_num((yes - no) - (yes_without - no_without), posinf=np.inf, neginf=-np.inf)

    asked = [v, *(factors.index[other] for other in findings.names)]
    log_partition, prior = posteriors(factors, Findings(do=findings.do), asked, memory_limit)
    alone = _alone(factors, findings, prior)
    conflicts = [alone[other] for other in names] + rest - log_evidence
    numbers = np.column_stack([log_odds, np.exp(yes_without - rest), conflicts]).tolist()
    effects = {
        names[k]: Effect(_describe(factors, findings, names[k]), *numbers[k])
        for k in np.argsort(-np.abs(log_odds), kind="stable")
    }
    conflict = sum(alone.values()) - (log_evidence - log_partition)
    after, before = (float(p[cells][code] / p[cells].sum()) for p in (row, prior))
    return Influence(name, model.states[name][code], after, before, conflict, effects, model.titles)


def _one_at_a_time(
    factors: Factors, findings: Findings, names: list[str], v: int, chosen: Flags, memory_limit: float | None
) -> Floats:
    """(2, names) what `withdrawn` finds for both sides, by a query for each finding.

    A plan that could withdraw any finding would have a chain for each negative one too.
    """
    effects, logs = factors.noisy.keys() & map(factors.index.get, names), np.empty((2, len(names)))
    for k, name in enumerate(names):
        rest = weighing(factors, only(findings, set(findings.names) - {name}), effects)
        log_evidence, row = Question(factors, rest, [v], memory_limit).posteriors([v])
        logs[:, k] = log_evidence + _sides(row[factors.starts[v] : factors.starts[v + 1]], chosen)
    return logs


def _sides(posterior: Floats, chosen: Flags) -> Floats:
    return log(np.array([posterior[chosen].sum(), posterior[~chosen].sum()]))


def _alone(factors: Factors, findings: Findings, prior: Floats) -> dict[str, float]:
    """Each finding's log-probability on its own, given a row of all the prior marginals."""
    logs, soft, alone = log(prior), soft_logs(factors, findings), {}
    for name in findings.names:
        v = factors.index[name]
        terms = logs[factors.starts[v] : factors.starts[v + 1]] + soft.get(name, 0)
        alone[name] = float(
            terms[findings.hard[name]] if name in findings.hard else np.logaddexp.reduce(terms)
        )
    return alone


def _describe(factors: Factors, findings: Findings, name: str) -> str:
    if name in findings.hard:
        return Findings(hard={name: findings.hard[name]}).describe(factors.vocabulary)
    if name in findings.values:
        return Findings(values={name: findings.values[name]}).describe(factors.vocabulary)
    weights = findings.soft[name]
    if np.isin(weights, (0, -np.inf)).all():
        return Findings(soft={name: weights}).describe(factors.vocabulary)
    return f"{name} weighted {':'.join(f'{w:.3g}' for w in np.exp(weights))}"
