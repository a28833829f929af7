"""With default settings, `fit` gives the values that counting, regression or a direct search gives."""

import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit

import pgm_engine as pgm
from pgm_engine.data.dataset import Dataset
from pgm_engine.learning import em, procedure, race
from pgm_engine.learning.steps import e_step

FORMAT_1 = Path(__file__).parents[1] / "files" / "format1"
ENGINES = ["hmm", "junction_tree"]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def table(*parents, states=2, **more):
    return {"states": range(states), "parents": parents, **more}


def gaussian(*parents, **more):
    return {"type": "gaussian", "parents": parents, **more}


def column(codes, seen=True):
    return pd.Categorical.from_codes(np.where(seen, codes, -1), range(2))


def noisy(rng, bits, share):
    return bits ^ (rng.random(len(bits)) < share)


def means_by(groups, values, seen=True):
    return [values[seen & (groups == k)].mean() for k in range(2)]


def pairs(symbols="abc"):
    """A hierarchy whose steps alternate between the states x and z."""
    pair = {"start": ["x"], "states": {"x": {"emit": True, "next": ["z"]}, "z": {"emit": True, "exit": True}}}
    machines = {"text": {"states": {"word": {"call": "pair", "next": ["word"]}}}, "pair": pair}
    return pgm.HierarchicalHMM(root="text", observations={"y": {"states": list(symbols)}}, machines=machines)


# Convergence


@pytest.mark.parametrize("engine", [None, *ENGINES])
def test_a_chain_of_mostly_empty_columns_gets_its_plain_counts(rng, engine):
    a, seen = rng.integers(2, size=20_000), rng.random(20_000) < 0.005
    b = noisy(rng, a, 0.1)
    c, level, count = noisy(rng, b, 0.2), rng.normal(10 * b), rng.poisson(3 + 5 * a)
    nodes = {"b": table("a"), "c": table("b"), "level": gaussian("b")}
    nodes["count"] = {"type": "poisson", "parents": ["a"]}
    model = (
        pgm.DynamicNetwork({"a": table("a@t-1")} | nodes) if engine else pgm.Network({"a": table()} | nodes)
    )
    rows = {"a": a, "b": column(b, seen), "c": column(c, seen)}
    rows |= {"level": np.where(seen, level, np.nan), "count": np.where(seen, count, np.nan)}
    fit = pgm.fit(model, rows, engine=engine or "auto")
    cpds = fit.model.cpds
    assert fit.converged and fit.iterations <= 3
    assert_allclose(
        [cpds["b"].table[:, 1], cpds["c"].table[:, 1], cpds["level"].mean, cpds["count"].rate],
        [means_by(a, b, seen), means_by(b, c, seen), means_by(b, level, seen), means_by(a, count, seen)],
    )


def test_slow_em_ends_where_a_direct_search_does(rng):
    a, seen = rng.integers(2, size=30_000), np.arange(30_000) < 60
    b = noisy(rng, a, 0.25)
    c = noisy(rng, b, 0.2)
    cells, counts = np.unique([a, np.where(seen, b, 2), c], axis=1, return_counts=True)

    def loss(logits):
        p_a, p_b, p_c = (np.column_stack([1 - p, p]) for p in np.split(expit(logits), [1, 3]))
        joint = np.einsum("a,ab,bc->abc", p_a[0], p_b, p_c)
        return -counts @ np.log(np.hstack([joint, joint.sum(axis=1, keepdims=True)])[tuple(cells)])

    best = minimize(loss, [0, -1, 1, -1, 1], method="Nelder-Mead", options={"fatol": 1e-8, "maxfev": 9999})
    net = pgm.Network({"a": table(), "b": table("a"), "c": table("b")})
    fit = pgm.fit(net, {"a": a, "b": column(b, seen), "c": c})
    assert fit.converged and fit.log_likelihood == pytest.approx(-best.fun, abs=1e-3)
    assert_allclose([fit.model.cpds[v].table[:, 1] for v in "bc"], expit(best.x[1:]).reshape(2, 2), atol=3e-3)


