"""Learned zeros: telling when they are why evidence is impossible, and keeping them through a conversion."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from pgm_engine.cpds import Table
from pgm_engine.errors import TooLargeError, listing
from pgm_engine.model import DynamicNetwork, Model


def learned_zero_advice(model: Model, is_possible: Callable[[Model], bool]) -> str:
    """What to add to the error, if the evidence is possible in the model without its learned zeros."""
    learned = _with_learned_zeros(model)
    with suppress(TooLargeError):
        if learned and is_possible(_opened(model)):
            return (
                f". The cause is a learned zero (in {listing(learned, 4)}), where fit saw no such case. "
                "Fit with a prior, such as prior=pgm.Dirichlet(2), to keep unseen cases possible"
            )
    return ""


def keeping_support(convert: Callable[[Model], DynamicNetwork], model: Model) -> DynamicNetwork:
    """The converted model, in which a zero is structural only if it would be there without learned zeros."""
    if not _with_learned_zeros(model):
        return convert(model)
    supports = {
        p.key: p.given.support for p in convert(_opened(model)).parameter_sets() if isinstance(p.given, Table)
    }
    converted = convert(model)
    return converted.with_parameters(
        {p.key: p.given.replace(allowed=supports.get(p.key)) for p in converted.parameter_sets()}
    )


def _with_learned_zeros(model: Model) -> list[str]:
    sets = [] if model.kind == "markov" else model.parameter_sets()
    return [p.key for p in sets if isinstance(p.given, Table) and p.given.has_learned_zeros]


def _opened(model: Model) -> Model:
    return model.with_parameters({p.key: p.given.opened() for p in model.parameter_sets()})
