"""Families by the name that a model file gives as `type`. A file's text never chooses what is imported."""

from __future__ import annotations

import functools
import pkgutil
from collections.abc import Iterable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING

from pgm_engine.errors import ModelError

if TYPE_CHECKING:
    from pgm_engine.cpds.base import CPD

_BUILT_IN = "pgm_engine.cpds.families"
_known: dict[str, type[CPD]] = {}


def register(family: type[CPD]) -> None:
    """Make a family known. It replaces a user's earlier one of that name, as a notebook's cell is rerun."""
    if not family.__module__.startswith(_BUILT_IN):
        taken = families().get(family.type, family)
        if taken.__module__.startswith(_BUILT_IN):
            raise ModelError(f"the family {family.type!r} is built in; give yours another type")
    _known[family.type] = family


def find_family(name: str) -> type[CPD] | None:
    return _known.get(name) or families().get(name)


def own_families(names: Iterable[str]) -> list[type[CPD]]:
    """Those of the named families that a user has defined."""
    named = (_known[name] for name in sorted(_known.keys() & names))
    return [family for family in named if not family.__module__.startswith(_BUILT_IN)]


@functools.cache
def families() -> Mapping[str, type[CPD]]:
    """A live view of all families. Most models need none but the table, so the rest wait until now."""
    for module in pkgutil.iter_modules(import_module(_BUILT_IN).__path__):
        import_module(f"{_BUILT_IN}.{module.name}")
    return _known
