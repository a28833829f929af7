"""The analysis verbs, against the full joint table of small random networks."""

import json
import math
import re

import numpy as np
import pytest
from commands import run_pgm
from numpy.testing import assert_allclose
from scipy import integrate, stats

import pgm_engine as pgm
from pgm_engine.inference.cases import question

ASIA = pgm.example("asia")


class Case:
    """A random network with zeros and a Gaussian leaf, and findings of every kind on it."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.cards = cards = [3, *rng.choice([1, 2, 2, 3], 7).tolist()]
        self.names = [f"v{v}" for v in range(8)]
        self.parents, self.tables, drawn = {}, {}, {}
        for v in rng.permutation(8).tolist():
            self.parents[v] = rng.permutation(list(drawn)).tolist()[: rng.integers(1, 4)]
            table = rng.random([cards[u] for u in (*self.parents[v], v)])
            table[(table < 0.25) & (table < table.max(axis=-1, keepdims=True))] = 0
            self.tables[v] = table / table.sum(axis=-1, keepdims=True)
            drawn[v] = rng.choice(cards[v], p=self.tables[v][tuple(drawn[u] for u in self.parents[v])])
        nodes = {
            self.names[v]: {
                "states": [f"s{k}" for k in range(cards[v])],
                "parents": [self.names[u] for u in self.parents[v]],
                "table": self.tables[v],
            }
            for v in range(8)
        }
        means = rng.normal(size=(cards[1], cards[2]))
        nodes["x"] = {"type": "gaussian", "parents": ["v1", "v2"], "mean": means, "variance": 1}
        self.net = pgm.Network(nodes)
        weights = {v: rng.random(cards[v]) + 0.1 for v in (0, 4)}
        self.given = {
            "evidence": {"v1": f"s{drawn[1]}", "v3": f"s{drawn[3]}", "x": 0.3},
            "likelihood": {"v0": weights[0], "v4": weights[4]},
            "do": {"v5": f"s{drawn[5]}"} if seed % 2 else {},
        }
        self.set = {5: np.eye(cards[5])[drawn[5]]} if seed % 2 else {}
        self.findings = {self.names[v]: (np.eye(cards[v])[drawn[v]], [v]) for v in (1, 3)}
        self.findings |= {self.names[v]: (weights[v], [v]) for v in (0, 4)}
        self.findings["x"] = (stats.norm.pdf(0.3, means), [1, 2])

    def joint(self, findings=None, changed=None):
        factors = [
            (self.set[v], [v]) if v in self.set else (table, [*self.parents[v], v])
            for v, table in (self.tables | (changed or {})).items()
        ]
        factors += [self.findings[name] for name in (self.findings if findings is None else findings)]
        return np.einsum(*(part for factor in factors for part in factor), range(8))

    def target(self, **options):
        """P(v0, findings)"""
        return self.joint(**options).reshape(3, -1).sum(axis=1)

    def moved(self, v, index, value):
        """P(v0, findings) with one entry changed."""
        table = self.tables[v].copy()
        table[index] = 0
        row = table[index[:-1]]
        row[:] = (row / row.sum() if row.any() else 1 / (len(row) - 1)) * (1 - value)
        table[index] = value
        return self.target(changed={v: table})

    def entries(self):
        return [
            (v, index) for v in range(8) if self.cards[v] > 1 for index in np.ndindex(self.tables[v].shape)
        ]

    def locate(self, entry):
        labels = [*entry.given.values(), entry.state]
        return self.names.index(entry.node), tuple(int(label[1:]) for label in labels)


@pytest.fixture(params=[(seed, way) for seed in range(6) for way in ("whole", "own", "wide")], ids=str)
def case(request, monkeypatch, force_wide):
    """Each case on the plan of the whole network, on a pruned plan of its own, and on the wide engine."""
    seed, way = request.param
    if way == "own" or (way == "wide" and seed < 3):
        monkeypatch.setattr(question, "_PLANNING_COST", 0)
    if way == "wide":
        force_wide("sliced" if seed % 3 else "recomputed")
    return Case(seed)


def faint(sides=150):
    """Evidence of probability about 1e-450, whose first halves cancel and whose last finding is 3 to 1."""
    nodes = {"cause": {"states": ["a", "b"], "table": [0.5, 0.5]}}
    rows = [[[0.999, 0.001], [0.001, 0.999]], [[0.001, 0.999], [0.999, 0.001]]]
    tables = [*(rows[k // sides] for k in range(2 * sides)), [[0.6, 0.4], [0.2, 0.8]]]
    nodes |= {f"e{k}": {"states": ["y", "n"], "parents": ["cause"], "table": t} for k, t in enumerate(tables)}
    evidence = dict.fromkeys(list(nodes)[1:], "y")
    nodes["test"] = {"states": ["y", "n"], "parents": ["cause"], "table": [[1, 0], [0, 1]]}
    return pgm.Network(nodes), evidence


def bits(pair):
    pair = pair / pair.sum()
    return stats.entropy(pair.ravel(), np.outer(pair.sum(axis=1), pair.sum(axis=0)).ravel(), base=2)


@pytest.mark.parametrize("k", [1, 7, 10**12])
def test_top_explanations_are_the_largest_cells_of_the_joint(case, k):
    joint, found = case.joint(), pgm.top_explanations(case.net, k, **case.given)
    cells = [tuple(int(label[1:]) for label in best.assignment.values()) for best in found]
    assert len(set(cells)) == len(cells)
    assert_allclose([joint[cell] for cell in cells], np.sort(joint[joint > 0])[::-1][:k])
    assert_allclose(np.exp([best.log_probability for best in found]), [joint[cell] for cell in cells])


def test_marginal_map_sums_the_rest_out(case):
    table = np.einsum(case.joint(), range(8), [6, 0, 3])
    found = pgm.top_explanations(case.net, 5000, targets=["v6", "v0", "v3"], **case.given)
    cells = [tuple(int(label[1:]) for label in best.assignment.values()) for best in found]
    assert_allclose([table[cell] for cell in cells], np.sort(table[table > 0])[::-1])
    assert_allclose(np.exp([best.log_probability for best in found]), [table[cell] for cell in cells])
    best = pgm.marginal_map(case.net, ["v6", "v0", "v3"], **case.given)
    assert best.assignment == found[0].assignment
    assert best.log_probability == pytest.approx(found[0].log_probability, rel=1e-13)


def test_equally_good_explanations_are_each_listed_once():
    net = pgm.Network({f"c{k}": {"states": ["a", "b", "c"], "table": [1 / 3] * 3} for k in range(4)})
    assert len({tuple(best.assignment.values()) for best in pgm.top_explanations(net, 100)}) == 81


def test_a_huge_k_is_refused_only_if_so_many_exist():
    def chain(table):
        nodes = {
            f"c{k}": {"states": ["a", "b"], "parents": [f"c{k - 1}"], "table": table} for k in range(1, 80)
        }
        return pgm.Network({"c0": {"states": ["a", "b"], "table": [0.4, 0.6]}, **nodes})

    assert len(pgm.top_explanations(chain(np.eye(2)), 10**15)) == 2
    with pytest.raises(pgm.TooLargeError, match="Ask for fewer"):
        pgm.top_explanations(chain(np.full((2, 2), 0.5)), 10**15)


def test_value_of_information_is_mutual_information(case):
    found, joint = pgm.value_of_information(case.net, "v0", **case.given), case.joint()
    assert set(found.index) == {"v2", "v4", "v5", "v6", "v7"} - set(case.given["do"])
    assert found.is_monotonic_decreasing
    for name, value in found.items():
        assert value == pytest.approx(bits(np.einsum(joint, range(8), [0, int(name[1:])])), abs=1e-12)
    priced = pgm.value_of_information(case.net, "v0", costs={"v2": 4, "v7": 0.5, "v1": 1}, **case.given)
    assert priced.to_dict() == pytest.approx({"v2": found["v2"] / 4, "v7": found["v7"] * 2})


def test_value_of_information_of_continuous_leaves():
    net = (
        pgm.Network()
        .with_node("ill", states=["y", "n"], table=[0.3, 0.7])
        .with_node("heat", type="gaussian", parents=["ill"], mean=[1, 0], variance=[0.01, 4])
        .with_node("coughs", type="poisson", parents=["ill"], rate=[9, 4])
    )
    found, prior = pgm.value_of_information(net, "ill"), np.array([0.3, 0.7])

    def gain(x):
        densities = prior * stats.norm.pdf(x, [1, 0], [0.1, 2])
        return densities.sum() * stats.entropy(densities, prior, base=2)

    assert found["heat"] == pytest.approx(integrate.quad(gain, -20, 20, points=[0, 1, 2])[0], abs=1e-7)
    assert found["coughs"] == pytest.approx(bits(stats.poisson.pmf(np.arange(80)[:, None], [9, 4]) * prior))
    wide = net.with_node("scan", type="gaussian", columns=["a", "b"], mean=[0, 0], variance=[1, 1])
    assert pgm.value_of_information(wide, "ill")["scan"] == 0
    assert pgm.value_of_information(wide, "ill", candidates="heat")["heat"] == pytest.approx(found["heat"])


def test_explain_withdraws_each_finding(case):
    full = case.target()
    code = int(full.argmax())
    found = pgm.explain(case.net, "v0", **case.given)

    def log_odds(weights):
        rest = np.delete(weights, code).sum()
        return math.log(weights[code] / rest) if rest else math.inf

    alone = {name: math.log(case.target(findings=[name]).sum()) for name in case.findings}
    assert (found.state, set(found)) == (f"s{code}", set(case.findings))
    assert found.probability == pytest.approx(full[code] / full.sum())
    assert found.prior == pytest.approx(case.target(findings=[])[code])
    assert found.conflict == pytest.approx(sum(alone.values()) - math.log(full.sum()), abs=1e-12)
    for name, effect in found.items():
        rest = case.target(findings=set(case.findings) - {name})
        lost = 0 if log_odds(rest) == math.inf else log_odds(full) - log_odds(rest)
        expected = lost, rest[code] / rest.sum(), alone[name] - math.log(full.sum() / rest.sum())
        assert effect[1:] == pytest.approx(expected, abs=1e-12)


def test_a_finding_that_settles_the_target_has_infinite_weight_and_others_none():
    found = pgm.explain(ASIA, "lung", "yes", evidence={"smoke": "yes", "either": "no"})
    assert found.to_frame()["log_odds"].to_dict() == {"either": -math.inf, "smoke": 0}
    assert not pgm.explain(ASIA, "lung")


def test_impossible_evidence_names_a_minimal_set(case):
    prior, rng = case.joint(findings=[]), np.random.default_rng(0)

    def possible(codes):
        return prior[tuple(codes.get(v, slice(None)) for v in range(8))].any()

    for _ in range(10):
        codes = {v: int(rng.integers(case.cards[v])) for v in rng.permutation(8)[:6].tolist()}
        if not possible(codes):
            with pytest.raises(pgm.ImpossibleEvidenceError) as caught:
                pgm.query(
                    case.net, evidence={f"v{v}": f"s{k}" for v, k in codes.items()}, do=case.given["do"]
                )
            named = {int(v): int(k) for v, k in re.findall(r"[:,] v(\d)=s(\d)", str(caught.value))}
            assert named.items() <= codes.items() and not possible(named)
            assert all(possible({u: k for u, k in named.items() if u != v}) for v in named)


def test_sensitivity_is_exact_at_every_entry(case):
    for code in (0, 2):
        found, now = pgm.sensitivity(case.net, "v0", f"s{code}", **case.given), case.target()
        assert set(found) == set(case.names)
        for v, index in case.entries():
            slope = case.moved(v, index, 1) - case.moved(v, index, 0)
            expected = (slope[code] * now.sum() - now[code] * slope.sum()) / now.sum() ** 2
            assert found[f"v{v}"][index] == pytest.approx(expected, abs=1e-11)


def test_the_top_entries_and_their_swings_are_exact(case):
    found = pgm.sensitivity(case.net, "v0", **case.given)

    def swing(v, index):
        p = case.tables[v][index]
        ends = [case.moved(v, index, odds * p / (1 - p + odds * p)) for odds in (1 / 3, 3)]
        return [end[int(found.state[1:])] / end.sum() for end in ends]

    rows = {}
    for v, index in case.entries():
        rows[v, index[:-1]] = max(rows.get((v, index[:-1]), 0), np.ptp(swing(v, index)))
    top = found.top(4, factor=3)
    expected = [width for width in sorted(rows.values(), reverse=True)[:4] if width > 1e-12]
    assert_allclose([abs(s.raised - s.lowered) for s in top], expected)
    for entry, _, *ends in top:
        assert_allclose(ends, swing(*case.locate(entry)))


def test_the_smallest_flip_is_the_nearest_crossing(case):
    flip, leader = pgm.sensitivity(case.net, "v0", **case.given).smallest_flip(), case.target().argmax()
    crossings = []
    for v, index in case.entries():
        low, high = (end[leader] - end for end in (case.moved(v, index, 0), case.moved(v, index, 1)))
        crossings += [
            abs(a / (a - b) - case.tables[v][index])
            for a, b in zip(low, high, strict=True)
            if min(a, b) < -1e-14
        ]
    assert abs(flip.value - flip.entry.value) == pytest.approx(min(crossings))
    beyond = flip.value + math.copysign(1e-7, flip.value - flip.entry.value)
    assert f"s{case.moved(*case.locate(flip.entry), beyond).argmax()}" == flip.state


def test_nothing_flips_an_observed_target():
    found = pgm.sensitivity(ASIA, "lung", evidence={"lung": "yes"})
    assert (found.smallest_flip(), found.top(), found["lung"].any()) == (None, [], False)


def test_a_shared_table_changes_everywhere_at_once():
    def posterior(p):
        net = (
            pgm.Network()
            .with_node("ill", states=["y", "n"], table=[0.3, 0.7])
            .with_node("first", states=["+", "-"], parents=["ill"], table=[[0.9, 0.1], [p, 1 - p]])
            .with_node("second", parents=["ill"], same_as="first")
        )
        return pgm.sensitivity(net, "ill", "y", evidence={"first": "+", "second": "+"})

    found = posterior(0.2)
    slope = (posterior(0.2 + 1e-6).probability - posterior(0.2 - 1e-6).probability) / 2e-6
    assert found["first"][1, 0] == found["second"][1, 0] == pytest.approx(slope)
    assert found.top(1)[0][2:] == pytest.approx((posterior(1 / 9).probability, posterior(1 / 3).probability))
    with pytest.raises(pgm.ModelError, match="'first' is shared"):
        found.smallest_flip()


def test_evidence_below_the_range_of_a_float():
    net, evidence = faint()
    found = pgm.sensitivity(net, "cause", "a", evidence)
    assert found.probability == pytest.approx(0.75)
    assert_allclose(found["e300"][:, 0], [0.2 / 0.8**2, -0.6 / 0.8**2])
    assert_allclose(found["test"], 0, atol=1e-9)
    assert abs(found.smallest_flip().value - 0.001) == pytest.approx(0.002 / 3)
    effects = pgm.explain(net, "cause", "a", evidence)
    assert [effects[name].log_odds for name in ("e0", "e150", "e300")] == pytest.approx(
        np.log([999, 1 / 999, 3])
    )
    assert pgm.value_of_information(net, "cause", evidence)["test"] == pytest.approx(
        stats.entropy([3, 1], base=2)
    )
    best, second = pgm.top_explanations(net, 5, evidence)
    assert best.log_probability - second.log_probability == pytest.approx(math.log(3))
    assert pgm.marginal_map(net, "test", evidence).log_probability == pytest.approx(best.log_probability)
    estimate = pgm.query(net, "cause", evidence, method="sampling", samples=5000, seed=0)
    assert estimate["cause"]["a"] == pytest.approx(0.75, abs=0.03)
    assert estimate.log_evidence == pytest.approx(best.log_probability - math.log(0.75), abs=0.05)


def test_markov_networks():
    table = np.random.default_rng(0).random((3, 2, 2)) * 9
    scopes = [["a", "b"], ["b", "c"], ["c", "a"]]
    net = pgm.MarkovNetwork(
        {name: {"states": ["0", "1"]} for name in "abc"},
        [{"scope": scope, "table": t} for scope, t in zip(scopes, table, strict=True)],
    )
    joint = np.einsum("ab,bc,ca->abc", *table)
    found = pgm.top_explanations(net, 2000)
    assert_allclose(np.exp([best.log_probability for best in found]), np.sort(joint.ravel())[::-1])
    assert pgm.marginal_map(net, "a").log_probability == pytest.approx(np.log(joint.sum(axis=(1, 2)).max()))
    assert pgm.value_of_information(net, "a")["c"] == pytest.approx(bits(joint.sum(axis=1)))
    why, p = pgm.explain(net, "a", "0", evidence={"b": "0", "c": "1"}), joint / joint.sum()
    assert why["b"].without == pytest.approx(p[0, :, 1].sum() / p[..., 1].sum())
    conflict = math.log(p[:, 0].sum() * p[..., 1].sum() / p[:, 0, 1].sum())
    assert (why.conflict, why["b"].conflict) == pytest.approx((conflict, conflict))
    with pytest.raises(pgm.ModelError, match="Markov"):
        pgm.sensitivity(net, "a")
    with pytest.raises(pgm.ModelError, match="Markov"):
        pgm.query(net, method="sampling")


@pytest.mark.parametrize("seed", range(6))
def test_sampling_lands_within_its_standard_errors(seed):
    case = Case(seed)
    found, joint = pgm.query(case.net, **case.given, method="sampling", seed=seed), case.joint()
    assert found.log_evidence == pytest.approx(math.log(joint.sum()), abs=0.05)
    for v, name in enumerate(case.names):
        miss = found[name].probabilities - np.einsum(joint, range(8), [v]) / joint.sum()
        assert (np.abs(miss) <= 4 * found.standard_errors[name].probabilities + 1e-12).all()


def test_standard_errors_match_the_spread_between_runs():
    net = ASIA.with_node("size", type="gaussian", parents=["lung"], mean=[5, 1], variance=1)
    runs = [
        pgm.query(net, ["lung", "size"], {"xray": "yes"}, method="sampling", samples=4000, seed=seed)
        for seed in range(200)
    ]
    spreads = np.std([[run["lung"]["yes"], run["size"].mean] for run in runs], axis=0)
    stated = np.mean(
        [[run.standard_errors["lung"]["yes"], run.standard_errors["size"]] for run in runs], axis=0
    )
    assert_allclose(stated, spreads, rtol=0.15)


def test_sampling_repeats_on_any_number_of_threads():
    answers = []
    for threads in (1, 3):
        pgm.set_threads(threads)
        answers.append(pgm.query(ASIA, evidence={"dysp": "yes"}, method="sampling", seed=1).to_dict())
    pgm.set_threads(None)
    assert answers[0] == answers[1]
    assert pgm.query(ASIA, method="sampling", samples=1234).effective_sample_size == pytest.approx(1234)


IMPOSSIBLE = {"evidence": {"smoke": "yes", "tub": "yes", "either": "no"}}
VERBS = [
    lambda **given: pgm.top_explanations(ASIA, 2000, **given),
    lambda **given: pgm.marginal_map(ASIA, "lung", **given),
    lambda **given: pgm.value_of_information(ASIA, "lung", **given),
    lambda **given: pgm.explain(ASIA, "lung", **given),
    lambda **given: pgm.sensitivity(ASIA, "lung", **given),
]


@pytest.mark.parametrize("verb", VERBS)
def test_every_verb_has_the_usual_refusals(verb):
    with pytest.raises(pgm.ImpossibleEvidenceError, match="model: tub=yes, either=no cannot hold together"):
        verb(**IMPOSSIBLE)
    with pytest.raises(pgm.DataError, match="Did you mean 'smoke'"):
        verb(evidence={"smok": "yes"})
    with pytest.raises(pgm.TooLargeError):
        verb(memory_limit=100)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pgm.top_explanations(ASIA, 0), "k must be"),
        (lambda: pgm.marginal_map(ASIA, None), "at least one target"),
        (lambda: pgm.sensitivity(ASIA, "lung", "maybe"), "unknown state"),
        (lambda: pgm.sensitivity(ASIA, "lung", {"xray": "yes"}), "evidence="),
        (lambda: pgm.sensitivity(ASIA, ["lung", "tub"]), "one target"),
        (lambda: pgm.sensitivity(ASIA, "lung").top(factor=1), "factor"),
        (lambda: pgm.explain(ASIA, "lung", evidence={"lung": "yes"}), "itself given"),
        (lambda: pgm.value_of_information(ASIA, "lung", costs={"xray": 0}), "cost of 'xray'"),
        (lambda: pgm.value_of_information(ASIA, "lung", candidates="tub", costs={"xray": 1}), "no cost"),
        (lambda: pgm.query(ASIA, memory_limit=100), "method='sampling'"),
        (lambda: pgm.query(ASIA, "lung", memory_limit=100), "method='sampling'"),
        (lambda: pgm.query(ASIA, method="gibbs"), "'exact', 'sampling' or 'loopy'"),
        (lambda: pgm.query(ASIA, samples=1000), "draws no samples"),
        (lambda: pgm.query(ASIA, **IMPOSSIBLE, method="sampling"), "cannot hold"),
        (
            lambda: pgm.query(ASIA, evidence={"tub": "no"}, do={"tub": "yes"}, method="sampling"),
            "cannot hold",
        ),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(pgm.PGMError, match=message):
        call()


def test_the_tornado_draws_each_swing_and_keeps_names_as_text(tmp_path):
    net = ASIA.with_node(r"$\fee$", states=["y", "n"], parents=["lung"], table=[[0.7, 0.3], [0.1, 0.9]])
    found = pgm.sensitivity(net, "lung", "yes", evidence={r"$\fee$": "y"})
    bars = pgm.tornado(found, tmp_path / "plot.svg", n=3).axes[0].patches
    ends = [s.lowered for s in found.top(3)] + [s.raised for s in found.top(3)]
    assert_allclose([bar.get_x() + bar.get_width() for bar in bars], ends)
    assert r"P($\fee$=y | lung=no)" in (tmp_path / "plot.svg").read_text()


@pytest.fixture
def shell(tmp_path, capsys):
    pgm.save(ASIA, tmp_path / "asia.yaml")

    def run(line, status=0):
        command, *words = line.split()
        code, out, err = run_pgm(capsys, command, tmp_path / "asia.yaml", *words)
        assert code == status, err
        return err if status else json.loads(out) if "--json" in words else out

    return run


def test_the_shell_gives_the_verbs_answers(shell):
    seen = {"xray": "yes"}
    listed = shell("top-explanations 3 -e xray=yes --json")["explanations"]
    assert [e["assignment"] for e in listed] == [e.assignment for e in pgm.top_explanations(ASIA, 3, seen)]
    assert shell("marginal-map lung bronc -e dysp=yes --json")["assignment"] == {"lung": "no", "bronc": "yes"}
    values = shell("value-of-information lung -e xray=yes --cost dysp=2 --json")["values"]
    assert values == pytest.approx({"dysp": pgm.value_of_information(ASIA, "lung", seen)["dysp"] / 2})
    assert shell("explain lung yes -e either=no --json")["effects"]["either"]["log_odds"] == "-inf"
    found, expected = (
        shell("sensitivity lung yes -e xray=yes --json"),
        pgm.sensitivity(ASIA, "lung", "yes", seen),
    )
    assert_allclose(found["derivatives"]["xray"], expected["xray"], atol=1e-12)
    assert found["flip"]["value"] == pytest.approx(expected.smallest_flip().value)
    assert "'yes' takes the lead if" in shell("sensitivity lung -e xray=yes")
    assert 0 < shell("query lung --method sampling --json")["standard_errors"]["lung"]["yes"] < 0.001
    assert "effective sample size 500 of 500" in shell("query --method sampling --samples 500")
    assert "read as a finding" in shell("explain lung=yes", status=1)
    assert "NAME=NUMBER" in shell("value-of-information lung --cost xray=much", status=1)


def test_a_vector_is_worth_as_much_as_its_one_telling_column():
    leaf = {"type": "gaussian", "parents": ["k"]}
    vector = {"columns": ["u", "w"], "mean": [[0, 5], [2, 5]], "variance": [[1, 3], [1, 3]]}
    nodes = {"x": leaf | {"mean": [0, 2], "variance": [1, 1]}, "v": leaf | vector}
    bits = pgm.value_of_information(
        pgm.Network({"k": {"states": ["a", "b"], "table": [0.3, 0.7]}} | nodes), "k"
    )
    assert bits["v"] == pytest.approx(bits["x"], abs=3e-3)
