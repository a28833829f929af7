"""What it is worth to see a variable before deciding."""

from __future__ import annotations

from collections.abc import Iterable

from pgm_engine.data.evidence import Given
from pgm_engine.errors import DataError, listing
from pgm_engine.inference.cases.decisions.policies import ROUNDING
from pgm_engine.inference.cases.decisions.problem import Problem, open_decisions, read_case
from pgm_engine.model import Model
from pgm_engine.model.diagram import open_ancestors


def gains(
    model: Model,
    decision: str | None,
    candidates: Iterable[str] | None,
    evidence: Given,
    likelihood: Given,
    do: Given,
    memory_limit: float | None,
) -> dict[str, float]:
    """The rise in the best expected utility if a candidate is seen before `decision`, or before them all."""
    model, findings = read_case(model, evidence, likelihood, do)
    informed = open_decisions(model, findings)
    if decision is not None:
        if decision not in informed:
            raise DataError(
                f"in an influence diagram the target is left out or is an open decision, and {decision!r} is "
                f"not one. Open: {listing(informed) or 'none'}. Give what could be observed as candidates"
            )
        informed = [decision]
    caused = open_ancestors(model, informed, ())
    given = {*findings.hard, *findings.do, *findings.values, *findings.set_values}
    names = []
    for name in (name for name in (model.nodes if candidates is None else candidates) if name not in given):
        node = model.nodes[name]
        if node.role == "chance" and node.discrete and name not in caused:
            names.append(name)
        elif candidates is not None and node.role == "chance" and node.discrete:
            raise DataError(
                f"{name!r} comes after the decision {caused[name]!r}, so it cannot be seen before it. "
                f"Name a later decision as the target, or give the choice of {caused[name]!r} as evidence"
            )
        elif candidates is not None:
            raise DataError(
                f"a candidate in an influence diagram is a discrete chance node, and {name!r} is not"
            )

    def best(*seen: str) -> float:
        told = tuple((name, d) for name in seen for d in informed)
        return Problem(model, findings, memory_limit, told).solve()[0]

    without = best()
    rises = {name: best(name) - without for name in names}
    return {name: rise if rise > ROUNDING * abs(without) else 0.0 for name, rise in rises.items()}
