"""A `NetworkClassifier` that learns its own graph."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import cross_val_score

import pgm_engine as pgm
from pgm_engine.classifiers import NaiveBayes, NetworkClassifier

SEARCHES = ["search", "ban", "tan"]


def crossed(rows, seed=0):
    """The class says whether a colour and a size agree, which neither shows alone."""
    rng = np.random.default_rng(seed)
    red, same = rng.random((2, rows)) < [[0.5], [0.6]]
    size = np.where(red == same, 8, 2) + rng.normal(size=rows)
    X = pd.DataFrame({"colour": np.where(red, "red", "blue"), "size": size, "noise": rng.random(rows)})
    return X, pd.Series(same, name="same")


@pytest.mark.parametrize("bins", [6, None])
@pytest.mark.parametrize("network", SEARCHES)
def test_it_finds_what_naive_bayes_cannot(network, bins):
    X, y = crossed(400)
    X = X.mask(np.random.default_rng(1).random(X.shape) < 0.03)
    assert cross_val_score(NetworkClassifier(network, bins=bins), X, y, cv=2).mean() > 0.9
    assert cross_val_score(NaiveBayes(), X, y, cv=2).mean() < 0.7


def test_each_search_keeps_its_shape():
    X, y = crossed(400)
    free, ban, tan = (NetworkClassifier(how, bins=3).fit(X, y).network_.graph for how in SEARCHES)
    assert not free.degree["noise"] and set(ban["same"]) == set(tan["same"]) == set(X)
    assert (len(ban.edges), len(tan.edges)) == (4, 5)


def test_with_no_arcs_between_features_it_is_naive_bayes():
    X, y = crossed(100)
    X = X.assign(size=X["size"] > 5, noise=X["noise"] > 0.5)
    star = NetworkClassifier("ban", alpha=0, structure={"max_parents": 1}).fit(X, y)
    assert_allclose(star.predict_proba(X), NaiveBayes(alpha=0).fit(X, y).predict_proba(X))


@pytest.mark.parametrize("network", SEARCHES)
def test_awkward_columns_of_a_small_fold(network):
    X, y = crossed(12)
    X = X.assign(count=range(12), empty=np.nan, constant=3.0, flag=[0, 1] * 6, same=list("abcdefghijkl"))
    model = NetworkClassifier(network).fit(X, y.astype(object).mask(y.index == 0).rename("same"))
    assert model.target_ == "same_" and model.network_.states["flag"] == ("0", "1")
    new = X.assign(colour="green", flag=7, empty=1.0)
    gaps = X.assign(colour=None, flag=np.nan)
    assert_allclose(pickle.loads(pickle.dumps(model)).predict_proba(new), model.predict_proba(gaps))


def test_compare_offers_it():
    X, y = crossed(300)
    errors = pgm.compare(
        X.assign(size=X["size"] > 5, y=y),
        "y",
        ["network", "ban", "tan", "naive-bayes"],
        sizes=[200],
        repeats=2,
    )
    assert (errors.mean.to_numpy() < 0.1).tolist() == [[True, True, True, False]]


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (NetworkClassifier("tree"), "'search', 'ban', 'tan'"),
        (NetworkClassifier(pgm.example("asia")), "needs a target"),
        (NetworkClassifier(pgm.example("asia"), "lung", structure={"tabu": 1}), "is learned"),
        (NetworkClassifier(target="size"), "has a column for the target"),
    ],
)
def test_refusals(estimator, message):
    with pytest.raises(pgm.PGMError, match=message):
        estimator.fit(*crossed(20))
