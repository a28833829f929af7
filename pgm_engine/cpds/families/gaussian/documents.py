"""A Gaussian's covariance, as a document gives it."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.documents.entry import Entry
from pgm_engine.documents.nesting import Axes, Axis, read_nested, refuse_first


def read_spread(
    fields: Mapping[str, Entry], parents: Axes, own: tuple[str, ...]
) -> tuple[str, Floats | None]:
    """The form of a Gaussian with the columns `own`, and its covariance matrices if they are given."""
    entry = fields.get("covariance")
    if entry is None:
        return ("diagonal" if "variance" in fields else "full") if own else "scalar", None
    if not own:
        entry.refuse("'covariance' is for a node with 'columns'; a scalar Gaussian has 'variance'")
    if "variance" in fields and not (isinstance(entry.value, str) and entry.value == "diagonal"):
        entry.refuse("give either 'variance' or 'covariance', not both")
    if not isinstance(entry.value, str):
        return "full", _read_matrices(entry, parents, Axis("column", own))
    if entry.value not in ("full", "diagonal"):
        entry.refuse(f"'covariance' is a matrix, or 'full' or 'diagonal' to learn one, not {entry.value!r}")
    return entry.value, None


def _read_matrices(entry: Entry, parents: Axes, columns: Axis) -> Floats:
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
