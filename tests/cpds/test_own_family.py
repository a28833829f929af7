"""Families that a user writes, with nothing but a density and draws."""

import math
import subprocess
import sys

import numpy as np
import pytest
from jsonschema import validate
from numpy.testing import assert_allclose
from scipy import stats

import pgm_engine as pgm
from pgm_engine.cpds.domains import COUNT, FRACTION, POSITIVE, REAL
from pgm_engine.cpds.registry import families
from pgm_engine.formats.schema import schema

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LOCATED = {"domain": REAL, "loc": pgm.Parameter(REAL), "scale": pgm.Parameter(POSITIVE)}
# For each: the class's body, the parameters of two states, and SciPy's distribution for any parameters.
OWN = {
    "laplace": (
        LOCATED
        | {
            "log_density": lambda self, x: -np.abs(x - self.loc) / self.scale - np.log(2 * self.scale),
            "draw": lambda self, rng: rng.laplace(self.loc, self.scale),
        },
        {"loc": [1e9, 1e9 + 9], "scale": [1, 2]},
        stats.laplace,
    ),
    "cauchy": (
        LOCATED
        | {
            "log_density": lambda self, x: stats.cauchy.logpdf(x, self.loc, self.scale),
            "draw": lambda self, rng: self.loc + self.scale * rng.standard_cauchy(self.loc.shape),
        },
        {"loc": [0, 3e-8], "scale": [1e-9, 2e-9]},
        stats.cauchy,
    ),
    "lognormal": (
        LOCATED
        | {
            "domain": POSITIVE,
            "log_density": lambda self, x: stats.norm.logpdf(np.log(x), self.loc, self.scale) - np.log(x),
            "draw": lambda self, rng: rng.lognormal(self.loc, self.scale),
        },
        {"loc": [-40, -34], "scale": [2, 0.5]},
        lambda loc, scale: stats.lognorm(scale, scale=np.exp(loc)),
    ),
    "geometric": (
        {
            "domain": COUNT,
            "rows": pgm.Parameter(FRACTION),  # a name that the schema also has a definition for
            "log_density": lambda self, x: np.log(self.rows) + x * np.log1p(-self.rows),
            "draw": lambda self, rng: rng.geometric(self.rows) - 1,
        },
        {"rows": [0.3, 1e-7]},
        lambda p: stats.geom(p, loc=-1),
    ),
}
each_family = pytest.mark.parametrize("name", OWN)


@pytest.fixture(autouse=True)
def registry():
    """Other tests see the families as they were."""
    before = dict(known := families())
    yield
    known.clear()
    known.update(before)


def define(name, **changes):
    body = {"type": f"own_{name}", **OWN[name][0], **changes}
    return type("Own", (pgm.Family,), {key: value for key, value in body.items() if value is not None}).type


def mixture(name):
    leaf = {"type": define(name), "parents": ["k"], **OWN[name][1]}
    return pgm.Network({"k": {"states": ["a", "b"], "table": [0.5, 0.5]}, "x": leaf})


@each_family
def test_its_moments_are_scipy_s(name):
    net, (_, parameters, make) = mixture(name), OWN[name]
    for state, numbers in zip("ab", zip(*parameters.values(), strict=True), strict=True):
        answer = pgm.query(net, "x", {"k": state})["x"]
        expected = (np.nan, np.inf) if name == "cauchy" else make(*numbers).stats()
        assert_allclose([answer.mean, answer.variance], expected, rtol=1e-3 if name == "laplace" else 1e-5)


@each_family
def test_it_is_saved_drawn_and_weighed(name, tmp_path):
    pgm.save(net := mixture(name), tmp_path / "model.yaml")
    assert pgm.load(tmp_path / "model.yaml") == net
    validate(pgm.to_dict(net), schema())
    chain = pgm.hmm([0.5, 0.5], np.eye(2), {"type": f"own_{name}", **OWN[name][1]})
    assert f"Own {name.title()}" in pgm.draw(chain, view="states").to_string()
    rows = pgm.sample(net, 20_000, seed=0)
    gains = pgm.score(net, rows) - pgm.score(net, rows[["x"]]) + np.log(2)
    assert pgm.value_of_information(net, "k")["x"] == pytest.approx(gains.mean() / np.log(2), abs=0.02)


