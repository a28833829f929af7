"""Reading and writing model files against pyAgrum, which must also read what we write and agree with it."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pyagrum as gum

import pgm_engine as pgm
from benchmarks.harness import Table, duration, ratio, seconds, summary, unpacked

SMALL = ["asia", "alarm", "hepar2", "andes"]
LARGE = ["barley", "diabetes", "munin", "pathfinder"]
EXCHANGED = ["alarm", "insurance", "hepar2", "andes", "water", "pathfinder"]
SUFFIXES = ["bif", "net", "xdsl", "bifxml", "uai"]
BUDGET = 0.2


def run(data: Path) -> Iterator[Table]:
    networks = data / "networks"
    with tempfile.TemporaryDirectory() as folder:
        yield reading(networks, Path(folder))
        yield other_formats(networks, Path(folder))
        yield exchange(networks, Path(folder))


def reading(networks: Path, folder: Path) -> Table:
    header = ["network", "BIF size", "pyAgrum", "pgm_engine", "speed-up", "as YAML", "YAML / BIF"]
    table, ratios = Table("formats-reading", header), []
    for name in SMALL + LARGE:
        with unpacked(networks / f"{name}.bif.gz") as path:
            model, yaml = pgm.load(path), folder / f"{name}.yaml"
            check_tables(model, gum.loadBN(str(path)))
            pgm.save(model, yaml)
            assert pgm.load(yaml) == model
            theirs, ours = timed(gum.loadBN, str(path)), timed(pgm.load, path)
            size = f"{path.stat().st_size / 1e3:,.0f} kB"
        as_yaml = timed(pgm.load, yaml)
        ratios.append(theirs / ours)
        times = duration(theirs), duration(ours), ratio(theirs / ours), duration(as_yaml)
        table.add(name, size, *times, ratio(as_yaml / ours))
    table.summary = summary(ratios)
    return table


def other_formats(networks: Path, folder: Path) -> Table:
    """A small and a large network in each format. Both read the file that we wrote."""
    header = ["pyAgrum reads", "we read", "speed-up", "pyAgrum writes", "we write", "speed-up"]
    table = Table("formats-others", ["network", "format", *header])
    for name, suffix in product(["alarm", "munin"], SUFFIXES):
        with unpacked(networks / f"{name}.bif.gz") as path:
            model, peer = pgm.load(path), gum.loadBN(str(path))
        path, cells = folder / f"ours.{suffix}", []
        writing = timed(gum.saveBN, peer, str(folder / f"theirs.{suffix}")), timed(pgm.save, model, path)
        assert list(model.cpds.values()) == list(map(pgm.load(path).cpds.get, names(model, suffix)))
        for theirs, ours in ((timed(gum.loadBN, str(path)), timed(pgm.load, path)), writing):
            cells += [duration(theirs), duration(ours), ratio(theirs / ours)]
        table.add(name, suffix, *cells)
    table.summary = "Our writing includes a flush to the disk, and a layout for NET, XDSL and XMLBIF."
    return table


def exchange(networks: Path, folder: Path) -> Table:
    """The largest gap between our marginals and those of pyAgrum on a file that we wrote."""
    table = Table("formats-exchange", ["network", "BIF", "NET"])
    for name in EXCHANGED:
        model, gaps = pgm.load(networks / f"{name}.bif.gz"), []
        ours = pgm.query(model)
        for suffix in ("bif", "net"):
            pgm.save(model, path := folder / f"{name}.{suffix}")
            peer = gum.loadBN(str(path))
            check_tables(model, peer)
            engine = gum.LazyPropagation(peer)
            engine.makeInference()
            gaps.append(
                max(np.abs(engine.posterior(n).toarray() - ours[n].probabilities).max() for n in ours)
            )
        assert max(gaps) < 1e-5, (name, gaps)
        table.add(name, *(f"{gap:.0e}" for gap in gaps))
    table.summary = "The largest difference in any marginal. pyAgrum reads numbers in single precision."
    return table


def timed(function: Any, *arguments: Any) -> float:
    return seconds(partial(function, *arguments), BUDGET)


def names(model: Any, suffix: str) -> list[str]:
    return [str(i) if suffix == "uai" else name for i, name in enumerate(model.nodes)]


def check_tables(model: Any, peer: Any) -> None:
    for name, parents in model.parents.items():
        assert tuple(peer.variable(name).labels()) == model.states[name], name
        theirs = peer.cpt(name).reorganize([name, *reversed(parents)]).toarray()
        np.testing.assert_allclose(theirs, model.cpds[name].table, atol=1e-4, err_msg=name)
