"""A network's answers for coded rows, through its plain form."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.cpds import Continuous
from pgm_engine.data.dataset import Dataset, stack
from pgm_engine.errors import ModelError
from pgm_engine.inference.tables.by_case import infer_cases, needs_own_plans
from pgm_engine.inference.tables.rows import row_groups
from pgm_engine.lowering.block_rows import groups_by_gaps, plain_rows
from pgm_engine.lowering.blocks import Block, BlockLeaf, exact_mixture, is_exact
from pgm_engine.lowering.covariates import values_of
from pgm_engine.lowering.factors import Factors
from pgm_engine.lowering.interventions import groups_by_intervention, without_interventions
from pgm_engine.lowering.noisy import for_answers
from pgm_engine.model import Model, Network
from pgm_engine.model.base import require_model
from pgm_engine.resources import require_memory


def network_factors(model: Model) -> Factors:
    factors = require_model(model).derived(Factors)
    if not isinstance(model, Network):
        raise ModelError("this takes a Bayesian network; a Markov network answers query, joint and mpe")
    return factors


def infer_rows(
    model: Model, data: Dataset, target: str | None, memory_limit: float | None
) -> tuple[Floats, Floats]:
    """log P(row) (rows,), and one node's posterior: over its states, or its means and then its variances."""
    if data.intervened and not groups_by_intervention(data):
        model.require_parameters()
        lowered, data = without_interventions(model, data)
        model = lowered.outline
    if not data.intervened and needs_own_plans(factors := network_factors(model), data, target):
        return infer_cases(factors, data, target, memory_limit)
    if groups := groups_by_intervention(data) or groups_by_gaps(model, data):
        scores, answers = zip(
            *(infer_rows(model, data.take(rows), target, memory_limit) for rows in groups), strict=True
        )
        return _in_order(scores, groups), _in_order(answers, groups)
    factors, data, blocks, memory_limit = _plain(model, data, [target] if target else [], memory_limit)
    if not target:
        return _infer(factors, data, None, memory_limit)
    block = blocks.get(target)
    leaf, span = (block.name, block.spans[target]) if block else (target, slice(None))
    log_p, posteriors = _infer(factors, data, factors.index[leaf], memory_limit)
    if isinstance(cpd := factors.model.nodes[leaf].cpd, Continuous | BlockLeaf):
        moments = cpd.mixture(values_of(factors.model.nodes[leaf], data), posteriors)
        posteriors = np.hstack([moment[:, span] for moment in moments])
    return log_p, posteriors


def parent_posteriors(model: Model, data: Dataset, name: str, memory_limit: float | None) -> Floats:
    """(rows, configurations) of a scalar node's discrete parents.

    A Gaussian in a block has its own mixture instead: (rows, components, 3) weights, means and variances.
    """
    factors, data, blocks, memory_limit = _plain(model, data, [name], memory_limit)
    if (block := blocks.get(name)) is None:
        return _infer(factors, data, factors.index[name], memory_limit)[1]
    rest = require_memory(48 * len(data) * block.size, memory_limit, f"the predictions of {name!r}")
    leaf, cases = factors.model.nodes[block.name].cpd, block.cases(data.values[block.name])[0]
    assert isinstance(leaf, BlockLeaf)
    parts = []
    for k, weights in enumerate(_infer(factors, data, factors.index[block.name], rest)[1].T):
        moments = leaf.engine.moments(cases.under(np.full(len(data), k)))[1:]
        parts.append(np.column_stack([weights, *(x[:, block.spans[name]] for x in moments)]))
    return np.stack(parts, axis=1)


