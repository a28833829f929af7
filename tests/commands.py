"""Running the `pgm` command inside a test."""

import pytest

from pgm_engine.cli import main


def run_pgm(capsys, *words):
    """The command's exit status, its output and its messages."""
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, words)))
    return stop.value.code or 0, *capsys.readouterr()
