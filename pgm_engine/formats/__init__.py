"""Model files, one module for each format. The extension chooses the format."""

from __future__ import annotations

import os
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from pgm_engine.errors import ModelError, unknown
from pgm_engine.formats.files import read_bytes, write_text
from pgm_engine.model import Model
from pgm_engine.resources import collector_paused

_MODULES = {
    ".yaml": "yaml_file",
    ".yml": "yaml_file",
    ".bif": "bif",
    ".net": "hugin",
    ".oobn": "hugin",
    ".xdsl": "xdsl",
    ".xml": "xmlbif",
    ".bifxml": "xmlbif",
    ".xmlbif": "xmlbif",
    ".uai": "uai",
    ".dne": "netica",
    ".dnet": "netica",
    ".dsc": "dsc",
    ".json": "json_file",
}


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model file, which may be compressed as `.gz`.

    Args:
        path: A .yaml, .yml, .bif, .net, .oobn, .xdsl, .xml, .bifxml, .xmlbif, .uai, .dne, .dnet, .dsc or
            .json file.

    Returns:
        The model.

    Raises:
        ModelError: The extension is unknown, or the file is malformed. The message has the line.
        TooLargeError: A table has too many cells.
        OSError: The file cannot be read.
    """
    path = Path(path)
    with collector_paused():
        return format_of(path).read(read_bytes(path), str(path))


def save(model: Model, path: str | os.PathLike[str]) -> None:
    """Write a model file. If that fails, a file already there is left whole.

    Args:
        model: A model. YAML holds every kind.
        path: The file, whose extension gives the format: YAML, BIF, .net, XDSL, XMLBIF, UAI or Netica.

    Raises:
        ModelError: The extension is unknown, or its format cannot hold this model.
        OSError: The file cannot be written.
    """
    if not isinstance(model, Model):
        raise ModelError(f"save takes a model and then a path, and was given a {type(model).__name__} first")
    module = format_of(path := Path(path))
    if not hasattr(module, "write") or _extension(path) == ".oobn":
        raise ModelError(f"{path}: this format can only be read; most tools open Hugin's .net files")
    if model.kind != "hierarchical" and not model.nodes:  # a hierarchy's would list every flat state
        raise ModelError(f"{path}: the model has no nodes")
    try:
        write_text(path, module.write(model))
    except (ModelError, UnicodeEncodeError) as error:
        raise ModelError(f"{path}: ", error) from None


def _extension(path: Path) -> str:
    return os.path.splitext(path.name.lower().removesuffix(".gz"))[1]


def format_of(path: Path) -> ModuleType:
    extension = _extension(path)
    if extension in (".csv", ".tsv", ".parquet"):
        raise ModelError(f"{path} is a table, where a model file such as model.yaml is expected")
    if extension not in _MODULES:
        raise ModelError(f"{path}: {unknown('model file extension', extension, _MODULES)}")
    return import_module(f"{__name__}.{_MODULES[extension]}")
