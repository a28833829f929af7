"""A Gaussian's covariance, as a document gives it."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.documents.entry import Entry
from pgm_engine.documents.nesting import Axes, Axis, read_nested, refuse_first

_FLAT = 1e-14

FORMS = ("full", "diagonal", "spherical")
"""The words that may stand for a covariance."""


def read_spread(
    fields: Mapping[str, Entry], parents: Axes, own: tuple[str, ...], linked: bool
) -> tuple[str, Floats | None]:
    """The form of a Gaussian with the columns `own`, and its covariance matrices if they are given."""
    entry = fields.get("covariance")
    if entry is None:
        return ("diagonal" if "variance" in fields else "full") if own else "scalar", None
    if not own:
        entry.refuse("'covariance' is for a node with 'columns'; a scalar Gaussian has 'variance'")
    if "variance" in fields and not (
        isinstance(entry.value, str) and entry.value in ("diagonal", "spherical")
    ):
        entry.refuse("give either 'variance' or 'covariance', not both")
    if not isinstance(entry.value, str):
        return "full", _read_matrices(entry, parents, Axis("column", own), linked)
    if entry.value not in FORMS:
        entry.refuse(f"'covariance' is a matrix, or 'full', 'diagonal' or 'spherical', not {entry.value!r}")
    return entry.value, None


def _read_matrices(entry: Entry, parents: Axes, columns: Axis, linked: bool) -> Floats:
    matrices = read_nested(entry, parents, [columns, columns])
    variances = np.diagonal(matrices, axis1=-2, axis2=-1)
    if not linked and (variances <= 0).any():
        refuse_first(variances <= 0, entry, parents, "must have a positive diagonal")
    correlations = _correlations(matrices)
    lopsided = np.abs(correlations - correlations.swapaxes(-1, -2)) > 1e-9
    if lopsided.any():
        refuse_first(lopsided, entry, parents, "is not symmetric")
    values = np.linalg.eigvalsh(correlations)
    if not linked and (values <= _FLAT).any():
        refuse_first(values <= _FLAT, entry, parents, "is not positive definite")
    if (negative := (values < -1e-12) | ((variances == 0) & matrices.any(axis=-1))).any():
        refuse_first(negative, entry, parents, "is not positive semi-definite")
    return matrices


def is_singular(matrices: Floats) -> bool:
    """Whether any of the covariances (..., d, d) has a direction without variance."""
    return bool((np.linalg.eigvalsh(_correlations(matrices)) <= _FLAT).any())


def _correlations(matrices: Floats) -> Floats:
    """Covariances are judged by these, so that the columns' units do not matter."""
    deviations = np.sqrt(np.abs(np.diagonal(matrices, axis1=-2, axis2=-1)))
    deviations[deviations == 0] = 1
    return np.asarray(matrices / deviations[..., :, None] / deviations[..., None, :])
