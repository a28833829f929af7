"""Run suites, print their tables, and optionally write them into docs/performance.md."""

from __future__ import annotations

import argparse
from importlib import import_module
from pathlib import Path

SUITES = [
    "queries",
    "wide",
    "learning",
    "sequences",
    "dynamic",
    "kalman",
    "families",
    "gaussian",
    "regression",
    "hierarchy",
    "formats",
    "analysis",
    "structure",
    "approximate",
    "noisy",
    "decisions",
    "classifiers",
    "explore",
    "shell",
    "growth",
    "cluster",
]
PAGE = Path(__file__).parent.parent / "docs" / "performance.md"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with networks/, tables/ and sequences/ in it")
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; all by default")
    parser.add_argument("--write", action="store_true", help="replace the tables in docs/performance.md")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"unknown suite {unknown.pop()!r}")
    for suite in arguments.suites or SUITES:
        for table in import_module(f"benchmarks.{suite}").run(arguments.data):
            print(f"\n## {table.key}\n\n{table.markdown()}", flush=True)
            if arguments.write:
                write(table.key, table.markdown())
                table.after_writing()


def write(key: str, markdown: str) -> None:
    before, marker, rest = PAGE.read_text(encoding="utf-8").partition(f"<!-- {key} -->\n")
    if not marker:
        raise SystemExit(f"{PAGE} has no '<!-- {key} -->' marker")
    PAGE.write_text(f"{before}{marker}{markdown}\n{rest[rest.index('<!-- end -->') :]}", encoding="utf-8")


if __name__ == "__main__":
    main()
