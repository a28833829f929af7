"""Structure learning from raw tables: kinds of column, bins, smoothing, gaps, knowledge and sequences."""

import itertools
import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from commands import run_pgm
from numpy.testing import assert_allclose
from scipy.special import xlogy

import pgm_engine as pgm
from pgm_engine.data.labels import Vocabulary
from pgm_engine.data.reader import Reader
from pgm_engine.learning.structure.completion import completed
from pgm_engine.learning.structure.discretise import _predictive_cuts

CHAIN = {"g": (), "x": ("g",), "y": ("x",)}
PANEL = {"sequence": "who", "time": "when"}


def mixed(n=300, seed=0):
    rng = np.random.default_rng(seed)
    g = rng.choice(list("abc"), n)
    x = rng.normal(size=n) + 3 * (g == "a")
    return pd.DataFrame({"g": g, "x": x, "y": 2 * x + rng.normal(size=n)})


def with_gaps(frame, share, columns="gxy"):
    lost = np.random.default_rng(1).random(frame.shape) < share
    return frame.mask(lost & frame.columns.isin(list(columns)))


def panel(sequences=60, steps=15):
    rng, rows = np.random.default_rng(0), []
    for who in range(sequences):
        g, x = rng.integers(2), rng.normal()
        for when in range(steps):
            y, g = rng.normal(x, 0.5), g ^ (rng.random() < 0.1)
            x = rng.normal(0.7 * x + 2 * g)
            rows.append((who, when, "uv"[g], x, y))
    return pd.DataFrame(rows, columns=["who", "when", "g", "x", "y"])


def learn(frame, **options):
    return pgm.learn_structure(frame, restarts=3, **options)


def links(found):
    return {"".join(sorted(arc)) for arc in found.model.graph.edges}


# Kinds


@pytest.mark.parametrize("saved", [False, True])
def test_each_column_is_taken_for_what_it_is(saved, tmp_path):
    rng, n = np.random.default_rng(0), 300
    frame = mixed().assign(
        age=rng.integers(18, 90, n),
        rating=rng.integers(1, 6, n),
        dose=rng.choice([0.5, 1.5], n),
        zip=rng.choice(np.arange(10_000, 10_030), n),
        ward=rng.choice([f"{k:03}" for k in range(30)], n),
        doubtful=["?", *rng.normal(size=n - 1).astype(str)],
        rare=[0.3, 1.7, 2.2, *[None] * (n - 3)],
        same=1.5,
        empty=None,
        spare=range(n),
    )
    frame.to_csv(tmp_path / "rows.csv", index=False)
    found = learn(tmp_path / "rows.csv" if saved else frame, ignore="spare")
    expected = {"measurement": "x y age doubtful rare", "category": "g rating dose zip ward same"}
    expected["ignored"] = "empty spare"
    assert found.kinds == {name: kind for kind, names in expected.items() for name in names.split()}
    assert {v for v, node in found.model.nodes.items() if not node.discrete} == {
        *expected["measurement"].split()
    }
    assert "measurements: 'x', 'y', 'age'" in repr(found) and found.blanked == {"?": 1}


def test_kinds_override_the_guess():
    frame = mixed().assign(rating=np.arange(300) % 5, size=np.arange(300) % 40 / 4, row=range(300))
    kinds = {"rating": "measurement", "size": "category", "row": "measurement", "x": "ignored", "y": "binned"}
    found = learn(frame, kinds=kinds)
    assert found.kinds == {"g": "category", **kinds}
    sizes = {name: len(states) for name, states in found.model.states.items()}
    assert sizes == {"g": 3, "y": len(found.model.nodes["y"].cuts) + 1, "rating": 0, "size": 40, "row": 0}


