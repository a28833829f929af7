"""The command that gives editors the JSON Schema of model files."""

from __future__ import annotations

import json

from pgm_engine.cli import options as opt
from pgm_engine.cli.terminal import note
from pgm_engine.formats.files import write_text
from pgm_engine.formats.schema import schema as model_schema


def schema(output: opt.Output = None) -> None:
    """Print the JSON Schema with which an editor completes and checks model files.

    Example: pgm schema -o pgm.schema.json
    """
    text = json.dumps(model_schema(), indent=1) + "\n"
    if output is None:
        print(text, end="")
    else:
        opt.protect_inputs(output, False)
        write_text(output, text)
        note(f"wrote {output}; start a model file with: # yaml-language-server: $schema={output.name}")
