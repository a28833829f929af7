"""The examples in the README, the manual and the docstrings all run, and print what they show."""

import doctest
import importlib
import pkgutil
import re
import shlex
import shutil
from pathlib import Path

import pytest
from commands import run_pgm

import pgm_engine as pgm
from pgm_engine import cli

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MODULES = [m.name for m in pkgutil.walk_packages(pgm.__path__, "pgm_engine.") if "__main__" not in m.name]
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
BLOCK = re.compile(r"^```(\w+)[^\n]*\n(.*?)^```", re.MULTILINE | re.DOTALL)


def run_command(line, capsys):
    status, out, err = run_pgm(capsys, *shlex.split(line, comments=True)[1:])
    assert not status, f"{line}\n{err}"
    return out


def run_console(text, capsys):
    for line, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
        if line.startswith("pgm "):
            printed = run_command(line, capsys)
            if shown.strip() and printed:
                assert doctest.OutputChecker().check_output(shown, printed, FLAGS), f"{line}\n{printed}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_s_examples_run(page, tmp_path, monkeypatch, capsys):
    text = page.read_text(encoding="utf-8")
    blocks = BLOCK.findall(text)
    if not shutil.which("dot") and any(re.search(r"\.(svg|png|pdf|explore_app)", body) for _, body in blocks):
        pytest.skip("needs Graphviz")
    shutil.copytree(ROOT / "models", tmp_path / "models")
    monkeypatch.chdir(tmp_path)
    names = {}
    for kind, body in blocks:
        if kind == "pycon":
            test = doctest.DocTestParser().get_doctest(body, names, page.name, None, 0)
            report = []
            failed, _ = doctest.DocTestRunner(optionflags=FLAGS).run(
                test, out=report.append, clear_globs=False
            )
            assert not failed, "".join(report)
            names = test.globs
        elif kind == "python":
            exec(body, names)
        elif kind == "console":
            run_console(body, capsys)
        elif kind == "yaml" and (named := re.match(r"# (\w+\.yaml)\n", body)):
            Path(named[1]).write_text(body, encoding="utf-8")
            pgm.load(named[1])


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_a_page_s_links_lead_somewhere(page):
    def prose(path):
        return BLOCK.sub("", path.read_text(encoding="utf-8"))

    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists(), f"a link to {file}"
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", prose(target).lower())
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings], file


def test_the_readme_s_install_lines_work(capsys, monkeypatch):
    readme = PAGES[0].read_text(encoding="utf-8")
    monkeypatch.chdir(ROOT)
    assert "lung" in run_command(re.search(r"^pip install \. && (pgm .*)", readme, re.MULTILINE)[1], capsys)
    test_line = re.search(r"^pip install .* && pytest.*", readme, re.MULTILINE)[0]
    assert test_line in (ROOT / ".ci/run").read_text()


def test_docstring_examples():
    results = [doctest.testmod(importlib.import_module(name), optionflags=FLAGS) for name in MODULES]
    assert sum(result.attempted for result in results) > 50
    assert not any(result.failed for result in results)


def test_the_reference_lists_every_public_name_and_command():
    page = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    commands = [f"pgm {name}" for _, _, names in cli.COMMANDS for name in names.split()]
    assert [name for name in [*pgm.__all__, *commands] if not re.search(rf"`{name}\b", page)] == []
