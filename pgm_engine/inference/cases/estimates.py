"""The sampling method of `query`, which draws numbers as well as states only where it must."""

from __future__ import annotations

import numpy as np

from pgm_engine.data.evidence import Findings
from pgm_engine.errors import DataError, ModelError
from pgm_engine.inference.cases.gaussians import linked_gaussians
from pgm_engine.inference.cases.inputs import given_inputs
from pgm_engine.inference.cases.weighting import importance_sampling, weigh_simulations
from pgm_engine.inference.results import Posterior
from pgm_engine.inference.simulation import lacks_parent
from pgm_engine.lowering.blocks import is_exact
from pgm_engine.lowering.factors import Factors
from pgm_engine.model import Network


def estimated_posterior(
    factors: Factors,
    findings: Findings,
    names: list[str] | None,
    samples: int | None,
    seed: int | None,
    memory_limit: float | None,
) -> Posterior:
    model = factors.model
    if isinstance(model, Network):
        model.require_parameters()
    for name in findings.values:
        if is_exact(model.nodes[name]):
            raise ModelError(
                f"sampling cannot weigh the finding on {name!r}, as no draw meets a variance of 0"
            )
    linked = (findings.values_of(model.nodes[name]) for name in model.derived(linked_gaussians))
    if not any(np.isnan(values).any() for values in linked):
        try:
            factors, findings = given_inputs(factors, findings, names)
        except DataError as error:
            if not lacks_parent(model, error):
                raise
        else:
            if not factors.noisy:
                return importance_sampling(factors, findings, names, samples, seed, memory_limit)
    assert isinstance(factors.model, Network)
    return weigh_simulations(factors.model, findings, names, samples, seed, memory_limit)
