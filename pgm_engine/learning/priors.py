"""From the `prior` argument of `fit` to one full-sized prior for each parameter."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.cpds import Gaussian, Table, gaussian_fit
from pgm_engine.cpds.priors import BDeu, Dirichlet, Estimate, Expert, Gamma, Normal, Prior, check_estimate
from pgm_engine.cpds.table import NEGLIGIBLE
from pgm_engine.errors import ModelError, PGMError, listing, unknown
from pgm_engine.learning.parameters import Parameter
from pgm_engine.model.entry import Entry
from pgm_engine.model.parameters import read_prior


def choose_priors(
    parameters: list[Parameter], prior: Any, estimate: Estimate | None
) -> dict[str, Prior | None]:
    """Each parameter's prior: one given for it by name, else its node's own, else one for its family."""
    if estimate is not None:
        check_estimate(estimate)
    by_family: dict[str, Prior] = {}
    by_name: dict[str, Prior] = {}
    if not isinstance(prior, Iterable) or isinstance(prior, Mapping | str):
        prior = [] if prior is None else [prior]
    for item in prior:
        if isinstance(item, Dirichlet) and isinstance(item.alpha, Mapping):
            named = {name: _Nested(alpha, estimate=item.estimate) for name, alpha in item.alpha.items()}
            by_name.update(named)
        elif isinstance(item, Mapping) and all(isinstance(value, Prior) for value in item.values()):
            by_name.update(item)
        elif not isinstance(item, Prior):
            raise PGMError(
                "prior is one such as pgm.Dirichlet(2), a list of them, or a mapping from names to them; "
                f"found {item!r}"
            )
        elif by_family.setdefault(item.family, item) is not item:
            raise PGMError(
                f"two priors are given for {item.family} nodes; pass a mapping from names to priors"
            )
    names = dict.fromkeys(name for p in parameters for name in (p.owner, p.key))
    for name in by_name:
        if name not in names:
            raise PGMError("the prior names an " + unknown("parameter", name, names))
    for family, item in by_family.items():
        if all(p.given.type != family for p in parameters):
            raise PGMError(f"a {type(item).__name__} prior is for {family} nodes, and the model has none")

    chosen: dict[str, Prior | None] = {}
    for p in parameters:
        general = by_family.get(p.given.type)
        shared = by_name.get(p.owner)
        if isinstance(shared, Dirichlet) and not isinstance(shared.alpha, Real):
            shared = None  # shaped as the owner's main table, so it is not for step 0
        own = None
        if p.own_prior is not None:
            own = Dirichlet(p.own_prior, estimate=general.estimate if general else "map")
        found = by_name.get(p.key) or shared or own or general
        if found and found.family != p.given.type:
            raise PGMError(f"{p.key!r} is a {p.given.type} node, and its prior is for {found.family} nodes")
        chosen[p.key] = replace(found, estimate=estimate) if found and estimate else found
    return chosen


def bind(
    p: Parameter, prior: Prior | None, floor: Floats | None, expert: Callable[[Any, Parameter], Floats]
) -> Any:
    """The prior as the parameter's CPD takes it. No prior is the flat one, whose mode is maximum likelihood.

    `floor` is a Gaussian's least variance, and `expert(model, p)` finds an expert's table.
    """
    try:
        if prior and prior.labels is not None and prior.labels != p.labels:
            before, now = (listing(labels) for labels in (prior.labels, p.labels))
            raise PGMError(f"it was learned for the states {before}, not {now}; list the states in the model")
        if isinstance(p.given, Table):
            return _dirichlet(p, prior or Dirichlet(1), expert)
        if isinstance(p.given, Gaussian):
            if (
                isinstance(prior, Normal)
                and prior.known_variance
                and not p.given.parameters.keys() - {"mean"}
            ):
                raise PGMError("known_variance needs the node to give its variance")
            assert floor is not None
            return gaussian_fit.bind(prior, p.shape, p.given.form, floor)
        gamma = prior if isinstance(prior, Gamma) else Gamma(1, 0)
        if gamma.estimate == "map" and np.min(gamma.shape) < 1:
            raise PGMError("with a shape below 1 the posterior may have no mode; use estimate='mean'")
        shape, rate = (
            np.broadcast_to(np.asarray(x, dtype=np.float64), p.shape) for x in (gamma.shape, gamma.rate)
        )
        return Gamma(shape, rate, estimate=gamma.estimate)
    except PGMError as error:
        raise PGMError(f"the prior of {p.key!r}: {error}") from None
    except ValueError:
        axes = listing(axis.name for axis in p.parents) or "no parents"
        raise PGMError(
            f"the prior of {p.key!r} does not fit the shape {(*p.shape, len(p.own))}: "
            f"{axes}, then its own axis"
        ) from None


class _Nested(Dirichlet):
    """One node's alpha from a mapping, which may nest by labels."""

    def _check(self) -> None:
        pass


def _dirichlet(p: Parameter, prior: Prior, expert: Callable[[Any, Parameter], Floats]) -> Dirichlet:
    support = p.support
    alpha: Any
    if isinstance(prior, BDeu):
        alpha = prior.cases / support.size
    elif isinstance(prior, Expert):
        alpha = prior.cases * expert(prior.model, p)
    else:
        assert isinstance(prior, Dirichlet)
        alpha = prior.alpha
        if not isinstance(alpha, int | float):
            try:
                alpha = read_prior(Entry(alpha, ("alpha",)), p.parents, p.own)
            except ModelError as error:
                raise PGMError(str(error)) from None
        elif not 0 < alpha < np.inf:
            raise PGMError("alpha must be positive")
    alpha = np.where(support, alpha, 0.0)
    # Under the mean an alpha of 0 adds nothing, but the cell stays free, so it must not look structural.
    if prior.estimate == "mean":
        return Dirichlet(np.where(support, np.maximum(alpha, NEGLIGIBLE), 0), estimate="mean")
    if (least := alpha[support].min()) < 1 - 1e-12:
        raise PGMError(
            f"with an alpha below 1 ({least:.3g}) the posterior may have no mode; use estimate='mean'"
        )
    return Dirichlet(alpha)
