"""Ctrl-C ends any job, stops its threads, and leaves the model usable."""

import importlib
import os
import pkgutil
import re
import subprocess
import sys

import pytest

import pgm_engine as pgm
from pgm_engine import kernels
from pgm_engine.kernels.compiling.jit import Kernel

pytestmark = pytest.mark.skipif(os.name != "posix", reason="sends a signal")

# Each job is one kernel call, or one on each thread, that would run for many minutes.
ENDLESS = """
import itertools, os, signal, sys, threading, time
import numpy as np
import pgm_engine as pgm
from pgm_engine.engines.junction.engine import Arenas, Cases, Engine
from pgm_engine.engines.junction.layout import Layout, Shapes
from pgm_engine.engines.chain.engine import Chain
from pgm_engine.engines.chain import engine as chain
from pgm_engine.resources import parallel_map

def junction(count):
    layout = Layout(Shapes((1500, 1500), ((0,), (1,)), ((0, 1),)), [0, 1])
    slots = np.array([[layout.addresses[k], 1500, -1, -1, -1] for k in range(2)])
    engine = Engine(Arenas(layout), [np.full((1500, 1500), 1500.0**-2)])
    given = lambda n: Cases(slots, np.zeros((2, n), np.int32), np.empty((n, 0)))
    return lambda n: engine.propagate(given(n * count + 1))[0][0]

def sweep(count):
    chain.block_rows = lambda *_: 10**9
    moves = Chain(np.zeros(1500) - np.log(1500), np.zeros((1500, 1500)) - np.log(1500))
    emissions = lambda semiring, block: chain.Weights(np.ones((1, 1500)), np.zeros(block.size, np.int32))
    return lambda n: moves.score(emissions, np.array([0, n * count + 1]))[0] / (n * count + 1)

for threads, make in itertools.product([1, 3], [junction, sweep]):
    pgm.set_threads(threads)
    job = make(2_000_000)
    before = job(0)
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    try:
        parallel_map(lambda _: parallel_map(job, [1, 1]), range(4))
    except KeyboardInterrupt:
        print("interrupted", job(0) == before)
    while any(thread.daemon for thread in threading.enumerate()):
        time.sleep(0.01)
"""


def python(code, *arguments, **options):
    line = [sys.executable, "-P", "-c", code, *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, timeout=240, **options)


def test_a_long_kernel_call_is_left_and_stopped_on_any_number_of_threads():
    done = python(ENDLESS)
    assert (done.stdout, done.stderr) == ("interrupted True\n" * 4, "")


def test_ctrl_c_while_compiling_neither_waits_for_the_compiler_nor_spoils_it():
    code = """
import os, signal, threading, numba, pgm_engine as pgm
go_on, compile = threading.Event(), numba.core.dispatcher.Dispatcher.compile
def slow(*arguments):
    if not go_on.is_set():
        print(threading.current_thread() is threading.main_thread())
        os.kill(os.getpid(), signal.SIGINT)
        go_on.wait()
    return compile(*arguments)
numba.core.dispatcher.Dispatcher.compile = slow
asia = pgm.example("asia")
try:
    pgm.query(asia)
except KeyboardInterrupt:
    go_on.set()
    print(round(pgm.query(asia)["smoke"]["yes"], 6))
"""
    done = python(code)
    assert (done.stdout, done.stderr) == ("False\n0.5\n", "")


@pytest.mark.parametrize(
    ("module", "action"),
    [
        ("typer", "ctrl_c()"),
        ("numpy", "wrapped()"),
        ("yaml", "Lost(); [time.sleep(0.01) for _ in range(9999)]"),
        ("pandas", "ctrl_c()"),
    ],
)
def test_ctrl_c_in_the_shell_prints_nothing_even_while_it_starts(tmp_path, module, action):
    pgm.save(pgm.example("asia"), tmp_path / "asia.yaml")
    code = f"""
import signal, sys, time
def ctrl_c(*_):
    signal.raise_signal(signal.SIGINT)
def wrapped():
    try:
        ctrl_c()
    finally:
        raise RuntimeError
class Lost:
    __del__ = ctrl_c
class Hook:
    def find_spec(self, name, *_):
        if name == {module!r}:
            {action}
sys.meta_path.insert(0, Hook())
from pgm_engine.cli import main
main()
"""
    done = python(code, "sample", "asia.yaml", 10, "-o", "rows.csv", cwd=tmp_path)
    assert (done.returncode, done.stderr.strip()) == (130, "")
    assert os.listdir(tmp_path) == ["asia.yaml"]


def test_no_kernel_returns_an_array():
    """Numba runs Python to wrap one, and a Ctrl-C that lands there comes out as a SystemError."""
    modules = [
        importlib.import_module(m.name)
        for m in pkgutil.walk_packages(kernels.__path__, f"{kernels.__name__}.")
    ]
    found = {item.python for module in modules for item in vars(module).values() if isinstance(item, Kernel)}
    words = {word for function in found for word in re.findall(r"\w+", function.__annotations__["return"])}
    assert words == {"None", "bool", "int", "float", "tuple"}
