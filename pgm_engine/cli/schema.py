"""The command that gives editors the JSON Schema of model files."""

from __future__ import annotations

from importlib.resources import files

from pgm_engine.cli import options as opt
from pgm_engine.cli.terminal import note
from pgm_engine.formats.files import write_text


def schema(output: opt.Output = None) -> None:
    """Print the JSON Schema with which an editor completes and checks model files.

    Example: pgm schema -o pgm.schema.json
    """
    text = files("pgm_engine.formats").joinpath("schema.json").read_text(encoding="utf-8")
    if output is None:
        print(text, end="")
    else:
        opt.protect_inputs(output, False)
        write_text(output, text)
        note(f"wrote {output}; start a model file with: # yaml-language-server: $schema={output.name}")
