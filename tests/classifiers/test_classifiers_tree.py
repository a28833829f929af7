"""Decision trees, against a plain recursive one."""

import html
import re
import shutil
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import pgm_engine as pgm
from pgm_engine.classifiers import DecisionTree, entropy, information_gain

whole_tree = partial(DecisionTree, prune=None, alpha=0)


def table(seed, rows=80):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"a": rng.choice(list("pqrs"), rows), "b": rng.integers(8, size=rows)})
    X = X.assign(c=rng.choice(list("uv"), rows), d=rng.normal(size=rows).round(1))
    return X, ((X["a"] < "r") + X["b"] // 4 + (rng.random(rows) < 0.3)).to_numpy() % 3


def best_split(x, y):
    """The gain and each row's branch, or None."""
    splits = [x] if x.dtype.kind == "O" else [x > value for value in np.unique(x)[:-1]]
    found = None
    for split in splits if len(set(x)) > 1 else []:
        parts = [y[split == value] for value in set(split)]
        left = sum(len(part) * stats.entropy(np.bincount(part), base=2) for part in parts) / len(y)
        gain = stats.entropy(np.bincount(y), base=2) - left
        found = (gain, split) if not found or gain > found[0] + 1e-10 else found
    return found


def plain_tree(columns, y, depth):
    """Each row's class frequencies."""
    best = None
    for found in filter(None, (best_split(x, y) for x in columns if depth and len(set(y)) > 1)):
        best = found if not best or found[0] > best[0] + 1e-10 else best
    out = np.tile(np.bincount(y, minlength=3) / len(y), (len(y), 1))
    for value in set(best[1]) if best else ():
        rows = best[1] == value
        out[rows] = plain_tree([x[rows] for x in columns], y[rows], depth - 1)
    return out


@pytest.mark.parametrize("seed, depth", [(0, 1), (1, 2), (2, 3), (3, 4), (4, 30)])
def test_the_tree_is_the_greedy_one(seed, depth):
    X, y = table(seed)
    columns = [X[name].to_numpy() for name in X]
    tree = whole_tree(max_depth=depth).fit(X, y)
    assert_allclose(tree.predict_proba(X), plain_tree(columns, y, depth))
    assert_allclose([information_gain(X[name], y) for name in X], [best_split(x, y)[0] for x in columns])
    assert tree.get_depth() <= depth and tree.feature_importances_.sum() == pytest.approx(1)


def test_entropy_and_gain_at_the_edges():
    assert entropy(["a", "b", None]) == 1
    assert entropy([1, 1]) == entropy([]) == information_gain(["a", "b"], [1, 1]) == 0
    assert information_gain(["a", "a"], [0, 1]) == 0
    assert information_gain(["a", "b", None, None], [0, 1, 0, 1]) == 0.5
    assert information_gain([f"id{k}" for k in range(64)], np.arange(64) % 4) == pytest.approx(2)


def test_splits_with_no_gain_solve_xor_unless_forbidden():
    X, y = [["a", 0], ["a", 1], ["b", 0], ["b", 1]], [0, 1, 1, 0]
    assert whole_tree().fit(X, y).score(X, y) == 1
    assert DecisionTree(min_gain=0.01).fit(X, y).rules() == "always 0 (2 of 4)"


def test_missing_values_follow_training_or_else_every_branch():
    tree = whole_tree().fit([["a"], ["a"], ["a"], ["b"]], [0, 0, 0, 1])
    assert_allclose(tree.predict_proba([[None], ["z"]]), [[0.75, 0.25]] * 2)
    tree = whole_tree().fit([[1], [2], [3], [8], [np.nan]], [0, 0, 0, 1, 1])
    assert tree.rules() == "if x0 <= 5.5 then 0 (3 of 3)\nif (x0 > 5.5 or missing) then 1 (2 of 2)"
    assert tree.predict([[np.nan]]).tolist() == [1]


def test_neighbouring_and_huge_floats_are_told_apart():
    X = np.array([[-1.7e308], [1.0], [np.nextafter(1, 2)], [1.6e308], [1.7e308]])
    assert whole_tree().fit(X, [0, 1, 0, 1, 0]).score(X, [0, 1, 0, 1, 0]) == 1


@pytest.mark.parametrize("seed", range(6))
def test_limits_hold_with_gaps_and_training_rows_reach_their_own_leaves(seed):
    X, y = table(seed, 300)
    X = X.mask(np.random.default_rng(seed).random(X.shape) < 0.15)
    for options in ({"max_leaf_nodes": 2 + 3 * seed}, {"min_samples_leaf": 1 + 4 * seed}, {"prune": 0.25}):
        tree = whole_tree(**options).fit(X, y)
        leaves = tree.counts_[tree.nodes_["children"] == 0]
        assert (
            len(leaves) == options.get("max_leaf_nodes", tree.get_n_leaves()) == len(tree.rules().split("\n"))
        )
        assert leaves.sum(axis=1).min() >= options.get("min_samples_leaf", 1)
        assert tree.score(X, y) == pytest.approx(leaves.max(axis=1).sum() / len(y))


def test_pruning_removes_noise_and_keeps_signal():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.choice(list("abc"), (1000, 5))).add_prefix("f")
    y = (X["f2"] == "a") ^ (rng.random(1000) < 0.1)
    assert whole_tree().fit(X, y).get_n_leaves() > 100
    assert re.findall(r"if (.*) then", DecisionTree().fit(X, y).rules()) == [
        "f2 = a",
        "f2 = b",
        "f2 = c",
    ]


def test_a_very_deep_tree_needs_no_recursion():
    x = np.arange(1500)
    tree = whole_tree().fit(x[:, None], x % 2)
    assert tree.get_depth() == 1499 and tree.score(x[:, None], x % 2) == 1
    assert len(tree.draw().get_nodes()) < 160


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_labels_stay_text_in_the_picture(tmp_path):
    labels = ['say "hi"', "<b>&amp;</b>", "back\\N\\", "node", "é:1"]
    tree = whole_tree().fit(pd.DataFrame({'a"];x': labels}), labels)
    tree.draw(tmp_path / "tree.svg")
    shown = [
        html.unescape(text).strip()
        for text in re.findall(r">([^<]*)</text>", (tmp_path / "tree.svg").read_text())
    ]
    assert all(shown.count(label) == 2 for label in labels) and 'a"];x?' in shown
    with pytest.raises(pgm.PGMError, match="svg"):
        tree.draw(tmp_path / "tree.txt")


@pytest.mark.parametrize("option", [{"max_depth": 0}, {"max_leaf_nodes": 1}, {"prune": 2}, {"min_gain": -1}])
def test_bad_options_are_named(option):
    with pytest.raises(pgm.PGMError, match=next(iter(option))):
        DecisionTree(**option).fit(*table(0))
