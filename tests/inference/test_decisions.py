"""Influence diagrams, against the best of all policies and against published figures."""

import itertools
import json
import math
import pickle
from collections import Counter

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from commands import run_pgm
from networks import CASES, rough_numbers
from scipy import stats

import pgm_engine as pgm
from pgm_engine.inference.cases.decisions import induction

CLINIC = pgm.example("test_or_treat")


def chance(table, *parents, states=None):
    return {"states": states or range(np.shape(table)[-1]), "parents": parents, "table": table}


def decision(*parents, states=(0, 1)):
    return {"type": "decision", "states": states, "parents": parents}


def utility(values, *parents):
    return {"type": "utility", "parents": parents, "utility": values}


def wildcatter():
    """Raiffa's (1968) oil wildcatter."""
    soundings = {"yes": [[0.1, 0.3, 0.6, 0], [0.3, 0.4, 0.3, 0], [0.5, 0.4, 0.1, 0]], "no": [0, 0, 0, 1]}
    return pgm.Network(
        {
            "oil": chance([0.5, 0.3, 0.2], states=["dry", "wet", "soaking"]),
            "test": decision(states=["yes", "no"]),
            "seismic": chance(soundings, "test", "oil", states=["closed", "open", "diffuse", "none"]),
            "drill": decision("seismic", states=["yes", "no"]),
            "cost": utility([-10, 0], "test"),
            "pay": utility({"yes": [-70, 50, 200], "else": 0}, "drill", "oil"),
        }
    )


def random_diagram(rng):
    nodes, cards = {}, {}
    for k in range(rng.integers(3, 8)):
        parents = [v for v in cards if rng.random() < 0.4][-2:]
        cards[name := f"v{k}"] = rng.choice([1, 2, 2, 2, 2, 2, 3])
        table = rough_numbers(rng, [cards[v] for v in (*parents, name)], tiny=False)
        nodes[name] = chance(table / table.sum(axis=-1, keepdims=True), *parents)
        if rng.random() < 0.4:
            nodes[name] = decision(*parents, states=range(cards[name]))
    for k in range(rng.integers(1, 4)):
        parents = [str(v) for v in rng.permutation(list(cards))[: rng.integers(4)]]
        nodes[f"u{k}"] = utility(rng.integers(-3, 4, [cards[v] for v in parents]), *parents)
    return pgm.Network({name: nodes[name] for name in map(str, rng.permutation(list(nodes)))})


class Enumeration:
    """Every joint state of a diagram, with its weight and its utility before any policy."""

    def __init__(self, model, evidence, likelihood, do):
        nodes = {name: node for name, node in model.nodes.items() if node.role != "utility"}
        self.cards = {name: len(node.states) for name, node in nodes.items()}
        self.codes = dict(zip(nodes, np.indices(self.cards.values()).reshape(len(nodes), -1), strict=True))
        self.weights, self.worth = np.ones(math.prod(self.cards.values())), 0
        for name, node in model.nodes.items():
            parents = tuple(self.codes[parent] for parent in node.parents)
            if node.role == "utility":
                self.worth = self.worth + node.cpd.utility[parents]
            elif node.role == "chance" and name not in do:
                self.weights *= node.cpd.table[(*parents, self.codes[name])]
        for name, code in (evidence | do).items():
            self.weights *= self.codes[name] == code
        for name, weights in likelihood.items():
            self.weights *= weights[self.codes[name]]
        decisions = {name for name, node in nodes.items() if node.role == "decision"}
        self.known = {}
        for name in sorted(decisions - {*evidence, *do}):
            earlier = nx.ancestors(model.graph, name) & decisions
            known = earlier.union(*(model.parents[d] for d in (name, *earlier)))
            self.known[name] = sorted(known - {*evidence, *do})

    def situations(self, name):
        return math.prod(self.cards[v] for v in self.known[name])

    def count(self):
        return math.prod(self.cards[name] ** self.situations(name) for name in self.known)

    def best(self, **fixed):
        weights = self.weights[None]
        for name, known in self.known.items():
            options = [fixed[name]] if name in fixed else range(self.cards[name])
            policies = np.array(list(itertools.product(options, repeat=self.situations(name))))
            cells = np.ravel_multi_index([self.codes[v] for v in known], [self.cards[v] for v in known])
            follows = policies[:, np.atleast_1d(cells)] == self.codes[name]
            weights = (weights[:, None] * follows).reshape(-1, len(self.weights))
        return self.mean(weights).max()

    def mean(self, weights):
        return (weights * self.worth).sum(axis=-1) / weights.sum(axis=-1)


