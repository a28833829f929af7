"""Rows completed by exact draws of their missing cells, from a network's posterior."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pgm_engine.arrays import Flags, Ints
from pgm_engine.data.dataset import Dataset
from pgm_engine.inference.tables.answers import network_factors
from pgm_engine.inference.tables.rows import row_groups
from pgm_engine.lowering.block_rows import groups_by_gaps, plain_rows
from pgm_engine.lowering.blocks import Block, BlockLeaf, is_gaussian
from pgm_engine.lowering.interventions import groups_by_intervention, without_interventions
from pgm_engine.model import Network

_COMPLETED_ROWS = 20_000
"""Small tables have each row completed many times, to make about this many."""
_DRAWS = (2, 50)
_CHUNK_CELLS = 1 << 20


def completion_bytes(data: Dataset) -> int:
    """What completed rows take, with those of the round before and the copies that are made of them."""
    gaps, draws = _draws(data)
    rows = len(data) + (draws - 1) * int(gaps.sum())
    chunk = min(draws * data.codes.size * 4, _CHUNK_CELLS)
    return rows * (5 * data.codes[:, :1].nbytes + 56 * len(data.values) + 64) + 16 * chunk


def completed(
    model: Network, data: Dataset, rng: np.random.Generator, memory_limit: float | None
) -> tuple[Dataset, Ints]:
    """Whole rows as they are and each other as draws that share its weight, and each one's origin."""
    gaps, draws = _draws(data)
    copies = np.where(gaps, draws, 1)
    origins = np.repeat(np.arange(len(data)), copies)
    filled = data.take(origins)
    filled.weights = ((1.0 if data.weights is None else data.weights) / copies)[origins]

    def fill(model: Network, part: Dataset, places: Ints) -> None:
        """`places` is (rows, draws) in `filled`."""
        groups = groups_by_intervention(part) if part.intervened else groups_by_gaps(model, part)
        if len(groups) > 1:
            for rows in groups:
                fill(model, part.take(rows), places[rows])
        elif part.intervened:
            lowered, simple = without_interventions(model, part)
            assert isinstance(lowered.outline, Network)
            fill(lowered.outline, simple, places)
        else:
            drawn = part.take(np.repeat(np.arange(len(part)), draws))
            _draw_categories(model, part, drawn, rng, memory_limit)
            _draw_measurements(model, drawn, rng, memory_limit)
            for name, row in filled.columns.items():
                filled.codes[row, places.ravel()] = drawn.column(name)
            for name, values in filled.values.items():
                values[places.ravel()] = drawn.values[name]

    if gaps.any():
        fill(model, data.take(np.flatnonzero(gaps)), np.flatnonzero(gaps[origins]).reshape(-1, draws))
    return replace(filled), origins  # a copy, which has forgotten its gaps


def _draws(data: Dataset) -> tuple[Flags, int]:
    """(rows,) whether one has a gap, and how often each of those is completed."""
    gaps = np.any([data.gaps(name) for name in data.variables], axis=0)
    return np.asarray(gaps), int(np.clip(_COMPLETED_ROWS // max(gaps.sum(), 1), *_DRAWS))


def _draw_categories(
    model: Network, data: Dataset, drawn: Dataset, rng: np.random.Generator, memory_limit: float | None
) -> None:
    """Into `drawn`, which repeats each row of `data`. Missing measurements are integrated out."""
    if not data.gappy:
        return
    network, simple, _, memory_limit = plain_rows(model, data, data.gappy, memory_limit)
    factors, draws = network_factors(network.model), len(drawn) // len(data)
    codes = drawn.codes.reshape(len(drawn.codes), len(data), draws)
    nodes = factors.ancestors(factors.index[name] for name in simple.variables)
    for rows, group in row_groups(factors, simple, nodes, memory_limit):
        plan, places = group.plan, np.arange(len(data))[rows]
        engine, width = group.engine(factors.tables), len(plan.layout.shapes.cards)
        leaves = {v: factors.nodes[v].cpd for v in plan.open_leaves}
        slots = plan.slots(group.columns, group.seen, ())[0]
        cells = draws * width + sum(factors.starts[v + 1] - factors.starts[v] for v in leaves)
        step = max(_CHUNK_CELLS // max(cells, 1), 1)
        for first in range(0, len(places) * bool(plan.uncertain), step):
            chunk = slice(first, min(first + step, len(places)))
            cases = group.cases(slots, leaves, chunk)
            states = engine.draw(cases, rng.random((chunk.stop - chunk.start, draws, width)))[1]
            for v in plan.uncertain:
                codes[data.columns[factors.nodes[v].name], places[chunk]] = states[:, :, v]


def _draw_measurements(
    model: Network, data: Dataset, rng: np.random.Generator, memory_limit: float | None
) -> None:
    """In place, given all the categories. The gappy Gaussians and their children are one block."""
    gappy = {name for name in data.values if data.gaps(name).any()}
    if not gappy:
        return
    nodes = model.nodes
    members = [v for v in model.order if is_gaussian(nodes[v]) and gappy & {v, *nodes[v].numeric_parents}]
    block = Block(tuple(members), (), nodes)
    block.require(memory_limit)
    rows = np.flatnonzero(np.any([data.gaps(name) for name in gappy], axis=0))
    columns = [*(data.values[name] for name in block.names), *map(data.column, block.switches)]
    cases = block.cases(np.column_stack([column[rows] for column in columns]))[0]
    engine = BlockLeaf(block, [nodes[name].cpd for name in members]).engine
    draws = engine.sample(cases, np.zeros(len(rows), dtype=np.intp), rng)
    for name in gappy:
        seen = data.values[name][rows]
        data.values[name][rows] = np.where(np.isnan(seen), draws[:, block.spans[name]], seen)
