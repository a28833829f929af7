"""One-line builders for the usual HMMs. Each returns an ordinary dynamic network."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence, Sized
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import numpy as np

from pgm_engine.cpds.registry import families, find_family
from pgm_engine.cpds.stationary import STATIONARY
from pgm_engine.documents.nesting import check_size
from pgm_engine.errors import ModelError, unknown, whole_number
from pgm_engine.model.arcs import MAX_LAG
from pgm_engine.model.dynamic import DynamicNetwork
from pgm_engine.model.hierarchical import STATE
from pgm_engine.model.node import Parent
from pgm_engine.options import unknown_option

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


Labels = int | Iterable[object]
"""Labels, or how many there are: 3 stands for "0", "1" and "2"."""
Inputs = str | Iterable[str] | Mapping[str, Labels | None]
"""The names of numeric inputs, or a mapping from names to a category's labels, with None for a number."""


class Options(TypedDict, total=False):
    """What the builders of blank models take, to describe the emission and what else the nodes depend on."""

    inputs: Inputs
    transition_inputs: Inputs
    lags: int | Iterable[int]
    initial: str
    observed: str
    symbols: Labels
    columns: Labels
    covariance: str
    components: Labels
    trials: int
    zero_inflation: bool | float
    tied: Sequence[str]
    fixed: Sequence[str]


def hmm(
    start: ArrayLike | Mapping[str, Any],
    transition: ArrayLike | Mapping[str, Any],
    emission: ArrayLike | Mapping[str, Any],
    *,
    states: Labels | None = None,
    symbols: Labels | None = None,
    columns: Labels | None = None,
    observed: str = "y",
) -> DynamicNetwork:
    """An HMM from its numbers, with the hidden node `state`.

    Args:
        start: (states,) the first step's probabilities.
        transition: (states, states) with a row for each state before.
        emission: A (states, symbols) table; or a mapping with `rate`; or one with `mean` and either
            `variance` or `covariance`; or one with any family's `type` and parameters, as in a model file.
        states: The hidden states' labels; by default the keys of `start`, or "0", "1", ...
        symbols: The labels of a table's symbols.
        columns: The names of a Gaussian's columns.
        observed: The emission's name.

    Returns:
        A dynamic network.

    Raises:
        ModelError: The shapes disagree, or the numbers are no distribution.

    >>> hmm([0.6, 0.4], [[0.9, 0.1], [0.2, 0.8]], {"mean": [0, 5], "variance": [1, 2]}).states["state"]
    ('0', '1')
    """
    if isinstance(emission, Mapping) and isinstance(emission.get("type"), str):
        leaf = {"columns": _columns(columns, observed), **emission}
    elif isinstance(emission, Mapping) and emission.keys() & {"rate", "mean"}:
        leaf = _continuous(dict(emission), columns, observed)
    elif len(_shape(emission, "emission")) == 2:
        leaf = {
            "states": _labels(_own_labels(emission, "emission") if symbols is None else symbols),
            "table": emission,
        }
    else:
        raise ModelError("emission is a (states, symbols) table, or a mapping with a 'rate' or a 'mean'")
    chain = _chain(STATE, _own_labels(start, "start") if states is None else states)
    count, shape = len(chain["states"]), _shape(transition, "transition")
    if not isinstance(transition, Mapping) and shape != (count, count):
        raise ModelError(f"transition has shape {shape}, and {count} states need {(count, count)}")
    nodes = {STATE: chain | {"initial": start, "table": transition}}
    model = _with_leaf(nodes, observed, leaf | {"parents": [STATE]})
    model.require_parameters()
    return model


def blank_hmm(states: Labels, emission: str = "categorical", **options: Unpack[Options]) -> DynamicNetwork:
    """An HMM for `fit` to learn, with the hidden node `state`.

    Args:
        states: The hidden states' labels, or how many there are.
        emission: "categorical", or a family's name such as "gaussian" or "gamma".
        observed: The emission's name; by default "y".
        symbols: A categorical emission's labels, or their number; by default, those in the data.
        components: The labels or the number of a mixture's components.
        columns: The names or the number of a Gaussian's columns.
        covariance: For several columns, "full" or "diagonal".
        inputs: The inputs that the emission depends on: the names of numeric ones, or a mapping from names
            to a category's labels, with None for a number.
        transition_inputs: Likewise, those that the moves depend on.
        lags: How many of its own last values the emission depends on, or a list of the lags.
        initial: "stationary" starts the chain from its stationary distribution.
        **options: `tied`, `fixed` and the family's own keys, such as `trials` and `zero_inflation`, as in a
            model file.

    Returns:
        A dynamic network with no parameters yet.

    Raises:
        ModelError: The emission or an option is unknown, or they do not go together.

    >>> blank_hmm(3, "gaussian", columns=2, components=2).parents["y"]
    ('state', 'component')
    >>> dict(blank_hmm(2, "gaussian", lags=2, inputs="price", transition_inputs="wind").parents)
    {'state': ('state@t-1', 'wind'), 'y': ('state', 'y@t-1', 'y@t-2', 'price'), 'wind': (), 'price': ()}
    """
    return _with_emission("blank_hmm", {STATE: _chain(STATE, states)}, emission, options)


