"""The loopy method of `query`: belief propagation that disregards the network's loops."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.data.evidence import Findings
from pgm_engine.engines.loopy.engine import CELL_BYTES, Beliefs
from pgm_engine.errors import Argument, ImpossibleEvidenceError, PGMError
from pgm_engine.inference.cases.conflict import impossible_evidence, ruled_out
from pgm_engine.inference.cases.inputs import block_leaves, given_inputs, shown_findings
from pgm_engine.inference.cases.question import soft_logs
from pgm_engine.inference.results import Moments, Place, Posterior, places
from pgm_engine.inference.zeros import learned_zero_advice
from pgm_engine.lowering.factors import Factors
from pgm_engine.lowering.potentials import Product
from pgm_engine.model import Network

_PROOF_SWEEPS = 20
"""Zeros spread within a few sweeps or not at all."""


class Approximation(Posterior):
    """A `Posterior` from loopy belief propagation. Its `log_evidence` is the Bethe estimate."""

    def __init__(
        self,
        shown: Mapping[str, Place],
        row: Floats,
        log_evidence: float,
        findings: Findings,
        beliefs: Beliefs,
        moments: Mapping[str, Moments],
    ) -> None:
        """`moments` has those of the Gaussians in blocks."""
        super().__init__(shown, row, log_evidence, findings)
        self._moments = moments
        self.converged = beliefs.converged
        """Whether the messages settled. If they did not, the answers may be far off."""
        self.sweeps = beliefs.sweeps
        """How many times each message was sent."""

    @property
    def caveat(self) -> str:
        """Says that it is approximate, and whether it converged."""
        outcome = "converged" if self.converged else "did not converge"
        return f"loopy belief propagation {outcome} in {self.sweeps:,} sweeps"

    def __getitem__(self, name: str) -> Any:
        return self._moments[name] if name in self._moments else super().__getitem__(name)

    def __repr__(self) -> str:
        head = f"Approximation(Bethe log_evidence={self.log_evidence:.4g}, {self.caveat})"
        return head + "".join(super().__repr__().partition("\n")[1:])


def loopy_posterior(
    factors: Factors,
    findings: Findings,
    names: list[str] | None,
    samples: int | None,
    seed: int | None,
    memory_limit: float | None,
) -> Approximation:
    if samples is not None:
        raise PGMError("loopy belief propagation draws no samples, so it takes no ", Argument("samples"))
    if isinstance(factors.model, Network):
        factors.model.require_parameters()
    lowered, given = given_inputs(factors, findings, names, memory_limit)
    # A numeric leaf needs its parents' joint belief, so they share a potential even if it is not observed.
    leaves = {
        node.name: slice(*lowered.starts[v : v + 2])
        for v, node in enumerate(lowered.nodes)
        if not node.discrete
    }
    logs = {name: np.zeros(cells.stop - cells.start) for name, cells in leaves.items()}
    product = _product(lowered, given, logs | soft_logs(lowered, given), memory_limit)
    beliefs = Beliefs(product.cards, product.potentials)
    if (log_evidence := product.constant + beliefs.log_z) == -np.inf:
        raise refusal(lowered, given, memory_limit)
    row = _row(lowered, product, beliefs, leaves)
    shown = places(lowered.vocabulary, lowered.index, lowered.starts)
    moments, nodes = {}, factors.vocabulary.nodes
    for leaf in block_leaves(lowered):
        block = leaf.block
        both = np.vstack(leaf.mixture(given.values[block.name][None], row[None, leaves[block.name]]))
        for name in block.members:
            mean, variance = (x if nodes[name].columns else x.item() for x in both[:, block.spans[name]])
            moments[name] = Moments(name, mean, variance, nodes[name].columns)
            shown[name] = shown[name]._replace(node=nodes[name])
    if names is not None:
        shown, moments = {v: shown[v] for v in names}, {v: moments[v] for v in names if v in moments}
    return Approximation(shown, row, log_evidence, shown_findings(factors, findings), beliefs, moments)


def refusal(factors: Factors, findings: Findings, memory_limit: float | None) -> Exception:
    """The error for findings that are known to be impossible, narrowed down as far as messages can prove."""

    def is_impossible(some: Findings, factors: Factors = factors) -> bool:
        product = _product(factors, some, soft_logs(factors, some), memory_limit)
        return product.constant + Beliefs(product.cards, product.potentials, _PROOF_SWEEPS).log_z == -np.inf

    if factors.refusal:
        return factors.refusal()
    if findings.contradicted:
        return ruled_out(factors, findings, findings.contradicted[:1])
    if not is_impossible(findings) and findings.names:
        return ruled_out(factors, findings, findings.names)
    error = impossible_evidence(factors, findings, is_impossible, complete=False)
    advice = learned_zero_advice(factors.model, lambda m: not is_impossible(findings, m.derived(Factors)))
    return ImpossibleEvidenceError(error, advice)


def _product(
    factors: Factors, findings: Findings, logs: Mapping[str, Floats], memory_limit: float | None
) -> Product:
    return Product(factors, findings, logs, memory_limit, "loopy belief propagation", CELL_BYTES)


def _row(factors: Factors, product: Product, beliefs: Beliefs, leaves: Collection[str]) -> Floats:
    """The posteriors, laid out by `factors.starts`."""
    row, starts, own = np.zeros(factors.starts[-1]), factors.starts, beliefs.starts.tolist()
    for v, node in enumerate(factors.nodes):
        if node.name in leaves:
            scope = factors.likelihoods[v]
            table = row[starts[v] : starts[v + 1]].reshape([factors.cards[u] for u in scope])
            unknown, view = product.sliced(scope, table)
            view[...] = beliefs.joint(unknown) if unknown else 1
        elif v in product.known:
            row[starts[v] + product.known[v]] = 1
        else:
            row[starts[v] : starts[v + 1]] = beliefs.marginals[own[v] : own[v + 1]]
    return row
