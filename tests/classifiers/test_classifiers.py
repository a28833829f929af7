"""The classifiers for tables, against counting by hand, plain loops and scikit-learn's own."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special, stats
from sklearn import mixture, naive_bayes
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import check_estimator

import pgm_engine as pgm
from pgm_engine import classifiers as c
from pgm_engine.kernels.machine import exp_below_one

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def mixed(rows=300, gaps=0.0, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=rows)
    X = pd.DataFrame(
        {
            "colour": np.array(["red", "green", "blue", "grey"])[(y + (rng.random(rows) < 0.3)) % 4],
            "size": rng.normal(2 * y, 1 + y / 4),
            "ripe": np.where(rng.random(rows) < 0.2 + 0.3 * y, "yes", "no"),
            "mass": rng.normal(-y, 1),
        }
    )
    return X.mask(rng.random(X.shape) < gaps), pd.Series(np.array(["fig", "lime", "pear"])[y], name="fruit")


TABLE_CLASSIFIERS = [
    c.NaiveBayes(),
    c.MixtureClassifier(n_init=1),
    c.DecisionTree(prune=0.25),
    c.Perceptron(average=True, max_iter=5),
    c.KernelPerceptron(average=True, max_iter=5),
    c.logistic_regression(),
    c.svm(),
]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        c.NaiveBayes(),
        c.DecisionTree(),
        c.Perceptron(max_iter=20),
        c.KernelPerceptron(average=True, max_iter=3),
        c.MixtureClassifier(n_init=1, max_iter=5),
        c.GaussianMixture(n_init=1, max_iter=5),
        c.TableEncoder(),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_estimator_checks(estimator):
    check_estimator(estimator)


@pytest.mark.parametrize("estimator", TABLE_CLASSIFIERS, ids=lambda e: str(e)[:16])
def test_every_kind_of_table_gives_one_answer(estimator):
    X, y = mixed(250)
    model = pickle.loads(pickle.dumps(clone(estimator).fit(X, y)))
    answer = model.predict(X)
    assert np.mean(answer == y) > 0.8
    for same in (pl.from_pandas(X), X.to_numpy().tolist(), X.convert_dtypes()):
        assert_array_equal(clone(estimator).fit(same, list(y)).predict(same), answer)
    assert_array_equal(model.predict(X.assign(colour="mauve")), model.predict(X.assign(colour=None)))
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(X[X.columns[::-1]])
    with pytest.raises(ValueError, match="class"):
        clone(estimator).fit(X, ["fig"] * len(X))
    with pytest.raises(NotFittedError):
        clone(estimator).predict(X)


@pytest.mark.parametrize(
    "change, message",
    [
        ({"id": [f"r{k}" for k in range(60)]}, "'id' has 60 different values.*an id"),
        ({"size": [f"{k % 30}.5" for k in range(60)]}, "to_numeric"),
        ({"size": np.inf}, "row 0: 'size' takes finite numbers"),
        ({"day": pd.Timestamp("2020-01-01")}, "'day' has type datetime"),
    ],
)
def test_unfit_columns_are_refused_by_name(change, message):
    X, y = mixed(60)
    with pytest.raises(pgm.DataError, match=message):
        c.NaiveBayes().fit(X.assign(**change), y)


def test_na_may_be_a_class():
    assert c.NaiveBayes().fit([[0], [1], [5], [6]], ["NA", "NA", "EU", "?"]).classes_.tolist() == ["EU", "NA"]


def test_the_package_works_without_scikit_learn():
    script = """if True:
        import sys
        sys.modules["sklearn"] = None
        from pgm_engine import *
        for use in (lambda: classifiers.NaiveBayes, lambda: compare({"a": [1]}, "a")):
            try:
                use()
            except ImportError as error:
                print(error)
    """
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert run.stdout.count("pip install 'pgm_engine[classify]'") == 2


@pytest.mark.parametrize("gaps", [0, 0.25])
@pytest.mark.parametrize("shared", [False, True])
def test_naive_bayes_is_counting(gaps, shared):
    X, y = mixed(gaps=gaps)
    joint = np.tile(y.value_counts().sort_index().to_numpy(float), (len(X), 1))
    for name in ("colour", "ripe"):
        counts = pd.crosstab(X[name], y) + 0.5
        joint *= (counts / counts.sum()).reindex(X[name]).fillna(1).to_numpy()
    for name in ("size", "mass"):
        groups = X[name].groupby(y)
        variance = np.average(groups.var(ddof=0), weights=groups.count()) if shared else groups.var(ddof=0)
        joint *= np.nan_to_num(stats.norm.pdf(X[[name]], groups.mean(), np.sqrt(variance)), nan=1)
    expected = joint / joint.sum(axis=1, keepdims=True)
    model = c.NaiveBayes(0.5, shared_variance=shared).fit(X, y)
    assert_allclose(model.predict_proba(X), expected, rtol=1e-9)
    assert_allclose(pgm.predict_proba(model.network_, X, "fruit"), expected, rtol=1e-9)


@pytest.mark.parametrize("order", "CF")
def test_naive_bayes_on_many_numbers_far_from_zero(order):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=60_000)
    X = np.asarray(1e9 + rng.normal(y[:, None], 1, (len(y), 4)), order=order)
    theirs = naive_bayes.GaussianNB(var_smoothing=0).fit(X - 1e9, y)
    assert_allclose(c.NaiveBayes().fit(X, y).predict_proba(X), theirs.predict_proba(X - 1e9), atol=1e-5)


def test_empty_and_constant_columns_change_nothing():
    X, y = mixed()
    model = c.NaiveBayes().fit(X.assign(zero=0.0, blank=np.nan, void=None), y)
    found = model.predict_proba(X.assign(zero=1e6, blank=3.0, void="new"))
    assert_allclose(found, c.NaiveBayes().fit(X, y).predict_proba(X), rtol=1e-9)


def test_a_class_with_one_value_is_not_a_spike():
    model = c.NaiveBayes().fit([[0.0], [0.0], [3.0], [5.0], [7.0]], list("aabbb"))
    assert model.predict([[0.2]]).tolist() == ["a"]


def test_a_class_that_never_shows_a_feature_takes_that_of_all_rows():
    X = pd.DataFrame({"x": [1, 3, 5, 11, None], "word": ["p", "p", "p", "q", None]})
    cpds = c.NaiveBayes(0).fit(X, list("aabbc")).network_.cpds
    assert_allclose([cpds["x"].mean, cpds["x"].variance], [[2, 8, 5], [1, 9, 14]])
    assert_allclose(cpds["word"].table, [[1, 0], [0.5, 0.5], [0.75, 0.25]])


def test_naive_bayes_on_extreme_columns():
    model = c.NaiveBayes().fit([[0.1 + 0.2], [0.3], [7.0], [7.0]], list("aabb"))
    assert model.predict([[1.0], [6.0]]).tolist() == ["a", "b"]
    assert model.network_.cpds["x0"].variance.min() > 1e-20
    with pytest.raises(pgm.DataError, match="'x1' has the value 1e.200"):
        c.NaiveBayes().fit([[0, 1], [1, 1e200], [2, 3], [4, 5]], list("aabb"))


@pytest.mark.parametrize(
    "model",
    [c.NaiveBayes(), c.NaiveBayes(0, shared_variance=True), c.MixtureClassifier(1, covariance_type="diag")],
)
def test_unlabelled_rows_join_in(model):
    X, y = mixed(1500, gaps=0.05, seed=1)
    alone = clone(model).fit(X[:12], y[:12])
    helped = clone(model).fit(X, y.where(y.index < 12))
    assert helped.converged_
    assert pgm.score(helped.network_, X).mean() > pgm.score(alone.network_, X).mean() + 0.3
    assert helped.score(X, y) > 0.85


def test_an_impossible_row_is_named():
    model = c.NaiveBayes(0).fit([["a", "x"], ["b", "y"]], [0, 1])
    with pytest.raises(pgm.ImpossibleEvidenceError, match="row 1.*alpha"):
        model.predict([["a", "x"], ["a", "y"]])


def test_a_network_classifier_is_fit_and_predict_proba():
    asia = pgm.example("asia")
    cases = pgm.sample(asia, 300, seed=0).astype(object)
    cases = cases.mask(np.random.default_rng(0).random(cases.shape) < 0.1)
    X, y = cases.drop(columns="bronc"), cases["bronc"]
    model = clone(c.NetworkClassifier(asia, "bronc")).fit(X, y)
    expected = pgm.predict_proba(pgm.fit(asia, cases, pgm.Dirichlet(2)).model, X, "bronc")[model.classes_]
    assert_allclose(pickle.loads(pickle.dumps(model)).predict_proba(X), expected, atol=1e-9)
    assert_allclose(clone(model).fit(X.to_numpy(), y).predict_proba(X.to_numpy()), expected, atol=1e-9)
    assert_allclose(model.predict_proba(X.assign(dysp="new")), model.predict_proba(X.assign(dysp=None)))
    with pytest.raises(pgm.DataError, match="only as y"):
        model.fit(cases, y)


def test_a_network_takes_its_states_from_the_data_in_a_grid_search():
    X, y = mixed()
    star = pgm.Network(
        {"kind": {}, "colour": {"parents": ["kind"]}, "size": {"type": "gaussian", "parents": ["kind"]}}
    )
    search = GridSearchCV(c.NetworkClassifier(star, "kind"), {"alpha": [1, 1e4]}, cv=2).fit(X, y == "fig")
    assert search.best_params_ == {"alpha": 1}
    assert_array_equal(
        search.predict(X), c.NaiveBayes().fit(X.iloc[:, :2], y == "fig").predict(X.iloc[:, :2])
    )


@pytest.mark.parametrize("form", ["full", "diag"])
def test_a_mixture_reaches_the_same_optimum_as_scikit_learns(form):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 2)) @ [[1, 0.5], [0, 1]] + 5 * rng.integers(3, size=(300, 1))
    mine = c.GaussianMixture(3, covariance_type=form, tol=1e-12).fit(X)
    theirs = mixture.GaussianMixture(3, covariance_type=form, tol=1e-12, reg_covar=0, random_state=0).fit(X)
    assert_allclose(mine.score_samples(X), theirs.score_samples(X), atol=1e-4)
    assert (mine.bic(X), mine.aic(X)) == pytest.approx((theirs.bic(X), theirs.aic(X)))
    deviations = np.sqrt(mine.covariances_.reshape(3, -1)[:, 0])
    marginal = stats.norm.pdf(2.0, mine.means_[:, 0], deviations) @ mine.weights_
    assert mine.score([[2.0, np.nan]]) == pytest.approx(np.log(marginal))
    rows, components = mine.sample(3000)
    assert_allclose(rows[components == 1].mean(axis=0), mine.means_[1], atol=0.15)


def test_one_full_component_is_quadratic_discriminant_analysis():
    X, y = mixed()
    X = X[["size", "mass"]]
    joint = np.column_stack(
        [
            len(part) * stats.multivariate_normal.pdf(X, part.mean(), part.cov(ddof=0))
            for _, part in X.groupby(y)
        ]
    )
    assert_allclose(
        c.MixtureClassifier(1, alpha=0).fit(X, y).predict_proba(X), joint / joint.sum(1, keepdims=True)
    )


def plain_perceptron(x, y, passes):
    """The last and the mean weights (classes, features), and each example's mistakes."""
    theta, history, mistakes = np.zeros((y.max() + 1, x.shape[1])), [], np.zeros(len(x), int)
    for _ in range(passes):
        for t, label in enumerate(y):
            scores = theta @ x[t]
            rival = max((k for k in range(len(theta)) if k != label), key=scores.__getitem__)
            if scores[rival] >= scores[label]:
                theta[[label, rival]] += x[t], -x[t]
                mistakes[t] += 1
            history.append(theta.copy())
    return theta, np.mean(history, axis=0), mistakes


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("average", [False, True])
def test_both_perceptrons_follow_the_plain_loop(classes, average):
    rng = np.random.default_rng(classes)
    x, y = rng.integers(-2, 3, (300, 5)).astype(float), rng.integers(classes, size=300)
    padded = np.column_stack([x, np.ones(300)])
    last, mean, mistakes = plain_perceptron(padded, y, 3)
    expected = padded @ (mean if average else last).T
    options = {"shuffle": False, "average": average, "max_iter": 3, "standardize": False}
    for model in (c.Perceptron(**options), c.KernelPerceptron("linear", **options)):
        for X in (x, sparse.csr_matrix(x)):
            with pytest.warns(ConvergenceWarning, match="pass 3 still made"):
                scores = model.fit(X, y).decision_function(X)
            assert_allclose(scores, expected[:, 1] if classes == 2 else expected, atol=1e-9)
    assert not model.converged_
    assert_array_equal(model.support_, np.flatnonzero(mistakes))
    assert_array_equal(model.alpha_, mistakes[mistakes > 0])


