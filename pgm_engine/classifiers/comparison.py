"""Learning curves of several classifiers on one table. Importing this does not need scikit-learn."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd

from pgm_engine import classifiers as estimators
from pgm_engine.arrays import Ints
from pgm_engine.chance import generator
from pgm_engine.classifiers.curves import LearningCurves
from pgm_engine.classifiers.typed_table import typed_table
from pgm_engine.data.reader import TableReading
from pgm_engine.data.source import Data
from pgm_engine.errors import DataError, PGMError, unknown, whole_number
from pgm_engine.options import takes

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

_MOST_TESTED = 10_000
"""More test rows than this would narrow the intervals very little."""


NAMED: dict[str, Callable[[], BaseEstimator]] = {
    "naive-bayes": lambda: estimators.NaiveBayes(shared_variance=True),
    "quadratic-naive-bayes": lambda: estimators.NaiveBayes(),
    "mixture": lambda: estimators.MixtureClassifier(covariance_type="diag", n_init=1),
    "network": lambda: estimators.NetworkClassifier("search"),
    "ban": lambda: estimators.NetworkClassifier("ban"),
    "tan": lambda: estimators.NetworkClassifier("tan"),
    "logistic": lambda: estimators.logistic_regression(),
    "svm": lambda: estimators.svm(),
    "perceptron": lambda: estimators.Perceptron(average=True, max_iter=20),
    "kernel-perceptron": lambda: estimators.KernelPerceptron(average=True, max_iter=20),
    "tree": lambda: estimators.DecisionTree(),
}


@takes(TableReading)
def compare(
    data: Data,
    target: str,
    classifiers: Iterable[str] | Mapping[str, str | BaseEstimator] = ("naive-bayes", "logistic"),
    *,
    sizes: Iterable[int] | None = None,
    repeats: int = 30,
    test_share: float = 0.25,
    categorical: Iterable[str] = (),
    seed: int | None = 0,
    **reading: Unpack[TableReading],
) -> LearningCurves:
    """How the test error of some classifiers falls as they get more rows of a table to learn from.

    Each repeat sets some rows aside for the test, and trains every classifier on the same first rows of the
    rest. Rows with no label are left out.

    Args:
        data: A table: a frame, a mapping of columns, an array, or the path of a CSV, Parquet or Excel file.
        target: The column of classes.
        classifiers: Names, or a mapping from titles to names or to scikit-learn estimators. The names are
            "naive-bayes", "quadratic-naive-bayes", "mixture", "network", "ban", "tan", "logistic", "svm",
            "perceptron", "kernel-perceptron" and "tree".
        sizes: The numbers of training rows; by default up to ten, evenly spaced in their logarithms.
        repeats: The number of random splits.
        test_share: The share of the rows to test on, up to 10,000 rows.
        categorical: The columns of numbers that are not continuous.
        seed: Decides the splits.

    Returns:
        `LearningCurves`, with every measured error rate in `errors`.

    Raises:
        DataError: The table has too few labelled rows, or a classifier cannot learn from it.
        ImportError: scikit-learn is not installed.

    >>> import pgm_engine as pgm
    >>> cases = pgm.sample(pgm.example("asia"), 400, seed=0)
    >>> pgm.compare(cases, "dysp", ["naive-bayes", "tree"], sizes=[10, 300], repeats=3).mean.shape
    (2, 2)
    """
    chosen = _estimators(classifiers)
    from threadpoolctl import threadpool_limits  # comes with scikit-learn

    repeats, rng = whole_number(repeats, "repeats", 2), generator(seed)
    if not isinstance(test_share, float) or not 0 < test_share < 1:
        raise PGMError(f"test_share lies between 0 and 1, not {test_share!r}")
    X, y = typed_table(data, target, categorical, reading)
    classes = y.array.codes
    tested = min(max(round(test_share * len(y)), 1), _MOST_TESTED)
    sizes = _sizes(sizes, len(y) - tested, len(y.array.categories))

    errors = np.empty((len(sizes), repeats, len(chosen)))
    # On a small table, BLAS and OpenMP threads cost scikit-learn several times what they save.
    with threadpool_limits(1 if sizes[-1] * X.shape[1] < 1e6 else None):
        for repeat in range(repeats):
            order = _shuffled(classes, rng)
            test = X.iloc[order[-tested:]], classes[order[-tested:]]
            for i, size in enumerate(sizes):
                train = X.iloc[order[:size]], classes[order[:size]]
                errors[i, repeat] = [
                    _error(title, estimator, train, test) for title, estimator in chosen.items()
                ]
    index = pd.MultiIndex.from_product([sizes, range(repeats)], names=["rows", "repeat"])
    frame = pd.DataFrame(errors.reshape(-1, len(chosen)), index, list(chosen))
    labels, numeric = tuple(y.array.categories), tuple(X.select_dtypes("number"))
    return LearningCurves(frame, str(y.name), labels, len(y), tested, numeric, X.shape[1])


def _estimators(given: Any) -> dict[str, BaseEstimator]:
    given = [given] if isinstance(given, str) else given
    if not isinstance(given, Mapping):
        given = list(given)
        titles = [item if isinstance(item, str) else repr(item) for item in given]
        given = dict(zip(titles, given, strict=True))
    if not given:
        raise PGMError("name at least one classifier")
    for item in given.values():
        if item not in NAMED if isinstance(item, str) else not hasattr(item, "predict"):
            raise PGMError(unknown("classifier", item, NAMED))
    return {str(title): NAMED[item]() if isinstance(item, str) else item for title, item in given.items()}


def _sizes(given: Iterable[int] | None, most: int, classes: int) -> list[int]:
    if most < 2:
        raise DataError("the table has too few labelled rows to train and to test on")
    if given is None:
        return sorted(
            set(np.geomspace(min(max(8, 2 * classes), most), most, 10).round().astype(int).tolist())
        )
    sizes = sorted({whole_number(size, "a training size", 2) for size in given})
    if not sizes or sizes[-1] > most:
        raise DataError(f"training sizes go from 2 to {most:,}, the rows that are left beside the test rows")
    return sizes


def _shuffled(classes: Ints, rng: np.random.Generator) -> Ints:
    """The rows in a random order, except that the first two differ in class, as training needs."""
    order = rng.permutation(len(classes))
    other = int((classes[order] != classes[order[0]]).argmax())
    order[[1, other]] = order[[other, 1]]
    return order


def _error(
    title: str, estimator: BaseEstimator, train: tuple[pd.DataFrame, Ints], test: tuple[pd.DataFrame, Ints]
) -> float:
    from sklearn.base import clone
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings():
        # Small samples bring both about, and the test error is the judge of them.
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        try:
            return float(np.mean(clone(estimator).fit(*train).predict(test[0]) != test[1]))
        except ValueError as error:
            raise DataError(f"{title}, trained on {len(train[1]):,} rows: ", error) from error
