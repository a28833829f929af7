"""Make the pictures of the README and of docs/drawing.md, from the example models.

Run it with Graphviz, Chromium and the `test` extra installed: python docs/make_pictures.py [FOLDER]
"""

import sys
from pathlib import Path

import pgm_engine as pgm

PICTURES = {
    "network": ("asia", {}),
    "intervention": ("sprinkler", {"evidence": {"grass": "wet"}, "do": {"sprinkler": "on"}}),
    "posteriors": ("latent_class", {"evidence": {"swab": "positive"}}),
    "around": ("asia", {"around": "lung"}),
    "moral": ("asia", {"view": "moral"}),
    "triangulated": ("asia", {"view": "triangulated"}),
    "junction-tree": ("asia", {"view": "junction_tree"}),
    "slices": ("machine_wear", {}),
    "slices-evidence": ("umbrella", {"evidence": {"umbrella@0": "yes", "umbrella@1": "yes"}}),
    "states": ("casino", {}),
    "hierarchy": ("workout", {}),
    "decisions": ("test_or_treat", {}),
}


def screenshot(path: Path) -> None:
    """Of `pgm explore`, just after a third finding."""
    sys.path.append(str(Path(__file__).parent.parent / "tests"))
    from browsing import chromium, resize, served, settle, visit
    from PIL import Image

    with served(pgm.example("asia")) as page, chromium() as driver:
        resize(driver, 1100, 740)
        driver.execute_cdp_cmd("Emulation.setScrollbarsHidden", {"hidden": True})
        visit(driver, page + "#e.dysp=yes&e.smoke=no&target=lung&state=yes")
        driver.find_element("css selector", "[aria-label=xray] [data-state='0']").click()
        settle(driver)
        driver.save_screenshot(path)
    Image.open(path).convert("RGB").quantize(256).save(path, optimize=True)


def main(folder: Path) -> None:
    for name, (example, options) in PICTURES.items():
        picture = pgm.draw(pgm.example(example), **options)
        picture.write(str(folder / f"{name}.svg"), format="svg", encoding="utf-8")
    regimes, casino = pgm.example("regimes"), pgm.example("casino")
    returns = pgm.sample(regimes, 400, seed=1)[["return"]]
    pgm.plot(pgm.smooth(regimes, returns), folder / "smooth.png")
    tracking = pgm.load(Path(__file__).parent.parent / "models" / "tracking.yaml")
    fixes = pgm.sample(tracking, 80, seed=3)[["east", "north"]]
    fixes[30:50] = None
    pgm.plot(pgm.smooth(tracking, fixes), folder / "tracking.png")
    rolls = pgm.sample(casino, 2000, seed=1)[["roll"]]
    pgm.plot(pgm.viterbi(casino, rolls[:300]), folder / "viterbi.svg")
    pgm.plot(pgm.fit(casino, rolls, fresh=True, restarts=5, seed=0), folder / "trace.svg")
    found = pgm.sensitivity(pgm.example("asia"), "lung", "yes", evidence={"xray": "yes"})
    pgm.tornado(found, folder / "tornado.svg", n=5)


if __name__ == "__main__":
    images = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "images"
    main(images)
    screenshot(images / "explore.png")
