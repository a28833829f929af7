"""The defaults for memory and threads."""

import subprocess
import sys
from types import SimpleNamespace

import joblib
import psutil
import pytest

from pgm_engine import resources


@pytest.mark.parametrize(
    ("ours", "openmp", "count"),
    [("", "", 7), ("", "3", 3), ("", "4,2", 4), ("5", "3", 5), ("", "0", 7), ("", "many", 7)],
)
def test_threads_follow_the_environment_and_then_the_quota(monkeypatch, ours, openmp, count):
    monkeypatch.setenv("PGM_THREADS", ours)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    monkeypatch.setattr(joblib, "cpu_count", lambda: 7)
    monkeypatch.setattr(resources, "_cores", resources._cores.__wrapped__)
    assert resources.thread_count() == count


@pytest.mark.parametrize(("container", "limit"), [("max", 3000), ("2000", 1000), ("9000", 3000)])
def test_the_default_limit_is_half_of_the_machine_or_its_container(monkeypatch, tmp_path, container, limit):
    (tmp_path / "memory.max").write_text(container + "\n")
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=6000))
    monkeypatch.setattr(resources, "_cgroup_limit_files", lambda: [tmp_path / "memory.max"])
    assert resources.default_memory_limit.__wrapped__() == limit


@pytest.mark.parametrize("earlier", ["", "pgm.set_threads(2)", "pgm.set_threads(2); job()"])
def test_a_call_works_in_a_thread_that_outlives_the_main_one(earlier):
    code = f"""
import threading, pgm_engine as pgm
def job():
    model = pgm.example("asia")
    return len(pgm.score(model, pgm.sample(model, 100_000, seed=0)))
{earlier}
threading.Thread(target=lambda: (threading.main_thread().join(), print(job()))).start()
"""
    done = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True, timeout=240)
    assert (done.stdout, done.stderr) == ("100000\n", "")


def test_a_size_that_rounds_up_takes_the_next_unit():
    assert list(map(resources.format_bytes, (999, 999_400, 999_900))) == ["999 bytes", "999 kB", "1 MB"]