def test_a_mostly_empty_coordinate_gets_its_regression_estimate_whatever_the_weights_sum_to(rng):
    x = rng.normal(size=30_000)
    y = np.where(np.arange(len(x)) < 50, rng.normal(5 + 2 * x), np.nan)
    net = pgm.Network({"v": gaussian(columns=["x", "y"])})
    plain, shares = (pgm.fit(net, {"x": x, "y": y}, weights=w) for w in (None, np.full(len(x), 1 / len(x))))
    expected = np.polyval(np.polyfit(x[:50], y[:50], 1), x.mean())
    assert_allclose([fit.model.cpds["v"].mean[1] for fit in (plain, shares)], expected, atol=1e-3)
    assert shares.bic == pytest.approx(plain.bic) and shares.iterations == plain.iterations


def test_with_no_tolerance_the_updates_are_plain():
    """Half of the rows say nothing of a, so each update halves the distance to its counts."""
    net = pgm.Network({"a": table(table=[0.9, 0.1]), "b": table("a", table=[[0.5, 0.5]] * 2, fixed=True)})
    fit = pgm.fit(net, {"a": [1, 1, 0, None, None, None], "b": [0] * 6}, tol=0, max_iter=6)
    assert fit.model.cpds["a"].table[1] == pytest.approx(2 / 3 - (2 / 3 - 0.1) / 2**6)


def test_a_falling_objective_is_not_convergence(monkeypatch):
    net = pgm.Network({"a": table(table=[0.5, 0.5])})
    monkeypatch.setattr(em, "maximise", lambda *_: {"a": net.cpds["a"].replace(table=[0.99, 0.01])})
    fit = pgm.fit(net, {"a": [0, 1, 1]})
    assert fit.fell and not fit.converged and "fell" in repr(fit) and fit.model == net


def test_a_step_that_overshoots_is_shortened_beside_one_that_goes_far():
    """The regression's first step is too long, and the beta's concentration rightly grows 200-fold."""
    angle = {"mean": -2.87, "concentration": 0.5, "coefficients": {"x": 0.3}}
    nodes = {"x": {"input": True}, "angle": {"type": "von_mises", "parents": ["x"], **angle}}
    net = pgm.Network(nodes | {"share": {"type": "beta", "mean": 0.44, "concentration": 6.5}})
    rows = {"x": [0.851, 0.619, 0.646, 0.212], "angle": [-2.919, 2.933, 2.949, 0.492]}
    fit = pgm.fit(net, rows | {"share": [None, 0.619, 0.646, None]})
    assert fit.converged and fit.model.cpds["share"].mean == pytest.approx(0.6325, abs=1e-3)


# Variances


def test_a_tied_mean_converges_under_covariances_that_are_nearly_singular():
    """Mixing the columns changes the maximum only by the determinant, and leaves few digits."""
    rng = np.random.default_rng(1)
    k, mixing = np.arange(300) % 2, rng.normal(size=(3, 3)) * [1, 1, 2e-5]
    z = rng.normal(size=(300, 3)) * np.where(k[:, None], [1, 2, 3], 1)
    net = pgm.Network({"k": table(), "v": gaussian("k", columns=list("abc"), tied=["mean"])})
    plain, mixed = (pgm.fit(net, dict(zip("abc", x, strict=True), k=k)) for x in (z.T, mixing @ z.T))
    expected = plain.log_likelihood - 300 * np.linalg.slogdet(mixing)[1]
    assert mixed.converged and mixed.log_likelihood == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("hidden", [False, True])
@pytest.mark.parametrize("form", ["diagonal", "full"])
@pytest.mark.parametrize(
    "groups", [(2, 0.05, 900, 300), (1, 1e-6, 5e6, 1e6), (0, 1, 1e9, 1e-3), (0, 1e-12, 9, 1)]
)
def test_groups_keep_their_own_variances_at_any_scale(rng, groups, form, hidden):
    k = np.repeat([0, 1], 100)
    x = rng.normal(np.take(groups, 2 * k), np.take(groups, 2 * k + 1))
    net = pgm.Network({"k": table(hidden=hidden), "v": gaussian("k", columns=["x", "y"], covariance=form)})
    fit = pgm.fit(net, {"x": x, "y": rng.normal(size=200)} | ({} if hidden else {"k": k}))
    assert fit.converged and not fit.degenerate
    assert_allclose(
        fit.model.cpds["v"].location_and_scale()[1][:, 0], x.reshape(2, -1).std(axis=1), rtol=1e-3
    )


