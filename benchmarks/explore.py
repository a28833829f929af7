"""`pgm explore`: from a click to the frame with the new bars, timed inside Chromium."""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlencode

import numpy as np

import pgm_engine as pgm
from benchmarks.harness import Table, duration
from tests.browsing import chromium, served, settle, visit

FRAME = 1 / 60
_FINDINGS, _ROUNDS = 10, 2

# A message that is posted in an animation frame arrives once that frame's style, layout and paint are done.
_CLICK = """
const [title, code, pause, done] = arguments;
const node = [...document.querySelectorAll(".node")].find((x) => x.getAttribute("aria-label") === title);
let start;
const observer = new MutationObserver(() => {
  observer.disconnect();
  requestAnimationFrame(() => {
    const channel = new MessageChannel();
    channel.port1.onmessage = () => done((performance.now() - start) / 1000);
    channel.port2.postMessage(0);
  });
});
observer.observe(node, { attributeFilter: ["class"] });
setTimeout(() => {
  start = performance.now();
  node.querySelector(`[data-state="${code}"]`).dispatchEvent(new MouseEvent("click", { bubbles: true }));
}, pause);
"""
_SHOWN = "return [...document.querySelectorAll('.node')].map((node) => node.getAttribute('aria-label'))"


def run(data: Path) -> Iterator[Table]:
    table = Table("explore", ["Network", "Nodes shown", "Median", "Nine in ten within", "Median in frames"])
    with chromium() as driver:
        for name, view in [("alarm", {}), ("hepar2", {}), ("munin", {}), ("munin", {"size": 1041})]:
            model, rng = pgm.load(data / "networks" / f"{name}.bif.gz"), np.random.default_rng(0)
            case = pgm.sample(model, 1, seed=0)
            with served(model) as page:
                visit(driver, f"{page}#{urlencode(view)}")
                target, *names = rng.permutation(shown := driver.execute_script(_SHOWN)).tolist()
                visit(driver, f"{page}#{urlencode(view | {'target': target})}")
                times = []
                # Each finding is entered and then withdrawn. The first pass loads the kernels.
                for node in names[:_FINDINGS] * (1 + 2 * _ROUNDS):
                    code = int(case[node].cat.codes.iloc[0])
                    times.append(driver.execute_async_script(_CLICK, node, code, rng.uniform(100, 150)))
                    settle(driver)
                driver.get("about:blank")
            median, most = statistics.median(times[_FINDINGS:]), np.quantile(times[_FINDINGS:], 0.9)
            table.add(name, f"{len(shown):,}", duration(median), duration(most), f"{median / FRAME:.1f}")
    yield table
