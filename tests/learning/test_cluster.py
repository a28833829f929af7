"""Dask collections give what the same data gives in memory, on a real cluster of two worker processes."""

import os
import signal
import subprocess
import sys

import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from commands import run_pgm
from distributed import Client, LocalCluster
from engines.test_wide import clique

import pgm_engine as pgm
from pgm_engine.learning.cluster import ClusterStep

UPDATES = {"max_iter": 3, "tol": 0}
MIXTURE = pgm.from_dict(
    {
        "nodes": {
            "kind": {"states": ["a", "b"], "hidden": True},
            "colour": {"parents": ["kind"]},
            "size": {"type": "gaussian", "parents": ["kind"]},
            "rare": {"type": "gaussian", "parents": ["kind"]},
            "steady": {"type": "gaussian", "parents": ["kind"]},
            "visits": {"type": "poisson", "parents": ["kind"]},
        }
    }
)


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("dask"))
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        local_directory=folder,
    ) as workers:
        yield workers.scheduler_address


@pytest.fixture
def cluster(address):
    """Tests without this run the same graphs on Dask's threads, which is quicker."""
    with Client(address) as client:
        yield client


def mixed_rows(count=18_000):
    """More rows than starts look at, with a colour that only the last has, and a column at its floor."""
    rng = np.random.default_rng(0)
    kind = rng.random(count) < 0.4
    frame = pd.DataFrame(
        {
            "colour": np.where(rng.random(count) < 0.2 + 0.6 * kind, "red", "green"),
            "size": 1e6 + rng.normal(3 * kind),
            "rare": np.where(rng.random(count) < 0.01, rng.normal(5 * kind), np.nan),
            "steady": 1000.0 * kind,
            "visits": rng.poisson(1 + 4 * kind),
            "weight": rng.integers(0, 3, count),
        }
    )
    frame.loc[count - 1, "colour"] = "blue"
    return frame


def gappy(name, count):
    frame = pgm.sample(pgm.example(name), count, seed=1).astype(object)
    return frame.mask(np.random.default_rng(2).random(frame.shape) < 0.2)


def sequences(name, count, steps):
    model = pgm.example(name)
    seen = [name for name, node in model.nodes.items() if node.observed]
    return model, [pgm.sample(model, steps and steps + k, seed=k)[seen] for k in range(count)]


def flat(document):
    if isinstance(document, dict):
        return [x for key, value in document.items() for x in [key, *flat(value)]]
    return [x for item in document for x in flat(item)] if isinstance(document, list) else [document]


def assert_same_model(found, expected):
    for mine, theirs in zip(flat(pgm.to_dict(found)), flat(pgm.to_dict(expected)), strict=True):
        assert mine == (pytest.approx(theirs, rel=1e-9, abs=1e-12) if isinstance(theirs, float) else theirs)


def assert_same_fit(found, expected):
    assert_same_model(found.model, expected.model)
    np.testing.assert_allclose(found.trace, expected.trace, rtol=1e-9)
    np.testing.assert_allclose(found.starts, expected.starts, rtol=1e-9)
    assert (found.bic, found.converged) == (pytest.approx(expected.bic, rel=1e-9), expected.converged)


def test_hidden_nodes_random_starts_found_states_and_floors(cluster):
    frame = mixed_rows()
    options = {"restarts": 2, "weights": "weight", "seed": 5, "max_iter": 6, "tol": 0}
    expected = pgm.fit(MIXTURE, frame, **options)
    assert_same_fit(pgm.fit(MIXTURE, dd.from_pandas(frame, npartitions=3), **options), expected)
    assert expected.model.states["colour"] == ("blue", "green", "red")
    assert expected.model.cpds["steady"].variance == pytest.approx([0.24, 0.24], rel=0.05)