def test_one_message_names_every_unusable_column():
    frame = mixed().assign(
        case=np.arange(300)[::-1] + 1000,
        patient_id=np.arange(300) // 3,
        name=[f"p{k}" for k in range(300)],
        account=10**18 + 7919 * np.arange(300),
        day=pd.date_range("2020", periods=100).repeat(3),
        note=[f"said that day {k % 40} went well" for k in range(300)],
        lab=["?", *map(str, np.arange(298) / 7), "<5"],
    )
    with pytest.raises(pgm.DataError) as refusal:
        learn(frame)
    for part in "'<5' among its numbers, at row 299", "missing=['<5', '?']", f"ignore={list(frame)[3:]}":
        assert part in str(refusal.value)
    assert learn(frame, ignore=list(frame)[3:9], missing="<5").kinds["lab"] == "measurement"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kinds": {"x": "number"}}, "the kind of 'x' is 'category'"),
        ({"kinds": ["x"]}, "mapping by column"),
        ({"kinds": {"q": "category"}}, "unknown column 'q'"),
        ({"kinds": {"g": "measurement"}}, "row 0: 'g' takes numbers"),
        ({"kinds": {"x": "category"}, "bins": {"x": 3}}, "bins cuts 'x'"),
        ({"bins": 1}, "from 2 to 100"),
        ({"bins": {"x": "many"}}, "from 2 to 100"),
        ({"bins": {"x": [2, 1]}}, "the cuts must rise"),
        ({"tiers": [["x"], ["y", "x"]]}, "'x' is in two tiers"),
        ({"tiers": "xy"}, "list of lists"),
        (
            {"tiers": ["x", "y"], "required": [("y", "x")]},
            "y -> x is required, and points to an earlier tier",
        ),
        ({"required": [("x", "g")], "kinds": {"x": "measurement"}}, "unless it is binned"),
        ({"start": [("x", "y"), ("y", "x")]}, "starting arcs form a cycle"),
        ({"start": [("g", "y"), ("x", "y")], "max_parents": 1}, "'y' starts with the parents"),
        ({"lengths": [1] * 300}, "two steps in a row"),
        ({"lengths": [300], "method": "chow_liu"}, "these are sequences"),
        ({"lengths": [300], "required": [("x", "y@t-1")]}, "earlier tier or step"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(pgm.PGMError, match=message):
        learn(mixed(), **options)


# The numbers


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("frame", "reading"),
    [
        (mixed(), {}),
        (mixed().assign(x=lambda own: own.x + 1e9, y=lambda own: own.y * 1e-9), {}),
        (mixed().assign(done=["x", "g", None] * 100), {"interventions": "done"}),
        (panel(), PANEL),
    ],
    ids=["plain", "far", "experiment", "panel"],
)
def test_the_closed_forms_are_what_em_finds(frame, reading, weighted):
    if weighted:
        frame, reading = frame.assign(w=1 + np.arange(len(frame)) // 15 % 3), reading | {"weights": "w"}
    found = learn(frame, required=[("g", "y"), ("x", "y")], **reading)
    assert found.bic == pytest.approx(pgm.fit(found.model, frame, fresh=True, **reading).bic, abs=1e-3)
    # Under the smoothing's priors, EM must stay where it starts.
    problem = found.optimum.problem(found.optimum.source.plan(None))
    for key, cpd in found.optimum.cpds.items():
        after = cpd.refit(found.optimum.statistics[key], problem.priors[key])
        for name, values in cpd.parameters.items():
            assert_allclose(after.parameters[name], values, rtol=1e-6)
    assert problem.expect(found.optimum.cpds)[0] == pytest.approx(found.log_likelihood)
    assert pgm.from_dict(pgm.to_dict(found.model)) == pickle.loads(pickle.dumps(found)).model


def test_smoothing_leaves_well_known_groups_alone():
    rng, g = np.random.default_rng(0), np.arange(4000) % 2
    frame = pd.DataFrame({"g": g, "x": rng.normal(1000 * g, 0.01 + 5 * g)})
    cpd, groups = learn(frame).model.cpds["x"], frame.groupby("g")["x"]
    assert_allclose(cpd.mean, groups.mean(), atol=1e-4)
    assert_allclose(cpd.variance, groups.var(), rtol=0.02)


def test_a_group_of_one_row_or_none_rules_out_no_new_row():
    frame, new = mixed(), mixed(seed=1).assign(g="z", h="q")
    frame["h"] = np.where(frame.index < 150, "p", "q")
    frame.loc[0, "g"] = "z"
    found = learn(frame, required=[("g", "x"), ("g", "y"), ("h", "y"), ("x", "y")])
    assert found.unreached["y"] == [{"g": "z", "h": "q"}] and np.isfinite(found.bic)
    assert min(pgm.score(found.model, rows).min() for rows in (new, new.assign(h="p"))) > -25


@pytest.mark.parametrize("gaps", [0, 0.1])
def test_twins_and_constants_give_a_usable_model(gaps):
    frame, new = (mixed(seed=seed).assign(x2=lambda own: own.x, c=7.5, k="k") for seed in (0, 1))
    found = learn(with_gaps(frame, gaps), kinds={"c": "measurement"})
    assert "xx2" in links(found) and not found.model.graph.degree("c") + found.model.graph.degree("k")
    assert np.isfinite(found.bic) and pgm.score(found.model, new).min() > 0


def test_more_columns_than_rows_still_predict():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(220, 2)) @ rng.normal(size=(2, 40)) + 0.3 * rng.normal(size=(220, 40))
    linked, apart = (pgm.score(learn(rows[:20], max_parents=k).model, rows[20:]).mean() for k in (None, 0))
    assert linked > apart + 20


