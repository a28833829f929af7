"""The classifiers against scikit-learn's and CRFsuite: fit and predict from one frame, encoding included."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import sklearn_crfsuite
from sklearn import linear_model, mixture, naive_bayes, tree
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from benchmarks.harness import Table, duration, ratio, seconds, summary
from pgm_engine import classifiers

ROWS = 100_000
PASSES = 10
UPDATES = 20
FRAMES = {
    "20 numbers": (20, 0, 2),
    "5 numbers, 8 classes": (5, 0, 8),
    "20 text": (0, 20, 2),
    "10 of each": (10, 10, 3),
}
"""How many numeric columns, text columns and classes each table has."""
OTHER_SHAPES = {
    "8 numbers, 200 rows": (8, 0, 2, 200),
    "8 text, 200 rows": (0, 8, 2, 200),
    "1,000 numbers, 2,000 rows": (1000, 0, 2, 2000),
}
"""Small and wide tables for naive Bayes, with their numbers of rows."""


def table_of(numeric: int, text: int, classes: int, rows: int = ROWS) -> tuple[pd.DataFrame, pd.Series]:
    """Overlapping Gaussian classes. A text column is a number cut into six bands."""
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=rows)
    cells = rng.normal(size=(rows, numeric + text)) + rng.normal(0, 0.5, (classes, numeric + text))[y]
    bands = np.array(["lowest", "low", "below", "above", "high", "highest"])
    columns = {f"n{k}": cells[:, k] for k in range(numeric)}
    columns |= {
        f"t{k}": bands[np.digitize(cells[:, numeric + k], [-1, -0.5, 0, 0.5, 1])] for k in range(text)
    }
    return pd.DataFrame(columns), pd.Series(y)


def peer_naive_bayes(X: pd.DataFrame, y: pd.Series) -> Any:
    text = [name for name in X if name.startswith("t")]
    if not text:
        return naive_bayes.GaussianNB().fit(X, y).predict(X)
    encoder = OrdinalEncoder(dtype=np.int64)
    model = naive_bayes.CategoricalNB().fit(encoder.fit_transform(X[text]), y)
    scores = model.predict_joint_log_proba(encoder.transform(X[text]))
    if len(text) < X.shape[1]:
        numbers = X.drop(columns=text)
        scores += (
            naive_bayes.GaussianNB().fit(numbers, y).predict_joint_log_proba(numbers) - model.class_log_prior_
        )
    return scores.argmax(axis=1)


def peer_encoded(model: Any, X: pd.DataFrame, y: pd.Series) -> Any:
    text = [name for name in X if name.startswith("t")]
    if not text:
        return model.fit(X, y).predict(X)
    encoder = OneHotEncoder(sparse_output=False, dtype=np.float32)
    model.fit(np.hstack([X.drop(columns=text), encoder.fit_transform(X[text])]), y)
    return model.predict(np.hstack([X.drop(columns=text), encoder.transform(X[text])]))


def ours(model: Any, X: pd.DataFrame, y: pd.Series) -> Any:
    return model.fit(X, y).predict(X)


def contests() -> Iterator[tuple[str, Callable[..., Any], Callable[..., Any], float]]:
    """A title, our call, the peer's, and how far our training accuracy may fall below the peer's."""
    yield "`NaiveBayes`", partial(ours, classifiers.NaiveBayes()), peer_naive_bayes, 1e-4
    theirs = linear_model.Perceptron(max_iter=PASSES, tol=None)
    mine = classifiers.Perceptron(max_iter=PASSES)
    # On overlapping classes the last weights of any perceptron depend on the last few examples.
    yield f"`Perceptron`, {PASSES} passes", partial(ours, mine), partial(peer_encoded, theirs), 0.1
    defaults = partial(peer_encoded, linear_model.Perceptron())
    yield "`Perceptron`, defaults", partial(ours, classifiers.Perceptron()), defaults, 0.1
    theirs = tree.DecisionTreeClassifier(criterion="entropy", random_state=0)
    whole = classifiers.DecisionTree(prune=None)
    yield "`DecisionTree`", partial(ours, whole), partial(peer_encoded, theirs), 1e-4


def mixture_times(X: pd.DataFrame, components: int, form: str) -> tuple[float, float]:
    """Seconds an update, with prediction shared among them. The peer is given our start for nothing."""
    options = {"n_components": components, "covariance_type": form, "n_init": 1, "tol": 0}
    start = classifiers.GaussianMixture(**options, max_iter=0).fit(X)
    mine = classifiers.GaussianMixture(**options, max_iter=UPDATES)
    theirs = mixture.GaussianMixture(
        **options,
        max_iter=UPDATES,
        reg_covar=0,
        init_params="random_from_data",
        weights_init=start.weights_,
        means_init=start.means_,
        precisions_init=np.linalg.inv(start.covariances_) if form == "full" else 1 / start.covariances_,
    )
    times = [seconds(lambda m=model: m.fit(X).predict(X)) / UPDATES for model in (mine, theirs)]
    np.testing.assert_allclose(mine.score_samples(X), theirs.score_samples(X), atol=1e-6)
    return times[0], times[1]


def tables(only: str = "") -> Table:
    table, ratios = (
        Table("classifiers", ["Classifier", "Columns", "pgm_engine", "scikit-learn", "Ratio"]),
        [],
    )
    frames = {name: table_of(*shape) for name, shape in (FRAMES | OTHER_SHAPES).items()}

    def add(title: str, name: str, mine: float, theirs: float) -> None:
        ratios.append(theirs / mine)
        table.add(title, name, duration(mine), duration(theirs), ratio(ratios[-1]))

    for title, mine, theirs, slack in contests():
        for name in (frames if "NaiveBayes" in title else FRAMES) if only in title else ():
            X, y = frames[name]
            assert np.mean(mine(X, y) == y) >= np.mean(theirs(X, y) == y) - slack
            add(title, name, *(seconds(partial(call, X, y), warm_up=False) for call in (mine, theirs)))
    for form in ("full", "diag") if only in "`GaussianMixture`" else ():
        for name in list(FRAMES)[:2]:
            times = mixture_times(frames[name][0], FRAMES[name][2], form)
            add(f"`GaussianMixture`, {form}, an update", name, *times)
    table.summary = summary(ratios)
    return table


def treebank(path: Path) -> tuple[list[list[str]], list[list[str]]]:
    """The words and UPOS tags of each sentence of a CoNLL-U file."""
    blocks = path.read_text(encoding="utf-8").strip().split("\n\n")
    rows = [[line.split("\t") for line in block.split("\n")] for block in blocks]
    rows = [[row for row in sentence if row[0].isdigit()] for sentence in rows]
    return [[row[1] for row in s] for s in rows], [[row[3] for row in s] for s in rows]


def word_features(words: list[str]) -> list[dict[str, Any]]:
    lower = ["<s>", *(word.lower() for word in words), "</s>"]
    return [
        {"word": lower[t + 1], "last 2": lower[t + 1][-2:], "last 3": lower[t + 1][-3:]}
        | {"title": word.istitle(), "digits": word.isdigit(), "before": lower[t], "after": lower[t + 2]}
        for t, word in enumerate(words)
    ]


def taggers(data: Path) -> Table:
    train, test = (treebank(data / "sequences" / f"en_ewt-ud-{part}.conllu") for part in ("dev", "test"))
    described = [([word_features(words) for words in X], y) for X, y in (train, test)]
    models = {
        "CRFsuite": (sklearn_crfsuite.CRF(c2=0.1, max_iterations=100), *described),
        "`CRF`": (classifiers.CRF(c2=0.1, max_iter=100, tol=0), *described),
        "`HMMTagger`": (classifiers.HMMTagger(), train, test),
    }
    table, times = Table("tagging", ["UPOS tags", "Accuracy", "Training", "Ratio", "Tagging", "Ratio"]), []
    for name, (model, learn, (X, y)) in models.items():
        times.append((seconds(partial(model.fit, *learn), budget=2), seconds(partial(model.predict, X))))
        accuracy = np.mean(np.concatenate(list(model.predict(X))) == np.concatenate(y))
        cells = [(duration(own), ratio(peer / own)) for own, peer in zip(times[-1], times[0], strict=True)]
        table.add(name, f"{accuracy:.2%}", *cells[0], *cells[1])
    theirs, mine = models["CRFsuite"][0].training_log_.last_iteration, models["`CRF`"][0]
    np.testing.assert_allclose(mine.loss_, theirs["loss"], rtol=1e-3)
    table.summary = f"Iterations: CRFsuite {theirs['num']}, `CRF` {mine.n_iter_}. Both reach the same loss."
    return table


def run(data: Path) -> Iterator[Table]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        yield tables()
        yield taggers(data)