def check_strategy(strategy, truth):
    best, weights = truth.best(), truth.weights.copy()
    assert strategy.expected_utility == pytest.approx(best, abs=1e-12)
    for option, value in strategy.options.items():
        assert value == pytest.approx(truth.best(**{strategy.decision: int(option)}), abs=1e-12)
    for name in truth.known:
        node = strategy.model.nodes[name]
        weights *= node.cpd.table[tuple(truth.codes[v] for v in (*node.parents, name))]
    assert truth.mean(weights) == pytest.approx(best, abs=1e-12)
    assert strategy.policies.keys() == truth.known.keys()
    for name, policy in strategy.policies.items():
        met = pd.DataFrame({v: truth.codes[v][weights > 0] for v in (*policy.parents, name)}).astype(str)
        assert set(met.itertuples(index=False)) == {(*labels, option) for labels, option in policy.items()}


def test_random_diagrams_match_the_best_of_all_policies(monkeypatch):
    seen = Counter()
    for seed in range(6 * CASES):
        rng = np.random.default_rng(seed)
        model, evidence, likelihood, do = random_diagram(rng), {}, {}, {}
        for name, node in model.nodes.items():
            given = {0: evidence, 1: do, 2: likelihood}.get(rng.integers(16))
            if given is likelihood and node.role == "chance":
                given[name] = rng.random(len(node.states))
            elif given is not None and given is not likelihood and node.states:
                given[name] = rng.integers(len(node.states))
        truth = Enumeration(model, evidence, likelihood, do)
        if truth.count() > 3000:
            continue
        cut = nx.restricted_view(model.graph, [], model.graph.in_edges(list(do)))
        late = any(nx.ancestors(cut, name) & truth.known.keys() for name in (*evidence, *likelihood))
        monkeypatch.setattr(induction, "_MANY_PRODUCTS", seed % 2 * 1e9)
        try:
            strategy = pgm.decide(model, evidence, likelihood=likelihood, do=do)
        except pgm.ImpossibleEvidenceError:
            assert not truth.weights.any()
        except pgm.DataError as error:
            assert late and "still open" in str(error)
            seen["late"] += 1
        except pgm.ModelError as error:
            assert "no order" in str(error) and unordered(truth)
        else:
            assert not late
            check_strategy(strategy, truth)
            seen.update(solved=1, several=len(truth.known) > 1, unordered=unordered(truth))
            seen.update(findings=bool(evidence or likelihood or do))
    assert seen["solved"] > 3 * CASES and min(seen.values()) > CASES / 4, seen


def unordered(truth):
    pairs = itertools.combinations(truth.known, 2)
    return any(a not in truth.known[b] and b not in truth.known[a] for a, b in pairs)


def test_the_oil_wildcatter():
    strategy = pgm.decide(wildcatter())
    assert strategy.expected_utility == pytest.approx(22.5) and strategy.decision == "test"
    assert strategy.options == pytest.approx({"yes": 22.5, "no": 20})
    drill = strategy.policies["drill"]
    assert drill.to_frame().to_dict("list") == {
        "seismic": ["closed", "open", "diffuse"],
        "drill": ["yes", "yes", "no"],
    }
    assert drill["diffuse"] == "no" and strategy.policies["test"][()] == "yes"
    assert repr(strategy).splitlines()[:4] == [
        *("expected utility 22.5", "test: yes", "drill:", "  yes if seismic=closed")
    ]
    for key, words in (("none", "never meets"), (("open", "yes"), "one label for each of 'seismic'")):
        with pytest.raises(KeyError, match=words):
            drill[key]
    assert pgm.query(strategy.model, "drill", do={"test": "no"})["drill"]["yes"] == 1
    later = pgm.decide(wildcatter(), {"test": "yes", "seismic": "closed"})
    assert later.options == pytest.approx({"yes": 77.5, "no": -10})
    assert pickle.loads(pickle.dumps(strategy)).policies == strategy.policies