def left_to_right_hmm(
    states: Labels, emission: str = "categorical", *, jump: int = 1, **options: Unpack[Options]
) -> DynamicNetwork:
    """As `blank_hmm`, for a chain that starts in its first state and only moves on.

    Its other moves are zeros, which `fit` keeps.

    Args:
        states: The hidden states' labels, or how many there are.
        emission: "categorical", or a family's name such as "gaussian" or "gamma".
        jump: The most states that one step moves on by.
        **options: Those of `blank_hmm`.

    Returns:
        A dynamic network whose emission has no parameters yet.

    Raises:
        ModelError: The emission or an option is unknown, or they do not go together.

    >>> left_to_right_hmm(3).cpds["state"].table.tolist()
    [[0.9, 0.1, 0.0], [0.0, 0.9, 0.1], [0.0, 0.0, 1.0]]
    """
    chain, jump = _chain(STATE, states), whole_number(jump, "jump", 1)
    count = len(chain["states"])
    ahead = np.triu(np.tril(np.ones((count, count)), jump), 1)
    stay = np.diag(np.where(ahead.any(axis=1), 0.9, 1))
    table = stay + 0.1 * ahead / np.maximum(ahead.sum(axis=1, keepdims=True), 1)
    chain |= {"initial": np.arange(count) == 0, "table": table}
    return _with_emission("left_to_right_hmm", {STATE: chain}, emission, options)


def factorial_hmm(
    chains: Sequence[Labels] | Mapping[str, Labels], emission: str = "categorical", **options: Unpack[Options]
) -> DynamicNetwork:
    """As `blank_hmm`, with independent chains that share one emission (Ghahramani and Jordan, 1997).

    Args:
        chains: Each chain's labels or number of states: by name, or in a list for the names `state0`,
            `state1`, ...
        emission: "categorical", or a family's name such as "gaussian" or "gamma".
        **options: Those of `blank_hmm`.

    Returns:
        A dynamic network with no parameters yet.

    Raises:
        ModelError: The emission or an option is unknown, or they do not go together.

    >>> factorial_hmm([2, 3], "poisson").parents["y"]
    ('state0', 'state1')
    """
    if not isinstance(chains, Sized) or not len(chains):
        raise ModelError(f"chains lists each chain's states, such as [2, 2, 3], and is not {chains!r}")
    named = (
        chains if isinstance(chains, Mapping) else {f"{STATE}{k}": states for k, states in enumerate(chains)}
    )
    nodes = {name: _chain(name, states) for name, states in named.items()}
    return _with_emission("factorial_hmm", nodes, emission, options)


def _chain(name: str, states: Labels) -> dict[str, Any]:
    if isinstance(states, int):
        check_size(f"a chain of {states:,} states", [states, states])
    return {"states": _labels(states), "parents": [Parent(name, 1)], "hidden": True}


def _continuous(numbers: dict[str, Any], columns: Labels | None, observed: str) -> dict[str, Any]:
    if "rate" in numbers:
        if _shape(numbers["rate"], "rate")[1:] == (1,):
            numbers["rate"] = np.ravel(numbers["rate"])
        return {"type": "poisson", **numbers}
    if columns is None and (vector := _shape(numbers["mean"], "mean")[1:]):
        columns = vector[0]
    return {"type": "gaussian", **numbers, "columns": _columns(columns, observed)}


