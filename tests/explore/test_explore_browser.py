"""The page of `pgm explore`, driven in Chromium. Its bars are compared with `pgm.query`."""

import threading
from xml.etree import ElementTree

import pytest
from browsing import AWKWARD, MISSING, awkward_model, chromium, resize, served, settle, until, visit
from pytest import approx
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin

import pgm_engine as pgm
from pgm_engine.drawing.style import percent
from pgm_engine.explore import answers
from pgm_engine.formats.examples import example_text

pytestmark = pytest.mark.skipif(bool(MISSING), reason=f"the browser tests need {' and '.join(MISSING)}")
ASIA = pgm.example("asia")

BARS = """
const read = (row, part, name) => Number(row.querySelector(part).getAttribute(name));
return [...document.querySelectorAll(".node")].map((node) => [node.getAttribute("aria-label"),
  [...node.querySelectorAll(".state")].map((row) => {
    const [left, length] = [read(row, ".track", "x"), read(row, ".track", "width")];
    const tick = read(row, ".before", "width");
    const bar = read(row, ".bar", "width") / length;
    const before = tick ? (read(row, ".before", "x") + tick / 2 - left) / length : bar;
    return [Number(row.dataset.state), bar, before, row.querySelector(".value").textContent];
  })]);
"""
NODE = """return [...document.querySelectorAll(".node")]
  .find((node) => node.getAttribute("aria-label") === arguments[0]).querySelector(arguments[1])"""


class Browser:
    def __init__(self, driver, downloads):
        self.driver, self.downloads = driver, downloads

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def text(self, selector):
        return self.driver.execute_script("return document.querySelector(arguments[0]).innerText", selector)

    def part(self, name, selector):
        return self.driver.execute_script(NODE, name, selector)

    def click(self, name, state=None):
        """A node's state, by its code, or else its name."""
        self.part(name, ".heading" if state is None else f"[data-state='{state}']").click()
        settle(self.driver)

    def press(self, selector):
        self.find(selector).click()
        settle(self.driver)

    def type(self, *keys):
        ActionChains(self.driver).send_keys(*keys).perform()
        settle(self.driver)

    def wait_for(self, selector, words):
        until(self.driver, lambda: words in self.text(selector))
        settle(self.driver)

    def save(self, kind):
        self.press(f"#save-{kind}")
        path = until(self.driver, lambda: [p for p in self.downloads.glob(f"*.{kind}") if p.stat().st_size])[
            0
        ]
        return path.replace(self.downloads.parent / path.name)

    def check(self, model, evidence=None, do=None, before=None):
        """Every bar and its figure are `query`'s, and every tick is its answer for the evidence `before`."""
        now, bars = pgm.query(model, evidence=evidence, do=do), self.driver.execute_script(BARS)
        assert any(rows for _, rows in bars)
        for name, rows in bars:
            for code, bar, tick, figure in rows:
                assert bar == approx(p := now[name].probabilities[code], abs=2e-4)
                assert abs(float(figure.strip("<>%")) - float(percent(p).strip("<>%"))) < 0.11
                if before is not None:
                    assert tick == approx(pgm.query(model, name, before)[name].probabilities[code], abs=1e-3)


@pytest.fixture(scope="module")
def driver():
    with chromium() as driver:
        yield driver


@pytest.fixture
def browser(driver, tmp_path):
    """It fails a test in which the page threw an error, or tried something that its policy forbids."""
    (downloads := tmp_path / "downloads").mkdir()
    driver.execute_cdp_cmd(
        "Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(downloads)}
    )
    yield Browser(driver, downloads)
    driver.get("about:blank")
    assert [entry for entry in driver.get_log("browser") if entry["source"] != "network"] == []


@pytest.fixture(scope="module")
def asia():
    with served(ASIA) as page:
        yield page


def test_clicks_observe_intervene_and_withdraw_and_the_address_keeps_up(browser, driver, asia):
    visit(driver, asia)
    browser.check(ASIA)
    browser.click("xray", 0)
    browser.check(ASIA, {"xray": "yes"}, before={})
    browser.click("bronc", 1)
    browser.check(ASIA, both := {"xray": "yes", "bronc": "no"}, before={"xray": "yes"})
    browser.press("#findings li:last-child option:last-child")
    browser.check(ASIA, {"xray": "yes"}, {"bronc": "no"}, before=both)
    assert len(driver.find_elements("css selector", ".arc.cut")) == 1
    browser.click("xray", 0)
    browser.check(ASIA, do={"bronc": "no"})
    driver.back()
    browser.wait_for("#findings", "xray = yes")
    browser.check(ASIA, {"xray": "yes"}, {"bronc": "no"})
    assert driver.current_url == asia + "#e.xray=yes&do.bronc=no"
    driver.refresh()
    settle(driver)
    browser.check(ASIA, {"xray": "yes"}, {"bronc": "no"})


