"""The scores of mixed families against least squares, and the search against every graph."""

import itertools
import math

import numpy as np
import pytest

from pgm_engine.kernels.structure.table_scores import _CACHED_ROWS
from pgm_engine.learning.structure.constraints import Constraints
from pgm_engine.learning.structure.family_scores import CompleteRows, FamilyScores
from pgm_engine.learning.structure.search import search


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


def test_a_long_table_whose_rows_are_fetched_ahead_is_counted_in_full():
    cards, arcs = [4] * 10, np.zeros((10, 10), bool)
    x, arcs[0, 1] = mixed_rows(0, cards, 30_000), True
    assert len(np.unique(x, axis=0)) > _CACHED_ROWS
    FamilyScores(complete(x, cards), "bic", 0, None).of(arcs, np.array([0]), found := np.empty((10, 10)))
    assert found[0, 2] == pytest.approx(bic(x, cards, 0, {1, 2}), abs=1e-4)


def test_a_category_with_more_states_than_a_byte_holds_is_counted_in_full():
    x, arcs = mixed_rows(0, cards := [300, 2], 3000), np.tri(2, k=-1, dtype=bool)
    FamilyScores(complete(x, cards), "bic", 0, None).of(arcs, np.arange(2), found := np.empty((2, 2)))
    assert [found[0, 1], found[1, 1]] == pytest.approx([bic(x, cards, 0, [1]), bic(x, cards, 1, [0])])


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


@pytest.mark.parametrize("seed", range(3))
def test_the_search_matches_a_true_graph_with_hubs_where_climbing_alone_does_not(seed):
    rng, n = np.random.default_rng(seed), 60
    truth, x = np.zeros((n, n), bool), np.zeros((2000, n))
    for v in range(n):
        chances = 0.5 + truth.sum(axis=0)[:v]
        truth[v, rng.choice(v, 2, p=chances / chances.sum()) if v else []] = True
        x[:, v] = x @ (truth[v] * rng.uniform(0.3, 1, n)) + rng.normal(size=2000) * rng.uniform(0.1, 1)
        x[:, v] /= x[:, v].std()
    order, cards = rng.permutation(n), [0] * n
    x, truth = x[:, order], truth[np.ix_(order, order)]

    def total(arcs):
        return sum(bic(x, cards, v, arcs[v].nonzero()[0]) for v in range(n))

    rows = complete(x, cards)
    assert total(searched(rows)) > total(truth) - 5 > total(searched(rows, restarts=1))


def test_a_memo_with_room_for_one_family_gives_the_same_graph():
    rows, rules = complete(mixed_rows(0, cards := [0, 2, 0, 3, 0, 0], 300), cards), unconstrained(6)
    cramped = FamilyScores(rows, "bic", 0, None).reweighted(np.ones(300), 0)
    assert (
        search(cramped, rules, rules.required, 10, 20, np.random.default_rng(0)) == searched(rows, 20)
    ).all()


def test_tiny_and_tied_groups_win_no_arc_and_hide_none():
    rng = np.random.default_rng(0)
    shift, rare, tied = np.arange(400) % 2, np.zeros(400), np.zeros(400)
    x = np.round(rng.normal(size=400) + 5 * shift, 1)
    shift[0], rare[1], tied[[2, 4, 6]], x[[2, 4, 6]] = 2, 1, 1, 0.3
    arcs = searched(complete(np.column_stack([x, shift, rare, tied]), [0, 3, 2, 2]))
    assert np.argwhere(arcs).tolist() == [[0, 1]]


def test_heavy_tails_win_no_arc_and_hide_no_change_of_spread():
    rng, n = np.random.default_rng(0), 3000
    groups = rng.choice(3, (n, 4), p=[0.7, 0.25, 0.05])
    amounts = rng.lognormal(0, 1.5, (n, 4)) * (rng.random((n, 4)) < 0.2)
    spread = rng.normal(size=n) * np.where(groups[:, 0] == 2, 10, 1)
    arcs = searched(complete(np.column_stack([groups, amounts, spread]), [3] * 4 + [0] * 5), 5)
    assert np.argwhere(arcs).tolist() == [[8, 0]]


def test_one_outlier_wins_no_arc():
    rng = np.random.default_rng(0)
    x = np.append(1e9, rng.normal(size=999))
    assert not searched(
        complete(np.column_stack([x, rng.integers(2, size=(1000, 3))]), [0, 2, 2, 2]), 5
    ).any()


def test_a_measurement_that_is_constant_in_one_group_depends_on_it():
    rng = np.random.default_rng(0)
    smokes, other = rng.integers(2, size=(2, 400))
    arcs = searched(complete(np.column_stack([smokes * rng.normal(20, 5, 400), smokes, other]), [0, 2, 2]))
    assert np.argwhere(arcs).tolist() == [[0, 1]]


def test_copies_and_sums_of_columns_take_only_the_arcs_that_they_need():
    a, b, c, d = np.random.default_rng(0).normal(size=(4, 500))
    arcs = searched(complete(np.column_stack([a, a, -2 * a, b, c, b + 3 * c, d, 0 * d + 0.1]), [0] * 8))
    assert arcs[:3, :3].sum() == 2 and arcs[5, [3, 4]].all() and arcs.sum() == 4


def test_more_columns_than_rows_give_few_arcs_by_chance():
    x = np.random.default_rng(0).normal(size=(30, 100))
    x[:, 1] += 3 * x[:, 0]
    arcs = searched(complete(x, [0] * 100))
    assert (arcs[0, 1] or arcs[1, 0]) and arcs.sum() < 20
