"""Telling whether evidence is impossible only because a fit never saw the like."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from pgm_engine.cpds import Table
from pgm_engine.errors import TooLargeError, listing
from pgm_engine.model import Model


def learned_zero_advice(model: Model, is_possible: Callable[[Model], bool]) -> str:
    """What to add to the error, if the evidence is possible in the model without its learned zeros."""
    sets = [] if model.kind == "markov" else model.parameter_sets()
    learned = [p.key for p in sets if isinstance(p.given, Table) and p.given.has_learned_zeros]
    with suppress(TooLargeError):
        if learned and is_possible(model.with_parameters({p.key: p.given.opened() for p in sets})):
            return (
                f". The cause is a learned zero (in {listing(learned, 4)}), where fit saw no such case. "
                "Fit with a prior, such as prior=pgm.Dirichlet(2), to keep unseen cases possible"
            )
    return ""
