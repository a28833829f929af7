"""A table's columns, matched to a model's variables and coded."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.cpds.domains import Domain
from pgm_engine.data.columns import Where, code_type, encode, map_columns, to_floats
from pgm_engine.data.dataset import Dataset
from pgm_engine.data.labels import Lenient, Matcher, Vocabulary, fold
from pgm_engine.data.source import Source
from pgm_engine.errors import Argument, DataError, listing, nearest
from pgm_engine.model import Node

_NEARLY = 0.75
"""How alike two names must be for one to be taken as a misspelling of the other."""


def name_list(names: Any) -> list[Any]:
    """An option that names no column, one, or several."""
    return [] if names is None else [names] if isinstance(names, str) else list(names)


def match_columns(
    source: Source,
    nodes: Mapping[str, Node],
    ignore: object = (),
    spare: Collection[str] = (),
    alone: bool = True,
) -> dict[str, int]:
    """The position in the source of each of the model's columns that it has.

    The columns in `ignore` are passed over, and the variables in `spare` are not expected to have one.
    If the table is `alone`, with no evidence beside it, some column must match.
    """
    wanted = [column for node in nodes.values() for column in node.data_columns]
    if source.names == wanted and not ignore:
        return {name: k for k, name in enumerate(wanted)}
    ignored = {source.position(name) for name in name_list(ignore)}
    given = {k: str(name) for k, name in enumerate(source.names) if k not in ignored}
    names, present = Matcher(wanted), set(given.values())
    matched: dict[str, int] = {}
    for k, name in given.items():
        fits = (
            [name]
            if name in names.exact
            else [wanted[c] for c in names.alike(name) if wanted[c] not in present]
        )
        if len(fits) > 1 or (fits and fits[0] in matched):
            raise DataError(
                f"the column {name!r} is repeated, or fits more than one variable: {listing(fits)}",
                column=name,
            )
        matched.update(dict.fromkeys(fits, k))
    used = set(matched.values())
    extra = [name for k, name in given.items() if k not in used and name.strip()]
    absent = [name for name in wanted if name not in matched and name not in spare]
    unobserved = {column for node in nodes.values() if not node.observed for column in node.data_columns}
    place, expected = source.place, [name for name in absent if name not in unobserved]
    for name in extra:
        if absent and (guess := nearest(fold(name), absent, _NEARLY) or _overlapping(name, expected)):
            raise DataError(
                f"{place}the column {name!r} is not in the model, and the variable {guess!r} has no column. "
                "Rename one, or if they differ, ignore the column: ",
                Argument("ignore", [name]),
                column=name,
            )
    if alone and extra and absent and matched and matched.keys() <= set(spare):
        raise DataError(
            f"{place}only the target has a column, so there are no findings: none of {listing(extra)} "
            f"matches a variable ({listing(absent)}). Rename them, or ignore them: ",
            Argument("ignore", extra[:1]),
        )
    if alone and wanted and extra and not matched:
        advice = " Does the file have a header?" if source.file else ""
        if {"y", "y0"}.intersection(wanted):  # the names that the HMM builders give by default
            advice += " An HMM's builder takes the data's names as observed= or columns=."
        raise DataError(
            f"{place}no column ({listing(extra)}) matches a variable ({listing(wanted)}).{advice}"
        )
    return matched


def _overlapping(column: str, variables: Iterable[str]) -> str | None:
    """A variable whose name lies inside a column's, or the reverse. A very short one must be a whole word."""

    def words(name: str) -> list[str]:
        return re.findall(r"[^\W_]+", fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))

    def inside(part: list[str], whole: list[str]) -> bool:
        letters = "".join(part)
        return letters in ("".join(whole) if len(letters) > 2 else whole)

    own = words(column)
    return next((v for v in variables if inside(own, words(v)) or inside(words(v), own)), None)


def code_table(
    source: Source,
    vocabulary: Vocabulary,
    matched: Mapping[str, int],
    borrow: bool = False,
    lenient: bool = False,
) -> Dataset:
    """The matched columns, coded. With `borrow`, a column of floats may be shared and not copied.

    If `lenient`, a label that is none of its variable's states is missing.
    """
    discrete = [name for name in vocabulary.states if name in matched]
    most = max((len(vocabulary.states[name].labels) for name in discrete), default=0)
    codes = np.empty((len(discrete), len(source)), dtype=code_type(most))

    def code(row: int) -> None:
        name = discrete[row]
        column, states = source.columns[matched[name]], vocabulary.states[name]
        if lenient and not states.cuts:
            states = Lenient(states.labels)
        try:
            encode(column, states, name, source.where, codes[row], source.markers, source.bare)
        except DataError as error:
            if states.cuts or states.candidates(error.value) or vocabulary.nodes[name].role == "input":
                raise
            advice = Argument("unseen", "missing")
            raise DataError(error, ". To read every such value as a gap, pass ", advice) from None

    map_columns(code, range(len(discrete)), len(source))

    def numbers(column: str, domain: Domain) -> Floats:
        if column not in matched:
            return np.full(len(source), np.nan)
        return to_floats(source.columns[matched[column]], column, source.where, domain, source.markers)

    values = {}
    for name, node in vocabulary.nodes.items():
        if not node.discrete and any(column in matched for column in node.data_columns):
            parts = [numbers(column, node.domain) for column in node.data_columns]
            shared = borrow and len(parts) == 1 and parts[0].flags.writeable
            values[name] = parts[0][:, None] if shared else np.stack(parts, axis=1)
    return Dataset({name: row for row, name in enumerate(discrete)}, codes, values, source.where)


def read_weights(column: Any, count: int, where: Where, each: str = "row") -> Floats:
    """(count,) finite weights, 0 or more."""
    column = column if hasattr(column, "dtype") else np.array(column, dtype=object)
    if np.shape(column) != (count,):
        raise DataError(f"weights is a column's name, or one number for each {each}: {count:,} in all")
    weights = np.array(to_floats(getattr(column, "array", column), "weights", where))
    if not (weights >= 0).all():
        row = int(np.argmin(weights >= 0))
        raise DataError(
            f"{where(row)}: a weight must be a number, 0 or more, not {weights[row]:g}",
            where=where(row),
            value=float(weights[row]),
        )
    return weights