def test_a_group_too_rare_to_be_sampled_keeps_its_variance(rng):
    k = (np.arange(300_000) < 12).astype(int)
    x = np.where(k, rng.normal(1, 1e-4, len(k)), rng.normal(5000, 1000, len(k)))
    fit = pgm.fit(pgm.Network({"k": table(), "x": gaussian("k")}), {"k": k, "x": x})
    assert fit.model.cpds["x"].variance[1] == pytest.approx(x[:12].var(), rel=1e-6, abs=0)


@pytest.mark.parametrize("seed", range(6))
def test_a_covariance_that_collapses_slowly_never_lowers_the_objective(seed):
    rng = np.random.default_rng(seed)
    values = np.where(rng.random((12, 3)) < 0.3, np.nan, rng.normal(size=(12, 3)))
    net = pgm.Network({"k": table(states=3), "v": gaussian("k", columns=list("abc"))})
    fit = pgm.fit(net, pd.DataFrame(values, columns=list("abc")).assign(k=np.arange(12) % 3))
    assert fit.degenerate == ("v",) and not fit.fell and np.diff(fit.trace).min() > -1e-7


def test_a_sound_fit_beats_one_that_collapses_onto_ties(rng):
    x = np.concatenate([rng.normal(0, 1, 150), rng.normal(6, 1, 150), np.full(20, 0.5)])
    blank = pgm.Network({"k": table(states=3, hidden=True), "x": gaussian("k")})
    spike = pgm.fit(blank.with_node("x", mean=[0, 0.5, 6], variance=[1, 1e-3, 1]), {"x": x}, restarts=1)
    assert spike.degenerate == ("x",) and spike.bic == spike.aic == np.inf
    sound = pgm.fit(blank, {"x": x})
    assert not sound.degenerate and sound.log_likelihood < spike.log_likelihood
    assert sound.model.cpds["x"].variance.min() > 1e-3


def test_compare_states_never_ranks_a_degenerate_fit(rng):
    x = np.append(np.zeros(60), rng.normal(8, 1, 100))
    blank = pgm.Network({"k": table(hidden=True), "x": gaussian("k")})
    compared = pgm.compare_states(blank, {"x": x}, [1, 2])
    assert compared.table["degenerate"].tolist() == [False, True] and compared.best is compared.fits[1]


def test_rounded_data_and_small_clusters_are_not_degenerate(rng):
    groups = [rng.normal(10, 0.7, 300).round(), rng.normal(30, 2, 300).round(), rng.normal(90, 1, 5)]
    net = pgm.Network({"k": table(states=3, hidden=True), "x": gaussian("k")})
    fit = pgm.fit(net, {"x": np.concatenate(groups)})
    assert not fit.degenerate
    assert_allclose(fit.model.cpds["x"].variance, [group.var() for group in groups], rtol=1e-6)


# Learned zeros


def through_a_file(model, folder):
    pgm.save(model, folder / "model.yaml")
    return pgm.load(folder / "model.yaml")


@pytest.mark.parametrize("carry", [through_a_file, lambda model, _: pickle.loads(pickle.dumps(model))])
@pytest.mark.parametrize(
    ("model", "seen", "unseen"),
    [
        (pgm.Network({"a": table(), "b": table("a")}), {"a": [0, 1], "b": [0, 1]}, {"a": [0], "b": [1]}),
        (pgm.DynamicNetwork({"a": table("a@t-1")}), {"a": [0, 0, 1, 1]}, {"a": [1, 0]}),
        (pairs(), list("abacab"), list("ca")),
    ],
    ids=["network", "dynamic", "hierarchy"],
)
def test_learned_zeros_stay_free(tmp_path, carry, model, seen, unseen):
    first = pgm.fit(model, seen)
    fitted = carry(first.model, tmp_path)
    assert pgm.score(fitted, unseen) == -np.inf
    assert pgm.fit(fitted, seen, restarts=3).bic == pytest.approx(first.bic)
    assert pgm.fit(fitted, unseen).log_likelihood == pytest.approx(0, abs=1e-6)
    assert np.isfinite(pgm.score(pgm.fit(fitted, seen, prior=pgm.Dirichlet(2)).model, unseen))


