"""One-line builders for the usual HMMs. Each returns an ordinary dynamic network."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pgm_engine.errors import ModelError, unknown, whole_number
from pgm_engine.model.dynamic import DynamicNetwork
from pgm_engine.model.hierarchical import STATE
from pgm_engine.model.nesting import check_size
from pgm_engine.model.node import PREVIOUS

Labels = int | Iterable[Any]
"""Labels, or how many there are: 3 stands for "0", "1" and "2"."""


def hmm(
    start: Any,
    transition: Any,
    emission: Any,
    *,
    states: Labels | None = None,
    symbols: Labels | None = None,
    columns: Labels | None = None,
    observed: str = "y",
) -> DynamicNetwork:
    """An HMM from its numbers, with the hidden node `state`.

    `emission` is a (states, symbols) table; or a mapping with `rate`; or one with `mean` and either
    `variance` or `covariance`, as in a model file.

    >>> hmm([0.6, 0.4], [[0.9, 0.1], [0.2, 0.8]], {"mean": [0, 5], "variance": [1, 2]}).states["state"]
    ('0', '1')
    """
    if not isinstance(emission, Mapping):
        leaf = {
            "states": _labels(_shape(emission, "emission")[-1] if symbols is None else symbols),
            "table": emission,
        }
    elif "rate" in emission:
        leaf = {"type": "poisson", **emission}
    else:
        shape = _shape(emission.get("mean", [0]), "mean")
        leaf = {
            "type": "gaussian",
            **emission,
            "columns": _columns(shape[1] if columns is None and shape[1:] else columns, observed),
        }
    chain = _chain(STATE, _shape(start, "start")[0] if states is None else states) | {
        "initial": start,
        "table": transition,
    }
    return DynamicNetwork({STATE: chain, **_only(observed, {**leaf, "parents": [STATE]})})


def blank_hmm(states: Labels, emission: str = "categorical", **options: Any) -> DynamicNetwork:
    """An HMM for `fit` to learn, with "categorical", "gaussian" or "poisson" emissions.

    The options are `observed` (the emission's name, "y"); `symbols` (by default, those in the data); and
    for Gaussians `columns`, `covariance` ("full" or "diagonal") and `components`, which makes a mixture.

    >>> blank_hmm(3, "gaussian", columns=2, components=2).parents["y"]
    ('state', 'component')
    """
    return DynamicNetwork({STATE: _chain(STATE, states), **_emission([STATE], emission, **options)})


def left_to_right_hmm(
    states: Labels, emission: str = "categorical", *, jump: int = 1, **options: Any
) -> DynamicNetwork:
    """As `blank_hmm`, for a chain that starts in its first state and moves on by at most `jump` states.

    Its other moves are zeros, which `fit` keeps.

    >>> left_to_right_hmm(3).cpds["state"].table.tolist()
    [[0.9, 0.1, 0.0], [0.0, 0.9, 0.1], [0.0, 0.0, 1.0]]
    """
    chain, jump = _chain(STATE, states), whole_number(jump, "jump", 1)
    count = len(chain["states"])
    check_size(f"an HMM of {count:,} states", [count, count])
    ahead = np.triu(np.tril(np.ones((count, count)), jump), 1)
    table = 0.1 * ahead / np.maximum(ahead.sum(axis=1, keepdims=True), 1) + np.diag(
        np.where(ahead.any(axis=1), 0.9, 1)
    )
    chain |= {"initial": np.arange(count) == 0, "table": table}
    return DynamicNetwork({STATE: chain, **_emission([STATE], emission, **options)})


def factorial_hmm(
    chains: Sequence[Labels] | Mapping[str, Labels], emission: str = "categorical", **options: Any
) -> DynamicNetwork:
    """As `blank_hmm`, with independent chains that share one emission (Ghahramani and Jordan, 1997).

    `chains` gives each one's states: by name, or in a list for the names `state0`, `state1`, ...

    >>> factorial_hmm([2, 3], "poisson").parents["y"]
    ('state0', 'state1')
    """
    if not isinstance(chains, Iterable):
        raise ModelError(f"chains lists each chain's states, such as [2, 2, 3], and is not {chains!r}")
    named = (
        chains if isinstance(chains, Mapping) else {f"{STATE}{k}": states for k, states in enumerate(chains)}
    )
    nodes = {name: _chain(name, states) for name, states in named.items()}
    return DynamicNetwork(nodes | _emission(list(named), emission, **options))


def _chain(name: str, states: Labels) -> dict[str, Any]:
    return {"states": _labels(states), "parents": [name + PREVIOUS], "hidden": True}


def _emission(
    parents: list[str],
    family: str,
    *,
    observed: str = "y",
    symbols: Labels | None = None,
    columns: Labels | None = None,
    covariance: str | None = None,
    components: Labels | None = None,
) -> dict[str, Any]:
    families = {"categorical": "table", "gaussian": "gaussian", "poisson": "poisson"}
    if family not in families:
        raise ModelError(unknown("emission", family, families))
    nodes = (
        {}
        if components is None
        else {"component": {"states": _labels(components), "parents": parents, "hidden": True}}
    )
    leaf = {"type": families[family], "parents": [*parents, *nodes], "columns": _columns(columns, observed)}
    leaf |= {
        "states": None if symbols is None else _labels(symbols),
        "covariance": None if columns is None else covariance,
    }  # type: ignore[dict-item]
    return nodes | _only(observed, leaf, *parents, *nodes)


def _only(observed: str, leaf: dict[str, Any], *taken: str) -> dict[str, Any]:
    if observed in (taken or (STATE,)):
        raise ModelError(f"the observed node cannot be named {observed!r}, as a hidden one is")
    return {observed: leaf}


def _labels(given: Labels) -> list[Any]:
    return list(given if isinstance(given, Iterable) else range(whole_number(given, "a number of states", 1)))


def _columns(given: Labels | None, observed: str) -> list[Any] | None:
    if given is None or isinstance(given, Iterable):
        return given if given is None else [given] if isinstance(given, str) else list(given)
    return [f"{observed}{k}" for k in _labels(given)]


def _shape(values: Any, name: str) -> tuple[int, ...]:
    try:
        return np.shape(values) or (1,)
    except ValueError:
        raise ModelError(f"the rows of {name!r} differ in length") from None
