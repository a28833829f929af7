"""What an install holds. The other tests import the source folder, so they would not miss a file."""

import tomllib
from fnmatch import fnmatch
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_every_file_of_the_source_is_installed():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    data = settings["package-data"]
    files = [path for path in (ROOT / "pgm_engine").rglob("[!.]*.*") if "__pycache__" not in path.parts]
    assert len(files) > 400
    for path in files:
        package = ".".join(path.parent.relative_to(ROOT).parts)
        assert package in settings["packages"]
        assert any(fnmatch(path.name, kind) for kind in ["*.py", *data["*"], *data.get(package, ())]), path
