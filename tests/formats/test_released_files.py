"""Files that release 0.1.0 saved, beside the documents and the scores that it read back from them."""

import json
from pathlib import Path

import pytest

import pgm_engine as pgm

FOLDER = Path(__file__).parents[1] / "files" / "format1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_file_of_format_1_opens_whole(name, tmp_path):
    expected, model = EXPECTED[name], pgm.load(FOLDER / name)
    document = pgm.to_dict(model)
    for node in document.get("nodes", {}).values():
        node.pop("position", None)  # which that release wrote into other tools' files, and never read
    assert document == expected["document"] | {"format": document["format"]}
    if "data" in expected:
        assert pgm.score(model, expected["data"]) == pytest.approx(expected["score"], rel=1e-12)
    pgm.save(model, tmp_path / "again.yaml")
    assert pgm.load(tmp_path / "again.yaml") == model
