"""Telling whether evidence is impossible only because a fit never saw the like."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from pgm_engine.errors import TooLargeError, listing
from pgm_engine.model import Model
from pgm_engine.model.support import with_learned_zeros, without_learned_zeros


def learned_zero_advice(model: Model, is_possible: Callable[[Model], bool]) -> str:
    """What to add to the error, if the evidence is possible in the model without its learned zeros."""
    learned = with_learned_zeros(model)
    with suppress(TooLargeError):
        if learned and is_possible(without_learned_zeros(model)):
            return (
                f". The cause is a learned zero (in {listing(learned, 4)}), where fit saw no such case. "
                "Fit with a prior, such as prior=pgm.Dirichlet(2), to keep unseen cases possible"
            )
    return ""
