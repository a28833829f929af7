"""The compile cache, on a copy of the package with one small kernel of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import pgm_engine

KERNEL = """
from pgm_engine.kernels.compiling.jit import kernel
from pgm_engine.kernels.constant import STEP
@kernel
def advance(x):
    return x + STEP
"""
CALL = """
from pgm_engine.kernels.trial import advance
print(advance({}), len(advance._compiled.stats.cache_hits))
"""


@pytest.fixture
def start(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(Path(pgm_engine.__file__).parent, tmp_path / "pgm_engine", ignore=ignored)
    (package / "kernels" / "trial.py").write_text(KERNEL)
    (package / "kernels" / "constant.py").write_text("STEP = 1")
    settings = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    return lambda argument: subprocess.Popen(
        [sys.executable, "-c", CALL.format(argument)], cwd=tmp_path, env=settings, stdout=-1, text=True
    )


def answers(*processes):
    return [process.communicate()[0].strip() for process in processes]


def test_the_cache_survives_races_upgrades_damage_and_failed_writes(start, tmp_path):
    assert answers(start(1), start(1.5)) == ["2 0", "2.5 0"]
    assert answers(start(1), start(1.5)) == ["2 1", "2.5 1"]
    (tmp_path / "pgm_engine" / "kernels" / "constant.py").write_text("STEP = 10")
    assert answers(start(1)) == ["11 0"]
    emptied, blocked = (tmp_path / "cache").rglob("*.nbc")
    emptied.write_bytes(b"")
    blocked.unlink()
    blocked.mkdir()
    assert answers(start(1), start(1.5)) == ["11 0", "11.5 0"]


def test_kernels_run_with_the_compiler_off_and_no_standard_error():
    script = """if True:
        import sys
        sys.stderr = None
        import pgm_engine as pgm
        asia, hmm = pgm.example("asia"), pgm.example("umbrella")
        rows = pgm.sample(asia, 300, seed=0).astype(str)
        pgm.impute(asia, rows), pgm.viterbi(hmm, ["yes", "no"]), pgm.smooth(hmm, ["yes", "no"])
        print(round(pgm.query(asia, "lung", {"xray": "yes"})["lung"]["yes"], 2))
    """
    settings = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    assert subprocess.check_output([sys.executable, "-P", "-c", script], env=settings, text=True) == "0.49\n"
