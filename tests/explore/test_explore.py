"""The server of `pgm explore`: its routes against the verbs, its guards, and how it follows a file."""

import http.client
import itertools
import json
import math
import re
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit
from xml.etree import ElementTree

import pytest
from browsing import AWKWARD, awkward_model, served
from commands import run_pgm
from pytest import approx

import pgm_engine as pgm
from pgm_engine.drawing.monitors import monitors
from pgm_engine.explore import reasons
from pgm_engine.explore.server import listen
from pgm_engine.explore.source import Source
from pgm_engine.formats.examples import example_text
from pgm_engine.interrupts import interruptible

pytestmark = pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
ASIA = pgm.example("asia")
PATIENT = {"xray": "yes", "dysp": "yes", "smoke": "no"}


def connect(page):
    return http.client.HTTPConnection(urlsplit(page).netloc, timeout=90)


def fetch(page, path, body=None, **headers):
    connection = connect(page)
    connection.request("GET" if body is None else "POST", urlsplit(page).path + path, body, headers)
    reply = connection.getresponse()
    reply.text = reply.read().decode()
    connection.close()
    return reply


def post(page, route, status=200, **arguments):
    reply = fetch(page, f"api/{route}", json.dumps(arguments))
    assert reply.status == status, reply.text
    return json.loads(reply.text)


@pytest.fixture(scope="module")
def asia():
    with served(ASIA, hosts=["Models.example"]) as page:
        yield page


def test_the_routes_give_the_verbs_answers(asia):
    case = {"evidence": PATIENT, "do": {"bronc": "no"}}
    reply, expected = post(asia, "query", **case), pgm.query(ASIA, **case)
    assert reply["posteriors"] == {v: {"probabilities": approx(list(expected[v].values()))} for v in expected}
    assert (reply["observed"], reply["intervened"]) == ({"xray": 0, "dysp": 0, "smoke": 1}, {"bronc": 1})
    reply, expected = post(asia, "explain", target="lung", **case), pgm.explain(ASIA, "lung", **case)
    assert (reply["value"], reply["prior"]) == approx((expected.probability, expected.prior))
    assert {e["name"]: e["without"] for e in reply["effects"]} == {v: e.without for v, e in expected.items()}
    reply = post(asia, "value-of-information", target="lung", **case)
    assert dict(reply["values"]) == approx(pgm.value_of_information(ASIA, "lung", **case).to_dict())
    (table,) = post(asia, "table", target="tub")["tables"]
    assert table["rows"] == [["asia", "yes", "no"], ["yes", "0.05", "0.95"], ["no", "0.01", "0.99"]]


def test_many_clients_at_once_each_get_their_own_answer():
    clinic = pgm.example("test_or_treat")
    cases = [{"pain": x, "biopsy": y} for x in clinic.states["pain"] for y in clinic.states["biopsy"]] * 5
    with served(pgm.example("test_or_treat")) as page, ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda case: post(page, "query", evidence=case), cases))
        assert post(page, "policies", evidence={"pain": "mild"})["policies"][0]["rules"] == [["take"]]
        assert post(page, "value-of-information", evidence={"pain": "mild"})["values"] == [
            ["disease", approx(0.71, abs=1e-3)]
        ]
    for case, reply in zip(cases, replies, strict=True):
        best = pgm.decide(clinic, case)
        assert reply["strategy"]["options"] == approx(list(best.options.values()))
        parts = [reply["posteriors"][name]["utility"] for name in ("harm", "years")]
        assert sum(parts) == approx(best.expected_utility)