@pytest.mark.parametrize("missing", [0.01, 0.2])
def test_an_e_step_holds_no_copy_of_many_gappy_rows(missing, monkeypatch):
    rng, count, two = np.random.default_rng(0), 50_003, {"states": ["a", "b"]}
    nodes = {
        f"v{k}": two | {"parents": [f"v{k // 2}"], "table": rng.dirichlet([1, 1], 2)} for k in range(1, 60)
    }
    nodes["y"] = {"type": "gaussian", "parents": ["v0"], "mean": [0, 1], "variance": [1, 2]}
    net = pgm.Network({"v0": two | {"table": [0.4, 0.6]}, **nodes})
    codes = rng.integers(2, size=(59, count), dtype=np.int8)  # and v59 has no column
    codes[1:][rng.random((58, count)) < missing] = -1
    data = Dataset({f"v{k}": k for k in range(59)}, codes, {"y": rng.normal(size=(count, 1))}, str)
    with monkeypatch.context() as patch:
        patch.setattr("pgm_engine.learning.steps._MANY", count)
        log_likelihood, expected = e_step(net, data, "auto", None).expect(net.keyed_cpds)
    e_step(net, data, "auto", None)  # the model keeps the plans
    tracemalloc.start()
    step = e_step(net, data, "auto", None)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < codes.nbytes / 2
    total, statistics = step.expect(net.keyed_cpds)
    assert total == pytest.approx(log_likelihood, rel=1e-12)
    for name in net.nodes:
        assert_allclose(statistics[name], expected[name], rtol=1e-9)


def test_rows_with_barren_parents_count_alike_under_a_plan_of_their_own(monkeypatch):
    net = pgm.example("asia")
    frame = pgm.sample(net, 400, seed=0)
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.4)
    together = pgm.fit(net, frame, max_iter=1, tol=0)
    monkeypatch.setattr("pgm_engine.learning.steps._MANY", 0)
    apart = pgm.fit(net, frame, max_iter=1, tol=0)
    for name in net.nodes:
        assert_allclose(apart.posterior[name].alpha, together.posterior[name].alpha)


def test_an_unreached_rate_takes_its_prior():
    model = pgm.Network({"g": {"states": ["a", "b"]}, "k": {"type": "poisson", "parents": ["g"]}})
    fitted = pgm.fit(model, {"g": ["a"] * 3, "k": [1, 2, 3]}, pgm.Gamma(101, 2)).model
    assert_allclose(fitted.cpds["k"].rate, [106 / 5, 50])


def test_given_zeros_stay_structural_beside_learned_ones():
    fitted = pgm.fit(pgm.Network({"a": table(states=3, table=[0.5, 0.5, 0])}), {"a": [0, 0]}).model
    grown = fitted.with_node("b", states=[0, 1])
    refit = pgm.fit(grown, {"a": [0, 0], "b": [0, 1]}, prior=pgm.Dirichlet(2))
    assert_allclose(refit.model.cpds["a"].table, [0.75, 0.25, 0])
    assert fitted.with_node("a", table=[1, 0, 0]).cpds["a"].support.tolist() == [True, False, False]


def test_unroll_and_flatten_keep_learned_zeros_apart():
    moves = [[0.5, 0.5, 0], [0.25, 0.5, 0.25], [0.25, 0.5, 0.25]]
    model = pgm.DynamicNetwork({"a": table("a@t-1", states=3, table=moves, initial=[0.5, 0.5, 0])})
    fitted = pgm.fit(model, {"a": [0, 1, 2, 0, 1]}).model
    unrolled, flat = pgm.unroll(fitted, 2).cpds, pgm.flatten(fitted).cpds["state"]
    for first, later in [(unrolled["a@0"], unrolled["a@1"]), (flat.first, flat)]:
        assert_allclose(later.table, np.roll(np.eye(3), 1, axis=1))
        assert first.support.tolist() == [True, True, False]
        assert (later.support == (np.array(moves) > 0)).all()


@pytest.mark.parametrize("convert", [pgm.flatten, pgm.to_dbn])
def test_a_converted_hierarchy_keeps_its_learned_zeros(convert):
    states = {name: {"emit": {"y": row}, "next": ["x", "z"]} for name, row in [("x", [1, 0]), ("z", [0, 1])]}
    model = pgm.HierarchicalHMM(
        root="r", observations={"y": {"states": [0, 1]}}, machines={"r": {"states": states}}
    )
    flat = convert(pgm.fit(model, [0, 1, 0, 1]).model)
    assert pgm.score(flat, [1, 1]) == -np.inf and pgm.fit(flat, [1, 1]).log_likelihood == pytest.approx(0)


