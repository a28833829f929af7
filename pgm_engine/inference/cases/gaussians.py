"""Questions about one case whose answers are the moments of Gaussians with numeric parents or children."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from pgm_engine.arrays import Floats, slices
from pgm_engine.data.evidence import Findings
from pgm_engine.engines.gaussian.engine import Cases
from pgm_engine.errors import DataError, TooLargeError, listing
from pgm_engine.inference.cases.exact import junction_tree
from pgm_engine.inference.cases.inputs import block_leaves, given_inputs, shown_findings
from pgm_engine.inference.cases.question import Question
from pgm_engine.inference.cases.targets import require_distinct
from pgm_engine.inference.cases.whole import whole_network
from pgm_engine.inference.results import GaussianJoint, GaussianPosterior, Posterior
from pgm_engine.lowering.blocks import BlockLeaf, exact_nodes, gaussian_arcs, is_gaussian
from pgm_engine.lowering.factors import Factors
from pgm_engine.model import Model, Network
from pgm_engine.resources import require_memory


def linked_gaussians(model: Model) -> frozenset[str]:
    """Those that may be in a block. Get them with `model.derived(linked_gaussians)`."""
    if not isinstance(model, Network):
        return frozenset()
    return frozenset(model.derived(exact_nodes)).union(*model.derived(gaussian_arcs))


def exact_posterior(
    factors: Factors,
    findings: Findings,
    names: list[str] | None,
    samples: int | None,
    seed: int | None,
    memory_limit: float | None,
) -> Posterior:
    """The exact method of `query`."""
    model = factors.model
    if samples is not None or not (linked := model.derived(linked_gaussians)):
        lowered = given_inputs(factors, findings, names, memory_limit)
        return junction_tree(*lowered, names, samples, seed, memory_limit)
    nodes = factors.vocabulary.nodes
    shown = nodes if names is None else {name: nodes[name] for name in names}
    if whole := whole_network(model, memory_limit):
        return whole.posterior(shown, findings)
    try:
        rest, moments = _together(factors, findings, list(shown), memory_limit)
    except TooLargeError:  # targets that need too many components together may each need few
        if len(shown) < 2:
            raise
        rest, moments = _together(factors, findings, [v for v in shown if v not in linked], memory_limit)
        assert isinstance(model, Network)
        for name in (v for v in reversed(model.order) if v in shown and v in linked):  # the costliest first
            moments[name] = _together(factors, findings, [name], memory_limit, [name])[1][name]
    spans = dict(zip(moments, slices(pair.shape[1] for pair in moments.values()), strict=True))
    means, variances = np.hstack([np.empty((2, 0)), *moments.values()])
    findings = shown_findings(factors, findings)
    return GaussianPosterior(shown, rest, spans, means, variances, rest.log_evidence, findings)


def gaussian_joint(
    factors: Factors, findings: Findings, names: list[str], memory_limit: float | None
) -> GaussianJoint:
    """The mean and covariance of the targets' columns."""
    nodes = factors.vocabulary.nodes
    if others := [name for name in names if not is_gaussian(nodes[name])]:
        raise DataError(
            f"joint takes targets that are all discrete or all Gaussian, and these mix Gaussians with "
            f"{listing(others)}; query gives each one's own distribution"
        )
    require_distinct(names)
    columns = tuple(column for name in names for column in nodes[name].data_columns)
    mean = np.hstack([findings.values_of(nodes[name]) for name in names])
    free = [name for name in names if name not in findings.set_values]
    log_evidence, leaf, case, weights = _one_block(factors, findings, free, memory_limit)
    size = 8 * len(columns) ** 2 * (4 + int(np.count_nonzero(weights)))
    require_memory(size, memory_limit, f"the covariance of {len(columns):,} columns")
    covariance = np.zeros((len(columns), len(columns)))
    if leaf:
        every = range(leaf.block.layout.columns)
        own = [column for name in free for column in every[leaf.block.spans[name]]]
        at = np.flatnonzero(
            [name not in findings.set_values for name in names for _ in nodes[name].data_columns]
        )
        mean[at], covariance[np.ix_(at, at)] = leaf.engine.joint(case, own, weights)
    return GaussianJoint(columns, mean, covariance, log_evidence)


def mixture_components(
    factors: Factors, findings: Findings, name: str, memory_limit: float | None
) -> tuple[Floats, Floats, Floats]:
    """(components,) the posterior weights, means and variances of a scalar Gaussian that is not set."""
    _, leaf, case, weights = _one_block(factors, findings, [name], memory_limit)
    assert leaf is not None
    present, column = np.flatnonzero(weights), leaf.block.spans[name].start
    _, means, variances = leaf.engine.moments(case.under(present))
    return weights[present], means[:, column], variances[:, column]


def _one_block(
    factors: Factors, findings: Findings, names: list[str], memory_limit: float | None
) -> tuple[float, BlockLeaf | None, Cases, Floats]:
    """log P(evidence), and for the block with all the names: its case, and its components' posterior."""
    factors, findings = given_inputs(factors, findings, names, memory_limit, names)
    leaf = next((leaf for leaf in block_leaves(factors) if names and names[0] in leaf.block.members), None)
    hosts = [factors.index[leaf.block.name]] if leaf else []
    log_evidence, row = Question(factors, findings, hosts, memory_limit).posteriors(hosts)
    if leaf is None:
        return log_evidence, None, Cases(np.empty((1, 0))), np.empty(0)
    case = leaf.block.cases(findings.values[leaf.block.name][None])[0]
    return log_evidence, leaf, case, row[factors.starts[hosts[0]] : factors.starts[hosts[0] + 1]]


def _together(
    factors: Factors,
    findings: Findings,
    names: list[str],
    memory_limit: float | None,
    tied: Collection[str] = (),
) -> tuple[Posterior, dict[str, Floats]]:
    """The posterior of the targets outside blocks, and (2, columns) the moments of those inside."""
    factors, findings = given_inputs(factors, findings, names, memory_limit, tied)
    wanted, moments = set(names), dict[str, Floats]()
    leaves = [leaf for leaf in block_leaves(factors) if not wanted.isdisjoint(leaf.block.members)]
    inside = {name for leaf in leaves for name in leaf.block.members}
    outside = [name for name in names if name not in inside]
    asked = [*outside, *(leaf.block.name for leaf in leaves)]
    rest = junction_tree(factors, findings, asked, None, None, memory_limit)
    for leaf in leaves:
        block = leaf.block
        both = np.vstack(leaf.mixture(findings.values[block.name][None], rest.weights(block.name)[None]))
        moments |= {name: both[:, block.spans[name]] for name in block.members if name in wanted}
    return rest.only(outside), moments
