"""Noisy-OR and noisy-MAX, against the same networks with tables that are worked out here by enumeration."""

import copy
import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from networks import CASES
from numpy.testing import assert_allclose

import pgm_engine as pgm
from pgm_engine.lowering import factors

YES_NO = ["yes", "no"]


def labels(count):
    return [f"s{k}" for k in range(count)]


def row(rng, count, zeros=0.0):
    weights = rng.random(count) * (rng.random(count) >= zeros)
    weights[rng.integers(count)] += 0.1
    return (weights / weights.sum()).tolist()


def random_nodes(rng, zeros=0.15, effects=6):
    """Three roots, effects that may be causes too, and a table below one."""
    nodes = {f"c{k}": {"states": labels(n := rng.integers(2, 4)), "table": row(rng, n)} for k in range(3)}
    for k in range(effects):
        count = int(rng.integers(2, 4))
        parents = rng.permutation(list(nodes)[:4])[: rng.integers(k < 1, 4)].tolist()
        causes = {v: {s: row(rng, count, zeros) for s in nodes[v]["states"][:-1]} for v in parents}
        nodes[f"e{k}"] = {"type": "noisy_max", "states": labels(count), "parents": parents, "causes": causes}
        if not zeros or rng.random() < 0.7:
            nodes[f"e{k}"]["leak"] = row(rng, count, zeros)
    below = [row(rng, 2) for _ in nodes["e0"]["states"]]
    return nodes | {"t": {"states": labels(2), "parents": ["e0"], "table": below}}


def expanded(nodes):
    """With each noisy node as a table, summed over all that its causes could give."""
    tables = dict(nodes)
    for name, node in nodes.items():
        if node.get("type") == "noisy_max":
            count, axes = len(node["states"]), [nodes[v]["states"] for v in node["parents"]]
            table, nothing = np.zeros([*map(len, axes), count]), np.eye(count)[-1]
            for codes in np.ndindex(table.shape[:-1]):
                causes = zip(node["parents"], axes, codes, strict=True)
                rows = [node["causes"].get(v, {}).get(states[k], nothing) for v, states, k in causes]
                rows.append(node.get("leak", nothing))
                for results in itertools.product(range(count), repeat=len(rows)):
                    table[(*codes, min(results))] += np.prod(
                        [r[k] for r, k in zip(rows, results, strict=True)]
                    )
            tables[name] = {"states": node["states"], "parents": node["parents"], "table": table}
    return tables


def pair(rng, **options):
    nodes = random_nodes(rng, **options)
    return nodes, pgm.Network(nodes), pgm.Network(expanded(nodes))


def random_case(rng, net):
    given = {"evidence": {}, "likelihood": {}, "do": {}}
    for name, states in list(net.states.items())[1:]:
        if (luck := rng.random()) < 0.35:
            given["evidence"][name] = states[-1] if luck < 0.2 else str(rng.choice(states))
        if 0.3 < luck < 0.42:
            given["likelihood"][name] = rng.random(len(states))
        if luck > 0.93:
            given["do"][name] = str(rng.choice(states))
    return given


@pytest.fixture(params=["one plan", "a plan for each case", "slices"])
def planning(request, monkeypatch, force_wide):
    if request.param == "slices":
        force_wide("sliced")
    if request.param != "one plan":
        monkeypatch.setattr(factors, "_MANY_CAUSES", 0)