def test_a_perceptron_stops_after_a_clean_pass_and_fills_gaps():
    X, y = mixed()
    model = c.Perceptron().fit(X[["colour", "ripe"]], X["colour"])
    assert model.converged_ and model.mistakes_[-1] == 0 and model.mistakes_[:-1].all()
    X = X.assign(mass=X["mass"].mask(X.index == 7))
    filled = X.fillna({"mass": X["mass"].mean()})
    assert_allclose(model.fit(X, y).decision_function(X), model.decision_function(filled))


def test_callable_kernels_take_matrices_or_rows_and_never_the_whole_gram_matrix():
    x = np.random.default_rng(0).normal(size=(1500, 3))
    y, cells = (x**2).sum(axis=1) > 2.4, []

    def counted(a, b):
        cells.append(len(a) * len(b))
        return rbf_kernel(a, b)

    def scores(kernel, rows):
        model = c.KernelPerceptron(kernel, standardize=False, max_iter=2)
        return model.fit(x[:rows], y[:rows]).decision_function(x[:rows])

    assert_allclose(scores(counted, 1500), scores("rbf", 1500))
    assert max(cells) < 1500**2 / 4
    assert_allclose(scores(lambda a, b: np.exp(-((a - b) ** 2).sum() / 3), 30), scores("rbf", 30))
    with pytest.raises(pgm.PGMError, match="Did you mean 'rbf'"):
        scores("rfb", 30)


