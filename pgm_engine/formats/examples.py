"""The example models that ship with the package."""

from __future__ import annotations

from importlib.resources import files
from typing import Any

from pgm_engine.errors import ModelError, unknown
from pgm_engine.formats import yaml_file

_FOLDER = "pgm_engine.models"


def examples() -> list[str]:
    """The names of the example models.

    Returns:
        A sorted list.
    """
    return sorted(f.name.removesuffix(".yaml") for f in files(_FOLDER).iterdir() if f.name.endswith(".yaml"))


def example_text(name: str) -> str:
    """An example's YAML as it was written, comments included."""
    if name not in examples():
        raise ModelError(unknown("example", name, examples()))
    return files(_FOLDER).joinpath(f"{name}.yaml").read_text(encoding="utf-8")


def example(name: str) -> Any:
    """Load an example model.

    Args:
        name: One of `examples()`.

    Returns:
        The model.

    Raises:
        ModelError: No example has that name.

    >>> example("asia").states["lung"]
    ('yes', 'no')
    """
    return yaml_file.read(example_text(name).encode(), f"{name}.yaml")
