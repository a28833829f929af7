"""`effect`: what setting one variable does to another, where data could show it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Unpack

import networkx as nx
import numpy as np
import pandas as pd

from pgm_engine.arrays import Floats
from pgm_engine.data.labels import Matcher, Vocabulary, to_number
from pgm_engine.data.reader import ExperimentReading
from pgm_engine.data.source import Data
from pgm_engine.errors import Argument, DataError, ModelError, Verb, listing, unknown, wrong_kind
from pgm_engine.graph.causal import adjustment_set, find_hedge
from pgm_engine.inference.cases.queries import query
from pgm_engine.inference.results import Distribution, Moments, UnknownKeyError
from pgm_engine.learning.bootstrap import Refits
from pgm_engine.learning.em import Point
from pgm_engine.learning.fit import fit
from pgm_engine.learning.priors import Priors
from pgm_engine.learning.summary import tails
from pgm_engine.model import Model, Network, Node
from pgm_engine.model.diagram import chance_network
from pgm_engine.options import takes

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Answers = dict[str | float, Distribution | Moments]


@dataclass(frozen=True, eq=False)
class Effect(Mapping[str | float, Any]):
    """A mapping from each value of the cause to the outcome's `Distribution`, or its `Moments`, under `do`.

    Attributes:
        cause: The variable that is set.
        outcome: The variable that is asked about.
        adjustment: A minimal set of observed variables to adjust for, or None if no set would do.
        summary: A frame with a row for each `value` of the cause and each `label` of the outcome. It has the
            `estimate` of that probability or mean, and its `difference` from the first value's. With data,
            `low`, `high`, `difference_low` and `difference_high` are their bootstrap intervals.
        remarks: How the effect is identified, and what a reader should know of the fit and the refits.
    """

    cause: str
    outcome: str
    adjustment: tuple[str, ...] | None
    summary: pd.DataFrame
    remarks: tuple[str, ...]
    _answers: Answers

    def __getitem__(self, value: Any) -> Any:
        labels = Matcher(map(str, self._answers))
        if len(codes := labels.candidates(value)) != 1:
            raise UnknownKeyError(f"{self.cause!r} has an {unknown('value', value, labels.labels)}")
        return list(self._answers.values())[codes[0]]

    def __iter__(self) -> Iterator[str | float]:
        return iter(self._answers)

    def __len__(self) -> int:
        return len(self._answers)

    def __repr__(self) -> str:
        shown = self.summary.rename(columns={"value": f"do({self.cause})", "label": self.outcome})
        return "\n".join(
            [shown.to_string(index=False, float_format="{:.4g}".format, max_rows=40), *self.remarks]
        )


@takes(ExperimentReading, without=["sequence", "lengths", "time", "step"])
def effect(
    model: Model,
    cause: str,
    outcome: str,
    data: Data = None,
    *,
    values: Iterable[object] | None = None,
    evidence: Mapping[str, Any] | None = None,
    prior: Priors = None,
    weights: str | ArrayLike | None = None,
    resamples: int = 200,
    level: float = 0.95,
    method: Literal["exact", "sampling"] = "exact",
    samples: int | None = None,
    seed: int | None = 0,
    progress: bool | None = None,
    memory_limit: float | None = None,
    **reading: Unpack[ExperimentReading],
) -> Effect:
    """The outcome's distribution when the cause is set to each of its values, taking the arcs as causal.

    Args:
        model: A Bayesian network. Its `hidden` nodes are those that no data shows.
        cause: The variable to set.
        outcome: The variable to ask about.
        data: A table, as `fit` takes it. The model is then fitted to it, and refitted to resamples of its
            rows for the intervals.
        values: Those to set the cause to, beginning with the one that the others are compared with. By
            default they are all its states, and a numeric cause needs them.
        evidence: {name: value} for a subgroup, by variables that the cause does not affect.
        prior: That of the fits.
        weights: A column's name, or a number for each row.
        resamples: The number of refits.
        level: The share of the refits that each interval holds.
        method: "exact", or "sampling" for an estimate, as in `query`.
        samples: The number of draws for an estimate.
        seed: Decides the starts of the fit, the resamples and the draws.
        progress: Whether a long job shows a bar; by default, on a terminal.
        memory_limit: The most bytes to use; by default, half of the machine's memory.

    Returns:
        An `Effect`, which maps each value to the outcome's distribution, and has a `summary` and an
        `adjustment` set.

    Raises:
        ModelError: Hidden nodes leave the effect unidentifiable, or the model is of another kind.
        DataError: A name, a value or the data does not fit the model.
        TooLargeError: The job does not fit in `memory_limit`.

    >>> import pgm_engine as pgm
    >>> found = pgm.effect(pgm.example("sprinkler"), "sprinkler", "grass")
    >>> round(found["on"]["wet"] - found["off"]["wet"], 3), found.adjustment
    (0.495, ('cloudy',))
    """
    network = chance_network(model, cause, outcome, evidence)
    if not isinstance(network, Network):
        raise wrong_kind("effect", "a Bayesian network", model.kind, "unroll it" * (model.kind == "dynamic"))
    if not isinstance(evidence, Mapping | None):
        raise DataError(f"evidence is a mapping from names to values, not {evidence!r}")
    names, ends = network.derived(Vocabulary).names, tails(level)
    cause, outcome = names.name(cause), names.name(outcome)
    adjustment, how = _identified(network, cause, outcome, [names.name(name) for name in evidence or ()])
    remarks, refits = [how], None
    if data is not None:
        fitted = fit(
            network,
            data,
            prior,
            weights=weights,
            seed=seed,
            progress=progress,
            memory_limit=memory_limit,
            **reading,
        )
        network, refits = fitted.model, Refits(fitted.optimum, resamples, seed)
        remarks += ["the fit did NOT converge"] * (not fitted.converged) + fitted.remarks
    elif reading or prior is not None or weights is not None:
        option = next(iter(reading), "weights" if prior is None else "prior")
        raise DataError(Argument(option), " is for fitting the model, and no data is given")
    settings = _settings(network, network.nodes[cause], values)

    def answers(model: Model) -> Answers:
        drawn: dict[str, Any] = {
            "method": method,
            "samples": samples,
            "seed": seed,
            "memory_limit": memory_limit,
        }
        return {x: query(model, outcome, evidence, do={cause: x}, **drawn)[outcome] for x in settings}

    found, node = answers(network), network.nodes[outcome]
    rows = pd.MultiIndex.from_product([settings, node.states or node.columns or ["mean"]])
    summary = rows.to_frame(index=False, name=["value", "label"])
    estimates = _estimates(found)
    summary["estimate"], summary["difference"] = estimates
    if refits:
        draws: list[Floats] = []

        def record(point: Point) -> None:
            draws.append(_estimates(answers(refits.model(point))))

        # With nothing unseen, a variance that collapses in a small group moves no mean and no probability.
        refits.run(record, estimates.size, keep_degenerate=refits.complete and not evidence)
        low, high = np.quantile(draws or [estimates * np.nan], ends, axis=0)
        summary.insert(3, "low", low[0])
        summary.insert(4, "high", high[0])
        summary["difference_low"], summary["difference_high"] = low[1], high[1]
        remarks.append(f"{100 * level:g}% intervals from {refits.caption}")
    return Effect(cause, outcome, adjustment, summary, tuple(remarks), found)


def _identified(
    network: Network, cause: str, outcome: str, given: list[str]
) -> tuple[tuple[str, ...] | None, str]:
    """The adjustment set, and in words how the effect is identified; or a refusal."""
    dag, hidden = network.graph, {name for name, node in network.nodes.items() if node.hidden}
    affected = nx.descendants(dag, cause)

    def ordered(names: Iterable[str]) -> tuple[str, ...]:
        return tuple(filter(set(names).__contains__, network.nodes))

    if cause == outcome:
        raise DataError(f"{cause!r} cannot be both the cause and the outcome")
    if network.nodes[outcome].domain.periodic:
        raise ModelError(f"the outcome {outcome!r} is an angle, whose means have no plain difference")
    if late := ordered({cause, outcome, *affected}.intersection(given)):
        raise DataError(
            f"evidence picks a subgroup by other variables, which {cause!r} does not affect, so it cannot "
            f"be on {listing(late)}"
        )
    why = ""
    if unseen := ordered(hidden & {cause, outcome, *given}):
        why = f"{unseen[0]!r} is hidden"
    elif hedge := find_hedge(dag, cause, [outcome, *given], hidden):
        why = (
            f"{cause!r} is confounded with {listing(ordered(hedge.confounded & affected))}, which it "
            f"affects, through the hidden {listing(ordered(hedge.confounders))}"
        )
    if why:
        raise ModelError(
            f"data on the observed nodes cannot identify the effect of {cause!r} on {outcome!r}: {why}. "
            "Models with this graph can agree on all such data and differ on the effect. If the model's "
            "numbers are known from elsewhere, use ",
            Verb("query"),
            " with ",
            Argument("do"),
        )
    blocking = adjustment_set(dag, cause, outcome, hidden, given)
    adjustment = None if blocking is None else ordered(blocking)
    if outcome not in affected:
        return adjustment, (
            f"no directed path leads from {cause!r} to {outcome!r}, so this graph assumes no effect. "
            "A learned graph's arcs may point the wrong way"
        )
    if adjustment is None:
        return None, "identified by the do-calculus, though no adjustment set exists"
    how = f"by adjusting for {listing(adjustment, 30)}" if adjustment else "with no need to adjust"
    return adjustment, f"identified {how}"


def _settings(network: Network, cause: Node, values: Iterable[object] | None) -> list[str | float]:
    """The labels or numbers to set the cause to."""
    if cause.columns:
        raise ModelError(f"the cause {cause.name!r} is a vector, and a cause takes one value at a time")
    network.require_parameters()
    if values is None and cause.discrete:
        return list(cause.states)
    listed = list(values) if isinstance(values, Iterable) and not isinstance(values, str) else []
    if not listed:
        what = "states" if cause.discrete else "numbers"
        raise DataError(f"list the {what} to set {cause.name!r} to with ", Argument("values"))
    states, settings = network.derived(Vocabulary).states.get(cause.name), list[str | float]()
    for value in listed:
        number = states.code(value, cause.name) if states else to_number(value, cause.name, cause.domain)
        if number < 0 if states else np.isnan(number):
            raise DataError(f"{cause.name!r} cannot be set to a missing value, such as {value!r}")
        settings.append(cause.states[int(number)] if states else number)
    return list(dict.fromkeys(settings))


def _estimates(answers: Answers) -> Floats:
    """(2, values * labels) the probabilities or means, and their differences from the first value's."""
    table = np.vstack([a.probabilities if isinstance(a, Distribution) else a.mean for a in answers.values()])
    rounding = np.abs(table - table[0]) <= 1e-14 * np.abs(table[0])
    return np.array([table.ravel(), np.where(rounding, 0, table - table[0]).ravel()])