def test_a_feature_with_many_categories_is_looked_up_with_the_same_answers(monkeypatch):
    rng = np.random.default_rng(0)
    tables = {"kind": (3,), "town": (2,), "street": (3, 2, 40)}
    nodes = {
        v: {"states": range(s[-1]), "table": rng.dirichlet(np.ones(s[-1]), s[:-1])} for v, s in tables.items()
    }
    nodes["street"]["parents"] = ["kind", "town"]
    network = pgm.Network(nodes)
    cases = pgm.sample(network, 700, seed=0).mask(rng.random((700, 3)) < [0.5, 0, 0.2])

    def answers():
        fitted = pgm.fit(network, cases, max_iter=2, tol=0).model
        filled = pgm.impute(network, cases).astype(int)
        return (
            pgm.score(network, cases),
            pgm.predict_proba(network, cases, "kind"),
            fitted.cpds["street"].table,
            filled,
        )

    looked_up = answers()
    monkeypatch.setattr("pgm_engine.inference.tables.lookup._MANY_STATES", 99)
    for mine, plain in zip(looked_up, answers(), strict=True):
        assert_allclose(mine, plain)


def test_the_vectorised_exponential():
    x = -np.concatenate([[0, np.inf, 1e300], np.geomspace(1e-20, 707, 500)])
    assert_allclose([exp_below_one(value) for value in x], np.exp(x), rtol=2e-13)


