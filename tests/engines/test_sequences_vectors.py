"""The chain engine at the edges of its vectors: few states, padded ones, and sequences that step together."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from sequence_cases import blocks_of, narrow_vectors, random_rows

from pgm_engine.arrays import log
from pgm_engine.engines.chain.engine import Chain

LENGTHS = [5, 1, 0, 61, *range(1, 20), 2]


def textbook(start, moves, end, emissions):
    """One sequence's log-weight, posteriors, expected moves and best log-weight, all from logarithms."""
    alpha, beta, best = [start + emissions[0]], [end], start + emissions[0]
    for ahead, behind in zip(emissions[1:], emissions[:0:-1], strict=True):
        alpha.append(logsumexp(alpha[-1][:, None] + moves, axis=0) + ahead)
        beta.append(logsumexp(moves + behind + beta[-1], axis=1))
        best = (best[:, None] + moves).max(axis=0) + ahead
    alpha, beta = np.array(alpha), np.array(beta[::-1])
    total = logsumexp(alpha[-1] + end)
    pairs = alpha[:-1, :, None] + moves + (emissions + beta)[1:, None]
    return total, np.exp(alpha + beta - total), np.exp(pairs - total).sum(axis=0), (best + end).max()


@pytest.mark.parametrize("style", ["plain", "tiny"])
@pytest.mark.parametrize("states", [3, 8, 9, 16, 17, 50])
def test_ragged_sequences_match_the_textbook(states, style):
    rng, bounds = np.random.default_rng(states), np.cumsum([0, *LENGTHS])
    start, moves = (log(random_rows(rng, style, shape)) for shape in [(states,), (states, states)])
    end, weights = log(rng.random(states)), rng.random(len(LENGTHS))
    emissions = rng.normal(0, 3 if style == "plain" else 400, (bounds[-1], states))
    rows = {s: slice(*bounds[s : s + 2]) for s in np.flatnonzero(LENGTHS)}
    known = {s: textbook(start, moves, end, emissions[own]) for s, own in rows.items()}
    for block in (13, 10_000):
        with blocks_of(block), narrow_vectors():
            chain = Chain(start, moves, end)
            log_p, posteriors, counts = chain.smooth(emissions, bounds, weights)
            best, (path,), _ = chain.path(emissions, bounds)
        assert_allclose(counts, sum(weights[s] * known[s][2] for s in rows), atol=1e-8)
        for s, own in rows.items():
            visits = path[own]
            terms = start[visits[0]], *moves[visits[:-1], visits[1:]], end[visits[-1]]
            weight = sum(terms) + emissions[own][range(len(visits)), visits].sum()
            assert_allclose([log_p[s], best[s], weight], [known[s][k] for k in (0, 3, 3)], rtol=1e-11)
            assert_allclose(posteriors[own], known[s][1], atol=1e-8)


@pytest.mark.parametrize("block", [13, 10_000])
@pytest.mark.parametrize("states", [3, 8])
def test_back_pointers_break_ties_as_retracing_does(states, block):
    rng, bounds = np.random.default_rng(0), np.cumsum([0, *LENGTHS])
    moves, emissions = (-1.0 * rng.integers(2, size=(rows, states)) for rows in (states, bounds[-1]))
    chain = Chain(np.zeros(states), moves)
    with blocks_of(block):
        retraced = chain.path(emissions, bounds)[1]
        with narrow_vectors():
            assert_array_equal(chain.path(emissions, bounds)[1], retraced)
            assert not Chain(np.zeros(states), 0 * moves).path(0 * emissions, bounds)[1].any()
