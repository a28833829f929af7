"""Whatever a reader is given, it ends in a sound model or a ModelError that names the file and line.

`PGM_FUZZ_CASES=50000 pytest tests/test_formats_fuzz.py` runs a longer batch.
"""

import os
import random
import re
from pathlib import Path

import numpy as np
import pytest

import pgm_engine as pgm
from pgm_engine.formats import format_of
from pgm_engine.formats.yaml_parser import parse

CASES = int(os.environ.get("PGM_FUZZ_CASES", "400"))
FILES = sorted((Path(__file__).parents[1] / "files").glob("*.*"))
PIECE = re.compile(rb"<[^<>]*>|[\w.@-]+|\s+|.", re.DOTALL)
ODD = [
    *(bytes([byte]) for byte in b"{}()[]<>|;,:=\"'\\/%#&*!?-. \t\n\r\0\x0b\x1c\x7f\xff"),
    *b"0 1 2 -1 0.5 1e308 1e-400 1e999 nan inf 1/0 1_0 99999999999999 // /* */ <!-- &a; &#0; @t-1".split(),
    *b"table default property else << &a *a --- null class functable levels numstates model_data".split(),
    *(text.encode() for text in ["\x85", "\xa0", "\u2028", "\ufeff", "²", "٣", "é"]),
]


def mutated(rng, pieces):
    pieces = list(pieces)
    for _ in range(rng.choice([1, 1, 1, 2, 3, 8])):
        start = rng.randrange(len(pieces) + 1)
        end = start + rng.choice([0, 1, 1, 1, 1, 2, 5, 30])
        other = rng.randrange(len(pieces) + 1)
        choices = [[], [rng.choice(ODD)], pieces[other : other + 1], pieces[other : other + end - start]]
        pieces[start:end] = rng.choice([*choices, pieces[start:end] * 2])
    return pieces[: rng.randrange(len(pieces) + 1)] if rng.random() < 0.05 else pieces


def generated(rng, pieces):
    return pieces[: rng.choice([0, 1, 20])] + rng.choices(pieces + ODD, k=rng.randrange(40))


def check(path, content):
    """The model in the content, or None if it is properly refused."""
    try:
        model = format_of(path).read(content, "file")
    except pgm.TooLargeError as error:
        assert "limit" in str(error)
        return None
    except pgm.ModelError as error:
        assert re.match(r"file:\d+: ", str(error))
        return None
    assert pgm.from_dict(pgm.to_dict(model)) == model
    if path.suffix == ".yaml":
        assert model == pgm.from_dict(parse(content.decode("utf-8-sig"), "file"))
    elif model.kind != "markov":
        tables = [cpd.table for cpd in model.cpds.values() if cpd.type == "table" and cpd.complete]
        assert all(np.allclose(table.sum(axis=-1), 1, rtol=0, atol=2e-12) for table in tables)
    return model


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_a_reader_gives_a_model_or_a_model_error(path):
    rng, pieces, loaded = random.Random(path.name), PIECE.findall(path.read_bytes()), 0
    for case in range(CASES):
        content = b"".join((mutated if case % 5 else generated)(rng, pieces))
        try:
            loaded += check(path, content) is not None
        except Exception as error:
            raise AssertionError(f"case {case}: {content!r}") from error
    assert 0 < loaded < CASES