def fill_rows(model: Model, data: Dataset, memory_limit: float | None) -> tuple[Floats, Dataset]:
    """(rows,) scores that are -inf where a row is impossible, and the data with the others' gaps filled."""
    if groups := groups_by_gaps(model, data):
        scores, parts = zip(
            *(fill_rows(model, data.take(rows), memory_limit) for rows in groups), strict=True
        )
        return _in_order(scores, groups), stack(parts, data.where).take(np.concatenate(groups).argsort())
    asked = [name for name in data.variables if model.nodes[name].role == "chance"]
    factors, simple, blocks, memory_limit = _plain(model, data, asked, memory_limit)
    # A block without exact functions rules out no row, so it need not be scored.
    dense = {block.name for block in blocks.values()}
    dense -= {block.name for name, block in blocks.items() if is_exact(model.nodes[name])}
    scored = replace(simple, values={name: x for name, x in simple.values.items() if name not in dense})
    log_p = _infer(factors, scored, None, memory_limit)[0]
    nodes = factors.ancestors(factors.index[name] for name in simple.variables)
    summed = [v for v in nodes if factors.nodes[v].discrete and factors.nodes[v].name not in simple.columns]
    filled = replace(simple, codes=simple.codes.copy())
    for rows, group in row_groups(factors, simple, nodes, memory_limit, summed):
        filled.codes[:, rows] = group.explain(factors.tables)
    values, modes = dict(data.values), dict[str, Floats]()
    for name in asked:
        if name in values and (gaps := np.isnan(values[name])).any():
            block = blocks.get(name)
            leaf, span = (block.name, block.spans[name]) if block else (name, slice(gaps.shape[1]))
            if leaf not in modes:
                gappy = (np.isnan(simple.values[leaf]) if block else gaps).any(axis=1) & (log_p > -np.inf)
                modes[leaf] = _modes(factors, filled, leaf, np.flatnonzero(gappy), memory_limit)
            values[name] = np.where(gaps, modes[leaf][:, span], values[name])
    return log_p, replace(filled, values=values)


def flagged_values(model: Model, data: Dataset, block: str, memory_limit: float | None) -> Floats:
    """The values of an `exact_mixture`, with a flag for each component that the row's other data allows."""
    return _plain(model, data, [], memory_limit)[1].values[block]


def _in_order(parts: Sequence[Floats], groups: list[Ints]) -> Floats:
    return np.concatenate(parts)[np.concatenate(groups).argsort()]


def _modes(factors: Factors, data: Dataset, leaf: str, rows: Ints, memory_limit: float | None) -> Floats:
    """A numeric leaf's values, with the gaps in some rows filled under its parents' most probable states."""
    v, values = factors.index[leaf], data.values[leaf].copy()
    cpd, chosen = factors.nodes[v].cpd, np.zeros(len(rows), dtype=np.intp)
    assert isinstance(cpd, Continuous | BlockLeaf)
    if len(rows):
        if factors.parents[v]:
            chosen = _infer(factors, data.take(rows), v, memory_limit)[1].argmax(axis=1)
        modes = cpd.mode(values[rows], chosen)
        values[rows, : modes.shape[1]] = modes
    return values


def _plain(
    model: Model, data: Dataset, asked: list[str], memory_limit: float | None
) -> tuple[Factors, Dataset, Mapping[str, Block], float | None]:
    """The plain network and its data, each Gaussian's block if it has one, and what is left of the limit."""
    assert isinstance(model, Network)
    network, simple, blocks, memory_limit = plain_rows(model, data, asked, memory_limit)
    network, simple, memory_limit = for_answers(network, simple, [*asked, *data.variables], memory_limit)
    factors = network_factors(network.model)
    if exact := exact_mixture(blocks, data.values):
        others = replace(simple, values={v: x for v, x in simple.values.items() if v != exact})
        possible = _infer(factors, others, factors.index[exact], memory_limit)[1] > 0
        simple.values[exact] = np.hstack([simple.values[exact], possible])
    return factors, simple, blocks, memory_limit


def _infer(
    factors: Factors, data: Dataset, target: int | None, memory_limit: float | None
) -> tuple[Floats, Floats]:
    """For a plain model. The posterior of a numeric target is that of its parents."""
    wanted = [factors.index[name] for name in data.variables]
    nodes = factors.ancestors(wanted if target is None else [*wanted, target])
    width = 0 if target is None else factors.starts[target + 1] - factors.starts[target]
    rest = require_memory(16 * len(data) * (width + 1), memory_limit, f"answering for {len(data):,} rows")
    tables, groups = factors.tables, row_groups(factors, data, nodes, rest)
    if len(groups) == 1:
        return groups[0][1].infer(tables, target)
    log_p, posteriors = np.empty(len(data)), np.empty((len(data), width))
    for rows, group in groups:
        log_p[rows], posteriors[rows] = group.infer(tables, target)
    return log_p, posteriors