def star(X):
    leaves = {v: {"parents": ["fruit"]} | ({"type": "gaussian"} if X[v].dtype == float else {}) for v in X}
    return c.NetworkClassifier(pgm.Network({"fruit": {}, **leaves}), "fruit")


@pytest.mark.parametrize("estimator", TABLE_CLASSIFIERS, ids=lambda e: str(e)[:16])
@pytest.mark.parametrize("numbers", [[], ["size"]])
def test_an_empty_text_column_changes_nothing(estimator, numbers):
    X, y = mixed(900, gaps=0.05)
    X = X[["colour", "ripe", *numbers]]
    wider = X.assign(void=None)[["void", *X]]
    assert_array_equal(clone(estimator).fit(wider, y).predict(wider), clone(estimator).fit(X, y).predict(X))


@pytest.mark.parametrize("make", [lambda _: c.NaiveBayes(), lambda _: c.MixtureClassifier(1, alpha=0), star])
def test_log_probabilities_do_not_underflow(make):
    X, y = mixed()
    X, far = X[["size"]], pd.DataFrame({"size": [1.0, 30, 75, -400]})
    model, groups = make(X).fit(X, y), X["size"].groupby(y)
    prior = model.predict_proba(pd.DataFrame({"size": [np.nan]}))
    joint = np.log(prior) + stats.norm.logpdf(far, groups.mean(), groups.std(ddof=0))
    assert_allclose(model.predict_log_proba(far), special.log_softmax(joint, axis=1), atol=1e-9)


