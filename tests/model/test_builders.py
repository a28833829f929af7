"""The builders of HMMs, the order of the states that `fit` finds, and the comparison of state counts."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import pgm_engine as pgm

START, MOVES = [0.6, 0.4], [[0.95, 0.05], [0.1, 0.9]]
SPREADS = np.array([[[1, 0.5], [0.5, 2]], [[3, 0], [0, 1]]])


@pytest.mark.parametrize(
    ("emission", "y", "densities"),
    [
        ([[0.2, 0.3, 0.5], [0.9, 0.1, 0]], [1], [0.3, 0.1]),
        ({"rate": [1, 4]}, [3], stats.poisson.pmf(3, [1, 4])),
        ({"rate": [[1], [4]]}, [[3]], stats.poisson.pmf(3, [1, 4])),
        ({"mean": [0, 2], "variance": [1, 9]}, [1.5], stats.norm.pdf(1.5, [0, 2], [1, 3])),
        ({"mean": [[0], [2]], "covariance": [[[1]], [[9]]]}, [[1.5]], stats.norm.pdf(1.5, [0, 2], [1, 3])),
        (
            {"mean": np.zeros((2, 2)), "covariance": SPREADS},
            [[1, 2]],
            [stats.multivariate_normal.pdf([1, 2], cov=spread) for spread in SPREADS],
        ),
    ],
)
def test_an_hmm_from_three_arrays(emission, y, densities):
    assert_allclose(
        pgm.score(pgm.hmm(START, MOVES, emission), np.array(y)), [np.log(np.dot(START, densities))]
    )


def test_labelled_numbers_name_the_states_and_symbols():
    emission = pd.DataFrame([[0.2, 0.8], [0.5, 0.5]], ["bent", "fair"], ["heads", "tails"])
    model = pgm.hmm({"fair": 0.6, "bent": 0.4}, MOVES, emission)
    assert dict(model.states) == {"state": ("fair", "bent"), "y": ("heads", "tails")}
    assert model.cpds["y"].table.tolist() == [[0.5, 0.5], [0.2, 0.8]]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: pgm.hmm([1, 0, 0], MOVES, MOVES), r"3 states need \(3, 3\)"),
        (lambda: pgm.hmm(START, [[1], [0.5, 0.5]], MOVES), "differ in length"),
        (lambda: pgm.hmm(START, MOVES, "gaussian"), "emission is a"),
        (lambda: pgm.hmm(START, MOVES, {"mean": [0, 1]}), "node 'y'"),
        (lambda: pgm.blank_hmm(0), "1 or more"),
        (lambda: pgm.blank_hmm(10**9), "limit"),
        (lambda: pgm.blank_hmm(2, "normal"), "unknown emission"),
        (lambda: pgm.blank_hmm(2, "gaussian", colums=2), "Did you mean 'columns'"),
        (lambda: pgm.blank_hmm(2, "gaussian", covariance="diag"), "'diagonal'"),
        (lambda: pgm.blank_hmm(2, observed="state"), "cannot be named"),
        (lambda: pgm.factorial_hmm(3), "lists each chain"),
        (lambda: pgm.factorial_hmm([]), "lists each chain"),
        (lambda: pgm.compare_states(pgm.blank_hmm(2), [1, 2], 3), "counts lists"),
        (lambda: pgm.compare_states(pgm.factorial_hmm([2, 2]), [1, 2], [1]), "name the node"),
    ],
)
def test_bad_arguments_are_refused(build, message):
    with pytest.raises(pgm.PGMError, match=message):
        build()


def drawn(emission, steps=1000):
    return pgm.sample(pgm.hmm(START, MOVES, emission), steps, seed=0).drop(columns="state")


def fitted(model, data, **options):
    """A fit whose relabelling has kept the likelihood."""
    found = pgm.fit(model, data, **options)
    assert found.log_likelihood == pytest.approx(pgm.score(found.model, data).sum())
    return found.model


@pytest.mark.parametrize(
    ("family", "options", "emission"),
    [
        ("categorical", {}, {"table": [[0.05, 0.15, 0.8], [0.8, 0.15, 0.05]]}),
        ("poisson", {}, {"rate": [7, 1]}),
        ("gaussian", {}, {"mean": [3, -1], "variance": [1, 0.5]}),
        ("gaussian", {"columns": 2}, {"mean": [[4, 0], [-1, 2]], "covariance": SPREADS}),
    ],
)
def test_states_come_out_in_rising_order_whatever_the_seed(family, options, emission):
    data = drawn(emission.get("table", emission))
    for seed in range(4):
        model = fitted(pgm.blank_hmm(2, family, **options), data, seed=seed, restarts=2)
        assert_allclose(model.cpds["state"].table, np.flip(MOVES), atol=0.04)
        for name, values in emission.items():
            assert_allclose(getattr(model.cpds["y"], name), values[::-1], atol=0.1, rtol=0.25)


def test_each_state_of_a_mixture_has_its_components_in_order():
    means = [[0, 6], [12, 18]]
    truth = pgm.blank_hmm(2, "gaussian", components=2).with_nodes(
        {
            "state": {"initial": START, "table": MOVES},
            "component": {"table": [[0.3, 0.7], [0.6, 0.4]]},
            "y": {"mean": means, "variance": 1},
        }
    )
    y = pgm.sample(truth, 800, seed=0)[["y"]]
    for seed in range(4):
        model = fitted(pgm.blank_hmm(2, "gaussian", components=2), y, seed=seed, max_iter=3, restarts=2)
        assert (np.diff(model.cpds["y"].mean) > 0).all()
    assert_allclose(fitted(pgm.blank_hmm(2, "gaussian", components=2), y).cpds["y"].mean, means, atol=0.3)


def test_states_that_a_tie_gives_meaning_are_not_relabelled():
    model = pgm.factorial_hmm([2, 2], "poisson").with_nodes(
        {
            "y": {"parents": ["state0"]},
            "z": {"type": "poisson", "parents": ["state1"], "same_as": "y"},
            "w": {"states": ["0", "1"], "parents": ["state1"]},
        }
    )
    counts = drawn({"rate": [1, 9]}, 200)["y"].to_numpy()
    for seed in range(6):
        fitted(
            model, {"y": counts[::-1], "z": counts, "w": 1 * (counts < 4)}, seed=seed, restarts=1, max_iter=20
        )


def test_left_to_right_keeps_its_zeros():
    rng = np.random.default_rng(0)
    runs = [rng.normal(np.repeat([5, -5, 0], rng.integers(5, 15, 3))) for _ in range(20)]
    model = fitted(pgm.left_to_right_hmm(3, "gaussian"), runs)
    assert_allclose(model.cpds["y"].mean, [5, -5, 0], atol=0.3)
    assert np.array_equal(model.cpds["state"].table > 0, np.eye(3) + np.eye(3, k=1) > 0)
    assert np.count_nonzero(pgm.left_to_right_hmm(5, jump=2).cpds["state"].table, axis=1).tolist() == [
        3,
        3,
        3,
        2,
        1,
    ]


def test_a_factorial_model_parts_two_sources():
    slow, quick = {"initial": START, "table": MOVES}, {"initial": START, "table": [[0.6, 0.4], [0.4, 0.6]]}
    model = pgm.factorial_hmm({"fridge": 2, "kettle": 2}, "gaussian")
    truth = model.with_nodes(
        {"fridge": slow, "kettle": quick, "y": {"mean": [[0, 3], [8, 11]], "variance": 0.3}}
    )
    y = pgm.sample(truth, 600, seed=0)[["y"]]
    assert pgm.score(fitted(model, y), y)[0] > pgm.score(truth, y)[0]


def test_bic_finds_the_number_of_states():
    counts = drawn({"rate": [7, 1]}, 400)
    compared = pgm.compare_states(pgm.blank_hmm(5, "poisson"), counts, range(1, 4), restarts=3)
    assert compared.best is compared.fits[2]
    assert compared.table["free_parameters"].tolist() == [1, 5, 11]
    alone = stats.poisson.logpmf(counts["y"], counts["y"].mean()).sum()
    assert compared.table.loc[1, "bic"] == pytest.approx(-2 * alone + np.log(400))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: pgm.hmm([[1], [1, 2]], MOVES, MOVES), "rows of 'start' differ in length"),
        (lambda: pgm.blank_hmm(2, observed=["y"]), "observed is the emission's name"),
        (lambda: pgm.state_space(1, 1, "ful"), "transition_covariance is numbers, or one of"),
        (lambda: pgm.state_space(1, 1, fixed=3), "unknown argument 3"),
    ],
)
def test_a_builder_names_a_malformed_argument(build, message):
    with pytest.raises(pgm.ModelError, match=message):
        build()