@pytest.mark.parametrize(
    "ask",
    [
        lambda model, case: pgm.query(model, "c", evidence=case),
        lambda model, case: pgm.query(model, "c", evidence=case, method="sampling"),
        lambda model, case: pgm.mpe(model, evidence=case),
        lambda model, case: pgm.sample(model, 2, evidence=case),
        lambda model, case: pgm.predict_proba(model, [case], "c"),
        lambda model, case: pgm.fit(model.with_node("b", fixed=True), [case | {"c": 0}]),
    ],
)
def test_an_error_names_prior_only_if_a_learned_zero_is_its_cause(ask):
    net = pgm.Network({"a": table(), "b": table("a", table=[[0.5, 0.5], [0, 1]]), "c": table()})
    fitted = pgm.fit(net, {"a": [0, 1], "b": [0, 1], "c": [0, 1]}).model
    with pytest.raises(pgm.ImpossibleEvidenceError, match=r"learned zero.*prior"):
        ask(fitted, {"a": 0, "b": 1})
    with pytest.raises(pgm.ImpossibleEvidenceError) as structural:
        ask(fitted, {"a": 1, "b": 0})
    assert "learned zero" not in str(structural.value)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("verb", [pgm.filter, pgm.smooth, pgm.viterbi])
def test_an_error_on_a_sequence_names_a_learned_zero(verb, engine):
    with pytest.raises(pgm.ImpossibleEvidenceError, match=r"learned zero.*prior"):
        verb(pgm.fit(pairs(), list("abacab")).model, list("bb"), engine=engine)


@pytest.mark.parametrize(
    ("name", "data", "likelihood", "free"),
    [
        ("network", {"sky": ["cloudy"], "road": ["wet"]}, 1 / 4, 3),
        ("hmm", list("ac"), 1 / 6, 3),
        ("hierarchy", list("abac"), 1 / 4, 1),
    ],
)
def test_in_format_1_every_zero_is_structural(name, data, likelihood, free):
    model = pgm.load(FORMAT_1 / f"{name}.yaml")
    assert pgm.score(model, data) == pytest.approx(np.log(likelihood))
    refit = pgm.fit(model, data, prior=pgm.Dirichlet(2))
    assert refit.free_parameters == free
    for before, after in zip(model.parameter_sets(), refit.model.parameter_sets(), strict=True):
        assert ((before.given.table == 0) == (after.given.table == 0)).all()


# Unreached rows


@pytest.mark.parametrize("share", [1, 1e-3])
def test_an_unreached_row_follows_the_parent_that_matters(rng, share):
    a, b = np.repeat([[0, 0, 1], [0, 1, 0]], 400, axis=1)
    values = {"t": noisy(rng, a, 0.1), "g": rng.normal(10 * a), "n": rng.poisson(1 + 20 * a)}
    nodes = {"a": table(), "b": table(), "t": table("b", "a"), "g": gaussian("b", "a")}
    net = pgm.Network(nodes | {"n": {"type": "poisson", "parents": ["b", "a"]}})
    fit = pgm.fit(net, {"a": a, "b": b, **values}, weights=np.full(len(a), share))
    cpds = fit.model.cpds
    backed_off = [cpds["t"].table[1, 1, 1], cpds["g"].mean[1, 1], cpds["n"].rate[1, 1]]
    assert_allclose(backed_off, [x[a == 1].mean() for x in values.values()], rtol=0.01)
    assert fit.unreached["g"] == [{"b": "1", "a": "1"}] and "no data reached 3 rows" in repr(fit)


# Learned structures


@pytest.mark.parametrize(
    "options", [{"restarts": 3}, {"method": "chow_liu"}, {"method": "tan", "target": "lung"}]
)
def test_a_learned_network_is_smoothed_and_its_bic_is_the_graphs(options):
    rows = pgm.sample(pgm.example("asia"), 1000, seed=0)
    learned = pgm.learn_structure(rows, **options)
    assert min(cpd.table.min() for cpd in learned.model.cpds.values()) > 0
    plain = pgm.fit(learned.model, rows, fresh=True)
    assert min(cpd.table.min() for cpd in plain.model.cpds.values()) == 0
    assert learned.bic == pytest.approx(plain.bic)


def test_equal_shares_learn_the_graph_that_plain_rows_do():
    rows = pgm.sample(pgm.example("asia"), 2000, seed=0)
    plain, shares = (
        pgm.learn_structure(rows, weights=w, restarts=3) for w in (None, np.full(2000, 1 / 2000))
    )
    assert shares.bic == pytest.approx(plain.bic)
    assert shares.model.graph.number_of_edges() == plain.model.graph.number_of_edges() < 12


