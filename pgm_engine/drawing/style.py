"""The palette, and the wording of numbers and names, that all pictures share."""

from __future__ import annotations

import math
import re
import textwrap

import numpy as np

from pgm_engine.arrays import Floats

HUES = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#777777", "#F0E442")
"""Okabe and Ito's colours, which colour-blind readers can tell apart."""
BLUE, ORANGE, GREEN, VERMILION = HUES[0], HUES[1], HUES[2], HUES[5]
PINK, YELLOW = HUES[3], HUES[7]
INK, LINE, MUTED, FAINT, WHITE = "#1F2933", "#52606D", "#66727F", "#B4BDC7", "#FFFFFF"

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")


def tint(colour: str, strength: float) -> str:
    """A colour mixed with white."""
    return "#" + "".join(f"{round(255 - strength * (255 - part)):02X}" for part in bytes.fromhex(colour[1:]))


def percent(p: float) -> str:
    """One decimal, without rounding a possible event to 0 or an uncertain one to 100."""
    if p <= 0 or p >= 1 - 1e-13:
        return f"{p:.0%}"
    return "<0.1%" if p < 0.0005 else ">99.9%" if p >= 0.9995 else f"{p:.1%}"


def chance(p: float) -> str:
    """Two figures, or as many as tell it from 1."""
    texts = (f"{p:.{figures}g}" for figures in range(2, 12))
    return next((text for text in texts if text != "1"), "1")


def number(x: float, figures: int = 4) -> str:
    text = f"{x:,.0f}" if 10 ** (figures - 1) <= abs(x) < 1e12 else f"{x:.{figures}g}"
    return text.replace("-", "−")


def mean_and_deviation(mean: float, variance: float) -> str:
    """The deviation to two figures, and the mean to the same place."""
    if not math.isfinite(mean):
        return "no finite mean"
    if variance == math.inf:
        return f"{number(mean)} ± ∞"
    if not variance > 0:
        return number(mean, 7)
    place = math.floor(math.log10(deviation := math.sqrt(variance))) - 1
    return f"{number(round(float(mean), -place) + 0.0, 12)} ± {number(deviation, 2)}"


def circular_spread(variance: Floats) -> Floats:
    """From circular variances, the squares of the circular standard deviations, which are in radians."""
    return -2 * np.log1p(-np.minimum(variance, 1 - 1e-16))


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}" if n < 10**12 else f"{n:.2e} {noun}s"


def lines(name: object, width: int = 32, most: int = 4) -> list[str]:
    """A user's text as a few short lines, with its control characters spelt out."""
    text = _CONTROL.sub(lambda control: ascii(control[0])[1:-1], str(name)[: 2 * width * most])
    if len(text) <= width:
        return [text]
    wrapped = textwrap.wrap(text, width) or [""]
    return wrapped if len(wrapped) <= most else [*wrapped[: most - 1], wrapped[most - 1] + "…"]


def one_line(name: object, width: int = 32) -> str:
    """As `lines`, cut short instead of wrapped."""
    text = lines(name, 10_000, 1)[0]
    return text if len(text) <= width else text[: width - 1] + "…"


def text_width(line: str) -> float:
    """Roughly, at 11 points."""
    return sum(11.5 if ord(c) > 0x2E7F or c in "MWmw@" else 8 if c.isupper() else 5.7 for c in line)