def test_the_panel_explains_a_target_and_impossible_evidence_keeps_the_bars(browser, driver, asia):
    visit(driver, asia + "#e.xray=yes&e.dysp=yes&e.smoke=no")
    browser.click("lung")
    browser.press("#target .meter")
    why = browser.text("#why")
    assert "from 5.5% to 24.6%" in why and "−37.5" in why and "fits least is smoke = no" in why
    assert "has lung cancer" in browser.text("#target") and "either\n0.306" in browser.text("#next")
    browser.press("#table summary")
    browser.wait_for("#table", "no\t0.01\t0.99")
    browser.click("tub", 0)
    browser.click("either", 1)
    assert "either = no and tub = yes cannot both happen" in browser.text("#case-notice")
    browser.check(ASIA, (patient := {"xray": "yes", "dysp": "yes", "smoke": "no"}) | {"tub": "yes"})
    browser.press("#case-notice button:last-child")
    browser.check(ASIA, patient | {"either": "no"})
    assert not browser.find("#case-notice").is_displayed()


def test_a_slow_answer_neither_freezes_the_page_nor_overwrites_a_later_one(
    browser, driver, asia, monkeypatch
):
    started, release, finished = threading.Event(), threading.Event(), threading.Event()

    def query(model, targets, evidence, **options):
        if "tub" in evidence:
            started.set()
            release.wait(60)
            finished.set()
        return pgm.query(model, targets, evidence, **options)

    monkeypatch.setattr(answers, "query", query)
    visit(driver, asia)
    browser.part("tub", ".state").click()
    assert started.wait(60)
    until(driver, lambda: "tub = yes" in browser.text("#findings"))
    browser.press("#findings .withdraw")
    browser.click("smoke", 0)
    assert not finished.is_set()
    release.set()
    assert finished.wait(60)
    driver.execute_async_script("fetch('api/status').then(() => arguments[0]())")
    browser.check(ASIA, {"smoke": "yes"})


def test_the_keyboard_and_the_pointer_move_about_in_a_narrow_window(browser, driver, asia):
    def frame():
        return [float(x) for x in browser.find("#picture svg").get_dom_attribute("viewBox").split()]

    resize(driver, 380, 700)
    try:
        visit(driver, asia)
        assert driver.execute_script("return document.documentElement.scrollWidth") <= 380
        browser.type(Keys.TAB * 5, Keys.RIGHT, Keys.DOWN, Keys.DOWN, Keys.ENTER)
        browser.check(ASIA, {"smoke": "no"})
        browser.type("/", "breath", Keys.ENTER)
        browser.type(Keys.DOWN, " ")
        browser.check(ASIA, {"smoke": "no", "dysp": "yes"})
        assert "target=dysp" in driver.current_url
        browser.type("0")
        fitted, row = frame(), browser.part("lung", ".state")
        ActionChains(driver, 0).drag_and_drop_by_offset(row, 40, 0).perform()
        assert frame()[0] < fitted[0] and "e.lung" not in driver.current_url
        ActionChains(driver, 0).scroll_from_origin(ScrollOrigin.from_element(row), 0, -200).perform()
        until(driver, lambda: frame()[2] < fitted[2])
    finally:
        resize(driver, 1280, 800)


def test_numbers_are_typed_and_one_of_many_states_is_picked(browser, driver):
    rooms = [f"room {k}" for k in range(30)]
    model = pgm.Network(
        {
            "age": {"cuts": [40], "table": [0.6, 0.4]},
            "pulse": {"type": "gaussian", "parents": ["age"], "mean": [70, 80], "variance": 25},
            "room": {"states": rooms, "table": [(k + 1) / 465 for k in range(30)]},
        }
    )
    with served(model) as page:
        visit(driver, page)
        assert browser.part("room", ".state .label").text == "room 29"
        browser.part("pulse", ".entry").click()
        browser.type("78.5", Keys.ENTER)
        browser.check(model, {"pulse": 78.5})
        browser.part("age", ".entry").click()
        browser.type("52", Keys.ENTER)
        browser.part("room", ".entry").click()
        browser.type(Keys.DOWN * 3, Keys.ENTER)
        browser.check(model, {"age": 52, "room": "room 2"})
        browser.press("#findings .withdraw")
        assert browser.part("pulse", ".value").text == "80 ± 5"
        browser.click("age", 1)
        browser.check(model, {"room": "room 2"})


