"""The draws of importance sampling that heed the findings."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.cpds import Table
from pgm_engine.data.evidence import Findings
from pgm_engine.engines.loopy.engine import CELL_BYTES
from pgm_engine.engines.loopy.proposal import Proposal
from pgm_engine.inference.cases.conflict import only
from pgm_engine.inference.cases.loopy import refusal
from pgm_engine.inference.cases.question import soft_logs
from pgm_engine.lowering.factors import Factors
from pgm_engine.lowering.potentials import Product
from pgm_engine.model import Network, Node

_CHUNK_CELLS = 1 << 18


class Ancestors:
    """Draws the findings' ancestors. With `partial` it draws every node, as other findings lie below."""

    def __init__(
        self, factors: Factors, findings: Findings, memory_limit: float | None, partial: bool = False
    ) -> None:
        cut, seen = ({factors.index[name] for name in names} for names in (findings.do, findings.names))
        self.nodes = factors.ancestors(range(len(factors.nodes)) if partial else seen | cut, cut)
        logs = soft_logs(factors, findings)
        product = Product(factors, findings, logs, memory_limit, "sampling", CELL_BYTES, self.nodes)
        self._proposal = Proposal(product.cards, product.potentials, product.priors, product.spare, partial)
        if product.constant == -np.inf or self._proposal.impossible:
            raise refusal(factors, findings, memory_limit)
        self._constant, self._known = product.constant, np.array([*product.known.items()], int).reshape(-1, 2)
        self.spare, self.width = self._proposal.spare, len(product.cards)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
        """Codes (width, count), with the rows of its `nodes` filled, and the logs of their weights."""
        codes = np.empty((self.width, count), dtype=np.int32)
        codes[self._known[:, 0]] = self._known[:, 1:]
        return codes, self._constant + self._proposal.draw(codes, rng)


def draw_upper_part(
    model: Network,
    findings: Findings,
    codes: Mapping[str, Ints],
    samples: int,
    rng: np.random.Generator,
    memory_limit: float | None,
) -> tuple[Floats, Collection[str]]:
    """Fill the `codes` of the findings' ancestors that no numeric parent precedes.

    Returns the logs of the weights (samples,), and the nodes whose findings are in those.
    """
    upper, relevant = dict[str, Node](), model.ancestors(findings.names, [*findings.do, *findings.set_values])
    for node in (model.nodes[name] for name in model.order if name in relevant):
        code = findings.do.get(node.name, findings.hard.get(node.name))
        if node.name in findings.do or (node.role == "input" and code is not None):
            upper[node.name] = Node(
                node.name, node.states, cpd=Table(np.eye(1, len(node.states), code or 0)[0])
            )
        elif node.role == "chance" and not node.numeric_parents and all(v in upper for v in node.parents):
            upper[node.name] = node
    log_weights = np.zeros(samples)
    if upper:
        factors = Factors(Network.unchecked(upper, upper))
        own = replace(only(findings, upper), do={v: code for v, code in findings.do.items() if v in upper})
        partial = any(name not in upper for name in findings.names)
        ancestors = Ancestors(factors, own, memory_limit, partial)
        chunk = max(_CHUNK_CELLS // ancestors.width, 1)
        for start in range(0, samples, chunk):
            rows = slice(start, start + chunk)
            drawn, log_weights[rows] = ancestors.draw(min(chunk, samples - start), rng)
            for v, name in enumerate(upper):
                if name in codes:
                    codes[name][rows] = drawn[v]
    return log_weights, upper.keys()
