"""The `pgm` command. Each subcommand parses its arguments, calls one verb and prints the result."""

from __future__ import annotations

import _thread
import atexit
import gc
import sys
import threading
from collections.abc import Sequence

# Each module, its heading in the help, and its commands. `top-k` would be the function `top_k`.
COMMANDS = [
    ("models", "Models", "examples check"),
    ("show", "Models", "show"),
    ("convert", "Models", "convert"),
    ("schema", "Models", "schema"),
    ("draw", "Models", "draw"),
    ("explore", "Models", "explore"),
    ("queries", "Questions about one case", "query joint mpe"),
    ("analysis", "Questions about one case", "top-explanations marginal-map"),
    ("analysis", "Why, what next and how robust", "explain value-of-information sensitivity"),
    ("decisions", "Why, what next and how robust", "decide"),
    ("tables", "Whole tables", "score predict impute sample"),
    (
        "sequences",
        "Sequences",
        "filter smooth viterbi forecast residuals sample-paths parse flatten unroll to-dbn",
    ),
    ("stationary", "Sequences", "stationary-distribution"),
    ("learning", "Learning", "fit"),
    ("builders", "Learning", "blank-hmm compare-states"),
    ("structure", "Learning", "learn-structure"),
    ("strength", "Learning", "arc-strength"),
    ("effect", "Learning", "effect"),
    ("compare", "Learning", "compare"),
]


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command, and exit. Ctrl-C exits quietly, even while the libraries load."""
    if arguments is None:  # the process is ours, and collecting Numba's objects would only delay its exit
        atexit.register(gc.freeze)
    usual = sys.unraisablehook

    def repeat(lost: sys.UnraisableHookArgs) -> None:
        """Python prints and drops an exception in a finaliser, so a Ctrl-C that lands there is sent again."""
        if isinstance(lost.exc_value, KeyboardInterrupt):
            threading.Timer(0.02, _thread.interrupt_main).start()
        else:
            usual(lost)

    sys.unraisablehook = repeat
    try:
        from pgm_engine.cli.application import run

        run(list(sys.argv[1:] if arguments is None else arguments))
    except BaseException as error:
        if _follows_ctrl_c(error):
            sys.exit(130)
        raise
    finally:
        sys.unraisablehook = usual


def _follows_ctrl_c(error: BaseException | None) -> bool:
    """A library that is interrupted while it loads may raise an error of its own instead."""
    return error is not None and (isinstance(error, KeyboardInterrupt) or _follows_ctrl_c(error.__context__))
