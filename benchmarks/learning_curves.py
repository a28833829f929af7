"""The figures and pictures of docs/generative-discriminative.md, and the tree of docs/classifiers.md."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image
from scipy.special import ndtr

import pgm_engine as pgm
from benchmarks.harness import Table
from pgm_engine import classifiers
from pgm_engine.drawing.figures import tidy
from pgm_engine.drawing.style import HUES

IMAGES = Path(__file__).parent.parent / "docs" / "images"
BAYES, PLAIN, PENALISED = "naive Bayes", "logistic, no penalty", "logistic, L2"
RIVALS = {
    BAYES: "naive-bayes",
    PLAIN: classifiers.logistic_regression(C=np.inf),
    PENALISED: classifiers.logistic_regression(),
}
TABLES = """house_votes_84 breast_cancer_ljubljana breast_cancer_wisconsin lymphography
pima ionosphere sonar mushroom"""
DIMENSIONS = (4, 8, 16, 32, 64, 128, 256)
SIZES = [round(4 * 2 ** (k / 2)) for k in range(23)]
MARGIN = 0.03
WORLDS = ("each feature adds signal", "a fixed signal, spread thin", "redundant features")


def uci(data: Path) -> Table:
    figure = Figure(figsize=(11.5, 5.4), layout="constrained")
    header = ["Table", "Rows", "Naive Bayes", "No penalty", "L2", "Against no penalty", "Against L2"]
    table = Table("uci", header)
    for name, ax in zip(TABLES.split(), figure.subplots(2, 4).flat, strict=True):
        path = data / "tables" / f"{name}.csv"
        curves = pgm.compare(path, "class", RIVALS, repeats=100)
        curves.plot(ax=ax).set_title(name.replace("_", " "), loc="left", fontsize=10)
        ax.get_legend().set_visible(name == "mushroom")
        ends = curves.mean.iloc[[0, -1]]
        errors = (" → ".join(f"{error:.1%}" for error in ends[rival]) for rival in RIVALS)
        rows = " → ".join(f"{size:,}" for size in ends.index)
        table.add(name.replace("_", " "), rows, *errors, *(outcome(curves, r) for r in (PLAIN, PENALISED)))
    save(figure, "curves-uci.png")
    return table


def outcome(curves: Any, rival: str) -> str:
    """How naive Bayes fares."""
    crossings = [c for c in curves.crossings if {c.before, c.after} == {BAYES, rival}]
    if crossings:
        return ", ".join(
            f"{'overtaken' if c.before == BAYES else 'overtakes'} at {c.rows}" for c in crossings
        )
    leaders = set(curves.lead(BAYES, rival))
    return "never behind" if BAYES in leaders else "never ahead" if rival in leaders else "level"


def world(kind: str, features: int, rows: int = 16_000) -> tuple[pd.DataFrame, float, float]:
    """Two Gaussian classes at +-shift, and the errors that naive Bayes and logistic regression tend to."""
    rng = np.random.default_rng(features)
    y, noise, covariance = rng.choice([-1, 1], rows), rng.normal(size=(rows, features)), np.eye(features)
    shift = np.full(features, 0.35 if kind == WORLDS[0] else 1.3 / np.sqrt(features))
    if kind == WORLDS[2]:  # all features share one source of noise, and half also read one noisy signal
        shift = 0.5 * (np.arange(features) % 2)
        covariance = 0.7 * covariance + 0.3 + 0.6 * np.outer(shift, shift)
    frame = pd.DataFrame(y[:, None] * shift + noise @ np.linalg.cholesky(covariance).T).add_prefix("x")
    weights = shift, np.linalg.solve(covariance, shift)
    naive, best = (float(ndtr(-(w @ shift) / np.sqrt(w @ covariance @ w))) for w in weights)
    return frame.assign(y=y), naive, best


def rows_needed(kind: str, features: int) -> tuple[list[float], float, float]:
    """The training rows from which each classifier stays within MARGIN of its limit; and the limits."""
    frame, naive, best = world(kind, features)
    sizes = [size for size in SIZES if size <= (1100 if kind == WORLDS[0] else min(32 * features, 6000))]
    mean = pgm.compare(frame, "y", RIVALS, sizes=sizes, repeats=30, test_share=0.5).mean
    needed = []
    for rival, limit in zip(RIVALS, (naive, best, best), strict=True):
        excess = np.maximum.accumulate(mean[rival].to_numpy()[::-1])[::-1] - limit
        needed.append(float(np.exp(np.interp(-MARGIN, -excess, np.log(sizes), right=np.nan))))
    return needed, naive, best


def synthetic() -> Table:
    figure = Figure(figsize=(11, 3.3), layout="constrained")
    table = Table("synthetic", ["Data", "Features", "Naive Bayes", "No penalty", "L2", "Limits"])
    for kind, ax in zip(WORLDS, figure.subplots(1, 3, sharey=True), strict=True):
        found = [rows_needed(kind, features) for features in DIMENSIONS]
        for k, rival in enumerate(RIVALS):
            colour = HUES[k]
            ax.loglog(
                DIMENSIONS, [f[0][k] for f in found], "os^"[k] + "-", color=colour, markersize=4, label=rival
            )
        tidy(ax, "features", title=kind)
        ax.set_xticks(DIMENSIONS, map(str, DIMENSIONS))
        ax.set_xticks([], minor=True)
        ax.yaxis.set_major_formatter("{x:,.0f}")
        for features, (needed, naive, best) in list(zip(DIMENSIONS, found, strict=True))[::3]:
            table.add(kind, features, *(f"{rows:,.0f}" for rows in needed), f"{naive:.1%}, {best:.1%}")
    figure.axes[0].set_ylabel(f"rows to stay within {100 * MARGIN:.0f} points\nof its own limit")
    figure.axes[0].legend(frameon=False)
    save(figure, "curves-synthetic.png")
    return table


def tree(data: Path) -> None:
    votes = pd.read_csv(data / "tables" / "house_votes_84.csv")
    model = classifiers.DecisionTree(prune=0.25).fit(votes.iloc[:, :-1], votes.iloc[:, -1])
    model.draw(IMAGES / "decision-tree.svg")


def save(figure: Figure, name: str) -> None:
    figure.savefig(IMAGES / name, dpi=110)
    Image.open(IMAGES / name).convert("RGB").quantize(128).save(IMAGES / name, optimize=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.learning_curves", description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with the UCI tables in tables/")
    data = parser.parse_args().data
    IMAGES.mkdir(exist_ok=True)
    tree(data)
    print(uci(data).markdown(), synthetic().markdown(), sep="\n\n")


if __name__ == "__main__":
    main()
