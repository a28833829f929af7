"""A Markov chain's states and arcs, for the `states` and `hierarchy` views."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pydot

from pgm_engine.arrays import Flags
from pgm_engine.cpds.family import Family
from pgm_engine.drawing.canvas import Canvas, Look
from pgm_engine.drawing.markup import bars, small, stacked, text
from pgm_engine.drawing.style import (
    BLUE,
    INK,
    LINE,
    VERMILION,
    WHITE,
    chance,
    counted,
    number,
    one_line,
    tint,
)
from pgm_engine.drawing.variables import moment_lines
from pgm_engine.errors import TooLargeError
from pgm_engine.inference.results import Moments
from pgm_engine.model import Node
from pgm_engine.model.machine import Machine

MAX_ARCS = 100_000
START, END = -2, -1
"""With a machine's name, the keys of its two marks. A state's key has its number."""
EXIT: Look = {"color": VERMILION, "fontcolor": VERMILION, "arrowhead": "empty"}
CALLER: Look = {"style": "filled", "fillcolor": WHITE, "color": BLUE, "penwidth": 1.4}
ENTRY: Look = {"fillcolor": INK, "color": INK, "fontcolor": WHITE, "height": 0.28}
_MARK: Look = {"shape": "point", "style": "filled", "width": 0.11, "height": 0.11}
_MOST_OBSERVATIONS = 4


def add_machine(
    canvas: Canvas,
    machine: Machine,
    observations: Mapping[str, Node],
    threshold: float,
    shown: Collection[int] | None = None,
    within: pydot.Cluster | None = None,
    more: Sequence[Sequence[str]] = (),
) -> int:
    """Draw the states numbered in `shown`, or all, each with any `more` lines of its own.

    Returns how many arcs were too faint to draw.
    """
    name, n = machine.name, len(machine.states)
    states = list(range(n) if shown is None else shown)
    rows = np.cumsum([callee is None for callee in machine.calls]) - 1
    start = machine.start.table if machine.start.complete else np.full(n, np.nan)
    # Arcs from the start to many states would cross all the others.
    start_inside = not within and np.count_nonzero(machine.may_start) > 2
    # One table of all arcs: the start is its first row, and the exit its last column.
    tails, heads = [START, *states], [*states, END]
    possible = np.vstack([np.append(machine.may_start, False), machine.may_move[states]])[:, heads]
    moves = machine.moves.table if machine.moves.complete else np.full((n, n + 1), np.nan)
    chances = np.vstack([np.append(start, 0), moves[states]])[:, heads]
    possible &= chances != 0  # a learned zero
    drawn = possible & ~(chances < threshold)
    hidden = int(possible.sum() - drawn.sum())
    remarks = _cut_off(possible, drawn) if hidden else [[] for _ in states]
    starting = drawn[0].copy()
    drawn[0] &= not start_inside
    if drawn.sum() > MAX_ARCS:
        raise TooLargeError(
            f"this picture has {drawn.sum():,} arcs; the limit is {MAX_ARCS:,}. Give a higher threshold."
        )
    for k, starts, remark in zip(states, starting, remarks, strict=False):
        title, parts = text(machine.states[k]), [small(words) for words in remark]
        if machine.calls[k]:
            canvas.node((name, k), stacked([title, *parts]) if parts else title, within, **CALLER)
        else:
            parts += [small(f"start {chance(start[k])}")] if start_inside and starts and start[k] > 0 else []
            parts += _emissions(machine, observations, rows[k])
            parts += [small(text(line, 60)) for line in (more[k] if more else ())]
            look = {"margin": "0.07,0.04", "fillcolor": tint(BLUE, 0.07)}
            canvas.node((name, k), stacked([f"<b>{title}</b>", *parts]), within, **look)
    if within:  # calls arrive at the name, so they never cross it
        canvas.node((name, START), f"<b>{text(name)}</b>", within, **ENTRY)
    elif drawn[0].any():
        canvas.node((name, START), "", **_MARK, color=INK, fillcolor=INK)
    if drawn[:, -1].any():
        canvas.node((name, END), "", within, **_MARK, color=VERMILION, fillcolor=VERMILION, peripheries=2)
        canvas.explain_edge("exit", EXIT)
    for i, j in np.argwhere(drawn).tolist():
        p, look = chances[i, j], dict(EXIT) if heads[j] == END else {}
        if not np.isnan(p):
            look = {"color": tint(LINE, 0.55 + 0.45 * p**0.5), "penwidth": f"{0.6 + 1.2 * p:.2f}"} | look
        label = "" if np.isnan(p) else f"&#160;{chance(p)}&#160;"
        canvas.edge((name, tails[i]), (name, heads[j]), label, **look)
    return hidden


def note_hidden(canvas: Canvas, hidden: int, threshold: float) -> None:
    if hidden:
        canvas.note(f"not shown: {counted(hidden, 'arc')} below {threshold:g}")


def _cut_off(possible: Flags, drawn: Flags) -> list[list[str]]:
    """For each state, whether it or its class would look unreachable or absorbing without the faint arcs.

    Both tables are (1 + states, states + 1), from the start and the states to the states and the exit.
    """
    from scipy.sparse.csgraph import connected_components

    arcs = [np.pad(table, ((0, 1), (1, 0))) for table in (possible, drawn)]
    classes = connected_components(arcs[1], connection="strong")[1]
    crossing = classes[:, None] != classes
    remarks: list[list[str]] = [[] for _ in classes]
    for axis, verb in enumerate(("entered", "left")):
        can, seen = (np.bincount(classes, (table & crossing).any(axis))[classes] > 0 for table in arcs)
        for k in np.flatnonzero(can & ~seen):
            group = "its group is " * int(np.count_nonzero(classes == classes[k]) > 1)
            remarks[k].append(f"{group}{verb} only by arcs not shown")
    return remarks[1:-1]


def _emissions(machine: Machine, observations: Mapping[str, Node], row: int) -> list[str]:
    """A few lines on what the emitting state in that row emits."""
    known: dict[str, Any] = {name: cpd for name, cpd in machine.emissions.items() if cpd.complete}
    parts = []
    for name, cpd in list(known.items())[:_MOST_OBSERVATIONS]:
        node, title = observations[name], one_line(observations[name].title, 24)
        if node.discrete:
            parts += [small(text(title)), bars(node.states, cpd.table[row], BLUE, 6)]
            continue
        if isinstance(cpd, Family):
            numbers = ", ".join(f"{key} {number(cpd.parameters[key][row], 3)}" for key in cpd.names)
            words = [f"{title} ~ {cpd.type.replace('_', ' ').title()}", numbers]
        else:
            mean, variance = (x[0, row] for x in cpd.moments(np.full((1, len(node.data_columns)), np.nan)))
            words = moment_lines(Moments(name, mean, variance, node.data_columns))
        parts += [small(text(line, 60), None) for line in words]
    if len(known) > _MOST_OBSERVATIONS:
        parts.append(small(f"and {len(known) - _MOST_OBSERVATIONS:,} more"))
    return parts