def test_findings_on_linked_gaussians_are_weighed_by_withdrawing_them():
    reading = {"type": "gaussian", "parents": ["x"], "mean": 0, "coefficients": {"x": 1}, "variance": 1}
    coin = {"states": ["h", "t"], "table": [0.5, 0.5]}
    model = pgm.Network(
        {"x": {"type": "gaussian", "mean": 0, "variance": 1}, "a": reading, "b": reading, "coin": coin}
    )
    with served(model) as page:
        reply = post(page, "explain", target="x", evidence={"a": 3, "b": "-1"})
        assert "has states" in post(page, "value-of-information", 422, target="x")["error"]
        assert post(page, "value-of-information", target="coin")["only_discrete"]
    assert (reply["prior"], reply["value"]) == approx((0, 2 / 3))
    assert {e["name"]: e["without"] for e in reply["effects"]} == approx({"a": -1 / 2, "b": 3 / 2})
    # Each reading is N(0, 2), and the second given the first is N(3 / 2, 3 / 2).
    conflict = math.log(1.5 / 2) / 2 - 1 / 4 + 2.5**2 / 3
    assert [reply["conflict"], *(e["conflict"] for e in reply["effects"])] == approx([conflict] * 3)


def test_only_the_nodes_that_need_a_missing_input_go_without_an_answer():
    with served(model := pgm.example("demand")) as page:
        found = post(page, "query", steps=3, evidence={"temperature@1": 30})["posteriors"]
        refusal = post(page, "query", 422, evidence={"demand@1": 100})
    expected = pgm.query(pgm.unroll(model, 3), "regime@1", {"temperature@1": 30})["regime@1"]
    assert found["regime@1"]["probabilities"] == approx(list(expected.values()))
    assert {v for v in found if "needs" in found[v]} == {
        "temperature@0",
        "temperature@2",
        "regime@2",
        "demand@2",
    }
    assert "'temperature@1' has no value" in refusal["error"]


def test_a_large_network_opens_around_a_node_and_keeps_to_the_memory_limit():
    link = {"states": ["a", "b"], "table": [[0.9, 0.1], [0.2, 0.8]]}
    nodes = {f"n{k}": link | {"parents": [f"n{k - 1}"]} for k in range(1, 300)}
    with served(
        pgm.Network({"n0": {"states": ["a", "b"], "table": [1, 0]}} | nodes), memory_limit=100
    ) as page:
        assert len(post(page, "picture")["shown"]) == 16
        picture = post(page, "picture", around="n100", size=5)
        assert "the limit is 100 bytes" in post(page, "query", 422)["error"]
    assert picture["shown"] == [f"n{k}" for k in range(98, 103)] and len(picture["nodes"]) == 300
    assert picture["svg"].count("+1 not shown") == 2


def boxes(model):
    """Each node's left, top, right and bottom."""
    found = {}
    for group in ElementTree.fromstring(monitors(model, list(model.nodes))).iterfind("*[@data-node]"):
        x, y = map(float, re.findall(r"[-\d.]+", group.get("transform")))
        name = list(model.nodes)[int(group.get("data-node"))]
        found[name] = x, y, x + float(group[0].get("width")), y + float(group[0].get("height"))
    for a, b in itertools.combinations(found.values(), 2):
        assert a[2] < b[0] or b[2] < a[0] or a[3] < b[1] or b[3] < a[1]
    return found


def test_the_layout_keeps_an_author_s_positions_and_wraps_a_long_layer():
    coin = {"states": ["h", "t"], "table": [0.5, 0.5]}
    places = {"a": [0, 0], "b": [30, 0], "c": [30, 30], "d": [30, 30], "e": [-40, 90]}
    a, b, c, _, e = boxes(pgm.Network({v: coin | {"position": at} for v, at in places.items()})).values()
    assert e[0] < a[0] < b[0] and b[1] < c[1] < e[1]
    leaf = coin | {"parents": ["root"], "table": [[0.5, 0.5]] * 2}
    root, *leaves = boxes(pgm.Network({"root": coin} | {f"leaf{k}": leaf for k in range(40)})).values()
    assert max(box[2] for box in leaves) < 1500 and min(box[1] for box in leaves) > root[3]


