"""Models to and from documents: the plain dicts and lists that a YAML file holds."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pgm_engine.documents.entry import Entry
from pgm_engine.errors import unknown
from pgm_engine.model.base import Model, require_model
from pgm_engine.model.dynamic import DynamicNetwork
from pgm_engine.model.hierarchical import HierarchicalHMM
from pgm_engine.model.markov import MarkovNetwork
from pgm_engine.model.network import Network

FORMAT = 2
"""The version of the document format that this release writes, and the newest that it reads.

Format 2 only adds keys, so a document of format 1 is read as it stands.
"""

_KINDS: dict[str, Any] = {
    kind.kind: kind for kind in (Network, DynamicNetwork, HierarchicalHMM, MarkovNetwork)
}
_HEADER = ("format", "kind", "name", "description")


def from_dict(doc: Mapping[str, Any]) -> Any:
    """The model that a document describes. NumPy arrays may stand for lists.

    Args:
        doc: The content of a model file, as `to_dict` gives it.

    Returns:
        A model of the document's `kind`.

    Raises:
        ModelError: The description is malformed. Its `place` says where.
        TooLargeError: A table has too many cells.

    >>> from_dict({"nodes": {"toss": {"states": ["heads", "tails"], "table": [0.5, 0.5]}}})
    <Network: 1 nodes ('toss'), 0 arcs>
    """
    top = Entry(doc)
    header = top.mapping()
    if (entry := header.get("format")) and entry.number() not in range(1, FORMAT + 1):
        advice = ": upgrade pgm_engine" if entry.number() > FORMAT else ""
        entry.refuse(
            f"this model has format {entry.value}, and this release reads up to format {FORMAT}{advice}"
        )
    name = header["kind"].text() if "kind" in header else "network"
    if name not in _KINDS:
        header["kind"].refuse(unknown("kind", name, _KINDS))
    kind = _KINDS[name]
    for key, entry in header.items():
        owners = [other for other in _KINDS if key in _KINDS[other].sections]
        if owners and name not in owners:
            entry.refuse(f"{key!r} needs 'kind: {owners[0]}' at the top of the model")
    fields = top.fields([*_HEADER, *kind.sections])
    arguments = {key: fields[key].value for key in kind.sections if key in fields}
    arguments |= {key: fields[key].text() for key in ("name", "description") if key in fields}
    model = kind(**arguments)
    if "nodes" in kind.sections and not model.nodes:
        top.refuse("the model has no 'nodes'")
    return model


def to_dict(model: Model) -> dict[str, Any]:
    """The document of a model: plain dicts, lists, text and numbers, with rows keyed by parent labels.

    Args:
        model: A model of any kind.

    Returns:
        A dict, from which `from_dict` makes an equal model.

    Raises:
        ModelError: `model` is no model.
    """
    require_model(model)
    header = {"format": FORMAT, "kind": model.kind, "name": model.name, "description": model.description}
    return {key: value for key, value in header.items() if value} | model.write_sections(keyed=True)
