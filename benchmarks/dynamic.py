"""Coupled chains: against pyAgrum's k-TBN engine, and each of our engines against the other."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from pyagrum import ktbn

import pgm_engine as pgm
from benchmarks.harness import Table, duration, ratio, seconds, summary

STEPS = 200
PICTURE = Path(__file__).parent.parent / "docs" / "images" / "engines.svg"


def coupled_chains(count: int) -> tuple[Any, dict[str, Any]]:
    """Binary chains, each of which depends on itself and its neighbour and has a noisy sensor; and data."""
    rng, nodes = np.random.default_rng(count), {}
    for i in range(count):
        parents = [f"h{j}@t-1" for j in (i - 1, i) if j >= 0]
        numbers = {"initial": rng.dirichlet([2, 2]), "table": rng.dirichlet([2, 2], [2] * len(parents))}
        nodes[f"h{i}"] = {"states": [0, 1], "parents": parents, "hidden": True, **numbers}
        nodes[f"y{i}"] = {"states": [0, 1], "parents": [f"h{i}"], "table": rng.dirichlet([2, 2], 2)}
    model = pgm.DynamicNetwork(nodes)
    drawn = pgm.sample(model, STEPS, seed=0)
    return model, {f"y{i}": drawn[f"y{i}"].cat.codes.to_numpy() for i in range(count)}


def ours(model: Any, data: dict[str, Any], engine: str = "auto") -> list[Any]:
    beliefs = pgm.smooth(model, data, engine=engine)
    return [beliefs[f"h{i}"] for i in range(len(data))]


def peer_model(model: Any) -> Any:
    peer = ktbn.KTBN(2)
    for name in model.nodes:
        peer.addTemporal(name, 2)
    for name, node in model.nodes.items():
        for step, table in enumerate((node.cpd.initial, node.cpd.table)):
            parents = [(p.removesuffix("@t-1"), step - p.endswith("@t-1")) for p in node.parents]
            parents = [parent for parent in parents if parent[1] >= 0]
            for parent in parents:
                peer.addArc(*parent, name, step)
            for row in np.ndindex(table.shape[:-1]):
                peer.fillCPT(name, step, dict(zip(parents, row, strict=True)), table[row].tolist())
    return peer


def theirs(inference: Any, data: dict[str, Any]) -> list[Any]:
    inference.clearObservation()
    for name, values in data.items():
        for step, value in enumerate(values.tolist()):
            inference.addObservation(name, step, value)
    inference.makeInference(STEPS)
    return [inference.posteriors(f"h{i}") for i in range(len(data))]


def against_peer() -> Table:
    table, ratios = Table("coupled", ["Chains", "Engine", "pgm_engine", "pyAgrum", "Ratio"]), []
    for count in (2, 4, 6, 8, 12):
        model, data = coupled_chains(count)
        peer = peer_model(model)
        inference = ktbn.KTBNInference(peer)
        for i in range(count):
            inference.addTarget(f"h{i}")
        found = [[tensor.toarray() for tensor in series] for series in theirs(inference, data)]
        np.testing.assert_allclose(ours(model, data), found, atol=1e-9)
        mine = seconds(lambda: ours(model, data), 0.2)  # noqa: B023
        other = seconds(lambda: theirs(inference, data), 0.2, warm_up=False)  # noqa: B023
        ratios.append(other / mine)
        table.add(count, pgm.plan(model).engine, duration(mine), duration(other), ratio(ratios[-1]))
    table.summary = summary(ratios)
    return table


def crossing() -> Table:
    table = Table("crossing", ["Hidden nodes", "hmm", "junction_tree", "auto takes", "auto over the better"])
    times: dict[str, dict[int, float]] = {"hmm": {}, "junction_tree": {}}
    for count in range(1, 15):
        model, data = coupled_chains(count)
        for engine in times if count <= 12 else ["junction_tree"]:  # 2 ** 13 flat states need 4 GB
            np.testing.assert_allclose(ours(model, data, engine), ours(model, data), atol=1e-9)
            times[engine][count] = seconds(lambda: ours(model, data, engine), 0.1, warm_up=False)  # noqa: B023
        chosen, found = pgm.plan(model).engine, [series.get(count, np.inf) for series in times.values()]
        shown = [duration(taken) if taken < np.inf else "not run" for taken in found]
        table.add(count, *shown, chosen, f"{times[chosen][count] / min(found):.2f}")
    first = min(count for count, taken in times["hmm"].items() if taken > 1.1 * times["junction_tree"][count])
    table.summary = f"The junction tree is clearly the faster from {first} binary hidden nodes on."
    table.after_writing = lambda: plot(times)
    return table


def plot(times: dict[str, dict[int, float]]) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3.2), layout="constrained")
    axes = figure.subplots()
    for (engine, series), colour, marker in zip(times.items(), ("#E69F00", "#0072B2"), "os", strict=True):
        axes.semilogy(
            list(series), 1e3 * np.array(list(series.values())), marker=marker, color=colour, label=engine
        )
    axes.set(xlabel="coupled binary hidden nodes", ylabel=f"ms to smooth {STEPS} steps", xticks=range(1, 15))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "engines"}):
        figure.savefig(PICTURE, metadata={"Date": None, "Creator": None})


def run(data: Path) -> Iterator[Table]:
    yield against_peer()
    yield crossing()