def test_information_is_worth_what_a_further_arc_gains():
    assert pgm.value_of_information(wildcatter()).to_dict() == pytest.approx({"oil": 55 - 22.5})
    net = pgm.value_of_information(wildcatter(), "drill", {"test": "no"}, costs={"oil": 40, "seismic": 1})
    assert net.name == "utility less cost" and net.to_dict() == pytest.approx({"seismic": -1, "oil": -5})
    assert list(net.index) == ["seismic", "oil"]
    told = Enumeration(CLINIC.with_node("treatment", parents=["result", "disease"]), {}, {}, {"biopsy": 1})
    gain = pgm.value_of_information(CLINIC, "treatment", do={"biopsy": "skip"}, candidates="disease")
    assert gain["disease"] == pytest.approx(
        max(told.mean(told.weights * rule) for rule in rules(told)) - 19.164
    )
    for arguments, words in [
        ({"candidates": "result"}, "'result' comes after the decision 'biopsy'"),
        ({"candidates": "treatment"}, "discrete chance node"),
        ({"target": "disease"}, "open decision"),
    ]:
        with pytest.raises(pgm.DataError, match=words):
            pgm.value_of_information(CLINIC, **arguments)


def rules(truth):
    return [truth.codes["treatment"] == np.array(rule)[truth.codes["disease"]] for rule in np.ndindex(2, 2)]


def test_ties_are_settled_so_that_a_policy_is_small():
    pay = [[[1, 1, 0], [0, 1, 1]], [[0, 0, 1], [1, 0, 1]]]
    coins = {"a": chance([0.5, 0.5]), "b": chance([0.3, 0.7]), "c": chance([0.1, 0.9])}
    model = pgm.Network(
        coins | {"d": decision(*coins, states=["x", "y", "z"]), "u": utility(pay, "a", "b", "d")}
    )
    strategy = pgm.decide(model)
    assert strategy.policies["d"] == {("0",): "y", ("1",): "z"} and strategy.model.parents["d"] == ("a",)


def test_a_long_process_whose_state_is_seen_needs_only_that_state():
    rng, nodes, stages = np.random.default_rng(0), {"s0": chance([1, 0, 0])}, 60
    moves, rewards, values = rng.dirichlet(np.ones(3), (3, 2)), rng.normal(size=(3, 2)), np.zeros(3)
    for k in range(stages):
        nodes[f"d{k}"], nodes[f"u{k}"] = decision(f"s{k}"), utility(rewards, f"s{k}", f"d{k}")
        nodes[f"s{k + 1}"], values = chance(moves, f"s{k}", f"d{k}"), (rewards + moves @ values).max(axis=1)
    strategy = pgm.decide(pgm.Network(nodes), memory_limit=1e6)
    assert strategy.expected_utility == pytest.approx(values[0])
    assert pgm.decide(strategy.model).expected_utility == pytest.approx(values[0])


def test_many_utilities_need_not_share_a_clique():
    nodes = {f"x{k}": chance([[0.5, 0.5], [0.9, 0.1]], "d") for k in range(32)}
    pairs = {a + b: utility(np.eye(2), a, b) for a, b in itertools.combinations(nodes, 2)}
    strategy = pgm.decide(pgm.Network({"d": decision(), **nodes, **pairs}), memory_limit=1e7)
    assert strategy.options == pytest.approx({"0": 0.5 * len(pairs), "1": 0.82 * len(pairs)})


@pytest.mark.parametrize("scale", [1e-300, 1, 1e300])
def test_rare_evidence_and_utilities_of_any_size(scale):
    signs = {f"s{k}": chance([[1e-200, 1], [2e-200, 1]], "h") for k in range(4)}
    pay = utility(scale * np.array([[-34, 0], [1, -2]]), "h", "d")
    model = pgm.Network({"h": chance([0.5, 0.5]), **signs, "d": decision(*signs), "u": pay})
    strategy = pgm.decide(model, dict.fromkeys(signs, 0))
    assert np.array([*strategy.options.values()]) / scale == pytest.approx([-18 / 17, -32 / 17])
    policy = pgm.decide(model).policies["d"]
    assert len(policy) == 16 and [labels for labels, option in policy.items() if option == "0"] == [
        ("0",) * 4
    ]


