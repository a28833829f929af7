"""The scores of mixed families against least squares, and the search against every graph."""

import itertools
import math

import numpy as np
import pytest

from pgm_engine.learning.constraints import Constraints
from pgm_engine.learning.family_scores import CompleteRows, FamilyScores
from pgm_engine.learning.search import search


def mixed_rows(seed, cards, rows):
    """(rows, variables) from a random conditional Gaussian network, with the columns in any order."""
    rng, cards = np.random.default_rng(seed), np.array(cards)
    x = np.zeros((rows, len(cards)))
    for v in np.argsort(cards == 0, kind="stable"):
        signal = np.sin(x * (cards > 0) + v) + x * (cards == 0)
        signal = signal @ (rng.normal(size=len(cards)) * (rng.random(len(cards)) < 0.6)) + rng.normal(
            size=rows
        )
        x[:, v] = np.argsort(np.argsort(signal)) * cards[v] // rows if cards[v] else signal
    return x


def complete(x, cards, **rest):
    numeric = np.array(cards) == 0
    return CompleteRows(cards, x[:, ~numeric].astype(int), x[:, numeric], **rest)


def bic(x, cards, child, parents, weights=None, intervened=None):
    """-BIC / 2 of one family, with its child in standard units."""
    weights = np.ones(len(x)) if weights is None else weights
    penalty, y = math.log(weights.sum()) / 2, x[:, child] / (1 if cards[child] else x[:, child].std())
    groups, numeric = [p for p in parents if cards[p]], [p for p in parents if not cards[p]]
    if cards[child] and numeric:
        return -math.inf
    total = 0.0
    for states in itertools.product(*(range(cards[p]) for p in groups)):
        w = weights * (x[:, groups] == states).all(axis=1) * (intervened != child)
        if cards[child]:
            n = np.bincount(y.astype(int), w)
            total += n[n > 0] @ np.log(n[n > 0] / w.sum()) - penalty * (cards[child] - 1)
        else:
            design = np.column_stack([np.ones(len(x)), x[:, numeric]]) * np.sqrt(w)[:, None]
            squares = np.linalg.lstsq(design, y * np.sqrt(w))[1][0]
            total -= w.sum() / 2 * (math.log(2 * math.pi * squares / w.sum()) + 1) + penalty * (
                len(numeric) + 2
            )
    return total


def unconstrained(n):
    return Constraints(np.zeros((n, n), bool), ~np.eye(n, dtype=bool), 30)


def searched(rows, restarts=200, tabu=10):
    rules = unconstrained(len(rows.cards))
    scores = FamilyScores(rows, "bic", 0, None)
    return search(scores, rules, rules.required, tabu, restarts, np.random.default_rng(0))


@pytest.mark.parametrize(
    "cards", [[0, 0, 0, 0], [0, 2, 0, 3, 0], [2, 3, 2], [0, 2, 2, 0, 0, *[3] * 6]], ids=str
)
@pytest.mark.parametrize("trial", [False, True])
def test_every_neighbour_of_a_family_scores_as_least_squares_and_counts_say(cards, trial):
    rng, n, x = np.random.default_rng(1), len(cards), mixed_rows(0, cards, 2000)
    extra = (
        {"weights": rng.integers(3, size=2000) * 0.7, "intervened": rng.integers(-1, 3, 2000)}
        if trial
        else {}
    )
    units = np.where(np.array(cards) == 0, 10.0 ** rng.integers(-150, 150, n), 1)
    scores = FamilyScores(complete((x + 1e7 * (units != 1)) * units, cards, **extra), "bic", 0, None)
    for _ in range(4):
        arcs = (rng.random((n, n)) < 0.5) & ~np.eye(n, dtype=bool) & (np.arange(n) < 5)
        arcs &= scores.numeric[:, None] | ~scores.numeric
        scores.of(arcs, np.arange(n), found := np.empty((n, n)))
        for child, other in itertools.product(range(min(n, 5)), range(min(n, 6))):
            parents = set(arcs[child].nonzero()[0]) ^ {other} - {child}
            assert found[child, other] == pytest.approx(bic(x, cards, child, parents, **extra), abs=1e-4)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("cards", [[0] * 6, [0, 2, 0, 2, 0]], ids=str)
def test_the_search_finds_the_best_of_all_mixed_graphs(seed, cards):
    x, nodes = mixed_rows(seed, cards, 1000), range(len(cards))
    sets = [frozenset(c) for size in range(len(cards) + 1) for c in itertools.combinations(nodes, size)]
    known = {(v, s): bic(x, cards, v, s) for s in sets for v in nodes if v not in s}
    best = {sets[0]: 0.0}
    for s in sets[1:]:  # some node of each set comes last
        best[s] = max(best[s - {v}] + max(known[v, p] for p in sets if p <= s - {v}) for v in s)
    arcs = searched(complete(x, cards))
    assert sum(known[v, frozenset(arcs[v].nonzero()[0])] for v in nodes) == pytest.approx(best[sets[-1]])