@each_family
def test_a_fit_reaches_the_optimum(name):
    x = pgm.sample(mixture(name), 301, evidence={"k": "b"}, seed=0)["x"].to_numpy()
    if name == "geometric":
        best = stats.geom.logpmf(x + 1, 1 / (1 + x.mean()))
    elif name == "lognormal":
        best = stats.lognorm.logpdf(x, *stats.lognorm.fit(x, floc=0))
    else:
        z, family = (x - np.median(x)) / stats.iqr(x), OWN[name][2]
        best = family.logpdf(z, *family.fit(z)) - np.log(stats.iqr(x))
    fitted = pgm.fit(pgm.Network({"x": {"type": f"own_{name}"}}), x)
    assert fitted.converged and fitted.log_likelihood == pytest.approx(best.sum(), abs=5e-3)


def test_it_is_learned_in_a_hierarchy():
    def model(first, second):
        root = {"a": {"emit": first, "next": {"a": 0.9, "c": 0.1}}, "c": {"call": "inner", "next": {"a": 1}}}
        inner = {"b": {"emit": second, "next": {"b": 0.7}, "exit": 0.3}}
        observations = {"x": {"type": define("laplace"), "tied": ["scale"]}}
        machines = {"root": {"start": {"a": 1}, "states": root}, "inner": {"states": inner}}
        head = {"kind": "hierarchical", "root": "root", "observations": observations}
        return pgm.from_dict(head | {"machines": machines})

    truth = model({"x": {"loc": 0, "scale": 1}}, {"x": {"loc": 6, "scale": 1}})
    series = pgm.sample(truth, 500, seed=0)["x"].to_numpy()
    fitted = pgm.fit(model(True, True), series, restarts=2)
    assert fitted.converged and 0 < fitted.log_likelihood - pgm.score(truth, series).sum() < 10


SCRIPT = """
import dask.dataframe as dd, numpy as np, pandas as pd, pgm_engine as pgm
from distributed import Client, LocalCluster

if __name__ == "__main__":
    class Wait(pgm.Family):
        type, domain, rate = "wait", pgm.domains.POSITIVE, pgm.Parameter(pgm.domains.POSITIVE)
        def log_density(self, x):
            return np.log(self.rate) - self.rate * x
        def draw(self, rng):
            return rng.exponential(1 / self.rate)

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": "."}
    with LocalCluster(n_workers=1, threads_per_worker=1, **local) as cluster, Client(cluster):
        rows = dd.from_pandas(pd.DataFrame({"x": [0.0, 1, 2, 9]}), npartitions=2)
        net = pgm.Network({"x": {"type": "wait", "zero_inflation": True}})
        cpd = pgm.fit(net, rows).model.cpds["x"]
        print(type(cpd) is Wait, cpd.rate.round(4), cpd.zero_inflation)
"""


def test_a_script_s_family_travels_to_dask_s_processes(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=120
    )
    assert done.stdout.split() == ["True", "0.25", "0.25"], done.stderr


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"type": None}, "needs a `type`"),
        ({"type": "gamma"}, "'gamma' is built in"),
        ({"domain": None}, "needs a `domain`"),
        ({"domain": "real"}, "needs a `domain`"),
        ({"draw": None}, "needs the method `draw`"),
        ({"loc": None, "scale": None}, "needs a parameter"),
        ({"loc": pgm.Parameter("real")}, "'loc' a domain"),
        ({"loc": pgm.Parameter(COUNT)}, "given=True"),
        *(({key: pgm.Parameter(REAL)}, f"named '{key}'") for key in ("type", "line", "mode", "parents")),
    ],
)
def test_a_faulty_class_is_refused_and_not_registered(changes, message):
    before = dict(families())
    with pytest.raises(pgm.ModelError, match=message):
        define("laplace", **changes)
    assert families() == before


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"log_density": lambda self, x: np.sum(x - self.loc)}, r"log_density .* gave the shape \(\)"),
        ({"log_density": lambda self, x: math.log(x)}, "log_density .* NumPy arrays"),
        ({"log_density": lambda self, x: x * np.log(-self.scale)}, "gives NaN"),
        ({"draw": lambda self, rng: rng.laplace()}, "draw .* gave the shape"),
        ({"draw": lambda self, rng: self.loc + self.scale * rng.laplace()}, "one random number"),
    ],
)
def test_a_faulty_method_is_named(changes, message):
    with pytest.raises(pgm.ModelError, match=message):
        pgm.fit(pgm.Network({"x": {"type": define("laplace", **changes)}}), [1.0, 2, 4])


@pytest.mark.parametrize("name", ["planted", "planted.Family", "planted:Family"])
def test_a_file_never_chooses_what_is_imported(name, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("class Family: ...")
    (tmp_path / "model.yaml").write_text(f"nodes:\n  x:\n    type: {name}\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(pgm.ModelError, match=f"unknown type '{name}'.*defined or imported"):
        pgm.load(tmp_path / "model.yaml")
    assert "planted" not in sys.modules
