"""Fixtures that several test files use."""

from collections import Counter

import pytest

from pgm_engine.engines.junction import pieces, search, wide
from pgm_engine.lowering import factors


@pytest.fixture
def force_wide(monkeypatch):
    """A function that sends even the smallest models to the wide engine, "sliced", "recomputed" or "cut".

    It returns a count of the engines that were then made in each of those ways.
    """
    seen, make = Counter(), wide.WideEngine.__init__

    def counting(engine, *arguments):
        make(engine, *arguments)
        layout = engine.layout
        seen["sliced"] += layout.count > 1
        seen["pruned"] += bool(layout.domains)
        seen["recomputed"] += len(layout.inner.segments) > 2
        seen["cut"] += any(run.cut.pieces > 1 for runs in layout.pieces.runs for run in runs)

    def force(way):
        monkeypatch.setattr(wide.WideEngine, "__init__", counting)
        monkeypatch.setattr(factors, "_WIDE", -1)
        monkeypatch.setattr(factors, "_QUICK", 0)
        if way == "sliced":
            monkeypatch.setattr(search, "_FRESH_CELL", 2e5)
        elif way == "recomputed":
            monkeypatch.setattr(search, "_ROOMY", 0)
            monkeypatch.setattr(search, "_LEANER", 2)
        else:
            monkeypatch.setattr(pieces, "_PIECE", 1)
        return seen

    return force


@pytest.fixture
def saved(tmp_path):
    def save(content, name="t.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save
