"""What models and results show in Jupyter: a picture or a table of bounded size, and always plain text."""

from __future__ import annotations

from functools import singledispatch
from itertools import islice
from typing import Any

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.cpds import CPD
from pgm_engine.drawing.cpd_tables import cpd_cells, node_caption
from pgm_engine.drawing.files import svg_bundle
from pgm_engine.drawing.request import longest_lag
from pgm_engine.drawing.states import chain_node
from pgm_engine.drawing.style import BLUE, HUES, ORANGE, counted, number, percent
from pgm_engine.drawing.tables import MAX_ROWS, bar, more, table
from pgm_engine.drawing.variables import FINDINGS, default_targets, finding_kinds, moment_lines
from pgm_engine.drawing.views import draw
from pgm_engine.inference.cases.influence import Influence
from pgm_engine.inference.cases.sensitivity import Sensitivity
from pgm_engine.inference.frames import answer_columns
from pgm_engine.inference.results import Distribution, Explanation, Joint, Posterior
from pgm_engine.inference.sequences.results import Beliefs, Path
from pgm_engine.learning.result import Fit
from pgm_engine.learning.selection import StateCounts
from pgm_engine.model import HierarchicalHMM, Model, Node

MAX_DRAWN = 250
"""A model with more nodes and arcs than this shows as text."""
_MOST_STATES, _MOST_COLUMNS, _END_STEPS = 12, 8, 5
_FAINT = 0.01
_MOST_CELLS = 10**7
"""A larger CPD shows as text, as its frame would take long to make."""


def mimebundle(shown: object) -> dict[str, str]:
    bundle = {"text/plain": repr(shown)}
    if isinstance(shown, Model):
        return bundle | _picture(shown)
    return bundle | {"text/html": markup} if (markup := _html(shown)) else bundle