def test_a_saved_case_holds_no_formula_and_reads_back(saved):
    model = awkward_model()
    evidence = {name: AWKWARD[k] for k, name in enumerate(AWKWARD[1:])}
    with served(model) as page:
        text = post(page, "case", evidence=evidence)["csv"]
        assert f"do({AWKWARD[0]})" in post(page, "case", do={AWKWARD[0]: AWKWARD[1]})["csv"]
    assert not re.search(r'(^|,)"?[=+@-]', text, re.MULTILINE)
    assert pgm.score(model, saved("\ufeff" + text))[0] == approx(
        pgm.query(model, evidence=evidence).log_evidence
    )


def test_a_dynamic_case_is_saved_with_a_row_for_each_step(saved):
    model, evidence = pgm.example("machine_wear"), {"heat@1": "hot", "vibration@3": "2.5"}
    with served(model) as page:
        text = post(page, "case", steps=4, evidence=evidence)["csv"]
        assert "at most 50 steps" in post(page, "picture", 422, steps=51)["error"]
    expected = pgm.query(pgm.unroll(model, 4), evidence=evidence).log_evidence
    assert list(pgm.score(model, saved(text))) == approx([expected])


def test_refusals_name_the_findings_at_fault(asia):
    reply = post(asia, "query", 422, evidence={"tub": "yes", "smoke": "no", "either": "no"})
    assert sorted(reply["impossible"]) == ["either", "tub"]
    reply = post(asia, "query", 422, evidence={"xray": "yes", "lung": "maybe", "tub": "?"}, do={"gone": 1})
    assert list(reply["unfit"]) == ["lung", "tub", "gone"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("{", "JSON object"),
        (b"\xff", "JSON object"),
        pytest.param("[" * 100_000, "JSON object", id="deep"),
        ('{"evidense": {}}', "Did you mean 'evidence'"),
        ('{"evidence": {"xray": {"a": 1}}}', "evidence must be"),
        ('{"evidence": {"xray": NaN}}', "no value"),
        ('{"evidence": {"\\ud800": "yes"}}', "unknown variable"),
        ('{"targets": 3}', "targets must be"),
        ('{"targets": ["lungs"]}', "Did you mean 'lung'"),
        ('{"steps": 0}', "1 or more"),
        ('{"around": "lung"}', "unknown argument"),
    ],
)
def test_a_malformed_request_is_refused_in_words(asia, body, message):
    reply = fetch(asia, "api/query", body)
    assert reply.status == 422 and message in json.loads(reply.text)["error"]


def test_a_request_has_a_size_limit(asia):
    assert fetch(asia, "api/query", " " * 999_998 + "{}").status == 200
    assert fetch(asia, "api/query", " " * 999_999 + "{}").status == 413
    assert fetch(asia, "api/query", iter([b" " * 500_001] * 2)).status == 413  # with no stated length


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1"}, 200),
        ({"Host": "[::1]:1", "Origin": "http://[::1]:1"}, 200),
        ({"Host": "models.example", "Origin": "https://models.example"}, 200),
        ({"Host": "192.0.2.1:1"}, 200),  # as behind a container's or a router's forwarded port
        ({"Host": "127.0.0.1:1", "Origin": "http://192.0.2.1:1"}, 403),
        ({"Host": "192.0.2.1.other.example"}, 403),
        ({"Host": "other.example"}, 403),
        ({"Host": "localhost.other.example"}, 403),
        ({"Host": ""}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:2"}, 403),
    ],
)
def test_other_hosts_and_origins_are_refused(asia, headers, status):
    for reply in fetch(asia, "", **headers), fetch(asia, "api/query", "{}", **headers):
        assert reply.status == status and not reply.getheader("Access-Control-Allow-Origin")
        assert reply.getheader("Content-Security-Policy").startswith("default-src 'none'; script-src 'self';")


def test_no_file_is_served_but_the_page_s_own(asia):
    assert fetch(asia, "main.js").getheader("Content-Type").startswith("text/javascript")
    assert {fetch(asia, path).status for path in ("app.py", "../app.py", "%2e%2e/app.py")} == {404}


