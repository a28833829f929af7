"""The most probable explanation by search, where the junction tree is too wide or too slow."""

from __future__ import annotations

import math
from contextlib import suppress
from functools import partial

import numpy as np

from pgm_engine.data.evidence import Findings
from pgm_engine.engines import toulbar2
from pgm_engine.errors import TooLargeError
from pgm_engine.inference.cases.loopy import refusal
from pgm_engine.inference.cases.question import Question, soft_logs
from pgm_engine.inference.results import Explanation
from pgm_engine.lowering.factors import Factors
from pgm_engine.lowering.potentials import Product
from pgm_engine.resources import TIME_LIMIT, time_limit
from pgm_engine.status import working

MOST_SECONDS = 60
MOMENT = 2
"""The seconds of a plan beyond which a search is tried first, for as long."""


def plan_or_search(
    factors: Factors, findings: Findings, memory_limit: float | None
) -> Question | Explanation:
    """The junction tree's plan, or the search's answer where that comes sooner."""
    plan = partial(Question, factors, findings, None, memory_limit, summed=factors.helpers)
    with suppress(TooLargeError), time_limit(min(TIME_LIMIT.get(), MOMENT)):
        return plan()
    search = partial(searched_explanation, factors, findings, memory_limit)
    with suppress(TooLargeError):  # most proofs take less time than to anneal a wide plan
        return search(TooLargeError(), MOMENT)
    try:
        question = plan()
    except TooLargeError as error:
        return search(error)
    if (seconds := question.plan.layout.cost / 1e9) > 4 * MOMENT:
        with suppress(TooLargeError):
            return search(TooLargeError(), seconds)
    return question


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