def _picture(model: Any) -> dict[str, str]:
    if isinstance(model, HierarchicalHMM):
        size = sum(len(m.states) + int(m.may_move.sum()) for m in model.machines.values())
    elif model.kind == "markov":
        size = len(model.nodes) + sum(len(f.scope) * (len(f.scope) - 1) // 2 for f in model.factors)
    else:
        size = (len(model.nodes) + sum(map(len, model.parents.values()))) * (
            1 + model.sequential * longest_lag(model)
        )
    if not 0 < size <= MAX_DRAWN:
        return {}
    node = chain_node(model)
    crowded = node and node.cpd.complete and 4 < len(node.states) <= _MOST_STATES
    # The slices have no room for coefficients.
    labelled = not node and model.kind == "dynamic" and any(n.numeric_parents for n in model.nodes.values())
    return svg_bundle(
        draw(model, view="network" if labelled else None, threshold=_FAINT if crowded else None)
    )


@singledispatch
def _html(shown: object) -> str:
    return ""


@_html.register
def _cpd(shown: CPD) -> str:
    return _node(shown.node) if shown.node else ""


@_html.register
def _node(shown: Node) -> str:
    parts = []
    for initial, cpd in enumerate((shown.cpd, shown.initial)):
        if cpd and 0 < sum(x.size for x in cpd.parameters.values()) <= _MOST_CELLS:
            frame = shown.to_frame(bool(initial))
            header, *rows = cpd_cells(frame.iloc[:MAX_ROWS, :MAX_ROWS])
            rest = more(frame.shape[0], MAX_ROWS, "rows"), more(frame.shape[1], MAX_ROWS, "columns")
            parts.append(
                table(node_caption(shown, bool(initial)), header, rows, " and ".join(filter(None, rest)))
            )
    return "".join(parts)


def _likeliest(probabilities: Floats, most: int) -> Ints:
    """The places of the largest few, in their own order."""
    if len(probabilities) <= most:
        return np.arange(len(probabilities))
    return np.sort(np.argpartition(probabilities, -most)[-most:])


def _state_rows(answer: Distribution, most: int, colour: str = BLUE) -> list[list[str]]:
    kept = _likeliest(answer.probabilities, most)
    rows = [[answer.states[k], bar(answer.probabilities[k], colour)] for k in kept]
    if rest := more(len(answer), most, "states"):
        rows.append([rest, bar(np.delete(answer.probabilities, kept).sum(), colour)])
    return rows


@_html.register
def _distribution(shown: Distribution) -> str:
    return table(shown.label or shown.name, (), _state_rows(shown, MAX_ROWS))


@_html.register
def _posterior(shown: Posterior) -> str:
    rows, count, findings = list[list[str]](), 0, finding_kinds(shown)
    for name, answer in shown.items():
        if len(rows) >= 2 * MAX_ROWS:
            break
        count, finding = count + 1, findings.get(name, "")
        if isinstance(answer, Distribution):
            own = _state_rows(answer, _MOST_STATES, FINDINGS[finding]["color"] if finding else BLUE)
        else:
            own = [["mean ± sd", line] for line in moment_lines(answer)]
        title = shown.title(name) + f" ({finding})" * bool(finding)
        rows += [["" if k else title, *row] for k, row in enumerate(own)]
    caption = f"log evidence {number(shown.log_evidence, 6)}"
    if size := getattr(shown, "effective_sample_size", None):
        caption = f"Estimated from samples, with an effective size of {size:,.0f}; {caption}"
    if caveat := getattr(shown, "caveat", None):
        caption = f"Approximate: {caveat}; Bethe {caption}"
    return table(caption, ("variable", "state", "probability"), rows, more(len(shown), count, "variables"))


@_html.register
def _joint(shown: Joint) -> str:
    flat, shape = shown.probabilities.ravel(), shown.probabilities.shape
    rows = (
        [
            *(s[i] for s, i in zip(shown.states.values(), np.unravel_index(k, shape), strict=True)),
            bar(flat[k]),
        ]
        for k in _likeliest(flat, MAX_ROWS)
    )
    caption = f"log evidence {number(shown.log_evidence, 6)}"
    rest = more(flat.size, MAX_ROWS, "cells, no likelier")
    return table(caption, [*(shown.titles.get(v, v) for v in shown.states), "probability"], rows, rest)


@_html.register
def _explanation(shown: Explanation) -> str:
    rows = [(shown.titles.get(v, v), x) for v, x in islice(shown.assignment.items(), MAX_ROWS)]
    rest = more(len(shown.assignment), MAX_ROWS, "variables")
    return table(f"log-probability {number(shown.log_probability, 6)}", ("variable", "state"), rows, rest)


def _steps(caption: str, index: Any, header: list[str], cells: Any, rest: str) -> str:
    """The first and last few steps. `cells` gives a row's cells from its position."""
    n = len(index)
    kept = range(n) if n <= 2 * _END_STEPS + 2 else [*range(_END_STEPS), -1, *range(n - _END_STEPS, n)]
    rows = ([index[t], *cells(t)] if t >= 0 else ["…"] * (len(header) + 1) for t in kept)
    return table(f"{counted(n, 'step')}; {caption}", [index.name or "step", *header], rows, rest)


@_html.register
def _beliefs(shown: Beliefs) -> str:
    names = default_targets(shown.model, shown.observations.columns if shown.observations else ())
    states, nodes = shown.model.states, shown.model.nodes
    every = [(name, k, x) for name in names for k, x in enumerate(answer_columns(nodes[name]))]
    kept = every[:_MOST_COLUMNS]
    return _steps(
        f"log-likelihood {number(shown.log_likelihood, 7)}, on the {shown.engine} engine",
        shown.index,
        [f"{nodes[name].title}{'=' if states[name] else ' '}{label}" for name, _, label in kept],
        lambda t: [
            bar(shown[name].iat[t, k], HUES[k], width=50) if states[name] else number(shown[name].iat[t, k])
            for name, k, _ in kept
        ],
        more(len(every), len(kept), "columns"),
    )


@_html.register
def _path(shown: Path) -> str:
    frame = shown.states.iloc[:, :_MOST_COLUMNS]
    return _steps(
        f"log-probability {number(shown.log_probability, 7)}",
        frame.index,
        [shown.observations.model.titles.get(name, name) for name in frame.columns],
        lambda t: [str(label) if label == label else "" for label in frame.iloc[[t]].astype(object).iloc[0]],
        more(shown.states.shape[1], _MOST_COLUMNS, "variables"),
    )


@_html.register
def _sensitivity(shown: Sensitivity) -> str:
    swings = shown.top()
    widest = max((abs(s.raised - s.lowered) for s in swings), default=0)
    rows = [
        [
            s.entry.worded(shown.titles),
            number(s.entry.value),
            number(s.derivative),
            bar(abs(s.raised - s.lowered), BLUE, widest, f"{percent(s.lowered)} to {percent(s.raised)}"),
        ]
        for s in swings
    ]
    target = shown.titles.get(shown.target, shown.target)
    caption = f"The entries that most move P({target}={shown.state}) = {shown.probability:.4g}"
    return table(caption, ("entry", "value", "derivative", "with its odds halved and doubled"), rows)


@_html.register
def _influence(shown: Influence) -> str:
    effects = list(islice(shown.values(), MAX_ROWS))
    widest = max((abs(e.log_odds) for e in effects if np.isfinite(e.log_odds)), default=1)
    rows = [
        [
            shown.titles.get(name, name) + e.finding.removeprefix(name),
            bar(abs(e.log_odds), BLUE if e.log_odds >= 0 else ORANGE, widest, f"{e.log_odds:+.3f}"),
            percent(e.without),
            f"{e.conflict:+.3f}",
        ]
        for name, e in zip(shown, effects, strict=False)
    ]
    header = "finding", "change in log-odds", "without it", "conflict"
    return table(repr(shown).partition("\n")[0], header, rows, more(len(shown), MAX_ROWS, "findings"))


@_html.register
def _fit(shown: Fit) -> str:
    rows = [
        ("log-likelihood", f"{shown.log_likelihood:,.3f}"),
        ("BIC", f"{shown.bic:,.3f}"),
        ("AIC", f"{shown.aic:,.3f}"),
        ("free parameters", f"{shown.free_parameters:,}"),
        ("observations", f"{shown.observations:,.10g}"),
    ]
    ending = "Converged" if shown.converged else "NOT converged"
    starts = f", the best of {len(shown.starts):,} starts" if len(shown.starts) > 1 else ""
    caption = "; ".join([f"{ending} after {counted(shown.iterations, 'update')}{starts}", *shown.remarks])
    return table(caption, (), rows)


@_html.register
def _state_counts(shown: StateCounts) -> str:
    sound = [fitted.bic for fitted in shown.fits.values() if not fitted.degenerate]
    least, most = min(sound, default=0), max(sound, default=0)
    rows = [
        [
            n,
            f"{fitted.log_likelihood:,.3f}",
            f"{fitted.bic:,.3f}",
            "degenerate"
            if fitted.degenerate
            else bar(fitted.bic - least, BLUE, most - least, f"{fitted.bic - least:,.1f}"),
            "yes" if fitted.converged else "no",
        ]
        for n, fitted in islice(shown.fits.items(), MAX_ROWS)
    ]
    header = "states", "log-likelihood", "BIC", "above the lowest", "converged"
    return table(repr(shown).rpartition("\n")[2], header, rows, more(len(shown.fits), MAX_ROWS, "fits"))
