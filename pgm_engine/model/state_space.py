"""The builder of a linear state-space model from its usual matrices."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.cpds.families.gaussian.documents import FORMS
from pgm_engine.cpds.regression.base import key_of
from pgm_engine.errors import ModelError, listing, unknown, whole_number
from pgm_engine.model.dynamic import DynamicNetwork
from pgm_engine.model.hierarchical import STATE
from pgm_engine.model.node import Parent

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_INPUT = "u"
_AXES = {
    "transition": "xx",
    "observation": "yx",
    "transition_offset": "x",
    "observation_offset": "y",
    "control": "xu",
    "feedthrough": "yu",
    "initial_mean": "x",
    "transition_covariance": "xx",
    "observation_covariance": "yy",
    "initial_covariance": "xx",
}


def state_space(
    transition: ArrayLike | None = None,
    observation: ArrayLike | None = None,
    transition_covariance: ArrayLike | None = None,
    observation_covariance: ArrayLike | None = None,
    initial_mean: ArrayLike | None = None,
    initial_covariance: ArrayLike | None = None,
    *,
    transition_offset: ArrayLike | None = None,
    observation_offset: ArrayLike | None = None,
    control: ArrayLike | None = None,
    feedthrough: ArrayLike | None = None,
    states: int | Iterable[str] | None = None,
    columns: int | Iterable[str] | None = None,
    inputs: int | Iterable[str] | None = None,
    observed: str = "y",
    fixed: Collection[str] = (),
) -> DynamicNetwork:
    """A linear state-space model, which is the Kalman filter's, from its matrices.

    It has state[t] = A state[t-1] + b + B u[t] + w, and y[t] = H state[t] + d + D u[t] + v.
    What is left out is for `fit` to learn. Each of `state`, `y` and the input `u` is a scalar node if it has
    one number and no names are given for it.

    Args:
        transition: A (states, states).
        observation: H (columns, states).
        transition_covariance: Of w. A covariance is a matrix, the variances of independent columns, or one
            variance for all. It may be singular. To learn one, it is "full", the default, or "diagonal".
        observation_covariance: Of v.
        initial_mean: (states,) at the first step, before its observation.
        initial_covariance: Of the state at the first step.
        transition_offset: b (states,). By default it is 0, and fixed.
        observation_offset: d (columns,). By default it is learned if H is, and otherwise 0 and fixed.
        control: B (states, inputs). If `inputs` is given with neither B nor D, then B is learned.
        feedthrough: D (columns, inputs).
        states: The names of the state's columns, or their number; by default, as the matrices say.
        columns: The same for the observations, which are columns of the data.
        inputs: The same for the inputs.
        observed: The name of the observed node.
        fixed: The arguments that `fit` must keep, such as "observation"; "initial" keeps both of those.

    Returns:
        A dynamic network, with the hidden node `state`.

    Raises:
        ModelError: A size is unknown, the shapes disagree, or a covariance is not positive semi-definite.

    >>> state_space([[1, 1], [0, 1]], [[1, 0]], [0.1, 0.01], 4, [0, 0], 1e6).parents["state"]
    ('state@t-1',)
    """
    arguments = locals()
    given = {key: arguments[key] for key in _AXES if arguments[key] is not None}
    numbers = {key: _array(key, x) for key, x in given.items() if not isinstance(x, str)}
    if observed in (STATE, _INPUT):
        raise ModelError(f"the observed node cannot be named {observed!r}, as another one is")
    labels = {"x": _labels("x", "states", states, STATE, numbers)}
    labels["y"] = _labels("y", "columns", columns, observed, numbers)
    controlled = inputs is not None or control is not None or feedthrough is not None
    labels["u"] = _labels("u", "inputs", inputs, _INPUT, numbers) if controlled else []
    given |= {key: _shaped(key, x, labels) for key, x in numbers.items()}
    for key, word in given.items():
        if isinstance(word, str) and key.endswith("covariance") and word not in FORMS:
            raise ModelError(f"{key} is numbers, or one of {listing(FORMS)}, not {word!r}")
    if isinstance(fixed, str) or not isinstance(fixed, Collection):
        fixed = [fixed] if fixed else []
    kept = {"transition_offset"} - given.keys()
    kept |= {"observation_offset"} - given.keys() if "observation" in given else set()
    given |= {key: _shaped(key, np.zeros(()), labels) for key in kept}
    valid = [*(key for key in _AXES if not key.startswith("initial")), "initial"]
    for key in fixed:
        if key not in valid:
            raise ModelError(f"fixed lists an {unknown('argument', key, valid)}")

    def node(axis: str, part: str, slopes: dict[str, str]) -> dict[str, Any]:
        spread = _spread(given.get(f"{part}_covariance"), labels[axis])
        names = {f"{part}_offset": "mean", f"{part}_covariance": next(iter(spread))}
        names |= {key: key_of(parent) for parent, key in slopes.items()}
        names |= {"initial": "initial"} if axis == "x" else {}
        return spread | {
            "type": "gaussian",
            "columns": labels[axis] or None,
            "parents": list(slopes),
            "mean": given.get(f"{part}_offset"),
            "coefficients": {parent: given.get(key) for parent, key in slopes.items()},
            "fixed": [name for key, name in names.items() if key in kept or key in fixed],
        }

    steered = controlled and (control is not None or feedthrough is None)
    state = node(
        "x", "transition", {Parent(STATE, 1): "transition"} | ({_INPUT: "control"} if steered else {})
    )
    state["initial"] = {
        "mean": given.get("initial_mean"),
        **_spread(given.get("initial_covariance"), labels["x"]),
    }
    sensor = node(
        "y", "observation", {STATE: "observation"} | ({} if feedthrough is None else {_INPUT: "feedthrough"})
    )
    nodes = {_INPUT: {"input": True, "columns": labels["u"] or None}} if controlled else {}
    return DynamicNetwork(nodes | {STATE: state | {"hidden": True}, observed: sensor})


def _array(key: str, given: ArrayLike) -> Floats:
    try:
        return np.array(given, dtype=np.float64)
    except (TypeError, ValueError):
        raise ModelError(f"{key} must be numbers, in rows of one length") from None


def _labels(
    axis: str, argument: str, given: int | Iterable[str] | None, name: str, numbers: dict[str, Floats]
) -> list[str]:
    """The columns along one axis. A scalar has none."""
    if isinstance(given, Iterable):
        return [given] if isinstance(given, str) else list(given)
    if given is None:
        own = {key: x for key, x in numbers.items() if axis in _AXES[key]}
        if not own:
            raise ModelError(f"no matrix gives the number of {argument}, so pass {argument}")
        sizes = (x.shape[_AXES[key].index(axis)] for key, x in own.items() if x.ndim == len(_AXES[key]))
        given = next(sizes, 1)
    size = whole_number(given, argument, 1)
    return [f"{name}{k}" for k in range(size)] if size > 1 else []


def _shaped(key: str, numbers: Floats, labels: dict[str, list[str]]) -> Floats:
    """As a node takes them, without the axes of scalars."""
    axes = _AXES[key]
    if (not numbers.ndim and not axes[1:]) or (numbers.ndim < 2 and key.endswith("covariance")):
        axes = axes[0]
        numbers = numbers if numbers.ndim else np.full(len(labels[axes]) or 1, numbers)
    shape = tuple(len(labels[axis]) or 1 for axis in axes)
    if numbers.shape != shape and numbers.shape != tuple(size for size in shape if size > 1):
        raise ModelError(f"{key} has shape {numbers.shape}, and the other arguments call for {shape}")
    return numbers.reshape([len(labels[axis]) for axis in axes if labels[axis]])


def _spread(given: Any, labels: list[str]) -> dict[str, Any]:
    """A node's fields, with the parameter's name first."""
    if not labels:
        return {"variance": None if isinstance(given, str) else given}
    return {"variance": given} if np.ndim(given) == 1 else {"covariance": given}
