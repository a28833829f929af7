"""The most probable explanation by search, where the junction tree is too wide or too slow."""

from __future__ import annotations

import math
from contextlib import suppress

import numpy as np

from pgm_engine.data.evidence import Findings
from pgm_engine.engines import toulbar2
from pgm_engine.errors import TooLargeError
from pgm_engine.inference.cases.loopy import refusal
from pgm_engine.inference.cases.question import soft_logs
from pgm_engine.inference.results import Explanation
from pgm_engine.lowering.factors import Factors
from pgm_engine.lowering.potentials import Product
from pgm_engine.status import working

MOST_SECONDS = 60
SLOW = 5e9
"""The nanoseconds of a plan beyond which a search is tried first."""


def quicker_explanation(
    factors: Factors, findings: Findings, memory_limit: float | None, cost: float
) -> Explanation | None:
    """The search's answer, if a plan's `cost` is high and the search needs less time."""
    if cost > SLOW:
        with suppress(TooLargeError):
            return searched_explanation(factors, findings, memory_limit, TooLargeError(), cost / 1e9)
    return None


def searched_explanation(
    factors: Factors,
    findings: Findings,
    memory_limit: float | None,
    too_wide: TooLargeError,
    seconds: float = np.inf,
) -> Explanation:
    """toulbar2's answer, scored here. If it has none, the error adds the reason to `too_wide`."""
    if not toulbar2.is_installed():
        raise TooLargeError(too_wide, " A search may still find it: pip install 'pgm_engine[toulbar2]'")
    seconds = math.ceil(min(seconds, MOST_SECONDS))
    logs, job = soft_logs(factors, findings), "A search with toulbar2"
    try:
        # A noisy node is its whole table, as the best value of a helper is not the sum over it.
        product = Product(
            factors, findings, logs, memory_limit, job, toulbar2.CELL_BYTES, largest_table=np.inf
        )
        codes = None
        if product.constant > -np.inf:
            with working("Searching with toulbar2"):
                codes = toulbar2.maximise(product.cards, product.potentials, product.spare, seconds)
    except TooLargeError as error:
        raise TooLargeError(too_wide, " ", *error.parts) from None
    if codes is None:
        raise refusal(factors, findings, memory_limit)
    codes |= product.known
    labels = {node.name: node.states[codes[v]] for v, node in enumerate(factors.nodes) if node.discrete}
    return Explanation(labels, product.log_probability(codes), factors.model.titles)
