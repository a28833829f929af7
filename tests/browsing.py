"""A server on a free port and a headless Chromium, for the tests, the benchmark and the README's picture."""

import shutil
import threading
from contextlib import contextmanager

import pgm_engine as pgm
from pgm_engine.explore.server import address, listen, server

MISSING = [name for name in ("dot", "chromium", "chromedriver") if not shutil.which(name)]
AWKWARD = [
    "=1+1",
    "<script>alert(1)</script>",
    "a&b=c#d %41+",
    "\"naïve\" '雨', 🌧",
    "two\nlines",
    "__proto__",
]
_FLAGS = [
    "--headless=new",
    "--no-sandbox",  # which root needs. It opens only pages that these helpers serve
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def served(model=None, app=None, **options):
    """The address of the page for a model or its file, or of an ASGI app."""
    serving = server(app or pgm.explore_app(model, **options))
    with listen("127.0.0.1", 0) as listener:
        page, thread = (
            address(listener),
            threading.Thread(target=serving.run, args=([listener],), daemon=True),
        )
        thread.start()
        try:
            yield page
        finally:
            serving.should_exit = True
            thread.join(10)


@contextmanager
def chromium():
    """Selenium is given both programs' paths, so it neither downloads nor reports anything."""
    from selenium.webdriver import Chrome, ChromeOptions, ChromeService

    options = ChromeOptions()
    options.binary_location = shutil.which("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in _FLAGS:
        options.add_argument(flag)
    with Chrome(options, ChromeService(shutil.which("chromedriver"))) as driver:
        resize(driver, 1280, 800)
        yield driver


def resize(driver, width, height):
    size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)


def until(driver, condition, seconds=90):
    """The first true result of `condition()`. The limit leaves time to compile a kernel."""
    from selenium.webdriver.support.wait import WebDriverWait

    return WebDriverWait(driver, seconds, 0.01).until(lambda _: condition())


def settle(driver):
    """Wait until the bars and the side panel have their answers."""
    until(driver, lambda: driver.execute_script("return !document.querySelector('[aria-busy=true]')"))


def visit(driver, page):
    driver.get("about:blank")
    driver.get(page)
    settle(driver)


def awkward_model():
    """A chain whose names, states and descriptions are all `AWKWARD`."""
    size, nodes = len(AWKWARD), {}
    rows = [[(1 + 2 * (i == j)) / (size + 2) for j in range(size)] for i in range(size)]
    for k, name in enumerate(AWKWARD):
        numbers = {"parents": [AWKWARD[k - 1]], "table": rows} if k else {"table": rows[0]}
        nodes[name] = {"states": AWKWARD, "description": AWKWARD[1], **numbers}
    return pgm.Network(nodes, name=AWKWARD[1], description=AWKWARD[1])