def test_few_rows_with_rare_outliers_predict_better_than_no_arcs_and_keep_a_copy_tight():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(600, 24)) * np.where(rng.random((600, 1)) < 0.1, 1.5, 0.2)
    rows = rng.normal(size=(600, 3)) @ rng.normal(size=(3, 24)) + noise
    for short in np.split(rows[:100], 4):
        linked, apart = (pgm.score(learn(short, max_parents=k).model, rows[100:]).mean() for k in (None, 0))
        assert linked > apart + 3
    copied = learn(np.column_stack([short, short[:, 0]])).model
    assert pgm.query(copied, "x24", {"x0": 0})["x24"].variance < 1e-3 * short[:, 0].var()


def test_a_prior_replaces_the_smoothing_of_its_own_family():
    frame = mixed()
    plain, smoothed = learn(frame, prior=pgm.Dirichlet(1)), learn(frame)
    assert_allclose(plain.model.cpds["g"].table, frame["g"].value_counts(normalize=True).sort_index())
    assert_allclose(plain.model.cpds["x"].variance, smoothed.model.cpds["x"].variance)
    assert plain.bic == smoothed.bic


# Bins


def test_bins_are_even_keep_ties_together_and_take_any_later_number():
    frame = mixed().assign(amount=lambda own: np.where(own.index % 3, 0, np.exp(own.x)))
    model = learn(frame, bins=3).model
    sizes = {v: np.bincount(np.searchsorted(model.nodes[v].cuts, frame[v], "right")) for v in ("x", "amount")}
    assert sizes["x"].tolist() == [100] * 3 and sizes["amount"].tolist() == [200, 50, 50]
    far, near = (pgm.predict_proba(model, {"x": [x]}, "g") for x in (1e9, frame["x"].max()))
    assert_allclose(far, near)


def test_bins_by_column_leave_the_others_gaussian():
    found = learn(mixed(), bins={"x": [0, 1.5]})
    assert found.model.nodes["x"].cuts == (0, 1.5) and found.kinds["y"] == "measurement"


def test_auto_cuts_where_the_dependence_is():
    rng = np.random.default_rng(0)
    x, noise = rng.random((2, 3000))
    ill = rng.random(3000) < np.where((x < 0.1) | (x > 0.8), 0.8, 0.1)
    nodes = learn(
        with_gaps(pd.DataFrame({"x": x, "noise": noise, "ill": ill}), 0.05), bins="auto"
    ).model.nodes
    assert_allclose(nodes["x"].cuts, [0.1, 0.8], atol=0.015)
    assert_allclose(nodes["noise"].cuts, [0.5], atol=0.03)


def test_auto_cuts_seldom_follow_noise():
    rng, even = np.random.default_rng(0), np.ones(200)
    pairs = ((rng.permutation(200).astype(float), rng.integers(3, size=200)) for _ in range(300))
    assert sum(abs(_predictive_cuts(x, even, [other], 4)[0] - 100) > 1 for x, other in pairs) <= 3