@pytest.mark.parametrize("count", [3, 300, 6000])
def test_few_rows_and_many_or_empty_partitions(count):
    frame = mixed_rows(count).assign(weight=lambda f: 1.0 * (f.index >= count // 3))
    parts = dd.from_pandas(frame, npartitions=20)
    options = {"restarts": 2, "weights": "weight", **UPDATES}
    kept = parts[parts.visits != 0]
    assert_same_fit(pgm.fit(MIXTURE, kept, **options), pgm.fit(MIXTURE, frame[frame.visits != 0], **options))


def test_a_fit_converges_alike_and_reports_the_same_rows_unreached():
    model = pgm.from_dict({"nodes": {"kind": {}, "answer": {"parents": ["kind"]}}})
    frame = pd.DataFrame({"kind": list("aaab") * 3000, "answer": ["yes", "no", "no", None] * 3000})
    found, expected = pgm.fit(model, dd.from_pandas(frame, npartitions=3)), pgm.fit(model, frame)
    assert_same_fit(found, expected)
    assert found.converged and found.unreached == expected.unreached == {"answer": [{"kind": "b"}]}


def test_complete_rows_take_one_update_and_keep_the_order_of_categories():
    frame = pgm.sample(pgm.example("asia"), 500, seed=0)
    model = pgm.from_dict({"nodes": {"smoke": {}, "lung": {"parents": ["smoke"]}}})
    found = pgm.fit(model, dd.from_pandas(frame, npartitions=4), pgm.Dirichlet(2))
    assert_same_fit(found, pgm.fit(model, frame, pgm.Dirichlet(2)))
    assert (found.iterations, found.model.states["lung"]) == (1, ("yes", "no"))
    tables = [frame[:200], frame[200:]]
    assert_same_fit(pgm.fit(model, db.from_sequence(tables), pgm.Dirichlet(2)), found)


@pytest.mark.parametrize("labelled, starts", [(["a", "b"], 1), (["a"], 16)])
def test_a_few_labelled_rows_decide_whether_a_node_is_latent(labelled, starts):
    model = pgm.from_dict(
        {"nodes": {"kind": {"states": ["a", "b", "c"], "hidden": True}, "colour": {"parents": ["kind"]}}}
    )
    tables = [mixed_rows(40_000)[["colour"]], pd.DataFrame({"colour": "red", "kind": labelled})]
    found = pgm.fit(model, db.from_sequence(tables), max_iter=1)
    assert_same_fit(found, pgm.fit(model, tables, max_iter=1))
    assert len(found.starts) == starts


def test_hidden_gaussians_and_gaps_in_some_sequences():
    walks = [pd.DataFrame({"y": np.random.default_rng(k).normal(size=40).cumsum()}) for k in range(4)]
    walks[1].loc[5:9, "y"] = np.nan
    autoregression = pgm.DynamicNetwork({"y": {"type": "gaussian", "parents": ["y@t-1"]}})
    for model in pgm.state_space(1, 1, fixed=["observation"]), autoregression:
        assert_same_fit(pgm.fit(model, db.from_sequence(walks), **UPDATES), pgm.fit(model, walks, **UPDATES))


@pytest.mark.parametrize("name, steps", [("regimes", 2000), ("machine_wear", 10), ("workout", None)])
def test_sequences(name, steps):
    model, tables = sequences(name, 6, steps)
    options = {"fresh": True, "restarts": 2, **UPDATES}
    expected = pgm.fit(model, tables, **options)
    bag = db.from_sequence(tables, npartitions=3)
    assert_same_fit(pgm.fit(model, bag, **options), expected)
    np.testing.assert_allclose(pgm.score(model, bag), pgm.score(model, tables), rtol=1e-9)

    pairs = [pd.concat([tables[k].assign(id=k), tables[k + 1].assign(id=k + 1)]) for k in (0, 2, 4)]
    frame = dd.from_map(lambda pair: pair.sort_index(kind="stable"), pairs)  # the steps of two ids take turns
    assert_same_fit(pgm.fit(model, frame, sequence="id", **options), expected)
    np.testing.assert_allclose(pgm.score(model, frame, sequence="id"), pgm.score(model, tables), rtol=1e-9)


@pytest.mark.parametrize("verb", [pgm.fit, pgm.score])
def test_a_split_sequence_is_refused(verb):
    model = pgm.example("umbrella")
    rows = pd.DataFrame({"umbrella": ["yes", "no", "no"] * 3, "id": list("aabbbbccc"), "day": range(9)})
    frame = dd.from_pandas(rows, npartitions=3)
    with pytest.raises(pgm.DataError, match="'b' is split between partition 0 and partition 1"):
        verb(model, frame, sequence="id")
    for one_series in (frame, frame.umbrella, db.from_sequence([True, False], npartitions=2)):
        with pytest.raises(pgm.DataError, match="one sequence, split between partitions"):
            verb(model, one_series)
    with pytest.raises(pgm.DataError, match="'lengths' cannot cut"):
        verb(model, frame, lengths=[3, 3, 3])


def test_the_remedies_for_a_split_sequence_work():
    model = pgm.example("umbrella")
    rows = pd.DataFrame({"umbrella": ["yes", "no", "no"] * 3, "id": list("aabbbbccc"), "day": range(9)})
    frame = dd.from_pandas(rows, npartitions=3)
    whole = frame.shuffle("id").map_partitions(lambda part: part.sort_values("day"))
    expected = pgm.fit(model, rows, sequence="id", **UPDATES)
    assert_same_fit(pgm.fit(model, whole, sequence="id", **UPDATES), expected)
    assert pgm.score(model, frame.repartition(npartitions=1)) == pytest.approx(pgm.score(model, rows))


def test_score_and_predict_proba_are_lazy_and_keep_the_index(cluster):
    model, rows = pgm.example("asia"), gappy("asia", 600).set_axis(range(1000, 1600))
    frame = dd.from_pandas(rows, npartitions=3)
    scores, posteriors = pgm.score(model, frame), pgm.predict_proba(model, frame, "lung")
    assert scores.divisions == posteriors.divisions == frame.divisions
    np.testing.assert_allclose(scores.compute(), pgm.score(model, rows), rtol=1e-9)
    pd.testing.assert_frame_equal(
        posteriors.compute(), pgm.predict_proba(model, rows, "lung"), rtol=1e-9, check_column_type=False
    )


def test_errors_name_the_partition_and_the_row():
    model = pgm.example("asia")
    rows = pgm.sample(model, 40, seed=0).astype(str)

    def changed(**cells):
        copy = rows.copy()
        copy.loc[33, list(cells)] = list(cells.values())
        return dd.from_pandas(copy, npartitions=4)

    for verb in (pgm.fit, lambda *arguments: pgm.score(*arguments).compute()):
        with pytest.raises(pgm.DataError, match="partition 3: row 33: 'lung' has an unknown state 'maybe'"):
            verb(model, changed(lung="maybe"))
    with pytest.raises(pgm.ImpossibleEvidenceError, match="partition 3: row 33: .*fresh=True"):
        pgm.fit(model, changed(lung="yes", either="no"))
    frame = dd.from_pandas(rows, npartitions=4)
    with pytest.raises(pgm.DataError, match="no column for 'lung'"):
        pgm.fit(model, frame.drop(columns="lung"))
    with pytest.raises(pgm.DataError, match="'lungs' is not in the model"):
        pgm.score(model, frame.rename(columns={"lung": "lungs"}))
    with pytest.raises(pgm.DataError, match="no values"):
        pgm.fit(model, frame[frame.lung == "never"])
    with pytest.raises(pgm.DataError, match="weights is a column's name"):
        pgm.fit(model, frame, weights=np.ones(40))
    with pytest.raises(FileNotFoundError, match="absent.csv"):
        pgm.fit(model, db.from_sequence(["absent.csv"]))
    with pytest.raises(pgm.DataError, match="as one frame or bag"):
        pgm.fit(model, frame.to_delayed())
    with pytest.raises(pgm.DataError, match="only fit, score and predict_proba"):
        pgm.impute(model, frame)


def test_the_shell_reads_a_glob_of_messy_files(address, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, rows = pgm.example("asia"), gappy("asia", 300)
    pgm.save(model, "asia.yaml")
    rows[:100].to_csv("part1.csv", index=False)
    rows[100:200].rename(columns=str.upper).to_csv("part2.csv", index=False, sep=";", encoding="utf-8-sig")
    rows[200:].iloc[:, ::-1].to_csv("part10.csv", index=False, na_rep="?", lineterminator="\r\n")
    for where in ([], ["--scheduler", address]):
        assert not run_pgm(
            capsys, "fit", "asia.yaml", "part*.csv", "--max-iter=3", "--tol=0", "-o", "f.yaml", *where
        )[0]
        assert_same_model(pgm.load("f.yaml"), pgm.fit(model, rows, **UPDATES).model)
        assert not run_pgm(
            capsys, "score", "asia.yaml", "part*.csv", "--ignore", "tub", "-o", "out.csv", *where
        )[0]
        scores = pgm.score(model, rows.drop(columns="tub"))
        np.testing.assert_allclose(pd.read_csv("out.csv").log_probability, scores, rtol=1e-9)
        assert not run_pgm(
            capsys, "predict", "asia.yaml", "part?.csv", "part10.csv", "tub", "-o", "out.csv", *where
        )[0]
        written = pd.read_csv("out.csv").drop(columns="most_probable")
        np.testing.assert_allclose(written, pgm.predict_proba(model, rows, "tub"), rtol=1e-9)

        (tmp_path / "wrong.csv").write_text("lung,tub\nyes,no\n\nyes,perhaps\n")
        for verb in ("fit", "score"):
            status, _, message = run_pgm(capsys, verb, "asia.yaml", "part*.csv", "wrong.csv", *where)
            assert status == 1 and "wrong.csv:4" in message and "perhaps" in message

    assert "no file matches none*.csv" in run_pgm(capsys, "fit", "asia.yaml", "none*.csv")[2]
    assert "part1.csv is named twice" in run_pgm(capsys, "fit", "asia.yaml", "part*.csv", "part1.csv")[2]
    assert "is an input" in run_pgm(capsys, "score", "asia.yaml", "part*.csv", "-o", "part2.csv")[2]


def test_the_shell_names_sequences_in_several_files(address, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, tables = sequences("umbrella", 2, 5)
    pgm.save(model, "m.yaml")
    for k, table in enumerate(tables):
        table.assign(id=f"p{k}", site="one").to_csv(f"{k}.csv", index=False)
    remote = ["--scheduler", address]
    for where in ([], remote):
        for more, names in (([], ["0.csv", "1.csv"]), (["--sequence", "id"], ["p0", "p1"])):
            lines = run_pgm(capsys, "score", "m.yaml", "*.csv", *more, *where)[1].split()[1:]
            assert [line.split(",")[0] for line in lines] == names
            assert [float(line.split(",")[1]) for line in lines] == pytest.approx(pgm.score(model, tables))
    message = run_pgm(capsys, "score", "m.yaml", "*.csv", "--sequence", "site", *remote)[2]
    assert f"'one' is split between {tmp_path / '0.csv'} and {tmp_path / '1.csv'}" in message


def test_partitions_are_read_once_and_only_lost_ones_again_when_a_worker_is_killed(
    cluster, tmp_path, monkeypatch
):
    model, rows, log = pgm.example("asia"), gappy("asia", 12_000), tmp_path / "reads"

    def read(start):
        with log.open("a") as file:
            print(start, file=file)
        return rows[start : start + 2000]

    frame = dd.from_map(read, range(0, 12_000, 2000), meta=rows[:0])
    expect, reads, lost = ClusterStep.expect, [], []

    def spill_to_disk(dask_worker):
        while dask_worker.data.fast:
            assert dask_worker.data.evict() >= 0
        return len(dask_worker.data.slow)

    def with_a_loss(step, cpds):
        reads.append(len(log.read_text().split()))
        if len(reads) == 2:
            assert sum(cluster.run(spill_to_disk).values()) >= 6
        if len(reads) == 3:
            held = {w: [key for key in keys if "_read" in str(key)] for w, keys in cluster.has_what().items()}
            worker = max(held, key=lambda address: len(held[address]))
            lost.extend(held[worker])
            os.kill(cluster.run(os.getpid)[worker], signal.SIGKILL)
        return expect(step, cpds)

    monkeypatch.setattr(ClusterStep, "expect", with_a_loss)
    options = {"fresh": True, "restarts": 1, "max_iter": 5, "tol": 0}
    assert_same_fit(pgm.fit(model, frame, **options), pgm.fit(model, rows, **options))
    assert reads[:3] == [6, 6, 6]
    assert 6 < reads[-1] <= 6 + len(lost)


def test_dask_is_imported_only_for_a_dask_collection():
    code = "import sys, pgm_engine.cli.learning, pgm_engine.learning.fit; sys.exit('dask' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_likelihood_has_the_partitions_of_its_data():
    net, rows = pgm.example("sprinkler"), pd.DataFrame({"grass": ["wet", "dry"] * 3, "yes": np.arange(6) / 6})
    frame = dd.from_pandas(rows, npartitions=3)
    scores = frame.map_partitions(lambda part: part[["yes"]].assign(no=0.5))
    found = pgm.score(net, frame[["grass"]], likelihood={"rain": scores}).compute()
    assert found.tolist() == pytest.approx(pgm.score(net, rows, likelihood={"rain": scores.compute()}))
    for wrong in (scores.compute(), scores.repartition(npartitions=2)):
        with pytest.raises(pgm.DataError, match="frames with the same partitions"):
            pgm.score(net, frame, likelihood={"rain": wrong})


def tasks_run(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_a_wide_model_s_slices_run_on_the_workers(address, tmp_path, capsys):
    pgm.save(clique([4] * 11), path := tmp_path / "clique.uai")
    net = pgm.load(path)
    here = pgm.query(net, memory_limit=2e6).to_dict()
    with Client(address) as client:
        before = tasks_run(client)
        assert pgm.query(net, memory_limit=2e6).to_dict() == here
        assert tasks_run(client) > before + 4
    words = "query", path, "0", "--memory-limit", "2MB"
    assert run_pgm(capsys, *words, "--scheduler", address) == run_pgm(capsys, *words)
