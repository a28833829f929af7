"""A CPD's parameters, read from and written to a document."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.cpds import CPD, Gaussian, Poisson, Table
from pgm_engine.model.entry import Entry
from pgm_engine.model.nesting import Axis, read_nested, read_rows, refuse_first, write_nested

FAMILIES: dict[str, type[CPD]] = {family.type: family for family in (Table, Gaussian, Poisson)}


def read_cpd(family: str, fields: Mapping[str, Entry], parents: Sequence[Axis], own: tuple[str, ...]) -> CPD:
    """The CPD that the fields give. `own` is a table's states, or a Gaussian's columns."""
    if family == "gaussian":
        return _read_gaussian(fields, parents, own)
    if family == "poisson":
        if "rate" not in fields:
            return Poisson()
        return Poisson(_read_positive(fields["rate"], parents, [], or_zero=True))
    return Table(read_rows(fields["table"], parents, Axis("state", own))) if "table" in fields else Table()


def write_cpd(cpd: CPD, parents: Sequence[Axis] | None) -> dict[str, Any]:
    """The fields that `read_cpd` takes: keyed by the parents' labels, or as arrays if `parents` is None."""
    fields = {k: v if parents is None else write_nested(v, parents) for k, v in cpd.parameters.items()}
    if isinstance(cpd, Gaussian) and cpd.form == "diagonal" and cpd.variance is None:
        fields["covariance"] = "diagonal"
    return fields


def read_prior(entry: Entry, parents: Sequence[Axis], states: tuple[str, ...]) -> float | Floats:
    """A node's own Dirichlet: one number, or an array shaped as its table."""
    if entry.is_list or entry.is_mapping:
        return _read_positive(entry, parents, [Axis("state", states)], or_zero=True)
    if entry.number() <= 0:
        entry.refuse("'prior' must be positive")
    return entry.number()


def _read_gaussian(
    fields: Mapping[str, Entry], parents: Sequence[Axis], columns: tuple[str, ...]
) -> Gaussian:
    own = [Axis("column", columns)] if columns else []
    form: Literal["scalar", "diagonal", "full"] = "full" if columns else "scalar"
    given: dict[str, Any] = {}
    if "mean" in fields:
        given["mean"] = read_nested(fields["mean"], parents, own)
    if "variance" in fields:
        given["variance"] = _read_positive(fields["variance"], parents, own)
        form = "diagonal" if columns else "scalar"
    if entry := fields.get("covariance"):
        if not columns:
            entry.refuse("'covariance' is for a node with 'columns'; a scalar Gaussian has 'variance'")
        if "variance" in fields:
            entry.refuse("give either 'variance' or 'covariance', not both")
        if not isinstance(entry.value, str):
            given["covariance"] = _read_covariance(entry, parents, own[0])
        elif entry.value == "diagonal":
            form = "diagonal"
        elif entry.value != "full":
            entry.refuse(
                f"'covariance' is a matrix, or 'full' or 'diagonal' to learn one, not {entry.value!r}"
            )
    return Gaussian(**given, form=form)


def _read_positive(
    entry: Entry, parents: Sequence[Axis], own: Sequence[Axis], or_zero: bool = False
) -> Floats:
    values = read_nested(entry, parents, own)
    wrong = values < 0 if or_zero else values <= 0
    if wrong.any():
        refuse_first(wrong, entry, parents, "is negative" if or_zero else "must be positive")
    return values


def _read_covariance(entry: Entry, parents: Sequence[Axis], columns: Axis) -> Floats:
    matrices = read_nested(entry, parents, [columns, columns])
    variances = np.diagonal(matrices, axis1=-2, axis2=-1)
    if (variances <= 0).any():
        refuse_first(variances <= 0, entry, parents, "must have a positive diagonal")
    # Judged as correlations, so that the columns' units do not matter.
    correlations = matrices / np.sqrt(variances[..., :, None]) / np.sqrt(variances[..., None, :])
    lopsided = np.abs(correlations - correlations.swapaxes(-1, -2)) > 1e-9
    if lopsided.any():
        refuse_first(lopsided, entry, parents, "is not symmetric")
    singular = np.linalg.eigvalsh(correlations) <= 1e-14
    if singular.any():
        refuse_first(singular, entry, parents, "is not positive definite")
    return matrices