# Starts


def test_a_complete_model_starts_as_given_though_two_states_emit_alike(rng):
    model = pgm.hmm(
        [1, 0, 0], 0.5 * (np.eye(3) + np.roll(np.eye(3), 1, axis=1)), [[0.2, 0.8], [0.2, 0.8], [0.9, 0.1]]
    )
    y = rng.integers(2, size=100)
    fit = pgm.fit(model, y)
    assert len(fit.starts) == 1 and fit.trace[0] == pytest.approx(pgm.score(model, y).sum())


def test_a_state_that_only_exits_gets_no_moves():
    assert pgm.fit(pairs("ab"), list("abbbabba")).free_parameters == 2


@pytest.mark.parametrize(("states", "sequences", "length"), [(5, 1, 200), (8, 10, 10), (10, 5, 100)])
def test_a_left_to_right_model_finds_the_optimum_near_the_truth(states, sequences, length):
    rng = np.random.default_rng(2)  # the starts alone miss the last case's optimum by 60
    means = 4.0 * rng.permutation(states)
    stays = 1 + rng.multinomial(length - states, rng.dirichlet(np.full(states, 2), sequences))
    y, lengths = rng.normal(np.repeat(np.tile(means, sequences), stays.ravel())), [length] * sequences
    blank = pgm.left_to_right_hmm(states, "gaussian")
    informed = pgm.fit(blank.with_node("y", mean=means, variance=np.ones(states)), y, lengths=lengths)
    assert pgm.fit(blank, y, lengths=lengths).log_likelihood > informed.log_likelihood - 0.01


def test_moves_find_an_optimum_that_the_starts_miss():
    truth = pgm.hmm(np.eye(4)[0], 0.8 * np.eye(4) + 0.05, {"rate": [10, 14, 20, 30]})
    y, blank = pgm.sample(truth, 120, seed=6)["y"].to_numpy(), pgm.blank_hmm(4, "poisson")
    assert pgm.fit(blank, y).log_likelihood > pgm.fit(blank, y, restarts=16).log_likelihood + 0.1


def test_two_states_on_a_short_series_get_past_an_optimum_that_the_starts_agree_on():
    moves = [[0.94, 0.03, 0.03], [0.04, 0.91, 0.05], [0, 0.19, 0.81]]
    y = pgm.sample(pgm.hmm([1, 0, 0], moves, {"rate": [13, 20, 30]}), 100, seed=23)["y"].to_numpy()
    blank = pgm.blank_hmm(2, "gaussian")
    assert pgm.fit(blank, y).log_likelihood > pgm.fit(blank, y, restarts=16).log_likelihood + 1


def test_a_large_left_to_right_fit_makes_moves_while_its_starts_disagree(monkeypatch):
    monkeypatch.setattr(procedure, "_SMALL", 0)
    rng = np.random.default_rng(4)
    means, stays = 4.0 * rng.permutation(10), 1 + rng.multinomial(90, rng.dirichlet(np.full(10, 2), 5))
    y = rng.normal(np.repeat(np.tile(means, 5), stays.ravel())).reshape(5, 100, 1)
    blank = pgm.left_to_right_hmm(10, "gaussian")
    assert pgm.fit(blank, y).log_likelihood > pgm.fit(blank, y, restarts=16).log_likelihood + 10


def visits(rng, patients, states):
    """Visits are months apart, but for two on successive days, which make a step one day."""
    days = rng.integers(60, 180, (patients, 6))
    days[0, 1] = 1
    stage = np.cumsum(rng.random(days.shape) < 0.2, axis=1) + np.arange(patients)[:, None]
    ids = np.repeat(range(patients), 6)
    return pd.DataFrame({"id": ids, "day": days.cumsum(axis=1).ravel(), "stage": stage.ravel() % states})


