"""What `compare` returns: learning curves, their intervals, their crossings and their plot."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from pgm_engine.drawing.files import File
from pgm_engine.drawing.style import HUES


class Crossing(NamedTuple):
    """A change of lead: at about `rows` training rows, `after` overtakes `before`."""

    before: str
    after: str
    rows: int


@dataclass(frozen=True, eq=False)
class LearningCurves:
    """Test errors by the number of training rows.

    Intervals are 95% t intervals for the mean over random splits of this table. They do not cover the
    luck of the table itself.
    """

    errors: pd.DataFrame
    """Every measured error rate: (rows, repeat) by classifiers."""
    target: str
    classes: tuple[str, ...]
    labelled_rows: int
    test_rows: int
    numeric: tuple[str, ...]
    """The features that were taken as numbers. The others were categories."""
    features: int

    @cached_property
    def mean(self) -> pd.DataFrame:
        """The mean error: training rows by classifiers."""
        return self.errors.groupby("rows").mean()

    @cached_property
    def margin(self) -> pd.DataFrame:
        """Half the width of each interval, shaped as `mean`."""
        return _margin(self.errors)

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each size and classifier: the mean `error`, and its interval from `low` to `high`."""
        mean, margin = self.mean, self.margin
        parts = {"error": mean, "low": (mean - margin).clip(lower=0), "high": (mean + margin).clip(upper=1)}
        stacked = pd.DataFrame({name: part.stack() for name, part in parts.items()})
        return stacked.rename_axis(["rows", "classifier"]).reset_index()

    def lead(self, first: str, second: str) -> pd.Series:
        """For each size, the one with the lower error on the same splits, or "" if that could be chance."""
        gaps = self.errors[first] - self.errors[second]
        mean = gaps.groupby("rows").mean()
        return pd.Series(
            np.where(mean.abs() > _margin(gaps), np.where(mean < 0, first, second), ""), mean.index
        )

    @cached_property
    def crossings(self) -> list[Crossing]:
        """Where one classifier's clear lead over another turns into the other's."""
        crossings = []
        for pair in combinations(self.errors.columns, 2):
            leads = self.lead(*pair)
            for (start, before), (stop, after) in pairwise(leads[leads != ""].items()):
                if before != after:
                    gap = (self.mean[after] - self.mean[before]).loc[start:stop]
                    k = np.flatnonzero(gap > 0)[-1]
                    rows = np.exp(np.interp(0, -gap.iloc[k : k + 2], np.log(gap.index[k : k + 2])))
                    crossings.append(Crossing(before, after, round(rows)))
        return crossings

    def verdicts(self) -> list[str]:
        """In sentences, how the first classifier fares against each of the others."""
        lines, (first, *others) = [], self.errors.columns
        for second in others:
            leads = self.lead(first, second)
            clear = leads[leads != ""]
            if crossed := [c for c in self.crossings if {c.before, c.after} == {first, second}]:
                lines += [f"{c.after} overtakes {c.before} at about {c.rows:,} rows" for c in crossed]
            elif len(clear):
                ahead, behind = (first, second) if clear.iloc[0] == first else (second, first)
                lines.append(
                    f"{ahead} is ahead of {behind} at {len(clear)} of {len(leads)} sizes, and never behind"
                )
            else:
                lines.append(f"{first} and {second} cannot be told apart")
        return lines

    def plot(self, path: File | None = None, *, ax: Any = None) -> Any:
        """Draw the curves on matplotlib axes, which are returned. `path` is a .svg, .png or .pdf file."""
        from pgm_engine.drawing.figures import legend, new_figure, save_figure, tidy

        ax = ax or new_figure().subplots()
        lines = []
        for k, (_, curve) in enumerate(self.table.groupby("classifier", sort=False)):
            colour = HUES[k % len(HUES)]
            lines += ax.plot(
                curve["rows"], curve["error"], color=colour, marker="os^Dv"[k % 5], markersize=3.5
            )
            ax.fill_between(curve["rows"], curve["low"], curve["high"], color=colour, alpha=0.2, linewidth=0)
        if len(lines) == 2:
            for crossing in self.crossings:
                ax.axvline(crossing.rows, color="0.4", linestyle=":", linewidth=1)
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter("{x:,.0f}")
        narrow = self.mean.index[-1] < 100 * self.mean.index[0]
        ax.xaxis.set_minor_formatter(lambda x, _: f"{x:,.0f}" if narrow and f"{x:e}"[0] == "3" else "")
        ax.yaxis.set_major_formatter(lambda y, _: f"{100 * y:.4g}%")
        ax.tick_params("x", which="minor", pad=5)
        tidy(ax, "training rows", "test error", f"Predicting {self.target}")
        legend(ax, lines, list(self.errors.columns))
        save_figure(ax.figure, path)
        return ax

    def __repr__(self) -> str:
        cells = self.mean.map("{:.3f}".format) + self.margin.map(" +- {:.3f}".format)
        return "\n".join([cells.reset_index().to_string(index=False), *self.verdicts()])


def _margin(errors: Any) -> Any:
    by_size = errors.groupby("rows")
    return by_size.sem() * stdtrit(by_size.size().iloc[0] - 1, 0.975)
