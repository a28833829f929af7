"""Which findings make evidence impossible."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Collection
from dataclasses import replace

from pgm_engine.data.evidence import Findings
from pgm_engine.errors import ImpossibleEvidenceError, TooLargeError
from pgm_engine.lowering.factors import Factors


def impossible_evidence(
    factors: Factors, findings: Findings, is_impossible: Callable[[Findings], bool], complete: bool = True
) -> ImpossibleEvidenceError:
    """The error for impossible findings, naming a set of them from which none can be spared.

    If the test is not `complete`, it may miss a conflict, and so the set may be larger.
    """
    suspects = contradicted_family(factors, findings) or findings.names
    try:
        names = _minimal(suspects, lambda some: is_impossible(only(findings, some)))
    except TooLargeError:  # fewer findings can need a wider plan
        return ruled_out(factors, findings, suspects)
    if not names:
        return ImpossibleEvidenceError("the factors give every assignment weight zero", findings=())
    return ruled_out(factors, findings, names, minimal=complete)


def ruled_out(
    factors: Factors, findings: Findings, names: Collection[str], minimal: bool = False
) -> ImpossibleEvidenceError:
    """The error for named findings that cannot hold together."""
    message = "the evidence has probability zero under this model: "
    message += replace(only(findings, names), do={}).describe(factors.vocabulary, most=40)
    message += " cannot hold together" if len(names) > 1 else " cannot hold"
    if findings.do:
        message += f" under {Findings(do=findings.do).describe(factors.vocabulary)}"
    if minimal and len(names) > 1:
        message += ". Without any one of these, the rest of them can"
    return ImpossibleEvidenceError(message, findings=tuple(names))


def contradicted_family(factors: Factors, findings: Findings) -> list[str]:
    """The findings that pick a zero straight out of one table, or deny an intervention, if any do."""
    if findings.contradicted:
        return findings.contradicted[:1]
    known = findings.hard | findings.do
    for k, scope in factors.scopes.items():
        names = [factors.nodes[v].name for v in scope]
        observed = names and names[-1] not in findings.do and all(name in known for name in names)
        if (
            observed
            and k not in factors.noisy
            and not factors.tables[k][tuple(known[name] for name in names)]
        ):
            return [name for name in names if name not in findings.do]
    return []


def only(findings: Findings, names: Collection[str]) -> Findings:
    """The findings on some variables. Interventions all stay, as they are part of the model."""
    kept = set(names)
    return replace(
        findings,
        hard={name: code for name, code in findings.hard.items() if name in kept},
        soft={name: weights for name, weights in findings.soft.items() if name in kept},
        values={name: value for name, value in findings.values.items() if name in kept},
    )


def _minimal(suspects: list[str], is_impossible: Callable[[list[str]], bool]) -> list[str]:
    """Each round bisects for the shortest impossible prefix, whose last finding must then be needed."""
    needed: list[str] = []
    count = len(suspects)
    while count and not is_impossible(needed):
        count = bisect_left(range(1, count), True, key=lambda n: is_impossible(needed + suspects[:n]))
        needed.append(suspects[count])
    return needed