def test_a_chain_that_is_seen_once_in_many_steps_ends_where_a_direct_search_does(rng):
    rows = visits(rng, 30, 2)
    days, stages = (rows[name].to_numpy().reshape(30, 6) for name in ("day", "stage"))

    def loss(logits):
        a, b = expit(logits)  # the powers of a 2 x 2 matrix have a closed form
        moved = np.where(stages[:, :-1], b, a) / (a + b) * (1 - (1 - a - b) ** np.diff(days))
        return -np.log(np.where(np.diff(stages), moved, 1 - moved)).sum()

    best = minimize(loss, [-6, -6], method="Nelder-Mead")
    fit = pgm.fit(pgm.DynamicNetwork({"stage": table("stage@t-1")}), rows, sequence="id", time="day")
    firsts = np.bincount(stages[:, 0])
    assert fit.log_likelihood == pytest.approx(firsts @ np.log(firsts / 30) - best.fun, abs=1e-3)


def test_starts_and_moves_suit_a_chain_that_is_seen_once_in_many_steps(rng, monkeypatch):
    rows = visits(rng, 30, 3).assign(age=np.repeat(rng.normal(size=30), 6))
    rows["y"] = rng.normal(9 * rows.pop("stage"))
    nodes = {"age": {"input": True, "static": True}, "s": table("s@t-1", states=3, hidden=True)}
    model = pgm.DynamicNetwork(nodes | {"y": gaussian("s", "age")})
    tables = []

    def shake(self, move, rounds):
        tables.extend(move(self.best.point, {}, idle)["s"].table for idle in range(2))

    monkeypatch.setattr(race.Race, "shake", shake)
    monkeypatch.setattr(race.Race, "agreed", False)
    monkeypatch.setattr(procedure, "DEFAULT_STARTS", 2)
    start = pgm.fit(model, rows, sequence="id", time="day", restarts=1, max_iter=0).model.cpds
    pgm.fit(model, rows, sequence="id", time="day")
    assert len(tables) == 2 and min(x.diagonal().min() for x in [*tables, start["s"].table]) > 0.99
    assert_allclose(start["y"].mean, [0, 9, 18], atol=1)


def test_a_large_fit_makes_no_moves_once_its_starts_agree(rng, monkeypatch):
    evaluations, evaluate = [], em.evaluate
    monkeypatch.setattr(em, "evaluate", lambda *given: evaluations.append(1) or evaluate(*given))
    net = pgm.Network({"k": table(states=3, hidden=True), "x": gaussian("k")})
    rows = {"x": rng.normal(9 * rng.integers(3, size=5000))}
    pgm.fit(net, rows)
    by_default = len(evaluations)
    pgm.fit(net, rows, restarts=16)
    assert len(evaluations) == 2 * by_default


def test_sorting_hidden_states_keeps_the_likelihood_where_they_act_two_steps_later():
    rng, labels = np.random.default_rng(0), np.array(["p", "q"])
    shown = rng.integers(2, size=200)
    hidden = shown ^ (rng.random(200) < 0.1)
    data = {"s": labels[shown], "y": rng.normal(size=200) + 6 * (np.roll(hidden, 2) ^ shown)}
    child = {"type": "gaussian", "parents": ["s", "h@t-2"], "initial": {}}
    nodes = {"s": {}, "h": {"states": labels, "hidden": True, "parents": ["s"]}, "y": child}
    fitted = pgm.fit(pgm.DynamicNetwork(nodes), data)
    assert pgm.score(fitted.model, data)[0] == pytest.approx(fitted.log_likelihood)


def test_barren_steps_are_left_out_beside_a_table_with_a_numeric_parent():
    nodes = {
        "dose": {"type": "gaussian", "mean": 0, "variance": 1},
        "alert": {
            "states": ["n", "y"],
            "parents": ["dose"],
            "table": [0.6, 0.4],
            "coefficients": {"dose": [0, 1]},
        },
        "mood": {
            "states": ["a", "b"],
            "parents": ["mood@t-1"],
            "table": [[0.7, 0.3], [0.2, 0.8]],
            "initial": [0.5, 0.5],
        },
    }
    model = pgm.from_dict({"kind": "dynamic", "nodes": nodes})
    data = pgm.sample(model, 4, sequences=200, seed=0).reset_index()
    data["mood"] = data["mood"].where(np.arange(len(data)) % 4 < 2)
    moods = data["mood"].astype(object).to_numpy().reshape(-1, 4)
    shares = pd.crosstab(moods[:, 0], moods[:, 1], normalize="index")
    fitted = pgm.fit(model, data[list(nodes)], lengths=[4] * 200, max_iter=1, restarts=1).model
    np.testing.assert_allclose(fitted.cpds["mood"].table, shares)
