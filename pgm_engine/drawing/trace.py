"""The learning trace: EM's objective after each update."""

from __future__ import annotations

from matplotlib.ticker import MaxNLocator

from pgm_engine.drawing.figures import Plot, legend, new_figure, tidy
from pgm_engine.drawing.style import BLUE, ORANGE, counted
from pgm_engine.learning.result import Fit


def trace(fitted: Fit) -> Plot:
    figure = new_figure(6.4, 3.4)
    axes = figure.subplots()
    best = axes.plot(fitted.trace, color=BLUE, marker="o" if fitted.iterations <= 60 else "", markersize=3.5)
    if others := sorted(fitted.starts)[:-1]:
        # They ran for their own numbers of updates, so they stand in the margin.
        place = [1.0] * len(others)
        marks = axes.plot(place, others, "<", color=ORANGE, markersize=5, clip_on=False)
        marks[0].set_transform(axes.get_yaxis_transform())
        axes.set_xlim(-0.03 * (last := max(fitted.iterations, 1)), 1.05 * last)
        legend(axes, [*best, *marks], ["the best start", "where the others stopped"], loc="lower center")
    plain = abs(fitted.trace[-1] - fitted.log_likelihood) <= 1e-9 * abs(fitted.log_likelihood)
    ending = (
        f"{'Converged' if fitted.converged else 'Not converged'} after {counted(fitted.iterations, 'update')}"
    )
    title = f"{ending}: log-likelihood {fitted.log_likelihood:,.2f}".replace(" -", " −")
    tidy(axes, "update", "log-likelihood" if plain else "log-likelihood + log prior", title)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(_tick_label)
    return figure


def _tick_label(value: float, _: float) -> str:
    return f"{value:,.10g}".replace("-", "−")