@pytest.mark.parametrize("model", [c.logistic_regression(), c.DecisionTree()])
def test_other_log_probabilities_are_finite(model):
    X, y = mixed()
    for labels in (y, y == "fig"):
        assert_allclose(np.exp(model.fit(X, labels).predict_log_proba(X)), model.predict_proba(X))
        assert np.isfinite(model.predict_log_proba(X.assign(size=1e5))).all()


@pytest.mark.parametrize("make", [lambda _: c.NaiveBayes(), lambda _: c.DecisionTree(), star])
def test_weights_are_cases_or_shares(make):
    X, y = mixed()

    def answer(rows, weights=None):
        return make(X).fit(X.iloc[rows], y.iloc[rows], weights).predict_proba(X)

    every, repeats = np.arange(300), np.arange(300) % 3
    assert_allclose(answer(every, np.full(300, 1 / 300)), answer(every))
    assert_allclose(answer(every, repeats), answer(every.repeat(repeats)))


@pytest.mark.parametrize("model", [c.Perceptron(max_iter=20), c.KernelPerceptron(max_iter=5)])
def test_a_perceptron_does_not_depend_on_units(model):
    X, y = mixed()
    other = X.assign(size=1e4 * X["size"] + 1e6)
    scores = model.fit(X, y).decision_function(X)
    assert_allclose(model.fit(other, y).decision_function(other), scores, atol=1e-6)
    assert model.score(other, y) > 0.8


def test_a_mixture_classifier_with_few_rows_is_not_overconfident():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=600)
    X = rng.normal(0.6 * y[:, None], 1, (600, 20))
    logs = c.MixtureClassifier(n_init=1).fit(X[:60], y[:60]).predict_log_proba(X[60:])
    assert -logs[np.arange(540), y[60:]].mean() < 2


def test_the_encoder_is_dense_unless_asked_and_takes_input_names():
    X = pd.DataFrame({"town": pd.Categorical(range(300)), "size": np.arange(300.0)})
    assert c.TableEncoder().set_output(transform="pandas").fit_transform(X).shape == (300, 301)
    assert sparse.issparse(c.TableEncoder(sparse_output=True).fit_transform(X))
    names = c.TableEncoder().fit([["a", 1], ["b", 2]]).get_feature_names_out(["town", "size"])
    assert names.tolist() == ["size", "town=a", "town=b"]
    with pytest.raises(ValueError, match="input_features"):
        c.TableEncoder().fit(X).get_feature_names_out(["city", "size"])
