"""The keyword options that several verbs share: their help, and the check of their names."""

from __future__ import annotations

import functools
import inspect
import textwrap
from collections.abc import Callable, Collection, Iterable
from typing import ParamSpec, TypeVar

from pgm_engine.errors import unknown

P = ParamSpec("P")
R = TypeVar("R")

HELP = {
    "engine": '"hmm", "junction_tree", "kalman", or by default "auto", the cheapest that can answer.',
    "memory_limit": "The most bytes to use; by default, half of the machine's memory.",
    "sequence": "The column, or a list of the columns, that tell a dynamic model's sequences apart.",
    "lengths": "In place of `sequence`, the lengths of the sequences that lie end to end.",
    "time": "The column of numbers or dates that orders each sequence's rows. Skipped steps are missing.",
    "step": 'The time from one step to the next: a number, a timedelta or a pandas frequency such as "MS". '
    "By default, the least gap.",
    "likelihood": "{node: (rows, states) array}, a likelihood of each state for each row or step, such as "
    "a classifier's scores.",
    "interventions": 'The column that names the variable that was set in each row, or is empty or "none".',
    "unseen": 'For a label that is none of its variable\'s states, "raise" an error or read it as "missing".',
    "ignore": "Columns to leave out.",
    "missing": "The values that mark a missing one, such as -999.",
    "decimal": '"." or ",", for numbers that are written as text.',
}


def unknown_option(verb: str, name: str, valid: Iterable[str]) -> str:
    """The message for an option that a verb does not take."""
    return f"{verb} got an {unknown('option', name, valid, most=30)}"


def takes(
    options: type, *, without: Collection[str] = (), passed_to: Callable[..., object] | None = None
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Declare the TypedDict of a verb's `**options`: any other name is refused, and the help lists these.

    `without` names those that this verb cannot use. `passed_to` is a verb whose arguments it hands on.
    """

    def decorate(verb: Callable[P, R]) -> Callable[P, R]:
        shared = [name for name in options.__annotations__ if name not in without]
        handed_on = _named_arguments(passed_to) if passed_to else []
        valid = frozenset([*_named_arguments(verb), *handed_on, *shared])

        @functools.wraps(verb)
        def checked(*args: P.args, **kwargs: P.kwargs) -> R:
            for name in kwargs:
                if name not in valid:
                    raise TypeError(unknown_option(verb.__name__, name, sorted(valid)))
            return verb(*args, **kwargs)

        checked.__doc__ = verb.__doc__ and _with_options(verb.__doc__, shared)
        return checked

    return decorate


def _named_arguments(function: Callable[..., object]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.kind is not p.VAR_KEYWORD]


def _with_options(docstring: str, names: Collection[str]) -> str:
    """The docstring with the options at the end of its `Args`, which `Returns` follows."""
    lines = [
        textwrap.fill(f"{name}: {text}", 104, initial_indent=" " * 4, subsequent_indent=" " * 8)
        for name, text in HELP.items()
        if name in names
    ]
    return inspect.cleandoc(docstring).replace("\n\nReturns:", "\n" + "\n".join(lines) + "\n\nReturns:", 1)
