"""Drawing sequences from a dynamic network or a hierarchical HMM."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints
from pgm_engine.data.columns import code_type
from pgm_engine.data.dataset import Dataset
from pgm_engine.data.evidence import Findings
from pgm_engine.errors import ImpossibleEvidenceError
from pgm_engine.inference.ancestral import Sampler
from pgm_engine.inference.dynamic.base import closed, sequence_bounds
from pgm_engine.inference.dynamic.choice import choose_engine
from pgm_engine.inference.dynamic.hierarchy_engines import FlatHierarchyEngine
from pgm_engine.inference.dynamic.memory import Load
from pgm_engine.inference.sizes import path_row
from pgm_engine.kernels.chain.sweeps import walk
from pgm_engine.kernels.semiring import SUM_PRODUCT
from pgm_engine.model import DynamicNetwork, HierarchicalHMM, Model
from pgm_engine.model.hierarchical import STATE
from pgm_engine.resources import require_memory

Draw = Callable[[Flags, Ints | None], Ints]
"""Codes (columns, rows), from marks on the rows that start a sequence (it adds more) and the row before."""

_CHUNK_CELLS = 1 << 18


def draw_sequences(
    model: Model,
    steps: int | None,
    count: int,
    findings: Findings,
    rng: np.random.Generator,
    row_bytes: int,
    memory_limit: float | None,
) -> tuple[dict[str, Ints], dict[str, Floats], Flags]:
    """The codes and values of `count` sequences that lie end to end, and which rows start one."""
    if isinstance(model, HierarchicalHMM):
        return _from_hierarchy(model, steps, count, rng, row_bytes, memory_limit)
    assert isinstance(model, DynamicNetwork)
    sampler = Sampler(model, findings.do, memory_limit)
    if model.can_end and steps and count:
        every = model.with_nodes({name: {"hidden": True} for name in sampler.columns})
        paths, initial = _lasting(every, steps, count, rng, sampler.spare)
        codes = np.stack([paths[name] for name in sampler.columns])
    else:
        kind = code_type(max(map(len, model.states.values())))
        codes, initial = _run_on(
            lambda marks, before: sampler.draw(marks, rng, before).astype(kind),
            len(model.nodes),
            steps,
            count,
            row_bytes,
            sampler.spare,
        )
    values = sampler.leaves(codes, initial, rng, findings.set_values)
    return dict(zip(sampler.columns, codes, strict=True)), values, initial


def _from_hierarchy(
    model: HierarchicalHMM,
    steps: int | None,
    count: int,
    rng: np.random.Generator,
    row_bytes: int,
    memory_limit: float | None,
) -> tuple[dict[str, Ints], dict[str, Floats], Flags]:
    engine = choose_engine(model, "hmm", Load(), memory_limit)
    assert isinstance(engine, FlatHierarchyEngine)
    leaving = engine.chain.transitions.moves(SUM_PRODUCT, backward=True)
    start = np.exp(engine.chain.log_start)

    def draw(initial: Flags, before: Ints | None) -> Ints:
        path, state = np.empty(len(initial), dtype=np.int32), -1 if before is None else int(before[0])
        uniforms = rng.random((len(initial), 2 * len(model.levels)))
        walk.sized(10 * uniforms.size)(leaving, start, state, uniforms, path, initial)
        return path[None]

    if model.finite and steps and count:
        paths, initial = _lasting(model, steps, count, rng, memory_limit)
        flat = paths[STATE]
    else:
        (flat,), initial = _run_on(draw, 2 * len(model.levels), steps, count, row_bytes, engine.room.after)
    codes, values = engine.decode(flat), {}
    for name, leaf in engine.leaves.items():
        emitters = engine.views[name].codes[flat]
        if leaf.node.discrete:
            codes[name] = leaf.cpd.sample(emitters, rng)
        else:
            values[name] = leaf.cpd.sample(
                np.full((len(flat), len(leaf.node.data_columns)), np.nan), emitters, rng
            )
    return codes, values, initial


def _run_on(
    draw: Draw, width: int, steps: int | None, count: int, row_bytes: int, memory_limit: float | None
) -> tuple[Ints, Flags]:
    """Draw in chunks: `count` sequences of `steps` steps, or without `steps` until that many have ended."""
    parts: list[Ints] = []
    marks: list[Flags] = []
    rows = started = 0
    while not parts or (started <= count if steps is None else rows < steps * count):
        size = max(_CHUNK_CELLS // width, 1)
        size = min(size, rows + 256) if steps is None else min(size, steps * count - rows)
        needed = 16 * size * (width + 1) + (0 if steps is not None else (rows + size) * row_bytes)
        require_memory(
            needed,
            memory_limit,
            f"drawing {rows + size:,} steps",
            f"{max(started - 1, 0):,} sequences have ended.",
        )
        marks.append((rows + np.arange(size)) % (steps or 2**62) == 0)
        parts.append(draw(marks[-1], parts[-1][:, -1] if parts else None))
        rows, started = rows + size, started + int(marks[-1].sum())
    initial = np.concatenate(marks)
    stop = np.flatnonzero(initial)[count] if steps is None else rows
    return np.hstack(parts)[:, :stop], initial[:stop]


def lasting_paths(
    model: Model, data: Dataset, draws: int, rng: np.random.Generator, memory_limit: float | None
) -> dict[str, Ints]:
    """Hidden codes (draws, rows), drawn given that each sequence of the data ends at its last step."""
    bounds = sequence_bounds(data)
    engine = choose_engine(model, "auto", Load.of(bounds, kept=1), memory_limit)
    log_p, paths = engine.paths(closed(model, data), draws, rng)
    if log_p.min(initial=0) == -np.inf:
        steps = np.diff(bounds)[log_p.argmin()]
        raise ImpossibleEvidenceError(
            f"no run of this model lasts exactly {steps:,} steps; leave n out to let runs end"
        )
    return paths


def _lasting(
    model: Model, steps: int, count: int, rng: np.random.Generator, memory_limit: float | None
) -> tuple[dict[str, Ints], Flags]:
    """The codes of `count` runs of exactly `steps` steps, end to end, and which rows start one."""
    nothing = Dataset({}, np.empty((0, steps), dtype=np.int32), {}, str, bounds=np.array([0, steps]))
    rest = require_memory(
        steps * count * path_row(model, drawn=True), memory_limit, f"drawing {steps * count:,} steps"
    )
    paths = lasting_paths(model, nothing, count, rng, rest)
    return {name: codes.ravel() for name, codes in paths.items()}, np.arange(steps * count) % steps == 0