def _with_emission(verb: str, chains: dict[str, Any], family: str, options: Options) -> DynamicNetwork:
    family = "table" if family == "categorical" else family
    if not isinstance(family, str) or not find_family(family):
        raise ModelError(unknown("emission", family, ["categorical", *sorted(families().keys() - {"table"})]))
    passed_on = {"tied", "fixed", "trials", "zero_inflation", *families()[family].declared} - {"covariance"}
    valid = {*Options.__annotations__, *passed_on}  # they depend on the family, so `takes` cannot know them
    for option in options:
        if option not in valid:
            raise ModelError(unknown_option(verb, option, sorted(valid)))
    if (form := options.get("covariance")) not in (None, "full", "diagonal"):
        raise ModelError(unknown("covariance", form, ("full", "diagonal")))
    if form and "covariance" not in families()[family].declared:
        raise ModelError(f"a {family} emission has no 'covariance'")
    nodes, observed = dict(chains), options.get("observed", "y")
    if (components := options.get("components")) is not None:
        nodes["component"] = {"states": _labels(components), "parents": list(chains), "hidden": True}
    leaf: dict[str, Any] = {"type": family, "parents": list(nodes)}
    leaf |= {key: value for key, value in options.items() if key in passed_on}
    if (symbols := options.get("symbols")) is not None:
        leaf["states"] = _labels(symbols)
    if (columns := options.get("columns")) is not None:
        leaf |= {"columns": _columns(columns, observed), "covariance": form}
    moving, emitting = _inputs(options.get("transition_inputs")), _inputs(options.get("inputs"))
    leaf["parents"] += [*(Parent(observed, lag) for lag in _lags(options.get("lags"))), *emitting]
    for name, chain in chains.items():
        nodes[name] = (
            chain | {"parents": [*chain["parents"], *moving]} | _start(chain, options.get("initial"))
        )
    for name in moving.keys() & emitting.keys():
        if moving[name] != emitting[name]:
            raise ModelError(f"the input {name!r} has other states in inputs than in transition_inputs")
    return _with_leaf(nodes, observed, leaf, moving | emitting)


def _inputs(given: Inputs | None) -> dict[str, Any]:
    """Their nodes."""
    one = isinstance(given, str) or not isinstance(given, Iterable)
    names: list[Any] = [] if given is None else [given] if one else list(given)
    if not all(isinstance(name, str) for name in names):
        raise ModelError(f"inputs are the names of columns, not {given!r}")
    states = given if isinstance(given, Mapping) else dict.fromkeys(names)
    return {name: {"input": True, "states": None if s is None else _labels(s)} for name, s in states.items()}


def _lags(given: int | Iterable[int] | None) -> Iterable[int]:
    if isinstance(given, Iterable):
        return [whole_number(lag, "a lag", 1) for lag in given]
    # One past the limit is enough for the model to refuse.
    return range(1, 1 + min(whole_number(given or 0, "lags", 0), MAX_LAG + 1))


def _start(chain: dict[str, Any], initial: str | None) -> dict[str, Any]:
    if initial is None:
        return {}
    if not isinstance(initial, str) or initial != STATIONARY:
        raise ModelError(f"initial is {STATIONARY!r} or left out; with_node sets a chain's own numbers")
    if "initial" in chain:
        raise ModelError("a left-to-right chain starts in its first state, so it takes no 'initial'")
    return {"initial": STATIONARY}


def _with_leaf(
    hidden: dict[str, Any], observed: str, leaf: dict[str, Any], inputs: dict[str, Any] | None = None
) -> DynamicNetwork:
    if not isinstance(observed, Hashable):
        raise ModelError(f"observed is the emission's name, not {observed!r}")
    for name in inputs or ():
        if name == observed or name in hidden:
            raise ModelError(f"an input cannot be named {name!r}, as another node is")
    if observed in hidden:
        raise ModelError(f"the observed node cannot be named {observed!r}, as a hidden one is")
    return DynamicNetwork(hidden | {observed: leaf} | (inputs or {}))


def _own_labels(numbers: Any, name: str) -> Labels:
    """Those of the last axis: a mapping's keys, a pandas object's labels, or else how many there are."""
    return list(numbers.keys()) if hasattr(numbers, "keys") else _shape(numbers, name)[-1]


def _labels(given: Labels) -> list[object]:
    return list(given if isinstance(given, Iterable) else range(whole_number(given, "a number of states", 1)))


def _columns(given: Labels | None, observed: str) -> list[object] | None:
    if given is None:
        return None
    if isinstance(given, Iterable):
        return [given] if isinstance(given, str) else list(given)
    return [f"{observed}{k}" for k in _labels(given)]


def _shape(values: Any, name: str) -> tuple[int, ...]:
    try:
        return np.shape(values) or (1,)
    except ValueError:
        raise ModelError(f"the rows of {name!r} differ in length") from None