def test_a_tiny_risk_of_a_huge_loss_counts():
    model = pgm.Network(
        {"h": chance([1e-300, 1]), "d": decision(), "u": utility([[-3e300, 0], [2, 0]], "h", "d")}
    )
    assert pgm.decide(model).options == pytest.approx({"0": -1, "1": 0})
    with pytest.raises(pgm.ModelError, match="larger unit"):
        pgm.decide(model.with_nodes({"a": utility(1e308), "b": utility(1e308)}))


def test_numbers_and_inputs_as_evidence():
    marker = {"type": "gaussian", "parents": ["disease"], "mean": [2, 0], "variance": 1}
    reading = {
        "type": "gaussian",
        "parents": ["marker"],
        "mean": 0,
        "coefficients": {"marker": 1},
        "variance": 3,
    }
    fee = {"plan": {"input": True, "states": ["free", "paid"]}, "fee": utility([0, -1], "plan")}
    model = CLINIC.with_nodes({"marker": marker, "reading": reading, **fee})
    for name, deviation in (("marker", 1), ("reading", 2)):
        weighed = pgm.decide(CLINIC, likelihood={"disease": stats.norm.pdf(1.7, [2, 0], deviation)})
        strategy = pgm.decide(model, {name: 1.7, "plan": "paid"})
        assert strategy.expected_utility == pytest.approx(weighed.expected_utility - 1)
        assert strategy.policies == weighed.policies
    sure = pgm.decide(model, {"marker": 1000, "plan": "free"}, likelihood={"disease": [0, 1]})
    assert sure.expected_utility == 20
    with pytest.raises(pgm.DataError, match="the input 'plan' has no value"):
        pgm.decide(model)


def test_noisy_nodes_decide_as_their_tables_do():
    def noisy(**strengths):
        causes = {name: {"0": [p, 1 - p]} for name, p in strengths.items()}
        return {
            "type": "noisy_max",
            "states": [0, 1],
            "parents": [*strengths],
            "causes": causes,
            "leak": [0.05, 0.95],
        }

    effects = {"x": noisy(a=0.9, b=0.3), "y": noisy(a=0.2, b=0.8), "z": noisy(a=0.6, d=0.4, y=0.5)}
    rest = {"d": decision("x"), "u": utility([[-3, -9], [0, 2]], "z", "d")}
    model = pgm.Network({"a": chance([0.3, 0.7]), "b": chance([0.2, 0.8]), **effects, **rest})
    tables = {name: chance(model.cpds[name].table, *model.parents[name]) for name in effects}
    expanded = pgm.Network({**model.nodes, **tables})
    for evidence, do in (({}, {}), ({"y": 0}, {}), ({"y": 1, "b": 0}, {}), ({"x": 1}, {"y": 1})):
        check_strategy(pgm.decide(model, evidence, do=do), Enumeration(expanded, evidence, {}, do))
    causes = {f"c{k}": chance([0.001, 0.999]) for k in range(200)}
    wide = pgm.Network(causes | {"z": noisy(**dict.fromkeys(causes, 0.5)), "d": decision(), "u": rest["u"]})
    assert pgm.decide(wide).options["0"] == pytest.approx(-3 * (1 - 0.95 * 0.9995**200))


