"""A network with one case's findings, as a product of potentials over its unknown variables."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping
from itertools import pairwise

import numpy as np

from pgm_engine.arrays import Floats, log
from pgm_engine.data.evidence import Findings
from pgm_engine.engines.junction.schedule import Scope
from pgm_engine.engines.potentials import Potential, merged
from pgm_engine.lowering.chains import chain_tables
from pgm_engine.lowering.factors import Factors
from pgm_engine.resources import require_memory

SMALL_TABLE = 256
"""A noisy node with no more cells is quicker as a table than as a chain."""


class Product:
    """P(variables, findings) = exp(`constant`) times the product of the `potentials`.

    `likelihoods` has further logs by name, as `factors.likelihoods` lays them out. `nodes` picks a part of a
    Bayesian network. A noisy node with more cells than `largest_table` has helper variables, numbered after
    the nodes. The `job` is refused unless it can have `cell_bytes` more for each cell.
    """

    def __init__(
        self,
        factors: Factors,
        findings: Findings,
        likelihoods: Mapping[str, Floats],
        memory_limit: float | None,
        job: str,
        cell_bytes: int,
        nodes: Collection[int] | None = None,
        largest_table: float = SMALL_TABLE,
    ) -> None:
        index, self.cards = factors.index, list(factors.cards)
        self.known = {v: 0 for v, card in enumerate(self.cards) if card == 1}
        """The code of each variable that is in no scope."""
        self.known |= {index[name]: code for name, code in (findings.hard | findings.do).items()}
        cut, tables = factors.cut(findings.do), list[tuple[Scope, Floats]]()
        self.spare = memory_limit
        """What is left of the limit."""
        for k, scope in factors.scopes.items():
            if k in cut or not (nodes is None or k in nodes):
                continue
            if k in factors.noisy:
                cells = math.prod(self.cards[v] for v in scope)
                if cells > largest_table or self.known.get(k) == self.cards[k] - 1:
                    tables += self._chain(factors, k)
                    continue
                self.spare = require_memory(24 * cells, self.spare, job)
            tables.append((scope, factors.tables[k]))
        parts = [self.sliced(scope, table) for scope, table in tables]
        soft = []
        for name, logs in likelihoods.items():
            scope = factors.likelihoods[index[name]]
            soft.append(self.sliced(scope, logs.reshape([self.cards[v] for v in scope])))
        cells = sum(table.size for _, table in parts + soft)
        self.spare = require_memory((16 + cell_bytes) * cells, self.spare, job)
        self.constant, varying = -np.inf if findings.contradicted else 0.0, []
        self.priors = list[Potential]()
        """In a Bayesian network, the table of each unknown variable, which is on the last axis."""
        for (whole, _), (scope, table) in zip(tables, parts, strict=True):
            if scope:
                varying.append(Potential(scope, log(table)))
                self.priors += varying[-1:] if scope[-1] == whole[-1] else []
            else:
                self.constant += float(log(table))
        for scope, logs in soft:  # an outlier's level would round away the tables that it is added to
            self.constant += (peak := float(logs.max()))
            if scope:
                varying.append(Potential(scope, logs - peak if peak > -np.inf else logs))
        self.potentials = merged(varying)

    def sliced(self, scope: Scope, table: Floats) -> tuple[Scope, Floats]:
        """The unknown variables of a scope, and a view of its table over those."""
        known = self.known
        if known.keys().isdisjoint(scope):
            return scope, table
        view = table[(*[known.get(v, slice(None)) for v in scope], ...)]
        return tuple([v for v in scope if v not in known]), view

    def log_probability(self, codes: Mapping[int, int]) -> float:
        """Of the findings, with a code for each unknown variable."""
        cells = (logs[tuple(codes[v] for v in scope)] for scope, logs in self.potentials)
        return self.constant + math.fsum(cells)

    def _chain(self, factors: Factors, v: int) -> Iterable[tuple[Scope, Floats]]:
        """If the effect is in its weakest state then so are its helpers, and the chain falls apart."""
        order = np.argsort(factors.parents[v]).tolist()  # one order of the causes for all effects
        causes, states = sorted(factors.parents[v]), self.cards[v]
        results = [*range(len(self.cards), len(self.cards) + len(causes)), v]
        self.cards += [states] * len(causes)
        if self.known.get(v) == states - 1:
            self.known |= dict.fromkeys(results, states - 1)
        scopes = [(results[0],), *((u, *step) for u, step in zip(causes, pairwise(results), strict=True))]
        return zip(scopes, chain_tables(factors.noisy[v], order), strict=True)