def test_verbs_on_one_case_match_the_tables(planning):
    checked = 0
    for seed in range(CASES // 2):
        rng = np.random.default_rng(seed)
        _, net, plain = pair(rng)
        given = random_case(rng, net)
        try:
            truth = pgm.query(plain, **given)
        except pgm.ImpossibleEvidenceError:
            with pytest.raises(pgm.ImpossibleEvidenceError, match="cannot hold"):
                pgm.query(net, **given)
            continue
        for targets in (None, "c0", ["e5", "t"]):
            answer = pgm.query(net, targets, **given)
            assert answer.log_evidence == pytest.approx(truth.log_evidence, abs=1e-10)
            assert targets or list(answer) == list(truth)
            for name in answer:
                assert_allclose(answer[name].probabilities, truth[name].probabilities, atol=1e-11)

        def both(verb, *arguments, given=given, models=(net, plain), **more):
            return [verb(model, *arguments, **given, **more) for model in models]

        assert_allclose(*(x.probabilities for x in both(pgm.joint, ["e1", "c0", "e2"])), atol=1e-11)
        for best in (both(pgm.mpe), both(pgm.marginal_map, ["c0", "e3"])):
            assert best[0].log_probability == pytest.approx(best[1].log_probability)
            assert best[0].assignment.keys() == best[1].assignment.keys()
        assert_allclose(*([x.log_probability for x in top] for top in both(pgm.top_explanations, 5)))
        assert_allclose(*(x.sort_index() for x in both(pgm.value_of_information, "c0")), atol=1e-9)
        frames = [x.to_frame().sort_index().iloc[:, 2:].astype(float) for x in both(pgm.explain, "c0", "s0")]
        assert_allclose(*frames, atol=1e-8)
        checked += 1
    assert checked > CASES // 4


def test_sensitivity_is_to_the_links(planning):
    checked = 0
    for seed in range(4):
        nodes, net, _ = pair(np.random.default_rng(seed), zeros=0)
        evidence = {"e1": "s0", "t": "s1"} | {v: net.states[v][-1] for v in ("e2", "e3", "e0")}
        analysis = pgm.sensitivity(net, "c0", "s0", evidence)
        for swing in analysis.top(12):
            entry, changed = swing.entry, copy.deepcopy(nodes)
            if entry.alone:
                node = changed[entry.node]
                holder, key = next(((node["causes"][v], s) for v, s in entry.given.items()), (node, "leak"))
                odds = np.where(np.array(node["states"]) == entry.state, 2, 1) * holder[key]
                holder[key] = odds / odds.sum()
                truth = pgm.query(pgm.Network(expanded(changed)), "c0", evidence)["c0"]["s0"]
                assert swing.raised == pytest.approx(truth, abs=1e-10) and "alone)" in str(entry)
                checked += 1
        assert analysis["e1"].shape == net.cpds["e1"].links.shape and np.abs(analysis["e5"]).max() < 1e-15
    assert checked > 15


def test_draws_follow_the_posterior(planning):
    _, net, plain = pair(np.random.default_rng(1), zeros=0)
    for given in ({}, {"evidence": {"e1": "s0", "e2": net.states["e2"][-1]}, "do": {"e0": "s1"}}):
        truth, rows = pgm.query(plain, **given), pgm.sample(net, 20_000, seed=0, **given)
        estimate = pgm.query(net, method="sampling", samples=40_000, seed=0, **given)
        assert list(rows) == list(net.nodes)
        for name in net.nodes:
            assert_allclose(rows[name].value_counts(True, False), truth[name].probabilities, atol=0.015)
            assert_allclose(estimate[name].probabilities, truth[name].probabilities, atol=0.02)


def with_gaps(rng, rows, names):
    return rows.assign(**{name: rows[name].mask(rng.random(len(rows)) < 0.3) for name in names})


def test_verbs_on_rows_match_the_tables():
    for seed in range(CASES // 5):
        rng = np.random.default_rng(seed)
        _, net, plain = pair(rng)
        rows = with_gaps(rng, pgm.sample(plain, 30, seed=seed), rng.choice(list(net.nodes), seed % 6))
        rows = rows.drop(columns=["c1", "e4"][: seed % 3])
        assert_allclose(pgm.score(net, rows), pgm.score(plain, rows), atol=1e-11)
        for target in ("c0", "e4"):
            assert_allclose(*(pgm.predict_proba(m, rows, target) for m in (net, plain)), atol=1e-11)
        assert_allclose(*(pgm.score(plain, pgm.impute(m, rows)) for m in (net, plain)), atol=1e-11)


def two_layers(rng, diseases, findings, causes, prior=0.05):
    nodes = {f"d{k}": {"states": YES_NO, "table": [prior, 1 - prior]} for k in range(diseases)}
    for k in range(findings):
        links = {f"d{d}": {"yes": rng.uniform(0.1, 0.9)} for d in rng.permutation(diseases)[:causes]}
        nodes[f"f{k}"] = {"type": "noisy_or", "states": YES_NO, "parents": list(links), "causes": links}
    return nodes


@pytest.mark.parametrize("prior", [0.05, 1e-14])
def test_many_findings_match_a_sum_over_the_diseases(prior):
    nodes = two_layers(np.random.default_rng(0), 10, 50, 7, prior)
    present = np.array(list(itertools.product([1, 0], repeat=10)))
    quiet = {
        name: sum(present[:, int(v[1:])] * np.log1p(-link["yes"]) for v, link in node["causes"].items())
        for name, node in nodes.items()
        if "causes" in node
    }
    evidence = {f"f{k}": "yes" if k < 5 else "no" for k in range(40)}
    weights = np.where(present, prior, 1 - prior).prod(axis=1)
    for name, state in evidence.items():
        weights *= np.exp(quiet[name]) if state == "no" else -np.expm1(quiet[name])
    truth = [*present.T, *(-np.expm1(quiet[f"f{k}"]) for k in range(40, 50))] @ weights / weights.sum()
    answer = pgm.query(net := pgm.Network(nodes), evidence=evidence)
    alone = -np.expm1(sum(np.log1p(-prior * link["yes"]) for link in nodes["f0"]["causes"].values()))
    assert pgm.query(net)["f0"]["yes"] == pytest.approx(alone, rel=1e-9, abs=0)
    assert_allclose([answer[name]["yes"] for name in nodes if name not in evidence], truth, rtol=1e-8)
    rows = pd.DataFrame([evidence, dict.fromkeys(evidence, "no")])
    assert pgm.score(net, rows)[0] == pytest.approx(np.log(weights.sum()))
    assert pgm.predict_proba(net, rows, "d3")["yes"][0] == pytest.approx(truth[3], rel=1e-9, abs=0)


def test_width_follows_the_positive_findings_alone():
    net = pgm.Network(two_layers(np.random.default_rng(0), 80, 100, 60))
    evidence = {f"f{k}": "yes" if k < 10 else "no" for k in range(90)}
    assert 0 < pgm.query(net, "d0", evidence, memory_limit=30e6)["d0"]["yes"] < 1
    with pytest.raises(pgm.TooLargeError, match="60 causes"):
        pgm.mpe(net, evidence)
    with pytest.raises(pgm.TooLargeError, match="60 parents"):
        _ = net.cpds["f0"].table


def blank(nodes, *hidden):
    kept = ("type", "states", "parents")
    return {v: {k: n[k] for k in kept if k in n} | {"hidden": v in hidden} for v, n in nodes.items()}


@pytest.mark.parametrize("gappy", [[], ["e1", "t"], ["c0", "e0", "e1"]])
def test_fit_ends_where_the_likelihood_is_flat(gappy):
    rng = np.random.default_rng(3)
    nodes, net, plain = pair(rng, zeros=0, effects=2)
    rows = with_gaps(rng, pgm.sample(plain, 3000, seed=0), gappy)
    fit = pgm.fit(pgm.Network(blank(nodes)), rows, prior=pgm.Dirichlet(2), tol=1e-11)
    learned = pgm.to_dict(fit.model)["nodes"]

    def objective(nodes):
        links = [r for v in ("e0", "e1") for own in nodes[v]["causes"].values() for r in own.values()]
        links += [nodes[v]["leak"] for v in ("e0", "e1")]
        return pgm.score(pgm.Network(expanded(nodes)), rows).sum() + np.log(np.hstack(links)).sum()

    assert fit.converged and fit.log_likelihood == pytest.approx(pgm.score(fit.model, rows).sum())
    for name in ("e0", "e1"):
        for cause in [None, *learned[name]["causes"]]:
            ends = []
            for step in (1e-5, -1e-5):
                moved = copy.deepcopy(learned)
                own = moved[name]["causes"][cause]["s0"] if cause else moved[name]["leak"]
                own[0], own[-1] = own[0] + step, own[-1] - step
                ends.append(objective(moved))
            assert abs(ends[0] - ends[1]) / 2e-5 < 0.05
    tables = sum(cpd.table.size - cpd.table[..., 0].size for cpd in net.cpds.values() if cpd.type == "table")
    links = sum(net.cpds[v].acts.sum() * (len(net.states[v]) - 1) for v in ("e0", "e1"))
    assert fit.free_parameters == tables + links


def one_cause(**effect):
    cause = {"states": ["no", "yes"], "table": [0.6, 0.4]}
    return {"x": cause, "y": {"type": "noisy_or", "states": YES_NO, "parents": ["x"], **effect}}


def test_one_cause_has_a_closed_form_with_its_errors():
    rows = {"x": ["no"] * 200 + ["yes"] * 100, "y": ["yes"] * 20 + ["no"] * 180 + ["yes"] * 55 + ["no"] * 45}
    summary = (
        pgm.fit(pgm.Network(one_cause()), rows, tol=1e-12).summary().set_index("label").query("node == 'y'")
    )
    assert_allclose(summary.estimate[["x=yes: yes", "yes"]], [0.5, 0.1], rtol=1e-5)
    errors = [0.5 * np.sqrt(0.55 / 45 + 0.1 / 180), np.sqrt(0.09 / 200)]
    assert_allclose(summary.standard_error[["x=yes: yes", "yes"]], errors, rtol=1e-4)
    kept = pgm.fit(pgm.Network(one_cause(leak=0.25, fixed=["leak"])), rows, tol=1e-12)
    assert_allclose(kept.model.cpds["y"].links[1:, 0], [0.4, 0.25], rtol=1e-5)
    assert kept.free_parameters == 2 and kept.summary().note.iloc[-1] == "fixed"


def test_a_hidden_cause_is_learned():
    nodes = two_layers(np.random.default_rng(0), 1, 5, 1, prior=0.3)
    rows = pgm.sample(net := pgm.Network(nodes), 3000, seed=0).drop(columns="d0")
    fit = pgm.fit(pgm.Network(blank(nodes, "d0")), rows, restarts=2)
    assert fit.log_likelihood >= pgm.score(net, rows).sum()
    assert_allclose(fit.model.cpds["f0"].links, net.cpds["f0"].links, atol=0.06)


def test_three_hundred_causes_are_learned_from_complete_rows():
    nodes = two_layers(np.random.default_rng(0), 300, 1, 300, prior=0.005)
    rows = pgm.sample(net := pgm.Network(nodes), 20_000, seed=0)
    fit = pgm.fit(pgm.Network(blank(nodes)), rows)
    assert fit.converged and np.abs(fit.model.cpds["f0"].links - net.cpds["f0"].links).mean() < 0.05


def test_a_dynamic_network_matches_its_tables():
    rng = np.random.default_rng(2)
    nodes = random_nodes(rng, zeros=0, effects=2)
    moves = [row(rng, len(nodes["c0"]["states"])) for _ in nodes["c0"]["states"]]
    nodes["c0"] |= {"parents": ["c0@t-1"], "initial": nodes["c0"]["table"], "table": moves}
    net, plain = pgm.DynamicNetwork(nodes), pgm.DynamicNetwork(expanded(nodes))
    steps = pgm.sample(net, 60, seed=0)
    seen = steps[["e1", "t"]]
    assert_allclose(*(pgm.smooth(m, seen)["e0"] for m in (net, plain)))
    assert_allclose(*(pgm.viterbi(m, seen).log_probability for m in (net, plain)))
    assert_allclose(*(pgm.query(pgm.unroll(m, 3), "c0@2", {"e1@1": "s0"}).log_evidence for m in (net, plain)))
    # With all of its family seen, a node is learned from steps just as from rows.
    static = pgm.Network(nodes | {"c0": {"states": nodes["c0"]["states"]}})
    assert_allclose(*(pgm.fit(m, steps, max_iter=3, tol=0).model.cpds["e1"].links for m in (net, static)))


@pytest.mark.parametrize(
    "effect", [{}, {"causes": {"x": ["no"]}}, {"leak": 0.1}, {"causes": {"x": {"yes": 0.8}}, "leak": 1e-20}]
)
def test_it_is_saved_as_itself(tmp_path, effect):
    pgm.save(net := pgm.Network(one_cause(**effect)), tmp_path / "m.yaml")
    assert pgm.to_dict(pgm.load(tmp_path / "m.yaml"))["nodes"]["y"] == one_cause(**effect)["y"]
    assert pickle.loads(pickle.dumps(net)) == net


def test_frames_pictures_and_plans():
    net = pgm.Network(one_cause(causes={"x": {"yes": 0.75}}))
    assert net.cpds["y"].to_frame()["yes"].to_dict() == {("x", "yes"): 0.75, ("(leak)", ""): 0}
    assert set(pgm.plan(net).order) == {"x", "y", "y#0"}
    for view in ("junction_tree", "triangulated", "moral"):
        assert "y" in pgm.draw(net, view=view).to_string()
    swapped = net.with_node("x", states=YES_NO)
    assert pgm.query(swapped, "y")["y"]["yes"] == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("fields", "line", "message"),
    [
        ("causes:\n      z: {yes: 0.5}", 9, "the cause 'z' is not one of its parents"),
        ("causes: {x: {maybe: 0.5}}", 8, "'maybe'"),
        ("causes: {x: {yes: 1.5}}", 8, "from 0 to 1, not 1.5"),
        ("causes: {x: {yes: 0.5, no: }}", 8, "for all of its causes, or for none"),
        ("causes: {x: 0.5}", 8, "say which states"),
        ("leak: [0.5, 0.6]", 8, "sums to 1.1"),
        ("tied: [causes]", 8, "nothing can be tied"),
        ("table: [0.5, 0.5]", 8, "belongs to a node of type table"),
    ],
)
def test_a_mistake_has_its_file_line_and_node(saved, fields, line, message):
    head = "nodes:\n  x: {states: [yes, no]}\n  z: {states: [yes, no]}\n"
    text = f"{head}  y:\n    type: noisy_or\n    states: [yes, no]\n    parents: [x]\n    {fields}\n"
    with pytest.raises(pgm.ModelError, match=f"m.yaml:{line}.*node 'y'.*{message}"):
        pgm.load(saved(text, "m.yaml"))


@pytest.mark.parametrize("states", [["no", "yes"], [False, True], [0, 1]])
def test_causes_that_would_produce_an_absence_need_noisy_max(tmp_path, states):
    net = pgm.Network({"x": {"states": YES_NO, "table": [0.5, 0.5]}})
    effect = {"states": states, "parents": ["x"], "causes": {"x": {"yes": [0.8, 0.2]}}}
    with pytest.raises(pgm.ModelError, match=f"so list '{states[1]}' first"):
        net.with_node("y", type="noisy_or", **effect)
    pgm.save(meant := net.with_node("y", type="noisy_max", **effect), file := tmp_path / "m.xdsl")
    file.write_text(file.read_text().replace("pgm_engine_noisy_max", "other"))  # as GeNIe writes it
    assert pgm.load(file) == meant


def test_parents_and_states_that_it_cannot_have():
    with pytest.raises(pgm.ModelError, match="'x@t-1' is in an earlier step"):
        pgm.DynamicNetwork(one_cause(parents=["x@t-1"]))
    with pytest.raises(pgm.ModelError, match="'x' is a number"):
        pgm.Network(one_cause() | {"x": {"type": "gaussian"}})
    with pytest.raises(pgm.ModelError, match="two states, the strongest first"):
        pgm.Network(one_cause(states=labels(3)))


@pytest.mark.parametrize("suffix", ["xdsl", "bif", "net", "xml", "uai"])
def test_other_formats_hold_it_or_its_table(tmp_path, suffix):
    nodes = random_nodes(np.random.default_rng(0))
    nodes["e0"] |= {"fixed": ["leak"]}
    nodes["twin"] = {"type": "noisy_max", "parents": nodes["e1"]["parents"], "same_as": "e1"}
    nodes |= one_cause(causes={"x": {"yes": 0.8}}) | {
        "age group": {"states": ["<50", "50+"], "table": [1, 0]}
    }
    nodes["odd"] = nodes["y"] | {"parents": ["age group"], "causes": {"age group": {"<50": 0.5}}}
    pgm.save(net := pgm.Network(nodes), tmp_path / f"m.{suffix}")
    again = pgm.load(tmp_path / f"m.{suffix}")
    assert suffix != "xdsl" or again == net
    for mine, theirs in zip(net.cpds.values(), again.cpds.values(), strict=True):
        assert_allclose(mine.table, theirs.table)


def test_xdsl_ends_each_parent_with_a_state_that_causes_nothing(tmp_path):
    pgm.save(pgm.Network(one_cause(causes={"x": {"yes": 0.75}})), path := tmp_path / "m.xdsl")
    assert (
        "<strengths>1 0</strengths>" in path.read_text() and ">0.75 0.25 0.0 1.0 0.0 1.0<" in path.read_text()
    )
    pgm.save(pgm.Network(one_cause(causes={"x": {"yes": 0.75, "no": 0.5}})), path)
    assert "noisymax" not in path.read_text()
    pgm.save(wide := pgm.Network(two_layers(np.random.default_rng(0), 40, 1, 40)), path)
    assert pgm.to_dict(pgm.load(path))["nodes"] == pgm.to_dict(wide)["nodes"]
    with pytest.raises(pgm.TooLargeError, match="with 'f0' as a table"):
        pgm.save(wide, tmp_path / "m.bif")


@pytest.mark.parametrize("way", ["yaml", "xdsl", "net", "pickle", "cuts", "parents", "leak"])
def test_a_link_that_was_learned_as_zero_can_be_learned_again(way, tmp_path):
    effect = {"type": "noisy_max", "states": ["high", "low", "none"], "parents": ["a", "b"]}
    blank = pgm.Network({"a": {"cuts": [1]}, "b": {"states": YES_NO}, "e": effect})
    rows = {"a": [0, 0, 2, 2, 2], "b": ["no", "no", "yes", "yes", "no"]}
    fitted = pgm.fit(blank, rows | {"e": ["none", "none", "low", "none", "none"]}).model
    assert not fitted.cpds["e"].links[:, 0].any()
    with pytest.raises(pgm.ImpossibleEvidenceError, match="learned zero"):
        pgm.query(fitted, evidence={"e": "high"})
    if way == "pickle":
        again = pickle.loads(pickle.dumps(fitted))
    elif way == "cuts":
        again = fitted.with_node("a", cuts=[1.5])
    elif way in ("parents", "leak"):
        again = fitted.with_node("e", **{way: {"parents": ["b", "a"], "leak": [0, 0.1, 0.9]}[way]})
        assert again.cpds["e"].support[-1, 0] == (way == "parents")
    else:
        pgm.save(fitted, tmp_path / f"m.{way}")
        again = pgm.load(tmp_path / f"m.{way}")
    refitted = pgm.fit(again, rows | {"e": ["high", "none", "low", "none", "none"]}).model
    high = pgm.query(refitted, "e", {"a": 0, "b": "no"})["e"]["high"]
    assert high == pytest.approx(0.5, abs=1e-3)


@pytest.mark.parametrize("given", [None, 0.8])
def test_a_cause_without_its_states_is_refused(given):
    with pytest.raises(pgm.ModelError, match="node 'y': say which states of 'x' are causes"):
        pgm.Network(one_cause(causes={"x": given}))


def test_a_noisy_or_is_saved_bit_for_bit():
    given = pgm.Network(one_cause(causes={"x": {"yes": [0.7, 0.3]}}, leak=0.1))
    fits = [pgm.fit(given, pgm.sample(given, 200, seed=seed)).model for seed in range(5)]
    for model in (given, *fits):
        document = pgm.to_dict(model)
        assert np.array_equal(pgm.from_dict(document).cpds["y"].links, model.cpds["y"].links)
        assert isinstance(document["nodes"]["y"]["leak"], float)


def test_rows_reach_a_noisy_node_through_an_unseen_gaussian():
    nodes = one_cause(causes={"x": {"yes": 0.5}}, leak=0.1) | {
        "x": {"states": YES_NO, "table": [0.2, 0.8]},
        "level": {"type": "gaussian", "parents": ["y"], "mean": [2, 0], "variance": 1},
        "reading": {
            "type": "gaussian",
            "parents": ["level"],
            "mean": 0,
            "variance": 1,
            "coefficients": {"level": 1},
        },
    }
    net, readings = pgm.Network(nodes), np.array([-1.0, 3.0])
    densities = np.exp(-((readings[:, None] - [2, 0]) ** 2) / 4) / np.sqrt(4 * np.pi)
    joint = densities @ np.array([[0.55, 0.1], [0.45, 0.9]]) * [0.2, 0.8]
    assert_allclose(pgm.score(net, {"reading": readings}), np.log(joint.sum(axis=1)))
    assert_allclose(pgm.predict_proba(net, {"reading": readings}, "x"), joint / joint.sum(axis=1)[:, None])


def test_the_many_effects_of_a_narrow_network_take_one_pass(monkeypatch):
    monkeypatch.delattr("pgm_engine.inference.cases.effects._effect_posterior")
    nodes = {f"d{k}": {"states": ["yes", "no"], "table": [0.3, 0.7]} for k in range(121)}
    for k in range(120):
        causes = {f"d{k}": {"yes": 0.5}, f"d{k + 1}": {"yes": 0.8}}
        effect = {"type": "noisy_or", "states": ["yes", "no"], "leak": 0.1}
        nodes[f"f{k}"] = effect | {"parents": list(causes), "causes": causes}
    found = pgm.query(pgm.Network(nodes), evidence={"d8": "yes"})
    assert [found[name]["no"] for name in ("f7", "f9")] == pytest.approx(
        [0.9 * 0.85 * 0.2, 0.9 * 0.85 * 0.76]
    )