def test_refusals_name_their_cause():
    spies = {"a": chance([0.5, 0.5]), "b": chance([0.5, 0.5]), "x": decision("a"), "y": decision("b")}
    signs = {f"s{k}": chance([[0.4, 0.6], [0.7, 0.3]], "disease") for k in range(70)}
    for model, evidence, error, words in [
        (CLINIC, {"result": "none"}, pgm.DataError, "'result' comes after the decision 'biopsy'"),
        (CLINIC, {"years": 3}, pgm.DataError, "'years' is a utility"),
        (CLINIC, {"biopsy": ["take", "skip"]}, pgm.DataError, "'biopsy' is either open"),
        (
            CLINIC,
            {"biopsy": "take", "result": "none"},
            pgm.ImpossibleEvidenceError,
            r"under do\(biopsy=take\)$",
        ),
        (CLINIC.with_node("harm", utility=None), {}, pgm.ModelError, "'harm' has no 'utility'"),
        (pgm.example("asia"), {}, pgm.ModelError, "no utility node"),
        (pgm.example("umbrella"), {}, pgm.ModelError, "kind is 'dynamic'"),
        (
            pgm.Network(spies | {"u": utility(np.eye(2), "x", "y")}),
            {},
            pgm.ModelError,
            "'x' and 'y' have no order",
        ),
        (
            CLINIC.with_nodes(signs | {"biopsy": {"parents": [*signs]}}),
            {},
            pgm.TooLargeError,
            "policy of 'treatment'",
        ),
    ]:
        with pytest.raises(error, match=words):
            pgm.decide(model, evidence)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "nodes:\n  u: {type: utility, utility: 1}\n  c: {parents: [u]}",
            "m.yaml:3: node 'c': its parent 'u' is a",
        ),
        (
            "nodes:\n  x: {type: gaussian}\n  u: {type: utility, parents: [x]}",
            "m.yaml:3: node 'u'.*must be discrete",
        ),
        (
            "kind: dynamic\nnodes:\n  d: {type: decision, states: [a]}",
            "m.yaml:3: node 'd': a dynamic network",
        ),
    ],
)
def test_a_bad_diagram_is_refused_at_its_line(tmp_path, text, words):
    (tmp_path / "m.yaml").write_text(text)
    with pytest.raises(pgm.ModelError, match=words):
        pgm.load(tmp_path / "m.yaml")


def test_the_other_verbs_take_a_diagram_whose_decisions_are_given(tmp_path):
    for verb in (pgm.query, pgm.mpe, lambda model: pgm.sample(model, 1)):
        with pytest.raises(pgm.ModelError, match="'biopsy' is open.*use decide"):
            verb(CLINIC)
    assert pgm.query(CLINIC, "disease", {"biopsy": "take", "result": "positive"})["disease"]["present"] == (
        pytest.approx(0.09 / 0.135)
    )
    assert pgm.sensitivity(CLINIC, "disease", "present")["disease"] == pytest.approx([1, -1])
    followed = pgm.decide(CLINIC).model
    for model in (CLINIC, followed):
        pgm.save(model, tmp_path / "m.yaml")
        assert pgm.load(tmp_path / "m.yaml") == model
    assert pgm.decide(followed).expected_utility == pytest.approx(pgm.decide(CLINIC).expected_utility)
    rows = pgm.sample(followed, 3000, seed=0)
    assert pgm.score(CLINIC, rows) == pytest.approx(pgm.score(followed, rows))
    assert pgm.mpe(followed).assignment["treatment"] == "wait"
    learned = pgm.fit(CLINIC.with_node("disease", table=None), rows).model
    assert learned.cpds["disease"].table[0] == pytest.approx((rows["disease"] == "present").mean())
    assert all(learned.nodes[name] == CLINIC.nodes[name] for name in ("biopsy", "treatment", "years"))


def test_a_picture_has_boxes_diamonds_and_dashed_arcs():
    picture = pgm.draw(CLINIC)
    looks = Counter((node.get("shape"), node.get("style")) for node in picture.get_nodes())
    assert looks['"diamond"', '"filled"'] == looks['"box"', '"filled"'] == 2
    assert sum(edge.get("style") == '"dashed"' for edge in picture.get_edges()) == 2
    assert "28.7%" in pgm.draw(pgm.decide(CLINIC).model, posteriors=True).to_string()


def test_the_shell_decides(capsys, tmp_path):
    pgm.save(wildcatter(), file := tmp_path / "oil.yaml")
    status, out, _ = run_pgm(capsys, "decide", file, "-o", tmp_path / "best.yaml")
    assert status == 0 and "expected utility 22.5\n" in out and "if seismic  drill" in out
    assert pgm.load(tmp_path / "best.yaml").nodes["drill"].role == "chance"
    document = json.loads(run_pgm(capsys, "decide", file, "-e", "test=no", "--json")[1])
    assert document["policies"] == {"drill": [{"drill": "yes"}]} and document["decision"] == "drill"
    for words, value in (((), 32.5), (("oil",), 32.5), (("drill", "oil", "--cost", "oil=2"), 30.5)):
        document = json.loads(run_pgm(capsys, "value-of-information", file, *words, "--json")[1])
        assert document["values"] == pytest.approx({"oil": value}) and "utility" in document["unit"]
    assert "use pgm decide" in run_pgm(capsys, "query", file)[2]