def test_a_fault_in_the_server_is_logged_and_not_sent(asia, monkeypatch, caplog):
    monkeypatch.setattr(reasons, "explain", lambda *_, **__: open("/no/such/folder"))  # noqa: SIM115
    assert "folder" not in str(post(asia, "explain", 500, target="lung"))
    assert "/no/such/folder" in caplog.text


def test_slow_answers_hold_up_no_bars_and_stop_when_their_askers_leave(asia, monkeypatch):
    started, stopped, over = threading.Semaphore(0), threading.Semaphore(0), threading.Event()

    def endless(*_, **__):
        started.release()
        try:
            while not over.wait(0.005):
                interruptible(print, 0)  # as each call of a kernel does
        finally:
            stopped.release()

    monkeypatch.setattr(reasons, "explain", endless)
    askers = [connect(asia) for _ in range(2)]
    try:
        for asker in askers:
            asker.request("POST", "/api/explain", '{"target": "lung"}')
            assert started.acquire(timeout=30)
        assert post(asia, "query")["posteriors"]["smoke"]["probabilities"] == approx([0.5, 0.5])
        for asker in askers:
            asker.close()
            assert stopped.acquire(timeout=30)
    finally:
        over.set()


def test_the_file_is_followed_however_it_is_saved(saved, monkeypatch):
    text = example_text("asia")
    source = Source(path := saved(text, "m.yaml"))

    def smokers():
        return source.current().model.cpds["smoke"].table[0]

    saved(text.replace("[0.5, 0.5]", "[0.2, 0.8]"), "draft").replace(path)
    assert (smokers(), source.error) == (0.2, None)
    path.write_text(text.replace("[0.5, 0.5]", "[0.5, 0.9]"))
    assert smokers() == 0.2 and source.error.startswith("m.yaml:19:")
    path.unlink()
    assert smokers() == 0.2 and source.error.startswith("m.yaml: No such file")
    path.write_text(text)
    assert (smokers(), source.error) == (0.5, None)
    # An editor that writes in two parts, the first of which is a model too.
    path.write_text(text[: text.index("  lung:")])
    with monkeypatch.context() as patch:
        patch.setattr("pgm_engine.explore.source.load", lambda _: (pgm.load(path), path.write_text(text))[0])
        assert len(source.current().model.nodes) == 8
    assert source.current() is source.current()


def test_the_command_says_what_stops_it(capsys, saved, monkeypatch):
    def refusal(*words):
        status, _, message = run_pgm(capsys, "explore", path, "--no-browser", *words)
        assert status == 1
        return message

    path = saved(example_text("asia"), "m.yaml")
    with listen("127.0.0.1", 0) as taken:
        port = ["--port", taken.getsockname()[1]]
        assert re.search(r"is in use.* --port", refusal(*port))
        assert "Did you mean 'lung'" in refusal(*port, "--around", "lungs")
        assert "--steps takes a dynamic" in refusal(*port, "--steps", 2)
        monkeypatch.setenv("PATH", "")
        assert "apt install graphviz" in refusal(*port)
        monkeypatch.setitem(sys.modules, "pgm_engine.explore.routes", None)
        assert "pgm_engine[explore]" in refusal(*port)


def test_the_command_serves_on_the_loopback_address_until_ctrl_c(saved):
    path = saved(example_text("asia"), "m.yaml")
    words = [sys.executable, "-m", "pgm_engine", "explore", path, "--port=0", "--no-browser", "--around=tub"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        try:
            page = re.search(r"(http://127\.0\.0\.1:\d+/)#around=tub", process.stderr.readline())[1]
            assert post(page, "picture")["name"] == "asia"
            process.send_signal(signal.SIGINT)
            assert (process.wait(30), process.stderr.read()) == (130, "")
        finally:
            process.kill()
