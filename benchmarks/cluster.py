"""EM on a local Dask cluster: each worker's peak memory, and the bytes that an update sends.

`python -m benchmarks.cluster DATA ROWS` runs it on another number of rows.
"""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster
from distributed.comm.tcp import TCP

import pgm_engine as pgm
from benchmarks.harness import Table, peak_resident
from pgm_engine.resources import format_bytes

ROWS = 50_000_000
PARTITION_ROWS = 500_000
WORKER_MEMORY = 2_000_000_000


def partition(number: int, net: Any, rows: int) -> pd.DataFrame:
    """Rows drawn on the worker. In every third column, a fifth of the cells is missing."""
    frame, rng = pgm.sample(net, rows, seed=number), np.random.default_rng(number)
    for name in frame.columns[::3]:
        frame[name] = frame[name].mask(rng.integers(5, size=rows, dtype=np.int8) == 0)
    return frame


def drawn(net: Any, partitions: int, rows: int) -> Any:
    return dd.from_map(partition, range(partitions), net=net, rows=rows, meta=partition(0, net, 0))


def count_bytes() -> None:
    """From now on, add up all that this process sends to others, Dask's own messages included."""
    write, TCP.sent = TCP.write, 0

    async def counted(*arguments: Any, **options: Any) -> int:
        size = await write(*arguments, **options)
        TCP.sent += size
        return size

    TCP.write = counted


def bytes_sent(client: Client) -> int:
    """The client and the scheduler share this process."""
    return TCP.sent + sum(client.run(lambda: TCP.sent).values())


def update_bytes(client: Client, net: Any, partitions: int) -> float:
    """The difference between a longer fit and a shorter one, for each update."""
    data, sent = drawn(net, partitions, 200), [bytes_sent(client)]
    for updates in (1, 4):
        found = pgm.fit(net, data, max_iter=updates, tol=0)
        sent.append(bytes_sent(client))
    expected = pgm.fit(net, data.compute(scheduler="sync"), max_iter=4, tol=0)
    for name, cpd in expected.model.cpds.items():
        np.testing.assert_allclose(found.model.cpds[name].table, cpd.table, atol=1e-9, rtol=0)
    return float(np.diff(sent, 2)[0] / 3)


def run(data: Path, rows: int = ROWS) -> Iterator[Table]:
    net, partitions = pgm.load(data / "networks" / "alarm.bif.gz"), -(-rows // PARTITION_ROWS)
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            memory_limit=WORKER_MEMORY,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            local_directory=folder,
            env={"PGM_THREADS": "1"},
        ) as cluster,
        Client(cluster) as client,
    ):
        workers = set(client.nthreads())
        count_bytes()
        client.run(count_bytes)
        found = pgm.fit(net, drawn(net, partitions, PARTITION_ROWS), max_iter=1, tol=0)
        whole = bytes_sent(client)
        assert set(client.nthreads()) == workers, "a worker was restarted"
        peak = max(client.run(peak_resident).values())
        spilled = sum(
            client.run(
                lambda dask_worker: dask_worker.data.cumulative_metrics.get(("disk-write", "bytes"), 0)
            ).values()
        )
        each = update_bytes(client, net, partitions)

    assert found.observations == partitions * PARTITION_ROWS
    for name, cpd in net.cpds.items():  # within five standard errors of the tables that drew the rows
        cases = np.maximum(found.cases[name], 1e-9)[..., None]
        assert (abs(found.model.cpds[name].table - cpd.table) < 5 * np.sqrt(0.25 / cases)).all(), name
    cells = sum(cpd.table.size for cpd in net.cpds.values())
    table = Table("cluster", [f"{found.observations:,.0f} rows of alarm with gaps, on two workers", "Bytes"])
    table.add("Memory limit of a worker", format_bytes(WORKER_MEMORY))
    table.add("Peak resident memory of the fuller worker", format_bytes(peak))
    table.add("Coded rows, on both together", format_bytes(found.observations * len(net.nodes)))
    table.add("Spilled to disk", format_bytes(spilled))
    table.add("Sent in a fit of one update, with any partitions that Dask moved", format_bytes(whole))
    table.add(f"Sent for each further update, with {partitions} partitions", format_bytes(each))
    table.add(
        f"Of that, for each partition ({len(net.nodes)} tables, {cells} cells)",
        format_bytes(each / partitions),
    )
    table.summary = "An update's bytes are measured on as many partitions, of 200 rows each."
    yield table


if __name__ == "__main__":
    for result in run(Path(sys.argv[1]), int(float(sys.argv[2]))):
        print(result.markdown())
