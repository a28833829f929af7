"""Running sequences in plain probabilities for as long as that can be shown to be exact.

A first run gives up at any underflow that might matter. Most do not: a state that a left-to-right model
has left only fades away. So the next two runs carry on regardless, and the first of them adds to every
probability a floor far above anything that underflow can take. If even that changes nothing, neither did
the underflow. Only otherwise is the work done in logarithms, which is many times slower.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypeVar

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.kernels.semiring import LOG_SUM, Semiring, is_linear

T = TypeVar("T")

_FLOOR = 1e-260
_TOLERANCE = 1e-6
"""The floor is 1e30 times any loss, so an effect this small leaves a true error of 1e-36."""


class OutOfRangeError(Exception):
    """Plain probabilities may have lost something that matters."""


class Attempt(NamedTuple):
    """How to make one run."""

    semiring: Semiring
    strict: bool = True
    """Whether to give up at an underflow that might matter."""
    floor: float = 0.0
    """What to add to every probability. Such a run is only a probe, and need not finish its results."""

    @property
    def follows_probe(self) -> bool:
        return not self.strict and not self.floor


def in_range(semiring: Semiring, job: Callable[[Attempt], tuple[Floats, T]]) -> tuple[Floats, T]:
    """The job's log-probabilities and its other result, from the cheapest run that is exact."""
    with suppress(OutOfRangeError):
        return job(Attempt(semiring))
    assert is_linear(semiring)
    with suppress(OutOfRangeError):
        probed = job(Attempt(semiring, False, _FLOOR))[0]
        log_p, found = job(Attempt(semiring, False))
        require_alike(probed, log_p)
        return log_p, found
    return job(Attempt(LOG_SUM))


def require_alike(probed: Floats, plain: Floats) -> None:
    if not np.abs(probed - plain).max(initial=0) <= _TOLERANCE:
        raise OutOfRangeError
