"""Run suites, print their tables, and optionally write them into docs/performance.md."""

from __future__ import annotations

import argparse
import re
from importlib import import_module
from pathlib import Path

from benchmarks.harness import Table, blas_threads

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
    "threads",
    "cluster",
]
HEADLINES = [
    ("marginals", "[all marginals of a network](#queries)", "pyAgrum"),
    ("first-answer", "[the same, from a large file](#queries)", "pyAgrum"),
    ("loopy", "[a sweep of loopy belief propagation](#approximate-inference-and-search)", "pyAgrum"),
    ("em", "[EM on a table with gaps](#learning)", "pyAgrum"),
    ("climbing", "[hill climbing on Gaussian rows](#structure)", "PyBNesian"),
    ("smooth", "[smoothing an HMM](#hmms)", "the faster of hmmlearn and dynamax"),
    ("viterbi", "[Viterbi](#hmms)", "the faster of hmmlearn and dynamax"),
    ("baum-welch", "[Baum-Welch](#hmms)", "hmmlearn"),
    ("kalman", "[Kalman smoothing](#kalman-smoothing)", "the faster of statsmodels and dynamax"),
    ("autoregression", "[fitting a switching autoregression](#regression)", "statsmodels"),
    ("classifiers", "[classifiers](#classifiers)", "scikit-learn"),
    ("formats-reading", "[reading BIF files](#files)", "pyAgrum"),
]
"""The tables that the page's first one sums up, each with its job and its peer."""
PAGE = Path(__file__).parent.parent / "docs" / "performance.md"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with networks/, tables/ and sequences/ in it")
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; all by default")
    parser.add_argument("--write", action="store_true", help="replace the tables in docs/performance.md")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"unknown suite {unknown.pop()!r}")
    threads = blas_threads()
    for suite in arguments.suites or SUITES:
        for table in import_module(f"benchmarks.{suite}").run(arguments.data):
            assert blas_threads() == threads, "BLAS has lost threads, so the peers are not at their best"
            print(f"\n## {table.key}\n\n{table.markdown()}", flush=True)
            if arguments.write:
                write(table.key, table.markdown())
                table.after_writing()
    if arguments.write:
        write("summary", headlines().markdown())


def headlines() -> Table:
    table, page = Table("summary", ["Job", "Against", "Geometric mean", "Lowest"]), PAGE.read_text("utf-8")
    for key, job, peer in HEADLINES:
        section = page.partition(f"<!-- {key} -->")[2].partition("<!-- end -->")[0]
        if ratios := re.search(r"Geometric mean (\S+), lowest (\S+x)", section):
            table.add(job, peer, *ratios.groups())
    return table


def write(key: str, markdown: str) -> None:
    before, marker, rest = PAGE.read_text(encoding="utf-8").partition(f"<!-- {key} -->\n")
    if not marker:
        raise SystemExit(f"{PAGE} has no '<!-- {key} -->' marker")
    PAGE.write_text(f"{before}{marker}{markdown}\n{rest[rest.index('<!-- end -->') :]}", encoding="utf-8")


if __name__ == "__main__":
    main()