def test_a_diagram_shows_each_option_s_expected_utility(browser, driver):
    clinic = pgm.example("test_or_treat")
    with served(clinic) as page:
        visit(driver, page + "#e.pain=mild")
        best = pgm.decide(clinic, {"pain": "mild"})
        assert all(f"{value:.6g}" in browser.text("#decision") for value in best.options.values())
        browser.check(best.model, {"pain": "mild"})
        browser.click("result", 0)
        assert "comes after the decision 'biopsy'" in browser.text("#case-notice")
        browser.press("#decision .meter")
        assert "operate (best)\n16.0714" in browser.text("#decision")
    with served(clinic.with_node("biopsy", label="Take tissue?")) as page:
        visit(driver, page + "#e.result=positive")
        assert "comes after the decision 'Take tissue?'" in browser.text("#case-notice")


def test_a_dynamic_model_gains_a_step_and_a_search_leads_beyond_the_picture(browser, driver):
    from starlette.applications import Starlette
    from starlette.routing import Mount

    model = pgm.example("umbrella")
    with served(app=Starlette(routes=[Mount("/weather", pgm.explore_app(model))])) as page:
        visit(driver, page + "weather/")
        browser.press("[aria-label='One step more']")
        browser.click("umbrella@4", 0)
        browser.check(pgm.unroll(model, 5), {"umbrella@4": "yes"})
        visit(driver, driver.current_url + "&around=rain@0&size=3")
        browser.type("/", "rain@4", Keys.ENTER)
        assert "3 of 10 nodes, around rain@4" in browser.text("#extent")
        browser.check(pgm.unroll(model, 5), {"umbrella@4": "yes"})


def test_the_page_follows_the_file(browser, driver, saved):
    text = example_text("asia")
    with served(path := saved(text, "m.yaml")) as page:
        visit(driver, page + "#e.xray=yes&e.dysp=no")
        path.write_text(text.replace("[0.5, 0.5]", "[0.5, 0.9]"))
        browser.wait_for("#file-notice", "m.yaml:19:")
        browser.check(ASIA, {"xray": "yes", "dysp": "no"})
        saved(text.replace("[0.5, 0.5]", "[0.1, 0.9]").replace("xray:", "scan:"), "draft").replace(path)
        browser.wait_for("#findings", "Set aside: unknown variable 'xray'")
        browser.check(pgm.load(path), {"dysp": "no"})
        assert not browser.find("#file-notice").is_displayed()
        path.write_text(text)
        until(driver, lambda: "Set aside" not in browser.text("#findings"))
        browser.check(ASIA, {"xray": "yes", "dysp": "no"})
    browser.wait_for("#file-notice", "The server does not answer")


def test_awkward_names_stay_text_in_the_address_the_page_and_saved_files(browser, driver):
    model, evidence = awkward_model(), {name: AWKWARD[k] for k, name in enumerate(AWKWARD[1:])}
    with served(model) as page:
        visit(driver, page)
        for k, name in enumerate(evidence):
            browser.click(name, k)
        browser.click(AWKWARD[0])
        visit(driver, driver.current_url)
        browser.check(model, evidence)
        assert browser.text("h1") == AWKWARD[1] and f"{AWKWARD[2]} = {AWKWARD[1]}" in browser.text("#why")
        assert len(driver.find_elements("css selector", "script")) == 1
        assert pgm.score(model, browser.save("csv"))[0] == approx(
            pgm.query(model, evidence=evidence).log_evidence
        )
        svg = ElementTree.parse(browser.save("svg"))
        assert browser.save("png").read_bytes().startswith(b"\x89PNG")
    texts = {element.text for element in svg.iterfind(".//{*}text")}
    assert {AWKWARD[2], AWKWARD[3], "100%"} <= texts and svg.find(".//{*}script") is None
    assert "rgb(230, 159, 0)" in {element.get("fill") for element in svg.iterfind(".//*[@class='bar']")}
