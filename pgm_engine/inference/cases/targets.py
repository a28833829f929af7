"""The `targets` and `state` arguments of the verbs on one case."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from pgm_engine.arrays import Floats
from pgm_engine.errors import DataError, listing
from pgm_engine.lowering.factors import Factors

Targets = str | Iterable[str]


def read_targets(factors: Factors, targets: Targets) -> list[str]:
    """The targets' names as the model spells them."""
    if hasattr(targets, "items"):
        raise DataError("the second argument is the targets; pass findings as evidence={...}")
    return factors.vocabulary.targets(targets)


def require_distinct(names: list[str]) -> None:
    if len(set(names)) < len(names):
        raise DataError(f"the target {Counter(names).most_common(1)[0][0]!r} is given twice")


def discrete_targets(factors: Factors, targets: Targets) -> list[str]:
    """As `read_targets`, for one or more distinct discrete variables."""
    require_distinct(names := read_targets(factors, targets))
    for name in names:
        if name not in factors.vocabulary.states:
            raise DataError(f"the target {name!r} is continuous, and this takes discrete ones")
    if not names:
        raise DataError("name at least one target")
    return names


def one_target(factors: Factors, target: Targets) -> str:
    """As `read_targets`, for exactly one discrete variable."""
    names = discrete_targets(factors, target)
    if len(names) > 1:
        raise DataError(f"this takes one target, not {listing(names)}")
    return names[0]


def check_state(state: object) -> None:
    """Refuse findings that were passed in the place of the target's state."""
    if hasattr(state, "items"):
        raise DataError("the third argument is the target's state; pass findings as evidence={...}")


def target_state(factors: Factors, name: str, state: object, probabilities: Floats) -> int:
    """The code of a target's state; by default, of the most probable."""
    if state is None:
        return int(probabilities.argmax())
    states = factors.vocabulary.states[name]
    return states.exact[states.name(state, f"state of {name!r}:")]
