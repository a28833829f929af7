"""A forecast of numbers, as a fan of quantiles after the data."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from pgm_engine.data.labels import Vocabulary
from pgm_engine.drawing.figures import Plot, legend, new_figure, tidy
from pgm_engine.drawing.style import BLUE, LINE, tint
from pgm_engine.drawing.timeline import BESIDE, MAX_PANELS, TimeAxis, timeline
from pgm_engine.inference.sequences.forecasting import LEVELS, Forecast

_MOST_SEQUENCES = 4
_LEAST_HISTORY = 100
"""So many steps of the data are shown, or four for each step ahead if that is more."""


def fan(result: Forecast, targets: str | Iterable[str] | None = None) -> Plot:
    """A panel for each column, in each of the first sequences. States and angles get a `timeline`."""
    model = result.model
    numbers = [n for n in model.nodes.values() if not (n.discrete or n.domain.periodic or n.role == "input")]
    nodes = [node for node in numbers if not node.hidden] or numbers  # a hidden one has no data to follow
    if targets is not None:
        nodes = [model.nodes[v] for v in model.derived(Vocabulary).targets(targets)]
    if not nodes or not len(result.index) or any(node not in numbers for node in nodes):
        return timeline(result, targets)
    count = len(result.log_likelihoods)
    steps, shown = len(result.index) // count, min(count, _MOST_SEQUENCES)
    columns = [(node.name, k) for node in nodes for k in range(len(node.data_columns))][: MAX_PANELS // shown]
    quantiles = {name: result.quantiles(name).to_numpy() for name in dict(columns)}
    figure = new_figure(8, 0.5 + (2.6 if shown * len(columns) == 1 else 1.8) * shown * len(columns))
    panels = iter(figure.subplots(shown * len(columns), squeeze=False)[:, 0])
    for sequence in range(shown):
        rows = slice(sequence * steps, (sequence + 1) * steps)
        for name, k in columns:
            past = result.history(name, sequence).iloc[-max(_LEAST_HISTORY, 4 * steps) :, k]
            times, title = (
                result.index.get_level_values(-1)[rows],
                model.titles.get(past.name, str(past.name)),
            )
            if count > 1:
                title += (
                    f", in sequence {result.index.droplevel(-1)[rows.start]} ({sequence + 1} of {count:,})"
                )
            axis = TimeAxis(past.index.append(times).rename(times.name), None)
            bands = quantiles[name][rows].reshape(steps, -1, len(LEVELS))[:, k]
            _panel(axes := next(panels), axis, past.to_numpy(), bands)
            tidy(axes, axis.label, title=title + ", with simulated quantiles" * (name in result.simulated))
            axis.mark(axes)
    return figure


def _panel(axes: Any, axis: TimeAxis, past: Any, bands: Any) -> None:
    """The fan opens from the last value, so that even one step has a width."""
    x, last = axis.x[max(len(past) - 1, 0) :], past[-1:, None].repeat(len(LEVELS), axis=1)
    low, lower, median, upper, high = np.vstack([np.where(np.isnan(last), bands[:1], last), bands]).T
    handles = [
        *axes.plot(axis.x[: len(past)], past, color=LINE, linewidth=0.9, marker=".", markersize=2),
        *axes.plot(x, median, color=BLUE, linewidth=1.4),
        axes.fill_between(x, lower, upper, color=tint(BLUE, 0.45), linewidth=0, zorder=1.1),
        axes.fill_between(x, low, high, color=tint(BLUE, 0.2), linewidth=0),
    ]
    legend(axes, handles, ["data", "median", "50%", "90%"], **BESIDE)