@pytest.mark.parametrize("seed", range(4))
def test_auto_cuts_are_the_best_of_all(seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(9, size=600)
    other = (rng.random(600) < rng.random(9)[x]).astype(int)

    def bic(cuts):
        n = pd.crosstab(np.searchsorted(cuts, x, "right"), other).to_numpy()
        return xlogy(n, n / n.sum(axis=1, keepdims=True)).sum() - len(n) * (np.log(600) / 2 + np.log(10))

    best = max(bic(cuts) for size in (1, 2, 3) for cuts in itertools.combinations(range(1, 9), size))
    assert bic(_predictive_cuts(x.astype(float), np.ones(600), [other], 4)) == pytest.approx(best)


# Knowledge


def test_tiers_bin_a_measurement_that_comes_before_a_category():
    found = learn(mixed(), tiers=["x", ["g", "y"]])
    assert found.kinds == {"g": "category", "x": "binned", "y": "measurement"}
    assert found.model.parents["g"] == ("x",) and not found.model.parents["x"]
    assert learn(mixed()[["x", "y"]], tiers=["y", "x"]).model.parents["x"] == ("y",)


def test_a_climb_sets_out_from_the_start():
    frame, plain = mixed()[["x", "y"]], {"tabu": 0, "restarts": 1}
    for arc in ("x", "y"), ("y", "x"):
        model = pgm.learn_structure(frame, start=[arc], **plain).model
        for start in model, nx.DiGraph([arc]):
            assert list(pgm.learn_structure(frame, start=start, **plain).model.graph.edges) == [arc]


@pytest.mark.parametrize("gaps", [0, 0.2])
@pytest.mark.parametrize("order", ["xy", "yx"])
def test_an_experiment_orients_an_arc(order, gaps):
    rng, (cause, effect) = np.random.default_rng(0), order
    frame = pd.DataFrame({cause: rng.normal(size=400)}).assign(done=[effect, "none"] * 200)
    frame[effect] = rng.normal(np.where(frame["done"] == effect, 0, frame[cause]))
    found = learn(with_gaps(frame, gaps, cause).sort_index(axis=1), interventions="done")
    assert list(found.model.graph.edges) == [(cause, effect)]


# Gaps


def test_completed_rows_are_draws_from_the_posterior():
    model, cases = learn(mixed()).model, [{"y": 3.0}, {"g": "a", "y": 1.0}, {"x": 1.5}]
    data = Reader(pd.DataFrame(cases * 100), model.nodes).code(model.derived(Vocabulary))
    rows, origins = completed(model, data, np.random.default_rng(0), None)
    assert_allclose(np.bincount(origins, rows.weights), 1)
    for k, case in enumerate(cases):
        own = rows.take(np.flatnonzero(origins % 3 == k))
        for name in set(model.nodes) - set(case):
            exact = pgm.query(model, name, case)[name]
            if name == "g":
                assert_allclose(np.bincount(own.column(name)) / len(own), list(exact.values()), atol=0.03)
            else:
                drawn = own.values[name]
                assert_allclose([drawn.mean(), drawn.var()], [exact.mean, exact.variance], atol=0.06)


def test_structural_em_finds_a_mixed_chain():
    frame = with_gaps(mixed(600), 0.25)
    found = learn(frame)
    assert found.model.parents == CHAIN
    assert found.log_likelihood == pytest.approx(pgm.score(found.model, frame).sum())
    assert found.bic == pytest.approx(pgm.fit(found.model, frame, fresh=True).bic, abs=0.05)


# Sequences


@pytest.mark.parametrize(("gappy", "approximate"), [("", False), ("g", False), ("gx", True)])
def test_arcs_within_and_between_steps(gappy, approximate):
    found = learn(with_gaps(panel(), 0.1, gappy).sample(frac=1, random_state=0), **PANEL)
    assert found.model.parents == {"g": ("g@t-1",), "x": ("g", "x@t-1"), "y": ("x@t-1",)}
    assert_allclose(found.model.cpds["x"].coefficients["x@t-1"], 0.7, atol=0.06)
    assert found.approximate == approximate and len(pgm.sample(found.model, 5)) == 5
    assert pickle.loads(pickle.dumps(found)).bic == found.bic


def test_uneven_visits_are_not_learned_from_the_one_closest_pair():
    frame = panel().assign(when=lambda rows: 30 * rows["when"])
    frame.loc[1, "when"] = 1
    with pytest.raises(pgm.DataError, match=r"only 1 of 840 pairs.*longer step"):
        learn(frame, **PANEL)
    assert learn(frame.drop(index=1), **PANEL).model.parents["g"] == ("g@t-1",)


@pytest.mark.parametrize("gappy", ["", "gxy"])
def test_a_measurement_that_drives_a_category_at_the_next_step_is_binned(gappy):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 1000))
    frame = with_gaps(pd.DataFrame({"g": rng.normal(np.roll(x, 1)) > 1, "x": x, "y": y}), 0.05, gappy)
    found = learn(frame, lengths=[1000])
    assert found.model.parents == {"g": ("x@t-1",), "x": (), "y": ()} and found.kinds["y"] == "measurement"
    assert len(found.model.nodes["x"].cuts) > 1  # more than the median, at which noise is cut
    for option in {"kinds": {"x": "measurement"}}, {"forbidden": [("x@t-1", "g")]}:
        assert learn(frame, lengths=[1000], **option).kinds["x"] == "measurement"


def test_no_arc_leaps_from_one_sequence_to_the_next():
    ends = np.random.default_rng(0).integers(2, size=501)
    frame = pd.DataFrame({"a": np.column_stack([ends[:-1], ends[1:]]).ravel()})
    assert learn(frame, lengths=[2] * 500).model.parents["a"] == ()
    assert learn(frame, lengths=[1000]).model.parents["a"] == ("a@t-1",)


# The shell


def test_the_shell_takes_a_raw_file_to_a_model_that_predicts(tmp_path, capsys):
    rows, saved = tmp_path / "rows.csv", tmp_path / "net.yaml"
    with_gaps(mixed(), 0.05).assign(id=range(300)).to_csv(rows, index=False)
    status, _, message = run_pgm(capsys, "learn-structure", rows)
    assert status and "--ignore id" in message
    words = ["--kinds", "id=ignored", "--bins", "x=0,1.5", "--tier", "g,x", "--tier", "y", "--restarts", 2]
    status, _, message = run_pgm(capsys, "learn-structure", rows, *words, "-o", saved)
    assert not status and "measurements: 'y'\nbinned: 'x'\nignored: 'id'" in message
    assert pgm.load(saved).nodes["x"].cuts == (0, 1.5) and "x" in pgm.load(saved).parents["y"]
    status, printed, _ = run_pgm(capsys, "predict", saved, rows, "g")
    assert not status and len(printed.splitlines()) == 301
