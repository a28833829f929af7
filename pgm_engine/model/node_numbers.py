"""A node's CPD, read from and written to its fields in a document. Each family reads its own numbers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pgm_engine.cpds import CPD, Gaussian, Table
from pgm_engine.cpds.family import ZERO_INFLATION
from pgm_engine.cpds.regression import COEFFICIENTS, Regression, without_covariates
from pgm_engine.cpds.stationary import STATIONARY, StationaryTable
from pgm_engine.documents.entry import Entry
from pgm_engine.documents.nesting import Axes, Axis
from pgm_engine.errors import unknown
from pgm_engine.model.coefficients import KEYS as COEFFICIENT_KEYS
from pgm_engine.model.coefficients import shortened, spelt_out, with_coefficients

INITIAL = "initial"
INITIAL_SUPPORT = "initial_support"


class Signature(NamedTuple):
    """What a node's numbers are for."""

    parents: Axes
    """The discrete ones."""
    covariates: Axes = ()
    """The numeric ones, each with its columns."""
    linked: bool = False
    """Whether the node has numeric parents or is one."""


def read_cpd(
    family: type[CPD],
    fields: Mapping[str, Entry],
    own: tuple[str, ...],
    later: Signature,
    first: Signature | None,
) -> CPD:
    """`own` is a table's states or a vector's columns. `first` is for step 0, if that differs."""
    cpd, initial = _read(family, fields, own, later), None
    if first is not None:
        entry = fields.get(INITIAL)
        given = as_entries(options_of(cpd), entry or Entry(None))
        if entry and not (entry.is_mapping and not entry.value):
            keys = [*family.declared, *COEFFICIENT_KEYS]
            given |= {"table": entry} if "table" in cpd.declared else entry.fields(keys)
        if INITIAL_SUPPORT in fields:
            given["support"] = fields[INITIAL_SUPPORT]
        # Numeric parents act on a numeric node's `initial`, unless it has all its numbers without them.
        initial = _read_base(family, given, own, first)
        if COEFFICIENTS in given or not (initial.complete or isinstance(initial, Table)):
            initial = _read(family, given, own, first)
        if entry:
            check_values(initial, cpd, entry, "the node")
    for key in ("fixed", "tied"):
        names = listed_parameters(fields, key, (*cpd.names, *([INITIAL] if initial else [])))
        if names:
            cpd = _restricted(
                cpd, key, tuple(n for n in names if n != INITIAL), len(later.parents), fields[key]
            )
        if initial and first is not None and INITIAL in names:
            if key == "fixed" and not initial.complete:
                fields[key].refuse(f"{INITIAL!r} is fixed, so the model must give all of it")
            initial = _restricted(initial, key, initial.names, len(first.parents), fields[key])
    return cpd.replace(first=initial) if initial else cpd


def _read(family: type[CPD], fields: Mapping[str, Entry], own: tuple[str, ...], signature: Signature) -> CPD:
    base = _read_base(family, fields, own, signature)
    axis = [Axis("state" if isinstance(base, Table) else "column", own)] if own else []
    cpd = with_coefficients(base, fields, signature.parents, axis, signature.covariates)
    if isinstance(base, Gaussian) and base.singular and not cpd.complete:
        fields[base.names[1]].refuse(
            "a variance of 0 makes an exact function, which fit cannot learn; give its mean and coefficients"
        )
    return cpd


def _read_base(
    family: type[CPD], fields: Mapping[str, Entry], own: tuple[str, ...], signature: Signature
) -> CPD:
    if family is Gaussian:
        return Gaussian.read(fields, signature.parents, own, signature.linked)
    return family.read(fields, signature.parents, own)


def write_cpd(cpd: CPD, parents: Axes | None, first: Axes | None) -> dict[str, object]:
    """The fields that `read_cpd` takes. Without the axes, parameters stay arrays."""
    fields: dict[str, object] = {}
    for key in ("fixed", "tied"):
        own = shortened(getattr(cpd, key), cpd.names) if getattr(cpd, key) else []
        if names := [*own, *([INITIAL] if cpd.first and getattr(cpd.first, key) else [])]:
            fields[key] = names
    if isinstance(cpd, StationaryTable):
        fields[INITIAL] = STATIONARY
    elif cpd.first:
        initial = cpd.first.write(first)
        fields[INITIAL_SUPPORT] = initial.pop("support", None)
        if isinstance(cpd.first, Regression):
            initial.setdefault(COEFFICIENTS, {})
        fields[INITIAL] = initial.get("table", initial if says_more(cpd.first, cpd) else None)
    return {key: value for key, value in fields.items() if value is not None} | cpd.write(parents)


def has_numbers(cpd: CPD) -> bool:
    """Whether it has any parameter of a kind that can be learned."""
    return any(not cpd.declared[name].given for name in cpd.parameters)


def says_more(part: CPD, whole: CPD) -> bool:
    """Whether step 0's CPD, or a machine's, has any number that it does not get from its node's."""
    return has_numbers(part) or any(
        np.ptp(np.append(values, whole.parameters[name])) for name, values in part.parameters.items()
    )


def check_values(part: CPD, whole: CPD, entry: Entry, owner: str) -> None:
    """Data is checked against a node's CPD, so step 0's or a state's must suit the same values."""
    if (inflated := ZERO_INFLATION in part.names) != (ZERO_INFLATION in whole.names):
        entry.refuse(
            f"to give it a zero inflation, add 'zero_inflation: true' to {owner}"
            if inflated
            else f"{owner} has a zero inflation; to have none here, give 'zero_inflation: 0'"
        )
    if part.domain.high > whole.domain.high:
        entry.refuse(f"it takes {part.domain.wording}, and {owner} only {whole.domain.wording}")


def options_of(cpd: CPD) -> dict[str, object]:
    """The fields that say what kind of CPD this is, without its numbers, such as `trials`."""
    cpd = without_covariates(cpd)
    learned = [name for name, declared in cpd.declared.items() if not declared.given]
    return cpd.replace(**dict.fromkeys(learned), allowed=None).write(None)


def fixed_throughout(cpd: CPD) -> dict[str, object]:
    """The fields for the fixed parameters that are one number, and so suit any parents."""
    numbers = {name: x.flat[0].item() for name in cpd.fixed if not np.ptp(x := cpd.parameters[name])}
    return {**numbers, "fixed": list(numbers)} if numbers else {}


def as_entries(fields: Mapping[str, object], beside: Entry) -> dict[str, Entry]:
    return {key: beside.child(key, value) for key, value in fields.items()}


def listed_parameters(fields: Mapping[str, Entry], key: str, valid: tuple[str, ...]) -> tuple[str, ...]:
    """The names under `fixed` or `tied`, in the family's order. A plain `fixed: true` lists none."""
    entry = fields.get(key)
    if entry is None or (key == "fixed" and not entry.is_list):
        return ()
    names = spelt_out(entry.names("parameter") if entry.is_list else (entry.text(),), valid)
    for name in names:
        if name not in valid:
            entry.refuse(f"{key!r} lists an {unknown('parameter', name, valid)}")
    return tuple(name for name in valid if name in names)


def _restricted(cpd: CPD, key: str, names: tuple[str, ...], parents: int, entry: Entry) -> CPD:
    for name in names:
        values = cpd.parameters.get(name)
        if key == "fixed" and values is None:
            entry.refuse(f"{name!r} is fixed, so the model must give it")
        if key == "tied" and values is not None and not np.allclose(values, values[(0,) * parents], 1e-9, 0):
            entry.refuse(f"{name!r} is tied, so it must be the same for all states of the parents")
    return cpd.replace(**{key: names})
