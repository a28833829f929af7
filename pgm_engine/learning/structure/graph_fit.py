"""From a learned graph to its model, and to the result that `learn_structure` returns."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from pgm_engine.arrays import Flags
from pgm_engine.cpds.priors import Prior
from pgm_engine.data.dataset import Dataset
from pgm_engine.documents.nesting import Axis
from pgm_engine.errors import PGMError, listing
from pgm_engine.learning.priors import Priors
from pgm_engine.learning.result import Fit
from pgm_engine.learning.structure.family_sums import Family
from pgm_engine.learning.structure.kinds import Kind
from pgm_engine.learning.structure.smoothing import estimate
from pgm_engine.model import DynamicNetwork, Network, Node
from pgm_engine.model.network import DirectedModel
from pgm_engine.model.node import FIRST, Parent

APPROXIMATE = "the numbers and scores are those of steps whose gaps were filled by draws"
_DEFERRED = ("posterior", "priors", "optimum")
_PLURALS = {"category": "categories", "measurement": "measurements", "binned": "binned", "ignored": "ignored"}


@dataclass(frozen=True, eq=False, repr=False)
class StructureFit(Fit):
    """What `learn_structure` returns: a `Fit` that also says how it took each column.

    Attributes:
        kinds: For each column, "category", "measurement", "binned" or "ignored".
        approximate: Whether the numbers and the scores are those of completed steps, because exact inference
            cannot sum over this dynamic model's gaps.
    """

    kinds: Mapping[str, Kind] = field(default_factory=dict)
    approximate: bool = False

    @classmethod
    def of(cls, fitted: Fit, **changes: Any) -> Self:
        """A plain fit, with some fields changed or added."""
        return cls(**vars(fitted) | changes)

    @classmethod
    def deferring(cls, details: Callable[[], Fit], **known: object) -> Self:
        """With the fields that only standard errors and posteriors need taken from `details` on first use."""
        fitted = object.__new__(cls)
        vars(fitted).update(known, _details=details)
        return fitted

    def __getattr__(self, name: str) -> object:
        if name not in _DEFERRED or "_details" not in vars(self):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        details = vars(self)["_details"]()
        vars(self).update({key: getattr(details, key) for key in _DEFERRED} | vars(self))
        return vars(self)[name]

    def __getstate__(self) -> dict[str, object]:
        with suppress(PGMError):  # no engine may be able to run a dynamic model on its own data
            _ = self.optimum
        return {name: value for name, value in vars(self).items() if name != "_details"}

    def columns_by_kind(self, most: int) -> list[str]:
        """A phrase for each kind, with up to `most` of its columns."""
        groups = {word: [v for v in self.kinds if self.kinds[v] == kind] for kind, word in _PLURALS.items()}
        return [f"{word}: {listing(names, most)}" for word, names in groups.items() if names]

    @property
    def remarks(self) -> list[str]:
        """What a reader should know before trusting the numbers."""
        return [*self.columns_by_kind(12), *[APPROXIMATE] * self.approximate, *super().remarks]

    def __repr__(self) -> str:
        arcs = sum(map(len, self.model.parents.values()))
        scores = f"{arcs:,} arcs, log-likelihood {self.log_likelihood:,.3f}, BIC {self.bic:,.3f}"
        notes = [*["NOT converged"] * (not self.converged), *self.remarks]
        return f"<StructureFit: {'; '.join([scores, *notes])}>"


class GraphFit:
    """A graph's model, with smoothed CPDs from the `rows` that show each family.

    `nodes` has an outline for each of the first `variables`, and `arcs` is (child, parent). A dynamic
    network's further variables are those of the step before, and its `first` steps (rows,) are marked.
    """

    def __init__(
        self,
        nodes: Mapping[str, Node],
        variables: Sequence[Parent],
        arcs: Flags,
        rows: Dataset,
        memory_limit: float | None,
        first: Flags | None = None,
    ) -> None:
        parents = {
            name: [variables[p] for p in arcs[v].nonzero()[0].tolist()] for v, name in enumerate(nodes)
        }

        def family(name: str, given: list[Parent], serves: Flags | None = None) -> Family:
            axes = tuple([Axis(p, nodes[p.name].states) for p in given if nodes[p.name].states])
            numeric = tuple([p for p in given if not nodes[p.name].states])
            return Family(name, len(nodes[name].states), axes, numeric, serves)

        self.families: dict[str, Family] = {}
        for name, given in parents.items():
            self.families[name] = family(name, given)
            if first is not None and any(p.lag for p in given):
                self.families[name] = family(name, given, ~first)
                self.families[name + FIRST] = family(name, [p for p in given if not p.lag], first)
        self.estimates = estimate(self.families, rows, memory_limit)

        def fitted(name: str, node: Node) -> Node:
            own, cpd = self.families[name], self.estimates[name].cpd
            if any(p.lag for p in parents[name]):
                cpd = cpd.replace(first=self.estimates[name + FIRST].cpd)
            links = tuple(parents[name])
            return Node(
                name, node.states, links, cpd, cuts=node.cuts, numeric_parents=own.numeric, axes=own.axes
            )

        kind = Network if first is None else DynamicNetwork
        self.model: DirectedModel = kind.unchecked({name: fitted(name, node) for name, node in nodes.items()})

    def priors(self, smooth: bool) -> dict[str, Prior]:
        """Under which EM gives the smoothed CPDs, or else those of maximum likelihood."""
        return {key: own.prior(smooth) for key, own in self.estimates.items()}

    def priors_beside(self, prior: Priors) -> Priors:
        """A user's, and the smoothing for each node that it leaves out."""
        given = [] if prior is None else [prior] if isinstance(prior, Prior | Mapping) else prior
        given = list(given) if isinstance(given, Iterable) else [given]
        families = {item.family for item in given if isinstance(item, Prior)}
        named = {name for item in given if isinstance(item, Mapping) for name in item}
        own = self.priors(smooth=True).items()
        return [
            {k: p for k, p in own if p.family not in families and self.families[k].child not in named},
            *given,
        ]

    def figures(self) -> dict[str, object]:
        """The fields of a `Fit` that follow from the closed forms."""
        estimates = self.estimates.values()
        log_likelihood = sum(own.log_likelihood for own in estimates)
        return {
            "model": self.model,
            "log_likelihood": log_likelihood,
            "maximum": sum(own.maximum for own in estimates),
            "trace": np.array([log_likelihood]),
            "converged": True,
            "free_parameters": sum(own.free_parameters for own in estimates),
            "cases": {key: own.cases for key, own in self.estimates.items()},
            "axes": {
                key: (*own.axes, Axis(own.child, self.model.states[own.child] or (own.child,)))
                for key, own in self.families.items()
            },
        }
